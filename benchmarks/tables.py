"""Every default on seven clean tables, beside RealMLP-TD, AutoGluon and an RBF SVM.

PEERS_PYTHON names the interpreter of an environment that has the peers. A bare --peers leaves them out.
"""

import statistics

from common import arguments, print_table
from rivals import default_search, lead, mix_of, peer_labels, test_labels

TABLES = ["yeast", "plants-shape", "mfeat-factors", "texture", "pendigits", "letters", "kropt"]
PEERS = {"realmlp": "RealMLP-TD", "autogluon": "AutoGluon", "svm": "RBF SVM"}


def main():
    given = arguments(__doc__, sets=TABLES, peers=PEERS)
    places, rows, ratios = given.places, [], []
    for name in given.sets:
        run, ours, cost = default_search(places, name)
        seconds = cost["seconds"]
        truth = test_labels(places, name)
        theirs = {peer: peer_labels(places, name, peer, seconds) for peer in given.peers}
        errors = {peer: int((labels != truth).sum()) for peer, labels in theirs.items()}
        own = int((ours != truth).sum())
        plain, single = (round((1 - rival.test_accuracy) * len(truth)) for rival in run.comparisons)
        outcomes = {PEERS[peer]: lead(ours, labels, truth).outcome for peer, labels in theirs.items()}
        outcomes["plain"] = run.verdict.outcome
        if {"realmlp", "autogluon"} <= errors.keys():
            ratios.append((own + 1) / (min(errors["realmlp"], errors["autogluon"]) + 1))
        rows.append(
            [
                name,
                len(truth),
                mix_of(run),
                run.trainings,
                f"{cost['cpu_seconds']:.0f}",
                own,
                plain,
                single,
                *errors.values(),
            ]
            + [", ".join(peer for peer in outcomes if outcomes[peer] == outcome) for outcome in ("better", "worse")]
        )
    header = ["", "test rows", "the mix", "trainings", "CPU seconds"]
    header += ["ecoc-tune", "its plain ensemble", "a single network"]
    print_table([*header, *map(PEERS.get, given.peers), "significantly better than", "worse than"], rows)
    if ratios:
        print(f"Errors against the better of RealMLP-TD and AutoGluon: {statistics.geometric_mean(ratios) - 1:+.1%}")


if __name__ == "__main__":
    main()
