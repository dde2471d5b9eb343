"""Searches as jobs of a Ray cluster, through its dashboard's URL."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import ray
import requests
from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobStatus, JobSubmissionClient

from ecoc_tune.cluster.connection import TOKEN_ADVICE
from ecoc_tune.cluster.job_driver import RUNS_IN_LOGS
from ecoc_tune.cluster.private_ray import token_headers
from ecoc_tune.errors import EcocTuneError, InputError, first_line, nearest_hint
from ecoc_tune.runs.copies import copy_run
from ecoc_tune.runs.folder import RunFolder
from ecoc_tune.temporary import environment

log = logging.getLogger(__name__)

OLDEST_RAY = (2, 61)
_TIMEOUT_SECONDS = (5, 120)  # to connect, and then for each piece of an answer
_RUN_KEY = "ecoc-tune run"
STOP_SECONDS = 120  # for a stopped search to save its state and finish its uploads; Ray's own are 3
_SECONDS_FOR_A_FILE = 86_400  # Ray's own 30 would cut a large one short


class JobClient:
    def __init__(self, url: str) -> None:
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        logging.getLogger("ray").setLevel(logging.CRITICAL)
        self._require_usable_version()
        # Ray's client would let these variables override the address that the user typed.
        with self.explained(), environment({"RAY_ADDRESS": None, "RAY_API_SERVER_ADDRESS": None}):
            self.client = JobSubmissionClient(self.url)

    def get(self, endpoint: str, **parameters: Any) -> requests.Response:
        with self.explained():
            answer = requests.get(self.url + endpoint, parameters, headers=token_headers(), timeout=_TIMEOUT_SECONDS)
            if answer.status_code == 401 and token_headers():  # a wrong token gets 403
                raise InputError(f"The cluster at {self.url} has authentication off. Set RAY_AUTH_MODE=disabled.")
            if answer.status_code in (401, 403):
                raise AuthenticationError("refused")
        return answer

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Another library's words are not passed on where they might hold the token."""
        try:
            yield
        except (AuthenticationError, requests.exceptions.InvalidHeader):
            raise InputError(f"The cluster at {self.url} {TOKEN_ADVICE}") from None
        except (requests.RequestException, ConnectionError):
            raise InputError(
                f"No Ray dashboard answers at {self.url}. Check the address, and any tunnel to it."
            ) from None
        except RuntimeError as error:
            raise EcocTuneError(f"The cluster at {self.url} failed ({first_line(error)}).") from None

    def submit(self, job: str, run: str, settings: dict[str, str], **submission: Any) -> None:
        for other in self._searches():
            if _run_of(other) == run and not other.status.is_terminal():
                raise InputError(f"{other.submission_id} is still running on {run}. Stop it, or wait for it.")
        with self.explained():
            self.client.submit_job(submission_id=job, metadata=settings | {_RUN_KEY: run}, **submission)

    def page_of(self, job: str) -> str:
        return f"{self.url}/#/jobs/{job}"

    def find(self, job_or_name: str) -> JobDetails:
        known: dict[str, JobDetails] = {}
        for job in self._searches():
            known |= {str(job.submission_id): job, (job.metadata or {})["job_name"]: job}
        if job_or_name not in known:
            hint = nearest_hint(job_or_name, known) if known else "It has no searches."
            raise InputError(f"The cluster has no job {job_or_name!r}. {hint}")
        return known[job_or_name]

    def listing(self) -> list[dict[str, str]]:
        rows = []
        for job in self._searches():
            started = time.strftime("%Y-%m-%d %H:%M", time.localtime((job.start_time or 0) / 1000))
            name = (job.metadata or {})["job_name"]
            status = job.status.value.lower()
            rows.append(
                {"job": str(job.submission_id), "name": name, "status": status, "started": started, "run": _run_of(job)}
            )
        return rows

    def log_of(self, job: str) -> str:
        with self.explained():
            return self.client.get_job_logs(str(self.find(job).submission_id))

    def follow(self, job: str, out: TextIO) -> int:
        """Copies the log to `out` until the job ends, and returns the exit status that the search had."""
        shown = 0
        while True:
            details = self.find(job)
            text = self.log_of(job)
            print(text[shown:], end="", file=out, flush=True)
            shown = max(shown, len(text))
            if details.status.is_terminal():
                break
            time.sleep(1)
        if details.status == JobStatus.FAILED and details.driver_exit_code not in (1, 2):
            print(f"The job failed: {(details.message or '').splitlines()[0]}", file=out)
        statuses = {JobStatus.SUCCEEDED: 0, JobStatus.STOPPED: 130}
        return statuses.get(details.status, 2 if details.driver_exit_code == 2 else 1)

    def stop(self, job: str) -> str:
        job = str(self.find(job).submission_id)
        with self.explained():
            self.client.stop_job(job)
        deadline = time.monotonic() + STOP_SECONDS + 10  # so that a `submit` right after this finds the run free
        while not (status := self.find(job).status).is_terminal() and time.monotonic() < deadline:
            time.sleep(0.5)
        return f"{job}: {status.value.lower()}"

    def _searches(self) -> list[JobDetails]:
        """Oldest first."""
        with self.explained():
            ours = [job for job in self.client.list_jobs() if _run_of(job)]
        return sorted(ours, key=lambda job: job.start_time or 0)

    def _require_usable_version(self) -> None:
        answer = self.get("/api/version")
        try:
            theirs = answer.json()["ray_version"]
            release = tuple(int(part) for part in theirs.split(".")[:2])
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self.url} is not a Ray dashboard, whose port is usually 8265.") from None
        if release < OLDEST_RAY or release[0] != OLDEST_RAY[0]:
            raise InputError(
                f"The cluster runs Ray version {theirs} and this machine {ray.__version__}; ecoc-tune needs "
                f"{OLDEST_RAY[0]}.{OLDEST_RAY[1]} or a later {OLDEST_RAY[0]}.x on both."
            )
        if theirs != ray.__version__:
            log.warning(f"The cluster runs Ray version {theirs} and this machine {ray.__version__}.")


def _run_of(job: JobDetails) -> str:
    return (job.metadata or {}).get(_RUN_KEY, "")


def fetch_run(cluster: JobClient, job: str, out: Path) -> None:
    details = cluster.find(job)
    root = f"{RUNS_IN_LOGS}/{details.submission_id}/"
    node = details.driver_node_id

    def matching(pattern: str) -> list[str]:
        answer = cluster.get("/api/v0/logs", node_id=node, glob=root + pattern)
        if not answer.ok:
            raise EcocTuneError(f"The cluster cannot list the files of {job} (HTTP {answer.status_code}).")
        by_kind = answer.json()["data"]["result"]
        return [name.removeprefix(root) for names in by_kind.values() for name in names]

    def read(name: str) -> bytes | None:
        answer = cluster.get(
            "/api/v0/logs/file", node_id=node, filename=root + name, lines=-1, timeout=_SECONDS_FOR_A_FILE
        )
        if not answer.ok and matching(name):
            raise EcocTuneError(f"The cluster cannot send {name} (HTTP {answer.status_code}). Fetch again.")
        return answer.content if answer.ok else None

    folder = RunFolder(out)
    folder.require_run_or_room()
    with folder.locked():
        if not node or not copy_run(read, lambda: dict.fromkeys(matching("bank/*/*") + matching("shared/*")), folder):
            status = details.status.value.lower()
            raise EcocTuneError(f"{details.submission_id} is {status} and has no run to fetch. See its log.")
        folder.mark_as_copy(of_live_run=not details.status.is_terminal())
