"""Ollama's store, laid out as `ollama create` lays it out."""

import hashlib
import json
from pathlib import Path

from tests.support import gguf_files, models

LAYER = "application/vnd.ollama.image."


def tiny_gguf(folder, model=None, **keys):
    """A Llama whose tokenizer adds <s>. `keys` are more of its metadata."""
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 1, "head_dim": 32}
    model = model or models.llama(num_hidden_layers=1, max_position_embeddings=8000, **sizes)
    models.save(folder, model, tokenizer="byte_level")
    edit = gguf_files.with_keys({"tokenizer.ggml.add_bos_token": True} | keys)
    return gguf_files.convert(folder, folder / "tiny.gguf", pre="gpt-2", edit=edit)


class Store:
    def __init__(self, root):
        self.root = Path(root)
        for folder in ("blobs", "manifests"):
            (self.root / folder).mkdir(parents=True)

    def blob(self, content):
        """Where that content is kept. It is a file's, a text, or JSON."""
        return self.root / "blobs" / f"sha256-{hashlib.sha256(self._bytes(content)).hexdigest()}"

    @staticmethod
    def _bytes(content):
        if isinstance(content, Path):
            return content.read_bytes()
        if isinstance(content, bytes):
            return content
        return (content if isinstance(content, str) else json.dumps(content) + "\n").encode()

    def _layer(self, media_type, content):
        path = self.blob(content)
        if not path.exists():
            path.write_bytes(self._bytes(content))
        return {"mediaType": media_type, "digest": path.name.replace("-", ":"), "size": path.stat().st_size}

    def add(self, name, model, config=None, parameters=None, **layers):
        """Returns its manifest's path. `layers` are by their kinds, such as template and system."""
        name, _, tag = name.partition(":")
        parts = name.split("/")
        parts = ["registry.ollama.ai", "library"][: 3 - len(parts)] + parts
        config = {"model_format": "gguf", "model_family": "llama"} | (config or {})
        layers = {"model": model, "params": parameters} | layers
        manifest = {
            "schemaVersion": 2,
            "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
            "config": self._layer("application/vnd.docker.container.image.v1+json", config),
            "layers": [self._layer(LAYER + kind, each) for kind, each in layers.items() if each is not None],
        }
        path = self.root.joinpath("manifests", *parts, tag or "latest")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(manifest))
        return path


def prompt_ids(daemon, name, messages, tools=(), **variables):
    """What the daemon makes of a chat in OpenAI's form."""

    def as_sent(message):
        calls = [call["function"] | {"id": call["id"]} for call in message.get("tool_calls", [])]
        return message | {"tool_calls": calls}

    chat = {
        "messages": map(as_sent, messages),
        "tools": map(json.dumps, tools),
        "template_kwargs": json.dumps(variables),
    }
    reply = next(daemon.api.Generate(model=name, chat=chat, max_tokens=0, return_prompt_ids=True))
    return list(reply.prompt_ids)
