"""OpenAI's Responses, through its stock client. Replies are held to that client's own types."""

import itertools
import json

import jsonschema
import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from tests.support import agents, chat
from tests.support.agents import ARGUMENTS, SCHEMA, STRICT_SCHEMA, TEXT, THOUGHT, expecting
from tests.support.daemon import Daemon, eventually

EVENT = pydantic.TypeAdapter(ResponseStreamEvent)
WEATHER = {"name": "weather", "description": "Forecast", "parameters": SCHEMA}
CLOCK = {
    "name": "ship__clock",
    "description": "Ours\nTime",
    "parameters": {"type": "object", "properties": {}, "additionalProperties": False},
}
SHIP = {
    "name": "ship",
    "description": "Ours",
    "tools": [{"type": "function", "name": "clock", "description": "Time"}],
}
TOOLS = [{"type": "function"} | WEATHER, {"type": "namespace"} | SHIP]
ENDLESS = {"model": "random", "input": "Hi", "extra_body": {"ignore_eos": True}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return agents.save_all(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def daemon(folder, tmp_path_factory):
    with Daemon("--models", folder, state=tmp_path_factory.mktemp("state")) as started:
        yield started


@pytest.fixture(scope="module")
def client(daemon):
    return chat.client_of(daemon)


def events_of(response):
    events = agents.events_in(response.iter_lines())
    for event in events:
        EVENT.validate_python(event, strict=True)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


def stream_of(client, **request):
    with client.responses.with_streaming_response.create(stream=True, **request) as response:
        return events_of(response)


@pytest.fixture(params=["whole", "streamed"])
def create(request, client):
    def whole(**fields):
        return Response.model_validate_json(
            client.responses.with_raw_response.create(**fields).text, strict=True
        )

    def streamed(**fields):
        events = stream_of(client, **fields)
        done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
        assert done == events[-1]["response"]["output"]
        assert events[-1]["type"] == f"response.{events[-1]['response']['status']}"
        return Response.model_validate(events[-1]["response"])

    return whole if request.param == "whole" else streamed


def test_a_response_has_its_text_and_its_requests_settings_and_is_not_stored(create, client):
    settings = {
        "instructions": "Be brief",
        "metadata": {"a": "b"},
        "temperature": 0.0,
        "max_output_tokens": 9,
    }
    reply = create(model="aye", input="Hi", store=True, **settings)
    assert (reply.output_text, reply.status, reply.store) == ("Aye, sir Bob.", "completed", False)
    assert settings.items() <= reply.model_dump().items()
    messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}]
    usage = client.chat.completions.create(model="aye", messages=messages).usage
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (usage.prompt_tokens, 4)
    assert reply.usage.total_tokens == usage.total_tokens


def test_reasoning_text_and_calls_are_items_with_arguments_as_written(create):
    reply = create(model="calling", input="Hi", tools=TOOLS)
    reasoning, message, *calls = reply.output
    assert (reasoning.content[0].text, message.content[0].text) == (THOUGHT, TEXT)
    assert [(call.namespace, call.name) for call in calls] == [(None, "weather"), ("ship", "clock")]
    assert [call.arguments for call in calls] == ARGUMENTS
    assert len({item.id for item in reply.output} | {call.call_id for call in calls}) == 6
    assert 0 < reply.usage.output_tokens_details.reasoning_tokens <= 4
    assert [tool.name for tool in reply.tools] == ["weather", "ship"]


def test_a_streams_events_come_in_order_and_add_up(client):
    events = stream_of(client, model="calling", input="Hi", tools=TOOLS)

    def item(stem, part):
        inner = [f"{stem}.delta", f"{stem}.done"]
        return [
            "output_item.added",
            *(["content_part.added", *inner, "content_part.done"] if part else inner),
            "output_item.done",
        ]

    items = (
        item("reasoning_text", True) + item("output_text", True) + 2 * item("function_call_arguments", False)
    )
    assert agents.runs_of(events) == [
        f"response.{name}" for name in ["created", "in_progress", *items, "completed"]
    ]
    ids = [each["id"] for each in events[-1]["response"]["output"]]
    assert all(event["item_id"] == ids[event["output_index"]] for event in events if "item_id" in event)
    deltas = [
        [event["delta"] for event in events if "delta" in event and event["item_id"] == each] for each in ids
    ]
    assert ["".join(parts) for parts in deltas] == [THOUGHT, TEXT, *ARGUMENTS]
    assert len(deltas[2]) > 1


