import pytest

from evoke.runtime.files import EvokeError, bundled
from evoke.settings import load_settings


@pytest.mark.parametrize(
    "name, value",
    [
        ("tau", "0"),
        ("tau", "nan"),
        ("rounds", "0"),
        ("rounds", "1.5"),
        ("round_rate", "-1"),
        ("seeds", ""),
        ("seeds", "a"),
        ("prompt_format", "short"),
        ("aggregate", "maybe"),
        ("model", ""),
        ("hold_out_every", "1"),
        ("max_steps", "1000000"),
        ("roundz", "2"),
        ("late_changes", "tau=1"),
        ("late_changes", "annotator=model"),
        ("late_changes", "policy_steps=2 policy_steps=3"),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(EvokeError, match=name):
        load_settings("laptop", {name: value})


def test_values_as_people_type_them():
    typed = load_settings("Laptop", {"Prompt_Format": "PAPER", "aggregate": "Yes", "seeds": "2 1, 2"})
    assert (typed.prompt_format, typed.aggregate, typed.seeds) == ("paper", True, (1, 2))


def test_late_changes_as_people_type_them():
    typed, clean = (
        load_settings("smoke", {"late_changes": text})
        for text in ("Skip_Won = Yes, policy_steps=7", "policy_steps=7 skip_won=true")
    )
    assert typed.in_round(3) == clean.in_round(3)
    assert [(each.policy_steps, each.skip_won) for each in map(typed.in_round, (2, 3))] == [(2, False), (7, True)]


@pytest.mark.parametrize("change", ["policy_steps=many", "policy_steps", "policy_steps=0"])
def test_a_bad_late_value_is_refused_before_the_run(change):
    with pytest.raises(EvokeError, match=r"late_changes.*policy_steps"):
        load_settings("paper", {"late_changes": change})


def test_the_file_as_windows_saves_it(tmp_path):
    text = bundled("settings.ini").read_text().replace("[laptop]", "[Laptop]").replace("\nrounds =", "\n\nROUNDS =")
    (tmp_path / "settings.ini").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_settings("smoke", path=tmp_path / "settings.ini") == load_settings("smoke")


def test_the_paper_profile_holds_the_papers_values():
    paper = load_settings("paper")
    assert (paper.tau, paper.lam, paper.accumulation, paper.imitation_weight) == (1, 0.25, 8, 0)
    assert (paper.bootstrap_games, paper.bootstrap_rate, paper.lora_rank, paper.lora_alpha) == (2700, 2e-4, 16, 16)


@pytest.mark.parametrize("small", ["laptop", "pocket", "demo"])
def test_every_departure_from_the_paper_is_documented(small):
    paper, ours = (load_settings(profile).model_dump() for profile in ("paper", small))
    page = bundled("docs/settings.md").read_text()
    assert not [name for name in paper if paper[name] != ours[name] and f"`{name}`" not in page]
