"""A model in Ollama's store gets the prompts that Ollama gave it in tests/support/record_ollama.py."""

import json

import pytest

from tests.support import chat, models, ollama_store, record_ollama, tokenizer_kinds
from tests.support.daemon import refused
from tests.support.ollama_store import prompt_ids
from tests.support.record_ollama import ASKED, CHATS, MODELS, TOOLS

RECORDED = json.loads(record_ollama.PROMPTS.read_text())
OWN_TEMPLATE = "{% for message in messages %}({{ message.content }}){% endfor %}"


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return ollama_store.tiny_gguf(
        tmp_path_factory.mktemp("tiny"), **{"tokenizer.chat_template": OWN_TEMPLATE}
    )


@pytest.fixture
def add(tmp_path, weights):
    store = ollama_store.Store(tmp_path / "store")
    return lambda name="model", **layers: store.add(name, weights, **layers)


@pytest.fixture(scope="module")
def encode():
    tokenizer = tokenizer_kinds.make("byte_level")
    return lambda text: tokenizer.encode(text).ids


@pytest.mark.parametrize("model", MODELS)
def test_each_chat_gets_ollamas_prompt_or_ollamas_refusal(shared, serve, add, encode, model):
    name = serve(add(model, **MODELS[model]))
    for title, request in CHATS.items():
        if (expected := RECORDED[model][title]) is None:
            with refused("INVALID_ARGUMENT", "no place for"):
                prompt_ids(shared, name, **request)
        else:
            assert prompt_ids(shared, name, **request) == encode("<s>" + expected), title


