"""Which images a run's report shows."""

from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from ecoc_tune.errors import InputError
from ecoc_tune.inputs.examples import Examples
from ecoc_tune.inputs.images import NO_PICTURE, ImageBytes, preview_of
from ecoc_tune.runs.audit import audit_folder, name_of_pick
from ecoc_tune.runs.pictures import SIDE, ShownImage, read_pictures, save_pictures, shown_image
from ecoc_tune.runs.snapshot import RunSnapshot

_MOST_MISTAKES = 24
_MOST_PAIRS = 4
_IMAGES_OF_A_PAIR = 4

Parts = dict[str, Examples]  # a run's rows are theirs, one part after another


def save_mistakes(run: RunSnapshot, parts: Parts) -> None:
    """Keeps the pick's worst mistakes, and examples of the classes that it confuses most."""
    mistakes = run.results.worst_mistakes
    if not mistakes or not run.results.best:
        return
    classes = run.manifest.classes
    shown = [
        ("The worst mistakes", f"labelled as {classes[true]}, taken for {classes[taken]}", row)
        for row, true, taken in mistakes[:_MOST_MISTAKES]
    ]
    splits = run.folder.splits()
    training = splits.training(None)
    for true, taken, _ in run.results.confusions[:_MOST_PAIRS]:
        topic = f"Labelled as {classes[true]}, taken for {classes[taken]}"
        wrong = [row for row, *pair in mistakes if pair == [true, taken]][:_IMAGES_OF_A_PAIR]
        others = training[splits.labels[training] == taken][: len(wrong)]
        shown += [(topic, f"labelled as {classes[true]}", row) for row in wrong]
        shown += [(topic, f"to compare: labelled as {classes[taken]}", int(row)) for row in others]
    _save(run.folder.path / "shared", run, parts, shown)


def save_suspects(run: RunSnapshot, parts: Parts, rows: np.ndarray, suspects: list[dict[str, Any]]) -> None:
    if run.manifest.input_format.images:
        shown = [
            ("Suspect labels", f"labelled as {suspect['label']}, but it may be {suspect['suggested']}", int(row))
            for suspect, row in zip(suspects[:_MOST_MISTAKES], rows, strict=False)
        ]
        _save(audit_folder(run), run, parts, shown)


def pictures_of(run: RunSnapshot) -> list[ShownImage]:
    if not run.results.best or not run.manifest.input_format.images or not run.folder.exists:
        return []
    folders = (run.folder_with_bank().path / "shared", audit_folder(run))
    return [image for folder in folders for image in read_pictures(folder, name_of_pick(run, run.results.best))]


def source_of(row: int, run: RunSnapshot, parts: Parts) -> str:
    """Returns where a user finds a row: its image's file, or else its number, and its part."""
    part, place = _place_of(row, parts)
    picture = _original(run, parts[part], place)
    file = picture.file if isinstance(picture, ImageBytes) else picture
    # The folders above a file's own would only show where the search ran.
    name = "/".join(PurePath(file).parts[-2:]) if isinstance(file, str) and file != NO_PICTURE else ""
    return f"{name or f'row {parts[part].rows[place] + 1}'} ({part})"


def _place_of(row: int, parts: Parts) -> tuple[str, int]:
    for part, examples in parts.items():
        if row < len(examples.labels):
            return part, row
        row -= len(examples.labels)
    raise IndexError(row)


def _original(run: RunSnapshot, examples: Examples, place: int) -> Any:
    """Returns a picture or an array of pixels, as the user gave it. It is None for data with no images."""
    images = run.manifest.input_format.images
    return images and examples.inputs.respelled([images.name]).cells(images.name).values[place]


def _save(folder: Path, run: RunSnapshot, parts: Parts, shown: list[tuple[str, str, int]]) -> None:
    layout = run.manifest.input_format.images
    assert layout
    assert run.results.best
    images = []
    for topic, words, row in shown:
        part, place = _place_of(row, parts)
        original = _original(run, parts[part], place)
        caption = f"{source_of(row, run, parts)}\n{words}"
        if isinstance(original, np.ndarray):
            images.append(shown_image(topic, caption, np.atleast_3d(original), layout.black_and_white))
        else:
            with suppress(InputError, OSError):  # its file has gone since the search read it
                images.append(shown_image(topic, caption, preview_of(original, SIDE, layout.fitting), ([0], [255])))
    save_pictures(folder, name_of_pick(run, run.results.best), images)
