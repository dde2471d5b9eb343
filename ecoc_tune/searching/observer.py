"""Whatever is told of a run's progress: the terminal, the cluster's metrics and MLflow."""

from pathlib import Path

from ecoc_tune.runs.folder import Manifest
from ecoc_tune.runs.results import Results, State


class Observer:
    def preparing(self, folder: Path) -> None:
        """A new run has slow work to do before it can have a manifest."""

    def began(self, manifest: Manifest, folder: Path) -> None:
        """The run has its manifest."""

    def progressed(self, results: Results) -> None:
        """The results so far have been saved."""

    def finished(self, results: Results) -> None:
        """The final results have been saved."""

    def stopped(self, state: State) -> None:
        """The search has failed or was interrupted."""
