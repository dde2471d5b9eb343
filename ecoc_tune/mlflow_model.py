"""How `mlflow.pyfunc.load_model` opens a tracked model. Logged models name this module, so it must stay here."""

from typing import Any

import numpy as np

from ecoc_tune.inference.model import Model
from ecoc_tune.inference.model_files import read_model_folder


class _Pyfunc:
    def __init__(self, model: Model) -> None:
        self._model = model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> np.ndarray:
        return self._model.predict(model_input)

    def get_raw_model(self) -> Model:
        return self._model


def _load_pyfunc(data_path: str) -> _Pyfunc:
    return _Pyfunc(Model(read_model_folder(data_path, None, None)))
