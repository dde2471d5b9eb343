"""A whole ensemble as one ONNX graph, with scaling and decoding inside."""

import json
import logging
import warnings

import numpy as np
import torch

from ecoc_tune.data.formats import ImageFormat, InputFormat
from ecoc_tune.errors import EcocTuneError, InputError, first_line
from ecoc_tune.inference.predictor import Predictor
from ecoc_tune.settings import log_level
from ecoc_tune.training.ensembles import EnsembleNetwork

_MOST_BYTES = 2_000_000_000  # protobuf's limit for one file
_TRIAL_ROWS = 64
_TRIAL_IMAGES = 16
_TOLERANCE = 5e-3  # of a probability


def onnx_bytes(predictor: Predictor) -> bytes:
    try:
        import onnxruntime  # noqa: F401
        import onnxscript  # noqa: F401
    except ImportError:
        raise InputError("ONNX export needs ecoc-tune's `onnx` extra. Install it.") from None
    network = predictor.network("cpu")
    # Counted as loaded: term vectors are stored in 16 bits, but take 32 in the graph.
    if sum(tensor.nbytes for tensor in [*network.parameters(), *network.buffers()]) > _MOST_BYTES:
        raise InputError("This ensemble is larger than the limit of 2 GB for one ONNX file. Export fewer learners.")
    input_format = predictor.description.input_format
    rows = _made_up_rows(input_format)
    try:
        with warnings.catch_warnings(action="ignore"), log_level("torch.onnx", logging.ERROR):
            program = torch.onnx.export(
                network,
                (torch.tensor(rows[:2]),),
                input_names=["inputs"],
                output_names=["class_index", "probabilities"],
                dynamic_shapes=({0: torch.export.Dim("rows")},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise EcocTuneError(
            f"torch cannot export this network to ONNX ({first_line(error.__cause__ or error)})."
        ) from error
    assert program is not None
    program.model.metadata_props["classes"] = json.dumps(predictor.description.classes)
    program.model.metadata_props["input_format"] = input_format.model_dump_json()
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with paths of the exporting machine
    graph = program.model_proto.SerializeToString()
    _require_same_answers(Predictor(predictor.description, {}, {}, graph), network, rows)
    return graph


def _require_same_answers(with_graph: Predictor, network: EnsembleNetwork, rows: np.ndarray) -> None:
    """The exporter's optimiser has had faults that changed answers with no sign."""
    _, expected = network.predict(rows)
    found = np.concatenate([batch.probabilities for batch in with_graph.batches_of_encoded(rows)])
    differing = int((~(np.abs(found - expected).max(axis=1) <= _TOLERANCE)).sum())
    # Under a vote, rounding may turn one learner's near tie, and so change a row by much.
    is_vote = with_graph.description.combiner in ("vote", "majority", "weighted_vote")
    if differing > (1 if is_vote else 0):
        raise EcocTuneError(
            f"The ONNX graph answers {differing} of {len(rows)} trial rows otherwise than torch does, so it was not "
            "written. Upgrade onnxscript and onnxruntime, or export without ONNX."
        )


def _made_up_rows(input_format: InputFormat) -> np.ndarray:
    """Returns encoded rows like the training rows, with empty cells, new categories and texts of many lengths."""
    rng = np.random.default_rng(0)
    if isinstance(input_format, ImageFormat):
        pixels = rng.normal(input_format.mean, input_format.scale, (_TRIAL_IMAGES, *input_format.shape))
        return (pixels.clip(0, 255) if input_format.dtype == "uint8" else pixels).astype(input_format.dtype)

    def indices(levels: int, width: int) -> np.ndarray:
        is_filled = np.arange(width) < rng.integers(width + 1, size=(_TRIAL_ROWS, 1))
        return np.where(is_filled, rng.integers(levels, size=is_filled.shape), -1)

    columns = []
    for slot in input_format.slots():
        if slot.levels:
            columns.append(indices(slot.levels, slot.width))
        else:
            numbers = rng.normal(slot.mean, slot.scale, (_TRIAL_ROWS, 1))
            is_empty = (rng.random(numbers.shape) < 0.1) & (input_format.kind == "table")
            columns.append(np.where(is_empty, np.nan, numbers))
    if encoder := getattr(input_format, "encoder", None):
        columns += [indices(encoder.config["vocab_size"], encoder.width) for _ in encoder.columns]
    return np.hstack(columns).astype(np.float32)
