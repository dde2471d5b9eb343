from pathlib import Path

import pytest

from ecoc_tune import InputError
from ecoc_tune.encoders.image_networks import is_on_the_hub
from ecoc_tune.space.keys import Data
from ecoc_tune.space.loading import load_space, shipped_spaces
from tests.support import load_dataset, pictures, recipe_for


def loaded(text, *overrides):
    Path("space.yaml").write_bytes(text.encode())
    return load_space("space.yaml", overrides)


def test_numbers_are_numbers_and_names_are_names():
    space = loaded("\ufeffdata:\r\n  label: no\r\n  drop: [007, true, 1e3]\r\ntraining:\r\n  lr: 1e-3\r\n")
    assert (space.data.label, space.data.drop, space.training.lr) == ("no", ["007", "true", "1e3"], 0.001)


def test_a_section_left_empty_means_its_defaults():
    assert loaded("data:\n  source: digits\nbudget:\ncompare:\n") == loaded("data: {source: digits}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data:\n\tsource: x", "line 2.*tabs"),
        ("seed: 1\nseed: 2", "line 2.*duplicate key"),
        ("training:\n  epoch: 5", r"training\.epoch\..*'epochs'"),
        ("epochs: 5", r"'training\.epochs'"),
        ("space:\n  n: {low: 2, hihg: 5}", r"space\.n\.hihg.*'high'"),
        ("space:\n  n: [1, 2]", r"space\.n should be 2 or more"),
        ("space:\n  learners: {low: 9, high: 3}", "low at or below high"),
        ("space:\n  learners: [1000000]", "limit of 1,000"),
        ("space:\n  learners: {low: 1, high: 1000000000000}", "limit of 1,000"),
        ("training: {epochs: true}", r"training\.epochs should be a number"),
        ("training: {epochs: 2, steps: 2}", "not both"),
        ("training: {lr: .nan}", r"training\.lr"),
        ("combiner: votes", "combiner should be.*'vote'"),
        ("budget: {time: soon}", "duration"),
        ("data: {test: 20}", r"data\.test should be less than 1"),
        ("resources: {gpus: 2}", "at most 1"),
        ("data: digits", "mapping"),
        ("a,b\n1,2", "holds no keys"),
        ("seed: !!python/object/apply:os.getcwd []", "line 1"),
        ("a: &a [*a]", "limit of 10,000"),
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 60)),
            "limit of 10,000",
        ),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(InputError, match=message):
        loaded(text)


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("30m", 1800), ("1h 30min", 5400), ("2.5", 2.5)])
def test_durations(text, seconds):
    assert loaded(f"budget:\n  time: {text}").budget.time == seconds


def test_paths_belong_to_their_file_and_overrides_to_the_shell(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "s.yaml").write_text("data: {source: a.csv, test: b.csv, validation: 0.1}")
    data = load_space("project/s.yaml", ["data.test=c.csv"]).data
    assert (data.source, data.test, data.validation) == (str(tmp_path / "project/a.csv"), str(tmp_path / "c.csv"), 0.1)


def test_overrides():
    space = loaded(
        "training: {steps: 9}", "training.epochs=2", "space.n=3", "training.options.hidden=[4]", "data.label=007"
    )
    assert (space.training.epochs, space.training.steps, space.grid.n) == (2, None, [3])
    assert (space.training.options, space.data.label) == ({"hidden": [4]}, "007")
    with pytest.raises(InputError, match="KEY=VALUE"):
        loaded("seed: 1", "seed")


def test_a_list_of_networks_shares_the_other_keys():
    members = loaded("training:\n  epochs: 3\n  network: [mlp, {network: lenet, steps: 7}]").training.members()
    assert [(m.network, m.epochs, m.steps) for m in members] == [("mlp", 3, None), ("lenet", None, 7)]


def test_an_unknown_space_gets_the_nearest_name():
    with pytest.raises(InputError, match="Did you mean 'digits'"):
        load_space("digit")


def test_every_shipped_space_is_valid_for_its_data():
    from ecoc_tune.searching.grid import Grid, default_grid

    classes = {"cifar100": 100, "flowers102": 102}
    images = load_dataset(Data(), pictures(side=32))
    assert len(shipped_spaces()) == 12
    for name in shipped_spaces():
        space = load_space(name)
        n_classes = classes.get(space.data.source, 10)
        points = default_grid(space.grid, n_classes, 16)
        assert n_classes in Grid.of(space.model_copy(update={"grid": points}), n_classes).sizes
        for member in space.training.members():
            if not is_on_the_hub(member.network):  # those would be downloaded
                assert (
                    recipe_for(
                        images, member.model_dump() | {"weights": None, "network": member.network or "small_cnn"}
                    ).lr
                    > 0
                )


def test_pasted_no_break_spaces_are_spaces():
    Path("s.yaml").write_text("data:\n\u00a0 label:\u00a0a\u00a0b\n  columns: {007:\u00a0date}\n", encoding="utf-8")
    data = load_space("s.yaml").data
    assert (data.label, data.columns) == ("a\u00a0b", {"007": "date"})
