"""`evoke play`."""

import json
import subprocess
import sys

import pytest
from conftest import EVOKE, assert_refused, evoke

from evoke.envs.alfworld.example import kitchen_file
from evoke.envs.alfworld.official import with_rules


def test_a_program_can_follow_the_oracle_line_by_line(kitchen_path):
    command = [EVOKE, "play", kitchen_path, "--json", "--oracle"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as game:
        reports = [json.loads(game.stdout.readline())]
        while not reports[-1]["won"]:
            print(reports[-1]["positives"][0], file=game.stdin, flush=True)
            reports.append(json.loads(game.stdout.readline()))
    assert len(reports) == 7 and game.returncode == 0
    assert all(report["actions"] == sorted(report["actions"]) for report in reports)
    assert "Your task" not in reports[0]["observation"]


def test_starts_without_torch(kitchen_path):
    script = "import sys; from evoke.cli import main; main(sys.argv[1:]); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script, "play", kitchen_path, "--oracle"], input=b"").returncode == 0


def test_files_and_input_as_windows_saves_them(kitchen_path, tmp_path):
    clean = evoke("play", kitchen_path, "--json", cwd=tmp_path, input="go to fridge 1\nopen fridge 1\n")
    parts = {name: text.replace("\n", "\r\n") for name, text in with_rules(kitchen_file()).items()}
    kitchen_path.write_text(json.dumps(parts, indent=1), encoding="utf-8-sig", newline="\r\n")
    windows = evoke("play", kitchen_path, "--json", cwd=tmp_path, input="\ufeffgo to fridge 1\r\nopen fridge 1 \r\n")
    assert windows.stdout == clean.stdout and "egg 1" in clean.stdout


def test_unfamiliar_rules_go_to_the_official_engine(kitchen_path, tmp_path):
    parts = with_rules(kitchen_file())
    kitchen_path.write_text(json.dumps(parts | {"grammar": parts["grammar"].replace("You arrive at", "You run to")}))
    assert "You run to fridge 1" in evoke("play", kitchen_path, cwd=tmp_path, input="go to fridge 1\n").stdout
    assert_refused(evoke("play", kitchen_path, "--oracle", cwd=tmp_path, input=""), kitchen_path)


GOOD = with_rules(kitchen_file())
BROKEN = {
    "empty": "",
    "cut": json.dumps(GOOD)[:9000],
    "a list": "[]",
    "no problem": json.dumps(GOOD | {"pddl_problem": None}),
    "cut problem": json.dumps(GOOD | {"pddl_problem": GOOD["pddl_problem"][:2000]}),
    "cut domain": json.dumps(GOOD | {"pddl_domain": GOOD["pddl_domain"][:2000]}),
    "no task": json.dumps(kitchen_file() | {"task": 1}),
    "no room": json.dumps(kitchen_file() | {"pddl_problem": "(define"}),
    "huge": " " * 9 * 2**20,
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_bad_game_file_is_named(kitchen_path, tmp_path, fault):
    kitchen_path.write_text(BROKEN[fault])
    assert_refused(evoke("play", kitchen_path, cwd=tmp_path, input=""), kitchen_path)


def test_a_missing_game_file_is_named(tmp_path):
    assert_refused(evoke("play", "absent.tw-pddl", cwd=tmp_path, input=""), "absent.tw-pddl")
