"""A stage's name covers all that its result depends on."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass

from evoke.method.selection import Selection
from evoke.runtime.code import code_digest
from evoke.runtime.files import bundled
from evoke.studies.study import Study

NAMES = """
import json, sys
from evoke.runtime import code
from evoke.runtime.stages import in_order
from evoke.studies.study import Study

def names(overrides):
    for cached in (code._definitions, code._reached):  # as in a new process
        cached.cache_clear()
    return {stage.title: stage.name for stage in in_order(Study("smoke", overrides, "runs").pipeline(0).adapters())}

for overrides, path, old, new in json.loads(sys.argv[1]):
    before, source = names(overrides), open(path).read()
    assert old in source
    open(path, "w").write(source.replace(old, new))
    print("stale", json.dumps([title for title, name in names(overrides).items() if before[title] != name][:1]))
"""
WORLD = """
from evoke.own.checkout import Checkout
from . import prices

class Shop(Checkout):
    def local_actions(self, state):
        return self.actions(state)[: prices.MOST]
"""


def test_an_edit_reruns_from_the_first_stage_that_uses_it(tmp_path):
    shutil.copytree(bundled("evoke"), tmp_path / "evoke", ignore=shutil.ignore_patterns("weights"))
    shutil.copy(bundled("settings.ini"), tmp_path)
    (tmp_path / "shop").mkdir()
    for name, source in {"__init__": "", "world": WORLD, "prices": "MOST = 9  # items"}.items():
        (tmp_path / f"shop/{name}.py").write_text(source)
    own, loss = {"benchmark": "shop.world:Shop"}, "evoke/method/loss.py"
    edits = [
        ({}, loss, "The loss of one group", "Another docstring", None),
        ({}, loss, "+ lam * pair_loss", "+ 2 * lam * pair_loss", "round 1: train"),
        ({}, "evoke/method/competitors.py", "len(word) > 2", "len(word) > 3", "round 1: collect"),
        ({}, "evoke/envs/alfworld/engine.py", "Nothing happens.", "No.", "bootstrap"),
        ({}, "evoke/model/prompt.py", "Goal: {view.goal}", "Aim: {view.goal}", "bootstrap"),
        ({}, "evoke/results/pictures.py", "8.5", "9", None),
        (own, "shop/prices.py", "# items", "# things", None),
        (own, "shop/prices.py", "9", "8", "bootstrap"),
    ]
    command = [sys.executable, "-c", NAMES, json.dumps([edit[:4] for edit in edits])]
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    found = [json.loads(line[6:]) for line in result.stdout.splitlines() if line.startswith("stale")]
    assert found == [[edit[4]] if edit[4] else [] for edit in edits], result.stderr


def test_a_selection_of_ones_own_has_stages_of_its_own(tmp_path):
    @dataclass(frozen=True)
    class First(Selection):
        def __call__(self, episodes, seed):
            return episodes[:1]

    @dataclass(frozen=True)
    class Last(Selection):
        def __call__(self, episodes, seed):
            return episodes[-1:]

    pipeline = Study("smoke", {}, tmp_path).pipeline(0)
    assert len({pipeline.adapters(kind())[-1].name for kind in (Selection, First, Last)}) == 3


def test_another_server_is_asked_again_and_its_address_is_kept_nowhere(tmp_path):
    for setting, more in {"annotator_url": {"annotator": "model"}, "retriever_url": {"benchmark": "search"}}.items():
        finals = [
            Study("smoke", {setting: f"http://127.0.0.1:{port}"} | more, tmp_path).pipeline(0).adapters()[-1]
            for port in (8001, 8002)
        ]
        assert finals[0].name != finals[1].name
        assert not any("127.0.0.1" in str(stage.inputs) for stage in finals[0].parents)


def test_a_library_outside_this_environment_is_not_taken_for_the_users_code(tmp_path, monkeypatch):
    """As after `pip install --user`. To follow its imports would load modules that are meant for other systems."""
    library = tmp_path / "site-packages/elsewhere"
    library.mkdir(parents=True)
    (library / "__init__.py").write_text("def work():\n    from .windows import console\n")
    (library / "windows.py").write_text("raise AssertionError('not on this system')")
    monkeypatch.syspath_prepend(library.parent)

    def build():
        import elsewhere

        elsewhere.work()

    assert code_digest(build)
