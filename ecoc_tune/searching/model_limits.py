"""An ensemble's size and latency, and how many learners the `limit` keys allow."""

import bisect
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ecoc_tune.encoders.encoder import LoadedEncoder, layouts_of
from ecoc_tune.encoders.hub import Weights
from ecoc_tune.encoders.image import PhotoEncoder
from ecoc_tune.errors import InputError
from ecoc_tune.files import stored_size
from ecoc_tune.inputs.blocks import PIXELS
from ecoc_tune.inputs.sources.unlabelled import encoded_pieces
from ecoc_tune.learners.description import Description, ensemble_weights
from ecoc_tune.learners.recipe import Recipe, blocks_read
from ecoc_tune.learners.user_code import Functions
from ecoc_tune.runs.folder import Manifest
from ecoc_tune.searching.grid import Grid
from ecoc_tune.space.keys import MAX_LEARNERS, Budget

_FLOAT_BYTES = 21  # in JSON
_DIGESTS_BYTES = 200
_TIMED_LEARNERS = 5
_FEWEST_TIMINGS = 5
_TIMED_SECONDS = 0.1
_TIMING_MARGIN = 1.1


class ModelLimits:
    """It measures untrained networks, which are as large and as slow as trained ones."""

    def __init__(
        self,
        manifest: Manifest,
        loaded_encoders: Callable[[], list[LoadedEncoder]],
        functions: Functions,
        example_row: Any,
        latencies: dict[str, list[float]],
    ) -> None:
        """`latencies` holds earlier timings by recipe: the fixed seconds of a prediction, and those of each learner."""
        self.latencies = latencies
        self._manifest = manifest
        self._limit = manifest.resolved.limit
        self._loaded_encoders = loaded_encoders
        self._layouts = layouts_of(manifest.input_format, manifest.encoders)
        self.weighs_ways = bool(manifest.portfolio) and any(
            isinstance(encoder, PhotoEncoder) for encoder in manifest.encoders
        )
        self._functions = functions
        self._example_row = example_row
        self._learner_bytes: dict[tuple[str, int], int] = {}  # by recipe and N
        self._empty_description = Description(
            n=2,
            classes=manifest.classes,
            label=manifest.given.data.label,
            weight=manifest.given.data.weight,
            relabel=manifest.given.data.relabel,
            code=[],
            combiner=manifest.resolved.combiner,
            learner_weights=[],
            class_bias=[0.0] * len(manifest.classes),
            temperature=math.pi,
            input_format=manifest.input_format,
            encoders=[],
            recipes=[],
        )
        self._empty_description_bytes = len(self._empty_description.model_dump_json().encode()) + _DIGESTS_BYTES

    def for_manifest(self, manifest: Manifest) -> "ModelLimits":
        """Returns the limits for the same search with a fuller manifest. The timings so far are kept."""
        return ModelLimits(manifest, self._loaded_encoders, self._functions, self._example_row, self.latencies)

    def model_bytes(self, recipes: Sequence[Recipe], n: int, learners: int, weight_bytes: int) -> int:
        """Returns the size of a model folder without ONNX, whose learners' weights take `weight_bytes`."""
        space = self._manifest.resolved
        n_classes = len(self._manifest.classes)
        recipe_bytes = sum(len(recipe.model_dump_json().encode()) + 1 for recipe in recipes)
        code_bytes = learners * (n_classes * (len(str(n - 1)) + 1) + _FLOAT_BYTES)
        has_biases = space.combiner == "stacking" or space.score in ("balanced_accuracy", "macro_f1")
        bias_bytes = n_classes * _FLOAT_BYTES if has_biases else 0
        description_bytes = self._empty_description_bytes + recipe_bytes + code_bytes + bias_bytes + _FLOAT_BYTES
        read = blocks_read(recipes, self._layouts)
        encoder_bytes = sum(size for name, size in self._manifest.encoder_bytes.items() if name in read)
        return description_bytes + encoder_bytes + weight_bytes

    def within(self, grid: Grid, recipes: Sequence[Recipe]) -> Grid:
        """Returns the points that meet the limits, and that these recipes can afford."""
        grid = self._affordable(grid, recipes)
        if not self._limit.is_set:
            return grid
        return grid.up_to({n: self._most_learners(recipes, n) for n in grid.sizes})

    def is_expensive(self, recipe: Recipe) -> bool:
        """Whether it is one of the default ways that learn from pixels, which take far longer than heads."""
        return self.weighs_ways and recipe.blocks(self._layouts) == [PIXELS]

    def _affordable(self, grid: Grid, recipes: Sequence[Recipe]) -> Grid:
        """By default, the ways to learn images get few learners, and the expensive ones no code."""
        given = self._manifest.given
        if not self.weighs_ways or given.grid.learners or given.budget != Budget():
            return grid
        most = min(recipe.affordable_learners() or MAX_LEARNERS for recipe in recipes)
        if not any(map(self.is_expensive, recipes)):
            return grid.up_to(max(most, len(recipes)))
        most *= len(recipes)
        if given.grid.n is None:
            return grid.up_to({n: most if n == grid.n_classes else 0 for n in grid.sizes})
        return grid.up_to({n: max(most, sizes[0]) for n, sizes in grid.sizes.items()})

    def require_a_point(self, grid: Grid, rotations: Sequence[Sequence[Recipe]]) -> None:
        """Refuses limits that no point meets with any of these recipes, and names the least that would do."""
        if any(self.within(grid, recipes).sizes for recipes in rotations):
            return
        limit = self._limit
        costs = [
            (self._bytes(recipes, n, sizes[0]), self._seconds(recipes, sizes[0]) if limit.latency else 0)
            for recipes in rotations
            for n, sizes in grid.sizes.items()
        ]

        def times_over_the_limit(cost: tuple[int, float]) -> float:
            return max(cost[0] / (limit.bytes or math.inf), cost[1] / (limit.latency or math.inf))

        size, seconds = min(costs, key=times_over_the_limit)
        least = []
        if limit.bytes:
            least.append(f"limit.bytes {math.ceil(size / 1e3)}kB")
        if limit.latency:
            least.append(f"limit.latency {math.ceil(seconds * 1e5) / 100}ms")
        raise InputError(f"Nothing in this space meets the limit. The least that would do is {' with '.join(least)}.")

    def _most_learners(self, recipes: Sequence[Recipe], n: int) -> int:
        most = MAX_LEARNERS
        if self._limit.latency:
            fixed, each = self._latency(recipes)
            most = min(most, max(int((self._limit.latency - fixed) / each), 0))
        if self._limit.bytes:
            most = bisect.bisect_right(
                range(1, most + 1), self._limit.bytes, key=lambda learners: self._bytes(recipes, n, learners)
            )
        return most

    def _bytes(self, recipes: Sequence[Recipe], n: int, learners: int) -> int:
        for recipe in recipes:
            if (recipe.name, n) not in self._learner_bytes:
                self._learner_bytes[recipe.name, n] = stored_size(self._untrained_weights(recipe, n))
        in_rotation = np.resize([self._learner_bytes[recipe.name, n] for recipe in recipes], learners)
        return self.model_bytes(recipes, n, learners, int(in_rotation.sum()))

    def _seconds(self, recipes: Sequence[Recipe], learners: int) -> float:
        fixed, each = self._latency(recipes)
        return fixed + each * learners

    def _latency(self, recipes: Sequence[Recipe]) -> tuple[float, float]:
        """Returns the fixed seconds and those of each learner, for the slowest recipe at N=K."""
        for recipe in recipes:
            if recipe.name not in self.latencies:
                with_one = _TIMING_MARGIN * self._timed(recipe, 1)
                with_several = _TIMING_MARGIN * self._timed(recipe, _TIMED_LEARNERS)
                each = max((with_several - with_one) / (_TIMED_LEARNERS - 1), with_one / 1000)
                self.latencies[recipe.name] = [with_one - each, each]
        fixed, each = np.max([self.latencies[recipe.name] for recipe in recipes], axis=0)
        return float(fixed), float(each)

    def _timed(self, recipe: Recipe, learners: int) -> float:
        """Returns the median seconds for one raw row, on one core."""
        import torch

        from ecoc_tune.learners.ensemble_network import EnsembleNetwork

        encoders = [loaded for loaded in self._loaded_encoders() if loaded.encoder.name in recipe.blocks(self._layouts)]
        description = self._empty_description.of_plain_networks([recipe], learners)
        description.encoders = [loaded.encoder for loaded in encoders]
        learner_weights = self._untrained_weights(recipe, len(self._manifest.classes))
        weights = ensemble_weights([loaded.weights for loaded in encoders], [learner_weights] * learners)
        network = EnsembleNetwork(description, weights, self._functions)

        timings: list[float] = []
        threads_before = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            while len(timings) < _FEWEST_TIMINGS or sum(timings) < _TIMED_SECONDS:
                began = time.thread_time()  # not the clock, since Ray or trials may be using the cores too
                network.predict(next(encoded_pieces(self._example_row, description.input_format)).blocks)
                timings.append(time.thread_time() - began)
        finally:
            torch.set_num_threads(threads_before)
        return statistics.median(timings)

    def _untrained_weights(self, recipe: Recipe, n: int) -> Weights:
        layouts = layouts_of(self._manifest.input_format, [loaded.encoder for loaded in self._loaded_encoders()])
        return recipe.untrained_weights(recipe.layout(layouts), n, self._functions)
