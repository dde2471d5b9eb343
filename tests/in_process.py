"""The executor of tests and benchmarks: real Optuna and real training, without the seconds that Ray takes to start."""

import numpy as np

from ecoc_tune.api.functions import search_with
from ecoc_tune.data.images import decode_images
from ecoc_tune.data.shards import is_stored
from ecoc_tune.storage.files import write_whole
from ecoc_tune.training.worker import Worker


class InProcess:
    def __init__(self, train=Worker.train, gpus=0):
        """`train(worker, pack)` gives a pack's results."""
        self._train, self._gpus = train, gpus

    def start(self):
        pass

    def reserve(self, resources, *, sharing):
        pass

    def announce(self, run_folder):
        pass

    def store_shards(self, images):
        for shard in map(images.shard, range(len(images.names))):
            if not is_stored(shard.name, shard.nbytes):
                write_whole(shard.path, decode_images(shard.files, shard.shape, shard.fitting).tobytes())
        return images

    def features(self, workload, featurizer):
        return next(Worker(workload, 1, self._gpus).features(featurizer, [np.arange(len(workload.dataset.x))]))

    def run(self, plan, workload, snapshot):
        worker = Worker(workload, 1, self._gpus)
        while not plan.is_finished:
            for pack in [plan.next_pack(), plan.next_pack()][::-1]:  # out of order, as on a cluster
                if pack:
                    plan.record(pack, self._train(worker, pack))
            snapshot()


def search_in_process(space, *, data=None, out="run", train=Worker.train, sampler=None):
    return search_with(InProcess(train), space, data, out, sampler=sampler)
