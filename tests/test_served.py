"""Models behind a server: `evoke eval`, `evoke export`, and what a failing server may and may not do to a score."""

import json
import socket
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import pytest
import requests
import torch
from conftest import assert_refused, completion, run
from transformers import AutoModelForCausalLM, AutoTokenizer

from evoke.envs.alfworld.example import HOT_APPLE, holding_apple
from evoke.model.export import ServedPolicy, checkpoint_settings
from evoke.model.prompt import View
from evoke.runtime.files import EvokeError
from evoke.settings import load_settings
from evoke.studies.study import Study

VIEW = View.of(holding_apple(), HOT_APPLE.text)
QUICK = {"request_seconds": 1, "request_retries": 2}
EVAL = ["eval", "--profile", "smoke", "--split", "unseen"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with a run and its export, and the pipeline that made them."""
    from evoke.cli import main

    folder = tmp_path_factory.mktemp("trained")
    changes = {"rounds": 1, "system_message": "Act.", "prompt_format": "compact"}
    (pipeline,) = Study("smoke", changes, folder / "runs").pipelines()
    pipeline.runs.run(final := pipeline.adapters()[-1])
    assert main(["export", str(pipeline.adapter_path(final)), str(folder / "model")]) == 0
    return folder, pipeline, final


def evaluate(capsys, folder, out, *arguments):
    result = run(capsys, *EVAL, "--runs", folder / "runs", "--out", out, *arguments)
    assert result.returncode == 0, result.stderr
    return [json.loads(line)["actions"] for line in out.read_text().splitlines()]


def test_an_export_loads_in_plain_transformers_and_scores_as_the_adapter(trained):
    folder, pipeline, final = trained
    model, tokenizer = (kind.from_pretrained(folder / "model") for kind in (AutoModelForCausalLM, AutoTokenizer))
    asked, answer = pipeline.backbone.prompt.encode(VIEW), pipeline.backbone.prompt.completion("look")
    logits = model(torch.tensor([[*asked, *answer[:-1]]]), logits_to_keep=len(answer)).logits[0]
    (scores,) = pipeline.policy(final).score([(VIEW, ["look"])])
    assert logits.log_softmax(-1)[range(len(answer)), answer].mean().item() == pytest.approx(scores["look"], abs=1e-3)
    assert tokenizer.chat_template and "    Act.\n" in (folder / "model/README.md").read_text()
    assert str(folder) not in (folder / "model/README.md").read_text()


def test_a_checkpoint_brings_its_prompt_and_plays_the_same(trained, tmp_path, capsys):
    folder, pipeline, final = trained
    names = pipeline.adapter_path(final), folder / "model"
    assert [checkpoint_settings(str(name), "paper", {})[0].system_message for name in names] == ["Act."] * 2
    first, second = (evaluate(capsys, folder, tmp_path / name.name, "--model", name) for name in names)
    assert first == second and len(first) == 6


def test_nothing_is_overwritten(trained, capsys):
    folder, pipeline, final = trained
    assert_refused(run(capsys, "export", pipeline.adapter_path(final), folder / "model"), "already exists")
    assert_refused(run(capsys, *EVAL, "--model", folder / "model", "--out", folder / "model/README.md"), "exists")


def test_a_real_server_plays_as_the_model_does_in_process(trained, tmp_path):
    folder, pipeline, final = trained
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", "--host", "127.0.0.1", "--port", str(port)]
    with (tmp_path / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            session = requests.Session()
            session.mount(
                "http://",
                requests.adapters.HTTPAdapter(
                    max_retries=requests.adapters.Retry(400, backoff_factor=0.3, backoff_max=0.3)
                ),
            )
            session.get(f"http://127.0.0.1:{port}/health").raise_for_status()
            settings, _ = checkpoint_settings(str(folder / "model"), "smoke", {})
            (served,) = ServedPolicy(f"http://127.0.0.1:{port}/v1", settings).act([VIEW])
        finally:
            server.kill()
    (own,) = pipeline.policy(final).act([VIEW])
    assert own and served.startswith(own.rstrip("\ufffd"))  # the served cap is the longer one


FAULTS = {
    "429": lambda handler: (429, b'{"error": {"message": "slow down"}}'),
    "500": lambda handler: (500, b"{}"),
    "timeout": lambda handler: time.sleep(1.3),
    "cut body": lambda handler: handler.reply(200, b'{"choices": [', claimed=999),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_is_tried_again(fault, serve):
    calls = count()
    server = serve(lambda body, handler: completion(" look\n") if next(calls) else FAULTS[fault](handler))
    assert ServedPolicy(server.url, load_settings("smoke", QUICK)).act([VIEW]) == ["look"]


@pytest.mark.parametrize(
    "reply",
    [
        (429, b"{}"),
        (200, b'{"choices": [{"mess'),
        (200, b"[]"),
        {"choices": []},
        completion(None),
        completion("go to", "length", tokens=2),
        completion("go to", "abort"),
    ],
)
def test_a_lasting_fault_is_an_error_and_no_action(reply, serve):
    server = serve(lambda body, handler: reply)
    with pytest.raises(EvokeError, match="no answer from"):
        ServedPolicy(server.url, load_settings("smoke", QUICK)).act([VIEW])


def test_a_reply_that_runs_into_our_cap_is_the_policys_own(serve):
    server = serve(lambda body, handler: completion("I think that", "length", body["max_tokens"]))
    assert ServedPolicy(server.url, load_settings("smoke")).act([VIEW]) == ["I think that"]


def test_a_server_that_dies_scores_nothing(serve, trained, tmp_path, capsys):
    calls = count()
    server = serve(lambda body, handler: completion("look") if next(calls) < 8 else handler.connection.close())
    options = ["--url", server.url, "--model", "m", "--set", "request_retries=0", "--out", tmp_path / "out"]
    result = run(capsys, *EVAL, "--runs", trained[0] / "runs", *options)
    assert_refused(result, server.url)
    assert "success" not in result.stdout and not (tmp_path / "out").exists()


def test_keys_go_only_where_they_were_meant_and_are_never_shown(serve, monkeypatch):
    sent = []

    def echo(body, handler):
        sent.append(str(handler.headers))
        return 401, json.dumps({"error": {"message": f"bad key {handler.headers['Authorization']}"}}).encode()

    url = serve(echo).url
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "EVOKE_API_KEY"):
        monkeypatch.setenv(name, f"secret-of-{name}")
        with pytest.raises(EvokeError) as raised:
            ServedPolicy(url, load_settings("smoke")).act([VIEW])
        assert "secret" not in str(raised.value) and raised.value.__cause__ is None
    assert ["secret" in headers for headers in sent] == [False, False, True] and "OPENAI" not in sent[-1]
    with pytest.raises(EvokeError) as raised:
        load_settings("smoke", {"annotator_url": url.replace("//", "//me:secret@")})
    assert "secret" not in str(raised.value)
    assert "annotator_url" not in load_settings("smoke", {"annotator_url": url}).model_dump()
