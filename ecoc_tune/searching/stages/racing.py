"""The race, round by round. It ends with a mix or, for a study, with the one recipe on which the pools grow."""

import math
from collections.abc import Sequence

from ecoc_tune.ensemble.mixing import least_loss
from ecoc_tune.ensemble.pools import Ensemble, Mix, Pool
from ecoc_tune.searching.mixer import MOST_MEMBERS, heaviest_first
from ecoc_tune.searching.proposer import RecipeProposer
from ecoc_tune.searching.race import PRICE_OF_COMPUTE, STEPS_IN_A_ROUND, Race, Runner, Step
from ecoc_tune.searching.runners import listed_runners, runner_of, seconds_to_start
from ecoc_tune.searching.samplers import ChosenSampler
from ecoc_tune.searching.stages.stage import Choice, Stage
from ecoc_tune.searching.state import SearchState
from ecoc_tune.space.keys import has_many_classes
from ecoc_tune.space.ranges import TrainingRanges

# A learner's time for one row hardly depends on its size, so in a mix's burden it counts as these bytes.
_BYTES_FOR_THE_TIME_OF_A_LEARNER = 200_000
_BYTES_OF_NO_CONCERN = 1_000_000
_SECONDS_FOR_ANY_BASELINE = 10.0
_SECONDS_TO_WARM_UP = 2.0  # the first learners also load libraries, so that much time says little


