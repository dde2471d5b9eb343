"""How a model's answers looked on held-out rows. New rows are compared with that."""

import numpy as np
from pydantic import BaseModel


class Reference(BaseModel):
    rows: float  # how many independent rows these figures are worth
    accuracy: float
    mean_probability: float  # of each row's likeliest class
    variance_of_probability: float
    # As many rows reached it as were right. So the share of new rows that reach it estimates the accuracy on those:
    # the average thresholded confidence of Garg et al. (2022).
    probability_of_the_right: float
    predictions: list[int]  # [K] how often each class was the likeliest

    @staticmethod
    def of(probabilities: np.ndarray, is_right: np.ndarray, rows: float, predictions: np.ndarray) -> "Reference":
        """`probabilities` are [m], of each row's likeliest class."""
        accuracy = float(is_right.mean())
        return Reference(
            rows=rows,
            accuracy=accuracy,
            mean_probability=float(probabilities.mean()),
            variance_of_probability=float(probabilities.var()),
            probability_of_the_right=float(np.quantile(probabilities, 1 - accuracy)),
            predictions=predictions.tolist(),
        )
