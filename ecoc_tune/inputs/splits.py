"""Split: stratified parts that keep each group on one side and each class in training."""

import logging
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ecoc_tune.errors import InputError
from ecoc_tune.space.keys import Data, has_many_classes

log = logging.getLogger(__name__)

_LEAST_SHARE_OF_NEW_GROUPS = 0.25
DEFAULT_FRACTIONS = {"test": 0.2, "validation": 0.15}
# With many classes, scoring a row costs far more than training on it.
_MOST_DEFAULT_ROWS_AMONG_MANY = {"test": 20_000, "validation": 5000}
_MOST_GROUPS_TO_BALANCE = 2000  # more are small enough to be split as if each were a row
_MOST_PAIRS_TO_STRATIFY = 20_000_000
_FOLDS_BELOW_ROWS = {2500: 5, 6000: 3}  # one split would leave under 900 rows to choose on


@dataclass(frozen=True)
class Splits:
    """Row numbers of each part, with the class and group numbers of all rows.

    With several folds, `validation` holds them one after another, and `train` only the rows that always train.
    """

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    labels: np.ndarray
    groups: np.ndarray | None = None
    fold_starts: np.ndarray | None = None  # in `validation`, of each fold but the first
    weights: np.ndarray | None = None  # of all rows, as the user gave them
    digests: np.ndarray | None = None  # of all encoded rows, by which a later run knows what this one saw
    training_keys: np.ndarray | None = None  # by which it knows the relatives of the training and validation rows
    is_seen_before: np.ndarray | None = None  # in a retrained run: by the previous model, or a relative was

    @property
    def folds(self) -> range:
        return range(1 if self.fold_starts is None else len(self.fold_starts) + 1)

    @property
    def fitting(self) -> np.ndarray:
        """The rows that train in any fold. The columns are fitted on them, and see no labels."""
        return self.training(0 if self.fold_starts is None else None)

    def held_out(self, fold: int | None) -> np.ndarray:
        if fold is None:
            return self.validation[:0]
        return self.validation if self.fold_starts is None else np.split(self.validation, self.fold_starts)[fold]

    def training(self, fold: int | None) -> np.ndarray:
        return np.concatenate([self.train, np.setdiff1d(self.validation, self.held_out(fold))])

    def rows_in_training(self, fold: int | None) -> int:
        """The same for all folds, so that their learners can train in one pack."""
        rows = len(self.train) + len(self.validation)
        if fold is None:
            return rows
        return rows - max(len(self.held_out(other)) for other in self.folds)

    def weights_of(self, rows: np.ndarray) -> np.ndarray | None:
        """Returns them with a mean of 1, so that their unit does not matter."""
        if self.weights is None or len(rows) == 0:
            return None
        return self.weights[rows] / self.weights[rows].mean()

    def groups_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.groups is None else self.groups[rows]

    def related_to_training(self, rows: np.ndarray, fold: int | None = None) -> np.ndarray:
        """Returns which of these rows have a relative among the training rows. Only the source's own parts can."""
        if self.groups is None:
            return np.zeros(len(rows), bool)
        return np.isin(self.groups[rows], self.groups[self.training(fold)])


class EarlierSides(NamedTuple):
    """Which rows an earlier run had, each as [m]."""

    is_trained: np.ndarray  # or is related to a row that was
    is_test: np.ndarray


