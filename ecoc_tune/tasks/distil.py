"""`export --distil`: one network in place of an ensemble, and how well it does."""

import dataclasses
import hashlib
import logging
from typing import Any

import numpy as np

from ecoc_tune.encoders.encoder import layouts_of
from ecoc_tune.ensemble.measuring import figures_of, predictions_of, taken
from ecoc_tune.ensemble.pools import Fold, Pool
from ecoc_tune.ensemble.scores import Scores
from ecoc_tune.ensemble.scoring import scoring_for
from ecoc_tune.ensemble.statistics import Predictions, lead_of
from ecoc_tune.inputs.blocks import PIXELS
from ecoc_tune.inputs.splits import Splits
from ecoc_tune.learners.description import Description, encoder_and_learner_weights, ensemble_weights
from ecoc_tune.learners.recipe import Recipe, blocks_read
from ecoc_tune.learners.tasks import TrainingTask
from ecoc_tune.model.folder import model_files
from ecoc_tune.model.predictor import Predictor
from ecoc_tune.report.progress import Progress
from ecoc_tune.runs.bank import Bank
from ecoc_tune.runs.folder import Manifest, RunFolder
from ecoc_tune.runs.results import Candidate
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.searching.executor import Executor, TaskList
from ecoc_tune.tasks.candidates import CandidateModels, exported_fold
from ecoc_tune.tasks.export import Student
from ecoc_tune.tasks.features import ready_to_train_more
from ecoc_tune.tasks.preparing import data_of_run

log = logging.getLogger(__name__)

_BASELINE = "one network trained as long on the labels alone"
_ADVICE = "For a smaller model, export fewer --learners."


def distil(run: RunSnapshot, models: CandidateModels, candidate: Candidate, data: Any, executor: Executor) -> Student:
    """The student and its baseline are banked in the run, so each is trained once."""
    scoring_for(len(run.manifest.classes)).require_every_score("A student", _ADVICE)
    teacher = models.predictor(candidate)
    splits = run.folder.splits()
    space = run.manifest.resolved
    students_folder = RunFolder(run.folder.path / "students")
    with students_folder.locked():
        bank = Bank(students_folder.path)
        recipe = _recipe_of_a_student(teacher.description, run.manifest)
        tasks = distillation_tasks(teacher.description, recipe, exported_fold(candidate), splits, space.seed)
        plan = TaskList(list(tasks.values()), bank)
        if not plan.is_finished:
            _train(plan, teacher, run, data, executor)

    encoder_weights, _ = encoder_and_learner_weights(teacher.weights)
    by_encoder = dict(zip((encoder.name for encoder in teacher.description.encoders), encoder_weights, strict=True))
    predictors = {"teacher": teacher}
    for name, task in tasks.items():
        description = teacher.description.of_plain_networks([task.recipe], 1)
        weights = ensemble_weights(
            [by_encoder[encoder.name] for encoder in description.encoders], [bank.weights(task.learner)]
        )
        predictors[name] = Predictor(description, weights, teacher.functions)
    figures: dict[str, Any] = {name: _size_of(predictor) for name, predictor in predictors.items()}

    evaluated = models.evaluate(candidate)
    if evaluated.on_test is None:
        figures["sentence"] = "No test rows were kept back, so the student cannot be judged."
        return Student(predictors["student"], figures)
    # The student has seen the relatives of some test rows, and the teacher's answers for those come from before that.
    part, of_teacher, is_used = "test", evaluated.on_test, ~splits.known_to_the_refit_only(splits.test)
    if not is_used.any() and evaluated.on_returning:
        part, of_teacher = "returning", evaluated.on_returning
        is_used = np.ones(len(of_teacher.classes), bool)
    rows = splits.tested_parts()[part][is_used]
    predictions = {"teacher": taken(of_teacher, is_used)}
    for name, task in tasks.items():
        scores = bank.array(task.learner, part)[is_used]
        if name == "labels_alone" and space.score in ("balanced_accuracy", "macro_f1"):
            fitted = evaluated.fitted  # the student learned these class biases
            scores = scores + fitted.decoders[0].bias / fitted.temperatures[0]
        predictions[name] = predictions_of(Scores(scores, splits.labels[rows]), scores.argmax(axis=1), 1.0)
    _add_test_figures(figures, predictions, rows, splits, len(run.manifest.classes), space.score)
    return Student(predictors["student"], figures)


