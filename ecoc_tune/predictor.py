"""A trained ensemble: predicting with it, and its files. Needs no Ray or Optuna, and with an ONNX graph no torch."""

import importlib.util
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError

from ecoc_tune.data.cells import Decimal
from ecoc_tune.data.inputs import encoded_pieces
from ecoc_tune.ensemble.combiners import ABSTAIN
from ecoc_tune.errors import InputError, first_line
from ecoc_tune.spec.loading import is_user_function
from ecoc_tune.spec.yaml_text import parse_yaml
from ecoc_tune.storage.files import read_json, read_tensors, tensor_bytes, write_whole
from ecoc_tune.training.description import FORMAT_VERSION, Description
from ecoc_tune.training.orders import Functions, Weights

if TYPE_CHECKING:
    from ecoc_tune.training.ensembles import EnsembleNetwork

Networks = Callable[..., Any] | Sequence[Callable[..., Any]]

DESCRIPTION, WEIGHTS, GRAPH = "model.json", "weights.safetensors", "model.onnx"
_VALUES_IN_A_GRAPH_RUN, _MOST_ROWS_IN_A_GRAPH_RUN = 1 << 16, 1024


class Model:
    """An ensemble that takes the kind of input that it was trained on, or a path to some."""

    def __init__(
        self,
        description: Description,
        weights: Weights,
        functions: Functions,
        graph: bytes | None = None,
        device: str | None = None,
    ) -> None:
        """It runs an ONNX `graph` if it is given one, and else the `weights` under torch."""
        self._description, self._weights, self._functions, self._graph, self._device = (
            description,
            weights,
            functions,
            graph,
            device,
        )
        self.classes_ = np.array(description.classes)
        self._answer = _graph_runner(graph) if graph else self._network(device).answer

    def __repr__(self) -> str:
        return f"Model(n={self._description.n}, learners={len(self._description.code)}, classes={len(self.classes_)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._description, self._weights, self._functions, self._graph, self._device)

    def predict(self, inputs: Any, *, min_probability: float = 0.0) -> np.ndarray:
        """[m] labels from `classes_`. None where the likeliest is below `min_probability`, or `majority` abstains."""
        chosen = np.concatenate([np.zeros(0, int), *(chosen for chosen, _, _ in self._stream(inputs, min_probability))])
        labels = self.classes_[chosen]
        if min_probability or self._description.combiner == "majority":
            labels = labels.astype(object)
            labels[chosen == ABSTAIN] = None
        return labels

    def predict_proba(self, inputs: Any) -> np.ndarray:
        """[m, K] calibrated probabilities, in the order of `classes_`."""
        pieces = (probabilities for _, probabilities, _ in self._stream(inputs))
        return np.concatenate([np.zeros((0, len(self.classes_))), *pieces])

    def _stream(
        self, inputs: Any, min_probability: float = 0.0, decimal: Decimal | None = None, encoding: str | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray, list[str] | None]]:
        """Class numbers, probabilities and file names, a piece of the input at a time."""
        if not 0 <= min_probability <= 1:
            raise InputError(f"The least probability should be from 0 to 1; got {min_probability}.")
        for x, files in encoded_pieces(inputs, self._description.input_format, decimal, encoding):
            chosen, probabilities = self._answer(x)
            if min_probability:
                chosen = np.where(probabilities.max(axis=1) < min_probability, ABSTAIN, chosen)
            yield chosen, probabilities, files

    def _network(self, device: str | None) -> "EnsembleNetwork":
        from ecoc_tune.training.devices import named_device
        from ecoc_tune.training.ensembles import EnsembleNetwork

        return EnsembleNetwork(self._description, self._weights, self._functions).to(named_device(device))


def _graph_runner(graph: bytes) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    import joblib
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = joblib.cpu_count()  # its own count ignores affinity and cgroups
    try:
        session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its exceptions have no other base
        raise RuntimeError(f"onnxruntime cannot load {GRAPH}: {error}") from error

    def answer(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        step = min(max(_VALUES_IN_A_GRAPH_RUN // x[0].size, 8), _MOST_ROWS_IN_A_GRAPH_RUN)
        pieces = [session.run(None, {"inputs": x[start : start + step]}) for start in range(0, len(x), step)]
        chosen, probabilities = map(np.concatenate, zip(*pieces, strict=True)) if len(pieces) > 1 else pieces[0]
        return chosen, probabilities

    return answer


def model_files(description: Description, weights: Weights) -> dict[str, bytes]:
    return {WEIGHTS: tensor_bytes(weights), DESCRIPTION: description.model_dump_json().encode()}


def save_model(model: Model, folder: Path, graph: bytes | None) -> None:
    (folder / GRAPH).unlink(missing_ok=True)  # first, since an earlier model's graph would be run in place of this one
    for name, content in (model_files(model._description, model._weights) | ({GRAPH: graph} if graph else {})).items():
        write_whole(folder / name, content)


def read_model(path: str | os.PathLike[str], network: Networks | None, device: str | None) -> Model:
    given = Path(path).expanduser()
    folder = given / "model" if (given / "model" / DESCRIPTION).is_file() else given
    if not (folder / DESCRIPTION).is_file():
        raise InputError(f"{given} is not an exported model: it has no {DESCRIPTION}. `ecoc-tune export` makes one.")
    try:
        description = Description.model_validate(read_json(folder / DESCRIPTION, FORMAT_VERSION))
        if description.format_version == 1 and (space := folder.absolute().parent / "best.yaml").is_file():
            description.label = parse_yaml(space.read_text(encoding="utf-8"), str(space))["data"].get("label")
        if device in (None, "cpu") and (folder / GRAPH).is_file() and importlib.util.find_spec("onnxruntime"):
            return Model(description, {}, {}, (folder / GRAPH).read_bytes())
        return Model(description, read_tensors(folder / WEIGHTS), _functions(description, network), device=device)
    except (ValidationError, KeyError, RuntimeError) as error:
        raise InputError(f"{folder} is damaged, or its network has changed ({first_line(error)}).") from None


def _functions(description: Description, network: Networks | None) -> Functions:
    own = list(dict.fromkeys(recipe.network for recipe in description.recipes if is_user_function(recipe.network)))
    if not network or not own:
        return {}
    given = [network] if callable(network) else network
    if len(given) != len(own):
        raise InputError(f"This model has {len(own)} networks of your own, so `network` takes a list of them in order.")
    return dict(zip(own, given, strict=True))
