"""What we assume of other programs, files and machines."""

import gzip
import json
import re
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest
from conftest import completion, evoke
from pydantic import ValidationError

from evoke.environment import Moment, Task
from evoke.envs.alfworld.data import GAMES_URL
from evoke.envs.alfworld.example import HOT_APPLE, holding_apple
from evoke.envs.search.data import data_file
from evoke.envs.search.library import Library
from evoke.envs.search.retrieval import Passage, ServedRetriever
from evoke.envs.webshop.products import Product
from evoke.model.export import ServedPolicy
from evoke.model.prompt import View, render
from evoke.model.served import Question, Server
from evoke.own.checks import task_faults
from evoke.own.worlds import World
from evoke.runtime.files import EvokeError, bundled, write_json
from evoke.runtime.lines import read_lines
from evoke.settings import load_settings
from evoke.studies.study import Study, protocol

VIEW, SMOKE = View.of(holding_apple(), HOT_APPLE.text), load_settings("smoke")


def test_each_floor_is_the_version_that_was_tried():
    project = tomllib.loads(bundled("pyproject.toml").read_text())["project"]
    tried = set(bundled("constraints.txt").read_text().splitlines())
    assert {each.lower().partition(",")[0].replace(">=", "==") for each in project["dependencies"]} <= tried
    assert not re.search("alfworld|textworld", str(project["dependencies"]))


def test_set_up_puts_the_venv_on_the_path():
    planned = subprocess.run(["make", "-Bn", "demo", "setup"], cwd=bundled(""), capture_output=True, text=True).stdout
    installs = [line for line in planned.splitlines() if "pip install" in line]
    assert len(installs) == 2 and all(re.match(r'PATH="[^"]*/\.venv/bin:', line) for line in installs)


def test_fetch_takes_the_archive_that_alfworld_takes():
    assert f'"{GAMES_URL}"' in Path(sys.executable).with_name("alfworld-download").read_text()


def test_the_papers_prompt_has_no_trailing_space_and_its_label_covers_the_message(tmp_path):
    settings = load_settings("paper")
    assert "object\n\nLegal actions" in render(View.of(holding_apple().after("help"), "goal"), settings)
    benchmark = Study("smoke", {}, tmp_path).benchmark
    assert protocol(settings, benchmark) != protocol(settings.changed({"system_message": "Act."}), benchmark)


def test_a_server_is_asked_for_plain_greedy_decoding_with_no_thinking(serve):
    asked = []
    ServedPolicy(serve(lambda body, handler: asked.append(body) or completion("look")).url, SMOKE).act([VIEW])
    assert (asked[0]["temperature"], asked[0]["repetition_penalty"]) == (0, 1)
    assert asked[0]["chat_template_kwargs"] == {"enable_thinking": False}


def test_a_model_that_only_thinks_is_an_error_and_no_empty_action(serve):
    server = serve(lambda body, handler: completion("", "length", body["max_tokens"]))
    with pytest.raises(EvokeError, match="thinking"):
        ServedPolicy(server.url, SMOKE).act([VIEW])


def test_a_reasoning_model_annotates_but_does_not_pass_for_a_greedy_policy(serve):
    def strict(body, handler):
        unknown = set(body) - {"model", "messages", "response_format", "max_completion_tokens"}
        error = {"error": {"message": f"Unsupported parameter: '{min(unknown, default='')}'"}}
        return (400, json.dumps(error).encode()) if unknown else completion("{}")

    url = serve(strict).url
    assert Server(url, "reasoner", SMOKE).reply(Question("", "Judge.", 20, {"type": "object"})) == "{}"
    with pytest.raises(EvokeError, match="temperature"):
        ServedPolicy(url, SMOKE).act([VIEW])


def test_a_long_passage_with_no_id_and_no_title_is_shown(serve):
    document = {"title": "", "text": "", "contents": "word " * 454}
    server = serve(lambda body, handler: {"result": [[{"document": document, "score": 1}]]})
    moment = Moment.first(Library(ServedRetriever(server.url, SMOKE))).after("<search>word</search>")
    assert 390 < moment.observation.count("word") <= 400


@pytest.mark.parametrize("name", ["retrieval-corpus/wiki18_100w.zip", "wiki-18.jsonl.gz", "corpus.jsonl.gz"])
def test_a_corpus_is_read_as_it_is_published(tmp_path, name):
    (lines := tmp_path / "inner.jsonl").write_text('{"id": "0", "contents": "\\"A\\"\\nB"}\n' * 30)
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    if name.endswith(".zip"):
        with zipfile.ZipFile(path, "w") as archive:
            archive.write(lines, "wiki18_100w.jsonl")
    elif name.startswith("wiki"):
        with tarfile.open(path, "w:gz") as tar:
            tar.add(lines, "data/wiki_dump.jsonl")
    else:
        path.write_bytes(gzip.compress(lines.read_bytes()))
    assert [passage.text for passage in read_lines(data_file(tmp_path, "corpus", "wiki*"), Passage)] == ["B"] * 30


def test_notebooks_run_on_our_interpreter_in_any_surroundings(tmp_path):
    write_json(tmp_path / "jupyter/kernels/python3/kernel.json", {"argv": ["false"], "display_name": "Another"})
    (long := tmp_path / ("t" * 100)).mkdir()
    env = {"JUPYTER_PATH": str(tmp_path / "jupyter"), "TMPDIR": str(long), "TQDM_DISABLE": "1", "ALFWORLD_DATA": ""}
    sets = "model=pocket-evoke weights=pretrained system_message= rounds=1 max_steps=20 generated_test_games=3"
    sets += " bootstrap_rate=1e-7 round_rate=1e-7"  # so that it still wins
    options = [part for each in sets.split() for part in ("--set", each)]
    result = evoke("reproduce", "--profile", "smoke", "--only", "main", *options, cwd=tmp_path, env=env)
    assert result.returncode == 0, result.stderr
    assert list(tmp_path.glob("runs/verdicts/*"))  # the official engine ran too


def test_overrides_may_come_as_papermill_passes_them(tmp_path):
    assert Study("smoke", '{"rounds": 1}', tmp_path).settings.rounds == 1
    with pytest.raises(EvokeError, match="overrides"):
        Study("smoke", "rounds=1", tmp_path)


@pytest.mark.parametrize("price", [float("nan"), float("inf"), -1])
def test_a_price_is_a_finite_number(price):
    with pytest.raises(ValidationError, match="pricing"):
        Product(asin="a", name="b", pricing=[price])


def test_a_long_corridor_can_be_reached_and_is_searched_once():
    class Corridor(World):
        steps = 0
        tasks = goals = None

        def start(self):
            return 0, "A corridor."

        def actions(self, state):
            return ["back", "on"]

        def step(self, state, action):
            Corridor.steps += 1
            return max(0, state + {"on": 1, "back": -1}.get(action, 0)), "You walk."

        def score(self, state, goal):
            return float(state == 250)

    assert task_faults(Task("long", "", Corridor(), HOT_APPLE), World.teacher()) == [] and Corridor.steps < 1000
