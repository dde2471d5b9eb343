"""What a job needs from the user's machine: its search space, its networks' code, and the local files that it reads."""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ecoc_tune.cluster.head import RUNS, SENT
from ecoc_tune.encoders.text import ENCODER_FILES
from ecoc_tune.errors import InputError
from ecoc_tune.inputs.locations import local_path
from ecoc_tune.inputs.sources.labelled import files_read_in
from ecoc_tune.learners.user_code import Functions, functions_of, local_modules, source_of
from ecoc_tune.space.keys import Data, SearchSpace
from ecoc_tune.space.loading import with_paths_changed
from ecoc_tune.space.yaml_text import format_yaml
from ecoc_tune.temporary import scratch_folder

log = logging.getLogger(__name__)

SPACE_FILE = "space.yaml"
PIECE_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Piece:
    """Files travel in pieces that are known by their content, so the head is sent only what it lacks."""

    file: Path
    offset: int
    size: int
    digest: str

    def content(self) -> bytes:
        with self.file.open("rb") as opened:
            opened.seek(self.offset)
            return opened.read(self.size)


class Shipment(ExitStack):
    """Code and settings go into `working_folder`, which travels with the job. Data are sent apart, and stay."""

    def __init__(self, *, sends_files: bool) -> None:
        super().__init__()
        self.working_folder = self.enter_context(scratch_folder()) / "job"
        self.working_folder.mkdir()
        self.folders: dict[str, dict[str, list[str]]] = {}  # as in `head.Contents`
        self.pieces: dict[str, Piece] = {}
        self.copies: dict[str, str] = {}  # each path on the head, with the user's
        self._sends_files = sends_files

    def add_space(self, space: SearchSpace) -> None:
        keys = space.model_dump(mode="json", exclude_defaults=True)
        keys = with_paths_changed(keys, lambda key, given: self.add_input(key, given, space.data))
        (self.working_folder / SPACE_FILE).write_text(format_yaml(keys), encoding="utf-8")
        self.add_code(functions_of(space, {}))

    def add_code(self, functions: Functions) -> None:
        for source in filter(None, map(source_of, local_modules(functions.values()))):
            for file in _python_files(source):
                target = self.working_folder / file.relative_to(source.parent)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target)

    def add_input(self, key: str, given: str, spec: Data) -> str:
        """Returns the path that the job should use for the value of this key."""
        path = Path(given).expanduser()
        if key == "download_folder" or not self._sends_files:
            return given
        if not path.exists():
            log.warning(f"{given} is not on this machine, so the cluster will look for it on its head.")
            return given

        source = path
        if key in ("encoder", "network") and path.is_dir():
            files = [file for name in ENCODER_FILES if (file := path / name).is_file()]
        elif key == "weights":
            files = [path]
        else:
            source = self.enter_context(local_path(str(path)))  # an archive may hold more than the search reads
            files = files_read_in(source, spec)
        copy = f"~/{RUNS}/{SENT}/{self._add_folder(source.parent, files)}/{source.name}"
        self.copies[copy] = str(path)
        return copy

    def _add_folder(self, root: Path, files: Iterable[Path]) -> str:
        """Returns the name that these files' folder has on the head."""
        digests = {}
        for file in (Path(os.path.normpath(file)) for file in files):
            if not file.is_relative_to(root):
                raise InputError(
                    f"{file} lies outside {root}, so it cannot be sent with its table. "
                    "Move the photos below the table, or put both on the cluster's head and add --data-on-cluster."
                )
            pieces = list(_pieces_of(file))
            self.pieces |= {piece.digest: piece for piece in pieces}
            digests[file.relative_to(root).as_posix()] = [piece.digest for piece in pieces]
        name = hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()[:16]
        self.folders[name] = digests
        return name


def _pieces_of(file: Path) -> Iterator[Piece]:
    with file.open("rb") as opened:
        while content := opened.read(PIECE_BYTES):
            yield Piece(file, opened.tell() - len(content), len(content), hashlib.sha256(content).hexdigest())


def _python_files(source: Path) -> list[Path]:
    """Returns a module's file, or those of a package that could be imported."""
    if not source.is_dir():
        return [source]
    files = source.rglob("*.py")
    return [file for file in files if all(map(str.isidentifier, file.relative_to(source).with_suffix("").parts))]
