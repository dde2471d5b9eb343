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


def _quick_pipeline(x, model):
    """Scaled numbers, TF-IDF of words and word pairs for long text, and one-hot for the rest."""
    from sklearn.compose import make_column_transformer
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

    numbers = list(x.select_dtypes("number").dropna(axis=1, how="all"))
    words = x.select_dtypes(exclude="number")
    texts = [name for name in words if words[name].nunique() > 100 and words[name].str.count(" ").mean() >= 2]
    as_text = FunctionTransformer(lambda cells: cells.fillna("").astype(str))
    features = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
        (make_pipeline(as_text, OneHotEncoder(handle_unknown="ignore")), [name for name in words if name not in texts]),
        *((make_pipeline(as_text, TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)), name) for name in texts),
    )
    return make_pipeline(features, model)


def tuned_logistic_regression(penalties):
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV, ShuffleSplit

    return GridSearchCV(
        LogisticRegression(max_iter=300), {"C": penalties}, cv=ShuffleSplit(1, test_size=0.2, random_state=0)
    )


def logistic(x, y, x_test, seconds):
    return _quick_pipeline(x, tuned_logistic_regression([0.3, 1, 10, 100])).fit(x, y).predict(x_test)


def extra_trees(x, y, x_test, seconds):
    from sklearn.ensemble import ExtraTreesClassifier

    return _quick_pipeline(x, ExtraTreesClassifier(300, random_state=0, n_jobs=CORES)).fit(x, y).predict(x_test)


def lightgbm(x, y, x_test, seconds):
    """Untuned, but for a penalty: without one, it diverges where some classes are rare."""
    from lightgbm import LGBMClassifier

    model = LGBMClassifier(reg_lambda=1, random_state=0, n_jobs=CORES, verbosity=-1)
    return _quick_pipeline(x, model).fit(x, y).predict(x_test)


def catboost(x, y, x_test, seconds):
    """Untuned. It encodes all that are not numbers as categories, in its own way."""
    from catboost import CatBoostClassifier

    categories = list(x.select_dtypes(exclude="number"))
    x, x_test = (
        rows.assign(**{name: rows[name].fillna("").astype(str) for name in categories}) for rows in (x, x_test)
    )
    model = CatBoostClassifier(cat_features=categories, thread_count=CORES, verbose=0, allow_writing_files=False)
    return model.fit(x, y).predict(x_test).ravel()


def linear_svm(x, y, x_test, seconds):
    """For one column of text: TF-IDF of words, word pairs and runs of 2 to 5 characters, untuned."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.svm import LinearSVC

    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    return make_pipeline(make_union(words, characters), LinearSVC()).fit(x.iloc[:, 0], y).predict(x_test.iloc[:, 0])


def labelled_rows(file, label):
    """A label such as "N/A" is a class. Only an empty cell is no label."""
    frame = pd.read_csv(file)
    frame[label] = pd.read_csv(file, dtype=str, keep_default_na=False)[label]
    return frame[frame[label] != ""]


def main(peer, train, test, label, seconds, out):
    began = time.perf_counter()
    x, x_test = (labelled_rows(file, label) for file in (train, test))
    predicted = globals()[peer](x.drop(columns=label), x[label], x_test.drop(columns=label), float(seconds))
    Path(out).write_text(json.dumps({"labels": [*map(str, predicted)], "seconds": time.perf_counter() - began}))


if __name__ == "__main__":
    main(*sys.argv[1:])
