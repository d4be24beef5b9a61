"""Tiny random models of other families: packed where that is exact, and plain elsewhere."""

import pytest
import torch
from conftest import tokenizer_with
from transformers import AutoConfig, AutoModelForCausalLM

from evoke.envs.alfworld.example import COOL_APPLE, HOT_APPLE, holding_apple
from evoke.model.attention import follows_layouts
from evoke.model.backbone import Backbone, make_plain
from evoke.model.encoder import Encoder, messages
from evoke.model.packing import Tree
from evoke.model.policy import Memory, Policy
from evoke.model.prompt import View
from evoke.model.scoring import log_probabilities
from evoke.pocket.vocabulary import build_tokenizer
from evoke.runtime.files import EvokeError
from evoke.settings import load_settings
from evoke.studies.study import Study

SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
SMALL |= {"num_key_value_heads": 2, "initializer_range": 0.2, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
# Each window is longer than the check at load, and shorter than the prompts here.
MIXED = {"sliding_window": 30, "layer_types": ["sliding_attention", "full_attention"], "head_dim": 8}
PACKED = {
    "mistral": {"sliding_window": 30},
    "gemma": {"head_dim": 8},
    "gemma2": MIXED | {"attn_logit_softcapping": 0.5},
    "gemma3_text": MIXED,
    "phi3": {"sliding_window": 30},
    "smollm3": {"no_rope_layer_interval": 2},
    "olmo2": {},
    "gpt2": {"num_key_value_heads": 4},
}
PLAIN = {"bloom": {}, "lfm2": {"layer_types": ["conv", "full_attention"]}}
VIEWS = [View.of(holding_apple().after(*["look"] * n), goal.text) for n in (0, 9) for goal in (HOT_APPLE, COOL_APPLE)]


def saved(kind, folder, **settings):
    (tokenizer := build_tokenizer()).save_pretrained(folder)
    config = AutoConfig.for_model(kind, vocab_size=len(tokenizer), **SMALL | (PACKED | PLAIN)[kind])
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return Backbone(load_settings("pocket", {"model": str(folder), "precision": "float32"} | settings))


@pytest.mark.parametrize("kind", PACKED)
def test_packed_scores_gradients_and_actions_are_the_plain_ones(kind, tmp_path):
    backbone, tree, results = saved(kind, tmp_path), Tree(), []
    model, prompt = backbone.with_new_adapter(0), backbone.prompt
    for view in VIEWS:
        tree.add(prompt.encode(view), [prompt.completion(action) for action in view.actions[::4]])
    assert follows_layouts(model) and follows_layouts(backbone.changed(precision="bfloat16").load())
    for _ in range(2):
        totals, memory = log_probabilities(model, tree), Memory()
        gradients = torch.autograd.grad(totals.sum(), [weight for weight in model.parameters() if weight.requires_grad])
        actions = [Policy(model, prompt).act([view], [memory]) for view in VIEWS]
        results.append((totals, torch.cat([each.flatten() for each in gradients]), actions))
        make_plain(model)
    (totals, gradient, actions), (plain_totals, plain_gradient, plain_actions) = results
    torch.testing.assert_close(totals, plain_totals, atol=1e-3, rtol=0)
    assert (gradient - plain_gradient).norm() < 1e-3 * plain_gradient.norm() and actions == plain_actions


@pytest.mark.parametrize("kind", PLAIN)
def test_any_other_model_goes_through_the_method_by_the_plain_way(kind, tmp_path):
    assert not follows_layouts(saved(kind, tmp_path / "model").load())
    changes = {"model": str(tmp_path / "model"), "weights": "pretrained", "rounds": 1, "competitors": "policy"}
    pipeline = Study("smoke", changes | {"round_games": 1}, tmp_path / "runs").pipeline(0)
    pipeline.runs.run(final := pipeline.adapters()[-1])
    assert pipeline.runs.record(final)["facts"]["groups"]


def test_lora_reaches_every_layer_or_those_that_are_named(tmp_path):
    def adapted(**settings):
        model = saved("phi3", tmp_path, **settings).with_new_adapter(0)
        return {name.split(".")[-4] for name, weight in model.named_parameters() if weight.requires_grad}

    assert adapted() == {"qkv_proj", "o_proj", "gate_up_proj", "down_proj"}
    assert adapted(lora_targets="qkv_proj, o_proj") == {"qkv_proj", "o_proj"}
    with pytest.raises(EvokeError, match=r"lora_targets 'q_proj'"):
        adapted(lora_targets="q_proj o_proj")


ENDS = {"mistral": "<|im_end|>", "mistral_nemo": "<|im_end|>", "gemma": "<end_of_turn>", "gemma3": "<end_of_turn>"}
ENDS |= {"phi3": "<|end|>", "smollm3": "<|im_end|>", "llama3": "<|eot_id|>"}


@pytest.mark.parametrize("template", ENDS)
def test_a_row_is_what_each_familys_template_writes(template):
    tokenizer = tokenizer_with(template)
    tokenizer.add_tokens([ENDS[template]], special_tokens=True)
    encoder, asked = Encoder(tokenizer), messages("", "Goal: put a hot apple in fridge.")
    row = [*encoder.chat(asked), *encoder.reply("go to fridge 1")]
    chat = [*asked, {"role": "assistant", "content": "go to fridge 1"}]
    dated = tokenizer.chat_template.replace('strftime_now("%d %B %Y")', '"01 January 2026"')
    options = {"enable_thinking": False, "return_dict": False, "chat_template": dated}
    assert tokenizer.apply_chat_template(chat, **options)[: len(row)] == row
    assert tokenizer.decode(encoder.end) == ENDS[template]


def test_a_template_with_no_system_role_names_the_setting():
    with pytest.raises(EvokeError, match="system_message"):
        Encoder(tokenizer_with("gemma")).chat(messages("Be brief.", "Hello"))


def test_a_template_that_writes_the_date_writes_the_same_one_every_day():
    encoder = Encoder(tokenizer := tokenizer_with("smollm3"))
    assert "01 January 2026" in tokenizer.decode(encoder.chat(messages("", "Goal: look.")))
