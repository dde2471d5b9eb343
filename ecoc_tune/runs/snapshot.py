"""A run as it stood at one moment, for readers."""

from dataclasses import dataclass
from pathlib import Path

from ecoc_tune.errors import InputError
from ecoc_tune.runs.folder import Manifest, RunFolder
from ecoc_tune.runs.results import Candidate, Results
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

    @property
    def name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2] if is_remote(self.path) else self.folder.path.resolve().name

    def folder_with_bank(self) -> RunFolder:
        folder = _pulled(self.path, with_bank=True) if is_remote(self.path) else self.folder
        if folder.manifest().run_id != self.manifest.run_id:
            raise InputError(f"{self.path} now holds another run. Open it again.")
        return folder

    def column_kinds(self) -> dict[str, str]:
        return self.manifest.column_kinds()

    def candidate(self, n: int | None, learners: int | None) -> Candidate:
        """Returns the pick, or the candidate with this N and L. Of several recipes, it is the one that scores best."""
        best = self.results.best
        if best is None:
            raise InputError(f"{self.path} has no complete ensemble yet; it is {self.results.state}.")
        if n is None and learners is None:
            return best
        n = n or best.n
        of_n = [candidate for candidate in self.results.candidates if candidate.n == n]
        if not of_n:
            scored = sorted({candidate.n for candidate in self.results.candidates})
            raise InputError(f"N={n} was not scored in this run. Choose from {scored}.")
        sizes = sorted({candidate.learners for candidate in of_n})
        learners = learners or (best.learners if n == best.n and not best.is_a_mix else sizes[-1])
        if learners not in sizes:
            raise InputError(f"L={learners} was not scored for N={n}. Choose from {sizes}.")
        return min((candidate for candidate in of_n if candidate.learners == learners), key=self.results.loss_of)


def _pulled(address: str, *, with_bank: bool) -> RunFolder:
    from ecoc_tune.runs.mirror import Mirror

    mirror = Mirror(address, "copies")
    if not mirror.pull(with_bank=with_bank):
        raise InputError(f"There is no run at {address}.")
    return mirror.folder
