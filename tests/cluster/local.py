"""Real Ray nodes and a real S3 server on this machine. Each is ended by its process id."""

import contextlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import requests

from tests.support import wait_for

BIN = Path(sys.executable).parent


def free_port():
    """Below the ranges that Ray's workers and the system hand out."""
    while True:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", 2000 + secrets.randbelow(7000)))
            return probe.getsockname()[1]


def family_of(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        return [parent, *parent.children(recursive=True)]
    return []


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_family(process):
    for member in family_of(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            member.send_signal(signal.SIGKILL)
    process.wait()


class Cluster:
    def __init__(self, *head_options, env=None, port=None):
        self.folder = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))  # short, because sockets live in it
        self.token, self.metrics_port, dashboard_port = secrets.token_hex(16), free_port(), free_port()
        self.address, self.url = f"127.0.0.1:{port or free_port()}", f"http://127.0.0.1:{dashboard_port}"
        self.env = {
            "RAY_AUTH_TOKEN": self.token,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "RAY_TMPDIR": str(self.folder),
            "HOME": str(self.folder),
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        } | (env or {})
        self.nodes = []
        ports = [f"--port={self.address.split(':')[1]}", f"--dashboard-port={dashboard_port}"]
        self._head_options = ["--head", *ports, f"--metrics-export-port={self.metrics_port}", *head_options]
        self.head = self._start(*self._head_options)

    def restart_head(self):
        kill_family(self.head)
        self.head = self._start(*self._head_options)

    def add_node(self, *options):
        return self._start(f"--address={self.address}", *options)

    def shards_of(self, node):
        """Each node has a folder of its own, as if it were another machine."""
        return self.folder / f"shards-{node}"

    def get(self, endpoint, **parameters):
        headers = {"Authorization": f"Bearer {self.token}"}
        return requests.get(self.url + endpoint, parameters, headers=headers, timeout=30).json()

    def metrics(self, port=None):
        headers = {"Authorization": f"Bearer {self.token}"}
        return requests.get(f"http://127.0.0.1:{port or self.metrics_port}", headers=headers, timeout=30).text

    def listed(self, kind, **wanted):
        rows = self.get(f"/api/v0/{kind}", detail=1, limit=10_000)["data"]["result"]["result"]
        return [row for row in rows if all(row[key] == value for key, value in wanted.items())]

    def _start(self, *options):
        log = self.folder / f"node-{len(self.nodes)}.log"
        common = ["--block", "--object-store-memory=400000000", f"--dashboard-agent-listen-port={free_port()}"]
        with log.open("w") as file:
            node = subprocess.Popen(
                [BIN / "ray", "start", *common, *options],
                stdout=file,
                stderr=file,
                cwd=self.folder,
                env=os.environ
                | self.env
                | {"PYTHONUNBUFFERED": "1", "ECOC_TUNE_SHARDS": str(self.shards_of(len(self.nodes)))},
            )
        self.nodes.append(node)
        wait_for(lambda: "block forever" in log.read_text() or node.poll() is not None)
        assert node.poll() is None, log.read_text()
        return node

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for node in reversed(self.nodes):
            kill_family(node)
        shutil.rmtree(self.folder, ignore_errors=True)


@contextlib.contextmanager
def s3_server(folder):
    """Yields the environment in which s3://bucket is this server's."""
    from pyarrow.fs import S3FileSystem

    port = free_port()
    ports = [f"-{name}.port={free_port()}" for name in ("master", "volume", "filer")]
    ports += [f"-{name}.port.grpc={free_port()}" for name in ("master", "volume", "filer", "s3")]
    env = {
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(8),
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
    }
    options = [
        "-ip=127.0.0.1",
        f"-dir={folder}",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=40",
        "-s3",
        f"-s3.port={port}",
    ]
    server = subprocess.Popen(
        ["weed", "server", *options, *ports],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=folder,
        env=os.environ | env,
    )

    def has_bucket():
        with contextlib.suppress(OSError):
            socket.create_connection(("127.0.0.1", port)).close()
            store = S3FileSystem(
                access_key="test",
                secret_key=env["AWS_SECRET_ACCESS_KEY"],
                region="us-east-1",
                endpoint_override=env["AWS_ENDPOINT_URL"],
                allow_bucket_creation=True,
            )
            store.create_dir("bucket")
            store.open_output_stream("bucket/ready").close()
            return True

    try:
        wait_for(has_bucket, 90)
        yield env
    finally:
        kill_family(server)
