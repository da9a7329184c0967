"""What the manual supposes that its reader has: tiny models under its examples' names, and a few files."""

import shutil
import subprocess

import torch
import transformers

from tests.manual.reader import Hubs
from tests.support import agents, chat, exported, hub, models, ollama_store, python_client
from tests.support.programs import run

CONTEXT = 40_960
ANSWER = ["They carry it", " to stay upright."]
CALL = ["<think>", "A tool knows.", "</think>", '<tool_call>\n{"name": "tide",']
CALL += [' "arguments": {"port": "Bergen"}}\n</tool_call>']

# The page on the Python client calls a program, and ends with a daemon that has keys and TLS.
VARIABLES = {
    "python.md": {
        "BALLAST_MODELS": "models,../.cache/huggingface/hub",
        "BALLAST_ADMIN_KEY_FILE": "api.key",
        "BALLAST_TLS_CERT": "chain.pem",
        "BALLAST_TLS_KEY": "private.pem",
        "BALLAST_KEY_FILE": "api.key",
        "BALLAST_TLS_CA": "roots.pem",
    }
}


def scripted(folder, pieces, template):
    chat.reciting(folder, pieces, template=template)
    models.edit_json(folder / "config.json", max_position_embeddings=CONTEXT)
    # Under a constraint it cannot follow its script, and might never end.
    models.edit_json(folder / "generation_config.json", max_new_tokens=500)


def generator(folder, model):
    models.save(folder, model, tokenizer="byte_level")
    models.edit_json(folder / "generation_config.json", max_new_tokens=20)


def encoder(folder, kind, *labels):
    heads = {"id2label": dict(enumerate(labels))} if labels else {}
    models.save(folder, models.bert(kind, **heads), tokenizer="word_piece")


def fill_hub(root, gguf):
    def place(name):
        return root / name.replace("/", "--")

    for name in ["SmolLM2-135M-Instruct", "SmolLM2-1.7B-Instruct"]:
        scripted(place(f"HuggingFaceTB/{name}"), ANSWER, chat.TEMPLATE)
    scripted(place("HuggingFaceTB/SmolLM3-3B"), CALL, agents.TEMPLATE)
    generator(place("openai-community/gpt2"), models.gpt2())
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 2, "num_hidden_layers": 1}
    mixture = models.llama("granitemoe", head_dim=64, max_position_embeddings=CONTEXT, **sizes)
    generator(place("ibm-granite/granite-3.1-1b-a400m-instruct"), mixture)

    labelling = transformers.BertForSequenceClassification
    encoder(place("sentence-transformers/all-MiniLM-L6-v2"), transformers.BertModel)
    encoder(place("cross-encoder/ms-marco-MiniLM-L6-v2"), labelling, "LABEL_0")
    encoder(place("distilbert/distilbert-base-uncased-finetuned-sst-2-english"), labelling, "NO", "YES")
    encoder(place("distilbert/distilbert-base-cased-distilled-squad"), transformers.BertForQuestionAnswering)
    encoder(place("dslim/bert-base-NER"), transformers.BertForTokenClassification, "O", "B-PER", "I-PER")
    place("unsloth/Qwen3-8B-GGUF").mkdir()
    shutil.copy(gguf, place("unsloth/Qwen3-8B-GGUF") / "Qwen3-8B-Q4_K_M.gguf")


def pull_all(root, home):
    hubs = Hubs(root)
    settings = {"HF_HOME": str(home / ".cache/huggingface"), "HF_ENDPOINT": hubs.url, "no_proxy": "*"}
    pulled = run("ballast", "pull", *hubs.hubs, env=dict.fromkeys(hub.INHERITED, "") | settings)
    for each in [hubs, *hubs.hubs.values()]:
        each.shutdown()
    assert pulled.returncode == 0, pulled.stderr


def fill_home(home, gguf):
    (home / "hosts").write_text("127.0.0.1 localhost ballast.example\n")
    (home / ".curlrc").write_text("fail-with-body\nno-progress-meter\n")
    for folder in ["Downloads", "gguf"]:
        (home / folder).mkdir()
        shutil.copy(gguf, home / folder / "Qwen3-8B-Q4_K_M.gguf")
    store = ollama_store.Store(home / ".ollama/models")
    store.add("llama3.2", gguf, template="{{ .Prompt }}", parameters={"num_predict": 20})
    store.add("qwen3.5", gguf)


def fill_work(work):
    """The folder in which the examples run."""
    rows = [{0: torch.export.Dim("rows", max=64)}]
    doubling = exported.Function(lambda _, x: 2 * x)
    exported.export(work / "models/my-program", doubling, {"x": torch.ones(2, 8)}, rows)

    (work / "api.key").write_text("made-up\n")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ballast"
    request += " -addext subjectAltName=DNS:ballast.example,IP:127.0.0.1 -keyout private.pem -out chain.pem"
    subprocess.run(["openssl", *request.split()], cwd=work, check=True, capture_output=True)
    shutil.copy(work / "chain.pem", work / "roots.pem")


def make(world):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 1, "head_dim": 32}
    small = models.llama(num_hidden_layers=1, max_position_embeddings=CONTEXT, **sizes)
    gguf = ollama_store.tiny_gguf(world / "base", small, **{"tokenizer.chat_template": chat.TEMPLATE})
    fill_hub(world / "hub", gguf)
    pull_all(world / "hub", world / "home")
    fill_home(world / "home", gguf)
    fill_work(world / "home/work")
    shutil.unpack_archive(python_client.build_wheel(world), world / "installed", "zip")
    return world
