"""Locate: local paths for what may lie in object storage, in a zip file or on the Hugging Face hub."""

import functools
import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ecoc_tune.data.limits import require_room
from ecoc_tune.errors import InputError, first_line
from ecoc_tune.scratch import scratch_folder
from ecoc_tune.spec.loading import is_remote

# A key is taken as it is written, as AWS's own tools take it. Only pyarrow's options may follow it.
_ADDRESS = re.compile(r"([^/]*//[^/?]*)(.*?)(\?(?:region|scheme|endpoint_override|allow_bucket_\w+|tls_\w+)=.*)?", re.S)


def object_store(address: str) -> tuple[Any, str]:
    """pyarrow's file system for an `s3://` address, and the path within it."""
    from pyarrow import fs

    parts = _ADDRESS.fullmatch(address)
    assert parts
    try:
        store, bucket = fs.FileSystem.from_uri(parts[1] + (parts[3] or ""))
        return store, bucket + parts[2]
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach {address} ({first_line(error)}).") from None


def address_within(folder: str, name: str) -> str:
    """Returns the path or the address of something in a folder."""
    parts = _ADDRESS.fullmatch(folder) if is_remote(folder) else None
    if parts is None:
        return os.path.join(folder, name)
    return f"{parts[1]}{parts[2].rstrip('/')}/{name}{parts[3] or ''}"


def file_name(location: str) -> str:
    parts = _ADDRESS.fullmatch(location) if is_remote(location) else None
    return os.path.basename(parts[2] if parts else location)


def remote_files(address: str) -> list[tuple[str, int, int]]:
    """Returns the path, the size and the time of each file below an address. A file has none below it."""
    from pyarrow import fs

    store, folder = object_store(address)
    folder = folder.rstrip("/")
    try:
        if store.get_file_info(folder).type != fs.FileType.Directory:
            return []
        entries = store.get_file_info(fs.FileSelector(folder, recursive=True))
    except OSError as error:
        raise InputError(f"Cannot read {address} ({first_line(error)}).") from None
    return [(entry.path[len(folder) + 1 :], entry.size, entry.mtime_ns or 0) for entry in entries if entry.is_file]


def read_bytes(location: str) -> bytes:
    parts = _ADDRESS.fullmatch(location) if is_remote(location) else None
    if parts is None:
        return Path(location).read_bytes()
    settings = tuple(value for name, value in os.environ.items() if name.startswith("AWS_"))
    store, bucket = _bucket(parts[1] + (parts[3] or ""), settings)
    with store.open_input_stream(bucket + parts[2], compression=None) as file:
        return file.read()


@functools.lru_cache(maxsize=8)
def _bucket(address: str, settings: tuple[str, ...]) -> tuple[Any, str]:
    """One connection serves all of a bucket's files, for as long as AWS's variables stay the same."""
    return object_store(address)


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


def model_folder(name: str, key: str, needed: Sequence[str], optional: Sequence[str] = ()) -> Path:
    """A folder with a pretrained model's files. Only those named are fetched, so never a pickle or code."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        try:
            from huggingface_hub import hf_hub_download

            folder = [Path(hf_hub_download(name, file)).parent for file in needed][-1]
            for file in optional:
                _fetch_unless_absent(name, file)
        except ImportError:
            raise InputError(f"{key}: to fetch {name}, install ecoc-tune with its `pretrained` extra.") from None
        except Exception as error:  # the hub's client passes on those of whichever HTTP library it uses
            raise InputError(
                f"{key}: could not fetch {name} from the Hugging Face hub ({first_line(error)}).\n"
                f"Check the name, or put its {', '.join(needed)} in a folder and name that."
            ) from None
    if absent := [file for file in needed if not (folder / file).is_file()]:
        raise InputError(f"{key}: {name} has no {absent[0]}.")
    return folder


def _fetch_unless_absent(name: str, file: str) -> None:
    """A file that could not be fetched may well exist. It is absent only if the hub says so, or has said so before."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        hf_hub_download(name, file)
    except errors.RemoteEntryNotFoundError:
        pass
    except errors.LocalEntryNotFoundError:
        if try_to_load_from_cache(name, file) is None:
            raise


def _download(address: str, folder: Path) -> Path:
    from pyarrow import fs

    store, source = object_store(address)
    source = source.rstrip("/")
    target = folder / source.rsplit("/", 1)[-1]
    try:
        found = store.get_file_info(source)
        if found.type == fs.FileType.NotFound:
            raise InputError(f"{address} does not exist.")
        if not found.is_file:
            target.mkdir()
            for entry in store.get_file_info(fs.FileSelector(source, recursive=True)):
                if entry.is_file:
                    (target / entry.path[len(source) + 1 :]).parent.mkdir(parents=True, exist_ok=True)
        fs.copy_files(source, str(target), source_filesystem=store, destination_filesystem=fs.LocalFileSystem())
    except OSError as error:
        raise InputError(f"Cannot read {address} ({first_line(error)}).") from None
    return target


def _unzip(path: Path, folder: Path) -> Path:
    try:
        with zipfile.ZipFile(path) as archive:
            require_room(sum(entry.file_size for entry in archive.infolist()), f"{path.name}, unpacked,")
            folder.mkdir()
            archive.extractall(folder)
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is not a whole zip file ({error}).") from None
    return folder
