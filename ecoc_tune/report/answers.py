"""Which N and L, and what diversity bought, as sentences and tables. The terminal and the report share them."""

from ecoc_tune.errors import duration, size, some_of
from ecoc_tune.report.formatting import Table, interval, percent, recipe_text, score_name, score_value
from ecoc_tune.runs.answers import Answers, Trade, validated_baseline
from ecoc_tune.runs.results import Candidate, Results

_Z = 1.96


def point_name(point: Candidate | Trade, results: Results) -> str:
    """In a race, a point also needs the name of its recipe."""
    n_and_l = f"N={point.n}, L={point.learners}"
    return f"{point.name} with {n_and_l}" if results.is_a_race else n_and_l


def which_n_and_l(results: Results, answers: Answers) -> list[str]:
    best = results.best
    assert best
    score = results.score
    own_score = f"{score_name(score)} of {score_value(getattr(best, score), score)}"
    role = "pick" if results.state == "finished" else "leader"
    if best.is_a_mix:
        sentences = [f"The {role} mixes {len(best.members)} ensembles, for a validation {own_score}."]
    else:
        kind = "a plain ensemble" if best.n == results.classes else "a code"
        sentences = [f"The {role} is {point_name(best, results)}, {kind}, with a validation {own_score}."]

    code = answers.best_code
    if code is None:
        sentences.append("No code was scored.")
    elif code is not best:
        sentences.append(f"The best code, {point_name(code, results)}, has {score_value(getattr(code, score), score)}.")
    if smaller := answers.nearly_as_good:
        share = max(smaller.model_bytes / best.model_bytes, 0.01)
        sentences.append(f"{_as_a_subject(smaller, results)} is within one standard error, at {share:.0%} of the size.")
    else:
        sentences.append("No clearly smaller candidate is within one standard error.")
    if results.untried_n and results.state == "finished":
        sentences.append(f"Never tried: N = {some_of(results.untried_n, 12)}.")
    return sentences


def what_diversity_bought(results: Results, answers: Answers) -> list[str]:
    best = results.best
    assert best
    if best.mean_learner_loss is None or best.diversity_gain is None:
        return ["This run lacks the split of its loss. Run the same search again to add it; nothing is trained."]
    if best.learners == 1:
        sentences = [f"A single learner has no diversity: its validation log-loss is {best.combined_loss:.3f}."]
    else:
        sentences = [
            f"The average learner has a validation log-loss of {best.mean_learner_loss:.3f}. The learners' differences "
            f"remove {best.diversity_gain:.3f} of it, which leaves {best.combined_loss:.3f}."
        ]
    if answers.trades:
        trade = max(answers.trades, key=lambda trade: trade.won_back - trade.given_up)
        wins = sum(trade.code_wins for trade in answers.trades)
        sentences.append(
            f"Against its plain ensemble of {trade.plain_learners}, {point_name(trade, results)} gave up "
            f"{trade.given_up:.3f} in its average learner, and won back {trade.won_back:.3f} through diversity."
        )
        if len(answers.trades) > 1:
            sentences.append(f"Of all {len(answers.trades)} codes, {wins} came out ahead.")
        else:
            sentences.append(f"So the {'code' if wins else 'plain ensemble'} came out ahead.")
    return sentences


def side_by_side_table(results: Results, answers: Answers) -> Table:
    """Lists the pick, the best code and the plain ensemble, each once."""
    best = results.best
    assert best
    score = results.score
    roles = {
        "pick" if results.state == "finished" else "leader": best,
        "best code": answers.best_code,
        "plain ensemble": validated_baseline(results),
    }
    titles: dict[str, tuple[list[str], Candidate]] = {}
    for role, candidate in roles.items():
        if candidate:
            same = next((first for first, (_, other) in titles.items() if other.is_same_as(candidate)), role)
            titles.setdefault(same, ([], candidate))[0].append(role)

    rows = []
    for names, candidate in titles.values():
        value = getattr(candidate, score)
        low, high = max(value - _Z * candidate.standard_error, 0), value + _Z * candidate.standard_error
        bounds = f"{low:.4f} to {high:.4f}" if score == "log_loss" else interval(low, min(high, 1))
        what = "a mix" if candidate.is_a_mix else point_name(candidate, results)
        cost = [size(candidate.model_bytes), duration(candidate.train_seconds)]
        rows.append([", ".join(names), what, score_value(value, score), bounds, *cost])
    return ["", "ensemble", f"validation {score_name(score)}", "95% interval", "size", "training time"], rows


def member_table(results: Results, *, with_recipes: bool) -> Table:
    assert results.best
    rows = [
        [member.name, f"{member.weight:.0%}", str(member.n), str(member.learners), percent(member.accuracy)]
        + ([recipe_text(member.recipe)] if with_recipes else [])
        for member in results.best.members
    ]
    return ["member", "weight", "N", "L", "its own accuracy"] + (["recipe"] if with_recipes else []), rows


def trade_table(results: Results, answers: Answers) -> Table:
    rows = [
        [
            point_name(trade, results),
            f"L={trade.plain_learners}",
            percent(trade.base_accuracy),
            f"{trade.given_up:.3f}",
            f"{trade.won_back:.3f}",
            "the code" if trade.code_wins else "the plain ensemble",
        ]
        for trade in answers.trades
    ]
    return ["code", "against the plain", "base accuracy", "given up", "won back", "lower log-loss"], rows


def _as_a_subject(point: Candidate, results: Results) -> str:
    """A recipe's name should not begin a sentence."""
    return ("The ensemble " if results.is_a_race else "") + point_name(point, results)
