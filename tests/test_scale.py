"""The paper's profile on its architectures, and more than one process giving what one gives."""

import os
import signal
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
import torch
from conftest import tiny
from safetensors.torch import load_file

from evoke.envs.alfworld.example import kitchen
from evoke.envs.alfworld.oracle import Oracle
from evoke.method.budget import CollectionJob, collect_round
from evoke.method.collection import Collector
from evoke.method.ranking import train_ranking
from evoke.method.updates import Updates, train_adapter
from evoke.model.backbone import Backbone
from evoke.model.policy import Policy
from evoke.settings import load_settings
from evoke.studies.study import Study


@pytest.mark.parametrize("architecture", ["qwen2", "qwen3"])
def test_the_paper_profile_trains_on_its_architectures(architecture, tmp_path):
    folder = tiny(architecture, tmp_path / "model").settings.model
    small = {"model": folder, "annotator": "oracle", "weights": "tiny", "games": "generated", "house_size": 5}
    small |= {"generated_games": 2, "generated_test_games": 1, "round_games": 1, "policy_steps": 2}
    pipeline = Study("paper", small, tmp_path / "runs").pipeline(0)
    pipeline.runs.run(final := pipeline.adapters()[-1])
    assert pipeline.runs.record(final)["facts"]["groups"]
    rounds = [(stage.inputs["rates"][0], len(stage.parents) - 1) for stage in pipeline.adapters()[1:]]
    assert rounds == [(1e-5, 1), (5e-6, 2)]  # the second trains on the data of both


def test_two_processes_make_the_updates_of_one(tmp_path):
    one = Backbone(load_settings("smoke", {"accumulation": 4, "activation_checkpointing": True}))
    policy, weights, facts = Policy(one.load(), one.prompt), [], []
    # Five packs: the last update of each epoch is not full.
    data = [next(Collector(policy, Oracle(), one.settings, str(seed)).collect([kitchen()]))[0] for seed in range(5)]
    for backbone in (one, one.changed(devices=2)):
        folder = tmp_path / str(backbone.settings.devices)
        updates = Updates(backbone.settings, 0, folder, (1e-2, 0), epochs=2)
        facts.append(train_adapter(backbone, None, updates, partial(train_ranking, episodes=data)))
        weights.append(
            torch.cat([each.flatten() for each in load_file(folder / "adapter/adapter_model.safetensors").values()])
        )
    # Adam magnifies the rounding of a gradient near zero. One wrong pack would give a mean of 5e-4.
    apart = (weights[0] - weights[1]).abs()
    assert apart.mean() < 1e-7 and apart.max() < 2e-4
    assert facts[0]["updates"] == 4 and facts[0]["losses"] == pytest.approx(facts[1]["losses"], abs=1e-3)


def test_a_cluster_gives_the_data_of_one_process_though_a_worker_is_killed(tmp_path):
    pytest.importorskip("ray")

    @dataclass
    class Doomed(CollectionJob):
        def __call__(self, tasks):
            for each in CollectionJob.__call__(self, tasks):
                if not (marker := Path(self.replies, "killed")).exists():
                    marker.touch()
                    os.kill(os.getpid(), signal.SIGKILL)
                yield each

    study = Study("smoke", {}, tmp_path / "runs")
    parts, tasks = (study.benchmark.teacher, None, "0", tmp_path), study.benchmark.tasks("train")[:5]
    assert collect_round(Doomed(study.backbone.changed(workers=2), *parts), tasks) == collect_round(
        CollectionJob(study.backbone, *parts), tasks
    )
    assert (tmp_path / "killed").exists()


def test_workers_share_one_annotator(tmp_path):
    pytest.importorskip("ray")

    @dataclass
    class Watched(CollectionJob):
        def __call__(self, tasks):
            yield from CollectionJob.__call__(self, tasks)
            assert "_parts" not in vars(self._collector.annotator.chat.source), "this worker loaded the annotator"

    changes = {"annotator": "model", "other_goals": 0, "train_other_steps": False, "states_per_episode": 1}
    study = Study("smoke", changes | {"house_size": 5, "continuation_steps": 0, "workers": 2}, tmp_path / "runs")
    job = Watched(study.backbone, study.benchmark.teacher, None, "0", tmp_path / "replies")
    _, facts = collect_round(job, study.benchmark.tasks("train")[:2])
    assert facts["replies"] == len(list(tmp_path.glob("replies/*/*.json"))) >= 2
