"""The costs of mistakes, and the answers of least expected cost. Nothing here is of the size classes × classes."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from ecoc_tune.errors import InputError

_MOST_CELLS = 4_000_000
_USUAL_COST = 1.0


class CostRule(NamedTuple):
    """The cost of answering any of `answers` where one of `true` is right. Both hold class numbers."""

    true: np.ndarray
    answers: np.ndarray
    cost: float


class Costs(BaseModel):
    """Classes that all the rules treat alike are of one kind. A right answer always costs nothing."""

    true_kinds: list[int]  # [K]
    answer_kinds: list[int]  # [K]
    table: list[list[float]]  # [true kinds][answer kinds]
    pairs: list[tuple[int, int, float]]  # a true class, an answer, and what their cost adds to the table's

    @staticmethod
    def of(rules: Sequence[CostRule], n_classes: int) -> "Costs":
        """A later rule wins."""
        is_a_pair = [len(rule.true) == len(rule.answers) == 1 for rule in rules]
        wide = [(number, rule) for number, rule in enumerate(rules) if not is_a_pair[number]]
        true_kinds = _kinds([rule.true for _, rule in wide], n_classes)
        answer_kinds = _kinds([rule.answers for _, rule in wide], n_classes)
        shape = (true_kinds.max() + 1, answer_kinds.max() + 1)
        if shape[0] * shape[1] > _MOST_CELLS:
            raise InputError(
                f"The patterns tell {shape[0]:,} kinds of true class and {shape[1]:,} kinds of answer apart. "
                f"The limit is {_MOST_CELLS:,} pairs of kinds, so use fewer or wider patterns."
            )

        table = np.full(shape, _USUAL_COST)
        last_rule = np.full(shape, -1)
        for number, rule in wide:
            cells = np.ix_(np.unique(true_kinds[rule.true]), np.unique(answer_kinds[rule.answers]))
            table[cells] = rule.cost
            last_rule[cells] = number

        pairs = {}
        for number in np.flatnonzero(is_a_pair).tolist():
            (true,), (answer,), cost = rules[number]
            cell = true_kinds[true], answer_kinds[answer]
            if true != answer and number > last_rule[cell]:
                pairs[int(true), int(answer)] = float(cost - table[cell])
        return Costs(
            true_kinds=true_kinds.tolist(),
            answer_kinds=answer_kinds.tolist(),
            table=table.tolist(),
            pairs=[(*pair, extra) for pair, extra in pairs.items()],
        )

    def cheapest_answers(self, probabilities: np.ndarray) -> np.ndarray:
        """Returns [m] from [m, K]."""
        arrays = self._arrays
        of_true_kinds = arrays.by_true_kind.sums(probabilities[:, arrays.by_true_kind.order])
        expected = (of_true_kinds @ arrays.table)[:, arrays.answer_kinds]
        expected -= probabilities * arrays.charged_if_right
        if self.pairs:
            order = arrays.by_answer.order
            extras = probabilities[:, arrays.pair_trues[order]] * arrays.pair_extras[order]
            expected[:, arrays.by_answer.keys] += arrays.by_answer.sums(extras)
        return expected.argmin(axis=1)

    def of_answers(self, labels: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """Returns [m] what each answer costs. A label from K on is a class that the model lacks."""
        arrays = self._arrays
        is_known = labels < len(self.true_kinds)
        extras = {(true, answer): extra for true, answer, extra in self.pairs}
        costs = arrays.table[arrays.true_kinds[labels * is_known], arrays.answer_kinds[answers]]
        costs = costs + [extras.get(pair, 0.0) for pair in zip(labels.tolist(), answers.tolist(), strict=True)]
        return np.where(is_known, costs, _USUAL_COST) * (labels != answers)

    @cached_property
    def _arrays(self) -> "_Arrays":
        return _Arrays(self)


class _Grouping:
    """It sums the columns that have the same key."""

    def __init__(self, keys: np.ndarray) -> None:
        self.order = np.argsort(keys, kind="stable")
        self.keys, self._starts = np.unique(keys[self.order], return_index=True)

    def sums(self, in_order: np.ndarray) -> np.ndarray:
        return np.add.reduceat(in_order, self._starts, axis=1)


class _Arrays:
    def __init__(self, costs: Costs) -> None:
        self.true_kinds = np.array(costs.true_kinds)
        self.answer_kinds = np.array(costs.answer_kinds)
        self.table = np.array(costs.table)
        self.charged_if_right = self.table[self.true_kinds, self.answer_kinds]
        self.by_true_kind = _Grouping(self.true_kinds)
        trues, answers, self.pair_extras = np.array(costs.pairs).reshape(-1, 3).T
        self.pair_trues = trues.astype(int)
        self.by_answer = _Grouping(answers.astype(int))


def _kinds(sets_of_classes: Sequence[np.ndarray], n_classes: int) -> np.ndarray:
    """Returns [K] numbers, which are equal for the classes that are in the same sets."""
    kinds = np.zeros(n_classes, int)
    unused = 1
    for classes in {id(classes): classes for classes in sets_of_classes}.values():
        present, places = np.unique(kinds[classes], return_inverse=True)
        kinds[classes] = unused + places
        unused += len(present)
    return np.unique(kinds, return_inverse=True)[1]
