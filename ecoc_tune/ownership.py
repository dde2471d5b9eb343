"""The rule for everything that is written: ecoc-tune replaces only what it wrote, and never an input.

A command checks all its files before it does any work. A hidden file in each folder records the digests of what was
written there, so a file that someone has edited since is safe too. A file with no record, such as one from an earlier
release, is known by how it begins.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ecoc_tune.errors import InputError
from ecoc_tune.files import write_whole

_RECORD = ".ecoc-tune-written"
_BEGINNING_BYTES = 1 << 16


@dataclass(frozen=True)
class Output:
    """A file that a command writes or removes, in a folder where users keep files too."""

    path: Path
    beginning: bytes  # a regular expression for how ecoc-tune begins such a file

    def is_ours(self) -> bool:
        if not self.path.is_file():
            return False
        if digests := _read_record(self._target.parent).get(self._target.name):
            return _digest(self.path.read_bytes()) in digests
        return file_begins_with(self.path, self.beginning)

    def require_replaceable(self, inputs: Sequence[Path]) -> None:
        require_no_input(self.path, inputs)
        require_folder_or_nothing(self.path.parent)
        is_empty = self.path.is_file() and self.path.stat().st_size == 0
        if self.path.exists() and not is_empty and not self.is_ours():
            raise not_ours(self.path)

    def write(self, content: bytes) -> None:
        self.require_replaceable(())  # the work since the first check may have taken hours
        # Both digests are recorded until the file is in place, so that a kill leaves a file that counts as ours.
        before = [_digest(self.path.read_bytes())] if self.path.exists() else []
        self._record([*before, _digest(content)])
        write_whole(self._target, content)
        self._record([_digest(content)])

    def remove_if_ours(self, inputs: Sequence[Path]) -> None:
        if self.is_ours() and not is_input(self.path, inputs):
            self.path.unlink()
            self._record([])

    @property
    def _target(self) -> Path:
        """A link stays, and the file behind it is replaced."""
        return self.path.resolve()

    def _record(self, digests: list[str]) -> None:
        folder = self._target.parent
        record = _read_record(folder) | {self._target.name: digests}
        if record := {name: digests for name, digests in record.items() if digests}:
            write_whole(folder / _RECORD, json.dumps(record).encode())
        else:
            (folder / _RECORD).unlink(missing_ok=True)


def is_input(path: Path, inputs: Sequence[Path]) -> bool:
    return path.exists() and any(given.exists() and path.samefile(given) for given in inputs)


def require_no_input(path: Path, inputs: Sequence[Path]) -> None:
    if is_input(path, inputs):
        raise InputError(f"{path} is an input of this run, so it is never replaced. Choose another --out.")


def not_ours(place: object) -> InputError:
    return InputError(
        f"{place} is in the way: ecoc-tune did not write it, or it has been edited since. "
        "Move it, or choose another --out."
    )


def require_folder_or_nothing(folder: Path) -> None:
    for place in (folder, *folder.parents):
        if place.exists() and not place.is_dir():
            raise InputError(f"{place} is a file, where a folder is needed. Move it, or choose another --out.")


def file_begins_with(path: Path, beginning: bytes) -> bool:
    return path.is_file() and begins_with(beginning, read_beginning(path))


def read_beginning(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_BEGINNING_BYTES)


def begins_with(beginning: bytes, content: bytes) -> bool:
    return re.match(beginning, content, re.DOTALL) is not None


def _read_record(folder: Path) -> dict[str, list[str]]:
    try:
        return dict(json.loads((folder / _RECORD).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def _digest(content: bytes) -> str:
    """Line endings do not count, since git may change them."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]
