"""`RankingTrainer` as a researcher uses it, and the bootstrap against TRL as it comes."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, TrainerCallback
from trl import SFTConfig, SFTTrainer

from evoke import RankingConfig, RankingTrainer
from evoke.envs.alfworld.example import kitchen
from evoke.envs.alfworld.oracle import Oracle
from evoke.method.bootstrap import supervised_rows, train_bootstrap
from evoke.method.collection import demonstration
from evoke.method.packs import pack_episode
from evoke.method.updates import Updates
from evoke.model.backbone import Backbone, make_plain
from evoke.model.shipped import locate
from evoke.runtime.files import bundled
from evoke.settings import load_settings

TOKENIZER = AutoTokenizer.from_pretrained(locate("pocket"))


def row(thing, state):
    right, wrong = ("microwave", "fridge") if state == "hot" else ("fridge", "microwave")
    seen = f"Observation: You pick up the {thing} 1 from the shelf 1.\nGoal: put a {state} {thing} in shelf."
    sides = {"positives": [f"go to {right} 1"], "competitors": [f"go to {wrong} 1", "look"]}
    return {"prompt": [{"role": "user", "content": seen}], **sides}


ROWS = [row(thing, state) for thing in ("apple", "egg", "mug", "tomato") for state in ("hot", "cool")]


def trainer(folder, rows=ROWS, model="pocket", peft_config=None, eval_dataset=None, callbacks=None, **config):
    usual = {"max_steps": 4, "per_device_train_batch_size": 4, "logging_steps": 1, "learning_rate": 1e-3}
    config = RankingConfig(str(folder), disable_tqdm=True, use_cpu=True, **usual | config)
    options = {"processing_class": TOKENIZER, "peft_config": peft_config, "callbacks": callbacks}
    return RankingTrainer(model, config, Dataset.from_list(rows), eval_dataset, **options)


def weights(model):
    return torch.cat([weight.detach().flatten() for weight in model.parameters() if weight.requires_grad])


def losses(own):
    return [log["loss"] for log in own.state.log_history if "loss" in log]


def test_it_learns_the_flip_logs_its_figures_and_leaves_a_plain_model(tmp_path):
    class Writes(TrainerCallback):
        def on_step_end(self, args, state, control, model, **kwargs):
            written.append(model.generate(torch.tensor([[0, 5]]), max_new_tokens=1))

    held_out, written = Dataset.from_list([row("potato", "hot"), row("potato", "cool")]), []
    options = {"max_steps": 40, "learning_rate": 1e-2, "eval_strategy": "steps", "eval_steps": 40, "logging_steps": 20}
    own = trainer(tmp_path, ROWS, "pocket", LoraConfig(target_modules="all-linear"), held_out, [Writes()], **options)
    own.train()
    first, last, evaluated, _ = own.state.log_history
    assert last["loss"] < first["loss"] and last["margin"] > first["margin"] and evaluated["eval_accuracy"] == 1
    assert last["loss"] == pytest.approx(last["set_loss"] + 0.25 * last["pair_loss"], abs=1e-3)
    assert "imitation_loss" in last and len(written) == 40 and own.packs
    assert own.model.config._attn_implementation == "sdpa"


@pytest.mark.parametrize("changes", [{}, {"score": "fork", "activation_checkpointing": True, "imitation_weight": 1}])
def test_packing_changes_no_update(tmp_path, changes):
    packed, plain = (trainer(tmp_path, optim="sgd", **changes) for _ in range(2))
    plain.packs = False
    packed.train(), plain.train()
    assert losses(packed) == pytest.approx(losses(plain), abs=1e-3)
    torch.testing.assert_close(weights(packed.model), weights(plain.model), atol=1e-5, rtol=0)


def test_accumulation_is_a_larger_batch_and_evaluation_a_mean_over_rows(tmp_path):
    whole, halves = trainer(tmp_path), trainer(tmp_path, per_device_train_batch_size=2, gradient_accumulation_steps=2)
    rows, halves.args.per_device_eval_batch_size = Dataset.from_list(ROWS), 3
    assert whole.evaluate(rows)["eval_loss"] == pytest.approx(halves.evaluate(rows)["eval_loss"], abs=1e-4)
    whole.train(), halves.train()
    assert losses(whole) == pytest.approx(losses(halves), abs=1e-3)


def test_it_resumes_to_the_same_weights(tmp_path):
    whole, resumed = (trainer(tmp_path, peft_config=LoraConfig(), save_steps=3, max_steps=5) for _ in range(2))
    whole.train()
    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-3"))
    assert torch.equal(weights(whole.model), weights(resumed.model))


def test_a_model_that_cannot_be_packed_trains_on_plain_strings(tmp_path):
    config = AutoConfig.for_model("bloom", vocab_size=len(TOKENIZER), hidden_size=32, n_layer=1, n_head=2)
    rows = [{"prompt": "Goal: put a hot egg in", "positives": [" microwave"], "competitors": [" fridge"]}] * 4
    own = trainer(tmp_path, rows, AutoModelForCausalLM.from_config(config), learning_rate=1e-2)
    own.train()
    assert not own.packs and losses(own)[-1] < losses(own)[0]


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"positives": []}, "positives"),
        ({"competitors": []}, "no competitor"),
        ({"competitors": [" "]}, "competitors"),
        ({"positives": ["look "]}, "both a positive and a competitor"),
        ({"prompt": []}, "prompt"),
        ({"prompt": [{"role": "assistant", "content": "look"}]}, "ends with a reply"),
        ({"prompt": [{"role": "user", "content": " egg" * 9000}]}, "past the context"),
    ],
)
def test_a_bad_row_is_named_before_any_training(tmp_path, change, cause):
    with pytest.raises(ValueError, match=f"train_dataset, row 1: .*{cause}"):
        trainer(tmp_path, [ROWS[0], ROWS[1] | change])


@pytest.mark.parametrize("change", [{"tau": 0}, {"lam": float("nan")}, {"score": "sum"}])
def test_a_bad_loss_setting_is_named(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        RankingConfig(**change)


def test_the_readmes_script_trains_and_draws_its_curve(tmp_path):
    (script,) = re.findall(r"```python\n(.*?)```", bundled("README.md").read_text(), re.DOTALL)
    assert len([line for line in script.splitlines() if line]) <= 10
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0
    assert (tmp_path / "curve.png").stat().st_size > 5000


SCRIPT = """
import json, pathlib, test_trainer
own = test_trainer.trainer("out", per_device_train_batch_size=2)
own.train()
if own.is_world_process_zero():
    pathlib.Path("logs.json").write_text(json.dumps([own.args.world_size, own.state.log_history[:4]]))
