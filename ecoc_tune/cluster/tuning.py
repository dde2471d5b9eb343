"""Runs a plan's packs as Ray Tune trials."""

import logging
import math
import pickle
import time
import uuid
from collections.abc import Callable
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ecoc_tune.cluster.capacity import TrialResources
from ecoc_tune.cluster.mailbox import Mailbox
from ecoc_tune.cluster.private_ray import failed_launches
from ecoc_tune.cluster.trial import LearnerTrial, TrialError, TrialResult
from ecoc_tune.errors import EcocTuneError, counted
from ecoc_tune.learners.assignment import TrainedLearner
from ecoc_tune.learners.tasks import TrainingTask, WorkerFactory, Workload, describe_pack
from ecoc_tune.learners.user_code import local_modules
from ecoc_tune.runs.results import InTraining
from ecoc_tune.searching.executor import Work
from ecoc_tune.temporary import scratch_folder

log = logging.getLogger(__name__)

_CAPACITY_SECONDS = 2.0
_PATIENCE_SECONDS = 30.0
_SECONDS_BETWEEN_LINES = 20.0
_SECONDS_BETWEEN_HEADLINES = 10.0
_MOST_TRIALS_SHOWN = 32

# It is told what is being trained, and returns a line on the search for the dashboard, if it has one.
OnStep = Callable[[list[InTraining]], str | None]


