"""Ollama's store is served as it is, by Ollama's names, and with each model's layers."""

import json
import shutil

import pytest

from tests.support import adapters, chat, gguf_files, models, ollama_store, record_ollama
from tests.support.daemon import Daemon, ids_of, refused, text_of
from tests.support.ollama_store import prompt_ids
from tests.support.record_ollama import ASKED

PLAIN = "{{ .System }}{{ .Prompt }}"
PROMPT = "Ships carry ballast"


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return ollama_store.tiny_gguf(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return ollama_store.Store(tmp_path_factory.mktemp("home") / ".ollama" / "models")


@pytest.fixture(scope="module")
def daemon(store, tmp_path_factory):
    flags = ["--models", store.root, "--load-from", store.root]
    with Daemon(*flags, state=tmp_path_factory.mktemp("state")) as started:
        yield started


def contents(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in [folder, *folder.rglob("*")]}


def continuation(daemon, name, **parameters):
    return ids_of(daemon.generate(name, PROMPT, **{"max_tokens": 100, "ignore_eos": True} | parameters))


def test_models_have_ollamas_names_and_share_a_blob_that_is_only_read(start, tmp_path, weights):
    home = tmp_path / ".ollama"
    store = ollama_store.Store(home / "models")
    names = ["llama3.2:latest", "llama3.2:1b", "Ann/Sailor:v1", "hf.co/org/repo-GGUF:Q4_K_M"]
    for name in names:
        store.add(name, weights, template=PLAIN)
    (store.root / "manifests/registry.ollama.ai/library/llama3.2/.DS_Store").write_text("")
    before = contents(home)

    daemon = start("--models", home)
    assert sorted(model.name for model in daemon.api.ListModels().models) == sorted(names)
    assert {model.disk_bytes for model in daemon.api.ListModels(inspect=True).models} == {
        weights.stat().st_size
    }
    expected = daemon.logits(names[0], PROMPT).tolist()
    paged = daemon.used("weights")
    assert daemon.logits(names[1], PROMPT).tolist() == expected
    assert daemon.used("weights") - paged < weights.stat().st_size / 2
    others = ["llama3.2", "LLAMA3.2:Latest", "library/llama3.2", "registry.ollama.ai/library/llama3.2:1b"]
    for name in [*others, "ann/sailor:V1", "hf.co/org/repo-gguf:q4_k_m"]:
        assert daemon.logits(name, PROMPT).tolist() == expected
    assert sorted(model.name for model in daemon.api.ListModels().models) == sorted(names)
    for name in ["llama3.2:3b", "Ann/Sailor", "Sailor:v1", "blobs", "models"]:
        with refused("NOT_FOUND"):
            daemon.logits(name, PROMPT)
    daemon.close()
    assert contents(home) == before


def test_a_model_that_is_pulled_again_or_removed_is_noticed(daemon, store, weights):
    store.add("pulled", weights, template=PLAIN)
    first = prompt_ids(daemon, "pulled", ASKED)
    manifest = store.add("pulled", weights, template=PLAIN, system="<s>")
    assert prompt_ids(daemon, "pulled", ASKED) == [1, *first]
    manifest.unlink()
    with refused("NOT_FOUND"):
        prompt_ids(daemon, "pulled", ASKED)


def test_parameters_are_the_defaults_of_requests(daemon, store, weights):
    store.add("bare", weights, parameters={"repeat_last_n": 0}, config={"model_family": "gemma3"})
    sampling = {"temperature": 1.5, "top_k": 9, "top_p": 0.8, "min_p": 0.1, "seed": 7}
    store.add("tuned", weights, parameters=sampling | {"num_predict": 30}, config={"model_family": "gemma3"})
    expected = continuation(daemon, "bare", max_tokens=30, **sampling)
    assert ids_of(daemon.generate("tuned", PROMPT, ignore_eos=True)) == expected
    assert continuation(daemon, "tuned", max_tokens=30, seed=8) != expected
    ollamas = {"temperature": 0.8, "top_k": 40, "top_p": 0.9}
    assert continuation(daemon, "bare", seed=1) == continuation(daemon, "bare", seed=1, **ollamas)

    text = text_of(daemon.generate("bare", PROMPT, temperature=0, max_tokens=30, ignore_eos=True))
    stop = next(letter for letter in text[5:] if letter.isascii())
    store.add("stopped", weights, parameters={"stop": ["never", stop], "temperature": 0, "repeat_penalty": 1})
    assert text_of(daemon.generate("stopped", PROMPT, max_tokens=30, ignore_eos=True)) == text.split(stop)[0]


def test_penalties_cover_the_last_tokens(daemon, store, weights):
    def greedy(name, **parameters):
        store.add(name, weights, parameters={"temperature": 0} | parameters)
        return continuation(daemon, name)

    usual = greedy("usual")
    assert usual == greedy("spelt-out", repeat_penalty=1.1, repeat_last_n=64)
    assert usual != greedy("off", repeat_last_n=0) == greedy("neutral", repeat_penalty=1)
    assert usual != greedy("short", repeat_last_n=2)
    assert usual != (present := greedy("present", presence_penalty=2))
    request = {"model": "present", "text": PROMPT, "max_tokens": 100, "ignore_eos": True}
    assert [token for piece in daemon.api.Generate(**request) for token in piece.ids] == present


def test_num_ctx_is_the_context_unless_an_option_says_otherwise(daemon, store, weights):
    store.add("narrow", weights, parameters={"num_ctx": 8}, template=PLAIN)
    store.add("wide", weights, parameters={"num_ctx": 1 << 20})
    assert daemon.api.ShowModel(model="wide").details.max_context == 8000
    with refused("INVALID_ARGUMENT", "8 tokens"):
        prompt_ids(daemon, "narrow", ASKED * 9)
    daemon.load("narrow", max_context=500)
    assert len(prompt_ids(daemon, "narrow", ASKED * 9)) > 8


def test_what_is_not_followed_is_named(daemon, store, weights):
    parameters = {"mirostat": 2, "num_gpu": 1, "presence_penalty": 1.5}
    layers = {"projector": "eyes", "license": "Do as you like.", "novelty": "?", "template": PLAIN}
    store.add("laden", weights, {"model_family": "qwen3"}, parameters, **layers)
    shown = daemon.cli("show", "laden").stdout
    for named in [
        "projector",
        str(store.blob("Do as you like.")),
        "'novelty'",
        "'mirostat'",
        "presence_penalty",
    ]:
        assert named in shown
        daemon.await_log(named)
    assert "num_gpu" not in shown

    store.add("built-in", weights, {"renderer": "gemma4"})
    assert "built-in renderer 'gemma4'" in daemon.cli("chat", "built-in", stdin="Hello\n").stderr


def test_calls_and_reasoning_are_told_from_a_reply(daemon, store, tmp_path):
    pieces = [
        "<think>",
        "Hm.",
        "</think>",
        "<tool_call>",
        '{"name": "clock", "arguments": {}}',
        "</tool_call>",
    ]
    folder = chat.reciting(tmp_path / "reciting", pieces)
    (folder / "tokenizer_config.json").unlink()
    weights = gguf_files.convert(folder, tmp_path / "reciting.gguf", pre="gpt-2")
    store.add("caller", weights, parameters={"temperature": 0}, template=record_ollama.template("turns"))
    request = {"model": "caller", "messages": ASKED, "tools": record_ollama.TOOLS[1:]}
    message = chat.post(daemon, "/v1/chat/completions", request)[1]["choices"][0]["message"]
    assert message["reasoning_content"] == "Hm."
    assert [call["function"] for call in message["tool_calls"]] == [{"name": "clock", "arguments": "{}"}]


def test_an_embedding_model_is_served_within_its_num_ctx(daemon, store, zoo, tmp_path):
    folder = shutil.copytree(zoo / "bert", tmp_path / "bert")
    edit = gguf_files.with_keys({"{arch}.pooling_type": 1})
    weights = gguf_files.convert(folder, tmp_path / "bert.gguf", pre="bert-bge", edit=edit)
    store.add("embedder", weights, parameters={"num_ctx": 16})
    assert daemon.embed("embedder", text_input=["Keel"]).shape[0] == 1
    with refused("INVALID_ARGUMENT", "16"):
        daemon.embed("embedder", text_input=[PROMPT * 20])


def test_an_adapter_of_peft_keeps_the_layers_of_its_base(daemon, store, weights):
    store.add("base", weights, template=PLAIN, system="You sail.", parameters={"num_predict": 3})
    folder = store.root / "adapter"
    adapters.save(folder, weights.parent)
    shutil.copy(weights.parent / "tokenizer.json", folder)
    daemon.load("adapted", folder, base="base")
    assert prompt_ids(daemon, "adapted", ASKED)[-8:] == prompt_ids(daemon, "base", ASKED)[-8:]
    assert len(ids_of(daemon.generate("adapted", PROMPT, ignore_eos=True))) == 3


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ({"model": None, "config": {"remote_host": "https://cloud.example"}}, "is a cloud model"),
        ({"model": None, "tensor": "values"}, "safetensors layers"),
        ({"model": None}, "no layer of weights; run `ollama pull bad:latest`"),
        ({"model": "These are no weights at all, whatever the manifest says."}, "GGUF"),
        ({"adapter": "GGUF"}, "has an adapter layer"),
        ({"system": b"\xff"}, "the system prompt of bad:latest, is not valid UTF-8"),
        ({"system": "a" * (2 << 20)}, "is longer than 1"),
        ({"parameters": "{"}, "not valid JSON"),
        ({"parameters": {"temperature": "hot"}}, "'temperature' is \"hot\""),
        ({"parameters": {"typical_p": 0.5}}, "'typical_p' is 0.5, which is not supported"),
        ({"parameters": {"repeat_penalty": 0}}, "must be above 0"),
        ({"messages": [{"content": "Whose?"}]}, "role' is missing"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_model_that_cannot_be_served_is_named(daemon, store, weights, layers, cause):
    store.add("bad", **{"model": weights} | layers)
    with refused("FAILED_PRECONDITION", cause):
        daemon.load("bad")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"digest": "sha256:../../../../../../etc/passwd"}, "64 hexadecimal digits"),
        ({"digest": "sha256:" + "../" * 21 + "a"}, "64 hexadecimal digits"),
        ({"digest": "sha256:" + "0" * 64}, "the weights of broken:latest, is missing; run `ollama pull"),
        ({"size": 1 << 40}, f"but its manifest says {1 << 40}"),
        ({"size": -1}, "size' is -1"),
        ({"mediaType": None}, "mediaType' is null"),
    ],
)
def test_a_manifest_that_lies_is_refused(daemon, store, weights, change, cause):
    path = store.add("broken", weights)
    manifest = json.loads(path.read_text())
    manifest["layers"][0] |= change
    path.write_text(json.dumps(manifest))
    with refused("FAILED_PRECONDITION", cause):
        daemon.load("broken")


