"""`export --distil`: one network in place of an ensemble, and the truth about it."""

import dataclasses
import logging
from contextlib import ExitStack
from typing import Any

import numpy as np

from ecoc_tune.api.features import featurized
from ecoc_tune.api.preparing import prepare
from ecoc_tune.api.resuming import Earlier
from ecoc_tune.data.sources import read_parts
from ecoc_tune.ensemble.calibration import probability_quality
from ecoc_tune.ensemble.statistics import paired_difference, prediction_scores, row_gains, row_weights
from ecoc_tune.errors import InputError, OtherRunError
from ecoc_tune.export.ensembles import Shelf, shipped_fold
from ecoc_tune.planning.executor import Executor
from ecoc_tune.planning.lessons import Lessons
from ecoc_tune.predictor import Model, model_files
from ecoc_tune.report.progress import Progress
from ecoc_tune.settings import log_level
from ecoc_tune.storage.bank import Bank
from ecoc_tune.storage.results import Candidate
from ecoc_tune.storage.run_folder import Manifest, RunFolder
from ecoc_tune.training.defaults import is_small

log = logging.getLogger(__name__)


def distil(
    folder: RunFolder, manifest: Manifest, shelf: Shelf, candidate: Candidate, data: Any, executor: Executor
) -> tuple[Model, dict[str, Any]]:
    """The student, and its figures. Both networks are banked in the run, so each is trained once."""
    teacher, home = shelf.model(candidate), RunFolder(folder.path / "students")
    trunk = {name: value for name, value in teacher._weights.items() if name.startswith("trunk/")}
    with home.locked():
        bank = Bank(home.path)
        lessons = Lessons(teacher._description, shipped_fold(candidate), folder.splits(), manifest.resolved.seed, bank)
        if not lessons.is_finished:
            _teach(lessons, teacher, folder, manifest, data, executor)

    def model_of(method: str) -> Model:
        order = lessons.orders[method]
        weights = trunk | {f"0/{name}": value for name, value in bank.weights(order.learner).items()}
        return Model(teacher._description.of_plain_networks([order.recipe], 1), weights, teacher._functions)

    models = {"teacher": teacher, **{method: model_of(method) for method in lessons.orders}}
    figures: dict[str, Any] = {
        name: {
            "learners": len(model._description.code),
            "model_bytes": sum(map(len, model_files(model._description, model._weights).values())),
        }
        for name, model in models.items()
    }
    splits, score = folder.splits(), manifest.resolved.score
    if not len(splits.test):
        return models["student"], figures | {
            "sentence": "No test rows were kept back, so the student cannot be judged."
        }

    labels, n_classes, judged = splits.labels[splits.test], len(manifest.classes), shelf.judged(candidate)
    outcomes = {"teacher": (judged.predicted, judged.log_losses)}
    for method, order in lessons.orders.items():
        # The student learned the teacher's class biases, so its rival gets them too.
        biases = (
            judged.decoder.bias
            / judged.temperature
            * (method != "student" and score in ("balanced_accuracy", "macro_f1"))
        )
        scores = bank.array(order.learner, "test") + biases
        outcomes[method] = scores.argmax(axis=1), probability_quality(scores, labels, 1.0)[0]
    for name, (predicted, losses) in outcomes.items():
        on_test = prediction_scores(predicted, labels, n_classes) | {"log_loss": float(losses.mean())}
        figures[name] |= {f"test_{key}": value for key, value in on_test.items()}
    ours, theirs, groups = outcomes["student"], outcomes["labels_alone"], splits.groups_of(splits.test)
    if score == "log_loss":
        lead = paired_difference(theirs[1] - ours[1], None, groups)
    else:
        lead = paired_difference(
            row_gains(ours[0], theirs[0], labels, n_classes, score), row_weights(labels, score), groups
        )
    sentence = "The student is no better than one network trained as long on the labels alone."
    if lead.outcome == "better":
        whole = np.abs(figures["teacher"][f"test_{score}"] - figures["labels_alone"][f"test_{score}"])
        kept = f"{lead.difference / whole:.0%}" if whole > lead.difference else "all"
        sentence = (
            f"The student keeps {kept} of the ensemble's lead over one network trained as long on the labels alone."
        )
    return models["student"], figures | {"score": score, "lead": lead.model_dump(), "sentence": sentence}


def _teach(
    lessons: Lessons, teacher: Model, folder: RunFolder, manifest: Manifest, data: Any, executor: Executor
) -> None:
    if data is None and manifest.given.data.source is None:
        raise InputError(
            "This run's data came from Python. Give them again: run.export(folder, distil=True, data=...)."
        )
    with Progress(), ExitStack() as stack:
        try:
            with log_level("ecoc_tune.data", logging.ERROR):  # the search gave its warnings
                parts = stack.enter_context(read_parts(manifest.given.data, data))
                earlier = Earlier(manifest, folder.splits(), folder.bank(manifest), folder.results().ledger.latencies)
                prepared = prepare(manifest.given, lambda: parts, teacher._functions, earlier)
        except OtherRunError as error:
            raise InputError(f"A student needs what the run was trained on. {str(error).splitlines()[0]}") from None
        log.info("Training the student, and its rival on the labels alone. The same command resumes.")
        executor.reserve(
            manifest.resolved.resources, sharing=len(lessons.orders) if all(map(is_small, manifest.recipes)) else 1
        )
        workload = featurized(prepared.workload, prepared.featurizer, folder, manifest, executor)
        learners = {name: value for name, value in teacher._weights.items() if not name.startswith("trunk/")}
        executor.run(lessons, dataclasses.replace(workload, teacher=(teacher._description, learners)), lambda: None)
