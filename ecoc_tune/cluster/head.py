"""What lies on a cluster's head, and the small jobs that keep it. Ray's dashboard is the only way in or out.

    python -m ecoc_tune.cluster.head [UPLOAD CHUNKS_OF_ITS_CONTENTS]

lets the dashboard serve the runs, and then receives that upload, if one is named.
"""

import base64
import hashlib
import itertools
import os
import shutil
import sys
import tempfile
import time
import zlib
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from ecoc_tune.cluster.private_ray import log_folder, take_package
from ecoc_tune.files import write_whole

RUNS = "ecoc-tune-runs"  # in the home folder, and as a link in Ray's log folder
SENT = ".sent"  # within that
LACKING = "The head lacks: "
_SECONDS_FOR_A_CHUNK = 900


class Contents(BaseModel):
    """The first chunks of an upload. The others hold the pieces that the head lacks, in the order of `sizes`."""

    folders: dict[str, dict[str, list[str]]]  # by a digest of each: its files, and the digests of their pieces
    sizes: dict[str, int]  # of each piece


def runs_folder() -> Path:
    return Path.home() / RUNS


def serve_runs() -> None:
    """Jobs have no API for results, but the dashboard serves Ray's log folder and follows links in it."""
    runs_folder().mkdir(exist_ok=True)
    with suppress(FileExistsError):
        (log_folder() / RUNS).symlink_to(runs_folder(), target_is_directory=True)


def chunk_name(upload: str, number: int) -> str:
    return f"_ray_pkg_{upload}-{number}.zip"  # the dashboard takes only such names


def receive(upload: str, chunks_of_contents: int) -> None:
    sent = runs_folder() / SENT
    sent.mkdir(mode=0o700, exist_ok=True)
    pieces = sent / "pieces"
    chunks = (_chunk(upload, number) for number in itertools.count())
    contents = Contents.model_validate_json(zlib.decompress(b"".join(itertools.islice(chunks, chunks_of_contents))))
    is_lacking = [not (pieces / digest).exists() for digest in contents.sizes]
    print(LACKING + base64.b64encode(zlib.compress(bytes(is_lacking))).decode() + ".", flush=True)

    chunk = memoryview(b"")
    for (digest, size), lacks in zip(contents.sizes.items(), is_lacking, strict=True):
        if not lacks:
            continue
        if not chunk:
            chunk = memoryview(next(chunks))
        if hashlib.sha256(chunk[:size]).hexdigest() != digest:
            sys.exit("a file changed while it was sent")
        write_whole(pieces / digest, bytes(chunk[:size]))
        chunk = chunk[size:]

    for name, files in contents.folders.items():
        put_together(files, pieces, sent / name)


def put_together(files: dict[str, list[str]], pieces: Path, folder: Path) -> None:
    """The folder appears whole or not at all."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        for name, digests in files.items():
            file = Path(scratch, "folder", name)
            file.parent.mkdir(parents=True, exist_ok=True)
            if len(digests) == 1:
                os.link(pieces / digests[0], file)
                continue
            with file.open("wb") as whole:
                for digest in digests:
                    with (pieces / digest).open("rb") as piece:
                        shutil.copyfileobj(piece, whole)
        if not folder.exists():  # someone else may have sent the same
            Path(scratch, "folder").rename(folder)


def _chunk(upload: str, number: int) -> bytes:
    deadline = time.monotonic() + _SECONDS_FOR_A_CHUNK
    while (content := take_package(chunk_name(upload, number))) is None:
        if time.monotonic() > deadline:
            sys.exit("the sender fell silent")
        time.sleep(0.05)
    return content


if __name__ == "__main__":
    import ray

    ray.init("auto", log_to_driver=False)
    serve_runs()
    if len(sys.argv) > 1:
        receive(sys.argv[1], int(sys.argv[2]))
