"""A user's own rows, profile and loss, from the command line."""

import json
import sys

import pandas as pd
import pytest
from conftest import assert_refused, evoke, run
from test_trainer import ROWS

from evoke.runtime import code
from evoke.runtime.files import EvokeError, bundled, read_json
from evoke.settings import load_settings
from evoke.studies.study import Study

TRAIN = "train", "--profile", "demo", "--set", "precision=float32", "--data"
HINGE = "def hinge(positives, competitors, tau):\n    return (tau + competitors.max() - positives.max()).relu()\n"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.delitem(sys.modules, "mine", raising=False)


def test_rows_as_people_save_them_train_the_same_adapter(tmp_path, capsys):
    (tmp_path / "clean.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    shouted = [{name.upper(): value for name, value in each.items()} for each in ROWS]
    (tmp_path / "saved.jsonl").write_text("\n\n".join(map(json.dumps, shouted)), encoding="utf-8-sig", newline="\r\n")
    assert all("margin: " in run(capsys, *TRAIN, name).stdout for name in ("clean.jsonl", "saved.jsonl"))
    first, second = (path.read_bytes() for path in tmp_path.glob("runs/rank-*/adapter/*.safetensors"))
    assert first == second


def test_a_rounds_own_file_trains_an_adapter_that_plays(tmp_path, kitchen_path, capsys):
    assert run(capsys, *TRAIN, bundled("tests/stored/0.3.2/round.jsonl.gz")).returncode == 0
    (stage,) = tmp_path.glob("runs/rank-*")
    assert read_json(stage / "stage.json")["facts"]["updates"] == 20
    assert "Goal: put a hot apple" in run(capsys, "play", kitchen_path, "--model", stage, "--set", "max_steps=2").stdout


@pytest.mark.parametrize(
    "line, cause",
    [
        ('{"prompt": "a", "positives": "b"}', "positives"),
        ('{"prompt": "a", "positives": ["b"], "competitors": ["b"]}', "both"),
        ('{"prompt": "a", "positi', "JSON"),
        (json.dumps({"prompt": " egg" * 9000, "positives": ["b"]}), "past the context"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(tmp_path, capsys, line, cause):
    (tmp_path / "rows.jsonl").write_text(f"{json.dumps(ROWS[0])}\n\n{line}\n")
    assert_refused(run(capsys, *TRAIN, "rows.jsonl"), "rows.jsonl, line 3", cause)


def test_an_empty_or_missing_file_is_named(tmp_path, capsys):
    (tmp_path / "empty.jsonl").write_text("\n")
    for name in ("empty.jsonl", "absent.jsonl"):
        assert_refused(run(capsys, *TRAIN, name), name)


def test_a_profile_and_a_loss_are_compared_with_evoke_over_seeds_in_one_command(tmp_path):
    (tmp_path / "mine.py").write_text(HINGE)
    profile = "[Hinge]\nInherits = Smoke\nloss = mine:hinge\nseeds = 0, 1\nrounds = 1\n"
    (tmp_path / "Mine.INI").write_text(profile, encoding="utf-8-sig", newline="\r\n")
    result = evoke("reproduce", "--profile", "Mine.INI", "--only", "own_loss", cwd=tmp_path)
    assert result.returncode == 0 and "gain_over_evoke" in result.stdout, result.stderr
    table = pd.read_csv(tmp_path / "figures/mine/own_loss.csv").query("metric == 'success_micro'")
    assert table.method.tolist() == ["mine:hinge", "EVOKE"] and set(table.seeds) == {2}
    adapters = {path.read_bytes() for path in tmp_path.glob("runs/rank-*/adapter/*.safetensors")}
    assert len(adapters) == 4 and len(list(tmp_path.glob("runs/bootstrap-*"))) == 2


def test_an_edit_to_a_loss_trains_again_from_the_same_data(tmp_path):
    def names(source):
        (tmp_path / "mine.py").write_text(source)
        for cached in (code._source_file, code._definitions, code._reached):  # as in a new process
            cached.cache_clear()
        first_round = Study("smoke", {"loss": "mine:hinge"}, tmp_path / "runs").pipeline(0).adapters()[1]
        return first_round.name, first_round.parents[1].name

    (before, data), (after, same_data) = names(HINGE), names(HINGE.replace("max", "mean"))
    assert before != after and data == same_data


@pytest.mark.parametrize(
    "source, cause",
    [("", "cannot load"), ("def hinge(scores): pass", "fails on"), ("def hinge(a, b): return 1.0", "gradient")],
)
def test_a_bad_loss_is_refused_before_any_training(tmp_path, capsys, source, cause):
    (tmp_path / "mine.py").write_text(source)
    assert_refused(run(capsys, "train", "--profile", "smoke", "--set", "loss=mine:hinge"), "mine:hinge", cause)
    assert not list(tmp_path.glob("runs/bootstrap-*"))


@pytest.mark.parametrize(
    "name, text, cause",
    [
        ("pocket.ini", "[mine]\ninherits = pocket", "profile of ours"),
        ("mine.ini", "[pocket]\nrounds = 1", "profile of ours"),
        ("mine.ini", "[one]\n[two]", "just one"),
        ("mine.ini", "[mine]\ninherits = pocket\n[laptop search]", "laptop search"),
        ("mine.ini", "[mine]\ninherits = pockt", "'pocket'"),
        ("mine.ini", "[mine]\ninherits = pocket\nrouns = 1", "'rounds'"),
        ("mine.ini", "rounds = 1", "section"),
    ],
)
def test_a_bad_profile_is_named(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(EvokeError, match=cause):
        load_settings(name)
