"""Models from the hub's cache, and from a hub on this machine that fails."""

import json
import socket
from pathlib import Path

import pytest

from ecoc_tune.encoders import hub
from ecoc_tune.errors import InputError

COMMIT = "0" * 40


@pytest.fixture
def snapshot(monkeypatch):
    """The cached folder of someone/model, which has a config.json."""
    repository = Path("hub/models--someone--model").absolute()
    (folder := repository / "snapshots" / COMMIT).mkdir(parents=True)
    (folder / "config.json").write_text("{}")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(repository.parent))
    return folder


def model_folder(name="someone/model"):
    return hub.model_folder(name, "data.encoder", ["config.json"], ["modules.json"])


def list_files(snapshot, names):
    """As `snapshot_download` does."""
    (trees := snapshot.parents[1] / "trees").mkdir(exist_ok=True)
    files = {name: {"size": 2, "blob_id": "0"} for name in names}
    (trees / f"{COMMIT}.json").write_text(json.dumps({"format_version": 1, "files": files}))


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_whole_snapshot_loads_offline(snapshot, is_listed):
    list_files(snapshot, ["config.json"]) if is_listed else (snapshot / ".gitattributes").touch()
    assert model_folder() == snapshot


def test_a_listed_file_that_is_not_cached_is_not_taken_as_absent(snapshot):
    list_files(snapshot, ["config.json", "modules.json"])
    with pytest.raises(InputError, match="could not fetch"):
        model_folder()


def test_a_pinned_revision_goes_before_the_main_branch(snapshot, monkeypatch):
    monkeypatch.setitem(hub._PINNED_REVISIONS, "someone/model", "1" * 40)
    (snapshot / "modules.json").touch()
    assert model_folder() == snapshot  # offline, there is nothing better

    (pinned := snapshot.with_name("1" * 40)).mkdir()
    for name in ("config.json", "modules.json"):
        (pinned / name).touch()
    assert model_folder() == pinned


def test_a_hub_that_never_answers_is_asked_once(snapshot, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(hub, "_SECONDS_TO_ANSWER", 0.2)
        for name in ("someone/other", "someone/third"):
            with pytest.raises(InputError, match=f"{address} does not answer"):
                model_folder(name)

        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()
