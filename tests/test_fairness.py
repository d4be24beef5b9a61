"""Variants differ from EVOKE in one thing, and a verdict is no surer than its seeds."""

import numpy as np
import pandas as pd
import pytest
import torch

from evoke.envs.alfworld.example import kitchen
from evoke.envs.alfworld.oracle import Oracle
from evoke.method.collection import Collector
from evoke.method.objective import Objective
from evoke.method.selection import Selection
from evoke.results.statistics import estimate, estimate_by_game
from evoke.results.summaries import execution_rows
from evoke.runtime.files import bundled
from evoke.settings import load_settings
from evoke.studies.catalogue import EXPERIMENTS
from evoke.studies.methods import DAGGER, EVOKE, POSITIVE_SFT, SOURCE_ONLY, SOURCE_REPLAY
from evoke.studies.study import Study

POCKET = {"model": "pocket", "weights": "pretrained", "system_message": "", "rounds": 1}


@pytest.mark.parametrize("seeds", [3, 5])
def test_a_true_zero_is_called_in_about_one_study_of_twenty(seeds):
    rng, calls = np.random.default_rng(1), []
    for luck in rng.uniform(0, 0.6, 2000):
        ease = rng.normal(1, 1, (134, 1))
        first, second = (ease + rng.normal(0, luck, seeds) + rng.logistic(size=(134, seeds)) > 0 for _ in range(2))
        gain = estimate([pd.DataFrame(first.astype(float) - second)])
        calls.append(gain["ci_low"] > 0 or gain["ci_high"] < 0)
    assert 0.03 < np.mean(calls) < 0.075


def test_measurements_cover_seeds_as_episodes_do():
    cells = pd.DataFrame(np.random.default_rng(0).random((40, 3)) < [0.3, 0.5, 0.7])
    rows = cells.rename_axis(index="task", columns="seed").stack().reset_index(name="right")
    assert estimate_by_game(rows.right, rows) | {"n": 40} == estimate([cells])


def test_no_committed_verdict_rests_on_under_three_seeds():
    claims = pd.concat(map(pd.read_csv, bundled("figures").glob("*/claims.csv")))
    assert set(claims.query("seeds < 3").verdict) == {"too few seeds"}
    assert "too few seeds" not in set(claims.query("seeds >= 3").verdict)


@pytest.mark.parametrize("pack_by", ["episode", "decision"])
def test_source_replay_has_evokes_updates(tmp_path, pack_by):
    study = Study("smoke", POCKET | {"pack_by": pack_by, "round_games": 2}, tmp_path)
    study.runs.run(*(stages := [method.adapter(study.pipeline(0)) for method in (EVOKE, SOURCE_REPLAY)]))
    ours, replayed = (study.runs.record(stage)["facts"] for stage in stages)
    assert ours["updates"] == replayed["updates"] and ours["groups"] > replayed["groups"]


def test_source_only_owes_nothing_to_other_goals():
    def source_only(other_goals):
        settings = load_settings("smoke", {"other_goals": other_goals, "policy_steps": 0, "states_per_episode": 99})
        ((episode, _),) = Collector(type("Idle", (), {"grammar": ""}), Oracle(), settings, "0").collect([kitchen()])
        return Selection(goals="original")([episode], 0), [state.groups[0].competitors for state in episode.states]

    (few, with_few), (many, with_many) = source_only(1), source_only(6)
    assert few == many and with_few != with_many


def test_the_variants_that_imitate_raise_each_positive(tmp_path):
    study = Study("smoke", POCKET, tmp_path)
    assert POSITIVE_SFT.adapter(study.pipeline(0)).inputs["imitation"] == "each"
    totals = torch.tensor([[-0.1, -20.0]], requires_grad=True)
    Objective.of(study.pipeline(0, DAGGER).settings)._figures(totals, totals, 2)["loss"].backward()
    assert totals.grad.tolist() == [[-0.5, -0.5]]


def test_the_gain_in_revisits_is_the_difference_of_the_two_figures():
    same = {"experiment": "execution", "benchmark": "b", "split": "unseen", "backbone": "", "protocol": "", "seed": 0}
    same |= {"task_type": "put", "illegal_actions": 0}
    episodes = pd.DataFrame(
        same | {"method": method, "task": game, "won": game < wins, "actions": ["go to a"] * (1 + game)}
        for method, wins in {"Source only": 3, "EVOKE": 9}.items()
        for game in range(10)
    )
    rows = pd.DataFrame(execution_rows(episodes))
    assert rows[rows.metric.str.startswith("revisits")].value.tolist() == [1, 3, 4]


def test_tables_show_the_split_and_goal_pairs_have_source_only():
    table = pd.read_csv(bundled("figures/short/ablation.csv"))
    assert not table.duplicated(["source", "split", "backbone", "method", "metric"]).any()
    latex = bundled("figures/short/ablation.tex").read_text()
    assert "84.3" in latex and "91.4" not in latex  # the paper's Positive SFT on the unseen games, and not on the seen
    assert SOURCE_ONLY in [trial.method for trial in EXPERIMENTS["goal_pairs"].trials]
