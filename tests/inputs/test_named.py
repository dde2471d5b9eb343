"""Small files in the published formats. Only torchvision's checksums are switched off."""

import gzip
import pickle
import struct
import urllib.error

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat
from torchvision import datasets

from ecoc_tune import InputError
from ecoc_tune.space.keys import Data
from tests.support import load_dataset, matrix, pictures


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    def refuse(*arguments, **keys):
        raise urllib.error.URLError("offline")

    monkeypatch.setattr("urllib.request.urlopen", refuse)
    monkeypatch.setattr(datasets.utils, "check_md5", lambda *arguments, **keys: True)


def write_idx(root, x, y):
    root.mkdir(parents=True)
    for part in ("train", "t10k"):
        images = struct.pack(">4I", 2051, len(x), 28, 28) + x.tobytes()
        (root / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (root / f"{part}-labels-idx1-ubyte.gz").write_bytes(
            gzip.compress(struct.pack(">2I", 2049, len(y)) + bytes(y.tolist()))
        )


def write_cifar(root, reader, x, y):
    folder = root / reader.base_folder
    folder.mkdir()
    rows = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
    for name, _ in reader.train_list + reader.test_list:
        (folder / name).write_bytes(pickle.dumps({"data": rows, "labels": y.tolist()}))
    (folder / reader.meta["filename"]).write_bytes(pickle.dumps({reader.meta["key"]: list("abcd")}))


def write_svhn(root, x, y):
    for part in ("train", "test"):
        savemat(root / f"{part}_32x32.mat", {"X": x.transpose(1, 2, 3, 0), "y": np.where(y == 0, 10, y)[:, None]})


def write_flowers(root, x, y):
    (root / "jpg").mkdir(parents=True)
    for index, image in enumerate(x, 1):
        Image.fromarray(image).save(root / "jpg" / f"image_{index:05}.jpg", quality=100, subsampling=0)
    ids = np.arange(1, len(x) + 1)
    savemat(root / "imagelabels.mat", {"labels": y + 1})
    savemat(root / "setid.mat", {"trnid": ids[:24], "valid": ids[24:36], "tstid": ids[36:]})


@pytest.mark.parametrize("name", ["mnist", "fashion_mnist", "svhn", "cifar10", "cifar100", "flowers102"])
def test_published_formats_are_read(name, tmp_path):
    x, y = pictures(side=28, channels=1) if "mnist" in name else pictures(side=32)
    {
        "mnist": lambda: write_idx(tmp_path / "MNIST/raw", x, y),
        "fashion_mnist": lambda: write_idx(tmp_path / "FashionMNIST/raw", x, y),
        "svhn": lambda: write_svhn(tmp_path, x, y),
        "cifar10": lambda: write_cifar(tmp_path, datasets.CIFAR10, x, y),
        "cifar100": lambda: write_cifar(tmp_path, datasets.CIFAR100, x, y),
        "flowers102": lambda: write_flowers(tmp_path / "flowers-102", x, y),
    }[name]()
    dataset = load_dataset(Data(source=name, download_folder=str(tmp_path)))
    assert np.abs(matrix(dataset)[:48].astype(int) - x).max() <= (5 if name == "flowers102" else 0)
    assert len(dataset.classes) == 4 == len(set(zip(dataset.splits.labels[:48], y, strict=True)))
    assert len(dataset.splits.test) == (12 if name == "flowers102" else 48)


def test_offline_the_error_says_which_files_go_where(tmp_path):
    with pytest.raises(InputError, match=r"Put train-images.*MNIST.raw"):
        load_dataset(Data(source="mnist", download_folder=str(tmp_path)))
