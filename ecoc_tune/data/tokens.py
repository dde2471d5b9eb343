"""A sentence encoder's description, and text as the token numbers that it takes."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel

from ecoc_tune.data.cells import Table
from ecoc_tune.data.columns.text import MOST_CHARACTERS
from ecoc_tune.data.locations import model_folder
from ecoc_tune.errors import InputError, first_line

ENCODER_FILES = (
    *("config.json", "model.safetensors", "tokenizer.json"),
    *("sentence_bert_config.json", "1_Pooling/config.json"),
)

_FEWEST_TOKENS, _MOST_TOKENS = 64, 512
_ROWS_AT_ONCE = 4096


class Encoder(BaseModel):
    """Each of `columns` is encoded as `width` token numbers, padded with -1, after all of the table's slots."""

    columns: list[str]
    width: int
    pooling: Literal["mean", "first"]
    config: dict[str, Any]  # the transformers library's
    tokenizer: str  # the tokenizers library's JSON

    @classmethod
    def fit(cls, name: str, table: Table, columns: list[str], train: np.ndarray) -> Self:
        if not columns:
            raise InputError("data.encoder needs a column of text, and there is none. Name one in data.columns.")
        folder = encoder_folder(name)
        try:
            config, pooling, limits = (
                _json(folder / file) for file in ("config.json", "1_Pooling/config.json", "sentence_bert_config.json")
            )
            most = limits.get("max_seq_length") or min(config.get("max_position_embeddings", 514) - 2, _MOST_TOKENS)
            whole = cls(
                columns=columns,
                width=most,
                pooling="first" if pooling.get("pooling_mode_cls_token") else "mean",
                config={key: value for key, value in config.items() if key not in ("_name_or_path", "auto_map")},
                tokenizer=(folder / "tokenizer.json").read_text(encoding="utf-8"),
            )
            longest = (
                (whole.encode(table[train[:: 1 + len(train) // _ROWS_AT_ONCE]]) >= 0)
                .reshape(-1, most)
                .sum(axis=1)
                .max()
            )
        except ImportError:
            raise InputError(
                "data.encoder needs transformers. Install ecoc-tune with its `pretrained` extra."
            ) from None
        except Exception as error:  # the tokenizers library raises nothing narrower
            raise InputError(f"data.encoder: {name} is not a sentence encoder ({first_line(error)}).") from None
        return cls.model_validate(whole.model_dump() | {"width": min(most, max(_FEWEST_TOKENS, 2 * int(longest)))})

    @property
    def outputs(self) -> int:
        """The numbers that all columns become."""
        return len(self.columns) * next(self.config[key] for key in ("hidden_size", "dim") if key in self.config)

    def encode(self, table: Table) -> np.ndarray:
        tokens = np.full((len(table), len(self.columns), self.width), -1, np.float32)
        for place, name in enumerate(self.columns):
            texts = [text[:MOST_CHARACTERS] for text in table.cells(name).texts]
            for start in range(0, len(texts), _ROWS_AT_ONCE):
                for row, found in enumerate(self._tokenizer.encode_batch(texts[start : start + _ROWS_AT_ONCE]), start):
                    tokens[row, place, : len(found)] = found.ids
        return tokens.reshape(len(table), -1)

    def token_counts(self, x: np.ndarray) -> np.ndarray:
        """Returns [m] the tokens in each encoded row."""
        return (x[:, -len(self.columns) * self.width :] >= 0).sum(axis=1)

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(self.tokenizer)
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.width)
        return tokenizer


def encoder_folder(name: str) -> Path:
    return model_folder(name, "data.encoder", ENCODER_FILES[:3], ENCODER_FILES[3:])


def _json(file: Path) -> dict[str, Any]:
    return json.loads(file.read_bytes()) if file.exists() else {}
