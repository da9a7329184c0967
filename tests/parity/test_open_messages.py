"""A chat whose last message is left open, and the switches for reasoning, against transformers' prompts."""

import shutil

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from tests.support import chat, tokenizer_kinds
from tests.support.daemon import refused

TOKENIZER = tokenizer_kinds.make("byte_level")
ASKED = [{"role": "user", "content": "Is it wet? It is"}]
TRIMMING = chat.TEMPLATE.replace("message.content", "message.content | trim")
THINKING = chat.TEMPLATE + "{# <think></think> #}"


def begun(content):
    return [*ASKED, {"role": "assistant", "content": content}]


def prompt_of(daemon, name, messages):
    request = {"messages": messages, "continue_final_message": True}
    first = next(daemon.api.Generate(model=name, chat=request, max_tokens=0, return_prompt_ids=True))
    return TOKENIZER.decode(first.prompt_ids, skip_special_tokens=False)


def post(daemon, name, messages=ASKED, **body):
    return chat.post(daemon, "/v1/chat/completions", {"model": name, "messages": messages} | body)


@pytest.fixture
def with_template(serve, zoo, tmp_path):
    return lambda template: serve(
        chat.with_template(shutil.copytree(zoo / "llama", tmp_path / "model"), template)
    )


@pytest.mark.parametrize("template", [chat.TEMPLATE, TRIMMING], ids=["as it is", "trimmed"])
def test_the_prompt_ends_inside_the_last_message_as_transformers_does(shared, with_template, template):
    name = with_template(template)
    for messages in (begun("It is"), begun(" It is \n"), begun(""), begun("</s>"), ASKED):
        (expected,), _ = render_jinja_template(
            [messages], chat_template=template, continue_final_message=True
        )
        assert prompt_of(shared, name, messages) == expected
        _, reply = post(shared, name, messages, continue_final_message=True, max_tokens=0)
        assert reply["usage"]["prompt_tokens"] == len(TOKENIZER.encode(expected).ids)


def test_what_cannot_be_continued_is_refused(shared, with_template):
    name = with_template(chat.TEMPLATE.replace("message.content", "message.content | replace('wet', 'dry')"))
    with refused("INVALID_ARGUMENT", "continue_final_message", "changes the last message"):
        prompt_of(shared, name, begun("It is wet"))
    with refused("INVALID_ARGUMENT", "continue_final_message", "has tool calls"):
        prompt_of(shared, name, [*ASKED, {"role": "assistant", "tool_calls": [{"name": "weather"}]}])
    status, reply = post(shared, name, begun("It"), continue_final_message=True, add_generation_prompt=True)
    assert (status, "'add_generation_prompt' is true" in reply["error"]["message"]) == (400, True)


def test_the_reply_is_read_as_the_rest_of_that_message(shared, serve, tmp_path):
    name = serve(chat.reciting(tmp_path, [" sure", "</think>", "\n\nYes"], template=THINKING))

    def parts(content):
        _, reply = post(shared, name, begun(content), continue_final_message=True)
        message = reply["choices"][0]["message"]
        return message.get("reasoning_content"), message["content"]

    assert parts("<think>\nI am") == (" sure", "Yes")
    assert parts("I am") == parts("<think>Hm</think>I am") == (None, " sure</think>\n\nYes")


@pytest.mark.parametrize("variable", ["enable_thinking", "thinking"])
def test_each_switch_for_reasoning_sets_the_templates_variable(shared, with_template, variable):
    template = f"{chat.TEMPLATE}{{{{ '' if {variable} is undefined else '++' if {variable} else '~' }}}}"
    name = with_template(template)

    def assert_sets(value, **body):
        variables = {} if value is None else {variable: value}
        (text,), _ = render_jinja_template(
            [ASKED], chat_template=template, add_generation_prompt=True, **variables
        )
        _, reply = post(shared, name, max_tokens=0, **body)
        assert reply["usage"]["prompt_tokens"] == len(TOKENIZER.encode(text).ids), body

    assert_sets(None)
    assert_sets(False, reasoning_effort="none")
    assert_sets(False, reasoning={"effort": "none"})
    assert_sets(True, reasoning={"enabled": True, "effort": "high", "exclude": False})
    for on in (False, True):
        assert_sets(on, enable_thinking=on)
        assert_sets(on, thinking={"type": "enabled" if on else "disabled"})
        assert_sets(on, enable_thinking=not on, chat_template_kwargs={variable: on})


def test_switches_that_ask_for_more_or_disagree_are_refused(shared, with_template):
    name = with_template(chat.TEMPLATE)
    assert post(shared, name, max_tokens=0, reasoning_effort="none")[0] == 200
    for body, fragment in [
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, "'thinking.budget_tokens' is 1024"),
        ({"thinking": {"type": "adaptive"}}, "enabled or disabled"),
        ({"thinking": True}, "'thinking' is true, but it must be an object"),
        ({"reasoning": {"max_tokens": 100}}, "'reasoning.max_tokens' is 100"),
        ({"reasoning": {"exclude": True}}, "'reasoning.exclude' is true"),
        ({"reasoning": {"effort": "high"}}, "no place for reasoning_effort"),
        ({"enable_thinking": True, "reasoning_effort": "none"}, "the other way"),
    ]:
        status, reply = post(shared, name, **body)
        assert (status, fragment in reply["error"]["message"]) == (400, True), reply
