"""Image files, read as they look in a viewer."""

import functools
import io
import math
import os
import struct
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import ExifTags, Image, ImageOps
from pydantic import BaseModel

from ecoc_tune.errors import InputError, some_of
from ecoc_tune.inputs.blocks import short_digest
from ecoc_tune.inputs.limits import require_room
from ecoc_tune.inputs.locations import read_bytes
from ecoc_tune.notes import note
from ecoc_tune.space.loading import is_remote


class Fitting(BaseModel):
    """How an image file becomes pixels of the stored size."""

    crops: bool = False  # to the middle, in place of stretching
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    ground: int = 255  # the grey that transparent pixels lie on
    white: int = 65_535  # the 16-bit value that becomes 255


@dataclass(frozen=True)
class ImageBytes:
    """An image file's content. One without a file comes from a request."""

    content: bytes
    file: str | None = None

    def __str__(self) -> str:
        return self.file or "the image"


class UnreadableImagesError(InputError):
    def __init__(self, files: list[str]) -> None:
        super().__init__(files)
        self.files = files

    def __str__(self) -> str:
        return f"Mend or remove {len(self.files)} unreadable images: {some_of(self.files, len(self.files))}."


Picture = str | Image.Image | ImageBytes  # a string is a file's path or address
NO_PICTURE = ""  # where a row of a table has none. It is black.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".heic", ".heif", ".jp2"),
    *(".ppm", ".pgm", ".pbm"),
)
DEFAULT_LONGEST_SIDE = 64
_FORMATS_OF_REQUESTS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "HEIF")  # some others run programs
_CLUTTER = ("__macosx", "__pycache__", "thumbs.db", "desktop.ini")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_UNREADABLE = (OSError, SyntaxError, ValueError, Image.DecompressionBombError)
_SAMPLE = 1000
_NEARLY_WHITE = 225
# A few kilobytes could otherwise take a gigabyte. The decoders of WebP and TIFF hold several copies.
_MOST_PIXELS_OF_A_REQUEST = {"WEBP": 25_000_000, "HEIF": 25_000_000, "TIFF": 25_000_000}
_MOST_PIXELS_OF_OTHER_REQUESTS = 50_000_000
_LONGEST_SIDE_OF_A_REQUEST = 65_535
_PIXELS_IN_A_STRIP = 1 << 20
# By EXIF's numbers for an orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS_TURNS = [_TURNS[orientation] for orientation in (5, 6, 7, 8)]
_CHUNK = 64
_THREADS_FOR_A_NETWORK = 16


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def visible_entries(folder: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted((entry for entry in entries if not is_clutter(entry.name)), key=lambda entry: entry.name)


def files_below(folder: str | Path) -> Iterator[str]:
    for entry in visible_entries(folder):
        yield from files_below(entry.path) if entry.is_dir() else [entry.path]


def image_files(folder: str | Path) -> list[str]:
    """Returns the images at any depth below it."""
    files = list(files_below(folder))
    warn_of_other_files([file for file in files if not is_image(file)])
    return list(filter(is_image, files))


def warn_of_other_files(files: list[str]) -> None:
    if files:
        note(f"Skipped {len(files):,} files that are not of a known image type: {some_of(files, 3)}.")


def is_image(file: str) -> bool:
    return file.lower().endswith(IMAGE_SUFFIXES)


def choose_shape(pictures: Sequence[Picture], side: int | None, fitting: Fitting) -> tuple[int, int, int]:
    """The size to keep images at: their usual one, but no larger than the network will see."""
    sizes = []
    channels = 1
    for picture in pictures[:: max(1, len(pictures) // _SAMPLE)]:
        with suppress(*_UNREADABLE), _opened(picture) as image:  # decode_images names unreadable files
            is_sideways = _turn_of(image) in _SIDEWAYS_TURNS and image.format != "TIFF"  # a TIFF's size is as shown
            sizes.append(image.size if is_sideways else image.size[::-1])
            if image.mode not in _GREY_MODES:
                channels = 3
    usual = np.median(sizes or [(1, 1)], axis=0)
    usual = np.full(2, usual.min()) if fitting.crops else usual
    kept = np.minimum(usual, side) if side else usual * min(1, DEFAULT_LONGEST_SIDE / usual.max())
    height, width = (max(1, round(length)) for length in kept)
    return height, width, channels


def preview_of(picture: Picture, longest_side: int, fitting: Fitting) -> np.ndarray:
    """Returns uint8 [height, width, channels] of the whole picture, in its own proportions and never enlarged."""
    whole = fitting.model_copy(update={"crops": False})
    height, width, channels = choose_shape([picture], sys.maxsize, whole)
    scale = min(longest_side / max(height, width), 1)
    return decode_images([picture], (max(round(scale * height), 1), max(round(scale * width), 1), channels), whole, 1)[
        0
    ]


def fitted_to_content(pictures: Sequence[Picture], fitting: Fitting) -> Fitting:
    """Returns it with a ground and a range on which the content of these pictures can be seen."""
    peak = 0.0
    greys = []  # of the visible pixels of each transparent image
    for picture in pictures[:: max(1, len(pictures) // _SAMPLE)]:
        with suppress(*_UNREADABLE), _opened(picture) as image:
            if image.mode.startswith("I"):
                peak = max(peak, _checked_peak(image, picture))
            elif image.has_transparency_data:
                image.thumbnail((64, 64))
                grey, opacity = np.asarray(image.convert("RGBA").convert("LA"), float).reshape(-1, 2).T
                if opacity.any() and opacity.min() < 128:
                    greys.append(np.average(grey, weights=opacity))

    ground = 255
    if np.mean(np.array(greys or [0]) > _NEARLY_WHITE) > 0.05:
        ground = 0 if min(greys) > 255 - _NEARLY_WHITE else 128
    white = max(2 ** math.ceil(math.log2(peak + 1)) - 1, 255) if peak else fitting.white
    return fitting.model_copy(update={"ground": ground, "white": white})


def decode_images(
    pictures: Sequence[Picture], shape: tuple[int, int, int], fitting: Fitting, threads: int | None = None
) -> np.ndarray:
    """Returns uint8 [m, height, width, channels]. One error lists all the files that cannot be read."""
    require_room(len(pictures) * int(np.prod(shape)), f"{len(pictures):,} images of {shape[0]}×{shape[1]}")
    pixels = np.empty((len(pictures), *shape), np.uint8)

    def decode_from(start: int) -> list[str]:
        unreadable = []
        for index in range(start, min(start + _CHUNK, len(pictures))):
            try:
                pixels[index] = _decode(pictures[index], shape, fitting)
            except InputError:
                raise
            except Image.DecompressionBombError:
                limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
                raise InputError(f"{pictures[index]} has more than the limit of {limit:,} pixels. Shrink it.") from None
            except _UNREADABLE:
                unreadable.append(str(pictures[index]))
        return unreadable

    import joblib  # slow to import, and a model of tables has no use for it

    if threads is None:
        is_waiting = bool(pictures) and is_remote(str(pictures[0]))
        threads = max(joblib.cpu_count(), _THREADS_FOR_A_NETWORK if is_waiting else 1)
    with ThreadPoolExecutor(threads) as pool:
        broken = [file for found in pool.map(decode_from, range(0, len(pictures), _CHUNK)) for file in found]
    if broken:
        raise UnreadableImagesError(broken)
    return pixels


def content_digests(pictures: Sequence[Picture]) -> tuple[np.ndarray, np.ndarray]:
    """Returns [m] a digest of each picture's content, and [m] its size in bytes."""

    def digest_and_size(picture: Picture) -> tuple[int, int]:
        content = content_of(picture)
        return short_digest(content), len(content)

    def of_chunk(start: int) -> list[tuple[int, int]]:
        return [digest_and_size(picture) for picture in pictures[start : start + _CHUNK]]

    with ThreadPoolExecutor(_THREADS_FOR_A_NETWORK) as pool:
        pairs = [pair for chunk in pool.map(of_chunk, range(0, len(pictures), _CHUNK)) for pair in chunk]
    digests, sizes = np.array(pairs, "<u8").reshape(-1, 2).T.copy()
    return digests, sizes


def content_of(picture: Picture) -> bytes:
    """A file that cannot be read gives no bytes, and so is named among those that cannot be decoded."""
    if isinstance(picture, Image.Image):
        return f"{picture.mode} {picture.size}".encode() + picture.tobytes()
    if isinstance(picture, ImageBytes):
        return picture.content
    try:
        return read_bytes(picture) if picture else b""
    except (FileNotFoundError, PermissionError):
        return b""


def _opened(picture: Picture) -> AbstractContextManager[Image.Image]:
    _register_heic()
    if isinstance(picture, ImageBytes):
        return Image.open(io.BytesIO(picture.content), formats=None if picture.file else _FORMATS_OF_REQUESTS)
    if isinstance(picture, str) and is_remote(picture):
        return Image.open(io.BytesIO(read_bytes(picture)))
    return Image.open(picture) if isinstance(picture, str) else nullcontext(picture.copy())


@functools.cache
def _register_heic() -> None:
    import pi_heif

    pi_heif.register_heif_opener()


def _has_several_pages(tiff: Any) -> bool:
    """A second image that is marked as a smaller version of the first, as a thumbnail is, is no page."""
    tiff.seek(1)
    is_reduced = tiff.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 1
    tiff.seek(0)
    return not is_reduced


def _decode(picture: Picture, shape: tuple[int, int, int], fitting: Fitting) -> np.ndarray:
    if picture in (NO_PICTURE, ImageBytes(b"", NO_PICTURE)):
        return np.zeros(shape, np.uint8)
    height, width, channels = shape
    with _opened(picture) as image:
        if isinstance(picture, ImageBytes) and not picture.file:
            _require_size_of_a_request(image)
        if image.format == "TIFF" and getattr(image, "n_frames", 1) > 1 and _has_several_pages(image):
            raise InputError(f"{picture} has several pages. Save the one that is meant as a file of its own.")
        image.draft(None, (2 * max(shape), 2 * max(shape)))  # a large JPEG decodes faster at a smaller scale
        image.load()
        turn = _turn_of(image)  # only now, because Pillow turns a TIFF itself as it loads
        if image.mode == "F" or image.mode.startswith("I"):
            _checked_peak(image, picture)
        shown = _as_shown(image, "L" if channels == 1 else "RGB", fitting)
    del image  # a large one should be gone before the turn makes another copy
    if turn is not None:
        shown = shown.transpose(turn)
    method = Image.Resampling[fitting.interpolation.upper()]
    size = (width, height)
    resized = ImageOps.fit(shown, size, method) if fitting.crops else shown.resize(size, method)
    return np.asarray(resized).reshape(shape)


def _turn_of(image: Image.Image) -> Image.Transpose | None:
    """Returns the turn that the EXIF data ask for. As in a viewer, faulty data ask for none.

    Pillow's `exif_transpose` also writes the other tags back, and fails on any of a wrong type.
    """
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, TypeError, ValueError, struct.error):
        return None


def _as_shown(image: Image.Image, mode: str, fitting: Fitting) -> Image.Image:
    """Returns it with 8 bits and on its ground. It goes strip by strip, since each step makes a copy."""
    if image.mode == mode and not image.has_transparency_data:
        return image
    shown = Image.new(mode, image.size)
    for top, strip in _strips(image):
        if strip.mode.startswith("I"):  # Pillow's own conversion clips 16 bits instead of scaling them
            strip = Image.fromarray(
                np.rint(np.clip(np.asarray(strip) / (fitting.white / 255), 0, 255)).astype(np.uint8)
            )
        if strip.has_transparency_data:
            strip = Image.alpha_composite(Image.new("RGBA", strip.size, (fitting.ground,) * 3), strip.convert("RGBA"))
        shown.paste(strip.convert(mode), (0, top))
    return shown


def _strips(image: Image.Image) -> Iterator[tuple[int, Image.Image]]:
    rows = max(1, _PIXELS_IN_A_STRIP // image.width)
    for top in range(0, image.height, rows):
        yield top, image.crop((0, top, image.width, min(top + rows, image.height)))


def _require_size_of_a_request(image: Image.Image) -> None:
    most_pixels = _MOST_PIXELS_OF_A_REQUEST.get(str(image.format), _MOST_PIXELS_OF_OTHER_REQUESTS)
    if image.width * image.height > most_pixels or max(image.size) > _LONGEST_SIDE_OF_A_REQUEST:
        raise InputError(
            f"The image has {image.width:,} × {image.height:,} pixels. The limit for {image.format} is "
            f"{most_pixels:,} in all, and {_LONGEST_SIDE_OF_A_REQUEST:,} on a side. Shrink it."
        )


def _checked_peak(image: Image.Image, picture: Picture) -> float:
    """Returns the highest value of deep pixels. It refuses those that say nothing of which value is white."""
    extremes = [(pixels.min(), pixels.max()) for pixels in (np.asarray(strip) for _, strip in _strips(image))]
    low = np.min(extremes)
    high = np.max(extremes)
    is_float = image.mode == "F"
    if not (low >= 0 and high <= (255 if is_float else 65535)) or (is_float and 0 < high < 2):
        raise InputError(
            f"{picture} has {'floating-point' if is_float else '32-bit'} pixels from {low:g} to {high:g}. "
            "Save the images with 8 or 16 bits over their full range, or give them as an .npz array."
        )
    return float(high)
