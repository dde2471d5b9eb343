"""The executor of tests and benchmarks: real Optuna and real training, without the seconds that Ray takes to start."""

import dataclasses

from ecoc_tune.inputs import shard_cache
from ecoc_tune.inputs.columns.image import DecodedImages, ImageNeeds
from ecoc_tune.inputs.dataset import Dataset, new_dataset, split_rows
from ecoc_tune.inputs.fitting import fit_format
from ecoc_tune.inputs.idle_keys import refuse_idle_keys
from ecoc_tune.inputs.related.groups import find_groups
from ecoc_tune.inputs.shards import sharded_in
from ecoc_tune.inputs.survey import Survey
from ecoc_tune.interface.functions import search_with
from ecoc_tune.learners.worker import FeatureWorker, Worker
from ecoc_tune.searching.executor import Executor


class InProcess(Executor):
    def __init__(self, train=Worker.train, gpus=0):
        """`train(worker, pack)` gives a pack's results."""
        self._train, self._gpus = train, gpus

    def placed(self, blocks):
        for images in sharded_in(blocks).values():
            here = shard_cache.verified(images.sizes)
            shard_cache.make_room(images.sizes, "this machine")
            for shard in map(images.shard, range(len(images.names))):
                if shard.name not in here:
                    shard_cache.write(shard.name, shard.decoded(shard.contents()))
        return blocks

    def features(self, loaded, input_format, block, pieces):
        worker = FeatureWorker(loaded, input_format, 1, self._gpus)
        return (worker.features(block[rows]) for rows in pieces)

    def run(self, plan, workload, on_step):
        worker = Worker(workload, 1, self._gpus)
        while not plan.is_finished:
            for pack in [plan.next_pack(), plan.next_pack()][::-1]:  # out of order, as on a cluster
                if pack:
                    plan.record(pack, self._train(worker, pack))
            on_step()


def search_in_process(space, *, data=None, out="run", train=Worker.train, sampler=None):
    return search_with(InProcess(train), space, data, out, sampler=sampler)


def make_dataset(parts, keys):
    """The steps of a preparation that need no network, with the reasons that kept rows together."""
    survey = Survey.of(parts, keys)
    refuse_idle_keys(keys, parts, survey.classes, has_images=bool(survey.image_cells))
    images = DecodedImages.of(survey.image_cells, ImageNeeds(keys.image_size)) if survey.image_cells else None
    grouping = find_groups(survey, images and images.block)
    splits = split_rows(survey, grouping, None)
    input_format = fit_format(parts["train"], survey.kinds, splits, keys, images)
    return GroupedDataset(**vars(new_dataset(survey, input_format, splits, images)), grouped_by=grouping.reasons)


@dataclasses.dataclass(frozen=True)
class GroupedDataset(Dataset):
    grouped_by: list[str]
