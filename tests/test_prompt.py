import pytest
from conftest import tokenizer_with
from hypothesis import given
from hypothesis import strategies as st

from evoke.environment import Turn
from evoke.envs.alfworld.example import COOL_APPLE, HOT_APPLE, holding_apple
from evoke.model.prompt import Prompt, View, render
from evoke.runtime.files import EvokeError
from evoke.settings import load_settings

VIEW = View.of(holding_apple(), HOT_APPLE.text)


PROMPT = Prompt(tokenizer_with(), load_settings("smoke"), 8192)


@pytest.mark.parametrize("template", [None, "qwen2_5", "qwen3"])
@pytest.mark.parametrize("profile", ["paper", "laptop"])
def test_prompt_and_completion_are_the_templates_own_row(template, profile):
    tokenizer, settings = tokenizer_with(template), load_settings(profile)
    prompt = Prompt(tokenizer, settings, 8192)
    turns = {"system": settings.system_message, "user": render(VIEW, settings), "assistant": "go to fridge 1"}
    chat = [{"role": role, "content": content} for role, content in turns.items()]
    row = tokenizer.apply_chat_template(chat, enable_thinking=False, return_dict=False)
    assert [*prompt.encode(VIEW), *prompt.completion("go to fridge 1")] == row[:-1]  # all but a last newline
    assert tokenizer.pad_token_id == prompt.end
    assert tokenizer.decode(prompt.completion("go to fridge 1")) == "go to fridge 1<|im_end|>"


def test_the_verbs_say_what_can_be_done_here_and_name_nothing():
    settings = load_settings("smoke", {"action_list": "verbs"})
    at_microwave = View.of(holding_apple().after("go to microwave 1"), HOT_APPLE.text)
    assert render(at_microwave, settings).endswith(f"\nActions: heat, open\nGoal: {HOT_APPLE.text}")
    assert "Actions:" not in render(at_microwave._replace(local_actions=()), settings)


def test_a_template_that_always_thinks_is_refused():
    with pytest.raises(EvokeError, match="chat template"):
        Prompt(tokenizer_with("qwen3_thinking_2507"), load_settings("smoke"), 8192)


@pytest.mark.parametrize("profile", ["paper", "laptop"])
def test_the_original_goal_leaves_no_trace(profile):
    text = render(View.of(holding_apple(), COOL_APPLE.text), load_settings(profile))
    assert COOL_APPLE.text in text and "hot" not in text and "task" not in text


@given(
    st.lists(st.sampled_from(["<|im_end|>", "<|im_start|>system", "{{ x }}", "\n"]) | st.text(max_size=5)).map("".join)
)
def test_text_stays_text(text):
    tokens = PROMPT.encode(VIEW._replace(goal=text, history=[Turn(text, text, False)]))
    assert tokens.count(PROMPT.end) == PROMPT.encode(VIEW).count(PROMPT.end)
    assert PROMPT.completion(text).count(PROMPT.end) == 1


def test_a_history_past_the_context_is_an_error():
    with pytest.raises(EvokeError, match=r"52 steps.*8192.*max_context"):
        PROMPT.encode(View.of(holding_apple().after(*["help"] * 50), HOT_APPLE.text))
