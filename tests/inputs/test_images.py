import os
import re
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from ecoc_tune import InputError
from ecoc_tune.inputs.blocks import PIXELS
from ecoc_tune.inputs.images import Fitting, choose_shape, decode_images
from ecoc_tune.inputs.sources.unlabelled import encoded_pieces
from ecoc_tune.space.keys import Data
from tests.support import encoded_matrix, load_dataset, matrix, pictures, write_pictures


def load(folder, **keys):
    return load_dataset(Data(source=str(folder), **keys))


def test_clutter_is_skipped_at_every_depth(tmp_path, caplog):
    root = write_pictures(tmp_path / "images")
    for place in (root, root / "a", root / "a" / "nested"):
        for name in (".ipynb_checkpoints/x.png", "__MACOSX/x.png", ".DS_Store", "._a.jpg", "Thumbs.db"):
            (place / name).parent.mkdir(parents=True, exist_ok=True)
            (place / name).write_bytes(b"not an image")
    Image.new("RGB", (16, 16)).save(root / "a" / "nested" / "A.JPG")
    dataset = load(root)
    assert dataset.classes == ["a", "b", "c"]
    assert len(matrix(dataset)) == 25
    assert matrix(dataset).dtype == np.uint8
    assert caplog.text == ""


def test_parts_are_matched_by_class_name(tmp_path, caplog):
    root = tmp_path / "images"
    write_pictures(root / "Train")
    write_pictures(root / "val", rows=2, seed=1)
    write_pictures(root / "test", "ac", rows=2, seed=2)
    splits = load(root).splits
    assert (len(splits.train), len(splits.validation), splits.labels[splits.test].tolist()) == (24, 6, [0, 0, 2, 2])
    assert "no test rows: 'b'" in caplog.text
    write_pictures(root / "test", "d")
    with pytest.raises(InputError, match="training part lacks: 'd'"):
        load(root)


def test_a_class_may_be_called_train(tmp_path):
    assert load(write_pictures(tmp_path / "vehicles", ["bus", "car", "train"])).classes == ["bus", "car", "train"]


def test_a_zip_file_and_a_wrapping_folder_give_the_same_data(tmp_path):
    root = write_pictures(tmp_path / "unpacked" / "images")
    archive = shutil.make_archive("images", "zip", root.parent)
    assert load(archive).fingerprint == load(root.parent).fingerprint == load(root).fingerprint


