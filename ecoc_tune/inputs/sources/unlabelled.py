"""Inputs without labels, as callers hold them or in files, and their way to blocks."""

import dataclasses
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from ecoc_tune.errors import InputError, some_of
from ecoc_tune.inputs.blocks import Blocks
from ecoc_tune.inputs.documents import TEXT_COLUMN, is_document, table_of_documents
from ecoc_tune.inputs.images import ImageBytes, content_digests, files_below, image_files, is_image
from ecoc_tune.inputs.input_format import InputFormat
from ecoc_tune.inputs.locations import local_path
from ecoc_tune.inputs.numerals import is_numeral
from ecoc_tune.inputs.sources.arrays import numeric_array, read_npz
from ecoc_tune.inputs.sources.hugging_face import arrow_table_of, is_dataset
from ecoc_tune.inputs.sources.tables import TABLE_FILES, read_pieces, table_path
from ecoc_tune.inputs.spelling import as_spelled_in
from ecoc_tune.inputs.table import BARE, SUMMARY_WORDS, ReadOptions, Record, Source, Table, respelled
from ecoc_tune.inputs.values import as_objects, as_written, text_of
from ecoc_tune.notes import taking_notes
from ecoc_tune.space.loading import is_remote

Passed = dict[str, list[str]]  # columns that go from the input to the output: kept ones, or the names of image files


class Piece(NamedTuple):
    blocks: Blocks
    passed: Passed
    filler_rows: Sequence[int] = ()  # a file's blank rows, totals and rules, which are no examples
    table: Table | None = None  # that the blocks were encoded from

    def examples(self) -> Blocks:
        if not self.filler_rows:
            return self.blocks
        return self.blocks.take(np.delete(np.arange(self.blocks.rows), self.filler_rows))


_ROWS_AT_ONCE = 32_768
_COLUMNS_THAT_MAY_SAY_TOTAL = 3
_ORIGIN = "The input"


def as_table(values: Any, origin: str, columns: Collection[str] = ()) -> Table:
    """From what a Python caller may hold: a frame, dicts, an array, a tensor, or a list of images or paths.

    Each dict must have the `columns`.
    """
    if isinstance(values, Table):
        return values
    if is_dataset(values):
        values = arrow_table_of(values, origin)
    if is_frame(values):
        return Table.of_frame(values, origin, columns)
    items = [values] if isinstance(values, Mapping) else values
    if isinstance(items, list | tuple) and items:
        if all(isinstance(item, Mapping) for item in items):
            _require_keys(items, columns, origin)
            return Table.of_records(items, np.arange(len(items)), Source(origin, is_records=True), columns)
        if isinstance(items[0], str | os.PathLike | Image.Image | ImageBytes):
            pictures = [item if isinstance(item, Image.Image | ImageBytes) else os.fspath(item) for item in items]
            return Table.bare(as_objects(pictures), origin)
    return Table.bare(numeric_array(values, origin), origin)


def is_frame(values: Any) -> bool:
    """Returns whether it is a table of pandas, Polars, Arrow or the like, without importing those."""
    if hasattr(values, "iloc"):
        return values.ndim == 2
    return hasattr(values, "__arrow_c_stream__") and (hasattr(values, "columns") or hasattr(values, "schema"))


def encoded_pieces(
    given: Any, input_format: InputFormat, options: ReadOptions | None = None, keep: Sequence[str] = ()
) -> Iterator[Piece]:
    """Yields input to predict on, a piece at a time."""
    options = options or ReadOptions()
    if keep and input_format.is_bare:
        raise InputError("--keep names a table's column, and this model takes no table.")
    if isinstance(given, str | os.PathLike):
        origin = os.fspath(given)
        _refuse_text_as_a_path(origin, input_format)
        with local_path(origin) as path:
            yield from _file_pieces(path, origin, input_format, options, keep)
    elif not isinstance(given, list | tuple) or given:
        table = _in_memory(given, input_format)
        yield from _pieces(table, as_spelled_in([table], input_format, options), keep)


