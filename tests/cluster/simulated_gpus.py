"""The command line, for a cluster whose GPUs Ray hands out but torch cannot find: its trials train on their CPUs."""

import functools

from ecoc_tune.cli.main import main
from ecoc_tune.cluster import executor


def on_cpus(workload, cpus, gpus):
    from ecoc_tune.learners.worker import Worker

    return Worker(workload, cpus, 0)


if __name__ == "__main__":
    executor.TuneExecutor = functools.partial(executor.TuneExecutor, make_worker=on_cpus)
    main()
