"""One model for returning and for new subjects, beside the best that each can have when the user declares it.

Rows of the letters get a made-up `customer_id`, which tells the class in half of them.
"""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import arguments, print_table

import ecoc_tune

sys.path.append(str(Path(__file__).parents[1]))
from tests.in_process import search_in_process  # without Ray, whose start would take longer than these searches

CLASSES = 26
GROUPS = {"found": None, "none": "none", "declared": "customer_id"}


def with_customers(rows, customers, rng, prefix):
    letters = pd.factorize(rows.lettr, sort=True)[0]
    telling = letters + CLASSES * rng.integers(customers // CLASSES, size=len(rows))
    numbers = np.where(rng.random(len(rows)) < 0.5, telling, rng.integers(customers, size=len(rows)))
    return rows.assign(customer_id=[f"{prefix}{number}" for number in numbers])


def main():
    given = arguments(__doc__, customers=[78, 520])
    logging.disable(logging.WARNING)
    letters = pd.read_csv(given.places.source("letters")["source"])
    lines = []
    for customers in given.customers:
        rng = np.random.default_rng(0)
        training = with_customers(letters[:2500], customers, rng, "C")
        futures = [with_customers(letters[8000:12_000], customers, rng, prefix) for prefix in ("C", "N")]
        for name, group in GROUPS.items():
            space = {"data": {"label": "lettr", "group": group, "folds": 1}, "space": {"n": "all", "learners": [2]}}
            with tempfile.TemporaryDirectory() as folder:
                run = search_in_process(space, data=training, out=folder)
                model = ecoc_tune.load_model(run.model(), allow_shift=True)
            lines.append([customers, name, *(f"{ecoc_tune.evaluate(model, rows).accuracy:.1%}" for rows in futures)])
    print_table(["customers", "data.group", "on returning ones", "on new ones"], lines)


if __name__ == "__main__":
    main()
