"""What an ensemble costs to serve, in bytes and in seconds for a row, and how many learners the limits allow."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ecoc_tune.data.inputs import encoded_pieces
from ecoc_tune.errors import InputError
from ecoc_tune.planning.grid import Grid
from ecoc_tune.spec.recipe import Recipe
from ecoc_tune.spec.schema import MAX_LEARNERS
from ecoc_tune.storage.files import stored_size
from ecoc_tune.storage.run_folder import Manifest
from ecoc_tune.training.description import Description
from ecoc_tune.training.featurizer import Featurizer
from ecoc_tune.training.orders import Functions, Weights

_FLOAT_BYTES = 21  # in JSON
_TIMED_LEARNERS, _TIMED_SECONDS = 5, 0.1
_TIMING_MARGIN = 1.1


class Serving:
    """It measures untrained networks, which are as large and as slow as trained ones."""

    def __init__(
        self,
        manifest: Manifest,
        featurizer: Callable[[], Featurizer],
        functions: Functions,
        example: Any,
        latencies: dict[str, list[float]],
    ) -> None:
        """`example` is one raw row. `latencies` holds, for each recipe, the seconds of no learner and of each one."""
        self._manifest, self._limit, self._featurizer, self._functions = (
            manifest,
            manifest.resolved.limit,
            featurizer,
            functions,
        )
        self._example, self.latencies = example, latencies
        self._learner_bytes: dict[tuple[str, int], int] = {}
        self._description = Description(
            n=2,
            classes=manifest.classes,
            label=manifest.given.data.label,
            code=[],
            combiner=manifest.resolved.combiner,
            learner_weights=[],
            class_bias=[],
            temperature=math.pi,
            input_format=manifest.input_format,
            feature_format=None,
            recipes=[],
        )
        self._description_bytes = len(self._description.model_dump_json().encode())

    def model_bytes(self, recipes: Sequence[Recipe], n: int, learners: int, learner_bytes: int) -> int:
        """Of the whole model folder, ONNX aside, whose learners' weights take `learner_bytes`."""
        space, n_classes = self._manifest.resolved, len(self._manifest.classes)
        has_biases = space.combiner == "stacking" or space.score in ("balanced_accuracy", "macro_f1")
        column = n_classes * (len(str(n - 1)) + 1) + _FLOAT_BYTES
        described = sum(len(recipe.model_dump_json().encode()) + 1 for recipe in recipes) + learners * column
        described += self._description_bytes + n_classes * (_FLOAT_BYTES if has_biases else 4) + _FLOAT_BYTES
        return described + self._manifest.shared_bytes + learner_bytes

    def most_learners(self, recipes: Sequence[Recipe], n: int) -> int:
        most = MAX_LEARNERS
        if self._limit.latency:
            fixed, each = self._latency(recipes)
            most = min(most, max(int((self._limit.latency - fixed) / each), 0))
        if self._limit.bytes:
            most = next((size for size in range(most) if self._bytes(recipes, n, size + 1) > self._limit.bytes), most)
        return most

    def within(self, grid: Grid, recipes: Sequence[Recipe]) -> Grid:
        """The points that meet the limits."""
        most = {n: self.most_learners(recipes, n) for n in grid.sizes}
        sizes = {n: kept for n, own in grid.sizes.items() if (kept := [size for size in own if size <= most[n]])}
        return Grid(grid.n_classes, grid.code, sizes, {n: grid.shortest[n] for n in sizes})

    def require_a_point(self, grid: Grid, rotations: Sequence[Sequence[Recipe]]) -> None:
        if any(self.within(grid, recipes).sizes for recipes in rotations):
            return
        points = [(recipes, n, sizes[0]) for recipes in rotations for n, sizes in grid.sizes.items()]
        costs = [(self._bytes(*point), self._seconds(*point) if self._limit.latency else 0) for point in points]
        size, seconds = min(
            costs,
            key=lambda cost: max(
                cost[0] / (self._limit.bytes or math.inf), cost[1] / (self._limit.latency or math.inf)
            ),
        )
        least = [f"limit.bytes {math.ceil(size / 1e3)}kB"] * bool(self._limit.bytes)
        least += [f"limit.latency {math.ceil(seconds * 1e5) / 100}ms"] * bool(self._limit.latency)
        raise InputError(f"Nothing in this space meets the limit. The least that would do is {' with '.join(least)}.")

    def _bytes(self, recipes: Sequence[Recipe], n: int, learners: int) -> int:
        for recipe in recipes:
            if (recipe.name, n) not in self._learner_bytes:
                self._learner_bytes[recipe.name, n] = stored_size(self._untrained(recipe, n))
        each = [self._learner_bytes[recipe.name, n] for recipe in recipes]
        return self.model_bytes(recipes, n, learners, int(np.resize(each, learners).sum()))

    def _seconds(self, recipes: Sequence[Recipe], n: int, learners: int) -> float:
        fixed, each = self._latency(recipes)
        return fixed + each * learners

    def _latency(self, recipes: Sequence[Recipe]) -> tuple[float, float]:
        """Of the slowest recipe, at N=K."""
        for recipe in recipes:
            if recipe.name not in self.latencies:
                one, several = (_TIMING_MARGIN * self._timed(recipe, learners) for learners in (1, _TIMED_LEARNERS))
                each = max((several - one) / (_TIMED_LEARNERS - 1), one / 1000)
                self.latencies[recipe.name] = [one - each, each]
        fixed, each = np.max([self.latencies[recipe.name] for recipe in recipes], axis=0)
        return float(fixed), float(each)

    def _timed(self, recipe: Recipe, learners: int) -> float:
        import torch

        from ecoc_tune.training.ensembles import EnsembleNetwork

        featurizer, own = self._featurizer(), self._untrained(recipe, len(self._manifest.classes))
        owners = {"trunk": featurizer.weights} | dict.fromkeys(map(str, range(learners)), own)
        description = self._description.of_plain_networks([recipe], learners)
        description.feature_format = featurizer.feature_format
        weights = {f"{owner}/{name}": value for owner, tensors in owners.items() for name, value in tensors.items()}
        network, threads = EnsembleNetwork(description, weights, self._functions), torch.get_num_threads()
        times: list[float] = []
        torch.set_num_threads(1)
        try:
            while len(times) < 5 or sum(times) < _TIMED_SECONDS:
                began = time.thread_time()  # not the clock, since Ray or trials may have the cores too
                network.answer(next(encoded_pieces(self._example, description.input_format))[0])
                times.append(time.thread_time() - began)
        finally:
            torch.set_num_threads(threads)
        return statistics.median(times)

    def _untrained(self, recipe: Recipe, n: int) -> Weights:
        import torch

        from ecoc_tune.training.building import build_network, stored_weights
        from ecoc_tune.training.scaling import make_scaler

        with torch.random.fork_rng(devices=[]):
            state = build_network(
                recipe, make_scaler(self._featurizer().output_format, recipe), n, self._functions
            ).state_dict()
        return stored_weights(state, state)
