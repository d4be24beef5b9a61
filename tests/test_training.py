"""Preference data, collection and the trainers."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

from evoke import ranking_loss
from evoke.benchmark import assess
from evoke.envs.alfworld.example import HOT_APPLE, holding_apple, kitchen
from evoke.envs.alfworld.oracle import Oracle
from evoke.method.bootstrap import train_bootstrap
from evoke.method.collection import Collector, demonstration
from evoke.method.objective import Objective
from evoke.method.packs import pack_episode
from evoke.method.preferences import Group, LabelledEpisode, LabelledState, read_preferences, write_preferences
from evoke.method.ranking import train_ranking
from evoke.method.updates import Updates
from evoke.model.backbone import Backbone
from evoke.model.packing import Tree
from evoke.model.policy import Policy
from evoke.model.scoring import token_log_probabilities
from evoke.runtime.files import EvokeError
from evoke.settings import load_settings

SETTINGS = load_settings("smoke")
BACKBONE = Backbone(SETTINGS)
DEMONSTRATION = demonstration(Oracle(), kitchen())


def collect(**changes):
    settings = load_settings("smoke", changes)
    policy = Policy(BACKBONE.load(), BACKBONE.prompt)
    return next(Collector(policy, Oracle(), settings, "0").collect([kitchen()]))


def adapter_weights(folder):
    return torch.cat([weight.flatten() for weight in load_file(folder / "adapter/adapter_model.safetensors").values()])


@pytest.mark.parametrize(
    "sides", [([], ["a"]), ([" "], ["a"]), (["a"], [""]), (["a", "a"], ["b"]), (["a"], ["b", "b "]), (["a"], ["a"])]
)
def test_a_meaningless_group_is_refused_by_its_line(sides, tmp_path):
    line = DEMONSTRATION.model_dump()
    line["states"][0]["groups"][0] |= {"positives": sides[0], "competitors": sides[1]}
    (tmp_path / "data.jsonl").write_text(f"{DEMONSTRATION.model_dump_json()}\n{json.dumps(line)}\n")
    with pytest.raises(EvokeError, match=r"data\.jsonl, line 2"):
        read_preferences(tmp_path / "data.jsonl")


def test_preference_files_as_people_save_them(tmp_path):
    write_preferences(path := tmp_path / "data.jsonl", [DEMONSTRATION] * 2)
    text = path.read_text()
    path.write_text(text.replace("\n", "\n\n"), encoding="utf-8-sig", newline="\r\n")
    assert read_preferences(path) == [DEMONSTRATION] * 2
    for broken, message in {
        text[:-9]: "line 2: Invalid JSON",
        text.replace('"format":1', '"format":2'): "format 2",
    }.items():
        path.write_text(broken)
        with pytest.raises(EvokeError, match=message):
            read_preferences(path)


@pytest.mark.parametrize("competitors", ["policy", "heuristic"])
def test_groups_hold_what_the_annotator_said(competitors):
    labelled, episode = collect(competitors=competitors, illegal_competitors=False, states_per_episode=99)
    assert episode.won and any(not group.original for _, group in labelled.decisions())
    for state in labelled.states:
        labels = assess(Oracle(), episode.moments[state.step], HOT_APPLE)
        assert set(state.groups[0].positives) <= set(labels.positives)
        assert set() < set(state.groups[0].competitors) <= set(labels.competitors)


def test_the_papers_competitors_are_those_that_the_policy_favours():
    labelled, episode = collect(
        competitors="policy", max_competitors=4, illegal_competitors=False, states_per_episode=99
    )
    view, group = next(labelled.decisions())
    wrong = assess(Oracle(), episode.moments[0], HOT_APPLE).competitors
    (scores,) = Policy(BACKBONE.load(), BACKBONE.prompt).score([(view, wrong)])
    assert list(group.competitors[:3]) == sorted(scores, key=scores.get, reverse=True)[:3]


def test_the_teacher_steps_in_after_a_run_of_mistakes():
    labelled, episode = collect(rescue_after=2, policy_steps=50, illegal_competitors=True, states_per_episode=99)
    assert [turn.legal for turn in episode.now.history] == [False, False, True] * 6
    assert labelled.states[0].groups[0].competitors[0] == episode.actions[0]


def test_a_long_history_loses_no_group_and_no_token():
    moment = holding_apple().after(*["go to countertop 1", "go to countertop 2"] * 24)
    groups = [
        Group(goal=f"goal {n}", original=False, stage="", positives=["look"], competitors=["help"]) for n in range(99)
    ]
    states = [LabelledState.at(moment, groups)]
    episode = LabelledEpisode(task="long", opening=moment.opening, history=moment.history, states=states)
    packs = pack_episode(episode, BACKBONE.prompt, load_settings("smoke", {"pack_tokens": 1024}))
    asked = len(BACKBONE.prompt.encode(next(episode.decisions())[0]))
    assert asked > 1024 and 1 < len(packs) < 9 and sum(len(pack.groups) for pack in packs) == 99
    assert all(pack.tree.depths[own[0][0]] >= asked - 1 for pack in packs for own in pack.tree.completions)


def test_groups_with_no_competitor_are_dropped_and_counted(tmp_path):
    settings = load_settings("smoke", {"imitation_weight": 0})
    data = [DEMONSTRATION, collect(states_per_episode=99)[0]]
    facts = train_ranking(
        BACKBONE.with_new_adapter(0), BACKBONE.prompt, data, Updates(settings, 0, tmp_path, (1e-3, 0))
    )
    assert facts["dropped_groups"] == 6 and torch.tensor(facts["losses"]).isfinite().all()


def test_a_reloaded_adapter_starts_where_it_stopped_and_trains_on(tmp_path):
    questions = [(view, view.actions) for view, _ in DEMONSTRATION.decisions()]
    model = BACKBONE.with_new_adapter(0)
    facts = train_bootstrap(
        model, BACKBONE.prompt, [DEMONSTRATION] * 8, Updates(SETTINGS, 0, tmp_path / "first", (1e-3, 0))
    )
    assert facts["losses"][-1] < facts["losses"][0]
    reloaded = BACKBONE.with_adapter(tmp_path / "first/adapter")
    scores = Policy(model, BACKBONE.prompt).score(questions)
    assert Policy(reloaded, BACKBONE.prompt).score(questions) == scores
    merged = Policy(BACKBONE.merged(tmp_path / "first/adapter"), BACKBONE.prompt).score(questions)
    assert merged[0] == pytest.approx(scores[0], abs=1e-4)
    before = {name: weight.clone() for name, weight in reloaded.named_parameters()}
    train_ranking(reloaded, BACKBONE.prompt, [collect()[0]], Updates(SETTINGS, 0, tmp_path / "second", (1e-3, 1e-3)))
    assert all(torch.equal(weight, before[name]) != ("lora" in name) for name, weight in reloaded.named_parameters())


@pytest.mark.parametrize("changes", [{}, {"accumulation": 2, "activation_checkpointing": True}])
def test_training_resumes_from_its_checkpoint_to_the_same_weights(changes, tmp_path, monkeypatch):
    settings, data = load_settings("smoke", changes), [collect(policy_steps=steps)[0] for steps in range(6)]
    calls, real_loss = [], Objective.__call__

    def train(folder, die_at=None):
        def loss(*arguments, **options):
            calls.append(1)
            if len(calls) == die_at:
                raise KeyboardInterrupt
            return real_loss(*arguments, **options)

        calls.clear()
        monkeypatch.setattr(Objective, "__call__", loss)
        return train_ranking(
            BACKBONE.with_new_adapter(0), BACKBONE.prompt, data, Updates(settings, 0, folder, (1e-2, 0), 2)
        )

    whole, whole_calls = train(tmp_path / "whole"), len(calls)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "killed", die_at=6)
    (tmp_path / "killed/checkpoints/checkpoint-99").mkdir()  # one that was cut off
    damaged = shutil.copytree(
        tmp_path / "killed/checkpoints/checkpoint-2", tmp_path / "killed/checkpoints/checkpoint-98"
    )
    (damaged / "optimizer.pt").write_bytes((damaged / "optimizer.pt").read_bytes()[:999])
    assert train(tmp_path / "killed") == whole and len(calls) == whole_calls - 4
    assert torch.equal(adapter_weights(tmp_path / "whole"), adapter_weights(tmp_path / "killed"))


@pytest.mark.parametrize("score, tails", [("mean", True), ("fork", True), ("fork", False)])
@torch.no_grad()
def test_a_packs_loss_is_the_mean_of_its_groups_losses_worked_one_by_one(score, tails):
    settings, prompt, model = SETTINGS.changed({"score": score}), BACKBONE.prompt, BACKBONE.load()
    episode, losses = collect(pack_tokens=9999)[0], []
    for view, group in episode.decisions():
        totals, scores = [], []
        for action in (*group.positives, *group.competitors):
            (tree := Tree()).add(prompt.encode(view), [tokens := prompt.completion(action)])
            picked = token_log_probabilities(model, tree)
            shared = [any(prompt.completion(p)[:n] == tokens[:n] for p in group.positives) for n in range(len(tokens))]
            totals.append(picked.sum())
            scores.append(picked.mean() if score == "mean" else picked[shared].sum())
        count = len(group.positives)
        ranked = ranking_loss(scores[:count], scores[count:], settings.tau, settings.lam) if group.competitors else 0
        losses.append(ranked - torch.stack(totals[:count]).logsumexp(0))
    (pack,) = pack_episode(episode, prompt, settings.changed({"pack_tokens": 9999}), tails=tails)
    torch.testing.assert_close(
        Objective.of(settings)(model, pack)["loss"], torch.stack(losses).mean(), atol=1e-3, rtol=0
    )
