"""Checking a search, a retraining or an audit here, and starting it as a job of a cluster."""

import getpass
import os
import re
import shlex
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ecoc_tune.cluster.head import RUNS
from ecoc_tune.cluster.job_driver import Job, require_same_owner
from ecoc_tune.cluster.jobs import JobClient
from ecoc_tune.cluster.run_store import ClusterRunStore
from ecoc_tune.cluster.shipping import SPACE_FILE, Shipment
from ecoc_tune.cluster.uploads import upload
from ecoc_tune.encoders.image_networks import is_on_the_hub
from ecoc_tune.errors import InputError, nearest_hint
from ecoc_tune.learners.user_code import Networks, named_functions, require_named
from ecoc_tune.runs.folder import RunFolder
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.space.keys import SearchSpace
from ecoc_tune.space.loading import flattened, is_remote, load_space
from ecoc_tune.tasks.preparing import prepare_afresh

_NOT_IN_A_NAME = r"[^A-Za-z0-9_.-]"


@dataclass(frozen=True)
class Submission:
    """Each method returns the cluster and the job's id."""

    url: str
    name: str | None = None
    out: str | None = None
    owner: str | None = None
    sends_files: bool = True

    def search(self, space: SearchSpace, stem: str, command: str) -> tuple[JobClient, str]:
        """`stem` names a run that has no name. `command` would repeat the search on this machine."""
        name = _checked_name(self.name or re.sub(_NOT_IN_A_NAME, "-", stem).strip("-.") or "search")
        run = self._folder_of(name)
        if space.data.source is None:
            raise InputError("data.source is required.")
        if self.sends_files and _is_all_here(space):
            # The cluster fetches any default encoders itself.
            keys = space.data if space.data.encoder_names else space.data.model_copy(update={"encoder": "none"})
            prepare_afresh(space.model_copy(update={"data": keys}))
        with Shipment(sends_files=self.sends_files) as shipment, ClusterRunStore(self.url) as run_store:
            self._require_own_name(run_store, name, run)
            shipment.add_space(space)
            settings = flattened(space.model_dump(mode="json", exclude_defaults=True))
            return self._start(run_store, shipment, name, run, ["search", SPACE_FILE, "--out", run], command, settings)

    def retrain(
        self, previous_name: str, data: str, overrides: Sequence[str], networks: Networks | None
    ) -> tuple[JobClient, str]:
        if self.name in (None, previous_name):
            raise InputError("--retrain needs a new --name, since the previous run stays as it is.")
        name = _checked_name(str(self.name))
        run = self._folder_of(name)
        with Shipment(sends_files=self.sends_files) as shipment, ClusterRunStore(self.url) as run_store:
            previous, options = _finished_run(run_store, previous_name, networks, shipment)
            self._require_own_name(run_store, name, run)
            options += [word for override in overrides for word in ("--set", override)]
            keys = load_space(previous.manifest.given.model_dump(exclude_defaults=True), overrides).data
            copy = (
                data
                if is_remote(data)
                else shipment.add_input("source", os.path.abspath(os.path.expanduser(data)), keys)
            )
            arguments = ["retrain", f"~/{RUNS}/{previous_name}", copy, "--out", run, *options]
            command = shlex.join(["ecoc-tune", "retrain", previous_name, data, "--out", name, *options])
            return self._start(run_store, shipment, name, run, arguments, command, {"retrains": previous_name})

    def audit(self, name: str, networks: Networks | None) -> tuple[JobClient, str]:
        if self.name or self.out:
            raise InputError("--audit takes no --name or --out, since what it finds is kept in the audited run.")
        run = f"~/{RUNS}/{name}"
        with Shipment(sends_files=False) as shipment, ClusterRunStore(self.url) as run_store:
            _, options = _finished_run(run_store, name, networks, shipment)
            arguments = ["audit", run, "--out", f"{run}/audit/suspects.csv", *options]
            return self._start(run_store, shipment, name, run, arguments, "", {})

    @property
    def _owner(self) -> str:
        owner = self.owner or getpass.getuser()
        if not owner.isprintable() or len(owner) > 80:
            raise InputError(f"--owner takes up to 80 printable characters; got {owner!r}.")
        return owner

    def _folder_of(self, name: str) -> str:
        run = self.out or f"~/{RUNS}/{name}"
        if not (is_remote(run) or run.startswith("~") or PurePosixPath(run).is_absolute()):
            raise InputError(
                f"--out is as the cluster sees it, so it should be an absolute path or s3://; got {run!r}."
            )
        return run

    def _require_own_name(self, run_store: ClusterRunStore, name: str, run: str) -> None:
        """The job checks again, under the run's lock. This spares the user an upload and a wait."""
        run_store.cluster.require_free(name, run)
        if summary := run_store.summary(name):
            require_same_owner(name, summary.owner, self._owner)

    def _start(
        self,
        run_store: ClusterRunStore,
        shipment: Shipment,
        name: str,
        run: str,
        arguments: list[str],
        command: str,
        settings: dict[str, str],
    ) -> tuple[JobClient, str]:
        job = Job(
            id=f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}",
            name=name,
            owner=self._owner,
            command=command,
            ui_command=shlex.join(["ecoc-tune", "ui", "--address", run_store.place]),
            copies=shipment.copies,
        )
        upload(shipment, run_store)
        run_store.cluster.submit(job, run, arguments, shipment.working_folder, settings)
        return run_store.cluster, job.id


def refuse_a_run(path: str | os.PathLike[str]) -> None:
    if RunFolder(Path(path).expanduser()).exists:
        raise InputError(
            f"{path} is a run, and submit takes data or a search space. "
            "For a run on the cluster, use `submit DATA --retrain NAME --name NEW_NAME` or `submit --audit NAME`."
        )


def _checked_name(name: str) -> str:
    if re.search(_NOT_IN_A_NAME, name) or name.startswith((".", "-")) or len(name) > 80:
        raise InputError(
            f"--name takes up to 80 letters, digits and _ . - and starts with none of the last two; got {name!r}."
        )
    return name


def _finished_run(
    run_store: ClusterRunStore, name: str, networks: Networks | None, shipment: Shipment
) -> tuple[RunSnapshot, list[str]]:
    """Returns the run, and the options that name its networks. Their code is added to the shipment."""
    if name not in (names := run_store.names()):
        raise InputError(f"The cluster has no run {name!r}. {nearest_hint(name, names) if names else 'It has none.'}")
    run = run_store.snapshot(name)
    if run.results.state != "finished":
        raise InputError(f"This needs a finished search, and {name} is {run.results.state}.")
    functions = named_functions(networks, run.manifest.user_networks())
    require_named(run.manifest.user_networks(), functions)
    shipment.add_code(functions)
    return run, [word for function in functions for word in ("--network", function)]


def _is_all_here(space: SearchSpace) -> bool:
    """Whatever needs a download, or only the cluster can see, is checked there."""
    members = space.training.members()
    named = [
        space.data.source,
        space.data.validation,
        space.data.test,
        *space.data.encoder_names,
        *(member.weights for member in members),
    ]
    named += [member.network for member in members if is_on_the_hub(member.network)]
    return all(name == "digits" or Path(name).expanduser().exists() for name in named if isinstance(name, str))
