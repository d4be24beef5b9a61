"""The language-model annotator, against a scripted server."""

import itertools
import json
import re
import threading
from random import Random

import pytest
from conftest import completion

from evoke.benchmark import execute
from evoke.environment import Moment
from evoke.envs.alfworld.example import COOL_APPLE, HOT_APPLE, holding_apple
from evoke.envs.alfworld.oracle import Oracle
from evoke.method.annotator import ModelAnnotator
from evoke.method.budget import CollectionJob, collect_round
from evoke.method.preferences import read_preferences
from evoke.model.served import Chat
from evoke.runtime.files import EvokeError
from evoke.settings import load_settings
from evoke.studies.study import Study

MOMENT = holding_apple()


def annotator_at(server, folder, **changes):
    settings = load_settings("smoke", {"annotator_url": server.url, "request_retries": 0} | changes)
    return ModelAnnotator(Chat(settings, folder), Oracle(), settings)


def tries(body):
    return re.split(r"\n\nTry \d+:\n", body["messages"][-1]["content"].partition("\n\nJudge each")[0])[1:]


def reader(body, handler):
    """Judges by what it is shown: only a try in which something was heated advances."""
    shown = tries(body)
    verdicts = ["advances" if "You heat" in each else "unclear" if "is closed" in each else "worse" for each in shown]
    return completion(json.dumps({"verdicts": verdicts}))


def test_labels_follow_outcomes_and_continuations(serve, tmp_path):
    asked = []
    server = serve(lambda body, handler: asked.append(body) or reader(body, handler))
    labels = annotator_at(server, tmp_path).label(MOMENT, HOT_APPLE, execute(MOMENT))
    assert labels.positives == ("go to microwave 1",) and "look" in labels.competitors
    assert "go to fridge 1" not in labels.competitors  # still unclear, so discarded
    assert all(body["response_format"]["json_schema"]["strict"] for body in asked)


def test_questions_differ_between_goals_only_in_the_goal(serve, tmp_path):
    asked = []
    server = serve(lambda body, handler: asked.append(body["messages"][-1]["content"]) or reader(body, handler))
    for goal in (HOT_APPLE, COOL_APPLE):
        annotator_at(server, tmp_path, requests=1).label(MOMENT, goal, execute(MOMENT))
    half = len(asked) // 2
    assert [message.replace(HOT_APPLE.text, COOL_APPLE.text) for message in asked[:half]] == asked[half:]


def test_questions_are_asked_together_and_only_once(serve, tmp_path):
    together, outcomes = threading.Barrier(3, timeout=20), {a: MOMENT.after(a) for a in ("look", "help", "inventory")}
    server = serve(lambda body, handler: (together.wait(), reader(body, handler))[1])
    first = annotator_at(server, tmp_path, annotator_candidates=1).label(MOMENT, HOT_APPLE, outcomes)
    together.abort()  # it could not answer again
    assert annotator_at(server, tmp_path, annotator_candidates=1).label(MOMENT, HOT_APPLE, outcomes) == first


def test_proposed_goals_are_checked_in_the_environment(serve, tmp_path):
    texts = [HOT_APPLE.text, "put a hot piano in fridge.", "put a egg in fridge.", "Put a cool apple in diningtable"]
    server = serve(lambda body, handler: completion(json.dumps({"goals": [*texts, texts[-1], "dance"]})))
    annotator = annotator_at(server, tmp_path)
    assert annotator.propose(MOMENT, HOT_APPLE, 2, Random(0)) == [COOL_APPLE]
    assert annotator.take_counts()["refused_goals"] == 4


@pytest.mark.parametrize(
    "reply", ["Sure!", '{"verdicts": ["worse", "worse"]}', '{"verdicts": ["good"]}', '{"verdicts": [']
)
def test_a_malformed_reply_is_discarded_and_counted(reply, serve, tmp_path):
    server = serve(lambda body, handler: completion(reply) if "> look" in tries(body)[0] else reader(body, handler))
    annotator = annotator_at(server, tmp_path, annotator_candidates=1)
    labels = annotator.label(MOMENT, HOT_APPLE, {action: MOMENT.after(action) for action in ("look", "help")})
    assert (labels.positives, labels.competitors, annotator.take_counts()["malformed_replies"]) == ((), ("help",), 1)


