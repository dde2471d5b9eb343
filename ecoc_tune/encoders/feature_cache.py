"""Features that were computed before, found by the content of each row. They lie beside the shards, under one bound.

Each piece of rows is two files: the rows' digests, and their features.
"""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ecoc_tune.encoders.encoder import LoadedEncoder
from ecoc_tune.encoders.hub import digest_of
from ecoc_tune.errors import InputError
from ecoc_tune.inputs import shard_cache
from ecoc_tune.inputs.input_format import InputFormat

log = logging.getLogger(__name__)

_DIGESTS = "-digests.features"
_DIGEST_BYTES = 8


class FeatureCache:
    def __init__(self, loaded: LoadedEncoder, input_format: InputFormat) -> None:
        identity = json.dumps([digest_of(loaded.weights), loaded.encoder.settings(input_format)], sort_keys=True)
        self._prefix = hashlib.sha256(identity.encode()).hexdigest()[:32]
        self._width = len(loaded.encoder.mean)
        self._can_be_written = True

    def look_up(self, digests: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns features [m, width] and [m] which of them were found. The `digests` are distinct and sorted."""
        features = np.zeros((len(digests), self._width), np.float32)
        is_found = np.zeros(len(digests), bool)
        used: shard_cache.Sizes = {}
        for name, (rows, _) in shard_cache.matching(f"{self._prefix}-*{_DIGESTS}", _DIGEST_BYTES).items():
            if (stored_digests := shard_cache.read(name, rows)) is None:
                continue
            known = stored_digests.copy().view(np.uint64)[:, 0]
            places = np.searchsorted(digests, known).clip(max=len(digests) - 1)
            is_wanted = digests[places] == known
            features_name = name.removesuffix(_DIGESTS) + ".features"
            if is_wanted.any() and (stored := shard_cache.read(features_name, rows)) is not None:
                features[places[is_wanted]] = stored[is_wanted].view(np.float32)
                is_found[places[is_wanted]] = True
                used |= {name: (rows, _DIGEST_BYTES), features_name: (rows, 4 * self._width)}
        shard_cache.mark_as_used(used)
        return features, is_found

    def make_room(self, rows: int) -> None:
        with self._going_on_without():
            shard_cache.make_room({self._prefix: (rows, 4 * self._width + _DIGEST_BYTES)}, "this machine")

    def add(self, digests: np.ndarray, features: np.ndarray) -> None:
        if not self._can_be_written:
            return
        stem = f"{self._prefix}-{hashlib.sha256(digests.tobytes()).hexdigest()[:16]}"
        with self._going_on_without():
            shard_cache.write(f"{stem}.features", features)
            shard_cache.write(stem + _DIGESTS, digests[:, None])

    @contextmanager
    def _going_on_without(self) -> Iterator[None]:
        """The cache only saves time, so a full or read-only disk is no reason to stop."""
        try:
            yield
        except InputError as error:
            self._can_be_written = False
            log.warning(f"The features are not cached, so another search will compute them again. {error}")
