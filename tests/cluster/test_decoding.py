"""Large image sets on real Ray nodes, each with a disk of its own."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from pyarrow import fs

from ecoc_tune import open_run
from tests.cluster.local import Cluster, kill_family
from tests.seeded import write_trunk
from tests.support import ROOT, banked, finish, pause_midway, start, wait_for, write_gated_space, write_pictures

pytestmark = pytest.mark.slow
WITH_LITTLE_MEMORY = [sys.executable, ROOT / "tests/cluster/little_memory.py"]
PROJECT = Path("project")
ROW_BYTES = 16 * 16 * 3 + 4  # with its checksum
PIXEL_BYTES = 160 * ROW_BYTES


def stored_bytes(folder):
    return sum(file.stat().st_size for file in folder.glob("*.pixels"))


@pytest.mark.parametrize("place", ["local", "s3"])
def test_nodes_share_the_decoding_and_outlive_the_loss_of_one(place, request):
    source = str(write_pictures(PROJECT / "pictures", "abcd", rows=40).absolute())
    env = {}
    if place == "s3":
        env = request.getfixturevalue("s3_environment")
        store = fs.S3FileSystem(
            access_key=env["AWS_ACCESS_KEY_ID"],
            secret_key=env["AWS_SECRET_ACCESS_KEY"],
            region="us-east-1",
            endpoint_override=env["AWS_ENDPOINT_URL"],
        )
        fs.copy_files(source, "bucket/large", destination_filesystem=store)
        source = "s3://bucket/large"
    space = write_gated_space(PROJECT, data={"source": source}, space={"n": [2], "learners": [6]})

    with Cluster("--num-cpus=0", env=env) as cluster:

        def search():
            return start(
                "search",
                space,
                "--out",
                "run",
                "--address",
                cluster.address,
                env=cluster.env,
                command=WITH_LITTLE_MEMORY,
            )

        first_node = cluster.add_node("--num-cpus=1")
        driver = search()
        pause_midway(PROJECT, "run", 2)
        assert stored_bytes(cluster.shards_of(1)) == PIXEL_BYTES

        cluster.add_node("--num-cpus=1")  # it copies what the first has
        wait_for(lambda: stored_bytes(cluster.shards_of(2)) == PIXEL_BYTES)
        kill_family(first_node)
        pause_midway(PROJECT, "run", 2)
        driver.kill()
        finish(driver, -9)

        lost, *kept = sorted(cluster.shards_of(2).glob("*.pixels"))
        lost_images = lost.stat().st_size // ROW_BYTES
        lost.unlink()
        times = [file.stat().st_mtime_ns for file in kept]
        (PROJECT / "gate").unlink()
        assert f"{lost_images} of 160 are still to be decoded" in finish(search())
        assert times == [file.stat().st_mtime_ns for file in kept]
        assert not stored_bytes(cluster.shards_of(0))
    assert not Path("shards").exists()
    assert len(banked("run")) == 12
    assert open_run("run").baseline.test_accuracy > 0.9


def test_a_node_lost_while_decoding_does_not_end_the_search():
    write_pictures(Path("pictures"), "abcd", rows=1000)  # 250 shards, so that the kill comes long before the last
    keys = ["training.network=mlp", "training.epochs=1", "space.n=all", "space.learners=[1]", "refit=false"]
    settings = [word for key in keys for word in ("--set", key)]
    all_bytes = 4000 * ROW_BYTES
    with Cluster("--num-cpus=0") as cluster:
        first_node = cluster.add_node("--num-cpus=1")
        words = ["search", "pictures", "--out", "run", "--address", cluster.address, *settings]
        driver = start(*words, env=cluster.env, command=WITH_LITTLE_MEMORY)
        wait_for(lambda: stored_bytes(cluster.shards_of(1)))
        kill_family(first_node)
        assert stored_bytes(cluster.shards_of(1)) < all_bytes

        cluster.add_node("--num-cpus=1")
        finish(driver)
        assert stored_bytes(cluster.shards_of(2)) == all_bytes
    assert open_run("run").best.test_accuracy > 0.9


def test_unreadable_files_are_all_listed_and_a_trunks_features_come_from_the_same_pass():
    write_pictures(Path("pictures"), "abcd", rows=40)
    for file in ("pictures/a/broken.png", "pictures/d/empty.png"):
        Path(file).write_bytes(b"" if "empty" in file else b"no image")
    keys = [f"training.network={write_trunk()}", "training.freeze=true", "training.options.hidden=[6]", "space.n=all"]
    keys += ["space.learners=[2]", "data.folds=1"]

    def search(status):
        settings = [word for key in keys for word in ("--set", key)]
        return finish(start("search", "pictures", "--out", "run", *settings, command=WITH_LITTLE_MEMORY), status)

    assert re.search(r"2 unreadable images.*broken\.png.*empty\.png", search(2))
    assert not banked("run")
    os.remove("pictures/a/broken.png")
    os.remove("pictures/d/empty.png")
    search(0)
    run = open_run("run")
    test_rows = run._snapshot.folder.splits().test
    right = run.model().predict("pictures") == np.repeat(list("abcd"), 40)
    assert right[test_rows].mean() == run.best.test_accuracy > 0.5
    assert not list(Path("shards").glob("*.pixels"))


def test_a_decoder_that_keeps_dying_ends_the_search():
    write_pictures(Path("pictures"), "abcd", rows=40)
    # Python imports this in each of Ray's workers.
    Path("sitecustomize.py").write_text(
        "import os, sys\n"
        "if 'default_worker' in ' '.join(sys.orig_argv):\n"
        "    import PIL.Image\n"
        "    PIL.Image.open = lambda *arguments, **keys: os._exit(1)\n"
    )
    driver = start("search", "pictures", "--out", "run", env={"PYTHONPATH": os.getcwd()}, command=WITH_LITTLE_MEMORY)
    assert "A decoder died 4 times" in finish(driver, 1)