def passed_columns(table: Table, keep: Sequence[str]) -> Passed:
    """Returns the cells to `keep` as they were written, or the names of image files."""
    if table.is_bare:
        pictures: Any = table.columns[BARE] if table.cells(BARE).holds_pictures else [None]
        return {"file": list(pictures)} if all(isinstance(picture, str) for picture in pictures) else {}
    named = table.respelled(keep)
    passed = {}
    for name in keep:
        values = named.mixed[name] if name in named.mixed else named.cells(name).values.to_pylist()
        passed[name] = [as_written(value) for value in values]
    return passed


def _require_keys(records: Sequence[Record], columns: Collection[str], origin: str) -> None:
    checked = set()
    for row, record in enumerate(records):
        keys = tuple(record)
        if keys in checked:
            continue
        checked.add(keys)
        names = set(respelled([str(key).strip() for key in keys], columns))
        if missing := [name for name in columns if name not in names]:
            raise InputError(
                f"{origin}, row {row}, lacks columns that the model was trained on: {some_of(missing)}. "
                "Give None for an empty cell."
            )


def _refuse_text_as_a_path(given: str, input_format: InputFormat) -> None:
    takes_one_column = not input_format.is_bare and len(input_format.names) == 1
    if not takes_one_column or is_remote(given) or os.path.exists(os.path.expanduser(given)):
        return
    raise InputError(
        f"{given[:80]!r} does not exist as a file. To predict on a text, pass a list of texts, "
        'as in model.predict(["my text"]).'
    )


def _read_quietly(tables: Iterator[Table]) -> Iterator[Table]:
    """Drops the notes of a file's first reading, since the second repeats them. The caller's own notes are kept."""
    while True:
        with taking_notes(is_logged=False):
            table = next(tables, None)
        if table is None:
            return
        yield table


def _file_pieces(
    path: Path, origin: str, input_format: InputFormat, options: ReadOptions, keep: Sequence[str]
) -> Iterator[Piece]:
    if not input_format.is_bare and (file := table_path(path)):
        names = [*input_format.names, *keep]
        options = dataclasses.replace(options, encoding=options.encoding or input_format.encoding)
        input_format = as_spelled_in(_read_quietly(read_pieces(file, origin, names, options)), input_format, options)
        for table in read_pieces(file, origin, names, options):
            yield from _pieces(table, input_format, keep, is_file=True)
    elif input_format.images and len(input_format.names) == 1 and (path.is_dir() or is_image(path.name)):
        files = image_files(path) if path.is_dir() else [str(path)]
        if not files:
            raise InputError(f"{origin} holds no images.")
        yield from _named_by_file(Table.bare(as_objects(files), origin), files, path, input_format)
    elif path.is_dir() and len(input_format.names) == 1 and (files := list(filter(is_document, files_below(path)))):
        table = table_of_documents(files, origin, options.encoding or input_format.encoding)
        table = dataclasses.replace(table, columns={input_format.names[0]: table.columns[TEXT_COLUMN]})
        yield from _named_by_file(table, files, path, input_format)
    elif path.suffix.lower() == ".npz":
        arrays = read_npz(path, ("x", "x_test", "arr_0"))
        if not arrays:
            raise InputError(f"{origin} has no array named x or x_test.")
        x = numeric_array(arrays.get("x", next(iter(arrays.values()))), origin)
        yield from _pieces(Table.bare(x, origin), input_format)
    elif input_format.is_bare:
        raise InputError(
            f"This model takes {'images or .npz' if input_format.images else 'an .npz file'}; got {origin}."
        )
    else:
        raise InputError(f"This model takes {TABLE_FILES}; got {origin}.")


