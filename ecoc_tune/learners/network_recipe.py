"""What the families of neural networks share: they are built, trained by gradient descent, and stored alike."""

import time
from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from ecoc_tune.encoders.hub import Weights
from ecoc_tune.encoders.image import is_of_one_recipe
from ecoc_tune.encoders.image_networks import (
    is_on_the_hub,
    load_matching,
    matching_names,
    read_weights,
    require_fitting_weights,
)
from ecoc_tune.errors import InputError, first_line, nearest_hint
from ecoc_tune.inputs.blocks import PIXELS, VALUES, Layout, Layouts, PixelLayout, row_shape
from ecoc_tune.learners.assignment import Assignment, TrainedLearner, TrainingData
from ecoc_tune.learners.descent import Descent, descent_defaults
from ecoc_tune.learners.recipe import Assets, Problem, Recipe
from ecoc_tune.learners.user_code import Functions
from ecoc_tune.space.training import Reads, RecipeKeys

if TYPE_CHECKING:
    from torch import Tensor, nn

    from ecoc_tune.encoders.pixels import Scaler
    from ecoc_tune.learners.trainer import LossFunction

_ODD_OUTPUT_COUNT = 7
_MOST_HEAD_TENSORS = 4
_STUDENT_TIMES_LONGER = 4  # than one of its teacher's learners


