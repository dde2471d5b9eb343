"""The blocks that a run's learners read, with the features that its encoders add."""

import dataclasses
import logging
import os
import time

import numpy as np

from ecoc_tune.encoders.encoder import LoadedEncoder
from ecoc_tune.encoders.feature_cache import FeatureCache
from ecoc_tune.encoders.image import PhotoEncoder
from ecoc_tune.errors import InputError, duration
from ecoc_tune.files import read_tensors, tensor_bytes, write_whole
from ecoc_tune.inputs.dataset import Dataset
from ecoc_tune.inputs.related.near import shots_of_one_thing
from ecoc_tune.learners.recipe import blocks_read
from ecoc_tune.learners.tasks import Workload
from ecoc_tune.runs.folder import Manifest, RunFolder
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.searching.executor import Executor
from ecoc_tune.tasks.preparing import PreparedSearch

log = logging.getLogger(__name__)

# Fixed pieces, so that the batches, and with them the rounding, do not depend on the number of workers.
_ROWS_IN_A_PIECE = 256
_LINE_SECONDS = 5.0


def ready_to_train(prepared: PreparedSearch, folder: RunFolder, manifest: Manifest, executor: Executor) -> Workload:
    """Each encoder runs once, and its features stay in the run."""
    dataset = prepared.workload.dataset
    for index, encoder in enumerate(manifest.encoders):
        weights_file, features_file = folder.encoder_files(manifest, index)
        try:
            loaded = LoadedEncoder.from_tensors(encoder, read_tensors(weights_file))
            # Whatever a file holds before the encoder's own features is no part of them.
            features = read_tensors(features_file)["features"][:, -len(loaded.encoder.mean) :]
        except InputError:
            loaded = prepared.loaded_encoders()[index]
            features = features_of(loaded, dataset, executor)
            loaded = loaded.fitted_to(features, dataset.splits.fitting)
            write_whole(features_file, tensor_bytes({"features": features}))
            write_whole(weights_file, tensor_bytes(loaded.tensors()))
        dataset = dataset.with_block(encoder.name, np.ascontiguousarray(features), loaded.encoder.slots())

    blocks = executor.placed(dataset.blocks.only(blocks_read(manifest.recipes, dataset.layouts)))
    return dataclasses.replace(prepared.workload, dataset=dataclasses.replace(dataset, blocks=blocks))


def looks_for_related_photos(prepared: PreparedSearch) -> bool:
    has_a_photo_encoder = any(isinstance(encoder, PhotoEncoder) for encoder in prepared.manifest.encoders)
    return has_a_photo_encoder and prepared.manifest.resolved.data.group != "none"


def features_that_regroup(prepared: PreparedSearch, executor: Executor) -> np.ndarray | None:
    """Returns the first image encoder's features, if they relate rows that the splits have not kept together.

    They go into the cache, so the search does not compute them again.
    """
    is_for_images = [isinstance(encoder, PhotoEncoder) for encoder in prepared.manifest.encoders]
    dataset = prepared.workload.dataset
    features = features_of(prepared.loaded_encoders()[is_for_images.index(True)], dataset, executor)
    features -= features.mean(axis=0)
    features /= features.std(axis=0) + 1e-6
    splits = dataset.splits
    groups = np.arange(len(features)) if splits.groups is None else splits.groups
    first, second = groups[shots_of_one_thing(features, splits.labels).pairs]
    return features if (first != second).any() else None


def features_of(loaded: LoadedEncoder, dataset: Dataset, executor: Executor) -> np.ndarray:
    """Computes those of the rows that this machine has not met before."""
    encoder = loaded.encoder
    row_digests = dataset.blocks.only([encoder.reads]).row_digests()
    digests, first_rows, place_of_row = np.unique(row_digests, return_index=True, return_inverse=True)
    cache = FeatureCache(loaded, dataset.input_format)
    features, is_found = cache.look_up(digests)

    missing = np.sort(first_rows[~is_found])
    if len(missing):
        log.info(f"Computing the features of {len(missing):,} rows with {os.path.basename(encoder.network)}, once.")
        cache.make_room(len(missing))
        pieces = np.split(missing, range(_ROWS_IN_A_PIECE, len(missing), _ROWS_IN_A_PIECE))
        done = 0
        began = logged_at = time.monotonic()
        computed_pieces = executor.features(loaded, dataset.input_format, dataset.blocks[encoder.reads], pieces)
        for rows, computed in zip(pieces, computed_pieces, strict=True):
            features[place_of_row[rows]] = computed
            cache.add(row_digests[rows], computed)
            done += len(rows)
            if time.monotonic() - logged_at > _LINE_SECONDS or done == len(missing):
                time_left = duration((time.monotonic() - began) * (len(missing) / done - 1))
                ending = f", about {time_left} left" if done < len(missing) else ""
                log.info(f"Features: {done:,} of {len(missing):,} rows ({done / len(missing):.0%}){ending}.")
                logged_at = time.monotonic()
    return features[place_of_row]


def ready_to_train_more(run: RunSnapshot, prepared: PreparedSearch, executor: Executor, trials: int) -> Workload:
    """For a finished run. It reserves what that run's trials had."""
    manifest = run.manifest
    are_small = all(recipe.is_small for recipe in manifest.recipes)
    executor.reserve(manifest.resolved.resources, sharing=trials if are_small else 1)
    return ready_to_train(prepared, run.folder, manifest, executor)
