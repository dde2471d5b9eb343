"""Finds the best N-ary ECOC ensemble of neural networks, and says whether it beats a plain one.

The names here are the whole public interface. The modules below them are free to change.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ecoc_tune.errors import EcocTuneError, InputError
from ecoc_tune.upgrades.pickles import find_old_modules

if TYPE_CHECKING:
    from ecoc_tune.interface.estimator import EcocTuneClassifier
    from ecoc_tune.interface.functions import (
        compare,
        create_app,
        drift,
        evaluate,
        load_model,
        open_run,
        plan,
        retrain,
        search,
        suggest,
    )
    from ecoc_tune.interface.jobs import fetch, jobs, list_runs, logs, stop, submit
    from ecoc_tune.interface.run import Run

__all__ = [
    "EcocTuneClassifier",
    "EcocTuneError",
    "InputError",
    "Run",
    "compare",
    "create_app",
    "drift",
    "evaluate",
    "fetch",
    "jobs",
    "list_runs",
    "load_model",
    "logs",
    "open_run",
    "plan",
    "retrain",
    "search",
    "stop",
    "submit",
    "suggest",
]
_MODULES = {"EcocTuneClassifier": "estimator"} | dict.fromkeys(
    ["submit", "jobs", "logs", "stop", "fetch", "list_runs"], "jobs"
)

find_old_modules()


def __getattr__(name: str) -> Any:
    """Loaded on first use, because every Ray worker imports this package and most need little of it."""
    if name not in __all__:
        raise AttributeError(f"module 'ecoc_tune' has no attribute {name!r}")
    module = _MODULES.get(name, "functions")
    return getattr(importlib.import_module(f"ecoc_tune.interface.{module}"), name)


def __dir__() -> list[str]:
    return __all__
