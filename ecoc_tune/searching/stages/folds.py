"""Under a time budget, one learner is timed first, to see how many folds there is time for."""

from ecoc_tune.searching.proposer import RecipeProposer
from ecoc_tune.searching.recipe_space import first_ensemble
from ecoc_tune.searching.stages.stage import Stage
from ecoc_tune.searching.state import SearchState


def folds_depend_on_time(state: SearchState) -> bool:
    """Folds that the user set, or that already have learners, are always used. A mix keeps to the time itself."""
    given = state.manifest.given
    is_open = not state.manifest.makes_a_mix and given.data.folds is None and state.ledger.folds is None
    return is_open and given.budget.time is not None and _banked_folds(state) < state.manifest.folds


class FoldStage(Stage):
    def __init__(self, state: SearchState) -> None:
        super().__init__(state)
        self._has_timed_a_learner = len(state.bank) > 0
        state.use_folds(_banked_folds(state))

    @property
    def name(self) -> str:
        return "timing"

    def advance(self) -> bool:
        state = self.state
        if not self._has_timed_a_learner:
            self._has_timed_a_learner = True
            look = first_ensemble(self._first_rotation(), state.grid.n_classes)
            state.scheduler.request(state.scheduler.missing([look], [0]))
        if state.scheduler.queue.unfinished:
            return False
        state.ledger.folds = max(state.budget.folds_within_time(state.manifest.folds), _banked_folds(state))
        state.use_folds(state.ledger.folds)
        return True

    def _first_rotation(self) -> tuple[str, ...]:
        """Returns recipes that the search would have tried anyway."""
        if self.state.recipe_space is None:
            return self.state.manifest.rotation
        proposal = RecipeProposer(self.state).first_corner()
        self.state.bank.add_proposal(proposal)
        return proposal.rotation


def _banked_folds(state: SearchState) -> int:
    return 1 + max((learner.fold or 0 for learner in state.bank.entries), default=0)
