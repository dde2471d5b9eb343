"""One invocation of a search: start, resume or extend."""

import dataclasses
import functools
import hashlib
import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from ecoc_tune.api.features import featurized
from ecoc_tune.api.preparing import Prepared, prepare
from ecoc_tune.api.resuming import Earlier, carried_over, earlier_run
from ecoc_tune.cluster.job_driver import COMMAND_VARIABLE, current_job, with_submitted_paths
from ecoc_tune.data.sources import read_parts
from ecoc_tune.errors import EcocTuneError, first_line, is_disk_full
from ecoc_tune.planning.executor import Executor
from ecoc_tune.planning.plan import Plan
from ecoc_tune.planning.reporting import final_results, interim_results
from ecoc_tune.report.progress import Progress
from ecoc_tune.report.text import overview, status_line
from ecoc_tune.spec.loading import is_remote
from ecoc_tune.spec.schema import SearchSpace
from ecoc_tune.storage.mirror import Mirror
from ecoc_tune.storage.results import Results, State
from ecoc_tune.storage.run_folder import JOURNAL, LOG, Manifest, RunFolder
from ecoc_tune.training.defaults import is_small
from ecoc_tune.training.orders import Functions

log = logging.getLogger(__name__)

_LATER_DATA_KEYS = ("folds", "time", "columns", "encoder", "encoding")
_QUICK_SECONDS = 3.0
_SNAPSHOT_SECONDS = 1.0
_SNAPSHOT_SHARE = 0.02  # of the driver's time, however many candidates there are


def run_search(
    space: SearchSpace,
    data: Any,
    functions: Functions,
    out: str | None,
    executor: Executor,
    command: Callable[[str], str],
    runs: str = "runs",
) -> str:
    """Returns `out`, which by default is named after the settings and the data. `command` of it repeats the search."""
    began = time.monotonic()
    with Progress() as progress, ExitStack() as stack:
        parts = functools.cache(lambda: stack.enter_context(read_parts(space.data, data)))

        def prepared_after(earlier: Earlier | None) -> Prepared:
            # A resumed run may have nothing left to train, and so no use for Ray.
            return _overlapped(lambda: prepare(space, parts, functions, earlier), None if earlier else executor.start)

        prepared = None
        if out is None:
            prepared = prepared_after(None)
            out = os.path.join(runs, _default_name(prepared.manifest, with_data=data is not None))
        mirror = Mirror(out, "runs") if is_remote(out) else None
        folder = mirror.folder if mirror else RunFolder(Path(out).expanduser())
        try:
            stack.enter_context(folder.locked())
            if mirror:
                stack.enter_context(mirror.mirroring())
                folder.mark_as_copy(of_live_run=False)
            earlier = earlier_run(folder)
            prepared = prepared_after(earlier) if earlier or not prepared else prepared
            notes = earlier.manifest.notes if earlier else list(progress.warnings)
            manifest = prepared.manifest.model_copy(update={"command": command(out), "notes": notes})
            splits, bank = prepared.workload.dataset.splits, earlier.bank if earlier else folder.bank(manifest)
            if not earlier:
                bank.forget_proposals()
            ledger, failures = carried_over(folder, earlier, manifest)
            ledger.seconds += time.monotonic() - began
            ledger.latencies = prepared.serving.latencies
            plan = Plan(
                manifest, prepared.grid, prepared.recipe_space, splits, bank, ledger, failures, prepared.serving
            )
            log.info(f"{overview(manifest, splits)}\nRun: {out}")
            _Invocation(folder, dataclasses.replace(prepared, manifest=manifest), plan, executor, progress).run()
        except OSError as error:
            if is_disk_full(error):
                advice = "Every finished learner is kept: free some space and run the same command to resume."
                raise EcocTuneError(f"The disk is full, while writing to {folder.path}. {advice}") from error
            raise
    return out


def _default_name(manifest: Manifest, *, with_data: bool) -> str:
    """Differs whenever two searches could not share learners."""
    # Keys that format 1 lacked count only when they are set, so that its runs are still found.
    unset = {key for key in _LATER_DATA_KEYS if not getattr(manifest.given.data, key)}
    settings = manifest.given.model_dump_json(include={"seed", "data", "training"}, exclude={"data": unset})
    settings += manifest.data_fingerprint * with_data + "".join(r.arguments_digest or "" for r in manifest.recipes)
    return f"search-{hashlib.sha256(settings.encode()).hexdigest()[:8]}"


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
    plan: Plan
    executor: Executor
    progress: Progress
    next_snapshot: float = 0.0

    def run(self) -> None:
        plan, manifest, folder = self.plan, self.prepared.manifest, self.folder
        packs = plan.most_packs_at_once if all(map(is_small, manifest.recipes)) else 1
        reserve = functools.cache(lambda: self.executor.reserve(plan.space.resources, sharing=packs))
        # A run with results must not change if the cluster refuses. A new one can be shown while Ray starts.
        if plan.has_work and len(plan.bank):
            reserve()
        try:
            folder.begin(_as_submitted(manifest) if current_job() else manifest, plan.splits, interim_results(plan))
            self.progress.log_to(folder.path / LOG)
            plan.begin(folder.path / JOURNAL)
            self.executor.announce(folder.path)
            if not plan.is_finished:
                reserve()
                workload = featurized(self.prepared.workload, self.prepared.featurizer, folder, manifest, self.executor)
                self.executor.run(plan, workload, self._snapshot)
            results = final_results(plan)
        except BaseException as error:
            state: State = "failed"
            reason = str(error) if isinstance(error, EcocTuneError) else first_line(error)
            if isinstance(error, KeyboardInterrupt):
                state, reason = "interrupted", "it was stopped"
            with suppress(OSError):  # on a full disk, readers see a run whose process is gone
                folder.save_results(interim_results(plan, state, reason))
                log.debug(f"{state.capitalize()}: {reason}")
            raise
        folder.save_results(results)
        log.debug(f"{status_line(results)}\n{results.verdict.sentence if results.verdict else ''}")

    def _snapshot(self) -> Results | None:
        if (began := time.monotonic()) < self.next_snapshot and not self.plan.is_finished:
            return None
        results = interim_results(self.plan)
        self.folder.save_results(results)
        self.progress.update(results)
        self.next_snapshot = began + max(_SNAPSHOT_SECONDS, (time.monotonic() - began) / _SNAPSHOT_SHARE)
        return results
