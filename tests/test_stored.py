"""What a release stored opens in this one. Add a folder to `stored` for each new format, and never edit an old one."""

import shutil
from pathlib import Path
from types import SimpleNamespace

from evoke.files import read_json
from evoke.pipeline import Pipeline
from evoke.preferences import read_preferences
from evoke.results.figures import draw
from evoke.settings import load_settings

FORMAT_1 = Path(__file__).parent / "stored/format-1"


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


def test_a_run_folders_stages_are_still_found_by_their_names():
    stored = read_json(FORMAT_1 / "stages.json")
    backbone, benchmark = SimpleNamespace(identity={"model": "m"}), SimpleNamespace(fingerprint=lambda split: split)
    pipeline = Pipeline(
        load_settings("paper", stored["settings"] | {"annotator": "oracle"}), backbone, benchmark, runs=None, seed=0
    )
    assert [stage.name for stage in pipeline.adapters()] == stored["names"]
