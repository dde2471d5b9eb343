"""Pretrained networks. Frozen, each is an encoder: it reads one block, and adds a block of features."""

from ecoc_tune.encoders import image, text  # noqa: F401  (each kind registers itself)
