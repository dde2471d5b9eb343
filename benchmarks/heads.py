"""Default heads on a frozen ResNet-18, beside logistic regression on the same features, tuned on the same rows."""

from pathlib import Path

import numpy as np
from common import arguments, print_table, searched
from rivals import lead
from safetensors.numpy import load_file
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

TRUNK = {"network": "timm/resnet18.a1_in1k", "freeze": True}


def main():
    places = arguments(__doc__).places
    data = places.source("cifar100")
    run = searched(places, "heads", {"data": data | {"image_size": 128}, "training": TRUNK})
    folder = Path(run.path)
    x, splits = load_file(next(folder.glob("shared/features-*")))["features"], load_file(folder / "splits.safetensors")
    y, train, validation, test = (splits[key] for key in ("labels", "train", "validation", "test"))

    def fitted(penalty, rows):
        return make_pipeline(StandardScaler(), LogisticRegression(C=penalty, max_iter=1000)).fit(x[rows], y[rows])

    best = max(np.logspace(-3.5, 0, 8), key=lambda c: fitted(c, train).score(x[validation], y[validation]))
    theirs = fitted(best, np.concatenate([train, validation])).predict(x[test])
    ours = run.model().predict_proba(np.load(data["source"])["x_test"]).argmax(axis=1)
    gap = lead(ours, theirs, y[test])
    figures = [f"{(labels == y[test]).mean():.2%}" for labels in (ours, theirs)]
    figures.append("{:+.2f} ({:+.2f}, {:+.2f})".format(*(100 * value for value in (gap.difference, gap.low, gap.high))))
    print_table(["N", "L", "heads", "logistic regression", "lead (95%)"], [[run.best.n, run.best.learners, *figures]])


if __name__ == "__main__":
    main()
