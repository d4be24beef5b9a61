import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path

import pytest
from hypothesis import settings

from evoke.envs.alfworld.data import load_games
from evoke.envs.alfworld.example import kitchen_file
from evoke.runtime.files import write_json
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


def tiny(architecture, folder, changes=None, **config):
    """A tiny model of a real architecture, with its real chat template and SmolLM2's vocabulary."""
    from transformers import AutoConfig

    from evoke.model.backbone import Backbone

    tokenizer = tokenizer_with({"qwen2": "qwen2_5", "qwen3": "qwen3"}.get(architecture))
    tokenizer.save_pretrained(folder)
    config |= {"vocab_size": len(tokenizer) + 1, "eos_token_id": tokenizer.eos_token_id}
    AutoConfig.for_model(architecture, **config).save_pretrained(folder)
    return Backbone(load_settings("smoke", {"model": str(folder), **(changes or {})}))


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    from evoke.envs.alfworld import data

    monkeypatch.setattr(data, "user_cache_path", lambda name: tmp_path / "cache")


@pytest.fixture(scope="session")
def official():
    """A folder with `move` and `put` (ALFWorld in each grammar) and recorded_episodes.jsonl."""
    if not os.environ.get("EVOKE_TEST_DATA"):
        pytest.skip("needs the official games: set EVOKE_TEST_DATA (see CONTRIBUTING.md)")
    return Path(os.environ["EVOKE_TEST_DATA"])


@pytest.fixture(scope="session")
def official_games(official):
    return {
        name: game
        for split in ("train", "seen", "unseen")
        for name, game in load_games(official / "move", split).items()
    }


@pytest.fixture
def serve():
    """A server on loopback. `answer(body, handler)` gives JSON or (status, bytes), or else replies by itself."""
    servers = []

    def start(answer):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                with suppress(ConnectionError):
                    if (reply := answer(body, self)) is not None:
                        self.reply(*reply if isinstance(reply, tuple) else (200, json.dumps(reply).encode()))

            def reply(self, status, content, claimed=None):
                self.send_response(status)
                headers = {"Content-Type": "application/json", "Retry-After-Ms": "1"}
                for name, value in (headers | {"Content-Length": claimed or len(content)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

            def log_message(self, *arguments):
                pass

        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def completion(text, ending="stop", tokens=3):
    choice = {"index": 0, "finish_reason": ending, "message": {"role": "assistant", "content": text}}
    usage = {"prompt_tokens": 9, "completion_tokens": tokens, "total_tokens": 9 + tokens}
    return {"id": "0", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice], "usage": usage}


def run(capsys, *arguments):
    """A command in this process, which spares it the imports."""
    from evoke.cli import main

    capsys.readouterr()
    code = main([str(argument) for argument in arguments])
    return subprocess.CompletedProcess(arguments, code, *capsys.readouterr())


@pytest.fixture
def kitchen_path(tmp_path):
    write_json(tmp_path / "game.tw-pddl", kitchen_file())
    return tmp_path / "game.tw-pddl"
