"""Refusing the `data` keys that would have no effect on these data. The user who set one expects something else."""

from collections.abc import Sequence

from ecoc_tune.errors import InputError, some_of
from ecoc_tune.inputs.examples import Examples
from ecoc_tune.inputs.values import label_key, text_of
from ecoc_tune.space.keys import Data


def refuse_idle_keys(spec: Data, parts: dict[str, Examples], classes: Sequence[object], *, has_images: bool) -> None:
    train = parts["train"]
    is_table = train.whole_table is not None
    has_columns = not train.inputs.is_bare
    # Each key, with whether it applies and what it is for.
    uses = {
        "label": (is_table, "a table's column of classes"),
        "decimal": (is_table, "the numbers of a table"),
        "day_first": (is_table, "the dates of a table"),
        "encoding": (has_columns, "a text file"),
        "sheet": (any(part.inputs.source.has_sheets for part in parts.values()), "a workbook"),
        "image_size": (has_images, "images"),
    }
    for key, (applies, subject) in uses.items():
        if getattr(spec, key) is not None and not applies:
            raise InputError(f"data.{key} is for {subject}, so it has no effect on {train.origin}. Leave it out.")

    if spec.split not in (None, "none") and not train.inputs.source.split_column:
        raise InputError(f"data.split: {train.origin} has no column {spec.split!r}.")
    present = {label_key(text_of(name)) for name in classes}
    if idle := [old for old, new in spec.relabel.items() if new and label_key(new) not in present]:
        raise InputError(f"data.relabel names classes that {train.origin} does not have: {some_of(idle)}.")
