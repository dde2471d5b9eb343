"""What the stages of a search share."""

from collections.abc import Sequence
from pathlib import Path

from ecoc_tune.ensemble.pools import Ensemble, Failed, Learner, Mix
from ecoc_tune.inputs.splits import Splits
from ecoc_tune.learners.recipe import Problem, Recipe
from ecoc_tune.runs.bank import Bank
from ecoc_tune.runs.folder import Manifest
from ecoc_tune.runs.results import Ledger
from ecoc_tune.searching.aggregator import Aggregator
from ecoc_tune.searching.budget import SearchBudget, SearchCosts
from ecoc_tune.searching.evaluation import Evaluator
from ecoc_tune.searching.grid import Grid
from ecoc_tune.searching.mixer import Mixer
from ecoc_tune.searching.model_limits import MemberSize, ModelLimits
from ecoc_tune.searching.recipe_space import RecipeSpace, Rotation, first_ensemble
from ecoc_tune.searching.samplers import Sampler, seeks_a_front
from ecoc_tune.searching.scheduler import Scheduler
from ecoc_tune.searching.study import SearchStudy
from ecoc_tune.searching.validation import ValidationSet


class SearchState:
    def __init__(
        self,
        *,
        manifest: Manifest,
        grid: Grid,
        recipe_space: RecipeSpace | None,
        problem: Problem,
        limits: ModelLimits,
        splits: Splits,
        bank: Bank,
        ledger: Ledger,
        failures: dict[Learner, Failed],
        journal: Path,
        sampler: Sampler | None,
    ) -> None:
        """`failures` are those that another try would not mend. `sampler` is the user's. Nothing is written here."""
        self.manifest = manifest
        self.space = manifest.resolved
        self.grid = grid
        self.recipe_space = recipe_space
        self.problem = problem
        self.limits = limits
        self.splits = splits
        self.bank = bank
        self.ledger = ledger
        self.failures = failures
        self.sampler = sampler
        self.figures_of_mixes: dict[Mix, dict[str, object]] = {}  # kept, since results are saved every second
        self._journal = journal
        self._study: SearchStudy | None = None

        folds = ledger.folds or manifest.folds
        assert self.space.budget.trainings
        self.budget = SearchBudget(
            manifest.given.budget,
            self.space.budget.trainings,
            SearchCosts.of(self.space, grid, folds, recipe_space),
            manifest.usual_learners or grid.most_learners,
            bank,
            ledger.seconds,
        )
        self.scheduler = Scheduler(manifest, splits, bank, failures, folds, problem)
        self.validation = ValidationSet(bank, splits, manifest, folds)
        self.aggregator = Aggregator(bank, grid, self.validation, manifest)
        self.mixer = Mixer(self.validation)

    @property
    def folds(self) -> range:
        """The folds in use. A time budget may leave some of the splits' folds unused."""
        return self.validation.folds

    @property
    def study(self) -> SearchStudy:
        """It is opened on first use, which writes to the journal. The recipes in the bank are added to it."""
        if self._study is None:
            self._study = SearchStudy(
                self._journal,
                self.space,
                self.grid,
                self.recipe_space,
                folds=len(self.folds),
                has_two_objectives=seeks_a_front(self.space.strategy, self.sampler),
                is_banked=self.validation.has,
            )
            params = {proposal.rotation: proposal.params for proposal in self.bank.proposals}
            for first in filter(self.validation.has, self.first_ensembles()):
                self.aggregator.update(first.pool, first.size)
                self._study.add_known(first, params[first.pool.recipes], range(1, self.grid.most_learners + 1))
        return self._study

    def use_folds(self, folds: int) -> None:
        """Changes the number of folds. Nothing may be in training, and the study must not be open yet."""
        assert self._study is None
        assert not self.scheduler.queue.unfinished
        self.budget.use_folds(folds)
        self.scheduler = Scheduler(self.manifest, self.splits, self.bank, self.failures, folds, self.problem)
        self.validation = ValidationSet(self.bank, self.splits, self.manifest, folds)
        self.aggregator = Aggregator(self.bank, self.grid, self.validation, self.manifest)
        self.mixer = Mixer(self.validation)

    def evaluator(self) -> Evaluator:
        return Evaluator(self.bank, self.splits, self.validation, None if self.space.members else self.mixer)

    def tell_study(self) -> None:
        self.study.tell_scores(self.aggregator.candidates, self.scheduler.first_failure)

    def first_ensembles(self) -> list[Ensemble]:
        """Returns the first ensemble of each proposed recipe that can meet the limits."""
        allowed = [proposal for proposal in self.bank.proposals if self.most_learners(proposal.recipes)]
        return [first_ensemble(proposal.rotation, self.grid.n_classes) for proposal in allowed]

    def most_learners(self, recipes: list[Recipe]) -> int:
        """Returns the largest L at which these recipes meet the limits, or 0."""
        within_limits = self.limits.within(self.grid, recipes)
        return within_limits.most_learners if within_limits.sizes else 0

    def recipes_of(self, rotation: Rotation) -> list[Recipe]:
        by_name = self.bank.recipes(self.manifest.recipes)
        return [by_name[name] for name in rotation]

    def model_bytes(self, members: Sequence[Ensemble]) -> int:
        """Returns the size of a model folder of these ensembles, of which each pool is scored in part or whole."""
        sizes = []
        for member in members:
            scored = self.aggregator.candidates[member.pool][: member.size]
            weight_bytes = scored[-1].model_bytes * member.size // len(scored)
            sizes.append(MemberSize(self.recipes_of(member.pool.recipes), member.pool.n, member.size, weight_bytes))
        return self.limits.model_bytes(sizes)
