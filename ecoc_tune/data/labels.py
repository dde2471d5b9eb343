"""Numbers for the classes and the groups of every row."""

import numpy as np
import pandas as pd

from ecoc_tune.data.cells import as_text
from ecoc_tune.data.formats import Label
from ecoc_tune.data.sources import Examples
from ecoc_tune.errors import InputError, some_of
from ecoc_tune.spec.schema import MAX_CLASSES, Data


def number_classes(parts: dict[str, Examples]) -> tuple[list[Label], np.ndarray]:
    """Classes in sorted order, and each row's class number. Parts are matched by the names' text."""
    for examples in parts.values():
        if len(examples.labels) == 0:
            raise InputError(f"{examples.origin} has no labelled rows.")
    train = parts["train"]
    distinct = pd.Series(pd.unique(train.labels)).infer_objects()
    if distinct.dtype.kind == "f" and (distinct % 1 == 0).all():
        distinct = distinct.astype(int)
    classes = sorted(distinct.tolist() if distinct.dtype.kind in "biuf" else set(as_text(distinct)))
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"{train.origin} has {len(classes):,} distinct labels ({some_of(classes, 3)}); "
            f"a search needs 2, and the limit is {MAX_CLASSES:,} classes."
        )
    names = pd.Index(as_text(pd.Series(classes)))
    numbered = []
    for examples in parts.values():
        texts = as_text(pd.Series(examples.labels))
        numbered.append(names.get_indexer(texts))
        if (unknown := numbered[-1] < 0).any():
            strangers = some_of(sorted(set(texts[unknown])))
            raise InputError(f"{examples.origin} has classes that the training part lacks: {strangers}.")
    return classes, np.concatenate(numbered).astype(np.int64)


def number_groups(parts: dict[str, Examples], spec: Data) -> np.ndarray | None:
    if spec.group is None:
        return None
    seen: dict[str, str] = {}
    names = []
    for examples in parts.values():
        if examples.groups is None:
            raise InputError(f"data.group: {examples.origin} has no column or array named {spec.group!r}.")
        own = set(examples.groups) - {""}
        if shared := sorted(own & seen.keys()):
            raise InputError(
                f"data.group: {some_of(shared)} occur in both {seen[shared[0]]} and {examples.origin}. "
                "Keep each group in one of them."
            )
        seen |= dict.fromkeys(own, examples.origin)
        names.append(examples.groups)
    everyone = np.concatenate(names)
    numbers = pd.factorize(everyone)[0]
    return np.where(everyone == "", len(numbers) + np.arange(len(numbers)), numbers)  # no group: on its own
