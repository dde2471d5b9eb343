"""The files that start a cluster, as far as they can be checked without a cloud."""

import json
import re
import tomllib
from fnmatch import fnmatch

import ray
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from ray.autoscaler._private.util import prepare_config, validate_config
from ruamel.yaml import YAML

from ecoc_tune.cluster.head import RUNS
from ecoc_tune.cluster.metrics import DESCRIPTIONS
from tests.support import ROOT

KEPT_FOLDERS = {f"/home/ray/{RUNS}", "/home/ray/.cache"}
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
    assert set(config["file_mounts"].values()) == {
        "pyproject.toml",
        "docs/cluster-versions.txt",
        "README.md",
        "ecoc_tune",
        "search_spaces",
    }
    assert config["docker"]["image"].startswith(f"rayproject/ray:{RAY_SERIES}.")


def test_rays_autoscaler_reads_the_kuberay_manifest():
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    claim, manifest = YAML(typ="safe").load_all(ROOT / "docs/kuberay.yaml")
    manifest["metadata"]["namespace"] = "default"  # as Kubernetes fills it in
    head, worker = _derive_autoscaling_config_from_ray_cr(manifest)["available_node_types"].values()
    assert head["resources"]["CPU"] == 0
    assert worker["resources"]["GPU"] == 1
    assert (worker["min_workers"], worker["max_workers"]) == (0, 8)
    spec = manifest["spec"]
    assert spec["enableInTreeAutoscaling"]
    assert spec["authOptions"] == {"mode": "token"}
    assert spec["rayVersion"].startswith(f"{RAY_SERIES}.")
    pod = spec["headGroupSpec"]["template"]["spec"]
    assert pod["volumes"][0]["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
    assert {mount["mountPath"] for mount in pod["containers"][0]["volumeMounts"]} == KEPT_FOLDERS


def test_runs_and_caches_lie_on_volumes():
    options = YAML(typ="safe").load(ROOT / "cluster.yaml")["docker"]["run_options"]
    assert {option.partition(":")[2] for option in options if option.startswith("--volume")} == KEPT_FOLDERS


def test_the_heads_role_allows_what_launching_a_worker_needs():
    head, worker = YAML(typ="safe").load(ROOT / "cluster.yaml")["available_node_types"].values()
    resources = YAML(typ="safe").load(ROOT / "docs/aws-roles.yaml")["Resources"]
    profiles = [resource["Properties"] for name, resource in resources.items() if name.endswith("Profile")]
    role_of = {profile["InstanceProfileName"]: profile["Roles"][0]["Ref"] for profile in profiles}
    head_role, worker_role = (role_of[node["node_config"]["IamInstanceProfile"]["Name"]] for node in (head, worker))

    statements = resources[head_role]["Properties"]["Policies"][0]["PolicyDocument"]["Statement"]
    allowed = {statement["Action"]: statement["Resource"] for statement in statements}
    parameter = worker["node_config"]["ImageId"].removeprefix("resolve:ssm:")
    assert fnmatch(f"arn:aws:ssm:us-west-2::parameter{parameter}", allowed["ssm:GetParameters"])
    assert allowed["iam:PassRole"] == {"Fn::GetAtt": [worker_role, "Arn"]}


def test_every_dependency_is_pinned_within_its_range():
    lines = (ROOT / "docs/cluster-versions.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    for needed in map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]):
        assert pins[canonicalize_name(needed.name)] in needed.specifier
    config = YAML(typ="safe").load(ROOT / "cluster.yaml")
    assert config["docker"]["image"].startswith(f"rayproject/ray:{pins['ray']}-")
    assert "cluster-versions.txt" in config["setup_commands"][-1]


def test_the_grafana_dashboard_draws_every_metric():
    panels = json.loads((ROOT / "docs/grafana.json").read_text())["panels"]
    queries = " ".join(target["expr"] for panel in panels for target in panel["targets"])
    assert set(re.findall(r"ray_ecoc_tune_(\w+)", queries)) == set(DESCRIPTIONS)
