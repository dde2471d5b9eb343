"""The entries of a mix: the networks, and learners of other kinds, which err on other rows."""

from ecoc_tune.inputs.blocks import VALUES, slots_in
from ecoc_tune.learners.entry import Entry
from ecoc_tune.learners.families.linear import LINEAR
from ecoc_tune.learners.families.neighbours import NEIGHBOURS
from ecoc_tune.learners.families.trees import BOOSTED_TREES
from ecoc_tune.learners.network_recipe import blocks_of_rows
from ecoc_tune.learners.recipe import Problem
from ecoc_tune.space.keys import has_many_classes
from ecoc_tune.space.training import Reads, RecipeKeys

_MOST_CLASSES_FOR_NEIGHBOURS = 250  # with more, few rows would meet one of their own class in a batch
_NETWORKS_FOR_THE_COLUMNS_ALONE = {"gentle", "firm", "one_layer"}
_FEWEST_CLASSES_FOR_CODES_TO_WIN = 20  # with trees


def entries_of_a_mix(networks: dict[str, Entry], problem: Problem) -> dict[str, Entry]:
    """Returns those that suit the data. `networks` are the default network's own entries."""
    if has_many_classes(problem.n_classes):
        return networks
    layouts = problem.layouts
    has_features = bool(blocks_of_rows(layouts, "features"))
    entries = dict(networks)
    if has_features and VALUES in layouts:
        # With these the mix can do without the encoder, and the columns cannot drown in its features.
        for name in networks.keys() & _NETWORKS_FOR_THE_COLUMNS_ALONE:
            keys = networks[name].keys.model_copy(update={"reads": "columns"})
            entries[name] = networks[name].model_copy(update={"keys": keys})
    elif has_features:
        entries.pop("one_layer", None)  # the probe is the same model, better penalised
    if problem.dense_inputs(blocks_of_rows(layouts)):
        entries["probe"] = Entry(
            keys=RecipeKeys(network=LINEAR), comes_first=True, noise=0, expected_loss_of_a_code=None
        )
        if problem.n_classes <= _MOST_CLASSES_FOR_NEIGHBOURS:
            entries["neighbours"] = Entry(
                keys=RecipeKeys(network=NEIGHBOURS), expected_loss=1.05 if has_features else 0.95
            )
    if any(not slot.is_sparse for slot in slots_in(layouts.get(VALUES))):
        entries |= _trees("columns" if has_features else "all", problem.n_classes)
        if "neighbours" in entries and not has_features:
            # Cosines let it tell close values apart, which helps where trees do well.
            with_cosines = RecipeKeys(network=NEIGHBOURS, options={"frequencies": 8})
            entries["detailed_neighbours"] = Entry(keys=with_cosines, follows="few_trees")
    return entries


def _trees(reads: Reads, n_classes: int) -> dict[str, Entry]:
    """Boosting grows a tree for each class in each round, so a few rounds show first whether trees suit the data."""
    keys = RecipeKeys(network=BOOSTED_TREES, reads=reads, options={"terms": False})
    of_a_code = 0.8 if n_classes >= _FEWEST_CLASSES_FOR_CODES_TO_WIN else 1.1
    few = keys.model_copy(update={"steps": 25, "lr": 0.25})
    return {
        "few_trees": Entry(keys=few, noise=0.08, expected_loss_of_a_code=of_a_code),
        "trees": Entry(
            keys=keys, follows="few_trees", expected_loss=0.95, noise=0.03, expected_loss_of_a_code=of_a_code
        ),
    }
