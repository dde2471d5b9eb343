"""Starting an embedded Ray or joining a cluster, quietly, and leaving things as they were."""

import logging
import os
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import joblib

from ecoc_tune.cluster.job_driver import current_job, keep_uploads_on_the_head
from ecoc_tune.errors import InputError, first_line
from ecoc_tune.settings import environment, log_level

log = logging.getLogger(__name__)

PACKAGE_FOLDER = Path(__file__).parents[1]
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
def ray_session(address: str | None, *, keep: bool) -> Iterator[None]:
    """A Ray that the caller has already started is used, and left running."""
    embedded = {} if address else {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # listen on loopback only
    with ExitStack() as stack:
        stack.enter_context(environment(_QUIET | embedded))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="ray")
        import ray

        stack.enter_context(log_level("ray", logging.CRITICAL))
        if not ray.is_initialized():
            if not keep:
                stack.callback(ray.shutdown)
            context = _start(address)
            if context.dashboard_url:
                log.info(f"Ray dashboard: http://{context.dashboard_url} (if it asks for a token: ray get-auth-token)")
        yield


def _start(address: str | None) -> Any:
    import ray

    options: dict[str, Any] = {"log_to_driver": False, "configure_logging": False}
    if address is None:
        options |= {"address": "local", "num_cpus": joblib.cpu_count()}  # honours affinity and cgroups
    elif current_job():
        keep_uploads_on_the_head()
        options |= {"address": address}
    else:
        _require_reachable(address)
        options |= {"address": address, "runtime_env": {"py_modules": [str(PACKAGE_FOLDER)]}}
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        with _native_logs_hidden():
            return ray.init(**options)
    except Exception as error:
        if address is None:
            raise
        if "auth" in repr(error).lower():
            raise InputError(f"The cluster at {address} refused the token. Set RAY_AUTH_TOKEN to its token.") from None
        raise InputError(f"Cannot join the Ray cluster at {address} ({' '.join(first_line(error).split())}).") from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)  # Ray's own handler would exit with no word of why


@contextmanager
def _native_logs_hidden() -> Iterator[None]:
    """Until it has a log file, Ray's C++ core writes to standard error. Python's own stream stays open."""
    with open(os.dup(2), "w", errors="backslashreplace") as original, open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            with redirect_stderr(original if sys.stderr is sys.__stderr__ else sys.stderr):
                yield
        finally:
            os.dup2(original.fileno(), 2)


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
