"""The one owner of a search's state. It moves through the stages, and orders the learners that each one wants."""

import logging
import time
from pathlib import Path

from ecoc_tune.data.splits import Splits
from ecoc_tune.ensemble.pools import Ensemble, Failed, Fold, Learner, Pool
from ecoc_tune.errors import InputError
from ecoc_tune.planning.aggregator import Aggregator
from ecoc_tune.planning.budget import RECIPES_SHARE, refit_cost, share_for_pools, why_it_ended
from ecoc_tune.planning.curves import forecast_pools
from ecoc_tune.planning.grid import Grid
from ecoc_tune.planning.pack_queue import Cause
from ecoc_tune.planning.screening import FINALISTS, RecipeSpace, best_rotation, first_look, second_looks
from ecoc_tune.planning.serving import Serving
from ecoc_tune.planning.stages import FOLLOW_UPS, Wanted, lacking, rivals_of
from ecoc_tune.planning.strategies import STRATEGIES, Situation
from ecoc_tune.planning.study import SearchStudy
from ecoc_tune.planning.workshop import Workshop
from ecoc_tune.spec.recipe import Recipe
from ecoc_tune.storage.bank import Bank
from ecoc_tune.storage.results import Ledger
from ecoc_tune.storage.run_folder import Manifest
from ecoc_tune.training.orders import Order, Trained, describe

log = logging.getLogger(__name__)

POOLS_WITH_WEIGHTS = 3