def _named_by_file(table: Table, files: list[str], path: Path, input_format: InputFormat) -> Iterator[Piece]:
    """Each row is one of the `files` below `path`, which may be a copy of what the user named."""
    names = [table.source.origin.rstrip("/") + file.removeprefix(str(path)) for file in files]
    start = 0
    for piece in _pieces(table, input_format):
        yield piece._replace(passed={"file": names[start : start + piece.blocks.rows]})
        start += piece.blocks.rows


def _in_memory(given: Any, input_format: InputFormat) -> Table:
    """A model of one column also takes that column's values alone, such as a list of texts."""
    if input_format.is_bare:
        return as_table([given] if isinstance(given, Image.Image) else given, _ORIGIN)
    names = input_format.names
    if len(names) == 1 and _is_one_column(given):
        values = given.to_pylist() if isinstance(given, pa.Array | pa.ChunkedArray) else list(given)
        return Table.of([(names[0], values)], np.arange(len(values)), Source(_ORIGIN, is_records=True))
    return as_table(given, _ORIGIN, names)


def _is_one_column(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return not isinstance(given[0], Mapping | list | tuple | np.ndarray)
    return isinstance(given, pa.Array | pa.ChunkedArray) or len(getattr(given, "shape", ())) == 1


def _pieces(
    table: Table, input_format: InputFormat, keep: Sequence[str] = (), *, is_file: bool = False
) -> Iterator[Piece]:
    step = min(_ROWS_AT_ONCE, input_format.rows_in_a_piece())
    for start in range(0, len(table), step):
        piece = table[start : start + step] if len(table) > step else table
        yield Piece(
            input_format.encode(piece),
            passed_columns(piece, keep),
            [*_blank_rows(piece), *_summary_rows(piece, input_format)] if is_file else (),
            piece,
        )


def _blank_rows(table: Table) -> list[int]:
    """Returns the rows in which every cell is empty, such as the bare commas that spreadsheets leave."""
    rows = np.arange(len(table))
    for name in table.columns:
        if name in table.mixed:
            rows = rows[[not text_of(value) for value in table.mixed[name][rows]]]
        else:
            cells = table.cells(name)
            is_empty = pc.fill_null(pc.equal(cells.values, ""), True) if cells.is_text else cells.values.is_null()
            rows = rows[np.asarray(is_empty)[rows]]
        if not len(rows):
            break
    return rows.tolist()


def _summary_rows(table: Table, input_format: InputFormat) -> list[int]:
    """Returns the rows that are only dashes, or that are `Total` and some numbers."""
    texts = [cells for cells in map(table.cells, table.columns) if cells.is_text][:_COLUMNS_THAT_MAY_SAY_TOTAL]
    pattern = rf"(?i)^({'|'.join(SUMMARY_WORDS)}|[-=_]{{2,}}):?$"
    marked = {
        row
        for cells in texts
        for row in pc.indices_nonzero(pc.match_substring_regex(cells.values, pattern)).to_pylist()
    }
    found = []
    for row in sorted(marked):
        first, *others = filter(None, (text_of(values[row].as_py()) for values in table.columns.values()))
        is_rule = not "".join([first, *others]).strip("-=_")
        is_total = first.lower().rstrip(":") in SUMMARY_WORDS and others and all(map(is_numeral, others))
        if is_rule or (is_total and not input_format.knows_category(first)):
            found.append(row)
    return found


def possible_digests(table: Table, input_format: InputFormat) -> np.ndarray:
    """Returns [m, ways] those that a run could have for each row. Images in shards are known by their files."""
    digests = [np.concatenate([piece.blocks.row_digests() for piece in encoded_pieces(table, input_format)])]
    if input_format.images and (cells := input_format.matched(table).cells(input_format.images.name)).holds_pictures:
        of_files = content_digests(list(cells.values))[0]
        others = input_format.encode_all_but_images(cells.table)
        digests.append(of_files ^ others.row_digests() if others else of_files)
    return np.column_stack(digests)
