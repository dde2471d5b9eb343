"""The calls into Ray that have no public twin. A test holds each to the installed release."""

from pathlib import Path


def log_folder() -> Path:
    """This node's. The dashboard serves what lies there, and jobs have no other way to return files."""
    from ray._private.worker import global_worker

    assert global_worker.node is not None
    return Path(global_worker.node.get_logs_dir_path())


def token_headers() -> dict[str, str]:
    """What Ray's own clients send to the dashboard, wherever the user keeps the token."""
    from ray._private.authentication.http_token_authentication import get_auth_headers_if_auth_enabled

    return get_auth_headers_if_auth_enabled({})
