"""A user's own environment: the tutorial, the checker and the adapter for Gymnasium."""

import re
import sys
from itertools import count

import gymnasium
import pytest
from conftest import assert_refused, run

from evoke.benchmark import assess
from evoke.environment import Task
from evoke.method.preferences import read_preferences
from evoke.method.rollouts import Episode
from evoke.own.checkout import Checkout, Wish
from evoke.own.checks import task_faults
from evoke.own.replay import Replayed
from evoke.runtime.files import bundled

TUTORIAL = re.sub(r"(?m)^(#|__all__).*\n", "", bundled("evoke/own/checkout.py").read_text())
TUTORIAL = TUTORIAL.replace("from ..", "from evoke.").replace("from .", "from evoke.own.")
NUMBERS = count()


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Saves the tutorial as a user's own file, with one change."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])

    def save(old="", new=""):
        assert old in TUTORIAL
        (tmp_path / f"{(name := f'shop{next(NUMBERS)}')}.py").write_text(TUTORIAL.replace(old, new))
        return f"{name}:Checkout"

    return save


def test_the_tutorial_is_short_and_trains(saved, tmp_path, capsys):
    assert len(TUTORIAL.strip().splitlines()) < 80
    result = run(capsys, "train", "--profile", "smoke", "--env", saved(), "--set", "rounds=1")
    assert result.returncode == 0 and "the adapter is" in result.stdout
    episodes = read_preferences(next(tmp_path.glob("runs/collect-*/preferences.jsonl")))
    assert any(not group.original for each in episodes for _, group in each.decisions())


def test_the_tutorials_training_games_reach_every_decision_of_its_test():
    teacher = Checkout.teacher()

    def moments(task):
        return Episode.begin(task).take(*teacher.demonstrate(task)).moments[:-1]

    def lesson(moment, wish):
        return moment.state, wish.text, assess(teacher, moment, wish).positives

    visited = [moment for task in Checkout.tasks("train") for moment in moments(task)]
    taught = {lesson(moment, wish) for moment in visited for wish in moment.env.goals(moment.state)}
    assert {task.goal.text for task in Checkout.tasks("train")} == {"Buy now."}
    assert {lesson(moment, task.goal) for task in Checkout.tasks("test") for moment in moments(task)} <= taught


@pytest.mark.parametrize(
    "old, new, named",
    [
        ('{self.thing}."', '{self.thing}. Your task: buy now."', "gives away the goal"),
        ('"place order": "ordered"', '"place order": "placed"', "cannot be reached"),
        ('(state, "Nothing happens.")', "moves[action]", "must be a wasted step"),
        ('"Nothing happens."', 'str(__import__("random").random())', "two results"),
        ("{world.in_cart} or {world.colour} {world.thing}:", "{world.thing}:", "tasks are named"),
    ],
)
def test_a_fault_is_found_before_any_training(saved, old, new, named, tmp_path, capsys):
    name = saved(old, new)
    assert named in run(capsys, "check", "--env", name).stdout
    assert_refused(run(capsys, "train", "--profile", "smoke", "--env", name), named)
    assert not list(tmp_path.glob("runs/bootstrap*"))


def test_a_module_that_is_not_there_is_named(saved, capsys):
    assert_refused(run(capsys, "check", "--env", "absent:World"), "absent:World")


class Dial(gymnasium.Env):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.value = int(self.np_random.integers(3))
        return f"At {self.value}.", {"value": self.value}

    def step(self, action):
        self.value = (self.value + {"up": 1, "down": -1}[action]) % 9
        return f"At {self.value}.", 0, False, False, {"value": self.value}


class Dials(Replayed):
    tasks = goals = None

    def offered(self, info):
        return ["up", "down"]

    def key(self, played, info):
        return info["value"]

    def score(self, state, goal):
        return float(state.info["value"] == goal.ending)


def test_a_gymnasium_environment_branches():
    assert task_faults(Task("dial", "", Dials(Dial(), seed=0), Wish("Reach five.", 5)), Dials.teacher()) == []


def test_a_step_that_changes_its_state_is_found():
    class Careless(Dials):
        def start(self):
            return [0], "At 0."

        def actions(self, state):
            return ["up"]

        def step(self, state, action):
            state[0] += 1
            return state, "Up."

        def score(self, state, goal):
            return 0

    (fault,) = task_faults(Task("dial", "", Careless(None, 0), Wish("Reach five.", 5)), Dials.teacher())
    assert "changes the state" in fault
