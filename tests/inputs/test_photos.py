"""A table with a column of photos."""

import base64
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import ecoc_tune
from ecoc_tune import InputError
from ecoc_tune.cluster.shipping import Shipment
from ecoc_tune.space.loading import load_space
from tests.support import QUICK, quick_space, write_products, write_timm


def space_of(source, **data):
    keys = {"source": source, "label": "kind", **data}
    return quick_space(data=keys, training=QUICK | {"epochs": 30}, space={"n": "all", "learners": [2]})


def with_bytes(source):
    frame = pd.read_csv(source)
    return frame.assign(photo=[Path("shop", file).read_bytes() for file in frame.photo])


@pytest.mark.parametrize("encoder", ["none", "net"])
@pytest.mark.slow
def test_the_photo_and_the_price_both_count_from_search_to_server(search_here, encoder):
    write_timm("test_resnet", input_size=(3, 32, 32))
    run = search_here(space_of(write_products(80), encoder=encoder))
    assert run.columns == {"photo": "image", "price": "number"}
    fresh = write_products(10, seed=1, name="fresh.csv")
    export = run.export("export", onnx=True)
    labels = run.model().predict(fresh)
    assert (labels == pd.read_csv(fresh).kind).mean() > 0.7  # either column alone gives a half
    assert list(ecoc_tune.load_model(export).predict(with_bytes(fresh))) == list(labels)

    client = TestClient(ecoc_tune.create_app(export))
    rows = with_bytes(fresh).drop(columns="kind").to_dict("records")[:4]
    for row, prefix in zip(rows, ["", "", "data:image/png;base64,", ""], strict=True):
        row["photo"] = prefix + base64.b64encode(row["photo"]).decode()
    answers = client.post("/predict", json={"rows": rows}).json()["predictions"]
    assert [answer["label"] for answer in answers] == list(labels[:4])
    path = str(next(Path("shop/photos").absolute().iterdir()))
    assert client.post("/predict", json={"rows": [{"photo": path, "price": 10}]}).status_code == 422


def test_bytes_in_parquet_give_what_paths_give(search_here):
    source = write_products()
    with_bytes(source).to_parquet("rows.parquet")
    runs = [search_here(space_of(file), out=Path(file).suffix[1:]) for file in (source, "rows.parquet")]
    np.testing.assert_array_equal(*(run.model().predict_proba(source) for run in runs))


def test_an_empty_cell_is_a_missing_photo_and_a_lost_file_is_an_error(search_here):
    source = write_products()
    frame = pd.read_csv(source)
    frame.loc[[3, 8], "photo"] = ""
    frame.to_csv(source, index=False)
    assert len(search_here(space_of(source)).model().predict(source)) == len(frame)
    frame.loc[[5, 9], "photo"] = "photos/gone.png"
    frame.to_csv(source, index=False)
    with pytest.raises(InputError, match=r"do not exist for .*\d.*\d.*gone\.png"):
        search_here(space_of(source), out="other")


@pytest.mark.usefixtures("without_ray")
def test_audit_and_retrain():
    source = write_products()
    frame = pd.read_csv(source)
    frame.loc[0, "kind"] = "expensive shoe"
    frame.to_csv(source, index=False)
    run = ecoc_tune.search(space_of(source, test=0, folds=3), out="run")
    suspect = run.audit(keep=["photo"]).suspects[0]
    assert (suspect["row"], suspect["photo"]) == (1, frame.photo[0])
    assert "Suspect labels" in run.report().read_text()

    pd.concat([frame, pd.read_csv(write_products(seed=1, name="more.csv"))]).to_csv("shop/all.csv", index=False)
    again = ecoc_tune.retrain(run, "shop/all.csv", out="again", settings={"data.test": 0.3})
    assert again.comparisons[-1].name == "previous_model"


def test_a_job_carries_the_photos_that_the_table_names():
    source = write_products()
    Path("shop/photos/secret.png").write_bytes(b"not named")
    with Shipment(sends_files=True) as shipment:
        shipment.add_space(load_space(space_of(source)))
    (files,) = shipment.folders.values()
    assert set(files) == {"rows.csv", *pd.read_csv(source).photo}
