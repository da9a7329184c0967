"""Anthropic's Messages, through its stock client. Replies are held to that client's own types."""

import json

import anthropic
import jsonschema
import pydantic
import pytest
from anthropic.types import ErrorResponse, Message, ModelInfo, RawMessageStreamEvent

from tests.support import agents, chat
from tests.support.agents import ARGUMENTS, SCHEMA, STRICT_SCHEMA, TEXT, THOUGHT, expecting
from tests.support.daemon import Daemon, eventually

EVENT = pydantic.TypeAdapter(RawMessageStreamEvent)
KEY = "the-agents-key-0123456789"
HELLO = [{"role": "user", "content": "Hi"}]
ASK = {"model": "aye", "max_tokens": 200, "messages": HELLO}
TOOLS = [
    {"name": "weather", "description": "Forecast", "input_schema": SCHEMA},
    {"name": "ship__clock", "input_schema": {"type": "object"}},
]
CALL = ASK | {"model": "calling", "tools": TOOLS}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return agents.save_all(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def daemon(folder, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys"
    keys.write_text(KEY)
    flags = ("--models", folder, "--api-key-file", keys, "--max-request-bytes", "1MiB")
    with Daemon(*flags, state=tmp_path_factory.mktemp("state"), key=KEY) as started:
        yield started


def client_of(daemon, **credentials):
    return anthropic.Anthropic(
        base_url=f"http://{daemon.http}",
        max_retries=0,
        timeout=120,
        http_client=anthropic.DefaultHttpxClient(trust_env=False),
        **credentials or {"api_key": KEY},
    )


@pytest.fixture(scope="module")
def client(daemon):
    return client_of(daemon)


def stream_of(client, **request):
    with client.messages.with_streaming_response.create(stream=True, **request) as response:
        events = agents.events_in(response.iter_lines())
    for event in events:
        EVENT.validate_python(event, strict=True)
    return events


@pytest.fixture(params=["whole", "streamed"])
def create(request, client):
    def whole(**fields):
        reply = client.messages.with_raw_response.create(**ASK | fields).http_response
        return Message.model_validate_json(reply.read(), strict=True)

    def streamed(**fields):
        with client.messages.stream(**ASK | fields) as stream:
            return stream.get_final_message()

    return whole if request.param == "whole" else streamed


def prompt_tokens(usage):
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens


def test_a_message_has_its_text_and_counts_its_prompt(create, daemon):
    reply = create(system="Be brief")
    assert [block.text for block in reply.content] == ["Aye, sir Bob."]
    assert (reply.stop_reason, reply.stop_sequence, reply.usage.output_tokens) == ("end_turn", None, 4)
    messages = [{"role": "system", "content": "Be brief"}, *HELLO]
    usage = chat.client_of(daemon, KEY).chat.completions.create(model="aye", messages=messages).usage
    assert prompt_tokens(reply.usage) == usage.prompt_tokens


def test_thinking_text_and_calls_are_blocks(create):
    reply = create(**CALL, thinking={"type": "adaptive"})
    thinking, text, *calls = reply.content
    assert (thinking.thinking, text.text, reply.stop_reason) == (THOUGHT, TEXT, "tool_use")
    assert thinking.signature
    assert [call.name for call in calls] == ["weather", "ship__clock"]
    assert [call.input for call in calls] == [json.loads(arguments) for arguments in ARGUMENTS]
    assert calls[0].id != calls[1].id


def test_arguments_are_passed_on_as_written_and_events_come_in_order(client):
    assert ARGUMENTS[0].encode() in client.messages.with_raw_response.create(**CALL).http_response.read()
    events = stream_of(client, **CALL)
    block = ["content_block_start", "content_block_delta", "content_block_stop"]
    assert agents.runs_of(events) == ["message_start", *4 * block, "message_delta", "message_stop"]
    parts = [
        event["delta"]["partial_json"] for event in events if event.get("index") == 2 and "delta" in event
    ]
    assert ("".join(parts), len(parts) > 1) == (ARGUMENTS[0], True)


def test_arguments_that_are_not_json_leave_the_reply_valid(client):
    reply = client.messages.create(**CALL | {"max_tokens": 8})
    assert (reply.content[-1].input, reply.stop_reason) == ({"INVALID_JSON": '{"town":  "Bø",'}, "max_tokens")


def test_a_long_text_comes_back_unharmed(create):
    assert create(model="long").content[0].text == "".join(agents.LONG)


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        ({"max_tokens": 1}, ("Aye", "max_tokens", None)),
        ({"stop_sequences": ["never", "sir"]}, ("Aye, ", "stop_sequence", "sir")),
    ],
)
def test_the_reason_for_stopping_is_given(create, fields, outcome):
    reply = create(**fields)
    assert (reply.content[0].text, reply.stop_reason, reply.stop_sequence) == outcome


