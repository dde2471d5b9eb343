"""Pickles of format 2 name the classes of modules that are gone. Here those names stand for plain values.

It is imported with the package, so it needs nothing but the standard library.
"""

import importlib
import importlib.abc
import importlib.machinery
import json
import sys
from types import ModuleType
from typing import Any

_OLD_PACKAGES = ("api", "data", "predictor", "spec", "storage", "training")


class _OldObject:
    """It stands for an object of any old class, and keeps what was pickled of it."""

    state: Any

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def fields(self) -> Any:
        if "__pydantic_fields_set__" not in self.state:
            return self.state
        fields = self.state["__dict__"]
        if fields.keys() == {"root"}:
            return fields["root"]
        if self.__module__ == "ecoc_tune.storage.results":  # a figure that was not measured is left out
            return {name: fields[name] for name in self.state["__pydantic_fields_set__"]} | _containers_in(fields)
        return {"space" if name == "grid" else name: value for name, value in fields.items()}


class _OldModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        package, _, rest = name.partition(".")
        if package != "ecoc_tune" or rest.partition(".")[0] not in _OLD_PACKAGES:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = lambda name: _stand_in(module.__name__, name)


def find_old_modules() -> None:
    sys.meta_path.append(_OldModules())


def upgraded_run_state(state: dict[str, Any]) -> dict[str, Any]:
    if "_manifest" not in state:
        return state
    upgraded = {name.lstrip("_"): _plain(value) for name, value in state.items()}
    return upgraded | {"folder": upgraded["folder"]["path"]}


def _stand_in(module: str, name: str) -> Any:
    if not name[0].isupper():
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    if name in ("EcocTuneClassifier", "Run"):
        return getattr(importlib.import_module("ecoc_tune"), name)
    return _model if name == "Model" else type(name, (_OldObject,), {"__module__": module})


def _model(description: _OldObject, weights: Any, functions: dict[str, Any], graph: bytes | None, device: Any) -> Any:
    import safetensors.numpy

    described = _plain(description)
    files = {"model.json": json.dumps(described).encode(), "model.onnx": graph}
    if weights:
        files["weights.safetensors"] = safetensors.numpy.save(weights)
    names = dict.fromkeys(
        recipe["network"]
        for recipe in described.get("recipes") or [blueprint["recipe"] for blueprint in described["blueprints"]]
    )
    networks = [functions.get(name) for name in names if ":" in name]
    present = {name: content for name, content in files.items() if content}
    return importlib.import_module("ecoc_tune").load_model(present, network=networks, device=device)


def _plain(value: Any) -> Any:
    if isinstance(value, _OldObject):
        return _plain(value.fields())
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value


def _containers_in(fields: dict[str, Any]) -> dict[str, Any]:
    """These may have been filled after the object was made."""
    return {name: value for name, value in fields.items() if value and isinstance(value, list | dict)}
