"""Finds the best N-ary ECOC ensemble of neural networks, and says whether it beats a plain one.

The names here are the whole public interface. The modules below them are free to change.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ecoc_tune.errors import EcocTuneError, InputError

if TYPE_CHECKING:
    from ecoc_tune.api.estimator import EcocTuneClassifier
    from ecoc_tune.api.functions import Run, create_app, load_model, open_run, retrain, search

__all__ = [
    "EcocTuneClassifier",
    "EcocTuneError",
    "InputError",
    "Run",
    "create_app",
    "load_model",
    "open_run",
    "retrain",
    "search",
]


def __getattr__(name: str) -> Any:
    """Loaded on first use, because every Ray worker imports this package and most need little of it."""
    if name not in __all__:
        raise AttributeError(f"module 'ecoc_tune' has no attribute {name!r}")
    module = "estimator" if name == "EcocTuneClassifier" else "functions"
    return getattr(importlib.import_module(f"ecoc_tune.api.{module}"), name)


def __dir__() -> list[str]:
    return __all__
