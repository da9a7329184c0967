"""Models for the tests of Responses and Messages, which show what a request came to."""

import json

from tests.support import chat, models

# Of Qwen3's kind: it has tags for reasoning and for calls.
TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}"
    "{% for m in messages %}<s>{{ m.role }}: "
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for call in m.tool_calls %}<tool_call>\n{{ call.function | tojson }}\n</tool_call>{% endfor %}"
    "</s>{% endfor %}{% if add_generation_prompt %}<s>assistant:{% endif %}"
)
# It refuses a chat unless it is what the variable `expected` says.
CHECKING = (
    "{% set seen %}{% for tool in tools or [] %}{{ tool.function | tojson }}\n{% endfor %}"
    "{% if enable_thinking is defined %}thinking={{ enable_thinking }}\n{% endif %}"
    "{% if reasoning_effort is defined %}effort={{ reasoning_effort }}\n{% endif %}"
    "{% for m in messages %}{{ m.role }}{% if m.tool_call_id %} {{ m.tool_call_id }}{% endif %}: "
    "{% if m.reasoning_content %}({{ m.reasoning_content }}){% endif %}{{ m.content }}"
    "{% for c in m.tool_calls %} [{{ c.id }} {{ c.function.name }} {{ c.function.arguments | tojson }}]"
    "{% endfor %}|{% endfor %}{% endset %}"
    "{% if seen != expected %}{{ raise_exception(seen) }}{% endif %}<tool_call>"
)
SCHEMA = {"type": "object", "properties": {"town": {"enum": ["Oslo", "Bø"]}}, "required": ["town"]}
STRICT_SCHEMA = SCHEMA | {"additionalProperties": False}
THOUGHT, TEXT = 'Say "é"\\.', "I will look."
ARGUMENTS = ['{"town":  "Bø", "days": 1.50}', "{}"]
CALLING = [
    *("<think>", 'Say "é"', "\\.", "</think>", "I will", " look."),
    *('<tool_call>\n{"name": "weather", "arguments": {"town":', '  "Bø",', ' "days": 1.50}}\n</tool_call>'),
    '\n<tool_call>\n{"name": "ship__clock", "arguments": {}}\n</tool_call>',
]
# Its characters straddle any place where a long text may be cut.
LONG = ["a" + '€"\n' * 1500, "b" + "𝄞" * 1500]


def save_all(folder):
    chat.reciting(folder / "calling", CALLING, template=TEMPLATE)
    chat.reciting(folder / "aye", ["Aye", ", sir", " Bob."], template=TEMPLATE.replace("think", "aside"))
    chat.reciting(folder / "long", LONG, template=TEMPLATE)
    chat.reciting(folder / "checking", ["Aye"], template=CHECKING)
    endless = models.llama(max_position_embeddings=200_000)
    chat.with_template(models.save(folder / "random", endless, tokenizer="byte_level"), TEMPLATE)
    return folder


def expecting(*lines):
    """What makes the model `checking` answer only a chat with these tools, switches and messages."""
    text = "".join(
        json.dumps(line, ensure_ascii=False) + "\n" if isinstance(line, dict) else line for line in lines
    )
    return {"chat_template_kwargs": {"expected": text}}


def events_in(lines):
    """Each has the name of its type."""
    lines = [line for line in lines if line]
    events = [json.loads(line.removeprefix("data: ")) for line in lines[1::2]]
    assert lines[::2] == [f"event: {event['type']}" for event in events]
    return events


def runs_of(events):
    """Their types, with one for each run of the same."""
    types = [event["type"] for event in events]
    return [kind for kind, before in zip(types, [None, *types], strict=False) if kind != before]
