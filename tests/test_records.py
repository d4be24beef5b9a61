"""No record is lost, mixed or read in part."""

import os
import shutil
import subprocess
from itertools import count
from pathlib import Path

import pytest
from conftest import EVOKE, assert_refused, run

from evoke.envs.alfworld.houses import write_houses
from evoke.model.shipped import locate
from evoke.results.records import Records, read_records, write_records
from evoke.runtime.files import EvokeError, read_json, write_json
from evoke.studies.study import Study

SMALL = {"model": locate("pocket"), "weights": "pretrained", "system_message": "", "rounds": 1, "games": "official"}
SMALL |= {"max_steps": 1, "validation_games": 1}
SETS = [part for name, value in SMALL.items() for part in ("--set", f"{name}={value}")]


def publish(**changes):
    (study := Study("smoke", SMALL | changes, "runs", "figures", "fixed_budget")).publish()
    return read_records(study.folder, "fixed_budget")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_houses(tmp_path / "games", 8, 2, 6)
    monkeypatch.setenv("ALFWORLD_DATA", "games")


def kept(capsys, experiment):
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "are kept in" in line)
    return read_records(Path(line.rpartition(" ")[2]), experiment)


def test_records_of_another_recipe_or_other_games_are_set_aside_and_never_averaged(capsys):
    first = publish()
    assert publish() == first and not Path("figures/smoke/replaced").exists()
    second = publish(lam=1)
    assert kept(capsys, "fixed_budget") == first
    shutil.rmtree("games")
    write_houses(Path("games"), 8, 2, 7)
    assert publish(lam=1, seeds=1).note["seeds"] == [1] and kept(capsys, "fixed_budget") == second


def test_an_attempts_name_may_be_used_again_and_no_path_is_recorded(capsys):
    attempt = "train", "--profile", "smoke", *SETS, "--name"
    assert_refused(run(capsys, *attempt, " "), "--name")
    assert run(capsys, *attempt, "[lr 1e-3]").returncode == 0
    first = read_records(folder := Path("figures/smoke"), "attempts")
    assert "are kept in" in run(capsys, *attempt, "[lr 1e-3]", "--set", "lam=1").stdout
    assert read_records(next(folder.glob("replaced/*/smoke")), "attempts") == first
    assert "\n{[}lr 1e-3]" in (folder / "attempts.tex").read_text()
    for name in ("attempts.csv", "runs/attempts.json"):
        assert "pocket" in (text := (folder / name).read_text()) and "weights/" not in text


def test_a_write_that_fails_at_any_point_leaves_the_old_records_or_the_new(tmp_path, monkeypatch):
    old, new = (Records({"settings": {"seeds": [n]}, "stages": {}}, [{"won": n}], [{"right": n}]) for n in (0, 1))
    replace, found = Path.replace, []
    for point in range(7):
        write_records(folder := tmp_path / str(point), "main", old)
        calls = count()

        def failing(path, target, calls=calls, point=point):
            if next(calls) == point:
                raise OSError("No space left on device")
            return replace(path, target)

        with monkeypatch.context() as patched:
            patched.setattr(Path, "replace", failing)
            try:
                write_records(folder, "main", new)
            except EvokeError, OSError:
                assert point < 6
        found.append(read_records(folder, "main")[1:])
    assert found == [old[1:]] * 3 + [new[1:]] * 4


def test_the_explorer_overwrites_nothing_else(capsys):
    Path("notes.txt").write_text("mine")
    assert_refused(run(capsys, "explore", "--out", "notes.txt"), "notes.txt")
    assert Path("notes.txt").read_text() == "mine"


def test_episodes_are_written_though_nobody_reads_the_output():
    command = f"{EVOKE} eval --model pocket-evoke --profile demo --set games=official --out out | head -1"
    subprocess.run(command, shell=True, check=True, env=os.environ | {"TQDM_DISABLE": "1"})
    assert len(Path("out").read_text().splitlines()) == 4


def test_a_damaged_file_of_ours_is_named(capsys):
    publish()
    stage, note = next(Path("runs").glob("bootstrap-*/stage.json")), Path("figures/smoke/runs/fixed_budget.json")
    train, figures = ("train", "--profile", "smoke", *SETS), ("figures", "--profile", "smoke")
    for path, command in ((stage, train), (Path("runs/format.json"), train), (note, figures)):
        whole = read_json(path)
        for damaged in ({}, [], None, *([whole | {"settings": None}] if path == note else [])):
            write_json(path, damaged)
            assert_refused(run(capsys, *command), path)
        write_json(path, whole)
