"""A model or a run calls a function only if the caller names it too."""

import hashlib
import json
import pickle
import sys
from pathlib import Path

import pytest

from ecoc_tune import InputError, create_app, load_model, open_run
from ecoc_tune.encoders.transformers_models import without_code
from ecoc_tune.mlflow_model import _load_pyfunc
from tests.seeded import write_trunk
from tests.support import pictures, table, write_space

NAME = "own_network:build"
POINT = {"n": [3], "learners": [2]}
CODE = """
from pathlib import Path
from torch import nn

Path("imported").touch()

def build(shape, outputs):
    return nn.Linear(shape[0], outputs)
"""


def forget_the_import():
    sys.modules.pop("own_network", None)
    Path("imported").unlink(missing_ok=True)


def rewrite(file, change):
    """The digests have no key, so anyone can."""
    model = json.loads(Path(file).read_text())
    change(model)
    values = {key: value for key, value in model.items() if key != "digests"}
    model["digests"]["model.json"] = hashlib.sha256(json.dumps(values).encode()).hexdigest()[:32]
    Path(file).write_text(json.dumps(model))


@pytest.fixture
def run(search_here, without_ray):
    Path("own_network.py").write_text(CODE)
    run = search_here(write_space(Path(), training={"network": NAME, "epochs": 2}, space=POINT))
    run.export("out")
    forget_the_import()
    return run


@pytest.mark.parametrize(
    "command",
    [
        "predict out test.csv",
        "evaluate out test.csv",
        "audit run",
        "retrain run train.csv --out new",
        "export run --out other --onnx",
        "export run --out other --distil",
    ],
)
@pytest.mark.slow
def test_commands_need_the_name(run, run_command, command):
    status, _, err = run_command(*command.split())
    assert status == 2
    assert f"--network {NAME}" in err
    assert run_command(*command.split(), "--network", "math:sqrt")[0] == 2
    assert not Path("imported").exists()
    assert run_command(*command.split(), "--network", NAME)[0] == 0


def test_python_needs_the_name(run, monkeypatch):
    for load in (load_model, create_app, _load_pyfunc, lambda _: open_run("run").model()):
        with pytest.raises(InputError, match=f"network='{NAME}'"):
            load("out")
    open_run("run").export("plain")
    assert not Path("imported").exists()

    expected = run.model().predict(table()).tolist()
    assert load_model("out", network=NAME).predict(table()).tolist() == expected
    assert open_run("run", network=NAME).model().predict(table()).tolist() == expected
    monkeypatch.setenv("ECOC_TUNE_NETWORK", NAME)
    assert _load_pyfunc("out").predict(table()).tolist() == expected


def test_a_pickle_that_only_names_a_function_does_not_import_it(run):
    model = run.model()
    expected = model.predict(table()).tolist()
    model._predictor.functions = {}
    unpickled = pickle.loads(pickle.dumps(model))
    with pytest.raises(InputError, match=NAME):
        unpickled.predict(table())
    assert not Path("imported").exists()
    assert load_model(unpickled, network=NAME).predict(table()).tolist() == expected


def test_a_resumed_search_runs_only_what_its_own_space_names(run, search_here):
    manifest = json.loads(Path("run/manifest.json").read_text())
    manifest["recipes"][0]["network"] = "builtins:print"
    Path("run/manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="builtins:print"):
        search_here("space.yaml")


@pytest.mark.parametrize(
    "options", [{"checkpoint_path": "x.pth"}, {"pretrained": True}, {"pretrained_cfg_overlay": {"file": "x.pth"}}]
)
def test_options_never_load_a_file(search_here, options):
    training = {"network": write_trunk(), "epochs": 1}
    run = search_here({"training": training, "space": {"n": 4, "learners": 1}, "refit": False}, data=pictures())
    run.export("out")
    rewrite(
        "out/model/model.json",
        lambda model: model["members"][0]["recipes"][0]["timm_config"]["model_args"].update(options),
    )
    with pytest.raises(InputError, match="would load a pickle"):
        load_model("out")
    with pytest.raises(InputError, match="would load a pickle"):
        search_here({"training": {"network": "resnet18", "options": options}}, data=pictures(), out="other")


def test_an_encoders_config_cannot_ask_for_code_from_the_hub():
    asking = {"attn_implementation": "someone/kernel", "_attn_implementation_internal": "someone/kernel"}
    config = {"model_type": "bert", "auto_map": {}, "text_config": {"hidden_size": 8, **asking}, **asking}
    assert without_code(config) == {"model_type": "bert", "text_config": {"hidden_size": 8}}
