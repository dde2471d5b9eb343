"""Real Ray clusters of several local nodes, and what can go wrong on them."""

import json
import os
import re
import signal
from pathlib import Path

import psutil
import pytest

from ecoc_tune import open_run
from tests.cluster.local import Cluster, free_port, kill_family
from tests.support import (
    WITH_SIMULATED_GPUS,
    banked,
    cli,
    finish,
    pause_midway,
    scores,
    start,
    wait_for,
    workers_seen,
    write_gated_space,
    write_space,
)

pytestmark = pytest.mark.slow
PROJECT = Path("project")
PINNED = {"n": [3], "learners": [20]}


def search_on(cluster, space, out="run", **how):
    return start("search", space, "--out", out, "--address", cluster.address, env=cluster.env, **how)


def assert_no_worker_is_left(cluster, *folders):
    wait_for(lambda: not cluster.listed("actors", state="ALIVE"), 60)
    wait_for(lambda: not any(psutil.pid_exists(pid) for folder in folders for pid in workers_seen(folder)), 60)


def test_workers_nodes_and_the_driver_may_come_and_go(search_here):
    space = write_gated_space(PROJECT, space=PINNED)
    with Cluster("--num-cpus=0") as cluster:
        first_node = cluster.add_node("--num-cpus=1")
        search = search_on(cluster, space)
        pause_midway(PROJECT, "run", 3)
        os.kill(*workers_seen(PROJECT), signal.SIGKILL)
        pause_midway(PROJECT, "run", 3)

        cluster.add_node("--num-cpus=2")
        wait_for(lambda: len(workers_seen(PROJECT)) == 4)  # the late node's slots fill
        kill_family(first_node)
        pause_midway(PROJECT, "run", 4)
        kept = banked("run")
        search.kill()
        assert "worker was lost" in finish(search, -9)

        (PROJECT / "gate").unlink()
        finish(search_on(cluster, space))
        assert_no_worker_is_left(cluster, PROJECT)
    assert kept.items() < banked("run").items()
    assert open_run("run").trainings == 40
    assert len(set(re.findall(r"on node (\w+)", Path("run/search.log").read_text()))) == 2
    assert scores(open_run("run")) == scores(search_here(space, out="undisturbed"))


def test_two_searches_share_a_cluster_and_one_runs_out_of_memory(search_here):
    projects = [Path("a"), Path("b")]
    spaces = [
        write_gated_space(project, space=PINNED, resources={"max_trials": most, "pack": 4})
        for project, most in zip(projects, (1, 2), strict=True)
    ]
    for marker in ("a/gate", "b/gate", "a/out-of-memory"):
        Path(marker).touch()
    with Cluster("--num-cpus=2") as cluster:
        cluster.add_node("--num-cpus=2")
        searches = [search_on(cluster, space, f"run-{space.parent}") for space in spaces]
        wait_for(lambda: [len(workers_seen(project)) for project in projects] == [1, 2])
        assert len(cluster.listed("placement_groups", state="CREATED")) == 3
        for project in projects:
            (project / "gate").unlink()
        said = [finish(search) for search in searches]
        assert "MemoryError; trying again in smaller packs" in said[0]
        assert_no_worker_is_left(cluster, *projects)
    packs = re.findall(r"Trained N=\d+ learners (\d+)-(\d+)", Path("run-a/search.log").read_text())
    assert {int(last) - int(first) + 1 for first, last in packs} == {2}
    assert scores(open_run("run-a")) == scores(open_run("run-b")) == scores(search_here(spaces[0]))


def test_a_run_in_object_storage_outlives_its_head(search_here, s3_environment):
    space, run = write_gated_space(PROJECT, space=PINNED), "s3://bucket/runs/outlives"
    (PROJECT / "slow").touch()

    def shown():
        return json.loads(cli("show", run, "--json", env=s3_environment | {"HOME": os.getcwd()}).stdout)

    with Cluster("--num-cpus=0", env=s3_environment) as cluster:
        cluster.add_node("--num-cpus=2")
        cli("submit", space, "--out", run, "--address", cluster.url, env=cluster.env)
        on_head = wait_for(lambda: list(cluster.folder.glob(".cache/ecoc-tune/runs/*")))[0]
        pause_midway(PROJECT, on_head, 6)
        wait_for(lambda: shown()["trainings"] == len(banked(on_head)))
        kept = set(banked(on_head))
        assert shown()["state"] == "running"
        kill_family(cluster.head)
    (PROJECT / "gate").unlink()
    with Cluster("--num-cpus=2", env=s3_environment) as cluster:
        job = cli("submit", space, "--out", run, "--address", cluster.url, "--wait", env=cluster.env).stdout.strip()
        cli("fetch", job, "--out", "home", "--address", cluster.url, env=cluster.env)
    assert kept < set(banked("home"))
    assert (shown()["state"], shown()["trainings"]) == ("finished", 40)
    assert scores(open_run("home")) == scores(search_here(space))


