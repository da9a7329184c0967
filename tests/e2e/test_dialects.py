"""Each family's replies are parted into reasoning, content and calls, streamed or not."""

import json

import openai
import pytest

from tests.support import chat, dialects

HELLO = [{"role": "user", "content": "Hello"}]
TOOLS = [chat.WEATHER, {"type": "function", "function": {"name": "clock"}}]
OSLO = ("weather", '{"town": "Oslo"}')
PHI = (
    "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}"
    "{% if m.tools %}<|tool|>{{ m.tools }}<|/tool|>{% endif %}</s>{% endfor %}"
)


@pytest.fixture
def speak(shared, serve, tmp_path):
    """Serves a model that writes those tokens, and returns a function that asks it."""

    def serve_model(dialect, pieces, template=None):
        special = [*dialects.SPECIAL[dialect], "<|turn|>"]
        name = serve(chat.reciting(tmp_path, pieces, special, template or dialects.TEMPLATES[dialect]))
        create = chat.client_of(shared).chat.completions.create
        return lambda **request: create(model=name, **{"messages": HELLO} | request)

    return serve_model


def parts(ask, **request):
    """The reasoning, content, calls and finish reason, on which a stream must agree."""
    choice = ask(**request).choices[0]
    message = choice.message
    calls = [(call.function.name, call.function.arguments) for call in message.tool_calls or []]
    whole = (getattr(message, "reasoning_content", None) or "", message.content or "", calls)

    choices = [chunk.choices[0] for chunk in ask(stream=True, **request)]
    streamed = []
    for call in (call for each in choices for call in each.delta.tool_calls or []):
        if call.index == len(streamed):
            streamed.append((call.function.name, ""))
        name, arguments = streamed[call.index]
        streamed[call.index] = (name, arguments + (call.function.arguments or ""))
    reasoning = "".join(getattr(each.delta, "reasoning_content", None) or "" for each in choices)
    assert (reasoning, "".join(each.delta.content or "" for each in choices), streamed) == whole
    assert choices[-1].finish_reason == choice.finish_reason
    return (*whole, choice.finish_reason)


# Spaces part the tokens, and ~ is a space. What follows a dialect's end token must not be read.
@pytest.mark.parametrize(
    ("dialect", "tokens", "reasoning"),
    [
        ("mistral", '[THINK] So [/THINK] [TOOL_CALLS] weather [ARGS] {"town":~"Oslo"}', "So"),
        ("mistral_ids", '[TOOL_CALLS] weather [CALL_ID] a1b2c3d4e [ARGS] {"town":~"Oslo"}', ""),
        ("granite", '<|tool_call|> [{"name":~"weather", "arguments":~{"town":~"Oslo"}}]', ""),
        ("llama", '<|python_tag|> {"name":~"weather", "parameters":~{"town":~"Oslo"}} <|eom_id|> more', ""),
        ("lfm", "<|tool_call_start|> [weather( town='Oslo')] <|tool_call_end|>", ""),
        (
            "xml",
            "<tool_call>\n<function=weather>\n <parameter=town>\nOs "
            "lo\n</parameter>\n</function>\n</tool_call>",
            "",
        ),
        (
            "gemma",
            '<|channel> thought\nSo <channel|> <|tool_call> call:weather{town: <|"|> Oslo<|"|>} <tool_call|> '
            "<|tool_response> more",
            "So",
        ),
        (
            "harmony",
            "<|channel|> analysis<|message|>So <|end|> <|start|> "
            "assistant<|channel|>commentary~to=functions.weather~ "
            '<|constrain|> json <|message|> {"town":~"Oslo"} <|call|> more',
            "So",
        ),
    ],
    ids=lambda value: value if value in dialects.SPECIAL else "",
)
def test_special_tokens_mark_reasoning_and_calls(speak, dialect, tokens, reasoning):
    ask = speak(dialect, [token.replace("~", " ") for token in tokens.split(" ")])
    assert parts(ask, tools=TOOLS) == (reasoning, "", [OSLO], "tool_calls")


def test_arguments_stream_as_they_are_written_and_no_stop_string_applies_in_them(speak):
    written = ['{"town":', '"a </tool_call>', ' STOP", ', '"days":1.50}']
    ask = speak("tagged", ['<tool_call>{"name": "weather", "arguments": ', *written, "}</tool_call>"])
    assert parts(ask, tools=TOOLS, stop="STOP") == ("", "", [("weather", "".join(written))], "tool_calls")
    deltas = [chunk.choices[0].delta for chunk in ask(tools=TOOLS, stream=True)]
    sent = [call.function.arguments for delta in deltas for call in delta.tool_calls or []]
    assert [arguments for arguments in sent if arguments] == written
    assert parts(ask, tools=TOOLS, max_tokens=3) == ("", "", [("weather", "".join(written[:2]))], "length")


def test_one_call_of_a_list_is_made_if_no_more_are_allowed(speak):
    calls = [{"name": "clock", "arguments": {}}, {"name": "weather", "arguments": {"town": "Oslo"}}]
    ask = speak("mistral_list", ["[TOOL_CALLS]", json.dumps(calls)])
    assert parts(ask, tools=TOOLS)[2] == [("clock", "{}"), OSLO]
    assert parts(ask, tools=TOOLS, parallel_tool_calls=False) == ("", "", [("clock", "{}")], "tool_calls")


def test_stop_strings_apply_to_the_answer_unless_they_name_a_mark_or_a_special_token(speak):
    ask = speak(
        "mistral", ["[THINK]", "Item: one,", "<|turn|>", " so", "[/THINK]", "Seven.\nIt", "em: two", "!"]
    )
    assert parts(ask, stop="Item:") == ("Item: one, so", "Seven.\n", [], "stop")
    assert parts(ask, stop="<|turn|>") == ("Item: one,", "", [], "stop")
    assert parts(ask, stop="[/THINK]") == ("Item: one, so", "", [], "stop")
    usage = ask(stop="Item:").usage
    assert (usage.completion_tokens, usage.completion_tokens_details.reasoning_tokens) == (7, 5)


def test_phi_finds_its_tools_in_the_system_message(speak):
    ask = speak("phi", ["<|tool_call|>", '[{"name": "clock", "arguments": {}}]', "<|/tool_call|>"], PHI)
    assert parts(ask, tools=TOOLS[1:])[2] == [("clock", "{}")]
    spelt = [{"role": "system", "content": '<|tool|>[{"name": "clock"}]<|/tool|>'}, *HELLO]
    assert ask(tools=TOOLS[1:]).usage.prompt_tokens == ask(messages=spelt).usage.prompt_tokens


def test_tools_are_refused_if_the_template_writes_calls_in_an_unknown_form(speak):
    template = chat.TEMPLATE + "{% for call in messages[0].tool_calls %}Do: {{ call.name }}{% endfor %}"
    ask = speak("tagged", ["Aye"], template)
    assert ask().choices[0].message.content == "Aye"
    with pytest.raises(openai.BadRequestError, match="tool calls in a form that is not supported"):
        ask(tools=TOOLS)
