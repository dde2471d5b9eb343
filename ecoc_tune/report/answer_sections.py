"""The report's answers: which N and L, and what diversity bought."""

from collections.abc import Iterable
from html import escape

from ecoc_tune.report import answers as words
from ecoc_tune.report import charts, tables
from ecoc_tune.report.formatting import percent
from ecoc_tune.report.markup import Section, html_chart, html_table
from ecoc_tune.runs.answers import Answers, answers_of
from ecoc_tune.runs.results import Results

_DEFINITIONS = {
    "N and L": "An ensemble has L learners. In a code, each is trained on the classes merged into N groups, and each "
    "has another grouping, so one learner's mistake can be outvoted. In the plain ensemble, nothing is merged.",
    "Mix": "The weighted mean of a few ensembles' probabilities. Its weights are fitted on validation rows.",
    "Base accuracy": "How often one learner names the right group.",
    "The split of the loss": "An ensemble's log-loss is its average learner's, less a gain from their differences. "
    "A code's learner cannot tell the classes of one group apart, so its own loss is high.",
    "Q statistic": "It is 1 when learners err on the same rows, and 0 when they err independently.",
    "Double fault": "The share of rows on which both of a pair of learners are wrong.",
    "Disagreement": "The mean number of classes that only one of a pair of learners marks. It mostly reflects N.",
    "Row distance": "The fewest learners that tell any two classes apart.",
    "Pareto front": "The candidates that no other beats on both the score and diversity.",
}


def answer_sections(results: Results) -> list[Section]:
    if not results.best:
        return []
    answers = answers_of(results)
    return [_which_n_and_l(results, answers), _what_diversity_bought(results, answers)]


def definitions(results: Results) -> list[Section]:
    items = "".join(f"<li><b>{term}.</b> {escape(meaning)}</li>" for term, meaning in _DEFINITIONS.items())
    return [Section("Definitions", "", f"<ul>{items}</ul>")] if results.best else []


def _which_n_and_l(results: Results, answers: Answers) -> Section:
    assert results.best
    parts = [_answer(words.which_n_and_l(results, answers)), html_table(words.side_by_side_table(results, answers))]
    if results.is_a_race:
        parts.append(html_table(words.member_table(results, with_recipes=True), "words"))
    parts.append(html_chart(charts.score_map(results)))
    curves = html_chart(charts.accuracy_against_learners(results)) + html_table(tables.leader_table(results))
    parts.append(f"<details><summary>The same as curves, and the best candidates</summary>{curves}</details>")
    return Section("Which N and L?", "", "".join(parts))


def _what_diversity_bought(results: Results, answers: Answers) -> Section:
    best = results.best
    assert best
    parts = [_answer(words.what_diversity_bought(results, answers))]
    if best.combined_loss is not None:
        parts.append(html_chart(charts.split_of_the_loss(results)))
    if answers.trades:
        parts.append(html_table(words.trade_table(results, answers)))

    shared_errors = (
        f"<p>More than half of the pick's learners are wrong together on {percent(best.majority_error)} of validation "
        f"rows. For independent learners that would be {percent(best.majority_error_independent)}, and Hoeffding's "
        f"bound for those is {percent(best.majority_error_hoeffding)}.</p>"
    )
    measures = html_chart(charts.score_against_diversity(results))
    measures += html_table(tables.diversity_table(results, answers.best_code)) + shared_errors
    parts.append(f"<h3>{charts.title_of_front(results)}</h3>{measures}")
    return Section("What did diversity buy?", "", "".join(parts))


def _answer(sentences: Iterable[str]) -> str:
    return f'<p class="answer">{escape(" ".join(sentences))}</p>'