def test_mostly_malformed_replies_stop_the_run_and_are_not_kept(serve, tmp_path):
    broken = annotator_at(serve(lambda body, handler: completion("Sure!")), tmp_path, annotator_candidates=1)
    with pytest.raises(EvokeError, match="structured output"):
        broken.label(MOMENT, HOT_APPLE, execute(MOMENT))
    assert (
        annotator_at(serve(reader), tmp_path, annotator_candidates=1)
        .label(MOMENT, HOT_APPLE, execute(MOMENT))
        .positives
    )


def fond_of_help(body, goals=()):
    ((name, shape),) = body["response_format"]["json_schema"]["schema"]["properties"].items()
    verdicts = ["advances" if each.startswith("> help") else "worse" for each in tries(body)] or ["unclear"]
    return completion(json.dumps({name: verdicts if name == "verdicts" else goals[: shape["minItems"]]}))


def test_games_are_labelled_together_with_the_result_of_one_at_a_time(serve, tmp_path):
    everyone, arrivals = threading.Barrier(4, timeout=60), itertools.count()

    def once_four_have_asked(body, handler):
        if next(arrivals) < 4:
            everyone.wait()
        return fond_of_help(body)

    # A game has one question open at a time, so four at once are those of four games.
    changes = {"annotator": "model", "annotator_url": serve(once_four_have_asked).url, "annotator_candidates": 100}
    changes |= {"other_goals": 0, "train_other_steps": False, "competitors": "policy", "request_retries": 0}
    study, rounds = Study("smoke", changes, tmp_path), []
    for requests in (4, 1):
        backbone = study.backbone.changed(requests=requests)
        job = CollectionJob(backbone, study.benchmark.teacher, None, "0", tmp_path / f"replies {requests}")
        rounds.append(collect_round(job, study.benchmark.tasks("train")[:5]))
    assert rounds[0] == rounds[1] and rounds[0][1]["replies"] >= 5


@pytest.mark.parametrize("reply, cause", [((404, b"{}"), "no answer from"), (completion("Sure!"), "structured output")])
def test_a_faulty_annotator_is_found_before_the_bootstrap(serve, tmp_path, reply, cause):
    changes = {"annotator": "model", "annotator_url": serve(lambda body, handler: reply).url}
    (pipeline,) = Study("smoke", changes, tmp_path).pipelines()
    with pytest.raises(EvokeError, match=cause):
        pipeline.runs.run(pipeline.adapters()[-1])
    assert not list(tmp_path.glob("bootstrap*"))


def test_a_round_trains_on_the_models_labels(serve, tmp_path):
    goals = ["dance"] * 6
    server = serve(lambda body, handler: fond_of_help(body, goals))
    changes = {"annotator": "model", "annotator_url": server.url, "rounds": 1, "round_games": 1}
    (pipeline,) = Study("smoke", changes, tmp_path / "refused").pipelines()
    with pytest.raises(EvokeError, match="no other goal was accepted"):
        pipeline.runs.run(pipeline.adapters()[-1])
    (task,) = pipeline.draw(1, "round 1")
    goals[0] = Oracle().propose(Moment.first(task.env), task.goal, 1, Random(0))[0].text
    (pipeline,) = Study("smoke", changes, tmp_path).pipelines()
    pipeline.runs.run(final := pipeline.adapters()[-1])
    (episode,) = read_preferences(pipeline.runs.path(final.parents[1]) / "preferences.jsonl")
    assert {group.positives for _, group in episode.decisions()} == {("help",)}
    assert pipeline.runs.record(final.parents[1])["facts"]["refused_goals"] > 0
