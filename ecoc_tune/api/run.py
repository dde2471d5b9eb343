"""A search's results, as Python callers hold them."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ecoc_tune.errors import InputError
from ecoc_tune.report.text import leaderboard
from ecoc_tune.spec.loading import is_remote
from ecoc_tune.storage.results import Candidate, Record
from ecoc_tune.storage.run_folder import RunFolder

if TYPE_CHECKING:
    import pandas as pd

    from ecoc_tune.export.ensembles import Shelf
    from ecoc_tune.predictor import Model

log = logging.getLogger(__name__)


class Figures(dict[str, Any]):
    """One ensemble's figures. `figures.accuracy` and `figures["accuracy"]` are the same."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no figure {name!r}; there are {', '.join(self)}.")
        return self[name]


def _figures(record: Record | None) -> Figures | None:
    return Figures(record.figures()) if record else None


class Run:
    """A run as it stood when it was opened. `print(run)` gives its leaderboard."""

    def __init__(self, path: str | os.PathLike[str], functions: dict[str, Any] | None = None) -> None:
        self.path = os.fspath(path)
        self._functions = functions or {}
        self._mirror = None
        if is_remote(self.path):
            from ecoc_tune.storage.mirror import Mirror

            self._mirror = Mirror(self.path, "copies")
            if not self._mirror.pull(with_bank=False):
                raise InputError(f"There is no run at {self.path}.")
        self._folder = self._mirror.folder if self._mirror else RunFolder(Path(path).expanduser().absolute())
        self._manifest, self._results = self._folder.manifest(), self._folder.results()

    def __repr__(self) -> str:
        return leaderboard(self._results)

    @property
    def state(self) -> str:
        """`running`, `finished`, `failed` or `interrupted`."""
        return self._results.state

    @property
    def trainings(self) -> int:
        return self._results.trainings

    @property
    def best(self) -> Figures | None:
        """The pick; until the search has finished, the leader, with no test figures."""
        return _figures(self._results.best)

    @property
    def baseline(self) -> Figures | None:
        """The plain ensemble with as many learners as `best`."""
        return _figures(self._results.baseline)

    @property
    def verdict(self) -> Figures | None:
        return _figures(self._results.verdict)

    @property
    def comparisons(self) -> list[Figures]:
        return [Figures(row.figures()) for row in self._results.comparisons]

    @property
    def columns(self) -> dict[str, str]:
        """The kind of each of a table's columns."""
        table = self._manifest.input_format
        return {name: finding.kind for name, finding in table.kinds().items()} if table.kind == "table" else {}

    @property
    def candidates(self) -> "pd.DataFrame":
        """A row for each point of the space that was scored, with its figures on validation rows."""
        import pandas as pd

        return pd.DataFrame([row.figures() for row in self._results.candidates])

    def model(self, *, n: int | None = None, learners: int | None = None) -> "Model":
        """The pick, or another candidate, ready to predict."""
        return self._shelf().model(self._candidate(n, learners))

    def export(
        self,
        folder: str | os.PathLike[str],
        *,
        n: int | None = None,
        learners: int | None = None,
        pareto: bool = False,
        onnx: bool = False,
        test_scores: bool = False,
        distil: bool = False,
        data: Any = None,
        address: str | None = None,
    ) -> Path:
        """Writes best.yaml, candidates.csv and model/ for the pick or another candidate, and returns `folder`.

        With `distil`, it also trains one network on the ensemble's probabilities, as student/ and student.json.
        That reads the source again, or takes the `data` that the search was given, and runs on Ray at `address`.
        """
        chosen, candidates = self._candidate(n, learners), self._results.candidates
        if test_scores and self.state != "finished":
            raise InputError(f"Test scores wait until the pick is final, and this run is {self.state}.")
        if test_scores and not self._results.rows["test"]:
            raise InputError("There are no test scores: this run kept no rows back (data.test: 0).")
        if is_remote(os.fspath(folder)):
            raise InputError(f"An export goes to a local folder; got {os.fspath(folder)}.")
        from ecoc_tune.export.folders import write_export

        if (out := Path(folder).expanduser()).is_file():
            raise InputError(f"{out} is a file; the export needs a folder.")
        shelf, student = self._shelf(), None
        if distil:
            from ecoc_tune.api import distilling
            from ecoc_tune.cluster.executor import TuneExecutor

            with TuneExecutor(address) as executor:
                student = distilling.distil(self._folder, self._manifest, shelf, chosen, data, executor)
        write_export(
            shelf,
            out,
            chosen=chosen,
            candidates=candidates,
            front=[row for row in candidates if pareto and row.pareto],
            onnx=onnx,
            test_scores=test_scores,
            student=student,
        )
        if (verdict := self._results.verdict) and verdict.ship != "pick":
            log.warning(verdict.sentence)
        return out

    def report(self, out: str | os.PathLike[str] | None = None) -> Path:
        """Writes one HTML file, by default report.html in the run's folder, and returns its path."""
        from ecoc_tune.report.page import write_report

        path = Path(out or self._folder.path).expanduser()
        return write_report(self._manifest, self._results, path / "report.html" if path.is_dir() else path)

    def _candidate(self, n: int | None, learners: int | None) -> Candidate:
        best = self._results.best
        if best is None:
            raise InputError(f"{self.path} has no complete ensemble yet; it is {self.state}.")
        of_n = {row.learners: row for row in self._results.candidates if row.n == (n or best.n)}
        if not of_n:
            scored = sorted({row.n for row in self._results.candidates})
            raise InputError(f"N={n} was not scored in this run. Choose from {scored}.")
        learners = learners or (best.learners if n in (None, best.n) else max(of_n))
        if learners not in of_n:
            raise InputError(f"L={learners} was not scored for N={n or best.n}. Choose from {list(of_n)}.")
        return of_n[learners]

    def _shelf(self) -> "Shelf":
        """With the manifest of the moment of opening: a later search may have another combiner or code."""
        from ecoc_tune.export.ensembles import Shelf

        if self._mirror:
            self._mirror.pull()
        if self._folder.manifest().run_id != self._manifest.run_id:
            raise InputError(f"{self.path} now holds another run. Open it again.")
        return Shelf(self._folder, self._manifest, self._functions)