class NetworkRecipe(Descent, Recipe):
    image_side: int | None = None  # images are resized to this square on the device

    @abstractmethod
    def untrained(self, scaler: "Scaler", n_outputs: int, functions: Functions) -> "nn.Module":
        """Returns a network from the scaler's output to logits."""

    def blocks(self, layouts: Layouts) -> list[str]:
        return [PIXELS] if PIXELS in layouts else blocks_of_rows(layouts)

    def scaler(self, layout: Any) -> "Scaler":
        from ecoc_tune.encoders.pixels import ImageScaler
        from ecoc_tune.learners.row_scaler import RowScaler

        if isinstance(layout, PixelLayout):
            return ImageScaler(layout.mean, layout.scale, layout.shape, self.image_side)
        return RowScaler(layout, robust=False)

    def fit(self, assignments: list[Assignment], data: TrainingData) -> list[TrainedLearner]:
        return [self._fit_together([assignment], data)[0] for assignment in assignments]

    def module(self, layout: Layout, n: int, weights: Weights, functions: Functions) -> "nn.Sequential":
        import torch

        scaler = self.scaler(layout)
        with torch.random.fork_rng(devices=[]):
            network = self.untrained(scaler, n, functions)
        network.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
        return torch.nn.Sequential(scaler, self._laid_out(network)).eval()

    def untrained_weights(self, layout: Layout, n: int, functions: Functions) -> Weights:
        import torch

        with torch.random.fork_rng(devices=[]):
            state = self.untrained(self.scaler(layout), n, functions).state_dict()
        return self._stored(state, state)

    def checked(self, layouts: Layouts, assets: Assets) -> Self:
        if self.weights_digest:  # our own networks need no other check, which spares the driver the import of torch
            self._tried(self.layout(layouts), assets)
        return self

    def training_keys(self) -> dict[str, Any]:
        return super().training_keys() | ({"image_size": self.image_side} if self.image_side else {})

    def shortened(self, steps: int) -> Self:
        # The learning rate is near zero, because a few steps at the real one can look like divergence.
        return self.model_copy(update={"steps": steps, "lr": 1e-9, "compile": False})

    @property
    def can_be_a_student(self) -> bool:
        return True

    def student_and_baseline(self, rows: int) -> tuple[Self, Self]:
        _, steps = self.batch_and_steps(rows)
        baseline = self.model_copy(update={"epochs": None, "steps": _STUDENT_TIMES_LONGER * steps})
        # The synthetic examples regularise a student, and the teacher's probabilities are smooth already.
        lighter = {"label_smoothing": 0.0, "augment": [], "weight_decay": self.weight_decay / _STUDENT_TIMES_LONGER}
        return baseline.model_copy(update=lighter), baseline

    def why_it_diverged(self, loss: float) -> str:
        return f"training diverged at training.lr {self.lr:g} (loss {loss:.3g}); lower it"

    @classmethod
    def _completed(
        cls, keys: RecipeKeys, defaults: dict[str, Any], problem: Problem, assets: Assets, **decided: Any
    ) -> Self:
        if keys.weights or is_on_the_hub(keys.network):
            decided["weights_digest"] = assets.weights_digest(keys.network, keys.weights)
        recipe = cls._from_keys(keys, descent_defaults(defaults, keys, problem.rows), **decided)
        if recipe.augment and PIXELS not in problem.layouts:
            raise InputError("training.augment applies to images, and the data are not images.")
        recipe._require_suitable_keys()
        return recipe

    def _require_suitable_keys(self) -> None:
        if self.optimizer == "adagrad":
            raise InputError(
                f"training.optimizer: adagrad is for mlp, tabular or a frozen trunk; got {self.network!r}."
            )

    def _fit_together(self, assignments: list[Assignment], data: TrainingData) -> list[TrainedLearner]:
        import torch

        from ecoc_tune.learners.trainer import train

        device = data.inputs.device
        scaler = self.scaler(data.layout).to(device)
        n = assignments[0].n
        n_classes = len(assignments[0].column)
        # The class head is K more outputs, which are cut off after training. At N=K the learner is that head.
        n_outputs = n + n_classes if self.class_head and n < n_classes else n

        networks = []
        for assignment in assignments:
            torch.manual_seed(assignment.seed)  # for the initial weights, and then for dropout and augmentation
            network = self.untrained(scaler, n_outputs, data.functions)
            load_matching(network, data.pretrained.get(self.weights_digest, {}) if self._starts_pretrained else {})
            networks.append(self._laid_out(network).to(device))
        pack, loss_function = self._pack(networks, scaler, assignments, data)

        began = time.perf_counter()
        loss_by_epoch = train(pack, loss_function, self, scaler, assignments, data)
        exported_shapes = self.untrained(scaler, n, data.functions).state_dict()
        weights = [self._stored(state, exported_shapes) for state in pack.state_dicts()]
        seconds = (time.perf_counter() - began) / len(assignments)
        return [
            TrainedLearner({"loss_by_epoch": losses}, of_learner, seconds)
            for losses, of_learner in zip(loss_by_epoch, weights, strict=True)
        ]

    @property
    def _starts_pretrained(self) -> bool:
        return self.weights_digest is not None

    def _pack(
        self, networks: list[Any], scaler: "Scaler", assignments: list[Assignment], data: TrainingData
    ) -> tuple[Any, "LossFunction"]:
        """Returns the networks in the form that trains them, and their loss."""
        from ecoc_tune.learners.devices import training_dtype
        from ecoc_tune.learners.packs import SingleNetwork
        from ecoc_tune.learners.trainer import usual_loss

        pretrained = matching_names(networks[0], data.pretrained.get(self.weights_digest, {}))
        pack = SingleNetwork(networks[0], pretrained, training_dtype(data.inputs.device), compiles=self.compile)
        return pack, usual_loss(pack, self, assignments, data)

    def _laid_out(self, network: "nn.Module") -> "nn.Module":
        import torch

        return network.to(memory_format=torch.channels_last)

    def _stored(self, trained: Mapping[str, "Tensor"], exported: Mapping[str, "Tensor"]) -> Weights:
        """Returns a copy of `trained`, cut to the shapes of `exported`. That drops the class head's outputs."""
        return {
            name: tensor.detach()[tuple(slice(size) for size in exported[name].shape)].cpu().numpy().copy(order="C")
            for name, tensor in trained.items()
        }

    def _pretrained_weights(self) -> Weights:
        return read_weights(self.network, self.weights)

    def _tried(self, layout: Layout, assets: Assets) -> "nn.Module":
        """Runs two rows through the network, and returns it. Its pretrained weights go to the `assets`."""
        import torch

        weights = {}
        try:
            with torch.random.fork_rng(devices=[]), torch.no_grad():
                scaler = self.scaler(layout)
                network = self._laid_out(self.untrained(scaler, _ODD_OUTPUT_COUNT, assets.functions)).eval()
                outputs = network(scaler(torch.zeros(2, *row_shape(layout))))
                if self.weights_digest:
                    weights = assets.pretrained.get(self.weights_digest) or self._pretrained_weights()
                    wider = self.untrained(scaler, _ODD_OUTPUT_COUNT + 1, assets.functions).state_dict()
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"training.network: {self.network!r} fails on these data ({first_line(error)}). A network of your own "
                "is called as function(input_shape, n_outputs, **options) and returns a torch module."
            ) from error

        shape = tuple(getattr(outputs, "shape", ()))
        if shape != (2, _ODD_OUTPUT_COUNT):
            raise InputError(
                f"training.network: {self.network!r} should return logits [rows, n_outputs]; "
                f"for 2 rows and {_ODD_OUTPUT_COUNT} outputs it returned shape {shape}."
            )
        if self.weights_digest:
            # The head is whatever changes shape with the outputs. It was trained for other classes, even if as many.
            head = {name for name, value in network.state_dict().items() if value.shape != wider[name].shape}
            weights = {name: value for name, value in weights.items() if name not in head}
            accounted_for = matching_names(network, weights) | head
            require_fitting_weights(network, self.network, accounted_for, most_misfits=_MOST_HEAD_TENSORS)
            assets.pretrained[self.weights_digest] = weights
        return network


