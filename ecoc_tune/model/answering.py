"""A request's rows on their way to their answers. `server.py` has the HTTP round them."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ecoc_tune.ensemble.combiners import ABSTAIN
from ecoc_tune.ensemble.policy import probability_of
from ecoc_tune.inputs.input_format import Label
from ecoc_tune.inputs.sources.requests import encoded_rows
from ecoc_tune.learners.description import Description
from ecoc_tune.model.metrics import Metrics
from ecoc_tune.model.predictor import Batch, Predictor
from ecoc_tune.notes import taking_notes


@dataclass(frozen=True)
class Answers:
    """They wait as arrays, which take far less memory than their JSON, however slowly a client reads."""

    labels: list[Label | None] = field(default_factory=list)
    probabilities: list[float] = field(default_factory=list)  # of each answer, also of one that is withheld
    shortlists: list[np.ndarray] = field(default_factory=list)  # where the policy has them
    top_classes: list[np.ndarray] = field(default_factory=list)  # for each row
    top_probabilities: list[np.ndarray] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(self, batch: Batch, description: Description, top: int) -> None:
        classes = description.classes
        self.probabilities.extend(probability_of(batch.choices, batch.probabilities).tolist())
        if description.policy.coverage:
            self.shortlists.extend(description.policy.shortlists(batch.probabilities))
        likeliest, probabilities = batch.top(top)
        self.labels.extend(None if number == ABSTAIN else classes[number] for number in batch.classes.tolist())
        self.top_classes.extend(likeliest.astype(np.int32))
        self.top_probabilities.extend(probabilities)


def answer_rows(rows: list[Any], predictor: Predictor, metrics: Metrics, top: int, min_probability: float) -> Answers:
    """`rows` come from `plain_rows`. They are encoded, compared with the training rows, answered and counted."""
    description = predictor.description
    answers = Answers()
    shift_check = predictor.shift_check()
    counts: Counter[str] = Counter()

    with taking_notes(is_logged=False) as notes:
        for blocks in encoded_rows(rows, description.input_format):
            shift_check.add(blocks)
            counts.update(metrics.counts_in(blocks))
            metrics.add_inputs(blocks)
            for batch in predictor.batches_of_encoded(blocks, min_probability):
                answers.add(batch, description, top)
                metrics.add_answers(batch.probabilities)
        shift_check.conclude("The request", may_refuse=False)
    answers.warnings.extend(notes)

    counts["unlike_rows"] = max(shift_check.unlike_rows().values(), default=0)
    counts["abstentions"] = answers.labels.count(None)
    metrics.add(counts)
    return answers
