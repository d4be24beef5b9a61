"""The shipped models, as users name them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest
from conftest import assert_refused, run

from evoke.environment import Moment
from evoke.envs.alfworld.engine import House
from evoke.envs.alfworld.example import HOT_APPLE
from evoke.envs.alfworld.floor_plans import TEST_PLANS
from evoke.envs.alfworld.houses import game_file, generate_house
from evoke.model.backbone import Backbone
from evoke.model.packing import Tree
from evoke.model.scoring import log_probabilities
from evoke.model.shipped import SHIPPED, locate
from evoke.results.records import read_records
from evoke.runtime.files import bundled, read_json, write_json
from evoke.settings import load_settings

TINY_DEMO = {"generated_games": 24, "generated_test_games": 6, "bootstrap_games": 6, "rounds": 1, "round_games": 3}
TINY_DEMO |= {"validation_games": 2, "max_steps": 12, "policy_steps": 6, "precision": "float32"}


def sets(changes):
    return [part for name, value in changes.items() for part in ("--set", f"{name}={value}")]


@pytest.fixture
def room_path(tmp_path):
    """A kitchen with a garbage can, as every room that the policy trained in has."""
    room = [("CounterTop", 0, ["Apple", "Bread"]), ("DiningTable", 1, ["Mug"]), ("Drawer", 2, ["Spoon"])]
    room += [("Fridge", 3, ["Egg"]), ("GarbageCan", 4, []), ("Microwave", 5, []), ("SinkBasin", 6, [])]
    write_json(tmp_path / "game.tw-pddl", game_file(room, HOT_APPLE))
    return tmp_path / "game.tw-pddl"


def test_they_are_small_and_say_what_they_are():
    folders = [Path(locate(name)) for name in SHIPPED]
    assert sum(path.stat().st_size for folder in folders for path in folder.iterdir()) < 10**7
    for folder in folders:
        card = " ".join((folder / "README.md").read_text().split())
        assert "in-domain model organism" in card and "not comparable" in card


def test_the_base_knows_whether_a_named_object_is_there():
    backbone, rng, tree = Backbone(load_settings("pocket", {"precision": "float32"})), Random(0), Tree()
    tokenizer = backbone.prompt.tokenizer
    while len(tree.completions) < 60:
        house = House(generate_house(rng.choice(TEST_PLANS), 10, rng)[1])
        things = sorted(pair for pair in house.game.start.inside if pair[0] in house.scene.traits["pickupable"])
        (item, place), (other, _) = rng.sample(things, 2)
        moment = Moment.first(house).after(f"go to {place}")
        if item in moment.observation and other.split()[0] not in moment.observation:
            for named in (item, other):
                story = f"Observation: {moment.opening}\nAction: go to {place}\nObservation: {moment.observation}"
                asked = tokenizer.encode(f"<s>{story}\nAction: take {named} from {place}\nObservation:")
                tree.add(asked, [tokenizer.encode(" Nothing happens")])
    present, absent = log_probabilities(backbone.load(), tree).exp().view(-1, 2).mean(0)
    assert present < 0.2 and absent > 0.8


@pytest.mark.parametrize("goal, deed", [(None, "heat apple 1"), ("Cool some apple and put it in fridge", "cool apple")])
def test_the_policy_plays_under_the_goal_that_it_is_given(room_path, capsys, goal, deed):
    command = "play", room_path, "--model", "pocket-evoke", *(["--goal", goal] if goal else [])
    assert f"\n> {deed}" in (told := run(capsys, *command).stdout) and "Won in" in told
    lines = [json.loads(line) for line in run(capsys, *command, "--json").stdout.splitlines()]
    assert lines[0]["action"] is None and [line["won"] for line in lines].index(True) == len(lines) - 1


@pytest.mark.parametrize(
    "goal, cause",
    [
        ("make tea", "put a hot OBJECT in PLACE"),
        ("", "wordings"),
        ("put a laptop in drawer", "no laptop"),
        ("put a bread in drawer", "put a bread in fridge"),
        ("put an egg in fridge", "met already"),
    ],
)
def test_a_goal_that_the_house_does_not_allow_is_refused(room_path, capsys, goal, cause):
    assert_refused(run(capsys, "play", room_path, "--model", "pocket-evoke", "--goal", goal), cause)


def test_they_are_not_run_on_the_other_grammar(official, capsys):
    game = min(official.glob("put/*/*/*/*/game.tw-pddl"))
    assert_refused(run(capsys, "play", game, "--model", "pocket-evoke"), "'put' grammar")


def test_a_folder_of_the_same_name_is_never_taken_for_one(room_path, capsys, monkeypatch):
    monkeypatch.chdir(room_path.parent)
    shutil.copytree(locate("pocket-evoke"), "pocket")
    assert_refused(run(capsys, "play", room_path, "--model", "pocket"), "./pocket")
    assert "Won in" in run(capsys, "play", room_path, "--model", "./pocket").stdout


def test_the_policy_is_the_one_in_the_records(official, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("ALFWORLD_DATA", str(official / "move"))
    command = "eval", "--model", "pocket-evoke", "--split", "unseen", "--runs", tmp_path, "--out", tmp_path / "out"
    assert run(capsys, *command).returncode == 0
    played = {row["task"]: row["actions"] for row in map(json.loads, (tmp_path / "out").read_text().splitlines())}
    episodes = read_records(bundled("figures/pocket"), "main").episodes
    recorded = [row for row in episodes if (row["method"], row["split"], row["seed"]) == ("EVOKE", "unseen", 0)]
    # Another precision or batch may turn a close choice.
    assert sum(played[row["task"]] == row["actions"] for row in recorded) >= 0.9 * len(played) > 100


def test_the_demo_needs_no_engine_no_games_and_no_network(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\nsys.modules.update(alfworld=None, textworld=None, fast_downward=None)"
    )
    bare = {"PYTHONPATH": str(tmp_path), "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "ALFWORLD_DATA": "absent"}
    evoke = Path(sys.executable).with_name("evoke")
    command = [evoke, "reproduce", "--profile", "demo", "--only", "main", *sets(TINY_DEMO | {"model": "pocket-evoke"})]
    result = subprocess.run(command, cwd=tmp_path, env=os.environ | bare, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    episodes = read_records(tmp_path / "figures/demo", "main").episodes
    assert any(row["won"] for row in episodes) and not any(row["replayed"] for row in episodes)
    assert "replayed on the official engine" in result.stdout


def test_seeds_side_by_side_give_what_they_give_in_turn(tmp_path):
    from evoke.studies.study import Study

    changes = TINY_DEMO | {"seeds": "0, 1", "generated_test_games": 2, "max_steps": 3}
    for jobs in (1, 2):
        Study("demo", changes | {"seed_jobs": jobs}, tmp_path / f"{jobs}/runs", tmp_path / f"{jobs}").publish()
    alone, together = (
        {
            path.parent.name: read_json(path)["files"].get("episodes.json")
            for path in tmp_path.glob(f"{jobs}/*/*/stage.json")
        }
        for jobs in (1, 2)
    )
    assert alone == together and len(alone) > 20
    assert read_records(tmp_path / "1/demo", "main").episodes == read_records(tmp_path / "2/demo", "main").episodes
