"""The sets of photos and text as files, which the product and its peers both read."""

import shutil
import zipfile

import numpy as np
import pandas as pd
from PIL import Image

PHOTOS = ["flowers102", "gtsrb", "omniglot242", "cifar100-18k"]
PARTS = ("train", "test")


def unpacked(places, name):
    """Returns the folder in which a set lies as files, with `train` and `test` as class folders or tables."""
    if (places.data / "text" / name).exists():
        return places.data / "text" / name
    if name.endswith("-50"):
        return _copied_into_a_folder(places, name)
    folder = places.out / "photos" / name
    if not folder.exists() and name == "cifar100-18k":
        arrays = np.load(places.data / f"{name}.npz")
        for part in PARTS:
            for index, (pixels, label) in enumerate(zip(arrays[f"x_{part}"], arrays[f"y_{part}"], strict=True)):
                (folder / part / f"c{label}").mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(folder / part / f"c{label}" / f"{index}.png")
    elif not folder.exists():
        archive = f"{name}-folders.zip" if name == "omniglot242" else f"photos/{name}.zip"
        zipfile.ZipFile(places.data / archive).extractall(folder.parent)
    return folder


def _copied_into_a_folder(places, name):
    folder = places.out / name
    folder.mkdir(exist_ok=True)
    data = places.source(name)
    for part, file in zip(PARTS, (data["source"], data["test"]), strict=True):
        shutil.copyfile(file, folder / f"{part}.csv")
    return folder


def as_table(folder, part):
    if (folder / part).is_dir():
        files = sorted((folder / part).glob("*/*"))
        return pd.DataFrame({"image": map(str, files), "label": [file.parent.name for file in files]})
    table = pd.read_csv(folder / f"{part}.csv", dtype=str, keep_default_na=False)
    if "image" in table:
        table["image"] = [str(folder / file) for file in table.image]
    return table.rename(columns={"articleType": "label"})
