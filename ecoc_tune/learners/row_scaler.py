"""The first layer of a learner that reads slots: from a block to what its network sees."""

import itertools

import numpy as np
import torch
from torch import Tensor, nn

from ecoc_tune.encoders.pixels import Scaler
from ecoc_tune.inputs.blocks import Slot

# A wild value, or a column that barely varied in training, must not swamp the other features.
_MOST_DEVIATIONS = 20.0
_SOFT_LIMIT = 5.0


class RowScaler(Scaler):
    """Standardised numbers with the centre in their gaps, then flags for those gaps, then one-hot categories.

    Bags and large categories are terms of one vocabulary. They follow as indices and then as weights, for a network
    that looks them up; for any other, as one weight for each term.
    """

    working_values = 0  # that the learner after it holds for each row, where those far outnumber its inputs

    # Positions in an encoded row.
    number_positions: Tensor
    gap_positions: Tensor
    one_hot_positions: Tensor
    term_positions: Tensor

    one_hot_levels: Tensor  # the level that each one-hot feature stands for
    vocabulary_offsets: Tensor  # for each term position, where its bag's terms start in the joint vocabulary
    rarity: Tensor  # the inverse document frequency of each term

    def __init__(self, slots: list[Slot], *, robust: bool, looks_up: bool = False, reads_terms: bool = True) -> None:
        super().__init__()
        self._robust = robust
        self._looks_up = looks_up
        starts = itertools.accumulate((slot.width for slot in slots), initial=0)
        slot_at = dict(zip(starts, slots, strict=False))
        numbers = {position: slot for position, slot in slot_at.items() if not slot.levels}
        categories = {position: slot for position, slot in slot_at.items() if slot.levels and not slot.is_sparse}
        bags = {position: slot for position, slot in slot_at.items() if slot.is_sparse and reads_terms}

        scaling = [slot.robust if robust and slot.robust else (slot.mean, slot.scale) for slot in numbers.values()]
        self._add_constants(
            number_positions=list(numbers),
            mean=[centre for centre, _ in scaling],
            scale=[spread for _, spread in scaling],
            gap_positions=[position for position, slot in slot_at.items() if slot.has_gaps],
            one_hot_positions=[position for position, slot in categories.items() for _ in range(slot.levels)],
            one_hot_levels=[float(level) for slot in categories.values() for level in range(slot.levels)],
        )

        self._bag_widths = [slot.width for slot in bags.values()]
        *offsets, vocabulary_size = itertools.accumulate((slot.levels for slot in bags.values()), initial=0)
        rarities = [slot.rarity or np.ones(slot.levels) for slot in bags.values()]
        self._add_constants(
            term_positions=[start + step for start, slot in bags.items() for step in range(slot.width)],
            vocabulary_offsets=np.repeat(np.array(offsets, np.int32), self._bag_widths),
            rarity=np.concatenate([[], *rarities], dtype=np.float32),
        )

        self.numbers = len(numbers)
        self._is_all_numbers = len(numbers) == len(slots)
        dense_features = max(len(numbers) + len(self.gap_positions) + len(self.one_hot_positions), 1)
        if looks_up:
            self.terms = vocabulary_size
            self.bag_width = sum(self._bag_widths)
            self.output_shape = (dense_features,)
        else:
            self.output_shape = (dense_features + vocabulary_size,)

    def forward(self, x: Tensor) -> Tensor:
        if not self._bag_widths:
            return self.dense(x)
        indices, weights = self.bags(x)
        if self._looks_up:
            return torch.cat([self.dense(x), indices.float(), weights], dim=1)
        weight_of_each_term = x.new_zeros(x.shape[0], len(self.rarity)).scatter_add(1, indices.long(), weights)
        return torch.cat([self.dense(x), weight_of_each_term], dim=1)

    def dense(self, x: Tensor) -> Tensor:
        """Returns all the features but the terms. Where there are none, it returns one column of zeros."""
        blocks = []
        if self.numbers:
            numbers = x if self._is_all_numbers else x[:, self.number_positions]
            numbers = ((numbers - self.mean) / self.scale).clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS).nan_to_num(0.0)
            if self._robust:
                numbers = numbers * (1 + (numbers / _SOFT_LIMIT).square()).rsqrt()
            blocks.append(numbers)
        if len(self.gap_positions):
            blocks.append(x[:, self.gap_positions].isnan().float())
        if len(self.one_hot_positions):
            blocks.append((x[:, self.one_hot_positions] == self.one_hot_levels).float())
        if not blocks:
            return torch.zeros_like(x[:, :1])
        return torch.cat(blocks, dim=1) if len(blocks) > 1 else blocks[0]

    def bags(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns term indices and weights, each [B, W]. Padding weighs nothing, and each bag has a norm of one."""
        terms = x.index_select(1, self.term_positions).int()  # 32-bit indices are faster than 64-bit ones
        indices = terms.clamp(min=0) + self.vocabulary_offsets
        weights = self.rarity.index_select(0, indices.flatten()).view_as(terms) * (terms >= 0)
        normalised = [nn.functional.normalize(bag, dim=1) for bag in weights.split(self._bag_widths, dim=1)]
        return indices, torch.cat(normalised, dim=1)
