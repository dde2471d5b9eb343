"""The package's public functions. Heavy libraries load when one is called."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ecoc_tune.errors import InputError
from ecoc_tune.interface.run import Figures, Run
from ecoc_tune.learners.user_code import Functions, Networks, functions_of, named_functions
from ecoc_tune.space.keys import SearchSpace
from ecoc_tune.space.loading import SpaceLike, load_space

if TYPE_CHECKING:
    from fastapi import FastAPI

    from ecoc_tune.model.model import Model
    from ecoc_tune.searching.executor import Executor
    from ecoc_tune.searching.samplers import Sampler
    from ecoc_tune.tasks.request import SearchRequest

PathLike = str | os.PathLike[str]


def search(
    space: SpaceLike,
    *,
    data: Any = None,
    out: PathLike | None = None,
    address: str | None = None,
    sampler: "Sampler | None" = None,
) -> Run:
    """Starts, resumes or extends a search, and returns when it has finished.

    Args:
        space: A YAML file, the name of a shipped search space, or a dict of the same keys.
        data: In place of `data.source`: `(x, y)`, a DataFrame, a torch Dataset, or a dict of these under
            `train`, `validation` and `test`.
        out: The run's folder or `s3://` address. By default, a folder in `runs/`.
        address: A Ray cluster to join. By default, Ray starts here and stops with the search.
        sampler: Any Optuna sampler, in place of `strategy`. It proposes the parameters `n` and `learners`.
    """
    from ecoc_tune.cluster.executor import TuneExecutor

    with TuneExecutor(address) as executor:
        return search_with(executor, space, data, out, sampler=sampler)


def search_with(
    executor: "Executor",
    space: SpaceLike,
    data: Any,
    out: PathLike | None,
    runs: PathLike = "runs",
    sampler: "Sampler | None" = None,
) -> Run:
    """With no `out`, the run gets a folder in `runs`."""
    from ecoc_tune.tasks.request import SearchRequest

    checked, functions = _space_and_functions(space)
    if sampler is not None:
        if checked.mix is True or checked.members:
            raise InputError("sampler= is for a study of N and L, and not for a mix. Leave one of the two out.")
        checked = checked.model_copy(update={"mix": False})
    if not isinstance(space, Mapping) and out is None and data is None:
        out = default_folder(space)

    def command(out: str) -> str:
        arguments = ["space"]
        if data is not None:
            arguments.append("data=data")
        arguments.append(f"out={out!r}")
        if sampler is not None:
            arguments.append(f"sampler={type(sampler).__name__}(...)")
        return f"ecoc_tune.search({', '.join(arguments)})"

    request = SearchRequest(
        checked,
        command,
        out=None if out is None else os.fspath(out),
        runs=os.fspath(runs),
        data=data,
        functions=functions,
        sampler=sampler,
    )
    return _finished_run(request, executor)


def plan(space: SpaceLike, *, data: Any = None) -> str:
    """Checks all that `search` would, and returns what it would work on, with the time and disk to expect."""
    from ecoc_tune.tasks.plan import describe_plan

    return describe_plan(*_space_and_functions(space), data)


def _finished_run(request: "SearchRequest", executor: "Executor") -> Run:
    from ecoc_tune.tasks.search import run_search

    out = run_search(request, executor)
    return Run(out, functions_of(request.space, request.functions))


def retrain(
    run: "Run | PathLike",
    data: Any,
    *,
    out: PathLike,
    settings: Mapping[str, Any] | None = None,
    address: str | None = None,
) -> Run:
    """Trains a run's pick again on new data, with no search, and compares the new model with the previous one.

    Args:
        run: The previous run, or its folder. It is left as it is. For a network of your own, give
            `open_run(folder, network=...)`.
        data: The whole of the new data: a path, or whatever `search` takes as its `data`.
        out: The new run's folder or `s3://` address.
        settings: Keys to change, by their paths, as in `{"data.relabel": {"billing-eu": "billing"}}`.
        address: A Ray cluster to join. By default, Ray starts here and stops at the end.
    """
    from ecoc_tune.cluster.executor import TuneExecutor
    from ecoc_tune.tasks.retrain import retraining_request

    previous = run if isinstance(run, Run) else Run(run)
    overrides = [f"{key}={json.dumps(value, default=os.fspath)}" for key, value in (settings or {}).items()]

    def command(out: str) -> str:
        return f"ecoc_tune.retrain({previous.path!r}, data, out={out!r}, settings={settings!r})"

    functions = previous._functions
    request = retraining_request(previous._snapshot, functions, data, os.fspath(out), overrides, command)
    with TuneExecutor(address) as executor:
        return _finished_run(request, executor)


def compare(runs: "Sequence[Run | PathLike]", *, data: Any = None) -> Figures:
    """Returns finished runs of one task side by side, as `ecoc-tune compare --json` gives them.

    Args:
        runs: Runs, or their folders. Each lead is over the first.
        data: Labelled rows to compare them on. By default, those of their own data that none of them trained on.
    """
    from ecoc_tune.tasks import compare as comparing

    opened = [run if isinstance(run, Run) else Run(run) for run in runs]
    functions = {name: function for run in opened for name, function in run._functions.items()}
    given = os.fspath(data) if isinstance(data, os.PathLike) else data
    return Figures(comparing.compare([run._snapshot for run in opened], functions, given).model_dump(mode="json"))


def create_app(path: PathLike, *, network: Networks | None = None, device: str | None = None) -> "FastAPI":
    """Returns an exported model as the FastAPI application that `ecoc-tune serve` runs."""
    from ecoc_tune.model.folder import read_model_folder
    from ecoc_tune.model.server import app_for

    return app_for(read_model_folder(path, network, device))


def open_run(path: PathLike, *, network: Networks | None = None) -> Run:
    """Returns the run in a folder or at an `s3://` address, also while its search is running.

    Whatever builds a network of your own needs it as `network`, as in `load_model`.
    """
    run = Run(path)
    run._functions = named_functions(network, run._snapshot.manifest.user_networks())
    return run


def load_model(
    path: "PathLike | Model",
    *,
    network: Networks | None = None,
    device: str | None = None,
    allow_shift: bool = False,
) -> "Model":
    """Returns an exported model.

    Args:
        path: An export, or a model folder in it. It may also be an unpickled model that lacks its `network`.
        network: The function of a network of your own, or "module:function", or a list of these. A function that
            the model names runs only if it is given here.
        device: torch's, such as `cuda:1`. By default, the folder's ONNX graph runs, or else torch on any GPU.
        allow_shift: Whether to answer, with a warning, a file or a frame that is unlike the training data.
    """
    from ecoc_tune.model.folder import predictor_from, read_model_folder
    from ecoc_tune.model.model import Model

    if isinstance(path, Model):
        model = path._with_networks(network, device)
    elif isinstance(path, Mapping):  # the files of a pickled model
        model = Model(predictor_from(path, network, device))
    else:
        model = Model(read_model_folder(path, network, device))
    model._predictor.allows_shift = allow_shift
    return model


def evaluate(model: "PathLike | Model", data: Any, *, label: str | None = None) -> Figures:
    """Returns a model's figures on newly labelled data, as `ecoc-tune evaluate --json` gives them.

    Args:
        model: A model, or an export's folder.
        data: A path, or whatever `search` takes as its `data`.
        label: The table's column of classes. By default, the one that the model was trained on.
    """
    from ecoc_tune.inputs.table import ReadOptions
    from ecoc_tune.tasks import evaluate as evaluating

    given = os.fspath(data) if isinstance(data, os.PathLike) else data
    return Figures(evaluating.evaluate(_loaded(model)._predictor, given, label, ReadOptions()).model_dump(mode="json"))


def drift(model: "PathLike | Model", inputs: Any) -> Figures:
    """Returns whether unlabelled rows have drifted, as `ecoc-tune drift --json` gives it.

    Args:
        model: A model, or an export's folder.
        inputs: Whatever the model's `predict` takes.
    """
    from ecoc_tune.model.drift import drift_of

    return Figures(drift_of(_loaded(model)._predictor, inputs).model_dump(mode="json"))


def suggest(model: "PathLike | Model", inputs: Any, *, rows: int = 100, keep: Sequence[str] = ()) -> list[Figures]:
    """Returns the rows that are most worth labelling, the most useful first. Each has `row`, which counts from 1.

    Args:
        model: A model, or an export's folder.
        inputs: Whatever the model's `predict` takes.
        rows: How many to return.
        keep: Columns whose cells are added to each row.
    """
    from ecoc_tune.model.suggest import suggestions

    keep = [keep] if isinstance(keep, str) else keep
    return list(map(Figures, suggestions(_loaded(model)._predictor, inputs, rows, keep=keep)))


def _loaded(model: "PathLike | Model") -> "Model":
    return load_model(model) if isinstance(model, str | os.PathLike) else model


load_model.__module__ = "ecoc_tune"  # so that pickles name the public function


def default_folder(space: PathLike) -> Path:
    return Path("runs", Path(os.path.abspath(space)).stem)


def _space_and_functions(space: SpaceLike) -> tuple[SearchSpace, Functions]:
    functions: dict[str, Callable[..., Any]] = {}
    if isinstance(space, Mapping):
        space = {**space, **{key: _with_names(space.get(key), functions) for key in ("training", "members")}}
    return load_space(space), functions


def _with_names(value: Any, functions: dict[str, Callable[..., Any]]) -> Any:
    """Puts names in place of networks given as functions, which go into `functions`."""
    if isinstance(value, Mapping):
        return {
            key: _with_names(item, functions) if key in ("training", "network", "choices") else item
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_with_names(item, functions) for item in value]
    if not callable(value):
        return value
    name = f"{value.__module__}:{getattr(value, '__name__', '')}"
    if functions.get(name, value) is not value:  # partials, or closures of one function, share a name
        known_names = [known for known, function in functions.items() if function is value]
        name = known_names[0] if known_names else f"{name}#{len(functions) + 1}"
    functions[name] = value
    return name
