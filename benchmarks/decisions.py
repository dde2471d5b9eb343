"""The policy, `drift` and `suggest`: whether promises hold, beside MAPIE's, and what the others find and cost."""

import functools
import logging
import statistics
import tempfile
import time

import numpy as np
import pandas as pd
from common import arguments, print_table
from scipy.special import softmax

import ecoc_tune
from ecoc_tune.ensemble.policy import Policy
from ecoc_tune.ensemble.promises import Answered, PrecisionTests, shortlist_threshold
from tests.in_process import search_in_process

DRAWS = 200
CLASSES = 20
ONE_MODEL = {"space": {"n": "all", "learners": 1}}
QUIET_SETS = [
    "yeast",
    "plants-shape",
    "mfeat-factors",
    "texture",
    "letters",
    "kropt",
    "hpc-jobs",
    "diamonds",
    "forest-cover",
    "nyc311",
    "netflix",
    "clinc150",
]


def simulated(rng, rows):
    """Returns the probabilities of a model that is a little too sure of itself, and the true classes."""
    logits = 5 * rng.normal(size=(rows, CLASSES)) * rng.uniform(0.3, 3, (rows, 1))
    return softmax(1.3 * logits, axis=1), (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def answered(probabilities, labels):
    rows = len(labels)
    return Answered(probabilities.max(axis=1), probabilities.argmax(axis=1) == labels, np.ones(rows), np.arange(rows))


def mapies_threshold(rows, precision):
    """Its risk control, with "the answer is right" as the positive class."""
    from mapie.risk_control import BinaryClassificationController

    controller = BinaryClassificationController(
        lambda x: np.column_stack([1 - x[:, 0], x[:, 0]]),
        "precision",
        precision,
        confidence_level=0.95,
        best_predict_param_choice="recall",
    )
    return controller.calibrate(rows.probabilities[:, None], rows.is_right.astype(int)).best_predict_param


def mapies_lists(probabilities, labels, new_probabilities, coverage):
    from mapie.classification import SplitConformalClassifier
    from sklearn.base import BaseEstimator, ClassifierMixin

    class Given(ClassifierMixin, BaseEstimator):
        classes_ = np.arange(CLASSES)

        def fit(self, x, y):
            return self

        def __sklearn_is_fitted__(self):
            return True

        def predict_proba(self, x):
            return x

        def predict(self, x):
            return x.argmax(axis=1)

    conformal = SplitConformalClassifier(Given(), confidence_level=coverage, prefit=True)
    return conformal.conformalize(probabilities, labels).predict_set(new_probabilities)[1][:, :, 0]


def promises(places):
    rng = np.random.default_rng(0)
    world = answered(*simulated(rng, 500_000))
    rows = []
    for size, precision in ((500, 0.95), (2000, 0.95), (2000, 0.98)):
        thresholds = {"ecoc-tune": [], "MAPIE": []}
        for _ in range(DRAWS):
            guide, certifying = (answered(*simulated(rng, size)) for _ in range(2))
            thresholds["ecoc-tune"].append(PrecisionTests(guide, certifying).threshold_for(precision))
            thresholds["MAPIE"].append(mapies_threshold(certifying, precision))
        for name, own in thresholds.items():
            made = [threshold for threshold in own if threshold is not None]
            broken = sum(world.is_right[world.probabilities >= threshold].mean() < precision for threshold in made)
            share = sum(np.mean(world.probabilities >= threshold) for threshold in made) / DRAWS
            rows.append([size, precision, name, len(made), broken, f"{share:.1%}"])
    print_table(["test rows", "precision", "", f"promises made, of {DRAWS}", "broken", "rows answered"], rows)

    figures = {"ecoc-tune": [], "MAPIE": []}
    for _ in range(DRAWS):
        (probabilities, labels), (new, new_labels) = simulated(rng, 500), simulated(rng, 5000)
        of_the_truth = np.where(probabilities.argmax(axis=1) == labels, 1, probabilities[np.arange(500), labels])
        policy = Policy(least_in_a_shortlist=shortlist_threshold(of_the_truth, np.ones(500), np.arange(500), 0.95))
        for name, lists in zip(
            figures, (policy.is_in_shortlist(new), mapies_lists(probabilities, labels, new, 0.95)), strict=True
        ):
            figures[name].append([lists[np.arange(5000), new_labels].mean(), lists.sum(axis=1).mean()])
    print_table(
        ["coverage 0.95", "holds the truth", "classes in a list"],
        [[name, *np.mean(own, axis=0).round(4)] for name, own in figures.items()],
    )


def one_model(data, training, **data_keys):
    """Returns a run of one learner, in a folder that lasts as long as this process."""
    keys = ONE_MODEL | {"training": training, "data": {"folds": 1} | data_keys}
    return search_in_process(keys, data=data, out=tempfile.mkdtemp(dir=scratch().name))


@functools.cache
def scratch():
    return tempfile.TemporaryDirectory()


def alarms(places):
    """The models never see the test parts: their reference rows are drawn from the training parts."""
    rows = []
    for name in QUIET_SETS:
        source = places.source(name)
        is_text = name == "clinc150"
        training = {"network": "tabular", "epochs": 8, "options": {"hidden": [128], "frequencies": 0}}
        keys = {"encoder": "auto"} if is_text else {}
        model = one_model(
            None, {"network": "linear"} if is_text else training, **source | {"test": None} | keys
        ).model()
        files = {name: source["test"]}
        if is_text:
            strange = pd.read_csv(places.data / "text/clinc150/out-of-scope.csv")
            files["200 messages of no intent"] = strange.sample(200, random_state=0)
        for title, inputs in files.items():
            found = ecoc_tune.drift(model, inputs)
            accuracy = ecoc_tune.evaluate(model, inputs).accuracy if title == name else 0
            moved = ", ".join(map(str, [*found.columns, *(row["label"] for row in found.classes)][:4]))
            rows.append(
                [title, found.drifted, found.is_less_sure, moved, f"{found.expected_accuracy:.1%}", f"{accuracy:.1%}"]
            )
    print_table(["", "drifted", "less sure", "what moved", "expected accuracy", "true accuracy"], rows)


def rows_of(places, name):
    """Texts are embedded once, so that many trainings are cheap."""
    source = places.source(name)
    table = pd.read_csv(source["source"])
    labels = table.pop(source["label"]).to_numpy()
    if "text" not in table:
        return table.to_numpy(np.float32), labels, {"network": "tabular", "options": {"frequencies": 0}, "steps": 600}
    from sentence_transformers import SentenceTransformer

    embeddings = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(table.text.tolist())
    return embeddings, labels, {"network": "linear"}


def suggestions(places):
    """It starts from 1,000 rows, chooses among 5,000, and counts errors on 4,000. All are of the training part."""
    rows = []
    for name in ("banking77", "clinc150", "letters"):
        x, y, training = rows_of(places, name)
        errors = []
        for seed in range(4):
            start, pool, held_out = np.split(np.random.default_rng(seed).permutation(len(y))[:10_000], [1000, 6000])
            first = one_model((x[start], y[start]), training, test=0, group="none").model()
            suggested = pool[[row.row - 1 for row in ecoc_tune.suggest(first, x[pool], rows=200)]]
            larger = [np.concatenate([start, added]) for added in (pool[:200], suggested)]
            models = [first, *(one_model((x[at], y[at]), training, test=0, group="none").model() for at in larger)]
            errors.append([(model.predict(x[held_out]) != y[held_out]).sum() for model in models])
        before, at_random, chosen = np.array(errors).T
        removed = [
            f"{np.mean(before - after):.0f} ± {np.std(before - after, ddof=1) / 2:.0f}" for after in (at_random, chosen)
        ]
        rows.append([name, f"{before.mean():.0f}", *removed])
    print_table(["", "errors before", "removed by 200 random rows", "by 200 suggested ones"], rows)


def request_time(places):
    from fastapi.testclient import TestClient

    source = places.source("letters")
    run = one_model(None, {"network": "tabular", "epochs": 10}, **source, group="none")
    policies = {
        "no policy": {},
        "a policy": {"precision": 0.98, "coverage": 0.99, "costs": [{"true": "A", "answer": "*", "cost": 9}]},
    }
    request = {"rows": pd.read_csv(source["test"], nrows=1).to_dict("records")}
    timings = {name: [] for name in policies}
    with (
        TestClient(ecoc_tune.create_app(run.export(f"{scratch().name}/a", onnx=True))) as without,
        TestClient(
            ecoc_tune.create_app(run.export(f"{scratch().name}/b", onnx=True, **policies["a policy"]))
        ) as with_policy,
    ):
        for _ in range(2000):
            for own, client in zip(timings.values(), (without, with_policy), strict=True):
                began = time.perf_counter()
                client.post("/predict", json=request)
                own.append(time.perf_counter() - began)
    print_table(
        ["one request, ms", *timings], [["", *(f"{1000 * statistics.median(own):.3f}" for own in timings.values())]]
    )


def main():
    parts = {part.__name__: part for part in (promises, alarms, suggestions, request_time)}
    given = arguments(__doc__, parts=parts)
    logging.disable(logging.WARNING)
    for name in given.parts:
        parts[name](given.places)


if __name__ == "__main__":
    main()
