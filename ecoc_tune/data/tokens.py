"""A sentence encoder's description, and text as the token numbers that it takes.

The files that sentence-transformers saves say how an encoder makes its embeddings. Whatever in them is not
reproduced here is refused.
"""

import json
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NoReturn, Self

import numpy as np
from pydantic import BaseModel

from ecoc_tune.data.cells import Table
from ecoc_tune.data.columns.bags import MANY_ROWS_CUT
from ecoc_tune.data.columns.text import MOST_CHARACTERS
from ecoc_tune.data.locations import model_folder
from ecoc_tune.data.markup import without_markup
from ecoc_tune.errors import InputError, first_line

Pooling = Literal["mean", "first", "max", "last"]

_NEEDED_FILES = ("config.json", "model.safetensors", "tokenizer.json")
_OPTIONAL_FILES = (
    "modules.json",
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "tokenizer_config.json",
)
ENCODER_FILES = _NEEDED_FILES + _OPTIONAL_FILES

# By the names that sentence-transformers has now and had before. Embeddings are scaled to a length of one, so
# dividing a sum by the square root of the count gives the same as the mean.
_POOLINGS: dict[str, Pooling] = {
    **dict.fromkeys(["mean", "mean_tokens", "mean_sqrt_len_tokens"], "mean"),
    **dict.fromkeys(["cls", "cls_token"], "first"),
    **dict.fromkeys(["max", "max_tokens"], "max"),
    "lasttoken": "last",
}
_USUAL_SETTINGS = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_MOST_TOKENS = 512
_ROWS_AT_ONCE = 4096


