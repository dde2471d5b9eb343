"""The files of a model folder. model.json holds a digest of itself and of the others, so they load only together."""

import hashlib
import importlib.util
import json
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.numpy

from ecoc_tune.encoders.hub import Weights
from ecoc_tune.errors import EcocTuneError, InputError, first_line
from ecoc_tune.files import parse_json, tensor_bytes, write_whole
from ecoc_tune.learners.description import FORMAT_VERSION, Description
from ecoc_tune.learners.user_code import Networks, named_functions
from ecoc_tune.model.predictor import Predictor
from ecoc_tune.ownership import (
    file_begins_with,
    is_input,
    not_ours,
    require_folder_or_nothing,
    require_no_input,
)
from ecoc_tune.space.loading import user_networks, with_names_for_paths
from ecoc_tune.upgrades.formats import upgraded_description

ModelFiles = Mapping[str, bytes]  # contents by file name

DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"
GRAPH = "model.onnx"
_FILE_NAMES = (DESCRIPTION, WEIGHTS, GRAPH)
_FIRST_FORMAT_WITH_DIGESTS = 3


def model_files(description: Description, weights: Weights, graph: bytes | None = None) -> dict[str, bytes]:
    files = {}
    if weights:
        files[WEIGHTS] = tensor_bytes(weights)
    if graph:
        files[GRAPH] = graph
    described = json.loads(description.model_dump_json()) | {"format_version": FORMAT_VERSION}
    # Pretrained weights are in the model, so their paths would only show where the search ran.
    described["encoders"] = list(map(with_names_for_paths, described["encoders"]))
    for member in described["members"]:
        member["recipes"] = list(map(with_names_for_paths, member["recipes"]))
    digests = {name: _digest(content) for name, content in files.items()}
    described["digests"] = digests | {DESCRIPTION: _digest_of_description(described)}
    files[DESCRIPTION] = json.dumps(described, separators=(",", ":"), ensure_ascii=False).encode()
    return files


def require_replaceable_model(folder: Path, inputs: Sequence[Path]) -> None:
    require_folder_or_nothing(folder)
    for file in (folder / name for name in _FILE_NAMES):
        require_no_input(file, inputs)
        if file.exists() and not _is_ours(file):
            raise not_ours(file)


def remove_model_folder(folder: Path, inputs: Sequence[Path]) -> bool:
    """Removes a model's files, if they are all ours, and says whether it did. Other files in the folder stay."""
    files = [folder / name for name in _FILE_NAMES if (folder / name).exists()]
    if not files or not all(_is_ours(file) and not is_input(file, inputs) for file in files):
        return False
    for file in files:
        file.unlink()
    with suppress(OSError):  # someone keeps files in it
        folder.rmdir()
    return True


def is_our_graph(file: Path) -> bool:
    if not file.is_file():
        return False
    content = file.read_bytes()
    return b"class_index" in content and b"input_format" in content


def _is_ours(file: Path) -> bool:
    """A damaged file counts too, if the description lists it, so that exporting again mends a model."""
    description = file.with_name(DESCRIPTION)
    is_described = file_begins_with(description, rb'\{\s*"format_version": ?\d+,\s*"(n|classes)":')
    if file.name == DESCRIPTION:
        return is_described
    if is_described and f'"{file.name}":'.encode() in description.read_bytes():
        return True
    return is_our_graph(file) if file.name == GRAPH else file_begins_with(file, rb'.{8}\{"(\d+|trunk)/')


def write_model_folder(files: ModelFiles, folder: Path) -> None:
    """Replaces the folder as one. A kill leaves the old model, the new one, or no folder."""
    require_replaceable_model(folder, ())
    folder = folder.resolve()
    new = folder.with_name(f".{folder.name}.new")
    old = folder.with_name(f".{folder.name}.old")
    shutil.rmtree(new, ignore_errors=True)
    for name, content in files.items():
        write_whole(new / name, content)
    if folder.exists():
        _retire(old, folder)  # in case a killed export left it
        folder.rename(old)
    new.rename(folder)
    _retire(old, folder)


def read_model_folder(path: str | os.PathLike[str], networks: Networks | None, device: str | None) -> Predictor:
    """`path` is an export, or a model folder."""
    given = Path(path).expanduser()
    folder = given / "model" if (given / "model" / DESCRIPTION).is_file() else given
    if not (folder / DESCRIPTION).is_file():
        raise InputError(f"{given} is not an exported model: it has no {DESCRIPTION}. `ecoc-tune export` makes one.")
    files = {name: (folder / name).read_bytes() for name in _FILE_NAMES if (folder / name).is_file()}
    return predictor_from(files, networks, device, folder)


def predictor_from(
    files: ModelFiles, networks: Networks | None, device: str | None, folder: Path | None = None
) -> Predictor:
    origin = folder or "The pickled model"
    stored = parse_json(files[DESCRIPTION], FORMAT_VERSION, folder / DESCRIPTION if folder else DESCRIPTION)
    if stored["format_version"] >= _FIRST_FORMAT_WITH_DIGESTS or "digests" in stored:
        _check_digests(stored, files, origin)

    runs_graph = GRAPH in files and device in (None, "cpu") and importlib.util.find_spec("onnxruntime") is not None
    if not runs_graph and WEIGHTS not in files:
        advice = "Its graph runs only on a CPU, with the `onnx` extra." if GRAPH in files else "Export it again."
        raise InputError(f"{origin} is damaged or incomplete: it has no {WEIGHTS}. {advice}")
    try:
        description = Description.model_validate(upgraded_description(stored, folder))
        if runs_graph:
            return Predictor(description, {}, {}, files[GRAPH]).started()
        weights = safetensors.numpy.load(files[WEIGHTS])
        needed = user_networks(description.recipes)
        predictor = Predictor(description, weights, named_functions(networks, needed), device=device)
        # A pickle must open even without its functions, so that its holder can then name them.
        return predictor.started() if folder or predictor.functions.keys() >= set(needed) else predictor
    except EcocTuneError:
        raise
    except (ValueError, KeyError, TypeError, RuntimeError, safetensors.SafetensorError) as error:
        raise InputError(f"{origin} is damaged, or its network has changed ({first_line(error)}).") from None


def _check_digests(stored: dict[str, Any], files: ModelFiles, origin: object) -> None:
    expected = stored.get("digests", {})
    for name, content in files.items():
        found = _digest_of_description(stored) if name == DESCRIPTION else _digest(content)
        if found != expected.get(name):
            raise InputError(
                f"{origin} is damaged: its {name} has changed, or belongs to another export. Export the model again."
            )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _digest_of_description(described: dict[str, Any]) -> str:
    """It is of the values, so that indenting the file or changing its line endings does no harm."""
    values = {key: value for key, value in described.items() if key != "digests"}
    return _digest(json.dumps(values).encode())


def _retire(old: Path, folder: Path) -> None:
    """Removes a replaced model folder. Any files that the user kept in it move to the new one."""
    if not old.exists():
        return
    for entry in list(old.iterdir()):
        if entry.name not in _FILE_NAMES:
            entry.replace(folder / entry.name)
    shutil.rmtree(old)
