"""`search`, `open_run` and `load_model`. Heavy libraries load when one is called."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ecoc_tune.api.run import Run
from ecoc_tune.spec.loading import SpaceLike, load_space

if TYPE_CHECKING:
    from ecoc_tune.planning.executor import Executor
    from ecoc_tune.predictor import Model

PathLike = str | os.PathLike[str]


def search(space: SpaceLike, *, data: Any = None, out: PathLike | None = None, address: str | None = None) -> Run:
    """Starts, resumes or extends a search, and returns when it has finished.

    Args:
        space: A YAML file, the name of a shipped search space, or a dict of the same keys.
        data: In place of `data.source`: `(x, y)`, a DataFrame, a torch Dataset, or a dict of these under
            `train`, `validation` and `test`.
        out: The run's folder or `s3://` address. By default, a folder in `runs/`.
        address: A Ray cluster to join. By default, Ray starts here and stops with the search.
    """
    from ecoc_tune.cluster.executor import TuneExecutor

    with TuneExecutor(address) as executor:
        return search_with(executor, space, data, out)


def search_with(
    executor: "Executor", space: SpaceLike, data: Any, out: PathLike | None, runs: PathLike = "runs"
) -> Run:
    """With no `out`, the run gets a folder in `runs`."""
    from ecoc_tune.api.searching import run_search

    functions: dict[str, Callable[..., Any]] = {}
    if isinstance(space, Mapping):
        space = {**space, "training": _with_names(space.get("training"), functions)}
    elif out is None and data is None:
        out = default_folder(space)

    def call(out: str) -> str:
        return f"ecoc_tune.search(space, {'' if data is None else 'data=data, '}out={out!r})"

    folder = None if out is None else os.fspath(out)
    return Run(run_search(load_space(space), data, functions, folder, executor, call, os.fspath(runs)), functions)


def open_run(path: PathLike) -> Run:
    """The run in a folder or at an `s3://` address, also while its search is running."""
    return Run(path)


def load_model(
    path: PathLike,
    *,
    network: Callable[..., Any] | Sequence[Callable[..., Any]] | None = None,
    device: str | None = None,
) -> "Model":
    """An exported model.

    Args:
        path: An export, or a model folder in it.
        network: A function of your own, or a list of them, that cannot be imported by name.
        device: torch's, such as `cuda:1`. By default, the folder's ONNX graph runs, or else torch on any GPU.
    """
    from ecoc_tune.predictor import read_model

    return read_model(path, network, device)


def default_folder(space: PathLike) -> Path:
    return Path("runs", Path(os.path.abspath(space)).stem)


def _with_names(value: Any, functions: dict[str, Callable[..., Any]]) -> Any:
    """Puts names in place of networks given as functions, which go into `functions`."""
    if isinstance(value, Mapping):
        return {
            key: _with_names(item, functions) if key in ("network", "choices") else item for key, item in value.items()
        }
    if isinstance(value, list):
        return [_with_names(item, functions) for item in value]
    if not callable(value):
        return value
    name = f"{value.__module__}:{getattr(value, '__name__', '')}"
    if functions.get(name, value) is not value:  # partials, or closures of one function
        name = next(
            (known for known, function in functions.items() if function is value), f"{name}#{len(functions) + 1}"
        )
    functions[name] = value
    return name
