"""How many flipped labels `audit` finds, beside cleanlab over logistic regression. Needs the `benchmarks` extra."""

import numpy as np
import pandas as pd
from cleanlab.filter import find_label_issues
from common import arguments, print_table, product_version
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_union
from sklearn.preprocessing import StandardScaler

import ecoc_tune

SETS = ["banking77", "pendigits"]
ROWS = 2000
FLIPS = 60


def with_flips(frame, rng):
    frame = frame.sample(ROWS, random_state=0).reset_index(drop=True)
    flipped = rng.choice(ROWS, FLIPS, replace=False)
    names = frame.label.unique()
    frame.loc[flipped, "label"] = [rng.choice(names[names != label]) for label in frame.label[flipped]]
    return frame, set(flipped.tolist())


def by_cleanlab(frame):
    """Returns the rows that it flags, the most suspect first."""
    if "text" in frame:
        words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
        characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
        x = make_union(words, characters).fit_transform(frame.text)
    else:
        x = StandardScaler().fit_transform(frame.drop(columns="label"))
    labels = pd.factorize(frame.label)[0]
    model = LogisticRegression(C=10, max_iter=200)
    probabilities = cross_val_predict(model, x, labels, method="predict_proba")
    return find_label_issues(labels, probabilities, return_indices_ranked_by="self_confidence", n_jobs=1).tolist()


def main():
    given = arguments(__doc__, sets=SETS)
    rows = []
    for name in given.sets:
        frame, flipped = with_flips(pd.read_csv(given.places.source(name)["source"]), np.random.default_rng(0))
        out = given.places.out / "mislabelled" / product_version() / name
        run = ecoc_tune.search({"data": {"label": "label", "test": 0}}, data=frame, out=out)
        ours = [suspect["row"] - 1 for suspect in run.audit(data=frame).suspects]
        for finder, flagged in (("audit", ours), ("cleanlab", by_cleanlab(frame))):
            rows.append([name, finder, len(flipped & set(flagged[:FLIPS])), len(flipped & set(flagged)), len(flagged)])
    print_table(["", "", f"flips among its first {FLIPS}", "flips in all", "rows flagged"], rows)


if __name__ == "__main__":
    main()
