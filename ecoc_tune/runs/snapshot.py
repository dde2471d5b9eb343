"""A run as it stood at one moment, for readers."""

from dataclasses import dataclass
from pathlib import Path

from ecoc_tune.errors import InputError
from ecoc_tune.runs.folder import Manifest, RunFolder
from ecoc_tune.runs.results import Results
from ecoc_tune.space.loading import is_remote


@dataclass(frozen=True)
class RunSnapshot:
    path: str  # as the user gave it: a folder, or an s3:// address
    folder: RunFolder  # for an address, its local copy
    manifest: Manifest
    results: Results

    @staticmethod
    def of(path: str) -> "RunSnapshot":
        folder = _pulled(path, with_bank=False) if is_remote(path) else RunFolder(Path(path).expanduser().absolute())
        return RunSnapshot(path, folder, folder.manifest(), folder.results())

    def folder_with_bank(self) -> RunFolder:
        folder = _pulled(self.path, with_bank=True) if is_remote(self.path) else self.folder
        if folder.manifest().run_id != self.manifest.run_id:
            raise InputError(f"{self.path} now holds another run. Open it again.")
        return folder

    def column_kinds(self) -> dict[str, str]:
        return self.manifest.column_kinds()


def _pulled(address: str, *, with_bank: bool) -> RunFolder:
    from ecoc_tune.runs.mirror import Mirror

    mirror = Mirror(address, "copies")
    if not mirror.pull(with_bank=with_bank):
        raise InputError(f"There is no run at {address}.")
    return mirror.folder
