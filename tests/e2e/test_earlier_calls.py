"""Whatever a client sends back of an earlier call reaches a published template in the shape that it takes."""

import functools
import json
import re
import shutil
from pathlib import Path

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from tests.support import chat, gguf_files, models, tokenizer_kinds

QWEN = "Qwen-Qwen3-0.6B"
LLAMA = "meta-llama-Llama-3.2-3B-Instruct"
HARMONY = "openai-gpt-oss-120b"
GEMMA = "google-gemma-4-31B-it"
TOKENIZER = tokenizer_kinds.make("byte_level")
ASKED = {"role": "user", "content": "Is it wet?"}
OSLO, BERN = {"town": "Oslo", "days": 2}, {"town": "Bern", "dry": True}
# Some templates would write today's date.
TODAY = re.compile(r"(Today Date|Current date): .*")


def calling(*calls, **more):
    """Each call is its id, its tool and its arguments."""
    listed = [{"id": id_, "function": {"name": name, "arguments": given}} for id_, name, given in calls]
    return {"role": "assistant", "content": ""} | ({"tool_calls": listed} if calls else {}) | more


def result(id_, content, **more):
    return {"role": "tool", "tool_call_id": id_, "content": content} | more


@functools.cache
def published():
    return gguf_files.llama_cpp() / "models/templates"


def source_of(template):
    return template if "{" in template else (published() / f"{template}.jinja").read_text()


def by_transformers(template, *messages):
    (text,), _ = render_jinja_template(
        [[ASKED, *messages]],
        [chat.WEATHER],
        chat_template=source_of(template),
        add_generation_prompt=True,
        bos_token="<s>",
        eos_token="</s>",
    )
    return TODAY.sub("", text)


@pytest.fixture(scope="module")
def prompt(shared, zoo, tmp_path_factory):
    """Gives the prompt for the messages that follow a question."""
    names = {}

    def render(template, *messages):
        if template not in names:
            names[template] = f"earlier-calls-{len(names)}"
            folder = tmp_path_factory.mktemp("earlier") / "model"
            shared.load(
                names[template],
                chat.with_template(shutil.copytree(zoo / "endless", folder), source_of(template)),
            )

        def sent(call):
            given = call["function"]["arguments"]
            return call["function"] | {
                "id": call["id"],
                "arguments": given if isinstance(given, str) else json.dumps(given),
            }

        listed = [each | {"tool_calls": map(sent, each.get("tool_calls", []))} for each in [ASKED, *messages]]
        request = {"messages": listed, "tools": [json.dumps(chat.WEATHER)]}
        replies = shared.api.Generate(
            model=names[template], chat=request, max_tokens=0, return_prompt_ids=True
        )
        return TODAY.sub("", TOKENIZER.decode(next(replies).prompt_ids, skip_special_tokens=False))

    yield render
    for name in names.values():
        shared.triton.unload_model(name)


@pytest.mark.parametrize(
    ("sent", "shown"),
    [
        ("", {}),
        ("null", {}),
        (json.dumps(json.dumps(OSLO)), OSLO),
        ('{"town": "Os', {"arguments": '{"town": "Os'}),
        ("[1, 2]", {"arguments": [1, 2]}),
    ],
)
def test_any_arguments_become_an_object(prompt, sent, shown):
    assert prompt(QWEN, calling(("a", "weather", sent))) == by_transformers(
        QWEN, calling(("a", "weather", shown))
    )


@pytest.mark.parametrize("ids", [("call_one-1", "toolu_2"), ("", "")], ids=["long", "none"])
def test_mistral_gets_ids_of_nine_characters_that_pair_calls_with_results(prompt, ids):
    template = "Mistral-Small-3.2-24B-Instruct-2506"

    def exchange(first, second):
        calls = calling((first, "weather", OSLO), (second, "weather", BERN))
        return calls, result(first, "Wet"), result(second, "Dry")

    text = prompt(template, *exchange(*ids))
    made = re.findall(r"\[CALL_ID\]([a-zA-Z0-9]{9})\[ARGS\]", text)
    assert len(set(made)) == 2
    assert text.partition("[INST]")[2] == by_transformers(template, *exchange(*made)).partition("[INST]")[2]
    assert prompt(template, *exchange(*ids), calling(content="Both.")).startswith(text)


@pytest.mark.parametrize("template", [LLAMA, HARMONY])
def test_a_template_that_takes_one_call_gets_each_with_its_result(prompt, template):
    one, two = ("a", "weather", OSLO), ("b", "forecast", BERN)
    assert prompt(template, calling(one, two), result("b", "Dry"), result("a", "Wet")) == by_transformers(
        template, calling(one), result("a", "Wet"), calling(two), result("b", "Dry")
    )


def test_results_with_no_id_answer_the_calls_in_order(prompt):
    def exchange(first, second):
        return (
            calling((first, "weather", OSLO), (second, "tide", {})),
            result(first, "Wet"),
            result(second, "Low"),
        )

    assert prompt(GEMMA, *exchange("", "")) == by_transformers(GEMMA, *exchange("a", "b"))


