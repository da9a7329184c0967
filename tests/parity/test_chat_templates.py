"""Prompts equal those that transformers renders with Jinja2."""

import json
import shutil

import pytest
import transformers
from tokenizers import Tokenizer
from transformers.utils.chat_template_utils import render_jinja_template

from tests.support import chat, models, tokenizer_kinds
from tests.support.daemon import refused

CALL = {
    "id": "abc123XYZ",
    "type": "function",
    "function": {"name": "weather", "arguments": {"town": "Åre", "days": 2}},
}
MESSAGES = [
    {"role": "system", "content": "  Be brief.\u00a0\n"},
    {"role": "user", "content": "Is it 'wet' in Åre? 🌧 /no_think"},
    {"role": "assistant", "content": "<think>\nhm\n</think>\n\nChecking", "tool_calls": [CALL]},
    {"role": "tool", "content": '{"rain": true}', "tool_call_id": "abc123XYZ"},
    {"role": "user", "content": "And then?"},
]
VARIABLES = {"enable_thinking": False, "odd": {"z": [1, 2.5, 1e-7, 1e22, None, True], "a": {}, "é\n": [[]]}}

TEMPLATES = [
    # White space and comments.
    "  {% if true %}\n a\n  {# note #}\n\t{% endif %}\n b {% if true %} c{% endif %}\n\n",
    "a \n {%- if true -%} \n b {{- ' c ' -}} \n d {#- note -#} e{% endif +%}\n  {%+ if true %}f{% endif %}",
    "a\r\n{% if true %}\r\nb\rc{{ 'd' }}\n  {{ 'e' }}{% endif %} { } {{ '}}' }}{{ {'a': {'b': 1}} }}",
    r"""{{ "a\n\t\"\\ \u00e9\x41\d" 'b\'' }}{{ 1_000 }} """
    "{{ 1.50 }} {{ 2e3 }} {{ none }} {{ True }} {{ (1,) }}{{ () }}",
    # Statements.
    "{% for m in messages %}{% if loop.first %}A{% elif loop.last %}Z{% else %}{{ loop.index }}{% endif %}"
    "{{ loop.index0 }}{{ loop.revindex }}{{ loop.revindex0 }}{{ loop.length }}{{ loop.previtem is defined }}"
    "{{ loop.nextitem.role if not loop.last }}{% endfor %}",
    "{% for m in messages if m.role != 'user' %}{{ loop.index }}{{ m['role'] }}{% endfor %}"
    "{% for x in [] %}{% else %}e{% endfor %}",
    "{% for i in range(9) %}{% if i is odd %}{% continue %}{% endif %}{% if i > 5 %}{% break %}{% endif %}"
    "{% for c in 'aé' %}{{ loop.index }}{{ c }}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% set n = 1 %}{% for m in messages %}{{ n }}{% set n = n + 1 %}{{ n }}{% endfor %}{% if true %}"
    "{% set n = n * 5 %}{% endif %}{{ n }}",
    "{% set ns = namespace(last=messages|length - 1, on=true) %}{% for m in messages[::-1] %}"
    "{% if ns.on and m.role == 'tool' %}{% set ns.on = false %}{% set ns.last = loop.index0 %}{% endif %}"
    "{% endfor %}{{ ns.last }}",
    "{% set messages = messages[1:] %}{% set a, b = 1, 2 %}{% for k, v in odd.items() %}{{ k }}={{ v }}"
    ";{% endfor %}{{ messages|length + a + b }}",
    "{% set x | upper %} a{{ 1 }}{% endset %}[{{ x }}]{% filter trim %} b {% endfilter %}{% generation %}"
    "c{% endgeneration %}",
    "{% macro down(n, sep='-') %}{{ n }}{% if n %}{{ sep }}{{ down(n - 1, sep=bos_token) }}{% endif %}"
    "{% endmacro %}{{ down(2) + '!' }}",
    # Operators.
    "{{ 7 // -2 }} {{ -7 % 3 }} {{ 7 / 2 }} {{ 4 / 2 }} {{ 2 ** 3 ** 2 }}"
    " {{ 1 + 2 * 3 ~ '' if false else 1 ~ 2 * 3 }} {{ -odd.z.1 }} {{ 'ab' * 2 }} {{ [1] + [2] }}",
    "{{ 1 < 2 <= 2 }} {{ 'a' >= 'b' }} {{ (1 == 1.0) != (0 % 2 == 1) }} {{ not 1 in [1] }}"
    " {{ 'z' not in odd }} {{ 'tool_calls' in messages[2] }}"
    " {{ 'wet' in messages[1].content }} {{ '' or 0 or 'x' }} {{ 'y' and [] }} {{ odd == odd }}"
    " {{ missing == none }} {{ 1 in missing }}",
    "{{ messages[-1].role }}{{ messages[9] }}{{ messages[1].content[-12:-9] }}{{ 'abcde'[::-2] }}"
    "{{ 'aéb'[1] }}{{ [1, 2, 3][5:0:-1] }}"
    "{{ 'abc'[2:1] }}{{ none.x }}{{ missing }}{{ range(5, 0, -2) | list }}{{ dict(a=1) }}",
    # Tests.
    "{% for v in [none, true, false, 0, 1.5, 's', [], {}, missing] %}"
    "{{ [v is none, v is not none, v is defined, v is undefined, v is true,"
    " v is false, v is boolean, v is integer, v is float, v is number, v is string, v is mapping, v is "
    "iterable, v is sequence] }}{% endfor %}",
    "{{ enable_thinking is defined and enable_thinking is false }}{{ 6 is divisibleby 3 }}{{ 2 is even }}"
    "{{ 1 is in [1] }}{{ none is sameas none }}{{ documents is none }}",
    # Filters.
    "{{ tools | tojson }}{{ odd | tojson(indent=4) }}"
    "{{ messages | tojson(ensure_ascii=true, separators=(',', ':'), sort_keys=true) }}"
    "{{ {1: none} | tojson }}",
    "{{ tools[0] }}{{ messages | string }}{{ messages[0].content | trim }}|{{ '..a.' | trim('.') }}"
    "{{ missing | length }}{{ 'aé' | count }}{{ 5 | safe }}",
    "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | join('+') }}"
    "{{ messages | rejectattr('tool_calls', 'undefined') | list | length }}"
    "{{ [0, 1, 2] | select | list }}{{ ['a', 'b'] | reject('==', 'a') | map('upper') | first }}"
    "{{ tools | map(attribute='function.name') | list }}"
    "{{ 'lazy' if [] | select else 'no' }}{{ messages | map(attribute='tool_call_id', default='-') | join }}"
    "{{ none | select | list }}{# <tool_call> #}",
    "{{ missing | default('d') }}{{ '' | default('e', true) }}{{ none | d('f') }}"
    "{{ odd | items | list | length }}{{ odd | dictsort }}{{ messages | last }}"
    "{{ ['b', 'A', 'a'] | sort }}{{ ['b', 'A', 'a'] | unique | list }}{{ [3, 9, 1] | max }}"
    "{{ [3, 9, 1] | min }}{{ [1, 2] | sum }}{{ [1, 2] | reverse | list }}",
    "{{ 'aB c-d' | title }}{{ 'aB c' | capitalize }}{{ 'ÅB' | lower }}{{ 'aXa' | replace('a', 'b') }}"
    "{{ 'a\n\nb' | indent(2, true) }}{{ '42' | int + 2.7 | int }}{{ 'x' | int }}{{ 1 | float }}"
    "{{ -2 | abs }}",
    # Methods.
    "{% set c = messages[2].content %}"
    "{{ c.split('</think>')[0].rstrip('\\n').split('<think>')[-1].lstrip('\\n') }}{{ c.startswith('<th') }}"
    "{{ c.endswith(('a', 'ing')) }}"
    "{{ c.split() }}{{ c.split('\\n', 1) }}{{ c.replace('think', '', 1) }}{{ c.find('hm') }}"
    "{{ c.count('think') }}{{ c.title() }}{{ c.upper() }}{{ ', '.join(odd.keys()) }}",
    "{{ odd.get('a') }}{{ odd.get('no') }}{{ odd.get('no', 3) }}{{ odd.values() | list }}"
    "{{ bos_token + eos_token }}{{ add_generation_prompt }}"
    "{{ strftime_now is defined }}{{ strftime_now('%%') }}"
    "{{ messages[2].tool_calls[0].function.arguments | tojson }}",
    r"{{ 'a\r\nb\x0c\n\101\0'.splitlines() }}{{ 'a\nb'.splitlines(true) }}{{ 'a\rb\n' | indent(1) }}"
    "{{ 'abc'.removeprefix('a').removesuffix('c').removesuffix('x') }}{{ odd.copy() == odd }}",
    # A mapping's methods come before its items for a dot, and after them for brackets.
    "{% set d = {'items': 1} %}{{ d.items == 1 }}{{ d['items'] }}{{ odd['keys'] is defined }}"
    "{{ odd.values.type is defined }}{{ 'y' if odd.items }}{{ [] | select is sequence }}",
    # Namespaces inside other values.
    "{% set first = namespace(content='hi') %}{% set all = [first] + messages %}"
    "{% set first.content = 'ho' %}{% for m in all %}{{ m.content }}{{ loop.previtem == first }}{% endfor %}",
    "{% set n = namespace(x=1) %}{% set n.me = {'up': n} %}{{ n.me.up.me.up.x }}{% for i in range(9000) %}"
    "{% set n.me = namespace(next=n.me, i=i) %}{% endfor %}{{ n.me.next.i }}",
    # Safe text escapes what is added to it.
    "{% set s, t = '<b> c' | safe, messages[1].content + '<&\">' %}{{ s + t }}{{ t + s + t }}{{ s ~ t }}"
    "{{ s + s }}{{ (s ~ '') + t }}{{ t | e }}{{ s | e }}{{ s | forceescape }}{{ [s] }}{{ s is escaped }}",
    "{% set s = '<b> c' | safe %}{% for v in [s | trim, s | upper, s | title, s | string, s | indent, s[1:],"
    " s[0], s * 2, s | first, s | reverse, s | replace('b', '>'), s.replace('b', '>'), s.split()[1],"
    " s.title(), s.join(['<', '>']), ['<', s] | join(s), s | tojson, ''.join([s])] %}"
    "{{ v + '&' }};{% endfor %}",
]


