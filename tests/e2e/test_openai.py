"""The stock OpenAI client drives every route."""

import shutil

import numpy as np
import openai
import pytest
import torch
import transformers
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.support import chat, models, tokenizer_kinds
from tests.support.chat import WEATHER, client_of
from tests.support.daemon import text_of

HELLO = [{"role": "user", "content": "Hello there"}]
TOKENIZER = tokenizer_kinds.make("byte_level")


@pytest.fixture(scope="module")
def client(shared):
    with client_of(shared) as made:
        yield made


@pytest.fixture
def talker(serve, zoo, tmp_path):
    return serve(chat.with_template(shutil.copytree(zoo / "llama", tmp_path / "talker")))


def both_ways(client, **request):
    """The whole reply's choice, once the stream has been found to join to the same."""
    whole = client.chat.completions.create(**request)
    state = ChatCompletionStreamState()
    for chunk in client.chat.completions.create(
        **request, stream=True, stream_options={"include_usage": True}
    ):
        state.handle_chunk(chunk)
    joined = state.current_completion_snapshot

    def essence(reply):
        choice = reply.choices[0]
        calls = [(call.function.name, call.function.arguments) for call in choice.message.tool_calls or []]
        reasoning = getattr(choice.message, "reasoning_content", None)
        return choice.message.content or "", reasoning, calls, choice.finish_reason, reply.usage.total_tokens

    assert essence(joined) == essence(whole)
    return essence(whole)[:4]


def test_models_are_listed_and_found(client, shared, zoo):
    shared.load("org/listed", zoo / "llama")
    assert {"llama", "bert", "org/listed"} <= {model.id for model in client.models.list()}
    assert client.models.retrieve("org/listed").object == "model"
    shared.triton.unload_model("org/listed")
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("org/listed")


def test_a_chat_is_its_templates_prompt_continued(client, shared, talker):
    prompt = "<s>system: Be\nbrief</s><s>user: Hello there</s><s>assistant:"
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": text} for text in ("Be", "brief")]},
        *HELLO,
    ]
    request = {"model": talker, "messages": messages, "max_completion_tokens": 9, "tools": []}
    assert both_ways(client, **request) == (
        text_of(shared.generate("llama", prompt, max_tokens=9)),
        None,
        [],
        "length",
    )
    usage = client.chat.completions.create(**request).usage
    assert (usage.prompt_tokens, usage.completion_tokens) == (len(TOKENIZER.encode(prompt).ids), 9)


def test_the_second_turn_reuses_the_firsts_prefix(client, talker):
    messages = [{"role": "user", "content": " ".join(tokenizer_kinds.CORPUS[:3])}]
    first = client.chat.completions.create(model=talker, messages=messages, max_tokens=5)
    messages += [first.choices[0].message, *HELLO]
    second = client.chat.completions.create(model=talker, messages=messages, max_tokens=5)
    assert first.usage.prompt_tokens_details.cached_tokens == 0
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens // 32 * 32 > 0


def test_completions_take_texts_tokens_and_several_choices(client, shared):
    texts = ["The quick", "A lazy dog"]
    expected = [text_of(shared.generate("llama", text, max_tokens=16)) for text in texts]
    for prompt in (texts, [TOKENIZER.encode(text).ids for text in texts]):
        reply = client.completions.create(model="llama", prompt=prompt, n=2, temperature=0)
        assert [(choice.index, choice.text) for choice in reply.choices] == list(
            enumerate(np.repeat(expected, 2))
        )
        assert reply.usage.prompt_tokens == sum(len(TOKENIZER.encode(text).ids) for text in texts)
    streamed = ["", ""]
    for chunk in client.completions.create(model="llama", prompt=texts, stream=True):
        streamed[chunk.choices[0].index] += chunk.choices[0].text
    assert streamed == expected

    sampled = {"model": "llama", "prompt": "The", "temperature": 2, "n": 3}
    first, again, other = (
        [each.text for each in client.completions.create(**sampled, seed=seed).choices] for seed in (7, 7, 70)
    )
    assert first == again != other
    assert len(set(first)) == 3


def test_many_open_ended_choices_do_not_wait_for_each_other(start, tmp_path):
    folder = chat.reciting(tmp_path / "models/brief", ["Yes"])
    models.edit_json(folder / "config.json", max_position_embeddings=1_000_000)
    reply = client_of(start("--models", folder.parent, memory="180MiB")).chat.completions.create(
        model="brief", messages=HELLO, n=100, temperature=0, logprobs=True, top_logprobs=20
    )
    assert [choice.message.content for choice in reply.choices] == ["Yes"] * 100


