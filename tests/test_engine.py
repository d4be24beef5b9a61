"""The native engine against the official one."""

import gc
import os
import tempfile
from dataclasses import replace
from random import Random

import psutil
import pytest
from parity import compare, compare_walk, random_walk, recorded_episodes

from evoke.environment import Moment
from evoke.envs.alfworld.engine import House
from evoke.envs.alfworld.example import kitchen_file
from evoke.envs.alfworld.games import TASK_SENTENCE, parse_game, read_game_file
from evoke.envs.alfworld.goals import TASKS, HouseGoal
from evoke.envs.alfworld.houses import game_file, generate_game
from evoke.envs.alfworld.official import OfficialHouse
from evoke.envs.alfworld.planner import shortest_plan

MUG = "json_2.1.1/valid_unseen/pick_and_place_simple-Mug-None-Desk-308/trial_T20190909_210238_431966/game.tw-pddl"
BOWL = "json_2.1.1/valid_unseen/look_at_obj_in_light-Bowl-None-DeskLamp-308/trial_T20190907_133919_856963/game.tw-pddl"


@pytest.mark.parametrize("task", TASKS)
def test_generated_houses_play_alike(task):
    rng = Random(task)
    *_, parts = generate_game(task, [*range(1, 31), *range(301, 331)], 10, rng)
    actions = random_walk(parse_game(parts), rng, 40)
    assert len(compare(parts, actions).history) > 40


@pytest.mark.parametrize("task", TASKS)
def test_a_goals_sentence_test_and_pddl_agree(task):
    room = [("Desk", 0, ["DeskLamp", "Mug"]), ("Shelf", 1, ["Mug"]), ("Cabinet", 2, []), ("Fridge", 3, [])]
    room += [("Microwave", 4, []), ("SinkBasin", 5, [])]
    goal = HouseGoal(task, "mug", "desklamp" if task == "look" else "cabinet", wording=1)
    game = parse_game(parts := game_file(room, goal))
    assert game.goal == goal and replace(goal, wording=0).text != goal.text
    assert compare(parts, shortest_plan(game.scene, game.start, goal)).meets(goal)


def test_slicing_marks_and_neighbouring_receptacles():
    actions = ["go to countertop 1", "take knife 1 from countertop 1", "go to countertop 2"]
    actions += ["slice apple 1 with knife 1", "move knife 1 to countertop 2", "take apple 1 from countertop 2"]
    for verb, appliance in [("cool", "fridge"), ("heat", "microwave"), ("clean", "sinkbasin"), ("cool", "fridge")]:
        actions += ["examine apple 1", f"go to {appliance} 1", f"{verb} apple 1 with {appliance} 1"]
    actions += ["examine apple 1", "open fridge 1", "move apple 1 to fridge 1", "go to drawer 1", "open drawer 2"]
    actions += ["take spoon 1 from drawer 2", "open drawer 1", "move spoon 1 to drawer 1", "look"]
    last = compare(kitchen_file(), actions)
    assert all(turn.legal for turn in last.history) and "you see a spoon 1" in last.observation


@pytest.mark.parametrize("pattern", ["move/*/train", "move/*/valid_seen", "move/*/valid_unseen", "put/*/*"])
def test_random_walks_through_official_games(official, pattern):
    for path in Random(1).sample(sorted(official.glob(f"{pattern}/*/*/game.tw-pddl")), 2):
        assert len(compare_walk(path).history) > 16


def test_recorded_episodes(official):
    episodes = recorded_episodes()
    assert len(episodes) == 39
    for path, steps in episodes:
        last = Moment.first(House(parse_game(read_game_file(path)))).after(*(step["action"] for step in steps))
        assert [turn.observation.strip() for turn in last.history] == [step["observation"].strip() for step in steps]


@pytest.mark.parametrize("grammar", ["move", "put"])
def test_each_grammar_knows_only_its_own_spelling(official, grammar):
    parts = read_game_file(official / "move" / MUG)
    if grammar == "put":  # the same room and goal, under the older rules and text
        older = read_game_file(min(official.glob("put/*/*/*/*/game.tw-pddl")))
        text = TASK_SENTENCE.sub(TASK_SENTENCE.search(parts["grammar"])[0], older["grammar"])
        parts = older | {"grammar": text, "pddl_problem": parts["pddl_problem"]}
    game = parse_game(parts)
    *walk, place = shortest_plan(game.scene, game.start, game.goal)
    words = place.split()
    item, desk = " ".join(words[1:3]), " ".join(words[-2:])
    other = f"put {item} in/on {desk}" if grammar == "move" else f"move {item} to {desk}"
    last = compare(parts, [*walk, other, place])
    assert [turn.legal for turn in last.history[-2:]] == [False, True] and last.meets(game.goal)


def test_receptacles_that_share_a_place(official):
    last = compare(read_game_file(official / "move" / BOWL), ["go to drawer 1", "go to drawer 2", "go to drawer 3"])
    assert last.observation == "Nothing happens."


def test_resets_of_the_official_engine_leak_nothing():
    house = OfficialHouse(game_file([("Desk", 0, ["Pen"]), ("Shelf", 1, [])], HouseGoal("put", "pen", "shelf")))
    process = psutil.Process()

    def footprint_after(resets):
        for _ in range(resets):
            house.step(house.start()[0], "look")
        gc.collect()
        litter = [name for name in os.listdir(tempfile.gettempdir()) if name.startswith("tmp")]
        return process.memory_info().rss, process.num_fds(), len(process.memory_maps()), litter

    with tempfile.TemporaryDirectory() as own, pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", own)
        (memory, *handles), (memory_later, *handles_later) = footprint_after(20), footprint_after(500)
    assert memory_later - memory < 30 * 2**20 and handles_later == handles
