"""scikit-learn's models, as baselines. Each is banked as one learner with outputs and no weights."""

import time
from typing import Any

import numpy as np

from ecoc_tune.data.dataset import Dataset
from ecoc_tune.ensemble.pools import Failed
from ecoc_tune.training.orders import Order, Trained

_FOREST_TREES = 300
# Gradient boosting grows a tree for each class in each round, which takes hours on raw pixels.
_MOST_BOOSTED_FEATURES = 256
_COMPONENTS = 64


def _random_forest(shape: tuple[int, ...], seed: int) -> Any:
    from sklearn.ensemble import RandomForestClassifier

    return RandomForestClassifier(_FOREST_TREES, random_state=seed)


def _gradient_boosting(shape: tuple[int, ...], seed: int) -> Any:
    from sklearn.decomposition import PCA
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.pipeline import make_pipeline

    # Without the penalty, boosting on many classes takes huge steps and diverges.
    model = HistGradientBoostingClassifier(l2_regularization=1.0, early_stopping=False, random_state=seed)
    if shape[1] <= _MOST_BOOSTED_FEATURES:
        return model
    return make_pipeline(PCA(min(_COMPONENTS, shape[0]), random_state=seed), model)


CLASSIC_MODELS = {"random_forest": _random_forest, "gradient_boosting": _gradient_boosting}


class ClassicModels:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset

    def train(self, pack: list[Order]) -> list[Trained | Failed]:
        return [self._train_one(order) for order in pack]

    def _train_one(self, order: Order) -> Trained:
        began, splits = time.perf_counter(), self._dataset.splits
        train = self._features(order, splits.train)
        model = CLASSIC_MODELS[order.pool.method](train.shape, order.seed % 2**32)
        model.fit(train, splits.labels[splits.train])
        outputs = {
            part: np.log(model.predict_proba(self._features(order, rows)) + 1e-6).astype(np.float32)
            for part, rows in (("validation", splits.validation), ("test", splits.test))
        }
        return Trained(outputs, {}, time.perf_counter() - began)

    def _features(self, order: Order, rows: np.ndarray) -> np.ndarray:
        import torch

        from ecoc_tune.training.scaling import make_scaler

        x, input_format = self._dataset.x[rows], self._dataset.input_format
        if input_format.kind == "image":
            return x.reshape(len(rows), -1).astype(np.float32)
        return make_scaler(input_format, order.recipe)(torch.tensor(x)).numpy()