def as_sent(message):
    calls = [call["function"] | {"id": call["id"]} for call in message.get("tool_calls", [])]
    return message | {"tool_calls": [call | {"arguments": json.dumps(call["arguments"])} for call in calls]}


def prompt_ids(daemon, name, messages=MESSAGES, tools=(chat.WEATHER,), variables=VARIABLES):
    request = {
        "messages": map(as_sent, messages),
        "tools": map(json.dumps, tools),
        "template_kwargs": json.dumps(variables),
    }
    return list(
        next(daemon.api.Generate(model=name, chat=request, max_tokens=0, return_prompt_ids=True)).prompt_ids
    )


@pytest.fixture
def folder(zoo, tmp_path):
    return shutil.copytree(zoo / "endless", tmp_path / "model")


@pytest.mark.parametrize("template", TEMPLATES, ids=range(len(TEMPLATES)))
def test_each_construct_renders_as_in_jinja2(shared, serve, folder, template):
    (expected,), _ = render_jinja_template(
        [MESSAGES],
        [chat.WEATHER],
        chat_template=template,
        add_generation_prompt=True,
        bos_token="<s>",
        eos_token="</s>",
        **VARIABLES,
    )
    tools = [chat.WEATHER] if "tools" in template else []
    ids = prompt_ids(shared, serve(chat.with_template(folder, template)), tools=tools)
    assert tokenizer_kinds.make("byte_level").decode(ids, skip_special_tokens=False) == expected


