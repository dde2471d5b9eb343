"""The identities of learners, and of the pools and ensembles that they form."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ecoc_tune.space.keys import CodeKind

Fold = int | None  # the fold whose training rows are meant; None for training and validation rows together


@dataclass(frozen=True)
class Learner:
    """What was trained, and on which rows."""

    pool: str
    index: int
    recipe: str
    fold: Fold

    @property
    def can_be_exported(self) -> bool:
        """Only the refit and the first fold keep their weights, and are scored on test rows."""
        return self.fold in (None, 0)


@dataclass(frozen=True)
class Pool:
    """A sequence of learners that can grow. Pools that differ only in their recipes share a code and seeds."""

    method: str  # "ecoc", "plain" or a baseline's name
    n: int
    code: CodeKind = "optimised"
    recipes: tuple[str, ...] = ()  # by name; learner j has recipe j, in rotation

    @staticmethod
    def of(n: int, n_classes: int, code: CodeKind, recipes: tuple[str, ...] = ()) -> "Pool":
        return Pool("plain", n, recipes=recipes) if n == n_classes else Pool("ecoc", n, code, recipes)

    @property
    def name(self) -> str:
        return f"ecoc-{self.n}-{self.code}" if self.method == "ecoc" else self.method

    @property
    def title(self) -> str:
        return f"N={self.n}" if self.method in ("ecoc", "plain") else self.method

    @property
    def label(self) -> str:
        return "+".join(self.recipes)

    def learner(self, index: int, fold: Fold = 0) -> Learner:
        return Learner(self.name, index, self.recipes[index % len(self.recipes)], fold)

    def seed(self, run_seed: int, column: int) -> int:
        """Returns the seed of all of a learner's randomness. It depends on the run's seed and the learner alone."""
        entropy = [run_seed, zlib.crc32(self.name.encode()), column]
        return int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0] >> 1)


@dataclass(frozen=True)
class Ensemble:
    """A pool's first learners."""

    pool: Pool
    size: int

    def learners(self, folds: Iterable[Fold]) -> list[Learner]:
        return [self.pool.learner(index, fold) for index in range(self.size) for fold in folds]


@dataclass(frozen=True)
class Mix:
    """A weighted mean of ensembles' calibrated probabilities. One ensemble is the simplest mix."""

    members: tuple[Ensemble, ...]  # the heaviest first
    weights: tuple[float, ...] = (1.0,)  # they add up to one

    @property
    def size(self) -> int:
        return sum(member.size for member in self.members)

    @property
    def recipes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for member in self.members for name in member.pool.recipes))

    def learners(self, folds: Sequence[Fold]) -> list[Learner]:
        return [learner for member in self.members for learner in member.learners(folds)]


@dataclass(frozen=True)
class Failed:
    """Why a learner could not be trained."""

    reason: str
    diverged: bool = False  # the same settings would diverge again; other failures may pass
