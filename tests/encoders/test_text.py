"""Sentence encoders, against the library that their authors saved them with."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import transformers
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from ecoc_tune import InputError
from ecoc_tune.encoders.text import TextEncoder
from ecoc_tune.inputs.blocks import TOKENS
from ecoc_tune.inputs.sources.unlabelled import encoded_pieces
from ecoc_tune.learners.worker import FeatureWorker
from ecoc_tune.space.loading import load_space
from ecoc_tune.tasks.preparing import prepare_afresh
from tests.support import messages, write_encoder

FRAME = messages()
TEXTS = [*FRAME.text[:3], FRAME.text[3][:5], " ".join(FRAME.text[:12]), " ".join(FRAME.text[:30])]


@pytest.fixture(autouse=True)
def _in_float32(monkeypatch):
    monkeypatch.setattr("ecoc_tune.learners.worker.has_bfloat16", lambda device: False)


def saved(pooling="mean", extra=(), **keys):
    folder = write_encoder("plain")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=f"{folder}/tokenizer.json", pad_token="[UNK]")
    tokenizer.save_pretrained(folder)
    parts = [modules.Transformer(folder, max_seq_length=100), modules.Pooling(16, pooling), *extra]
    SentenceTransformer(modules=parts, device="cpu", **keys).save("encoder", create_model_card=False)


def embeddings(texts):
    found = prepare_afresh(load_space({"data": {"source": written(FRAME), "label": "kind", "encoder": "encoder"}}))
    input_format = found.manifest.input_format
    blocks, *_ = next(encoded_pieces(pd.DataFrame({"text": texts}), input_format))
    return FeatureWorker(*found.loaded_encoders(), input_format, 1, 0).features(blocks[TOKENS])


def written(frame):
    frame.to_csv("rows.csv", index=False)
    return "rows.csv"


@pytest.mark.parametrize(
    "keys",
    [
        *({"pooling": pooling} for pooling in ("mean", "cls", "max", "lasttoken")),
        {"prompts": {"query": FRAME.text[9] + " "}, "default_prompt_name": "query"},
    ],
)
def test_embeddings_are_those_of_sentence_transformers(keys, caplog):
    saved(**keys)
    expected = SentenceTransformer("encoder", device="cpu").encode(TEXTS, normalize_embeddings=True)
    np.testing.assert_allclose(embeddings(TEXTS), expected, atol=1e-5)
    assert "the encoder reads only 100 of its tokens" in caplog.text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"extra": [modules.Dense(16, 8)]}, "has a Dense module"),
        ({"pooling": "weightedmean"}, "pools by weightedmean"),
        ({"pooling": ["mean", "max"]}, "pools by mean and max"),
    ],
)
def test_what_is_not_reproduced_is_refused(keys, message):
    saved(**keys)
    with pytest.raises(InputError, match=message):
        embeddings(TEXTS)


def test_a_t5_model_and_a_checkpoint_that_lacks_weights_are_refused():
    write_encoder()
    weights = load_file("encoder/model.safetensors")
    save_file({name: value for name, value in weights.items() if "attention" not in name}, "encoder/model.safetensors")
    with pytest.raises(InputError, match="lacks weights that its model needs"):
        embeddings(TEXTS)
    Path("encoder/config.json").write_text(json.dumps(transformers.T5Config().to_dict()))
    with pytest.raises(InputError, match="is a t5 model"):
        embeddings(TEXTS)


def test_a_file_that_could_not_be_fetched_is_not_taken_as_absent(monkeypatch, tmp_path):
    saved("cls")
    repository = tmp_path / "hub/models--someone--encoder"
    snapshot = shutil.copytree("encoder", repository / "snapshots" / ("0" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert TextEncoder.read("someone/encoder")[0].pooling == "first"

    (snapshot / "1_Pooling/config.json").unlink()
    with pytest.raises(InputError, match="could not fetch"):
        TextEncoder.read("someone/encoder")
