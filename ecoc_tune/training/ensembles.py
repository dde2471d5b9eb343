"""A trained ensemble as one torch module, from encoded rows to decisions."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ecoc_tune.ensemble.combiners import Output
from ecoc_tune.training.building import assemble
from ecoc_tune.training.description import Description
from ecoc_tune.training.devices import rows_in_a_batch
from ecoc_tune.training.featurizer import Featurizer, trunk_of
from ecoc_tune.training.orders import Functions, Weights


class EnsembleNetwork(nn.Module):
    def __init__(
        self, description: Description, weights: Weights, functions: Functions, *, with_trunk: bool = True
    ) -> None:
        """`weights` are named `trunk/...`, and `0/...` and so on for the learners."""
        super().__init__()
        parts: dict[str, Weights] = {}
        for name, value in weights.items():
            owner, _, key = name.partition("/")
            parts.setdefault(owner, {})[key] = value
        recipes, self._decoder, self._temperature = description.recipes, description.decoder(), description.temperature
        featurizer = Featurizer(
            description.input_format, trunk_of(recipes), parts.get("trunk", {}), description.feature_format
        )
        learners = [
            assemble(
                recipes[index % len(recipes)], featurizer.output_format, description.n, parts[str(index)], functions
            )
            for index in range(len(description.code))
        ]
        self.trunk = featurizer.module() if with_trunk else nn.Sequential()
        self.scalers = nn.ModuleList(learner[0] for learner in learners[: len(recipes)])
        self.networks = nn.ModuleList(learner[1] for learner in learners)
        self.columns = nn.Buffer(torch.tensor(description.code))
        self._rows_in_a_batch = min(map(rows_in_a_batch, [self.trunk, *learners[: len(recipes)]]))
        self.eval()

    def forward(self, x: Tensor) -> tuple[Any, Any]:
        """[m] class numbers, and [m, K] probabilities."""
        scores = self._decoder.scores(self._outputs(x, list(self.columns)), torch)
        return self._decoder.decide(scores, torch), (torch.as_tensor(scores) / self._temperature).float().softmax(dim=1)

    def answer(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `forward`, but decoded in NumPy, as the run's scores were, and in float32 on any device."""
        pieces, code = [], self.columns.cpu().numpy()
        with torch.inference_mode():
            for batch in torch.tensor(x).split(self._rows_in_a_batch):
                outputs = self._outputs(batch.to(self.columns.device), list(code))
                pieces.append(
                    self._decoder.scores(Output(o.column, o.log_probabilities.cpu().numpy()) for o in outputs)
                )
        scores = np.concatenate(pieces)
        return self._decoder.decide(scores), (torch.tensor(scores).double() / self._temperature).softmax(dim=1).numpy()

    def _outputs(self, x: Tensor, code: list[Any]) -> Any:
        features = self.trunk(x)
        scaled = [scaler(features) for scaler in self.scalers]
        return (
            Output(column, network(scaled[index % len(scaled)]).log_softmax(dim=1))
            for index, (column, network) in enumerate(zip(code, self.networks, strict=True))
        )
