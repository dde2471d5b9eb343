"""A trained model as one torch module, from blocks to predictions."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ecoc_tune.encoders.hub import Weights
from ecoc_tune.ensemble.combiners import Output
from ecoc_tune.ensemble.mixing import LEAST_MIXED_PROBABILITY
from ecoc_tune.inputs.blocks import PIXELS, Blocks, Layouts
from ecoc_tune.learners.description import Description, Member, encoder_and_learner_weights
from ecoc_tune.learners.devices import full_float32, rows_in_a_batch
from ecoc_tune.learners.user_code import Functions

Tensors = dict[str, Tensor]  # blocks, by name


class MemberNetwork(nn.Module):
    """One ensemble, from blocks to its class scores."""

    def __init__(self, member: Member, weights: list[Weights], layouts: Layouts, functions: Functions) -> None:
        super().__init__()
        recipes = member.recipes[: len(weights)]
        learners = [
            recipe.module(recipe.layout(layouts), member.n, of_learner, functions)
            for recipe, of_learner in zip(itertools.cycle(recipes), weights)
        ]
        self.scalers = nn.ModuleList(learner[0] for learner in learners[: len(recipes)])
        self.networks = nn.ModuleList(learner[1] for learner in learners)
        self.columns = nn.Buffer(torch.tensor(member.code))
        self.decoder = member.decoder()
        self._blocks_of_recipes = [recipe.blocks(layouts) for recipe in recipes]

    def forward(self, blocks: Tensors) -> Any:
        outputs: Any = map(Output, self.columns, self._log_probabilities(blocks))  # type: ignore[arg-type]
        return self.decoder.scores(outputs, torch)

    def scores_in_numpy(self, blocks: Tensors) -> np.ndarray:
        on_host = (values.cpu().numpy() for values in self._log_probabilities(blocks))
        return self.decoder.scores(map(Output, self.columns.cpu().numpy(), on_host))

    def _log_probabilities(self, blocks: Tensors) -> Iterator[Tensor]:
        """Yields [m, N] for each learner."""
        scaled = []
        for scaler, names in zip(self.scalers, self._blocks_of_recipes, strict=True):
            scaled.append(scaler(blocks[names[0]] if len(names) == 1 else torch.cat([blocks[n] for n in names], dim=1)))
        for index, network in enumerate(self.networks):
            yield network(scaled[index % len(scaled)]).log_softmax(dim=1)


class EnsembleNetwork(nn.Module):
    def __init__(self, description: Description, weights: Weights, functions: Functions) -> None:
        """`weights` are named as `ensemble_weights` names them. Without an encoder's, its features must be given."""
        super().__init__()
        encoder_weights, learner_weights = encoder_and_learner_weights(weights)
        if len(learner_weights) != description.learners:
            raise ValueError("the weights and the code have different numbers of learners")
        remaining = iter(learner_weights)
        self._members = [
            MemberNetwork(member, list(itertools.islice(remaining, len(member.code))), description.layouts(), functions)
            for member in description.members
        ]
        self._encoders = description.encoders if encoder_weights else []
        self.trunks = nn.ModuleList(
            encoder.module(description.input_format, of_encoder)
            for encoder, of_encoder in zip(self._encoders, encoder_weights, strict=True)
        )
        self.members = nn.ModuleList(self._members)

        self._description = description
        self._shapes = description.input_format.shapes()
        scalers = [scaler for member in self._members for scaler in member.scalers]
        first_layers = [*(next(trunk.children()) for trunk in self.trunks), *scalers]
        self._batch_size = min(map(rows_in_a_batch, first_layers))
        self.eval()

    @property
    def device(self) -> torch.device:
        return self._members[0].columns.device

    def forward(self, x: Tensor, images: Tensor | None = None) -> tuple[Any, Any]:
        """Returns class numbers [m] and probabilities [m, K] for `Blocks.graph_inputs`. It is traced for ONNX."""
        widths = {name: shape[0] for name, shape in self._shapes.items() if images is None or name != PIXELS}
        blocks = dict(zip(widths, x.split(list(widths.values()), dim=1) if len(widths) > 1 else [x], strict=True))
        blocks = blocks if images is None else blocks | {PIXELS: images}
        blocks |= self._features(blocks)
        scores = [member(blocks) for member in self._members]
        probabilities = self._probabilities(scores, torch.float32)
        if len(scores) > 1:
            return probabilities.argmax(1), probabilities
        return self._members[0].decoder.decide(scores[0], torch), probabilities

    def predict(self, blocks: Blocks) -> tuple[np.ndarray, np.ndarray]:
        """Returns what `forward` does, but decodes in NumPy, exactly as the run's scores were decoded."""
        pieces = []
        with torch.inference_mode(), full_float32(self.device):
            for batch in self._batches(blocks):
                batch |= self._features(batch)
                pieces.append([member.scores_in_numpy(batch) for member in self._members])
        scores = [np.concatenate(of_member) for of_member in zip(*pieces, strict=True)]
        probabilities = self._probabilities([torch.tensor(values).double() for values in scores], torch.float64).numpy()
        if len(scores) > 1:
            return probabilities.argmax(1), probabilities
        return self._members[0].decoder.decide(scores[0]), probabilities

    def _probabilities(self, scores: list[Tensor], dtype: torch.dtype) -> Tensor:
        """Returns the weighted mean of the members' calibrated probabilities, calibrated again."""
        members = self._description.members
        calibrated = [
            (own / member.temperature).to(dtype).softmax(dim=1) for own, member in zip(scores, members, strict=True)
        ]
        if len(members) == 1:
            return calibrated[0]
        mean = torch.stack([member.weight * own for own, member in zip(calibrated, members, strict=True)]).sum(dim=0)
        return (mean.clamp(min=LEAST_MIXED_PROBABILITY).log() / self._description.temperature).softmax(dim=1)

    def with_features(self, blocks: Blocks) -> Blocks:
        """Returns the blocks with those that the encoders add."""
        with torch.inference_mode(), full_float32(self.device):
            batches = [self._features(batch) for batch in self._batches(blocks)]
        features = {name: torch.cat([batch[name] for batch in batches]).cpu().numpy() for name in batches[0]}
        return Blocks(blocks | features)

    def _batches(self, blocks: Blocks) -> Iterator[Tensors]:
        for start in range(0, blocks.rows, self._batch_size):
            batch = blocks.take(slice(start, start + self._batch_size))
            yield {name: torch.tensor(block, device=self.device) for name, block in batch.items()}

    def _features(self, blocks: Tensors) -> Tensors:
        """Returns those that are not among the blocks yet."""
        pairs = zip(self._encoders, self.trunks, strict=True)
        return {encoder.name: trunk(blocks[encoder.reads]) for encoder, trunk in pairs if encoder.name not in blocks}
