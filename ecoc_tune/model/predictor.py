"""A trained ensemble that can predict, as the rest of the package sees it. Users get it wrapped in a `Model`."""

import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ecoc_tune.encoders.hub import Weights
from ecoc_tune.ensemble.combiners import ABSTAIN
from ecoc_tune.errors import EcocTuneError, InputError, first_line, is_out_of_memory
from ecoc_tune.inputs.blocks import TOKENS, Blocks
from ecoc_tune.inputs.sources.unlabelled import Passed, Piece, encoded_pieces
from ecoc_tune.inputs.table import ReadOptions, Table
from ecoc_tune.learners.description import Description
from ecoc_tune.learners.user_code import Functions, require_named
from ecoc_tune.model.shift import ShiftCheck
from ecoc_tune.space.loading import user_networks

if TYPE_CHECKING:
    from ecoc_tune.learners.ensemble_network import EnsembleNetwork

_PROBABILITIES_AT_ONCE = 1 << 21
_MOST_PIECES_HELD_BACK = 32
_VALUES_IN_A_GRAPH_RUN = 1 << 16
_TOKENS_IN_A_GRAPH_RUN = 2048
_FEWEST_ROWS_IN_A_GRAPH_RUN = 8
_MOST_ROWS_IN_A_GRAPH_RUN = 1024


