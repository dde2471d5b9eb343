"""The blocks that a run's learners read, with the features that its encoders add."""

import dataclasses
import logging
import math
import os
import time

import numpy as np

from ecoc_tune.encoders.encoder import LoadedEncoder, layouts_of
from ecoc_tune.encoders.feature_cache import FeatureCache
from ecoc_tune.errors import InputError, duration
from ecoc_tune.files import read_tensors, tensor_bytes, write_whole
from ecoc_tune.inputs.blocks import PIXELS, Blocks
from ecoc_tune.inputs.columns.column import Column
from ecoc_tune.inputs.columns.image import Images
from ecoc_tune.inputs.input_format import InputFormat
from ecoc_tune.learners.recipe import Problem, blocks_read
from ecoc_tune.learners.tasks import Workload
from ecoc_tune.runs.folder import Manifest, RunFolder
from ecoc_tune.runs.snapshot import RunSnapshot
from ecoc_tune.searching.executor import Executor
from ecoc_tune.tasks.preparing import OpenedData, PreparedSearch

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
            features = features_of(loaded, dataset.input_format, dataset.blocks, executor)
            loaded = loaded.fitted_to(features, dataset.splits.fitting)
            write_whole(features_file, tensor_bytes({"features": features}))
            write_whole(weights_file, tensor_bytes(loaded.tensors()))
        dataset = dataset.with_block(encoder.name, np.ascontiguousarray(features), loaded.encoder.slots())

    blocks = executor.placed(dataset.blocks.only(blocks_read(manifest.recipes, dataset.layouts)))
    return dataclasses.replace(prepared.workload, dataset=dataclasses.replace(dataset, blocks=blocks))


@dataclasses.dataclass(frozen=True)
class PhotosToRelate:
    """Images whose features show which of them are shots of one thing."""

    loaded: LoadedEncoder
    input_format: InputFormat
    blocks: Blocks

    @staticmethod
    def among(opened: OpenedData) -> "PhotosToRelate | None":
        """Returns None if the search keeps no groups together, or has no pretrained encoder of images."""
        setup = opened.setup
        if opened.images is None or setup.space.data.group == "none":
            return None
        training_part = np.arange(len(opened.survey.tables[0]))
        input_format = InputFormat(columns=[Images.of_decoded(opened.images, training_part)])
        encoders = setup.choice.photo_encoders(input_format)
        if not encoders:
            return None

        loaded = encoders[0].load(input_format)
        if loaded.stored_bytes > (setup.space.limit.bytes or math.inf):  # the search cannot use this encoder
            return None
        # A mistake in the training keys should show before minutes are spent on features.
        layouts = layouts_of(input_format, encoders)
        fine_tuned = setup.choice.network_to_fine_tune
        image_size = setup.space.data.image_size
        network = input_format.default_network if len(opened.survey.kinds) == 1 else Column.default_network
        setup.resolver.resolve(
            Problem(layouts, len(training_part), len(opened.survey.classes), image_size, fine_tuned, network)
        )
        return PhotosToRelate(loaded, input_format, Blocks({PIXELS: opened.images.block}))

    def features(self, executor: Executor) -> np.ndarray:
        """Returns them standardised. They also go into the cache, so the search does not compute them again."""
        features = features_of(self.loaded, self.input_format, self.blocks, executor)
        features -= features.mean(axis=0)
        features /= features.std(axis=0) + 1e-6
        return features


def features_of(loaded: LoadedEncoder, input_format: InputFormat, blocks: Blocks, executor: Executor) -> np.ndarray:
    """Computes those of the rows that this machine has not met before."""
    encoder = loaded.encoder
    row_digests = blocks.only([encoder.reads]).row_digests()
    digests, first_rows, place_of_row = np.unique(row_digests, return_index=True, return_inverse=True)
    cache = FeatureCache(loaded, input_format)
    features, is_found = cache.look_up(digests)

    missing = np.sort(first_rows[~is_found])
    if len(missing):
        log.info(f"Computing the features of {len(missing):,} rows with {os.path.basename(encoder.network)}, once.")
        cache.make_room(len(missing))
        pieces = np.split(missing, range(_ROWS_IN_A_PIECE, len(missing), _ROWS_IN_A_PIECE))
        done = 0
        began = logged_at = time.monotonic()
        computed_pieces = executor.features(loaded, input_format, blocks[encoder.reads], pieces)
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
