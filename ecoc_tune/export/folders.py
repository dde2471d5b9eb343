"""The export folder: best.yaml, candidates.csv and model/."""

import csv
import io
import shutil
from pathlib import Path
from typing import Any

from ecoc_tune.export.ensembles import Shelf
from ecoc_tune.export.onnx_graph import onnx_bytes
from ecoc_tune.predictor import GRAPH, Model, save_model
from ecoc_tune.spec.yaml_text import format_yaml
from ecoc_tune.storage.files import write_json, write_whole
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
    student: tuple[Model, dict[str, Any]] | None,
) -> None:
    places = [(chosen, out), *((row, out / "pareto" / f"n{row.n}-l{row.learners}") for row in front)]
    for row, place in places:
        graph = _write_model(shelf.model(row), place / "model", onnx=onnx)
        write_whole(place / GRAPH, graph) if graph else (place / GRAPH).unlink(missing_ok=True)
        write_whole(place / "best.yaml", format_yaml(shelf.pinned_space(row)).encode())
    if student:
        _write_model(student[0], out / "student", onnx=onnx)
        write_json(out / "student.json", student[1])
    elif (out / "student.json").exists():  # it would pass for this model's; the run still has it
        shutil.rmtree(out / "student", ignore_errors=True)
        (out / "student.json").unlink()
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


def _write_model(model: Model, folder: Path, *, onnx: bool) -> bytes | None:
    graph = onnx_bytes(model) if onnx else None
    save_model(model, folder, graph)
    return graph
