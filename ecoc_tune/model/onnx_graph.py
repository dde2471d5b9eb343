"""A whole ensemble as one ONNX graph, with scaling and decoding inside."""

import json
import logging
import warnings
from typing import Any

import numpy as np
import torch

from ecoc_tune.ensemble.combiners import VOTES
from ecoc_tune.errors import EcocTuneError, InputError, first_line
from ecoc_tune.inputs.blocks import PIXELS, TOKENS, Blocks, made_up_indices, made_up_values
from ecoc_tune.inputs.input_format import InputFormat
from ecoc_tune.learners.ensemble_network import EnsembleNetwork
from ecoc_tune.learners.families.trees import BOOSTED_TREES
from ecoc_tune.model.predictor import Predictor
from ecoc_tune.temporary import log_level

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
    inputs = rows.graph_inputs()
    try:
        with warnings.catch_warnings(action="ignore"), log_level("torch.onnx", logging.ERROR):
            program = torch.onnx.export(
                network,
                tuple(torch.tensor(x[:2]) for x in inputs.values()),
                input_names=list(inputs),
                output_names=["class_index", "probabilities"],
                dynamic_shapes=({0: torch.export.Dim("rows")},) * len(inputs),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise EcocTuneError(
            f"torch cannot export this network to ONNX ({first_line(error.__cause__ or error)})."
        ) from error
    assert program is not None
    program.model.metadata_props["classes"] = json.dumps(predictor.description.classes)
    program.model.metadata_props["input_format"] = json.dumps(_described(input_format))
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with paths of the exporting machine
    graph = program.model_proto.SerializeToString()
    _require_same_answers(Predictor(predictor.description, {}, {}, graph), network, rows)
    return graph


def _require_same_answers(with_graph: Predictor, network: EnsembleNetwork, rows: Blocks) -> None:
    """The exporter's optimiser has had faults that changed answers with no sign."""
    _, expected = network.predict(rows)
    found = np.concatenate([batch.probabilities for batch in with_graph.batches_of_encoded(rows)])
    differing = int((~(np.abs(found - expected).max(axis=1) <= _TOLERANCE)).sum())
    # Rounding may turn a near tie in a vote, or at a tree's threshold, and so change a row by much.
    is_vote = with_graph.description.members[0].combiner in VOTES
    has_trees = any(recipe.network == BOOSTED_TREES for recipe in with_graph.description.recipes)
    if differing > (1 if is_vote or has_trees else 0):
        raise EcocTuneError(
            f"The ONNX graph answers {differing} of {rows.rows} trial rows otherwise than torch does, so it was not "
            "written. Upgrade onnxscript and onnxruntime, or export without ONNX."
        )


def _described(input_format: InputFormat) -> dict[str, Any]:
    """Returns the graph's metadata about its inputs, under the names that docs/models.md gives."""
    described = input_format.model_dump(mode="json", exclude={"profile", "histograms"})
    described["encoder"] = described.pop("tokenizer")
    if images := input_format.images:
        described |= {"shape": images.shape, "dtype": images.dtype}
    return described


def _made_up_rows(input_format: InputFormat) -> Blocks:
    """Returns rows like the training rows, with empty cells, new categories and texts of many lengths."""
    rng = np.random.default_rng(0)
    images = input_format.images
    rows = _TRIAL_IMAGES if images else _TRIAL_ROWS
    blocks = Blocks()
    for block in input_format.blocks_of_slots:
        slots = input_format.slots(block)
        values = made_up_values(slots, rows, rng)
        empty_row = np.repeat([-1 if slot.levels else np.nan for slot in slots], [slot.width for slot in slots])
        blocks[block] = np.where(rng.random(values.shape) < 0.1, empty_row, values).astype(np.float32)
    if tokenizer := input_format.tokenizer:
        texts = [made_up_indices(tokenizer.vocabulary_size, rows, tokenizer.width, rng) for _ in tokenizer.columns]
        blocks[TOKENS] = np.hstack(texts)
    if images:
        pixels = rng.normal(images.mean, images.scale, (rows, *images.shape))
        blocks[PIXELS] = (pixels.clip(0, 255) if images.dtype == "uint8" else pixels).astype(images.dtype)
    return blocks
