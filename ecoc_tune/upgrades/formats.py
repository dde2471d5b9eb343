"""Brings what earlier releases stored up to today's format, as it is read.

The functions take and return plain JSON values. Nothing is rewritten on disk.
"""

import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ecoc_tune.encoders.image import image_features
from ecoc_tune.encoders.text import TEXT_FEATURES
from ecoc_tune.ensemble.pools import Failed, Learner
from ecoc_tune.errors import InputError
from ecoc_tune.files import Json
from ecoc_tune.space.yaml_text import parse_yaml
from ecoc_tune.upgrades.columns import input_format_as_format_3, input_format_as_format_4

Steps = dict[int, Callable[[Json], Json]]  # by the format that each gives

_FORMAT_1_FILE_NAME = re.compile(r"(\d+)-(\w+\.outputs\.safetensors)")


def upgraded_manifest(stored: Json, results: Callable[[], Json]) -> Json:
    """`results` gives the results that were stored beside the manifest."""
    steps: Steps = {
        2: _as_format_2,
        3: _manifest_as_format_3,
        4: functools.partial(_manifest_as_format_4, results=results),
        5: _manifest_as_format_5,
    }
    return _through(steps, stored)


def upgraded_description(stored: Json, model_folder: Path | None) -> Json:
    steps: Steps = {
        2: functools.partial(_description_as_format_2, model_folder=model_folder),
        3: _as_format_3,
        4: _description_as_format_4,
        5: _description_as_format_5,
    }
    return _through(steps, stored)


def second_graph_of(export: Path) -> Path:
    """Returns where exports of formats 1 to 3 had a copy of their ONNX graph."""
    return export / "model.onnx"


def upgraded_file_name(name: str, rotation: Sequence[str]) -> str:
    """Format 1 named neither the recipe nor the fold of a banked learner. Its recipes took turns, in one fold."""
    parts = _FORMAT_1_FILE_NAME.fullmatch(name)
    if parts is None or not rotation:
        return name
    index, ending = parts.groups()
    return f"{index}-{rotation[int(index) % len(rotation)]}-fold0-{ending}"


def failures_outside_the_bank(
    format_version: int, failed: Sequence[Any], rotation: Sequence[str]
) -> dict[Learner, Failed]:
    """Format 1 kept failed learners in the ledger alone."""
    failures = {}
    for failure in failed if format_version == 1 else []:
        learner = Learner(failure.pool, failure.learner, rotation[failure.learner % len(rotation)], 0)
        failures[learner] = Failed(failure.reason, failure.diverged)
    return failures


def has_spare_copies(format_version: int) -> bool:
    return format_version > 1


def knew_images_by_name(stored_manifest: Json) -> bool:
    """Format 3 knew an image in a shard by its file's name and size."""
    return stored_manifest["format_version"] == 3 and stored_manifest.get("is_sharded", False)


def _through(steps: Steps, stored: Json) -> Json:
    """Each step makes its format from the one before. `format_version` keeps saying what was stored."""
    upgraded = stored
    for format_version, step in steps.items():
        if stored["format_version"] < format_version:
            upgraded = step(upgraded)
    return upgraded


def _as_format_2(stored: Json) -> Json:
    """Format 1 nested each recipe in a blueprint."""
    return stored | {"recipes": [blueprint["recipe"] | blueprint for blueprint in stored["blueprints"]]}


def _description_as_format_2(stored: Json, model_folder: Path | None) -> Json:
    """In format 1, only the export's search space named the label."""
    description = _as_format_2(stored)
    if model_folder and (space_file := model_folder.absolute().parent / "best.yaml").is_file():
        description["label"] = parse_yaml(space_file.read_text(encoding="utf-8"), str(space_file))["data"].get("label")
    return description


def _as_format_3(stored: Json) -> Json:
    return stored | {"input_format": input_format_as_format_3(stored["input_format"])}


def _manifest_as_format_3(stored: Json) -> Json:
    return _as_format_3(stored) | {"fits_class_biases": not stored.get("chooses_as_format_1", True)}


