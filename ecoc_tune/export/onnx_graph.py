"""A whole ensemble as one ONNX graph, with scaling and decoding inside."""

import json
import logging
import warnings

import torch
from torch import Tensor, nn

from ecoc_tune.data.formats import ImageFormat, encoded_shape
from ecoc_tune.ensemble.combiners import ABSTAIN, LOG_PROBABILITY_FLOOR, TIE_BREAK, VOTES
from ecoc_tune.errors import EcocTuneError, InputError, first_line
from ecoc_tune.predictor import Model

_MOST_BYTES = 2_000_000_000  # protobuf's limit for one file


class _Ensemble(nn.Module):
    columns: Tensor
    bias: Tensor

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._description = model._description
        self.trunk = model._trunk or nn.Identity()
        self.learners = nn.ModuleList(model._learners)
        self._dtype = torch.float64 if self._description.combiner in VOTES else torch.float32
        self.register_buffer("columns", torch.tensor(self._description.code))
        self.register_buffer("bias", torch.tensor(self._description.class_bias, dtype=self._dtype))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        description, x, scores = self._description, self.trunk(x), self.bias
        for learner, column, weight in zip(self.learners, self.columns, description.learner_weights, strict=True):
            evidence = learner(x).log_softmax(dim=1).clamp(min=LOG_PROBABILITY_FLOOR)
            if description.combiner in VOTES:
                chosen = evidence.argmax(dim=1, keepdim=True) == torch.arange(description.n)
                evidence = chosen.double() + TIE_BREAK * evidence.double()
            elif description.combiner != "log_likelihood":
                evidence = evidence.exp()
            scores = scores + weight * evidence.index_select(1, column)
        predicted = scores.argmax(dim=1)
        if description.combiner == "majority":
            votes = scores.float().round().topk(2, dim=1).values
            has_majority = (votes[:, 0] > len(self.learners) / 2) & (votes[:, 0] > votes[:, 1])
            predicted = torch.where(has_majority, predicted, ABSTAIN)
        return predicted, (scores / description.temperature).float().softmax(dim=1)


def onnx_bytes(model: Model) -> bytes:
    try:
        import onnxscript  # noqa: F401
    except ImportError:
        raise InputError("ONNX export needs ecoc-tune's `onnx` extra. Install it.") from None
    if sum(tensor.nbytes for tensor in model._weights.values()) > _MOST_BYTES:
        raise InputError("This ensemble is larger than the limit of 2 GB for one ONNX file. Export fewer learners.")
    input_format = model._description.input_format
    is_bytes = isinstance(input_format, ImageFormat) and input_format.dtype == "uint8"
    example = torch.zeros(2, *encoded_shape(input_format), dtype=torch.uint8 if is_bytes else torch.float32)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _Ensemble(model).cpu().eval(),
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
    program.model.metadata_props["classes"] = json.dumps(model._description.classes)
    program.model.metadata_props["input_format"] = input_format.model_dump_json()
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with paths of the exporting machine
    return program.model_proto.SerializeToString()
