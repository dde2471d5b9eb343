import zipfile

import numpy as np
import pytest
import torch
from PIL import Image

from ecoc_tune import InputError
from ecoc_tune.inputs.sources.unlabelled import encoded_pieces
from ecoc_tune.space.keys import Data
from tests.support import assert_read_alike, blobs, load_dataset, matrix, pictures, table


@pytest.mark.parametrize("seed", range(8))
def test_splits_are_stratified_and_disjoint(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(5, 90, size=7)
    y = rng.permutation(np.repeat(np.arange(7), counts))
    splits = load_dataset(Data(split_seed=seed), (rng.normal(size=(len(y), 2)), y)).splits
    assert sorted([*splits.train, *splits.validation, *splits.test]) == list(range(len(y)))
    assert np.abs(np.bincount(y[splits.test]) - 0.2 * counts).max() <= 1


def test_a_lone_row_trains_with_a_warning(caplog):
    y = np.array(["a"] * 50 + ["b"] * 50 + ["lone"])
    assert 100 in load_dataset(Data(), (np.arange(101.0)[:, None], y)).splits.train
    assert "no validation rows: 'lone'" in caplog.text


@pytest.mark.parametrize("seed", range(5))
def test_a_group_stays_on_one_side(seed):
    frame = table().assign(owner=np.random.default_rng(seed).integers(30, size=240))
    dataset = load_dataset(Data(label="kind", group="owner", split_seed=seed), frame)
    parts = [set(frame.owner[rows]) for rows in (dataset.splits.train, dataset.splits.validation, dataset.splits.test)]
    assert sum(map(len, parts)) == frame.owner.nunique()
    assert matrix(dataset).shape[1] == 5
    assert 0.1 < len(dataset.splits.test) / 240 < 0.3


@pytest.mark.parametrize("names", [[1, 2, 5, 70], ["a", "b", "c", "d"], [0.5, 1.5, 2.5, 3.5]])
def test_any_labels_work(names):
    x, y = blobs(4)
    dataset = load_dataset(Data(), (x, np.array(names)[y]))
    assert dataset.classes == names
    assert (dataset.splits.labels == y).all()


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_values_that_are_not_finite_are_located(value):
    x, y = blobs()
    x[17, 3] = value
    with pytest.raises(InputError, match=r"at index \[17, 3\]"):
        load_dataset(Data(), (x, y))


def test_images_may_come_in_any_container():
    x, y = pictures()
    np.savez("d.npz", x=x, y=y)

    class Photos(torch.utils.data.Dataset):
        def __len__(self):
            return len(x)

        def __getitem__(self, index):
            return Image.fromarray(x[index]), y[index]

    tensors = torch.tensor(x).permute(0, 3, 1, 2), torch.tensor(y)
    sources = [
        (x, y),
        (x.astype(int), y.tolist()),
        tensors,
        torch.utils.data.TensorDataset(*tensors),
        Photos(),
        "d.npz",
    ]
    for source in sources:
        assert_read_alike(load_dataset(Data(), source), load_dataset(Data(), (x, y)))


def test_pixels_on_another_scale_are_refused():
    x, y = pictures()
    for trained_on, given in ((x, x / 255), (x / 255, x)):
        with pytest.raises(InputError, match="Scale them alike"):
            list(encoded_pieces(given, load_dataset(Data(), (trained_on, y)).input_format))


def test_an_npz_brings_its_own_test_rows_and_class_names():
    (x, y), (x_test, y_test) = blobs(3), blobs(3, 4, seed=1)
    np.savez("d.npz", X_train=x, y_train=y, X_test=x_test, y_test=y_test, classes=["z", "y", "x"])
    dataset = load_dataset(Data(source="d.npz"))
    assert (matrix(dataset)[dataset.splits.test] == x_test).all()
    assert [dataset.classes[label] for label in dataset.splits.labels[:3]] == ["z", "y", "x"]


def test_pickles_are_never_loaded():
    np.savez("d.npz", x=blobs()[0], y=blobs()[1].astype(object))
    with pytest.raises(InputError, match="never loaded"):
        load_dataset(Data(source="d.npz"))


def test_data_too_large_for_memory_is_refused_unread(monkeypatch):
    with pytest.raises(InputError, match=r"the limit is .* GB"):
        load_dataset(Data(), (np.broadcast_to(np.float32(0), (10**7, 10**6)), np.zeros(10**7)))
    monkeypatch.setattr("ecoc_tune.inputs.limits.MEMORY_SHARE", 1e-7)
    with zipfile.ZipFile("d.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", bytes(10**6))
    with pytest.raises(InputError, match="the limit is"):
        load_dataset(Data(source="d.npz"))
