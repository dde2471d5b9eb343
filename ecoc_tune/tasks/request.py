"""What a user asks of a search, and how it is prepared while Ray starts."""

import contextvars
import dataclasses
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from ecoc_tune.cluster.job_driver import Job
from ecoc_tune.inputs.sources.labelled import Known, read_parts
from ecoc_tune.inputs.survey import Survey
from ecoc_tune.learners.user_code import Functions
from ecoc_tune.notes import taking_notes
from ecoc_tune.runs.folder import RunFolder
from ecoc_tune.runs.results import Results
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.searching.executor import Executor
from ecoc_tune.searching.observer import Observer
from ecoc_tune.searching.samplers import Sampler
from ecoc_tune.space.keys import SearchSpace
from ecoc_tune.tasks.default_folder import default_folder
from ecoc_tune.tasks.features import PhotosToRelate
from ecoc_tune.tasks.preparing import Earlier, PreparedSearch, Setup, open_data, prepare, prepare_stored
from ecoc_tune.tasks.recipes import RecipeResolver
from ecoc_tune.tasks.resuming import StoredRun, as_the_run_reads, changed_settings, refuse_changes

_QUICK_SECONDS = 3.0

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class SearchRequest:
    space: SearchSpace
    command: Callable[[str], str]  # given the run's folder, the command that repeats the search
    out: str | None = None  # by default, a folder in `runs` that is named after the settings and the data
    runs: str = "runs"
    data: Any = None
    functions: Functions = dataclasses.field(default_factory=dict)
    sampler: Sampler | None = None
    job: Job | None = None  # if it was submitted to a cluster
    earlier: Earlier | None = None
    # Returns the final results with more in them, given the run as it then stands and its data.
    amend: Callable[[RunSnapshot, PreparedSearch], Results] | None = None


class Preparation:
    """The data that it reads stay open until the `stack` closes."""

    def __init__(self, request: SearchRequest, stack: ExitStack, executor: Executor) -> None:
        self._request = request
        self._stack = stack
        self._executor = executor
        self._notes = stack.enter_context(taking_notes(is_logged=True))
        self._slow_at = time.monotonic() + _QUICK_SECONDS

    def default_folder(self) -> Path:
        request = self._request
        data = None if request.data is None else self._survey
        return default_folder(Path(request.runs), request.space, request.functions, data)

    def of_new(self, folder: RunFolder, observers: Sequence[Observer]) -> PreparedSearch:
        request = self._request
        setup = self._beside_ray(lambda: Setup.of(request.space, request.functions))
        opened = self._beside_ray(lambda: open_data(setup, self._survey, is_retraining=bool(request.earlier)))

        features = None
        if photos := self._beside_ray(lambda: PhotosToRelate.among(opened)):
            self._executor.reserve(request.space.resources, sharing=1)
            for observer in observers:
                observer.preparing(folder.path)
            features = photos.features(self._executor)
        return self._beside_ray(lambda: prepare(opened, features, request.earlier)).with_notes(self._notes)

    def of_stored(self, stored: StoredRun) -> PreparedSearch:
        """It starts no Ray, since a resumed run may have nothing left to train."""
        request = self._request
        before = stored.manifest
        refuse_changes(changed_settings(before, request.space))
        space = request.space.model_copy(update={"data": as_the_run_reads(request.space.data, before)})
        resolver = RecipeResolver(space, request.functions, before)

        known = Known.of(before.classes, before.input_format)
        parts = self._stack.enter_context(read_parts(space.data, request.data, known=known))
        return prepare_stored(space, resolver, parts, stored)

    @cached_property
    def _survey(self) -> Survey:
        keys = self._request.space.data
        return Survey.of(self._stack.enter_context(read_parts(keys, self._request.data)), keys)

    def _beside_ray(self, work: Callable[[], T]) -> T:
        """Starts Ray once the preparation turns out to be slow. So Ray starts while data load, but never for a typo."""
        outcome: Future[T] = Future()

        def attempt() -> None:
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        # A daemon, so that Ctrl-C need not wait for it. Ray itself must start from the calling thread.
        threading.Thread(target=contextvars.copy_context().run, args=[attempt], daemon=True).start()
        if not wait([outcome], timeout=max(self._slow_at - time.monotonic(), 0)).done:
            self._executor.start()
        return outcome.result()
