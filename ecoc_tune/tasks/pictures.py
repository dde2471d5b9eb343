"""Which images a run's report shows."""

from pathlib import Path
from typing import Any

import numpy as np

from ecoc_tune.inputs.blocks import PIXELS
from ecoc_tune.inputs.dataset import Dataset
from ecoc_tune.runs.audit import audit_folder, name_of_pick
from ecoc_tune.runs.pictures import ShownImage, read_pictures, save_pictures, shown_image
from ecoc_tune.runs.snapshot import RunSnapshot

_MOST_MISTAKES = 24
_MOST_PAIRS = 4
_IMAGES_OF_A_PAIR = 4


def save_mistakes(run: RunSnapshot, dataset: Dataset) -> None:
    """Keeps the pick's worst mistakes, and examples of the classes that it confuses most."""
    mistakes = run.results.worst_mistakes
    if not mistakes or not run.results.best:
        return
    classes = dataset.classes
    shown = [
        ("The worst mistakes", f"{classes[true]}, taken for {classes[taken]}", row)
        for row, true, taken in mistakes[:_MOST_MISTAKES]
    ]
    training = dataset.splits.training(None)
    for true, taken, _ in run.results.confusions[:_MOST_PAIRS]:
        topic = f"{classes[true]}, taken for {classes[taken]}"
        wrong = [row for row, *pair in mistakes if pair == [true, taken]][:_IMAGES_OF_A_PAIR]
        others = training[dataset.splits.labels[training] == taken][: len(wrong)]
        shown += [(topic, str(classes[true]), row) for row in wrong]
        shown += [(topic, f"a true {classes[taken]}", int(row)) for row in others]
    _save(run.folder.path / "shared", run, dataset, shown)


def save_suspects(run: RunSnapshot, dataset: Dataset, rows: np.ndarray, suspects: list[dict[str, Any]]) -> None:
    if dataset.input_format.images:
        captions = [
            f"row {suspect['row']}: {suspect['label']}, or {suspect['suggested']}?"
            for suspect in suspects[:_MOST_MISTAKES]
        ]
        _save(
            audit_folder(run),
            run,
            dataset,
            [("Suspect labels", caption, int(row)) for caption, row in zip(captions, rows, strict=False)],
        )


def pictures_of(run: RunSnapshot) -> list[ShownImage]:
    if not run.results.best or not run.manifest.input_format.images or not run.folder.exists:
        return []
    folders = (run.folder_with_bank().path / "shared", audit_folder(run))
    return [image for folder in folders for image in read_pictures(folder, name_of_pick(run, run.results.best))]


def _save(folder: Path, run: RunSnapshot, dataset: Dataset, shown: list[tuple[str, str, int]]) -> None:
    layout = dataset.input_format.images
    assert layout
    assert run.results.best
    pixels = dataset.blocks[PIXELS][np.array([row for _, _, row in shown], int)]
    images = [
        shown_image(topic, caption, image, layout) for (topic, caption, _), image in zip(shown, pixels, strict=True)
    ]
    save_pictures(folder, name_of_pick(run, run.results.best), images)
