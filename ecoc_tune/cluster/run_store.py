"""The runs on a cluster's head, read through the dashboard's log service. They outlive the Ray that made them."""

import glob
import re
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from ray.job_submission import JobDetails, JobStatus

from ecoc_tune.cluster.head import RUNS
from ecoc_tune.cluster.job_driver import ENDINGS
from ecoc_tune.cluster.jobs import JobClient, is_an_audit, name_of, owner_of
from ecoc_tune.errors import EcocTuneError, InputError, nearest_hint
from ecoc_tune.files import write_whole
from ecoc_tune.runs.copies import copy_run
from ecoc_tune.runs.folder import JOURNAL, MANIFEST, SPLITS, RunFolder
from ecoc_tune.runs.listing import RunStore, RunSummary, iso_time, newest_first
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.temporary import scratch_folder

_SECONDS_FOR_A_FILE = 86_400  # Ray's own 30 would cut a large one short
_AUDIT_FILE = re.compile(r"audit/(audit\.json|suspects\.csv|pictures-\w+\.safetensors)")


class ClusterRunStore(ExitStack, RunStore):
    """Its snapshots last until the end of its `with` block."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self.cluster = JobClient(url)
        self.place = self.cluster.url
        self._scratch = self.enter_context(scratch_folder())
        self._head = ""

    def names(self) -> list[str]:
        self._connect()
        folders = [name.rstrip("/") for name in self.files("*") if name.endswith("/") and not name.startswith(".")]
        return list(dict.fromkeys([*folders, *map(name_of, self.cluster.unfinished()), *self._failed_jobs()]))

    def read(self, name: str, file: str) -> bytes | None:
        path = f"{name}/{file}"
        if not self.files(glob.escape(path)):
            return None
        options = {"node_id": self._head, "filename": f"{RUNS}/{path}", "lines": -1, "timeout": _SECONDS_FOR_A_FILE}
        answer = self.cluster.request("GET", "/api/v0/logs/file", None, **options)
        if not answer.ok and self.files(glob.escape(path)):
            raise EcocTuneError(f"The cluster cannot send {path} (HTTP {answer.status_code}). Try again.")
        return answer.content if answer.ok else None

    def is_alive(self, name: str) -> bool:
        return any(name_of(job) == name and not is_an_audit(job) for job in self.cluster.unfinished())

    def summary(self, name: str) -> RunSummary | None:
        """A job that fails before its run has a manifest leaves at most a log."""
        summary = super().summary(name)
        if (summary is None or summary.trainings is None) and (job := self._failed_jobs().get(name)):
            started = iso_time((job.start_time or 0) / 1000)
            return RunSummary(name=name, owner=owner_of(job), state="failed", started=started)
        return summary

    def log_before_a_manifest(self, name: str) -> str:
        return self.cluster.log_of(name) if name in self.cluster.latest() else super().log_before_a_manifest(name)

    def command_to_add_a_run(self) -> str:
        return f"ecoc-tune submit DATA --label COLUMN --name NAME --address {self.place}"

    def whole_snapshot(self, name: str) -> RunSnapshot:
        folder = RunFolder(self._scratch / ".whole" / name)
        (folder.path / MANIFEST).unlink(missing_ok=True)  # the name may be another run's by now
        self.fetch(name, folder.path)
        return RunSnapshot(name, folder, folder.manifest(), folder.results())

    def summaries(self) -> list[RunSummary]:
        """A job that has not yet written to its run counts as running."""
        by_name = {summary.name: summary for summary in super().summaries()}
        for job in self.cluster.unfinished():
            if not is_an_audit(job):
                summary = by_name.setdefault(name_of(job), RunSummary(name=name_of(job), state="running"))
                summary.state = "running"
                summary.owner = summary.owner or owner_of(job)
                summary.started = summary.started or iso_time((job.start_time or 0) / 1000)
        return newest_first(list(by_name.values()))

    def snapshot(self, name: str) -> RunSnapshot:
        """It has what a report needs, and no learners. `name` may be a job's id."""
        place = self._place_of(name)
        folder = RunFolder(self._scratch / place.replace("/", "-"))
        (folder.path / MANIFEST).unlink(missing_ok=True)  # the name may be another run's by now
        is_alive = self.is_alive(place)

        def read(file: str) -> bytes | None:
            return None if file in (SPLITS, JOURNAL) else self.read(place, file)

        self._copy(place, read, ["bank/recipes/*", "shared/pictures-*"], folder)
        folder.mark_as_copy(of_live_run=is_alive)
        return RunSnapshot(name, folder, folder.manifest(), folder.results())

    def page_of_job(self, run: RunSnapshot) -> str | None:
        return self.cluster.page_of(run.manifest.job) if run.manifest.job else None

    def fetch(self, job_or_name: str, out: Path) -> None:
        place = self._place_of(job_or_name)
        folder = RunFolder(out)
        folder.require_run_or_room()
        with folder.locked():
            is_alive = self.is_alive(place)
            self._copy(place, lambda file: self.read(place, file), ["bank/*/*", "shared/*"], folder)
            folder.mark_as_copy(of_live_run=is_alive)

    def files(self, pattern: str) -> list[str]:
        """Returns the paths that match, from the folder of runs. A folder's ends in a slash."""
        if not self._head:
            self._connect()
        return [path.removeprefix(f"{RUNS}/") for path in self._log_files(f"{RUNS}/{pattern}")]

    def _failed_jobs(self) -> dict[str, JobDetails]:
        return {name: job for name, job in self.cluster.latest().items() if job.status == JobStatus.FAILED}

    def _connect(self) -> None:
        """After a restart, the head has a new id and a new log folder."""
        self._head = self.cluster.head_node()
        if not self._log_files(RUNS):
            with self.cluster.helper_job():
                pass

    def _log_files(self, pattern: str) -> list[str]:
        answer = self.cluster.request("GET", "/api/v0/logs", None, node_id=self._head, glob=pattern)
        if not answer.ok:
            raise EcocTuneError(f"The cluster cannot list its runs (HTTP {answer.status_code}). Try again.")
        return [path for paths in answer.json()["data"]["result"].values() for path in paths]

    def _place_of(self, job_or_name: str) -> str:
        """Returns the folder of a run, or of what a job ended with."""
        names = self.names()
        if job_or_name in names:
            return job_or_name
        if re.fullmatch(r"\w[\w.-]*", job_or_name) and (endings := self.files(f"*/{ENDINGS}/{job_or_name}")):
            return endings[0].rstrip("/")
        name = re.sub(r"-\d{8}-\d{6}-\w{4}$", "", job_or_name)
        if name not in names:
            hint = nearest_hint(job_or_name, names) if names else "It has no runs."
            raise InputError(f"The cluster has no run or job {job_or_name!r} with results. {hint}")
        is_its_latest_job = f'"{job_or_name}"'.encode() in (self.read(name, MANIFEST) or b"")
        if not is_its_latest_job and all(job.submission_id != job_or_name for job in self.cluster.unfinished()):
            raise InputError(f"{job_or_name} left no results, and its log says why. The run itself is {name!r}.")
        return name

    def _copy(self, place: str, read: Callable[[str], bytes | None], patterns: list[str], folder: RunFolder) -> None:
        def matching(*patterns: str) -> list[str]:
            paths = [path for pattern in patterns for path in self.files(f"{glob.escape(place)}/{pattern}")]
            return [path.removeprefix(f"{place}/") for path in paths]

        if not copy_run(read, lambda: dict.fromkeys(matching(*patterns)), folder):
            if self.is_alive(place):
                raise InputError(f"The search {place!r} is still preparing its data. Try again later.")
            raise InputError(f"The run {place!r} on the cluster is damaged or empty: it has no {MANIFEST}.")
        for file in filter(_AUDIT_FILE.fullmatch, matching("audit/*")):
            if (content := read(file)) is not None:
                write_whole(folder.path / file, content)
