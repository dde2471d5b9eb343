"""Requests within the limits that take the most memory, each with the status that it should get."""

import base64
import io
import json

import numpy as np
from PIL import Image

_MANY_OBJECTS = [{}] * 3_300_000
_RECORD = {"text": "a b", "tags": "a"}


def _body(rows, **keys):
    return json.dumps({"rows": rows, **keys}, separators=(",", ":"), ensure_ascii=False).encode()


def of_tables():
    unused_keys = [_RECORD | {f"{row}-{key}": 1 for key in range(60)} for row in range(10_000)]
    expanding = "\ufdfa"  # one character that Unicode normalises to 18
    long_word = "".join(np.random.default_rng(0).choice(list("abcdefghijklmnop"), 990))
    return [
        (_body(unused_keys), 200),
        (_body([_RECORD | {"unused": _MANY_OBJECTS}]), 200),
        (_body([_RECORD | {"tags": _MANY_OBJECTS}]), 422),
        (_body([_RECORD] * 10_000, top=100), 200),
        (_body([_RECORD | {"text": expanding * 10_000}] * 340), 200),
        (_body([_RECORD | {"tags": expanding * 3_400_000}]), 200),
        (_body([_RECORD | {"tags": ",".join(map(str, range(1_400_000)))}]), 200),
        (_body([_RECORD | {"text": f"{row}{long_word}"} for row in range(2000)]), 200),
    ]


def of_images():
    def row(mode, side, file_format, **options):
        image = Image.new(mode, (side, side))
        exif = image.getexif()
        exif[0x112] = 6  # turning takes another copy
        image.save(content := io.BytesIO(), file_format, exif=exif.tobytes(), **options)
        return {"image": base64.b64encode(content.getvalue()).decode()}

    transparent = row("RGBA", 7070, "PNG")
    return [
        (_body([transparent] * 2), 200),
        (_body([transparent | {"unused": _MANY_OBJECTS[:3_000_000]}]), 200),
        (_body([row("I;16", 7070, "PNG")]), 200),
        (_body([row("CMYK", 7070, "JPEG", progressive=True)]), 200),
        (_body([row("RGBA", 5000, "WEBP", lossless=True, method=0)]), 200),
        (_body([row("RGBA", 5000, "TIFF", compression="tiff_adobe_deflate", strip_size=2**30)]), 200),
        (_body([[[0] * 2200] * 2200]), 200),
        (_body([["x" * 5_000_000, *[0] * 2_000_000]]), 422),
    ]
