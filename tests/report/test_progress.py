from types import SimpleNamespace

from ecoc_tune.report import progress


def test_the_logged_leaders_catch_up_after_a_burst_of_learners(finished_run, monkeypatch, capsys):
    clock = SimpleNamespace(monotonic=None, strftime=lambda pattern: "")
    monkeypatch.setattr(progress, "time", clock)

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
        assert logged(100, 8) == ""
