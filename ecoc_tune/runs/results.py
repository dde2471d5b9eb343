"""What a search has found: the content of results.json and of `show --json`."""

from typing import Any, Literal

from pydantic import BaseModel

from ecoc_tune.ensemble.statistics import ClassFigures, CoveragePoint, Difference
from ecoc_tune.errors import duration

State = Literal["running", "finished", "failed", "interrupted"]


class Record(BaseModel):
    def figures(self) -> dict[str, Any]:
        """Returns JSON values, with only the figures that were measured."""
        return self.model_dump(mode="json", exclude_unset=True)


class Scored(Record):
    """An ensemble's scores on validation rows and, once the pick is final, on test rows."""

    n: int
    learners: int
    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    coverage: float
    train_seconds: float
    refit: bool = False  # whether its export and its test figures come from learners trained on all the rows
    top_5_accuracy: float | None = None
    log_loss: float | None = None
    calibration_error: float | None = None
    test_accuracy: float | None = None
    test_accuracy_low: float | None = None  # its 95% interval
    test_accuracy_high: float | None = None
    test_accuracy_returning: float | None = None  # on held-out relatives of training rows
    test_balanced_accuracy: float | None = None
    test_macro_f1: float | None = None
    test_coverage: float | None = None
    test_top_5_accuracy: float | None = None
    test_log_loss: float | None = None
    test_calibration_error: float | None = None


class ScoredMember(Record):
    """One ensemble of a mix."""

    name: str  # of its recipe, as the search shows it
    recipe: dict[str, Any]  # as `training` keys
    recipe_names: str
    n: int
    learners: int
    weight: float
    accuracy: float  # its own, on validation rows


class Candidate(Scored):
    """For a mix, `n`, `name` and the recipe are those of the heaviest member, and `learners` counts them all."""

    base_accuracy: float
    disagreement: float
    code_disagreement: float
    excess_disagreement: float
    q_statistic: float
    double_fault: float
    majority_error: float
    majority_error_independent: float
    majority_error_hoeffding: float
    standard_error: float
    diversity: float
    min_row_distance: int
    model_bytes: int
    smoothed_score: float = 0.0
    pareto: bool = False
    # The log-loss, split. Runs of earlier releases lack these three.
    mean_learner_loss: float | None = None
    diversity_gain: float | None = None
    combined_loss: float | None = None
    name: str = ""  # of its recipe, as the search shows it
    recipe_names: str = ""  # their hashes, joined by "+" where recipes take turns
    recipe: dict[str, Any] | None = None  # as `training` keys, for the pick and its baseline
    members: list[ScoredMember] = []  # of the pick

    @property
    def is_a_mix(self) -> bool:
        return len(self.members) > 1

    def is_same_as(self, other: "Candidate") -> bool:
        identities = [(row.recipe_names, row.n, row.learners, row.is_a_mix) for row in (self, other)]
        return identities[0] == identities[1]


class TriedRecipe(Record):
    """A recipe, by the first learner of its plain ensemble."""

    name: str
    params: dict[str, Any]
    recipe: dict[str, Any]
    score: float | None
    standard_error: float | None
    chosen: bool


class Comparison(Difference, Scored):
    name: str
    rows: int | None = None  # where only some of the test rows count

    def is_same_as(self, pick: Candidate) -> bool:
        """These baselines are drawn from the searched pools, so one may be the very ensemble that was picked."""
        is_searched = self.name in ("plain_ensemble", "single_network", "binary_ecoc")
        return is_searched and not pick.is_a_mix and (self.n, self.learners) == (pick.n, pick.learners)


class Advice(Record):
    """What to do with the pick."""

    headline: str
    cautions: list[str]
    next_step: str

    def text(self) -> str:
        """Returns the headline, with any cautions and what to do about them."""
        return " ".join([self.headline, *self.cautions, self.next_step]) if self.cautions else self.headline


class LossCurve(Record):
    """One learner's mean training loss in each of these epochs. Learners and epochs are counted from 1."""

    learner: int
    epochs: list[int]
    losses: list[float]


class InTraining(Record):
    """Learners that a trial is training now. The figures come once it has trained for a few seconds."""

    learners: str
    epoch: int | None = None
    epochs: int | None = None
    loss: float | None = None
    seconds_left: float | None = None

    def text(self) -> str:
        if self.epoch is None:
            return f"Training {self.learners}."
        loss = "not finite" if self.loss is None else f"{self.loss:.3f}"
        seconds = self.seconds_left or 0
        time_left = "nearly done" if seconds < 1 else f"about {duration(seconds)} left"
        return f"Training {self.learners}: epoch {self.epoch} of {self.epochs}, loss {loss}, {time_left}."


class Verdict(Record):
    # Or the baseline that beats it most; "commonest_class"; "previous_model"; or "nothing", with a leaked label.
    ship: str = "pick"
    sentence: str


