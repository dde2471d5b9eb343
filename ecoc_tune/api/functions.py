"""`search`, `open_run` and `load_model`. Heavy libraries load when one is called."""

import hashlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ecoc_tune.api.run import Run
from ecoc_tune.spec.loading import SpaceLike, load_space
from ecoc_tune.spec.schema import Network, SearchSpace

if TYPE_CHECKING:
    from ecoc_tune.predictor import Model


def search(
    space: SpaceLike, *, data: Any = None, out: str | os.PathLike[str] | None = None, address: str | None = None
) -> Run:
    """Starts, resumes or extends a search, and returns when it has finished.

    Args:
        space: A YAML file, the name of a shipped search space, or a dict of the same keys.
        data: In place of `data.source`: `(x, y)`, a DataFrame, a torch Dataset, or a dict of these under
            `train`, `validation` and `test`.
        out: The run's folder or `s3://` address. By default, a folder in `runs/`.
        address: A Ray cluster to join. By default, Ray starts here and stops with the search.
    """
    from ecoc_tune.api.searching import run_search

    checked, functions = load_space(space), _functions_in(space)
    if out is None:
        is_file = not isinstance(space, Mapping) and data is None
        out = default_folder(space) if is_file else Path("runs", f"search-{_identity(checked, data)}")  # type: ignore[arg-type]
    call = f"ecoc_tune.search(space, {'' if data is None else 'data=data, '}out={os.fspath(out)!r})"
    run_search(checked, data, functions, os.fspath(out), address, call)
    return Run(out, functions)


def open_run(path: str | os.PathLike[str]) -> Run:
    """The run in a folder or at an `s3://` address, also while its search is running."""
    return Run(path)


def load_model(path: str | os.PathLike[str], *, network: Callable[..., Any] | None = None) -> "Model":
    """An exported model. `network` is for a function of your own that cannot be imported by its name."""
    from ecoc_tune.predictor import read_model

    return read_model(path, network)


def default_folder(space: str | os.PathLike[str]) -> Path:
    return Path("runs", Path(space).stem)


def _functions_in(space: SpaceLike) -> dict[str, Any]:
    """Networks given as functions, by the names that stand for them in the checked space."""
    networks = (space.get("training") or {}).get("network") if isinstance(space, Mapping) else None
    entries = networks if isinstance(networks, list) else [networks]
    given = [entry.get("network") if isinstance(entry, Mapping) else entry for entry in entries]
    return {str(Network(network=function).network): function for function in given if callable(function)}


def _identity(space: SearchSpace, data: Any) -> str:
    """Differs whenever two searches could not share learners."""
    from ecoc_tune.data.dataset import fingerprint_of

    settings = space.model_dump_json(include={"seed", "data", "training"})
    return hashlib.sha256((settings + ("" if data is None else fingerprint_of(space.data, data))).encode()).hexdigest()[
        :8
    ]
