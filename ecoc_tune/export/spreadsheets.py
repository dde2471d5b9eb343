"""Users' text in CSV files."""

import re

_NUMBER = re.compile(r"[+-]?\d*\.?\d+")


def as_cell(value: object) -> str:
    """An apostrophe keeps a spreadsheet from running text such as `=1+1` as a formula."""
    text = str(value)
    is_formula = text.startswith(("=", "+", "-", "@", "\t", "\r")) and len(text) > 1 and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text