def test_a_result_has_the_name_of_its_call(prompt):
    template = (
        "{# <tool_call> #}{{ tools | length }}"
        "{% for m in messages %}{{ m.tool_calls | length }}{{ m.name }};{% endfor %}"
    )
    calls = calling(("a", "weather", {}), ("b", "tide", {}))
    assert prompt(template, calls, result("b", ""), result("a", "", name="own")) == "10;2;0tide;0own;"


@pytest.mark.parametrize(
    ("template", "shape"),
    [
        (QWEN, {"reasoning_content": "Look."}),
        (GEMMA, {"reasoning": "Look."}),
        (HARMONY, {"thinking": "Look."}),
        ("LFM2.5-8B-A1B", {"thinking": "Look."}),
        (
            "mistralai-Ministral-3-14B-Reasoning-2512",
            {"content": [{"type": "thinking", "thinking": "Look."}]},
        ),
    ],
)
def test_reasoning_goes_where_the_template_reads_it(prompt, template, shape):
    call = ("abcdefghi", "weather", OSLO)
    text = prompt(template, calling(call, reasoning="Look."), result("abcdefghi", "Wet"))
    assert "Look." in text
    assert text == by_transformers(template, calling(call, **shape), result("abcdefghi", "Wet"))


def test_harmony_takes_reasoning_and_content_before_a_call(prompt):
    call = ("a", "weather", OSLO)
    assert prompt(HARMONY, calling(call, reasoning="Look.", content="Wait.")) == by_transformers(
        HARMONY, calling(call, thinking="Look.\n\nWait.")
    )


@pytest.mark.parametrize(
    ("template", "written"),
    [
        (
            "ibm-granite-granite-3.3-2B-Instruct",
            '<|tool_call|>[{"name": "weather", "arguments": {"town": "Bern", "dry": true}}]',
        ),
        ("LFM2-8B-A1B", '<|tool_call_start|>[weather(town="Bern", dry=True)]<|tool_call_end|>'),
    ],
)
def test_a_template_with_no_place_for_calls_has_them_in_the_content(prompt, template, written):
    expected = by_transformers(template, calling(content=written), result("a", "Dry"))
    assert prompt(template, calling(("a", "weather", BERN)), result("a", "Dry")) == expected


@pytest.mark.parametrize("sent", ["Dry", "<tool_response>\nDry\n</tool_response>"])
def test_smollm3_sees_why_it_called_and_that_the_answer_is_a_result(prompt, sent):
    # llama.cpp's copy is from before the template took tools.
    folder = models.download("HuggingFaceTB/SmolLM3-3B", weights=False)
    template = Path(folder, "chat_template.jinja").read_text()
    call = json.dumps({"name": "weather", "arguments": BERN})
    expected = by_transformers(
        template,
        calling(content=f"<think>\nLook.\n</think>\n<tool_call>\n{call}\n</tool_call>"),
        result("a", "<tool_response>\nDry\n</tool_response>"),
    )
    assert prompt(template, calling(("a", "weather", BERN), reasoning="Look."), result("a", sent)) == expected


@pytest.mark.parametrize(
    ("template", "written"),
    [
        (
            "Qwen-Qwen2.5-7B-Instruct",
            '<tool_call>\n{"name": "weather", "arguments": {"town": "Å"}}\n</tool_call>',
        ),
        (
            "Qwen3-Coder",
            "<tool_call>\n<function=weather>\n<parameter=town>\n12\n</parameter>\n</function>\n</tool_call>",
        ),
    ],
    ids=["json", "xml"],
)
def test_the_next_prompt_starts_with_the_call_as_the_model_wrote_it(
    shared, serve, tmp_path, template, written
):
    name = serve(chat.reciting(tmp_path, [written], template=source_of(template)))

    def turn(*messages):
        request = {"messages": [ASKED, *messages], "tools": [json.dumps(chat.WEATHER)]}
        return list(shared.api.Generate(model=name, chat=request, max_tokens=2, return_prompt_ids=True))

    first = turn()
    (call,) = [call for reply in first for call in reply.tool_calls]
    expected = [*first[0].prompt_ids, first[0].ids[0]]
    second = turn({"role": "assistant", "tool_calls": [call]}, result(call.id, "Wet"))
    assert second[0].prompt_ids[: len(expected)] == expected


def test_http_takes_arguments_and_ids_of_any_type(shared, serve, tmp_path):
    name = serve(chat.with_template(models.save(tmp_path, models.llama(), tokenizer="byte_level")))
    calls = calling((None, "weather", None), (7, "weather", [1]), ("", "weather", OSLO), content=None)
    body = {"model": name, "messages": [ASKED, calls, result(7, None), result(None, "Wet")], "max_tokens": 1}
    status, reply = chat.post(shared, "/v1/chat/completions", body)
    assert status == 200, reply
