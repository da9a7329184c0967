"""`ballast pull` and `ballast estimate` for GGUF files."""

import json
from pathlib import Path

import gguf
import huggingface_hub
import pytest

from tests.support import gguf_files, models, ollama_store
from tests.support.daemon import ids_of
from tests.support.hub import COMMIT, Hub
from tests.support.programs import run

LLAMA3 = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return tmp_path_factory.mktemp("source")


@pytest.fixture(scope="module")
def repository(source, tmp_path_factory):
    """As quantizers publish them. Llama 3's RoPE is a tensor, so the header alone does not describe it."""
    folder = tmp_path_factory.mktemp("repository")
    rope = {"rope_type": "llama3", "rope_theta": 10000.0} | LLAMA3
    model = models.llama(
        hidden_size=256,
        intermediate_size=1024,
        num_attention_heads=4,
        num_key_value_heads=4,
        head_dim=64,
        rope_parameters=rope,
    )
    # The header takes several requests, as one with a real vocabulary does.
    padding = gguf_files.with_keys({"general.description": "long " * 40_000})
    gguf_files.quantized(source, model, folder / "m-Q4_K_M.gguf", "Q4_K", edit=padding)
    gguf_files.convert(source, folder / "Q8_0/m-Q8_0.gguf", "--split-max-tensors", 9, outtype="q8_0")
    for name in ["mmproj-F16.gguf", "m-F16.gguf", "README.md", "config.json"]:
        (folder / name).write_text("{}")
    return folder


@pytest.fixture
def hub(repository):
    with Hub(repository) as server:
        yield server
        server.shutdown()


@pytest.fixture
def ballast(hub, tmp_path):
    def run_ballast(*arguments, **variables):
        settings = hub.variables(tmp_path) | {"OLLAMA_MODELS": str(tmp_path / "ollama")} | variables
        return run("ballast", *arguments, "--json", env=settings)

    return run_ballast


