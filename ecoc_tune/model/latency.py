"""How long a model takes for one raw row, in the form that users will serve."""

import importlib.util
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from ecoc_tune.errors import EcocTuneError
from ecoc_tune.inputs.sources.unlabelled import encoded_pieces
from ecoc_tune.model.onnx_graph import onnx_bytes
from ecoc_tune.model.predictor import OnnxEngine, Predictor

_FEWEST_TIMINGS = 5
_TIMED_SECONDS = 0.1


def seconds_for_a_row(predictor: Predictor, row: Any) -> float:
    """Returns the median on one core. It times the ONNX graph, or torch where no graph can be made."""
    description = predictor.description
    predict: Callable[[Any], Any] = predictor.network("cpu").predict
    if importlib.util.find_spec("onnxruntime") and importlib.util.find_spec("onnxscript"):
        with suppress(EcocTuneError):
            predict = OnnxEngine(onnx_bytes(predictor), description, threads=1).predict

    timings: list[float] = []
    threads_before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        while len(timings) < _FEWEST_TIMINGS or sum(timings) < _TIMED_SECONDS:
            began = time.thread_time()  # not the clock, since Ray or trials may be using the cores too
            predict(next(encoded_pieces(row, description.input_format)).blocks)
            timings.append(time.thread_time() - began)
    finally:
        torch.set_num_threads(threads_before)
    return statistics.median(timings)