class RaceStage(Stage):
    """For a mix, it ends by setting the ledger's `ended_because`, and for a study its `rotation`."""

    def __init__(self, state: SearchState) -> None:
        super().__init__(state)
        self._makes_a_mix = state.manifest.makes_a_mix
        self._most_members = MOST_MEMBERS if self._makes_a_mix and not has_many_classes(state.grid.n_classes) else 1
        self._proposer = RecipeProposer(state) if state.recipe_space else None
        self._runners = {runner.rotation: runner for runner in listed_runners(state)}
        self._planned: dict[Pool, int] = {}
        self._choices: dict[tuple[Ensemble, ...], Choice | None] = {}  # by the ensembles that were scored
        self._was_cut_short = False  # by the budget

        self._add_drawn_recipes()
        for label, n, size in state.ledger.raced:
            if (rotation := tuple(label.split("+"))) in self._runners:
                self._plan(Ensemble(state.grid.pool(n, rotation), size))
        for member in self._pinned_members():
            self._plan(member)
            self._plan(Ensemble(self._runners[member.pool.recipes].plain, 1))  # one of these becomes the baseline
        for pool, size in self._planned.items():
            state.aggregator.update(pool, size)

    @property
    def name(self) -> str:
        return "race"

    @property
    def is_over(self) -> bool:
        has_ended = self._makes_a_mix and self.state.ledger.ended_because is not None
        return (
            has_ended and bool(self._planned) and not self.state.scheduler.missing(self._ensembles(), self.state.folds)
        )

    def advance(self) -> bool:
        state = self.state
        queue = state.scheduler.queue
        while True:
            self._add_drawn_recipes()
            if not (state.budget.is_out_of_time and self.scored()):
                state.scheduler.request(state.scheduler.missing(self._ensembles(), state.folds))
            self.update_study()
            if queue.has_waiting:
                return False
            if self._proposer and self._proposer.propose_from_ranges():
                continue
            if queue.unfinished:
                return False
            if not self._begin_a_round():
                self._end()
                return True

    def record(self, pool: Pool) -> None:
        self.update_study()

    def update_study(self) -> None:
        """Scores what is new in the bank, and gives the study any point that a resumed run has planned."""
        state = self.state
        for ensemble in self._ensembles():
            state.aggregator.update(ensemble.pool, ensemble.size)
            state.study.add_known(ensemble, self._runners[ensemble.pool.recipes].params, self._sizes())
        state.tell_study()

    def scored(self) -> list[Ensemble]:
        """Returns each pool as far as it is scored, if that is far enough to tell the classes apart."""
        state = self.state
        scored = []
        for pool, planned in self._planned.items():
            size = min(planned, len(state.aggregator.candidates[pool]))
            if size >= max(state.grid.shortest.get(pool.n, 1), len(pool.recipes)):
                scored.append(Ensemble(pool, size))
        return scored

    def choice(self) -> Choice | None:
        """There is a mix to export from the first scored learner on."""
        scored = tuple(self.scored())
        if scored not in self._choices:
            self._choices[scored] = self._choose_among(scored)
        return self._choices[scored]

    def final_choice(self) -> Choice | None:
        """Returns the choice, with a baseline that has as many learners as the pick."""
        state = self.state
        choice = self.choice()
        if choice is None:
            return None
        if state.ledger.baseline_learners is None:
            state.ledger.baseline_learners = self._baseline_learners(choice)
        size = max(state.ledger.baseline_learners, choice.plain.size)
        return Choice(choice.pick, Ensemble(choice.plain.pool, size), 0)

    def gain_from_codes(self, pick: Mix) -> float | None:
        """Returns the share of the validation loss that codes remove, or None if none was tried."""
        scored = self.scored()
        plain = [ensemble for ensemble in scored if ensemble.pool.method == "plain"]
        if len(plain) == len(scored):
            return None
        if all(member in plain for member in pick.members):
            return 0.0
        mixer = self.state.mixer
        without = mixer.best_mix(plain, self._burden, self._most_members)
        assert without
        return 1 - least_loss(mixer.products(pick.members)) / max(least_loss(mixer.products(without.members)), 1e-9)

    def trainings_left(self) -> int:
        """A race cannot know how far it will go, so these are the trainings that are certain."""
        if not self._makes_a_mix:
            return super().trainings_left()
        choice = self.choice()
        refit = choice.pick.size if choice and self.state.space.refit else 0
        return len(self.state.scheduler.queue.unfinished) + refit

    def _begin_a_round(self) -> bool:
        state = self.state
        has_ended = self._makes_a_mix and state.ledger.ended_because is not None and self._planned
        if has_ended or state.space.members:
            return False
        race = Race(
            self._runners_in_the_race(),
            self._planned,
            self.scored(),
            state.mixer,
            seconds_to_start=seconds_to_start(state),
            is_mixed=self._most_members > 1,
        )
        self._was_cut_short = False
        # A user who sets a budget has said what compute is worth.
        price = 0 if state.budget.is_set_by_user else PRICE_OF_COMPUTE
        steps = race.next_round(price, grows_pools=self._makes_a_mix, may_take=self._is_within_the_budget)
        for step in steps:
            self._take(step)
        if steps or self._proposer is None:
            return bool(steps)
        return any([self._proposer.propose_varied() for _ in range(STEPS_IN_A_ROUND)])  # noqa: C419

    def _runners_in_the_race(self) -> list[Runner]:
        """The user's ranges are entered by their own sampler."""
        has_ranges = isinstance(self.state.space.training, TrainingRanges)
        return [runner for runner in self._runners.values() if not has_ranges or runner.plain in self._planned]

    def _take(self, step: Step) -> None:
        state = self.state
        ensemble = step.ensemble
        is_proposed = any(proposal.rotation == step.runner.rotation for proposal in state.bank.proposals)
        if self._proposer and not is_proposed:
            self._proposer.enter(step.runner.params)
        elif not state.study.knows(ensemble):
            sampler = ChosenSampler({"n": ensemble.pool.n, "learners": ensemble.size})
            trial, _, _ = state.study.ask_point(sampler, step.runner.params, self._sizes())
            state.study.track(trial, ensemble)
        self._plan(ensemble)

    def _plan(self, ensemble: Ensemble) -> None:
        self._planned[ensemble.pool] = max(self._planned.get(ensemble.pool, 0), ensemble.size)
        self.state.ledger.raced = [(pool.label, pool.n, size) for pool, size in self._planned.items()]

    def _add_drawn_recipes(self) -> None:
        """Recipes that a sampler drew from ranges join the race with their first learners."""
        space = self.state.recipe_space
        has_ranges = isinstance(self.state.space.training, TrainingRanges)
        for proposal in self.state.bank.proposals if space else []:
            is_listed = proposal.rotation in self._runners and not has_ranges and self._makes_a_mix
            runner = self._runners.get(proposal.rotation) or runner_of(proposal, self.state)
            if runner and not is_listed:
                self._runners[runner.rotation] = runner
                self._plan(Ensemble(runner.plain, len(runner.rotation)))

    def _is_within_the_budget(self, steps: list[Step]) -> bool:
        state = self.state
        ensembles = [step.ensemble for step in steps]
        missing = state.scheduler.missing(ensembles, state.folds)
        if self._makes_a_mix:
            choice = self.choice()
            members = choice.pick.members if choice else ()
            # A step that grows a member takes that member's place.
            refitted = {ensemble.pool: ensemble.size for ensemble in (*members, *ensembles)}
            trainings = len(missing) + state.budget.costs.of_refit(sum(refitted.values()))
            seconds = sum(step.seconds for step in steps) + 2 * self._seconds_to_refit(choice.pick if choice else None)
            is_allowed = state.budget.allows_a_round(trainings, seconds * self._slowness())
        else:
            entered = self._ensembles()
            banked = sum(learner in state.bank for ensemble in entered for learner in ensemble.learners(state.folds))
            is_allowed = not missing or state.budget.allows_recipes(len(entered) + len(steps), banked)
        self._was_cut_short |= not is_allowed
        return is_allowed

    def _slowness(self) -> float:
        """Returns how many seconds this machine has taken for each second of the arithmetic costs."""
        state = self.state
        measured = expected = 0.0
        for ensemble in self.scored():
            measured += sum(state.bank[learner].seconds for learner in ensemble.learners(state.folds))
            expected += len(state.folds) * self._seconds_to_refit(Mix((ensemble,)))
        return (measured + _SECONDS_TO_WARM_UP) / (expected + _SECONDS_TO_WARM_UP)

    def _seconds_to_refit(self, mix: Mix | None) -> float:
        trainings = len(self.state.folds) + bool(self.state.space.refit)
        members = mix.members if mix else ()
        return (
            sum(member.size * self._runners[member.pool.recipes].seconds[member.pool.n] for member in members)
            / trainings
        )

    def _end(self) -> None:
        state = self.state
        if not self._makes_a_mix:
            choice = self.choice()
            state.ledger.rotation = choice.plain.pool.recipes if choice else ()
            return
        if state.ledger.ended_because:
            return
        scored = self.scored()
        if state.budget.is_out_of_time:  # what was planned and never trained is no part of the run
            self._planned = {}
            for ensemble in scored:
                self._plan(ensemble)
        state.ledger.baseline_learners = None
        if state.space.members:
            state.ledger.ended_because = "every member is scored"
        elif self._was_cut_short or state.budget.is_out_of_time:
            state.ledger.ended_because = state.budget.why_a_race_was_cut_short()
        else:
            state.ledger.ended_because = "no further training promises a measurable gain for its cost"

    def _choose_among(self, scored: Sequence[Ensemble]) -> Choice | None:
        mixer = self.state.mixer
        plain = [ensemble for ensemble in scored if ensemble.pool.method == "plain"]
        if not plain:
            return None
        best_plain = min(plain, key=mixer.loss)
        if not self._makes_a_mix:
            return Choice(Mix((best_plain,)), best_plain, 0)

        pick: Mix | None
        if members := self._pinned_members():
            is_whole = all(member.size <= len(self.state.aggregator.candidates[member.pool]) for member in members)
            weights = [keys.weight for keys in self.state.space.members or []]
            pick = heaviest_first(members, weights) if is_whole else None
        else:
            pick = mixer.best_mix(scored, self._burden, self._most_members)
        if pick is None:
            return None
        is_one_plain_ensemble = len(pick.members) == 1 and pick.members[0].pool.method == "plain"
        return Choice(pick, pick.members[0] if is_one_plain_ensemble else best_plain, 0)

    def _burden(self, members: Sequence[Ensemble]) -> float | None:
        state = self.state
        model_bytes = state.model_bytes(members)
        with_recipes = [(state.recipes_of(member.pool.recipes), member.size) for member in members]
        if len(members) > 1 and not state.limits.allow(model_bytes, with_recipes):  # each alone is within them
            return None
        learners = sum(member.size for member in members)
        return model_bytes + _BYTES_OF_NO_CONCERN + learners * _BYTES_FOR_THE_TIME_OF_A_LEARNER

    def _baseline_learners(self, choice: Choice) -> int:
        """Returns as many as the pick has, unless the further ones would cost more than the whole pick."""
        state = self.state
        if not len(state.splits.test):  # there will be no verdict
            return choice.plain.size
        if self._runners[choice.plain.pool.recipes].entry.noise == 0:  # its learners would all be the same
            return choice.plain.size
        for_one = self._seconds_to_refit(Mix((Ensemble(choice.plain.pool, 1),)))
        affordable = math.floor(max(self._seconds_to_refit(choice.pick), _SECONDS_FOR_ANY_BASELINE) / for_one)
        size = min(choice.pick.size, affordable + 1)
        refit = choice.pick.size * bool(state.space.refit)
        while size > choice.plain.size and not state.budget.allows_a_round(refit + size, size * for_one):
            size -= 1
        return max(size, choice.plain.size)

    def _pinned_members(self) -> list[Ensemble]:
        state = self.state
        return [
            Ensemble(state.grid.pool(keys.groups(state.grid.n_classes), (recipe.name,)), keys.learners)
            for keys, recipe in zip(state.space.members or [], state.manifest.recipes, strict=False)
        ]

    def _ensembles(self) -> list[Ensemble]:
        return [Ensemble(pool, size) for pool, size in self._planned.items()]

    def _sizes(self) -> range:
        return range(1, self.state.grid.most_learners + 1)
