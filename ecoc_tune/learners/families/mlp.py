"""The two MLPs: `mlp`, and `tabular`, which adds dropout, robust scaling and cosines of each number."""

import itertools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ecoc_tune.encoders.hub import Weights
from ecoc_tune.encoders.image import has_photo_features
from ecoc_tune.errors import InputError
from ecoc_tune.inputs.blocks import PIXELS, Layouts, PixelLayout, Slot, slots_in
from ecoc_tune.learners.assignment import Assignment, TrainedLearner, TrainingData
from ecoc_tune.learners.entry import Entry
from ecoc_tune.learners.families.image_presets import ways_from_pixels
from ecoc_tune.learners.families.mlp_presets import default_epochs, presets_for_rows, tabular_batch_size, vary_preset
from ecoc_tune.learners.network_recipe import NetworkRecipe, blocks_of_rows, checked_options, image_side, require_rows
from ecoc_tune.learners.recipe import Assets, Cost, Problem
from ecoc_tune.learners.user_code import Functions
from ecoc_tune.space.ranges import Choose
from ecoc_tune.space.training import OutputLayer, Reads, RecipeKeys

if TYPE_CHECKING:
    from torch import Tensor, nn

    from ecoc_tune.encoders.pixels import Scaler
    from ecoc_tune.learners.trainer import LossFunction

TABULAR_OPTIONS = {"hidden": [256, 256], "frequencies": 4, "dropout": 0.1}
MLPS: dict[str, dict[str, Any]] = {
    "mlp": {"options": {"hidden": [256, 256]}, "lr": 1e-2, "label_smoothing": 0.1},
    "tabular": {
        "options": TABULAR_OPTIONS,
        "lr": 2e-2,
        "weight_decay": 0.05,
        "schedule": "linear",
        "label_smoothing": 0.1,
    },
}

_LR_ON_PHOTO_FEATURES = 3e-3  # they are many and move together, so a rate that suits a table diverges
# Rough costs on one core with bfloat16.
_FLOPS_IN_A_SECOND = 5e10
_SECONDS_FOR_A_TERM_WEIGHT = 1e-9  # in each step
_SECONDS_FOR_A_LOOK_UP = 2.2e-8
_MOST_CLASS_VECTOR_BYTES = 110e6  # of an ensemble, since a prediction reads them all


