"""Every default on untidy tables, beside quick scikit-learn pipelines.

PEERS_PYTHON names the interpreter of an environment that has the peers.
"""

from common import arguments, print_table
from rivals import default_search, lead, peer_labels, test_labels

PEERS = ["logistic", "forest"]


def main():
    given = arguments(__doc__, sets=["nyc311", "netflix"])
    rows = []
    for name in given.sets:
        run, ours, cost = default_search(given.places, name)
        truth = test_labels(given.places, name)
        facts = [name, run.best.n, run.best.learners, f"{cost['cpu_seconds']:.0f}", f"{run.best.model_bytes / 1e6:.0f}"]
        for peer in PEERS:
            theirs = peer_labels(given.places, name, peer)
            own, other = ((labels == truth).mean() for labels in (ours, theirs))
            change = f"{(1 - own) / (1 - other) - 1:+.0%}"
            rows.append([*facts, f"{own:.2%}", peer, f"{other:.2%}", change, lead(ours, theirs, truth).outcome])
    print_table(
        ["", "N", "L", "CPU seconds", "export, MB", "ecoc-tune", "peer", "its accuracy", "errors", "ecoc-tune is"], rows
    )


if __name__ == "__main__":
    main()
