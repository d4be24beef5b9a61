"""Generated houses, against the package that their facts come from."""

import json
from importlib.resources import files
from random import Random

from alfworld.gen import constants

from evoke.envs.alfworld import floor_plans
from evoke.envs.alfworld.games import parse_game
from evoke.envs.alfworld.goals import TASKS
from evoke.envs.alfworld.houses import generate_game
from evoke.envs.alfworld.official import with_rules
from evoke.runtime.files import digest


def test_the_table_holds_alfworlds_facts():
    assert floor_plans.TRAIN_PLANS == constants.TRAIN_SCENE_NUMBERS
    assert floor_plans.TEST_PLANS == constants.TEST_SCENE_NUMBERS
    assert all(things == constants.VAL_RECEPTACLE_OBJECTS[kind] for kind, things in floor_plans.HOLDS.items())
    layouts = files("alfworld") / "gen" / "layouts"
    for plan in floor_plans.PLANS:
        assert floor_plans.things_of(plan) == sorted(
            json.loads((layouts / f"FloorPlan{plan}-objects.json").read_text())
        )
        names = json.loads((layouts / f"FloorPlan{plan}-openable.json").read_text())
        kinds = [name.split("|")[-1 if name.endswith("Basin") else 0] for name in names]
        assert [kind for kind, _ in floor_plans.furniture_of(plan)] == [k for k in kinds if k in floor_plans.HOLDS]


def test_they_are_the_games_that_stored_run_folders_hold_with_their_rules_spelt_out():
    games = [generate_game(task, [7, 207, 307, 407], 12, Random(seed))[2] for seed in range(10) for task in TASKS]
    for spelt in (games, map(with_rules, games)):
        assert digest([parse_game(parts).fingerprint for parts in spelt]) == "0094622346ef676a"
