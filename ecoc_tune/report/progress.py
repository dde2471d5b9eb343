"""A search's progress on standard error: live on a terminal, and plain lines anywhere else."""

import logging
import math
import os
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import IO, Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from ecoc_tune.errors import duration
from ecoc_tune.report.formatting import aligned, spelled_out
from ecoc_tune.report.tables import leader_table
from ecoc_tune.report.terminal import status_line
from ecoc_tune.runs.folder import LOG, PREPARING, Manifest
from ecoc_tune.runs.results import Results
from ecoc_tune.searching.observer import Observer

_SECONDS_BETWEEN_LINES = 5.0
_SECONDS_BETWEEN_BOARDS = 30.0
_LONGEST_SILENCE = 20.0
_LEADERS = 5


def discard(stream: IO[str]) -> None:
    """Points a pipe whose reader has gone at nothing, so that later writes and the last flush do not fail."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


class _Screen(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit. A search is worth finishing when nobody watches."""
        discard(self.file)


@dataclass
class _Throttle:
    """Lets a message through when enough time has passed. It waits longer if no more learners have been trained."""

    seconds: float
    seconds_with_no_news: float = math.inf
    last_trainings: int = -1
    last_time: float = -math.inf

    def is_due(self, trainings: int) -> bool:
        waited = time.monotonic() - self.last_time
        return waited >= (self.seconds if trainings != self.last_trainings else self.seconds_with_no_news)

    def restart(self, trainings: int) -> None:
        self.last_trainings = trainings
        self.last_time = time.monotonic()


class Progress(logging.Handler, Observer):
    """While open, it takes the package's log records: to the screen, and later to the run's log too."""

    def __init__(self) -> None:
        super().__init__()
        self._log = logging.getLogger("ecoc_tune")
        self._console = _Screen(stderr=True, force_jupyter=False, force_terminal=sys.stderr.isatty())
        self._live = Live(console=self._console, transient=True, auto_refresh=False, redirect_stdout=False)
        self._file: Path | None = None
        self._unfiled: list[str] = []
        self._lines = _Throttle(_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_BOARDS)
        self._boards = _Throttle(_SECONDS_BETWEEN_BOARDS)
        self._level_before = self._log.level
        self._propagated_before = self._log.propagate
        self._began = self._spoke_at = time.monotonic()
        self._activity = "Reading the data."
        self._has_ended = threading.Event()

    def __enter__(self) -> Self:
        self._log.setLevel(logging.DEBUG)
        self._log.propagate = False
        self._log.addHandler(self)
        threading.Thread(target=self._break_silences, daemon=True).start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._has_ended.set()
        self._live.stop()
        self._log.removeHandler(self)
        self._log.setLevel(self._level_before)
        self._log.propagate = self._propagated_before

    def preparing(self, folder: Path) -> None:
        """The log's first line marks the folder as a run's, since there is no manifest yet to do that."""
        self._unfiled.insert(0, _with_the_time(PREPARING))
        self._file = folder / LOG
        self._write([])

    def began(self, manifest: Manifest, folder: Path) -> None:
        self._file = folder / LOG
        self._write([])

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno >= logging.WARNING:
            message = f"Warning: {message}"
        if record.levelno > logging.DEBUG:
            self._console.print(Text(message), soft_wrap=True)
            self._spoke_at = time.monotonic()
        if record.levelno == logging.INFO and record.name != self._log.name and not hasattr(record, "is_an_aside"):
            self._activity = message.splitlines()[-1]
        self._write([message])

    def progressed(self, results: Results) -> None:
        line = self._activity = status_line(results)
        board = leader_table(results, _LEADERS) if results.best else None
        if self._console.is_terminal:
            bar = ProgressBar(results.trainings + results.trainings_left, results.trainings, width=60)
            self._live.update(Group(Text(line), bar, Text(f"\n{aligned(board)}" if board else "", no_wrap=True)))
            self._live.start()
            self._live.refresh()
            self._spoke_at = time.monotonic()
        if board and self._boards.is_due(results.trainings):
            self._boards.restart(results.trainings)
            line = f"{line}\n{spelled_out(board)}"
        elif not self._lines.is_due(results.trainings):
            return
        self._lines.restart(results.trainings)
        self._log.log(logging.DEBUG if self._console.is_terminal else logging.INFO, line)

    def finished(self, results: Results) -> None:
        self._log.debug(status_line(results))
        if results.verdict:
            self._log.debug(results.verdict.sentence)

    def _break_silences(self) -> None:
        while not self._has_ended.wait(_LONGEST_SILENCE / 20):
            if time.monotonic() - self._spoke_at > _LONGEST_SILENCE:
                self._log.info(f"Still at work after {duration(time.monotonic() - self._began)}. {self._activity}")

    def _write(self, messages: list[str]) -> None:
        self._unfiled += [_with_the_time(line) for message in messages for line in message.splitlines()]
        if self._file:
            lines = self._unfiled
            self._unfiled = []
            with self._file.open("a", encoding="utf-8") as file:
                file.writelines(lines)


def _with_the_time(line: str) -> str:
    return f"{time.strftime('%Y-%m-%d %H:%M:%S')} {line}\n"
