import logging
import threading

import pandas as pd

from ecoc_tune.notes import note, taking_notes
from ecoc_tune.tasks import request


def test_a_quiet_block_keeps_its_notes_from_the_log_and_from_outer_blocks(caplog):
    with taking_notes(is_logged=True) as outer:
        note("first")
        with taking_notes(is_logged=False) as inner:
            note("second")
        note("third")
    assert (outer, inner, caplog.messages) == (["first", "third"], ["second"], ["first", "third"])


def test_a_quiet_block_does_not_silence_another_thread(caplog):
    with taking_notes(is_logged=False) as notes:
        other = threading.Thread(target=note, args=["of another request"])
        other.start()
        other.join()
    assert (notes, caplog.messages) == ([], ["of another request"])


def test_a_run_keeps_the_notes_on_its_data_and_no_passing_warning(search_here, monkeypatch):
    prepare = request.prepare

    def prepare_beside_a_warning(*arguments):
        logging.getLogger("ecoc_tune.cluster").warning("The store is slow to answer.")
        return prepare(*arguments)

    monkeypatch.setattr(request, "prepare", prepare_beside_a_warning)
    rows = pd.DataFrame({"x": [0.1, 1.2, 2.3, 0.2, 1.1, 2.5] * 15, "kind": ["a", "b", "c"] * 29 + [None] * 3})
    training = {"network": "mlp", "epochs": 1}
    space = {
        "data": {"label": "kind", "folds": 1, "group": "none"},
        "training": training,
        "space": {"n": "all", "learners": 1},
    }
    (kept,) = search_here(space, data=rows)._snapshot.manifest.notes
    assert "left out 3 rows with no label" in kept
