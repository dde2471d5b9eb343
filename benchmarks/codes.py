"""How the pick fares against the plain ensemble of its size, when the network is small and may have many learners."""

from common import arguments, letters_run, print_table, searched, space_of


def main():
    places = arguments(__doc__).places
    reference_runs = {f"up to 40 learners, seed {seed}": letters_run(places, seed) for seed in range(3)}
    up_to_24 = space_of(places, "letters", space={"learners": {"low": 4, "high": 24}})
    runs = reference_runs | {"up to 24 learners": searched(places, "letters-24", up_to_24)}

    rows = []
    for title, run in runs.items():
        accuracies = [f"{ensemble.test_accuracy:.2%}" for ensemble in (run.best, run.baseline)]
        lead, low, high = (100 * run.verdict[key] for key in ("difference", "low", "high"))
        rows.append([title, run.best.n, run.best.learners, *accuracies, f"{lead:+.2f} ({low:+.2f}, {high:+.2f})"])
    print_table(["", "N", "L", "pick", "plain ensemble", "lead (95%)"], rows)

    pick_errors = sum(1 - run.best.test_accuracy for run in reference_runs.values())
    plain_errors = sum(1 - run.baseline.test_accuracy for run in reference_runs.values())
    print(f"Over the three seeds: {1 - pick_errors / plain_errors:.1%} fewer test errors than the plain ensemble")


if __name__ == "__main__":
    main()
