import os
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest
from hypothesis import settings

from evoke.alfworld.data import load_games
from evoke.alfworld.example import kitchen_file
from evoke.files import write_json
from evoke.settings import load_settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

EVOKE = str(Path(sys.executable).with_name("evoke"))


def evoke(*arguments, cwd, env=None, **options):
    """Runs the installed command."""
    command = [EVOKE, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True, **options)


def assert_refused(result, *named):
    assert result.returncode != 0
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert all(str(name) in result.stderr for name in named), result.stderr


def tokenizer_with(template=None):
    """SmolLM2's tokenizer, whose pad token is its end token. With a Qwen template it splits text as Qwen's does."""
    from transformers import AutoTokenizer, Qwen2Tokenizer

    tokenizer = (Qwen2Tokenizer if template else AutoTokenizer).from_pretrained(load_settings("smoke").model)
    if template:
        tokenizer.chat_template = (files("trl") / "chat_templates" / f"{template}.jinja").read_text()
    return tokenizer


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    from evoke.alfworld import data

    monkeypatch.setattr(data, "user_cache_path", lambda name: tmp_path / "cache")


@pytest.fixture(scope="session")
def official():
    """A folder with `move` and `put` (ALFWorld in each grammar) and recorded_episodes.jsonl."""
    if not os.environ.get("EVOKE_TEST_DATA"):
        pytest.skip("needs the official games: set EVOKE_TEST_DATA (see docs/development.md)")
    return Path(os.environ["EVOKE_TEST_DATA"])


@pytest.fixture(scope="session")
def official_games(official):
    return {
        name: game
        for split in ("train", "seen", "unseen")
        for name, game in load_games(official / "move", split).items()
    }


@pytest.fixture
def kitchen_path(tmp_path):
    write_json(tmp_path / "game.tw-pddl", kitchen_file())
    return tmp_path / "game.tw-pddl"
