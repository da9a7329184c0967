"""What a model writes becomes a tool call, or ends the reply, only where the request allows."""

import pytest

from tests.support import chat

HELLO = [{"role": "user", "content": "Hello"}]
TAGGED = chat.TEMPLATE + "<tool_call>"
CLOCK = {"type": "function", "function": {"name": "clock"}}


def reply_to(daemon, name, **request):
    return chat.client_of(daemon).chat.completions.create(model=name, messages=HELLO, **request).choices[0]


@pytest.mark.parametrize(
    ("template", "text"),
    [
        (chat.TEMPLATE, '{"name": "resnet", "parameters": {"depth": 18}}'),
        (TAGGED, '{"name": "weather", "parameters": {}}'),
        (TAGGED, '<tool_call>{"name": "resnet", "arguments": {}}</tool_call>'),
        (TAGGED, '[TOOL_CALLS][{"name": "weather", "arguments": {}}, {"name": "resnet", "arguments": {}}]'),
    ],
    ids=["not offered", "no tags", "tagged", "one of two"],
)
def test_what_is_no_call_to_an_offered_tool_is_content(shared, serve, tmp_path, template, text):
    reply = reply_to(shared, serve(chat.reciting(tmp_path, [text], template=template)), tools=[chat.WEATHER])
    assert (reply.message.content, reply.message.tool_calls, reply.finish_reason) == (text, None, "stop")


@pytest.mark.parametrize(
    ("choice", "other"),
    [("required", "resnet"), ({"type": "function", "function": {"name": "weather"}}, "clock")],
    ids=["any", "named"],
)
def test_a_forced_call_goes_to_no_other_tool(shared, serve, tmp_path, choice, other):
    name = serve(chat.reciting(tmp_path, ['{"name": "', other, '", "parameters": {}}']))
    options = {"tools": [chat.WEATHER, CLOCK], "tool_choice": choice, "max_tokens": 30, "stream": True}
    chunks = chat.client_of(shared).chat.completions.create(model=name, messages=HELLO, **options)
    (called,) = {call.function.name for each in chunks for call in each.choices[0].delta.tool_calls or []} - {
        None
    }
    assert called in {"weather", "clock"} - {other}


@pytest.mark.parametrize(
    ("stop", "content"),
    [("<|turn|>", "Aye."), (".<|turn|>mo", "Aye"), ("<|turn|>less", "Aye.more"), ("turn", "Aye.more")],
)
def test_a_stop_string_may_hold_a_special_token(shared, serve, tmp_path, stop, content):
    name = serve(chat.reciting(tmp_path, ["Aye.", "<|turn|>", "more"], special=["<|turn|>"]))
    assert reply_to(shared, name, stop=[stop]).message.content == content
