"""Every default on untidy tables and on text, beside quick scikit-learn pipelines.

PEERS_PYTHON names the interpreter of an environment that has the peers.
"""

import tempfile
from pathlib import Path

import numpy as np
from common import arguments, print_table
from peers import tuned_logistic_regression
from rivals import default_search, lead, peer_labels, test_labels
from safetensors.numpy import load_file

MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
PEERS = {
    "nyc311": ["logistic", "forest"],
    "netflix": ["logistic", "forest"],
    "banking77": ["linear_svm"],
    "clinc150": ["linear_svm"],
    "banking77-minilm": ["embeddings"],
    "clinc150-minilm": ["embeddings"],
}


def on_embeddings(run):
    """Logistic regression on the very embeddings that the run computed."""
    folder = Path(run.path)
    x, splits = (
        load_file(next(folder.glob("shared/features-*")))["features"][:, -384:],
        load_file(folder / "splits.safetensors"),
    )
    rows = np.concatenate([splits["train"], splits["validation"]])
    model = tuned_logistic_regression([3, 10, 30, 100]).fit(x[rows], splits["labels"][rows])
    return run.model().classes_[model.predict(x[splits["test"]])]


def export_megabytes(run):
    """Without the encoder."""
    with tempfile.TemporaryDirectory() as folder:
        files = list((run.export(folder) / "model").iterdir())
        encoder = sum(
            t.nbytes for name, t in load_file(f"{folder}/model/weights.safetensors").items() if "trunk/" in name
        )
        return (sum(file.stat().st_size for file in files) - encoder) / 1e6


def print_turned_away(places, title):
    """Messages of no class, beside the test rows."""
    run, labels, _ = default_search(places, "clinc150", title)
    test, right = Path(places.source("clinc150")["test"]), labels == test_labels(places, "clinc150")
    known, strange = (
        run.model().predict_proba(file).max(axis=1) for file in (test, test.with_name("out-of-scope.csv"))
    )
    shares = {p: [(strange < p).mean(), (known >= p).mean(), right[known >= p].mean()] for p in (0.5, 0.7, 0.9)}
    print_table(
        [f"{title}: least probability", "out of scope, turned away", "test rows answered", "right, of those"],
        [[p, *(f"{share:.1%}" for share in own)] for p, own in shares.items()],
    )


def main():
    given, rows = arguments(__doc__, sets=PEERS), []
    for title in given.sets:
        name, _, encoder = title.partition("-")
        run, ours, cost = default_search(given.places, name, title, **({"encoder": MINI_LM} if encoder else {}))
        truth = test_labels(given.places, name)
        if name == "clinc150":
            print_turned_away(given.places, title)
        facts = [title, run.best.n, run.best.learners, f"{cost['cpu_seconds']:.0f}", f"{export_megabytes(run):.0f}"]
        for peer in PEERS[title]:
            theirs = on_embeddings(run) if encoder else peer_labels(given.places, name, peer)
            accuracies = [(labels == truth).mean() for labels in (ours, theirs)]
            change = (1 - accuracies[0]) / (1 - accuracies[1]) - 1
            rows.append(
                [
                    *facts,
                    f"{accuracies[0]:.2%}",
                    peer,
                    f"{accuracies[1]:.2%}",
                    f"{change:+.0%}",
                    lead(ours, theirs, truth).outcome,
                ]
            )
    print_table(
        ["", "N", "L", "CPU seconds", "export, MB", "ecoc-tune", "peer", "its accuracy", "errors", "ecoc-tune is"], rows
    )


if __name__ == "__main__":
    main()
