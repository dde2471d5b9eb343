"""Results as plain text, for terminals and logs."""

import os
from typing import Any

import numpy as np

from ecoc_tune.encoders.image_networks import is_on_the_hub
from ecoc_tune.errors import counted, duration, size, some_of
from ecoc_tune.inputs.splits import Splits
from ecoc_tune.learners.recipe import training_keys
from ecoc_tune.report.answers import member_table, what_diversity_bought, which_n_and_l
from ecoc_tune.report.formatting import aligned, choices_text, percent, recipe_text, score_name, score_value
from ecoc_tune.report.retraining import retraining_lines
from ecoc_tune.report.tables import comparison_table, leader_table, recipe_table
from ecoc_tune.runs.answers import answers_of
from ecoc_tune.runs.folder import Manifest
from ecoc_tune.runs.results import Results
from ecoc_tune.space.ranges import TrainingRanges

NO_VERDICT = "There is no verdict against a plain ensemble, because no test rows were kept back."
_RECIPES_SHOWN = 6


def overview(manifest: Manifest, splits: Splits) -> str:
    """Returns what a search is about to do."""
    space = manifest.resolved
    input_format = manifest.input_format
    inputs = input_format.summary()
    if manifest.folds > 1:
        rows = f"{len(splits.fitting):,} training rows in {manifest.folds} folds,"
    else:
        rows = f"{len(splits.train):,} training, {len(splits.validation):,} validation"
    lines = [f"Data: {len(manifest.classes):,} classes, {inputs}; {rows} and {len(splits.test):,} test rows"]
    if input_format.unused:
        lines.append(f"Left out, as ids or empty: {some_of(input_format.unused, 12)}")

    if manifest.grouped_by and splits.groups is not None:
        sizes = np.bincount(splits.groups)
        sizes = sizes[sizes > 1]
        advice = "" if space.data.group_column else " Held-out rows are both strangers and relatives of training rows."
        lines.append(
            f"Related: {sizes.sum():,} rows in {len(sizes):,} groups, by {some_of(manifest.grouped_by)}.{advice}"
        )
        if related := int(splits.related_to_training(splits.test).sum()):
            lines.append(f"{related:,} of your test rows are related to training rows, so they are also scored apart.")

    for encoder in filter(lambda encoder: encoder.network, manifest.encoders):
        is_local = os.path.isdir(encoder.network) or not is_on_the_hub(encoder.network)
        origin = "" if is_local else ", downloaded once from the Hugging Face hub"
        lines.append(f"Encoder: {encoder.network} ({size(manifest.encoder_bytes[encoder.name])}{origin})")

    if isinstance(space.training, TrainingRanges):
        lines.append(f"Recipes: searched within {space.training.model_dump_json()}")
    elif manifest.makes_a_mix and manifest.portfolio:
        lines.append(f"Entries of the race: {', '.join(manifest.portfolio)}")
    else:
        title = "Recipe to try" if manifest.portfolio else "Network"
        lines += [f"{title}: {recipe_text(training_keys([recipe]))}" for recipe in manifest.recipes]

    limits = []
    if manifest.given.budget.trainings or not space.budget.time:
        limits.append(f"{space.budget.trainings:,} trainings")
    if space.budget.time:
        limits.append(duration(space.budget.time))
    points = f"N {choices_text(space.grid.n)}, L {choices_text(space.grid.learners)}"
    lines.append(f"Space: {points}; a budget of {' and '.join(limits)}")
    return "\n".join(lines)


def status_line(results: Results) -> str:
    done = f"{counted(results.trainings, 'learner')} trained in {duration(results.seconds)}"
    if results.state != "running":
        return f"{results.state.capitalize()}: {str(results.ended_because).rstrip('.')}. {done}."
    if not results.trainings_left:
        return f"Running: {done}. Stage: {results.stage}."
    if results.stage == "race" and results.is_a_race:  # it cannot know how far it will go
        return f"Running: {done}, at least {results.trainings_left} to go. Stage: {results.stage}."
    time_left = "" if results.seconds_left is None else f" (about {duration(results.seconds_left)})"
    return f"Running: {done}, at most {results.trainings_left} to go{time_left}. Stage: {results.stage}."


