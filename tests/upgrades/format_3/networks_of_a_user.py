from torch import nn


def linear(input_shape, n_outputs):
    return nn.Linear(input_shape[0], n_outputs)
