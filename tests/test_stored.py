"""What a release stored opens in this one. Add a folder to `stored` for each new format, and never edit an old one."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from evoke.method.pipeline import Pipeline
from evoke.method.preferences import read_preferences
from evoke.results.figures import draw
from evoke.results.records import copy_borrowed, read_records, write_records
from evoke.runtime.files import EvokeError, read_json
from evoke.settings import load_settings

FORMAT_1 = Path(__file__).parent / "stored/format-1"
BORROWING = Path(__file__).parent / "stored/format-1-borrowing"  # `fixed_budget` points at a run in `ablation`


def test_preferences():
    (episode,) = read_preferences(FORMAT_1 / "preferences.jsonl")
    view, group = list(episode.decisions())[-1]
    assert (view.goal, len(view.history)) == ("put a cool apple in diningtable.", 2)
    assert (group.positives, group.competitors) == (("go to fridge 1",), ("go to microwave 1", "look"))


def test_records(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "records", tmp_path / "smoke")
    summary = draw(folder).query("metric == 'success_micro'")
    assert summary[["split", "method", "n"]].to_numpy().tolist() == [
        ["seen", "Bootstrap", 6],
        ["seen", "EVOKE", 6],
        ["unseen", "Bootstrap", 6],
        ["unseen", "Round 1", 6],
        ["unseen", "EVOKE", 6],
    ]


def rerun_with_another_loss(folder, experiment):
    note = (records := read_records(folder, experiment)).note
    write_records(folder, experiment, records._replace(note=note | {"settings": note["settings"] | {"lam": 1}}))


def test_borrowed_episodes_are_copied_and_outlive_their_lender(tmp_path):
    before = draw(folder := shutil.copytree(BORROWING, tmp_path / "smoke"), only="fixed_budget")
    assert set(before.method) == {"Half other goals", "Original goals"}
    copy_borrowed(folder)
    copy_borrowed(folder)
    rerun_with_another_loss(folder, "ablation")
    assert draw(folder, only="fixed_budget").equals(before)


def test_borrowed_episodes_of_another_recipe_are_neither_copied_nor_compared(tmp_path):
    before = read_records(folder := shutil.copytree(BORROWING, tmp_path / "smoke"), "fixed_budget")
    rerun_with_another_loss(folder, "ablation")
    copy_borrowed(folder)
    assert read_records(folder, "fixed_budget") == before
    with pytest.raises(EvokeError, match="fixed_budget lacks runs"):
        draw(folder, only="fixed_budget")


def test_an_experiment_whose_lender_changed_is_left_out_and_loses_its_picture(tmp_path, capsys):
    draw(folder := shutil.copytree(BORROWING, tmp_path / "smoke"), only="fixed_budget")
    assert (folder / "fixed_budget.png").exists()
    shutil.copytree(FORMAT_1 / "records", folder, dirs_exist_ok=True)
    rerun_with_another_loss(folder, "ablation")
    assert set(draw(folder).experiment) == {"main"} and "fixed_budget is left out" in capsys.readouterr().out
    assert not (folder / "fixed_budget.png").exists()


def test_a_run_folders_stages_are_still_found_by_their_names():
    stored = read_json(FORMAT_1 / "stages.json")
    backbone, benchmark = SimpleNamespace(identity={"model": "m"}), SimpleNamespace(fingerprint=lambda split: split)
    pipeline = Pipeline(
        load_settings("paper", stored["settings"] | {"annotator": "oracle"}), backbone, benchmark, runs=None, seed=0
    )
    assert [stage.name for stage in pipeline.adapters()] == stored["names"]
