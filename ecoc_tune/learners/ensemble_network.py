"""A trained ensemble as one torch module, from blocks to predictions."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ecoc_tune.encoders.hub import Weights
from ecoc_tune.ensemble.combiners import Output
from ecoc_tune.inputs.blocks import PIXELS, Blocks
from ecoc_tune.learners.description import Description, encoder_and_learner_weights
from ecoc_tune.learners.devices import full_float32, rows_in_a_batch
from ecoc_tune.learners.user_code import Functions

Tensors = dict[str, Tensor]  # blocks, by name


class EnsembleNetwork(nn.Module):
    def __init__(self, description: Description, weights: Weights, functions: Functions) -> None:
        """`weights` are named as `ensemble_weights` names them. Without an encoder's, its features must be given."""
        super().__init__()
        encoder_weights, learner_weights = encoder_and_learner_weights(weights)
        if len(learner_weights) != len(description.code):
            raise ValueError("the weights and the code have different numbers of learners")

        layouts = description.layouts()
        recipes = description.recipes[: len(learner_weights)]
        learners = [
            recipe.module(recipe.layout(layouts), description.n, of_learner, functions)
            for recipe, of_learner in zip(itertools.cycle(recipes), learner_weights)
        ]
        self._encoders = description.encoders if encoder_weights else []
        self.trunks = nn.ModuleList(
            encoder.module(description.input_format, of_encoder)
            for encoder, of_encoder in zip(self._encoders, encoder_weights, strict=True)
        )
        self.scalers = nn.ModuleList(learner[0] for learner in learners[: len(recipes)])
        self.networks = nn.ModuleList(learner[1] for learner in learners)
        self.columns = nn.Buffer(torch.tensor(description.code))

        self._blocks_of_recipes = [recipe.blocks(layouts) for recipe in recipes]
        self._shapes = description.input_format.shapes()
        self._decoder = description.decoder()
        self._temperature = description.temperature
        first_layers = [*(next(trunk.children()) for trunk in self.trunks), *self.scalers]
        self._batch_size = min(map(rows_in_a_batch, first_layers))
        self.eval()

    def forward(self, x: Tensor, images: Tensor | None = None) -> tuple[Any, Any]:
        """Returns class numbers [m] and probabilities [m, K] for `Blocks.graph_inputs`. It is traced for ONNX."""
        widths = {name: shape[0] for name, shape in self._shapes.items() if images is None or name != PIXELS}
        blocks = dict(zip(widths, x.split(list(widths.values()), dim=1) if len(widths) > 1 else [x], strict=True))
        log_probabilities = self._log_probabilities(blocks if images is None else blocks | {PIXELS: images})
        outputs: Any = map(Output, self.columns, log_probabilities)  # type: ignore[arg-type]
        scores = self._decoder.scores(outputs, torch)
        probabilities = (torch.as_tensor(scores) / self._temperature).float().softmax(dim=1)
        return self._decoder.decide(scores, torch), probabilities

    def predict(self, blocks: Blocks) -> tuple[np.ndarray, np.ndarray]:
        """Returns what `forward` does, but decodes in NumPy, exactly as the run's scores were decoded."""
        columns = self.columns.cpu().numpy()
        pieces = []
        with torch.inference_mode(), full_float32(self.columns.device):
            for batch in self._batches(blocks):
                on_host = (values.cpu().numpy() for values in self._log_probabilities(batch))
                pieces.append(self._decoder.scores(map(Output, columns, on_host)))
        scores = np.concatenate(pieces)
        probabilities = (torch.tensor(scores).double() / self._temperature).softmax(dim=1)
        return self._decoder.decide(scores), probabilities.numpy()

    def with_features(self, blocks: Blocks) -> Blocks:
        """Returns the blocks with those that the encoders add."""
        with torch.inference_mode(), full_float32(self.columns.device):
            batches = [self._features(batch) for batch in self._batches(blocks)]
        features = {name: torch.cat([batch[name] for batch in batches]).cpu().numpy() for name in batches[0]}
        return Blocks(blocks | features)

    def _batches(self, blocks: Blocks) -> Iterator[Tensors]:
        for start in range(0, blocks.rows, self._batch_size):
            batch = blocks.take(slice(start, start + self._batch_size))
            yield {name: torch.tensor(block, device=self.columns.device) for name, block in batch.items()}

    def _features(self, blocks: Tensors) -> Tensors:
        """Returns those that are not among the blocks yet."""
        pairs = zip(self._encoders, self.trunks, strict=True)
        return {encoder.name: trunk(blocks[encoder.reads]) for encoder, trunk in pairs if encoder.name not in blocks}

    def _log_probabilities(self, blocks: Tensors) -> Iterator[Tensor]:
        """Yields [m, N] for each learner."""
        blocks = blocks | self._features(blocks)
        scaled = []
        for scaler, names in zip(self.scalers, self._blocks_of_recipes, strict=True):
            scaled.append(scaler(blocks[names[0]] if len(names) == 1 else torch.cat([blocks[n] for n in names], dim=1)))
        for index, network in enumerate(self.networks):
            yield network(scaled[index % len(scaled)]).log_softmax(dim=1)