def with_calls_written(message):
    """SmolLM3's template leaves calls out and results unmarked, so both are written into the content."""
    if message["role"] == "tool":
        return message | {"content": f"<tool_response>\n{message['content']}\n</tool_response>"}
    calls = [json.dumps(call["function"], ensure_ascii=False) for call in message.get("tool_calls", [])]
    return message | {
        "content": message["content"] + "".join(f"\n<tool_call>\n{call}\n</tool_call>" for call in calls)
    }


@pytest.mark.parametrize("repository", ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM3-3B"])
def test_published_templates_give_transformers_ids(shared, serve, tmp_path, repository):
    source = models.download(repository, weights=False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    models.save(tmp_path, models.llama(vocab_size=len(tokenizer), max_position_embeddings=2000))
    shutil.copytree(
        source,
        tmp_path,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("config.json", "model*", "generation*"),
    )
    name = serve(tmp_path)
    for messages in (MESSAGES, MESSAGES[1:2], MESSAGES[:2]):
        shown = (
            list(map(with_calls_written, messages)) if "<tool_call>" in tokenizer.chat_template else messages
        )
        for tools in ([], [chat.WEATHER]) if "tools" in tokenizer.chat_template else ([],):
            for variables in ({}, {"enable_thinking": False}):
                text = tokenizer.apply_chat_template(
                    shown, tools or None, add_generation_prompt=True, tokenize=False, **variables
                )
                expected = (
                    Tokenizer.from_file(f"{source}/tokenizer.json").encode(text, add_special_tokens=False).ids
                )
                assert prompt_ids(shared, name, messages, tools, variables) == expected


def test_templates_may_be_named_in_the_tokenizers_config(shared, serve, folder):
    named = [
        {"name": "default", "template": "plain{{ pad_token }}"},
        {"name": "tool_use", "template": "{{ tools | length }}"},
    ]
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": named}))
    (folder / "special_tokens_map.json").write_text(json.dumps({"pad_token": "!"}))
    name, tokenizer = serve(folder), tokenizer_kinds.make("byte_level")
    assert [tokenizer.decode(prompt_ids(shared, name, tools=tools)) for tools in ([], [chat.WEATHER])] == [
        "plain!",
        "1",
    ]


def test_named_templates_are_read_as_transformers_saves_them(shared, serve, folder):
    named = {"default": "plain{{ image_token }}", "tool_use": "{{ tools | tojson }}", "rag": "other"}
    transformers.GPT2Tokenizer.from_pretrained(
        folder, chat_template=named, extra_special_tokens={"image_token": "<s>"}
    ).save_pretrained(folder)
    assert (folder / "additional_chat_templates" / "tool_use.jinja").exists()
    models.edit_json(folder / "tokenizer_config.json", chat_template="outdated")
    name, tokenizer = serve(folder), transformers.AutoTokenizer.from_pretrained(folder)
    for tools in ([], [chat.WEATHER]):
        expected = tokenizer.apply_chat_template(MESSAGES, tools or None)["input_ids"]
        assert prompt_ids(shared, name, tools=tools) == expected


def test_a_template_sees_the_special_tokens_of_its_tokenizers_class(shared, serve, folder):
    config = {"tokenizer_class": "GPT2Tokenizer", "chat_template": "{{ bos_token }}a{{ eos_token }}"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"eos_token": "<s>"}))
    (folder / "special_tokens_map.json").write_text(json.dumps({"eos_token": "</s>"}))
    expected = transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template(MESSAGES)["input_ids"]
    assert prompt_ids(shared, serve(folder), tools=[]) == expected


