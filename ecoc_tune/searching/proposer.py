"""Optuna proposes recipes: those that the race enters, and draws from ranges."""

from optuna.samplers import RandomSampler, TPESampler

from ecoc_tune.errors import InputError
from ecoc_tune.learners.families import Proposal
from ecoc_tune.searching.recipe_space import DrawRecipes, first_ensemble
from ecoc_tune.searching.samplers import ChosenSampler, Sampler
from ecoc_tune.searching.state import SearchState
from ecoc_tune.space.ranges import Params, TrainingRanges, fixed

_RANDOM_RECIPES = 5  # before TPE has enough results to go by
_FEWEST_OPEN_RECIPES = 4
_SHARE_OF_OPEN_RECIPES = 0.25  # so that even on a large cluster, most are proposed from results
_DRAWS_FOR_A_NEW_RECIPE = 30


class RecipeProposer:
    """Each recipe that it proposes goes into the bank, and gets an open trial."""

    def __init__(self, state: SearchState) -> None:
        assert state.recipe_space
        self._state = state
        self._space = state.recipe_space
        self._used_up: list[DrawRecipes] = []  # from these, no new recipe could be drawn

    def first_corner(self) -> Proposal:
        """Returns the first recipe that meets the limits, without asking the study."""
        params = self._within_limits(self._space.listed or self._space.corners)[0]
        return Proposal(params=params, recipes=self._space.draw(fixed(params)))

    def enter(self, params: Params) -> bool:
        """Proposes the recipe that the race has chosen."""
        return self._ask(ChosenSampler(params), self._space.draw)

    def propose_from_ranges(self) -> bool:
        """Proposes one recipe from the user's ranges. Returns False if there is none for now."""
        state = self._state
        if not isinstance(state.space.training, TrainingRanges) or self._space.draw in self._used_up:
            return False
        tried = [proposal.params for proposal in state.bank.proposals if not self._space.is_varied(proposal.params)]
        if len(tried) >= self._space.size:
            return False
        ensembles = state.first_ensembles()
        banked = sum(learner in state.bank for ensemble in ensembles for learner in ensemble.learners(state.folds))
        if ensembles and not state.budget.allows_recipes(len(ensembles) + 1, banked):
            return False
        if self._space.listed:
            return any(self.enter(params) for params in self._within_limits(self._space.listed) if params not in tried)
        if self._must_wait_for_results():
            return False
        if self._propose_by_tpe(self._space.draw):
            return True
        # The limits may allow only a sliver of the ranges.
        return not ensembles and self.enter(self._within_limits(self._space.corners)[0])

    def propose_varied(self) -> bool:
        """Proposes one recipe from ranges round the default ones, if the user's budget has room for that."""
        draw = self._space.draw_varied
        if draw is None or draw in self._used_up:
            return False
        varied = sum(self._space.is_varied(proposal.params) for proposal in self._state.bank.proposals)
        return self._state.budget.allows_varied_recipes(varied + 1) and self._propose_by_tpe(draw)

    def _must_wait_for_results(self) -> bool:
        proposed = len(self._state.bank.proposals)
        most_open = max(_FEWEST_OPEN_RECIPES, _SHARE_OF_OPEN_RECIPES * proposed)
        return proposed >= _RANDOM_RECIPES and self._state.study.open_trials >= most_open

    def _within_limits(self, recipes: list[Params]) -> list[Params]:
        allowed = [params for params in recipes if self._state.most_learners(self._space.draw(fixed(params)))]
        if not allowed:
            raise InputError("No recipe of this space meets the limit. Raise it, or narrow the ranges in training.")
        return allowed

    def _propose_by_tpe(self, draw: DrawRecipes) -> bool:
        study = self._state.study
        if self._ask(TPESampler(n_startup_trials=_RANDOM_RECIPES, seed=study.fresh_seed()), draw):
            return True
        # Among few choices TPE repeats itself, so further draws are random.
        if any(self._ask(RandomSampler(study.fresh_seed()), draw) for _ in range(_DRAWS_FOR_A_NEW_RECIPE)):
            return True
        self._used_up.append(draw)
        return False

    def _ask(self, sampler: Sampler, draw: DrawRecipes) -> bool:
        """Returns whether the sampler's recipe is new and meets the limits."""
        state = self._state
        trial, proposal = state.study.ask_recipe(sampler, draw)
        if not state.most_learners(proposal.recipes):
            state.study.reject(trial, "it cannot meet the limit")
            return False
        if any(proposal.rotation == earlier.rotation for earlier in state.bank.proposals):
            state.study.reject(trial, "it repeats a recipe")
            return False
        state.bank.add_proposal(proposal)
        state.study.track(trial, first_ensemble(proposal.rotation, state.grid.n_classes))
        return True
