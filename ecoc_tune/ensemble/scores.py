"""An ensemble's class scores on labelled rows."""

import dataclasses
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Scores:
    """A column for each class or, with many classes, for each row's likeliest."""

    values: np.ndarray  # [m, C]
    true_places: np.ndarray  # [m] the column of each row's class; C or more for a class that the model lacks
    classes: np.ndarray | None = None  # [m, C] the class in each place of a shortlist
    classes_in_last_place: np.ndarray | int = 1  # [m] how many classes a shortlist's last place stands for

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | np.ndarray) -> "Scores":
        classes = None if self.classes is None else self.classes[rows]
        in_last_place = self.classes_in_last_place
        if not isinstance(in_last_place, int):
            in_last_place = in_last_place[rows]
        return Scores(self.values[rows], self.true_places[rows], classes, in_last_place)

    @property
    def is_known(self) -> np.ndarray:
        return self.true_places < self.values.shape[1]

    def classes_at(self, places: np.ndarray) -> np.ndarray:
        """Returns [m] the class in one place of each row. A negative place, which is an abstention, stays as it is."""
        if self.classes is None:
            return places
        return np.where(places < 0, places, self.classes[np.arange(len(self)), places])

    def of_true_class(self, by_place: np.ndarray) -> np.ndarray:
        """Returns [m] from [m, C]. For a class that the model lacks, the value means nothing."""
        return by_place[np.arange(len(self)), self.true_places * self.is_known]

    def plus(self, biases: np.ndarray, which: np.ndarray) -> "Scores":
        """Returns the scores with row `which[i]` of `biases` [B, K] added to row i."""
        if self.classes is None:
            return dataclasses.replace(self, values=self.values + biases[which].astype(self.values.dtype))
        added = biases[which[:, None], self.classes]
        added[:, -1] = biases.mean(axis=1)[which]
        return dataclasses.replace(self, values=self.values + added)

    def log_probabilities(self, temperature: np.ndarray | float) -> np.ndarray:
        """Returns [m, C], from one temperature or one for each row."""
        logits = self.values / np.reshape(temperature, (-1, 1)).astype(self.values.dtype)
        logits -= logits.max(axis=1, keepdims=True)
        weights = np.exp(logits)
        totals = weights.sum(axis=1) + (self.classes_in_last_place - 1) * weights[:, -1]
        return logits - np.log(totals)[:, None]

    def probabilities(self, temperature: float, n_classes: int) -> np.ndarray:
        """Returns [m, K]. The classes that a shortlist leaves out share what is left evenly."""
        by_place = np.exp(self.log_probabilities(temperature))
        if self.classes is None:
            return by_place
        listed = by_place[:, :-1]
        whole = np.repeat((1 - listed.sum(axis=1, keepdims=True)).clip(min=0) / n_classes, n_classes, axis=1)
        np.add.at(whole, (np.arange(len(self))[:, None], self.classes[:, :-1]), listed)
        return whole

    def is_among_best(self, count: int) -> np.ndarray:
        """Returns [m] whether fewer than `count` other classes score as high as the true one."""
        at_least_as_high = (self.values >= self.of_true_class(self.values)[:, None]).sum(axis=1)
        return self.is_known & (at_least_as_high <= count)
