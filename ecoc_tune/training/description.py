"""All that there is to a trained ensemble but its weights: the content of model.json. It does not import torch."""

from typing import Self

import numpy as np
from pydantic import BaseModel, model_validator

from ecoc_tune.data.formats import InputFormat, Label, VectorFormat
from ecoc_tune.ensemble.combiners import Decoder
from ecoc_tune.spec.recipe import Recipe
from ecoc_tune.spec.schema import Combiner

FORMAT_VERSION = 3


class Description(BaseModel):
    format_version: int = FORMAT_VERSION
    n: int
    classes: list[Label]
    label: str | None = None  # the column that held the classes
    weight: str | None = None  # the column that weighed the rows
    relabel: dict[str, str] = {}
    code: list[list[int]]  # [L][K]: each learner's meta-class of each class
    combiner: Combiner
    learner_weights: list[float]  # [L]
    class_bias: list[float]  # [K]
    temperature: float
    input_format: InputFormat
    feature_format: VectorFormat | None  # of a frozen trunk's or an encoder's features
    recipes: list[Recipe]  # they take turns: learner j has recipe j, in rotation

    @model_validator(mode="after")
    def _shapes_agree(self) -> Self:
        class_counts = {len(self.classes), len(self.class_bias), *map(len, self.code)}
        if len(class_counts) > 1 or len(self.code) != len(self.learner_weights):
            raise ValueError("the classes, the code and the combiner's weights differ in size")
        if any(not 0 <= meta_class < self.n for column in self.code for meta_class in column):
            raise ValueError("the code has a meta-class that the learners lack")
        return self

    def decoder(self) -> Decoder:
        return Decoder(self.combiner, np.array(self.learner_weights), np.array(self.class_bias))

    def of_plain_networks(self, recipes: list[Recipe], learners: int) -> "Description":
        """Returns that of a plain ensemble for the same inputs and classes, with nothing fitted."""
        n_classes = len(self.classes)
        return self.model_copy(
            update={
                "n": n_classes,
                "code": [list(range(n_classes))] * learners,
                "combiner": "log_likelihood",
                "learner_weights": [1.0] * learners,
                "class_bias": [0.0] * n_classes,
                "temperature": 1.0,
                "recipes": recipes,
            }
        )
