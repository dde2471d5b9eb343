"""An entry of the race: a default recipe, with what is expected of it before it has been trained."""

from pydantic import BaseModel

from ecoc_tune.space.training import RecipeKeys


class Entry(BaseModel, frozen=True):
    keys: RecipeKeys = RecipeKeys()
    comes_first: bool = False  # otherwise the cheapest entries do
    follows: str | None = None  # a shorter or simpler entry, whose score says whether this one is worth training
    expected_loss: float = 1.0  # as a multiple of the loss of the entry that it follows, or else of the mix so far
    expected_loss_of_a_code: float | None = 1.15  # as a multiple of its plain ensemble's; None if it gets no code
    noise: float = 0.15  # the share of one learner's loss that a large ensemble removes, until that is measured
    seconds: float | None = None  # for one learner, where its family cannot tell
