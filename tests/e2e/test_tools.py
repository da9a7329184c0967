"""A model with random weights, sampling hot, still makes the calls that a request demands.

It chats through published templates, and the jsonschema package judges what it writes.
"""

import copy
import json
import shutil
from pathlib import Path

import jsonschema
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.support import chat, gguf_files, models, tokenizer_kinds
from tests.support.daemon import refused

TEMPLATES = {
    "tags": "Qwen-Qwen2.5-7B-Instruct",
    "tags after reasoning": "Qwen-Qwen3-0.6B",
    "xml in reasoning": "Qwen3.5-4B",
    "mistral list": "mistralai-Mistral-Nemo-Instruct-2407",
    "mistral ids": "Mistral-Small-3.2-24B-Instruct-2506",
    "mistral": "mistralai-Ministral-3-14B-Reasoning-2512",
    "llama": "meta-llama-Llama-3.2-3B-Instruct",
    "gemma": "google-gemma-4-31B-it",
    "harmony": "openai-gpt-oss-120b",
    "granite": "ibm-granite-granite-3.3-2B-Instruct",
    "lfm2": "LFM2.5-8B-A1B",
    "phi": None,
}
PHI = "<|tool|>{{ tools | tojson }}<|/tool|>" + chat.TEMPLATE
ONE_CALL = {"llama", "harmony"}

SPECIAL = [
    "<think>", "</think>", "[THINK]", "[/THINK]", "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]", "<|python_tag|>",
    "<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>", "<channel|>", "<|channel|>", "<|message|>",
    "<|end|>", "<|start|>", "<|constrain|>", "<|tool_call|>", "<|/tool_call|>", "<|tool_call_start|>",
    "<|tool_call_end|>",
]  # fmt: skip
ORDINARY = ["<tool_call>", "</tool_call>", "\n</parameter>\n", '{"name": "', "functools["]


def tool(name, parameters=None, **more):
    function = {"name": name, "description": "A tool."} | ({"parameters": parameters} if parameters else {})
    return {"type": "function", "function": function | more}


def record(required=None, **properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties) if required is None else required,
        "additionalProperties": False,
    }


TEXT = {"type": "string"}
BOOKING = record(
    ["guest", "nights", "room", "code", "note"],
    guest=TEXT,
    nights={"type": "integer", "minimum": 1, "maximum": 14},
    room={"type": "string", "enum": ["single", "12", "true"]},
    code={"type": "string", "pattern": "^[0-9]{3}$"},
    note={"anyOf": [{"type": "string", "maxLength": 5}, {"type": "null"}]},
    paid={"type": "boolean"},
)
ROUTE = record(
    stops={"type": "array", "items": {"$ref": "#/$defs/stop"}, "minItems": 1, "maxItems": 2},
    cargo=record(["tons"], tons={"type": "number", "minimum": 0, "maximum": 5}, label=TEXT),
) | {
    "$defs": {"stop": record(port=TEXT | {"minLength": 2}, wait={"type": ["integer", "null"], "maximum": 9})}
}
SCHEMAS = {"book": BOOKING, "sail": ROUTE, "clock": record()}
LOOSE = [tool("book", BOOKING), tool("sail", ROUTE), tool("clock")]
STRICT = [tool(**each["function"], strict=True) for each in LOOSE]
VERDICT = record(fair={"type": "boolean"}, why=TEXT)
FORMAT = {"type": "json_schema", "json_schema": {"name": "verdict", "schema": VERDICT}}
UNENFORCEABLE = record(
    sizes={"type": "array", "items": {"enum": [1, 2]}, "maxItems": 3, "not": {"const": [1]}}
)
HELLO = [{"role": "user", "content": "Hello"}]


def named(name):
    return {"type": "function", "function": {"name": name}}


@pytest.fixture(scope="module")
def tokenizer():
    made = copy.deepcopy(tokenizer_kinds.make("byte_level"))
    made.add_special_tokens(SPECIAL)
    made.add_tokens(ORDINARY)
    return made


@pytest.fixture(scope="module")
def client(shared):
    with chat.client_of(shared) as made:
        yield made


