"""Optuna proposes recipes. Each gets one learner, and the best few get a second."""

from optuna.samplers import RandomSampler, TPESampler

from ecoc_tune.ensemble.pools import Ensemble, Pool
from ecoc_tune.errors import InputError
from ecoc_tune.learners.families import Proposal
from ecoc_tune.searching.curves import as_loss
from ecoc_tune.searching.samplers import RecipeListSampler, Sampler
from ecoc_tune.searching.screening import DrawRecipes, best_rotation, first_look, second_looks
from ecoc_tune.searching.stages.stage import Choice, Stage
from ecoc_tune.searching.state import SearchState
from ecoc_tune.searching.ways import out_of_the_running, worth_trying
from ecoc_tune.space.ranges import Params, fixed

_RANDOM_RECIPES = 5  # before TPE has enough results to go by
_FEWEST_OPEN_RECIPES = 4
_SHARE_OF_OPEN_RECIPES = 0.25  # so that even on a large cluster, most are proposed from results
_DRAWS_FOR_A_NEW_RECIPE = 30


class RecipeStage(Stage):
    """It ends by setting the ledger's `rotation`, which stays empty if every recipe failed."""

    def __init__(self, state: SearchState) -> None:
        super().__init__(state)
        self._proposer = RecipeProposer(state)
        self._finalists: list[Ensemble] | None = None

    @property
    def name(self) -> str:
        return "recipes"

    def advance(self) -> bool:
        state = self.state
        queue = state.scheduler.queue
        state.tell_study()
        if state.budget.is_out_of_time and not queue.unfinished and (leader := self.choice()):
            state.ledger.rotation = leader.pick.pool.recipes
            return True
        while self._finalists is None:
            state.scheduler.request(state.scheduler.missing(state.first_looks(), state.folds))
            if queue.has_waiting:
                return False
            if self._proposer.propose():
                continue
            if queue.unfinished:
                return False
            self._finalists = self._request_second_looks()
        if queue.unfinished:
            return False
        state.ledger.rotation = self._best_rotation(self._finalists)
        return True

    def record(self, pool: Pool) -> None:
        self.state.aggregator.update(pool, len(pool.recipes))
        self.state.tell_study()

    def choice(self) -> Choice | None:
        """The best recipe so far can be exported, so that a search which is stopped early is not in vain."""
        score = self.state.space.score
        losses = {
            look: as_loss(getattr(candidate, score), score)
            for look in self.state.first_looks()
            if (candidate := self.state.aggregator.candidate(look))
        }
        return Choice(min(losses, key=losses.__getitem__), 0) if losses else None

    def _request_second_looks(self) -> list[Ensemble]:
        state = self.state
        losers = out_of_the_running(state)
        trained = [look for look in state.first_looks() if state.validation.has(look)]
        trained = [look for look in trained if look.pool.recipes not in losers] or trained
        finalists = second_looks(trained, state.validation)
        # The ways that take long are judged by one learner.
        finalists = [Ensemble(look.pool, 1) if self._is_expensive(look) else look for look in finalists]
        missing = state.scheduler.missing(finalists, state.folds)
        if len(finalists) > 1 and state.budget.allows_second_looks(len(missing)):
            state.scheduler.request(missing)
        return finalists

    def _best_rotation(self, finalists: list[Ensemble]) -> tuple[str, ...]:
        state = self.state
        trained = [finalist for finalist in finalists if state.validation.has(finalist)]
        if len(trained) < 2:
            return finalists[0].pool.recipes if finalists else ()
        best = best_rotation(trained, state.validation, lambda names: state.most_learners(state.recipes_of(names)))
        # The first place keeps the learner that is in the bank already, so it goes to the costliest way.
        expensive = [recipe for recipe in state.recipes_of(best) if state.limits.is_expensive(recipe)]
        first = [recipe.name for recipe in sorted(expensive, key=lambda recipe: recipe.affordable_learners() or 0)]
        return (*first, *(name for name in best if name not in first))

    def _is_expensive(self, look: Ensemble) -> bool:
        return self.state.limits.is_expensive(self.state.recipes_of(look.pool.recipes)[0])


class RecipeProposer:
    """Asks the study for recipes: first the listed ones or the user's ranges, then ranges round the presets."""

    def __init__(self, state: SearchState) -> None:
        assert state.recipe_space
        self._state = state
        self._space = state.recipe_space
        self._used_up: list[DrawRecipes] = []  # from these, no new recipe could be drawn

    def first_corner(self) -> Proposal:
        """Returns the first recipe that meets the limits, without asking the study."""
        params = self._within_limits(self._space.listed or self._space.corners)[0]
        return Proposal(params=params, recipes=self._space.draw(fixed(params)))

    def propose(self) -> bool:
        """Adds a new recipe to the bank and opens its trial. Returns False if there is none for now."""
        state = self._state
        looks = state.first_looks()
        varied = sum(self._space.is_varied(proposal.params) for proposal in state.bank.proposals)
        if self._has_usual_recipes_left(len(state.bank.proposals) - varied):
            if looks and not state.budget.allows_recipes(len(looks) + 1, self._banked_learners(looks)):
                return False
            if self._space.listed:
                return self._propose_from_list(self._space.listed)
            if self._must_wait_for_results():
                return False
            if self._propose_by_tpe(self._space.draw):
                return True
            if not looks:  # the limits allow only a sliver of the ranges
                return self._propose_from_list(self._space.corners)
        draw_varied = self._space.draw_varied
        if draw_varied is None or draw_varied in self._used_up or self._must_wait_for_results():
            return False
        return state.budget.allows_varied_recipes(varied + 1) and self._propose_by_tpe(draw_varied)

    def _has_usual_recipes_left(self, proposed: int) -> bool:
        if self._space.listed:
            return bool(self._list_sampler(self._space.listed).untried(self._state.study.study))
        return proposed < self._space.size and self._space.draw not in self._used_up

    def _must_wait_for_results(self) -> bool:
        proposed = len(self._state.bank.proposals)
        most_open = max(_FEWEST_OPEN_RECIPES, _SHARE_OF_OPEN_RECIPES * proposed)
        return proposed >= _RANDOM_RECIPES and self._state.study.open_trials >= most_open

    def _banked_learners(self, looks: list[Ensemble]) -> int:
        """Returns how many learners of these recipes' first and second looks are in the bank."""
        state = self._state
        learners = {learner for look in looks for learner in Ensemble(look.pool, 2 * look.size).learners(state.folds)}
        return sum(learner in state.bank for learner in learners)

    def _within_limits(self, recipes: list[Params]) -> list[Params]:
        allowed = [params for params in recipes if self._state.most_learners(self._space.draw(fixed(params)))]
        if not allowed:
            raise InputError("No recipe of this space meets the limit. Raise it, or narrow the ranges in training.")
        return allowed

    def _list_sampler(self, recipes: list[Params]) -> RecipeListSampler:
        return RecipeListSampler(worth_trying(self._within_limits(recipes), self._space, self._state))

    def _propose_from_list(self, recipes: list[Params]) -> bool:
        sampler = self._list_sampler(recipes)
        while sampler.untried(self._state.study.study):
            if self._ask(sampler, self._space.draw):
                return True
        return False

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
        state.study.track(trial, first_look(proposal.rotation, state.grid.n_classes))
        return True
