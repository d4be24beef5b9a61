"""Compares the native engine with the official one.

The tests take a sample. `python tests/parity.py` walks every evaluation game and 300 training games.
"""

import json
import os
from collections import Counter
from pathlib import Path
from random import Random

from joblib import Parallel, delayed

from evoke.environment import Moment
from evoke.envs.alfworld.engine import House
from evoke.envs.alfworld.games import parse_game, read_game_file
from evoke.envs.alfworld.official import OfficialHouse
from evoke.envs.alfworld.planner import shortest_plan


def mistype(action, earlier, rng):
    other_grammar = action.replace("move ", "put ").replace(" to ", " in/on ")
    slips = [action.upper(), action[:-1], f" {action}\t", action.replace(" ", "  "), action + ".", "", other_grammar]
    return rng.choice([*slips, *rng.choices(earlier, k=4)])


def random_walk(game, rng, steps):
    """Random, mistyped and purposeful actions, then a win, then one step more."""
    moment, earlier = Moment.first(House(game)), []
    for _ in range(steps):
        earlier += moment.actions
        verb = rng.choice(sorted({action.split()[0] for action in moment.actions}))
        action, dice = rng.choice([action for action in moment.actions if action.startswith(verb)]), rng.random()
        if dice < 0.15:
            action = mistype(action, earlier, rng)
        elif dice < 0.4:
            action = (shortest_plan(game.scene, moment.state, game.goal) or [action])[0]
        moment = moment.after(action)
    moment = moment.after(*shortest_plan(game.scene, moment.state, game.goal) or ())
    return [*(turn.action for turn in moment.history), rng.choice(moment.actions)]


def compare(parts, actions):
    """Plays `actions` on both engines, asserts that they agree throughout, and returns the last moment."""
    game, official = parse_game(parts), OfficialHouse(parts)
    ours, theirs = Moment.first(House(game)), Moment.first(official)
    assert game.goal.text == official.goal.text
    for action in [*actions, None]:
        played = [turn.action for turn in ours.history]
        assert ours.observation == theirs.observation, (played, ours.observation, theirs.observation)
        assert ours.actions == theirs.actions, (played, set(ours.actions) ^ set(theirs.actions))
        assert ours.meets(game.goal) == theirs.meets(official.goal), played
        if action is not None:
            ours, theirs = ours.after(action), theirs.after(action)
    return ours


def compare_walk(path, steps=16):
    parts = read_game_file(path)
    return compare(parts, random_walk(parse_game(parts), Random(path.parent.name), steps))


def recorded_episodes():
    """(game file, steps) for each episode in $EVOKE_TEST_DATA."""
    data = Path(os.environ["EVOKE_TEST_DATA"])
    episodes = map(json.loads, (data / "recorded_episodes.jsonl").read_text().splitlines())
    return [(data / episode["grammar"] / episode["game"], episode["steps"]) for episode in episodes]


def tally(path, steps=None):
    try:
        last = compare(read_game_file(path), [step["action"] for step in steps]) if steps else compare_walk(path)
    except AssertionError as error:
        print(path, error, flush=True)
        return Counter(games=1, disagreements=1)
    verbs = Counter(turn.action.split()[0] if turn.legal else "illegal" for turn in last.history)
    return Counter(games=1, steps=len(last.history)) + verbs


if __name__ == "__main__":
    data = Path(os.environ["EVOKE_TEST_DATA"])
    training = Random(0).sample(sorted(data.glob("move/*/train/*/*/game.tw-pddl")), 300)
    jobs = {
        "recorded episodes": recorded_episodes(),
        "put grammar": [(path,) for path in sorted(data.glob("put/*/*/*/*/game.tw-pddl"))],
        "evaluation games": [(path,) for path in sorted(data.glob("move/*/valid_*/*/*/game.tw-pddl"))],
        "training games": [(path,) for path in training],
    }
    totals = Counter()
    for name, arguments in jobs.items():
        counts = sum(Parallel(n_jobs=-1)(delayed(tally)(*each) for each in arguments), Counter())
        print(name, dict(counts.most_common()), flush=True)
        totals += counts
    raise SystemExit(totals["disagreements"] > 0)
