"""Packed scores, gradients and greedy actions against the plain ones.

Tolerances in float32: 1e-3 on a log-probability, 0.1% on the gradient, and identical actions.
In bfloat16, where the plain way itself moves with the batch: 0.5 and a cosine of 0.98.
"""

import pytest
import torch
from conftest import tiny
from hypothesis import given
from hypothesis import strategies as st

from evoke.envs.alfworld.example import COOL_APPLE, HOT_APPLE, holding_apple, kitchen
from evoke.method.rollouts import play
from evoke.model.backbone import Backbone, make_plain
from evoke.model.packing import Tree, TreeLayout, packed_scores, spans, visibility
from evoke.model.policy import Memory, Policy
from evoke.model.prompt import View
from evoke.model.scoring import log_probabilities
from evoke.runtime.files import EvokeError
from evoke.settings import load_settings

MOMENTS = [holding_apple().after(*["look", "go to fridge 1", "fly", "help"][:steps]) for steps in range(5)]
VIEWS = [View.of(moment, goal.text) for moment in MOMENTS for goal in (HOT_APPLE, COOL_APPLE)]


def both_ways(backbone, views):
    """[(log-probabilities, gradient)] for the packed way and the plain way."""
    model, prompt, tree = backbone.with_new_adapter(0), backbone.prompt, Tree()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    for weight in weights:
        torch.nn.init.normal_(weight, std=0.02)  # a new adapter is zero, and would hide faults
    rows = [(prompt.encode(view), [prompt.completion(action) for action in view.actions[::5]]) for view in views]
    for row in rows:
        tree.add(*row)

    def with_gradient(totals):
        gradient = torch.autograd.grad(totals @ torch.linspace(-1, 2, len(totals)), weights)
        return totals.detach(), torch.cat([part.flatten() for part in gradient])

    packed = with_gradient(log_probabilities(model, tree))
    make_plain(model)
    return packed, with_gradient(log_probabilities(model, tree))


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
@pytest.mark.parametrize("layout", [("compact", "none"), ("compact", "local"), ("paper", "all")])
def test_packed_scores_and_gradients(architecture, layout, tmp_path):
    backbone = tiny(architecture, tmp_path, {"prompt_format": layout[0], "action_list": layout[1], "lora_alpha": 8})
    (scores, gradient), (plain_scores, plain_gradient) = both_ways(backbone, VIEWS)
    torch.testing.assert_close(scores, plain_scores, atol=1e-3, rtol=0)
    assert (gradient - plain_gradient).norm() < 1e-3 * plain_gradient.norm()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_real_model(precision):
    if precision == "bfloat16" and Backbone(load_settings("laptop")).precision != precision:
        pytest.skip("this machine has no bfloat16 instructions")
    backbone = Backbone(load_settings("laptop", {"precision": precision, "device": "cpu"}))
    (scores, gradient), (plain_scores, plain_gradient) = both_ways(backbone, [VIEWS[0], VIEWS[3]])
    tolerance, cosine = (1e-3, 0.9999) if precision == "float32" else (0.5, 0.98)
    torch.testing.assert_close(scores, plain_scores, atol=tolerance, rtol=0)
    assert torch.cosine_similarity(gradient, plain_gradient, dim=0) > cosine


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
@pytest.mark.parametrize("prompt_format", ["compact", "paper"])
def test_greedy_actions_with_a_memory(architecture, prompt_format, tmp_path):
    backbone = tiny(architecture, tmp_path, {"prompt_format": prompt_format, "action_list": "all"})
    policy, memories = Policy(backbone.load(), backbone.prompt), [Memory(), Memory()]
    actions = [action for first in range(0, 10, 2) for action in policy.act(VIEWS[first : first + 2], memories)]
    make_plain(policy.model)
    assert actions == policy.generate(VIEWS, batch=3) and len(set(actions)) > 1


def test_guesses_never_change_what_is_written():
    backbone = Backbone(load_settings("laptop", {"precision": "float32", "device": "cpu"}))
    policy = Policy(backbone.load(), backbone.prompt)
    (own,) = policy.act(VIEWS[:1])
    half_right = " ".join(own.split()[:2]) + " fridge"
    views = [VIEWS[0]._replace(actions=[guess, "go to countertop 1 and on"]) for guess in (own, half_right)]
    actions = policy.act(views)
    make_plain(policy.model)
    assert actions == policy.generate(views, batch=1)


def test_episodes_do_not_depend_on_the_batch_size():
    backbone = Backbone(load_settings("smoke"))
    policy = Policy(backbone.load(), backbone.prompt)
    tasks = [type(kitchen())(str(n), "", kitchen().env, goal) for n, goal in enumerate([HOT_APPLE, COOL_APPLE] * 2)]
    played = [{e.task.name: e.actions for e in play(policy, tasks, 3, batch)} for batch in (1, 3, 512)]
    assert played[0] == played[1] == played[2] and len(played[0]) == 4


def test_a_policy_is_not_run_on_the_other_grammar():
    backbone = Backbone(load_settings("smoke"))
    with pytest.raises(EvokeError, match=r"'move' grammar.*'put'"):
        next(play(Policy(backbone.load(), backbone.prompt, grammar="put"), [kitchen()], 3, 1))


def test_attention_that_would_ignore_the_mask_is_refused():
    tree = Tree()
    tree.add([1, 2], [[3], [4]])
    with pytest.raises(EvokeError, match="ignore the packing mask"):
        packed_scores(make_plain(Backbone(load_settings("smoke")).load()), tree)


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=8), min_size=1, max_size=8), st.integers(1, 6))
def test_a_token_sees_exactly_its_ancestors(rows, block):
    tree = Tree()
    for row in rows:
        tree.add(row, [[0]])
    for start in range(0, len(tree.tokens), block):
        keys, visible = visibility(spans(tree.parents), start, min(start + block, len(tree.tokens)))
        for node, sees in enumerate(visible, start):
            ancestors = [node]
            while tree.parents[ancestors[-1]] >= 0:
                ancestors.append(tree.parents[ancestors[-1]])
            assert [key for key, seen in zip(keys, sees, strict=True) if seen] == ancestors[::-1]


def test_ten_times_the_goals_take_no_more_than_ten_times_the_mask():
    def mask_size(goals):
        tree = Tree()
        for goal in range(goals):
            tree.add([*range(300), *[1000 + goal] * 15], [[action] * 6 for action in range(5)])
        return sum(mask.numel() for mask in TreeLayout(tree, torch.device("cpu")).masks)

    assert mask_size(300) <= 10 * mask_size(30)
