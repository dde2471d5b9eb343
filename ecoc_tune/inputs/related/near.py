"""Rows or images that lie far nearer to each other than others of their class do, such as the frames of one clip."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ecoc_tune.inputs.columns.number import MANY_VALUES
from ecoc_tune.inputs.related.links import Links, groups_of, keys_of_texts, mixed, pairs_with_same, sharing_a_value
from ecoc_tune.inputs.shards import ShardedImages

_FEWEST_ROWS_OF_A_CLASS = 4
_ROWS_COMPARED_AT_ONCE = 1024
_MOST_NEIGHBOURS = 128
_FARTHEST_RELATIVE = 0.4  # as a share of the usual distance within the class
_LEAST_GAP = 2.0
_WIDE_GAP = 3.0

_FARTHEST_SHOT = 0.5  # of the usual distance between the features of two images of the class
_THUMBNAIL_SIDE = 12
_IMAGES_AT_ONCE = 256

_FEWEST_FEATURES = 4  # among fewer, gaps come by chance
# Each gap, with the share of rows that must show it. Measured values show a narrow one now and then.
_GAPS_OF_NUMBERS = ((2.5, 0.25), (10.0, 0.03))

# Parts of a path, less its suffix, that may name what an image shows.
_NAMINGS = (
    ("folders", r"(.*)/[^/]*"),
    ("file names", r"(.*/[^/]+)[ _.-][^/]*"),  # all but the last word
    ("file names", r"(.*/[^/ _.-]+)[ _.-][^/]*"),  # the first word
)
_LEAST_SHARE_NEAREST_IN_GROUP = 0.25
_TIMES_MORE_THAN_BY_CHANCE = 3


@dataclass(frozen=True)
class Neighbours:
    """Each row's nearest rows of its own class, as far as the widest gap between one and the next."""

    nearest: np.ndarray  # [m] row numbers; its own if it has none
    pairs: np.ndarray  # [2, links]
    gaps: np.ndarray  # [m] how many times farther the row after the gap is
    class_sizes: np.ndarray  # [m]

    @staticmethod
    def among(points: np.ndarray, labels: np.ndarray) -> "Neighbours":
        nearest = np.arange(len(points))
        gaps = np.zeros(len(points))
        pairs = [np.zeros((2, 0), int)]
        for rows in _sets_to_compare(points, labels):
            distances = _distances(points[rows])
            usual = np.median(distances, axis=1, keepdims=True)
            # Relatives are at most half of the class. Otherwise the gap may be that round the class itself.
            order = np.argsort(distances, axis=1)[:, : min(len(rows) // 2, _MOST_NEIGHBOURS) + 1]
            ascending = np.take_along_axis(distances, order, axis=1)
            ratios = ascending[:, 1:] / (ascending[:, :-1] + 0.01 * usual + 1e-12)
            ratios[ascending[:, :-1] > _FARTHEST_RELATIVE * usual] = 0
            # Of several wide gaps, the last counts, since a copy may lie among the frames of a clip.
            widest = ratios.max(axis=1)
            is_wide = ratios >= np.minimum(widest, _WIDE_GAP)[:, None]
            relatives = ratios.shape[1] - is_wide[:, ::-1].argmax(axis=1)

            nearest[rows] = rows[order[:, 0]]
            gaps[rows] = widest
            own, rank = np.nonzero((np.arange(order.shape[1]) < relatives[:, None]) & (widest >= _LEAST_GAP)[:, None])
            pairs.append(np.stack([rows[own], rows[order[own, rank]]]))
        return Neighbours(nearest, np.hstack(pairs), gaps, sharing_a_value(labels))

    def links(self, least_gap: float = _LEAST_GAP) -> Links:
        return _without_whole_classes(self.pairs[:, self.gaps[self.pairs[0]] >= least_gap], self.class_sizes)


def near_rows(numbers: np.ndarray, labels: np.ndarray) -> Links:
    """`numbers` [m, features] may have gaps. Only features of many different values count."""
    nothing = Links(np.zeros((2, 0), int))
    sample = numbers[:: 1 + len(numbers) // 2000]
    numbers = numbers[:, [len(np.unique(values)) > MANY_VALUES for values in sample.T]]
    if numbers.shape[1] < _FEWEST_FEATURES:
        return nothing
    frame = pd.DataFrame(numbers)
    scaled = ((frame - frame.mean()) / frame.std()).fillna(0).to_numpy(np.float32)

    # Exact copies are judged elsewhere, so one row stands for each set of them.
    _, distinct = np.unique(mixed(pd.util.hash_array(values) for values in scaled.T), return_index=True)
    neighbours = Neighbours.among(scaled[distinct], labels[distinct])
    for gap, least_share in _GAPS_OF_NUMBERS:
        if (neighbours.gaps >= gap).sum() >= max(least_share * len(distinct), 10):
            return Links(distinct[neighbours.links(gap).pairs])
    return nothing


def shots_of_one_thing(features: np.ndarray, labels: np.ndarray) -> Links:
    """A pretrained encoder's `features` [m, any] stay alike when the camera moves, and pixels do not."""
    pairs = [np.zeros((2, 0), int)]
    for rows in _sets_to_compare(features, labels):
        distances = _distances(features[rows])
        usual = np.median(distances, axis=1, keepdims=True)
        pairs.append(rows[np.stack(np.nonzero(distances < _FARTHEST_SHOT * np.minimum(usual, usual.T)))])
    return _without_whole_classes(np.hstack(pairs), sharing_a_value(labels))


def _without_whole_classes(pairs: np.ndarray, class_sizes: np.ndarray) -> Links:
    """A chain of links that takes in most of a class shows only what that class looks like."""
    is_most_of_its_class = 2 * sharing_a_value(groups_of(pairs, len(class_sizes))) > class_sizes
    return Links(pairs[:, ~is_most_of_its_class[pairs[0]]])


def thumbnails(pixels: Any) -> np.ndarray:
    """Returns [m, values] of unit length, in which brightness and contrast no longer show."""
    if isinstance(pixels, ShardedImages):
        small = pixels.at_size((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    else:
        small = np.concatenate(
            [_shrunk(pixels[start : start + _IMAGES_AT_ONCE]) for start in range(0, len(pixels), _IMAGES_AT_ONCE)]
        )
    flat = small.reshape(len(small), -1).astype(np.float32)
    flat -= flat.mean(axis=1, keepdims=True)
    flat /= np.linalg.norm(flat, axis=1, keepdims=True) + 1e-6
    return flat


def named_alike(files: Sequence[str], labels: np.ndarray, nearest: np.ndarray) -> dict[str, Links]:
    """Links images by their folder or the start of their name, where the pictures bear that out."""
    stems = [os.path.splitext(file)[0].replace(os.sep, "/") for file in files]
    class_sizes = sharing_a_value(labels)
    found: dict[str, Links] = {}
    for reason, pattern in _NAMINGS:
        names = [parts[1] if (parts := re.fullmatch(pattern, stem)) else stem for stem in stems]
        keys = mixed([keys_of_texts(names), labels.astype(np.uint64)])
        mates = sharing_a_value(keys) - 1
        is_judged = (mates > 0) & (nearest != np.arange(len(files)))
        if is_judged.sum() >= 10:
            share = (keys[nearest] == keys)[is_judged].mean()
            by_chance = (mates[is_judged] / (class_sizes[is_judged] - 1)).mean()
            if share >= max(_LEAST_SHARE_NEAREST_IN_GROUP, _TIMES_MORE_THAN_BY_CHANCE * by_chance):
                found[reason] = Links(pairs_with_same(keys))
    return found


def _sets_to_compare(points: np.ndarray, labels: np.ndarray) -> Iterator[np.ndarray]:
    """Yields each class's rows. A large class is halved again and again, so that time stays in step with the rows."""
    rng = np.random.default_rng(0)
    order = np.argsort(labels, kind="stable")
    waiting = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    while waiting:
        rows = waiting.pop()
        if len(rows) > _ROWS_COMPARED_AT_ONCE:
            first, second = points[rng.choice(rows, 2, replace=False)]
            waiting += np.array_split(rows[np.argsort(points[rows] @ (first - second), kind="stable")], 2)
        elif len(rows) >= _FEWEST_ROWS_OF_A_CLASS:
            yield rows


def _distances(points: np.ndarray) -> np.ndarray:
    """A row's distance to itself is infinite."""
    centred = points - points.mean(axis=0)
    squares = np.square(centred).sum(axis=1)
    distances = np.sqrt(np.maximum(squares[:, None] + squares - 2 * centred @ centred.T, 0))
    np.fill_diagonal(distances, np.inf)
    return distances


def _shrunk(pixels: np.ndarray) -> np.ndarray:
    for axis in (1, 2):
        edges = np.unique(np.linspace(0, pixels.shape[axis], _THUMBNAIL_SIDE + 1).astype(int))
        sums = np.add.reduceat(pixels, edges[:-1], axis, np.float32)
        pixels = sums / np.diff(edges).reshape([-1 if other == axis else 1 for other in range(4)]).astype(np.float32)
    return pixels