class Plan:
    """Call `begin`, then `next_pack` for each free slot and `record` for each result, until `is_finished`.

    The stages are recipes, pools, those of `FOLLOW_UPS`, and test.
    """

    def __init__(
        self,
        manifest: Manifest,
        grid: Grid,
        recipe_space: RecipeSpace | None,
        splits: Splits,
        bank: Bank,
        ledger: Ledger,
        failures: dict[Learner, Failed],
        serving: Serving,
    ) -> None:
        """`failures` are those that another try would not mend. Nothing is written before `begin`."""
        self.manifest, self.space, self.grid, self.splits = manifest, manifest.resolved, grid, splits
        self.bank, self.ledger, self.failures, self.stage = bank, ledger, failures, "recipes"
        self.serving, self._whole_grid = serving, grid  # `grid` shrinks to the limits once the recipes are chosen
        self.aggregator = Aggregator(bank, grid, splits, manifest)
        self._workshop = Workshop(manifest, splits, bank, failures)
        self._queue, self._pace, self._recipe_space = self._workshop.queue, self._workshop.pace, recipe_space
        self._began, self._budget = time.monotonic(), self.space.budget.trainings or 0
        self._is_default_budget = manifest.given.budget.trainings is None
        self._choice: tuple[Ensemble, Fold] | None = None  # the pick, and whose learners are shipped
        self._finalists: list[Ensemble] | None = None
        self._pools: dict[int, Pool] = {}  # by N, once the recipes are chosen
        needed = self._least_cost = grid.least_cost * manifest.folds
        if rotation := ledger.rotation if recipe_space else manifest.rotation:
            self._start_pools(rotation)
            least, planned = self._situation().least_cost(), sum(self._planned.values())
            needed = 0 if least <= planned else least * manifest.folds + self._outside
        if needed > self._budget:
            raise InputError(
                f"budget.trainings should be at least {needed}, for the smallest point of the space and its "
                f"baseline{f' in {manifest.folds} folds' * (manifest.folds > 1)}; got {self._budget}."
            )
        if ledger.ended_because and self.stage == "pools" and not self._lacking_in_pools():
            self._choose()

    @property
    def is_finished(self) -> bool:
        return self.stage == "test"

    @property
    def has_work(self) -> bool:
        return self._choice is None or bool(self._follow_ups())

    @property
    def most_packs_at_once(self) -> int:
        """Roughly, on a cluster with room for any number."""
        return max(self._budget // 3 // (self.space.resources.pack or 1), 2)

    @property
    def seconds(self) -> float:
        return self.ledger.seconds + time.monotonic() - self._began

    @property
    def choice(self) -> tuple[Ensemble, Fold] | None:
        """Until the pools are grown, the leader."""
        if self._choice or not self._pools:
            return self._choice
        leader = self.aggregator.leader(self._candidates())
        return (leader, 0) if leader else None

    def work_left(self) -> tuple[int, float | None]:
        """The most learners that may still be trained, and the seconds that they would take."""
        left = len(self._queue.unfinished)
        if not self._pools:
            left = max(left, self._budget - self.bank.searched())
        elif not self.ledger.ended_because:
            now = self._situation()
            left += (
                max(min(now.trainings, sum(now.longest.values())) - sum(now.planned.values()), 0) * self.manifest.folds
            )
            left += refit_cost(self.grid, max(now.longest.values())) * bool(self.space.refit)
        return left, self._pace.forecast(left)

    def begin(self, journal: Path) -> None:
        self.bank.tidy(self.failures)
        self._study = SearchStudy(journal, self.space, self._whole_grid, self._recipe_space, self.bank.proposals)
        for look in self._first_looks():
            self.aggregator.update(look.pool, look.size)
            self._study.open(look)
        for pool in self._pools.values():
            for longest in self.aggregator.scored([pool], self.grid)[-1:]:
                self._study.open(longest)
        self._tell_study()
        if not self.has_work:
            self._advance()

    def resize(self, slots: int) -> None:
        self._pace.slots = max(slots, 1)

    def next_pack(self) -> list[Order] | None:
        """None when there is nothing to start until more results are in."""
        if not self._queue and not self.is_finished:
            self._advance()
        return self._queue.take() if self._queue else None

    def record(self, pack: list[Order], results: list[Trained | Failed]) -> None:
        pool = pack[0].pool
        for order, result in zip(pack, results, strict=True):
            if order.learner in self.bank and isinstance(result, Trained):
                self.ledger.retrained += 1
                self.aggregator.forget(pool)
            self._workshop.record(order, result)
        if self.stage == "recipes":
            self.aggregator.update(pool, len(pool.recipes))
        elif self._pools.get(pool.n) == pool:
            self.aggregator.update(pool, self._planned[pool.n])
        self._tell_study()
        if self.space.keep_weights == "best" and self.stage == "pools":
            self._drop_weights_of_outsiders()

    def record_loss(self, pack: list[Order], reason: str, cause: Cause) -> None:
        """For a trial that came back with no results at all."""
        if self._workshop.possible([(pack[0].pool, pack[0].learner)]) and self._queue.retry(pack, cause):
            smaller = " in smaller packs" if cause == "memory" and len(pack) > 1 else ""
            log.info(f"{describe(pack)}: {reason}; trying again{smaller}.")
        else:
            self.record(pack, [Failed(reason)] * len(pack))

    def _advance(self) -> None:
        """Fills the queue, moving on through the stages as each one ends."""
        if self.stage == "recipes":
            self._try_recipes()
        if self.stage == "pools":
            self._grow_pools()
        if self.stage in ("recipes", "pools") and self._queue.unfinished:
            return
        if self.stage != "recipes" and (self._choice is None or self._refit_failed(self._choice[0])):
            self._choose()
        due = self._follow_ups()
        if self._choice:
            pick = self._choice[0]
            paid = {pick.pool, rivals_of(pick, self.manifest)["plain_ensemble"].pool}
            wanted = [one for own in due.values() for one in own]
            self._workshop.order([one for one in wanted if one[0] in paid])
            self._workshop.order(wanted, for_comparison=True)
        self.stage = next(iter(due), self.stage if self._queue.unfinished else "test")
        if self.is_finished:
            self._study.close()
            if self.space.keep_weights == "best" and self._choice:
                pick, shipped = self._choice
                plain = rivals_of(pick, self.manifest)["plain_ensemble"]
                self.bank.keep_weights([*pick.learners([shipped]), *plain.learners([shipped])])

    def _try_recipes(self) -> None:
        folds, held_out = self.splits.folds, self.aggregator.held_out
        self._workshop.order(lacking(self._first_looks(), folds, self.bank))
        while not self._queue and self._finalists is None:
            proposal = (
                self._study.propose(self._most_learners)
                if self._study.may_propose and self._has_room_for_a_recipe()
                else None
            )
            if proposal:
                self.bank.add_proposal(proposal)
                self._workshop.order(lacking(self._first_looks()[-1:], folds, self.bank))
            elif self._queue.unfinished:
                return
            else:
                self._finalists = second_looks([*filter(held_out.has, self._first_looks())], held_out)
                wanted = lacking(self._finalists, folds, self.bank)
                is_affordable = self.bank.searched() + len(wanted) + self._least_cost <= self._budget
                if len(self._finalists) > 1 and is_affordable and self._has_time_for_recipes():
                    self._workshop.order(wanted)
        if self._finalists and not self._queue.unfinished:
            whole, rotation = [*filter(held_out.has, self._finalists)], self._finalists[0].pool.recipes
            self._start_pools(best_rotation(whole, held_out, self._most_of_rotation) if len(whole) > 1 else rotation)

    def _first_looks(self) -> list[Ensemble]:
        allowed = (proposal for proposal in self.bank.proposals if self._most_learners(proposal.recipes))
        return [first_look(proposal.rotation, self.grid.n_classes) for proposal in allowed]

    def _most_learners(self, recipes: list[Recipe]) -> int:
        """Of a point that meets the limits."""
        grid = self.serving.within(self._whole_grid, recipes)
        return grid.most_learners if grid.sizes else 0

    def _most_of_rotation(self, rotation: tuple[str, ...]) -> int:
        return self._most_learners(self.recipes_of(rotation))

    def recipes_of(self, rotation: tuple[str, ...]) -> list[Recipe]:
        known = self.bank.recipes(self.manifest.recipes)
        return [known[name] for name in rotation]

    def _has_room_for_a_recipe(self) -> bool:
        looks, folds = self._first_looks(), self.manifest.folds
        if not looks:
            return True
        tried = {learner for look in looks for learner in Ensemble(look.pool, 2 * look.size).learners(range(folds))}
        spare = self._budget - self._least_cost - self.bank.searched() + sum(one in self.bank for one in tried)
        cost = (len(looks) + 1 + min(len(looks) + 1, FINALISTS)) * looks[0].size * folds
        is_affordable = self._is_default_budget or cost <= RECIPES_SHARE * spare
        return is_affordable and self._has_time_for_recipes()

    def _has_time_for_recipes(self) -> bool:
        return self.space.budget.time is None or self.seconds < RECIPES_SHARE * self.space.budget.time

    def _start_pools(self, rotation: tuple[str, ...]) -> None:
        self.stage, self.ledger.rotation = "pools", rotation
        self.grid = self.serving.within(self._whole_grid, self.recipes_of(rotation))
        self._pools = {n: self.grid.pool(n, rotation) for n in [*self.grid.sizes, self.grid.n_classes]}
        self._planned = {n: self._length_so_far(n) for n in self._pools}
        self._ordered = dict.fromkeys(self._pools, 0)
        # Recipes, refits and earlier spaces have been paid for; learners that `compare` trained are free.
        in_plan = [
            one
            for n, size in self._planned.items()
            for one in Ensemble(self._pools[n], size).learners(self.splits.folds)
        ]
        self._outside = self.bank.searched() - sum(
            one in self.bank and not self.bank[one].for_comparison for one in in_plan
        )
        for n in self.grid.sizes:
            self._planned = self._situation().lengthened(self._planned, n, 0)
        for n, pool in self._pools.items():
            self.aggregator.update(pool, self._planned[n])

    def _grow_pools(self) -> None:
        self._order_planned()
        while not self._queue and not self.ledger.ended_because:
            now, unfinished = self._situation(), len(self._queue.unfinished) / self.manifest.folds
            # On a large cluster, the whole budget could otherwise be spent before any result is in.
            if not now.covers_grid and unfinished >= max(now.trainings / 3, 2 * min(self._pace.slots, 8)):
                return
            step = STRATEGIES[self.space.strategy](now)
            if isinstance(step, tuple):
                self._planned = now.lengthened(self._planned, *step)
                self._study.open(Ensemble(self._pools[step[0]], step[1]))
                self._order_planned()
            elif unfinished:
                return
            else:
                is_whole = max(now.longest.values()) == self.grid.most_learners or self.failures
                self.ledger.lengths = self._planned
                self.ledger.ended_because = why_it_ended(
                    step if is_whole else "spent",
                    self.space.budget,
                    short_of_time=self._trainings_left() < self._budget - self._outside,
                    has_failures=any(
                        self._workshop.first_failure(p) < self.grid.most_learners for p in self._pools.values()
                    ),
                )

    def _situation(self) -> Situation:
        folds, trainings, given = self.manifest.folds, self._trainings_left(), self.manifest.given
        # A budget that was sized for the user's own values of L still scores them all.
        spare = trainings - folds * self.grid.whole_cost
        is_sized_for_grid = 0 <= spare < refit_cost(self.grid, self.grid.most_learners) and given.grid.learners
        refit = bool(self.space.refit and (self._is_default_budget or not is_sized_for_grid))
        trainings, longest = share_for_pools(self.grid, trainings, folds, refit=refit)
        return Situation(
            self.grid,
            self._planned,
            longest={n: min(self._workshop.first_failure(pool), longest) for n, pool in self._pools.items()},
            curves={n: curve for n in self.grid.sizes if (curve := self.aggregator.curves.get(self._pools[n]))},
            trainings=trainings,
            pack_size=max((self.space.resources.pack or 1) // folds, 1),
            may_stop_early=self._is_default_budget,
        )

    def _trainings_left(self) -> int:
        """For the pools, those planned so far included, and for the refit."""
        trainings = self._budget - self._outside
        if self.space.budget.time is None:
            return trainings
        done = sum(self._planned.values()) * self.manifest.folds - len(self._queue.unfinished)
        return min(
            trainings, done + self._pace.learners_within(self.space.budget.time - self.seconds, if_unknown=trainings)
        )

    def _length_so_far(self, n: int) -> int:
        """Learners that `compare` added to a pool are not the search's, and so cannot move the pick."""
        searched = [learner for learner, entry in self.bank.entries.items() if not entry.for_comparison]
        pool, known = self._pools[n], [*searched, *self.bank.damaged.values()]
        lengths = [one.index + 1 for one in known if one == pool.learner(one.index, one.fold or 0)]
        return min(max([*lengths, self.ledger.lengths.get(n, 0)]), self.grid.most_learners)

    def _lacking_in_pools(self) -> Wanted:
        planned = [Ensemble(pool, self._planned[n]) for n, pool in self._pools.items()]
        return self._workshop.possible(lacking(planned, self.splits.folds, self.bank))

    def _order_planned(self) -> None:
        # The baseline goes last: the other pools' results are what the next proposal waits for.
        for n, pool in sorted(self._pools.items(), key=lambda item: item[0] == self.grid.n_classes):
            new = [
                pool.learner(i, fold) for i in range(self._ordered[n], self._planned[n]) for fold in self.splits.folds
            ]
            self._ordered[n] = self._planned[n]
            if new:
                self._workshop.order([(pool, learner) for learner in new if learner not in self.bank])
                self.aggregator.update(pool, self._planned[n])
        self._tell_study()

    def _candidates(self) -> list[Ensemble]:
        """Those whose baseline can be trained."""
        most = self._workshop.first_failure(self._pools[self.grid.n_classes])
        return [one for one in self.aggregator.scored(self._pools.values(), self.grid) if one.size <= most]

    def _choose(self) -> None:
        if not (pick := self._choice[0] if self._choice else self.aggregator.pick(self._candidates())):
            return
        pair = [pick, rivals_of(pick, self.manifest)["plain_ensemble"]]
        cost, budget, note = len(lacking(pair, [None], self.bank)), self.space.budget, None
        is_begun = any(learner in self.bank for learner in pick.learners([None]))
        if self._refit_failed(pick):
            note = "one of its learners failed"
        elif cost and not self._is_default_budget and self.bank.searched() + cost > self._budget:
            note = f"it needs budget.trainings of {self.bank.searched() + cost}"
        elif budget.time and not is_begun and self.seconds + (self._pace.seconds_for(cost) or 0) / 2 > budget.time:
            note = "budget.time is used up"
        self.ledger.refit_note = (
            f"The pick was not trained again on all the rows: {note}." if note and self.space.refit else None
        )
        self._choice = pick, None if self.space.refit and not note else 0

    def _refit_failed(self, pick: Ensemble) -> bool:
        pools = {pick.pool, self._pools[self.grid.n_classes]}
        return any(self._workshop.first_failure(pool, in_refit=True) < pick.size for pool in pools)

    def _follow_ups(self) -> dict[str, Wanted]:
        if self._choice is None:
            return {}
        wanted = {name: stage(*self._choice, self.manifest, self.bank) for name, stage in FOLLOW_UPS.items()}
        return {name: possible for name, own in wanted.items() if (possible := self._workshop.possible(own))}

    def _tell_study(self) -> None:
        self._study.tell(self.aggregator.candidates, self._workshop.first_failure)

    def _drop_weights_of_outsiders(self) -> None:
        """Should a dropped pool become the pick after all, its learners are trained again."""
        now = self._situation()
        expected, _ = forecast_pools(self.grid.shortest, now.curves, now.planned, now.horizon)
        promising = sorted((n for n in expected if self._planned[n]), key=expected.__getitem__)[:POOLS_WITH_WEIGHTS]
        names = {self._pools[n].name for n in [*promising, self.grid.n_classes]}
        names |= {learner.pool for learner in self._queue.unfinished}
        names |= {leader.pool.name for leader in (self.choice or ())[:1]}
        self.bank.keep_weights(
            [one for one in self.bank.entries if one.pool in names and one.recipe in self.ledger.rotation]
        )
