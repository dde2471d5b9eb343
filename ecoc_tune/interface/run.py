"""A search's results, as Python callers hold them."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ecoc_tune.errors import InputError
from ecoc_tune.report.terminal import leaderboard
from ecoc_tune.runs.answers import answers_of
from ecoc_tune.runs.audit import current_audit
from ecoc_tune.runs.folder import FORMAT_VERSION, RunFolder, manifest_from
from ecoc_tune.runs.results import Results
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.space.loading import is_remote
from ecoc_tune.upgrades.pickles import upgraded_run_state

if TYPE_CHECKING:
    import pandas as pd

    from ecoc_tune.model.model import Model

log = logging.getLogger(__name__)


class Figures(dict[str, Any]):
    """One ensemble's figures. `figures.accuracy` and `figures["accuracy"]` are the same."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no figure {name!r}; there are {', '.join(self)}.")
        return self[name]


class Run:
    """A run as it stood when it was opened. `print(run)` gives its leaderboard."""

    __module__ = "ecoc_tune"  # so that pickles name the public class

    def __init__(self, path: str | os.PathLike[str], functions: dict[str, Any] | None = None) -> None:
        self.path = os.fspath(path)
        self._functions = functions or {}
        self._snapshot = RunSnapshot.of(self.path)

    def __repr__(self) -> str:
        return leaderboard(self._results)

    def _repr_html_(self) -> str:
        from ecoc_tune.report.live import notebook_view

        return notebook_view(self._results)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the content of the run's two JSON files, which every later release can read.

        The search's warnings are left out, because they quote cells of the data.
        """
        return {
            "path": self.path,
            "folder": str(self._snapshot.folder.path),
            "functions": self._functions,
            "manifest": self._snapshot.manifest.model_dump(mode="json")
            | {"format_version": FORMAT_VERSION, "notes": []},
            "results": self._results.figures(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgraded_run_state(state)
        self.path = state["path"]
        self._functions = state["functions"]
        manifest = manifest_from(state["manifest"], lambda: state["results"])
        results = Results.model_validate(state["results"])
        self._snapshot = RunSnapshot(self.path, RunFolder(Path(state["folder"])), manifest, results)

    @property
    def state(self) -> str:
        """`running`, `finished`, `failed` or `interrupted`."""
        return self._results.state

    @property
    def trainings(self) -> int:
        return self._results.trainings

    @property
    def best(self) -> Figures | None:
        """The pick. Until the search has finished, it is the leader, and has no test figures."""
        return self._shown("best")

    @property
    def baseline(self) -> Figures | None:
        """The plain ensemble with as many learners as `best`."""
        return self._shown("baseline")

    @property
    def verdict(self) -> Figures | None:
        return self._shown("verdict")

    @property
    def comparisons(self) -> list[Figures]:
        return [Figures(comparison.figures()) for comparison in self._results.comparisons]

    @property
    def answers(self) -> Figures | None:
        """`best_code`, what is `nearly_as_good` for less, and in `trades` what each code gave up and won back."""
        if self._results.best is None:
            return None
        return Figures(answers_of(self._results).model_dump(mode="json", exclude_unset=True))

    @property
    def retraining(self) -> Figures | None:
        """For a retrained run: what changed, and in `replace` and `sentence`, whether to replace the previous model."""
        retraining = self._results.retraining
        return Figures(retraining.model_dump(mode="json")) if retraining else None

    @property
    def columns(self) -> dict[str, str]:
        """The kind of each of a table's columns."""
        return self._snapshot.column_kinds()

    @property
    def grouped_by(self) -> list[str]:
        """What kept related rows on one side of each split."""
        return self._snapshot.manifest.grouped_by

    @property
    def encoders(self) -> list[str]:
        """The names of those that the pick uses."""
        return self._results.encoders

    @property
    def candidates(self) -> "pd.DataFrame":
        """A row for each point of the space that was scored, with its figures on validation rows."""
        import pandas as pd

        return pd.DataFrame([candidate.figures() for candidate in self._results.candidates])

    def model(
        self,
        *,
        n: int | None = None,
        learners: int | None = None,
        precision: float | None = None,
        coverage: float | None = None,
        costs: Any = None,
    ) -> "Model":
        """Returns the pick, or another candidate, ready to predict. The last three give it a policy, as in `export`."""
        from ecoc_tune.model.model import Model
        from ecoc_tune.tasks.candidates import CandidateModels
        from ecoc_tune.tasks.policy import PolicyFitter, PolicyKeys

        self._require_folder()
        candidate = self._snapshot.candidate(n, learners)
        models = CandidateModels(self._snapshot, self._functions)
        policy = PolicyFitter(self._snapshot, models, candidate, PolicyKeys(precision, coverage, costs))
        return Model(policy.applied_to(models.predictor(policy.candidate)).started())

    def export(
        self,
        folder: str | os.PathLike[str],
        *,
        n: int | None = None,
        learners: int | None = None,
        pareto: bool = False,
        top: int | None = None,
        onnx: bool = False,
        test_scores: bool = False,
        distil: bool = False,
        all_rows: bool = False,
        precision: float | None = None,
        coverage: float | None = None,
        costs: Any = None,
        data: Any = None,
        address: str | None = None,
    ) -> Path:
        """Writes best.yaml, candidates.csv and model/ for the pick or another candidate, and returns `folder`.

        `precision`, `coverage` and `costs` (a path, a frame or a list of dicts) give the model a policy.
        `distil` also trains one network on the ensemble's probabilities, and `all_rows` trains the model again with
        the test rows. Both read the source again, or take the `data` that the search had, and run on Ray at `address`.
        """
        from ecoc_tune.cluster.executor import TuneExecutor
        from ecoc_tune.tasks.exporting import ExportOptions, export_run
        from ecoc_tune.tasks.policy import PolicyKeys

        self._require_folder()
        options = ExportOptions(
            n=n,
            learners=learners,
            pareto=pareto,
            top=top,
            onnx=onnx,
            test_scores=test_scores,
            distil=distil,
            all_rows=all_rows,
            policy=PolicyKeys(precision, coverage, costs),
        )
        with TuneExecutor(address) as executor:  # Ray starts only if something has to be trained
            out = export_run(self._snapshot, self._functions, os.fspath(folder), options, data, executor)
        self._repeat_doubts()
        return out

    def report(self, out: str | os.PathLike[str] | None = None) -> Path:
        """Writes one HTML file, by default report.html in the run's folder, and returns its path."""
        from ecoc_tune.report.page import write_report
        from ecoc_tune.tasks.pictures import pictures_of

        if out is None:
            self._require_folder()
        path = Path(out or self._snapshot.folder.path).expanduser()
        file = path / "report.html" if path.is_dir() else path
        run = self._snapshot
        return write_report(run.manifest, run.results, current_audit(run), file, pictures_of(run), run.name)

    def audit(self, *, keep: Sequence[str] = (), data: Any = None, address: str | None = None) -> Figures:
        """Returns `suspects` (rows that may be mislabelled), `confusions` and `importance`, all from held-out rows.

        It reads the source again, or takes the `data` that the search was given. The `keep` columns are added to each
        suspect. Where the run has one fold, some more learners are trained, on Ray at `address`.
        """
        from ecoc_tune.cluster.executor import TuneExecutor
        from ecoc_tune.tasks import audit as auditing

        self._require_folder()
        keep = [keep] if isinstance(keep, str) else keep
        with TuneExecutor(address) as executor:
            audit = auditing.audit(self._snapshot, self._functions, data, keep, executor)
        return Figures(audit.model_dump(mode="json", exclude={"format_version", "pick", "sources"}))

    def _require_folder(self) -> None:
        if not is_remote(self.path) and not self._snapshot.folder.exists:
            raise InputError(
                f"This run's folder, {self.path}, is gone. An estimator without `out` keeps its run in a temporary "
                "folder, which a pickle does not hold. It still predicts; to keep the run as well, set out=."
            )

    @property
    def _results(self) -> Results:
        return self._snapshot.results

    def _shown(self, name: str) -> Figures | None:
        figures = self._results.model_copy(update={"candidates": []}).as_shown()[name]
        return Figures(figures) if figures else None

    def _repeat_doubts(self) -> None:
        verdict = self._results.verdict
        advice = self._results.advice
        has_cautions = bool(advice and advice.cautions)
        if verdict and (verdict.ship != "pick" or has_cautions):
            log.warning(verdict.sentence)
        elif advice and has_cautions:
            log.warning(advice.text())
