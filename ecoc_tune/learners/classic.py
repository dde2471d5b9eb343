"""scikit-learn's models, as baselines. Each is banked as one learner with outputs and no weights."""

import time
import warnings
from typing import Any

import numpy as np

from ecoc_tune.inputs.blocks import PixelLayout
from ecoc_tune.inputs.dataset import Dataset
from ecoc_tune.learners.assignment import TrainedLearner
from ecoc_tune.learners.hiding import UNKNOWN_LEVEL, hidden_cells, positions_of_subjects
from ecoc_tune.learners.tasks import TrainingTask, rows_to_score

_FOREST_TREES = 300
# Gradient boosting grows a tree for each class in each round, which takes hours on raw pixels.
_MOST_DENSE_FEATURES = 256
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
    if x.shape[1] <= _MOST_DENSE_FEATURES:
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


def _weighing(model: Any, weights: np.ndarray | None) -> dict[str, np.ndarray]:
    """Returns the arguments that give `fit` the rows' weights. A pipeline passes them to its last step by name."""
    if weights is None:
        return {}
    prefix = f"{model.steps[-1][0]}__" if hasattr(model, "steps") else ""
    return {f"{prefix}sample_weight": weights}


CLASSIC_MODELS = {"linear": _linear, "random_forest": _random_forest, "gradient_boosting": _gradient_boosting}


def train_classic(task: TrainingTask, dataset: Dataset) -> TrainedLearner:
    began = time.perf_counter()
    splits = dataset.splits
    training_rows = splits.training(task.learner.fold)
    features = _features(task, dataset, training_rows, hides_subjects=True)
    model = CLASSIC_MODELS[task.pool.method](features, task.seed % 2**32)
    with warnings.catch_warnings(action="ignore"):  # a weak penalty may not converge
        model.fit(features, splits.labels[training_rows], **_weighing(model, splits.weights_of(training_rows)))
    outputs = {}
    for part, rows in rows_to_score(task, splits).items():
        probabilities = np.zeros((len(rows), task.pool.n))  # a fold's training rows may lack a class
        probabilities[:, model.classes_] = model.predict_proba(_features(task, dataset, rows))
        outputs[part] = np.log(probabilities + 1e-6).astype(np.float32)
    return TrainedLearner(outputs, {}, time.perf_counter() - began)


def _features(task: TrainingTask, dataset: Dataset, rows: np.ndarray, *, hides_subjects: bool = False) -> Any:
    """Returns the rows as the networks see them: an array, or a sparse matrix if the vocabulary is large."""
    import torch
    from scipy import sparse

    from ecoc_tune.learners.row_scaler import RowScaler

    block = dataset.blocks.only(task.recipe.blocks(dataset.layouts)).take(rows).side_by_side()
    layout = task.recipe.layout(dataset.layouts)
    if isinstance(layout, PixelLayout):
        return block.reshape(len(rows), -1).astype(np.float32)

    if hides_subjects:
        subjects = positions_of_subjects(layout)
        is_hidden = next(hidden_cells(len(rows), len(subjects), task.seed))
        block[:, subjects] = np.where(is_hidden, UNKNOWN_LEVEL, block[:, subjects])
    x = torch.tensor(block)
    scaler = RowScaler(layout, robust=True)
    vocabulary_size = len(scaler.rarity)
    if scaler.output_shape[0] <= _MOST_DENSE_FEATURES or vocabulary_size == 0:
        return scaler(x).numpy()
    indices, weights = (tensor.numpy() for tensor in scaler.bags(x))
    present = np.nonzero(weights)
    terms = sparse.csr_matrix((weights[present], (present[0], indices[present])), (len(rows), vocabulary_size))
    return sparse.hstack([sparse.csr_matrix(scaler.dense(x).numpy()), terms], "csr")
