"""What every stage does."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from ecoc_tune.ensemble.pools import Ensemble, Fold, Mix, Pool
from ecoc_tune.searching.state import SearchState


@dataclass(frozen=True)
class Choice:
    pick: Mix
    plain: Ensemble  # its baseline
    fold: Fold  # whose learners are tested and exported: None for the refit, or else the first fold


class Stage(ABC):
    """A stage's constructor writes nothing, so that a search can still be refused."""

    def __init__(self, state: SearchState) -> None:
        self.state = state

    @property
    @abstractmethod
    def name(self) -> str:
        """As `show` gives it."""

    @abstractmethod
    def advance(self) -> bool:
        """Requests more learners if none are waiting, and returns whether the stage is over."""

    def record(self, pool: Pool) -> None:  # noqa: B027
        """Is called when learners of this pool have been banked, or have failed."""

    def choice(self) -> Choice | None:
        """Returns the pick or, until there is one, the leader."""
        return None

    def trainings_left(self) -> int:
        """Returns the most learners that the whole search may still train."""
        budget = self.state.budget
        unspent = budget.costs.most_trainings(budget.trainings) - self.state.bank.searched()
        return max(len(self.state.scheduler.queue.unfinished), unspent)
