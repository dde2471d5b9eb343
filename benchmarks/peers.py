"""One peer on one table: peers.py PEER TRAIN TEST LABEL SECONDS OUT.json

It runs in the peers' own environment, and imports nothing of ecoc-tune.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

CORES = len(os.sched_getaffinity(0))


def realmlp(x, y, x_test, seconds):
    from pytabkit import RealMLP_TD_Classifier

    return RealMLP_TD_Classifier(device="cpu", n_threads=CORES, random_state=0).fit(x, y).predict(x_test)


def autogluon(x, y, x_test, seconds):
    from autogluon.tabular import TabularPredictor

    with tempfile.TemporaryDirectory() as folder:
        predictor = TabularPredictor(y.name, problem_type="multiclass", eval_metric="accuracy", path=folder)
        predictor.fit(x.assign(**{y.name: y}), presets="best_quality", time_limit=seconds, num_cpus=CORES)
        return predictor.predict(x_test)


def svm(x, y, x_test, seconds):
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler
    from sklearn.svm import SVC

    features = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
        sparse_threshold=0,
    )
    width = features.fit_transform(x).shape[1]
    grid = {"svc__C": [1, 10, 100], "svc__gamma": [share / width for share in (0.3, 1, 3)]}
    return GridSearchCV(make_pipeline(features, SVC()), grid, cv=3, n_jobs=CORES).fit(x, y).predict(x_test)


def skrub(x, y, x_test, seconds):
    from skrub import tabular_pipeline

    return tabular_pipeline("classifier").fit(x, y).predict(x_test)


def main(peer, train, test, label, seconds, out):
    began = time.perf_counter()
    x, x_test = (pd.read_csv(file, dtype={label: str}).dropna(subset=label) for file in (train, test))
    predicted = globals()[peer](x.drop(columns=label), x[label], x_test.drop(columns=label), float(seconds))
    Path(out).write_text(json.dumps({"labels": [*map(str, predicted)], "seconds": time.perf_counter() - began}))


if __name__ == "__main__":
    main(*sys.argv[1:])
