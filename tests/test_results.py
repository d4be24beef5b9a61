"""The run folder, the statistics and the committed records."""

import re
import shutil
import subprocess

import pandas as pd
import pytest

from evoke.environment import Moment
from evoke.envs.alfworld.engine import House
from evoke.results.records import read_records, recorded_experiments
from evoke.results.statistics import summarise
from evoke.runtime.files import EvokeError, bundled, write_json
from evoke.runtime.stages import RunFolder, Stage
from evoke.studies.catalogue import redraw

LAPTOP, POCKET, SHORT = FOLDERS = [bundled(f"figures/{name}") for name in ("laptop", "pocket", "short")]
COMMITTED = pytest.mark.parametrize("stored", FOLDERS, ids=lambda folder: folder.name)


def committed_episodes(folder):
    return pd.DataFrame(row for name in recorded_experiments(folder) for row in read_records(folder, name).episodes)


def episodes(wins, **labels):
    same = {"experiment": "main", "benchmark": "b", "split": "unseen", "backbone": "m", "protocol": "p", "seed": 0}
    return [same | {"method": "EVOKE", "task": n, "task_type": "put", "won": n < wins} | labels for n in range(10)]


def micro(rows):
    return summarise(pd.DataFrame(rows)).query("metric == 'success_micro'").value.tolist()


def test_seeds_are_averaged_and_unlike_rows_are_not():
    assert micro(episodes(2) + episodes(6, seed=1)) == [40]
    for unlike in ("protocol", "split", "backbone"):
        assert micro(episodes(2) + episodes(6, **{unlike: "z"})) == [20, 60]


def test_each_of_several_seeds_has_its_own_row():
    assert summarise(pd.DataFrame(episodes(2))).metric.tolist() == ["success_micro"]
    rows = summarise(pd.DataFrame(episodes(2) + episodes(6, seed=7))).set_index("metric")
    assert rows.value.to_dict() == {"success_micro": 40, "seed_0_success": 20, "seed_7_success": 60}


@pytest.mark.parametrize("seeds", [1, 3])
def test_more_goals_about_the_same_products_do_not_narrow_an_interval(seeds):
    def success(goals):
        same = {"experiment": "main", "benchmark": "webshop", "split": "test", "backbone": "", "protocol": ""}
        rows = pd.DataFrame(
            same | {"method": "EVOKE", "task_type": "shopping", "seed": seed, "task": f"B{product}/{goal}"}
            for seed in range(seeds)
            for product in range(20)
            for goal in range(goals)
        )
        won = rows.task.str.match("B[0-7]/")
        return summarise(rows.assign(won=won, score=won)).set_index("metric").loc["success_micro"]

    one, many = success(1), success(10)
    assert (one.value, one.n, many.n) == (40, 20, 200) and one.ci_low < 25
    assert many[["value", "ci_low", "ci_high"]].tolist() == one[["value", "ci_low", "ci_high"]].tolist()


def test_a_missing_or_repeated_game_is_an_error():
    for rows in (episodes(2) + episodes(6, seed=1)[1:], episodes(2) + episodes(2)[:1]):
        with pytest.raises(EvokeError, match="each game once"):
            micro(rows)


def test_a_run_folder_of_another_format_is_refused(tmp_path):
    write_json(tmp_path / "format.json", {"format": 99})
    with pytest.raises(EvokeError, match="format 99"):
        RunFolder(tmp_path)


def test_a_finished_stage_that_was_cut_is_named(tmp_path):
    runs, stage = (
        RunFolder(tmp_path),
        Stage("note", "", {}, lambda folder: {"size": (folder / "data").write_text("abc")}),
    )
    runs.run(stage)
    (runs.path(stage) / "data").write_text("a")
    with pytest.raises(EvokeError, match="data is missing or was changed"):
        runs.run(stage)


@COMMITTED
def test_the_committed_tables_are_what_the_committed_records_give(stored, tmp_path):
    redraw(folder := shutil.copytree(stored, tmp_path / stored.name, ignore=shutil.ignore_patterns("*.csv", "*.tex")))
    for tables in ("*.csv", "*.tex"):
        assert {p.name: p.read_text() for p in folder.glob(tables)} == {
            p.name: p.read_text() for p in stored.glob(tables)
        }


@COMMITTED
def test_the_latex_tables_compile_and_fit_a_page(stored, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex on the PATH")
    tables = "".join(f"{path.read_text()}\\clearpage\n" for path in sorted(stored.glob("*.tex")))
    paper = "\\documentclass{article}\\usepackage{booktabs,graphicx}\\begin{document}\n" + tables + "\\end{document}"
    (tmp_path / "paper.tex").write_text(paper)
    result = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "paper"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0 and not re.search("Overfull|too large|multiply defined", result.stdout), result.stdout


def test_the_elicitation_table_tells_its_conditions_apart_without_the_protocol():
    table = pd.read_csv(SHORT / "elicitation.csv")
    assert table.condition.unique().tolist() == ["unchanged", "nonsense words", "random weights"]
    assert not table.duplicated(["condition", "method", "metric"]).any()
    assert "nonsense words" in (SHORT / "elicitation.tex").read_text()


@COMMITTED
def test_the_committed_episodes_replay(stored, official_games):
    records = committed_episodes(stored).query("benchmark == 'alfworld'")
    assert records.query("split == 'unseen'").groupby("method").task.nunique().eq(134).all()
    assert records.query("experiment == 'main' and method == 'EVOKE' and won").replayed.all()
    for episode in records[~records[["task"]].assign(plan=records.actions.map(tuple)).duplicated()].itertuples():
        game = official_games[episode.task]
        assert Moment.first(House(game)).after(*episode.actions).meets(game.goal) == episode.won
        assert episode.won or len(episode.actions) == 50


def test_why_round_one_collapses(official_games):
    """The table of docs/results.md."""

    def first_chance(episode):
        game = official_games[episode.task]
        moment = Moment.first(House(game))
        for action in episode.actions:
            if takes := [each for each in moment.actions if each.startswith(f"take {game.goal.thing} ")]:
                return action in takes
            moment = moment.after(action)

    records = pd.DataFrame(read_records(POCKET, "main").episodes).query("split == 'unseen'")
    for method in ("Bootstrap", "Round 1", "Round 2", "EVOKE"):
        chances = pd.Series(
            [first_chance(each) for each in records[records.method == method].itertuples()], dtype=float
        )
        row = f"| {method} | {100 * chances.notna().mean():.0f} | {100 * chances.mean():.0f} |"
        assert row in bundled("docs/results.md").read_text()