def test_the_stream_helper_builds_the_response(client):
    with client.responses.stream(
        model="calling", input="Hi", tools=TOOLS[:1], parallel_tool_calls=False
    ) as stream:
        snapshots = [event.snapshot for event in stream if event.type.endswith("arguments.delta")]
        reply = stream.get_final_response()
    assert (snapshots[-1], reply.output_text) == (ARGUMENTS[0], TEXT)
    assert [item.type for item in reply.output] == ["reasoning", "message", "function_call"]


def test_a_long_text_comes_back_unharmed(create):
    assert create(model="long", input="Hi").output_text == "".join(agents.LONG)


def test_a_reply_that_reaches_its_length_is_incomplete(create):
    reply = create(model="calling", input="Hi", max_output_tokens=5)
    assert (reply.status, reply.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert [item.status for item in reply.output] == ["completed", "incomplete"]


def test_a_call_that_is_cut_is_incomplete(client):
    call = stream_of(client, model="calling", input="Hi", tools=TOOLS, max_output_tokens=8)[-1]["response"][
        "output"
    ][-1]
    assert (call["type"], call["status"]) == ("function_call", "incomplete")


def test_items_become_one_message_for_each_turn(client):
    def text(role, *parts, kind="input_text"):
        return {"type": "message", "role": role, "content": [{"type": kind, "text": part} for part in parts]}

    items = [
        text("developer", "Rules"),
        text("user", "a", "b"),
        {"role": "user", "content": "c"},
        {
            "type": "reasoning",
            "id": "rs",
            "summary": [],
            "content": [{"type": "reasoning_text", "text": "hm"}],
        },
        text("assistant", "So", kind="output_text"),
        {"type": "function_call", "call_id": "x", "name": "weather", "arguments": '{"town":"Oslo"}'},
        {"type": "function_call", "call_id": "y", "namespace": "ship", "name": "clock", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "x", "output": "rain"},
        {"type": "function_call_output", "call_id": "y", "output": [{"type": "input_text", "text": "noon"}]},
        {"type": "reasoning", "id": "rs", "summary": [{"type": "summary_text", "text": "wet"}]},
        {"role": "assistant", "content": "Rain"},
        text("developer", "New rules"),
        {"role": "user", "content": "d"},
    ]
    expected = expecting(
        *(WEATHER, CLOCK, "system: Be brief\nRules|user: a\nb\nc|"),
        'assistant: (hm)So [x weather {"town": "Oslo"}] [y ship__clock {}]|tool x: rain|tool y: noon|',
        "assistant: (wet)Rain|user: New rules\nd|",
    )
    client.responses.create(
        model="checking", instructions="Be brief", input=items, tools=TOOLS, extra_body=expected
    )
    with pytest.raises(openai.BadRequestError, match="chat template"):
        client.responses.create(model="checking", input=items, tools=TOOLS, extra_body=expected)


@pytest.mark.parametrize(
    ("fields", "seen"),
    [
        ({"reasoning": {"effort": "low"}}, ["thinking=True\neffort=low\n"]),
        ({"reasoning": {"effort": "none"}}, ["thinking=False\n"]),
        ({"reasoning": {"summary": "auto"}}, []),
        ({"tools": TOOLS, "tool_choice": "none"}, []),
        (
            {"tools": TOOLS, "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": TOOLS[:1]}},
            [WEATHER],
        ),
    ],
)
def test_the_template_gets_what_the_request_chooses(client, fields, seen):
    client.responses.create(model="checking", input="Hi", extra_body=expecting(*seen, "user: Hi|"), **fields)


@pytest.mark.parametrize("choice", ["required", {"type": "function", "name": "weather"}])
def test_a_forced_strict_call_fits_its_schema(create, choice):
    tool = {"type": "function", "name": "weather", "parameters": STRICT_SCHEMA, "strict": True}
    request = {"tools": [tool], "tool_choice": choice, "parallel_tool_calls": False, "max_output_tokens": 200}
    call = create(model="aye", input="Hi", **request).output[-1]
    assert call.name == "weather"
    jsonschema.validate(json.loads(call.arguments), STRICT_SCHEMA)


