"""Search strategies replayed against pools that were trained once: accuracy given up against trainings."""

import functools
import math

import numpy as np
import optuna
from common import arguments, dataset_of, print_table, train_pools, trained_pool

from ecoc_tune.ensemble.combiners import Combination, fold_of_rows
from ecoc_tune.planning.curves import Curve
from ecoc_tune.planning.grid import DEFAULT_TRAININGS_PER_LEARNER, Grid
from ecoc_tune.planning.strategies import Situation, by_forecast
from ecoc_tune.spec.schema import SearchSpace

SPACES = {  # N, and the largest L
    "letters": ([2, 3, 5, 8, 13, 20, 26], 40),
    "fashion": ([2, 3, 4, 6, 8, 10], 32),
    "omniglot-mlp": ([3, 6, 13, 27, 56, 117, 242], 24),
    "soybean": ([2, 3, 4, 6, 9, 13, 19], 32),
    "digits": ([2, 3, 4, 6, 8, 10], 32),
    # These were held out of the strategy's design.
    "pendigits": ([2, 3, 4, 6, 8, 10], 32),
    "texture": ([2, 3, 4, 6, 8, 11], 32),
    "plants-shape": ([2, 4, 7, 14, 27, 52, 100], 32),
}
START_UP_TRIALS = 3  # that TPE draws at random; with Optuna's 10, these budgets would end before it began
REPEATS = 20  # of each strategy that draws at random
PACK = 8


class Replay:
    """One data set and seed. Every strategy sees the same validation curves and picks by the same rule."""

    def __init__(self, places, name, seed):
        dataset, (ns, self.most) = dataset_of(places, name), SPACES[name]
        n_classes, splits = len(dataset.classes), dataset.splits
        space = SearchSpace(seed=seed, space={"n": ns, "learners": {"low": 4, "high": self.most}})
        self.grid, self.resolution = Grid.of(space, n_classes), 1 / len(splits.validation)
        self.errors = {"validation": {}, "test": {}}
        for pool in self.grid.sizes:
            outputs = trained_pool(places, name, pool, self.most, seed)
            for part, errors in self.errors.items():
                labels = splits.labels[getattr(splits, part)]
                combination = Combination("log_likelihood", labels, fold_of_rows(labels, None), n_classes, None)
                errors[pool] = []
                for output in outputs[part]:
                    combination.add(output)
                    errors[pool].append(float((combination.predictions() != labels).mean()))
        self.whole = dict.fromkeys(self.grid.sizes, self.most)

    @functools.cache  # noqa: B019
    def curve(self, pool, length, part="validation"):
        shortest = self.grid.shortest[pool]
        return Curve(self.errors[part][pool][:length], shortest, self.resolution) if length >= shortest else None

    def cost(self, lengths):
        return sum(length for pool, length in lengths.items() if pool != self.grid.n_classes)

    def pick(self, lengths):
        # The plain ensemble is trained as far as any other pool, whatever the strategy.
        lengths = lengths | {self.grid.n_classes: max(lengths.values())}
        losses = {}
        for pool, length in lengths.items():
            if sizes := [size for size in self.grid.sizes[pool] if size <= length]:
                losses |= zip([(pool, size) for size in sizes], self.curve(pool, length).at(sizes), strict=True)
        return min(losses, key=lambda point: (round(losses[point], 12), -point[1], -point[0]))

    def given_up(self, lengths, part):
        """Points of accuracy below the whole grid's pick, read from the curves of the whole pools."""
        ours, best = (
            self.curve(pool, self.most, part).at(size)[0] for pool, size in map(self.pick, (lengths, self.whole))
        )
        return 100 * (ours - best)


def by_sampler(replay, sampler):
    """What is banked after each trial of an Optuna sampler over (N, L). Learners are shared between trials."""
    study, lengths = optuna.create_study(sampler=sampler), {}
    for _ in range(60):
        trial = study.ask()
        pool = trial.suggest_categorical("n", list(replay.grid.sizes))
        size = max(trial.suggest_int("learners", 4, replay.most), replay.grid.sizes[pool][0])
        study.tell(trial, replay.errors["validation"][pool][size - 1])
        lengths = lengths | {pool: max(size, lengths.get(pool, 0))}
        yield lengths


def by_grid(replay, rng):
    lengths = {}
    for position in rng.permutation(len(replay.whole)):
        lengths = lengths | {list(replay.whole)[position]: replay.most}
        yield lengths


