"""What to ship, in plain words."""

from dataclasses import dataclass

from ecoc_tune.ensemble.statistics import Difference
from ecoc_tune.errors import some_of
from ecoc_tune.learners.classic import CLASSIC_MODELS
from ecoc_tune.runs.results import Advice, Candidate, Comparison, Verdict

_TITLES = {
    "binary_ecoc": "binary ECOC",
    "bagging": "bagging",
    "boosting": "boosting",
    "gradient_boosting": "gradient boosting",
    "linear": "the linear model",
}
_RELATIONS = {"better": "better than", "worse": "worse than", "too close to call": "too close to call against"}
_SCORE_NAMES = {"log_loss": "log-loss", "macro_f1": "macro F1"}


@dataclass(frozen=True)
class Findings:
    """What the verdict rests on, beside the comparisons with baselines."""

    beats_commonest_class: bool  # significantly, against always predicting the commonest training class
    leaking_columns: list[str]
    unpredicted_classes: list[object]
    has_codes: bool  # the space has an N below K
    tried_codes: bool


def advice_for(comparisons: list[Comparison], findings: Findings, score: str) -> Advice:
    """Returns what to do with the pick. The gravest doubt gives the headline, and every doubt gets a sentence."""
    doubts = []
    if not findings.beats_commonest_class:
        doubts.append(
            Advice(
                headline="Do not ship the pick.",
                cautions=["It is not measurably better than always predicting the commonest class."],
                next_step="Check that the inputs say something about the label, or collect more rows.",
            )
        )
    if findings.leaking_columns:
        doubts.append(
            Advice(
                headline="Do not ship the pick: a column may leak the label.",
                cautions=[f"The label can be read off {some_of(findings.leaking_columns)} alone."],
                next_step="If that is not known when you predict, list it in data.drop and search again. "
                "If it is, name its kind in data.columns.",
            )
        )
    if winner := _strongest_winner(comparisons):
        doubts.append(_advice_for_winner(winner, score))
    if findings.unpredicted_classes:
        doubts.append(
            Advice(
                headline="Check the classes that the pick misses before you ship.",
                cautions=[f"These classes are never predicted: {some_of(findings.unpredicted_classes, 10)}."],
                next_step="If they matter, collect more rows of them, or search again with score: balanced_accuracy."
                if score != "balanced_accuracy"
                else "If they matter, collect more rows of them.",
            )
        )
    if not doubts:
        return Advice(
            headline="Ship the pick.",
            cautions=[],
            next_step="To take the model away, run: ecoc-tune export RUN --out DIR",
        )
    return doubts[0].model_copy(update={"cautions": [caution for doubt in doubts for caution in doubt.cautions]})


def verdict_of(
    pick: Candidate, comparisons: list[Comparison], findings: Findings, advice: Advice, score: str
) -> Verdict:
    """The first comparison is with the plain ensemble."""
    plain, *others = comparisons
    sentences = [advice.text(), _against_plain_ensemble(pick, plain, findings, score)]

    clauses = []
    for outcome, relation in _RELATIONS.items():
        titles = [_title(other) for other in others if other.outcome == outcome and not other.is_same_as(pick)]
        if titles:
            clauses.append(f"{relation} {_joined(titles)}")
    if clauses:
        sentences.append(f"It is {'; '.join(clauses)}.")

    ship = "pick" if findings.beats_commonest_class else "commonest_class"
    if winner := _strongest_winner(comparisons):
        ship = winner.name
    if findings.leaking_columns:
        ship = "nothing"
    return Verdict(ship=ship, sentence=" ".join(sentences))


def _strongest_winner(comparisons: list[Comparison]) -> Comparison | None:
    winners = [comparison for comparison in comparisons if comparison.outcome == "worse"]
    return min(winners, key=lambda comparison: comparison.difference, default=None)


def _advice_for_winner(winner: Comparison, score: str) -> Advice:
    lead = Difference(difference=-winner.difference, low=-winner.high, high=-winner.low, outcome="better")
    if winner.name in CLASSIC_MODELS:
        next_step = (
            "ecoc-tune cannot export that model, so fit it yourself with scikit-learn, "
            "or search again with a larger budget or other training keys."
        )
    elif winner.name in ("bagging", "boosting"):
        next_step = "ecoc-tune cannot export that model, so search again with a larger budget or other training keys."
    else:
        next_step = (
            f"To export it, search again with space.n set to {winner.n} and space.learners to {winner.learners}."
        )
    return Advice(
        headline=f"Ship {_title(winner)}, not the pick.",
        cautions=[f"It is better by {_describe_lead(lead, score)}."],
        next_step=next_step,
    )


def _against_plain_ensemble(pick: Candidate, plain: Comparison, findings: Findings, score: str) -> str:
    plain_ensemble = f"the plain ensemble of {pick.learners}"
    if not plain.is_same_as(pick):
        relation = _RELATIONS[plain.outcome]
        return f"N={pick.n}, L={pick.learners} is {relation} {plain_ensemble}: {_describe_lead(plain, score)}."
    if findings.tried_codes:
        return f"The pick is {plain_ensemble}: no code that was tried did better on validation rows."
    if findings.has_codes:
        return f"The pick is {plain_ensemble}. No code was tried, so this run cannot say whether one would do better."
    return f"The pick is {plain_ensemble}: the space holds no code."


def _title(comparison: Comparison) -> str:
    return _TITLES.get(comparison.name, f"the {comparison.name.replace('_', ' ')}")


def _joined(titles: list[str]) -> str:
    return titles[0] if len(titles) == 1 else f"{', '.join(titles[:-1])} and {titles[-1]}"


def _describe_lead(lead: Difference, score: str) -> str:
    difference, low, high = lead.formatted(score)
    unit = "in" if score == "log_loss" else "points of"
    return f"{difference} {unit} test {_SCORE_NAMES.get(score, score.replace('_', ' '))} (95% interval {low} to {high})"
