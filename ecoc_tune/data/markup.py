"""HTML as the text that it shows."""

import re
from html.parser import HTMLParser

_TAG = re.compile(r"</(?:[a-z]+|h[1-6])>|<(?:br|p|div|html|!doctype)(?:\s[^<>]*|/)?>", re.I)
_HIDDEN = ("style", "script")
_WITHIN_A_LINE = ("a", "b", "i", "u", "em", "strong", "span", "font", "mark", "sub", "sup")


def has_markup(text: str) -> bool:
    return "<" in text and _TAG.search(text) is not None


def without_markup(text: str) -> str:
    if not has_markup(text):
        return text
    parser = _VisibleText()
    try:
        parser.feed(text)
        parser.close()
    except AssertionError:  # how it refuses some declarations
        return text
    return " ".join("".join(parser.pieces).split())


class _VisibleText(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._is_hidden = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.handle_endtag(tag)
        self._is_hidden = tag in _HIDDEN

    def handle_endtag(self, tag: str) -> None:
        self._is_hidden = False
        if tag not in _WITHIN_A_LINE:
            self.pieces.append(" ")

    def handle_data(self, data: str) -> None:
        if not self._is_hidden:
            self.pieces.append(data)
