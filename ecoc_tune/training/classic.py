"""scikit-learn's models, as baselines. Each is banked as one learner with outputs and no weights."""

import time
import warnings
from typing import Any

import numpy as np

from ecoc_tune.data.dataset import Dataset
from ecoc_tune.ensemble.pools import Failed
from ecoc_tune.training.orders import Order, Trained, scored_parts

_FOREST_TREES = 300
# Gradient boosting grows a tree for each class in each round, which takes hours on raw pixels.
_MOST_BOOSTED_FEATURES = 256
_COMPONENTS = 64
_ROWS_TO_TUNE_ON = 5000


def _random_forest(x: Any, seed: int) -> Any:
    from sklearn.ensemble import RandomForestClassifier

    return RandomForestClassifier(_FOREST_TREES, random_state=seed)


def _gradient_boosting(x: Any, seed: int) -> Any:
    from sklearn.decomposition import PCA
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.pipeline import make_pipeline

    # Without the penalty, boosting on many classes takes huge steps and diverges.
    model = HistGradientBoostingClassifier(l2_regularization=1.0, early_stopping=False, random_state=seed)
    if x.shape[1] <= _MOST_BOOSTED_FEATURES:
        return model
    return make_pipeline(PCA(min(_COMPONENTS, x.shape[0] - 1), random_state=seed), model)


def _linear(x: Any, seed: int) -> Any:
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV, ShuffleSplit
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    inner = ShuffleSplit(max(1, min(5, _ROWS_TO_TUNE_ON // x.shape[0])), test_size=0.2, random_state=seed)
    tuned = GridSearchCV(LogisticRegression(max_iter=300), {"C": [1, 0.1, 10, 0.01, 100]}, cv=inner)
    return make_pipeline(StandardScaler(), tuned) if isinstance(x, np.ndarray) else tuned


CLASSIC_MODELS = {"linear": _linear, "random_forest": _random_forest, "gradient_boosting": _gradient_boosting}


class ClassicModels:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset

    def train(self, pack: list[Order]) -> list[Trained | Failed]:
        return [self._train_one(order) for order in pack]

    def _train_one(self, order: Order) -> Trained:
        began, splits = time.perf_counter(), self._dataset.splits
        rows = splits.training(order.learner.fold)
        train = self._features(order, rows)
        model = CLASSIC_MODELS[order.pool.method](train, order.seed % 2**32)
        with warnings.catch_warnings(action="ignore"):  # of a weak penalty that does not converge
            model.fit(train, splits.labels[rows])
        outputs = {}
        for part, rows in scored_parts(order, splits).items():
            probabilities = np.zeros((len(rows), order.pool.n))  # a fold's training rows may lack a class
            probabilities[:, model.classes_] = model.predict_proba(self._features(order, rows))
            outputs[part] = np.log(probabilities + 1e-6).astype(np.float32)
        return Trained(outputs, {}, time.perf_counter() - began)

    def _features(self, order: Order, rows: np.ndarray) -> Any:
        """Sparse, where there is a large vocabulary."""
        import torch
        from scipy import sparse

        from ecoc_tune.training.scaling import RowScaler

        x, input_format = self._dataset.x[rows], self._dataset.input_format
        if input_format.kind == "image":
            return x.reshape(len(rows), -1).astype(np.float32)
        scaler = RowScaler(input_format.slots(), robust=order.recipe.learner_network == "tabular")
        if scaler.output_shape[0] <= _MOST_BOOSTED_FEATURES or not len(scaler.rarity):
            return scaler(torch.tensor(x)).numpy()
        indices, weights = (own.numpy() for own in scaler.bags(torch.tensor(x)))
        places = np.nonzero(weights)
        terms = sparse.csr_matrix((weights[places], (places[0], indices[places])), (len(rows), len(scaler.rarity)))
        return sparse.hstack([sparse.csr_matrix(scaler.dense(torch.tensor(x)).numpy()), terms], "csr")
