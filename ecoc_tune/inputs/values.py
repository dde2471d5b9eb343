"""Single values as text, and columns of Python or Arrow values as plain Arrow arrays."""

import datetime
import re
import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_WHOLE = re.compile(r"(-?\d+)\.0+")
# Accents, the vowel signs of Hebrew, Arabic and Syriac, and invisible joiners. Indic and Thai vowels are not optional.
_OPTIONAL_MARKS = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0610-\u061a\u0640\u064b-\u065f\u0670"
    "\u0730-\u074a\u00ad\u200c-\u200f\u2060\ufe0e\ufe0f\ufeff]"
)
_LONGEST_NAME = 10_000  # normalising can make a text 18 times as long
FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # NFKC would also make 52 of 5²
_DOTLESS_I = "\u0131"


def is_missing(value: object) -> bool:
    """Returns whether it is None, NaN, or one of pandas' own missing values."""
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def text_of(value: object) -> str:
    """Returns the same text for 3, 3.0 and "3", and an empty text for a missing value."""
    if isinstance(value, str):
        text = value
    elif is_missing(value):
        return ""
    elif isinstance(value, bytes):
        text = value.decode(errors="backslashreplace")
    elif isinstance(value, float | np.floating) and float(value).is_integer():
        text = str(int(value))
    else:
        text = str(value)
    if text.isascii():
        return text.strip()
    without_surrogates = text.encode(errors="replace").decode()
    return unicodedata.normalize("NFC", without_surrogates.strip())


def as_written(value: object) -> str:
    """Returns a cell's text with nothing tidied, for carrying it through to an output."""
    if is_missing(value):
        return ""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def canonical(text: str) -> str:
    """Undoes what spreadsheets and pandas do: they write `true` as `TRUE`, and `3` as `3.0` in a column with gaps."""
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    return text.lower() if text.lower() in ("true", "false") else text


def folded(name: str) -> str:
    """Returns one text for spellings that differ only in case, spacing, Unicode form or a full stop at the end."""
    return " ".join(unicodedata.normalize("NFKC", name[:_LONGEST_NAME]).casefold().split()).rstrip(".")


def without_marks(lowered: str) -> str:
    """Drops the marks that writers may leave out, as many do in capitals. Turkish has two i's, which become one."""
    if lowered.isascii():
        return lowered
    letters = _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFD", lowered))
    return unicodedata.normalize("NFC", letters).replace(_DOTLESS_I, "i")


def spelling_key(name: str) -> str:
    """Returns one text for spellings of a name that differ only in case, spacing or the width of their letters.

    Very short names and irregular ones keep their case, since `a` and `A`, or `hid` and `hId`, may be two things.
    """
    plain = " ".join((name if name.isascii() else name.translate(FULL_WIDTH)).split())
    words = re.findall(r"[^\W\d_]+", plain[:_LONGEST_NAME])
    is_regular = all(word in (word.lower(), word.upper(), word.capitalize()) for word in words)
    return plain.casefold() if is_regular and sum(map(len, words)) > 2 else plain


def label_key(name: str) -> str:
    """Returns one text for the spellings of a class. Spaces round a sign, as in `shop > shoes`, do not count."""
    return spelling_key(re.sub(r"\s*([^\w\s])\s*", r"\1", canonical(" ".join(name.split()))))


def type_of(value: object) -> object:
    """Values of one type become an Arrow array in which none changes another."""
    if isinstance(value, datetime.datetime):
        return datetime.datetime, value.tzinfo and str(value.tzinfo)
    if isinstance(value, list | tuple):
        return list, frozenset(type_of(item) for item in value)
    if type(value) is int:
        return float if abs(value) < 2**53 else (int, value.bit_length() // 64)
    if isinstance(value, np.ndarray):
        return np.ndarray, value.dtype, value.ndim
    return type(value)


def are_of_one_type(values: np.ndarray) -> bool:
    if set(map(type, values)) <= {str, type(None)}:
        return True
    return len({type_of(value) for value in values if not is_missing(value)}) <= 1


def as_objects(values: list[Any]) -> np.ndarray:
    """Returns an array of one dimension, even where the values are lists."""
    return np.fromiter(values, object, len(values))


def as_arrow(values: Any) -> pa.Array:
    """Values that Arrow has no type for become text. Periods become their first moments."""
    try:
        return simplified(pa.array(values, from_pandas=True))
    except (pa.ArrowException, OverflowError, UnicodeError, TypeError):
        return pa.array([text_of(getattr(value, "start_time", value)) for value in values], pa.string())


def simplified(values: pa.Array) -> pa.Array:
    """Returns the values in a type that Arrow's compute functions take."""
    kind = values.type
    if isinstance(values, pa.ChunkedArray) and (pa.types.is_dictionary(kind) or isinstance(kind, pa.BaseExtensionType)):
        if values.num_chunks == 0:
            return pa.nulls(0)
        return pa.chunked_array([simplified(chunk) for chunk in values.chunks])
    if pa.types.is_dictionary(kind):
        return pa.DictionaryArray.from_arrays(values.indices, simplified(values.dictionary))
    if isinstance(kind, pa.BaseExtensionType):
        return _without_extension(values)
    if pa.types.is_string_view(kind):
        return values.cast(pa.large_string())
    if pa.types.is_binary_view(kind):
        return values.cast(pa.large_binary())
    if pa.types.is_float16(kind):
        return values.cast(pa.float32())
    if pa.types.is_run_end_encoded(kind):
        return pc.run_end_decode(values)
    if pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind):
        return pa.array(values.to_pylist())
    if is_list(kind) and pa.types.is_string_view(kind.value_type):
        return values.cast(pa.large_list(pa.large_string()))
    return values


def _without_extension(values: pa.ExtensionArray) -> pa.Array:
    name = values.type.extension_name
    if name == "pandas.period":
        return pa.array(values.to_pandas().dt.to_timestamp())
    if name == "pandas.interval":
        return pa.array([text_of(interval) for interval in values.to_pandas()], pa.string())
    if name == "arrow.uuid":
        return pa.array([text_of(uuid) for uuid in values.to_pylist()], pa.string())
    return simplified(values.storage)


def is_string(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def distinct_texts(values: pa.Array) -> tuple[np.ndarray, list[str]]:
    """Returns [m] the place of each value in a list of the different texts, and that list."""
    if pa.types.is_null(values.type):
        return np.zeros(len(values), int), [""]
    unique = pc.unique(values)
    return np.asarray(pc.index_in(values, unique)), [text_of(value) for value in unique.to_pylist()]


def as_text(values: Any) -> np.ndarray:
    codes, texts = distinct_texts(as_arrow(np.asarray(values)))
    return np.array(texts, object)[codes]
