"""Text as the token numbers that a text encoder reads."""

from functools import cached_property
from typing import Any

import numpy as np
from pydantic import BaseModel

from ecoc_tune.inputs.columns.text import Text
from ecoc_tune.inputs.columns.vocabulary import MANY_ROWS_CUT
from ecoc_tune.inputs.table import Cells

_MOST_CHARACTERS = 10_000  # far more than any encoder has tokens for
_ROWS_AT_ONCE = 32  # the library keeps what it cuts off a long text, which takes much memory


class Tokenizer(BaseModel):
    """Each of `columns` becomes `width` token numbers, padded with -1."""

    columns: list[str] = []  # all those of text, once the table's columns are known
    width: int
    prompt: str = ""  # goes before each text
    lowers_case: bool = False
    keeps_the_end: bool = False  # of a text that is too long
    tokenizer: str  # the tokenizers library's JSON

    def encode(self, column: Text, cells: Cells) -> np.ndarray:
        """Returns [m, width]."""
        texts = cells.texts
        tokens = np.full((len(texts), self.width), -1, np.float32)
        for start in range(0, len(texts), _ROWS_AT_ONCE):
            prepared = [self._prepared(column.readable(text)) for text in texts[start : start + _ROWS_AT_ONCE]]
            for row, found in enumerate(self._library_tokenizer.encode_batch(prepared), start):
                tokens[row, : len(found)] = found.ids
        is_cut = tokens[:, -1] >= 0
        if is_cut.mean() >= MANY_ROWS_CUT:
            cells.warn_once("tokens", is_cut, f"is long, so the encoder reads only {self.width} of its tokens.")
        return tokens

    @property
    def vocabulary_size(self) -> int:
        return self._library_tokenizer.get_vocab_size(with_added_tokens=False)

    def _prepared(self, text: str) -> str:
        text = self.prompt + (text[-_MOST_CHARACTERS:] if self.keeps_the_end else text[:_MOST_CHARACTERS])
        return text.lower() if self.lowers_case else text

    @cached_property
    def _library_tokenizer(self) -> Any:
        import tokenizers

        tokenizer = tokenizers.Tokenizer.from_str(self.tokenizer)
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.width, direction="left" if self.keeps_the_end else "right")
        return tokenizer
