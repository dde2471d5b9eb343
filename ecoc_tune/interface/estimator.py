"""A search as a scikit-learn classifier."""

import logging
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from ecoc_tune.cluster.executor import TuneExecutor
from ecoc_tune.ensemble.combiners import ABSTAIN
from ecoc_tune.errors import InputError, OtherRunError
from ecoc_tune.inputs.labels import match_labels
from ecoc_tune.inputs.limits import require_room
from ecoc_tune.inputs.sources.unlabelled import is_frame
from ecoc_tune.inputs.values import canonical, text_of
from ecoc_tune.interface.functions import PathLike, search_with
from ecoc_tune.interface.run import Run
from ecoc_tune.model.model import Model
from ecoc_tune.searching.executor import Executor
from ecoc_tune.space.loading import SpaceLike, load_space, user_networks, with_value

log = logging.getLogger(__name__)


class EcocTuneClassifier(ClassifierMixin, BaseEstimator):
    """Searches in `fit`, on all the rows, and predicts with the pick.

    It takes arrays of numbers or images, raw DataFrames, and lists of texts.

    Args:
        space: The keys of a search space, or a file of them. The data are those given to `fit`.
        out: The run's folder. A fit on other data or settings, as in cross-validation, gets a folder inside it.
            By default, a temporary one that lasts as long as `run_`.
        address: A Ray cluster to join. By default, Ray starts here at the first fit, and stays for the next.
        allow_shift: Whether to answer, with a warning, rows that are unlike those of `fit`.
        precision: The share of its answers that must be right. It then keeps test rows back, and may abstain.
        costs: Of mistakes, as a path, a frame or a list of dicts. It then gives the answer of least expected cost.

    Attributes:
        run_: The search's results.
        classes_: The labels, sorted.
    """

    __module__ = "ecoc_tune"  # so that pickles name the public class
    _model: Model
    # Pickles of earlier releases lack these.
    allow_shift = False
    precision: float | None = None
    costs: Any = None

    def __init__(
        self,
        space: SpaceLike | None = None,
        *,
        out: PathLike | None = None,
        address: str | None = None,
        allow_shift: bool = False,
        precision: float | None = None,
        costs: Any = None,
    ) -> None:
        self.space = space
        self.out = out
        self.address = address
        self.allow_shift = allow_shift
        self.precision = precision
        self.costs = costs

    def __getstate__(self) -> dict[str, Any]:
        if self.out is None and hasattr(self, "run_"):
            log.warning(
                "This pickle holds the model and the search's results, but not its temporary run folder, which is "
                "deleted with this estimator. To export or resume the run later, fit with out=."
            )
        return super().__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # An earlier release pickled only the names of networks that the estimator's search space gave by name.
        if hasattr(self, "run_"):
            named = user_networks(self.run_._snapshot.manifest.given.recipe_keys())
            if missing := [name for name in named if name not in self._model._predictor.functions]:
                self._model = self._model._with_networks(missing, None)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The keys of a `space` that is a dict are nested parameters, such as `space__training__epochs`."""
        params = super().get_params(deep=False)
        if deep and isinstance(self.space, Mapping):
            params |= _nested_params("space", self.space)
        return params

    def set_params(self, **params: Any) -> Self:
        nested = {name: value for name, value in params.items() if name.startswith("space__")}
        super().set_params(**{name: value for name, value in params.items() if name not in nested})
        for name, value in nested.items():
            self.space = with_value(self._space_keys(), name.split("__")[1:], value)
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        inputs = self._inputs(X, y, reset=True)
        y = column_or_1d(y, warn=True)
        check_consistent_length(inputs, y)
        check_classification_targets(y)
        classes, numbers = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError("A search needs two classes or more; y has 1 class.")
        # A model takes `1` and `1.0` for one label, and an empty one for none. Such labels are numbered for it.
        meanings = {canonical(text_of(label)) for label in classes} - {""}
        names = classes if len(meanings) == len(classes) else np.arange(len(classes))
        if sample_weight is None:
            self.run_ = self._search((inputs, names[numbers]), {})
        else:
            data = {"x": inputs, "y": names[numbers], "sample_weight": sample_weight}
            self.run_ = self._search(data, {"weight": "sample_weight"})
        self.classes_ = classes
        self._model = self.run_.model(precision=self.precision, costs=self.costs)
        self._columns, _ = match_labels(
            names, self._model.classes_.tolist(), is_exact=True
        )  # of each class, in the model's output
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        probabilities = self._fitted_model().predict_proba(self._inputs(X, "no_validation", reset=False))
        # A class that the model lacks, as when all its rows were test rows, reads an added column of zeros.
        with_zeros = np.pad(probabilities, ((0, 0), (0, 1)))
        return with_zeros[:, self._columns.clip(max=probabilities.shape[1])]

    def predict(self, X: Any) -> np.ndarray:
        """It abstains, with None, only to keep a `precision`."""
        predictor = self._fitted_model()._predictor
        batches = list(predictor.batches(self._inputs(X, "no_validation", reset=False)))
        choices = np.concatenate([np.zeros(0, int), *(batch.choices for batch in batches)])
        class_of_column = np.argsort(self._columns)  # classes that the model lacks come last
        labels = self.classes_[class_of_column[choices]]
        if predictor.description.policy.precision is None:
            return labels
        abstains = np.concatenate([np.zeros(0, bool), *(batch.classes == ABSTAIN for batch in batches)])
        return np.where(abstains, np.array(None), labels.astype(object))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Returns the accuracy. An abstention counts as wrong."""
        return float(np.average(self.predict(X) == column_or_1d(y), weights=sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        return tags

    def _fitted_model(self) -> Model:
        check_is_fitted(self)
        self._model._predictor.allows_shift = self.allow_shift
        return self._model

    def _executor(self) -> AbstractContextManager[Executor]:
        return TuneExecutor(self.address, keeps_ray=True)

    def _space_keys(self) -> dict[str, Any]:
        given = self.space or {}
        return dict(given) if isinstance(given, Mapping) else load_space(given).model_dump(exclude_defaults=True)

    def _search(self, data: Any, data_keys: dict[str, Any]) -> Run:
        keys = self._space_keys()
        keys["data"] = {
            "test": 0 if self.precision is None else None,
            "exact_labels": True,
            **(keys.get("data") or {}),
            "source": None,
            "label": None,
            **data_keys,
        }
        if keys["data"].get("relabel"):
            raise InputError("data.relabel would make the model's classes differ from y. Rename them in y instead.")
        with self._executor() as executor:
            if self.out is not None:
                with suppress(OtherRunError):
                    return search_with(executor, keys, data, self.out)
                return search_with(executor, keys, data, None, runs=self.out)
            folder = tempfile.mkdtemp(prefix="ecoc-tune-")
            cleanup = weakref.finalize(executor, shutil.rmtree, folder, ignore_errors=True)
            run = search_with(executor, keys, data, folder)
            cleanup.detach()
        weakref.finalize(run, shutil.rmtree, folder, ignore_errors=True)
        return run

    def _inputs(self, x: Any, y: Any, *, reset: bool) -> Any:
        """Returns a frame or an array. A frame's columns are matched by name, so only an array's width is checked."""
        names = None if reset else getattr(self, "feature_names_in_", None)
        if is_frame(x) and not isinstance(x, pd.DataFrame):
            x = pa.table(x).to_pandas(types_mapper=pd.ArrowDtype)
            if not reset and names is None:  # it was fitted without names, so columns go by position
                x = x.to_numpy()
        if not is_frame(x) and not sparse.issparse(x):
            cells = x if isinstance(x, np.ndarray) else np.asarray(x, object)
            if _holds_text(cells):
                columns = ["text"] if cells.ndim == 1 and names is None else names
                x = pd.DataFrame(cells.reshape(len(cells), -1), columns=columns)
        if is_frame(x):
            if reset:
                validate_data(self, x, y, skip_check_array=True)
            return x

        checked = validate_data(self, x, y, reset=reset, accept_sparse="csr", allow_nd=True)
        x = checked[0] if reset else checked
        if sparse.issparse(x):
            require_room(4 * x.shape[0] * x.shape[1], "This sparse matrix, made dense,")
            x = x.astype(np.float32).toarray()
        was_fitted_on_a_table = not reset and bool(self.run_.columns)
        return pd.DataFrame(x, columns=names) if was_fitted_on_a_table else x


def _nested_params(prefix: str, keys: Mapping[str, Any]) -> dict[str, Any]:
    params = {}
    for key, value in keys.items():
        params[f"{prefix}__{key}"] = value
        if isinstance(value, Mapping):
            params |= _nested_params(f"{prefix}__{key}", value)
    return params


def _holds_text(cells: np.ndarray) -> bool:
    return cells.ndim in (1, 2) and any(isinstance(cell, str) for cell in cells[:100].flat)
