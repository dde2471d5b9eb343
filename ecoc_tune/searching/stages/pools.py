"""Optuna proposes points (N, L), and the pools are lengthened to reach them."""

import dataclasses
import math

from ecoc_tune.ensemble.pools import Ensemble, Mix, Pool
from ecoc_tune.searching.curves import forecast_pools
from ecoc_tune.searching.forecast import Ending, PoolProgress
from ecoc_tune.searching.samplers import POOL_SAMPLERS, PoolSampler, Sampler, optuna_sampler
from ecoc_tune.searching.scheduler import Requests
from ecoc_tune.searching.stages.stage import Choice, Stage
from ecoc_tune.searching.state import SearchState
from ecoc_tune.space.ranges import Params

POOLS_WITH_WEIGHTS = 3  # under `keep_weights: best`, beside the plain pool

# A sampler is given up on after this many proposals in a row that train nothing: five for each point, within bounds.
_IDLE_PROPOSALS_FOR_A_POINT = 5
_FEWEST_IDLE_PROPOSALS = 30
_MOST_IDLE_PROPOSALS = 300
_IDLE_PROPOSALS_BEFORE_WAITING = 10  # for the learners in training, whose results may change its mind
_MOST_SLOTS_TO_FILL_BLINDLY = 8


class PoolStage(Stage):
    """It ends by setting the ledger's `ended_because`."""

    def __init__(self, state: SearchState) -> None:
        super().__init__(state)
        self._rotation = state.ledger.rotation
        self.grid = state.limits.within(state.grid, state.recipes_of(self._rotation))
        self._pools = {n: self.grid.pool(n, self._rotation) for n in [*self.grid.sizes, self.grid.n_classes]}
        self._planned = {n: self._length_so_far(n) for n in self._pools}
        if state.budget.is_out_of_time:
            self._keep_to_the_bank()
        self._requested = dict.fromkeys(self._pools, 0)
        self._recipe_params = self._params_of_best_recipe()
        self._sampler: Sampler | None = None  # made once the study is open
        self._idle_proposals = 0

        # The learners of other recipes, refits and earlier spaces are paid for. Those of `compare` are free.
        in_these_pools = [learner for pool in self._planned_ensembles() for learner in pool.learners(state.folds)]
        banked = [state.bank[learner] for learner in in_these_pools if learner in state.bank]
        self._spent_elsewhere = state.bank.searched() - sum(not entry.for_comparison for entry in banked)

        progress = self._progress()
        for n in self.grid.sizes:
            self._planned = progress.lengthened(self._planned, n, 0)
        for n, pool in self._pools.items():
            state.aggregator.update(pool, self._planned[n])

    @property
    def name(self) -> str:
        return "pools"

    @property
    def is_over(self) -> bool:
        return self.state.ledger.ended_because is not None and not self._missing(self._planned_ensembles())

    def least_trainings(self) -> int:
        """Returns the budget that one candidate needs, or 0 if one is planned already."""
        progress = self._progress()
        cheapest = progress.cheapest_point()
        if cheapest is None or progress.has_candidate:
            return 0
        in_a_fold = sum(progress.lengthened(self._planned, *cheapest).values())
        return in_a_fold * len(self.state.folds) + self._spent_elsewhere

    def advance(self) -> bool:
        queue = self.state.scheduler.queue
        self._request_planned_learners()
        while not queue.has_waiting and not self.state.ledger.ended_because:
            progress = self._progress()
            if self._must_wait_for_results(progress):
                return False
            ending = self._propose(progress)
            if ending and queue.unfinished:  # those results may change the sampler's mind
                return False
            if ending:
                self._end(ending)
        return not queue.unfinished

    def record(self, pool: Pool) -> None:
        if self._pools.get(pool.n) == pool:
            self.state.aggregator.update(pool, self._planned[pool.n])
        self.update_study()
        if self.state.space.keep_weights == "best":
            self._drop_weights_of_weak_pools()

    def choice(self) -> Choice | None:
        leader = self.state.aggregator.leader(self.candidates())
        return self.choice_of(leader) if leader else None

    def choice_of(self, ensemble: Ensemble) -> Choice:
        return Choice(Mix((ensemble,)), Ensemble(self._pools[self.grid.n_classes], ensemble.size), 0)

    def trainings_left(self) -> int:
        left = len(self.state.scheduler.queue.unfinished)
        if self.state.ledger.ended_because:
            return left
        allowance = self._progress().allowance
        unplanned = min(allowance.trainings, sum(allowance.longest.values())) - sum(self._planned.values())
        refit = self.state.budget.costs.of_refit(max(allowance.longest.values()))
        return left + max(unplanned, 0) * len(self.state.folds) + refit

    def candidates(self) -> list[Ensemble]:
        """Returns the scored points whose baseline can be trained."""
        longest_baseline = self.state.scheduler.first_failure(self._pools[self.grid.n_classes])
        points = self.state.aggregator.scored_points(self._pools.values(), self.grid)
        return [point for point in points if point.size <= longest_baseline]

    def update_study(self) -> None:
        """Gives the study each pool's planned length, which covers baselines and resumed runs, and any new scores."""
        state = self.state
        for n in self.grid.sizes:
            length = min(self._planned[n], state.scheduler.first_failure(self._pools[n]))
            if length:
                state.study.add_known(Ensemble(self._pools[n], length), self._recipe_params, self._sizes_to_sample())
        state.tell_study()

    def _propose(self, progress: PoolProgress) -> Ending | None:
        """Asks the study for one point and plans it. Returns why that was not possible."""
        sampler = self._sampler = self._sampler or self._make_sampler(progress)
        if ending := self._why_not_to_ask(sampler, progress):
            if not progress.has_candidate and (cheapest := progress.cheapest_point()):
                self._plan(progress, *cheapest)  # whatever the sampler does, a search ends with one candidate
                return None
            return ending

        study = self.state.study
        trial, n, learners = study.ask_point(sampler, self._recipe_params, self._sizes_to_sample())
        self._idle_proposals += 1
        # Our own samplers keep to the budget, and may stop between two sizes of the space on their way.
        rejection = None if isinstance(sampler, PoolSampler) else self._why_not_to_train(progress, n, learners)
        if rejection:
            study.reject(trial, rejection)
            return None
        study.track(trial, Ensemble(self._pools[n], learners))
        if learners > self._planned[n]:
            self._idle_proposals = 0
        self._plan(progress, n, learners)
        return None

    def _make_sampler(self, progress: PoolProgress) -> Sampler:
        state = self.state
        if state.sampler:
            self._idle_proposals = -state.study.trial_count  # a seeded one first repeats its earlier proposals
            return state.sampler
        if self._uses_own_sampler():
            return POOL_SAMPLERS[state.space.strategy](
                self.grid,
                progress.allowance,
                score=state.space.score,
                validation_rows=len(state.validation.labels),
                recipes=self._pools[self.grid.n_classes].label,
            )
        whole_pools = progress.allowance.trainings // self.grid.most_learners
        return optuna_sampler(state.space.strategy, state.study.fresh_seed(), whole_pools)

    def _uses_own_sampler(self) -> bool:
        return self.state.sampler is None and self.state.space.strategy in POOL_SAMPLERS

    def _why_not_to_ask(self, sampler: Sampler, progress: PoolProgress) -> Ending | None:
        study = self.state.study.study
        if isinstance(sampler, PoolSampler):
            sampler.allowance = progress.allowance
            point = sampler.next_point(study)
            if not isinstance(point, tuple):
                return point
        elif not any(progress.can_afford(*point) for point in progress.next_lengths(to_a_candidate=True).items()):
            return progress.ending()
        return "repeating" if study.was_stopped or self._idle_proposals >= self._patience() else None

    def _patience(self) -> int:
        if self.state.scheduler.queue.unfinished:
            return _IDLE_PROPOSALS_BEFORE_WAITING
        points = len(self.state.grid.sizes) * len(self._sizes_to_sample())
        return min(max(_IDLE_PROPOSALS_FOR_A_POINT * points, _FEWEST_IDLE_PROPOSALS), _MOST_IDLE_PROPOSALS)

    def _why_not_to_train(self, progress: PoolProgress, n: int, learners: int) -> str | None:
        if learners not in self.grid.sizes.get(n, []):
            return "it is not a point of the space"
        if learners > self._planned[n] and not progress.can_afford(n, learners):
            return "the budget cannot pay for it"
        return None

    def _sizes_to_sample(self) -> range:
        """Returns the values of L that samplers draw from. It is the same for every trial, as some samplers need."""
        grid = self.state.grid
        if self._uses_own_sampler() or self.state.recipe_space:  # recipes are tried with a single learner
            return range(1, grid.most_learners + 1)
        sizes = sorted({size for sizes in grid.sizes.values() for size in sizes})
        step = math.gcd(*(size - sizes[0] for size in sizes)) or 1
        return range(sizes[0], sizes[-1] + 1, step)

    def _must_wait_for_results(self, progress: PoolProgress) -> bool:
        """On a large cluster, the whole budget could otherwise be spent before any result is in."""
        in_training = len(self.state.scheduler.queue.unfinished) / len(self.state.folds)
        slots = min(self.state.budget.pace.slots, _MOST_SLOTS_TO_FILL_BLINDLY)
        return not progress.covers_grid and in_training >= max(progress.allowance.trainings / 3, 2 * slots)

    def _progress(self) -> PoolProgress:
        state = self.state
        pack_size = state.space.resources.pack or 1
        allowance = state.budget.for_pools(self.grid, self._rotation, self._spent_elsewhere, pack_size)
        longest = {n: min(allowance.longest[n], state.scheduler.first_failure(pool)) for n, pool in self._pools.items()}
        may_stop_early = allowance.may_stop_early and self._uses_own_sampler()
        allowance = dataclasses.replace(allowance, longest=longest, may_stop_early=may_stop_early)
        all_curves = state.aggregator.curves
        curves = {n: all_curves[self._pools[n]] for n in self.grid.sizes if self._pools[n] in all_curves}
        return PoolProgress(self.grid, allowance, self._planned, curves)

    def _plan(self, progress: PoolProgress, n: int, learners: int) -> None:
        self._planned = progress.lengthened(self._planned, n, learners)
        self._request_planned_learners()

    def _request_planned_learners(self) -> None:
        # The plain pool goes last, because the next proposal waits for the results of the others.
        for n in sorted(self._pools, key=lambda n: n == self.grid.n_classes):
            if self._planned[n] > self._requested[n]:
                self._requested[n] = self._planned[n]
                self.state.scheduler.request(self._missing([Ensemble(self._pools[n], self._planned[n])]))
                self.state.aggregator.update(self._pools[n], self._planned[n])
        self.update_study()

    def _end(self, ending: Ending) -> None:
        state = self.state
        first_failures = {n: state.scheduler.first_failure(pool) for n, pool in self._pools.items()}
        possible = {n: min(first_failures[n], first_failures[self.grid.n_classes]) for n in self.grid.sizes}
        has_points_left = any(
            self._planned[n] < size <= possible[n] for n, sizes in self.grid.sizes.items() for size in sizes
        )
        longest = self._progress().allowance.longest
        if ending == "settled" and any(longest[n] < sizes[0] <= possible[n] for n, sizes in self.grid.sizes.items()):
            ending = "spent"  # the forecast never saw the pools that the budget could not start

        state.ledger.lengths = self._planned
        if not has_points_left and min(possible.values()) < self.grid.most_learners:
            state.ledger.ended_because = "every point that could be trained is scored"
        else:
            state.ledger.ended_because = state.budget.why_it_ended(ending, self._rotation)

    def _planned_ensembles(self) -> list[Ensemble]:
        return [Ensemble(pool, self._planned[n]) for n, pool in self._pools.items()]

    def _missing(self, ensembles: list[Ensemble]) -> Requests:
        return self.state.scheduler.missing(ensembles, self.state.folds)

    def _length_so_far(self, n: int) -> int:
        """Learners that `compare` added to a pool are not the search's, and so cannot move the pick."""
        bank = self.state.bank
        pool = self._pools[n]
        searched = [learner for learner, entry in bank.entries.items() if not entry.for_comparison]
        length = self.state.ledger.lengths.get(n, 0)
        for learner in [*searched, *bank.damaged.values()]:
            if learner == pool.learner(learner.index, learner.fold or 0):
                length = max(length, learner.index + 1)
        return min(length, self.grid.most_learners)

    def _keep_to_the_bank(self) -> None:
        """Shortens the plan to the ensembles that are whole in the bank, with their baselines."""
        for n in sorted(self._pools, reverse=True):  # the plain pool comes first
            self._planned[n] = min(self._planned[n], self._planned[self.grid.n_classes])
            while self._missing([Ensemble(self._pools[n], self._planned[n])]):
                self._planned[n] -= 1

    def _params_of_best_recipe(self) -> Params:
        by_rotation = {proposal.rotation: proposal.params for proposal in self.state.bank.proposals}
        return by_rotation.get(self._rotation) or by_rotation.get(self._rotation[:1], {})

    def _drop_weights_of_weak_pools(self) -> None:
        """Should one of those pools become the pick after all, its learners are trained again."""
        state = self.state
        progress = self._progress()
        expected, _ = forecast_pools(self.grid.shortest, progress.curves, self._planned, progress.horizon)
        promising = sorted((n for n in expected if self._planned[n]), key=expected.__getitem__)[:POOLS_WITH_WEIGHTS]
        kept_pools = {self._pools[n].name for n in [*promising, self.grid.n_classes]}
        kept_pools |= {learner.pool for learner in state.scheduler.queue.unfinished}
        if leader := self.choice():
            kept_pools.add(leader.pick.members[0].pool.name)
        state.bank.keep_weights(
            [
                learner
                for learner in state.bank.entries
                if learner.pool in kept_pools and learner.recipe in self._rotation
            ]
        )
