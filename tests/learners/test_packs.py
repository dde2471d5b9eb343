from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from ecoc_tune.learners.losses import distillation_losses, label_losses
from ecoc_tune.learners.mlp_layers import WithBags, mlp, tabular
from ecoc_tune.learners.packs import SingleNetwork, StackedMlps, dropout_masks, term_masks

LEARNERS, ROWS, FEATURES, OUTPUTS, TERMS, BAG = 3, 11, 7, 5, 21, 4
NETWORKS = {
    "mlp": lambda: mlp((FEATURES,), OUTPUTS, [9, 6]),
    "linear": lambda: tabular((FEATURES,), OUTPUTS, [], frequencies=0, dropout=0.0, numbers=5),
    "cosines alone": lambda: tabular((FEATURES,), OUTPUTS, [], frequencies=2, dropout=0.0, numbers=7),
    "no dropout": lambda: tabular((FEATURES,), OUTPUTS, [9], frequencies=0, dropout=0.0, numbers=5),
    "every layer": lambda: tabular((FEATURES,), OUTPUTS, [9, 6], frequencies=4, dropout=0.25, numbers=5),
}


def network_and_rows(kind, has_terms):
    network, x = NETWORKS[kind](), torch.randn(ROWS, FEATURES)
    if has_terms:
        network = WithBags(network, TERMS, BAG)
        nn.init.normal_(network.terms)
        x = torch.cat([x, torch.randint(TERMS, (ROWS, BAG)), torch.randn(ROWS, BAG).relu()], dim=1)
    return network, x


def by_autograd(network, x, wanted, masks):
    """Its weights after one step of gradient descent at a rate of 1."""
    if masks and isinstance(network, WithBags):
        x = torch.cat([x[:, :-BAG], x[:, -BAG:] * masks.pop(0)], dim=1)
    for layer in network.eval():
        if masks and isinstance(layer, nn.Dropout):
            layer.register_forward_hook(lambda *call: call[-1] * masks.pop(0).T)
    nn.functional.cross_entropy(network(x), wanted).backward()
    return {key: (value - value.grad).detach() for key, value in network.named_parameters()}


@pytest.mark.parametrize(("dtype", "atol"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize("has_terms", [False, True])
@pytest.mark.parametrize("kind", NETWORKS)
def test_a_stack_takes_the_step_that_autograd_gives_each_network(kind, has_terms, dtype, atol):
    torch.manual_seed(0)
    networks, rows = zip(*(network_and_rows(kind, has_terms) for _ in range(LEARNERS)), strict=True)
    masks, twin = (dropout_masks(networks[0], range(LEARNERS), ROWS, dtype) for _ in range(2))
    pack = StackedMlps(networks, masks, dtype, compiles=False)
    wanted, drawn = torch.randn(LEARNERS, ROWS, OUTPUTS).softmax(dim=2), next(twin)
    distillation_losses(pack.logits(torch.cat(rows)), wanted).mean(dim=1).sum().backward()
    torch.optim.SGD(pack.parameter_groups(1.0)).step()
    for place, state in enumerate(pack.state_dicts()):
        expected = by_autograd(networks[place], rows[place], wanted[place], [own[place].float() for own in drawn])
        state = {key: value[: len(expected[key])] for key, value in state.items()}
        torch.testing.assert_close(state, expected, atol=atol, rtol=0)


@pytest.mark.parametrize(("smoothing", "class_head"), [(0.0, 0.0), (0.1, 0.0), (0.1, 0.3)])
def test_the_loss_is_cross_entropy_on_meta_classes_and_on_the_class_head(smoothing, class_head):
    torch.manual_seed(0)
    n, n_classes = 3, 6
    network, x = nn.Linear(FEATURES, n + n_classes * bool(class_head)), torch.randn(ROWS, FEATURES)
    column, classes = torch.randperm(n_classes) % n, torch.randint(n_classes, (ROWS,))
    loss = partial(nn.functional.cross_entropy, label_smoothing=smoothing)
    of_head = class_head and class_head * loss(network(x)[:, n:], classes)
    expected = loss(network(x)[:, :n], column[classes]) + of_head

    recipe = SimpleNamespace(label_smoothing=smoothing, class_head=class_head)
    logits = SingleNetwork(network, (), torch.float32, compiles=False).logits(x)
    torch.testing.assert_close(
        label_losses(logits, classes[None], columns=column[None], n=n, settings=recipe).mean(), expected
    )


def test_dropout_masks_keep_the_mean_and_differ_by_learner():
    masks = torch.cat(next(dropout_masks(NETWORKS["every layer"](), [1, 2, 3], 400, torch.float32)), dim=1)
    assert masks.shape == (3, 15, 400)
    assert masks.mean() == pytest.approx(1, abs=0.03)
    assert (masks == 0).float().mean() == pytest.approx(0.25, abs=0.02)
    assert not torch.equal(*masks[:2])


def test_a_learner_drops_the_same_terms_in_any_pack():
    network = WithBags(NETWORKS["mlp"](), TERMS, bag_width=30)
    masks = next(term_masks(network, 0.25, [1, 2, 3], 200))
    assert masks.shape == (3, 200, 30)
    assert masks.mean() == pytest.approx(1, abs=0.03)
    assert (masks == 0).float().mean() == pytest.approx(0.25, abs=0.02)
    assert not torch.equal(*masks[:2])
    assert torch.equal(next(term_masks(network, 0.25, [2], 200))[0], masks[1])


def test_a_layer_that_cannot_be_stacked_is_refused():
    network = nn.Sequential(nn.Linear(FEATURES, 3), nn.Softmax(dim=1))
    pack = StackedMlps([network], dropout_masks(network, [0], ROWS, torch.float32), torch.float32, compiles=False)
    with pytest.raises(TypeError, match="Softmax"):
        pack.logits(torch.zeros(ROWS, FEATURES))
