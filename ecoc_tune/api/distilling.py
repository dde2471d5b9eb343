"""`export --distil`: one network in place of an ensemble, and how well it does."""

import dataclasses
import logging
from typing import Any

from ecoc_tune.api.rereading import data_of_run, workload_to_train
from ecoc_tune.data.splits import Splits
from ecoc_tune.ensemble.measuring import figures_of, predictions_of
from ecoc_tune.ensemble.scores import Scores
from ecoc_tune.ensemble.statistics import Predictions, lead_of
from ecoc_tune.errors import InputError
from ecoc_tune.export.candidates import CandidateModels, exported_fold
from ecoc_tune.export.folders import Student
from ecoc_tune.inference.model_files import model_files
from ecoc_tune.inference.predictor import Predictor
from ecoc_tune.planning.distillation import distillation_tasks
from ecoc_tune.planning.executor import Executor
from ecoc_tune.planning.task_list import TaskList
from ecoc_tune.report.progress import Progress
from ecoc_tune.spec.schema import MOST_CLASSES_SCORED_WHOLE, has_many_classes
from ecoc_tune.storage.bank import Bank
from ecoc_tune.storage.results import Candidate
from ecoc_tune.storage.run_folder import RunFolder
from ecoc_tune.storage.snapshot import RunSnapshot
from ecoc_tune.training.tasks import ensemble_weights, weights_by_owner

log = logging.getLogger(__name__)

_BASELINE = "one network trained as long on the labels alone"


def distil(run: RunSnapshot, models: CandidateModels, candidate: Candidate, data: Any, executor: Executor) -> Student:
    """The student and its baseline are banked in the run, so each is trained once."""
    if has_many_classes(len(run.manifest.classes)):
        raise InputError(
            "A student learns from a probability for every row and class, which is too much above "
            f"{MOST_CLASSES_SCORED_WHOLE:,} classes. For a smaller model, export fewer --learners."
        )
    if run.manifest.is_sharded and not run.manifest.recipes[0].freeze:
        raise InputError("A student needs all the images in memory, and they do not fit. Export fewer --learners.")
    teacher = models.predictor(candidate)
    splits = run.folder.splits()
    space = run.manifest.resolved
    students_folder = RunFolder(run.folder.path / "students")
    with students_folder.locked():
        bank = Bank(students_folder.path)
        tasks = distillation_tasks(teacher.description, exported_fold(candidate), splits, space.seed)
        plan = TaskList(list(tasks.values()), bank)
        if not plan.is_finished:
            _train(plan, teacher, run, data, executor)

    trunk = weights_by_owner(teacher.weights).get("trunk", {})
    predictors = {"teacher": teacher}
    for name, task in tasks.items():
        description = teacher.description.of_plain_networks([task.recipe], 1)
        weights = ensemble_weights(trunk, [bank.weights(task.learner)])
        predictors[name] = Predictor(description, weights, teacher.functions)
    figures: dict[str, Any] = {name: _size_of(predictor) for name, predictor in predictors.items()}

    evaluated = models.evaluate(candidate)
    if evaluated.on_test is None:
        figures["sentence"] = "No test rows were kept back, so the student cannot be judged."
        return Student(predictors["student"], figures)
    predictions = {"teacher": evaluated.on_test}
    for name, task in tasks.items():
        scores = bank.array(task.learner, "test")
        if name == "labels_alone" and space.score in ("balanced_accuracy", "macro_f1"):
            scores = scores + evaluated.decoder.bias / evaluated.temperature  # the student learned these class biases
        predictions[name] = predictions_of(Scores(scores, splits.labels[splits.test]), scores.argmax(axis=1), 1.0)
    _add_test_figures(figures, predictions, splits, len(run.manifest.classes), space.score)
    return Student(predictors["student"], figures)


def _size_of(predictor: Predictor) -> dict[str, float]:
    files = model_files(predictor.description, predictor.weights)
    return {"learners": len(predictor.description.code), "model_bytes": sum(map(len, files.values()))}


def _add_test_figures(
    figures: dict[str, Any], predictions: dict[str, Predictions], splits: Splits, n_classes: int, score: str
) -> None:
    labels = splits.labels[splits.test]
    weights = splits.weights_of(splits.test)
    for name, predicted in predictions.items():
        on_test = figures_of(predicted, labels, n_classes, weights)
        figures[name] |= {f"test_{key}": value for key, value in on_test.items()}

    groups = splits.groups_of(splits.test)
    lead = lead_of(predictions["student"], predictions["labels_alone"], labels, n_classes, score, groups, weights)
    sentence = f"The student is no better than {_BASELINE}."
    if lead.outcome == "better":
        teachers_lead = abs(figures["teacher"][f"test_{score}"] - figures["labels_alone"][f"test_{score}"])
        kept = f"{lead.difference / teachers_lead:.0%}" if teachers_lead > lead.difference else "all"
        sentence = f"The student keeps {kept} of the ensemble's lead over {_BASELINE}."
    figures |= {"score": score, "lead": lead.model_dump(), "sentence": sentence}


def _train(plan: TaskList, teacher: Predictor, run: RunSnapshot, data: Any, executor: Executor) -> None:
    with Progress(), data_of_run(run, data, teacher.functions) as (prepared, _):
        log.info("Training the student, and its baseline on the labels alone. The same command resumes.")
        workload = workload_to_train(run, prepared, executor, trials=2)
        learner_weights = {name: value for name, value in teacher.weights.items() if not name.startswith("trunk/")}
        executor.run(plan, dataclasses.replace(workload, teacher=(teacher.description, learner_weights)), lambda: None)
