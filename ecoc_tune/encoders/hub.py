"""The files of pretrained models, from the Hugging Face hub or a folder. Weights are only ever safetensors."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ecoc_tune.errors import InputError, first_line
from ecoc_tune.inputs.locations import local_path

Weights = dict[str, np.ndarray]


def model_folder(name: str, key: str, needed: Sequence[str], optional: Sequence[str] = ()) -> Path:
    """Returns a folder with a model's files. Only those named are fetched, so never a pickle or code, and only once."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        try:
            cached = {file: try_to_load_from_cache(name, file) for file in (*needed, *optional)}
            if all(isinstance(cached[file], str) for file in needed) and all(cached.values()):
                return Path(str(cached[needed[0]])).parent
            folder = [Path(hf_hub_download(name, file)).parent for file in needed][-1]
            for file in optional:
                _fetch_unless_absent(name, file)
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