class Retraining(BaseModel):
    """What changed since the run that this one was retrained from, and whether to replace that run's model."""

    previous_run: str
    previous_classes: int | None = None  # how many there were
    new_classes: list[bool | int | float | str]
    lost_classes: list[bool | int | float | str]
    renamed_classes: dict[str, str]
    new_columns: list[str]
    lost_columns: list[str]
    changed_columns: dict[str, str]
    replace: bool | None = None  # None if the rows cannot say
    sentence: str = ""


class FirstModel(BaseModel):
    """The cheapest entry of the race."""

    name: str
    accuracy: float  # on validation rows
    seconds: float  # on the clock, until it could be exported


class Failure(BaseModel):
    pool: str
    learner: int  # counted from 0, as in the bank
    reason: str
    diverged: bool


class Ledger(BaseModel):
    """What a run has spent, over all its invocations."""

    seconds: float = 0.0  # on the clock
    retrained: int = 0  # learners that were trained again, after damage or for their weights
    failures: list[Failure] = []  # the bank's, for readers that have no bank
    # Set once the search proper is over, so that running it again, or with another combiner, trains nothing.
    ended_because: str | None = None
    lengths: dict[int, int] = {}  # of each N's pool, at that end
    rotation: tuple[str, ...] = ()  # the recipes on which a study's pools grow
    raced: list[tuple[str, int, int]] = []  # the recipes, N and L of each pool that the race has planned
    baseline_learners: int | None = None  # of a mix's plain ensemble
    first_model: FirstModel | None = None
    folds: int | None = None  # how many are in use, where a time budget decided that
    refit_note: str | None = None
    latencies: dict[str, list[float]] = {}  # by recipe; kept, since timing again could change the pick


class Results(Record):
    format_version: int
    state: State
    ended_because: str | None
    classes: int
    rows: dict[str, int]
    score: str
    combiner: str
    diversity_measure: str
    trainings: int
    trainings_left: int
    seconds: float
    seconds_left: float | None
    train_seconds: float
    best: Candidate | None
    baseline: Candidate | None  # the plain ensemble on validation rows; its test figures are the first comparison
    verdict: Verdict | None
    comparisons: list[Comparison]
    confusions: list[tuple[int, int, int]]
    candidates: list[Candidate]
    ledger: Ledger
    stage: str = "test"
    in_training: list[InTraining] = []
    folds: int = 1
    recipes: list[TriedRecipe] = []
    encoders: list[str] = []  # the pretrained ones that the pick uses
    worst_mistakes: list[tuple[int, int, int]] = []  # of images: each row, its class and the predicted one
    untried_n: list[int] = []
    is_a_race: bool = False  # whether its candidates are of several recipes, and may be mixed
    first_model: FirstModel | None = None
    gain_from_codes: float | None = None  # the share of the mix's validation loss that its codes remove
    notes: list[str] = []
    advice: Advice | None = None
    is_weighted: bool = False  # whether the scores count each row by `data.weight`
    model_rows: int | None = None  # how many rows the exported learners were trained on
    loss_curves: list[LossCurve] = []  # of the exported learners
    per_class: list[ClassFigures] = []  # the pick's, on test rows if there are any
    validation_per_class: list[ClassFigures] = []  # where those rows are more than the test rows
    retraining: Retraining | None = None
    coverage_curve: list[CoveragePoint] = []  # on validation rows, since users choose by it

    def figures(self) -> dict[str, Any]:
        whole = {"ledger": self.ledger, "retraining": self.retraining}
        return super().figures() | {name: part.model_dump(mode="json") for name, part in whole.items() if part}

    def as_shown(self) -> dict[str, Any]:
        """Returns what `show --json` prints. `baseline` and `verdict` are completed from the first comparison."""
        shown = self.figures()
        del shown["ledger"]
        shown.pop("worst_mistakes", None)
        shown["encoders"] = self.encoders
        if self.best and not self.best.members:  # earlier releases had one ensemble, and did not list it
            of_member = {name: shown["best"].get(name) for name in ScoredMember.model_fields}
            shown["best"]["members"] = [of_member | {"weight": 1.0}]
        if self.verdict:
            shown["best"].setdefault("test_accuracy_returning", None)
        if self.verdict and shown["baseline"]:
            plain = self.comparisons[0].figures()
            shown["baseline"] |= {name: value for name, value in plain.items() if name in Scored.model_fields}
            shown["verdict"] |= {name: plain[name] for name in Difference.model_fields}
        return shown

    def loss_of(self, candidate: Scored) -> float:
        """Returns its validation score as something to minimise."""
        value = getattr(candidate, self.score)
        return value if self.score == "log_loss" else 1 - value

    def top(self, count: int) -> list[Candidate]:
        """Returns the pick, and then the other candidates by their validation score. A tie goes to the smaller."""
        best = self.best
        assert best
        others = [candidate for candidate in self.candidates if not candidate.is_same_as(best)]
        return [best, *sorted(others, key=lambda candidate: (self.loss_of(candidate), candidate.model_bytes))][:count]

    @property
    def baselines(self) -> list[Comparison]:
        """The comparisons that are on all the test rows."""
        return [comparison for comparison in self.comparisons if comparison.rows is None]
