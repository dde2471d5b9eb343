"""Once the pick is chosen, its baselines are trained, and all are trained again on all the rows."""

from ecoc_tune.ensemble.pools import Pool
from ecoc_tune.searching.baselines import baselines_of
from ecoc_tune.searching.scheduler import Requests
from ecoc_tune.searching.stages.stage import Choice, Stage
from ecoc_tune.searching.state import SearchState


class FollowUpStage(Stage):
    def __init__(self, state: SearchState, choice: Choice) -> None:
        super().__init__(state)
        self._pick = choice.pick
        self._plain = choice.plain
        self._in_budget = [*choice.pick.members, choice.plain]
        self._pools_in_budget = {ensemble.pool for ensemble in self._in_budget}
        self._baselines = baselines_of(choice.plain, state.manifest)
        self._refits = bool(state.space.refit)
        state.ledger.refit_note = None
        if self._refits and (reason := self._why_no_refit()):
            self._give_up_refit(reason)

    @property
    def name(self) -> str:
        return "baselines" if self._missing_baselines() else "refit"

    @property
    def has_work(self) -> bool:
        return bool(self._missing_baselines() or self._missing_for_export())

    def advance(self) -> bool:
        scheduler = self.state.scheduler
        missing = self._missing_baselines() | self._missing_for_export()
        in_budget = {learner: pool for learner, pool in missing.items() if pool in self._pools_in_budget}
        scheduler.request(in_budget)
        scheduler.request(missing, for_comparison=True)
        if scheduler.queue.unfinished:
            return False
        if self.state.space.keep_weights == "best":
            folds = [self.choice().fold]
            self.state.bank.keep_weights([*self._pick.learners(folds), *self._plain.learners(folds)])
        return True

    def record(self, pool: Pool) -> None:
        if pool in self._pools_in_budget:  # it may have had learners trained again for their weights
            ledger = self.state.ledger
            raced = [size for label, n, size in ledger.raced if (label, n) == (pool.label, pool.n)]
            self.state.aggregator.update(pool, max([ledger.lengths.get(pool.n, self._pick.size), *raced]))
        if self._refits and self._has_refit_failed():
            self._give_up_refit("one of its learners failed")

    def choice(self) -> Choice:
        return Choice(self._pick, self._plain, None if self._refits else 0)

    def trainings_left(self) -> int:
        return len(self.state.scheduler.queue.unfinished)

    def _missing_baselines(self) -> Requests:
        """A mix's plain ensemble keeps the validation figures that it had in the race, which saves most of its cost."""
        baselines = dict(self._baselines)
        if self.state.manifest.makes_a_mix:
            del baselines["plain_ensemble"]
        return self.state.scheduler.missing(baselines.values(), self.state.folds)

    def _missing_for_export(self) -> Requests:
        """Returns the learners that are tested or exported, with those of the pick whose weights were dropped."""
        state = self.state
        fold = self.choice().fold
        without_weights = {
            learner: member.pool
            for member in self._pick.members
            for learner in member.learners([fold])
            if learner in state.bank
            and not state.bank[learner].weights_file.exists()
            and state.scheduler.is_before_any_failure(member.pool, learner)
        }
        tested = [*self._pick.members, *self._baselines.values()]
        # Test rows whose relatives the refit has seen are answered by the learners of the first fold.
        folds = [fold, 0] if state.splits.refit_only is not None else [fold]
        return without_weights | state.scheduler.missing(tested, folds)

    def _why_no_refit(self) -> str | None:
        state = self.state
        if self._has_refit_failed():
            return "one of its learners failed"
        missing = state.scheduler.missing(self._in_budget, [None])
        has_begun = any(learner in state.bank for learner in self._pick.learners([None]))
        return state.budget.why_no_refit(len(missing), self._pick.recipes, has_begun=has_begun)

    def _has_refit_failed(self) -> bool:
        scheduler = self.state.scheduler
        return any(
            scheduler.first_failure(ensemble.pool, in_refit=True) < ensemble.size for ensemble in self._in_budget
        )

    def _give_up_refit(self, reason: str) -> None:
        self._refits = False
        self.state.ledger.refit_note = f"The pick was not trained again on all the rows: {reason}."
