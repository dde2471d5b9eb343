"""What holds for every family of learners, and for one that is added."""

from pathlib import Path

import numpy as np
import pytest
import torch
from pydantic import TypeAdapter

from ecoc_tune import load_model
from ecoc_tune.ensemble.pools import Pool
from ecoc_tune.errors import InputError
from ecoc_tune.learners import families
from ecoc_tune.learners.families import FAMILIES, AnyRecipe
from ecoc_tune.learners.tasks import TrainingTask
from ecoc_tune.learners.worker import Worker
from ecoc_tune.runs.folder import RunFolder
from ecoc_tune.space.loading import load_space
from ecoc_tune.tasks.features import ready_to_train
from ecoc_tune.tasks.preparing import prepare_afresh
from tests.in_process import InProcess
from tests.learners.nearest_neighbours import NearestNeighbours
from tests.support import QUICK, banked, blobs, pictures, quick_space, table, write_timm

EXAMPLES = {
    "MlpRecipe": ("table", QUICK | {"epochs": 15}),
    "TreesRecipe": ("table", {"network": "boosted_trees", "steps": 20}),
    "LinearRecipe": ("table", {"network": "linear"}),
    "NeighboursRecipe": ("table", {"network": "neighbours", "steps": 30}),
    "OwnRecipe": ("table", {"network": "tests.learners.test_terms:own", "epochs": 15, "lr": 0.05}),
    "NearestNeighbours": ("table", {"network": "nearest_neighbours"}),
    "ConvolutionalRecipe": (
        "images",
        {"network": "small_cnn", "options": {"width": 4}, "epochs": 12, "batch_size": 16},
    ),
    "LibraryRecipe": ("images", {"network": "net", "epochs": 12, "lr": 3e-3, "batch_size": 16}),
    "TailRecipe": ("images", {"network": "net", "freeze": 0.5, "epochs": 12, "lr": 3e-3, "batch_size": 16}),
    "HeadRecipe": ("images", {"network": "net", "freeze": True, "options": {"hidden": [16]}}),
}


@pytest.fixture(autouse=True)
def _one_more_family(monkeypatch):
    monkeypatch.setattr(families, "FAMILIES", [NearestNeighbours, *FAMILIES])


@pytest.mark.parametrize("family", [NearestNeighbours, *FAMILIES], ids=lambda family: family.__name__)
@pytest.mark.slow
def test_every_family_learns_repeats_and_is_stored(family):
    kind, training = EXAMPLES[family.__name__]
    torch.manual_seed(0)
    write_timm("test_resnet", input_size=(3, 32, 32), crop_pct=1.0)
    x, y = blobs(4, noise=0.3) if kind == "table" else pictures(rows=24)
    np.savez("data.npz", x=x, y=y)
    prepared = prepare_afresh(load_space({"data": {"source": "data.npz", "folds": 1}, "training": training}))
    (recipe,) = prepared.manifest.recipes
    assert type(recipe) is family

    restored = TypeAdapter(AnyRecipe).validate_json(recipe.model_dump_json())
    assert restored == recipe
    again = prepare_afresh(load_space({"data": {"source": "data.npz", "folds": 1}, "training": recipe.training_keys()}))
    assert again.manifest.recipes[0].name == recipe.name

    workload = ready_to_train(prepared, RunFolder(Path("run")), prepared.manifest, InProcess())
    pool = Pool("plain", 4, recipes=(recipe.name,))
    first, second = (TrainingTask(pool, pool.learner(index), recipe, np.arange(4), index) for index in range(2))
    worker = Worker(workload, 1, 0)
    (alone,) = worker.train([second])
    dataset = workload.dataset
    test = dataset.splits.test
    assert (alone.outputs["test"].argmax(axis=1) == dataset.splits.labels[test]).mean() > 0.7
    np.testing.assert_allclose(
        np.exp(worker.train([first, second])[1].outputs["test"]), np.exp(alone.outputs["test"]), atol=0.02
    )

    module = restored.module(recipe.layout(dataset.layouts), 4, alone.weights, workload.functions)
    inputs = torch.tensor(dataset.blocks.only(recipe.blocks(dataset.layouts)).take(test).side_by_side())
    np.testing.assert_allclose(module(inputs).log_softmax(dim=1).detach(), alone.outputs["test"], atol=1e-4)


@pytest.mark.slow
def test_a_new_family_is_searched_resumed_exported_and_predicts(search_here):
    rows = table()
    training = {"network": "nearest_neighbours", "options": {"neighbours": {"choices": [1, 7]}}}
    space = quick_space(data={"label": "kind"}, training=training)
    first = search_here(space, data=rows)
    assert first.best.recipe["network"] == "nearest_neighbours"
    assert first.best.test_accuracy > 0.7

    before = banked("run")
    extended = search_here(space | {"space": {"n": [3, 6], "learners": [8]}}, data=rows)
    assert before.items() < banked("run").items()

    new_rows = table(seed=3)
    expected = extended.model().predict_proba(new_rows)
    np.testing.assert_allclose(load_model(extended.export("plain")).predict_proba(new_rows), expected)
    np.testing.assert_allclose(
        load_model(extended.export("onnx", onnx=True)).predict_proba(new_rows), expected, atol=1e-3
    )


def test_a_key_that_a_family_lacks_is_refused(search_here):
    with pytest.raises(InputError, match="epochs: 3 does not apply to the network 'nearest_neighbours'"):
        search_here(quick_space(training={"network": "nearest_neighbours", "epochs": 3}), data=blobs())
