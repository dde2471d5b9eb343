"""Image networks as modules that give one vector for each image."""

import copy
import inspect
import math
from typing import Any

import torch
from torch import Tensor, nn

from ecoc_tune.encoders.transformers_models import untrained_transformer

# Of a network's depth. Middle stages keep the shapes and textures that the last has given up for meaning.
_DEPTHS = (0.5, 0.75, 1.0)


class TransformersClassifier(nn.Module):
    """An image model of the transformers library, with a new linear head. With no outputs, it gives its features."""

    def __init__(self, config: dict[str, Any], n_outputs: int, side: int) -> None:
        super().__init__()
        self.body: Any = untrained_transformer(config)
        for name, _ in list(self.body.named_children()) if hasattr(self.body, "vision_model") else []:
            if name != "vision_model":  # a model of images and text has no use here for its other half
                delattr(self.body, name)
        self.head: nn.Module = nn.Identity()
        if n_outputs:
            with torch.no_grad():
                width = self.eval()(torch.zeros(1, config.get("num_channels", 3), side, side)).shape[1]
            self.head = nn.Linear(width, n_outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(_pooled(self._outputs(x).last_hidden_state))

    def stages(self, x: Tensor) -> list[Tensor]:
        outputs = self._outputs(x, output_hidden_states=True)
        return [*outputs.hidden_states[1:-1], outputs.last_hidden_state]

    def _outputs(self, x: Tensor, **keys: Any) -> Any:
        body = getattr(self.body, "vision_model", self.body)
        return body(pixel_values=x, **keys, **_for_any_size(body))


class TransformersPart(nn.Module):
    """A classifier's embeddings and first blocks, or else its other blocks and its head. Tensors keep their names."""

    def __init__(self, whole: TransformersClassifier, share: float, *, is_first: bool) -> None:
        super().__init__()
        self.body = copy.deepcopy(whole.body)
        self.head = None if is_first else whole.head
        self._embeddings, *later = (name for name, _ in self.body.named_children())
        self._blocks = next(name for name, part in self.body.named_modules() if isinstance(part, nn.ModuleList))
        blocks = self.body.get_submodule(self._blocks)
        cut = min(max(round(share * len(blocks)), 1), len(blocks) - 1)
        for index in range(cut, len(blocks)) if is_first else range(cut):
            blocks[index] = nn.Identity()
        for name in [name for name in later if not self._blocks.startswith(name)] if is_first else [self._embeddings]:
            delattr(self.body, name)

    def forward(self, x: Tensor) -> Tensor:
        if self.head is None:
            embeddings = self.body.get_submodule(self._embeddings)
            x = embeddings(x, **_for_any_size(embeddings))
        for block in self.body.get_submodule(self._blocks):
            x = block(x)
        return x if self.head is None else self.head(_pooled(getattr(self.body, "layernorm", nn.Identity())(x)))


class PooledStages(nn.Module):
    """The features of a network's last stage and of two middle ones, side by side."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(self.network, TransformersClassifier):
            return torch.cat([_pooled(stage) for stage in _at_depths(self.network.stages(x))], dim=1)
        if not hasattr(self.network, "forward_intermediates"):
            return self.network(x)
        final, stages = self.network.forward_intermediates(x)
        middle = [_pooled(stage) for stage in _at_depths(stages)[:-1]]
        return torch.cat([*middle, self.network.forward_head(final, pre_logits=True)], dim=1)


def _at_depths(stages: list[Tensor]) -> list[Tensor]:
    return [stages[index] for index in sorted({math.ceil(depth * len(stages)) - 1 for depth in _DEPTHS})]


def _pooled(stage: Tensor) -> Tensor:
    """Returns the mean of a map [B, C, H, W], or the first of tokens [B, T, C] beside the mean of the others."""
    if stage.dim() == 4:
        return stage.mean(dim=(2, 3))
    tokens = nn.functional.layer_norm(stage, stage.shape[2:])
    return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)


def _for_any_size(module: nn.Module) -> dict[str, bool]:
    key = "interpolate_pos_encoding"
    return {key: True} if key in inspect.signature(module.forward).parameters else {}