"""


def test_two_launched_processes_log_what_one_does(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path]),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    assert subprocess.run([*launch, "script.py"], cwd=tmp_path, env=env, timeout=300).returncode == 0
    (alone := trainer(tmp_path)).train()
    processes, logs = json.loads((tmp_path / "logs.json").read_text())
    assert processes == 2
    for theirs, ours in zip(logs, alone.state.log_history, strict=False):
        assert theirs == pytest.approx(ours, rel=1e-2, abs=1e-3)


def test_the_bootstrap_makes_the_updates_of_trl_as_it_comes(tmp_path):
    backbone = Backbone(load_settings("pocket", {"precision": "float32", "warmup_updates": 0, "accumulation": 2}))
    shown = [demonstration(Oracle(), kitchen())] * 2
    ours, theirs = backbone.with_new_adapter(0), make_plain(backbone.with_new_adapter(0))
    facts = train_bootstrap(ours, backbone.prompt, shown, Updates(backbone.settings, 0, tmp_path, (1e-3, 1e-3), 3))
    rows = supervised_rows([pack for each in shown for pack in pack_episode(each, backbone.prompt, backbone.settings)])
    options = {"learning_rate": 1e-3, "lr_scheduler_type": "constant", "adam_beta2": 0.98, "logging_steps": 1}
    config = SFTConfig(str(tmp_path), per_device_train_batch_size=12, max_steps=3, bf16=False, use_cpu=True, **options)
    (stock := SFTTrainer(theirs, config, train_dataset=rows, processing_class=TOKENIZER)).train()
    assert len(rows) == 12 and facts["losses"] == pytest.approx(losses(stock), abs=1e-3)
    assert (weights(ours) - weights(theirs)).abs().mean() < 1e-6