def _size_of(predictor: Predictor) -> dict[str, float]:
    files = model_files(predictor.description, predictor.weights)
    return {"learners": predictor.description.learners, "model_bytes": sum(map(len, files.values()))}


def _add_test_figures(
    figures: dict[str, Any],
    predictions: dict[str, Predictions],
    rows: np.ndarray,
    splits: Splits,
    n_classes: int,
    score: str,
) -> None:
    labels = splits.labels[rows]
    weights = splits.weights_of(rows)
    for name, predicted in predictions.items():
        on_test = figures_of(predicted, labels, n_classes, weights)
        figures[name] |= {f"test_{key}": value for key, value in on_test.items()}

    groups = splits.groups_of(rows)
    lead = lead_of(predictions["student"], predictions["labels_alone"], labels, n_classes, score, groups, weights)
    sentence = f"The student is no better than {_BASELINE}."
    if lead.outcome == "better":
        teachers_lead = abs(figures["teacher"][f"test_{score}"] - figures["labels_alone"][f"test_{score}"])
        kept = f"{lead.difference / teachers_lead:.0%}" if teachers_lead > lead.difference else "all"
        sentence = f"The student keeps {kept} of the ensemble's lead over {_BASELINE}."
    figures |= {"score": score, "lead": lead.model_dump(), "sentence": sentence}


def _train(plan: TaskList, teacher: Predictor, run: RunSnapshot, data: Any, executor: Executor) -> None:
    with Progress(), data_of_run(run, data, teacher.functions) as prepared:
        read = blocks_read(teacher.description.recipes, prepared.problem.layouts)
        prepared.workload.dataset.blocks.require_in_memory(read, "A student", _ADVICE)
        log.info("Training the student, and its baseline on the labels alone. The same command resumes.")
        workload = ready_to_train_more(run, prepared, executor, trials=2)
        weights = teacher.weights
        if PIXELS not in read:  # only synthetic images have to pass through the encoders
            weights = ensemble_weights([], encoder_and_learner_weights(weights)[1])
        executor.run(plan, dataclasses.replace(workload, teacher=(teacher.description, weights)), lambda: None)


def _recipe_of_a_student(teacher: Description, manifest: Manifest) -> Recipe:
    """Returns the teacher's heaviest network, or else one of the run's that reads no more than the teacher does."""
    layouts = layouts_of(manifest.input_format, manifest.encoders)
    read = set(blocks_read(teacher.recipes, layouts))
    recipes = [*teacher.recipes, *manifest.recipes]
    return next(
        (recipe for recipe in recipes if recipe.can_be_a_student and set(recipe.blocks(layouts)) <= read), recipes[0]
    )


def distillation_tasks(
    teacher: Description, recipe: Recipe, fold: Fold, splits: Splits, seed: int
) -> dict[str, TrainingTask]:
    student, longer = recipe.student_and_baseline(splits.rows_in_training(fold))
    n_classes = len(teacher.classes)

    def task(method: str, recipe: Recipe, name: str) -> TrainingTask:
        pool = Pool(method, n_classes, recipes=(name,))
        return TrainingTask(pool, pool.learner(0, fold), recipe, np.arange(n_classes), pool.seed(seed, 0))

    # Each teacher has a student of its own.
    fitted = {"code", "learner_weights", "class_bias", "temperature"}
    what_it_teaches = "".join(member.model_dump_json(include=fitted) for member in teacher.members)
    teacher_digest = hashlib.sha256(what_it_teaches.encode()).hexdigest()[:8]
    return {
        "student": task("student", student, student.name + teacher_digest),
        "labels_alone": task("labels_alone", longer, longer.name),
    }
