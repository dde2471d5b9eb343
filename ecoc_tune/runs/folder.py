"""A run's folder. Only the driver writes to it; readers never wait."""

import hashlib
import logging
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from pydantic import BaseModel

from ecoc_tune.encoders.encoder import AnyEncoder, Encoder, layouts_of
from ecoc_tune.errors import InputError, OtherRunError, is_disk_full
from ecoc_tune.files import DamagedError, Json, read_json, read_tensors, tensor_bytes, write_json, write_whole
from ecoc_tune.inputs.input_format import InputFormat, Label
from ecoc_tune.inputs.splits import Splits
from ecoc_tune.learners.entry import Entry
from ecoc_tune.learners.families import AnyRecipe
from ecoc_tune.learners.recipe import Recipe, blocks_read
from ecoc_tune.ownership import begins_with, not_ours, read_beginning, require_folder_or_nothing
from ecoc_tune.runs.bank import Bank
from ecoc_tune.runs.results import Results
from ecoc_tune.space.keys import SearchSpace
from ecoc_tune.space.loading import user_networks
from ecoc_tune.space.ranges import TrainingRanges
from ecoc_tune.upgrades.formats import knew_images_by_name, upgraded_manifest

log = logging.getLogger(__name__)

FORMAT_VERSION = 5
MANIFEST = "manifest.json"
RESULTS = "results.json"
SPLITS = "splits.safetensors"
JOURNAL = "optuna.journal"
LOG = "search.log"
PREPARING = "Preparing the search."  # the first line of a log that is begun before the manifest
_SPARES = "shared/spare-*.safetensors"
LOCK = ".lock"

# The names that a run takes, with how each file begins. A search writes the splits and the results first.
_BEGINNINGS = {
    MANIFEST: rb'\{\s*"format_version": ?\d+,\s*"run_id":',
    RESULTS: rb'\{\s*"format_version": ?\d+,\s*"state":',
    SPLITS: rb'.{8}\{(?=.*"labels":)(?=.*"validation":)',
    JOURNAL: rb'\{"op_code":',
    LOG: rb"\Z|[\d: -]{20}" + re.escape(PREPARING.encode()),
    LOCK: rb"\Z",
}
_SUBFOLDERS = ("bank", "shared", "audit", "students", "all-rows")
_NAME_IN_A_SUBFOLDER = re.compile(
    r"(bank/[\w-]+/\.?\d{4}-\w|shared/\.?(spare|trunk|features|pictures)-[0-9a-f]{8})[\w.-]*"
)
_SIGN_OF_A_RUN = re.compile(r"(shared/spare-[0-9a-f]{8}|bank/[\w-]+/\d{4}-[\w-]+\.outputs)\.safetensors")


class Manifest(BaseModel):
    """What was decided when the run began, and the search space of its latest invocation."""

    format_version: int = FORMAT_VERSION
    run_id: str
    owner: str | None = None  # who submitted it
    job: str | None = None  # the latest that worked on it
    started: str | None = None  # in ISO 8601
    given: SearchSpace  # as the user wrote it
    resolved: SearchSpace  # with the defaults of space, budget and pack filled in
    # These take turns. Where recipes are searched, they are the corners of their space.
    recipes: list[AnyRecipe]
    classes: list[Label]
    input_format: InputFormat
    data_fingerprint: str
    command: str = ""
    notes: list[str] = []
    encoders: list[AnyEncoder] = []
    encoder_bytes: dict[str, int] = {}  # of each in an export, by its name
    default_network: str  # for keys that name none
    portfolio: dict[str, Entry] = {}  # the default recipes, where the user named none
    grouped_by: list[str] = []  # what keeps related rows together
    leaking_columns: list[str] = []  # those that give the label away
    usual_learners: int | None = None  # the largest L, before the user's budget raised it
    copies_on_the_head: dict[str, str] = {}  # that its job read, each with the path which the user gave
    sampler: str | None = None  # the class of a sampler that was given in place of `strategy`

    @property
    def searches_recipes(self) -> bool:
        return bool(self.portfolio) or isinstance(self.given.training, TrainingRanges)

    @property
    def makes_a_mix(self) -> bool:
        return self.resolved.mix is True

    @property
    def folds(self) -> int:
        return self.resolved.data.folds or 1

    @property
    def rotation(self) -> tuple[str, ...]:
        return tuple(recipe.name for recipe in self.recipes)

    def user_networks(self) -> list[str]:
        return user_networks([*self.recipes, *self.given.recipe_keys()])

    def column_kinds(self) -> dict[str, str]:
        return {name: finding.kind for name, finding in self.input_format.findings.items()}

    def encoders_read_by(self, recipes: Sequence[Recipe]) -> list[Encoder]:
        read = blocks_read(recipes, layouts_of(self.input_format, self.encoders))
        return [encoder for encoder in self.encoders if encoder.name in read]


