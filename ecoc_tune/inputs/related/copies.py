"""Rows of a table that are copies of each other, whole or in their text."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from ecoc_tune.inputs.related.links import Links, groups_of, keys_of_texts, mixed, pairs_with_same, sharing_a_value

_FEWEST_DIFFERENT_ROWS = 20
_LARGEST_SHARE_OF_COPIES = 0.05  # a row that is commoner than this is a value that new rows will have too
_RARE_CHANCE = 0.05  # of a row having a twin by coincidence
_TIMES_MORE_THAN_BY_CHANCE = 5
_MANY_COPIES = 0.1  # as a share of the rows
_CHANCE_OF_THE_SAME_TEXT = 1e-4  # as a share of that of the same category

_FEWEST_WORDS = 6
_CHARACTERS_COMPARED = 1000
_HASHES = 32
# Of the words of two texts, the share that both have. People's own paraphrases often reach the lower one, so that
# counts only where most texts have such a twin.
_SHARED_WORDS = 0.8
_SHARED_WORDS_WHERE_MOST_ARE_COPIES = 0.65
_HASHES_IN_A_BAND = 4
_HASHES_IN_A_STORED_KEY = 6
_LARGEST_SHARE_OF_EDITS = 0.01  # more texts than this are alike because they follow one template


@dataclass(frozen=True)
class ComparedColumn:
    keys: np.ndarray  # [m] the same for equal cells
    is_text: bool = False
    is_measured: bool = False  # its values could be any, as those of a price could


def exact_copies(columns: list[ComparedColumn]) -> Links:
    """Rows that are alike only because their columns have few values are no copies."""
    keys = mixed(column.keys for column in columns)
    rows = len(keys)
    alike = sharing_a_value(keys)

    # How many twins each row would have by chance, if the columns were independent.
    log_twins = np.full(rows, np.log(rows))
    for column in columns:
        same_value = sharing_a_value(column.keys)
        if column.is_text or column.is_measured:
            same_value = same_value - alike + 1
        log_twins += np.log(same_value / rows)
        if column.is_text:
            log_twins += np.log(_CHANCE_OF_THE_SAME_TEXT) * (column.keys != 0)
    twins_by_chance = np.exp(log_twins)

    is_distinctive = (twins_by_chance < _RARE_CHANCE) & (alike <= max(10, _LARGEST_SHARE_OF_COPIES * rows))
    is_distinctive &= (1 / alike).sum() >= _FEWEST_DIFFERENT_ROWS
    links = Links.by_key(np.where(is_distinctive, keys, np.uint64(0)))
    by_chance = twins_by_chance[is_distinctive].sum() / 2
    copies = links.pairs[0]
    is_beyond_chance = len(copies) > _TIMES_MORE_THAN_BY_CHANCE * (by_chance + math.sqrt(by_chance))
    # Columns are seldom independent. So a few twins count only if they would be very rare indeed.
    is_plain = len(copies) > _MANY_COPIES * rows or (twins_by_chance[copies] < _RARE_CHANCE**2).any()
    return links if len(copies) == 0 or (is_beyond_chance and is_plain) else Links(links.pairs[:, :0])


def edited_copies(texts: pa.Array) -> Links:
    """Links texts that share most of their words. MinHash finds them without comparing every pair."""
    long_rows, words, hashes = _words_of(texts)
    signatures = _signatures(words, hashes)
    candidates = np.hstack([pairs_with_same(band) for band in _bands(signatures, _HASHES_IN_A_BAND)])
    candidates = np.unique(candidates, axis=1)
    in_both = (words[candidates[0]] * words[candidates[1]]).sum(axis=1)
    shared = in_both / (np.diff(words.indptr)[candidates].sum(axis=0) - in_both)
    pairs = candidates[:, shared >= _SHARED_WORDS_WHERE_MOST_ARE_COPIES]
    if 2 * len(np.unique(pairs)) < len(texts):
        pairs = candidates[:, shared >= _SHARED_WORDS]
    is_template = sharing_a_value(groups_of(pairs, len(long_rows))) > max(20, _LARGEST_SHARE_OF_EDITS * len(texts))

    keys = np.zeros((len(texts), _HASHES // _HASHES_IN_A_STORED_KEY), np.uint64)
    keys[long_rows[~is_template]] = np.column_stack(_bands(signatures[~is_template], _HASHES_IN_A_STORED_KEY))
    return Links(long_rows[pairs[:, ~is_template[pairs[0]]]], keys)


def _words_of(texts: pa.Array) -> tuple[np.ndarray, csr_array, np.ndarray]:
    """Returns the rows that have words enough, [those rows, words] which they have, and each word's hash."""
    lowered = pc.utf8_lower(pc.utf8_slice_codeunits(texts, 0, _CHARACTERS_COMPARED))
    spaced = pc.replace_substring_regex(lowered, r"([\p{Han}\p{Hiragana}\p{Katakana}])|[^\p{L}\p{M}\p{N}]", r" \1 ")
    words = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(spaced))
    counts = np.asarray(pc.list_value_length(words))
    long_rows = np.flatnonzero(counts >= _FEWEST_WORDS)
    coded = pc.dictionary_encode(pc.list_flatten(words.take(long_rows)))
    places = (np.repeat(np.arange(len(long_rows)), counts[long_rows]), np.asarray(coded.indices))
    has_word = csr_array((np.ones(len(coded), bool), places), (len(long_rows), len(coded.dictionary)))
    return long_rows, has_word, keys_of_texts(coded.dictionary.to_pylist())


def _signatures(words: csr_array, hashes: np.ndarray) -> np.ndarray:
    """Returns [rows, hashes] the least hash of each row's words, under several hash functions."""
    signatures = np.empty((words.shape[0], _HASHES), np.uint64)
    for index in range(_HASHES):
        hashes = pd.util.hash_array(hashes)
        signatures[:, index] = np.minimum.reduceat(hashes[words.indices], words.indptr[:-1])
    return signatures


def _bands(signatures: np.ndarray, size: int) -> list[np.ndarray]:
    return [mixed(signatures[:, start : start + size].T) for start in range(0, _HASHES - size + 1, size)]