def by_halving(replay):
    """Keeps the better half by accuracy so far, and doubles its learners."""
    alive, size, lengths = list(replay.grid.sizes), 4, {}
    while True:
        for pool in alive:
            lengths = lengths | {pool: max(size, replay.grid.sizes[pool][0])}
            yield lengths
        if size == replay.most:
            return
        alive.sort(key=lambda pool: replay.errors["validation"][pool][lengths[pool] - 1])
        alive, size = alive[: math.ceil(len(alive) / 2)], min(2 * size, replay.most)


def by_product(replay, trainings, may_stop_early=False):
    """What is banked after each step of the product's strategy, with two open at a time as on two workers."""
    planned, lengths, waiting = dict.fromkeys(replay.whole, 0), {}, []
    while True:
        while len(waiting) < 2:
            curves = {n: curve for n, length in lengths.items() if (curve := replay.curve(n, length))}
            now = Situation(replay.grid, planned, replay.whole, curves, trainings + replay.most, PACK, may_stop_early)
            if not isinstance(step := by_forecast(now), tuple):
                break
            planned = now.lengthened(planned, *step)
            waiting.append(planned)
        if not waiting:
            return
        lengths = waiting.pop(0)
        yield {n: length for n, length in lengths.items() if length}


def within(replay, history, trainings):
    return ([lengths for lengths in history if replay.cost(lengths) <= trainings] or history[:1])[-1]


def histories_of(replay):
    tpe = functools.partial(optuna.samplers.TPESampler, n_startup_trials=START_UP_TRIALS)
    samplers = {"random": optuna.samplers.RandomSampler, "TPE": tpe}
    return {
        "grid": [list(by_grid(replay, np.random.default_rng(seed))) for seed in range(REPEATS)],
        **{
            name: [list(by_sampler(replay, kind(seed=seed))) for seed in range(REPEATS)]
            for name, kind in samplers.items()
        },
        "successive halving": [list(by_halving(replay))],
    }


def points(value):
    return f"{round(value, 2) + 0:.2f}"  # adding zero turns -0.0 into 0.0


def main():
    given = arguments(__doc__, sets=SPACES, seeds=range(2), parts=["validation", "test"])
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    train_pools(
        (given.places, name, n, SPACES[name][1], seed)
        for seed in given.seeds
        for name in given.sets
        for n in SPACES[name][0]
    )
    replays = {name: [Replay(given.places, name, seed) for seed in given.seeds] for name in given.sets}
    histories = {replay: histories_of(replay) for group in replays.values() for replay in group}

    def ends(replay, strategy, trainings):
        if strategy == "forecast":
            return [within(replay, list(by_product(replay, trainings)), trainings)]
        return [within(replay, history, trainings) for history in histories[replay][strategy]]

    def given_up(group, part, ends_of):
        return np.mean([np.mean([replay.given_up(end, part) for end in ends_of(replay)]) for replay in group])

    strategies, budgets = [*next(iter(histories.values())), "forecast"], [1.5, 2.5, 4]
    for part in given.parts:
        print(f"Points of {part} accuracy given up. A budget is in multiples of the largest L.")
        rows = [
            [name, b]
            + [points(given_up(group, part, lambda r, s=s, b=b: ends(r, s, int(b * r.most)))) for s in strategies]
            for name, group in replays.items()
            for b in budgets
        ]
        print_table(["data", "budget", *strategies], rows)

    print("The default budget, and the trainings after which TPE's pick is on average as good on validation rows")
    rows = []
    for name, group in replays.items():
        default = {r: list(by_product(r, math.ceil(DEFAULT_TRAININGS_PER_LEARNER * r.most), True))[-1] for r in group}
        ours = given_up(group, "validation", lambda replay, default=default: [default[replay]])
        spent, whole = (np.mean([r.cost(lengths) for r, lengths in default.items()]), group[0].cost(group[0].whole))
        matches = (
            trainings
            for trainings in range(group[0].most, whole + 1, 4)
            if given_up(group, "validation", lambda r, t=trainings: ends(r, "TPE", t)) <= ours + 1e-9
        )
        needed = next(matches, None)
        most = np.mean([r.cost(history[-1]) for r in group for history in histories[r]["TPE"]])
        theirs = [needed, f"{spent / needed:.2f}"] if needed else [f"over {most:.0f}", f"under {spent / most:.2f}"]
        rows.append([name, whole, f"{spent:.0f}", points(ours), *theirs])
    print_table(["data", "whole grid", "our trainings", "points given up", "TPE's trainings", "ours / TPE's"], rows)


if __name__ == "__main__":
    main()
