"""`evoke reproduce` at the smoke profile, as a user runs it."""

import gzip
import json
import os
import resource
import shutil
import subprocess
import sys
import time
from contextlib import suppress

import pandas as pd
import psutil
import pytest
from conftest import EVOKE, assert_refused, evoke, run

from evoke.runtime.files import bundled

SMOKE = ["reproduce", "--profile", "smoke", "--only", "main"]


def results(folder):
    """What a run must reproduce: the episodes, the preference data and the adapters."""
    patterns = ["figures/smoke/episodes/*", "figures/smoke/*.csv", "runs/*/*.jsonl", "runs/*/adapter/*.safetensors"]
    return {path.relative_to(folder): path.read_bytes() for pattern in patterns for path in folder.glob(pattern)}


def start(folder, **env):
    return subprocess.Popen([EVOKE, *SMOKE], cwd=folder, env=os.environ | env, stdout=subprocess.PIPE, text=True)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    result = evoke(*SMOKE, cwd=folder, env={"PYTHONHASHSEED": "1"})
    assert (result.returncode, result.stderr) == (0, "") and "left in all" in result.stdout
    return folder


@pytest.fixture
def copy(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(finished, tmp_path / "copy"))
    return folder


def test_records_tables_and_figures(finished):
    folder = finished / "figures/smoke"
    episodes = pd.read_json(folder / "episodes/main.jsonl.gz", lines=True)
    assert set(episodes.method) == {"Bootstrap", "Round 1", "EVOKE"} and set(episodes.split) == {"seen", "unseen"}
    assert episodes.protocol.str.contains("generated").all() and set(episodes.ended) == {"step cap"}
    summary = pd.read_csv(folder / "summary.csv")
    assert {*pd.read_csv(bundled("paper_results.csv")), "protocol", "ci_low", "ci_high", "n", "seeds"} == set(summary)
    assert summary.note.str.contains("mean nothing").all()
    assert (folder / "success_by_round.pdf").exists() and (finished / "runs/notebooks/smoke/main.ipynb").exists()


def test_killed_in_every_kind_of_stage_it_resumes_to_the_same_result(finished, tmp_path):
    for kind in ("bootstrap", "play", "collect", "rank"):
        victim = start(tmp_path, PYTHONHASHSEED="2")
        while not any(tmp_path.glob(f"runs/{kind}-*.partial")):
            assert victim.poll() is None
            time.sleep(0.02)
        for process in (*psutil.Process(victim.pid).children(recursive=True), victim):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        victim.communicate()
    resumed = evoke(*SMOKE, cwd=tmp_path, env={"PYTHONHASHSEED": "3"})
    assert "] bootstrap\n" not in resumed.stdout and "round 2: train" in resumed.stdout
    assert results(tmp_path) == results(finished)


def test_two_runs_share_one_folder(finished, tmp_path):
    runs = [start(tmp_path), start(tmp_path)]
    assert [(each.communicate(), each.returncode)[1] for each in runs] == [0, 0]
    assert results(tmp_path) == results(finished)


def test_a_changed_setting_reruns_only_what_depends_on_it(copy, capsys):
    def new_stages(setting):
        before = set(copy.glob("runs/*"))
        assert run(capsys, "train", "--profile", "smoke", "--set", setting).returncode == 0
        return sorted(path.name.partition("-")[0] for path in set(copy.glob("runs/*")) - before)

    assert new_stages("max_steps=2") == ["play"]
    assert new_stages("lam=1") == ["collect", "decide", "play", "rank", "rank"]


def test_figures_are_redrawn_from_whole_records_only(copy, capsys):
    before = results(copy)
    shutil.rmtree(copy / "runs")
    (copy / "figures/smoke/summary.csv").unlink()
    assert run(capsys, "figures", "--profile", "smoke").returncode == 0
    assert results(copy).items() <= before.items() and (copy / "figures/smoke/summary.csv").exists()
    path = copy / "figures/smoke/episodes/main.jsonl.gz"
    whole = path.read_bytes()
    for cut in (whole[:200], gzip.compress(b"\n".join(gzip.decompress(whole).splitlines()[:-1]))):
        path.write_bytes(cut)
        assert_refused(run(capsys, "figures", "--profile", "smoke"), "main.jsonl.gz")


def test_a_dry_run_lists_what_is_missing_and_runs_nothing(copy, capsys):
    before = sorted(copy.rglob("stage.json"))
    lines = run(capsys, *SMOKE, "--only", "fixed_budget", "--dry-run").stdout.splitlines()
    assert lines[0].startswith("main: 0 stages") and lines[1].startswith("fixed_budget: 8 stages")
    assert sorted(copy.rglob("stage.json")) == before


def test_bench_measures_each_path_and_each_peer(copy, capsys):
    result = run(capsys, "bench", "--profile", "smoke", "--json")
    report = json.loads(result.stdout)
    keys = "branch", "ranking_paper", "ranking_compact", "rollout", "ranking_trl", "bootstrap_trl"
    assert all(report[key]["speedup"] > 0 for key in keys)
    assert report["ranking_trl"]["speedup"] == min(report["ranking_trl"][f"{p}_speedup"] for p in ("paper", "compact"))
    assert ("speedup" if shutil.which("llama-server") else "skipped") in report["rollout_server"]
    assert report["rollout"]["same_actions"] == report["rollout"]["steps"]


@pytest.mark.parametrize(
    "setting, named",
    [
        ("tua=1", "'tau'"),
        ("rounds=-1", "rounds"),
        ("tau", "NAME=VALUE"),
        ("model=./absent", "./absent"),
        ("games=official", "no-such-folder"),
        ("max_context=100", "max_context"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, setting, named):
    assert_refused(evoke(*SMOKE, "--set", setting, cwd=tmp_path, env={"ALFWORLD_DATA": "no-such-folder"}), named)


def test_a_write_that_fails_is_named_and_loses_nothing(copy, finished, capsys):
    for stage in copy.glob("runs/rank-*"):
        shutil.rmtree(stage)

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    assert_refused(evoke("train", "--profile", "smoke", cwd=copy, preexec_fn=fill_disk), "cannot write", "runs/rank-")
    assert run(capsys, "train", "--profile", "smoke").returncode == 0
    assert results(copy) == results(finished)


def test_test_games_are_never_played_without_a_record(capsys):
    assert_refused(run(capsys, "train", "--profile", "smoke", "--test"), "--name")


def test_a_misspelt_papermill_parameter_names_the_nearest(tmp_path):
    command = [
        sys.executable,
        "-m",
        "papermill",
        bundled("nbs/experiments/main.ipynb"),
        "out.ipynb",
        "-p",
        "profle",
        "laptop",
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode != 0 and "unknown parameter 'profle'; the nearest is 'profile'" in result.stderr