def _manifest_as_format_4(stored: Json, results: Callable[[], Json]) -> Json:
    manifest = _as_format_4(stored)
    manifest["default_network"] = "small_cnn" if stored["input_format"]["kind"] == "image" else "mlp"
    manifest["encoder_bytes"] = {_name_of(encoder): stored.get("shared_bytes", 0) for encoder in manifest["encoders"]}
    manifest["grouped_by"] = list(filter(None, [stored["given"]["data"].get("group")]))
    for key in ("given", "resolved"):
        manifest[key] = stored[key] | {"data": _upgraded_data_keys(stored[key]["data"])}

    # A run that fitted no class biases also picked the smallest candidate within a tenth of a standard error.
    if not stored.get("fits_class_biases", True):
        manifest["resolved"]["class_biases"] = False
        if manifest["resolved"].get("tolerance") is None:
            manifest["resolved"]["tolerance"] = 0.1 * _standard_error_of_the_best(results)
    return manifest


def _description_as_format_4(stored: Json) -> Json:
    description = _as_format_4(stored)
    for encoder in description["encoders"]:
        encoder |= {key: stored["feature_format"][key] for key in ("mean", "scale")}
    return description


def _manifest_as_format_5(stored: Json) -> Json:
    """Format 4 read neither a column of parts nor the names of Parquet files, and made no mix."""
    spaces = {key: stored[key] | {"data": stored[key]["data"] | {"split": "none"}} for key in ("given", "resolved")}
    spaces["resolved"]["mix"] = False
    portfolio = stored.get("portfolio", {})
    return stored | spaces | {"portfolio": {name: _entry_of(name, portfolio) for name in portfolio}}


def _entry_of(name: str, portfolio: Json) -> Json:
    """Format 4 told by the endings of their names which recipe comes after which."""
    entry = {"keys": portfolio[name]}
    if f"{name}_pilot" in portfolio:
        return entry | {"follows": f"{name}_pilot", "expected_loss": 0.5}
    return entry | {"follows": name.removesuffix("_flipped")} if name.endswith("_flipped") else entry


def _description_as_format_5(stored: Json) -> Json:
    """Before format 5, a model was one ensemble."""
    of_member = ("n", "code", "combiner", "learner_weights", "class_bias", "temperature", "recipes")
    others = {key: value for key, value in stored.items() if key not in of_member}
    return others | {"members": [{key: stored[key] for key in of_member}]}


def _as_format_4(stored: Json) -> Json:
    upgraded: Json = stored | {"input_format": input_format_as_format_4(stored["input_format"])}
    upgraded["encoders"] = []
    if encoder := stored["input_format"].get("encoder"):
        config = encoder["config"]
        size = next(config[key] for key in ("hidden_size", "dim", "n_embd", "d_model") if key in config)
        name = stored["given"]["data"]["encoder"] if "given" in stored else ""
        described = {"embedding_size": size, "columns": len(encoder["columns"]), "pooling": encoder["pooling"]}
        upgraded["encoders"].append({"kind": "text", "network": name, "config": config} | described)
    elif upgraded["recipes"][0].get("freeze"):
        upgraded["encoders"].append(upgraded["recipes"][0] | {"kind": "image"})
    return upgraded


def _name_of(encoder: Json) -> str:
    return TEXT_FEATURES if encoder["kind"] == "text" else image_features(encoder["weights_digest"])


def _upgraded_data_keys(stored: Json) -> Json:
    keys = dict(stored)
    keys["columns"] = dict.fromkeys(keys.pop("categorical", []), "category") | keys.get("columns", {})
    return keys | {"exact_labels": True}


def _standard_error_of_the_best(read_results: Callable[[], Json]) -> float:
    try:
        results = read_results()
    except (InputError, FileNotFoundError):
        return 0.0
    if not results["candidates"]:
        return 0.0
    score = results["score"]
    best_of = min if score == "log_loss" else max
    best = best_of(results["candidates"], key=lambda candidate: candidate.get("smoothed_score") or candidate[score])
    return max(best["standard_error"], 1 / results["rows"]["validation"])
