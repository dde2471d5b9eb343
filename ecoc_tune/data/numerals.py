"""Numbers as people write them: with either decimal mark, grouped digits, money and per cent."""

import re
import unicodedata
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ecoc_tune.data.cells import Cells, Decimal, distinct_texts
from ecoc_tune.errors import InputError

MISSING = frozenset(
    ["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "nil", "\\n", "?", "-", "–", "—", "."]
)

_ISO_4217 = (
    "AED AFN ALL AMD AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BRL BSD BTN BWP BYN BZD CAD CDF CHF CLP "
    "CNY COP CRC CUP CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS GIP GMD GNF GTQ GYD HKD HNL HRK HTG "
    "HUF IDR ILS INR IQD IRR ISK JMD JOD JPY KES KGS KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL LYD MAD MDL MGA "
    "MKD MMK MNT MOP MRU MUR MVR MWK MXN MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN PYG QAR RON RSD "
    "RUB RWF SAR SBD SCR SDG SEK SGD SHP SLE SOS SRD SSP STN SYP SZL THB TJS TMT TND TOP TRY TTD TWD TZS UAH UGX USD "
    "UYU UZS VES VND VUV WST XAF XCD XOF XPF YER ZAR ZMW"
)
_SIGNS = "".join(sign for sign in map(chr, range(0x2100)) if unicodedata.category(sign) == "Sc") + "円元원￥"
_MONEY = rf"[A-Z]{{0,3}}[{_SIGNS}]|{'|'.join(_ISO_4217.split())}|(?:[Kk]r|Rs|Rp|Fr|руб)\.?|zł|Kč|Ft|lei|RM|S/|R(?= )"  # noqa: RUF001
_WRAPPED = re.compile(
    rf"(?P<before>[-+−(]?\s*(?:{_MONEY})?\s*[-+−(]?)(?P<digits>[\d.,](?:.*[\d.,])?)"
    rf"(?P<after>\)?\s*(?:{_MONEY}|%)?\s*[-)]?)"
)
_PLAIN = r"^-?(\d+(\{mark}\d*)?|\{mark}\d+)([eE][+-]?\d+)?$"
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # NFKC would also make 52 of 5²
_CELLS_AT_ONCE = 200


def _digits_pattern(mark: str, grouping: str) -> re.Pattern[str]:
    """Groups of three, of two as in India, or of four as in East Asia."""
    gap = f"[{grouping}' \u00a0\u202f\u2009\u2019]"
    grouped = rf"[1-9]\d{{0,2}}(?:{gap}\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}|[1-9]\d{{0,3}}(?:,\d{{4}}){{2,}}"
    whole = rf"\d+|{grouped if mark == '.' else grouped.split('|')[0]}"
    return re.compile(rf"(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?", re.ASCII)


_DIGITS = {".": _digits_pattern(".", ","), ",": _digits_pattern(",", ".")}


def parse_number(text: str, mark: Decimal) -> float | None:
    """NaN for an empty cell, None for a word."""
    if text.lower() in MISSING:
        return np.nan
    parts = _WRAPPED.fullmatch(text if text.isascii() else text.translate(_FULL_WIDTH))
    if not parts or not _DIGITS[mark].fullmatch(digits := parts["digits"]):
        return None
    around = parts["before"] + parts["after"]
    if around.count("(") != around.count(")"):
        return None
    number = float(re.sub(r"[^\d.eE+-]", "", digits.replace(".", "").replace(",", ".") if mark == "," else digits))
    return (-number if any(sign in around for sign in "-−(") else number) / (100 if "%" in around else 1)


def is_numeral(text: str) -> bool:
    return parse_number(text, ".") is not None or parse_number(text, ",") is not None


def plain_numbers(texts: pa.Array) -> pa.Array | None:
    """If every cell is empty or a number as programs write it."""
    has_gaps = pc.min(pc.binary_length(texts)).as_py() == 0
    try:
        return (pc.if_else(pc.equal(texts, ""), None, texts) if has_gaps else texts).cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def shown_mark(texts: pa.Array) -> tuple[Decimal | None, str | None]:
    """The decimal mark that the cells bear out; or else a cell that allows both, if there is one."""
    doubtful = None
    for start in (0, _CELLS_AT_ONCE):  # the first few usually settle it
        part = texts[start : None if start else _CELLS_AT_ONCE]
        marked = part.filter(pc.or_(pc.match_substring(part, "."), pc.match_substring(part, ",")))
        for at in range(0, len(marked), _CELLS_AT_ONCE):
            evidence: Counter[Decimal] = Counter()
            for text in marked[at : at + _CELLS_AT_ONCE].to_pylist():
                point, comma = parse_number(text.strip(), "."), parse_number(text.strip(), ",")
                if (point is None) != (comma is None):
                    evidence["." if comma is None else ","] += 1
                elif point != comma and text.strip().lower() not in MISSING:
                    doubtful = doubtful or text
            if evidence:
                return evidence.most_common(1)[0][0], None
    return None, doubtful


def decimal_mark(cells: Cells, usual: Decimal | None) -> Decimal | None:
    """A column's own cells decide. Where they allow both marks, the other columns of numbers do, or else `usual`."""
    source = cells.table.source
    if source.decimal or not cells.is_text:
        return source.decimal
    mark, doubtful = shown_mark(cells.values)
    if mark:
        source.settled[cells.name, "mark"] = mark
    if (cells.name, "mark") in source.settled or not doubtful:
        return source.settled.get((cells.name, "mark"))
    is_point = "," not in doubtful
    if is_point and source.separator == "," and usual != ",":
        return "."
    if mark := _mark_of_table(cells) or usual:
        return mark
    if is_point and source.separator != ";":
        return "."
    raise InputError(
        f"{cells.quoted(pc.index(cells.values, doubtful).as_py())} could hold a decimal mark or a thousands mark. "
        'Set data.decimal (for a model, --decimal) to "." or ",".'
    )


def _mark_of_table(cells: Cells) -> Decimal | None:
    """If its columns of numbers agree."""
    table, settled = cells.table, cells.table.source.settled
    if ("", "mark") not in settled:
        marks: set[Decimal | None] = set()
        for other in map(table.cells, table.columns):
            if other.is_text and all(map(is_numeral, other.sample[::10])):
                marks.add(shown_mark(other.values)[0])
            elif table.source.separator and pa.types.is_floating(other.values.type):
                marks.add(".")
        shown = marks - {None}
        settled["", "mark"] = shown.pop() if len(shown) == 1 else None
    return settled["", "mark"]


def numbers_in(values: pa.Array, mark: Decimal | None) -> tuple[np.ndarray, np.ndarray]:
    """[m] the numbers, NaN elsewhere; and [m] which cells are neither numbers nor empty."""
    if values.type in (pa.string(), pa.large_string()):
        if mark != "," and (plain := plain_numbers(values)) is not None:
            values = plain
        else:
            return _written_numbers(values, mark or ".")
    if not is_numeric(values.type):
        is_filled = np.asarray(values.is_valid())
        return np.full(len(values), np.nan), is_filled
    if pa.types.is_duration(values.type):
        return np.asarray(values) / np.timedelta64(1, "s"), np.zeros(len(values), bool)
    is_plain = pa.types.is_floating(values.type) or pa.types.is_integer(values.type)
    numbers = np.asarray(values if is_plain else values.cast(pa.float64(), safe=False), np.float64)
    return numbers, np.zeros(len(numbers), bool)


def is_numeric(kind: pa.DataType) -> bool:
    types = pa.types
    tests = (types.is_floating, types.is_integer, types.is_boolean, types.is_decimal, types.is_duration, types.is_null)
    return any(test(kind) for test in tests)


def _written_numbers(texts: pa.Array, mark: Decimal) -> tuple[np.ndarray, np.ndarray]:
    texts = pc.utf8_trim_whitespace(texts)
    is_plain = np.asarray(pc.fill_null(pc.match_substring_regex(texts, _PLAIN.format(mark=mark)), False))
    numbers, is_word = np.empty(len(texts)), np.zeros(len(texts), bool)
    numbers[is_plain] = pc.replace_substring(texts.filter(is_plain), ",", ".").cast(pa.float64())
    codes, distinct = distinct_texts(texts.filter(~is_plain))
    read = [parse_number(text, mark) for text in distinct]
    numbers[~is_plain] = np.array(read, np.float64)[codes]
    is_word[~is_plain] = np.array([number is None for number in read], bool)[codes]
    return numbers, is_word
