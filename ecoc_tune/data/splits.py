"""Split: stratified parts that keep each group on one side and each class in training."""

from dataclasses import dataclass

import numpy as np

from ecoc_tune.errors import InputError
from ecoc_tune.spec.schema import Data

DEFAULT_FRACTIONS = {"test": 0.2, "validation": 0.15}


@dataclass(frozen=True)
class Splits:
    """Row numbers of each part, with the class and group numbers of all rows."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    labels: np.ndarray
    groups: np.ndarray | None = None

    def groups_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.groups is None else self.groups[rows]


def split(sizes: dict[str, int], labels: np.ndarray, groups: np.ndarray | None, spec: Data, origin: str) -> Splits:
    """`sizes` are those of the source's own parts, in order. The others are taken from its training part."""
    rows = dict(zip(sizes, np.split(np.arange(len(labels)), np.cumsum([*sizes.values()])[:-1]), strict=True))
    rng = np.random.default_rng(spec.split_seed)
    for part, default in DEFAULT_FRACTIONS.items():
        if part not in rows:
            rows["train"], rows[part] = hold_out(rows["train"], labels, groups, getattr(spec, part) or default, rng)
        if len(rows[part]) == 0:
            unit = "rows" if groups is None else "groups"
            raise InputError(f"{origin} has too few {unit} of each class to set any aside for {part}.")
    return Splits(rows["train"], rows["validation"], rows["test"], labels, groups)


def hold_out(
    rows: np.ndarray, labels: np.ndarray, groups: np.ndarray | None, fraction: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """(kept, held out) from `rows`. `labels` and `groups` cover the whole data set."""
    # Numbering classes by first appearance makes the split independent of their names.
    _, first, classes = np.unique(labels[rows], return_index=True, return_inverse=True)
    classes = np.argsort(np.argsort(first))[classes]
    held = _by_row(classes, fraction, rng) if groups is None else _by_group(classes, groups[rows], fraction, rng)
    return rows[~held], rows[held]


def _by_row(classes: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    counts = np.bincount(classes)
    wanted = counts * fraction
    quota = np.minimum(wanted.astype(int), counts - 1)
    # The rows that rounding left over go first to classes that have none, then by largest remainder.
    order = np.lexsort((rng.random(len(counts)), quota - wanted, quota > 0))
    order = order[quota[order] < counts[order] - 1]
    quota[order[: max(round(wanted.sum()), 1) - quota.sum()]] += 1
    shuffled = np.lexsort((rng.random(len(classes)), classes))
    rank_in_class = np.arange(len(classes)) - np.repeat(np.cumsum(counts) - counts, counts)
    held = np.zeros(len(classes), bool)
    held[shuffled] = rank_in_class < quota[classes[shuffled]]
    return held


def _by_group(classes: np.ndarray, groups: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    counts = np.bincount(classes)
    taken = np.zeros_like(counts)
    by_group = np.argsort(groups, kind="stable")
    members = np.split(by_group, np.flatnonzero(np.diff(groups[by_group])) + 1)
    held = np.zeros(len(classes), bool)
    spare = []
    for group in rng.permutation(len(members)):
        present, added = np.unique(classes[members[group]], return_counts=True)
        if (taken[present] + added >= counts[present]).any():
            continue
        shortfall = fraction * counts[present] - taken[present]
        if np.square(shortfall - added).sum() < np.square(shortfall).sum():
            held[members[group]] = True
            taken[present] += added
        else:
            spare.append(members[group])
    if not held.any() and spare:  # every group is larger than the fraction asked for
        held[min(spare, key=len)] = True
    return held
