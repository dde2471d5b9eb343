"""Whether data are those of a run of formats 1 to 3, whose fingerprint is a hash of the encoded rows."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow.compute as pc

from ecoc_tune.files import Json
from ecoc_tune.inputs.columns.column import Column
from ecoc_tune.inputs.columns.vocabulary import Vocabulary
from ecoc_tune.inputs.dataset import Dataset, encode_parts
from ecoc_tune.inputs.dates import DateFormat, parts_of, read_times
from ecoc_tune.inputs.examples import Examples
from ecoc_tune.inputs.input_format import InputFormat
from ecoc_tune.inputs.locations import object_store
from ecoc_tune.inputs.numerals import numbers_in
from ecoc_tune.inputs.table import BARE, Cells, Table
from ecoc_tune.notes import taking_notes
from ecoc_tune.space.keys import Data
from ecoc_tune.space.loading import is_remote
from ecoc_tune.upgrades.formats import knew_images_by_name


def matches_older_fingerprint(stored_manifest: Json, dataset: Dataset, parts: dict[str, Examples]) -> bool:
    if stored_manifest["format_version"] >= 4:
        return False
    tables = [dataset.input_format.matched(examples.inputs) for examples in parts.values()]
    content: bytes | memoryview
    if knew_images_by_name(stored_manifest):
        content = _names_sizes_and_times([file for table in tables for file in table.columns[BARE]])
    elif dataset.input_format.is_bare:
        content = np.ascontiguousarray(dataset.blocks.side_by_side()[:]).data
    else:
        content = _encoded_as_before(stored_manifest, dataset.input_format, tables).data
    digest = hashlib.sha256(content)
    digest.update(dataset.labels_content)
    return digest.hexdigest() == stored_manifest["data_fingerprint"]


class _WrittenVocabulary(Vocabulary):
    """It knows its terms in full. Among many new terms, one may well have the hash of a known one."""

    terms: list[str]

    @cached_property
    def _places_of_terms(self) -> dict[str, int]:
        return {term: place for place, term in enumerate(self.terms)}

    def places_of(self, terms: Iterable[str]) -> set[int]:
        return {self._places_of_terms[term] for term in terms if term in self._places_of_terms}


def _encoded_as_before(stored_manifest: Json, input_format: InputFormat, tables: list[Table]) -> np.ndarray:
    columns = []
    for column, stored in zip(input_format.columns, stored_manifest["input_format"]["columns"], strict=True):
        vocabularies = {key: stored[key] for key, value in column if isinstance(value, Vocabulary)}
        columns.append(
            column.model_copy(
                update={
                    key: _WrittenVocabulary(hashes=[0] * len(bag["terms"]), **bag) for key, bag in vocabularies.items()
                }
            )
        )
    tables = [_without(_is_new_to_format_4, table, columns) for table in tables]
    if not stored_manifest.get("reads_other_spellings"):
        tables = [dataclasses.replace(_without(_is_other_spelling, table, columns), mixed={}) for table in tables]

    keys = Data(decimal=stored_manifest["given"]["data"].get("decimal"))
    with taking_notes(is_logged=False):  # the search's own reading has given the warnings
        return encode_parts(tables, input_format.model_copy(update={"columns": columns}), keys).side_by_side()


def _without(is_unread: Callable[[Any, Cells], np.ndarray], table: Table, columns: list[Column]) -> Table:
    """Empties the cells that an earlier format could not read."""
    emptied = dict(table.columns)
    for column in columns:
        cells = table.cells(column.name)
        if cells.is_text and column.kind in ("number", "date"):
            emptied[column.name] = pc.if_else(is_unread(column, cells), None, cells.values)
    return dataclasses.replace(table, columns=emptied)


def _is_new_to_format_4(column: Any, cells: Cells) -> np.ndarray:
    """Format 3 read neither bounds such as `<5`, nor a spreadsheet's days."""
    return pc.match_substring_regex(cells.values, r"^[<>≤≥]" if column.kind == "number" else r"^\d{5}(\.\d*)?$")


def _is_other_spelling(column: Any, cells: Cells) -> np.ndarray:
    """Formats 1 and 2 read a cell only in its column's own format."""
    if column.kind == "number":
        return numbers_in(cells.values, column.decimal)[1]
    date_format = DateFormat(column.day_first, column.dots_follow_order, (1970, 2049))
    if column.day_first is None:
        is_swapped = np.zeros(len(cells.values), bool)
    else:
        is_swapped = read_times(cells, date_format).has_other_order
    every_parts = [parts_of(text) or {} for text in cells.texts]
    names_a_zone = [
        bool(parts.get("remark")) or (parts.get("zone") or "Z").upper() not in ("Z", "UTC", "GMT")
        for parts in every_parts
    ]
    return is_swapped | names_a_zone


def _names_sizes_and_times(files: list[str]) -> bytes:
    stamps = np.array([_size_and_time(file) for file in files], np.int64)
    names = (
        os.fsencode(f"{os.path.basename(_key_of(file))} {size}")
        for file, size in zip(files, stamps[:, 0].tolist(), strict=True)
    )
    digests = b"".join(hashlib.blake2b(name, digest_size=8).digest() for name in names)
    return hashlib.sha256(digests + stamps.tobytes()).digest()


def _key_of(file: str) -> str:
    return object_store(file)[1] if is_remote(file) else file


def _size_and_time(file: str) -> tuple[int, int]:
    if not is_remote(file):
        status = os.stat(file)
        return status.st_size, status.st_mtime_ns
    store, key = object_store(file)
    found = _listing(store, key.rpartition("/")[0])[key]
    return found.size, found.mtime_ns or 0


@functools.lru_cache(maxsize=1)
def _listing(store: Any, folder: str) -> dict[str, Any]:
    """A listing gives times to the millisecond, and a question about one file only to the second."""
    from pyarrow.fs import FileSelector

    return {entry.path: entry for entry in store.fs.get_file_info(FileSelector(folder))}
