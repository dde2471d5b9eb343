"""What distilling trains: a student, and one network that trains as long on the labels alone."""

import hashlib

import numpy as np

from ecoc_tune.data.splits import Splits
from ecoc_tune.ensemble.pools import Fold, Pool
from ecoc_tune.spec.recipe import Recipe
from ecoc_tune.training.description import Description
from ecoc_tune.training.tasks import TrainingTask

_TIMES_LONGER = 4  # than one of the teacher's learners


def distillation_tasks(teacher: Description, fold: Fold, splits: Splits, seed: int) -> dict[str, TrainingTask]:
    _, steps = teacher.recipes[0].batch_and_steps(splits.rows_in_training(fold))
    longer = teacher.recipes[0].model_copy(update={"epochs": None, "steps": _TIMES_LONGER * steps})
    student = _less_regularised(longer)
    n_classes = len(teacher.classes)

    def task(method: str, recipe: Recipe, name: str) -> TrainingTask:
        pool = Pool(method, n_classes, recipes=(name,))
        return TrainingTask(pool, pool.learner(0, fold), recipe, np.arange(n_classes), pool.seed(seed, 0))

    # Each teacher has a student of its own.
    what_it_teaches = teacher.model_dump_json(include={"code", "learner_weights", "class_bias", "temperature"})
    teacher_digest = hashlib.sha256(what_it_teaches.encode()).hexdigest()[:8]
    return {
        "student": task("student", student, student.name + teacher_digest),
        "labels_alone": task("labels_alone", longer, longer.name),
    }


def _less_regularised(recipe: Recipe) -> Recipe:
    """The synthetic examples regularise a student, and the teacher's probabilities are smooth already."""
    options = recipe.options
    if recipe.is_mlp and "dropout" in options:
        options = options | {"dropout": 0.0}
    weight_decay = recipe.weight_decay / _TIMES_LONGER
    return recipe.model_copy(
        update={"options": options, "label_smoothing": 0.0, "augment": [], "weight_decay": weight_decay}
    )
