"""Bringing a job's run home through the dashboard, which serves it among Ray's logs."""

from pathlib import Path

from ecoc_tune.cluster.job_driver import RUNS_IN_LOGS
from ecoc_tune.cluster.jobs import JobClient
from ecoc_tune.errors import EcocTuneError
from ecoc_tune.storage.copies import copy_run
from ecoc_tune.storage.run_folder import RunFolder

_SECONDS_FOR_A_FILE = 86_400  # Ray's own 30 would cut a large one short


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
