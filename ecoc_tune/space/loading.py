"""From a file, a name or a dict to a checked search space."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

from pydantic import ValidationError

from ecoc_tune.errors import InputError, nearest_hint
from ecoc_tune.space.fields import Section
from ecoc_tune.space.keys import Budget, Data, GridKeys, Limit, MemberKeys, Range, Resources, SearchSpace
from ecoc_tune.space.training import RecipeKeys, Training
from ecoc_tune.space.yaml_text import MAX_CHARACTERS, parse_yaml

SpaceLike = str | os.PathLike[str] | Mapping[str, Any]

DATA_SET_NAMES = ("digits", "mnist", "fashion_mnist", "svhn", "cifar10", "cifar100", "flowers102")
_DATA_FILE = re.compile(r"\.(csv|tsv|jsonl|ndjson|parquet|arrow|npz|zip|gz|bz2|zst|lz4|xls[xm]?|ods)$", re.I)
_DATA_OR_SPACE = re.compile(r"\.(json|txt|train|valid|test)$", re.I)
_PATH_KEYS = ("source", "test", "validation", "download_folder", "encoder", "network", "weights")
_SECTIONS: dict[str, type[Section]] = {
    "data": Data,
    "training": Training,
    "network": RecipeKeys,
    "space": GridKeys,
    "members": MemberKeys,
    "n": Range,
    "learners": Range,
    "budget": Budget,
    "limit": Limit,
    "resources": Resources,
}


def shipped_spaces() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # The folder is inside the package in a wheel, and beside it in a checkout.
    files = [*package.glob("search_spaces/*.yaml")] or [*package.parent.glob("search_spaces/*.yaml")]
    return {file.stem: file for file in sorted(files)}


def load_space(space: SpaceLike, overrides: Sequence[str] = (), label: str | None = None) -> SearchSpace:
    """Returns the space with `KEY=VALUE` overrides applied and absolute paths. Data stand for their default space."""
    here = Path.cwd()
    origin = "the search space"
    folder = here
    if isinstance(space, Mapping):
        given = dict(space)
    elif _is_data(os.fspath(space)):
        given = {"data": {"source": os.fspath(space)}}
    else:
        origin = os.fspath(space)
        given, folder = _read_file(origin)
    given = _anchor_paths(given, folder)
    if label is not None:
        overrides = [f"data.label={json.dumps(label, ensure_ascii=False)}", *overrides]
    for override in overrides:
        given = _anchor_paths(_with_override(given, override), here)
    try:
        checked = SearchSpace.model_validate(given)
    except ValidationError as error:
        first = min(error.errors(), key=lambda found: found["type"] == "missing")  # a typo explains a gap
        raise InputError(f"{origin}: {_explain(first)}") from None
    _refuse_keys_that_clash(checked, origin)
    if user_networks(checked.recipe_keys()):
        sys.path.extend(str(place) for place in (folder, here) if str(place) not in sys.path)
    return checked


def _refuse_keys_that_clash(space: SearchSpace, origin: str) -> None:
    if space.members:
        training = space.training
        names_a_recipe = not isinstance(training, Training) or training.network or training.options
        if names_a_recipe or space.grid.n or space.grid.learners or space.mix is False:
            raise InputError(
                f"{origin}: members pins each network, N and L. So leave out training.network, training.options, "
                "ranges, space.n, space.learners and mix: false, or else leave out members."
            )
    if space.makes_a_mix and (keys := space.keys_of_a_study()):
        raise InputError(f"{origin}: {keys[0]} is for a study of N and L, and not for a mix. Leave one of the two out.")


def flattened(keys: Mapping[str, object], prefix: str = "") -> dict[str, str]:
    """Returns each value as text, under a name such as `training.epochs`."""
    flat: dict[str, str] = {}
    for key, value in keys.items():
        if isinstance(value, dict) and key not in ("relabel", "columns"):  # the keys of these two are users' text
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = str(value)
    return flat


def is_remote(location: str) -> bool:
    return location.startswith("s3://")


def is_user_function(network: str | None) -> bool:
    return network is not None and ":" in network and not os.path.isabs(network)


def user_networks(recipes: Iterable[Any]) -> list[str]:
    """Returns the names of the user's own networks among recipes or their keys, in order."""
    return list(dict.fromkeys(str(recipe.network) for recipe in recipes if is_user_function(recipe.network)))