def test_a_full_context_is_told_from_max_tokens(client):
    def counted(size):
        return client.messages.count_tokens(
            model="aye", messages=[{"role": "user", "content": "\x01" * size}]
        )

    size = 1998 - counted(1).input_tokens + 1
    reply = client.messages.create(**ASK | {"messages": [{"role": "user", "content": "\x01" * size}]})
    assert reply.stop_reason == "model_context_window_exceeded"


def test_a_huge_max_tokens_takes_no_memory_beforehand(start, folder):
    client = client_of(start("--models", folder, "--disk", "1MiB", memory="96MiB"))
    first = client.messages.create(
        **ASK | {"model": "random", "max_tokens": 1}, extra_body={"temperature": 0}
    )
    request = {"model": "random", "max_tokens": 190_000, "stop_sequences": [first.content[0].text]}
    assert (
        client.messages.create(**ASK | request, extra_body={"temperature": 0}).stop_reason == "stop_sequence"
    )


def test_a_last_message_of_the_assistants_is_continued(create):
    reply = create(messages=[*HELLO, {"role": "assistant", "content": "Well: "}])
    assert reply.content[0].text == "Aye, sir Bob."
    # The model's next token follows from its last alone.
    assert create(messages=[*HELLO, {"role": "assistant", "content": "Aye"}]).content[0].text == ", sir Bob."
    assert create(messages=[*HELLO, {"role": "assistant", "content": ""}]).content[0].text == "Aye, sir Bob."


def test_blocks_become_one_message_for_each_turn(client):
    def text(words):
        return {"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}

    calls = [{"type": "tool_use", "id": each, "name": "weather", "input": {"town": "Oslo"}} for each in "xy"]
    thoughts = [
        {"type": "thinking", "thinking": "hm", "signature": ""},
        {"type": "redacted_thinking", "data": "z"},
    ]
    results = [
        {"type": "tool_result", "tool_use_id": "x", "content": [text("rain")]},
        {"type": "tool_result", "tool_use_id": "y", "content": "lost", "is_error": True},
    ]
    messages = [
        {"role": "user", "content": [text("a"), text("b")]},
        {"role": "system", "content": "gone", "clear_at": "next_user_message"},
        {"role": "assistant", "content": [*thoughts, text("So"), *calls]},
        {"role": "user", "content": [*results, text("c")]},
        {"role": "system", "content": "New rules"},
    ]
    expected = expecting(
        {"name": "weather", "description": "Forecast\nExamples of its input: [{}]", "parameters": SCHEMA},
        "thinking=False\nsystem: Be\nbrief|user: a\nb|",
        'assistant: (hm)So [x weather {"town": "Oslo"}] [y weather {"town": "Oslo"}]|',
        "tool x: rain|tool y: Error: lost|user: c\nNew rules|",
    )
    request = ASK | {
        "model": "checking",
        "messages": messages,
        "tools": [TOOLS[0] | {"input_examples": [{}]}],
    }
    client.messages.create(**request, system=[text("Be"), text("brief")], extra_body=expected)
    with pytest.raises(anthropic.BadRequestError, match="chat template"):
        client.messages.create(**request, extra_body=expected)


@pytest.mark.parametrize(
    ("fields", "seen"),
    [
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, "thinking=True\n"),
        (
            {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}},
            "thinking=True\neffort=low\n",
        ),
        ({"thinking": {"type": "disabled"}}, "thinking=False\n"),
        ({"tools": TOOLS, "tool_choice": {"type": "none"}}, "thinking=False\n"),
    ],
)
def test_the_template_gets_what_the_request_chooses(client, fields, seen):
    client.messages.create(**ASK | {"model": "checking"} | fields, extra_body=expecting(seen, "user: Hi|"))


def test_parallel_calls_can_be_turned_off(create):
    reply = create(**CALL, tool_choice={"type": "auto", "disable_parallel_tool_use": True})
    assert [block.type for block in reply.content] == ["thinking", "text", "tool_use"]


@pytest.mark.parametrize("choice", [{"type": "any"}, {"type": "tool", "name": "weather"}])
def test_a_forced_strict_call_fits_its_schema(create, choice):
    tool = {"name": "weather", "input_schema": STRICT_SCHEMA, "strict": True}
    call = create(tools=[tool], tool_choice=choice | {"disable_parallel_tool_use": True}).content[-1]
    assert call.name == "weather"
    jsonschema.validate(call.input, STRICT_SCHEMA)


