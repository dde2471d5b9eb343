"""The folder that travels with a job: its search space, its networks' code, and the local files that it reads."""

import json
import logging
import os
import shutil
import zipfile
from pathlib import Path

from ecoc_tune.cluster.job_driver import ORIGINS_FILE
from ecoc_tune.encoders.text import ENCODER_FILES
from ecoc_tune.errors import InputError
from ecoc_tune.inputs.locations import local_path
from ecoc_tune.inputs.sources.labelled import files_read_in
from ecoc_tune.learners.user_code import functions_of, local_modules, source_of
from ecoc_tune.space.keys import Data, SearchSpace
from ecoc_tune.space.loading import with_paths_changed
from ecoc_tune.space.yaml_text import format_yaml

log = logging.getLogger(__name__)

SPACE_FILE = "space.yaml"
MOST_BYTES = 95 * 2**20  # Ray refuses an upload of 100 MiB
_ZIP_OVERHEAD = 250  # for each file


def stage(space: SearchSpace, folder: Path, *, send_files: bool) -> None:
    """Fills `folder` with the search space, the local files that it reads, and the modules of the user's networks."""
    origins: dict[str, str] = {}

    def sent(key: str, given: str) -> str:
        path = Path(given).expanduser()
        if key == "download_folder" or not send_files:
            return given
        if not path.exists():
            log.warning(f"{given} is not on this machine, so the cluster will look for it on its head.")
            return given
        room = MOST_BYTES - sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
        copy = (
            _copy_input(key, path, folder / "sent" / str(len(origins)), room, space.data).relative_to(folder).as_posix()
        )
        origins[copy] = str(path)
        return copy

    keys = with_paths_changed(space.model_dump(mode="json", exclude_defaults=True), sent)
    for module in local_modules(functions_of(space, {}).values()):
        if source := source_of(module):
            _copy(source, _python_files(source), folder)
    (folder / SPACE_FILE).write_text(format_yaml(keys), encoding="utf-8")
    (folder / ORIGINS_FILE).write_text(json.dumps(origins), encoding="utf-8")


def _copy_input(key: str, path: Path, folder: Path, room: int, spec: Data) -> Path:
    if key in ("encoder", "network") and path.is_dir():
        files = [file for name in ENCODER_FILES if (file := path / name).is_file()]
        _require_room(path, sum(file.stat().st_size for file in files), room)
        return _copy(path, files, folder)
    if not path.is_dir():
        _require_room(path, path.stat().st_size, room)
    files = files_read_in(path, spec) if key != "weights" else [path]
    if files != [path]:  # a folder, or a table with its photos
        _require_room(path, sum(file.stat().st_size + _ZIP_OVERHEAD for file in files), room)
        return _zip(path if path.is_dir() else path.parent, files, folder / f"{path.name}.zip")
    with local_path(str(path)) as unpacked:  # an archive, too, may hold more than the search reads
        if unpacked.is_dir():
            return _zip(unpacked, files_read_in(unpacked, spec), folder / path.name)
    return _copy(path, [path], folder)


def _require_room(path: Path, size: int, room: int) -> None:
    if size > room:
        raise InputError(
            f"{path} brings the job to {(MOST_BYTES - room + size) / 2**20:,.0f} MiB; the limit is "
            f"{MOST_BYTES // 2**20} MiB. Put it at an s3:// address, or at the same path on the cluster's head and "
            "add --data-on-cluster."
        )


def _python_files(source: Path) -> list[Path]:
    """Returns a module's file, or those of a package that could be imported."""
    if not source.is_dir():
        return [source]
    files = source.rglob("*.py")
    return [file for file in files if all(map(str.isidentifier, file.relative_to(source).with_suffix("").parts))]


def _zip(root: Path, files: list[Path], archive_path: Path) -> Path:
    """Data travel as one file, which Ray's ignore rules cannot thin out."""
    if outside := [file for file in files if not Path(os.path.normpath(file)).is_relative_to(root)]:
        raise InputError(
            f"{outside[0]} lies outside {root}, so it cannot be sent with its table. "
            "Move the photos below the table, or put both on the cluster's head and add --data-on-cluster."
        )
    archive_path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(archive_path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in files:
            archive.write(file, file.relative_to(root))
    return archive_path


def _copy(path: Path, files: list[Path], folder: Path) -> Path:
    for file in files:
        target = folder / file.relative_to(path.parent)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
    return folder / path.name
