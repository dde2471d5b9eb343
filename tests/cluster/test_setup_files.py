"""The files that start a cluster, as far as they can be checked without a cloud."""

import ray
from ray.autoscaler._private.util import prepare_config, validate_config
from ruamel.yaml import YAML

from tests.support import ROOT

RAY_SERIES = ray.__version__.split(".")[0]


def test_cluster_yaml_holds_to_rays_schema():
    config = YAML(typ="safe").load(ROOT / "cluster.yaml")
    validate_config(prepare_config(config))
    head, worker = config["available_node_types"].values()
    assert "GPU" not in head["resources"]
    assert worker["resources"]["GPU"]
    assert worker["min_workers"] == 0
    assert "nvidia-driver" in worker["node_config"]["ImageId"]
    assert "cuda" in config["worker_setup_commands"][0]
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert set(config["file_mounts"].values()) == {"pyproject.toml", "README.md", "ecoc_tune", "search_spaces"}
    assert config["docker"]["image"].startswith(f"rayproject/ray:{RAY_SERIES}.")


def test_rays_autoscaler_reads_the_kuberay_manifest():
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    manifest = YAML(typ="safe").load(ROOT / "docs/kuberay.yaml")
    manifest["metadata"]["namespace"] = "default"  # as Kubernetes fills it in
    head, worker = _derive_autoscaling_config_from_ray_cr(manifest)["available_node_types"].values()
    assert head["resources"]["CPU"] == 0
    assert worker["resources"]["GPU"] == 1
    assert (worker["min_workers"], worker["max_workers"]) == (0, 8)
    spec = manifest["spec"]
    assert spec["enableInTreeAutoscaling"]
    assert spec["authOptions"] == {"mode": "token"}
    assert spec["rayVersion"].startswith(f"{RAY_SERIES}.")
