"""The check of new input."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from ecoc_tune import create_app, evaluate, load_model
from ecoc_tune.errors import InputError
from ecoc_tune.inputs.blocks import PIXELS, Blocks
from ecoc_tune.model.shift import ShiftCheck
from ecoc_tune.space.keys import Data
from tests.support import load_dataset, pictures, quick_space

TRAINING = {"network": "tabular", "options": {"hidden": [32], "frequencies": 0}, "epochs": 30}


def rows(count, seed):
    """The class needs both the country and the amount, and neither tells it alone."""
    rng = np.random.default_rng(seed)
    country, size = rng.integers(3, size=(2, count))
    columns = {
        "country": np.array(["Germany", "France", "Spain"])[country],
        "amount": 1000 * size + rng.uniform(100, 900, count),
    }
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(400 * seed + rng.integers(300, size=count), "D")
    return pd.DataFrame(
        columns | {"shade": rng.choice(["red", "blue"], count), "day": days, "kind": (country + size) % 3}
    )


@pytest.fixture(scope="module")
def export(search_here, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shift")
    space = quick_space(data={"label": "kind"}, training=TRAINING, space={"n": "all", "learners": [2]})
    return search_here(space, data=rows(1500, 0), out=folder / "run").export(folder / "export")


NEW = rows(200, 1)
SHIFTS = {
    "all new": ("country", NEW.country.str[:2]),
    "larger": ("amount", NEW.amount * 100),
    "smaller": ("amount", NEW.amount / 100),
    "empty": ("amount", np.nan),
    "empty category": ("country", None),
}


@pytest.mark.parametrize("shift", SHIFTS)
def test_a_file_is_refused_and_records_are_answered_with_a_warning(export, shift, caplog, run_command):
    column, values = SHIFTS[shift]
    shifted = NEW.assign(**{column: values})
    shifted.to_csv("new.csv", index=False)
    for command in ("predict", "evaluate"):
        status, out, err = run_command(command, export, "new.csv")
        assert (status, out) == (2, "")
        assert f"column {column!r}" in err
        assert run_command(command, export, "new.csv", "--allow-shift")[0] == 0
    with pytest.raises(InputError, match="allow_shift=True"):
        load_model(export).predict(shifted)

    caplog.clear()
    answers = load_model(export).predict_proba(shifted.to_dict("records"))
    assert "unlike the training data" in caplog.text
    np.testing.assert_array_equal(load_model(export, allow_shift=True).predict_proba(shifted), answers)


def test_ordinary_change_raises_no_alarm(export, caplog):
    model = load_model(export)
    some_new = NEW.assign(country=NEW.country.mask(NEW.index % 4 == 0, "Italy"))
    for frame in [
        NEW,
        NEW.sort_values("kind"),
        some_new,
        NEW.assign(shade="green"),
        *(part for _, part in NEW.groupby("kind")),
    ]:
        model.predict(frame)
    for record in NEW[:40].to_dict("records"):
        model.predict(record)
    assert "unlike" not in caplog.text


def test_a_request_gets_a_warning_and_a_metric(export):
    client = TestClient(create_app(export))
    row = {"country": "Spain", "amount": 250_000, "shade": "red", "day": "2025-01-01"}
    (warning,) = client.post("/predict", json={"rows": [row]}).json()["warnings"]
    assert "column 'amount'" in warning
    assert "ecoc_tune_unlike_rows_total 1.0" in client.get("/metrics").text


def test_inverted_images_and_swapped_colours_are_refused(search_here):
    x, y = pictures(rows=20)
    x = (x * np.array([1, 0.7, 0.3])).astype(np.uint8)
    model = search_here(quick_space(space={"n": "all", "learners": [1]}), data=(x, y)).model()
    assert len(model.predict(x)) == 80
    for unlike in (255 - x, x[..., ::-1]):
        with pytest.raises(InputError, match="unlike the training images"):
            model.predict(unlike)


def test_a_total_or_a_rule_in_a_file_gets_an_empty_answer(export):
    Path("new.csv").write_text(NEW[:5].to_csv(index=False) + "---,---,---,---,---\nTotal,8000,,,\n")
    assert [label is None for label in load_model(export).predict("new.csv")] == [False] * 5 + [True] * 2


@pytest.mark.parametrize("copes", [True, False])
def test_dim_images_are_answered_where_the_model_copes(copes):
    x, y = pictures(rows=20)
    check = ShiftCheck(
        load_dataset(Data(), (x, y)).input_format,
        lambda blocks: np.eye(2)[(blocks[PIXELS].mean(axis=(1, 2, 3)) > 40) * (not copes) * 1],
    )
    check.add(Blocks({PIXELS: x // 4}))
    assert bool(check.unlike_rows()) != copes


def test_rows_of_bare_commas_get_no_answer_and_raise_no_alarm(export, run_command):
    Path("new.csv").write_text(NEW[:5].to_csv(index=False) + ",,,,\n" * 40)
    status, out, err = run_command("predict", export, "new.csv", "--top", 2)
    assert (status, err) == (0, "")
    assert [line == ",,," for line in out.splitlines()[1:]] == [False] * 5 + [True] * 40


def test_a_row_that_goes_to_a_person_keeps_all_its_candidates(export, run_command):
    NEW.to_csv("new.csv", index=False)
    answers = pd.read_csv(io.StringIO(run_command("predict", export, "new.csv", "--top", 3, "--min-probability", 1)[1]))
    assert answers.label.isna().any()
    expected, _ = load_model(export).predict_top("new.csv", 3)
    np.testing.assert_array_equal(answers[["label_1", "label_2", "label_3"]], expected)


def test_evaluating_on_other_classes_is_refused(export):
    with pytest.raises(InputError, match="None of the classes"):
        evaluate(export, NEW.assign(kind=NEW.kind + 10))
