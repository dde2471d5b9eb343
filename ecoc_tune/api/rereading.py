"""A finished run's data, read again for work that comes after the search."""

import logging
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ecoc_tune.api.features import featurized
from ecoc_tune.api.preparing import PreparedSearch, prepare
from ecoc_tune.api.resuming import StoredRun
from ecoc_tune.data.examples import Examples
from ecoc_tune.data.sources import read_parts
from ecoc_tune.errors import InputError, OtherRunError
from ecoc_tune.planning.executor import Executor
from ecoc_tune.settings import log_level
from ecoc_tune.storage.snapshot import RunSnapshot
from ecoc_tune.training.defaults import is_small
from ecoc_tune.training.tasks import Functions, Workload
from ecoc_tune.training.user_code import require_named


@contextmanager
def data_of_run(
    run: RunSnapshot, data: Any, functions: Functions, as_typed: Collection[str] = ()
) -> Iterator[tuple[PreparedSearch, dict[str, Examples]]]:
    """Refuses data that are not those which the run was trained on. `data` stands in for the run's source."""
    manifest = run.manifest
    if data is None and manifest.given.data.source is None:
        raise InputError("This run's data came from Python. Give them again there, as data=.")
    require_named(manifest.user_networks(), functions)
    with ExitStack() as stack:
        try:
            with log_level("ecoc_tune.data", logging.ERROR):  # the search has given its warnings
                parts = stack.enter_context(read_parts(manifest.given.data, data, as_typed=as_typed))
                stored = StoredRun(manifest, run.folder.splits(), run.folder.bank(manifest), run.results.ledger)
                prepared = prepare(manifest.given, lambda: parts, functions, stored)
        except OtherRunError as error:
            raise InputError(f"This needs what the run was trained on. {str(error).splitlines()[0]}") from None
        yield prepared, parts


def workload_to_train(run: RunSnapshot, prepared: PreparedSearch, executor: Executor, trials: int) -> Workload:
    """Reserves what the run's trials had, and returns the rows that its learners take."""
    manifest = run.manifest
    executor.reserve(manifest.resolved.resources, sharing=trials if all(map(is_small, manifest.recipes)) else 1)
    return featurized(prepared.workload, prepared.featurizer, run.folder, manifest, executor)