@pytest.fixture(scope="module")
def requests(shared, tokenizer, tmp_path_factory):
    """For each dialect, a request that names its model."""
    size = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1, "num_hidden_layers": 1}
    model = models.llama(vocab_size=tokenizer.get_vocab_size(), max_position_embeddings=6000, **size)
    model.lm_head.weight.data /= 10  # So that the biases below decide what is likely.
    root = tmp_path_factory.mktemp("tools")
    tokenizer.save(str(models.save(root / "model", model) / "tokenizer.json"))
    published = gguf_files.llama_cpp() / "models/templates"
    # Chance alone would seldom write a mark, end a string or start a second call.
    likely = dict.fromkeys([*SPECIAL, *ORDINARY, *"{}],\n"], 8) | dict.fromkeys("bsc", 5)
    likely |= dict.fromkeys(['"', '<|"|>', "\n</parameter>\n"], 11) | {"</s>": 9}
    bias = {
        tokenizer.encode(text, add_special_tokens=False).ids[0]: amount for text, amount in likely.items()
    }
    sampling = {"temperature": 2, "seed": 1, "max_tokens": 2000, "logit_bias": bias}
    made = {}
    for index, (dialect, file) in enumerate(TEMPLATES.items()):
        source = (published / f"{file}.jinja").read_text() if file else PHI
        name = f"tools-{index}"
        shared.load(name, chat.with_template(shutil.copytree(root / "model", root / name), source))
        made[dialect] = sampling | {"model": name, "messages": HELLO}
    yield made
    for request in made.values():
        shared.triton.unload_model(request["model"])


@pytest.fixture(params=TEMPLATES)
def dialect(request):
    return request.param


@pytest.fixture
def ask(client, requests, dialect):
    return lambda n, **options: client.chat.completions.create(**requests[dialect], n=n, **options).choices


def checked_calls(choice):
    """The names of its calls, once each has been found valid."""
    calls = choice.message.tool_calls or []
    assert choice.finish_reason == ("tool_calls" if calls else "stop")
    for call in calls:
        jsonschema.validate(json.loads(call.function.arguments), SCHEMAS[call.function.name])
    assert len({call.id for call in calls}) == len(calls)
    return [call.function.name for call in calls]


def test_a_required_call_is_valid_and_the_reply_then_ends(ask, dialect):
    choices = ask(24, tools=STRICT, tool_choice="required")
    names = [checked_calls(choice) for choice in choices]
    assert all(names)
    assert {name for each in names for name in each} == set(SCHEMAS)
    assert (max(map(len, names)) == 1) == (dialect in ONE_CALL)
    assert [choice.message.content for choice in choices] == [None] * 24


def test_a_named_tool_is_called_once_by_its_schema_though_it_is_not_strict(ask):
    choices = ask(3, tools=LOOSE, tool_choice=named("book"), parallel_tool_calls=False)
    assert [checked_calls(choice) for choice in choices] == [["book"]] * 3


def test_with_strict_tools_text_is_free_and_any_call_is_valid(ask):
    choices = ask(24, tools=STRICT)
    names = [checked_calls(choice) for choice in choices]
    assert any(names)
    assert any(choice.message.content for choice in choices)


def test_with_tools_and_a_format_the_reply_is_calls_or_an_answer(ask):
    choices = ask(16, tools=STRICT, response_format=FORMAT)
    answers = [choice.message.content for choice in choices if not checked_calls(choice)]
    assert 0 < len(answers) < 16
    for answer in answers:
        jsonschema.validate(json.loads(answer), VERDICT)


def test_a_format_alone_holds_for_the_answer(ask):
    for choice in ask(4, response_format=FORMAT):
        jsonschema.validate(json.loads(choice.message.content), VERDICT)


@pytest.mark.parametrize("dialect", ["tags after reasoning", "xml in reasoning", "mistral", "harmony"])
def test_reasoning_comes_before_a_forced_call_and_is_counted(client, requests, dialect):
    reply = client.chat.completions.create(
        **requests[dialect], n=16, tools=STRICT, tool_choice=named("clock")
    )
    assert all(map(checked_calls, reply.choices))
    assert any(getattr(choice.message, "reasoning_content", None) for choice in reply.choices)
    assert 0 < reply.usage.completion_tokens_details.reasoning_tokens < reply.usage.completion_tokens


def test_the_deltas_of_a_stream_add_up_to_the_same_calls(client, requests, dialect):
    request = requests[dialect] | {"tools": STRICT, "tool_choice": named("sail"), "n": 2}
    state, deltas = ChatCompletionStreamState(), []
    for chunk in client.chat.completions.create(**request, stream=True):
        state.handle_chunk(chunk)
        deltas += chunk.choices[0].delta.tool_calls or []

    def functions(reply):
        assert all(map(checked_calls, reply.choices))
        return [[call.function.arguments for call in choice.message.tool_calls] for choice in reply.choices]

    whole = functions(client.chat.completions.create(**request))
    assert functions(state.current_completion_snapshot) == whole
    firsts = [delta for delta in deltas if delta.id or delta.type or delta.function.name]
    assert [(len(delta.id), delta.type) for delta in firsts] == [(9, "function")] * sum(map(len, whole))
    assert len(deltas) > 3 * len(firsts)


