"""The command line, for a cluster whose GPUs Ray hands out but torch cannot find: its trials train on their CPUs."""

import dataclasses

from ecoc_tune.cli.main import main
from ecoc_tune.cluster import executor
from ecoc_tune.training.orders import Workload


class OnCpus(Workload):
    def worker(self, cpus, gpus):
        return super().worker(cpus, 0)


class Executor(executor.TuneExecutor):
    def run(self, plan, workload, snapshot):
        fields = {field.name: getattr(workload, field.name) for field in dataclasses.fields(workload)}
        super().run(plan, OnCpus(**fields), snapshot)


if __name__ == "__main__":
    executor.TuneExecutor = Executor
    main()