def answer(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def cached(tmp_path, commit=COMMIT):
    folder = tmp_path / "hub/models--org--name/snapshots" / commit
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_pulls_one_quantization_with_its_shards_into_the_standard_cache(hub, ballast, start, tmp_path):
    shards = {name: content for name, content in hub.files.items() if name.startswith("Q8_0/")}
    pulled = answer(ballast("pull", "hf.co/org/name:q8_0"))
    assert (pulled["model"], pulled["bytes"]) == ("org/name:Q8_0", sum(map(len, shards.values())))
    assert len(shards) > 1
    assert cached(tmp_path) == shards
    assert hub.served.keys() == shards.keys()
    cache = tmp_path / "hub"
    found = huggingface_hub.hf_hub_download("org/name", min(shards), cache_dir=cache, local_files_only=True)
    assert found == pulled["path"]
    assert not huggingface_hub.scan_cache_dir(cache).warnings

    hub.served.clear()
    assert answer(ballast("pull", "org/name:Q8_0")) == pulled
    assert not hub.served

    hub.commit = "d" * 40
    assert answer(ballast("pull", "org/name"))["model"] == "org/name:Q4_K_M"
    assert cached(tmp_path, hub.commit).keys() == {"m-Q4_K_M.gguf"}
    assert answer(ballast("pull", "org/name:Q8_0", HF_HUB_OFFLINE="1")) == pulled
    assert ballast("pull", "org/name:F16", HF_HUB_OFFLINE="1").returncode == 1
    daemon = start("--models", cache)
    for name in ["org/name:Q8_0", "org/name:Q4_K_M"]:
        assert len(ids_of(daemon.generate(name, [5], max_tokens=2, ignore_eos=True))) == 2


def test_a_broken_download_of_a_gguf_goes_on_from_where_it_stopped(hub, ballast, tmp_path):
    name = "m-Q4_K_M.gguf"
    assert answer(ballast("pull", "org/name"))
    blob = (tmp_path / "hub/models--org--name/snapshots" / COMMIT / name).resolve()
    blob.with_suffix(".incomplete").write_bytes(hub.files[name][:700_000])
    blob.unlink()
    assert answer(ballast("pull", "org/name"))
    assert hub.downloads[-1][:2] == (name, 700_000)
    assert cached(tmp_path) == {name: hub.files[name]}


def test_safetensors_come_first_unless_a_tag_is_named(hub, ballast, source, tmp_path):
    own = {path.name: path.read_bytes() for path in source.iterdir()}
    hub.files |= own
    assert answer(ballast("pull", "org/name"))["model"] == "org/name"
    assert cached(tmp_path) == own
    assert Path(answer(ballast("pull", "org/name:Q4_K_M"))["path"]).name == "m-Q4_K_M.gguf"
    hub.files = own
    assert "has no GGUF" in ballast("pull", "org/name:Q4_K_M").stderr


def test_a_wrong_tag_or_a_missing_shard_is_refused_before_any_download(hub, ballast):
    hub.files["../m-Q5_0.gguf"] = hub.files["/m-Q5_1.gguf"] = b"x"
    for command in ["pull", "estimate"]:
        assert ballast(command, "org/name:Q5_0").stderr.endswith("one of these: F16, Q4_K_M, Q8_0\n")
    last = max(name for name in hub.files if name.startswith("Q8_0/"))
    del hub.files[last]
    assert f"lacks the shard {last}" in ballast("pull", "org/name:Q8_0").stderr
    hub.files = {"first.gguf": b"x", "second.gguf": b"x"}
    assert "first, second" in ballast("pull", "org/name").stderr
    assert not hub.served


@pytest.mark.parametrize("cause", ["IQ2_XXS", "llava"])
def test_what_cannot_be_served_is_refused_from_its_header(hub, ballast, source, tmp_path, cause):
    def recode(name, values):
        if name == "blk.1.ffn_up.weight":
            return values.view("uint8")[:, :66].copy(), "IQ2_XXS"
        return None

    content = gguf_files.convert(source, tmp_path / "m.gguf", recode=recode).read_bytes()
    hub.files = {"m.gguf": content.replace(b"llama", b"llava") if cause == "llava" else content}
    refusal = ballast("pull", "org/name").stderr
    assert cause in refusal
    assert "org/name/m.gguf" in refusal
    assert hub.served["m.gguf"] < len(content) / 10
    assert not list(tmp_path.glob("hub/*/blobs/*"))


def figures(result):
    estimate = answer(result)
    estimate["placement"].pop("warnings", None)
    return estimate


@pytest.mark.parametrize("tag", ["Q4_K_M", "Q8_0"])
def test_an_estimate_from_the_hub_reads_headers_and_equals_that_of_the_files(hub, ballast, repository, tag):
    local = figures(ballast("estimate", f"{repository}:{tag}"))
    assert figures(ballast("estimate", f"org/name:{tag}")) == local
    assert hub.served.total() < 0.7 * sum(len(hub.files[name]) for name in hub.served)
    hub.ignores_ranges = True
    assert figures(ballast("estimate", f"hf.co/org/name:{tag}")) == local


def test_an_estimate_finds_a_model_in_ollamas_store(hub, ballast, repository, tmp_path):
    file = repository / "m-Q4_K_M.gguf"
    ollama_store.Store(tmp_path / "ollama").add("mine", file)
    assert answer(ballast("estimate", "mine"))["dtypes"] == answer(ballast("estimate", file))["dtypes"]
    assert not hub.requests


def test_the_tables_are_right_for_weights_that_are_quantized_already(ballast, repository, source):
    file = repository / "m-Q4_K_M.gguf"
    packed, original = answer(ballast("estimate", file)), answer(ballast("estimate", source))
    tensors = [tensor for tensor in gguf.GGUFReader(file).tensors if "rope" not in tensor.name]
    stored = sum(int(tensor.n_bytes) for tensor in tensors)
    assert (int(packed["weight_bytes"]), packed["parameters"]) == (stored, original["parameters"])
    assert {row["name"].upper() for row in packed["dtypes"]} == {
        tensor.tensor_type.name for tensor in tensors
    }
    assert packed["formats"][:-1] == original["formats"]
    assert (packed["formats"][-1]["format"], int(packed["formats"][-1]["weight_bytes"])) == ("stored", stored)

    # Training all of it takes 16-bit weights, while LoRA leaves them as they are.
    full, _, lora, _ = packed["training"]
    sixteen = sum(int(t.n_bytes if t.tensor_type.name == "F32" else 2 * t.n_elements) for t in tensors)
    assert int(full["weight_bytes"]) == int(full["gradient_bytes"]) == sixteen
    assert int(lora["weight_bytes"]) == stored + 4 * int(lora["trainable_parameters"])


def test_the_smallest_budget_serves_a_gguf_and_int8_halves_its_state(ballast, repository, start):
    file, request = repository / "m-Q4_K_M.gguf", ["--seq-len", 256, "--threads", 2]
    halves, bytes_ = (
        answer(ballast("estimate", file, *request, "--state-dtype", t)) for t in ["f16", "int8"]
    )
    assert 0.5 <= int(bytes_["state_bytes"]) / int(halves["state_bytes"]) < 0.6

    daemon = start("--models", file, "--threads", 2, memory=bytes_["min_budget_bytes"])
    daemon.load("m-Q4_K_M", state_dtype="int8")
    assert len(ids_of(daemon.generate("m-Q4_K_M", [5] * 250, max_tokens=6, ignore_eos=True))) == 6
    served = answer(daemon.cli("estimate", "m-Q4_K_M", "--daemon", "--seq-len", 256, "--json"))
    assert (served["weight_bytes"], served["state_bytes"]) == (bytes_["weight_bytes"], bytes_["state_bytes"])
