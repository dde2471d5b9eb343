"""A whole ensemble as one ONNX graph, with scaling and decoding inside."""

import json
import logging
import warnings

import torch

from ecoc_tune.data.formats import ImageFormat, encoded_shape
from ecoc_tune.errors import EcocTuneError, InputError, first_line
from ecoc_tune.inference.predictor import Predictor
from ecoc_tune.settings import log_level

_MOST_BYTES = 2_000_000_000  # protobuf's limit for one file


def onnx_bytes(predictor: Predictor) -> bytes:
    try:
        import onnxscript  # noqa: F401
    except ImportError:
        raise InputError("ONNX export needs ecoc-tune's `onnx` extra. Install it.") from None
    network = predictor.network("cpu")
    # Counted as loaded: term vectors are stored in 16 bits, but take 32 in the graph.
    if sum(tensor.nbytes for tensor in [*network.parameters(), *network.buffers()]) > _MOST_BYTES:
        raise InputError("This ensemble is larger than the limit of 2 GB for one ONNX file. Export fewer learners.")
    input_format = predictor.description.input_format
    is_bytes = isinstance(input_format, ImageFormat) and input_format.dtype == "uint8"
    example = torch.zeros(2, *encoded_shape(input_format), dtype=torch.uint8 if is_bytes else torch.float32)
    try:
        with warnings.catch_warnings(action="ignore"), log_level("torch.onnx", logging.ERROR):
            program = torch.onnx.export(
                network,
                (example,),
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
    return program.model_proto.SerializeToString()