def test_logprobs_penalties_and_biases_follow_their_definitions(client, zoo, talker):
    model, prompt = (
        models.reference(zoo / "llama"),
        TOKENIZER.encode("<s>user: Hello there</s><s>assistant:").ids,
    )
    bias = {100: 4.0, 101: 3.5, 2: -100}
    new, expected = [], []
    for _ in range(30):
        logits = torch.tensor(models.logits_of(model, prompt + new)[-1])
        counts = torch.bincount(torch.tensor(new, dtype=torch.long), minlength=len(logits))
        scores = logits - 0.3 * counts - 0.6 * (counts > 0)
        scores[list(bias)] += torch.tensor(list(bias.values()))
        new.append(int(scores.argmax()))
        expected.append([logits.log_softmax(0)[new[-1]], *logits.log_softmax(0).topk(3).values])
    assert 2 < len(set(new)) < 30
    options = {"max_tokens": 30, "frequency_penalty": 0.3, "presence_penalty": 0.6, "logit_bias": bias}

    request = {"model": talker, "messages": HELLO, "logprobs": True, "top_logprobs": 3, **options}
    content = client.chat.completions.create(**request).choices[0].logprobs.content
    models.assert_close(
        np.array([[each.logprob, *(top.logprob for top in each.top_logprobs)] for each in content]), expected
    )
    assert bytes(byte for each in content for byte in each.bytes).decode(
        errors="replace"
    ) == TOKENIZER.decode(new, False)
    chunks = client.chat.completions.create(**request, stream=True)
    assert [each.token for chunk in chunks for each in chunk.choices[0].logprobs.content] == [
        each.token for each in content
    ]
    legacy = (
        client.completions.create(model="llama", prompt=prompt, logprobs=3, **options).choices[0].logprobs
    )
    models.assert_close(
        np.array([legacy.token_logprobs, [max(top.values()) for top in legacy.top_logprobs]]).T,
        np.array(expected)[:, :2],
    )


OSLO, BERN = ("weather", '{"town": "Oslo"}'), ("weather", '{"town": "Bern"}')


@pytest.mark.parametrize(
    ("pieces", "special", "options", "expected"),
    [
        (["Ahoy", " there", "ST", "OP now"], [], {"stop": ["STOP"]}, ("Ahoy there", None, [], "stop")),
        (
            ["<th", "ink>\nLet me", " see \n</", "think>\n", "\nIt is 4 <", " 5"],
            [],
            {},
            ("It is 4 < 5", "Let me see", [], "stop"),
        ),
        (
            ["<think>", "Hm", "</think>", "Done"],
            ["<think>", "</think>"],
            {"max_tokens": 2},
            ("", "Hm", [], "length"),
        ),
        (
            [
                "One moment.\n<tool",
                '_call>\n{"name": "weather", "argu',
                'ments": {"town":"Oslo"}}\n</tool_call>\n',
                '<tool_call>{"arguments": {"town": "Bern"}, "name": "weather"}</tool_call>',
            ],
            [],
            {},
            ("One moment.", None, [("weather", '{"town":"Oslo"}'), BERN], "tool_calls"),
        ),
        (
            ["[TOOL_CALLS]", ' [{"name": "weather", "arguments": {"town": "Oslo"}}]'],
            ["[TOOL_CALLS]"],
            {},
            ("", None, [OSLO], "tool_calls"),
        ),
        (
            ["[TOOL_CALLS]", "weather", "[ARGS]", '{"town": "Oslo"}'],
            ["[TOOL_CALLS]", "[ARGS]"],
            {},
            ("", None, [OSLO], "tool_calls"),
        ),
        (
            ["<|python_tag|>", '{"name": "weather", "parameters": {"town": "Oslo"}}'],
            ["<|python_tag|>"],
            {},
            ("", None, [OSLO], "tool_calls"),
        ),
        (
            ['{"name": "weather", "parameters":', ' {"town": "Bern"}}'],
            [],
            {"tool_choice": {"type": "function", "function": {"name": "weather"}}},
            ("", None, [BERN], "tool_calls"),
        ),
        (
            ["So <tool_call>{oops", "</tool_call> on"],
            [],
            {},
            ("So <tool_call>{oops</tool_call> on", None, [], "stop"),
        ),
        (['{"plain": ', "1}"], [], {}, ('{"plain": 1}', None, [], "stop")),
        (
            ['{"name": "weather", "parameters": {}}'],
            [],
            {"tool_choice": "none"},
            ('{"name": "weather", "parameters": {}}', None, [], "stop"),
        ),
    ],
)
def test_reasoning_and_tool_calls_are_told_from_content(
    client, serve, tmp_path, pieces, special, options, expected
):
    name = serve(chat.reciting(tmp_path, pieces, special))

    assert both_ways(client, model=name, messages=HELLO, tools=[WEATHER], **options) == expected


