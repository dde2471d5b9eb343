"""The export folder: best.yaml, candidates.csv and model/."""

import csv
import io
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ecoc_tune.export.candidates import CandidateModels
from ecoc_tune.export.onnx_graph import onnx_bytes
from ecoc_tune.export.requirements import requirements_text
from ecoc_tune.inference.model_files import GRAPH, model_files, write_model_folder
from ecoc_tune.inference.predictor import Predictor
from ecoc_tune.spec.yaml_text import format_yaml
from ecoc_tune.storage.files import write_json, write_whole
from ecoc_tune.storage.results import Candidate


@dataclass(frozen=True)
class Student:
    predictor: Predictor
    figures: dict[str, Any]


def write_candidate(models: CandidateModels, candidate: Candidate, out: Path, *, onnx: bool) -> None:
    predictor = models.predictor(candidate)
    graph = onnx_bytes(predictor) if onnx else None
    # These go first, so that a kill cannot leave those of an earlier model beside the new one.
    (out / GRAPH).unlink(missing_ok=True)
    (out / "best.yaml").unlink(missing_ok=True)
    write_model_folder(model_files(predictor.description, predictor.weights, graph), out / "model")
    if graph:
        write_whole(out / GRAPH, graph)
        has_encoder = getattr(predictor.description.input_format, "encoder", None) is not None
        write_whole(out / "requirements.txt", requirements_text(has_encoder=has_encoder).encode())
    write_whole(out / "best.yaml", format_yaml(models.pinned_space(candidate)).encode())


def write_front(models: CandidateModels, front: list[Candidate], out: Path, *, onnx: bool) -> None:
    """Replaces any earlier front, which would pass for part of this one."""
    folders = {out / "pareto" / f"n{candidate.n}-l{candidate.learners}": candidate for candidate in front}
    for folder, candidate in folders.items():
        write_candidate(models, candidate, folder, onnx=onnx)
    for model_folder in list(out.glob("pareto/n*-l*/model")):
        if model_folder.parent not in folders:
            shutil.rmtree(model_folder.parent)


def write_student(student: Student | None, out: Path, *, onnx: bool) -> None:
    """With no student, an earlier one is removed, since it would pass for this model's. The run still has it."""
    if student:
        predictor = student.predictor
        graph = onnx_bytes(predictor) if onnx else None
        write_model_folder(model_files(predictor.description, predictor.weights, graph), out / "student")
        write_json(out / "student.json", student.figures)
    elif (out / "student.json").exists():
        shutil.rmtree(out / "student", ignore_errors=True)
        (out / "student.json").unlink()


def write_candidate_table(
    models: CandidateModels, candidates: list[Candidate], out: Path, *, test_scores: bool
) -> None:
    rows = [candidate.figures() for candidate in candidates]
    if test_scores:
        rows = [row | on_test for row, on_test in zip(rows, models.test_figures(candidates), strict=True)]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_whole(out / "candidates.csv", text.getvalue().encode())
