"""Files that hold a record for each row: JSON, as lines or as one array, and fastText's labelled lines."""

import json
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ecoc_tune.errors import InputError, first_line
from ecoc_tune.inputs.limits import require_room
from ecoc_tune.inputs.sources.delimited import lines_of, opened_text
from ecoc_tune.inputs.table import ReadOptions, Source, Table

FASTTEXT_PREFIX = "__label__"
_CHARACTERS_AT_ONCE = 1 << 22
_PIECES_HELD_BACK = 10
_BYTES_OF_A_PARSED_CHARACTER = 8

# A record's line or place, counted from 1; the record; and about how many characters it has.
Numbered = tuple[int, dict[str, Any], int]


def beginning_of(path: Path, origin: str, encoding: str | None) -> str:
    with opened_text(path, origin, encoding) as file:
        return file.read(4096).lstrip()


def json_pieces(path: Path, origin: str, wanted: Collection[str], options: ReadOptions) -> Iterator[Table]:
    is_array = beginning_of(path, origin, options.encoding).startswith("[")
    records = (_records_of_array if is_array else _records_of_lines)(path, origin, options.encoding)
    return _as_tables(records, Source(origin, lambda row: row + 1, decimal=options.decimal), wanted)


def fasttext_pieces(path: Path, origin: str, options: ReadOptions) -> Iterator[Table]:
    """The columns are `text`, and a list of labels under the name that the user gave, or else `label`."""
    label = options.label or "label"

    def records() -> Iterator[Numbered]:
        for number, line in enumerate(lines_of(path, origin, options.encoding), 1):
            if words := line.split():
                labels = [word.removeprefix(FASTTEXT_PREFIX) for word in words if word.startswith(FASTTEXT_PREFIX)]
                text = " ".join(word for word in words if not word.startswith(FASTTEXT_PREFIX))
                yield number, {"text": text, label: labels}, len(line)

    return _as_tables(records(), Source(origin, lambda row: row + 1, label=label), ())


def _as_tables(records: Iterable[Numbered], source: Source, wanted: Collection[str]) -> Iterator[Table]:
    """Many programs leave out the key of an empty cell, so a key is missing only if no record has it."""
    absent = set(wanted)
    waiting: list[Table] = []
    for numbers, of_piece in _in_pieces(records):
        piece = Table.of_records(of_piece, np.array(numbers) - 1, source, wanted)
        absent -= piece.columns.keys()
        waiting.append(piece)
        if absent and len(waiting) < _PIECES_HELD_BACK:  # the key may yet come
            continue
        for table in waiting:
            table.columns.update({name: pa.nulls(len(table)) for name in set(wanted) - absent - table.columns.keys()})
            yield table
        waiting.clear()
    yield from waiting


def _in_pieces(records: Iterable[Numbered]) -> Iterator[tuple[list[int], list[dict[str, Any]]]]:
    numbers: list[int] = []
    piece: list[dict[str, Any]] = []
    characters = 0
    for number, record, length in records:
        numbers.append(number)
        piece.append(record)
        characters += length
        if characters >= _CHARACTERS_AT_ONCE:
            yield numbers, piece
            numbers = []
            piece = []
            characters = 0
    if piece:
        yield numbers, piece


def _records_of_lines(path: Path, origin: str, encoding: str | None) -> Iterator[Numbered]:
    for number, line in enumerate(lines_of(path, origin, encoding), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{origin}, line {number}, is not JSON ({first_line(error)}). "
                "Mend or remove it. A JSON table is an object on each line, or one array of objects."
            ) from None
        if not isinstance(record, dict):
            raise InputError(f"{origin}, line {number}, should be one JSON object, with a key for each column.")
        yield number, record, len(line)


def _records_of_array(path: Path, origin: str, encoding: str | None) -> Iterator[Numbered]:
    """An array can only be parsed whole."""
    pieces = []
    with opened_text(path, origin, encoding) as file:
        while piece := file.read(_CHARACTERS_AT_ONCE):
            pieces.append(piece)
            require_room(_BYTES_OF_A_PARSED_CHARACTER * sum(map(len, pieces)), f"{origin}, as one JSON array,")
    text = "".join(pieces)
    try:
        records = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{origin} is neither one JSON array nor one JSON object on each line ({first_line(error)})."
        ) from None
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise InputError(f"{origin}, item {number}, should be one JSON object, with a key for each column.")
        yield number, record, len(text) // len(records)
