"""The export folder: best.yaml, candidates.csv and model/."""

import csv
import io
import shutil
from pathlib import Path
from typing import Any

from ecoc_tune.ensemble.codes import Pool
from ecoc_tune.errors import InputError
from ecoc_tune.export.ensembles import model_of, pinned_space
from ecoc_tune.planning.judging import Judge
from ecoc_tune.predictor import save_model
from ecoc_tune.spec.yaml_text import format_yaml
from ecoc_tune.storage.bank import Bank
from ecoc_tune.storage.files import write_whole
from ecoc_tune.storage.run_folder import RunFolder
from ecoc_tune.training.building import Functions

Row = dict[str, Any]


def write_export(
    folder: RunFolder,
    out: Path,
    *,
    chosen: Row,
    candidates: list[Row],
    front: list[Row],
    onnx: bool,
    test_scores: bool,
    functions: Functions,
) -> None:
    bank, manifest = folder.bank(), folder.manifest()
    if out.is_file():
        raise InputError(f"{out} is a file; the export needs a folder.")
    places = [(chosen, out), *((row, out / "pareto" / f"n{row['n']}-l{row['learners']}") for row in front)]
    for row, place in places:
        model = model_of(folder, bank, row["n"], row["learners"], functions)
        if onnx:
            from ecoc_tune.export.onnx_graph import onnx_bytes

            write_whole(place / "model.onnx", onnx_bytes(model))
        else:
            (place / "model.onnx").unlink(missing_ok=True)  # it would describe an earlier export's model
        save_model(model, place / "model")
        write_whole(place / "best.yaml", format_yaml(pinned_space(manifest, row["n"], row["learners"])).encode())
    if front:  # an earlier export's front would pass for part of this one
        for model_folder in set(out.glob("pareto/n*-l*/model")) - {place / "model" for _, place in places}:
            shutil.rmtree(model_folder.parent)
    rows = _with_test_scores(folder, bank, candidates) if test_scores else candidates
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_whole(out / "candidates.csv", text.getvalue().encode())


def _with_test_scores(folder: RunFolder, bank: Bank, candidates: list[Row]) -> list[Row]:
    manifest = folder.manifest()
    space, n_classes = manifest.resolved, len(manifest.classes)
    judge = Judge(bank, folder.splits(), space, n_classes)
    longest = {row["n"]: row["learners"] for row in candidates}  # they come in ascending order
    curves = {n: judge.test_curve(Pool.of(n, n_classes, space.space.code), size) for n, size in longest.items()}
    return [row | curves[row["n"]][row["learners"] - 1] for row in candidates]
