"""A run's featurizer, and the features that it keeps."""

import dataclasses
import logging

from ecoc_tune.errors import InputError
from ecoc_tune.planning.executor import Executor
from ecoc_tune.storage.files import read_tensors, tensor_bytes, write_whole
from ecoc_tune.storage.run_folder import Manifest, RunFolder
from ecoc_tune.training.featurizer import Featurizer
from ecoc_tune.training.tasks import Workload

log = logging.getLogger(__name__)


def featurized(
    workload: Workload, featurizer: Featurizer, folder: RunFolder, manifest: Manifest, executor: Executor
) -> Workload:
    """Returns the workload with the rows that learners take. A trunk runs once, and its features stay in the run."""
    dataset = workload.dataset
    if not featurizer.has_network:
        if not dataset.is_sharded:
            return workload
        return dataclasses.replace(workload, dataset=dataclasses.replace(dataset, x=executor.store_shards(dataset.x)))
    features_file = folder.shared_file("features", manifest)
    trunk_file = folder.shared_file("trunk", manifest)
    try:
        features = read_tensors(features_file)["features"]
        featurizer = featurizer.with_tensors(read_tensors(trunk_file))
    except InputError:
        log.info(
            f"Computing the {'trunk' if featurizer.trunk else 'encoder'}'s features of {len(dataset.x):,} rows, once."
        )
        featurizer = featurizer.with_encoder_weights(manifest.given.data.encoder)
        features = executor.features(workload, featurizer)
        featurizer = featurizer.fitted_to(features, dataset.splits.fitting)
        write_whole(features_file, tensor_bytes({"features": features}))
        write_whole(trunk_file, tensor_bytes(featurizer.tensors()))
    return dataclasses.replace(
        workload,
        dataset=dataclasses.replace(dataset, x=features, input_format=featurizer.output_format),
        pretrained={} if featurizer.trunk else workload.pretrained,
    )