def split(
    sizes: dict[str, int],
    labels: np.ndarray,
    groups: np.ndarray | None,
    times: np.ndarray | None,
    spec: Data,
    origin: str,
    earlier: EarlierSides | None = None,
) -> Splits:
    """`sizes` are those of the source's own parts, in order. The others are taken from its training part."""
    rows = dict(zip(sizes, np.split(np.arange(len(labels)), np.cumsum([*sizes.values()])[:-1]), strict=True))
    rng = np.random.default_rng(spec.split_seed)
    has_many = has_many_classes(len(np.unique(labels[rows["train"]])))
    unit = "rows" if groups is None else "groups"
    for part, default in DEFAULT_FRACTIONS.items():
        if part == "test" and spec.test == 0:
            rows[part] = rows["train"][:0]
            continue
        if part == "validation" and (folds := _fold_count(rows, groups, spec)) > 1:
            to_fold = np.concatenate([rows["train"], rows.get("validation", rows["train"][:0])])
            if folded := in_folds(to_fold, rows["test"], labels, groups, folds, rng):
                return folded
            if spec.folds:
                raise InputError(f"{origin} has too few {unit} of each class for {folds} folds. Lower data.folds.")
        if has_many:
            default = min(default, _MOST_DEFAULT_ROWS_AMONG_MANY[part] / len(rows["train"]))
        if part not in rows and times is not None:
            rows["train"], rows[part] = _latest(rows["train"], times, getattr(spec, part) or default)
            if groups is not None:
                rows[part] = _of_new_groups(rows[part], rows["train"], groups, part)
            if len(rows[part]) == 0:
                raise InputError(f"{origin} has too few different times in {spec.time!r} to set any aside for {part}.")
        elif part == "test" and part not in rows and earlier:
            rows["train"], rows[part] = _as_before(rows["train"], earlier, labels, groups, spec.test or default, rng)
        elif part not in rows:
            rows["train"], rows[part] = hold_out(rows["train"], labels, groups, getattr(spec, part) or default, rng)
        if len(rows[part]) == 0:
            raise InputError(f"{origin} has too few {unit} of each class to set any aside for {part}.")
    return Splits(rows["train"], rows["validation"], rows["test"], labels, groups)


def _fold_count(rows: dict[str, np.ndarray], groups: np.ndarray | None, spec: Data) -> int:
    if spec.folds or spec.time or spec.validation or "validation" in rows:
        return spec.folds or 1
    units = len(rows["train"] if groups is None else np.unique(groups[rows["train"]]))
    return min(units, next((folds for limit, folds in _FOLDS_BELOW_ROWS.items() if len(rows["train"]) < limit), 1))


def in_folds(
    rows: np.ndarray,
    test: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray | None,
    folds: int,
    rng: np.random.Generator,
) -> Splits | None:
    """Returns None if there are too few rows or groups for that many folds."""
    if len(rows) == 0:
        return None
    units = rows if groups is None else groups[rows]
    # A class with one row, or one group, could not be both trained on and held out.
    pairs = np.unique(np.stack([labels[rows], units]), axis=1)
    always = np.isin(units, pairs[1, np.bincount(pairs[0])[pairs[0]] == 1])
    train = rows[always]
    rows = rng.permutation(rows[~always])
    if len(np.unique(units[~always])) < folds:
        return None
    classes = _numbered_in_order(labels[rows])  # independent of the classes' names
    fold_of = (
        np.argsort(np.argsort(classes, kind="stable")) % folds
        if groups is None
        else _deal_groups(classes, groups[rows], folds)
    )
    validation = rows[np.lexsort((rows, fold_of))]
    return Splits(train, validation, test, labels, groups, np.cumsum(np.bincount(fold_of))[:-1])


def _deal_groups(classes: np.ndarray, groups: np.ndarray, folds: int) -> np.ndarray:
    """Returns [m] the fold of each row. Folds get like shares of each class, where classes have rows enough."""
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

    groups = _numbered_in_order(groups)
    if groups.max() >= _MOST_GROUPS_TO_BALANCE:
        _, first_rows = np.unique(groups, return_index=True)
        return (np.argsort(np.argsort(classes[first_rows], kind="stable")) % folds)[groups]

    counts = np.bincount(classes)
    # Stratifying takes time and memory for each pair of a group and a class.
    can_stratify = counts.max() >= folds and len(counts) * (groups.max() + 1) <= _MOST_PAIRS_TO_STRATIFY
    fold_of = np.zeros(len(classes), int)
    for splitter in [StratifiedGroupKFold(folds), GroupKFold(folds)] if can_stratify else [GroupKFold(folds)]:
        with warnings.catch_warnings(action="ignore"):  # of classes with fewer rows than folds
            for fold, (_, held_out) in enumerate(splitter.split(classes, classes, groups)):
                fold_of[held_out] = fold
        if len(np.unique(fold_of)) == folds:  # stratifying a few large groups can leave a fold empty
            break
    return fold_of


def _members_of(groups: np.ndarray) -> list[np.ndarray]:
    by_group = np.argsort(groups, kind="stable")
    return np.split(by_group, np.flatnonzero(np.diff(groups[by_group])) + 1)


