"""One invocation of a search, which starts, resumes or extends a run."""

import dataclasses
import logging
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from ecoc_tune.cluster.job_driver import as_submitted, require_same_owner
from ecoc_tune.errors import EcocTuneError, first_line, is_disk_full
from ecoc_tune.report.progress import Progress
from ecoc_tune.report.terminal import overview
from ecoc_tune.runs.folder import JOURNAL, RunFolder
from ecoc_tune.runs.listing import iso_time
from ecoc_tune.runs.mirror import Mirror
from ecoc_tune.runs.results import Ledger, Results, State
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.searching.conclusion import final_results
from ecoc_tune.searching.executor import Executor
from ecoc_tune.searching.observer import Observer
from ecoc_tune.searching.reporting import interim_results
from ecoc_tune.searching.samplers import Sampler, sampler_name
from ecoc_tune.searching.state import SearchState
from ecoc_tune.searching.training_plan import Plan
from ecoc_tune.space.loading import is_remote
from ecoc_tune.tasks.features import ready_to_train
from ecoc_tune.tasks.pictures import save_mistakes
from ecoc_tune.tasks.preparing import PreparedSearch
from ecoc_tune.tasks.request import Preparation, SearchRequest
from ecoc_tune.tasks.resuming import StoredRun, carried_over, stored_run
from ecoc_tune.tasks.tracking import MlflowTracker, require_mlflow

log = logging.getLogger(__name__)

_SNAPSHOT_SHARE = 0.02  # of the driver's time, however many candidates there are
# The pause between snapshots follows from how long the last one took. It has an upper bound, because one stall of the
# machine would otherwise freeze the progress for a long time.
_SHORTEST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 20.0


def run_search(request: SearchRequest, executor: Executor) -> str:
    """Returns the run's folder or address, once the search has finished."""
    began = time.monotonic()
    started = iso_time(time.time())
    job = request.job
    sampler = sampler_name(request.sampler)
    if request.space.track:
        require_mlflow()
    with Progress() as progress, ExitStack() as stack:
        if job:
            log.info(f"To watch it live, on your own machine: {job.ui_command}")
        preparation = Preparation(request, stack, executor)
        out = request.out or str(preparation.default_folder())
        mirror = Mirror(out, "runs") if is_remote(out) else None
        folder = mirror.folder if mirror else RunFolder(Path(out).expanduser())
        try:
            folder.require_run_or_room()
            stack.enter_context(folder.locked())
            if mirror:
                stack.enter_context(mirror.mirroring())
                folder.mark_as_copy(of_live_run=False)
            stored = stored_run(folder)
            if job and stored:
                require_same_owner(job.name, stored.manifest.owner, job.owner)
            if stored:
                prepared = preparation.of_stored(stored)
                first = stored.manifest.model_dump(include={"owner", "started", "notes"})
            else:
                prepared = preparation.of_new(folder, [progress, executor])
                first = {"started": started}
            manifest = prepared.manifest.model_copy(
                update=first | {"command": request.command(out), "sampler": sampler}
            )
            prepared = dataclasses.replace(prepared, manifest=manifest)
            state = _search_state(prepared, folder, stored, request.sampler, time.monotonic() - began)
            plan = Plan(state)
            log.info(f"{overview(prepared.manifest, state.splits)}\nRun: {out}")
            observers: list[Observer] = [progress, executor]
            if request.space.track:
                observers.append(MlflowTracker(prepared.parts["train"]))
            _Invocation(request, folder, prepared, plan, executor, observers).run()
        except OSError as error:
            if is_disk_full(error):
                advice = "Every finished learner is kept: free some space and run the same command to resume."
                raise EcocTuneError(f"The disk is full, while writing to {folder.path}. {advice}") from error
            raise
    return out


def _search_state(
    prepared: PreparedSearch, folder: RunFolder, stored: StoredRun | None, sampler: Sampler | None, seconds: float
) -> SearchState:
    """`seconds` have gone into preparing this invocation."""
    if stored:
        bank = stored.bank
        ledger, failures = carried_over(stored, prepared.manifest)
    else:
        bank = folder.bank(prepared.manifest)
        bank.forget_proposals()
        (folder.path / JOURNAL).unlink(missing_ok=True)  # its trials may be of other settings
        ledger = Ledger()
        failures = {}
    ledger.seconds += seconds
    ledger.latencies = prepared.limits.latencies
    return SearchState(
        manifest=prepared.manifest,
        grid=prepared.grid,
        recipe_space=prepared.recipe_space,
        problem=prepared.problem,
        limits=prepared.limits,
        splits=prepared.workload.dataset.splits,
        bank=bank,
        ledger=ledger,
        failures=failures,
        journal=folder.path / JOURNAL,
        sampler=sampler,
    )


@dataclasses.dataclass
class _Invocation:
    request: SearchRequest
    folder: RunFolder
    prepared: PreparedSearch
    plan: Plan
    executor: Executor
    observers: list[Observer]
    is_reserved: bool = False
    next_snapshot_at: float = 0.0

    def run(self) -> None:
        plan = self.plan
        # A run with results must not change if the cluster refuses. A new one can be shown while Ray starts.
        if plan.has_work and len(plan.state.bank):
            self._reserve()
        try:
            results = self._search()
        except KeyboardInterrupt:
            self._save_ending("interrupted", "it was stopped")
            raise
        except BaseException as error:
            self._save_ending("failed", str(error) if isinstance(error, EcocTuneError) else first_line(error))
            raise
        self.folder.save_results(results)
        for observer in self.observers:
            observer.finished(results)

    def _search(self) -> Results:
        plan = self.plan
        manifest = self.prepared.manifest
        job = self.request.job
        stored_manifest = as_submitted(manifest, job) if job else manifest
        self.folder.begin(stored_manifest, plan.state.splits, interim_results(plan))
        plan.begin()
        for observer in self.observers:
            observer.began(manifest, self.folder.path)
        if not plan.is_finished:
            self._reserve()
            workload = ready_to_train(self.prepared, self.folder, manifest, self.executor)
            self.executor.run(plan, workload, self._snapshot)
        results = final_results(plan)
        run = RunSnapshot(str(self.folder.path), self.folder, manifest, results)
        save_mistakes(run, self.prepared.parts)
        if self.request.amend:
            results = self.request.amend(run, self.prepared)
        return results

    def _reserve(self) -> None:
        if self.is_reserved:
            return
        state = self.plan.state
        resources = state.space.resources
        sharing = 1
        if all(recipe.is_small for recipe in state.manifest.recipes):
            sharing = state.budget.most_packs_at_once(resources.pack or 1)
        self.executor.reserve(resources, sharing=sharing)
        self.is_reserved = True

    def _save_ending(self, state: State, reason: str) -> None:
        with suppress(OSError):  # on a full disk, readers see a run whose process is gone
            self.folder.save_results(interim_results(self.plan, state, reason))
            log.debug(f"{state.capitalize()}: {reason}")
        for observer in self.observers:
            observer.stopped(state)

    def _snapshot(self) -> None:
        began = time.monotonic()
        if began < self.next_snapshot_at and not self.plan.is_finished:
            return
        results = interim_results(self.plan).model_copy(update={"in_training": self.executor.in_training})
        self.folder.save_results(results)
        for observer in self.observers:
            observer.progressed(results)
        ended = time.monotonic()
        pause = max(_SHORTEST_PAUSE_SECONDS, (ended - began) / _SNAPSHOT_SHARE)
        self.next_snapshot_at = ended + min(pause, _LONGEST_PAUSE_SECONDS)
