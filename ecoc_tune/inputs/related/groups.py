"""One group for each row, from the user's `data.group` and from every relation that the data show."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ecoc_tune.errors import InputError
from ecoc_tune.inputs.blocks import PIXELS, VALUES, Blocks
from ecoc_tune.inputs.columns.identifier import Id
from ecoc_tune.inputs.columns.image import Images
from ecoc_tune.inputs.columns.number import Number, rough_numbers
from ecoc_tune.inputs.columns.text import Text
from ecoc_tune.inputs.examples import Examples
from ecoc_tune.inputs.fitting import Kind, Kinds
from ecoc_tune.inputs.related.copies import ComparedColumn, edited_copies, exact_copies
from ecoc_tune.inputs.related.links import Links, groups_of, keys_of_texts, sharing_a_value
from ecoc_tune.inputs.related.near import Neighbours, named_alike, near_rows, shots_of_one_thing, thumbnails
from ecoc_tune.inputs.survey import Survey
from ecoc_tune.inputs.table import Cells
from ecoc_tune.inputs.values import canonical
from ecoc_tune.notes import note
from ecoc_tune.space.keys import Data

_NOTHING = np.zeros((2, 0), int)
_MOST_FEATURES_COMPARED = 256


@dataclass(frozen=True)
class Grouping:
    numbers: np.ndarray | None  # [m] for the rows of all the parts; None if each row is on its own
    reasons: list[str]  # what kept rows together: columns' names, or such as "copies"
    keys: np.ndarray  # [m, any], as in `Links`


def find_groups(survey: Survey, pixels: Any, features: np.ndarray | None = None) -> Grouping:
    """`pixels` is the block of any images, and `features` what an encoder makes of them.

    Rows of the source's other parts never change the training part's groups.
    """
    parts = survey.parts
    labels = survey.labels
    spec = survey.keys
    rows = len(labels)
    if spec.group == "none":
        return Grouping(None, [], np.zeros((rows, 0), np.uint64))

    compared = _Compared(parts, survey.kinds, pixels, spec, features)
    training_rows = len(parts["train"].labels)
    in_training, left_out = _joinable(compared.links(labels[:training_rows]), training_rows, spec.group_column)
    for reason in left_out:
        note(
            f"Rows that are related by {reason!r} are not kept together, since most rows would then be one group. "
            "So the scores are for rows that have such relatives in training."
        )
    links = in_training
    if training_rows < rows:
        of_all_parts = {reason: found for reason, found in compared.links(labels).items() if reason not in left_out}
        links = _without_repeats(of_all_parts, rows)
    numbers = groups_of(np.hstack([_NOTHING, *(found.pairs for found in in_training.values())]), rows)

    # A row of another part joins the group of a training row that it is related to.
    joint = groups_of(np.hstack([_NOTHING, *(found.pairs for found in links.values())]), rows)
    _, first_rows, places = np.unique(joint, return_index=True, return_inverse=True)
    numbers[training_rows:] = numbers[first_rows[places[training_rows:]]]

    reasons = [reason for reason, found in links.items() if found.pairs.size or reason == spec.group]
    keys = [found.keys for found in links.values() if found.keys is not None]
    return Grouping(numbers if reasons else None, reasons, np.hstack([np.zeros((rows, 0), np.uint64), *keys]))


def named_groups(parts: dict[str, Examples], spec: Data) -> np.ndarray | None:
    """Returns [m] the numbers of the groups that `data.group` names."""
    if spec.group_column is None:
        return None
    names = _group_names(parts, spec)
    numbers = pd.factorize(names)[0]
    return np.where(names == "", len(numbers) + np.arange(len(numbers)), numbers)  # no group: on its own


def _group_names(parts: dict[str, Examples], spec: Data) -> np.ndarray:
    names = []
    for examples in parts.values():
        if examples.groups is None:
            raise InputError(f"data.group: {examples.origin} has no column or array named {spec.group!r}.")
        names.append(examples.groups)
    return np.concatenate(names)


class _Compared:
    """What the rows of all the parts are compared by."""

    def __init__(
        self, parts: dict[str, Examples], kinds: Kinds, pixels: Any, spec: Data, features: np.ndarray | None
    ) -> None:
        self._features = features
        self._keys: dict[str, np.ndarray] = {}  # by the reason that they give
        self._columns: list[ComparedColumn] = []
        self._numbers: list[np.ndarray] = []
        self._texts: dict[str, pa.Array] = {}
        self._files: list[str] = []
        self._thumbnails = None if pixels is None else thumbnails(pixels)
        if pixels is not None:
            digests = Blocks({PIXELS: pixels}).row_digests()
            assert self._thumbnails is not None
            self._has_picture = np.asarray(self._thumbnails.any(axis=1))
            # A placeholder that many rows have does not relate them.
            is_own = self._has_picture & (sharing_a_value(digests) <= max(10, len(digests) / 20))
            self._keys["copies of an image"] = np.where(is_own, digests, np.uint64(0))
        if spec.group and spec.group_column:
            self._keys[spec.group] = keys_of_texts(_group_names(parts, spec))

        tables = [examples.inputs.respelled(kinds) for examples in parts.values()]
        for name, kind in kinds.items():
            if all(name in table.columns for table in tables):
                self._add(name, kind, [table.cells(name) for table in tables])

    def links(self, labels: np.ndarray) -> dict[str, Links]:
        """Returns those among the first rows, one for each of the `labels`, by their reasons."""
        rows = len(labels)
        links = {reason: Links.by_key(keys[:rows]) for reason, keys in self._keys.items()}
        if self._columns and self._thumbnails is None:
            links["copies"] = exact_copies(
                [dataclasses.replace(column, keys=column.keys[:rows]) for column in self._columns]
            )
        for name, texts in self._texts.items():
            links[f"near copies of {name}"] = edited_copies(texts[:rows])
        if self._numbers:
            links["near copies"] = near_rows(np.column_stack(self._numbers)[:rows], labels)
        if self._thumbnails is not None:
            alone = labels.max() + 1 + np.arange(rows)  # a row with no picture is compared with no other
            classes = np.where(self._has_picture[:rows], labels, alone)
            neighbours = Neighbours.among(self._thumbnails[:rows], classes)
            links["near copies of an image"] = neighbours.links()
            if self._files:
                links |= named_alike(self._files[:rows], labels, neighbours.nearest)
            if self._features is not None:
                links["shots of one thing"] = shots_of_one_thing(self._features[:rows], classes)
        return links

    def _add(self, name: str, kind: Kind, parts: list[Cells]) -> None:
        if kind.column is Images:
            files = [picture for cells in parts if cells.holds_pictures for picture in cells.values]
            is_whole = self._thumbnails is not None and len(files) == len(self._thumbnails)
            self._files = files if is_whole and all(isinstance(file, str) for file in files) else []
        elif parts[0].is_array:
            if len({cells.values.shape[1:] for cells in parts}) == 1:  # others are refused as they are encoded
                self._add_array(np.concatenate([cells.values for cells in parts]))
        elif kind.names_subjects:
            self._keys[name] = _keys_of_cells(parts)
        elif kind.column is Number and all(found := [rough_numbers(cells) for cells in parts]):
            self._add_numbers(np.concatenate([pair[0] for pair in found if pair]))
        elif kind.column is not Id:
            self._columns.append(ComparedColumn(_keys_of_cells(parts), is_text=kind.column is Text))
            if kind.column is Text:
                self._texts[name] = pa.array(np.concatenate([cells.texts for cells in parts]), pa.large_string())

    def _add_array(self, x: np.ndarray) -> None:
        for values in x[:, :: 1 + x.shape[1] // _MOST_FEATURES_COMPARED].T:
            self._add_numbers(values.astype(np.float64))
        if x.shape[1] >= _MOST_FEATURES_COMPARED:  # rows may differ in the features that were skipped
            self._columns.append(ComparedColumn(Blocks({VALUES: x}).row_digests(), is_measured=True))

    def _add_numbers(self, numbers: np.ndarray) -> None:
        self._numbers.append(numbers)
        keys = pd.util.hash_array(np.nan_to_num(numbers + 0, nan=np.inf))
        self._columns.append(ComparedColumn(keys, is_measured=bool(np.nan_to_num(numbers % 1).any())))


def _keys_of_cells(parts: list[Cells]) -> np.ndarray:
    keys = []
    for cells in parts:
        if pa.types.is_nested(cells.values.type):
            keys.append(keys_of_texts([repr(value) for value in cells.values.to_pylist()]))
        else:
            codes, texts = cells.distinct
            keys.append(keys_of_texts([" ".join(canonical(text).lower().split()) for text in texts])[codes])
    return np.concatenate(keys)


def _joinable(links: dict[str, Links], rows: int, declared: str | None) -> tuple[dict[str, Links], list[str]]:
    """Returns the relations that can all be kept together, and the reasons of those that would link most rows.

    Two columns of ids, such as customers and merchants, usually do that. The one with the smaller groups then stays.
    """
    left_out = []
    pairs = links[declared].pairs if declared else _NOTHING
    most_rows = max(rows / 2, np.bincount(groups_of(pairs, rows)).max())
    for reason in sorted(links.keys() - {declared}, key=lambda reason: (links[reason].pairs.size, reason)):
        joined = np.hstack([pairs, links[reason].pairs])
        if np.bincount(groups_of(joined, rows)).max() > most_rows:
            left_out.append(reason)
        else:
            pairs = joined
    kept = {reason: found for reason, found in links.items() if reason not in left_out}
    return _without_repeats(kept, rows), left_out


def _without_repeats(links: dict[str, Links], rows: int) -> dict[str, Links]:
    """Drops the pairs that an earlier reason has joined already, so that a reason is named only if it adds some."""
    pairs = _NOTHING
    kept = {}
    for reason, found in links.items():
        groups = groups_of(pairs, rows)
        kept[reason] = Links(found.pairs[:, groups[found.pairs[0]] != groups[found.pairs[1]]], found.keys)
        pairs = np.hstack([pairs, kept[reason].pairs])
    return kept
