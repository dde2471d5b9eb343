"""Numbers as people write them: with either decimal mark, grouped digits, money and per cent."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ecoc_tune.inputs.table import Decimal
from ecoc_tune.inputs.values import FULL_WIDTH, distinct_texts, is_string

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
    rf"(?:[<>≤≥]=?\s*)?(?P<before>[-+−(]?\s*(?:{_MONEY})?\s*[-+−(]?)(?P<digits>[\d.,](?:.*[\d.,])?)"
    rf"(?P<after>\)?\s*(?:{_MONEY}|%)?\s*[-)]?)"
)
# The digits are few, because Arrow 23 refuses a number that overflows.
_PLAIN = r"^-?(\d{{1,99}}(\{mark}\d*)?|\{mark}\d+)([eE][+-]?\d\d?)?$"
_PLAIN_WITH_MARK = r"^-?\d*\{mark}\d+$"
_GROUPED_ONCE = r"^-?[1-9]\d{0,2}[.,]\d{3}$"

_CODE_OF_SIGN = {"€": "EUR", "£": "GBP", "US$": "USD", "₹": "INR", "₩": "KRW", "円": "JPY", "₽": "RUB", "zł": "PLN"}
_CODES_OF_SIGN = {
    "$": ("USD", "CAD", "AUD", "NZD", "MXN", "SGD", "HKD"),
    "¥": ("JPY", "CNY"),
    "kr": ("SEK", "NOK", "DKK"),
}

OTHER_MARK: dict[Decimal, Decimal] = {".": ",", ",": "."}


@dataclass
class Evidence:
    """What a column's cells show about which of two spellings it has. Invalid cells show nothing."""

    cells_for: Counter[str | None] = field(default_factory=Counter)  # that only this spelling can read
    doubtful: str | None = None  # a cell that the two read differently
    # A cell in each spelling, with what finds the name of its row. That may have to read the file again.
    examples: dict[str, tuple[str, Callable[[], object]]] = field(default_factory=dict)

    def add(self, other: "Evidence") -> None:
        self.cells_for += other.cells_for
        self.doubtful = self.doubtful or other.doubtful
        self.examples = other.examples | self.examples

    @property
    def majority(self) -> str | None:
        shown = +self.cells_for
        return shown.most_common(1)[0][0] if shown else None


def _digits_pattern(mark: str, grouping: str) -> re.Pattern[str]:
    """Groups of three, of two as in India, or of four as in East Asia."""
    gap = f"[{grouping}' \u00a0\u202f\u2009\u2019]"
    grouped = rf"[1-9]\d{{0,2}}(?:{gap}\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}|[1-9]\d{{0,3}}(?:,\d{{4}}){{2,}}"
    whole = rf"\d+|{grouped if mark == '.' else grouped.split('|')[0]}"
    return re.compile(rf"(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?", re.ASCII)


_DIGITS = {".": _digits_pattern(".", ","), ",": _digits_pattern(",", ".")}


def parse_number(text: str, mark: Decimal) -> float | None:
    """Returns NaN for an empty cell, and None for a word. A bound such as `<5` is its number."""
    if text.lower() in MISSING:
        return np.nan
    parts = _WRAPPED.fullmatch(text if text.isascii() else text.translate(FULL_WIDTH))
    if not parts or not _DIGITS[mark].fullmatch(parts["digits"]):
        return None
    around = parts["before"] + parts["after"]
    if around.count("(") != around.count(")"):
        return None
    digits = parts["digits"]
    if mark == ",":
        digits = digits.replace(".", "").replace(",", ".")
    number = float(re.sub(r"[^\d.eE+-]", "", digits))
    if any(sign in around for sign in "-−("):
        number = -number
    return number / 100 if "%" in around else number


def is_numeral(text: str) -> bool:
    return parse_number(text, ".") is not None or parse_number(text, ",") is not None