def run_trials(
    plan: Work, workload: Workload, make_worker: WorkerFactory, resources: TrialResources, on_step: OnStep
) -> None:
    """Returns when the plan is finished. `on_step` is called several times a second."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    name = f"ecoc-tune-{uuid.uuid4().hex[:8]}"
    mailbox_class = ray.remote(Mailbox).options(
        name=name, num_cpus=0, scheduling_strategy=here, max_concurrency=100_000
    )
    mailbox: Any = mailbox_class.remote([share(workload), ray.put(make_worker)])
    searcher = _PackSearcher(
        plan, mailbox, resources, on_step, {"mailbox": name, "cpus": resources.cpus, "gpus": resources.gpus}
    )
    try:
        with scratch_folder() as scratch:
            tune.Tuner(
                LearnerTrial,
                tune_config=tune.TuneConfig(
                    search_alg=searcher,
                    scheduler=_NewestFirst(),
                    num_samples=-1,
                    reuse_actors=True,
                    trial_name_creator=lambda trial: trial.config["pack"],
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    name="ecoc-tune",
                    storage_path=str(scratch),
                    verbose=0,
                    callbacks=[_EachStep(searcher)],
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                ),
            ).fit()
    except Exception as error:
        raise searcher.error or error from None
    finally:
        searcher.end_tasks()
        ray.kill(mailbox)
    if not plan.is_finished:
        raise EcocTuneError("Ray Tune stopped before the search was over. Run the same command to resume.")


def share(workload: Workload) -> Any:
    """Puts the workload in the object store, with the code of any network that workers could not import."""
    modules = local_modules(workload.functions.values())
    for module in modules:
        ray.cloudpickle.register_pickle_by_value(module)
    try:
        return ray.put(workload)
    finally:
        for module in modules:
            ray.cloudpickle.unregister_pickle_by_value(module)


class _PackSearcher(tune.search.Searcher):
    def __init__(
        self, plan: Work, mailbox: Any, resources: TrialResources, on_step: OnStep, config: dict[str, Any]
    ) -> None:
        """`config` is what every trial's has."""
        super().__init__(metric="done", mode="max")
        self._config = config
        self._plan = plan
        self._mailbox = mailbox
        self._resources = resources
        self._on_step = on_step
        self._open: dict[str, tuple[list[TrainingTask], Any]] = {}  # by trial: its pack, and its future results
        self._ended: list[str] = []
        self._slots_now: int | None = None
        self._slots_wanted = 0  # more than there are, where an autoscaler can add nodes
        self._slots_counted_at = -_CAPACITY_SECONDS
        self._launch_failures: set[str] = set()
        self._in_training: list[InTraining] = []
        self._looked_at = self._logged_at = time.monotonic()
        self._headline: str | None = None
        self._headline_task: list[Any] = []  # the latest, if there is one
        self._headline_shown_at = -math.inf
        self.error: Exception | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher for a restore that is never used: a run resumes from its bank."""
        return {}

    def suggest(self, trial_id: str) -> Any:
        self.bank_results()
        if len(self._open) >= self._slots_wanted or (pack := self._guarded(self._plan.next_pack)) is None:
            return self.FINISHED if self._plan.is_finished else None
        results = self._mailbox.post.options(name=describe_pack(pack)).remote(trial_id, pickle.dumps(pack))
        self._open[trial_id] = pack, results
        return self._config | {"id": trial_id, "pack": describe_pack(pack)}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self._ended.append(trial_id)  # only noted, because Tune swallows what is raised here

    def bank_results(self) -> None:
        while self._ended:
            self._guarded(lambda: self._take_results(self._ended.pop(0)))
        self._count_slots()
        self._look_at_trials()
        self._show(self._guarded(lambda: self._on_step(self._in_training)))

    def end_tasks(self) -> None:
        """A task that is still running when the mailbox is killed would be listed as failed."""
        self._mailbox.end_headlines.remote()
        for trial_id in self._open:
            self._mailbox.deliver.remote(trial_id, None)
        tasks = [*self._headline_task, *(results for _, results in self._open.values())]
        ray.wait(tasks, num_returns=len(tasks), timeout=_CAPACITY_SECONDS)

    def _show(self, headline: str | None) -> None:
        is_due = time.monotonic() - self._headline_shown_at > _SECONDS_BETWEEN_HEADLINES
        if headline and headline != self._headline and is_due:
            self._headline = headline
            self._headline_shown_at = time.monotonic()
            self._headline_task = [self._mailbox.show_headline.options(name=headline).remote()]

    def _guarded(self, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except Exception as error:
            self.error = error  # Tune wraps it in one of its own
            raise

    def _take_results(self, trial_id: str) -> None:
        if trial_id not in self._open:
            return
        pack, results = self._open.pop(trial_id)
        self._mailbox.deliver.remote(trial_id, None)  # in case the worker died and never will
        content = ray.get(results)
        self._mailbox.forget.remote(trial_id)
        outcome: TrialResult | TrialError | EcocTuneError | None = content and pickle.loads(content)
        if isinstance(outcome, EcocTuneError):
            raise outcome
        if outcome is None:
            self._plan.record_loss(pack, "its worker was lost", "lost")
        elif isinstance(outcome, TrialError):
            self._plan.record_loss(pack, outcome.reason, "memory" if outcome.out_of_memory else "error")
        else:
            self._plan.record(pack, outcome.results)
            if times := [result.seconds for result in outcome.results if isinstance(result, TrainedLearner)]:
                log.debug(f"Trained {describe_pack(pack)} in {sum(times):.1f} s on {outcome.place}.")

    def _look_at_trials(self) -> None:
        if time.monotonic() - self._looked_at < _CAPACITY_SECONDS:
            return
        self._looked_at = time.monotonic()
        headways: Any = ray.get(self._mailbox.headways.remote())
        self._in_training = [
            InTraining(
                learners=describe_pack(pack), **{key: x for key, x in headways[trial].items() if math.isfinite(x)}
            )
            for trial, (pack, _) in self._open.items()
            if trial in headways
        ][:_MOST_TRIALS_SHOWN]
        lines = [trial.text() for trial in self._in_training if trial.epoch]
        if lines and time.monotonic() - self._logged_at > _SECONDS_BETWEEN_LINES:
            self._logged_at = time.monotonic()
            log.info("\n".join(lines))

    def _count_slots(self) -> None:
        if time.monotonic() - self._slots_counted_at < _CAPACITY_SECONDS:
            return
        slots, self._slots_wanted = self._resources.slots()
        self._slots_counted_at = time.monotonic()
        self._plan.resize(slots)
        if slots != self._slots_now:
            self._slots_now = slots
            each = f"{self._resources.cpus:g} CPU and {self._resources.gpus:g} GPU"
            waiting = "" if slots else " Waiting for the cluster to add nodes."
            log.info(f"Room for {counted(slots, 'trial')} at once, with {each} each.{waiting}")
        if len(self._open) > slots:
            for kind, details in failed_launches().items():
                if kind not in self._launch_failures:
                    log.warning(f"The autoscaler could not add a node, and will keep trying. {kind}: {details}")
                    self._launch_failures.add(kind)


class _EachStep(tune.Callback):
    def __init__(self, searcher: _PackSearcher) -> None:
        self._searcher = searcher

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        self._searcher.bank_results()


class _NewestFirst(FIFOScheduler):
    """Gives a freed worker to the newest trial.

    Tune's default gives it to the oldest pending one and kills the worker that was starting for it, so
    with short trials the slots never fill. A trial that has waited long goes first, so none starves.
    """

    def __init__(self) -> None:
        super().__init__()
        self._pending: list[tuple[Any, float]] = []

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self._pending.append((trial, time.monotonic()))

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        self._pending = [(trial, since) for trial, since in self._pending if trial.status == trial.PENDING]
        if not self._pending:
            return None
        oldest, since = self._pending[0]
        return oldest if time.monotonic() - since > _PATIENCE_SECONDS else self._pending[-1][0]