def test_a_model_is_served_once_its_blob_is_whole(daemon, store, weights):
    store.add("cut", weights, system="All hands on deck.")
    store.blob("All hands on deck.").write_text("All")
    with refused("FAILED_PRECONDITION", "the system prompt of cut:latest, has 3 bytes", "says 18"):
        daemon.logits("cut", PROMPT)
    store.blob("All hands on deck.").write_text("All hands on deck.")
    assert daemon.logits("cut", PROMPT).shape == (models.VOCABULARY,)


def test_the_option_chat_template_reads_only_templates_in_the_daemons_folders(
    daemon, store, weights, tmp_path
):
    store.add("opted", weights, template=PLAIN)
    (tmp_path / "outside.jinja").write_text("Hello")
    for value, code, cause in [
        (tmp_path / "outside.jinja", "PERMISSION_DENIED", "--load-from"),
        ("../outside.jinja", "INVALID_ARGUMENT", "with no .. in it"),
        (store.blob(PLAIN), "INVALID_ARGUMENT", "neither gguf nor the path of a .jinja file"),
        (store.root / "absent.jinja", "INVALID_ARGUMENT", "there is no file"),
        ("gguf", "INVALID_ARGUMENT", "the GGUF file has none"),
    ]:
        with refused(code, cause):
            daemon.load("opted", **{"Chat-Template": str(value)})
