"""The native shop against WebShop's recorded pages, goals and rewards, and its files as people save them."""

import json
import os
import re
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evoke.benchmark import assess
from evoke.environment import Moment
from evoke.envs.webshop.goals import goals_of
from evoke.envs.webshop.products import Product, read_products
from evoke.envs.webshop.shop import Page
from evoke.envs.webshop.suite import WebShop
from evoke.runtime.files import EvokeError
from evoke.runtime.stages import RunFolder
from evoke.settings import load_settings

PRICE = re.compile(r", and price lower than ([\d.]+) dollars")
RAW = {
    "asin": "B1",
    "name": "Café Kettle",
    "pricing": "$9.99$12.99",
    "small_description": "Boils",
    "query": " Kettles",
    "customization_options": {"Color": [{"value": "Black/Red"}]},
}
NOTES = {"B1": {"attributes": ["steel"], "instruction": "Find me kettles", "instruction_attributes": ["steel"]}}


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    settings = load_settings("smoke", {"benchmark": "webshop", "generated_games": 200})
    return WebShop(settings, RunFolder(tmp_path_factory.mktemp("runs")))


@pytest.fixture(scope="module")
def real(official, tmp_path_factory):
    pytest.importorskip("en_core_web_sm", reason="needs spaCy's English model")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "WEBSHOP_DATA", str(official / "webshop"))
        settings = load_settings("laptop", {"benchmark": "webshop", "prompt_format": "compact"})
        return WebShop(settings, RunFolder(tmp_path_factory.mktemp("runs")))


@pytest.fixture(scope="module")
def shuffled_goals(real):
    goals = [goal for product in map(Product.model_validate_json, real.shop.index) for goal in goals_of(product)]
    Random(233).shuffle(goals)
    return goals


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_goals_are_the_recorded_ones(official, shuffled_goals):
    assert len(shuffled_goals) == 6910
    for recorded in lines(official / "webshop/recorded_goals.jsonl"):
        assert PRICE.sub("", recorded["observation"].split(" [SEP] ")[2]) == PRICE.sub(
            "", shuffled_goals[recorded["index"]].text
        )


def test_pages_and_rewards_are_the_recorded_ones(official, real, shuffled_goals):
    for episode in lines(official / "webshop/recorded_episodes.jsonl"):
        goal, turns = shuffled_goals[int(episode["item_id"][9:-1])], episode["conversations"][3:]
        moment = Moment.first(real.shop)
        for said, seen in zip(turns[::2], turns[1::2], strict=True):
            call = json.loads(said["value"])
            moment = moment.after(f"{call['function_name']}[{next(iter(call['arguments'].values()))}]")
            page = re.sub(r"^Instruction: \[SEP\] .*? \[SEP\] ", "", seen["value"])
            if moment.state.bought:
                assert moment.observation.partition(" [SEP] ")[2] in page
            elif moment.state.asin:
                assert moment.observation == page
            else:  # Lucene rounds a document's length, which can swap two neighbours
                assert sorted(moment.observation.split(" [SEP] ")) == sorted(page.split(" [SEP] "))
        assert real.shop.score(moment.state, goal) == episode["reward"]


def test_splits_share_no_product_and_other_goals_come_from_training(real):
    products = {split: {task.goal.asin for task in tasks} for split, tasks in real.splits.items()}
    assert sum(map(len, products.values())) == len(set.union(*products.values())) and len(real.tasks("test")) == 200
    for task in real.tasks("train")[:5]:
        moment = Moment.first(task.env).after(*real.teacher.demonstrate(task)[:2])
        assert {goal.asin for goal in real.teacher.propose(moment, task.goal, 3, Random(0))} <= products["train"]


@given(st.randoms(use_true_random=False))
def test_the_oracle_wins_after_any_detour_and_no_page_shows_the_goal(generated, rng):
    task = rng.choice(generated.tasks("train"))
    moment = Moment.first(task.env)
    for _ in range(rng.randrange(8)):
        moment = moment.after(rng.choice([a for a in moment.actions if "buy" not in a]).replace("{text}", "heavy mug"))
    for _ in range(12):
        moment = moment.after(*assess(generated.teacher, moment, task.goal).positives[:1])
    assert moment.meets(task.goal) and not moment.mentions(task.goal)


def test_options_are_cleared_as_in_webshop(generated):
    task = next(task for task in generated.tasks("train") if task.goal.options)
    chosen = Moment.first(task.env).after(*generated.teacher.demonstrate(task)[:-1])
    assert chosen.state.chosen and chosen.after("click[Description]", "click[< Prev]").state == chosen.state
    assert not chosen.after("click[< prev]", f"click[{chosen.state.asin}]").state.chosen
    assert chosen.after("click[back to search]").state == Page()
    assert [chosen.after(action).state for action in ("click[nothing]", "search[]", "buy")] == [chosen.state] * 3


def read(folder, name, text, **how):
    (folder / name).write_text(text, **how)
    (folder / "notes.json").write_text(json.dumps(NOTES), **how)
    return list(read_products(folder / name, folder / "notes.json"))


def test_raw_and_indexed_files_give_one_product_however_they_are_saved(tmp_path):
    (clean,) = read(tmp_path, "items.json", json.dumps([RAW, RAW | {"asin": "nan"}]))
    assert (clean.pricing, clean.options, clean.query) == ([9.99, 12.99], {"color": ["black | red"]}, "kettles")
    windows = {"encoding": "utf-8-sig", "newline": "\r\n"}
    assert read(tmp_path, "items.json", json.dumps([RAW], indent=1, ensure_ascii=False), **windows) == [clean]
    indexed = {"id": "B1", "product": RAW | {"pricing": [9.99, 12.99], "options": clean.options}}
    assert read(tmp_path, "documents.JSONL", f"\n{json.dumps(indexed)}\n\n", **windows) == [clean]


@pytest.mark.parametrize(
    "name, text, named",
    [
        ("items.json", json.dumps([RAW, {"asin": "B2"}]), r"items\.json, item 2: name"),
        ("items.json", json.dumps([RAW, RAW])[:-30], r"items\.json is cut short or not JSON after item 1"),
        ("documents.jsonl", json.dumps({"product": RAW}) + "\n{", r"documents\.jsonl, line 2"),
    ],
)
def test_a_bad_record_is_named(tmp_path, name, text, named):
    with pytest.raises(EvokeError, match=named):
        read(tmp_path, name, text)


def test_crowd_written_goals(tmp_path):
    wish = {"instruction": "i want a red kettle.", "instruction_attributes": ["steel"], "instruction_options": ["red"]}
    (tmp_path / "crowd.json").write_text(json.dumps({"B1": [wish, wish | {"instruction_attributes": []}]}))
    read(tmp_path, "items.json", json.dumps([RAW]))
    (product,) = read_products(*(tmp_path / f"{name}.json" for name in ("items", "notes", "crowd")))
    (goal,) = goals_of(product)
    assert (PRICE.sub("", goal.text), goal.options) == ("i want a red kettle", ("red",)) and goal.limit > product.price
