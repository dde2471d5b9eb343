"""All that there is to a trained ensemble but its weights: the content of model.json. It does not import torch."""

from typing import Self

import numpy as np
from pydantic import BaseModel, model_validator

from ecoc_tune.encoders.encoder import AnyEncoder, layouts_of
from ecoc_tune.encoders.hub import Weights
from ecoc_tune.ensemble.combiners import Decoder
from ecoc_tune.ensemble.policy import Policy
from ecoc_tune.ensemble.reference import Reference
from ecoc_tune.inputs.blocks import Layouts
from ecoc_tune.inputs.input_format import InputFormat, Label
from ecoc_tune.learners.families import AnyRecipe
from ecoc_tune.learners.recipe import Recipe, blocks_read
from ecoc_tune.space.keys import Combiner

FORMAT_VERSION = 5


class Member(BaseModel):
    """One ensemble of a model."""

    weight: float = 1.0  # in the mean of the members' probabilities
    n: int
    code: list[list[int]]  # [L][K]: each learner's meta-class of each class
    combiner: Combiner
    learner_weights: list[float]  # [L]
    class_bias: list[float]  # [K]
    temperature: float
    recipes: list[AnyRecipe]  # they take turns: learner j has recipe j, in rotation

    @model_validator(mode="after")
    def _shapes_agree(self) -> Self:
        if len({len(self.class_bias), *map(len, self.code)}) > 1 or len(self.code) != len(self.learner_weights):
            raise ValueError("the code and the combiner's weights differ in size")
        if any(not 0 <= meta_class < self.n for column in self.code for meta_class in column):
            raise ValueError("the code has a meta-class that the learners lack")
        return self

    def decoder(self) -> Decoder:
        return Decoder(self.combiner, np.array(self.learner_weights), np.array(self.class_bias))


class Description(BaseModel):
    format_version: int = FORMAT_VERSION
    classes: list[Label]
    label: str | None = None  # the column that held the classes
    weight: str | None = None  # the column that weighed the rows
    relabel: dict[str, str | None] = {}
    members: list[Member]  # the heaviest first
    temperature: float = 1.0  # of the mean of several members
    is_tested: bool = True  # False once its learners have trained on the test rows
    input_format: InputFormat
    encoders: list[AnyEncoder]  # those whose features the learners read
    policy: Policy = Policy()
    reference: Reference | None = None  # models of earlier releases have none

    @model_validator(mode="after")
    def _classes_agree(self) -> Self:
        if any(len(member.class_bias) != len(self.classes) for member in self.members):
            raise ValueError("the classes and the code differ in size")
        return self

    @property
    def recipes(self) -> list[Recipe]:
        return [recipe for member in self.members for recipe in member.recipes]

    @property
    def learners(self) -> int:
        return sum(len(member.code) for member in self.members)

    @property
    def may_abstain(self) -> bool:
        return self.members[0].combiner == "majority" or self.policy.precision is not None

    def layouts(self) -> Layouts:
        return layouts_of(self.input_format, self.encoders)

    def of_plain_networks(self, recipes: list[Recipe], learners: int) -> "Description":
        """Returns that of a plain ensemble for the same inputs and classes, with nothing fitted."""
        n_classes = len(self.classes)
        read = blocks_read(recipes, self.layouts())
        plain = Member(
            n=n_classes,
            code=[list(range(n_classes))] * learners,
            combiner="log_likelihood",
            learner_weights=[1.0] * learners,
            class_bias=[0.0] * n_classes,
            temperature=1.0,
            recipes=recipes,
        )
        encoders = [encoder for encoder in self.encoders if encoder.name in read]
        unfitted = {"temperature": 1.0, "policy": Policy(), "reference": None}
        return self.model_copy(update={"members": [plain], "encoders": encoders} | unfitted)


def ensemble_weights(encoders: list[Weights], learners: list[Weights]) -> Weights:
    """Returns all the tensors: `trunk/...`, `trunk1/...` of the encoders, and `0/...`, `1/...` of the learners.

    The learners of the members follow each other.
    """
    by_owner = {_encoder_owner(index): weights for index, weights in enumerate(encoders)}
    by_owner |= {str(index): weights for index, weights in enumerate(learners)}
    return {f"{owner}/{name}": tensor for owner, weights in by_owner.items() for name, tensor in weights.items()}


def encoder_and_learner_weights(weights: Weights) -> tuple[list[Weights], list[Weights]]:
    """Undoes `ensemble_weights`."""
    by_owner: dict[str, Weights] = {}
    for full_name, tensor in weights.items():
        owner, _, name = full_name.partition("/")
        by_owner.setdefault(owner, {})[name] = tensor
    learners = [by_owner[str(index)] for index in range(sum(map(str.isdigit, by_owner)))]
    return [by_owner[_encoder_owner(index)] for index in range(len(by_owner) - len(learners))], learners


def _encoder_owner(index: int) -> str:
    return f"trunk{index or ''}"
