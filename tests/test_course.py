"""The lessons that train, the student's lab, the experiment notebooks on a fresh clone, and the README's flip."""

import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from execnb.shell import CaptureShell

from evoke.envs.alfworld.example import COOL_APPLE, HOT_APPLE, holding_apple
from evoke.runtime.files import EvokeError, bundled
from evoke.studies.catalogue import EXPERIMENTS
from evoke.studies.looking import chances, shipped
from evoke.studies.results import Results

SMALL_LAB = "training_games, test_games = 4, 3"


def run_small(notebook, sizes):
    (shell := CaptureShell()).execute(notebook, exc_stop=True, inject_code=sizes, inject_idx=1)
    return shell.user_ns


def test_the_first_notebook_trains_both_methods():
    names = run_small(
        bundled("nbs/course/01_one_notebook.ipynb"), "bootstrap_games, rounds, round_games, test_games = 30, 1, 12, 18"
    )
    assert names["won"].shape == (3, 2)
    before, after = names["curves"]["EVOKE"]
    assert after["Another goal"] > before["Another goal"] and not after.equals(names["curves"]["Source only"][-1])


def test_the_labs_solutions_pass_their_checks():
    assert len(run_small(bundled("nbs/course/12_lab.ipynb"), SMALL_LAB)["results"]) == 8


def test_the_students_copy_has_no_solution_and_is_never_overwritten(tmp_path):
    shutil.copytree(bundled("nbs/course"), tmp_path / "nbs/course", ignore=shutil.ignore_patterns("_*"))
    copy, options = (
        Path("nbs/course/_my_lab.ipynb"),
        ["--old-file=.venv/lab", f"BIN={Path(sys.executable).parent}", "PYTHON=python"],
    )
    make = ["make", "--file", bundled("Makefile"), *options, copy]
    subprocess.run(make, cwd=tmp_path, check=True)
    text = (tmp_path / copy).read_text()
    assert "# Solution" not in text and "output_type" not in text
    assert len(run_small(tmp_path / copy, SMALL_LAB)["results"]) == 4
    (tmp_path / copy).write_text("my work")
    (tmp_path / "nbs/course/12_lab.ipynb").touch()
    subprocess.run(make, cwd=tmp_path, check=True)
    assert (tmp_path / copy).read_text() == "my work"


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_experiment_shows_its_committed_outputs_and_writes_nothing(name, tmp_path, monkeypatch):
    def shown(path):
        outputs = [output for cell in nbformat.read(path, 4).cells for output in cell.get("outputs", ())]
        return [output.get("text") or output.data.get("text/html") or "a picture" for output in outputs]

    monkeypatch.chdir(tmp_path)
    CaptureShell().execute(notebook := bundled(f"nbs/experiments/{name}.ipynb"), "out.ipynb", exc_stop=True)
    assert shown("out.ipynb") == shown(notebook) != []
    assert [path.name for path in tmp_path.iterdir()] == ["out.ipynb"]


@pytest.mark.parametrize("given", [{"overrides": {"tau": 2}}, {"rerun": "false"}])
def test_records_are_never_shown_as_if_they_were_a_rerun(given):
    with pytest.raises(EvokeError, match="rerun"):
        Results("main", **given)


def test_the_readmes_flip_is_the_shipped_policies():
    moment = holding_apple().after("go to microwave 1")
    for goal in (HOT_APPLE, COOL_APPLE):
        tables = [chances(shipped(name), moment, [goal])[goal.text] for name in ("pocket-bootstrap", "pocket-evoke")]
        row = " | ".join([goal.text, *(f"`{table.idxmax()}` ({table.max():.0%})" for table in tables)])
        assert row in bundled("README.md").read_text()