def unit_of(numeral: str) -> str:
    """Returns its per cent sign or its currency, or else an empty text."""
    parts = _WRAPPED.fullmatch(numeral if numeral.isascii() else numeral.translate(FULL_WIDTH))
    unit = re.sub(r"[-+−()\s.]", "", parts["before"] + parts["after"]) if parts else ""
    return _CODE_OF_SIGN.get(unit, unit)


def are_one_unit(first: str, second: str) -> bool:
    """A sign such as `$` stands for several currencies."""
    return first == second or second in _CODES_OF_SIGN.get(first, ()) or first in _CODES_OF_SIGN.get(second, ())


def plain_numbers(texts: pa.Array) -> pa.Array | None:
    """Returns the numbers, if every cell is empty or a number as programs write it."""
    if pc.min(pc.binary_length(texts)).as_py() == 0:
        texts = pc.if_else(pc.equal(texts, ""), None, texts)
    try:
        return texts.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def mark_evidence(values: pa.Array) -> Evidence:
    evidence = Evidence()
    if not is_string(values.type):
        return evidence
    marked = values.filter(pc.or_(pc.match_substring(values, "."), pc.match_substring(values, ",")))
    for mark in OTHER_MARK:  # Arrow counts the plain cells, which are nearly all
        if len(marked):
            is_plain = pc.match_substring_regex(marked, _PLAIN_WITH_MARK.format(mark=mark))
            is_doubtful = pc.match_substring_regex(marked, _GROUPED_ONCE)
            evidence.cells_for[mark] += pc.sum(pc.and_not(is_plain, is_doubtful)).as_py()
            first_doubtful = marked.filter(is_doubtful)[:1].to_pylist()
            evidence.doubtful = evidence.doubtful or next(iter(first_doubtful), None)
            marked = marked.filter(pc.invert(pc.or_(is_plain, is_doubtful)))
    for text, count in Counter(marked.to_pylist()).items():
        with_point = parse_number(text.strip(), ".")
        with_comma = parse_number(text.strip(), ",")
        if (with_point is None) != (with_comma is None):
            evidence.cells_for["." if with_comma is None else ","] += count
        elif with_point != with_comma and text.strip().lower() not in MISSING:
            evidence.doubtful = evidence.doubtful or text
    return evidence


def numbers_in(values: pa.Array, mark: Decimal | None) -> tuple[np.ndarray, np.ndarray]:
    """Returns [m] the numbers, with NaN elsewhere, and [m] which cells are neither numbers nor empty."""
    if is_string(values.type):
        plain = None if mark == "," else plain_numbers(values)
        if plain is None:
            return _written_numbers(values, mark or ".")
        values = plain
    if not is_numeric(values.type):
        return np.full(len(values), np.nan), np.array(values.is_valid())
    if pa.types.is_duration(values.type):
        numbers = np.asarray(values) / np.timedelta64(1, "s")
    else:
        numbers = np.array(values.cast(pa.float64(), safe=False))
    return numbers, np.zeros(len(numbers), bool)


def is_numeric(kind: pa.DataType) -> bool:
    types = pa.types
    tests = (types.is_floating, types.is_integer, types.is_boolean, types.is_decimal, types.is_duration, types.is_null)
    return any(test(kind) for test in tests)


def _written_numbers(texts: pa.Array, mark: Decimal) -> tuple[np.ndarray, np.ndarray]:
    texts = pc.utf8_trim_whitespace(texts)
    is_plain = np.asarray(pc.fill_null(pc.match_substring_regex(texts, _PLAIN.format(mark=mark)), False))
    numbers = np.empty(len(texts))
    numbers[is_plain] = pc.replace_substring(texts.filter(is_plain), ",", ".").cast(pa.float64())

    codes, distinct = distinct_texts(texts.filter(~is_plain))
    parsed = [parse_number(text, mark) for text in distinct]
    numbers[~is_plain] = np.array(parsed, np.float64)[codes]
    is_word = np.zeros(len(texts), bool)
    is_word[~is_plain] = np.array([number is None for number in parsed], bool)[codes]
    return numbers, is_word
