"""What to ship, in plain words."""

from ecoc_tune.ensemble.statistics import Difference
from ecoc_tune.storage.results import Candidate, Comparison, Verdict

_TITLES = {"binary_ecoc": "binary ECOC", "bagging": "bagging", "boosting": "boosting", "linear": "the linear model"}
_RELATIONS = {"better": "better than", "worse": "worse than", "too close to call": "too close to call against"}
_SCORES = {"log_loss": "log-loss", "macro_f1": "macro F1"}


def verdict_of(pick: Candidate, comparisons: list[Comparison], score: str) -> Verdict:
    """Its figures are those against the plain ensemble, which comes first. Its words cover every baseline."""
    plain, rivals = comparisons[0], [row for row in comparisons[1:] if not row.is_same_as(pick)]
    sentences, ship = ["Ship the pick."], "pick"
    if winners := [row for row in comparisons if row.outcome == "worse"]:
        winner = min(winners, key=lambda row: row.difference)
        lead = _figures(
            Difference(difference=-winner.difference, low=-winner.high, high=-winner.low, outcome="better"), score
        )
        sentences, ship = [f"Ship {_title(winner)}, not the pick: it is better by {lead}."], winner.name
    if plain.is_same_as(pick):
        sentences.append(
            f"The pick is the plain ensemble of {pick.learners}: no code that was tried did better on validation rows."
        )
    else:
        relation = f"N={pick.n}, L={pick.learners} is {_RELATIONS[plain.outcome]}"
        sentences.append(f"{relation} the plain ensemble of {pick.learners}: {_figures(plain, score)}.")
    clauses = [
        f"{relation} {' and '.join(filter(None, [', '.join(titles[:-1]), titles[-1]]))}"
        for outcome, relation in _RELATIONS.items()
        if (titles := [_title(row) for row in rivals if row.outcome == outcome])
    ]
    sentences += [f"It is {'; '.join(clauses)}."] * bool(clauses)
    return Verdict(
        **{key: getattr(plain, key) for key in Difference.model_fields}, ship=ship, sentence=" ".join(sentences)
    )


def _title(row: Comparison) -> str:
    name = row.name.replace("_", " ")
    return _TITLES.get(row.name, name if row.name == "gradient_boosting" else f"the {name}")


def _figures(lead: Difference, score: str) -> str:
    scale, digits, unit = (1, 4, "in") if score == "log_loss" else (100, 2, "points of")
    difference, low, high = (f"{scale * value:+.{digits}f}" for value in (lead.difference, lead.low, lead.high))
    return f"{difference} {unit} test {_SCORES.get(score, score.replace('_', ' '))} (95% interval {low} to {high})"
