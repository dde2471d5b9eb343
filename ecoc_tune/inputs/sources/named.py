"""Data sets by name: the digits that scikit-learn ships, and the rest through torchvision."""

import contextlib
import gzip
import sys
from pathlib import Path
from typing import Any

import numpy as np

from ecoc_tune.errors import InputError, first_line

DEFAULT_DOWNLOAD_FOLDER = "~/.cache/ecoc-tune/data"
_IDX_FILES = (
    "train-images-idx3-ubyte.gz, train-labels-idx1-ubyte.gz, t10k-images-idx3-ubyte.gz and t10k-labels-idx1-ubyte.gz"
)
_FILES_AND_SUBFOLDER = {
    "mnist": (_IDX_FILES, "MNIST/raw"),
    "fashion_mnist": (_IDX_FILES, "FashionMNIST/raw"),
    "svhn": ("train_32x32.mat and test_32x32.mat", ""),
    "cifar10": ("cifar-10-python.tar.gz", ""),
    "cifar100": ("cifar-100-python.tar.gz", ""),
    "flowers102": ("102flowers.tgz, imagelabels.mat and setid.mat", "flowers-102"),
}


def read_named(name: str, download_folder: str | None) -> dict[str, tuple[Any, np.ndarray]]:
    """Inputs and labels of each part that the data set has."""
    if name == "digits":
        from sklearn.datasets import load_digits

        digits = load_digits()
        return {"train": (digits.images.astype(np.uint8), digits.target)}
    root = Path(download_folder or DEFAULT_DOWNLOAD_FOLDER).expanduser()
    parts = ["train", "validation", "test"] if name == "flowers102" else ["train", "test"]
    files, subfolder = _FILES_AND_SUBFOLDER[name]
    try:
        _unpack_idx_files(root / subfolder)
        with contextlib.redirect_stdout(sys.stderr):
            return {part: _read_part(name, root, part) for part in parts}
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"Could not download {name} ({first_line(error)}).\n"
            f"Put {files} in {root / subfolder}, or point data.download_folder at a copy."
        ) from None


def _unpack_idx_files(folder: Path) -> None:
    """torchvision takes unpacked files as they are, but not recompressed ones such as Debian's."""
    for packed in folder.glob("*-ubyte.gz"):
        if not packed.with_suffix("").exists():
            with contextlib.suppress(EOFError):  # a download that was cut short is fetched again
                packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))


def _read_part(name: str, root: Path, part: str) -> tuple[Any, np.ndarray]:
    from torchvision import datasets

    if name == "flowers102":
        # With `str` as the loader it yields paths, which are then decoded like any image folder.
        flowers = datasets.Flowers102(root, "val" if part == "validation" else part, download=True, loader=str)
        files, labels = zip(*(flowers[index] for index in range(len(flowers))), strict=True)
        return list(files), np.array(labels)
    if name == "svhn":
        svhn = datasets.SVHN(root, part, download=True)
        return svhn.data, svhn.labels
    reader = {
        "mnist": datasets.MNIST,
        "fashion_mnist": datasets.FashionMNIST,
        "cifar10": datasets.CIFAR10,
        "cifar100": datasets.CIFAR100,
    }[name]
    loaded = reader(root, train=part == "train", download=True)
    targets = np.asarray(loaded.targets)
    return loaded.data, targets if name == "mnist" else np.array(loaded.classes)[targets]
