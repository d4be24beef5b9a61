"""Search QA: the protocol, the files and the retrieval server."""

import gzip
import json
import os
from itertools import count
from random import Random

import pytest

from evoke.environment import Moment
from evoke.envs.search.data import SETS, read_questions
from evoke.envs.search.library import Library, Question, normalised
from evoke.envs.search.retrieval import Passage, ServedRetriever
from evoke.envs.search.suite import SearchQA
from evoke.method.evaluation import play_all
from evoke.model.prompt import View, render
from evoke.runtime.files import EvokeError
from evoke.runtime.stages import RunFolder
from evoke.settings import load_settings

SETTINGS = load_settings("laptop", {"benchmark": "search", "request_retries": 1})
CAPITAL = Question("What is the capital of China?", ("Beijing",))
LINE = {"id": "0", "question": " capital of China", "golden_answers": ["Beijing"]}
PASSAGE = {"id": "7", "contents": '"China"\nIts capital is Beijing.'}


@pytest.fixture(scope="module")
def real(official, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "SEARCH_QA_DATA", str(official / "qa"))
        return SearchQA(SETTINGS, RunFolder(tmp_path_factory.mktemp("runs")))


def test_four_searches_and_then_only_an_answer():
    searched = Moment.first(Library(lambda query: [Passage(**PASSAGE)])).after(*["<search>china</search>"] * 4)
    assert searched.observation == '<information>Doc 1(Title: "China") Its capital is Beijing.</information>'
    assert searched.after("<answer>Beijing</answer><answer>Xian</answer>").meets(CAPITAL)
    for last in ("<search>china</search>", "", "Beijing", "<answer></answer>"):
        assert not searched.after(last).meets(CAPITAL) and not searched.after(last).actions


def test_the_score_does_not_depend_on_the_batch(real):
    class Guesser:
        grammar = ""

        def act(self, views, memories=None):
            return [f"<answer>{'james madison' if view.history else ''}</answer>"[not view.history :] for view in views]

    tasks = real.tasks("test")
    results = [play_all(Guesser(), real, tasks, SETTINGS.changed({"rollout_batch": size})) for size in (1, 124, 512)]
    assert results[0] == results[1] == results[2] and results[0][1]["games"] == 700


def test_the_pooled_corpus_is_labelled_and_no_test_question_is_trained_on(real):
    assert real.data == "BM25 on a pooled corpus of 17,469 passages, top 1"
    assert {t.kind for t in real.tasks("test")} == set(SETS)
    assert not {t.goal.text for t in real.tasks("test")} & {t.goal.text for t in real.tasks("train")}


def test_no_gold_answer_reaches_a_prompt_except_through_what_was_found(real):
    won = 0
    for task in Random(0).sample(real.tasks("train"), 150):
        actions = real.teacher.demonstrate(task)
        won += bool(actions)
        for step, query in enumerate(actions[:-1]):
            known = normalised(render(View.of(Moment.first(task.env).after(*actions[:step]), task.goal.text), SETTINGS))
            assert all(word in known for word in normalised(query[8:-9]).split())
    assert won > 75


def test_question_files_as_people_save_them(tmp_path):
    upper = {name.title(): value for name, value in LINE.items()} | {"Golden_Answers": "Beijing", "Metadata": None}
    (tmp_path / "a.jsonl").write_text(f"\n{json.dumps(upper)}\n \n", encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "b.jsonl.gz").write_bytes(packed := gzip.compress(json.dumps(LINE).encode()))
    for name in ("a.jsonl", "b.jsonl.gz"):
        assert read_questions(tmp_path / name) == [Question("capital of China?", ("Beijing",))]
    (tmp_path / "a.jsonl").write_text(f"{json.dumps(LINE)}\n\n{json.dumps(LINE | {'golden_answers': []})}")
    (tmp_path / "b.jsonl.gz").write_bytes(packed[:-9])
    for name, named in {"a.jsonl": "a.jsonl, line 3: golden_answers", "b.jsonl.gz": "cannot read .*b.jsonl.gz"}.items():
        with pytest.raises(EvokeError, match=named):
            read_questions(tmp_path / name)


def test_an_index_is_built_once(tmp_path, capsys):
    for _ in range(2):
        SearchQA(load_settings("smoke", {"benchmark": "search"}), RunFolder(tmp_path))
    assert capsys.readouterr().out.count("index the passages") == 1


def test_search_r1s_server(serve):
    calls = count()

    def answer(body, handler):
        assert (handler.path, body) == ("/retrieve", {"queries": ["china"], "topk": 1, "return_scores": True})
        return {"result": [[{"document": PASSAGE, "score": 1.0}]]} if next(calls) else (503, b"{}")

    assert ServedRetriever(serve(answer).url + "/retrieve", SETTINGS)("china") == [Passage(**PASSAGE)]


@pytest.mark.parametrize("reply", [(500, b"{}"), (200, b'{"result": [['), {"result": []}])
def test_a_failed_retrieval_is_an_error_and_no_empty_result(reply, serve):
    url = serve(lambda body, handler: reply).url
    with pytest.raises(EvokeError, match=url):
        Moment.first(Library(ServedRetriever(url, SETTINGS))).after("<search>china</search>")
