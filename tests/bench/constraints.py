"""Decoding under a JSON Schema, beside free decoding."""

import json

from tests.bench.report import Row
from tests.bench.timing import medians, streamed_rate
from tests.bench.workshop import SMALL_SMOLLM2, prompt, published

TOKENS = 128
SHIP = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 40},
        "kind": {"enum": ["ferry", "tanker", "trawler"]},
        "built": {"type": "integer", "minimum": 1900, "maximum": 2030},
        "length": {"type": "number"},
        "history": {"type": "string"},
    },
    "required": ["name", "kind", "built", "length", "history"],
}
# It has more items than the tokens can hold, so every answer is as long as a free one.
FLEET = {"type": "array", "items": SHIP, "minItems": 20}


def decode_rate(server, fields):
    """From the first token to the last, so neither the prompt nor compiling the grammar counts."""
    text = f"Fleet {prompt(4)}, as a JSON list of ships:\n"
    pieces = server.api.Generate(
        model="135M", text=text, max_tokens=TOKENS, temperature=1, top_k=40, **fields
    )
    rate, tokens = streamed_rate(pieces)
    assert tokens == TOKENS
    return rate


def under_a_schema(shop):
    """The weights are real, since a mask's cost depends on where in the grammar the answer is."""
    with shop.ballast(memory="1GiB") as server:
        server.load("135M", published(SMALL_SMOLLM2))
        kinds = [{"json_schema": json.dumps(FLEET)}, {"ignore_eos": True}]
        held, free = medians(lambda fields: decode_rate(server, fields), kinds)
    yield Row("Decode under a schema, 135M bf16", "tokens/s", held, "free decoding", free, 0.95)
