from collections import deque
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evoke.benchmark import assess, execute
from evoke.environment import Moment
from evoke.envs.alfworld.engine import House, apply, legal_moves
from evoke.envs.alfworld.example import HOT_APPLE, kitchen
from evoke.envs.alfworld.games import parse_game
from evoke.envs.alfworld.goals import TASKS, HouseGoal
from evoke.envs.alfworld.houses import game_file, generate_game
from evoke.envs.alfworld.looking import AnyOrder, CommonOrder, LikeliestOrder
from evoke.envs.alfworld.oracle import Oracle
from evoke.envs.alfworld.planner import Planner, shortest_plan

PLANS = [*range(1, 31), *range(201, 231), *range(301, 331), *range(401, 431)]


def wander(game, rng, steps):
    moment = Moment.first(House(game))
    for _ in range(steps):
        moment = moment.after(rng.choice(rng.choice([moment.actions, moment.env.local_actions(moment.state)]) or ["x"]))
    return moment


def follow(oracle, moment, goal, choose=lambda positives: positives[0]):
    for _ in range(200):
        if moment.meets(goal):
            break
        moment = moment.after(choose(assess(oracle, moment, goal).positives))
    return moment


def test_wins_every_official_game(official_games):
    assert len(official_games) == 3827
    for name, game in official_games.items():
        assert follow(Oracle(), Moment.first(House(game)), game.goal).meets(game.goal), name


def test_recovers_from_detours_in_official_games(official_games):
    order, rng = LikeliestOrder(official_games.values()), Random(0)
    for name in rng.sample(sorted(official_games), 100):
        game = official_games[name]
        oracle, moment = Oracle(order, reads_actions=False), wander(game, rng, 25)
        held = game.scene.kind.get(moment.state.holding)
        if held and not any(game.scene.can_hold(receptacle, held) for receptacle in game.scene.receptacles):
            assert not assess(oracle, moment, game.goal).positives  # the hands can never be freed
        else:
            assert follow(oracle, moment, game.goal, rng.choice).meets(game.goal), name


def test_recovers_where_alfworlds_expert_crashes(official_games):
    game = official_games[
        "train/pick_cool_then_place_in_recep-Pot-None-StoveBurner-25/trial_T20190906_234540_010547/game.tw-pddl"
    ]
    moment = Moment.first(House(game)).after("go to stoveburner 1")
    take = next(action for action in moment.actions if action.startswith("take pot"))
    moment = moment.after(take, take.replace("take", "move").replace("from", "to"), *["examine stoveburner 1"] * 2)
    assert all(turn.legal for turn in moment.history) and follow(Oracle(), moment, game.goal).meets(game.goal)


@pytest.mark.parametrize(
    "trial",
    [
        "valid_seen/pick_two_obj_and_place-Spatula-None-Drawer-13/trial_T20190908_183331_203888",
        "train/pick_two_obj_and_place-Cup-None-Shelf-1/trial_T20190908_015321_582840",
    ],
)
def test_games_that_stall_a_general_planner_need_little_search(official_games, trial):
    game = official_games[f"{trial}/game.tw-pddl"]
    planner = Planner(game.scene, game.goal)
    assert planner.plan(game.start).cost < 12 and len(planner._known) < 500


@pytest.mark.parametrize("order_name", ["truth", "likeliest", "common", "any"])
@given(st.integers(), st.sampled_from(list(TASKS)), st.booleans())
def test_any_positives_win_any_proposed_goal_after_any_detour(order_name, seed, task, reads_actions):
    rng = Random(seed)
    game = parse_game(generate_game(task, PLANS, 12, rng)[2])
    orders = {
        "truth": None,
        "likeliest": LikeliestOrder([game]),
        "common": CommonOrder([game]),
        "any": AnyOrder(),
    }
    oracle, moment = Oracle(orders[order_name], reads_actions), wander(game, rng, 12)
    proposed = oracle.propose(moment, game.goal, 3, rng)
    assert len({goal.text for goal in (game.goal, *proposed)}) == len(proposed) + 1
    assert not any(moment.meets(goal) for goal in proposed)
    for goal in (game.goal, *proposed):
        assert follow(oracle, moment, goal, rng.choice).meets(goal)


@given(st.integers(), st.sampled_from(list(TASKS)))
def test_walks_to_one_spot_are_never_ranked_against_each_other(seed, task):
    rng = Random(seed)
    game = parse_game(generate_game(task, PLANS, 30, rng)[2])
    moment = wander(game, rng, 8)
    labels, outcomes = assess(Oracle(), moment, game.goal), execute(moment)
    spots = [
        {outcomes[a].state.location for a in side if a.startswith("go")}
        for side in (labels.positives, labels.competitors)
    ]
    assert not spots[0] & spots[1] and not set(labels.positives) & set(labels.competitors)


def test_a_goal_that_is_met_out_of_sight_has_no_labels():
    moment = Moment.first(kitchen().env)
    assert assess(Oracle(), moment, HouseGoal("put", "egg", "fridge")).positives == ()


def breadth_first(scene, state, goal):
    queue, visited = deque([(state, 0)]), set()
    while not goal.is_met(scene, queue[0][0]):
        state, depth = queue.popleft()
        for move in legal_moves(scene, state).values():
            after = apply(scene, state, move)._replace(seen=frozenset(), emptied=frozenset(), lying=frozenset())
            if after not in visited:
                visited.add(after)
                queue.append((after, depth + 1))
    return queue[0][1]


@given(st.integers(), st.sampled_from(["put", "look", "cool", "put two"]))
def test_plans_are_as_short_as_a_full_search_finds(seed, task):
    rng = Random(seed)
    room = [(kind, rng.randrange(4), []) for kind in ("Cabinet", "Cabinet", "Shelf", "Fridge")]
    room[2][2].extend(["DeskLamp", "Vase"])
    for _ in range(2):
        rng.choice(room)[2].append("Mug")
    game = parse_game(game_file(room, HouseGoal(task, "mug", "desklamp" if task == "look" else "cabinet")))
    state = wander(game, rng, 3).state
    assert len(shortest_plan(game.scene, state, game.goal)) == breadth_first(game.scene, state, game.goal)


@pytest.mark.parametrize("order", [None, LikeliestOrder([kitchen().env.game])])
def test_a_fair_search_is_not_punished(order):
    moment = Moment.first(kitchen().env).after("go to diningtable 1", "go to fridge 1")
    labels = assess(Oracle(order), moment, HOT_APPLE)
    assert labels.positives == ("open fridge 1",)
    assert {"go to diningtable 1", "go to drawer 1"} <= set(labels.competitors)  # searched; cannot hold an apple
    assert not {"go to countertop 1", "go to countertop 2", "go to microwave 1"} & set(labels.competitors)