def test_the_parse_helper_gets_its_type(client):
    class Answer(pydantic.BaseModel):
        sure: bool

    assert isinstance(client.messages.parse(**ASK, output_format=Answer).parsed_output, Answer)


def test_counting_tokens_agrees_with_a_reply_and_takes_no_step(client, daemon):
    request = {"model": "calling", "system": "Count this", "messages": HELLO, "tools": TOOLS}
    steps = daemon.metric("ballast_steps_total")
    counted = client.beta.messages.count_tokens(**request).input_tokens
    assert daemon.metric("ballast_steps_total") == steps
    assert counted == prompt_tokens(client.messages.create(max_tokens=1, **request).usage)


def test_a_coding_agents_next_turn_reuses_its_prefix(client):
    """The requests have the form that Claude Code sends."""

    def turn(messages, checksum):
        billing = f"x-anthropic-billing-header: cc_version=2.1.0; cc_entrypoint=cli; cch={checksum};"
        with client.beta.messages.stream(
            **CALL | {"messages": messages, "max_tokens": 32000},
            system=[{"type": "text", "text": text} for text in (billing, "You are a coding agent. " * 10)],
            thinking={"type": "adaptive"},
            output_config={"effort": "high"},
            context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
            metadata={"user_id": "someone"},
            betas=["context-management-2025-06-27"],
        ) as stream:
            return stream.get_final_message()

    first = turn(HELLO, "11111")
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "ok"} for call in first.content[2:]]
    later = [{"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
    second = turn([*HELLO, *later, {"role": "system", "content": "A file has changed."}], "22222")
    assert second.usage.cache_read_input_tokens >= prompt_tokens(first.usage) // 32 * 32
    assert first.usage.input_tokens > 64


def test_models_are_listed(client):
    listed = [ModelInfo.model_validate(model.to_dict()) for model in client.models.list()]
    assert "aye" in [model.id for model in listed]
    assert client.models.retrieve("aye").type == "model"


def block_of(kind):
    return {"messages": [{"role": "user", "content": [{"type": kind}]}]}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (block_of("image"), r"content\[0\].type.*image"),
        (block_of("document"), "document"),
        (block_of("tool_use"), "tool_use"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "tool", "content": "Hi"}]}, "role"),
        ({"messages": [{"role": "user", "content": "\x01" * 3000}]}, "prompt is too long"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search_20250305"),
        ({"tools": [{"name": "weather"}]}, "input_schema"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool", "name": "absent"}}, "absent"),
        ({"tool_choice": {"type": "some"}}, "tool_choice.type"),
        ({"thinking": {"type": "deep"}}, "thinking.type"),
        ({"mcp_servers": [{"type": "url"}]}, "mcp_servers"),
        ({"context_management": {"edits": [{"type": "compact_20260112"}]}}, "compact_20260112"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(client, fields, words):
    with pytest.raises(anthropic.BadRequestError, match=words) as caught:
        client.messages.create(**ASK, stream=True, extra_body=fields)
    assert ErrorResponse.model_validate(caught.value.body).error.type == "invalid_request_error"


def test_errors_have_anthropics_shape_before_the_request_is_read(client, daemon):
    def error_of(kind, sender, **fields):
        with pytest.raises(kind) as caught:
            sender.messages.create(**ASK | fields)
        assert caught.value.body["type"] == "error"
        return caught.value.body["error"]["type"]

    assert (
        error_of(anthropic.AuthenticationError, client_of(daemon, api_key="wrong")) == "authentication_error"
    )
    assert error_of(anthropic.NotFoundError, client, model="absent") == "not_found_error"
    assert error_of(anthropic.RequestTooLargeError, client, system="a" * 1_100_000) == "request_too_large"
    assert client_of(daemon, auth_token=KEY).messages.create(**ASK).content


def test_a_daemon_that_stops_is_overloaded_before_a_stream_and_in_one(start, folder):
    daemon = start("--models", folder)
    client = client_of(daemon)
    endless = ASK | {"model": "random", "max_tokens": 100_000}
    stream = client.messages.create(**endless, stream=True, extra_body={"ignore_eos": True})
    daemon.process.terminate()
    daemon.await_log("signal again")
    eventually(lambda: daemon.get("/v1/models")[0] == 503)
    with pytest.raises(anthropic.OverloadedError) as before:
        client.messages.create(**ASK)
    assert before.value.response.headers["retry-after"] == "1"
    daemon.process.terminate()
    with pytest.raises(anthropic.APIStatusError, match="stopping") as within:
        list(stream)
    for caught in (before, within):
        assert ErrorResponse.model_validate(caught.value.body).error.type == "overloaded_error"
    daemon.process.wait()
