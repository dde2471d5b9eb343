"""A sentence encoder, as sentence-transformers loads it.

A model keeps the tokenizer, the transformer and the pooling as its own, so that it predicts offline and as an ONNX
graph. An encoder with any other step is refused.
"""

import json
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self

from ecoc_tune.encoders.encoder import Encoder, LoadedEncoder
from ecoc_tune.encoders.hub import Weights, digest_of, model_folder
from ecoc_tune.encoders.transformers_models import loading, transformer_weights, transformer_with, without_code
from ecoc_tune.errors import InputError
from ecoc_tune.inputs.blocks import TOKENS, Slot
from ecoc_tune.inputs.input_format import InputFormat
from ecoc_tune.inputs.tokens import Tokenizer
from ecoc_tune.temporary import scratch_folder

if TYPE_CHECKING:
    from torch import nn

TEXT_FEATURES = "text features"
Pooling = Literal["mean", "first", "max", "last"]

_NEEDED_FILES = ("config.json", "model.safetensors", "tokenizer.json")
_OPTIONAL_FILES = (
    "modules.json",
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "tokenizer_config.json",
)
ENCODER_FILES = (*_NEEDED_FILES, *_OPTIONAL_FILES, "preprocessor_config.json")

# By sentence-transformers' names. Embeddings are scaled to a length of one, so dividing a sum by the square root of
# the count gives the same as the mean.
_POOLINGS: dict[str, Pooling] = {
    "mean": "mean",
    "mean_sqrt_len_tokens": "mean",
    "cls": "first",
    "max": "max",
    "lasttoken": "last",
}
_USUAL_SETTINGS = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_MOST_TOKENS = 512
# Beside bags of length one. Standardised, an embedding would be so long that it drowned them.
_EMBEDDING_LENGTH = 2.0


class TextEncoder(Encoder):
    """Its features are the embeddings of all the columns of text, side by side."""

    reads = TOKENS
    seconds_for_a_row = 0.003

    kind: str = "text"
    embedding_size: int
    columns: int = 1
    pooling: Pooling
    config: dict[str, Any]  # the transformers library's

    @classmethod
    def read(cls, name: str) -> tuple[Self, Tokenizer]:
        folder = model_folder(name, "data.encoder", _NEEDED_FILES, _OPTIONAL_FILES)
        model = _sentence_transformer(folder, name)
        transformer, pooling = model[0], model[1]
        config = _json(folder / "config.json")
        prompt = model.prompts.get(model.default_prompt_name) or ""
        modes = [pooling.pooling_mode] if isinstance(pooling.pooling_mode, str) else list(pooling.pooling_mode)
        if len(modes) > 1 or modes[0] not in _POOLINGS:
            _refuse(name, f"pools by {' and '.join(modes)}")
        if prompt and not pooling.include_prompt:
            _refuse(name, "leaves its prompt out of the pooling")
        if model.truncate_dim:
            _refuse(name, "shortens its embeddings")

        positions = config.get("max_position_embeddings") or _MOST_TOKENS
        if "roberta" in config["model_type"]:
            positions -= 2  # its positions start at 2
        tokenizer = Tokenizer(
            width=min(model.max_seq_length or positions, positions, _MOST_TOKENS),
            prompt=prompt,
            lowers_case=bool(transformer.do_lower_case),
            keeps_the_end=model.tokenizer.truncation_side == "left",
            tokenizer=(folder / "tokenizer.json").read_text(encoding="utf-8"),
        )
        encoder = cls(
            network=name,
            embedding_size=model.get_embedding_dimension(),
            pooling=_POOLINGS[modes[0]],
            config=without_code(config),
            weights_digest=digest_of(transformer_weights(folder, f"data.encoder: {name}")),
        )
        return encoder, tokenizer

    @property
    def name(self) -> str:
        return TEXT_FEATURES

    @property
    def tolerates_bfloat16(self) -> bool:
        return True

    def slots(self) -> list[Slot]:
        means = self.mean or [0.0] * (self.columns * self.embedding_size)
        return [Slot(mean, 1 / _EMBEDDING_LENGTH) for mean in means]

    def load(self, input_format: InputFormat) -> LoadedEncoder:
        folder = model_folder(self.network, "data.encoder", _NEEDED_FILES, _OPTIONAL_FILES)
        weights = transformer_weights(folder, f"data.encoder: {self.network}")
        if self.weights_digest not in (None, digest_of(weights)):
            raise InputError(f"data.encoder: the weights of {self.network} have changed since this run began.")
        return self._loaded(weights, self.columns * self.embedding_size)

    def module(self, input_format: InputFormat, weights: Weights) -> "nn.Sequential":
        from torch import nn

        from ecoc_tune.encoders.embedding import TextEmbedding

        assert input_format.tokenizer
        network = transformer_with(self.config, weights)
        return nn.Sequential(TextEmbedding(network, self.pooling, self.columns, input_format.tokenizer.width))

    def settings(self, input_format: InputFormat) -> object:
        return [self.pooling, self.columns, self.config]


def _sentence_transformer(folder: Path, name: str) -> Any:
    """The files that could make the library import or fetch other code are checked first."""
    from sentence_transformers import SentenceTransformer

    with loading(f"data.encoder: {name}"):
        _require_usual_modules(folder, name)
        config = _json(folder / "config.json")
        if config.get("is_encoder_decoder") or "t5" in config["model_type"]:
            _refuse(name, f"is a {config['model_type']} model, made of an encoder and a decoder")
        for key, value in _json(folder / "sentence_bert_config.json").items():
            if value and key not in ("max_seq_length", "do_lower_case") and value != _USUAL_SETTINGS.get(key):
                _refuse(name, f"sets {key}")
        with scratch_folder() as copy:
            for file in filter(lambda file: (folder / file).is_file(), ENCODER_FILES):
                (copy / file).parent.mkdir(exist_ok=True)
                shutil.copyfile(folder / file, copy / file)
            (copy / "config.json").write_text(json.dumps(without_code(config)))
            return SentenceTransformer(str(copy), device="cpu", local_files_only=True, trust_remote_code=False)


def _require_usual_modules(folder: Path, name: str) -> None:
    modules = _json(folder / "modules.json")
    for module in modules:
        package, _, kind = module["type"].rpartition(".")
        if package.partition(".")[0] != "sentence_transformers" or kind not in ("Transformer", "Pooling", "Normalize"):
            _refuse(name, f"has a {kind} module")
    if modules and [module["path"] for module in modules[:2]] != ["", "1_Pooling"]:
        _refuse(name, "keeps its modules in unusual folders")


def _refuse(name: str, peculiarity: str) -> NoReturn:
    raise InputError(
        f"data.encoder: {name} {peculiarity}, which ecoc-tune does not reproduce. Choose another encoder, "
        "or compute the embeddings with sentence-transformers and give them as a column of lists."
    )


def _json(file: Path) -> Any:
    return json.loads(file.read_bytes()) if file.exists() else {}
