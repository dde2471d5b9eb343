"""The executor of tests and benchmarks: real Optuna and real training, without the seconds that Ray takes to start."""

from ecoc_tune.inputs import shard_cache
from ecoc_tune.inputs.shards import sharded_in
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
