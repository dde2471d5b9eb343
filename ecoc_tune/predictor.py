"""Pickles of format 2 name `ecoc_tune.predictor.Model`, so this module has to stay. Nothing else uses it."""

from typing import Any

from ecoc_tune.inference import model
from ecoc_tune.inference.predictor import Predictor
from ecoc_tune.storage.upgrades import from_old_pickle, upgraded_description
from ecoc_tune.training.description import Description
from ecoc_tune.training.tasks import Functions, Weights


def Model(pickled: Any, weights: Weights, functions: Functions, graph: bytes | None, device: str | None) -> model.Model:
    description = Description.model_validate(upgraded_description(from_old_pickle(pickled), None))
    return model.Model(Predictor(description, weights, functions, graph, device))
