"""The calls into Ray that have no public twin. A test holds each to the installed release."""

import re
from pathlib import Path


def log_folder() -> Path:
    """Returns this node's log folder. The dashboard serves it, and jobs have no other way to return files."""
    from ray._private.worker import global_worker

    assert global_worker.node is not None
    return Path(global_worker.node.get_logs_dir_path())


def failed_launches() -> dict[str, str]:
    """Returns why the cloud refused nodes, such as for quota: each node type and kind of refusal, with its details.

    Only the text of `ray status` has that for both generations of the autoscaler.
    """
    import ray
    from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
    from ray.autoscaler._private.commands import debug_status
    from ray.experimental.internal_kv import _internal_kv_get

    address = str(ray.get_runtime_context().gcs_address)
    status = debug_status(_internal_kv_get(DEBUG_AUTOSCALING_STATUS), b"", verbose=True, address=address)
    return dict(re.findall(r"^ (.+?) \(latest_attempt: [\d:]+\) - (.*)", status, re.M))


def token_headers() -> dict[str, str]:
    """Returns what Ray's own clients send to the dashboard, wherever the user keeps the token."""
    from ray._private.authentication.http_token_authentication import get_auth_headers_if_auth_enabled

    return get_auth_headers_if_auth_enabled({})


def take_package(name: str) -> bytes | None:
    """Returns what was sent to the dashboard under this name, if it has come, and frees the head's memory of it."""
    from ray.experimental.internal_kv import _internal_kv_del, _internal_kv_get

    content = _internal_kv_get(f"gcs://{name}")
    if content is not None:
        _internal_kv_del(f"gcs://{name}")
    return content


def keep_rays_messages_off_the_screen() -> None:
    """The driver prints the raylet's warnings whatever `log_to_driver` says. Ray's log folder still has them."""
    from ray._private import worker

    worker._worker_logs_enabled = False
