"""The Optuna samplers that ecoc-tune adds, and the sampler for each `strategy`."""

from abc import abstractmethod
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, NSGAIIISampler, NSGAIISampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from ecoc_tune.errors import InputError
from ecoc_tune.searching.curves import Curve, as_loss
from ecoc_tune.searching.forecast import Allowance, Ending, Point, PoolProgress, by_forecast, in_turn
from ecoc_tune.searching.grid import Grid
from ecoc_tune.space.keys import Strategy
from ecoc_tune.space.ranges import Params

Sampler = BaseSampler

RANDOM_POINTS = 3  # before TPE's own; with Optuna's 10, the default budget would end before TPE began
_SMALLEST_POPULATION = 4
_LARGEST_POPULATION = 50


def curve_attribute(score: str) -> str:
    """Returns the name under which a trial holds this score at every L up to its own."""
    return f"{score}_curve"


class _WholeTrialSampler(BaseSampler):
    """Chooses all of a trial's parameters together, as the trial begins."""

    def __init__(self) -> None:
        self._params: Params = {}

    @abstractmethod
    def _choose(self, study: Study) -> Params: ...

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        self._params = self._choose(study)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]) -> Params:
        return {}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._params[param_name]


class ChosenSampler(_WholeTrialSampler):
    """Proposes the parameters of a step that the race has chosen."""

    def __init__(self, params: Params) -> None:
        super().__init__()
        self._chosen = params

    def _choose(self, study: Study) -> Params:
        return self._chosen


class PoolSampler(_WholeTrialSampler):
    """Proposes `n` and `learners` so as to lengthen one pool. What it knows of the pools, it reads from the trials.

    Set `allowance` whenever the budget changes. Ask the study only while `next_point` gives a point.
    """

    def __init__(self, grid: Grid, allowance: Allowance, *, score: str, validation_rows: int, recipes: str) -> None:
        """It reads only trials whose attribute "recipes" is `recipes`."""
        super().__init__()
        self.allowance = allowance
        self._grid = grid
        self._score = score
        self._validation_rows = validation_rows
        self._recipes = recipes
        self._curve_of_trial: dict[int, Curve] = {}

    @abstractmethod
    def next_point(self, study: Study) -> Point | Ending:
        """Returns the point that the next trial would get, or why there is none."""

    def _choose(self, study: Study) -> Params:
        point = self.next_point(study)
        if not isinstance(point, tuple):
            raise RuntimeError(f"This sampler has no point left to propose ({point}).")
        return {"n": point[0], "learners": point[1]}

    def _progress(self, study: Study) -> PoolProgress:
        grid = self._grid
        planned = dict.fromkeys([*grid.sizes, grid.n_classes], 0)
        longest_scored: dict[int, FrozenTrial] = {}
        for trial in study.get_trials(deepcopy=False, states=(TrialState.RUNNING, TrialState.COMPLETE)):
            if trial.user_attrs.get("recipes") != self._recipes or trial.params["n"] not in planned:
                continue
            n = trial.params["n"]
            learners = trial.params["learners"]
            planned[n] = max(planned[n], min(learners, grid.most_learners))
            is_scored = curve_attribute(self._score) in trial.user_attrs
            if is_scored and (n not in longest_scored or learners > longest_scored[n].params["learners"]):
                longest_scored[n] = trial

        curves = {
            n: self._curve(trial)
            for n, trial in longest_scored.items()
            if n in grid.shortest and trial.params["learners"] >= grid.shortest[n]
        }
        progress = PoolProgress(grid, self.allowance, planned, curves)
        for n in grid.sizes:  # the plain pool has no trials where it is only the baseline
            planned = progress.lengthened(planned, n, 0)
        return PoolProgress(grid, self.allowance, planned, curves)

    def _curve(self, trial: FrozenTrial) -> Curve:
        if trial.number not in self._curve_of_trial:
            losses = [as_loss(value, self._score) for value in trial.user_attrs[curve_attribute(self._score)]]
            shortest = self._grid.shortest[trial.params["n"]]
            self._curve_of_trial[trial.number] = Curve(losses, shortest, 1 / self._validation_rows)
        return self._curve_of_trial[trial.number]


class ForecastSampler(PoolSampler):
    """Spends trainings on the pools that are forecast to end best."""

    def next_point(self, study: Study) -> Point | Ending:
        return by_forecast(self._progress(study))


class InTurnSampler(PoolSampler):
    """Lengthens all the pools in turn, and so covers the grid."""

    def next_point(self, study: Study) -> Point | Ending:
        return in_turn(self._progress(study))


POOL_SAMPLERS: dict[str, type[PoolSampler]] = {"forecast": ForecastSampler, "grid": InTurnSampler}


def optuna_sampler(strategy: Strategy, seed: int, whole_pools: int) -> BaseSampler:
    """Returns one of Optuna's own. `whole_pools` is how many pools of the largest L the budget could train."""
    if strategy == "tpe":
        return TPESampler(n_startup_trials=RANDOM_POINTS, seed=seed)
    if strategy == "nsga2":
        # Points share learners, so a budget pays for several times as many points as whole pools.
        population_size = min(max(whole_pools, _SMALLEST_POPULATION), _LARGEST_POPULATION)
        return NSGAIISampler(population_size=population_size, seed=seed)
    return RandomSampler(seed)


def seeks_a_front(strategy: Strategy, sampler: BaseSampler | None) -> bool:
    """Returns whether the study has diversity as a second objective."""
    if sampler is None:
        return strategy == "nsga2"
    return isinstance(sampler, NSGAIISampler | NSGAIIISampler)


def sampler_name(sampler: object) -> str | None:
    """Returns the name that a run stores of the user's sampler, and refuses anything that is not one."""
    if sampler is None:
        return None
    if not isinstance(sampler, BaseSampler):
        raise InputError(f"sampler should be an Optuna sampler, such as optuna.samplers.TPESampler(); got {sampler!r}.")
    return type(sampler).__name__


def recipe_params(trial: FrozenTrial | Any) -> Params:
    return {name: value for name, value in trial.params.items() if name not in ("n", "learners")}
