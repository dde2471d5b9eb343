"""One invocation of a search: start, resume or extend."""

import dataclasses
import errno
import functools
import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ecoc_tune.api.preparing import Prepared, prepare
from ecoc_tune.api.resuming import carried_ledger, earlier_run
from ecoc_tune.cluster.connection import ray_session
from ecoc_tune.cluster.job_driver import COMMAND_VARIABLE, current_job, offer_for_fetching, with_submitted_paths
from ecoc_tune.data.arrays import fit_array
from ecoc_tune.errors import EcocTuneError, InputError, first_line
from ecoc_tune.planning.planner import Planner
from ecoc_tune.planning.results import final_results, interim_results
from ecoc_tune.report.progress import Progress
from ecoc_tune.report.text import overview, status_line
from ecoc_tune.spec.loading import is_remote
from ecoc_tune.spec.schema import SearchSpace
from ecoc_tune.storage.files import read_tensors, tensor_bytes, write_whole
from ecoc_tune.storage.mirror import Mirror
from ecoc_tune.storage.run_folder import JOURNAL, LOG, Manifest, RunFolder
from ecoc_tune.training.jobs import Workload
from ecoc_tune.training.recipes import BUILT_IN

log = logging.getLogger(__name__)

_QUICK_SECONDS = 3.0
_SNAPSHOT_SECONDS = 1.0
_SNAPSHOT_SHARE = 0.02  # of the driver's time, however many candidates there are


def run_search(
    space: SearchSpace, data: Any, functions: dict[str, Any], out: str, address: str | None, command: str
) -> None:
    began = time.monotonic()
    mirror = Mirror(out, "runs") if is_remote(out) else None
    folder = mirror.folder if mirror else RunFolder(Path(out).expanduser())
    try:
        with Progress() as progress, folder.locked(), ExitStack() as stack:
            if mirror:
                stack.enter_context(mirror.mirroring())
                folder.mark_as_copy(of_live_run=False)
            bank = folder.bank()
            earlier = earlier_run(folder, bank)
            connect = functools.cache(lambda: stack.enter_context(ray_session(address)))
            # A resumed run may have nothing left to train, and so no use for Ray.
            prepared = _overlapped(
                lambda: prepare(space, data, functions, earlier, command, progress.warnings),
                if_slow=None if earlier else connect,
            )
            if current_job():
                prepared = dataclasses.replace(prepared, manifest=_as_submitted(prepared.manifest))
            ledger = carried_ledger(folder, earlier, prepared.manifest, bank)
            ledger.seconds += time.monotonic() - began
            splits, is_default_budget = prepared.workload.dataset.splits, space.budget.trainings is None
            planner = Planner(
                prepared.manifest.resolved, prepared.grid, splits, bank, ledger, may_stop_early=is_default_budget
            )
            log.info(f"{overview(prepared.manifest, splits)}\nRun: {out}")
            _Invocation(folder, prepared, planner, progress).run(connect)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            advice = "Every finished learner is kept: free some space and run the same command to resume."
            raise EcocTuneError(f"The disk is full, while writing to {folder.path}. {advice}") from error
        raise


def _overlapped(work: Callable[[], Prepared], if_slow: Callable[[], None] | None) -> Prepared:
    """Ray starts while slow data loads. A quick refusal never waits for it."""
    outcome: Future[Prepared] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    # A daemon, so that Ctrl-C need not wait for it. Ray itself must start from the calling thread.
    threading.Thread(target=attempt, daemon=True).start()
    if if_slow and not wait([outcome], timeout=_QUICK_SECONDS).done:
        if_slow()
    return outcome.result()


def _as_submitted(manifest: Manifest) -> Manifest:
    """A fetched run should speak of the user's own files and command."""
    restored = Manifest.model_validate_json(with_submitted_paths(manifest.model_dump_json()))
    return restored.model_copy(update={"command": os.environ[COMMAND_VARIABLE]})


@dataclasses.dataclass
class _Invocation:
    folder: RunFolder
    prepared: Prepared
    planner: Planner
    progress: Progress
    next_snapshot: float = 0.0

    def run(self, connect: Callable[[], None]) -> None:
        """Ray shuts down after this returns, so the run's last state never waits for it."""
        planner = self.planner
        needs_ray = planner.needs_workers() or bool(current_job())
        # A run with results must not change if the cluster refuses. A new one can be shown while Ray starts.
        demand = self._demand(connect) if needs_ray and len(planner.bank) else None
        try:
            self.folder.begin(self.prepared.manifest, planner.splits, interim_results(planner))
            self.progress.log_to(self.folder.path / LOG)
            planner.bank.remove_damaged()
            planner.open_study(self.folder.path / JOURNAL)
            if needs_ray:
                demand = demand or self._demand(connect)
                offer_for_fetching(self.folder.path)
            if not planner.is_finished:
                self._train(demand)
            results = final_results(planner)
        except BaseException as error:
            state, reason = "failed", str(error) if isinstance(error, EcocTuneError) else first_line(error)
            if isinstance(error, KeyboardInterrupt):
                state, reason = "interrupted", "it was stopped"
            with suppress(OSError):  # on a full disk, readers see a run whose process is gone
                self.folder.save_results(interim_results(planner, state, reason))
                log.debug(f"{state.capitalize()}: {reason}")
            raise
        self.folder.save_results(results)
        log.debug(f"{status_line(results)}\n{results['verdict']['sentence']}")

    def _demand(self, connect: Callable[[], None]) -> Any:
        connect()
        from ecoc_tune.cluster.capacity import Demand

        small = BUILT_IN.keys() - {"nin", "alexnet"}
        all_small = all(b.stacks or b.recipe.network in small for b in self.prepared.workload.blueprints)
        return Demand.of(self.planner.space.resources, small_networks=all_small)

    def _train(self, demand: Any) -> None:
        from ecoc_tune.cluster.metrics import Gauges
        from ecoc_tune.cluster.tuning import run_trials

        gauges = Gauges(self.folder.path.name)

        def snapshot() -> None:
            if (began := time.monotonic()) < self.next_snapshot:
                return
            results = interim_results(self.planner)
            self.folder.save_results(results)
            self.progress.update(results)
            gauges.update(results)
            self.next_snapshot = began + max(_SNAPSHOT_SECONDS, (time.monotonic() - began) / _SNAPSHOT_SHARE)

        workload = self.prepared.workload
        if workload.blueprints[0].recipe.freeze:
            workload = self._on_features(workload, demand)
        run_trials(self.planner, workload, demand, snapshot)
        gauges.update(interim_results(self.planner))

    def _on_features(self, workload: Workload, demand: Any) -> Workload:
        """The same workload, with the frozen trunk's features in place of the images."""
        from ecoc_tune.cluster.features import compute_features

        manifest, dataset = self.prepared.manifest, workload.dataset
        file = self.folder.shared_file("features", manifest)
        try:
            features = read_tensors(file)["features"]
        except InputError:
            log.info(f"Computing the trunk's features of {len(dataset.x):,} images, once.")
            features = compute_features(workload, demand)
            write_whole(file, tensor_bytes({"features": features}))
        fitted = fit_array(features, dataset.splits.train)
        scaling = {"/mean": np.array(fitted.mean), "/scale": np.array(fitted.scale)}
        write_whole(self.folder.shared_file("trunk", manifest), tensor_bytes(workload.pretrained[0] | scaling))
        return Workload(dataclasses.replace(dataset, x=features, input_format=fitted), workload.blueprints)
