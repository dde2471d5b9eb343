"""A job carries only the files that its search reads."""

import shutil
from pathlib import Path

import pytest

from ecoc_tune.cluster.shipping import Shipment
from ecoc_tune.space.loading import load_space
from tests.support import table, write_pictures


def sent(source, label=None):
    with Shipment(sends_files=True) as shipment:
        shipment.add_space(load_space({"data": {"source": source, "label": label}}))
    (files,) = shipment.folders.values()
    return {name.partition("/")[2] for name in files}


@pytest.mark.parametrize("is_zipped", [False, True])
def test_only_the_images_of_the_classes_are_sent(is_zipped):
    images = {file.relative_to("images").as_posix() for file in write_pictures(Path("images")).rglob("*.png")}
    for name in ("images/.env", "images/.git/a.png", "images/a/owners.xlsx", "images/passport.png", "away/pay.png"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("private")
    Path("images/.docs").symlink_to("../away")
    assert sent(shutil.make_archive("images", "zip", "images") if is_zipped else "images") == images


def test_only_the_parts_of_a_parquet_folder_are_sent():
    Path("parts").mkdir()
    table().to_parquet("parts/0.parquet")
    Path("parts/.env").write_text("private")
    Path("parts/_notes.txt").write_text("private")
    assert sent("parts", "kind") == {"0.parquet"}
