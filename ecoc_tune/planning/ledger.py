"""What a run has spent and suffered, over all its invocations."""

from pydantic import BaseModel


class Failure(BaseModel):
    pool: str
    learner: int  # counted from 0, as in the bank
    reason: str
    diverged: bool


class Ledger(BaseModel):
    seconds: float = 0.0  # on the clock
    retrained: int = 0  # learners that were trained again, after damage or for their weights
    failures: list[Failure] = []
    # Set once the search proper is over, so that running it again, or with another combiner, trains nothing.
    ended_because: str | None = None
    learners_at_end: int = 0
