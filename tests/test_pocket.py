"""The pocket model: what it reads, its tokenizer, and `evoke pretrain`."""

import re
from dataclasses import replace
from random import Random

import pytest
import torch
from conftest import assert_refused, run
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer

from evoke.environment import Moment
from evoke.envs.alfworld.engine import House
from evoke.envs.alfworld.example import COOL_APPLE, HOT_APPLE, holding_apple, kitchen
from evoke.envs.alfworld.floor_plans import TEST_PLANS
from evoke.envs.alfworld.goals import TASKS, read_goal
from evoke.envs.alfworld.oracle import Oracle
from evoke.envs.alfworld.planner import Planner
from evoke.envs.alfworld.suite import Alfworld, floor_plan
from evoke.model.encoder import TURN, Encoder, messages
from evoke.model.prompt import Prompt, View, render
from evoke.pocket import corpus
from evoke.pocket.corpus import FUMBLES, Corpus, as_text, walk
from evoke.pocket.pretraining import Reader, pretrain
from evoke.pocket.vocabulary import END, build_tokenizer
from evoke.runtime.stages import RunFolder
from evoke.settings import load_settings

CORPUS = Corpus([kitchen().env], plans=[7, 207, 307, 407], fumbles=tuple(FUMBLES))
TOKENIZER = build_tokenizer()
TEXTS = st.lists(st.text() | st.sampled_from([TURN, END, "<s>", "<0x41>", " apple", ", a", "go to"])).map("".join)


def test_a_goal_appears_only_as_a_caption_after_the_move_that_met_it():
    wordings = "|".join(form.format(r"\w+", r"\w+") for _, forms in TASKS.values() for form in forms)
    tasks = set()
    for number in range(300):
        house, steps = CORPUS.draw(number)
        moment = Moment.first(house)
        for step in steps:
            before, moment = moment, moment.after(step.action)
            assert step.observation == moment.observation
            if step.caption:
                tasks.add((goal := read_goal(step.caption)).task)
                assert moment.meets(goal) and not before.meets(goal)
        uncaptioned = as_text(house, [step._replace(caption="") for step in steps])
        assert not re.search(f"{wordings}|Goal|task", uncaptioned)
    assert tasks == set(TASKS)


def test_no_move_is_an_oracles_or_depends_on_the_games_goal(monkeypatch):
    monkeypatch.delattr(Oracle, "label")
    monkeypatch.delattr(Planner, "plan")
    houses = [House(replace(kitchen().env.game, goal=goal)) for goal in (HOT_APPLE, COOL_APPLE, None)]
    tastes = [(), tuple(FUMBLES)] * 10
    first, *others = ([list(walk(house, 48, Random(n), verbs)) for n, verbs in enumerate(tastes)] for house in houses)
    assert others == [first, first] and all(map(CORPUS.text, range(20)))
    failed = [step.observation == "Nothing happens." for steps in first[::2] for step in steps]
    assert 0.05 < sum(failed) / len(failed) < 0.2


def test_no_validation_or_test_game_is_read(official, tmp_path, monkeypatch):
    monkeypatch.setenv("ALFWORLD_DATA", str(official / "move"))
    alfworld, furnished, generate = Alfworld(load_settings("pocket"), RunFolder(tmp_path)), [], corpus.generate_house
    monkeypatch.setattr(corpus, "generate_house", lambda plan, *rest: furnished.append(plan) or generate(plan, *rest))
    reading = Corpus.of(alfworld.tasks("train"))
    drawn = [reading.draw(number)[0] for number in range(500)]
    held = [task for split in ("validation", "seen", "unseen") for task in alfworld.tasks(split)]
    assert {house.game.fingerprint for house in (*reading.houses, *drawn)}.isdisjoint(map(alfworld.content, held))
    strange = {int(floor_plan(task)) for split in ("validation", "unseen") for task in alfworld.tasks(split)}
    assert furnished and set(furnished) <= set(reading.plans) and strange.union(TEST_PLANS).isdisjoint(reading.plans)


@given(TEXTS)
def test_any_text_encodes_and_decodes(text):
    assert TOKENIZER.unk_token is None and TOKENIZER.decode(TOKENIZER.encode(text)) == text


@given(TEXTS.filter(bool))
def test_encoding_turn_by_turn_changes_no_token(text):
    whole = TOKENIZER.encode(text, split_special_tokens=True)
    assert Encoder(TOKENIZER).chat(messages("", text))[1:-1] == whole


@pytest.mark.parametrize("layout", [("compact", "none"), ("compact", "local"), ("paper", "all")])
def test_a_prompt_is_the_chat_templates_text_in_words_and_not_bytes(layout):
    settings = load_settings("pocket", dict(zip(("prompt_format", "action_list"), layout, strict=True)))
    view = View.of(holding_apple(), HOT_APPLE.text)
    chat = [{"role": "user", "content": render(view, settings)}]
    tokens = Prompt(TOKENIZER, settings, 8192).encode(view)
    assert tokens == TOKENIZER.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    assert "<0x" not in "".join(TOKENIZER.convert_ids_to_tokens(tokens))


def test_pretraining_resumes_to_the_same_weights(tmp_path, monkeypatch):
    def train(name):
        return pretrain(Reader(CORPUS, torch.float32, "cpu"), 9000, tmp_path / name / "model", checkpoint_updates=2)

    def text(self, number, real=Corpus.text):
        read.append(number)
        if read == list(range(10)):
            raise KeyboardInterrupt
        return real(self, number)

    whole, read = train("whole"), []
    monkeypatch.setattr(Corpus, "text", text)
    with pytest.raises(KeyboardInterrupt):
        train("killed")
    assert train("killed") == whole and read[10] == 6
    assert len({(tmp_path / name / "model/model.safetensors").read_bytes() for name in ("whole", "killed")}) == 1


def test_the_command_makes_a_plain_transformers_folder(tmp_path, capsys):
    command = "pretrain", "--profile", "smoke", "--runs", tmp_path, "--set"
    assert_refused(run(capsys, *command, "pretrain_tokens=0"), "pretrain_tokens")
    assert run(capsys, *command, "pretrain_tokens=20000").returncode == 0
    (folder,) = tmp_path.glob("pretrain-*/pocket-20000")
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    tokens = tokenizer(CORPUS.text(0), return_tensors="pt").input_ids
    assert model.float()(tokens, labels=tokens).loss < 4.5  # a guess scores 6.2
    assert "20,000 tokens" in (folder / "README.md").read_text()