def blocks_of_rows(layouts: Layouts, reads: Reads = "all") -> list[str]:
    """Returns the blocks that a learner of rows reads. The pixels and one recipe's trunk are never among them."""
    names = [name for name in layouts if name != PIXELS and not is_of_one_recipe(name)]
    if reads == "all":
        return names
    return [name for name in names if (name == VALUES) == (reads == "columns")]


def require_rows(keys: RecipeKeys, problem: Problem) -> None:
    """Refuses data that have none of the blocks which this learner of rows would read."""
    if not blocks_of_rows(problem.layouts):
        raise InputError(f"{keys.network} cannot read pixels. Set data.encoder, so that it gets their features.")
    if not blocks_of_rows(problem.layouts, keys.reads or "all"):
        missing = "no encoder's features; set data.encoder" if keys.reads == "features" else "no columns beside images"
        raise InputError(f"training.reads is {keys.reads}, but the data have {missing}.")


def pixels_for(network: str | None, problem: Problem) -> PixelLayout:
    """Returns the layout of the images, for a network that takes nothing else."""
    pixels = problem.layouts.get(PIXELS)
    if not isinstance(pixels, PixelLayout):
        raise InputError(f"training.network: {network!r} takes images, and the data are not images. Try mlp.")
    return pixels


def image_side(keys: RecipeKeys, problem: Problem, smallest: int = 1, usual: int | None = None) -> int | None:
    """Returns the side of the square that the network sees, or None if it takes its inputs as they are."""
    pixels = problem.layouts.get(PIXELS)
    if not isinstance(pixels, PixelLayout):
        return None
    size = keys.image_size or problem.image_size
    if size and size < smallest:
        raise InputError(f"data.image_size should be at least {smallest} for {keys.network}; got {size}.")
    return size or usual or (smallest if min(pixels.shape[:2]) < smallest else None)


def checked_options(name: str | None, defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    options = dict(defaults)
    for key, value in given.items():
        if key not in defaults:
            hint = nearest_hint(key, defaults) if defaults else f"{name} has no options."
            raise InputError(f"unknown key training.options.{key}. {hint}")
        if key == "dropout":
            if type(value) not in (int, float) or not 0 <= value < 1:
                raise InputError(f"training.options.dropout takes a share from 0 to below 1; got {value!r}.")
            options[key] = float(value)
            continue
        least = 0 if key == "frequencies" else 1
        sizes = value if key == "hidden" and isinstance(value, list) else [value]
        if len(sizes) > 32 or not all(type(size) is int and least <= size <= 16_384 for size in sizes):
            raise InputError(f"training.options.{key} takes whole numbers from {least} to 16,384; got {value!r}.")
        options[key] = sizes if key == "hidden" else value
    return options
