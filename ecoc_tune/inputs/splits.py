"""Split: stratified parts that keep each group on one side and each class in training."""

import dataclasses
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ecoc_tune.errors import InputError
from ecoc_tune.inputs.related.returning import returning_rows, rows_for_the_refit, with_half_the_groups_dissolved
from ecoc_tune.notes import note
from ecoc_tune.space.keys import Data, has_many_classes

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
    # These two are set only where related rows were found, and not declared.
    returning: np.ndarray | None = None  # held-out relatives of training rows, which get a score of their own
    refit_only: np.ndarray | None = None  # relatives of test rows, which only the refit trains on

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
        rows = [self.train, np.setdiff1d(self.validation, self.held_out(fold))]
        if fold is None and self.refit_only is not None:
            rows.append(self.refit_only)
        return np.concatenate(rows)

    def rows_in_training(self, fold: int | None) -> int:
        """The same for all folds, so that their learners can train in one pack."""
        if fold is None:
            return len(self.training(None))
        return len(self.train) + len(self.validation) - max(len(self.held_out(other)) for other in self.folds)

    def tested_parts(self) -> dict[str, np.ndarray]:
        """Returns the rows that only report a score. A part without rows is left out."""
        parts = {"test": self.test, "returning": self.returning}
        return {part: rows for part, rows in parts.items() if rows is not None and len(rows)}

    def weights_of(self, rows: np.ndarray) -> np.ndarray | None:
        """Returns them with a mean of 1, so that their unit does not matter."""
        if self.weights is None or len(rows) == 0:
            return None
        return self.weights[rows] / self.weights[rows].mean()

    def groups_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.groups is None else self.groups[rows]

    def related_to_training(self, rows: np.ndarray) -> np.ndarray:
        """Returns which of these rows have a relative among the training and validation rows."""
        return self._related(rows, np.concatenate([self.train, self.validation]))

    def known_to_the_refit_only(self, rows: np.ndarray) -> np.ndarray:
        """Returns which of these rows are strangers to the learners of the folds, but not to those of the refit."""
        return self._related(rows, self.train[:0] if self.refit_only is None else self.refit_only)

    def _related(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        if self.groups is None:
            return np.zeros(len(rows), bool)
        return np.isin(self.groups[rows], self.groups[others])


class EarlierSides(NamedTuple):
    """Which rows an earlier run had, each as [m]."""

    is_trained: np.ndarray  # a training or validation row
    is_seen: np.ndarray  # by its final model, or a relative was
    is_test: np.ndarray
    is_returning: np.ndarray

    @staticmethod
    def of_new_rows(rows: int) -> "EarlierSides":
        return EarlierSides(*np.zeros((4, rows), bool))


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
    splitter = _Splitter(labels, groups, times, spec, origin, rows["train"])
    no_rows = rows["train"][:0]
    if spec.test == 0 or "test" in rows:
        test = no_rows if spec.test == 0 else rows["test"]
        splits = Splits(rows["train"], no_rows, test, labels, groups)
    elif times is not None:
        splits = splitter.with_latest_test_rows(rows["train"])
    else:
        splits = splitter.with_drawn_test_rows(rows["train"], earlier)

    splits = splitter.with_validation_rows(splits, rows.get("validation"))
    if splitter.found_groups is not None and splits.returning is None:
        splits = dataclasses.replace(splits, returning=splits.test[splits.related_to_training(splits.test)])
    return splits


class _Splitter:
    def __init__(
        self,
        labels: np.ndarray,
        groups: np.ndarray | None,
        times: np.ndarray | None,
        spec: Data,
        origin: str,
        training_part: np.ndarray,
    ) -> None:
        self.found_groups = None if spec.group_column else groups
        self._labels = labels
        self._groups = groups
        self._times = times
        self._spec = spec
        self._origin = origin
        self._rng = np.random.default_rng(spec.split_seed)
        self._has_many_classes = has_many_classes(len(np.unique(labels[training_part])))

    def with_latest_test_rows(self, rows: np.ndarray) -> Splits:
        train, test = self._split_by_time(rows, "test")
        splits = Splits(train, train[:0], test, self._labels, self._groups)
        if self.found_groups is None:
            return splits
        is_related = splits.related_to_training(test)
        if np.mean(~is_related) < _LEAST_SHARE_OF_NEW_GROUPS:  # the latest rows show that few will be strangers
            return splits
        return dataclasses.replace(splits, test=test[~is_related], returning=test[is_related])

    def with_drawn_test_rows(self, rows: np.ndarray, earlier: EarlierSides | None) -> Splits:
        fraction = self._fraction("test", rows)

        def drawn(groups: np.ndarray | None) -> Splits:
            if earlier:
                train, test = _as_before(rows, earlier, self._labels, groups, fraction, self._rng)
            else:
                train, test = hold_out(rows, self._labels, groups, fraction, self._rng)
            return Splits(train, train[:0], test, self._labels, self._groups)

        splits = drawn(self._groups)
        if self.found_groups is not None:
            # Where no group can be spared, all the test rows are relatives of training rows. The verdict says so.
            splits = self._with_returning_rows(splits, fraction, earlier) if len(splits.test) else drawn(None)
        self._require_rows(splits.test, "test")
        return splits

    def with_validation_rows(self, splits: Splits, given: np.ndarray | None) -> Splits:
        units = self._groups
        if self.found_groups is not None:
            units = with_half_the_groups_dissolved(self.found_groups, self._rng)

        folds = _fold_count(splits.train, units, self._spec, has_validation_part=given is not None)
        if folds > 1:
            to_fold = splits.train if given is None else np.concatenate([splits.train, given])
            if folded := in_folds(to_fold, splits.test, self._labels, units, folds, self._rng):
                return dataclasses.replace(
                    splits, train=folded.train, validation=folded.validation, fold_starts=folded.fold_starts
                )
            if self._spec.folds:
                raise InputError(f"{self._too_few} for {folds} folds. Lower data.folds.")

        if given is not None:
            train, validation = splits.train, given
        elif self._times is not None:
            train, validation = self._split_by_time(splits.train, "validation")
        else:
            fraction = self._fraction("validation", splits.train)
            train, validation = hold_out(splits.train, self._labels, units, fraction, self._rng)
        self._require_rows(validation, "validation")
        return dataclasses.replace(splits, train=train, validation=validation)

    def _with_returning_rows(self, splits: Splits, fraction: float, earlier: EarlierSides | None) -> Splits:
        """Half of each test group goes to the refit, and about as many rows of the training groups are held out."""
        groups = self.found_groups
        assert groups is not None
        earlier = earlier or EarlierSides.of_new_rows(len(groups))
        refit_only = rows_for_the_refit(splits.test, groups, earlier.is_seen, earlier.is_test, self._rng)
        chances = np.full(len(groups), fraction / 2)
        chances[earlier.is_returning & ~earlier.is_trained] = 1
        chances[earlier.is_trained & ~earlier.is_returning] = 0
        returning = returning_rows(splits.train, groups, chances, self._rng)
        # A group may hold several classes, and each class must keep a training row.
        returning = returning[np.isin(self._labels[returning], self._labels[np.setdiff1d(splits.train, returning)])]
        return dataclasses.replace(
            splits,
            train=np.setdiff1d(splits.train, returning),
            test=np.setdiff1d(splits.test, refit_only),
            returning=returning,
            refit_only=refit_only,
        )

    def _split_by_time(self, rows: np.ndarray, part: str) -> tuple[np.ndarray, np.ndarray]:
        assert self._times is not None
        early, late = _latest(rows, self._times, self._fraction(part, rows))
        if self._spec.group_column and self._groups is not None:
            late = _of_new_groups(late, early, self._groups, part)
        if len(late) == 0:
            raise InputError(
                f"{self._origin} has too few different times in {self._spec.time!r} to set any aside for {part}."
            )
        return early, late

    def _fraction(self, part: str, rows: np.ndarray) -> float:
        default = DEFAULT_FRACTIONS[part]
        if self._has_many_classes:
            default = min(default, _MOST_DEFAULT_ROWS_AMONG_MANY[part] / len(rows))
        return getattr(self._spec, part) or default

    def _require_rows(self, rows: np.ndarray, part: str) -> None:
        if len(rows) == 0:
            raise InputError(f"{self._too_few} to set any aside for {part}.")

    @property
    def _too_few(self) -> str:
        return f"{self._origin} has too few {'groups' if self._spec.group_column else 'rows'} of each class"


def _fold_count(rows: np.ndarray, groups: np.ndarray | None, spec: Data, *, has_validation_part: bool) -> int:
    if spec.folds or spec.time or spec.validation or has_validation_part:
        return spec.folds or 1
    units = len(rows if groups is None else np.unique(groups[rows]))
    return min(units, next((folds for limit, folds in _FOLDS_BELOW_ROWS.items() if len(rows) < limit), 1))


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
        note(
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
    is_seen = np.isin(units[rows], units[earlier.is_seen | earlier.is_returning])
    new = rows[~is_seen & ~is_test]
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
