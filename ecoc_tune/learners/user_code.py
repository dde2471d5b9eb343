"""Users' own networks: finding the functions, and the code that must travel with them."""

import functools
import hashlib
import importlib
import inspect
import shlex
import site
import sys
import sysconfig
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from ecoc_tune.errors import InputError, first_line, some_of
from ecoc_tune.space.keys import SearchSpace
from ecoc_tune.space.loading import user_networks

Functions = Mapping[str, Callable[..., Any]]  # the functions that build users' own networks, by name
Network = str | Callable[..., Any]  # a function, or its name as "module:function"
Networks = Network | Sequence[Network | None]


class UnnamedNetworkError(InputError):
    def __init__(self, names: list[str]) -> None:
        super().__init__(names)
        self.names = names

    def __str__(self) -> str:
        options = shlex.join(word for name in self.names for word in ("--network", name))
        argument = self.names[0] if len(self.names) == 1 else self.names
        return (
            f"This model is built by calling {some_of(self.names)}, which runs only if you name it too. "
            f"If you trust that code, add {options} or, in Python, network={argument!r}."
        )


def named_functions(given: Networks | None, needed: Sequence[str]) -> dict[str, Callable[..., Any]]:
    """Returns the functions that the caller gave for the `needed` names. No other name is ever imported."""
    networks = [given] if isinstance(given, str) or callable(given) else list(given or [])
    if all(isinstance(network, str) for network in networks) or not needed:
        return {name: import_function(name) for name in needed if name in networks}
    if len(networks) != len(needed):
        raise InputError(f"There are {len(needed)} networks of your own, so `network` takes a list of them in order.")
    return {
        name: import_function(network) if isinstance(network, str) else network
        for name, network in zip(needed, networks, strict=True)
        if network is not None
    }


def functions_of(space: SearchSpace, given: Mapping[str, Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    """Returns the functions of a search space that the caller has in hand, and so has named."""
    return {name: given.get(name) or import_function(name) for name in user_networks(space.training.members())}


def require_named(needed: Iterable[str], named: Collection[str]) -> None:
    """A model or a run may come from anyone, so a function that it names runs only if the caller names it too."""
    if unnamed := [name for name in dict.fromkeys(needed) if name not in named]:
        raise UnnamedNetworkError(unnamed)


def import_function(name: str) -> Callable[..., Any]:
    module, _, function = name.partition(":")
    try:
        return getattr(importlib.import_module(module), function)
    except Exception as error:
        raise InputError(
            f"Cannot import the network {name!r} ({first_line(error)}). Install its module or put it in the "
            "current folder; in Python, `network` also takes the function itself."
        ) from error


def arguments_digest(function: Callable[..., Any]) -> str | None:
    """Returns a digest of the values that a partial or a closure has bound, since two may differ in nothing else."""

    def as_text(value: Any) -> str:
        if isinstance(value, functools.partial):
            return as_text((value.func, value.args, *sorted(value.keywords.items())))
        if isinstance(value, tuple):
            return repr([*map(as_text, value)])
        # Anything else may change while the search runs, or have an address for a name.
        return repr(value) if isinstance(value, bool | int | float | str) else getattr(value, "__qualname__", "")

    closure = tuple(inspect.getclosurevars(function).nonlocals.values()) if inspect.isfunction(function) else ()
    bound = function if isinstance(function, functools.partial) else closure
    return hashlib.sha256(as_text(bound).encode()).hexdigest()[:16] if bound else None


def local_modules(functions: Iterable[Callable[..., Any]]) -> list[ModuleType]:
    """The functions' top-level modules, and those that they use in turn, unless they are installed."""
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    found: dict[str, ModuleType] = {}
    waiting: list[Any] = list(functions)
    while waiting:
        item = waiting.pop()
        if isinstance(item, functools.partial):
            waiting += [item.func, *item.args, *item.keywords.values()]
        package = _package_of(item)
        if package in ("", "ecoc_tune", "__main__", *found) or package not in sys.modules:
            continue
        source = source_of(sys.modules[package])
        if source and not any(source.is_relative_to(folder) for folder in installed):
            found[package] = sys.modules[package]
            modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == package]
            waiting += [value for module in modules for value in vars(module).values()]
    return list(found.values())


def _package_of(item: Any) -> str:
    """Returns the top-level package of a module, function or class, and "" for anything else."""
    if inspect.ismodule(item):
        return item.__name__.partition(".")[0]
    if inspect.isfunction(item) or inspect.isclass(item):
        return (item.__module__ or "").partition(".")[0]
    return ""


def source_of(module: ModuleType) -> Path | None:
    """A package's folder, or a module's file."""
    place = next(iter(getattr(module, "__path__", [])), None) or getattr(module, "__file__", None)
    return Path(place) if place else None
