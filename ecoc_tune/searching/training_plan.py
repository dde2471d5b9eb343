"""Takes a search through its stages, and gives an executor the packs that each stage requests."""

import logging

from ecoc_tune.ensemble.pools import Failed
from ecoc_tune.learners.assignment import TrainedLearner
from ecoc_tune.learners.tasks import describe_pack
from ecoc_tune.searching.pack_queue import Cause, Pack
from ecoc_tune.searching.stages.folds import FoldStage, folds_depend_on_time
from ecoc_tune.searching.stages.follow_up import FollowUpStage
from ecoc_tune.searching.stages.pools import PoolStage
from ecoc_tune.searching.stages.racing import RaceStage
from ecoc_tune.searching.stages.stage import Stage
from ecoc_tune.searching.state import SearchState

log = logging.getLogger(__name__)


class Plan:
    """Call `begin`, then `next_pack` for each free slot and `record` for each result, until `is_finished`."""

    def __init__(self, state: SearchState) -> None:
        """Refuses a budget that is too small for one candidate. Nothing is written before `begin`."""
        self.state = state
        self.is_finished = False
        self.race: RaceStage | None = None  # of a mix
        self._resumed: PoolStage | RaceStage | None = None  # of a run whose pools were already grown
        self.stage: Stage = FoldStage(state) if folds_depend_on_time(state) else self._stage_after_folds()

        budget = state.budget
        needed = self.stage.least_trainings() if isinstance(self.stage, PoolStage) else budget.costs.of_one_candidate()
        budget.costs.require_one_candidate(budget.trainings, needed)
        if isinstance(self.stage, PoolStage | RaceStage) and self.stage.is_over:
            self._resumed = self.stage
            self.stage = self._next_stage() or self.stage

    @property
    def has_work(self) -> bool:
        return not isinstance(self.stage, FollowUpStage) or self.stage.has_work

    def begin(self) -> None:
        self.state.bank.tidy(self.state.failures)
        if self._resumed:
            self._resumed.update_study()
        if not self.has_work:
            self._advance()

    def resize(self, slots: int) -> None:
        self.state.budget.pace.slots = max(slots, 1)

    def next_pack(self) -> Pack | None:
        """Returns None when there is nothing to start until more results are in."""
        if not self.state.scheduler.queue.has_waiting:
            self._advance()
        return self.state.scheduler.queue.take()

    def record(self, pack: Pack, results: list[TrainedLearner | Failed]) -> None:
        state = self.state
        for task, result in zip(pack, results, strict=True):
            if isinstance(result, TrainedLearner):
                state.budget.pace.record(task.learner.recipe, result.seconds)
                if task.learner in state.bank:
                    state.ledger.retrained += 1
                    state.aggregator.forget(task.pool)
            state.scheduler.record(task, result)
        self.stage.record(pack[0].pool)

    def record_loss(self, pack: Pack, reason: str, cause: Cause) -> None:
        """Is called for a trial that came back with no results at all."""
        scheduler = self.state.scheduler
        if scheduler.is_before_any_failure(pack[0].pool, pack[0].learner) and scheduler.queue.retry(pack, cause):
            how = " in smaller packs" if cause == "memory" and len(pack) > 1 else ""
            log.info(f"{describe_pack(pack)}: {reason}; trying again{how}.")
        else:
            self.record(pack, [Failed(reason)] * len(pack))

    def _advance(self) -> None:
        while not self.is_finished and self.stage.advance():
            if next_stage := self._next_stage():
                self.stage = next_stage
            else:
                self.state.study.close()
                self.is_finished = True

    def _next_stage(self) -> Stage | None:
        """Returns None after the last stage, and when so many learners failed that there is nothing to go on with."""
        state = self.state
        if isinstance(self.stage, FoldStage):
            return self._stage_after_folds()
        choice = None
        if self.stage is self.race:
            choice = self.race.final_choice()
        elif isinstance(self.stage, RaceStage) and state.ledger.rotation:
            return PoolStage(state)
        elif isinstance(self.stage, PoolStage) and (pick := state.aggregator.pick(self.stage.candidates())):
            choice = self.stage.choice_of(pick)
        return FollowUpStage(state, choice) if choice else None

    def _stage_after_folds(self) -> Stage:
        state = self.state
        if state.manifest.makes_a_mix:
            self.race = RaceStage(state)
            return self.race
        if state.recipe_space is None:
            state.ledger.rotation = state.manifest.rotation
        return PoolStage(state) if state.ledger.rotation else RaceStage(state)