def test_the_parse_helper_gets_its_type(client):
    class Answer(pydantic.BaseModel):
        sure: bool

    reply = client.responses.parse(model="aye", input="Hi", text_format=Answer, max_output_tokens=200)
    assert isinstance(reply.output_parsed, Answer)


def test_a_coding_agents_next_turn_reuses_its_prefix(create, request):
    """The request has the form that Codex sends for a model that it does not know."""
    fields = {
        "model": "calling",
        "instructions": f"You are the agent of {request.node.name}. " * 6,
        "tools": [*TOOLS, {"type": "web_search", "external_web_access": False}],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "reasoning": {"effort": "medium", "summary": "auto"},
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "thread",
        "extra_body": {"client_metadata": {"turn": "1"}},
    }
    items = [{"role": "developer", "content": "Stay in the folder."}, {"role": "user", "content": "Hi"}]
    first = create(input=items, **fields)
    items += [item.to_dict() for item in first.output]
    items += [
        {"type": "function_call_output", "call_id": call.call_id, "output": "ok"} for call in first.output[2:]
    ]
    second = create(input=[*items, {"role": "developer", "content": "Now you may leave it."}], **fields)
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens // 32 * 32
    assert first.usage.input_tokens_details.cached_tokens < first.usage.input_tokens - 64


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id.*stores no responses"),
        ({"conversation": "conv_1"}, "conversation.*stores no responses"),
        ({"background": True}, "background.*stores no responses"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt.*stores no responses"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, r"input\[0\].id.*stores no responses"),
        ({"input": [{"id": "msg_1"}]}, "stores no responses"),
        ({"input": []}, "input"),
        ({"input": [{"role": "robot", "content": "Hi"}]}, "robot"),
        ({"input": [{"type": "web_search_call", "id": "ws_1"}]}, "web_search_call"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "input_image"),
        (
            {"input": [{"type": "function_call_output", "call_id": "x", "output": [{"type": "input_file"}]}]},
            "input_file",
        ),
        ({"tools": [{"type": "web_search"}]}, r"tools\[0\].type.*web_search"),
        ({"tools": [{"type": "custom", "name": "patch"}]}, "custom"),
        ({"tools": [TOOLS[1] | {"name": "n" * 200}]}, "at most 128 bytes"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "name": "absent"}}, "absent"),
        ({"tool_choice": "required"}, "no tools"),
        ({"tool_choice": {"type": "file_search"}}, "file_search"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"include": ["message.output_text.logprobs"]}, "logprobs"),
        ({"text": {"verbosity": "low"}}, "text.verbosity"),
        ({"text": {"format": {"type": "yaml"}}}, "yaml"),
        ({"context_management": [{"type": "compaction"}]}, "context_management"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(client, fields, words):
    with pytest.raises(openai.BadRequestError, match=words):
        client.responses.create(**{"model": "aye", "input": "Hi", "stream": True} | fields)


def test_stored_responses_are_said_to_be_absent(client):
    responses = client.responses
    for call in (responses.retrieve, responses.delete, responses.cancel, client.conversations.retrieve):
        with pytest.raises(openai.NotFoundError, match="stores no responses"):
            call("resp_1")


def test_a_stream_is_charged_for_what_it_keeps_until_it_ends(daemon, client):
    before = daemon.used("requests")
    with client.responses.create(stream=True, **ENDLESS | {"model": "long"}) as stream:
        deltas = (event.delta for event in stream if event.type == "response.output_text.delta")
        kept = sum(len(delta.encode()) for delta in itertools.islice(deltas, 100))
        assert daemon.used("requests") > before + kept
    eventually(lambda: daemon.used("requests") <= before + 64 * 1024)  # Connections are counted there too.


def test_a_stream_that_fails_says_so_to_agents_and_to_the_client(start, folder):
    daemon = start("--models", folder)
    client = chat.client_of(daemon)
    with client.responses.with_streaming_response.create(stream=True, **ENDLESS) as raw:
        stream = client.responses.create(stream=True, **ENDLESS)
        daemon.process.terminate()
        daemon.await_log("signal again")
        daemon.process.terminate()
        *_, failed, error = events_of(raw)
    assert (failed["type"], failed["response"]["status"], error["type"]) == (
        "response.failed",
        "failed",
        "error",
    )
    assert "stopping" in failed["response"]["error"]["message"]
    with pytest.raises(openai.APIError, match="stopping"):
        list(stream)
    daemon.process.wait()