def test_openais_api_gives_the_same_prompts(shared, serve, add, encode):
    name = serve(add(**MODELS["sailor"]))
    for title, request in CHATS.items():
        _, reply = chat.post(shared, "/v1/chat/completions", {"model": name, "max_tokens": 1} | request)
        assert reply["usage"]["prompt_tokens"] == len(encode("<s>" + RECORDED["sailor"][title])), title


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ({"template": "{{ .Prompt }}", "config": {"renderer": "qwen3.5"}}, "built-in renderer 'qwen3.5'"),
        ({"template": "{{ .Prompt }}", "config": {"parser": "cogito"}}, "built-in parser 'cogito'"),
        ({"template": "{{ .Prompt }}", "config": {"model_family": "gptoss"}}, "built-in parser 'harmony'"),
        ({}, "no template layer"),
        ({"template": "\n{{ html .Prompt }}"}, "line 2: the function 'html' is not supported"),
        ({"template": '{{ define "a" }}{{ end }}'}, "the action 'define' is not supported"),
        ({"template": "{{ 010 }}"}, "the number '010' is not supported"),
        ({"template": "{{ .Response | len }}"}, "goes on after .Response"),
        ({"template": "{{ if .Prompt }}"}, "the if of line 1 lacks its end"),
        ({"template": "{{ break }}"}, "outside any range"),
        ({"template": '{{ "a }}'}, "a string is not closed"),
        ({"template": "{{ .Prompt"}, "an action is not closed"),
        ({"template": "{{ " + "(" * 5000}, "nested more than"),
        ({"template": "{{ if 1 }}" + "{{ else if 1 }}" * 1000}, "nested more than"),
        ({"template": "a" * 200_000}, "longer than 128"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_model_whose_chats_would_differ_serves_only_plain_prompts(shared, serve, add, layers, cause):
    name = serve(add(**layers))
    with refused("FAILED_PRECONDITION", "cannot chat", cause, "chat_template set to gguf"):
        prompt_ids(shared, name, ASKED)
    assert any(cause in note for note in shared.api.ShowModel(model=name).details.notes)
    assert shared.logits(name, "Plain prompts still work").shape == (models.VOCABULARY,)


@pytest.mark.parametrize(
    ("template", "code", "cause"),
    [
        ("{{ .Messages }}", "FAILED_PRECONDITION", "prints a pointer"),
        ('{{ printf "%5d" 1 }}', "FAILED_PRECONDITION", "format '%5d' is not supported"),
        ("{{ range .Messages }}{{ .Mood }}{{ end }}", "FAILED_PRECONDITION", "field 'Mood' is not supported"),
        ("{{ index .Messages 1 }}", "INVALID_ARGUMENT", "index 1 is out of range"),
        ('{{ slice "abc" 2 1 }}', "INVALID_ARGUMENT", "index 1 is out of range"),
        ('{{ eq 1 "1" }}', "INVALID_ARGUMENT", "different types"),
        ("{{ len }}", "INVALID_ARGUMENT", "len does not take 0 arguments"),
        ("{{ $nothing }}", "INVALID_ARGUMENT", "'$nothing' is not defined"),
        ('{{ slice "é" 1 }}', "INVALID_ARGUMENT", "not valid UTF-8"),
        ("{{ range 999999999999 }}{{ end }}", "RESOURCE_EXHAUSTED", "steps"),
        ('{{ $a := "a" }}{{ range 60 }}{{ $a = print $a $a }}{{ end }}', "RESOURCE_EXHAUSTED", "more than"),
    ],
)
def test_a_template_that_fails_says_why(shared, serve, add, template, code, cause):
    with refused(code, cause):
        prompt_ids(shared, serve(add(template=template)), ASKED)


def test_what_a_template_has_no_place_for_is_refused(shared, serve, add):
    name = serve(add(**MODELS["turns"]))
    for request, cause in [
        ({"documents": [{"text": "Keels"}]}, "no place for documents"),
        ({"chat_template_kwargs": {"mood": "calm"}}, "takes only enable_thinking"),
        ({"reasoning_effort": "minimal"}, "must be one of"),
        ({"add_generation_prompt": False}, "always opens the reply"),
        ({"tools": [{"type": "function", "function": {"name": "a", "description": 1}}]}, "in a tool"),
    ]:
        status, reply = chat.post(
            shared, "/v1/chat/completions", {"model": name, "messages": ASKED} | request
        )
        assert status == 400
        assert cause in reply["error"]["message"]


def test_the_last_message_may_be_left_open(shared, serve, add, encode):
    name = serve(add(template="{{ range .Messages }}[{{ .Role }}]{{ .Content }}[end]{{ end }}[assistant]"))
    messages = [{"role": "user", "content": "Wet?"}, {"role": "assistant", "content": "It is "}]
    request = {"messages": messages, "continue_final_message": True}
    first = next(shared.api.Generate(model=name, chat=request, max_tokens=0, return_prompt_ids=True))
    assert list(first.prompt_ids) == encode("<s>[user]Wet?[end][assistant]It is ")


def test_a_requests_switch_for_reasoning_is_think(shared, serve, add):
    template = (
        "{{ range .Messages }}{{ .Content }}{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}"
        "{{ end }}{{ if .Think }}~{{ end }}"
    )
    request = {"model": serve(add(template=template)), "messages": ASKED, "max_tokens": 0}

    def length(**body):
        return chat.post(shared, "/v1/chat/completions", request | body)[1]["usage"]["prompt_tokens"]

    assert length(enable_thinking=False) + 1 == length(enable_thinking=True) == length()
    assert length(enable_thinking=False, chat_template_kwargs={"enable_thinking": True}) == length()


def test_tools_are_refused_where_their_calls_would_not_be_understood(shared, serve, add, encode):
    name = serve(add(template=MODELS["turns"]["template"].replace("<tool_call>", "<|call|>")))
    with refused("INVALID_ARGUMENT", "writes tool calls in a form that is not supported"):
        prompt_ids(shared, name, ASKED, TOOLS)
    assert prompt_ids(shared, name, ASKED) == encode("<s>" + RECORDED["turns"]["one question"])


def test_the_option_chat_template_replaces_only_the_template(shared, serve, add, encode, tmp_path):
    manifest = add(system="You sail.", messages=record_ollama.EXAMPLES, config={"renderer": "qwen3.5"})
    name = serve(manifest, chat_template="gguf")
    assert prompt_ids(shared, name, ASKED) == encode("(You sail.)(Ahoy?)(Ahoy!)(Why ballast?)")

    mine = tmp_path / "mine.jinja"
    mine.write_text("\ufeff{{ bos_token }}{{ messages | length }}")
    name = serve(manifest, chat_template=str(mine))
    assert prompt_ids(shared, name, ASKED) == encode("<s>4")
    mine.write_text("changed")
    assert prompt_ids(shared, name, ASKED) == encode("changed")
