"""The tables of Excel and OpenDocument workbooks."""

import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from ecoc_tune.errors import InputError, first_line, nearest_hint, some_of
from ecoc_tune.inputs.limits import require_room
from ecoc_tune.inputs.table import ReadOptions, Source, Table
from ecoc_tune.inputs.values import folded, text_of
from ecoc_tune.notes import note

_HEADER_ROWS = 60
_COPIES = 2  # of a table in memory, while it is encoded


def read_sheets(path: Path, origin: str, wanted: Collection[str], options: ReadOptions) -> list[Table]:
    """Returns the sheets that `options.sheet` names, or else the only visible one with the `wanted` columns."""
    sheets, hidden = _cells_of_sheets(path, origin)
    if options.sheet not in (None, "all", *sheets):
        raise InputError(f"{origin} has no sheet {options.sheet!r}. {nearest_hint(str(options.sheet), sheets)}")
    if options.sheet in sheets:
        chosen = [options.sheet]
    else:
        visible = {
            name: _header_of(rows, wanted)[0] for name, rows in sheets.items() if name not in hidden and len(rows) > 1
        }
        chosen = [name for name, named in visible.items() if named == max(visible.values())]
        if not any(visible.values()):  # the caller will say which column is missing
            chosen = sorted(chosen, key=lambda name: -len(sheets[name]))[:1]
    if not chosen or not sheets[chosen[0]]:
        raise InputError(f"{origin} has no rows in {f'the sheet {chosen[0]!r}' if chosen else 'any visible sheet'}.")
    if len(chosen) > 1 and options.sheet is None:
        raise InputError(
            f"{origin} has tables in several sheets: {some_of(chosen)}. "
            "Set data.sheet (for a model, --sheet) to one of them, or to all."
        )

    for name, rows in sheets.items():
        if rows and name not in chosen and options.sheet not in sheets:
            reason = "is hidden" if name in hidden else "does not hold the table's columns"
            note(f"{origin}: the sheet {name!r} is left out, because it {reason}.")
    return _as_tables({name: sheets[name] for name in chosen}, origin, wanted, options)


def _cells_of_sheets(path: Path, origin: str) -> tuple[dict[str, list[list[Any]]], set[str]]:
    """Returns each sheet's rows, and the names of the hidden ones."""
    import pandas as pd

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            require_room(_COPIES * sum(entry.file_size for entry in archive.infolist()), f"{origin}, unpacked,")
    try:
        with pd.ExcelFile(path, engine="calamine") as workbook:
            hidden = {sheet.name for sheet in workbook.book.sheets_metadata if "Hidden" in str(sheet.visible)}
            frames = pd.read_excel(workbook, sheet_name=None, header=None, dtype=object, na_filter=False)
    except ImportError:
        raise InputError(f"To read {origin}, install python-calamine.") from None
    except Exception as error:  # calamine's exceptions have no other base
        raise InputError(f"{origin} is not readable as a workbook ({first_line(error)}).") from None
    return {name: frame.to_numpy().tolist() for name, frame in frames.items()}, hidden


def _header_of(rows: list[list[Any]], wanted: Collection[str]) -> tuple[int, int]:
    """Returns how many of the `wanted` columns the header names, and its row's index."""
    names = {folded(name) for name in wanted}
    named = [len(names & {folded(text_of(cell)) for cell in row}) for row in rows[:_HEADER_ROWS]]
    header = max(range(len(named)), key=lambda index: (named[index], sum(cell != "" for cell in rows[index])))
    return named[header], header


def _as_tables(
    sheets: dict[str, list[list[Any]]], origin: str, wanted: Collection[str], options: ReadOptions
) -> list[Table]:
    """Their rows are numbered on from one sheet to the next."""
    row_names: list[object] = []
    source = Source(origin, row_names.__getitem__, decimal=options.decimal, has_sheets=True)
    tables: list[Table] = []
    for name, rows in sheets.items():
        _, header = _header_of(rows, wanted)
        body = rows[header + 1 :]
        columns = (
            (text_of(title), [None if row[index] == "" else row[index] for row in body])
            for index, title in enumerate(rows[header])
        )
        table = Table.of(columns, len(row_names) + np.arange(len(body)), source)
        tables.append(table.respelled(tables[0].columns) if tables else table)
        lines = range(header + 2, len(rows) + 1)
        row_names += lines if len(sheets) == 1 else [f"{line} of {name}" for line in lines]
    return tables
