"""Game files, data folders and fetching."""

import json
import shutil
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from conftest import assert_refused, evoke

from evoke.envs.alfworld.data import load_games, load_games_cached
from evoke.envs.alfworld.example import kitchen_file
from evoke.envs.alfworld.houses import write_houses
from evoke.envs.alfworld.suite import Alfworld, floor_plan
from evoke.runtime.files import EvokeError, write_json
from evoke.runtime.stages import RunFolder
from evoke.settings import load_settings


@pytest.fixture
def houses(tmp_path):
    write_houses(tmp_path / "data", 4, 2, 8)
    return tmp_path / "data"


def test_unsolvable_games_and_empty_trials_do_not_count(houses):
    train = houses / "json_2.1.1/train"
    write_json(train / "task-1/trial_1/game.tw-pddl", kitchen_file() | {"solvable": False})
    (train / "task-1/trial_2").mkdir()
    assert len(load_games(houses, "train")) == 4


def test_the_cache_follows_the_files(houses):
    first, again = load_games_cached(houses, "train"), load_games_cached(houses, "train")
    assert [game.start for game in first.values()] == [game.start for game in again.values()]
    name = next(iter(first))
    write_json(houses / "json_2.1.1" / name, kitchen_file())
    assert load_games_cached(houses, "train")[name].goal.text == "put a hot apple in diningtable."
    (houses / "json_2.1.1" / name).write_text("")
    with pytest.raises(EvokeError, match=name):
        load_games_cached(houses, "train")


def test_a_folder_with_both_grammars_is_refused(official, houses, tmp_path, monkeypatch):
    shutil.copytree(official / "put", houses, dirs_exist_ok=True)
    monkeypatch.setenv("ALFWORLD_DATA", str(houses))
    with pytest.raises(EvokeError, match="'put' grammar"):
        Alfworld(load_settings("laptop"), RunFolder(tmp_path / "runs"))


def test_validation_games_come_from_floor_plans_of_their_own(official, tmp_path, monkeypatch):
    monkeypatch.setenv("ALFWORLD_DATA", str(official / "move"))
    alfworld = Alfworld(load_settings("laptop"), RunFolder(tmp_path / "runs"))
    validation = alfworld.tasks("validation")
    assert all(task.name.startswith("train/") for task in validation) and len({t.kind for t in validation}) == 6
    assert not set(map(floor_plan, validation)) & set(map(floor_plan, alfworld.tasks("train")))


@pytest.fixture
def mirror(tmp_path):
    (tmp_path / "served").mkdir()
    with zipfile.ZipFile(tmp_path / "served/games.zip", "w") as archive:
        for name in ("json_2.1.1/train/task-1/trial_1", "json_2.1.1/valid_train/task-1/trial_1", "train/../.."):
            archive.writestr(f"{name}/game.tw-pddl", json.dumps(kitchen_file()))
    (tmp_path / "served/cut.zip").write_bytes((tmp_path / "served/games.zip").read_bytes()[:500])
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served"))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()


def test_fetch(mirror, tmp_path):
    def fetch(name):
        return evoke("fetch", "alfworld", "--url", f"{mirror}/{name}", cwd=tmp_path, env={"ALFWORLD_DATA": "data"})

    assert_refused(fetch("cut.zip"), "cut.zip")
    assert_refused(fetch("absent.zip"), "absent.zip", 404)
    assert fetch("games.zip").returncode == fetch("games.zip").returncode == 0
    (game,) = tmp_path.rglob("game.tw-pddl")
    assert list(load_games(tmp_path / "data", "train")) == ["train/task-1/trial_1/game.tw-pddl"]
    game.write_text("the user's own")
    assert_refused(fetch("games.zip"), "game.tw-pddl")
    assert game.read_text() == "the user's own"
