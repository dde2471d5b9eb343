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

from ecoc_tune.cluster.head import LACKING, SENT, Contents, parcel_name
from ecoc_tune.cluster.shelf import ClusterShelf
from ecoc_tune.cluster.shipping import Piece, Shipment
from ecoc_tune.errors import EcocTuneError, size

_PARCEL_BYTES = 32 * 2**20  # with one more piece, it stays well under the dashboard's limit of 100 MiB
_PARCELS_UNDER_WAY = 2  # the head holds them in memory


def upload(shipment: Shipment, shelf: ClusterShelf) -> None:
    if all(shelf.files(f"{SENT}/{name}") for name in shipment.folders):
        return
    cluster = shelf.cluster
    name = uuid.uuid4().hex
    pieces = list(shipment.pieces.values())
    contents = Contents(folders=shipment.folders, sizes={piece.digest: piece.size for piece in pieces})

    listing = zlib.compress(contents.model_dump_json().encode())
    listing_parcels = [listing[start : start + _PARCEL_BYTES] for start in range(0, len(listing), _PARCEL_BYTES)]
    numbers = itertools.count()

    def url_of(number: int) -> str:
        return f"/api/packages/gcs/{parcel_name(name, number)}"

    with cluster.errand(name, str(len(listing_parcels))) as log_so_far:

        def send(parcel: bytes) -> None:
            number = next(numbers)
            while number >= _PARCELS_UNDER_WAY and cluster.request("GET", url_of(number - _PARCELS_UNDER_WAY)).ok:
                log_so_far()  # raises if the other end has failed
                time.sleep(0.1)
            _require_accepted(cluster.request("PUT", url_of(number), parcel).status_code, len(parcel))

        for parcel in listing_parcels:
            send(parcel)
        while not (answer := re.search(rf"{LACKING}(\S+)\.", log_so_far())):
            time.sleep(0.2)
        is_lacking = zlib.decompress(base64.b64decode(answer[1]))
        lacking = [piece for piece, lacks in zip(pieces, is_lacking, strict=True) if lacks]

        columns = ("Sending the data", BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn())
        with Progress(*columns, console=Console(file=sys.stderr, force_jupyter=False)) as progress:
            bar = progress.add_task("", total=sum(piece.size for piece in lacking))
            for parcel in _parcels(lacking):
                send(parcel)
                progress.advance(bar, len(parcel))


def _require_accepted(status: int, parcel_bytes: int) -> None:
    if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
        raise EcocTuneError(
            f"A proxy before the cluster refuses requests of {size(parcel_bytes)}. "
            "Raise its limit to 100 MiB, or put the data on the head or at an s3:// address."
        )
    if status >= HTTPStatus.BAD_REQUEST:
        raise EcocTuneError(f"The cluster did not take the data (HTTP {status}). Submit again.")


def _parcels(pieces: list[Piece]) -> Iterator[bytes]:
    parcel = bytearray()
    for piece in pieces:
        parcel += piece.content()
        if len(parcel) >= _PARCEL_BYTES or piece is pieces[-1]:
            yield bytes(parcel)
            parcel.clear()