class MlpRecipe(NetworkRecipe):
    output: OutputLayer = "linear"
    sampled_classes: int | None = None
    reads: Reads = "all"

    @classmethod
    def claims(cls, network: str, freeze: float) -> bool:
        return network in MLPS

    @classmethod
    def presets(cls, keys: RecipeKeys, problem: Problem) -> dict[str, Entry]:
        if keys.network or (keys.options is not None and not has_photo_features(problem.layouts)):
            return {}
        of_rows = presets_for_rows(keys, _slots_of(problem), problem)
        return of_rows | ways_from_pixels(keys, problem) if PIXELS in problem.layouts else of_rows

    @classmethod
    def varied(cls, preset: RecipeKeys, keys: RecipeKeys, problem: Problem, choose: Choose) -> RecipeKeys:
        return vary_preset(preset, keys, _slots_of(problem), choose)

    @classmethod
    def complete(cls, keys: RecipeKeys, problem: Problem, assets: Assets) -> Self:
        if keys.reads not in (None, "all"):
            require_rows(keys, problem)
        defaults = dict(MLPS[str(keys.network)])
        if keys.network == "tabular":
            defaults["batch_size"] = tabular_batch_size(problem.rows)
            steps_in_an_epoch = problem.rows // (keys.batch_size or defaults["batch_size"])
            defaults["epochs"] = default_epochs(steps_in_an_epoch, epochs=60, steps=1500)
        if has_photo_features(problem.layouts):
            defaults["lr"] = _LR_ON_PHOTO_FEATURES
            if keys.network == "tabular":
                defaults["options"] = TABULAR_OPTIONS | {"frequencies": 0}
        options = checked_options(keys.network, defaults["options"], keys.options or {})
        reads_pixels = keys.augment or not blocks_of_rows(problem.layouts)
        side = image_side(keys, problem) if reads_pixels else None
        return cls._completed(keys, defaults, problem, assets, options=options, image_side=side)

    def blocks(self, layouts: Layouts) -> list[str]:
        return [PIXELS] if self.augment else blocks_of_rows(layouts, self.reads) or [PIXELS]

    @property
    def is_small(self) -> bool:
        return True

    @property
    def memory_of_squares(self) -> float:
        """A shorter one keeps `tabular` stable at its high learning rates."""
        return 0.99 if self._is_tabular else 0.999

    def cost(self, problem: Problem) -> Cost:
        if self.augment:
            return Cost()
        options: Any = self.options
        hidden = options["hidden"]
        bags = [slot for slot in _slots_of(problem) if slot.is_sparse and self.reads != "features"]
        term_weights = (hidden[0] if hidden else problem.n_classes) * sum(slot.levels for slot in bags)

        batch_size, steps = self.batch_and_steps(problem.rows)
        outputs = min(problem.n_classes, batch_size + (self.sampled_classes or math.inf))
        weights = sum(map(math.prod, itertools.pairwise([self._dense_inputs(problem), *hidden, outputs])))
        for_terms = batch_size * sum(slot.width for slot in bags) * _SECONDS_FOR_A_LOOK_UP
        if self.optimizer != "adagrad":
            for_terms += term_weights * _SECONDS_FOR_A_TERM_WEIGHT

        brief_learners = None
        if self.output == "cosine":  # these gain little past four
            brief_learners = int(min(max(_MOST_CLASS_VECTOR_BYTES // (4 * hidden[-1] * problem.n_classes), 2), 4))
        return Cost(
            seconds=steps * (6 * weights * batch_size / _FLOPS_IN_A_SECOND + for_terms),
            term_weights=term_weights,
            trains_in_packs=self._stacks,
            default_learners=None if self._is_tabular else 32,
            learners_of_a_brief_search=brief_learners,
        )

    def scaler(self, layout: Any) -> "Scaler":
        from ecoc_tune.learners.row_scaler import RowScaler

        if isinstance(layout, PixelLayout):
            return super().scaler(layout)
        return RowScaler(layout, robust=self._is_tabular, looks_up=True)

    def untrained(self, scaler: "Scaler", n_outputs: int, functions: Functions) -> "nn.Module":
        from ecoc_tune.learners import mlp_layers

        options: Any = self.options
        if self._is_tabular:
            network = mlp_layers.tabular(scaler.output_shape, n_outputs, **options, numbers=scaler.numbers)
        else:
            network = mlp_layers.mlp(scaler.output_shape, n_outputs, **options)
        if self.output == "cosine":
            network = mlp_layers.with_cosine_output(network)
        return mlp_layers.WithBags(network, scaler.terms, scaler.bag_width) if scaler.terms else network

    def fit(self, assignments: list[Assignment], data: TrainingData) -> list[TrainedLearner]:
        return self._fit_together(assignments, data) if self._stacks else super().fit(assignments, data)

    def student_and_baseline(self, rows: int) -> tuple[Self, Self]:
        student, baseline = super().student_and_baseline(rows)
        if self._is_tabular and not self.augment:
            student = student.model_copy(update={"options": self.options | {"dropout": 0.0}})
        return student, baseline

    @property
    def _is_tabular(self) -> bool:
        return "dropout" in self.options

    @property
    def _has_sparse_steps(self) -> bool:
        """Whether it has a key for many terms or classes. Such a learner trains alone."""
        return self.optimizer == "adagrad" or self.output == "cosine" or self.sampled_classes is not None

    @property
    def _stacks(self) -> bool:
        """Whether several learners can train as one batch of matrix products."""
        return not self.augment and not self._has_sparse_steps

    def _dense_inputs(self, problem: Problem) -> int:
        layout = self.layout(problem.layouts)
        if isinstance(layout, PixelLayout):
            return math.prod(layout.shape)
        frequencies: Any = self.options.get("frequencies", 0)
        return problem.dense_inputs(self.blocks(problem.layouts)) + frequencies * sum(
            not slot.levels for slot in layout
        )

    def _require_suitable_keys(self) -> None:
        keys = "training.output: cosine, training.sampled_classes and training.optimizer: adagrad"
        if self._has_sparse_steps and self.augment:
            raise InputError(f"{keys} cannot go with training.augment.")
        if self._has_sparse_steps and not self.options["hidden"]:
            raise InputError(f"{keys} need a hidden layer. Set training.options.hidden, as in [128].")

    def _pack(
        self, networks: list[Any], scaler: "Scaler", assignments: list[Assignment], data: TrainingData
    ) -> tuple[Any, "LossFunction"]:
        from ecoc_tune.learners.devices import training_dtype
        from ecoc_tune.learners.packs import StackedMlps, dropout_masks
        from ecoc_tune.learners.sparse_mlp import sparse_pack
        from ecoc_tune.learners.trainer import usual_loss

        if self.augment:
            return super()._pack(networks, scaler, assignments, data)
        if self._has_sparse_steps:
            dropout: Any = self.options.get("dropout", 0)
            return sparse_pack(networks[0], self, dropout, self.sampled_classes, scaler, assignments[0], data)
        batch_size, _ = self.batch_and_steps(assignments[0].rows_in_an_epoch)
        dtype = training_dtype(data.inputs.device)
        masks = dropout_masks(networks[0], [assignment.seed for assignment in assignments], batch_size, dtype)
        pack = StackedMlps(networks, masks, dtype, compiles=self.compile)
        return pack, usual_loss(pack, self, assignments, data)

    def _stored(self, trained: Mapping[str, "Tensor"], exported: Mapping[str, "Tensor"]) -> Weights:
        """Tables of vectors are most of such a model's bytes, so they are kept in 16 bits."""
        return {
            name: value.astype(np.float16) if name == "terms" or name.endswith(".vectors") else value
            for name, value in super()._stored(trained, exported).items()
        }


def _slots_of(problem: Problem) -> list[Slot]:
    return [slot for name in blocks_of_rows(problem.layouts) for slot in slots_in(problem.layouts[name])]
