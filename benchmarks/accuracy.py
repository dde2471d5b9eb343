"""What searches find on real data, and how the pick fares against the plain ensemble of its size."""

from common import TRAINING, arguments, letters_run, print_table, searched, space_of

OMNIGLOT = TRAINING["omniglot"] | {"augment": ["shift", "rotate", "scale"]}
SMALL_CIFAR = TRAINING["cifar100"] | {"options": {"width": 8}, "epochs": 2}


def runs_of(places, name):
    if name == "letters":
        up_to_24 = space_of(places, name, space={"learners": {"low": 4, "high": 24}})
        runs = {f"letters, reference job, seed {seed}": letters_run(places, seed) for seed in range(3)}
        return runs | {"letters, up to 24 learners": searched(places, "letters-24", up_to_24)}
    if name == "folders":
        space = {"training": OMNIGLOT, "space": {"n": [242], "learners": [2]}}
        sources = {"npz": "omniglot242.npz", "folders": "omniglot242-folders.zip"}
        return {
            f"Omniglot from its {kind}, pinned": searched(
                places, f"omniglot-{kind}", space | {"data": {"source": places.data / file, "folds": 1}, "refit": False}
            )
            for kind, file in sources.items()
        }
    training = {
        "omniglot": OMNIGLOT,
        "cifar100": SMALL_CIFAR,
    }[name]
    return {f"{name}, default space": searched(places, name, space_of(places, name, training=training))}


def main():
    given = arguments(__doc__, sets=["omniglot", "letters", "folders", "cifar100"])
    runs = {title: run for name in given.sets for title, run in runs_of(given.places, name).items()}
    rows = [
        [
            *(
                title,
                run.best.n,
                run.best.learners,
                f"{run.best.test_accuracy:.2%}",
                f"{run.baseline.test_accuracy:.2%}",
            ),
            "{:+.2f} ({:+.2f}, {:+.2f})".format(*(100 * run.verdict[key] for key in ("difference", "low", "high"))),
        ]
        for title, run in runs.items()
    ]
    print_table(["", "N", "L", "pick", "plain ensemble", "lead (95%)"], rows)
    if seeds := [run for title, run in runs.items() if "reference" in title]:
        errors = [sum(1 - getattr(run, role).test_accuracy for run in seeds) for role in ("best", "baseline")]
        print(f"Reference job: {1 - errors[0] / errors[1]:.1%} fewer test errors than the plain ensemble")


if __name__ == "__main__":
    main()