def test_tools_are_refused_by_a_template_that_only_speaks_of_them(shared, serve, folder):
    name = serve(chat.with_template(folder, "I have no tools.{# tools #}{{ messages[0].tools }}"))
    with refused("INVALID_ARGUMENT", "no place for tools"):
        prompt_ids(shared, name)


@pytest.mark.parametrize(
    ("template", "code", "fragment"),
    [
        ("\n{% include 'other' %}", "FAILED_PRECONDITION", "line 2: tag 'include' is not supported"),
        ("{{ 'a' | wordwrap }}", "FAILED_PRECONDITION", "filter 'wordwrap' is not supported"),
        ("{{ 'a' is filter }}", "FAILED_PRECONDITION", "test 'filter' is not supported"),
        ("{{ messages.pop() }}", "FAILED_PRECONDITION", "method 'pop' is not supported"),
        ("{{ lipsum() }}", "FAILED_PRECONDITION", "function 'lipsum' is not supported"),
        ("{% if true %}", "FAILED_PRECONDITION", "'endif' is missing"),
        ("{{ 'a }}", "FAILED_PRECONDITION", "a string is not closed"),
        ("{{ " + "(" * 5000 + " }}", "FAILED_PRECONDITION", "nested too deeply"),
        ("{{ 1" + "+1" * 5000 + " }}", "FAILED_PRECONDITION", "too long"),
        ("{% set n = namespace() %}{% set n.me = [n] %}{{ n.me }}", "INVALID_ARGUMENT", "not a namespace"),
        ("{{ raise_exception('Roles must alternate') }}", "INVALID_ARGUMENT", "Roles must alternate"),
        ("{{ messages[0].name.first }}", "INVALID_ARGUMENT", "'name' is undefined"),
        ("{{ 'a' + 1 }}", "INVALID_ARGUMENT", "not an integer"),
        (
            "{% for a in range(999) %}{% for b in range(999) %}{% for c in range(999) %}"
            + "{% endfor %}" * 3,
            "RESOURCE_EXHAUSTED",
            "steps",
        ),
        (
            "{% set n = namespace(s='a') %}{% for a in range(60) %}{% set n.s = n.s + n.s %}{% endfor %}",
            "RESOURCE_EXHAUSTED",
            "takes more than",
        ),
        (
            "{% set n = namespace(s=[]) %}{% for a in range(999) %}{% set n.s = [n.s] %}{% endfor %}",
            "RESOURCE_EXHAUSTED",
            "nested",
        ),
        (
            "{% set n = namespace(s=[]) %}{% for a in range(60) %}{% set n.s = [n.s, n.s] %}{% endfor %}"
            "{{ n.s == n.s }}",
            "RESOURCE_EXHAUSTED",
            "steps",
        ),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "RESOURCE_EXHAUSTED", "recurses"),
        ("{{ 'a' * 10**12 }}", "RESOURCE_EXHAUSTED", "takes more than"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_template_fails_only_chats_and_says_why(shared, serve, folder, template, code, fragment):
    name = serve(chat.with_template(folder, template))
    with refused(code, "chat template", fragment):
        prompt_ids(shared, name, tools=[])
    assert shared.logits(name, "Plain prompts still work").shape == (models.VOCABULARY,)
