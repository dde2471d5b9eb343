"""`predict` and `evaluate`, on an export."""

import io
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn import metrics

from ecoc_tune import InputError, load_model
from tests.in_process import search_in_process
from tests.support import messages, quick_space, table


def rows(seed):
    frame = table(seed=seed, names=list(range(1, 7)))
    return frame.assign(
        note=messages(6, 40, seed + 1).text[::-1].to_numpy(), day=pd.date_range("2024-01-01", periods=240)
    )


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    space = quick_space(data={"label": "kind"}, space={"n": [3], "learners": [3]})
    return search_in_process(space, data=rows(0), out=folder / "run").export(folder / "out", onnx=True)


def test_evaluate_gives_scikit_learns_figures(run_command, export):
    frame = rows(1).astype({"kind": object})
    frame.loc[:4, "kind"] = "new"
    truth, predicted = frame.kind.astype(str), load_model(export).predict(frame).astype(str)
    frame.assign(kind=truth.replace("3", "3.0")).to_csv("new.csv", index=False)
    found = json.loads(run_command("evaluate", export, "new.csv", "--json")[1])
    assert (found["rows"], found["unseen_classes"]) == (240, ["new"])
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(truth, predicted))
    assert found["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(truth, predicted))
    assert found["macro_f1"] == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
    precision, recall, *_ = metrics.precision_recall_fscore_support(truth, predicted, zero_division=0)
    assert [row["recall"] for row in found["per_class"]] == pytest.approx(recall)
    assert [row["precision"] or 0 for row in found["per_class"]] == pytest.approx(precision)
    assert "never saw count as mistakes: 'new'" in run_command("evaluate", export, "new.csv")[1]
    status, _, err = run_command("evaluate", export, "new.csv", "--label", "sort")
    assert status == 2
    assert "no column 'sort'" in err


def test_abstaining_gives_what_the_coverage_curve_says(run_command, export):
    frame = rows(1)
    frame.to_csv("new.csv", index=False)
    point = json.loads(run_command("evaluate", export, "new.csv", "--json")[1])["coverage_curve"][5]
    _, out, err = run_command("predict", export, "new.csv", "--min-probability", point["min_probability"])
    answers = pd.read_csv(io.StringIO(out))
    answered = answers.label.notna()
    assert len(answers) == 240
    assert 0 < answered.mean() == point["coverage"] < 1
    assert f"away {(~answered).sum()} of" in err
    assert (answers.label == frame.kind)[answered].mean() == point["accuracy"]
    in_python = load_model(export).predict(frame, min_probability=point["min_probability"])
    assert [label is not None for label in in_python] == answered.tolist()


def test_with_a_graph_predicting_needs_no_torch(export):
    frame = rows(1)
    frame.to_csv("new.csv", index=False)
    command = [sys.executable, "-X", "importtime", "-m", "ecoc_tune", "predict", export, "new.csv"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not set(re.findall(r"\| +(\w+)", done.stderr)) & {"torch", "ray", "optuna", "sklearn", "scipy"}
    shutil.copytree(export / "model", "plain", ignore=shutil.ignore_patterns("*.onnx"))
    expected = load_model("plain").predict_proba(frame)
    np.testing.assert_allclose(pd.read_csv(io.StringIO(done.stdout)).probability, expected.max(axis=1), atol=1e-4)
    np.testing.assert_allclose(load_model(export).predict_proba(frame.iloc[0].to_dict()), expected[:1], atol=1e-4)


def test_a_graph_keeps_to_the_processs_cores_and_reads_no_file_for_a_row(export, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 3)
    sessions, make = [], onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *a, **k: sessions.append(make(*a, **k)) or sessions[0])
    model, row = load_model(export), rows(1).iloc[0].to_dict()
    first = model.predict(row)
    monkeypatch.setattr("pathlib.Path.read_text", None)
    assert model.predict(row) == first
    assert sessions[0].get_session_options().intra_op_num_threads == 3


def test_a_device_that_torch_lacks_is_named(export):
    with pytest.raises(InputError, match="cannot use the device 'cuda:99'"):
        load_model(export, device="cuda:99")


def test_a_later_export_leaves_no_earlier_graph(finished_run, export):
    shutil.copytree(export, "out")
    assert not list(finished_run.export("out").rglob("*.onnx"))
