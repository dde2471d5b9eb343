"""Local paths for what may lie in object storage or in a zip file."""

import functools
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ecoc_tune.errors import InputError, first_line
from ecoc_tune.inputs.limits import require_room
from ecoc_tune.space.loading import is_remote
from ecoc_tune.temporary import scratch_folder

# A key is taken as it is written, as AWS's own tools take it. Only pyarrow's options may follow it.
_ADDRESS = re.compile(r"([^/]*//[^/?]*)(.*?)(\?(?:region|scheme|endpoint_override|allow_bucket_\w+|tls_\w+)=.*)?", re.S)


def object_store(address: str) -> tuple[Any, str]:
    """Returns fsspec's file system for an `s3://` address, and the path within it."""
    parts = _ADDRESS.fullmatch(address)
    assert parts
    settings = tuple(value for name, value in os.environ.items() if name.startswith("AWS_"))
    try:
        store, bucket = _bucket(parts[1] + (parts[3] or ""), settings)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach {address} ({first_line(error)}).") from None
    return store, (bucket + parts[2]).rstrip("/")


@functools.lru_cache(maxsize=8)
def _bucket(address: str, settings: tuple[str, ...]) -> tuple[Any, str]:
    """One connection serves all of a bucket's files, for as long as AWS's variables stay the same.

    It is Arrow's, because s3fs pins versions of botocore that MLflow and Ray's autoscaler conflict with.
    """
    from fsspec.implementations.arrow import ArrowFSWrapper
    from pyarrow.fs import FileSystem

    store, bucket = FileSystem.from_uri(address)
    return ArrowFSWrapper(store, skip_instance_cache=True), bucket


def address_within(folder: str, name: str) -> str:
    """Returns the path or the address of something in a folder."""
    parts = _ADDRESS.fullmatch(folder) if is_remote(folder) else None
    if parts is None:
        return os.path.join(folder, name)
    return f"{parts[1]}{parts[2].rstrip('/')}/{name}{parts[3] or ''}"


def remote_files(address: str) -> dict[str, int]:
    """Returns the size of each file below an address, by its path from there. A file has none below it."""
    store, folder = object_store(address)
    try:
        found = store.find(folder, detail=True) if store.isdir(folder) else {}
    except OSError as error:
        raise InputError(f"Cannot read {address} ({first_line(error)}).") from None
    return {path[len(folder) + 1 :]: entry["size"] for path, entry in found.items()}


def read_bytes(location: str) -> bytes:
    if not is_remote(location):
        return Path(location).read_bytes()
    store, path = object_store(location)
    return store.cat_file(path)


@contextmanager
def local_path(location: str) -> Iterator[Path]:
    with ExitStack() as stack:
        path = Path(location).expanduser()
        if is_remote(location):
            path = _download(location, stack.enter_context(scratch_folder()))
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        if path.suffix.lower() == ".zip" and path.is_file():
            path = _unzip(path, stack.enter_context(scratch_folder()) / path.stem)
        yield path


def _download(address: str, folder: Path) -> Path:
    store, source = object_store(address)
    target = folder / source.rsplit("/", 1)[-1]
    try:
        for name in remote_files(address) or [""]:
            if ".." in name.split("/"):
                raise InputError(f"{address} holds the key {name!r}, which leads out of it.")
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            store.get_file(f"{source}/{name}".rstrip("/"), str(target / name))
    except FileNotFoundError:
        raise InputError(f"{address} does not exist.") from None
    except OSError as error:
        raise InputError(f"Cannot read {address} ({first_line(error)}).") from None
    return target


def _unzip(path: Path, folder: Path) -> Path:
    try:
        with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
            require_room(sum(entry.file_size for entry in archive.infolist()), f"{path.name}, unpacked,")
            folder.mkdir()
            archive.extractall(folder)
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} has an entry whose name is not UTF-8: {error.object!r}. Unpack it yourself."
        ) from None
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is not a whole zip file ({error}).") from None
    return folder
