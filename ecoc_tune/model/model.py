"""The model that users hold."""

import functools
import importlib
from typing import Any

import numpy as np

from ecoc_tune.ensemble.combiners import ABSTAIN
from ecoc_tune.errors import InputError
from ecoc_tune.inputs.input_format import Label
from ecoc_tune.learners.user_code import Networks, named_functions
from ecoc_tune.model.explain import explained_batches
from ecoc_tune.model.folder import model_files
from ecoc_tune.model.predictor import Predictor
from ecoc_tune.space.loading import user_networks


class Model:
    """An ensemble that takes the kind of input that it was trained on, or a path to some."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self.classes_ = np.array(predictor.description.classes)

    def __repr__(self) -> str:
        description = self._predictor.description
        return f"Model(n={description.members[0].n}, learners={description.learners}, classes={len(self.classes_)})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds an export's files and names only `ecoc_tune.load_model`, so every later release opens it."""
        predictor = self._predictor
        networks = [predictor.functions.get(name) for name in user_networks(predictor.description.recipes)]
        # Found at run time, because the public function lies on a floor above this one.
        load_model = importlib.import_module("ecoc_tune").load_model
        load = functools.partial(
            load_model, network=networks, device=predictor.device, allow_shift=predictor.allows_shift
        )
        return load, (model_files(predictor.description, predictor.weights, predictor.graph),)

    def _with_networks(self, networks: Networks | None, device: str | None) -> "Model":
        """Returns the same model, for a pickle that names the user's functions but does not hold them."""
        old = self._predictor
        functions = {**named_functions(networks, user_networks(old.description.recipes)), **old.functions}
        return Model(Predictor(old.description, old.weights, functions, old.graph, device or old.device).started())

    @property
    def policy(self) -> list[str]:
        """Sentences on what its policy promises and assumes. There are none for a model with no policy."""
        return list(self._predictor.description.policy.statements)

    def predict(self, inputs: Any, *, min_probability: float = 0.0) -> np.ndarray:
        """Returns [m] labels from `classes_`.

        They follow the model's policy. A label is None where that abstains, where the answer is less likely than
        `min_probability`, or where the combiner `majority` abstains.
        """
        batches = self._predictor.batches(inputs, min_probability)
        numbers = np.concatenate([np.zeros(0, int), *(batch.classes for batch in batches)])
        labels = self.classes_[numbers]
        if min_probability or self._predictor.description.may_abstain or (numbers == ABSTAIN).any():
            labels = labels.astype(object)
            labels[numbers == ABSTAIN] = None
        return labels

    def predict_proba(self, inputs: Any) -> np.ndarray:
        """Returns [m, K] calibrated probabilities, in the order of `classes_`."""
        pieces = [batch.probabilities for batch in self._predictor.batches(inputs)]
        return np.concatenate([np.zeros((0, len(self.classes_))), *pieces])

    def predict_top(self, inputs: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns labels and probabilities, each [m, k], the likeliest first. A `k` above K gives all the classes."""
        if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
            raise InputError(f"k should be a whole number of 1 or more; got {k!r}.")
        k = min(k, len(self.classes_))
        pieces = [batch.top(k) for batch in self._predictor.batches(inputs)]
        numbers = np.concatenate([np.zeros((0, k), int), *(numbers for numbers, _ in pieces)])
        probabilities = np.concatenate([np.zeros((0, k)), *(probabilities for _, probabilities in pieces)])
        return self.classes_[numbers], probabilities

    def predict_shortlist(self, inputs: Any) -> list[list[Label]]:
        """Returns each row's short list, the likeliest first. The model must have been made with a `coverage`."""
        description = self._predictor.description
        if description.policy.coverage is None:
            raise InputError("This model has no short lists. Export it with a coverage, such as 0.95.")
        return [
            [description.classes[number] for number in shortlist]
            for batch in self._predictor.batches(inputs)
            for shortlist in description.policy.shortlists(batch.probabilities)
        ]

    def explain(self, inputs: Any) -> list[list[str]]:
        """Returns for each row the columns or words that moved its answer most, the strongest first."""
        return [reasons for batch in explained_batches(self._predictor, inputs) for reasons in batch.reasons or []]
