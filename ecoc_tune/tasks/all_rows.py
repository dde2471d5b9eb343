"""`export --all-rows`: the pick's learners, trained once more with the test rows too."""

import dataclasses
import logging
from typing import Any

import numpy as np

from ecoc_tune.model.predictor import Predictor
from ecoc_tune.report.progress import Progress
from ecoc_tune.runs.bank import Bank
from ecoc_tune.runs.folder import RunFolder
from ecoc_tune.runs.results import Candidate
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.searching.executor import Executor, TaskList
from ecoc_tune.tasks.candidates import CandidateModels
from ecoc_tune.tasks.features import ready_to_train_more
from ecoc_tune.tasks.preparing import data_of_run

log = logging.getLogger(__name__)

UNTESTED = (
    "This model was trained on the test rows too, so its weights are untested. The run's scores are of other weights."
)


def trained_on_all_rows(
    run: RunSnapshot, models: CandidateModels, candidate: Candidate, data: Any, executor: Executor
) -> Predictor:
    """The learners are banked in the run, so each is trained once. The mix keeps its weights and temperatures."""
    folder = RunFolder(run.folder.path / "all-rows")
    with folder.locked():
        bank = Bank(folder.path)
        tasks = models.tasks_of(models.mix(candidate), [None])
        plan = TaskList(tasks, bank)
        if not plan.is_finished:
            with Progress(), data_of_run(run, data, models.functions) as prepared:
                log.info(f"Training {len(tasks)} learners on all the rows. The same command resumes.")
                workload = ready_to_train_more(run, prepared, executor, len(tasks))
                splits = workload.dataset.splits
                tested = np.concatenate([splits.test, *splits.tested_parts().values()])
                known = tested[splits.labels[tested] < len(run.manifest.classes)]  # a test file may have other classes
                whole = dataclasses.replace(
                    splits, train=np.union1d(splits.train, known), test=known[:0], returning=None
                )
                dataset = dataclasses.replace(workload.dataset, splits=whole)
                executor.run(plan, dataclasses.replace(workload, dataset=dataset), lambda: None)
    predictor = models.predictor(candidate, weights_from=bank)
    predictor.description.is_tested = False
    return predictor
