"""The searches that wrote the folders format_3 and format_4. They run in a copy of their files."""

import os
from pathlib import Path

_SMALL = {"space": {"n": [2, 3], "learners": [2]}, "tolerance": 0, "refit": False}
_MLP = {"network": "tabular", "options": {"hidden": [4]}, "epochs": 10}
_CNN = {"network": "small_cnn", "options": {"width": 2}, "epochs": 3}
_TRUNK = {"network": "trunk", "freeze": True, "options": {"hidden": [4]}, "epochs": 10}
_ROWS = {"source": "rows.csv", "label": "kind", "folds": 1}
_PICTURES = {"source": "pictures", "folds": 1}

SEARCHES = {
    "table": _SMALL
    | {"data": _ROWS | {"columns": {"shop": "category"}, "weight": "weight"}, "training": _MLP, "refit": True},
    "unnamed": _SMALL | {"data": _ROWS | {"drop": ["message"]}, "training": {"options": {"hidden": [4]}, "epochs": 5}},
    "presets": _SMALL
    | {"data": _ROWS | {"drop": ["message", "tags"]}, "training": {"epochs": 1}, "limit": {"bytes": "12kB"}},
    "encoder": _SMALL | {"data": _ROWS | {"encoder": "encoder"}, "training": _MLP},
    "array": _SMALL | {"data": {"source": "arrays.npz", "folds": 2}, "training": _MLP},
    "pictures": _SMALL | {"data": _PICTURES, "training": _CNN},
    "sharded": _SMALL | {"data": _PICTURES, "training": _CNN},
    "frozen": _SMALL | {"data": _PICTURES, "training": _TRUNK},
    "normalised": _SMALL | {"data": {"source": "normalised.npz", "folds": 1}, "training": _TRUNK},
    "own": _SMALL
    | {"data": {"source": "arrays.npz", "folds": 1}, "training": {"network": "networks_of_a_user:linear"}},
}

# Format 4 also has the inputs of format 3. Most of its own are read in another way by a new search.
_TABLE = _SMALL | {"training": _MLP}
SEARCHES_OF_FORMAT_4 = {
    **{name: SEARCHES[name] for name in ("table", "presets", "encoder", "pictures", "frozen", "own")},
    "photos": _TABLE | {"data": _ROWS | {"source": "photos.csv", "encoder": "trunk"}},
    "subjects": _TABLE | {"data": _ROWS | {"source": "subjects.csv"}, "refit": True},
    "split-column": _TABLE | {"data": _ROWS | {"source": "split.csv"}},
    "parquet-parts": _TABLE | {"data": _ROWS | {"source": "hub"}},
    "named-index": _TABLE | {"data": _ROWS | {"source": "indexed.parquet"}},
    "idle-label": _SMALL | {"data": _PICTURES | {"label": "kind"}, "training": _CNN},
}


def reset_picture_times():
    """A sharded run of format 3 knows its files by their times, which git does not keep."""
    for file in Path("pictures").rglob("*.png"):
        os.utime(file, (1e9, 1e9))
