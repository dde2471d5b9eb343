"""The product's samplers replayed against pools that were trained once: accuracy given up against trainings."""

import functools
import math

import numpy as np
import optuna
from common import arguments, dataset_of, print_table, train_pools, trained_pool

from ecoc_tune.ensemble.combiners import Combination, fold_of_rows
from ecoc_tune.searching.budget import DEFAULT_TRAININGS_PER_LEARNER
from ecoc_tune.searching.curves import Curve
from ecoc_tune.searching.forecast import Allowance, PoolProgress
from ecoc_tune.searching.grid import Grid
from ecoc_tune.searching.samplers import POOL_SAMPLERS, curve_attribute, optuna_sampler
from ecoc_tune.space.keys import SearchSpace

SPACES = {  # N, and the largest L
    "letters": ([2, 3, 5, 8, 13, 20, 26], 40),
    "soybean": ([2, 3, 4, 6, 9, 13, 19], 32),
    "digits": ([2, 3, 4, 6, 8, 10], 32),
    "pendigits": ([2, 3, 4, 6, 8, 10], 32),
    "texture": ([2, 3, 4, 6, 8, 11], 32),
    "plants-shape": ([2, 4, 7, 14, 27, 52, 100], 32),
}
STRATEGIES = ["grid", "random", "tpe", "forecast"]
REPEATS = 10  # of each sampler that draws at random
PROPOSALS = 60  # of each of Optuna's own samplers
FEWEST_LEARNERS = 4
PACK = 8
WORKERS = 2


class Replay:
    """One data set and seed. Every sampler sees the same validation curves, and all pick by the same rule."""

    def __init__(self, places, name, seed):
        dataset = dataset_of(places, name)
        ns, self.most = SPACES[name]
        n_classes = len(dataset.classes)
        splits = dataset.splits
        space = SearchSpace(seed=seed, space={"n": ns, "learners": {"low": FEWEST_LEARNERS, "high": self.most}})
        self.grid = Grid.of(space, n_classes)
        self.validation_rows = len(splits.validation)
        self.whole = dict.fromkeys(self.grid.sizes, self.most)
        self.default_budget = math.ceil(DEFAULT_TRAININGS_PER_LEARNER * self.most) + self.most
        self.errors = {"validation": {}, "test": {}}
        for n in self.grid.sizes:
            outputs = trained_pool(places, name, n, self.most, seed)
            for part, errors in self.errors.items():
                labels = splits.labels[getattr(splits, part)]
                combination = Combination("log_likelihood", labels, fold_of_rows(labels, None), n_classes, None)
                errors[n] = []
                for output in outputs[part]:
                    combination.add(output)
                    errors[n].append(float((combination.predictions() != labels).mean()))

    @functools.cache  # noqa: B019
    def curve(self, n, length, part="validation"):
        return Curve(self.errors[part][n][:length], self.grid.shortest[n], 1 / self.validation_rows)

    def pick(self, lengths):
        losses = {}
        for n, length in lengths.items():
            if sizes := [size for size in self.grid.sizes[n] if size <= length]:
                losses |= zip([(n, size) for size in sizes], self.curve(n, length).at(sizes), strict=True)
        return min(losses, key=lambda point: (round(losses[point], 12), -point[1], -point[0]))

    def given_up(self, lengths, part):
        """Returns the points of accuracy below the whole grid's pick, read from the curves of the whole pools."""
        ours, best = (self.curve(n, self.most, part).at(size)[0] for n, size in map(self.pick, (lengths, self.whole)))
        return 100 * (ours - best)

    def search(self, strategy, seed=0):
        """Returns the pools' lengths at the end of a search on the default budget."""
        allowance = Allowance(self.default_budget, self.whole, PACK, may_stop_early=strategy == "forecast")
        if strategy in POOL_SAMPLERS:
            return self._with_pool_sampler(strategy, allowance)
        study = optuna.create_study(sampler=optuna_sampler(strategy, seed, 0), direction="maximize")
        lengths = dict.fromkeys(self.whole, 0)
        for _ in range(PROPOSALS):
            trial, n, size = self._ask(study, FEWEST_LEARNERS)
            progress = PoolProgress(self.grid, allowance, lengths, {})
            if size in self.grid.sizes[n] and progress.can_afford(n, size):
                lengths = progress.lengthened(lengths, n, size)
                self._tell(study, trial)
            else:
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        return lengths

    def _with_pool_sampler(self, strategy, allowance):
        keys = {"score": "accuracy", "validation_rows": self.validation_rows, "recipes": ""}
        sampler = POOL_SAMPLERS[strategy](self.grid, allowance, **keys)
        study = optuna.create_study(sampler=sampler, direction="maximize")
        lengths = dict.fromkeys(self.whole, 0)
        plain = self.grid.n_classes
        running = []
        while True:
            while len(running) < WORKERS and isinstance(sampler.next_point(study), tuple):
                trial, n, size = self._ask(study, 1)
                trials = [trial]
                longer = PoolProgress(self.grid, allowance, lengths, {}).lengthened(lengths, n, size)
                if n != plain and longer[plain] > lengths[plain]:  # the baseline keeps pace, as in the product
                    study.enqueue_trial({"n": plain, "learners": longer[plain]})
                    study.sampler = optuna.samplers.RandomSampler()
                    trials.append(self._ask(study, 1)[0])
                    study.sampler = sampler
                lengths = longer
                running.append(trials)
            if not running:
                return lengths
            for trial in running.pop(0):
                self._tell(study, trial)

    def _ask(self, study, fewest_learners):
        trial = study.ask()
        n = trial.suggest_categorical("n", list(self.grid.sizes))
        size = trial.suggest_int("learners", fewest_learners, self.most)
        trial.set_user_attr("recipes", "")
        return trial, n, size

    def _tell(self, study, trial):
        errors = self.errors["validation"][trial.params["n"]][: trial.params["learners"]]
        trial.set_user_attr(curve_attribute("accuracy"), [1 - error for error in errors])
        study.tell(trial, 1 - errors[-1])


def main():
    given = arguments(__doc__, sets=SPACES, seeds=range(2), parts=["validation", "test"], strategies=STRATEGIES)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    train_pools(
        (given.places, name, n, SPACES[name][1], seed)
        for seed in given.seeds
        for name in given.sets
        for n in SPACES[name][0]
    )
    searches = {}
    for name in given.sets:
        replays = [Replay(given.places, name, seed) for seed in given.seeds]
        for strategy in given.strategies:
            repeats = range(1 if strategy in POOL_SAMPLERS else REPEATS)
            searches[name, strategy] = [
                (replay, replay.search(strategy, seed)) for replay in replays for seed in repeats
            ]

    for part in given.parts:
        print(f"Points of {part} accuracy given up on the default budget, with the mean trainings in brackets")
        rows = []
        for name in given.sets:
            rows.append([name, len(SPACES[name][0]) * SPACES[name][1]])
            for strategy in given.strategies:
                given_up = np.mean([replay.given_up(lengths, part) for replay, lengths in searches[name, strategy]])
                trainings = np.mean([sum(lengths.values()) for _, lengths in searches[name, strategy]])
                rows[-1].append(f"{round(given_up, 2) + 0:.2f} ({trainings:.0f})")  # adding zero turns -0.0 into 0.0
        print_table(["data", "whole grid", *given.strategies], rows)


if __name__ == "__main__":
    main()
