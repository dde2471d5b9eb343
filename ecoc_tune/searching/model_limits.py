"""An ensemble's size and latency, and how many learners the `limit` keys allow."""

import bisect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ecoc_tune.encoders.encoder import LoadedEncoder, layouts_of
from ecoc_tune.encoders.hub import Weights
from ecoc_tune.errors import InputError
from ecoc_tune.files import stored_size
from ecoc_tune.learners.description import Description, ensemble_weights
from ecoc_tune.learners.recipe import Recipe, blocks_read
from ecoc_tune.learners.user_code import Functions
from ecoc_tune.model.predictor import Predictor
from ecoc_tune.runs.folder import Manifest
from ecoc_tune.searching.grid import Grid
from ecoc_tune.space.keys import MAX_LEARNERS, Budget

_FLOAT_BYTES = 21  # in JSON
_DIGESTS_BYTES = 200
_REFERENCE_BYTES = 200
_BYTES_OF_A_COUNT = 4
_MEMBER_BYTES = 150  # the names of its fields, its weight and its temperature
_SECONDS_IN_A_POOL = 600  # where a study's recipe and L are both left to the search
_TIMED_LEARNERS = 3
_TIMING_MARGIN = 1.1


class MemberSize(NamedTuple):
    recipes: Sequence[Recipe]
    n: int
    learners: int
    weight_bytes: int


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
        self._functions = functions
        self._example_row = example_row
        self._learner_bytes: dict[tuple[str, int], int] = {}  # by recipe and N
        self._fixed_seconds: dict[tuple[str, ...], float] = {}  # by the blocks that are read
        self._empty_description = Description(
            classes=manifest.classes,
            label=manifest.given.data.label,
            weight=manifest.given.data.weight,
            relabel=manifest.given.data.relabel,
            members=[],
            temperature=math.pi,
            input_format=manifest.input_format,
            encoders=[],
        )
        self._empty_description_bytes = len(self._empty_description.model_dump_json().encode()) + _DIGESTS_BYTES

    def for_manifest(self, manifest: Manifest) -> "ModelLimits":
        """Returns the limits for the same search with a fuller manifest. The timings so far are kept."""
        return ModelLimits(manifest, self._loaded_encoders, self._functions, self._example_row, self.latencies)

    def model_bytes(self, members: Sequence[MemberSize]) -> int:
        """Returns the size of a model folder without ONNX."""
        space = self._manifest.resolved
        n_classes = len(self._manifest.classes)
        has_biases = space.combiner == "stacking" or space.score in ("balanced_accuracy", "macro_f1")
        bias_bytes = n_classes * (_FLOAT_BYTES if has_biases else len("0.0,"))

        total = self._empty_description_bytes + _REFERENCE_BYTES + n_classes * _BYTES_OF_A_COUNT
        for recipes, n, learners, weight_bytes in members:
            code_bytes = learners * (n_classes * (len(str(n - 1)) + 1) + _FLOAT_BYTES)
            total += _MEMBER_BYTES + sum(map(_stored_bytes, recipes)) + code_bytes + bias_bytes + weight_bytes
        read = blocks_read([recipe for member in members for recipe in member.recipes], self._layouts)
        return total + sum(size for name, size in self._manifest.encoder_bytes.items() if name in read)

    def allow(self, model_bytes: int, members: Sequence[tuple[Sequence[Recipe], int]]) -> bool:
        """Returns whether a mix meets the limits. Each member is given as its recipes and its L."""
        if model_bytes > (self._limit.bytes or math.inf):
            return False
        if not self._limit.latency:
            return True
        fixed, each = np.array([self._latency(recipes) for recipes, _ in members]).T
        return bool(fixed.max() + each @ [learners for _, learners in members] <= self._limit.latency)

    def within(self, grid: Grid, recipes: Sequence[Recipe]) -> Grid:
        """Returns the points that meet the limits, and that these recipes can afford."""
        grid = self._affordable(grid, recipes)
        if not self._limit.is_set:
            return grid
        return grid.up_to({n: self._most_learners(recipes, n) for n in grid.sizes})

    def _affordable(self, grid: Grid, recipes: Sequence[Recipe]) -> Grid:
        """By default, a study gives few learners to an entry that takes long."""
        manifest = self._manifest
        entries = [entry for entry in manifest.portfolio.values() if entry.keys.network == recipes[0].network]
        seconds = max((entry.seconds or 0 for entry in entries), default=0)
        if manifest.makes_a_mix or not seconds or manifest.given.grid.learners or manifest.given.budget != Budget():
            return grid
        return grid.up_to({n: max(int(_SECONDS_IN_A_POOL / seconds), sizes[0]) for n, sizes in grid.sizes.items()})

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
        return self.model_bytes([MemberSize(recipes, n, learners, int(in_rotation.sum()))])

    def _seconds(self, recipes: Sequence[Recipe], learners: int) -> float:
        fixed, each = self._latency(recipes)
        return fixed + each * learners

    def _latency(self, recipes: Sequence[Recipe]) -> tuple[float, float]:
        """Returns the fixed seconds and those of each learner, for the slowest recipe at N=K."""
        for recipe in recipes:
            if recipe.name not in self.latencies:
                self.latencies[recipe.name] = self._measured_latency(recipe)
        fixed, each = np.max([self.latencies[recipe.name] for recipe in recipes], axis=0)
        return float(fixed), float(each)

    def _measured_latency(self, recipe: Recipe) -> list[float]:
        """Recipes that read the same blocks have the same fixed time, which saves making a graph for each."""
        blocks = tuple(recipe.blocks(self._layouts))
        with_several = _TIMING_MARGIN * self._timed(recipe, _TIMED_LEARNERS)
        least = with_several / 1000
        if blocks not in self._fixed_seconds:
            with_one = _TIMING_MARGIN * self._timed(recipe, 1)
            self._fixed_seconds[blocks] = with_one - max((with_several - with_one) / (_TIMED_LEARNERS - 1), least)
        fixed = self._fixed_seconds[blocks]
        return [fixed, max((with_several - fixed) / _TIMED_LEARNERS, least)]

    def _timed(self, recipe: Recipe, learners: int) -> float:
        """Returns the seconds that a model of so many untrained learners takes for one raw row."""
        from ecoc_tune.model.latency import seconds_for_a_row

        encoders = [loaded for loaded in self._loaded_encoders() if loaded.encoder.name in recipe.blocks(self._layouts)]
        description = self._empty_description.of_plain_networks([recipe], learners)
        description.encoders = [loaded.encoder for loaded in encoders]
        untrained = self._untrained_weights(recipe, len(self._manifest.classes))
        # Learners with equal weights would be merged into one by the graph's optimiser.
        learner_weights = [_shifted(untrained, index / 1000) for index in range(learners)]
        weights = ensemble_weights([loaded.weights for loaded in encoders], learner_weights)
        return seconds_for_a_row(Predictor(description, weights, self._functions), self._example_row)

    def _untrained_weights(self, recipe: Recipe, n: int) -> Weights:
        layouts = layouts_of(self._manifest.input_format, [loaded.encoder for loaded in self._loaded_encoders()])
        return recipe.untrained_weights(recipe.layout(layouts), n, self._functions)


def _stored_bytes(recipe: Recipe) -> int:
    return len(recipe.model_dump_json().encode()) + 1


def _shifted(weights: Weights, amount: float) -> Weights:
    return {name: value + amount if value.dtype.kind == "f" else value for name, value in weights.items()}
