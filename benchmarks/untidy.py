"""Every default on tables of unlike columns and on untidy ones, beside untuned trees and a tuned logistic regression.

PEERS_PYTHON names the interpreter of an environment that has the peers.
"""

import statistics

from common import arguments, print_table
from rivals import default_search, lead, peer_labels, test_labels

PEERS = ["lightgbm", "catboost", "extra_trees", "logistic"]


def main():
    given = arguments(__doc__, sets=["hpc-jobs", "diamonds", "forest-cover", "nyc311", "netflix"], peers=PEERS)
    rows = []
    ratios = []
    for name in given.sets:
        _, ours, _ = default_search(given.places, name)
        truth = test_labels(given.places, name)
        theirs = [peer_labels(given.places, name, peer) for peer in given.peers]
        own, *errors = (int((labels != truth).sum()) for labels in (ours, *theirs))
        best = theirs[errors.index(min(errors))]
        rows.append([name, len(truth), own, *errors, lead(ours, best, truth).outcome])
        ratios.append((own + 1) / (min(errors) + 1))
    print_table(["test errors", "test rows", "ecoc-tune", *given.peers, "against the best, ecoc-tune is"], rows)
    print(f"Errors against each table's best peer: {statistics.geometric_mean(ratios) - 1:+.1%}")


if __name__ == "__main__":
    main()
