"""The export folder: best.yaml, candidates.csv and model/."""

import csv
import io
import shutil
from pathlib import Path

from ecoc_tune.errors import InputError
from ecoc_tune.export.ensembles import Shelf
from ecoc_tune.predictor import save_model
from ecoc_tune.spec.yaml_text import format_yaml
from ecoc_tune.storage.files import write_whole
from ecoc_tune.storage.results import Candidate


def write_export(
    shelf: Shelf,
    out: Path,
    *,
    chosen: Candidate,
    candidates: list[Candidate],
    front: list[Candidate],
    onnx: bool,
    test_scores: bool,
) -> None:
    if out.is_file():
        raise InputError(f"{out} is a file; the export needs a folder.")
    places = [(chosen, out), *((row, out / "pareto" / f"n{row.n}-l{row.learners}") for row in front)]
    for row, place in places:
        model = shelf.model(row)
        if onnx:
            from ecoc_tune.export.onnx_graph import onnx_bytes

            write_whole(place / "model.onnx", onnx_bytes(model))
        else:
            (place / "model.onnx").unlink(missing_ok=True)  # it would describe an earlier export's model
        save_model(model, place / "model")
        write_whole(place / "best.yaml", format_yaml(shelf.pinned_space(row)).encode())
    if front:  # an earlier export's front would pass for part of this one
        for model_folder in set(out.glob("pareto/n*-l*/model")) - {place / "model" for _, place in places}:
            shutil.rmtree(model_folder.parent)
    rows = [row.figures() for row in candidates]
    if test_scores:
        rows = [row | on_test for row, on_test in zip(rows, shelf.test_figures(candidates), strict=True)]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_whole(out / "candidates.csv", text.getvalue().encode())
