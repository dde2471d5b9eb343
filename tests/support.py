"""Tiny data, and ways to run the product as users do."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import requests
import torch
from PIL import Image

from ecoc_tune.inputs.checks import warn_of_doubts
from ecoc_tune.inputs.dataset import stored_dataset
from ecoc_tune.inputs.sources.labelled import read_parts
from ecoc_tune.inputs.sources.unlabelled import encoded_pieces
from ecoc_tune.learners.families import family_of
from ecoc_tune.learners.recipe import Assets, Problem
from ecoc_tune.space.training import RecipeKeys
from tests.in_process import make_dataset

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "ecoc_tune"]
WITH_SIMULATED_GPUS = [sys.executable, ROOT / "tests/cluster/simulated_gpus.py"]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
STARTED = []  # so that a test which fails leaves no search to slow the next
QUICK = {"network": "mlp", "options": {"hidden": [16]}, "epochs": 4, "batch_size": 32}


def blobs(classes=6, rows=40, features=5, noise=0.9, seed=0):
    rng = np.random.default_rng(seed)
    y = np.tile(np.arange(classes), rows)
    centres = np.random.default_rng(99).normal(size=(classes, features)) * 1.5
    return (centres[y] + noise * rng.normal(size=(len(y), features))).astype(np.float32), y


def table(classes=6, rows=40, seed=0, names=None):
    x, y = blobs(classes, rows, seed=seed)
    frame = pd.DataFrame(x.astype(float).round(2), columns=list("abcde"))
    return frame.assign(kind=np.array(names or [f"class {c}" for c in range(classes)])[y])


def messages(classes=4, rows=30, seed=0, alphabet="abcdefghijklmnop"):
    """Two words of each message belong to its class."""
    words = ["".join(letters) for letters in np.random.default_rng(99).choice(list(alphabet), (200, 5))]
    rng, y = np.random.default_rng(seed), np.tile(np.arange(classes), rows)
    chosen = [rng.permutation([*(4 * label + rng.choice(4, 2)), *rng.integers(100, 200, 5)]) for label in y]
    return pd.DataFrame({"text": [" ".join(words[word] for word in row) for row in chosen], "kind": y})


def write_encoder(folder="encoder"):
    """A tiny, untrained sentence encoder, with a token for each word of `messages`."""
    import tokenizers
    import torch
    import transformers

    words = ["[UNK]", *sorted({word for text in messages(8, 100).text for word in text.split()})]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: at for at, w in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **sizes)).save_pretrained(folder)
    tokenizer.save(f"{folder}/tokenizer.json")
    return folder


def pictures(classes=4, rows=12, side=16, channels=3, seed=0):
    """Each class is a bright band at its own height."""
    rng = np.random.default_rng(seed)
    y = np.tile(np.arange(classes), rows)
    x = rng.integers(0, 90, (len(y), side, side, channels), dtype=np.uint8)
    band = side // classes
    for image, label in zip(x, y, strict=True):
        image[label * band : (label + 1) * band] += 160
    return x, y


def write_pictures(folder, names="abc", rows=8, seed=0):
    x, y = pictures(len(names), rows, seed=seed)
    for index, (image, label) in enumerate(zip(x, y, strict=True)):
        (folder / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / names[label] / f"{index:03}.png")
    return folder


def write_products(rows=30, seed=0, name="rows.csv"):
    """The photo tells one half of the class, and the price the other. Returns the table's path."""
    x, shapes = pictures(2, 2 * rows, seed=seed)
    rng = np.random.default_rng(seed)
    is_expensive = np.arange(len(x)) // 2 % 2
    Path("shop/photos").mkdir(parents=True, exist_ok=True)
    files = [f"photos/{rng.bytes(6).hex()}.png" for _ in x]
    for image, file in zip(x, files, strict=True):
        Image.fromarray(image).save(f"shop/{file}")
    prices = (10 + 20 * is_expensive + rng.normal(size=len(x))).round(2)
    kinds = np.array(["hat", "shoe", "expensive hat", "expensive shoe"])[shapes + 2 * is_expensive]
    pd.DataFrame({"photo": files, "price": prices, "kind": kinds}).to_csv(f"shop/{name}", index=False)
    return f"shop/{name}"


def load_dataset(spec, given=None, stored=None):
    with read_parts(spec, given) as parts:
        dataset = stored_dataset(parts, spec, stored) if stored else make_dataset(parts, spec)
    warn_of_doubts(dataset, parts)
    return dataset


def matrix(dataset):
    return dataset.blocks.side_by_side()


