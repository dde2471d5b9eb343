"""The export folder: best.yaml, candidates.csv, model/, and what the options add."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ecoc_tune.model.folder import (
    is_our_graph,
    model_files,
    remove_model_folder,
    require_replaceable_model,
    write_model_folder,
)
from ecoc_tune.model.predictor import Predictor
from ecoc_tune.ownership import Output
from ecoc_tune.report.predictions import csv_line
from ecoc_tune.runs.results import Candidate
from ecoc_tune.space.loading import short_names, with_paths_changed
from ecoc_tune.space.yaml_text import format_yaml
from ecoc_tune.tasks.candidates import CandidateModels
from ecoc_tune.upgrades.formats import second_graph_of

_BEGINNINGS = {
    "best.yaml": rb"seed: \d+\s+data:.*\n(training|members):.*\nspace:.*\ncombiner:.*\nscore:.*\nresources:",
    "candidates.csv": rb"n,learners,accuracy,balanced_accuracy,",
    "top.csv": rb"rank,name,n,learners,",
    "requirements.txt": rb"# Install these, and then ecoc-tune",
    "student.json": rb'\{\s*"teacher": \{\s*"learners":',
}
_FIGURES_OF_THE_TOP = (
    "name",
    "n",
    "learners",
    "accuracy",
    "balanced_accuracy",
    "macro_f1",
    "log_loss",
    "standard_error",
    "mean_learner_loss",
    "diversity_gain",
    "combined_loss",
    "model_bytes",
    "train_seconds",
)

# What this package needs to predict with an ONNX export and to serve it.
# Later releases of onnxruntime and pyarrow are larger, and take the install past 500 MB.
_SERVING_REQUIREMENTS = (
    "fastapi>=0.115",
    "filelock>=3.24.2",
    "fsspec>=2024.6",
    "joblib>=1.4",
    "numpy>=2.0",
    "onnxruntime>=1.20,<1.27",
    "pandas>=2.2.3",
    "pi-heif>=1.0",
    "pillow>=11.3",
    "prometheus-client>=0.20",
    "psutil>=6",
    "pyarrow>=23,<25",
    "pydantic>=2.11",
    "python-calamine>=0.3",
    "rich>=13",
    "ruamel.yaml>=0.18",
    "safetensors>=0.4.5",
    "typer>=0.19",
    "uvicorn>=0.30",
)


def requirements_text(*, has_encoder: bool) -> str:
    lines = ["# Install these, and then ecoc-tune itself with: pip install --no-deps", *_SERVING_REQUIREMENTS]
    if has_encoder:
        lines.append("tokenizers>=0.22,<1")  # release 1 has another interface
    return "\n".join(lines) + "\n"


@dataclass(frozen=True)
class Student:
    predictor: Predictor
    figures: dict[str, Any]


class ExportFolder:
    def __init__(self, path: Path, inputs: Sequence[Path], *, onnx: bool) -> None:
        """`inputs` are the run's own files, which are never replaced."""
        self._path = path
        self._inputs = inputs
        self._onnx = onnx

    def require_replaceable(self, front: Sequence[Candidate], top: int, *, with_student: bool) -> None:
        self._require_room_for_a_candidate()
        self._output("candidates.csv").require_replaceable(self._inputs)
        for candidate in front:
            self._of_front(candidate)._require_room_for_a_candidate()
        for output in [self._output("top.csv"), *map(self._space_of_rank, range(1, top + 1))] if top else []:
            output.require_replaceable(self._inputs)
        if with_student:
            require_replaceable_model(self._path / "student", self._inputs)
            self._output("student.json").require_replaceable(self._inputs)

    def write_candidate(self, models: CandidateModels, candidate: Candidate, predictor: Predictor) -> None:
        files = self._files_of(predictor)
        self._remove_companions()  # first, so that a kill cannot leave those of an earlier model beside the new one
        write_model_folder(files, self._path / "model")
        if self._onnx:
            has_encoder = predictor.description.input_format.tokenizer is not None
            self._output("requirements.txt").write(requirements_text(has_encoder=has_encoder).encode())
        _write_space(models.pinned_space(candidate), self._output("best.yaml"))

    def write_top(self, models: CandidateModels, top: Sequence[Candidate]) -> None:
        """Replaces an earlier list, whose further ranks would pass for part of this one."""
        for rank, candidate in enumerate(top, 1):
            _write_space(models.pinned_space(candidate), self._space_of_rank(rank))
        for folder in self._path.glob("top/*"):
            if folder.name.isdigit() and int(folder.name) > len(top):
                self._space_of_rank(int(folder.name)).remove_if_ours(self._inputs)
                with suppress(OSError):  # someone keeps files in it
                    folder.rmdir()
        rows = [
            {"rank": rank}
            | {name: getattr(candidate, name) for name in _FIGURES_OF_THE_TOP}
            | {"name": " + ".join(member.name for member in candidate.members) or candidate.name}
            for rank, candidate in enumerate(top, 1)
        ]
        _write_table(rows, self._output("top.csv"))

    def write_front(self, models: CandidateModels, front: Sequence[Candidate]) -> None:
        """Replaces any earlier front, which would pass for part of this one."""
        for candidate in front:
            self._of_front(candidate).write_candidate(models, candidate, models.predictor(candidate))
        written = {self._of_front(candidate)._path for candidate in front}
        for path in set(self._path.glob("pareto/n*-l*")) - written:
            if remove_model_folder(path / "model", self._inputs):
                earlier = ExportFolder(path, self._inputs, onnx=False)
                earlier._remove_companions()
                earlier._output("candidates.csv").remove_if_ours(self._inputs)
                with suppress(OSError):  # someone keeps files in it
                    path.rmdir()

    def write_student(self, student: Student | None) -> None:
        """With no student, an earlier one is removed, since it would pass for this model's. The run still has it."""
        figures = self._output("student.json")
        if student:
            write_model_folder(self._files_of(student.predictor), self._path / "student")
            figures.write(json.dumps(student.figures, indent=1).encode() + b"\n")
        elif figures.is_ours():
            remove_model_folder(self._path / "student", self._inputs)
            figures.remove_if_ours(self._inputs)

    def write_candidate_table(self, models: CandidateModels, candidates: list[Candidate], *, test_scores: bool) -> None:
        rows = [candidate.figures() for candidate in candidates]
        if test_scores:
            rows = [row | on_test for row, on_test in zip(rows, models.test_figures(candidates), strict=True)]
        _write_table(rows, self._output("candidates.csv"))

    def _space_of_rank(self, rank: int) -> Output:
        return Output(self._path / "top" / str(rank) / "best.yaml", _BEGINNINGS["best.yaml"])

    def _output(self, name: str) -> Output:
        return Output(self._path / name, _BEGINNINGS[name])

    def _of_front(self, candidate: Candidate) -> "ExportFolder":
        path = self._path / "pareto" / f"n{candidate.n}-l{candidate.learners}"
        return ExportFolder(path, self._inputs, onnx=self._onnx)

    def _files_of(self, predictor: Predictor) -> dict[str, bytes]:
        if not self._onnx:
            return model_files(predictor.description, predictor.weights)
        from ecoc_tune.model.onnx_graph import onnx_bytes  # only this needs torch

        return model_files(predictor.description, predictor.weights, onnx_bytes(predictor))

    def _require_room_for_a_candidate(self) -> None:
        require_replaceable_model(self._path / "model", self._inputs)
        self._output("best.yaml").require_replaceable(self._inputs)
        if self._onnx:
            self._output("requirements.txt").require_replaceable(self._inputs)

    def _remove_companions(self) -> None:
        """Removes the files that describe the model beside them."""
        self._output("best.yaml").remove_if_ours(self._inputs)
        self._output("requirements.txt").remove_if_ours(self._inputs)
        if is_our_graph(outdated := second_graph_of(self._path)):
            outdated.unlink()


def _write_space(pinned: dict[str, Any], output: Output) -> None:
    names = short_names(pinned)
    space = with_paths_changed(pinned, lambda _, path: _seen_from(output.path.parent, path) or names[path])
    output.write(format_yaml(space).encode())


def _write_table(rows: Sequence[dict[str, Any]], output: Output) -> None:
    cells = ([("" if value is None else value) for value in row.values()] for row in rows)
    output.write("".join(map(csv_line, [rows[0], *cells])).encode())


def _seen_from(folder: Path, path: str) -> str | None:
    """Returns the way from the folder to a path. A way through the root would show the whole path, so then None."""
    if path.startswith("~"):
        return path
    start = folder.resolve()
    end = Path(path).parent.resolve() / Path(path).name
    if start.parts[:2] != end.parts[:2]:
        return None
    way = Path(os.path.relpath(end, start)).as_posix()
    return way if way.startswith("../") else f"./{way}"
