"""What holds for every kind of encoder."""

import shutil

import numpy as np
import pytest
from pydantic import TypeAdapter

from ecoc_tune.encoders.encoder import _STORED_KINDS, AnyEncoder, LoadedEncoder
from ecoc_tune.learners.worker import FeatureWorker
from ecoc_tune.space.loading import load_space
from ecoc_tune.tasks.features import features_of
from ecoc_tune.tasks.preparing import prepare_afresh
from tests.in_process import InProcess
from tests.support import QUICK, messages, pictures, write_encoder, write_products, write_timm


def text_space():
    messages().to_csv("rows.csv", index=False)
    return {"data": {"source": "rows.csv", "label": "kind", "encoder": write_encoder()}, "training": QUICK}


def image_space(training, **data):
    write_timm("test_resnet", input_size=(3, 32, 32))
    x, y = pictures()
    np.savez("images.npz", x=x, y=y)
    return {"data": {"source": "images.npz", **data}, "training": training}


SPACES = {
    "text": text_space,
    "image": lambda: image_space({"network": "net", "freeze": True}),
    "stem": lambda: image_space({"network": "net", "freeze": 0.5}),
    "photo": lambda: image_space(QUICK, encoder="net"),
    "thumbnails": lambda: {"data": {"source": write_products(), "label": "kind"}, "training": QUICK},
}


@pytest.fixture(params=sorted(_STORED_KINDS))
def case(request, monkeypatch):
    monkeypatch.setattr("ecoc_tune.learners.worker.has_bfloat16", lambda device: False)
    prepared = prepare_afresh(load_space(SPACES[request.param]()))
    (loaded,) = prepared.loaded_encoders()
    return loaded, prepared.workload.dataset


def features(loaded, dataset, rows=slice(None)):
    return FeatureWorker(loaded, dataset.input_format, 1, 0).features(dataset.blocks[loaded.encoder.reads][rows])


def test_it_fills_its_slots_and_a_row_depends_on_itself_alone(case):
    loaded, dataset = case
    together = features(loaded, dataset)
    assert together.shape == (dataset.blocks.rows, len(loaded.encoder.slots()))
    assert len(np.unique(together.round(4), axis=0)) > len(together) / 2
    np.testing.assert_allclose(features(loaded, dataset, slice(5, 6)), together[5:6], atol=1e-4)


def test_bfloat16_changes_the_features_little(case, monkeypatch):
    loaded, dataset = case
    exact = features(loaded, dataset)
    monkeypatch.setattr("ecoc_tune.learners.worker.has_bfloat16", lambda device: True)
    assert np.linalg.norm(features(loaded, dataset) - exact) < 0.03 * np.linalg.norm(exact)


def test_it_is_the_same_after_it_was_stored_and_its_source_is_gone(case):
    loaded, dataset = case
    expected = features(loaded, dataset)
    fitted = loaded.fitted_to(expected, dataset.splits.fitting)
    shutil.rmtree(loaded.encoder.network or "shop")
    described = TypeAdapter(AnyEncoder).validate_json(loaded.encoder.model_dump_json())
    restored = LoadedEncoder.from_tensors(described, fitted.tensors())
    assert restored.encoder.slots() == fitted.encoder.slots()
    np.testing.assert_array_equal(features(restored, dataset), expected)


class Counting(InProcess):
    rows = 0

    def features(self, loaded, input_format, block, pieces):
        self.rows += sum(map(len, pieces))
        return super().features(loaded, input_format, block, pieces)


def test_only_rows_that_are_new_to_these_weights_are_computed(case):
    loaded, dataset = case
    features_of(loaded, dataset.input_format, dataset.blocks.take(slice(10, 30)), Counting())
    executor = Counting()
    np.testing.assert_allclose(
        features_of(loaded, dataset.input_format, dataset.blocks, executor), features(loaded, dataset), atol=1e-4
    )
    assert executor.rows == dataset.blocks.rows - 20

    if not loaded.encoder.network:
        return
    name = next(name for name, value in loaded.weights.items() if value.ndim > 1)
    other = LoadedEncoder(loaded.encoder, loaded.weights | {name: loaded.weights[name] + 1})
    executor = Counting()
    features_of(other, dataset.input_format, dataset.blocks, executor)
    assert executor.rows == dataset.blocks.rows
