"""A run's featurizer, and the features that it keeps."""

import dataclasses
import logging

from ecoc_tune.errors import InputError
from ecoc_tune.planning.executor import Executor
from ecoc_tune.storage.files import read_tensors, tensor_bytes, write_whole
from ecoc_tune.storage.run_folder import Manifest, RunFolder
from ecoc_tune.training.featurizer import Featurizer
from ecoc_tune.training.orders import Workload

log = logging.getLogger(__name__)


def featurized(
    workload: Workload, featurizer: Featurizer, folder: RunFolder, manifest: Manifest, executor: Executor
) -> Workload:
    """The workload with the rows that learners take. A trunk runs once, and its features stay in the run."""
    if featurizer.trunk is None:
        return workload
    file, dataset = folder.shared_file("features", manifest), workload.dataset
    try:
        features = read_tensors(file)["features"]
    except InputError:
        log.info(f"Computing the trunk's features of {len(dataset.x):,} images, once.")
        features = executor.features(workload, featurizer)
        write_whole(file, tensor_bytes({"features": features}))
    featurizer = featurizer.fitted_to(features, dataset.splits.fitting)
    write_whole(folder.shared_file("trunk", manifest), tensor_bytes(featurizer.tensors()))
    return Workload(dataclasses.replace(dataset, x=features, input_format=featurizer.output_format))