_IMPORTED_WHILE_THE_DRIVER_JOINS = """
import os, sys, time
import ray

if "search" in sys.argv:
    while not ray.is_initialized():
        time.sleep(0.1)
    time.sleep(2)
    os.getcwd()  # as importing torch does
"""


def test_a_job_outlasts_its_folder_which_a_second_node_on_the_machine_unpacks_again():
    space = write_gated_space(PROJECT, space={"n": [3], "learners": [2]})
    with (PROJECT / "gated_layers.py").open("a") as module:
        module.write(_IMPORTED_WHILE_THE_DRIVER_JOINS)
    with Cluster("--num-cpus=0") as cluster:
        cluster.add_node("--num-cpus=1")
        assert "Finished" in cli("submit", space, "--address", cluster.url, "--wait", env=cluster.env).stderr


def test_a_cluster_with_authentication_off_gets_advice_that_works():
    space = write_space(PROJECT, resources={"max_trials": 1})
    with Cluster("--num-cpus=1", env={"RAY_AUTH_MODE": "disabled"}) as cluster:
        unaware = {name: value for name, value in cluster.env.items() if name != "RAY_AUTH_MODE"}
        for command in (["jobs", "--address", cluster.url], ["search", space, "--address", cluster.address]):
            assert "RAY_AUTH_MODE=disabled" in cli(*command, env=unaware, status=2).stderr
            cli(*command, env=cluster.env)


def autoscaling_cluster(provider_class, **env):
    """A head that may add two nodes, each with one simulated GPU."""
    port = free_port()
    provider = {
        "gcs_address": f"127.0.0.1:{port}",
        "type": "external",
        "module": provider_class,
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
        "launch_multiple": True,
        "head_node_id": "f" * 51 + "00000",
    }
    node_types = {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "gpu": {
            "resources": {"CPU": 1, "GPU": 1, "object_store_memory": 10**8},
            "node_config": {},
            "min_workers": 0,
            "max_workers": 2,
        },
    }
    config = {"cluster_name": "local", "max_workers": 2, "idle_timeout_minutes": 0.1, "upscaling_speed": 2, "auth": {}}
    config |= {"provider": provider, "available_node_types": node_types, "head_node_type": "ray.head.default"}
    config |= {"file_mounts": {}, "docker": {}, "cluster_synced_files": [], "file_mounts_sync_continuously": False}
    steps = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
    Path("autoscaling.yaml").write_text(json.dumps(config | {f"{step}_commands": [] for step in steps}))
    env |= dict.fromkeys(["RAY_OVERRIDE_NODE_ID_FOR_TESTING", "RAY_CLOUD_INSTANCE_ID"], provider["head_node_id"])
    env |= {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1", "PYTHONPATH": os.getcwd()}
    return Cluster("--num-cpus=0", f"--autoscaling-config={Path('autoscaling.yaml').absolute()}", env=env, port=port)


@pytest.mark.parametrize(("second_generation", "words"), [("0", "VcpuLimitExceeded: no quota"), ("1", "LaunchFailed")])
def test_the_clouds_refusal_reaches_the_user(second_generation, words):
    Path("stingy.py").write_text(
        "from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider\n"
        "from ray.autoscaler.node_launch_exception import NodeLaunchException\n"
        "class Provider(FakeMultiNodeProvider):\n"
        "    def create_node_with_resources_and_labels(self, *request):\n"
        "        raise NodeLaunchException('VcpuLimitExceeded', 'no quota', None)\n"
    )
    with autoscaling_cluster("stingy.Provider", RAY_enable_autoscaler_v2=second_generation) as cluster:
        search, log = search_on(cluster, write_space(PROJECT)), Path("run/search.log")
        wait_for(lambda: search.poll() or (log.exists() and "could not add a node" in log.read_text()))
        search.send_signal(signal.SIGINT)
        assert finish(search, 130).count(words) == 1


def test_the_autoscaler_goes_from_zero_up_and_back():
    space = write_gated_space(PROJECT)
    (PROJECT / "gate").touch()
    with autoscaling_cluster("ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider") as cluster:
        assert len(cluster.listed("nodes", state="ALIVE")) == 1
        search = search_on(cluster, space, command=WITH_SIMULATED_GPUS)
        wait_for(lambda: len(workers_seen(PROJECT)) == 2 or search.poll())
        nodes = len(cluster.listed("nodes", state="ALIVE"))
        (PROJECT / "gate").unlink()
        assert "Waiting for the cluster to add nodes" in finish(search)
        assert nodes == 3
        wait_for(lambda: len(cluster.listed("nodes", state="ALIVE")) == 1)
    assert set(workers_seen(PROJECT).values()) == {"0"}
    assert open_run("run").state == "finished"
