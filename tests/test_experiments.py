"""Every experiment notebook at the smoke profile, and how their records go together."""

import contextlib
import shutil
from random import Random

import pandas as pd
import pytest
from conftest import assert_refused, run
from execnb.shell import CaptureShell
from hypothesis import given
from hypothesis import strategies as st

from evoke.envs.alfworld.example import HOT_APPLE, holding_apple, kitchen
from evoke.envs.alfworld.oracle import Oracle
from evoke.method.collection import Collector
from evoke.method.intervention import Intervention
from evoke.method.selection import Selection
from evoke.model.backbone import Backbone
from evoke.model.policy import Policy
from evoke.results.records import read_records, recorded_experiments
from evoke.runtime.files import bundled, read_json, write_json
from evoke.settings import load_settings
from evoke.studies.catalogue import EXPERIMENTS, RENAMED, redraw
from evoke.studies.methods import DAGGER
from evoke.studies.study import Study

SMALL = {"rounds": 1, "generated_test_games": 2, "max_steps": 2, "round_games": 4, "state_shares": "40 60"}
USUAL = [name for name in EXPERIMENTS if name != "own_loss"]  # which `test_extending` runs
PICTURED = {name for name in USUAL if name != "explorer" and not EXPERIMENTS[name].benchmark}
BACKBONE = Backbone(load_settings("smoke"))
POLICY = Policy(BACKBONE.load(), BACKBONE.prompt)
DATA = [next(Collector(POLICY, Oracle(), BACKBONE.settings, "0").collect([kitchen()]))[0]]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Run in this process. `test_reproduce` covers papermill."""
    root = tmp_path_factory.mktemp("all")
    parameters = (
        f'profile, rerun, overrides, runs, figures = "smoke", True, {SMALL}, "runs", ""\n_declared = set(globals())'
    )
    with contextlib.chdir(root):
        for name in USUAL:
            notebook = bundled(f"nbs/experiments/{name}.ipynb")
            CaptureShell().execute(notebook, exc_stop=True, inject_code=parameters, inject_idx=1)
    redraw(root / "figures/smoke")
    return root


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


def test_every_experiment_has_rows_a_table_and_a_picture(finished):
    folder = finished / "figures/smoke"
    summary = pd.read_csv(folder / "summary.csv")
    assert set(summary.experiment) == PICTURED | {"yardsticks"}
    for experiment in ("main", "goal_pairs", "probes"):
        assert set(summary[summary.experiment == experiment].benchmark) == {"alfworld", "webshop", "search"}
    assert all(
        (folder / f"{name}.{kind}").exists() for name in PICTURED - {"main"} for kind in ("csv", "tex", "png", "pdf")
    )
    assert not summary.duplicated(
        ["experiment", "benchmark", "split", "backbone", "method", "metric", "protocol"]
    ).any()
    assert set(pd.read_csv(folder / "claims.csv").query("experiment == 'ablation'").verdict) == {"too few seeds"}


def test_experiments_share_their_games_and_their_bootstrap(finished):
    folder = finished / "figures/smoke"
    episodes = pd.DataFrame(row for name in recorded_experiments(folder) for row in read_records(folder, name).episodes)
    run_key = ["benchmark", "split", "backbone", "method", "protocol", "seed"]
    assert not episodes.duplicated(["experiment", *run_key, "task"]).any()
    assert len(list(finished.glob("runs/play-*"))) <= len(episodes.drop_duplicates(run_key))
    # One a benchmark, one in nonsense words, and three on the ladder.
    assert len(list(finished.glob("runs/bootstrap-*"))) == 7


def test_a_control_gets_evokes_tokens(finished):
    study = Study("smoke", SMALL, finished / "runs")
    ours, theirs = (
        study.runs.record(p.adapters()[1].parents[1])["facts"] for p in (study.pipeline(0), study.pipeline(0, DAGGER))
    )
    assert theirs["games"] > ours["games"] and 1 <= theirs["tokens"] / ours["tokens"] < 1.3


def test_another_seed_adds_to_the_records(copy):
    summary = Study("smoke", SMALL | {"seeds": 1}, copy / "runs", copy / "figures", "fixed_budget").publish()
    assert set(summary.seeds) == {2}
    assert set(redraw(copy / "figures/smoke", only="ablation").seeds) == {1}


def test_a_repeated_seed_keeps_the_stages_of_a_note_that_gave_them_no_seed(copy):
    note = read_json(path := copy / "figures/smoke/runs/fixed_budget.json")
    early = {name: {k: v for k, v in brief.items() if k != "seed"} for name, brief in note["stages"].items()}
    write_json(path, note | {"stages": early})
    for _ in range(2):
        Study("smoke", SMALL | {"seeds": 1}, copy / "runs", copy / "figures", "fixed_budget").publish()
    assert {name: brief for name, brief in read_json(path)["stages"].items() if brief["seed"] == 0} == note["stages"]


def test_a_run_of_another_recipe_changes_no_other_table(copy):
    before = redraw(folder := copy / "figures/smoke", only="ablation")
    Study("smoke", SMALL | {"lam": 1}, copy / "runs", copy / "figures").publish()
    assert read_records(folder, "main").note["settings"]["lam"] == 1
    assert redraw(folder, only="ablation").equals(before)


def test_comparisons_under_another_profile_have_their_own_evoke_and_leave_main_alone(copy):
    before = read_records(folder := copy / "figures/smoke", "main")
    # This is `smoke` under another name, with another loss.
    overrides = load_settings("smoke", SMALL | {"lam": 1, "comparison_profile": "demo"}).model_dump()
    Study("smoke", overrides, copy / "runs", copy / "figures", "fixed_budget").publish()
    note = read_records(folder, "fixed_budget").note
    assert note["recipe"] == "demo" and note["settings"]["lam"] == 1
    assert read_records(folder, "main") == before and {"main", "fixed_budget"} <= set(redraw(folder).experiment)


def test_only_the_comparisons_of_the_profile_that_names_another_leave_it():
    def recipe(experiment, profile, **overrides):
        return EXPERIMENTS[experiment].settings(profile, overrides).recipe()

    assert recipe("ablation", "pocket", tau=2) == recipe("main", "budget", tau=2) != recipe("main", "pocket", tau=2)
    assert recipe("ablation", "pocket", comparison_profile="") == recipe("controls", "pocket")
    assert recipe("ablation", "demo") == recipe("main", "demo")
    assert recipe("webshop", "laptop") == load_settings("laptop", {"benchmark": "webshop"}).recipe()


@pytest.mark.parametrize("name", ["measurements/probes.jsonl.gz", "episodes/ablation.jsonl.gz", "runs/main.json"])
def test_a_missing_record_is_named(copy, name, capsys):
    (copy / "figures/smoke" / name).unlink()
    assert_refused(run(capsys, "figures", "--profile", "smoke", "--figures", copy / "figures"), name)


@given(st.integers(0, 99), st.floats(0, 1), st.floats(0, 1))
def test_shares_are_nested_and_the_same_for_both_losses(seed, first, second):
    def steps(**selection):
        return {state.step for episode in Selection(**selection)(DATA, seed) for state in episode.states}

    assert (
        steps(share=min(first, second))
        <= steps(share=max(first, second))
        == steps(share=max(first, second), ranking=False)
    )


@given(st.integers(0, 99))
def test_a_fixed_budget_has_one_group_a_state(seed):
    (episode,) = Selection(goals="half")(DATA, seed)
    assert [len(state.groups) for state in episode.states] == [1] * len(DATA[0].states)


def test_noise_flips_its_share_of_labels():
    def labels(episode):
        return {
            (len(v.history), g.goal, a): a in g.positives
            for v, g in episode.decisions()
            for a in g.positives + g.competitors
        }

    clean = labels(DATA[0])
    noisy = [item for seed in range(100) for item in labels(Selection(noise=0.1)(DATA, seed)[0]).items()]
    assert sum(label for key, label in noisy if not clean[key]) / (
        100 * list(clean.values()).count(False)
    ) == pytest.approx(0.1, abs=0.02)


def test_nonsense_words_hide_the_real_ones_at_the_same_length():
    plain, renamed = BACKBONE.prompt, BACKBONE.changed(renamed_words=RENAMED).prompt
    for word in RENAMED.split():
        assert len(plain.completion(f"x {word}")) == len(renamed.completion(f"x {word}"))
        assert (
            word not in plain.decode(renamed.completion(word)) and renamed.decode(renamed.completion(word)[:-1]) == word
        )
        assert renamed.decode(plain.completion(word)[:-1]) != word


def test_chosen_goals_are_those_that_the_policy_gets_wrong():
    class Habit(Policy):
        def act(self, views, memories=None):
            return ["go to fridge 1"]

    def fridge_is_wrong(pool):
        settings, habit = BACKBONE.settings.changed({"goal_pool": pool}), Habit(POLICY.model, POLICY.prompt)
        makers = (Intervention(habit, Oracle(), settings, HOT_APPLE, Random(seed)) for seed in range(10))
        return [
            "go to fridge 1" not in g.positives
            for each in makers
            for g in each.ranked_groups(holding_apple(), None)[1:]
        ]

    assert all(fridge_is_wrong(8)) and not all(fridge_is_wrong(0))


def test_an_experiment_takes_fewer_seeds_unless_they_are_asked_for():
    def seeds(experiment, **overrides):
        return EXPERIMENTS[experiment].settings("pocket", overrides).seeds

    assert (seeds("tuning"), seeds("label_budget"), seeds("ablation")) == ((0,), (0, 1, 2), (0, 1, 2, 3, 4))
    assert seeds("tuning", Seeds="3, 4") == (3, 4)


def test_the_ladder_climbs_from_the_papers_recipe_to_ours():
    paper, ours = load_settings("paper"), load_settings("pocket")
    bottom, *_, top = (ours.changed(trial.method.changes) for trial in EXPERIMENTS["ladder"].trials_under(ours))
    apart = {name for name, value in bottom.recipe(whole=False).items() if value != paper.recipe().get(name, value)}
    assert apart == {"model", "system_message", "annotator", "bootstrap_games", "hold_out_every", "validation_games"}
    assert top == ours


def test_the_pocket_models_that_know_less_load_and_read_as_it_does():
    settings = load_settings("budget")
    changes = [trial.method.changes for trial in EXPERIMENTS["elicitation"].trials_under(settings)]
    own, *others = (Backbone(each) for each in dict.fromkeys(map(settings.changed, changes)))
    assert [each.label for each in others] == ["pocket-tenth", "pocket-tenth-swapped", "pocket (random)"]
    for other in others:
        assert other.identity["template"] == own.identity["template"] and other.identity != own.identity
        assert other.load().num_parameters() == own.load().num_parameters()
