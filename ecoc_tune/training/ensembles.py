"""A trained ensemble as one torch module, from encoded rows to predictions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ecoc_tune.ensemble.combiners import Output
from ecoc_tune.training.building import assemble
from ecoc_tune.training.description import Description
from ecoc_tune.training.devices import full_float32, rows_in_a_batch
from ecoc_tune.training.featurizer import Featurizer, trunk_of
from ecoc_tune.training.tasks import Functions, Weights, weights_by_owner


class EnsembleNetwork(nn.Module):
    def __init__(
        self, description: Description, weights: Weights, functions: Functions, *, with_trunk: bool = True
    ) -> None:
        """`weights` are named as `ensemble_weights` names them."""
        super().__init__()
        by_owner = weights_by_owner(weights)
        if len(by_owner.keys() - {"trunk"}) != len(description.code):
            raise ValueError("the weights and the code have different numbers of learners")

        recipes = description.recipes
        trunk_weights = by_owner.get("trunk", {})
        featurizer = Featurizer(description.input_format, trunk_of(recipes), trunk_weights, description.feature_format)
        learners = []
        for index in range(len(description.code)):
            recipe = recipes[index % len(recipes)]
            learners.append(assemble(recipe, featurizer.output_format, description.n, by_owner[str(index)], functions))
        first_of_each_recipe = learners[: len(recipes)]

        self.trunk = featurizer.module() if with_trunk else nn.Sequential()
        self.scalers = nn.ModuleList(learner[0] for learner in first_of_each_recipe)
        self.networks = nn.ModuleList(learner[1] for learner in learners)
        self.columns = nn.Buffer(torch.tensor(description.code))
        self._decoder = description.decoder()
        self._temperature = description.temperature
        self._batch_size = min(map(rows_in_a_batch, [self.trunk, *first_of_each_recipe]))
        self.eval()

    def forward(self, x: Tensor) -> tuple[Any, Any]:
        """Returns class numbers [m] and probabilities [m, K]. This is what the ONNX graph is traced from."""
        outputs: Any = map(Output, self.columns, self._log_probabilities(x))  # type: ignore[arg-type]
        scores = self._decoder.scores(outputs, torch)
        probabilities = (torch.as_tensor(scores) / self._temperature).float().softmax(dim=1)
        return self._decoder.decide(scores, torch), probabilities

    def predict(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns what `forward` does, but decodes in NumPy, exactly as the run's scores were decoded."""
        device = self.columns.device
        columns = self.columns.cpu().numpy()
        pieces = []
        with torch.inference_mode(), full_float32(device):
            for batch in torch.tensor(x).split(self._batch_size):
                on_host = (values.cpu().numpy() for values in self._log_probabilities(batch.to(device)))
                pieces.append(self._decoder.scores(map(Output, columns, on_host)))
        scores = np.concatenate(pieces)
        probabilities = (torch.tensor(scores).double() / self._temperature).softmax(dim=1)
        return self._decoder.decide(scores), probabilities.numpy()

    def _log_probabilities(self, x: Tensor) -> Iterator[Tensor]:
        """Yields [m, N] for each learner."""
        features = self.trunk(x)
        scaled = [scaler(features) for scaler in self.scalers]
        for index, network in enumerate(self.networks):
            yield network(scaled[index % len(scaled)]).log_softmax(dim=1)
