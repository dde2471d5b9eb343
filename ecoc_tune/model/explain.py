"""Why a row got its answer: the columns and words without which it would lose most. This uses the model alone."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ecoc_tune.ensemble.policy import probability_of
from ecoc_tune.errors import InputError
from ecoc_tune.inputs.blocks import PIXELS, TOKENS, VALUES, Blocks, made_up_values
from ecoc_tune.inputs.columns.text import Text
from ecoc_tune.inputs.sources.unlabelled import Piece
from ecoc_tune.inputs.table import Cells, ReadOptions
from ecoc_tune.model.predictor import Batch, Predictor

_MOST_REASONS = 3
_LEAST_EFFECT = 0.1  # on the log-odds of the answer
_LEAST_SHARE_OF_THE_LARGEST_EFFECT = 0.25
_USUAL_VALUES_TRIED = 8
_MOST_WORDS_TRIED = 100  # of each text
_WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|\w+(?:['\u2019]\w+)?")  # scripts without spaces go by character


def explained_batches(
    predictor: Predictor,
    inputs: Any,
    min_probability: float = 0.0,
    options: ReadOptions | None = None,
    keep: Sequence[str] = (),
) -> Iterator[Batch]:
    """Yields the usual batches, with their `reasons`."""
    input_format = predictor.description.input_format
    if input_format.images and len(input_format.names) == 1:
        raise InputError("An explanation names columns or words, and this model reads only images.")
    for piece in predictor.checked_pieces(inputs, options, keep):
        explainer = _Explainer(predictor, piece)
        start = 0
        for batch in predictor.batches_of_piece(piece, min_probability):
            rows = np.arange(start, start + len(batch.classes))
            yield dataclasses.replace(batch, reasons=explainer.reasons(rows, batch))
            start += len(rows)


class _Explainer:
    def __init__(self, predictor: Predictor, piece: Piece) -> None:
        assert piece.table is not None
        self._predictor = predictor
        self._format = predictor.description.input_format
        self._blocks = piece.blocks
        self._texts = {column.name: column for column in self._format.columns if isinstance(column, Text)}
        self._table = self._format.matched(piece.table) if self._texts else piece.table
        # The same made-up rows stand in for every row, so a row's reasons do not depend on its neighbours.
        slots = self._format.slots()
        tries = 2 if predictor.description.encoders else _USUAL_VALUES_TRIED  # an encoder makes each try slow
        self._usual = made_up_values(slots, tries, np.random.default_rng(0)) if slots else np.zeros((0, 0))

    def reasons(self, rows: np.ndarray, batch: Batch) -> list[list[str]]:
        log_odds = _log_odds(batch.probabilities, batch.choices)
        effects: list[dict[str, float]] = [{} for _ in rows]
        for name, places in self._format.places_to_shuffle().items():
            if name not in self._texts:
                without = self._log_odds_without_column(rows, batch.choices, places)
                for own, effect in zip(effects, (log_odds - without).tolist(), strict=True):
                    own[name] = effect
        for column in self._texts.values():
            prefix = f"{column.name}: " if len(self._format.names) > 1 else ""
            texts = self._table[rows].cells(column.name).texts
            for index, text in enumerate(texts):
                for word, without_it in self._log_odds_without_words(
                    rows[index], batch.choices[index], column, text
                ).items():
                    effects[index][prefix + word] = log_odds[index] - without_it
        return [[] if index in batch.filler_rows else _largest(own) for index, own in enumerate(effects)]

    def _log_odds_without_column(
        self, rows: np.ndarray, answers: np.ndarray, places: list[tuple[str, slice]]
    ) -> np.ndarray:
        tries = []
        for usual in self._usual:
            blocks = self._blocks.take(rows)
            for block, positions in places:
                if block == VALUES:
                    blocks[VALUES][:, positions] = usual[positions]
                elif block == PIXELS and self._format.images:
                    blocks[PIXELS][:] = self._format.images.mean
            tries.append(self._log_odds_of(blocks, answers))
        return np.mean(tries, axis=0)

    def _log_odds_without_words(self, row: int, answer: int, column: Text, text: str) -> dict[str, float]:
        text = column.readable(text)[: column.most_characters]
        words = list({word.casefold(): word for word in _WORD.findall(text)}.values())[:_MOST_WORDS_TRIED]
        if not words:
            return {}
        rows = np.full(len(words), row)
        shortened = pa.array([_without(word, text) for word in words])
        cells = Cells(column.name, shortened, self._table.rows[rows], self._table)

        blocks = self._blocks.take(rows)
        positions = next(positions for other, positions in self._format.positions() if other is column)
        blocks[VALUES][:, positions] = column.encode(cells)
        for block, positions in self._format.places()[column.name]:
            if block == TOKENS and self._format.tokenizer:
                blocks[TOKENS][:, positions] = self._format.tokenizer.encode(column, cells)
        return dict(zip(words, self._log_odds_of(blocks, np.full(len(words), answer)).tolist(), strict=True))

    def _log_odds_of(self, blocks: Blocks, answers: np.ndarray) -> np.ndarray:
        probabilities = np.concatenate([batch.probabilities for batch in self._predictor.batches_of_encoded(blocks)])
        return _log_odds(probabilities, answers)


def _without(word: str, text: str) -> str:
    return _WORD.sub(lambda found: "" if found[0].casefold() == word.casefold() else found[0], text)


def _log_odds(probabilities: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """They still move where a probability is too near one to show it."""
    of_others = np.where(np.arange(probabilities.shape[1]) == answers[:, None], 0, probabilities).sum(axis=1)
    return np.log(probability_of(answers, probabilities) + 1e-30) - np.log(of_others + 1e-30)


def _largest(effects: dict[str, float]) -> list[str]:
    least = max(_LEAST_EFFECT, _LEAST_SHARE_OF_THE_LARGEST_EFFECT * max(effects.values(), default=0))
    return [name for name in sorted(effects, key=lambda name: -effects[name])[:_MOST_REASONS] if effects[name] >= least]
