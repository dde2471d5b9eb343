"""The folder of a search that was given none. The same search gets the same folder, and so resumes."""

import hashlib
from contextlib import suppress
from pathlib import Path

from ecoc_tune.errors import InputError
from ecoc_tune.inputs.survey import Survey
from ecoc_tune.learners.user_code import Functions, arguments_digest
from ecoc_tune.notes import taking_notes
from ecoc_tune.runs.folder import Manifest, RunFolder
from ecoc_tune.runs.results import Ledger
from ecoc_tune.space.keys import SearchSpace
from ecoc_tune.tasks.resuming import StoredRun, as_the_run_reads


def default_folder(runs: Path, space: SearchSpace, functions: Functions, data: Survey | None) -> Path:
    """Returns one whose name differs whenever two searches could not share learners.

    `data` are those that came from Python, since the search space does not name them.
    """
    digests = set(filter(None, map(arguments_digest, functions.values())))
    settings = space.model_dump_json(include={"seed", "data", "training", "members"}, exclude_defaults=True)
    settings += "".join([data.digest() if data else "", *sorted(digests)])
    folder = runs / f"search-{hashlib.sha256(settings.encode()).hexdigest()[:8]}"
    if folder.exists():
        return folder

    # The same data may have come in another form, or another release may have named the folder.
    for path in sorted(runs.glob("search-????????")):
        with suppress(InputError), taking_notes(is_logged=False):
            other = RunFolder(path)
            manifest = other.manifest()
            if _has_same_keys(manifest, space, digests) and (data is None or _has_same_data(other, manifest, data)):
                return path
    return folder


def _has_same_keys(manifest: Manifest, space: SearchSpace, digests: set[str]) -> bool:
    given = manifest.given
    stored_digests = {recipe.model_dump().get("arguments_digest") for recipe in manifest.recipes} - {None}
    return (
        (given.seed, given.training, given.members) == (space.seed, space.training, space.members)
        and given.data == as_the_run_reads(space.data, manifest)
        and stored_digests == digests
    )


def _has_same_data(folder: RunFolder, manifest: Manifest, data: Survey) -> bool:
    stored = StoredRun(manifest, folder.splits(), folder.bank(manifest), Ledger(), folder.stored_manifest())
    return stored.has_same_data(stored.dataset(data.parts, manifest.given.data), data.parts)
