"""A search's progress on standard error: live on a terminal, and plain lines anywhere else."""

import logging
import os
import sys
import time
from pathlib import Path
from types import TracebackType
from typing import IO, Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from ecoc_tune.report.text import aligned, leaders, spelled_out, status_line
from ecoc_tune.storage.results import Results

_LINE_SECONDS, _BOARD_SECONDS = 5.0, 30.0
_LEADERS = 5


def discard(stream: IO[str]) -> None:
    """For a pipe whose reader has gone, so that later writes and the last flush do not fail."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


class _Screen(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit. A search is worth finishing when nobody watches."""
        discard(self.file)


class Progress(logging.Handler):
    """While open, it takes the package's log records: to the screen, and later to the run's log too."""

    def __init__(self) -> None:
        super().__init__()
        self.warnings: list[str] = []
        self._log = logging.getLogger("ecoc_tune")
        self._console = _Screen(stderr=True, force_jupyter=False, force_terminal=sys.stderr.isatty())
        self._live = Live(console=self._console, transient=True, auto_refresh=False, redirect_stdout=False)
        self._file: Path | None = None
        self._unfiled: list[str] = []
        self._line_trainings, self._line_at = -1, -_LINE_SECONDS
        self._board_trainings, self._board_at = -1, -_BOARD_SECONDS

    def __enter__(self) -> Self:
        self._settings = self._log.level, self._log.propagate
        self._log.setLevel(logging.DEBUG)
        self._log.propagate = False
        self._log.addHandler(self)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._live.stop()
        self._log.removeHandler(self)
        self._log.setLevel(self._settings[0])
        self._log.propagate = self._settings[1]

    def log_to(self, file: Path) -> None:
        self._file = file
        self._write([])

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno >= logging.WARNING:
            self.warnings.append(message)
            message = f"Warning: {message}"
        if record.levelno > logging.DEBUG:
            self._console.print(Text(message), soft_wrap=True)
        self._write([message])

    def update(self, results: Results) -> None:
        line = status_line(results)
        board = leaders(results, _LEADERS) if results.best else None
        if self._console.is_terminal:
            bar = ProgressBar(results.trainings + results.trainings_left, results.trainings, width=60)
            self._live.update(Group(Text(line), bar, Text(f"\n{aligned(board)}" if board else "", no_wrap=True)))
            self._live.start()
            self._live.refresh()
        now, trainings = time.monotonic(), results.trainings
        if board and trainings != self._board_trainings and now - self._board_at >= _BOARD_SECONDS:
            line, self._board_trainings, self._board_at = f"{line}\n{spelled_out(board)}", trainings, now
        elif trainings == self._line_trainings or now - self._line_at < _LINE_SECONDS:
            return
        self._line_trainings, self._line_at = trainings, now
        self._log.log(logging.DEBUG if self._console.is_terminal else logging.INFO, line)

    def _write(self, messages: list[str]) -> None:
        self._unfiled += [f"{time.strftime('%Y-%m-%d %H:%M:%S')} {line}\n" for m in messages for line in m.splitlines()]
        if self._file:
            lines, self._unfiled = self._unfiled, []
            with self._file.open("a", encoding="utf-8") as file:
                file.writelines(lines)