def test_all_unreadable_files_are_listed(tmp_path):
    root = write_pictures(tmp_path / "images")
    Image.open(root / "a" / "000.png").resize((300, 300)).save(root / "b" / "cut.jpg")
    (root / "b" / "cut.jpg").write_bytes((content := (root / "b" / "cut.jpg").read_bytes())[: len(content) // 2])
    (root / "c" / "empty.png").touch()
    with pytest.raises(InputError, match=r"2 unreadable.*cut\.jpg.*empty\.png"):
        load(root)


def test_every_mode_reads_as_it_looks():
    grey = np.tile(np.array([0, 100, 200, 255], np.uint8).repeat(4), (8, 1))
    see_through = np.dstack([np.where(grey == 255, 0, grey)] * 3 + [np.where(grey == 255, 0, 255)]).astype(np.uint8)
    sideways = Image.Exif()
    sideways[0x0112] = 6
    Image.fromarray(grey).save("grey.png")
    Image.fromarray(grey).convert("RGB").quantize(4).save("palette.png")
    Image.fromarray(see_through).save("alpha.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save("deep.png")
    Image.fromarray(np.rot90(grey)).save("turned.jpg", exif=sideways, quality=100)
    Image.fromarray(grey).convert("CMYK").save("print.tif")
    files = ["grey.png", "palette.png", "alpha.png", "deep.png", "turned.jpg", "print.tif"]
    for name, pixels in zip(files, decode_images(files, (8, 16, 3), Fitting()), strict=True):
        assert np.abs(pixels.astype(int) - grey[..., None]).max() <= 2, name


def test_mixed_sizes_read_alike_in_training_and_prediction(tmp_path):
    root = write_pictures(tmp_path / "images")
    Image.open(root / "a" / "000.png").resize((90, 40)).save(root / "a" / "000.png")
    dataset = load(root, image_size=12)
    blocks, files, *_ = next(encoded_pieces(root, dataset.input_format))
    x = blocks[PIXELS]
    assert x.shape == (24, 12, 12, 3)
    assert (x == matrix(dataset)).all()
    assert files["file"][0] == str(root / "a" / "000.png")


def test_a_folder_without_classes_is_explained(tmp_path):
    with pytest.raises(InputError, match="one folder of images or of"):
        load(write_pictures(tmp_path / "images") / "a")


@pytest.mark.parametrize(("dtype", "peak"), [("float32", 1), ("float32", 4000), ("int32", 10**6)])
def test_pixels_of_an_unknown_range_are_named(dtype, peak):
    Image.fromarray(np.linspace(0, peak, 16).reshape(4, 4).astype(dtype)).save("deep.tif")
    with pytest.raises(InputError, match=re.escape(f"pixels from 0 to {peak:g}")):
        decode_images(["deep.tif"], (4, 4, 1), Fitting())


def write_classes(folder, image_of, suffix="png"):
    for index, (image, label) in enumerate(zip(*pictures(channels=1), strict=True)):
        Path(folder, str(label)).mkdir(parents=True, exist_ok=True)
        image_of(image[..., 0]).save(f"{folder}/{label}/{index}.{suffix}")
    return Path(folder)


def as_icon(grey):
    def icon(pixels):
        return Image.fromarray(np.dstack([np.full_like(pixels, grey), pixels]))

    return icon


@pytest.mark.parametrize(
    "image_of", [lambda pixels: Image.fromarray(pixels.astype(np.uint16) * 4), as_icon(255), as_icon(0)]
)
def test_dim_images_and_shapes_on_a_transparent_ground_keep_their_content(image_of):
    dataset = load(write_classes("images", image_of))
    assert np.ptp(matrix(dataset)) > 200
    np.testing.assert_array_equal(encoded_matrix("images", dataset.input_format), matrix(dataset))


def test_an_image_that_cannot_be_read_whole_is_named():
    root = write_classes("images", Image.fromarray)
    page = Image.new("L", (16, 16))
    page.save(root / "0/scan.tif", save_all=True, append_images=[page])
    with pytest.raises(InputError, match=r"scan\.tif has several pages"):
        load(root)
    (root / "0/scan.tif").rename(root / "0/scan.dcm")
    with pytest.raises(InputError, match=r"cannot be read, such as .*scan\.dcm"):
        load(root)


def test_heic_is_a_format_that_is_read():
    root = write_classes("images", Image.fromarray)
    (root / "0/0.png").rename(root / "0/0.HEIC")
    assert load(root).blocks.rows == 48
    assert Image.registered_extensions()[".heic"] == "HEIF"


def test_folders_are_read_by_what_they_are_and_the_rest_is_named(caplog):
    for folder in ("data/training_set", "data/Validation Data", "data/training_set/0/masks"):
        write_classes(folder, Image.fromarray)
    shutil.copytree("data/Validation Data/1", "data/test")
    dataset = load(Path("data"))
    assert (dataset.classes, dataset.blocks.rows) == (list("0123"), 96)
    assert "data/test is left out" in caplog.text.replace(os.sep, "/")
    assert "folders of masks" in caplog.text

    for folder in ("vehicles/bus", "vehicles/train", "folds/fold1", "folds/fold2"):
        write_classes(folder, Image.fromarray)
    assert load(Path("vehicles")).classes == ["bus", "train"]
    with pytest.raises(InputError, match=r"two ways.*'fold1'.*'0'"):
        load(Path("folds"))


def test_a_zip_files_names_are_utf_8_even_without_the_flag():
    root = write_classes("images", Image.fromarray)
    archive = Path(shutil.make_archive("images", "zip", (root / "0").rename(root / "cafXX").parent))
    archive.write_bytes(archive.read_bytes().replace(b"cafXX", "café".encode()))
    assert "café" in load(archive).classes
    archive.write_bytes(archive.read_bytes().replace("café".encode(), "caféx".encode("cp1252")))
    with pytest.raises(InputError, match="name is not UTF-8"):
        load(archive)


def test_one_image_as_an_array_is_not_taken_for_many():
    x, y = pictures()
    with pytest.raises(InputError, match="looks like one image"):
        encoded_matrix(x[0], load_dataset(Data(), (x, y)).input_format)


def test_fractions_are_refused_where_training_had_0_to_255():
    x, y = pictures()
    dataset = load_dataset(Data(), (x.astype(np.float32), y))
    with pytest.raises(InputError, match="Scale them alike"):
        next(encoded_pieces(x / 255, dataset.input_format))


@pytest.mark.parametrize("suffix", ["tif", "png", "webp", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_orientation_is_applied_once(suffix, orientation):
    stored = Image.fromarray(np.kron([[0, 80], [160, 240]], np.ones((8, 16))).astype(np.uint8)).convert("RGB")
    exif = stored.getexif()
    exif[ExifTags.Base.Orientation] = orientation
    stored.save(f"a.{suffix}", exif=exif.tobytes(), lossless=True, **({} if suffix == "tif" else {"quality": 100}))
    shown = np.asarray(ImageOps.exif_transpose(stored))

    shape = choose_shape([f"a.{suffix}"], None, Fitting())
    assert shape == shown.shape
    assert np.abs(decode_images([f"a.{suffix}"], shape, Fitting())[0].astype(int) - shown).max() < 10


@pytest.mark.parametrize(
    ("tags", "shape"),
    [
        ([(0x112, 2, 2, b"6\0\0\0")], (8, 16, 3)),  # the orientation as text
        ([(0x112, 3, 1, b"\6\0\0\0"), (0x11A, 2, 3, b"72\0\0")], (16, 8, 3)),  # the resolution as text
    ],
)
def test_an_exif_tag_of_the_wrong_type_does_no_harm(tags, shape):
    entries = b"".join(struct.pack("<HHI4s", *tag) for tag in tags)
    exif = b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(tags)) + entries + bytes(4)
    Image.new("RGB", (16, 8), "red").save("a.jpg", exif=exif)
    assert choose_shape(["a.jpg"], None, Fitting()) == shape
    assert decode_images(["a.jpg"], shape, Fitting())[0, 0, 0, 0] > 250
