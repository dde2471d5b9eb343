"""The figures that answer a search's own questions: which N and L, and what diversity bought."""

from pydantic import BaseModel

from ecoc_tune.runs.results import Candidate, Results

_LARGEST_SHARE_OF_THE_SIZE = 0.8  # for a candidate to count as smaller than the pick


class Trade(BaseModel):
    """What one code gave up and won back, against the plain ensemble of its recipe. Losses are log-losses."""

    name: str
    n: int
    learners: int
    plain_learners: int  # as many, where the plain ensemble was trained that far
    base_accuracy: float
    given_up: float  # the rise in the average learner's loss
    won_back: float  # the rise in the gain from diversity

    @property
    def code_wins(self) -> bool:
        return self.won_back > self.given_up


class Answers(BaseModel):
    best_code: Candidate | None
    nearly_as_good: Candidate | None  # the smallest within one standard error of the pick
    trades: list[Trade]


def answers_of(results: Results) -> Answers:
    best = results.best
    assert best
    codes = [candidate for candidate in results.candidates if candidate.n < results.classes]
    is_a_code = best.n < results.classes and not best.is_a_mix
    best_code = (
        best if is_a_code else min(codes, key=lambda code: (results.loss_of(code), -code.learners), default=None)
    )

    nearly_as_good = [
        candidate
        for candidate in results.candidates
        if results.loss_of(candidate) <= results.loss_of(best) + best.standard_error
        and candidate.model_bytes <= _LARGEST_SHARE_OF_THE_SIZE * best.model_bytes
    ]
    trades = [_trade_of(pool, results) for pool in pools_of(results) if pool[0].n < results.classes]
    return Answers(
        best_code=best_code,
        nearly_as_good=min(nearly_as_good, key=lambda candidate: candidate.model_bytes, default=None),
        trades=list(filter(None, trades)),
    )


def validated_baseline(results: Results) -> Candidate | None:
    """Returns the baseline, with only the learners that were scored on validation rows.

    A mix's baseline may have further learners, which only the refit trained.
    """
    baseline = results.baseline
    if baseline is None or not results.is_a_race:
        return baseline
    parts = [
        candidate
        for candidate in results.candidates
        if (candidate.recipe_names, candidate.n) == (baseline.recipe_names, baseline.n)
        and candidate.learners <= baseline.learners
    ]
    return max(parts, key=lambda candidate: candidate.learners, default=baseline)


def pools_of(results: Results) -> list[list[Candidate]]:
    """Returns the candidates of each recipe and N, in ascending order of L."""
    pools: dict[tuple[str, int], list[Candidate]] = {}
    for candidate in sorted(results.candidates, key=lambda row: (row.name, row.n, row.learners)):
        pools.setdefault((candidate.recipe_names, candidate.n), []).append(candidate)
    return list(pools.values())


def _trade_of(pool: list[Candidate], results: Results) -> Trade | None:
    """Returns None for a run that lacks the split of the loss."""
    plain_ones = [
        candidate
        for candidate in [*results.candidates, *filter(None, [None if results.is_a_race else results.baseline])]
        if candidate.n == results.classes and candidate.recipe_names == pool[0].recipe_names
    ]
    by_size = {candidate.learners: candidate for candidate in plain_ones}
    code = next((candidate for candidate in reversed(pool) if candidate.learners in by_size), pool[-1])
    plain = min(plain_ones, key=lambda candidate: abs(candidate.learners - code.learners), default=None)
    if plain is None or code.mean_learner_loss is None or plain.mean_learner_loss is None:
        return None
    return Trade(
        name=code.name,
        n=code.n,
        learners=code.learners,
        plain_learners=plain.learners,
        base_accuracy=code.base_accuracy,
        given_up=code.mean_learner_loss - plain.mean_learner_loss,
        won_back=(code.diversity_gain or 0) - (plain.diversity_gain or 0),
    )
