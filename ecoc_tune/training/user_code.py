"""Users' own networks: finding the functions, and the code that must travel with them."""

import functools
import hashlib
import importlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from ecoc_tune.errors import InputError, first_line


def import_function(name: str) -> Callable[..., Any]:
    module, _, function = name.partition(":")
    try:
        return getattr(importlib.import_module(module), function)
    except Exception as error:
        raise InputError(
            f"Cannot import the network {name!r} ({first_line(error)}). Install its module or put it in the "
            "current folder; in Python, load_model also takes the function as `network`."
        ) from error


def arguments_digest(function: Callable[..., Any]) -> str | None:
    """Of what a partial or a closure has bound: two of one function may differ in nothing else."""

    def told(value: Any) -> str:
        if isinstance(value, functools.partial):
            return told((value.func, value.args, *sorted(value.keywords.items())))
        if isinstance(value, tuple):
            return repr([*map(told, value)])
        # Anything else may change while the search runs, or have an address for a name.
        return repr(value) if isinstance(value, bool | int | float | str) else getattr(value, "__qualname__", "")

    closure = tuple(inspect.getclosurevars(function).nonlocals.values()) if inspect.isfunction(function) else ()
    bound = function if isinstance(function, functools.partial) else closure
    return hashlib.sha256(told(bound).encode()).hexdigest()[:16] if bound else None


def local_modules(functions: Iterable[Callable[..., Any]]) -> list[ModuleType]:
    """The functions' top-level modules, and those that they use in turn, unless they are installed."""
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    found: dict[str, ModuleType] = {}
    waiting: list[Any] = list(functions)
    while waiting:
        item = waiting.pop()
        if isinstance(item, functools.partial):
            waiting += [item.func, *item.args, *item.keywords.values()]
        is_code = inspect.isfunction(item) or inspect.isclass(item)
        name = (item.__name__ if inspect.ismodule(item) else item.__module__ if is_code else "") or ""
        top = name.partition(".")[0]
        if top in ("", "ecoc_tune", "__main__", *found) or top not in sys.modules:
            continue
        place = source_of(sys.modules[top])
        if place and not any(place.is_relative_to(folder) for folder in installed):
            found[top] = sys.modules[top]
            family = [module for key, module in list(sys.modules.items()) if key.partition(".")[0] == top]
            waiting += [value for module in family for value in vars(module).values()]
    return list(found.values())


def source_of(module: ModuleType) -> Path | None:
    """A package's folder, or a module's file."""
    place = next(iter(getattr(module, "__path__", [])), None) or getattr(module, "__file__", None)
    return Path(place) if place else None
