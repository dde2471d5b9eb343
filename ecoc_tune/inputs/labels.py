"""Numbers for the classes and the groups of every row."""

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ecoc_tune.errors import InputError, some_of
from ecoc_tune.inputs.examples import Examples
from ecoc_tune.inputs.input_format import Label
from ecoc_tune.inputs.values import as_arrow, canonical, distinct_texts, text_of
from ecoc_tune.space.keys import MAX_CLASSES, Data, has_many_classes

log = logging.getLogger(__name__)

_MOST_STRANGERS = 0.01
_MOST_STRANGERS_AMONG_MANY = 0.25
_MOST_LONE_ROWS = 0.9


def number_classes(parts: dict[str, Examples], stored: list[Label] | None) -> tuple[list[Label], np.ndarray]:
    """Classes in sorted order, and each row's class number. Test rows of other classes get numbers beyond those."""
    for examples in parts.values():
        if len(examples.labels) == 0:
            raise InputError(f"{examples.origin} has no labelled rows.")
    classes = stored or _classes_of(parts["train"])
    numbered = []
    for part, examples in parts.items():
        numbers, strangers = match_labels(examples.labels, classes)
        numbered.append(numbers)
        lacking = f"{examples.origin} has classes that the training part lacks: {some_of(strangers)}."
        if strangers and stored and part == "train":
            return number_classes(parts, None)  # other data, which the fingerprint will show
        # Among many classes, most are rare, so any sample has some that another lacks.
        most_strangers = _MOST_STRANGERS_AMONG_MANY if has_many_classes(len(classes)) else _MOST_STRANGERS
        if strangers and (part != "test" or (numbers >= len(classes)).mean() >= most_strangers):
            raise InputError(lacking)
        if strangers:
            log.warning(f"{lacking} Their {(numbers >= len(classes)).sum()} rows count as mistakes.")
    return classes, np.concatenate(numbered)


def match_labels(labels: np.ndarray, classes: Sequence[Label]) -> tuple[np.ndarray, list[str]]:
    """[m] class numbers, by text or else by meaning; and the names of other classes, which are numbered on."""
    by_text = {text_of(name): place for place, name in enumerate(classes)}
    by_meaning = {canonical(text): place for text, place in by_text.items()}
    by_meaning = {text.removesuffix(" 00:00:00"): place for text, place in by_meaning.items()} | by_meaning
    for truth, digit in (("true", "1"), ("false", "0")):
        if len(classes) == 2 and (place := by_meaning.get(truth, by_meaning.get(digit))) is not None:
            by_meaning = {truth: place, digit: place} | by_meaning
    codes, texts = distinct_texts(as_arrow(labels))
    strangers = sorted({canonical(text) for text in texts} - by_meaning.keys())
    by_meaning |= {name: place for place, name in enumerate(strangers, len(classes))}
    return np.array([by_text.get(text, by_meaning[canonical(text)]) for text in texts], np.int64)[codes], strangers


def _classes_of(train: Examples) -> list[Label]:
    distinct = pd.Series(pd.unique(train.labels)).infer_objects()
    if distinct.dtype.kind == "f" and (distinct % 1 == 0).all():
        distinct = distinct.astype(int)
    count = f"{train.origin} has {len(distinct):,} distinct labels ({some_of(distinct[:3], 3)})"
    if len(distinct) > MAX_CLASSES:
        raise InputError(f"{count}; the limit is {MAX_CLASSES:,} classes.")
    if has_many_classes(len(distinct)):
        lone_rows = int((pd.Series(train.labels).value_counts() == 1).sum())
        if lone_rows >= _MOST_LONE_ROWS * len(train.labels):
            raise InputError(
                f"{count}, and {lone_rows / len(train.labels):.0%} of its rows have a label of their own. "
                "That looks like an id or a number to regress on. Check data.label."
            )
    classes = distinct.tolist() if distinct.dtype.kind in "biuf" else _without_respellings(distinct, train.origin)
    if len(classes) < 2:
        raise InputError(f"{train.origin} has {len(classes)} distinct labels; a search needs more than one class.")
    return sorted(classes)


def _without_respellings(labels: pd.Series, origin: str) -> list[str]:
    """The shortest spelling stands for all of one whole number or boolean."""
    texts = sorted(set(map(text_of, labels)), key=lambda text: (len(text), text.isupper(), text))
    counts = Counter(map(canonical, texts))
    if merged := sorted(text for text in texts if counts[canonical(text)] > 1):
        log.warning(f"{origin}: labels that spell the same value are one class: {some_of(merged, 6)}.")
    return list({canonical(text): text for text in reversed(texts)}.values())


def number_groups(parts: dict[str, Examples], spec: Data) -> np.ndarray | None:
    if spec.group is None:
        return None
    seen: dict[str, str] = {}
    names = []
    for examples in parts.values():
        if examples.groups is None:
            raise InputError(f"data.group: {examples.origin} has no column or array named {spec.group!r}.")
        in_part = set(examples.groups) - {""}
        if shared := sorted(in_part & seen.keys()):
            raise InputError(
                f"data.group: {some_of(shared)} occur in both {seen[shared[0]]} and {examples.origin}. "
                "Keep each group in one of them."
            )
        seen |= dict.fromkeys(in_part, examples.origin)
        names.append(examples.groups)
    everyone = np.concatenate(names)
    numbers = pd.factorize(everyone)[0]
    return np.where(everyone == "", len(numbers) + np.arange(len(numbers)), numbers)  # no group: on its own
