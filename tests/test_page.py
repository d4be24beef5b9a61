"""The explorer's page in a real browser."""

import shutil

import pytest
from conftest import run

from evoke.envs.alfworld.example import kitchen
from evoke.results.page import explorer_page, replay
from evoke.runtime.files import bundled

MARKUP = '</script><img src=x onerror="document.title=1"><b>hot</b>'


@pytest.fixture
def page():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path).new_page()


def test_the_order_follows_the_goal_and_markup_stays_text(page, tmp_path):
    row = {"method": "EVOKE", "step": 0, "last_turn": MARKUP, "outcome": MARKUP, "label": "positive"}
    best = {MARKUP: "go to microwave 1", "a cool apple": "go to fridge 1"}
    scores = [row | {"goal": g, "action": a, "score": -(a != best[g])} for g in best for a in best.values()]
    played = {"won": False, "task": "kitchen"}
    episode = replay(played | {"actions": ["go to fridge 1", MARKUP]}, kitchen())
    (tmp_path / "page.html").write_text(explorer_page(scores, {MARKUP: [episode]}, MARKUP))
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto((tmp_path / "page.html").as_uri())
    for goal, action in best.items():
        page.select_option("#goal", label=goal)
        assert page.locator("#rankings td").first.inner_text() == action
    assert "fridge 1 is closed" not in page.inner_text("#story")
    page.fill("#step", "2")
    assert "fridge 1 is closed" in page.inner_text("#story") and MARKUP in page.inner_text("#story")
    page.goto("about:blank")
    page.go_back()
    assert page.locator("#rankings td").first.inner_text() == best[page.inner_text("#goal :checked")]
    assert not errors and not page.locator("img, b").count() and page.title() == "The goal-flip explorer"


def test_the_committed_page_has_whole_episodes_with_no_games_at_hand(page, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path))
    places = "--figures", bundled("figures"), "--runs", tmp_path / "runs", "--out", tmp_path / "page.html"
    assert run(capsys, "explore", "--profile", "pocket", *places).returncode == 0
    page.goto((tmp_path / "page.html").as_uri())
    for number in range(page.locator("#run option").count()):
        page.select_option("#run", index=number)
        page.fill("#step", "1")
        assert page.locator("#game option").count() == 134 and "You are in the middle" in page.inner_text("#story")
    assert number == 2 and page.locator("#rankings .positive").count() >= 3
