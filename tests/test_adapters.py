"""What is scored or exported is what was trained."""

import json
import shutil
from pathlib import Path

import pytest
from conftest import assert_refused, completion, run
from safetensors.torch import load_file, save_file

from evoke.model.backbone import annotator_backbone
from evoke.model.export import checkpoint_settings
from evoke.model.shipped import locate
from evoke.runtime.files import bundled, read_json, write_json
from evoke.settings import load_settings
from evoke.studies.study import Study

WEIGHTS = "adapter_model.safetensors"
STATED = "--set", "prompt_format=compact", "--set", "action_list=none", "--set", "system_message="


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """An adapter on a copy of the pocket model, whose own end token is not that of its template."""
    root = tmp_path_factory.mktemp("trained")
    base = shutil.copytree(locate("pocket"), root / "base")
    write_json(base / "generation_config.json", {"eos_token_id": 0})
    changes = {"model": str(base), "weights": "pretrained", "system_message": "Act."}
    pipeline = Study("smoke", changes, root / "runs").pipeline(0)
    pipeline.runs.run(stage := pipeline.adapters()[0])
    return pipeline.adapter_path(stage)


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "copy")


def assert_neither_scored_nor_exported(capsys, adapter, cause, *options):
    folder = adapter.parent
    evaluate = "eval", "--profile", "smoke", "--runs", folder / "runs", "--model", adapter
    assert_refused(run(capsys, *evaluate, *options), cause)
    assert_refused(run(capsys, "export", adapter, folder / "exported", *options), cause)
    assert not (folder / "exported").exists()


def test_a_copied_or_linked_adapter_brings_its_prompt_benchmark_and_base(trained, copy, tmp_path):
    (tmp_path / "link").symlink_to(trained)
    for name in (copy, tmp_path / "link"):
        settings, _ = checkpoint_settings(str(name), "paper", {})
        assert (settings.system_message, settings.prompt_format, settings.benchmark) == ("Act.", "compact", "alfworld")
        assert Path(settings.model).name == "base" and settings.model_revision


def test_a_link_into_an_older_run_folder_does_too(tmp_path):
    (tmp_path / "link").symlink_to(min(bundled("tests/stored/0.3.2/runs").glob("rank-*/adapter")))
    assert checkpoint_settings(str(tmp_path / "link"), "paper", {})[0].prompt_format == "compact"


def test_an_adapter_with_no_record_needs_its_prompt_stated(copy, tmp_path, capsys):
    (copy / "evoke_adapter.json").unlink()
    assert_neither_scored_nor_exported(capsys, copy, "prompt_format")
    assert run(capsys, "export", copy, tmp_path / "exported", *STATED).returncode == 0


@pytest.mark.parametrize("fault", ["changes nothing", "lacks", "another prefix", "cannot put", "not finite"])
def test_an_adapter_that_would_play_as_its_base_is_refused(copy, capsys, fault):
    (copy / "evoke_adapter.json").unlink()
    weights = load_file(copy / WEIGHTS)
    if fault == "changes nothing":
        write_json(copy / "adapter_config.json", read_json(copy / "adapter_config.json") | {"lora_alpha": 0})
    elif fault == "cannot put":
        (copy / WEIGHTS).write_bytes(b"")
    else:
        changed = {
            "lacks": {},
            "another prefix": {f"other.{name}": weight for name, weight in weights.items()},
            "not finite": {name: weight / 0 for name, weight in weights.items()},
        }
        save_file(changed[fault], copy / WEIGHTS)
    assert_neither_scored_nor_exported(capsys, copy, fault.replace("another prefix", "lacks"), *STATED)


@pytest.mark.parametrize("is_older", [False, True])
def test_damaged_weights_are_refused(copy, tmp_path, capsys, is_older):
    if is_older:
        copy = min(shutil.copytree(bundled("tests/stored/0.3.2/runs"), tmp_path / "old").glob("rank-*/adapter"))
    (copy / WEIGHTS).write_bytes((copy / WEIGHTS).read_bytes()[:-2000] + bytes(2000))
    assert_neither_scored_nor_exported(capsys, copy, "changed")


def test_a_base_that_changed_is_refused_and_one_that_moved_is_not(trained, copy, tmp_path, capsys):
    base = shutil.copytree(trained.parents[2] / "base", tmp_path / "moved")
    assert run(capsys, "export", copy, tmp_path / "fine", "--set", f"model={base}").returncode == 0
    shutil.copy(Path(locate("pocket-evoke"), "model.safetensors"), base)
    assert_neither_scored_nor_exported(capsys, copy, "has changed", "--set", f"model={base}")


def test_an_export_stops_on_the_trained_end_token_and_is_served_with_its_own_prompt(copy, tmp_path, serve, capsys):
    assert run(capsys, "export", copy, exported := tmp_path / "exported").returncode == 0
    end = read_json(Path(locate("pocket"), "config.json"))["eos_token_id"]
    assert end in read_json(exported / "generation_config.json")["eos_token_id"]
    asked = []
    server = serve(lambda body, handler: asked.append(body) or completion("look"))
    options = "--profile", "smoke", "--runs", tmp_path / "runs", "--out", tmp_path / "out", "--url", server.url
    assert run(capsys, "eval", "--model", exported, *options).returncode == 0
    assert asked[0]["messages"][0]["content"] == "Act." and asked[0]["model"] == str(exported)
    assert json.loads((tmp_path / "out").read_text().splitlines()[0])["method"] == "exported"


def test_only_the_policy_gets_random_weights_or_nonsense_words():
    settings = annotator_backbone(load_settings("laptop", {"weights": "random", "renamed_words": "heat"})).settings
    assert (settings.weights, settings.renamed_words) == ("pretrained", "")
