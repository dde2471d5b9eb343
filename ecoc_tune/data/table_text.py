"""Delimited text as people save it: finding the separator, the header and the decimal mark."""

import csv
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Literal

import pandas as pd

from ecoc_tune.errors import InputError, nearest_hint

Decimal = Literal[".", ","]
MISSING = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "nil", "\\n", "?", "-", "–", "—", "."])
_SEPARATORS = ",;\t|"
_HEADER_LINES = 60


def folded(name: str) -> str:
    """The same for spellings that differ only in case, spacing, Unicode form or a full stop at the end."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")


def read_cells(path: Path, wanted: Collection[str], rows_at_once: int | None) -> Iterator[pd.DataFrame]:
    """Stripped text, indexed by line number. The header is the row that names the `wanted` columns."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            separator, header = _find_header(list(itertools.islice(file, _HEADER_LINES)), wanted, path)
            file.seek(0)
            rows = _rows(file, separator)
            next(line for line, cells in rows if cells == header)
            body = ((line, _fitted(cells, header, line, path)) for line, cells in rows if cells != header)
            while chunk := dict(itertools.islice(body, rows_at_once)):
                frame = pd.DataFrame(list(chunk.values()), index=list(chunk), columns=header, dtype=object)
                frame.attrs["separator"] = separator
                yield frame
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except csv.Error as error:
        raise InputError(f"{path} is not readable as a table ({error}). Look for an unclosed quote.") from None


def _rows(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield reader.line_num, cells


def _find_header(lines: list[str], wanted: Collection[str], path: Path) -> tuple[str, list[str]]:
    found, names = [], set(map(folded, wanted))
    for separator in _SEPARATORS:
        rows = [cells for _, cells in _rows(lines, separator)]
        widths = Counter(map(len, rows))
        for position, cells in enumerate(rows):
            named, filled = len(names.intersection(map(folded, cells))), sum(map(bool, cells))
            is_title = filled < 2 and len(wanted) == 1 and any(len(row) > 1 for row in rows)
            is_full = len(cells) > 1 and filled >= len(cells) - 1
            found.append(((not is_title, named, is_full, widths[len(cells)], -position), separator, cells))
    if not found:
        raise InputError(f"{path} is empty.")
    _, separator, header = max(found, key=lambda candidate: candidate[0])
    if names.isdisjoint(map(folded, header)):
        name = next(iter(wanted))
        raise InputError(f"{path} has no column {name!r}. {nearest_hint(name, header)}")
    return separator, header


def _fitted(cells: list[str], header: list[str], line: int, path: Path) -> list[str]:
    """A separator at the end of a line adds no cell. Any other mismatch could shift values silently."""
    if len(cells) == len(header):
        return cells
    if not any(cells[len(header) :]) and not any(header[len(cells) :]):
        return (cells + [""] * len(header))[: len(header)]
    raise InputError(
        f"{path}, line {line}: {len(cells)} cells where the header has {len(header)}. "
        "Mend or remove the line, and quote cells that hold the separator."
    )


def _number_pattern(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{grouping}' \u00a0\u202f\u2019]\d{{3}})+)"
    return re.compile(rf"[+\-−]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?", re.ASCII)


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_NOT_PART_OF_NUMBER = re.compile(r"[^\d.eE+-]")
_UNIT = re.compile(r"^[$€£¥]\s*|\s*[$€£¥%]$")


def parse_number(text: str, decimal: Decimal) -> float | None:
    """NaN for an empty cell, None for a word."""
    if text.lower() in MISSING:
        return float("nan")
    if text.lower().lstrip("+-") in ("inf", "infinity"):
        return float(text)
    bare = _UNIT.sub("", text)
    if not _NUMBER[decimal].fullmatch(bare):
        return None
    plain = bare.replace(".", "").replace(",", ".") if decimal == "," else bare
    number = float(_NOT_PART_OF_NUMBER.sub("", plain.replace("−", "-")))
    return number / 100 if text.endswith("%") else number


def find_decimal(cells: pd.DataFrame, origin: str, usual: Decimal | None) -> Decimal | None:
    """The mark that the numbers bear out; `usual` where they allow both; None if they have no marks."""
    evidence: Counter[Decimal] = Counter()
    doubtful = []
    for name in cells:
        for text in cells[name].unique():
            if not isinstance(text, str) or ("," not in text and "." not in text) or text == ".":
                continue
            marks: list[Decimal] = [".", ","]
            readings = [mark for mark in marks if parse_number(text, mark) is not None]
            if len(readings) == 1:
                evidence[readings[0]] += 1
            elif readings:
                doubtful.append((name, text))
    if evidence:
        return evidence.most_common(1)[0][0]
    if not doubtful or usual:
        return usual
    if cells.attrs.get("separator") != ";" and not any("," in text for _, text in doubtful):
        return "."
    name, text = doubtful[0]
    raise InputError(
        f"{origin}, row {(cells[name] == text).idxmax()}: {text!r} in column {name!r} could hold a decimal "
        'mark or a thousands mark. Set data.decimal (for predict, --decimal) to "." or ",".'
    )