class Encoder(BaseModel):
    """Each of `columns` is encoded as `width` token numbers, padded with -1, after all of the table's slots."""

    columns: list[str]
    width: int
    pooling: Pooling
    prompt: str = ""  # goes before each text
    lowers_case: bool = False
    strips_markup: bool = True
    keeps_the_end: bool = False  # of a text that is too long
    config: dict[str, Any]  # the transformers library's
    tokenizer: str  # the tokenizers library's JSON

    @classmethod
    def read(cls, name: str, columns: list[str]) -> Self:
        if not columns:
            raise InputError("data.encoder needs a column of text, and there is none. Name one in data.columns.")
        folder = encoder_folder(name)
        try:
            encoder = cls._from_folder(folder, name, columns)
            encoder._tokenizer.encode("a")
        except InputError:
            raise
        except ImportError:
            raise InputError(
                "data.encoder needs transformers. Install ecoc-tune with its `pretrained` extra."
            ) from None
        except Exception as error:  # the tokenizers library raises nothing narrower
            raise InputError(f"data.encoder: {name} is not a sentence encoder ({first_line(error)}).") from None
        return encoder

    @classmethod
    def _from_folder(cls, folder: Path, name: str, columns: list[str]) -> Self:
        config = _json(folder / "config.json")
        transformer = _json(folder / "sentence_bert_config.json")
        tokenizer = _json(folder / "tokenizer_config.json")
        pooling = _json(folder / "1_Pooling/config.json")
        whole = _json(folder / "config_sentence_transformers.json")
        prompt = (whole.get("prompts") or {}).get(whole.get("default_prompt_name")) or ""

        _require_usual_modules(_json(folder / "modules.json"), name)
        if config.get("is_encoder_decoder") or "t5" in config["model_type"]:
            _refuse(name, f"is a {config['model_type']} model, made of an encoder and a decoder")
        if prompt and not pooling.get("include_prompt", True):
            _refuse(name, "leaves its prompt out of the pooling")
        if whole.get("truncate_dim"):
            _refuse(name, "shortens its embeddings")
        for key, value in transformer.items():
            if value and key not in ("max_seq_length", "do_lower_case") and value != _USUAL_SETTINGS.get(key):
                _refuse(name, f"sets {key}")

        positions = config.get("max_position_embeddings") or _MOST_TOKENS
        own_limit = transformer.get("max_seq_length") or tokenizer.get("model_max_length") or positions
        if own_limit >= positions and "roberta" in config["model_type"]:
            positions -= 2  # its positions start at 2
        return cls(
            columns=columns,
            width=int(min(own_limit, positions, _MOST_TOKENS)),
            pooling=_pooling(pooling, config, name),
            prompt=prompt,
            lowers_case=bool(transformer.get("do_lower_case")),
            keeps_the_end=tokenizer.get("truncation_side") == "left",
            config={key: value for key, value in config.items() if key not in ("_name_or_path", "auto_map")},
            tokenizer=(folder / "tokenizer.json").read_text(encoding="utf-8"),
        )

    @property
    def outputs(self) -> int:
        """The numbers that all columns become."""
        size = next(self.config[key] for key in ("hidden_size", "dim", "n_embd", "d_model") if key in self.config)
        return len(self.columns) * size

    def encode(self, table: Table) -> np.ndarray:
        """Returns [m, columns × width]."""
        tokens = np.full((len(table), len(self.columns), self.width), -1, np.float32)
        for index, name in enumerate(self.columns):
            for rows, cells in table.cells_by_type(name):
                tokens[rows, index], is_cut = self._tokens(cells.texts)
                if is_cut.mean() >= MANY_ROWS_CUT:
                    cells.warn_once("tokens", is_cut, f"is long, so the encoder reads only {self.width} of its tokens.")
        return tokens.reshape(len(table), -1)

    def token_counts(self, x: np.ndarray) -> np.ndarray:
        """Returns [m] the tokens in each encoded row."""
        return (x[:, -len(self.columns) * self.width :] >= 0).sum(axis=1)

    def _tokens(self, texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns [m, width] token numbers, and [m] which texts were cut."""
        tokens = np.full((len(texts), self.width), -1, np.float32)
        is_cut = np.zeros(len(texts), bool)
        for start in range(0, len(texts), _ROWS_AT_ONCE):
            prepared = [self._prepared(text) for text in texts[start : start + _ROWS_AT_ONCE]]
            for row, found in enumerate(self._tokenizer.encode_batch(prepared), start):
                tokens[row, : len(found)] = found.ids
                is_cut[row] = len(found) == self.width
        return tokens, is_cut

    def _prepared(self, text: str) -> str:
        if self.strips_markup:
            text = without_markup(text)
        text = self.prompt + (text[-MOST_CHARACTERS:] if self.keeps_the_end else text[:MOST_CHARACTERS])
        return text.lower() if self.lowers_case else text

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(self.tokenizer)
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.width, direction="left" if self.keeps_the_end else "right")
        return tokenizer


def encoder_folder(name: str) -> Path:
    return model_folder(name, "data.encoder", _NEEDED_FILES, _OPTIONAL_FILES)


def _require_usual_modules(modules: Any, name: str) -> None:
    kinds = [module["type"].rsplit(".", 1)[-1] for module in modules]
    if others := [kind for kind in kinds if kind not in ("Transformer", "Pooling", "Normalize")]:
        _refuse(name, f"has a {others[0]} module")
    if modules and [module["path"] for module in modules[:2]] != ["", "1_Pooling"]:
        _refuse(name, "keeps its modules in unusual folders")


def _pooling(settings: dict[str, Any], config: dict[str, Any], name: str) -> Pooling:
    if not settings:  # sentence-transformers' defaults for a plain transformer
        is_causal = "".join(config.get("architectures") or []).endswith("ForCausalLM") and config.get("is_causal", True)
        return "last" if is_causal else "mean"
    flagged = [
        key.removeprefix("pooling_mode_") for key in settings if key.startswith("pooling_mode_") and settings[key]
    ]
    modes = settings.get("pooling_mode") or flagged or "mean"
    modes = [modes] if isinstance(modes, str) else modes
    if len(modes) > 1 or modes[0] not in _POOLINGS:
        _refuse(name, f"pools by {' and '.join(modes)}")
    return _POOLINGS[modes[0]]


def _refuse(name: str, peculiarity: str) -> NoReturn:
    raise InputError(
        f"data.encoder: {name} {peculiarity}, which ecoc-tune does not reproduce. Choose another encoder, "
        "or compute the embeddings with sentence-transformers and give them as a column of lists."
    )


def _json(file: Path) -> Any:
    return json.loads(file.read_bytes()) if file.exists() else {}