def manifest_from(stored: Json, results: Callable[[], Json]) -> Manifest:
    """`results` gives those that were stored beside it."""
    return Manifest.model_validate(upgraded_manifest(stored, results))


def is_log_of_a_preparation(content: bytes | None) -> bool:
    return bool(content) and begins_with(_BEGINNINGS[LOG], content or b"")


def latest_in_log(content: bytes | None) -> str:
    """Returns the last line, without its time."""
    last_line = (content or b"").rstrip().rpartition(b"\n")[2].decode(errors="replace")
    return last_line.split(" ", 2)[-1]


def require_run_or_room(names: Collection[str], read: Callable[[str], bytes], place: object) -> None:
    """Refuses a place that holds no run, if someone else's file there has a name that a run takes.

    `names` are the files of the place, and `read` gives at least the beginning of one.
    """
    if any(map(_SIGN_OF_A_RUN.fullmatch, names)):  # a run's own files may be damaged, and are then restored
        return
    if MANIFEST in names and begins_with(_BEGINNINGS[MANIFEST], read(MANIFEST)):
        return
    for name in sorted(names):
        if name in _BEGINNINGS and not begins_with(_BEGINNINGS[name], read(name)):
            raise not_ours(f"{place}/{name}")
        if name.partition("/")[0] in _SUBFOLDERS and not _NAME_IN_A_SUBFOLDER.fullmatch(name):
            raise not_ours(f"{place}/{name}")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock_file = path / LOCK
        self._live_copy_marker = path / ".copy-of-a-live-run"

    @property
    def exists(self) -> bool:
        return (self.path / MANIFEST).is_file()

    def require_run_or_room(self) -> None:
        require_folder_or_nothing(self.path)
        places = [self.path / name for name in (*_BEGINNINGS, *_SUBFOLDERS)]
        places += [file for name in _SUBFOLDERS for file in (self.path / name).rglob("*")]
        names = [place.relative_to(self.path).as_posix() for place in places if place.is_file()]
        require_run_or_room(names, lambda name: read_beginning(self.path / name), self.path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system releases the lock however its holder dies."""
        is_new = not self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            # A reader holds the lock for an instant, to see whether the run is alive.
            held = FileLock(self._lock_file).acquire(timeout=2)
        except Timeout:
            raise OtherRunError(f"Another search is using {self.path}. Wait for it, or choose another --out.") from None
        except OSError as error:
            if is_disk_full(error):
                raise
            raise InputError(f"Cannot use {self.path} as a run folder ({error.strerror}).") from None
        try:
            with held:
                self.mark_as_copy(of_live_run=False)
                yield
        finally:
            # A search that was refused at the start leaves no folder behind.
            if is_new and {file.name for file in self.path.iterdir()} <= {self._lock_file.name}:
                self._lock_file.unlink(missing_ok=True)
                self.path.rmdir()

    def mark_as_copy(self, *, of_live_run: bool) -> None:
        """A copy has no lock to tell whether its original is running."""
        if of_live_run:
            self._live_copy_marker.touch()
        else:
            self._live_copy_marker.unlink(missing_ok=True)

    def manifest(self) -> Manifest:
        if not self.exists and self.is_alive():
            news = latest_in_log(self._log())
            raise InputError(f"The search in {self.path} is still preparing its data. Try again later. {news}".strip())
        if not self.exists and is_log_of_a_preparation(self._log()):
            raise InputError(f"The search in {self.path} ended while it prepared its data. The same command resumes.")
        if not self.exists:
            raise InputError(f"{self.path} is not a run folder: it has no {MANIFEST}.")
        with self._advice():
            return manifest_from(self.stored_manifest(), lambda: read_json(self.path / RESULTS, FORMAT_VERSION))

    def stored_manifest(self) -> Json:
        """Returns it in the format that it was written in."""
        return read_json(self.path / MANIFEST, FORMAT_VERSION)

    def splits(self) -> Splits:
        with self._advice():
            return Splits(**read_tensors(self.path / SPLITS))

    def has_digests_of_content(self) -> bool:
        """Whether the splits' digests stand for what each row holds."""
        return not knew_images_by_name(self.stored_manifest())

    def begin(self, manifest: Manifest, splits: Splits, results: Results) -> None:
        """The manifest and the splits cannot be derived from the bank, so each has a spare copy."""
        arrays = {name: array for name, array in vars(splits).items() if array is not None}
        write_whole(self.path / SPLITS, tensor_bytes(arrays))
        self.save_results(results)
        write_json(self.path / MANIFEST, manifest.model_dump(mode="json"))
        content = tensor_bytes({name: np.fromfile(self.path / name, np.uint8) for name in (MANIFEST, SPLITS)})
        spare = self.path / "shared" / f"spare-{hashlib.sha256(content).hexdigest()[:8]}.safetensors"
        write_whole(spare, content)
        for older in set(self.path.glob(_SPARES)) - {spare}:
            older.unlink()

    def restore(self) -> None:
        """Replaces a damaged manifest or splits with the spare copy, if there is one."""
        for name, read in ((MANIFEST, self.stored_manifest), (SPLITS, self.splits)):
            try:
                read()
            except DamagedError:
                for spare in self.path.glob(_SPARES):
                    with suppress(DamagedError):
                        write_whole(self.path / name, read_tensors(spare)[name].tobytes())
                        log.warning(f"{self.path / name} was damaged, and is restored from its spare copy.")

    def bank(self, manifest: Manifest) -> Bank:
        return Bank(self.path / "bank", manifest.rotation)

    def has_learners(self) -> bool:
        return any(self.path.glob("bank/*/*.outputs.safetensors"))

    def encoder_files(self, manifest: Manifest, index: int) -> tuple[Path, Path]:
        """Returns the paths of an encoder's weights, and of its features of all the rows."""
        ending = f"{manifest.run_id}{f'-{index}' if index else ''}.safetensors"
        return self.path / "shared" / f"trunk-{ending}", self.path / "shared" / f"features-{ending}"

    def save_results(self, results: Results) -> None:
        write_json(self.path / RESULTS, results.figures())

    def results(self) -> Results:
        # Asked first: a search that ends between these two lines has by then written its last state.
        alive = self.is_alive()
        if not (self.path / RESULTS).exists():
            raise InputError(f"{self.path} has no {RESULTS}. Run the search again to rebuild it from the bank.")
        results = read_json(self.path / RESULTS, FORMAT_VERSION)
        if results["state"] == "running" and not alive and not self.is_alive():
            results |= {"state": "interrupted", "ended_because": "its process was killed", "seconds_left": None}
            results.pop("in_training", None)
        return Results.model_validate(results)

    def _log(self) -> bytes | None:
        return (self.path / LOG).read_bytes() if (self.path / LOG).is_file() else None

    @contextmanager
    def _advice(self) -> Iterator[None]:
        try:
            yield
        except DamagedError as error:
            raise DamagedError(
                f"{error}\nThe learners are kept. Run the search again, which restores it from a spare in shared/; "
                "if there is none, put the file back from a copy of the run, or choose another --out."
            ) from None

    def is_alive(self) -> bool:
        if self._live_copy_marker.exists():
            return True
        if not self._lock_file.exists():
            return False
        try:
            with FileLock(self._lock_file, timeout=0.1):
                return False
        except Timeout:
            return True
        except OSError:  # a folder that we may only read: take its word
            return True