def test_grpc_streams_deltas_and_gives_each_call_whole(shared, requests):
    request = requests["gemma"]
    replies = list(
        shared.api.Generate(
            model=request["model"],
            chat={"messages": HELLO, "tools": map(json.dumps, STRICT), "forced_tool": "book"},
            logit_bias=[{"id": token, "bias": bias} for token, bias in request["logit_bias"].items()],
            temperature=2,
            seed=1,
        )
    )
    calls = [call for reply in replies for call in reply.tool_calls]
    deltas = [delta for reply in replies for delta in reply.tool_call_deltas]
    assert len(deltas) > len(calls) > 0
    for index, call in enumerate(calls):
        own = [delta for delta in deltas if delta.index == index]
        assert [delta.name for delta in own] == ["book"] + [""] * (len(own) - 1)
        assert "".join(delta.arguments for delta in own) == call.arguments
        assert len(call.id) == 9
        jsonschema.validate(json.loads(call.arguments), BOOKING)


@pytest.mark.parametrize("dialect", ["tags"])
def test_a_call_that_is_cut_short_says_so(client, requests, dialect):
    request = requests[dialect] | {"max_tokens": 40, "logit_bias": {}}
    (choice,) = client.chat.completions.create(**request, tools=STRICT, tool_choice=named("book")).choices
    assert choice.finish_reason == "length"


@pytest.mark.parametrize("dialect", ["tags"])
def test_allowed_tools_narrow_the_choice(ask):
    allowed = {"mode": "required", "tools": [named("clock"), named("sail")]}
    choices = ask(12, tools=LOOSE, tool_choice={"type": "allowed_tools", "allowed_tools": allowed})
    assert {name for choice in choices for name in checked_calls(choice)} == {"clock", "sail"}


@pytest.mark.parametrize("dialect", ["tags"])
def test_a_schema_that_cannot_be_enforced_is_refused_only_if_it_is_strict(shared, requests, ask):
    strict = tool("pack", UNENFORCEABLE, strict=True)
    with pytest.raises(openai.BadRequestError, match=r"strict tool 'pack'.*not"):
        ask(1, tools=[*LOOSE, strict])
    with refused("INVALID_ARGUMENT", "strict tool 'pack'"):
        request = {"messages": HELLO, "tools": [json.dumps(strict)]}
        list(shared.api.Generate(model=requests["tags"]["model"], chat=request))

    for choice in ask(4, tools=[tool("pack", UNENFORCEABLE)], tool_choice="required"):
        assert set(json.loads(choice.message.tool_calls[0].function.arguments)["sizes"]) <= {1, 2}
    (choice,) = ask(1, tools=[tool("pack", {"$ref": "#/nowhere"})], tool_choice="required")
    assert isinstance(json.loads(choice.message.tool_calls[0].function.arguments), dict)


@pytest.mark.parametrize("dialect", ["tags"])
def test_a_forced_tool_that_is_costly_to_compile_is_still_called(ask):
    costly = record(**{f"line{size}": TEXT | {"maxLength": size} for size in range(40)})
    choices = ask(4, tools=[tool("log", costly), *LOOSE], tool_choice=named("log"), parallel_tool_calls=False)
    for choice in choices:
        (call,) = choice.message.tool_calls
        assert "line0" not in json.loads(call.function.arguments)


@pytest.mark.parametrize("dialect", ["tags"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tool_choice": "required"}, "there are no tools"),
        ({"tools": LOOSE, "tool_choice": named("moor")}, "'moor', which is not among the tools"),
        ({"tools": LOOSE, "tool_choice": "any"}, "auto, none, required"),
        ({"tools": LOOSE, "tool_choice": {"type": "custom"}}, "only function and allowed_tools"),
        ({"tools": LOOSE, "tool_choice": {"type": "allowed_tools"}}, "must have a tool"),
        ({"tools": [tool("clock", strict="yes")]}, "'strict' of tool 'clock'"),
    ],
)
def test_a_bad_choice_of_tools_is_refused(ask, options, message):
    with pytest.raises(openai.BadRequestError, match=message):
        ask(1, **options)


def test_a_trained_model_fills_in_a_forced_call(client, serve, tmp_path):
    """SmolLM2's own template has no place for tools, so it gets Qwen's, whose turns are written alike."""
    template = gguf_files.llama_cpp() / f"models/templates/{TEMPLATES['tags']}.jinja"
    for file in Path(models.download("HuggingFaceTB/SmolLM2-135M-Instruct")).glob("*.*"):
        (tmp_path / file.name).symlink_to(file)
    shutil.copy(template, tmp_path / "chat_template.jinja")
    weather = record(city=TEXT | {"maxLength": 20}, unit={"enum": ["celsius", "fahrenheit"]})
    (choice,) = client.chat.completions.create(
        model=serve(tmp_path),
        messages=[{"role": "user", "content": "What is the weather in Paris?"}],
        tools=[tool("weather", weather, strict=True)],
        tool_choice="required",
        parallel_tool_calls=False,
        max_tokens=80,
    ).choices
    arguments = json.loads(choice.message.tool_calls[0].function.arguments)
    jsonschema.validate(arguments, weather)
    assert "Paris" in arguments["city"]
