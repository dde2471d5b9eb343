"""One label tree on one set of texts: label_trees.py PEER TRAIN TEST OUT.json

It runs in an environment of its own, with `libpecos`, `napkinxc`, `numpy<2` and `scipy<1.14`. The peers keep their
defaults, and get TF-IDF of the same kinds of term that ecoc-tune uses.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import Normalizer


def pecos(x, classes, x_test):
    from pecos.xmc import Indexer, LabelEmbeddingFactory
    from pecos.xmc.xlinear.model import XLinearModel

    y = sparse.csr_matrix((np.ones(len(classes), np.float32), (np.arange(len(classes)), classes)))
    tree = Indexer.gen(LabelEmbeddingFactory.create(y, x, method="pifa"))
    return XLinearModel.train(x, y, C=tree).predict(x_test, only_topk=1).tolil().rows


def napkinxc(x, classes, x_test):
    from napkinxc.models import PLT

    with tempfile.TemporaryDirectory() as folder:
        model = PLT(folder, seed=0, threads=1)
        model.fit(x, [[int(number)] for number in classes])
        return model.predict(x_test, top_k=1)


def main(peer, train_file, test_file, out):
    began = time.process_time()
    train, test = (pd.read_csv(file, dtype=str, keep_default_na=False) for file in (train_file, test_file))
    shared = {"min_df": 2, "sublinear_tf": True, "dtype": np.float32}
    words = TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+", **shared)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), max_features=150_000, **shared)
    features = make_pipeline(make_union(words, characters), Normalizer())
    x = features.fit_transform(train.text).tocsr().astype(np.float32).sorted_indices()
    x_test = features.transform(test.text).tocsr().astype(np.float32).sorted_indices()
    classes, names = pd.factorize(train.label)
    predicted = globals()[peer](x, classes, x_test)
    labels = [names[row[0]] if row else "" for row in predicted]
    Path(out).write_text(json.dumps({"labels": labels, "cpu_seconds": time.process_time() - began}))


if __name__ == "__main__":
    main(*sys.argv[1:])
