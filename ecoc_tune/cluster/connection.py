"""Starting an embedded Ray or joining a cluster, quietly, and leaving things as they were."""

import atexit
import logging
import os
import signal
import socket
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import joblib

from ecoc_tune.cluster.private_ray import keep_rays_messages_off_the_screen
from ecoc_tune.errors import EcocTuneError, InputError, first_line
from ecoc_tune.learners.gpus import gpu_trouble_in_another_process
from ecoc_tune.temporary import environment, log_level, scratch_folder

log = logging.getLogger(__name__)

PACKAGE_FOLDER = Path(__file__).parents[1]
TOKEN_ADVICE = (
    "refused the token, or there is none. Set RAY_AUTH_TOKEN to what `ray get-auth-token` prints on its head; "
    "if its authentication is off, set RAY_AUTH_MODE=disabled."
)
_LONGEST_TEMPORARY_PATH = 16  # Ray adds up to 87 bytes for its sockets, whose paths may have 103
_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_SCHEDULER_EVENTS": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner whatever the verbosity
    "RAY_DISABLE_IMPORT_WARNING": "1",
    # The bank is the record, so Tune's own logs and snapshots would only cost time.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    # Tune would swallow Ctrl-C and return as if it had finished.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # The searcher holds back by itself, as the cluster grows and shrinks.
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
}


@contextmanager
def ray_session(address: str | None, *, keep: bool, is_a_job: bool) -> Iterator[None]:
    """A Ray that the caller has already started is used, and left running."""
    embedded = {} if address else {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # listen on loopback only
    with ExitStack() as stack:
        stack.enter_context(environment(_QUIET | embedded))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="ray")
        import ray

        stack.enter_context(log_level("ray", logging.CRITICAL))
        if not ray.is_initialized():
            until_it_stops = ExitStack()
            if keep:
                atexit.register(until_it_stops.close)
            else:
                stack.callback(until_it_stops.close)
            if address is None:
                folder = until_it_stops.enter_context(scratch_folder(_short_temporary_path()))
                stack.enter_context(environment(_variables_for_temporary_files(folder)))
            until_it_stops.callback(ray.shutdown)
            keep_rays_messages_off_the_screen()
            context = _join(address, is_a_job=is_a_job) if address else _start_here()
            if context.dashboard_url:
                where = f"Ray dashboard: http://{context.dashboard_url} (if it asks for a token: ray get-auth-token)"
                log.info(where, extra={"is_an_aside": True})
        yield


def _short_temporary_path() -> str:
    given = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    fits = sys.platform == "win32" or len(os.fsencode(given)) <= _LONGEST_TEMPORARY_PATH
    return given if fits and os.path.isdir(given) else "/tmp"


def _variables_for_temporary_files(folder: Path) -> dict[str, str]:
    """The environment variables that make Ray keep its temporary files in `folder`.

    RAY_TMPDIR is not enough, because the dashboard puts a socket in TMPDIR.
    If the socket's path is too long, Ray waits a minute and then starts without a dashboard.
    """
    # Python reads TMPDIR once and remembers it. Reading it before it changes
    # keeps this process's own temporary files in the folder that the user chose.
    tempfile.gettempdir()
    return {"RAY_TMPDIR": str(folder), "TMPDIR": str(folder)}


def _start_here() -> Any:
    """Without GPUs where torch cannot use them, so that a laptop with an old one still works."""
    import ray

    def start(gpus: int | None) -> Any:
        try:
            return _init(address="local", num_cpus=joblib.cpu_count(), num_gpus=gpus)  # honours affinity and cgroups
        except Exception as error:  # Ray raises the base class when a busy machine starts it too slowly
            cause = first_line(error)
            if str(Path.home() / ".ray") in cause:
                advice = "Where the home folder is read-only, set RAY_AUTH_TOKEN to any secret."
                raise InputError(f"Ray could not make its token ({cause}). {advice}") from error
            raise EcocTuneError(f"Ray did not start here ({cause}). The same command tries again.") from error

    context = start(0 if sys.platform == "darwin" else None)
    if ray.cluster_resources().get("GPU") and (trouble := gpu_trouble_in_another_process()):
        log.warning(f"This machine's GPU cannot be used, so its CPUs will train ({trouble}).")
        ray.shutdown()
        context = start(0)
    return context


def _join(address: str, *, is_a_job: bool) -> Any:
    """A job runs on the cluster, and was sent with this package."""
    if is_a_job:
        # Leave the job's folder. When the driver joins, another node on this machine may delete it and unpack it
        # again, and a process whose current folder was deleted cannot import torch.
        os.chdir(os.pardir)
    else:
        _require_reachable(address)
    try:
        return _init(address=address, runtime_env=None if is_a_job else {"py_modules": [str(PACKAGE_FOLDER)]})
    except Exception as error:
        if "auth" in repr(error).lower():
            raise InputError(f"The cluster at {address} {TOKEN_ADVICE}") from None
        raise InputError(f"Cannot join the Ray cluster at {address} ({' '.join(first_line(error).split())}).") from None


def _init(**options: Any) -> Any:
    import ray

    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        with _native_logs_hidden():
            return ray.init(log_to_driver=False, configure_logging=False, **options)
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)  # Ray's own handler would exit with no word of why


@contextmanager
def _native_logs_hidden() -> Iterator[None]:
    """Until it has a log file, Ray's C++ core writes to both standard streams. Python's error stream stays open."""
    with ExitStack() as stack:
        nowhere = stack.enter_context(open(os.devnull, "w"))
        for number in (1, 2):
            original = stack.enter_context(open(os.dup(number), "w", errors="backslashreplace"))
            stack.callback(os.dup2, original.fileno(), number)
            os.dup2(nowhere.fileno(), number)
        with redirect_stderr(original if sys.stderr is sys.__stderr__ else sys.stderr):
            yield


def _require_reachable(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    if "://" in address:
        raise InputError(
            f"--address takes HOST:PORT or auto, on a node of the cluster; got {address!r}. "
            "From elsewhere, use `ecoc-tune submit` with the dashboard's URL."
        )
    if address != "auto":
        host, _, port = address.rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
        except (OSError, ValueError, OverflowError) as error:
            raise InputError(f"No Ray cluster answers at {address} ({first_line(error)}).") from None
