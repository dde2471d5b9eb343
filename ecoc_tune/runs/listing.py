"""The runs of a folder or of an `s3://` prefix, a line for each. The run folders are all that is read."""

import os
import shlex
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json

from ecoc_tune.errors import InputError, first_line
from ecoc_tune.inputs.locations import address_within, object_store, read_bytes
from ecoc_tune.runs.copies import TRANSFERS_AT_ONCE
from ecoc_tune.runs.folder import LOG, MANIFEST, RESULTS, RunFolder, is_log_of_a_preparation, latest_in_log
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.space.loading import is_remote

# All that a summary needs comes first in its files, and parsing the rest would make a long list slow.
_BYTES_PARSED = 8192
_LONGEST_ACTIVITY = 70


class RunSummary(BaseModel):
    """`accuracy`, `n` and `learners` are the leader's, on validation rows."""

    name: str
    owner: str | None = None
    state: str  # a run's own, or "damaged"
    trainings: int | None = None
    budget: int | None = None  # of trainings
    accuracy: float | None = None
    n: int | None = None
    learners: int | None = None
    members: int = 1
    started: str | None = None
    activity: str | None = None  # the latest line of its log, until it has trained a learner


class RunStore(ABC):
    """A place where runs lie side by side, each under its name."""

    place: str

    @abstractmethod
    def names(self) -> list[str]:
        """Returns those of the folders that may be runs."""

    @abstractmethod
    def read(self, name: str, file: str) -> bytes | None:
        """Returns None if the run has no such file."""

    @abstractmethod
    def is_alive(self, name: str) -> bool:
        """Returns whether a search is at work on the run."""

    @abstractmethod
    def snapshot(self, name: str) -> RunSnapshot: ...

    def command_to_add_a_run(self) -> str:
        return f"ecoc-tune search DATA --label COLUMN --out {shlex.quote(self.place.rstrip('/'))}/NAME"

    def whole_snapshot(self, name: str) -> RunSnapshot:
        """Returns one whose learners can be read too."""
        return self.snapshot(name)

    def log_before_a_manifest(self, name: str) -> str:
        """Returns what is known of a search that has not got as far as its manifest."""
        return (self.read(name, LOG) or b"").decode(errors="replace")

    def page_of_job(self, run: RunSnapshot) -> str | None:
        return None

    def summaries(self) -> list[RunSummary]:
        """The newest come first."""
        with ThreadPoolExecutor(TRANSFERS_AT_ONCE) as threads:
            return newest_first(list(threads.map(self.summary, self.names())))

    def summary(self, name: str) -> RunSummary | None:
        """Returns None for a folder that is no run."""
        manifest_json, results_json = self.read(name, MANIFEST), self.read(name, RESULTS)
        if manifest_json is None and self.is_alive(name):  # it is still preparing its data
            started = self._first_logged_at(name)
            return RunSummary(name=name, state="running", started=started, activity=self._activity(name))
        if manifest_json is None and results_json is None and is_log_of_a_preparation(self.read(name, LOG)):
            return RunSummary(name=name, state="interrupted", started=self._first_logged_at(name))
        if not any(b'"format_version"' in (content or b"")[:100] for content in (manifest_json, results_json)):
            return None if self.read(name, LOG) is None else RunSummary(name=name, state="damaged")

        figures: dict[str, Any] = {"name": name, "state": "damaged"}
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            manifest = _beginning_of(manifest_json)
            figures["owner"] = manifest.get("owner")
            figures["started"] = manifest.get("started") or self._first_logged_at(name)
            figures["budget"] = manifest.get("resolved", {}).get("budget", {}).get("trainings")
            results = _beginning_of(results_json)
            figures |= {key: (results["best"] or {}).get(key) for key in ("accuracy", "n", "learners")}
            figures["members"] = len((results["best"] or {}).get("members", [])) or 1
            is_abandoned = results["state"] == "running" and not self.is_alive(name)
            if is_abandoned and self.read(name, RESULTS) != results_json:  # it ended just now
                return self.summary(name)
            state = "interrupted" if is_abandoned else results["state"]
            if state == "running" and not results["trainings"]:
                figures["activity"] = self._activity(name)
            return RunSummary.model_validate(figures | {"state": state, "trainings": results["trainings"]})
        return RunSummary.model_construct(**figures)

    def _activity(self, name: str) -> str | None:
        return latest_in_log(self.read(name, LOG))[:_LONGEST_ACTIVITY] or None

    def _first_logged_at(self, name: str) -> str | None:
        with suppress(ValueError):
            return iso_time(datetime.fromisoformat((self.read(name, LOG) or b"")[:19].decode()).timestamp())
        return None


class FolderRunStore(RunStore):
    def __init__(self, folder: str) -> None:
        self.place = folder
        self._path = Path(folder).expanduser()
        if RunFolder(self._path).exists:
            raise InputError(f"{folder} is one run. Give the folder that holds it, or use `ecoc-tune show`.")

    def names(self) -> list[str]:
        if not self._path.exists() and self._path == Path("runs"):  # no search has been run here yet
            return []
        if not self._path.is_dir():
            raise InputError(f"{self.place} is not a folder.")
        return [entry.name for entry in os.scandir(self._path) if entry.is_dir() and not entry.name.startswith(".")]

    def summaries(self) -> list[RunSummary]:
        """Threads would only slow local files down."""
        return newest_first([self.summary(name) for name in self.names()])

    def read(self, name: str, file: str) -> bytes | None:
        try:
            return (self._path / name / file).read_bytes()
        except OSError:
            return None

    def is_alive(self, name: str) -> bool:
        return RunFolder(self._path / name).is_alive()

    def snapshot(self, name: str) -> RunSnapshot:
        return RunSnapshot.of(str(self._path / name))


class BucketRunStore(RunStore):
    def __init__(self, address: str) -> None:
        self.place = address

    def names(self) -> list[str]:
        store, prefix = object_store(self.place)
        try:
            entries = store.ls(prefix, detail=True)
        except OSError as error:
            raise InputError(f"Cannot read {self.place} ({first_line(error)}).") from None
        return [entry["name"].rsplit("/", 1)[-1] for entry in entries if entry["type"] == "directory"]

    def read(self, name: str, file: str) -> bytes | None:
        try:
            return read_bytes(address_within(self.place, f"{name}/{file}"))
        except FileNotFoundError:
            return None

    def is_alive(self, name: str) -> bool:
        from ecoc_tune.runs.mirror import Mirror

        return Mirror(address_within(self.place, name), "copies").is_alive()

    def snapshot(self, name: str) -> RunSnapshot:
        return RunSnapshot.of(address_within(self.place, name))


def run_store_in(place: str) -> RunStore:
    return BucketRunStore(place) if is_remote(place) else FolderRunStore(place)


def newest_first(summaries: list[RunSummary | None]) -> list[RunSummary]:
    return sorted(filter(None, summaries), key=lambda run: (str(run.started or ""), run.name), reverse=True)


def iso_time(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="seconds")


def _beginning_of(content: bytes | None) -> dict[str, Any]:
    if content is None or not content[-16:].rstrip().endswith(b"}"):
        raise ValueError("the file is missing or cut short")
    return from_json(content[:_BYTES_PARSED], allow_partial=len(content) > _BYTES_PARSED)
