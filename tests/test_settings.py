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
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(EvokeError, match=name):
        load_settings("laptop", {name: value})


def test_values_as_people_type_them():
    typed = load_settings("Laptop", {"Prompt_Format": "PAPER", "aggregate": "Yes", "seeds": "2 1, 2"})
    assert (typed.prompt_format, typed.aggregate, typed.seeds) == ("paper", True, (1, 2))


def test_the_file_as_windows_saves_it(tmp_path):
    text = bundled("settings.ini").read_text().replace("[laptop]", "[Laptop]").replace("\nrounds =", "\n\nROUNDS =")
    (tmp_path / "settings.ini").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_settings("smoke", path=tmp_path / "settings.ini") == load_settings("smoke")


def test_a_profile_that_inherits_nothing_is_told_to(tmp_path):
    (tmp_path / "mine.ini").write_text("[mine]\nrounds = 3\n")
    with pytest.raises(EvokeError, match="inherits = "):
        load_settings(str(tmp_path / "mine.ini"))


def test_the_paper_profile_holds_the_papers_values():
    paper = load_settings("paper")
    assert (paper.tau, paper.lam, paper.accumulation, paper.imitation_weight) == (1, 0.25, 8, 0)
    assert (paper.bootstrap_games, paper.bootstrap_rate, paper.lora_rank, paper.lora_alpha) == (2700, 2e-4, 16, 16)


@pytest.mark.parametrize("small", ["laptop", "pocket", "budget", "demo"])
def test_every_departure_from_the_paper_is_documented(small):
    paper, ours = (load_settings(profile).model_dump() for profile in ("paper", small))
    page = bundled("docs/settings.md").read_text()
    assert not [name for name in paper if paper[name] != ours[name] and f"`{name}`" not in page]
