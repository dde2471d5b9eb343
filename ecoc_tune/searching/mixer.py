"""Which ensembles of the bank make the best mix, judged on validation rows."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.sparse import csr_array

from ecoc_tune.ensemble.combiners import FOLDS
from ecoc_tune.ensemble.mixing import fit_weights, residuals_of
from ecoc_tune.ensemble.pools import Ensemble, Mix
from ecoc_tune.ensemble.statistics import row_weights
from ecoc_tune.searching.validation import ValidationSet

MOST_MEMBERS = 4
_MOST_CONTENDERS = 8
_PRICE_OF_SIZE = 0.01  # the share of the loss that a mix must remove, to be twice as large and as slow
_PRICE_OF_A_MEMBER = 0.003  # the same, for each further member
_LOSS_OF_A_MISTAKE = 1.0

# It returns the bytes and the time of a mix of these ensembles as one number, or None if they break a limit.
Burden = Callable[[Sequence[Ensemble]], float | None]


class Mixer:
    """Its losses are Brier losses, summed over the validation rows. So each mistake adds between 0.5 and 2."""

    def __init__(self, validation: ValidationSet) -> None:
        self._validation = validation
        self._row_weights = row_weights(validation.labels, validation.score, validation.weights)
        self._residuals = functools.cache(self._compute_residuals)
        self._product = functools.cache(self._compute_product)

    def products(self, ensembles: Sequence[Ensemble]) -> np.ndarray:
        """Returns [ensembles, ensembles] the inner products of their residuals. The diagonal holds their own losses."""
        return self._products_by_fold(ensembles).sum(axis=2)

    def loss(self, ensemble: Ensemble) -> float:
        return float(self._product(ensemble, ensemble).sum())

    def noise(self, ensemble: Ensemble) -> float:
        """Returns the part of its loss that endless learners would remove. Twice the learners remove half of that.

        It is the squared distance from the probabilities of its first half, so it needs two learners and no labels.
        """
        products = self.products([ensemble, Ensemble(ensemble.pool, (ensemble.size + 1) // 2)])
        return float(products[0, 0] + products[1, 1] - 2 * products[0, 1])

    def best_mix(self, ensembles: Sequence[Ensemble], burden: Burden, most_members: int) -> Mix | None:
        """Returns the mix with the least loss, once each has paid for its members and its burden."""
        if not ensembles:
            return None
        products = self.products(ensembles)
        by_usefulness = np.lexsort((products.diagonal(), -fit_weights(products)))
        contenders = sorted(by_usefulness[:_MOST_CONTENDERS])
        subsets = [(index,) for index in range(len(ensembles))]
        subsets += [
            subset for count in range(2, most_members + 1) for subset in itertools.combinations(contenders, count)
        ]

        prices = {}
        for subset in subsets:
            own_products = products[np.ix_(subset, subset)]
            weights = fit_weights(own_products)
            load = burden([ensembles[index] for index in subset]) if weights.all() else None
            if load is not None:
                loss = weights @ own_products @ weights + _LOSS_OF_A_MISTAKE
                price = math.log(loss) + _PRICE_OF_SIZE * math.log2(load) + _PRICE_OF_A_MEMBER * len(subset)
                prices[heaviest_first([ensembles[index] for index in subset], weights.tolist())] = price
        return min(prices, key=prices.__getitem__, default=None)

    def out_of_fold_weights(self, members: Sequence[Ensemble]) -> np.ndarray:
        """Returns [m, members]: for each validation row, the weights that the other folds would choose."""
        by_fold = self._products_by_fold(members)
        weights = [fit_weights(by_fold.sum(axis=2) - by_fold[:, :, fold]) for fold in range(FOLDS)]
        return np.array(weights)[self._validation.fitting_folds]

    def _products_by_fold(self, ensembles: Sequence[Ensemble]) -> np.ndarray:
        products = np.zeros((len(ensembles), len(ensembles), FOLDS))
        for first, second in itertools.combinations_with_replacement(range(len(ensembles)), 2):
            products[first, second] = products[second, first] = self._product(ensembles[first], ensembles[second])
        return products

    def _compute_product(self, first: Ensemble, second: Ensemble) -> np.ndarray:
        of_rows = self._residuals(first).multiply(self._residuals(second)).sum(axis=1)
        return np.bincount(self._validation.fitting_folds, of_rows * self._row_weights, FOLDS)

    def _compute_residuals(self, ensemble: Ensemble) -> csr_array:
        validation = self._validation
        scores, _ = validation.with_biases(validation.combination(ensemble).class_scores())
        return residuals_of(scores, validation.temperature(scores), validation.labels, validation.n_classes)


def heaviest_first(members: Sequence[Ensemble], weights: Sequence[float]) -> Mix:
    """Returns their mix, with the weights scaled to add up to one."""
    order = sorted(range(len(members)), key=lambda index: -weights[index])
    return Mix(tuple(members[index] for index in order), tuple(weights[index] / sum(weights) for index in order))
