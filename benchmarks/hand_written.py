"""The baseline: the reference job as a competent user writes it today, with Tune's OptunaSearch.

Each of 20 trials trains its own L learners from a DataLoader and decodes by log-likelihood. It has the
same rows, network, optimiser and label smoothing as ecoc-tune. It prints its result as JSON.
"""

import json
import sys
import tempfile

import joblib
import numpy as np
import torch
from ray import tune
from ray.tune.search.optuna import OptunaSearch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

CLASSES, EPOCHS = 26, 20


def network(n_outputs):
    return nn.Sequential(nn.Linear(16, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, n_outputs))


def train_learner(x, y, n):
    model, loader = network(n), DataLoader(TensorDataset(x, y), batch_size=128, shuffle=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=EPOCHS * len(loader))
    for _ in range(EPOCHS):
        for inputs, targets in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), targets, label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()
    return model.eval()


def train_ensemble(config, arrays):
    torch.set_num_threads(1)
    torch.manual_seed(1000 * config["n"] + config["learners"])
    data = {name: torch.tensor(array) for name, array in arrays.items()}
    scores = {"validation": 0, "test": 0}
    for _ in range(config["learners"]):
        column = torch.randperm(CLASSES) % config["n"]
        model = train_learner(data["x_train"], column[data["y_train"]], config["n"])
        with torch.no_grad():
            for part in scores:
                scores[part] += model(data[f"x_{part}"]).log_softmax(dim=1)[:, column]
    tune.report(
        {part: (total.argmax(dim=1) == data[f"y_{part}"]).double().mean().item() for part, total in scores.items()}
    )


def main(arrays_file):
    with tempfile.TemporaryDirectory() as folder:
        results = tune.Tuner(
            tune.with_parameters(train_ensemble, arrays=dict(np.load(arrays_file))),
            param_space={"n": tune.choice([2, 3, 5, 8, 13, 20, 26]), "learners": tune.randint(4, 41)},
            tune_config=tune.TuneConfig(
                search_alg=OptunaSearch(seed=0),
                metric="validation",
                mode="max",
                num_samples=20,
                reuse_actors=True,
                max_concurrent_trials=joblib.cpu_count(),
            ),
            run_config=tune.RunConfig(storage_path=folder, verbose=0),
        ).fit()
        best, trainings = results.get_best_result(), sum(result.config["learners"] for result in results)
    print(json.dumps(best.config | {"test_accuracy": best.metrics["test"], "trainings": trainings}))


if __name__ == "__main__":
    main(sys.argv[1])
