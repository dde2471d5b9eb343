"""Searches as jobs of a Ray cluster, through its dashboard's URL."""

import logging
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import ray
import requests
from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobStatus, JobSubmissionClient

from ecoc_tune.cluster.connection import PACKAGE_FOLDER, TOKEN_ADVICE
from ecoc_tune.cluster.job_driver import JOB_VARIABLE, Job
from ecoc_tune.cluster.private_ray import token_headers
from ecoc_tune.errors import EcocTuneError, InputError, first_line, nearest_hint
from ecoc_tune.temporary import environment

log = logging.getLogger(__name__)

OLDEST_RAY = (2, 61)
_TIMEOUT_SECONDS = (5, 120)  # to connect, and then for each piece of an answer
_SECONDS_FOR_A_BODY = 900  # the limit on connecting holds for sending too
_SECONDS_TO_LET_GO = 20
_RUN_KEY = "ecoc-tune run"
STOP_SECONDS = 120  # for a stopped search to save its state and finish its uploads; Ray's own are 3


class JobClient:
    def __init__(self, url: str) -> None:
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        logging.getLogger("ray").setLevel(logging.CRITICAL)
        self._require_usable_version()
        # Ray's client would let these variables override the address that the user typed.
        with self.explained(), environment({"RAY_ADDRESS": None, "RAY_API_SERVER_ADDRESS": None}):
            self.client = JobSubmissionClient(self.url)

    def request(self, method: str, endpoint: str, body: bytes | None = None, **parameters: Any) -> requests.Response:
        with self.explained():
            answer = requests.request(
                method,
                self.url + endpoint,
                params=parameters,
                data=body,
                headers=token_headers(),
                timeout=_SECONDS_FOR_A_BODY if body else _TIMEOUT_SECONDS,
            )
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

    def require_free(self, name: str, run: str) -> None:
        for other in self.unfinished():
            if _run_of(other) == run or name_of(other) == name:
                raise InputError(
                    f"{other.submission_id}, of {owner_of(other)}, is still running on {_run_of(other)}. "
                    "Wait for it, or choose another --name."
                )

    def submit(self, job: Job, run: str, arguments: list[str], working_folder: Path, settings: dict[str, str]) -> None:
        """The job runs `ecoc-tune` with these `arguments`. Its page in the dashboard shows the `settings`."""
        self.require_free(job.name, run)
        facts = {"job_name": job.name, "owner": job.owner, "command": arguments[0], "to watch it live": job.ui_command}
        variables = {JOB_VARIABLE: job.model_dump_json(), "RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)}
        with self.explained():
            self.client.submit_job(
                submission_id=job.id,
                entrypoint=shlex.join(["python", "-m", "ecoc_tune", *arguments, "--address", "auto"]),
                metadata=facts | settings | {_RUN_KEY: run},
                runtime_env=_with_this_package({"working_dir": str(working_folder), "env_vars": variables}),
            )

    @contextmanager
    def helper_job(self, *arguments: str) -> Iterator[Callable[[], str]]:
        """Runs `cluster.head` as a job, and waits for it after the block. What it yields returns that job's log."""
        with self.explained():
            job = self.client.submit_job(
                entrypoint=shlex.join(["python", "-m", "ecoc_tune.cluster.head", *arguments]),
                metadata={"job_name": "ecoc-tune prepares the head"},
                runtime_env=_with_this_package({}),
            )

        def has_ended() -> bool:
            with self.explained():
                details = self.client.get_job_info(job)
            if details.status in (JobStatus.FAILED, JobStatus.STOPPED):
                cause = (details.message or "it was stopped").strip().splitlines()[-1]
                raise EcocTuneError(f"The cluster's head could not do its part ({cause}). See {self.page_of(job)}")
            return details.status.is_terminal()

        def log_so_far() -> str:
            has_ended()
            with self.explained():
                return self.client.get_job_logs(job)

        try:
            yield log_so_far
            while not has_ended():
                time.sleep(0.2)
        except BaseException:
            with suppress(EcocTuneError), self.explained():
                self.client.stop_job(job)
            raise
        self._delete_once_unwatched(job)

    def head_node(self) -> str:
        """Returns the head's id, which changes when it restarts."""
        filters = {"filter_keys": "is_head_node", "filter_predicates": "=", "filter_values": "true"}
        answer = self.request("GET", "/api/v0/nodes", None, **filters)
        nodes = answer.json()["data"]["result"]["result"] if answer.ok else []
        for node in nodes:
            if node["state"] == "ALIVE":
                return node["node_id"]
        raise EcocTuneError(f"The head of the cluster at {self.url} is not up yet. Try again.")

    def unfinished(self) -> list[JobDetails]:
        return [job for job in self._searches() if not job.status.is_terminal()]

    def latest(self) -> dict[str, JobDetails]:
        """Returns each run's latest search or retraining, by the run's name."""
        return {name_of(job): job for job in self._searches() if not is_an_audit(job)}

    def page_of(self, job: str) -> str:
        return f"{self.url}/#/jobs/{job}"

    def find(self, job_or_name: str) -> JobDetails:
        known: dict[str, JobDetails] = {}
        for job in self._searches():
            known |= {str(job.submission_id): job, name_of(job): job}
        if job_or_name not in known:
            hint = nearest_hint(job_or_name, known) if known else "It has no searches."
            raise InputError(f"The cluster has no job {job_or_name!r}. {hint}")
        return known[job_or_name]

    def listing(self) -> list[dict[str, str]]:
        rows = []
        for job in self._searches():
            started = time.strftime("%Y-%m-%d %H:%M", time.localtime((job.start_time or 0) / 1000))
            name = name_of(job)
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

    def _delete_once_unwatched(self, job: str) -> None:
        """Ray watches a job for a few seconds after its end, and lists one that is deleted meanwhile as failed.

        Its event log says when it has let go. If that never comes, the job stays in the list as a success.
        """
        events = {"node_id": self.head_node(), "filename": "events/event_JOBS.log", "lines": 100}
        deadline = time.monotonic() + _SECONDS_TO_LET_GO
        while f"Completed a ray job {job}" not in self.request("GET", "/api/v0/logs/file", None, **events).text:
            if time.monotonic() > deadline:
                return
            time.sleep(0.2)
        with self.explained():
            self.client.delete_job(job)

    def _searches(self) -> list[JobDetails]:
        """Oldest first."""
        with self.explained():
            ours = [job for job in self.client.list_jobs() if _run_of(job)]
        return sorted(ours, key=lambda job: job.start_time or 0)

    def _require_usable_version(self) -> None:
        answer = self.request("GET", "/api/version")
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


def name_of(job: JobDetails) -> str:
    return (job.metadata or {})["job_name"]


def owner_of(job: JobDetails) -> str | None:
    return (job.metadata or {}).get("owner")


def is_an_audit(job: JobDetails) -> bool:
    return (job.metadata or {}).get("command") == "audit"


def _with_this_package(runtime_env: dict[str, Any]) -> dict[str, Any]:
    return runtime_env | {"py_modules": [str(PACKAGE_FOLDER)], "excludes": ["__pycache__"]}
