"""The files of pretrained models, from the Hugging Face hub or a folder. Weights are only ever safetensors."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ecoc_tune.errors import InputError, first_line, is_disk_full
from ecoc_tune.inputs.locations import local_path

Weights = dict[str, np.ndarray]


# The default encoders, as they were measured. A new upload under one of these names must not change a search.
_PINNED_REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "sentence-transformers/all-mpnet-base-v2": "e8c3b32edf5434bc2275fc9bab85f82640a19130",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
}
_SECONDS_TO_ANSWER = 15
_SECONDS_UNTIL_ASKING_AGAIN = 120

_silent_since: dict[str, float] = {}  # by the hub's address, so that a search with several encoders waits once


def model_folder(name: str, key: str, needed: Sequence[str], optional: Sequence[str] = ()) -> Path:
    """Returns a folder with a model's files. Only those named are fetched, so never a pickle or code, and only once."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        revision = _PINNED_REVISIONS.get(name)
        try:
            folder = _cached(name, revision, needed, optional) or _fetched(name, revision, needed, optional)
        except Exception as error:  # the hub's client passes on those of whichever HTTP library it uses
            if of_main_branch := _cached(name, None, needed, optional):
                return of_main_branch
            raise InputError(f"{key}: {_why_not_fetched(name, needed, error)}") from None
    if absent := [file for file in needed if not (folder / file).is_file()]:
        raise InputError(f"{key}: {name} has no {absent[0]}.")
    return folder


def _cached(name: str, revision: str | None, needed: Sequence[str], optional: Sequence[str]) -> Path | None:
    """Returns the model's folder in the cache, if that holds every wanted file that the model has.

    A file that is not cached may well exist. It is absent only if the hub has said so, or has listed the model's files.
    """
    from huggingface_hub import errors, get_cached_repo_tree, try_to_load_from_cache

    try:
        cached = {file: try_to_load_from_cache(name, file, revision=revision) for file in (*needed, *optional)}
    except (errors.HFValidationError, OSError):
        return None
    if not all(isinstance(cached[file], str) for file in needed):
        return None
    folder = Path(str(cached[needed[0]])).parent
    unsettled = {file for file in optional if cached[file] is None}
    with suppress(errors.CachedRepoTreeNotFoundError):
        unsettled &= {file.path for file in get_cached_repo_tree(name, revision=folder.name)}
        return None if unsettled else folder
    # Older clients kept no list. No loader fetches this file, so only a download of the whole model brings it.
    return folder if not unsettled or (folder / ".gitattributes").exists() else None


def _fetched(name: str, revision: str | None, needed: Sequence[str], optional: Sequence[str]) -> Path:
    from huggingface_hub import errors, hf_hub_download

    _require_an_answer(name, revision, needed[0])
    folders = [Path(hf_hub_download(name, file, revision=revision)).parent for file in needed]
    for file in optional:
        with suppress(errors.RemoteEntryNotFoundError):
            hf_hub_download(name, file, revision=revision)
    return folders[0]


def _require_an_answer(name: str, revision: str | None, file: str) -> None:
    """A download would keep trying a silent hub for many minutes."""
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url

    hub = constants.ENDPOINT
    if hub in _silent_since and time.monotonic() - _silent_since[hub] < _SECONDS_UNTIL_ASKING_AGAIN:
        raise TimeoutError(f"{hub} does not answer")
    began = time.monotonic()
    try:
        get_hf_file_metadata(hf_hub_url(name, file, revision=revision), timeout=_SECONDS_TO_ANSWER)
    except Exception:
        if time.monotonic() - began < _SECONDS_TO_ANSWER:
            raise
        _silent_since[hub] = time.monotonic()
        raise TimeoutError(f"{hub} does not answer") from None


def _why_not_fetched(name: str, needed: Sequence[str], error: Exception) -> str:
    from huggingface_hub import constants

    if isinstance(error, OSError) and (error.filename or is_disk_full(error)):
        return (
            f"could not keep {name} in {constants.HF_HUB_CACHE} ({error.strerror}). "
            "Point HF_HOME at a folder that has room and can be written."
        )
    return (
        f"could not fetch {name} from the Hugging Face hub ({first_line(error)}).\n"
        f"Check the name and the network, or put its {', '.join(needed)} in a folder and name that."
    )


def read_safetensors(location: str) -> Weights:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    with local_path(location) as path:
        try:
            tensors = load_file(path)
        except (SafetensorError, OSError) as error:
            raise InputError(
                f"{path} is not a .safetensors file ({first_line(error)}). Pickled weights are never loaded."
            ) from None
        return {name: (t.float() if t.is_floating_point() else t).numpy().copy() for name, t in tensors.items()}


def digest_of(weights: Weights) -> str:
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(weights[name].tobytes())
    return digest.hexdigest()[:16]