@dataclass(frozen=True)
class Batch:
    """The predictions for one piece of the input."""

    classes: np.ndarray  # [m] class numbers, with ABSTAIN where there is none
    probabilities: np.ndarray  # [m, K]
    choices: np.ndarray  # [m] the class that each row would get if it had to be answered
    passed: Passed = field(default_factory=dict)
    filler_rows: list[int] = field(default_factory=list)  # of a file; they are no examples, and get no answer
    reasons: list[list[str]] | None = None  # for each row, where they were asked for

    def top(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns class numbers and probabilities, each [m, count], the likeliest first."""
        probabilities = self.probabilities
        if count == 1:
            likeliest = probabilities.argmax(axis=1)[:, None]
        else:
            unordered = np.sort(np.argpartition(probabilities, -count, axis=1)[:, -count:], axis=1)
            order = np.argsort(-np.take_along_axis(probabilities, unordered, axis=1), axis=1, kind="stable")
            likeliest = np.take_along_axis(unordered, order, axis=1)
        return likeliest, np.take_along_axis(probabilities, likeliest, axis=1)


class Predictor:
    def __init__(
        self,
        description: Description,
        weights: Weights,
        functions: Functions,
        graph: bytes | None = None,
        device: str | None = None,
    ) -> None:
        """It runs an ONNX `graph` if it is given one, and otherwise the `weights` under torch."""
        self.description = description
        self.weights = weights
        self.functions = functions
        self.graph = graph
        self.device = device
        self.allows_shift = False  # whether a file that is unlike the training data is answered all the same

    @cached_property
    def _engine(self) -> "OnnxEngine | EnsembleNetwork":
        return OnnxEngine(self.graph, self.description) if self.graph else self.network(self.device)

    def started(self) -> "Predictor":
        """Builds the networks now, so that a fault shows before the first prediction."""
        _ = self._engine
        return self

    def batches(
        self, inputs: Any, min_probability: float = 0.0, options: ReadOptions | None = None, keep: Sequence[str] = ()
    ) -> Iterator[Batch]:
        for piece in self.checked_pieces(inputs, options, keep):
            yield from self.batches_of_piece(piece, min_probability)

    def checked_pieces(self, inputs: Any, options: ReadOptions | None, keep: Sequence[str]) -> Iterator[Piece]:
        """Yields the encoded input, unless it is refused as unlike the training data."""
        origin = os.fspath(inputs) if isinstance(inputs, str | os.PathLike) else "The input"
        if isinstance(inputs, Table):
            origin = inputs.source.origin
        may_refuse = not self.allows_shift and not isinstance(inputs, list | tuple | Mapping)
        check = self.shift_check()
        held_back: list[Piece] = []  # while the input may yet be refused
        for piece in encoded_pieces(inputs, self.description.input_format, options, keep):
            check.add(piece.examples())
            held_back.append(piece)
            if not (may_refuse and check.unlike_rows()):
                yield from held_back
                held_back.clear()
            elif len(held_back) > _MOST_PIECES_HELD_BACK:
                break
        check.conclude(origin, may_refuse=may_refuse)
        yield from held_back

    def shift_check(self) -> ShiftCheck:
        return ShiftCheck(self.description.input_format, lambda blocks: self._engine.predict(blocks)[1])

    def batches_of_piece(self, piece: Piece, min_probability: float = 0.0) -> Iterator[Batch]:
        start = 0
        for batch in self.batches_of_encoded(piece.blocks, min_probability):
            end = start + len(batch.classes)
            filler_rows = [row - start for row in piece.filler_rows if start <= row < end]
            batch.classes[filler_rows] = ABSTAIN
            passed = {name: cells[start:end] for name, cells in piece.passed.items()}
            yield replace(batch, passed=passed, filler_rows=filler_rows)
            start = end

    def batches_of_encoded(self, blocks: Blocks, min_probability: float = 0.0) -> Iterator[Batch]:
        if not 0 <= min_probability <= 1:
            raise InputError(f"The least probability should be from 0 to 1; got {min_probability}.")
        policy = self.description.policy
        step = max(1, _PROBABILITIES_AT_ONCE // len(self.description.classes))
        for start in range(0, blocks.rows, step):
            decided, probabilities = self._engine.predict(blocks.take(slice(start, start + step)))
            choices = policy.choices(decided, probabilities)
            yield Batch(policy.answers(decided, choices, probabilities, min_probability), probabilities, choices)

    def network(self, device: str | None) -> "EnsembleNetwork":
        require_named(user_networks(self.description.recipes), self.functions)
        from ecoc_tune.learners.devices import named_device
        from ecoc_tune.learners.ensemble_network import EnsembleNetwork

        try:
            return EnsembleNetwork(self.description, self.weights, self.functions).to(named_device(device))
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise EcocTuneError(
                f"There is not enough free memory for this model ({first_line(error)}). "
                "If the GPU is full, free some of it or choose the device cpu."
            ) from None


class OnnxEngine:
    def __init__(self, graph: bytes, description: Description, threads: int | None = None) -> None:
        import joblib
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = threads or joblib.cpu_count()  # its own count ignores affinity and cgroups
        try:
            self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its exceptions have no other base
            raise RuntimeError(f"onnxruntime cannot load the graph: {error}") from error

        classes = json.loads(self._session.get_modelmeta().custom_metadata_map.get("classes", "null"))
        values_in_a_row = sum(math.prod(given.shape[1:]) for given in self._session.get_inputs())
        if classes != description.classes or values_in_a_row != description.input_format.values_in_a_row():
            raise RuntimeError("the graph has other classes or inputs than the description")

    def predict(self, blocks: Blocks) -> tuple[np.ndarray, np.ndarray]:
        values_in_a_row = sum(block[0].size for block in blocks.values())
        tokens = (blocks[TOKENS] >= 0).sum(axis=1) if TOKENS in blocks else np.zeros(blocks.rows, int)
        step = min(
            max(_VALUES_IN_A_GRAPH_RUN // values_in_a_row, _FEWEST_ROWS_IN_A_GRAPH_RUN), _MOST_ROWS_IN_A_GRAPH_RUN
        )
        # Attention takes memory for each pair of a text's tokens.
        step = min(step, max(_TOKENS_IN_A_GRAPH_RUN // int(tokens.max(initial=1)), 1))
        if blocks.rows <= step:
            classes, probabilities = self._session.run(None, blocks.graph_inputs())
            return classes, probabilities

        # The graph pads texts to the longest of their batch, so those of like length go together.
        order = np.argsort(tokens, kind="stable")
        batches = (blocks.take(order[start : start + step]) for start in range(0, blocks.rows, step))
        pieces = [self._session.run(None, batch.graph_inputs()) for batch in batches]
        classes, probabilities = (np.concatenate(outputs) for outputs in zip(*pieces, strict=True))
        original_order = np.argsort(order)
        return classes[original_order], probabilities[original_order]
