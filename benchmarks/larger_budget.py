"""What five times the default's trainings, or its time, buy on test rows."""

import pandas as pd
from common import arguments, print_table
from rivals import default_search, mix_of

SETS = ["yeast", "plants-shape", "kropt"]
MOST_ROWS = 5000


def main():
    given = arguments(__doc__, sets=SETS, budgets=["trainings", "time"])
    places = given.places
    rows = []
    for name in given.sets:
        train = pd.read_csv(places.source(name)["source"], dtype=str)
        data_keys = {}
        run_name = name
        if len(train) > MOST_ROWS:
            run_name = f"{name}-{MOST_ROWS}"
            data_keys["source"] = str(places.out / f"{run_name}.csv")
            train.sample(MOST_ROWS, random_state=0).to_csv(data_keys["source"], index=False)
        usual = default_search(places, name, run_name, **data_keys)
        usual_run, _, usual_cost = usual
        limits = {"trainings": 5 * usual_run.trainings, "time": f"{5 * usual_cost['seconds']:.0f}s"}
        searches = {"default": usual}
        for kind in given.budgets:
            keys = {"budget": {kind: limits[kind]}}
            searches[f"five times the {kind}"] = default_search(places, name, f"{run_name}-{kind}", keys, **data_keys)
        for title, (run, labels, cost) in searches.items():
            errors = round((1 - run.best.test_accuracy) * len(labels))
            figures = [run.trainings, f"{cost['cpu_seconds']:.0f}", mix_of(run), errors]
            rows.append([run_name, title, *figures, f"{run.best.test_log_loss:.4f}"])
    print_table(["", "budget", "trainings", "CPU seconds", "the mix", "test errors", "test log-loss"], rows)


if __name__ == "__main__":
    main()
