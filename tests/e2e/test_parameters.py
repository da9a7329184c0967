"""A generation's parameter is followed or refused by name, over HTTP and Triton alike."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from openai.types import completion_create_params
from openai.types.chat import completion_create_params as chat_params
from tokenizers import Tokenizer
from tokenizers.processors import TemplateProcessing

from tests.support import chat, models, tokenizer_kinds
from tests.support.chat import WEATHER
from tests.support.daemon import Stream, ids_of, parameter_of, prompt_tensors, refused, tensors, text_of

TOKENIZER = tokenizer_kinds.make("byte_level")
TEXT = "The quick brown fox"
PROMPT = TOKENIZER.encode(TEXT).ids
HELLO = [{"role": "user", "content": "Hello"}]
MANUAL = Path(__file__).parents[2] / "docs/openai.md"


@pytest.fixture(scope="module")
def transformers_ids(zoo):
    model = models.reference(zoo / "llama")

    def generate(**options):
        return model.generate(torch.tensor([PROMPT]), do_sample=False, **options)[0, len(PROMPT) :].tolist()

    return generate


def complete(daemon, route="completions", **body):
    status, reply = chat.post(daemon, f"/v1/{route}", {"model": "llama"} | body)
    assert status == 200, reply
    return reply


def texts(daemon, **body):
    return [choice["text"] for choice in complete(daemon, prompt=TEXT, **body)["choices"]]


def refusal(daemon, route, **body):
    status, reply = chat.post(daemon, f"/v1/{route}", {"model": "llama"} | body)
    assert status == 400, reply
    return reply["error"]["message"]


def as_triton(parameters):
    """A parameter holds one plain value, so a list or an object goes as JSON text."""
    return {
        name: json.dumps(value) if isinstance(value, list | dict) else value
        for name, value in parameters.items()
    }


def assert_gives(daemon, parameters, ids, text_ids=None):
    """On both protocols. The cache holds earlier answers to the same prompt, so its key is checked too."""
    assert ids_of(daemon.generate("llama", PROMPT, **as_triton(parameters))) == ids
    inputs = tensors(input_ids=[PROMPT], sampling_parameters=json.dumps(parameters))
    assert ids_of(daemon.infer("llama", inputs)) == ids
    assert texts(daemon, **parameters) == [TOKENIZER.decode(ids if text_ids is None else text_ids)]


def test_other_servers_names_give_transformers_answer(shared, transformers_ids):
    plain = transformers_ids(max_new_tokens=20)
    for name in ("max_tokens", "max_new_tokens", "n_predict", "request_output_len"):
        assert_gives(shared, {name: 20}, plain)
    length = len(PROMPT) + 18
    assert_gives(shared, {"max_length": length}, transformers_ids(max_length=length))
    assert_gives(shared, {"max_tokens": 20, "do_sample": False, "temperature": 3.0}, plain)
    penalized = transformers_ids(max_new_tokens=20, repetition_penalty=3.0)
    assert penalized != plain
    assert_gives(shared, {"max_tokens": 20, "repeat_penalty": 3.0}, penalized)
    with refused("INVALID_ARGUMENT", f"max_length is {len(PROMPT)}", "counts the prompt"):
        shared.generate("llama", PROMPT, max_length=len(PROMPT))
    unlimited = complete(shared, prompt=[5] * 680, n_predict=-1, ignore_eos=True)
    assert unlimited["usage"]["completion_tokens"] == 20


def test_only_allowed_tokens_are_picked(shared, transformers_ids):
    allowed = list(range(70, 90))
    assert_gives(shared, {"max_tokens": 12}, transformers_ids(max_new_tokens=12))
    expected = transformers_ids(max_new_tokens=12, prefix_allowed_tokens_fn=lambda *_: allowed)
    assert_gives(shared, {"max_tokens": 12, "allowed_token_ids": allowed}, expected)
    hot = {"temperature": 50, "repetition_penalty": 1.3, "max_tokens": 60, "allowed_token_ids": allowed[:3]}
    replies = shared.api.Generate(model="llama", text=TEXT, **hot)
    assert {token for reply in replies for token in reply.ids} == set(allowed[:3])
    assert "allowed_token_ids" in refusal(shared, "completions", prompt=TEXT, allowed_token_ids=[613])
    assert "allowed_token_ids" in refusal(shared, "completions", prompt=TEXT, allowed_token_ids=[])


def test_a_request_may_name_the_tokens_that_end_it(shared, transformers_ids):
    plain = transformers_ids(max_new_tokens=12)
    assert_gives(shared, {"max_tokens": 12}, plain)
    end = plain[6]
    expected = transformers_ids(max_new_tokens=12, eos_token_id=end)
    assert 1 < len(expected) < 12
    for parameters in (
        {"end_id": end},
        {"stop_token_ids": [end]},
        {"stop_token_ids": [end], "ignore_eos": True},
    ):
        assert_gives(shared, {"max_tokens": 12} | parameters, expected, expected[:-1])
    *_, last = shared.api.Generate(model="llama", text=TEXT, max_tokens=12, stop_token_ids=[end])
    assert (last.generated_tokens, last.finish_reason) == (len(expected), 2)
    # end_id takes the place of the model's own end, and stop_token_ids adds to it.
    ending = {"max_tokens": 3, "logit_bias": '{"2": 100}'}
    assert ids_of(shared.generate("llama", PROMPT, end_id=-1, **ending)) == [2, 2, 2]
    assert ids_of(shared.generate("llama", PROMPT, stop_token_ids=end, **ending)) == [2]


@pytest.mark.parametrize("name", ["stop_sequences", "stop_words", "stop_strings"])
def test_stop_strings_have_other_names(shared, serve, tmp_path, name):
    model = serve(chat.reciting(tmp_path, ["Ahoy", " there", " mate"]))
    assert text_of(shared.generate(model, "x", **{name: '["never", " the"]'})) == "Ahoy"
    assert text_of(shared.generate(model, "x", **{name: " mate"})) == "Ahoy there"
    assert texts(shared, model=model, **{name: [" the"]}) == ["Ahoy"]


@pytest.mark.parametrize(
    "choice", [{"top_p": 0.9}, {"top_k": 30}, {"min_p": 0.01}, {"do_sample": True}], ids=str
)
def test_a_request_that_says_how_to_sample_samples_at_1(shared, choice):
    options = {"max_tokens": 20, "ignore_eos": True} | choice
    expected = texts(shared, seed=5, temperature=1, **options)
    assert texts(shared, seed=5, **options) == expected != texts(shared, seed=5, temperature=0, **options)
    assert [text_of(shared.generate("llama", TEXT, random_seed=5, **options))] == expected


def test_several_choices_differ_unless_they_are_told_to_be_greedy(shared):
    assert texts(shared, n=3, seed=5) == texts(shared, n=3, seed=5, temperature=1)
    assert len(set(texts(shared, n=3, ignore_eos=True))) == 3
    assert texts(shared, n=3, temperature=0) == texts(shared) * 3


def test_a_model_that_names_a_temperature_is_sampled_at_that(shared, serve, zoo, tmp_path):
    folder = shutil.copytree(zoo / "llama", tmp_path / "model")
    models.edit_json(folder / "generation_config.json", temperature=3.0)
    model, options = serve(folder), {"n": 2, "seed": 5, "top_k": 20}
    assert texts(shared, model=model, **options) == texts(shared, temperature=3.0, **options)
    assert texts(shared, model=model) == texts(shared, temperature=0)


def test_documents_and_reasoning_effort_reach_a_template_that_uses_them(shared, serve, zoo, tmp_path):
    template = (
        "{{ reasoning_effort }}{% for each in documents %}{{ each.title }}: {{ each.text }}{% endfor %}"
    )
    folder = chat.with_template(shutil.copytree(zoo / "llama", tmp_path / "uses"), template)
    given = {"reasoning_effort": "high", "documents": [{"title": "Ships", "text": "They carry ballast."}]}
    prompt = transformers.PreTrainedTokenizerFast(
        tokenizer_object=TOKENIZER, chat_template=template
    ).apply_chat_template(HELLO, tokenize=False, **given)
    reply = complete(shared, "chat/completions", model=serve(folder), messages=HELLO, max_tokens=8, **given)
    plain = complete(shared, prompt=prompt, max_tokens=8)
    assert reply["usage"]["prompt_tokens"] == plain["usage"]["prompt_tokens"]
    assert reply["choices"][0]["message"]["content"] == plain["choices"][0]["text"]
    model = serve(chat.with_template(shutil.copytree(zoo / "llama", tmp_path / "lacks")))
    for name, value in given.items():
        assert name in refusal(shared, "chat/completions", model=model, messages=HELLO, **{name: value})


def test_a_seed_of_minus_1_is_any_seed(shared):
    options = {"seed": -1, "temperature": 2.0, "max_tokens": 20, "ignore_eos": True}
    assert texts(shared, **options) != texts(shared, **options)
    assert len({text_of(shared.generate("llama", TEXT, **options)) for _ in range(2)}) == 2
    command = ["generate", "llama", TEXT, "--temperature", "2", "-n", "20", "--ignore-eos", "--seed"]
    assert shared.cli(*command, "-1").stdout != shared.cli(*command, "-1").stdout
    assert shared.cli(*command, "4").stdout == shared.cli(*command, "4").stdout


@pytest.mark.parametrize("added", [False, True])
def test_special_tokens_are_added_as_the_request_says(shared, serve, zoo, tmp_path, added):
    folder = chat.with_template(
        shutil.copytree(zoo / "llama", tmp_path / "model"), "<s>{{ messages[0].content }}"
    )
    tokenizer = Tokenizer.from_str(TOKENIZER.to_str())
    tokenizer.post_processor = TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    model, expected = serve(folder), tokenizer.encode("<s>Hello", add_special_tokens=added).ids
    options = {"max_tokens": 1, "add_special_tokens": added}
    for route, body in {
        "completions": {"prompt": "<s>Hello"},
        "chat/completions": {"messages": HELLO},
    }.items():
        assert complete(shared, route, model=model, **body, **options)["usage"]["prompt_tokens"] == len(
            expected
        )
    reply = shared.infer(model, prompt_tensors("<s>Hello"), ["token_ids"], **options)
    assert reply.as_numpy("token_ids")[0].tolist() == expected
    first = next(shared.api.Generate(model=model, text="<s>Hello", return_prompt_ids=True, **options))
    assert list(first.prompt_ids) == expected


@pytest.mark.parametrize(
    "pieces",
    [
        [
            '<tool_call>{"name": "weather", "arguments": {"town": "Oslo"}}</tool_call>',
            '<tool_call>{"name": "weather", "arguments": {"town": "Bern"}}</tool_call>',
        ],
        [
            '[TOOL_CALLS][{"name": "weather", "arguments": {"town": "Oslo"}},',
            '{"name": "weather", "arguments": {"town": "Bern"}}]',
        ],
    ],
    ids=["tagged", "listed"],
)
def test_without_parallel_calls_a_reply_has_one(shared, serve, tmp_path, pieces):
    model = serve(chat.reciting(tmp_path, pieces))

    def towns(**options):
        (choice,) = complete(
            shared, "chat/completions", model=model, messages=HELLO, tools=[WEATHER], **options
        )["choices"]
        assert choice["finish_reason"] == "tool_calls"
        return [json.loads(call["function"]["arguments"])["town"] for call in choice["message"]["tool_calls"]]

    for _ in range(2):  # The second time, each comes from the cache.
        assert towns(parallel_tool_calls=False) == ["Oslo"]
        assert towns(parallel_tool_calls=True) == ["Oslo", "Bern"]


@pytest.mark.parametrize(
    ("name", "value", "neutral"),
    [
        ("bad_words_ids", [[5]], []),
        ("bad_words", ["fox"], ""),
        ("continue_final_message", True, False),
        ("typical_p", 0.5, 1.0),
        ("mirostat", 2, 0),
        ("dry_multiplier", 0.8, 0.0),
        ("repeat_last_n", 64, -1),
        ("beam_width", 2, 1),
        ("use_beam_search", True, False),
        ("skip_special_tokens", False, 1),
        ("modalities", ["audio"], ["text"]),
        ("no_repeat_ngram_size", 2, 0),
        ("documents", [{"text": "a"}], []),
    ],
)
def test_what_is_not_implemented_is_refused_unless_it_changes_nothing(shared, name, value, neutral):
    assert f"'{name}' is" in refusal(shared, "completions", prompt=TEXT, **{name: value})
    with refused("INVALID_ARGUMENT", f"'{name}' is", "not implemented"):
        shared.generate("llama", TEXT, **as_triton({name: value}))
    plain = ids_of(shared.generate("llama", TEXT, max_tokens=3))
    assert_gives(shared, {"max_tokens": 3, name: neutral}, plain)


def test_the_manual_accounts_for_every_parameter_of_the_openai_client():
    named = set(re.findall(r"`(\w+)", MANUAL.read_text()))
    for kind in (chat_params.CompletionCreateParamsBase, completion_create_params.CompletionCreateParamsBase):
        assert set(kind.__annotations__) - named == set()


def test_all_that_the_manual_calls_refused_is(shared):
    table = MANUAL.read_text().split("## Refused parameters")[1]
    rows = re.findall(r"^\| (Completions|Embeddings)[^|]*\|(.*)\|$", table, re.MULTILINE)
    assert len(rows) > 5
    for kind, row in rows:
        for name in re.findall(r"`(\w+)`", row):
            route, body = (
                ("completions", {"prompt": "a"}) if kind == "Completions" else ("embeddings", {"input": "a"})
            )
            assert f"'{name}' is 7, which would change" in refusal(shared, route, **body | {name: 7})


def test_triton_gives_the_prompt_too_if_it_is_asked_to(shared):
    plain = shared.generate("llama", TEXT, max_tokens=5)
    for prompt in ({"text_input": TEXT}, {"input_ids": [PROMPT]}):
        inputs = tensors(**prompt, exclude_input_in_output=np.array([True]))
        assert text_of(shared.infer("llama", inputs, max_tokens=5)) == text_of(plain)
        inputs = tensors(**prompt, exclude_input_in_output=np.array([False]))
        whole = shared.infer("llama", inputs, max_tokens=5)
        assert (text_of(whole), ids_of(whole)) == (TEXT + text_of(plain), PROMPT + ids_of(plain))
    with Stream(shared.address) as stream:
        stream.send("llama", prompt_tensors(TEXT), max_tokens=5, exclude_input_in_output=False)
        assert "".join(map(text_of, stream.until_final())) == TEXT + text_of(plain)


def test_tritons_timeout_ends_one_request_and_not_its_stream(shared):
    inputs, endless = prompt_tensors([5]), {"max_tokens": 100_000, "ignore_eos": True}
    with refused("DEADLINE_EXCEEDED", "timeout expired"):
        shared.triton.infer("endless", inputs, timeout=50_000, parameters=endless)
    with Stream(shared.address) as stream:
        stream.client.async_stream_infer(
            "endless", inputs, timeout=50_000, parameters=endless | {"stream": False}
        )
        assert "DEADLINE_EXCEEDED" in str(stream.next())
        stream.client.async_stream_infer("llama", inputs, timeout=600_000_000, parameters={"max_tokens": 2})
        assert parameter_of(stream.until_final()[-1], "finish_reason") == "length"


def test_a_long_parameter_is_refused_if_it_is_read_and_else_left_alone(shared):
    plain = shared.generate("llama", "a", max_tokens=2).as_numpy("output_ids").tolist()
    noted = shared.generate("llama", "a", max_tokens=2, note="é" * 50_000)
    assert noted.as_numpy("output_ids").tolist() == plain
    for name in ["stop", "temperature", "bad_words_ids"]:
        with refused("INVALID_ARGUMENT", name):
            shared.generate("llama", "a", **{name: "é" * 50_000})
