"""Small copies of the images that people should look at. The run keeps them, so that a report needs no data."""

import hashlib
import io
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from ecoc_tune.files import tensor_bytes, write_whole

SIDE = 160


@dataclass(frozen=True)
class ShownImage:
    topic: str
    caption: str
    jpeg: bytes


def shown_image(
    topic: str, caption: str, pixels: np.ndarray, black_and_white: tuple[list[float], list[float]] | None
) -> ShownImage:
    black, white = black_and_white or (pixels.min(), pixels.max())
    levels = (pixels - np.array(black)) / np.maximum(np.subtract(white, black), 1e-9)
    channels = levels[..., :3] if levels.shape[2] >= 3 else levels[..., 0]
    image = Image.fromarray((255 * channels.clip(0, 1)).round().astype(np.uint8))
    image.thumbnail((SIDE, SIDE))
    image.save(content := io.BytesIO(), "JPEG", quality=90)
    return ShownImage(topic, caption, content.getvalue())


def save_pictures(folder: Path, subject: str, images: list[ShownImage]) -> None:
    """`subject` says what they are of, such as one pick. They replace any others in the folder."""
    tensors = {str(index): np.frombuffer(image.jpeg, np.uint8) for index, image in enumerate(images)}
    file = _file(folder, subject)
    write_whole(file, tensor_bytes(tensors, {"words": json.dumps([[image.topic, image.caption] for image in images])}))
    for older in set(folder.glob("pictures-*.safetensors")) - {file}:
        older.unlink()


def read_pictures(folder: Path, subject: str) -> list[ShownImage]:
    from safetensors import SafetensorError, safe_open

    with suppress(FileNotFoundError, SafetensorError), safe_open(_file(folder, subject), "numpy") as stored:
        words = json.loads(stored.metadata()["words"])
        return [
            ShownImage(topic, caption, stored.get_tensor(str(index)).tobytes())
            for index, (topic, caption) in enumerate(words)
        ]
    return []


def _file(folder: Path, subject: str) -> Path:
    return folder / f"pictures-{hashlib.sha256(subject.encode()).hexdigest()[:8]}.safetensors"