def data_set_name(source: str) -> str | None:
    """Returns the data set that `source` names, however it is spelled: `CIFAR-10` is `cifar10`."""
    letters = source.lower().replace("-", "").replace("_", "")
    return next((name for name in DATA_SET_NAMES if name.replace("_", "") == letters), None)


def _is_data(name: str) -> bool:
    """A shipped space goes before a folder of its name."""
    path = Path(name).expanduser()
    if (path.is_dir() and name not in shipped_spaces()) or is_remote(name) or _DATA_FILE.search(name):
        return True
    return bool(_DATA_OR_SPACE.search(name)) and not (path.is_file() and _begins_as_a_space(path))


def _begins_as_a_space(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [line for line in file.read(MAX_CHARACTERS).splitlines() if not line.lstrip().startswith(("#", "---"))]
    first_key = re.match(r"""[\s{]*["']?(\w+)["']?\s*:""", "\n".join(lines))
    return first_key is not None and first_key[1] in SearchSpace.key_names()


def _read_file(name: str) -> tuple[dict[str, Any], Path]:
    """Returns the file's keys, and the folder that its paths are relative to."""
    path = Path(name).expanduser()
    folder = path.absolute().parent
    if not path.is_file():
        shipped = shipped_spaces()
        if name not in shipped:
            hint = nearest_hint(path.stem, shipped)
            raise InputError(f"{name!r} is neither a file nor a folder, nor the name of a shipped search space. {hint}")
        path = shipped[name]
        folder = Path.cwd()
    advice = "A search space is a YAML file of keys, with data.source naming the data."
    try:
        with path.open(encoding="utf-8-sig") as file:
            given = parse_yaml(file.read(MAX_CHARACTERS + 1), name)
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text. {advice}") from None
    if not isinstance(given, dict):
        raise InputError(f"{name} holds no keys. {advice}")
    return given, folder


def _with_override(given: dict[str, Any], override: str) -> dict[str, Any]:
    path, equals, text = override.partition("=")
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, as in --set training.epochs=5; got {override!r}.")
    keys = path.strip().split(".")
    if keys[:2] == ["data", "relabel"] and len(keys) > 2:  # a class's name may hold full stops, or look like a number
        return with_value(given, ["data", "relabel", ".".join(keys[2:])], None if text == "null" else text)
    value = text if text == "," else parse_yaml(text, f"--set {path}", path.strip())
    return with_value(given, keys, value)


def with_value(given: dict[str, Any], keys: list[str], value: Any) -> dict[str, Any]:
    """Returns a copy of the space with the value at this path of keys."""

    def replaced(section: object, keys: list[str]) -> Any:
        if not keys:
            return value
        kept = dict(section) if isinstance(section, Mapping) else {}
        if keys in (["epochs"], ["steps"]):  # either one replaces the file's length of training
            kept = {key: old for key, old in kept.items() if key not in ("epochs", "steps")}
        return kept | {keys[0]: replaced(kept.get(keys[0]), keys[1:])}

    return replaced(given, keys)


def _anchor_paths(given: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    def anchored(key: str, value: Any) -> Any:
        if isinstance(value, Mapping) and key != "options" and isinstance(value.get("choices"), list):
            return {**value, "choices": [anchored(key, item) for item in value["choices"]]}
        if isinstance(value, Mapping) and key in ("data", "training", "network", "members"):
            return {name: anchored(name, item) for name, item in value.items()}
        if isinstance(value, list) and key in ("network", "encoder", "members"):
            return [anchored(key, item) for item in value]
        if not isinstance(value, str | os.PathLike) or not (text := os.fspath(value)):
            return value
        # `~` is left for the machine that reads the file, which for a job is the cluster's head.
        if is_remote(text) or text.startswith("~") or (key, text) in (("encoder", "auto"), ("encoder", "none")):
            return text
        path = os.path.abspath(folder / text)
        if key in ("network", "encoder"):
            return path if os.path.isfile(os.path.join(path, "config.json")) else text
        if key == "source" and not os.path.exists(path) and (name := data_set_name(text)):
            return name
        is_path = key in ("source", "test", "validation", "weights", "download_folder")
        return path if is_path and not text.replace(".", "", 1).isdigit() else text

    return {key: anchored(key, value) for key, value in given.items()}


def _explain(error: Mapping[str, Any]) -> str:
    keys = [key for key in error["loc"] if isinstance(key, str) and not key.startswith("<")]
    path = ".".join(keys)
    if path == "data.categorical":
        return "data.categorical is gone. Write data.columns: {NAME: category} in its place."
    if error["type"] == "extra_forbidden":
        section = _SECTIONS[keys[-2]] if len(keys) > 1 else SearchSpace
        homes = [name for name in SearchSpace.key_names() if keys[-1] in _keys_of(name)]
        if homes or keys[-1] in SearchSpace.key_names():
            return f"unknown key {path}. Did you mean {'.'.join([*homes[:1], keys[-1]])!r}?"
        return f"unknown key {path}. {nearest_hint(keys[-1], section.key_names())}"
    if error["type"] == "missing":
        return f"{path} is required."
    rule = error["msg"].removeprefix("Value error, ").removeprefix("Input ").removeprefix("List ")
    if error["type"] == "model_type":
        rule = "should be a mapping of keys"
    if rule.startswith("has at "):  # a range, at a path of its own
        return f"{path}.{rule.removeprefix('has at ')}."
    return f"{path} {rule}; got {repr(error['input'])[:100]}."


def _keys_of(section: str) -> list[str]:
    return _SECTIONS[section].key_names() if section in _SECTIONS else []


def with_paths_changed(keys: Mapping[str, Any], change: Callable[[str, str], str]) -> dict[str, Any]:
    """Returns a search space's keys, with `change(key, path)` in place of each local path."""

    def changed(key: str, value: Any) -> Any:
        if isinstance(value, Mapping) and key not in ("options", "columns", "relabel"):
            return {name: changed(key if name == "choices" else name, item) for name, item in value.items()}
        if isinstance(value, list):
            return [changed(key, item) for item in value]
        is_path = key in _PATH_KEYS and isinstance(value, str) and os.path.isabs(os.path.expanduser(value))
        return change(key, value) if is_path else value

    return {key: changed(key, value) for key, value in keys.items()}


def with_names_for_paths(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a search space's keys with nothing that shows where its files lie on this machine."""
    names = short_names(keys)
    return with_paths_changed(keys, lambda _, path: names[path])


def short_names(keys: Mapping[str, Any]) -> dict[str, str]:
    """Returns a relative name for each local path, with as many of its folders as tell it from the others."""
    paths = {path: PurePath(path).parts for path in _local_paths(keys)}

    def short_name(parts: tuple[str, ...]) -> str:
        others = set(paths.values()) - {parts}
        length = 1
        while any(other[-length:] == parts[-length:] for other in others):
            length += 1
        return "/".join([".", *parts[1:][-length:]])

    return {path: short_name(parts) for path, parts in paths.items()}


def local_inputs(space: SearchSpace) -> list[Path]:
    """Returns the files and folders of this machine that a search space names."""
    return [Path(path).expanduser() for path in _local_paths(space.model_dump(mode="json"))]


def _local_paths(keys: Mapping[str, Any]) -> list[str]:
    paths = []

    def noted(key: str, path: str) -> str:
        paths.append(path)
        return path

    with_paths_changed(keys, noted)
    return paths