def pick_summary(results: Results) -> list[str]:
    """Returns sentences on what the pick is, how accurate it is, and what it was trained on."""
    best = results.best
    assert best
    networks = f"{counted(best.learners, 'learner')} in {size(best.model_bytes)}"
    if best.is_a_mix:
        sentences = [f"The pick is a weighted mix of {len(best.members)} ensembles: {networks}."]
    elif best.n == results.classes:
        sentences = [f"The pick is a plain ensemble: {networks}, each trained on all the classes."]
    else:
        sentences = [f"The pick is a code: {networks}, each trained on the classes merged into {best.n} groups."]
    if results.verdict:
        interval = ""
        if best.test_accuracy_low is not None:
            interval = f" (95% interval {percent(best.test_accuracy_low)} to {percent(best.test_accuracy_high)})"
        sentences.append(
            f"It is right on {percent(best.test_accuracy)} of {results.rows['test']:,} test rows{interval}, "
            "which nothing was fitted to."
        )
        if best.test_accuracy_returning is not None:
            sentences.append(
                f"On {counted(results.rows['returning'], 'held-out relative')} of training rows, "
                f"it is right on {percent(best.test_accuracy_returning)}."
            )
    else:
        sentences.append(
            f"It is right on {percent(best.accuracy)} of the {results.rows['validation']:,} validation rows "
            "on which it was chosen."
        )
    if results.is_weighted:
        sentences.append("These shares are weighted: each row counts by its data.weight.")
    if results.model_rows:
        which = "all the training and validation rows" if best.refit else "without its validation rows"
        sentences.append(f"It was trained on {results.model_rows:,} rows, {which}.")
    return sentences


def leaderboard(results: Results) -> str:
    """Leads with the verdict and the pick. The evidence follows."""
    blocks = []
    if results.state == "finished" and results.best:
        conclusion = "\n".join(_conclusion(results))
        blocks.append(conclusion)
        if results.retraining:
            blocks.append("\n".join(line for line in retraining_lines(results.retraining) if line not in conclusion))
        if results.verdict:
            blocks.append(f"On {results.rows['test']:,} test rows:\n{aligned(comparison_table(results))}")
    else:
        blocks.append(status_line(results))

    validation_rows = f"{results.rows['validation']:,} validation rows"
    if results.folds > 1:
        validation_rows += f" in {results.folds} folds"
    if results.best:
        blocks += _answers(results)
        heading = f"The best of {counted(len(results.candidates), 'candidate')}, on {validation_rows}:"
        blocks.append(f"{heading}\n{aligned(leader_table(results))}")
    if results.recipes and results.stage not in ("timing", "race") and not results.is_a_race:
        heading = f"{counted(len(results.recipes), 'recipe')}, each judged by one network on {validation_rows}:"
        blocks.append(f"{heading}\n{aligned(recipe_table(results, _RECIPES_SHOWN))}")
        if results.best and results.best.recipe:
            blocks[-1] += f"\nThe pick's recipe: {recipe_text(results.best.recipe)}."
    if failures := results.ledger.failures:
        which = "" if len(failures) == 1 else ", the first"
        blocks.append(f"{counted(len(failures), 'learner')} failed{which} because {failures[0].reason}.")
    if results.state == "finished":
        blocks.append(status_line(results))
    return "\n\n".join(blocks)


def student_board(figures: dict[str, Any]) -> str:
    titles = {"teacher": "the ensemble", "student": "its student", "labels_alone": "one network, on labels alone"}
    scores = list(dict.fromkeys(["accuracy", figures["score"], "log_loss"])) if "score" in figures else []
    rows = []
    for key, title in titles.items():
        model = figures[key]
        on_test = [score_value(model[f"test_{score}"], score) for score in scores]
        rows.append([title, str(model["learners"]), size(model["model_bytes"]), *on_test])
    header = ["", "L", "size", *(f"test {score_name(score)}" for score in scores)]
    return f"{aligned((header, rows))}\n{figures['sentence']}"


def _answers(results: Results) -> list[str]:
    assert results.best
    answers = answers_of(results)
    which = " ".join(["Which N and L?", *which_n_and_l(results, answers)])
    if results.best.is_a_mix:
        which += f"\n{aligned(member_table(results, with_recipes=False))}"
    return [which, " ".join(["What did diversity buy?", *what_diversity_bought(results, answers)])]


def _conclusion(results: Results) -> list[str]:
    advice = results.advice
    if results.verdict:
        lines = [results.verdict.sentence]
    else:
        lines = [f"{advice.text()} {NO_VERDICT}" if advice and advice.cautions else NO_VERDICT]
    lines += [*pick_summary(results), *results.notes]
    if advice and not advice.cautions:
        lines.append(advice.next_step)
    return lines