def assert_read_alike(first, second):
    np.testing.assert_array_equal(matrix(first), matrix(second))
    np.testing.assert_array_equal(first.splits.labels, second.splits.labels)
    assert first.classes == second.classes


def encoded_matrix(*arguments):
    return np.concatenate([blocks.side_by_side() for blocks, *_ in encoded_pieces(*arguments)])


def recipe_for(dataset, training, image_size=None, functions=None):
    problem = Problem(dataset.layouts, len(dataset.splits.train), len(dataset.classes), image_size)
    keys = RecipeKeys(**training)
    return family_of(keys.network, keys.freeze or 0).complete(keys, problem, Assets(functions or {}))


def quick_space(**keys):
    """One recipe, one split and no refit, unless `keys` ask for more."""
    data = {"folds": 1} | keys.pop("data", {})
    return {"training": QUICK, "space": {"n": [3, 6], "learners": [4, 6]}, "data": data, "refit": False} | keys


def studies(run="run"):
    import optuna

    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(f"{run}/optuna.journal"))
    return [optuna.load_study(study_name=name, storage=storage) for name in optuna.get_all_study_names(storage)]


def write_space(folder, **keys):
    """A search space beside its tables."""
    folder.mkdir(parents=True, exist_ok=True)
    table().to_csv(folder / "train.csv", index=False)
    table(rows=15, seed=1).to_csv(folder / "test.csv", index=False)
    data = {"source": "train.csv", "test": "test.csv", "label": "kind"}
    (folder / "space.yaml").write_text(json.dumps(quick_space(data=keys.pop("data", data)) | keys))
    return folder / "space.yaml"


def cli(*arguments, status=0, cwd=None, env=None):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        cwd=cwd,
        env=os.environ | (env or {}),
        timeout=400,
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def answers(url):
    try:
        return requests.get(url, timeout=5).ok
    except requests.RequestException:
        return False


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
    return found


def banked(run_folder):
    return {
        file.relative_to(run_folder): file.stat().st_mtime_ns for file in Path(run_folder).glob("bank/*/*.outputs.*s")
    }


def scores(run):
    return run.candidates[["n", "learners", "accuracy", "base_accuracy", "diversity"]].values.tolist()


def write_gated_space(folder, **keys):
    """A space whose network, in a module beside it, waits at the gate `folder/gate` while that file exists.

    So a test can act while trials are certainly running. Each worker leaves its process id and GPU in `folder`.
    """
    training = {"network": "gated:net", "options": {"folder": str(folder.absolute())}, "epochs": 3, "batch_size": 32}
    space = write_space(folder, **{"training": training} | keys)
    (folder / "gated_layers.py").write_text(
        "from torch import nn\n\ndef linear(*sizes):\n    return nn.Sequential(nn.Flatten(), nn.Linear(*sizes))\n"
    )
    (folder / "gated.py").write_text(_GATED)
    return space


_GATED = """
import math, os, sys, time
from pathlib import Path
from gated_layers import linear

def net(input_shape, n_outputs, folder):
    if "default_worker" in sys.argv[0]:
        folder = Path(folder)
        (folder / f"worker-{os.getpid()}").write_text(os.environ.get("CUDA_VISIBLE_DEVICES", "all"))
        while (folder / "gate").exists():
            time.sleep(0.05)
        if (folder / "slow").exists():
            time.sleep(0.15)
        if (folder / "out-of-memory").exists():
            (folder / "out-of-memory").unlink()
            bytearray(2**50)
    return linear(math.prod(input_shape), n_outputs)
"""


def workers_seen(folder):
    return {int(file.name.split("-")[1]): file.read_text() for file in folder.glob("worker-*")}


def start(*arguments, env=None, command=COMMAND):
    process = subprocess.Popen(
        [*command, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | (env or {}),
    )
    STARTED.append(process)
    return process


def finish(process, status=0):
    out, err = process.communicate(timeout=300)
    assert process.returncode == status, out + err
    assert "Traceback" not in err, out + err
    return out + err


def pause_midway(folder, run, learners):
    """Lets a gated search bank some more learners, then closes its gate."""
    before = len(banked(run))
    (folder / "slow").touch()
    (folder / "gate").unlink(missing_ok=True)
    wait_for(lambda: len(banked(run)) >= before + learners)
    (folder / "gate").touch()
    (folder / "slow").unlink()


def write_timm(name, **config):
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=2)
    Path("net").mkdir()
    Path("net/config.json").write_text(
        json.dumps({"architecture": name, "pretrained_cfg": model.pretrained_cfg | config})
    )
    save_file(model.state_dict(), "net/model.safetensors")
    return model.eval()
