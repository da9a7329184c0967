"""Models that chat, and the stock OpenAI client."""

import http.client
import json

import httpx
import openai
import torch
from tokenizers import Tokenizer

from tests.support import models, tokenizer_kinds

TEMPLATE = (
    "{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}"
    "{% for message in messages %}<s>{{ message.role }}: {{ message.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant:{% endif %}"
)
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": 'Tomorrow\'s "forecast" <é>',
        "parameters": {
            "type": "object",
            "properties": {"town": {"type": "string"}, "days": {"maximum": 7.0}},
        },
    },
}


def client_of(daemon, key="unused", address=None):
    url = f"http://{address or daemon.http}/v1"
    return openai.OpenAI(
        base_url=url, api_key=key, max_retries=0, http_client=httpx.Client(trust_env=False, timeout=120)
    )


def post(daemon, path, body, **options):
    """Any bytes. Returns the status, and the JSON of the reply."""
    connection = http.client.HTTPConnection(daemon.http, timeout=120)
    try:
        connection.request("POST", path, json.dumps(body) if isinstance(body, dict) else body, **options)
        response = connection.getresponse()
        return response.status, json.loads(response.read())
    finally:
        connection.close()


def with_template(folder, template=TEMPLATE):
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"bos_token": "<s>", "eos_token": {"content": "</s>"}})
    )
    (folder / "chat_template.jinja").write_bytes(template.encode())
    return folder


def reciting(folder, pieces, special=(), template=TEMPLATE):
    """A model that answers any prompt with these pieces of text, one token each, and then ends."""
    tokenizer = Tokenizer.from_str(tokenizer_kinds.make("byte_level").to_str())
    first = tokenizer.get_vocab_size()
    document = json.loads(tokenizer.to_str())
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    for index, piece in enumerate(pieces):
        document["added_tokens"].append(
            {"id": first + index, "content": piece, "special": piece in special} | flags
        )
    # With no layer adding anything, each token's embedding picks the next. Those of the prompt all start it.
    size = len(pieces) + 1
    model = models.llama(
        vocab_size=first + len(pieces),
        hidden_size=max(size, 8),
        num_attention_heads=1,
        num_hidden_layers=1,
        max_position_embeddings=2000,
    )
    with torch.no_grad():
        for weight in model.parameters():
            weight.zero_()
        model.model.norm.weight.fill_(1)
        model.model.embed_tokens.weight[:first, 0] = 1
        for index in range(size):
            model.lm_head.weight[first + index if index < len(pieces) else 2, index] = 10
            if index > 0:
                model.model.embed_tokens.weight[first + index - 1, index] = 1
    models.save(folder, model)
    (folder / "tokenizer.json").write_text(json.dumps(document))
    return with_template(folder, template)
