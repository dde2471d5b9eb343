"""All that there is to a trained ensemble but its weights: the content of model.json. Needs no torch."""

import numpy as np
from pydantic import AliasChoices, BaseModel, Field

from ecoc_tune.data.formats import InputFormat, Label, VectorFormat
from ecoc_tune.ensemble.combiners import Decoder
from ecoc_tune.spec.recipe import Recipe
from ecoc_tune.spec.schema import Combiner

FORMAT_VERSION = 2


class Description(BaseModel):
    format_version: int = FORMAT_VERSION
    n: int
    classes: list[Label]
    label: str | None = None  # the column that held them
    code: list[list[int]]  # [L][K]: each learner's meta-class of each class
    combiner: Combiner
    learner_weights: list[float]
    class_bias: list[float]
    temperature: float
    input_format: InputFormat
    feature_format: VectorFormat | None  # of a frozen trunk's or an encoder's features
    recipes: list[Recipe] = Field(validation_alias=AliasChoices("recipes", "blueprints"))  # in rotation

    def decoder(self) -> Decoder:
        return Decoder(self.combiner, np.array(self.learner_weights), np.array(self.class_bias))

    def of_plain_networks(self, recipes: list[Recipe], learners: int) -> "Description":
        """For the same inputs and classes, with nothing fitted."""
        n = len(self.classes)
        code = {"n": n, "code": [list(range(n))] * learners, "learner_weights": [1.0] * learners, "recipes": recipes}
        return self.model_copy(
            update=code | {"combiner": "log_likelihood", "class_bias": [0.0] * n, "temperature": 1.0}
        )
