"""Models and chats for the test of Ollama's templates, and the recording of what Ollama makes of them.

`python -m tests.support.record_ollama URL` creates the models in the Ollama at that URL, and writes its
prompts to tests/parity/ollama/prompts.json. Give it an Ollama with an empty store of its own.
"""

import hashlib
import json
import sys
import tempfile
from pathlib import Path

import httpx

from tests.support import models, ollama_store

FOLDER = Path(__file__).parent.parent / "parity" / "ollama"
PROMPTS = FOLDER / "prompts.json"


def template(name):
    return (FOLDER / f"{name}.gotmpl").read_text()


def say(role, content, **more):
    return {"role": role, "content": content} | more


def call(call_id, name, **arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


PROPERTIES = {
    "town": {
        "type": "string",
        "description": "As <locals> spell it",
        "enum": ["Å", 1, 2.5, 1e21, 10**9, None],
    },
    "days": {"type": ["integer", "null"], "maximum": 7},
    "hours": {"type": "array", "items": {"type": "number", "minimum": 1e-7}},
    "place": {"type": "object", "required": ["y"], "properties": {"y": {}, "x": {"type": "boolean"}}},
    "unit": {"anyOf": [{"type": "string"}, {"type": "array"}]},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["town"], "$defs": {"b": 1, "a": [True]}}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "weather", "description": 'Rain & "sun"', "parameters": SCHEMA},
    },
    {"type": "function", "function": {"name": "clock"}},
]
CALLS = [
    call("one", "weather", town="<Å>", days=10**9, place={"y": [0.25, None], "x": True}),
    call("two", "clock"),
]
ASKED = [say("user", "Why ballast?")]
ANSWERED = [*ASKED, say("assistant", " <think>Ships.</think>\n For balance.", reasoning="Keels.")]

CHATS = {
    "one question": {"messages": ASKED},
    "a system prompt": {"messages": [say("system", "Be brief."), *ANSWERED, say("user", " Héllo\n")]},
    "a reply to go on with": {"messages": ANSWERED},
    "neighbours": {
        "messages": [
            *ASKED, say("user", ""), say("system", "One."), say("System", "Two."),
            say("assistant", "<think>Hm"), say("assistant", "Aye."), say("system", "Three."), *ASKED,
        ]
    },
    "no reasoning": {"messages": ASKED, "reasoning_effort": "none"},
    "much reasoning": {"messages": ASKED, "reasoning_effort": "high"},
    "tools": {
        "tools": TOOLS,
        "messages": [
            *ASKED, say("assistant", "", reasoning="Look it up.", tool_calls=CALLS),
            say("tool", "Noon", tool_call_id="two"), say("tool", "Wet", tool_call_id="one", name="forecast"),
        ],
    },
}  # fmt: skip

EXAMPLES = [say("user", "Ahoy?"), say("assistant", "Ahoy!")]
MODELS = {
    "turns": {"template": template("turns")},
    "sailor": {"template": template("turns"), "system": "You sail.", "messages": EXAMPLES},
    # Ollama drops earlier reasoning for this architecture, and for this name.
    "qwen3": {"template": template("turns"), "config": {"model_family": "qwen3"}},
    "deepseek-r1": {"template": template("exchanges")},
    "exchanges": {"template": template("exchanges"), "system": "You sail."},
    "no_response": {"template": template("no_response")},
    "values": {"template": template("values")},
    "language": {"template": template("language")},
}


def record(ollama, folder):
    """Each prompt, by model and chat. It is None where Ollama refuses the chat."""
    prompts = {}
    for name, layers in MODELS.items():
        family = layers.get("config", {}).get("model_family", "llama")
        model = models.llama(family, max_position_embeddings=8000)
        content = ollama_store.tiny_gguf(folder / name, model).read_bytes()
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        if ollama.head(f"/api/blobs/{digest}").is_error:
            ollama.post(f"/api/blobs/{digest}", content=content).raise_for_status()
        request = {"model": name, "files": {"tiny.gguf": digest}, "stream": False}
        request["parameters"] = {"num_ctx": 8000}  # Ollama drops the messages that do not fit.
        ollama.post("/api/create", json=request | layers).raise_for_status()
        prompts[name] = {}
        for title, chat in CHATS.items():
            reply = ollama.post(
                "/v1/chat/completions", json={"model": name, "_debug_render_only": True} | chat
            )
            refused = reply.status_code == 400
            prompts[name][title] = None if refused else reply.json()["_debug_info"]["rendered_template"]
    return prompts


if __name__ == "__main__":
    with (
        httpx.Client(base_url=sys.argv[1], trust_env=False, timeout=300) as client,
        tempfile.TemporaryDirectory() as scratch,
    ):
        recorded = {"ollama": client.get("/api/version").json()["version"]} | record(client, Path(scratch))
    PROMPTS.write_text(json.dumps(recorded, indent=1, ensure_ascii=False) + "\n")
