"""A model as MLflow loads and serves it. Logged models name this module, so it must stay here."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ecoc_tune.errors import InputError
from ecoc_tune.inputs.input_format import InputFormat
from ecoc_tune.inputs.sources.requests import image_of_a_cell
from ecoc_tune.inputs.table import respelled
from ecoc_tune.inputs.values import as_objects
from ecoc_tune.learners.user_code import UnnamedNetworkError
from ecoc_tune.model.folder import read_model_folder
from ecoc_tune.model.model import Model
from ecoc_tune.model.predictor import Predictor

# MLflow passes a loader nothing but what the model's own files say, so the caller names a network here.
_NETWORK_VARIABLE = "ECOC_TUNE_NETWORK"


class _Pyfunc:
    def __init__(self, predictor: Predictor) -> None:
        predictor.allows_shift = True  # MLflow turns a request into a frame
        self._model = Model(predictor)
        self._format = predictor.description.input_format

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> np.ndarray:
        if not self._format.is_bare:
            rows = _rows_of(model_input, self._format)
            if images := self._format.images:  # they may come from a request, so none is taken as a path
                rows = pd.DataFrame([rows] if isinstance(rows, dict) else rows)
                rows = rows.rename(columns=dict(zip(rows, respelled(list(map(str, rows)), [images.name]), strict=True)))
                rows[images.name] = as_objects([image_of_a_cell(cell, images.name) for cell in rows[images.name]])
            return self._model.predict(rows)
        images = self._format.images
        is_bytes = getattr(model_input, "dtype", None) == np.uint8
        if images and is_bytes and model_input.max(initial=0) <= 1 < max(images.mean):
            raise InputError("This model takes pixels from 0 to 255, and MLflow has cut those from 0 to 1 down to 0.")
        return self._model.predict(model_input)

    def get_raw_model(self) -> Model:
        return self._model


def _rows_of(given: Any, input_format: InputFormat) -> Any:
    """MLflow's server turns `instances` and `inputs` into columns. It may then wrap those as the cells of one row."""
    if isinstance(given, pd.DataFrame) and len(given) == 1:
        cells = given.iloc[0].to_dict()
    elif isinstance(given, Mapping):
        cells = dict(given)
    elif isinstance(given, list) and all(isinstance(row, Mapping) for row in given):
        return [{name: _plain(cell) for name, cell in row.items()} for row in given]
    else:
        return _plain(given) if np.ndim(given) == 1 else given

    cells = {name: _plain(cell) for name, cell in cells.items()}
    single_valued = [column.name for column in input_format.columns if not column.takes_lists]
    if any(isinstance(cells.get(name), list) for name in single_valued):
        return pd.DataFrame(cells)
    return given if isinstance(given, pd.DataFrame) else cells


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _load_pyfunc(data_path: str) -> _Pyfunc:
    try:
        return _Pyfunc(read_model_folder(data_path, os.environ.get(_NETWORK_VARIABLE, "").split(), None))
    except UnnamedNetworkError as error:
        raise InputError(f"{error} Under MLflow, set {_NETWORK_VARIABLE}={' '.join(error.names)!r}.") from None
