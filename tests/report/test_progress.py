import logging
from types import SimpleNamespace

import pytest

from ecoc_tune.report import progress
from ecoc_tune.runs.results import InTraining
from tests.support import wait_for


def test_the_logged_leaders_catch_up_after_a_burst_of_learners(finished_run, monkeypatch, capsys):
    clock = SimpleNamespace(monotonic=lambda: 0, strftime=lambda pattern: "")
    monkeypatch.setattr(progress, "time", clock)
    monkeypatch.setattr(progress, "_LONGEST_SILENCE", 1000)

    with progress.Progress() as shown:

        def logged(seconds, trainings):
            clock.monotonic = lambda: seconds
            shown.progressed(finished_run._results.model_copy(update={"trainings": trainings}))
            return capsys.readouterr().err

        assert "model size" in logged(0, 5)
        assert logged(1, 8) == ""
        line = logged(6, 8)
        assert "8 learners" in line
        assert "model size" not in line
        assert "model size" in logged(31, 8)
        assert logged(40, 8) == ""
        assert "8 learners" in logged(100, 8)


def test_a_long_silence_is_broken_with_what_is_going_on(monkeypatch, capsys):
    monkeypatch.setattr("ecoc_tune.report.progress._LONGEST_SILENCE", 0.05)
    with progress.Progress():
        logging.getLogger("ecoc_tune.tasks").info("Computing the features.")
        said = wait_for(lambda: (text := capsys.readouterr().err).count("Still at work") and text, 30)
    assert said.splitlines()[-1].endswith(" Computing the features.")


@pytest.mark.parametrize("seconds, ending", [(0.0, "nearly done."), (160.0, "about 3 min left.")])
def test_a_learner_in_training_gives_its_epoch_its_loss_and_the_time_left(seconds, ending):
    training = InTraining(learners="N=8 learner 1", epoch=2, epochs=12, loss=0.5, seconds_left=seconds)
    assert training.text() == f"Training N=8 learner 1: epoch 2 of 12, loss 0.500, {ending}"