def test_a_call_and_its_result_go_back_through_the_template(client, serve, tmp_path):
    template = (
        "{% if messages | length > 1 %}"
        "{{ raise_exception(messages[1].tool_calls[0].function.arguments.town ~ "
        "(messages[1].tool_calls[0].id == messages[2].tool_call_id) ~ messages[1].reasoning_content ~ "
        "mood) }}{% endif %}{{ tools | length }} <think>\n"
    )
    name = serve(
        chat.reciting(
            tmp_path,
            ["Why</think>", '{"name": "weather", "parameters": {"town": "Oslo"}}'],
            template=template,
        )
    )
    message = client.chat.completions.create(model=name, messages=HELLO, tools=[WEATHER]).choices[0].message
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "rain"}
    with pytest.raises(openai.BadRequestError, match="OsloTrueWhycalm"):
        client.chat.completions.create(
            model=name,
            messages=[*HELLO, message, result],
            extra_body={"chat_template_kwargs": {"mood": "calm"}},
        )


def test_the_published_chat_model_answers_as_transformers_does(client, serve):
    folder = models.download("HuggingFaceTB/SmolLM2-135M-Instruct")
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    new = models.reference(folder).generate(**inputs, max_new_tokens=7, do_sample=False)[
        0, inputs.input_ids.shape[1] :
    ]
    assert both_ways(client, model=serve(folder), messages=messages, max_tokens=7)[0] == tokenizer.decode(
        new, skip_special_tokens=True
    )


def test_embeddings_come_as_floats_or_base64(client, shared):
    texts = tokenizer_kinds.CORPUS[:5]
    expected = shared.embed("bert", text_input=texts)
    ids = [tokenizer_kinds.make("word_piece").encode(text).ids for text in texts]
    for options in ({"input": texts}, {"input": texts, "encoding_format": "float"}, {"input": ids}):
        reply = client.embeddings.create(model="bert", **options)
        assert np.array_equal(np.float32([each.embedding for each in reply.data]), expected)
        assert reply.usage.prompt_tokens == sum(map(len, ids))
    for dimensions in (1, 2, 3):
        (cut,) = client.embeddings.create(model="bert", input=texts[0], dimensions=dimensions).data
        assert np.array_equal(np.float32(cut.embedding), expected[0, :dimensions])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("changes", "status", "code", "fragment"),
    [
        ({"model": "absent"}, 404, "model_not_found", "no model 'absent'"),
        ({"model": "bert"}, 400, "invalid_argument", "is an encoder"),
        ({"model": "llama"}, 422, "failed_precondition", "no chat template"),
        ({"messages": []}, 400, "invalid_argument", "'messages' is a list of 0"),
        (
            {"messages": [{"role": "user", "content": 5}]},
            400,
            "invalid_argument",
            "'messages[0].content' is 5",
        ),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            400,
            "invalid_argument",
            "only text",
        ),
        (
            {"messages": [{"role": "user", "content": "a b " * 900}]},
            400,
            "context_length_exceeded",
            "700 tokens",
        ),
        ({"temperature": -1}, 400, "invalid_argument", "temperature is -1"),
        ({"max_tokens": 1.5}, 400, "invalid_argument", "whole number"),
        ({"logprobs": True, "top_logprobs": 21}, 400, "invalid_argument", "0 to 20"),
        ({"logit_bias": {"613": 1}}, 400, "invalid_argument", "token 613"),
        ({"n": 129}, 400, "invalid_argument", "128 choices"),
        ({"verbosity": "low"}, 400, "invalid_argument", "not implemented"),
        (
            {"tool_choice": {"type": "function", "function": {"name": "x"}}},
            400,
            "invalid_argument",
            "not among the tools",
        ),
    ],
)
def test_errors_have_openais_shape(client, talker, stream, changes, status, code, fragment):
    with pytest.raises(openai.APIStatusError) as caught:
        client.chat.completions.create(**{"model": talker, "messages": HELLO, "stream": stream} | changes)
    assert (caught.value.status_code, caught.value.code, caught.value.type) == (
        status,
        code,
        "invalid_request_error",
    )
    assert fragment in caught.value.body["message"]


def test_the_other_routes_errors(client):
    for call, fragment in [
        (lambda: client.embeddings.create(model="bert", input="a", dimensions=88), "1 to 87"),
        (lambda: client.embeddings.create(model="bert", input=[]), "'input' is a list of 0"),
        (lambda: client.embeddings.create(model="bert", input=[[5, -1]]), r"input\[0\]\[1\]"),
        (lambda: client.completions.create(model="llama", prompt="a", suffix="b"), "not implemented"),
        (lambda: client.completions.create(model="ids-only", prompt=[5]), "no tokenizer"),
        (lambda: client.completions.create(model="llama", prompt=[[5], [613]]), "token id 613"),
    ]:
        with pytest.raises(openai.BadRequestError, match=fragment):
            call()
    with pytest.raises(openai.NotFoundError, match="no route"):
        client.images.generate(prompt="a")
