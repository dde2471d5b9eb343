"""Sending data to a cluster's head, through the dashboard's API for packages. `head.receive` is the other end."""

import base64
import itertools
import re
import sys
import time
import uuid
import zlib
from collections.abc import Iterator
from http import HTTPStatus

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn

from ecoc_tune.cluster.head import LACKING, SENT, Contents, chunk_name
from ecoc_tune.cluster.run_store import ClusterRunStore
from ecoc_tune.cluster.shipping import Piece, Shipment
from ecoc_tune.errors import EcocTuneError, size

_CHUNK_BYTES = 32 * 2**20  # with one more piece, it stays well under the dashboard's limit of 100 MiB
_CHUNKS_UNDER_WAY = 2  # the head holds them in memory


def upload(shipment: Shipment, run_store: ClusterRunStore) -> None:
    if all(run_store.files(f"{SENT}/{name}") for name in shipment.folders):
        return
    cluster = run_store.cluster
    name = uuid.uuid4().hex
    pieces = list(shipment.pieces.values())
    contents = Contents(folders=shipment.folders, sizes={piece.digest: piece.size for piece in pieces})

    listing = zlib.compress(contents.model_dump_json().encode())
    listing_chunks = [listing[start : start + _CHUNK_BYTES] for start in range(0, len(listing), _CHUNK_BYTES)]
    numbers = itertools.count()

    def url_of(number: int) -> str:
        return f"/api/packages/gcs/{chunk_name(name, number)}"

    with cluster.helper_job(name, str(len(listing_chunks))) as log_so_far:

        def send(chunk: bytes) -> None:
            number = next(numbers)
            while number >= _CHUNKS_UNDER_WAY and cluster.request("GET", url_of(number - _CHUNKS_UNDER_WAY)).ok:
                log_so_far()  # raises if the other end has failed
                time.sleep(0.1)
            _require_accepted(cluster.request("PUT", url_of(number), chunk).status_code, len(chunk))

        for chunk in listing_chunks:
            send(chunk)
        while not (answer := re.search(rf"{LACKING}(\S+)\.", log_so_far())):
            time.sleep(0.2)
        is_lacking = zlib.decompress(base64.b64decode(answer[1]))
        lacking = [piece for piece, lacks in zip(pieces, is_lacking, strict=True) if lacks]

        columns = ("Sending the data", BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn())
        with Progress(*columns, console=Console(file=sys.stderr, force_jupyter=False)) as progress:
            bar = progress.add_task("", total=sum(piece.size for piece in lacking))
            for chunk in _chunks(lacking):
                send(chunk)
                progress.advance(bar, len(chunk))


def _require_accepted(status: int, chunk_bytes: int) -> None:
    if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
        raise EcocTuneError(
            f"A proxy before the cluster refuses requests of {size(chunk_bytes)}. "
            "Raise its limit to 100 MiB, or put the data on the head or at an s3:// address."
        )
    if status >= HTTPStatus.BAD_REQUEST:
        raise EcocTuneError(f"The cluster did not take the data (HTTP {status}). Submit again.")


def _chunks(pieces: list[Piece]) -> Iterator[bytes]:
    chunk = bytearray()
    for piece in pieces:
        chunk += piece.content()
        if len(chunk) >= _CHUNK_BYTES or piece is pieces[-1]:
            yield bytes(chunk)
            chunk.clear()
