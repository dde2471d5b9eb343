"""The folder that travels with a job: its search space, its local data and its networks' code."""

import json
import logging
import os
import shutil
import zipfile
from pathlib import Path
from typing import Any

from ecoc_tune.cluster.job_driver import ORIGINS_FILE
from ecoc_tune.data.tokens import ENCODER_FILES
from ecoc_tune.errors import InputError
from ecoc_tune.spec.loading import is_user_function
from ecoc_tune.spec.schema import SearchSpace
from ecoc_tune.spec.yaml_text import format_yaml
from ecoc_tune.training.user_code import import_function, local_modules, source_of

log = logging.getLogger(__name__)

SPACE_FILE = "space.yaml"
MOST_BYTES = 95 * 2**20  # Ray refuses an upload of 100 MiB
_ZIP_OVERHEAD = 250  # for each file


def stage(space: SearchSpace, folder: Path, *, send_files: bool) -> None:
    """Fills `folder` with the search space, the local files that it names, and the modules of the user's networks."""
    keys = space.model_dump(mode="json", exclude_defaults=True)
    data = keys.get("data", {})
    places: list[tuple[Any, Any]] = [(data, key) for key in ("source", "validation", "test", "encoder") if key in data]
    places += _file_places(keys.get("training", {}))
    origins: dict[str, str] = {}
    total = 0
    for section, key in places if send_files else []:
        if not isinstance(section[key], str):
            continue
        path = Path(section[key]).expanduser()
        if not path.is_absolute():
            continue
        if not path.exists():
            log.warning(f"{section[key]} is not on this machine, so the cluster will look for it on its head.")
            continue
        is_model = key not in ("source", "validation", "test")
        files = _files_to_send(path, is_model=is_model)
        total += sum(file.stat().st_size + _ZIP_OVERHEAD for file in files)
        if total > MOST_BYTES:
            raise InputError(
                f"{path} brings the job to {total / 2**20:,.0f} MiB; the limit is {MOST_BYTES // 2**20} MiB. "
                "Put it at an s3:// address, or at the same path on the cluster's head and add --data-on-cluster."
            )
        sent = _copy(path, files, folder / "sent" / str(len(origins)), as_zip=path.is_dir() and not is_model)
        section[key] = sent.relative_to(folder).as_posix()
        origins[section[key]] = str(path)
    names = [member.network for member in space.training.members() if is_user_function(member.network)]
    for module in local_modules(import_function(str(name)) for name in names):
        if source := source_of(module):
            _copy(source, [*source.rglob("*.py")] if source.is_dir() else [source], folder, as_zip=False)
    (folder / SPACE_FILE).write_text(format_yaml(keys), encoding="utf-8")
    (folder / ORIGINS_FILE).write_text(json.dumps(origins), encoding="utf-8")


def _file_places(value: Any) -> list[tuple[Any, Any]]:
    """Returns each container and key in `training` that may name a file, within lists of networks and choices too."""
    if not isinstance(value, dict | list):
        return []
    keys = range(len(value)) if isinstance(value, list) else value.keys() & {"network", "weights", "choices"}
    return [place for key in keys for place in [(value, key), *_file_places(value[key])]]


def _files_to_send(path: Path, *, is_model: bool) -> list[Path]:
    if not path.is_dir():
        return [path]
    if is_model:
        return [file for name in ENCODER_FILES if (file := path / name).is_file()]
    return [Path(root, name) for root, _, names in os.walk(path, followlinks=True) for name in names]


def _copy(path: Path, files: list[Path], folder: Path, *, as_zip: bool) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    if as_zip:  # one file, which Ray's ignore rules cannot thin out
        with zipfile.ZipFile(folder / f"{path.name}.zip", "w", strict_timestamps=False) as archive:
            for file in files:
                archive.write(file, file.relative_to(path))
        return folder / f"{path.name}.zip"
    for file in files:
        target = folder / file.relative_to(path.parent)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
    return folder / path.name
