"""Numbers for the classes and the groups of every row."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ecoc_tune.errors import InputError, some_of
from ecoc_tune.inputs.examples import Examples
from ecoc_tune.inputs.input_format import Label
from ecoc_tune.inputs.label_cells import ONE_CLASS_TO_A_ROW
from ecoc_tune.inputs.values import as_arrow, canonical, distinct_texts, label_key, text_of
from ecoc_tune.notes import note
from ecoc_tune.space.keys import MAX_CLASSES, has_many_classes

_MOST_STRANGERS = 0.01
_MOST_STRANGERS_AMONG_MANY = 0.25
_MOST_LONE_ROWS = 0.9
_SEPARATORS_OF_LABELS = "#|;,+&/ "
_LEAST_SHARE_OF_COMBINATIONS = 0.2  # of the classes


def number_classes(
    parts: dict[str, Examples], stored: list[Label] | None, *, is_exact: bool
) -> tuple[list[Label], np.ndarray]:
    """Classes in sorted order, and each row's class number. Test rows of other classes get numbers beyond those."""
    for examples in parts.values():
        if len(examples.labels) == 0:
            raise InputError(f"{examples.origin} has no labelled rows.")
    classes = stored or _classes_of(parts["train"], is_exact=is_exact)
    numbered = []
    for part, examples in parts.items():
        numbers, strangers = match_labels(examples.labels, classes, is_exact=is_exact)
        numbered.append(numbers)
        lacking = f"{examples.origin} has classes that the training part lacks: {some_of(strangers)}."
        if strangers and stored and part == "train":
            return number_classes(parts, None, is_exact=is_exact)  # other data, which the fingerprint will show
        # Among many classes, most are rare, so any sample has some that another lacks.
        most_strangers = _MOST_STRANGERS_AMONG_MANY if has_many_classes(len(classes)) else _MOST_STRANGERS
        if strangers and (part != "test" or (numbers >= len(classes)).mean() >= most_strangers):
            raise InputError(lacking)
        if strangers:
            note(f"{lacking} Their {(numbers >= len(classes)).sum()} rows count as mistakes.")
    return classes, np.concatenate(numbered)


def match_labels(
    labels: np.ndarray, classes: Sequence[Label], *, is_exact: bool = False
) -> tuple[np.ndarray, list[str]]:
    """Returns [m] class numbers, however they are spelled, and the names of other classes, which are numbered on."""
    by_text = {text_of(name): place for place, name in enumerate(classes)}
    by_meaning = {canonical(text): place for text, place in by_text.items()}
    by_meaning = {text.removesuffix(" 00:00:00"): place for text, place in by_meaning.items()} | by_meaning
    for truth, digit in (("true", "1"), ("false", "0")):
        if len(classes) == 2 and (place := by_meaning.get(truth, by_meaning.get(digit))) is not None:
            by_meaning = {truth: place, digit: place} | by_meaning
    codes, texts = distinct_texts(as_arrow(labels))
    unmatched = {canonical(text) for text in texts} - by_meaning.keys()
    if unmatched and not is_exact:
        by_spelling = {label_key(text): place for text, place in reversed(by_text.items())}
        by_meaning |= {name: by_spelling[key] for name in unmatched if (key := label_key(name)) in by_spelling}
    strangers = sorted(unmatched - by_meaning.keys())
    by_meaning |= {name: place for place, name in enumerate(strangers, len(classes))}
    return np.array([by_text.get(text, by_meaning[canonical(text)]) for text in texts], np.int64)[codes], strangers


def _classes_of(train: Examples, *, is_exact: bool) -> list[Label]:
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
    classes = distinct.tolist() if distinct.dtype.kind in "biuf" else _without_respellings(train, is_exact=is_exact)
    if len(classes) < 2:
        raise InputError(f"{train.origin} has {len(classes)} distinct labels; a search needs more than one class.")
    if not is_exact:
        _ask_about_a_mark_for_no_label(list(map(text_of, classes)), train.origin)
        _refuse_combinations(list(map(text_of, classes)), train.origin)
    return sorted(classes)


def _ask_about_a_mark_for_no_label(names: list[str], origin: str) -> None:
    """Many tools write -1 for a row with no label. In -1 and 1, or -1, 0 and 1, it is a class."""
    if not all(re.fullmatch(r"-?[0-9]{1,9}", canonical(name)) for name in names):
        return
    lowest, *others = sorted(int(canonical(name)) for name in names)
    if lowest < 0 and len(others) >= 3 and others[0] >= 0:
        raise InputError(
            f"{origin} has the label {lowest} beside the classes {others[0]} to {others[-1]}. If it means no label, "
            f"set data.relabel to {{{lowest}: null}}. If it is a class, set data.exact_labels."
        )


def _refuse_combinations(names: list[str], origin: str) -> None:
    """Refuses labels such as `a#b`, where many classes are only other classes joined."""
    known = set(names)
    for separator in _SEPARATORS_OF_LABELS:
        pieces = {name: {piece.strip() for piece in name.split(separator)} for name in names if separator in name}
        combinations = sorted(name for name, of_name in pieces.items() if len(of_name) > 1 and of_name <= known)
        if len(combinations) >= max(2, _LEAST_SHARE_OF_COMBINATIONS * len(names)):
            raise InputError(
                f"{origin} has cells with several labels: {some_of(combinations, 3)}. {ONE_CLASS_TO_A_ROW}"
            )


def _without_respellings(train: Examples, *, is_exact: bool) -> list[str]:
    """Returns one name for each class: the commonest spelling of a name, and the shortest of a number or a boolean."""
    codes, texts = distinct_texts(as_arrow(train.labels))
    rows: Counter[str] = Counter()
    for text, count in zip(texts, np.bincount(codes, minlength=len(texts)).tolist(), strict=True):
        rows[text] += count

    spellings = defaultdict(list)
    for text in sorted(rows, key=lambda text: (len(text), text.isupper(), text)):
        spellings[text if is_exact else label_key(text)].append(text)
    if merged := sorted(text for of_class in spellings.values() if len(of_class) > 1 for text in of_class):
        note(
            f"{train.origin}: labels that spell the same thing are one class: {some_of(merged, 6)}. "
            "To keep names apart, set data.exact_labels."
        )

    def name_of(of_class: list[str]) -> str:
        is_one_value = len(set(map(canonical, of_class))) == 1
        return of_class[0] if is_one_value else max(of_class, key=rows.__getitem__)

    return list(map(name_of, spellings.values()))
