"""A run at an `s3://` address: a local folder, mirrored there so that it outlives its machine."""

import hashlib
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from ecoc_tune.errors import EcocTuneError, InputError, first_line
from ecoc_tune.files import write_whole
from ecoc_tune.inputs.locations import object_store, remote_files
from ecoc_tune.ownership import begins_with, not_ours
from ecoc_tune.runs.copies import (
    CHANGING_FILES,
    TRANSFERS_AT_ONCE,
    copy_run,
    in_safe_order,
    is_another_run,
    is_write_once,
)
from ecoc_tune.runs.folder import LOG, MANIFEST, RunFolder, require_run_or_room

log = logging.getLogger(__name__)

_HEARTBEAT = "heartbeat"
_BEAT_SECONDS = 2.0
_SILENT_SECONDS = 20.0


class Mirror:
    def __init__(self, address: str, role: str) -> None:
        """Each `role` has a folder of its own, so that reading a run never disturbs a search on it."""
        self._address = address
        self._store, self._root = object_store(address)
        name = f"{self._root.rsplit('/', 1)[-1]}-{hashlib.sha256(address.rstrip('/').encode()).hexdigest()[:8]}"
        self.folder = RunFolder(Path.home() / ".cache" / "ecoc-tune" / role / name)
        self._sent: dict[str, object] = {}
        self._unsent_marker = self.folder.path / ".not-all-uploaded"

    def pull(self, *, with_bank: bool = True) -> bool:
        """Brings the run here, and says whether there is one."""
        with self._explained(InputError):
            manifest = self._read(MANIFEST)
            is_deleted = manifest is None and not self._unsent_marker.exists()
            if self.folder.exists and (is_deleted or (manifest and is_another_run(self.folder, manifest))):
                self._set_aside()
            alive = self.is_alive()
            found = copy_run(self._read, self._sizes if with_bank else dict, self.folder)
        if found:
            self.folder.mark_as_copy(of_live_run=alive)
        return found

    def is_alive(self) -> bool:
        with suppress(ValueError):  # a file of that name which is not ours
            return time.time() - float(self._read(_HEARTBEAT) or "-inf") < _SILENT_SECONDS
        return False

    @contextmanager
    def mirroring(self) -> Iterator[None]:
        """Resumes from the store, and keeps it up to date until the block ends."""
        with self._explained(InputError):
            self._require_run_or_room()
            self._wait_for_silence()
            self.pull()
            self._sent = {name: size for name, size in self._sizes().items() if is_write_once(name)}
            self._beat()
        write_whole(self._unsent_marker, b"")
        stop = threading.Event()
        # Two threads, so that a long upload does not look like death.
        threads = [
            threading.Thread(target=_repeat, args=(task, stop), daemon=True) for task in (self._beat, self._push)
        ]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            for thread in threads:
                thread.join()
            with self._explained(EcocTuneError, f" The run is whole in {self.folder.path}; run it again to upload."):
                self._push()
                self._store.rm_file(f"{self._root}/{_HEARTBEAT}")
            self._unsent_marker.unlink()

    def _require_run_or_room(self) -> None:
        require_run_or_room(self._sizes(), lambda name: self._read(name) or b"", self._address)
        if not begins_with(rb"[\d.]*\Z", self._read(_HEARTBEAT) or b""):
            raise not_ours(f"{self._address}/{_HEARTBEAT}")

    def _set_aside(self) -> None:
        """The store no longer has this run, so its learners may exist nowhere else."""
        aside = self.folder.path.with_name(f"{self.folder.path.name}-replaced-{uuid.uuid4().hex[:8]}")
        aside.mkdir()
        for entry in list(self.folder.path.glob("[!.]*")):
            entry.rename(aside / entry.name)
        log.warning(f"{self._address} no longer holds the run that was here. That run is kept in {aside}.")

    def _wait_for_silence(self) -> None:
        """A search that died a moment ago looks alive until it misses its heartbeats."""
        first = self._read(_HEARTBEAT)
        deadline = time.monotonic() + _SILENT_SECONDS
        while self.is_alive() and time.monotonic() < deadline:
            time.sleep(1)
            if self._read(_HEARTBEAT) not in (first, None):
                raise InputError(f"Another search is using {self._address}. Wait for it, or choose another --out.")

    def _beat(self) -> None:
        self._write(_HEARTBEAT, repr(time.time()).encode())

    def _push(self) -> None:
        path = self.folder.path
        if not self.folder.exists:
            if (path / LOG).exists():  # it is still preparing its data
                self._write(LOG, (path / LOG).read_bytes())
            return
        snapshots = {name: (path / name).read_bytes() for name in CHANGING_FILES if (path / name).exists()}
        names = (file.relative_to(path).as_posix() for file in path.rglob("*.safetensors"))
        here = set(filter(is_write_once, names))

        def send(name: str) -> None:
            try:
                content = (path / name).read_bytes()
            except FileNotFoundError:  # dropped since the listing
                return
            self._write(name, content)
            self._sent[name] = len(content)

        with ThreadPoolExecutor(TRANSFERS_AT_ONCE) as threads:
            for batch in in_safe_order(sorted(here - self._sent.keys())):
                list(threads.map(send, batch))
        for name, content in snapshots.items():
            if self._sent.get(name) != content:
                self._write(name, content)
                self._sent[name] = content
        for name in self._sent.keys() - here - snapshots.keys():
            self._store.rm_file(f"{self._root}/{name}")
            del self._sent[name]

    def _sizes(self) -> dict[str, int]:
        return remote_files(self._address)

    def _read(self, name: str) -> bytes | None:
        try:
            return self._store.cat_file(f"{self._root}/{name}")
        except FileNotFoundError:
            return None

    def _write(self, name: str, content: bytes) -> None:
        self._store.pipe_file(f"{self._root}/{name}", content)

    @contextmanager
    def _explained(self, kind: type[EcocTuneError], advice: str = "") -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise kind(f"Cannot use {self._address} ({first_line(error)}).{advice}") from None


def _repeat(task: Callable[[], None], stop: threading.Event) -> None:
    failing = False
    while not stop.wait(_BEAT_SECONDS):
        try:
            task()
            failing = False
        except OSError as error:
            if not failing:
                log.warning(f"Object storage is not answering, and will be tried again ({first_line(error)}).")
            failing = True