def _latest(rows: np.ndarray, times: np.ndarray, fraction: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows that are kept and those that are held out.

    Rows of one time stay together, and rows without a time are kept.
    """
    ordered = np.nan_to_num(times[rows], nan=-np.inf)
    values, counts = np.unique(ordered, return_counts=True)
    rows_after = len(rows) - np.cumsum(counts)[:-1]
    last_kept = np.abs(rows_after - fraction * len(rows)).argmin() if len(rows_after) else 0
    held = ordered > values[last_kept]
    return rows[~held], rows[held]


def _of_new_groups(late: np.ndarray, early: np.ndarray, groups: np.ndarray, part: str) -> np.ndarray:
    """Returns the late rows that have no relative among the early ones. The others can be on neither side."""
    unrelated = late[~np.isin(groups[late], groups[early])]
    if len(unrelated) < _LEAST_SHARE_OF_NEW_GROUPS * len(late):
        raise InputError(
            f"The {part} rows cannot be both later (data.time) and of new groups (data.group): "
            f"only {len(unrelated):,} of the latest {len(late):,} rows are of new groups. If the same ones will come "
            "back, set data.group to none; otherwise remove data.time."
        )
    if len(unrelated) < len(late):
        log.warning(
            f"Left out {len(late) - len(unrelated):,} of the latest rows, whose groups begin before the {part} rows do."
        )
    return unrelated


def _as_before(
    rows: np.ndarray,
    earlier: EarlierSides,
    labels: np.ndarray,
    groups: np.ndarray | None,
    fraction: Any,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows that are kept and the test rows. Earlier ones keep their sides, and only new ones are drawn."""
    units = np.arange(len(labels)) if groups is None else groups
    is_trained = np.isin(units[rows], units[earlier.is_trained])
    is_test = np.isin(units[rows], units[earlier.is_test]) & ~is_trained
    new = rows[~is_trained & ~is_test]
    test = np.union1d(rows[is_test], hold_out(new, labels, groups, fraction, rng)[1] if len(new) else new)

    has_no_training_rows = ~np.isin(labels[test], labels[np.setdiff1d(rows, test)])
    test = test[~np.isin(units[test], units[test[has_no_training_rows]])]
    if len(test) < fraction * len(rows) / 4:  # as where few rows differ at all
        return hold_out(rows, labels, groups, fraction, rng)
    return np.setdiff1d(rows, test), test


def hold_out(
    rows: np.ndarray, labels: np.ndarray, groups: np.ndarray | None, fraction: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """(kept, held out) from `rows`. `labels` and `groups` cover the whole data set."""
    # Numbering classes by first appearance makes the split independent of their names.
    _, first, classes = np.unique(labels[rows], return_index=True, return_inverse=True)
    classes = np.argsort(np.argsort(first))[classes]
    by_row = _at_random if has_many_classes(len(first)) else _by_row
    if groups is None:
        held = by_row(classes, fraction, rng)
    elif len(np.unique(groups[rows])) <= _MOST_GROUPS_TO_BALANCE:
        held = _by_group(classes, groups[rows], fraction, rng)
    else:
        _, first_rows, places = np.unique(groups[rows], return_index=True, return_inverse=True)
        held = by_row(np.unique(classes[first_rows], return_inverse=True)[1], fraction, rng)[places]
        held &= ~np.isin(places, places[~np.isin(classes, classes[~held])])  # each class keeps a training row
    return rows[~held], rows[held]


def _at_random(classes: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Most classes get no held-out row, so a quota for each would favour the largest. Each keeps a training row."""
    shuffled = rng.permutation(len(classes))
    _, from_the_end = np.unique(classes[shuffled[::-1]], return_index=True)
    spare = np.delete(shuffled, len(classes) - 1 - from_the_end)
    held = np.zeros(len(classes), bool)
    held[spare[: max(round(fraction * len(classes)), 1)]] = True
    return held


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
    members = _members_of(groups)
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


def _numbered_in_order(values: np.ndarray) -> np.ndarray:
    import pandas as pd  # here, because every command imports this module and few need pandas

    return pd.factorize(values)[0]
