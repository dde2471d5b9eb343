"""The calls into Ray that have no public twin. A test holds each to the installed release."""

from pathlib import Path


def log_folder() -> Path:
    """This node's. The dashboard serves what lies there, and jobs have no other way to return files."""
    from ray._private.worker import global_worker

    assert global_worker.node is not None
    return Path(global_worker.node.get_logs_dir_path())


def failed_launches() -> set[str]:
    """Why the cloud refused nodes, such as for quota or capacity. Ray tells only `ray status` and its own logs."""
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_status

    launches = get_cluster_status(str(ray.get_runtime_context().gcs_address)).failed_launches
    return {f"{launch.ray_node_type_name}: {launch.details}" for launch in launches}


def token_headers() -> dict[str, str]:
    """What Ray's own clients send to the dashboard, wherever the user keeps the token."""
    from ray._private.authentication.http_token_authentication import get_auth_headers_if_auth_enabled

    return get_auth_headers_if_auth_enabled({})
