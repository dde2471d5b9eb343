"""What to ship, in plain words."""

from ecoc_tune.ensemble.statistics import Difference
from ecoc_tune.errors import duration, some_of
from ecoc_tune.learners.classic import CLASSIC_MODELS
from ecoc_tune.runs.results import Advice, Candidate, Comparison, Verdict
from ecoc_tune.searching.findings import Findings

_TITLES = {
    "binary_ecoc": "binary ECOC",
    "bagging": "bagging",
    "boosting": "boosting",
    "gradient_boosting": "gradient boosting",
    "linear": "the linear model",
}
_RELATIONS = {"better": "better than", "worse": "worse than", "too close to call": "too close to call against"}
_SCORE_NAMES = {"log_loss": "log-loss", "macro_f1": "macro F1"}
_DOMINANT_SHARE = 0.75  # of the rows; always predicting such a class is hard to beat on accuracy
_MOST_CLASSES_NAMED = 10


def advice_for(comparisons: list[Comparison], findings: Findings, score: str) -> Advice:
    """Returns what to do with the pick. The gravest doubt gives the headline, and every doubt gets a sentence."""
    doubts = []
    if not findings.beats_commonest_class:
        doubts.append(
            Advice(
                headline="Do not ship the pick.",
                cautions=["It is not measurably better than always predicting the commonest class."],
                next_step=_why_nothing_was_learned(findings, score),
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
    if caution := _only_for_relatives(findings):
        doubts.append(
            Advice(
                headline="Ship the pick only for rows that are related to its training rows.",
                cautions=[caution],
                next_step="For other rows, collect examples from more sources, or inputs that carry over to them.",
            )
        )
    if findings.unpredicted_classes:
        doubts.append(
            Advice(
                headline="Check the classes that the pick misses before you ship.",
                cautions=[f"These classes are never predicted: {_with_their_rows(findings.unpredicted_classes)}."],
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
    sentences = [advice.text(), *_both_scores(findings), _against_plain_ensemble(pick, plain, findings, score)]

    clauses = []
    for outcome, relation in _RELATIONS.items():
        titles = [_title(other) for other in others if other.outcome == outcome and not other.is_same_as(pick)]
        if titles:
            clauses.append(f"{relation} {_joined(titles)}")
    if clauses:
        sentences.append(f"It is {'; '.join(clauses)}.")

    if findings.baseline_name:
        sentences += _what_the_race_bought(pick, findings)
    if findings.has_few_rows and not advice.cautions:
        sentences.append("Rows are few, so export --all-rows may be more accurate: it trains on the test rows too.")

    ship = "pick" if findings.beats_commonest_class else "commonest_class"
    if winner := _strongest_winner(comparisons):
        ship = winner.name
    if findings.leaking_columns:
        ship = "nothing"
    return Verdict(ship=ship, sentence=" ".join(sentences))


def _what_the_race_bought(pick: Candidate, findings: Findings) -> list[str]:
    sentences = []
    if findings.gain_from_codes:
        sentences.append(f"Codes remove {findings.gain_from_codes:.1%} of its loss on validation rows.")
    elif code := findings.best_code:
        sentences.append(
            f"Codes added nothing; the best that was tried is {code.name} with N={code.n}, L={code.learners}."
        )
    elif findings.has_codes:
        sentences.append(f"No code was tried, since {findings.ended_because}.")
    if first := findings.first_model:
        sentences.append(
            f"The cheapest model, {first.name}, was right on {first.accuracy:.2%} of the validation rows after "
            f"{duration(first.seconds)}; the pick is right on {pick.accuracy:.2%}."
        )
    return sentences


def _why_nothing_was_learned(findings: Findings, score: str) -> str:
    """Returns the likeliest cause that the run can show, with its fix."""
    validation, test = findings.validation, findings.test
    if test and validation.beats_commonest_class and test.high < validation.low:
        return (
            f"It is right on {validation.accuracy:.0%} of the validation rows, so the test rows are unlike them. "
            "Check that their classes have the same names or numbers, and that their inputs are of the same kind."
        )
    if test and validation.beats_commonest_class:
        return (
            f"It is better on the validation rows, but {test.rows:,} test rows are too few to show that. "
            "Collect more rows, or raise data.test."
        )
    if findings.commonest_share >= _DOMINANT_SHARE and score == "accuracy":
        return (
            f"That class has {findings.commonest_share:.0%} of the rows, so accuracy rewards ignoring the others. "
            "If they matter, search again with score: balanced_accuracy."
        )
    causes = []
    if findings.left_out_columns:
        causes.append(
            f"These columns were left out: {some_of(findings.left_out_columns)}. If one of them tells the class, "
            "name its kind in data.columns, and keep it out of data.drop."
        )
    if findings.user_set_training:
        causes.append("Your training keys may be too short or too slow for these data: search again without them.")
    return " ".join(causes) or "Check that the inputs say something about the label, or collect more rows."


def _only_for_relatives(findings: Findings) -> str | None:
    """Returns a caution, if the pick is known to work only on the relatives of its training rows."""
    if not findings.returning or not findings.returning.beats_commonest_class:
        return None
    if findings.strangers is None:
        return "No unrelated rows could be held out, so it is untested on those."
    if not findings.strangers.beats_commonest_class and findings.returning.differs_from(findings.strangers):
        return "On other rows, it is not measurably better than always predicting the commonest class."
    return None


def _both_scores(findings: Findings) -> list[str]:
    strangers, returning = findings.strangers, findings.returning
    if not strangers or not returning or not returning.differs_from(strangers):
        return []
    return [
        f"It is right on {returning.accuracy:.2%} of the held-out rows that are related to training rows "
        f"(by {some_of(findings.grouped_by)}), and on {strangers.accuracy:.2%} of those that are not.",
        "data.group settles which score counts: set it to none if new rows will have such relatives, "
        "or name the groups there if they will not.",
    ]


def _with_their_rows(rows_of_classes: dict[object, int]) -> str:
    named = [f"{name!r} (missed in {rows:,} held-out rows)" for name, rows in rows_of_classes.items()]
    others = len(named) - _MOST_CLASSES_NAMED
    return ", ".join(named[:_MOST_CLASSES_NAMED]) + (f" and {others:,} more" if others > 0 else "")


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
    plain_ensemble = f"the plain ensemble of {plain.learners}"
    if findings.baseline_name:
        plain_ensemble += f" with the best single recipe, {findings.baseline_name}"
    if not plain.is_same_as(pick):
        subject = f"The mix of {len(pick.members)} ensembles" if pick.is_a_mix else f"N={pick.n}, L={pick.learners}"
        return f"{subject} is {_RELATIONS[plain.outcome]} {plain_ensemble}: {_describe_lead(plain, score)}."
    if findings.baseline_name:
        return f"The pick is {plain_ensemble}."
    if code := findings.best_code:
        return f"The pick is {plain_ensemble}{_against_best_code(pick, code, findings.tolerance, score)}"
    if findings.has_codes:
        return (
            f"The pick is {plain_ensemble}. No code was tried, since {findings.ended_because}. "
            "So this run cannot say whether one would do better."
        )
    return f"The pick is {plain_ensemble}: the space holds no code."


def _title(comparison: Comparison) -> str:
    return _TITLES.get(comparison.name, f"the {comparison.name.replace('_', ' ')}")


def _against_best_code(pick: Candidate, code: Candidate, tolerance: float | None, score: str) -> str:
    """Returns the rest of the sentence that names a plain pick."""
    ours, theirs = getattr(pick, score), getattr(code, score)
    shown = "{:.4f}" if score == "log_loss" else "{:.2%}"
    figures = (
        f"The best code, N={code.n}, L={code.learners}, has a validation {_name_of(score)} of {shown.format(theirs)}, "
        f"against the pick's {shown.format(ours)}."
    )
    is_code_ahead = theirs < ours if score == "log_loss" else theirs > ours
    if not is_code_ahead:
        return f": no code that was tried did better on validation rows. {figures}"
    if tolerance is not None:
        return (
            f". {figures} The pick is the smallest ensemble whose smoothed score is within {tolerance:g} of the best."
        )
    return (
        f". {figures} The best of many scores is partly luck, so the pick goes by a steadier loss: among the largest "
        "ensembles, that of the probabilities on validation rows. It is then shortened while that loses nothing."
    )


def _name_of(score: str) -> str:
    return _SCORE_NAMES.get(score, score.replace("_", " "))


def _joined(titles: list[str]) -> str:
    return titles[0] if len(titles) == 1 else f"{', '.join(titles[:-1])} and {titles[-1]}"


def _describe_lead(lead: Difference, score: str) -> str:
    difference, low, high = lead.formatted(score)
    unit = "in" if score == "log_loss" else "points of"
    return f"{difference} {unit} test {_name_of(score)} (95% interval {low} to {high})"
