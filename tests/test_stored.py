"""What a release stored opens in this one. Add a folder to `stored` for each new format, and never edit an old one."""

import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from conftest import run

from evoke.envs.alfworld.example import HOT_APPLE, holding_apple
from evoke.method.bootstrap import train_bootstrap
from evoke.method.preferences import read_preferences
from evoke.method.ranking import train_ranking
from evoke.method.updates import Updates
from evoke.model.backbone import Backbone
from evoke.model.export import checkpoint_settings, open_player
from evoke.model.prompt import View
from evoke.results.records import copy_borrowed, read_records, write_records
from evoke.runtime.files import EvokeError, read_json
from evoke.runtime.stages import check_whole
from evoke.settings import load_settings
from evoke.studies.catalogue import redraw
from evoke.studies.study import Study

FORMAT_1 = Path(__file__).parent / "stored/format-1"
RELEASED = Path(__file__).parent / "stored/0.3.2"  # with the scores and the losses that it computed
BORROWING = Path(__file__).parent / "stored/format-1-borrowing"  # `fixed_budget` points at a run in `ablation`


def test_preferences():
    (episode,) = read_preferences(FORMAT_1 / "preferences.jsonl")
    view, group = list(episode.decisions())[-1]
    assert (view.goal, len(view.history)) == ("put a cool apple in diningtable.", 2)
    assert (group.positives, group.competitors) == (("go to fridge 1",), ("go to microwave 1", "look"))


def test_records(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "records", tmp_path / "smoke")
    summary = redraw(folder).query("metric == 'success_micro'")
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
    before = redraw(folder := shutil.copytree(BORROWING, tmp_path / "smoke"), only="fixed_budget")
    assert set(before.method) == {"Half other goals", "Original goals"}
    copy_borrowed(folder)
    copy_borrowed(folder)
    rerun_with_another_loss(folder, "ablation")
    assert redraw(folder, only="fixed_budget").equals(before)


def test_borrowed_episodes_of_another_recipe_are_neither_copied_nor_compared(tmp_path):
    before = read_records(folder := shutil.copytree(BORROWING, tmp_path / "smoke"), "fixed_budget")
    rerun_with_another_loss(folder, "ablation")
    copy_borrowed(folder)
    assert read_records(folder, "fixed_budget") == before
    with pytest.raises(EvokeError, match="fixed_budget lacks runs"):
        redraw(folder, only="fixed_budget")


def test_an_experiment_whose_lender_changed_is_left_out_and_loses_its_picture(tmp_path, capsys):
    redraw(folder := shutil.copytree(BORROWING, tmp_path / "smoke"), only="fixed_budget")
    assert (folder / "fixed_budget.png").exists()
    shutil.copytree(FORMAT_1 / "records", folder, dirs_exist_ok=True)
    rerun_with_another_loss(folder, "ablation")
    assert set(redraw(folder).experiment) == {"main"} and "fixed_budget is left out" in capsys.readouterr().out
    assert not (folder / "fixed_budget.png").exists()


def test_records_that_name_retired_settings_draw_as_they_did(tmp_path):
    redraw(folder := shutil.copytree(RELEASED / "figures/smoke", tmp_path / "smoke"))
    assert (folder / "summary.csv").read_text() == (RELEASED / "figures/smoke/summary.csv").read_text()
    ours, theirs = (
        set(shlex.split(pd.read_csv(each / "attempts.csv").changes[0])) for each in (folder, RELEASED / "figures/smoke")
    )
    assert ours == theirs >= {"optimizer=muon", "search=tour", "late_rounds=1"}


def test_adapters_score_as_they_did_with_their_own_prompts():
    question = View.of(holding_apple(), HOT_APPLE.text), ["go to microwave 1"]
    for stage, expected in read_json(RELEASED / "expected.json")["scores"].items():
        settings, adapter = checkpoint_settings(str(RELEASED / "runs" / stage), "paper", {"precision": "float32"})
        (scores,) = open_player(settings, adapter, None).score([question])
        assert scores["go to microwave 1"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("kind", ["bootstrap", "ranking"])
def test_twenty_updates_have_the_losses_that_they_had(kind, tmp_path):
    backbone = Backbone(load_settings("smoke"))
    train, data = (train_bootstrap, "demonstrations") if kind == "bootstrap" else (train_ranking, "round")
    episodes, updates = (
        read_preferences(RELEASED / f"{data}.jsonl.gz"),
        Updates(backbone.settings, 0, tmp_path, (1e-3, 0)),
    )
    losses = train(backbone.with_new_adapter(0), backbone.prompt, episodes, updates)["losses"]
    assert losses == pytest.approx(read_json(RELEASED / "expected.json")[kind], abs=1e-3) and len(losses) == 20


def test_a_new_run_in_a_stored_folder_loses_nothing_of_it(tmp_path, capsys):
    stored = shutil.copytree(RELEASED, tmp_path / "copy")
    overrides = {"lora_rank": 1, "rounds": 1, "generated_games": 8, "generated_test_games": 2}
    Study("smoke", overrides, stored / "runs", stored / "figures").publish()
    (kept,) = stored.glob("figures/smoke/replaced/*/smoke")
    assert read_records(kept, "main") == read_records(RELEASED / "figures/smoke", "main")
    for path in RELEASED.glob("runs/*/stage.json"):
        check_whole(stored / "runs" / path.parent.name)
    assert run(capsys, "export", min(RELEASED.glob("runs/rank-*")), tmp_path / "model").returncode == 0
    assert read_json(tmp_path / "model/evoke_prompt.json")["prompt_format"] == "compact"
