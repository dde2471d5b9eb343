"""scikit-learn's tree ensembles, as baselines. Each is banked as one learner with outputs and no weights."""

import time

import numpy as np

from ecoc_tune.training.jobs import Job, Trained, Workload

TREE_METHODS = ("random_forest", "gradient_boosting")
_FOREST_TREES = 300
# Gradient boosting grows a tree for each class in each round, which takes hours on raw pixels.
_MOST_BOOSTED_FEATURES = 256
_COMPONENTS = 64


def train_trees(workload: Workload, job: Job) -> Trained:
    from sklearn.decomposition import PCA
    from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
    from sklearn.pipeline import make_pipeline

    began, splits, seed = time.perf_counter(), workload.dataset.splits, job.seed % 2**32
    train = _features(workload, splits.train)
    if job.pool.method == "random_forest":
        model = RandomForestClassifier(_FOREST_TREES, random_state=seed)
    else:
        # Without the penalty, boosting on many classes takes huge steps and diverges.
        model = HistGradientBoostingClassifier(l2_regularization=1.0, early_stopping=False, random_state=seed)
        if train.shape[1] > _MOST_BOOSTED_FEATURES:
            model = make_pipeline(PCA(min(_COMPONENTS, len(train)), random_state=seed), model)
    model.fit(train, splits.labels[splits.train])
    outputs = {
        part: np.log(model.predict_proba(_features(workload, rows)) + 1e-6).astype(np.float32)
        for part, rows in (("validation", splits.validation), ("test", splits.test))
    }
    return Trained(outputs, {}, time.perf_counter() - began)


def _features(workload: Workload, rows: np.ndarray) -> np.ndarray:
    import torch

    from ecoc_tune.training.scaling import make_scaler

    dataset = workload.dataset
    if dataset.input_format.kind == "image":
        return dataset.x[rows].reshape(len(rows), -1).astype(np.float32)
    return make_scaler(dataset.input_format, workload.blueprints[0])(torch.tensor(dataset.x[rows])).numpy()
