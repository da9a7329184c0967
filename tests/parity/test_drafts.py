"""A draft changes no bit of an answer, in any family or encoding. Other files hold those to transformers."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.parity import test_gguf_encodings, test_quantized_checkpoints
from tests.support import adapters, gguf_files, models
from tests.support.daemon import Daemon
from tests.support.drafts import PROMPT, RUNS, answer, assert_same_answer, counts, load_pair
from tests.support.variants import VARIANTS

FAMILIES = [
    "llama", "gpt2", "gemma3", "gemma4-small", "gpt-oss", "phi3-longrope", "qwen3-moe", "mamba", "mamba2",
    "qwen3.5", "qwen3-next", "lfm2", "granite4-experts-rope",
]  # fmt: skip


@pytest.fixture(scope="module")
def daemon(zoo, tmp_path_factory):
    with Daemon("--models", zoo, state=tmp_path_factory.mktemp("state")) as started:
        yield started


def assert_unchanged(daemon, pair):
    ids = assert_same_answer(daemon, pair, **RUNS)
    guessed, right = counts(daemon, pair[0])
    assert guessed > right > 0
    # What the first answer has left in the prefix cache is the same too.
    assert_same_answer(daemon, pair, [*PROMPT, *ids, 9], max_tokens=2)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family(daemon, tmp_path, family):
    assert_unchanged(daemon, load_pair(daemon, tmp_path.name, models.save(tmp_path, VARIANTS[family]())))


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "bf16"},
        {"dtype": "f16"},
        {"quantize": "int8"},
        {"quantize": "int4"},
        {"state_dtype": "int8"},
    ],
    ids=str,
)
def test_each_precision(daemon, tmp_path, options):
    folder = models.save(tmp_path, models.llama())
    assert_unchanged(daemon, load_pair(daemon, tmp_path.name, folder, **options))


@pytest.mark.parametrize("encoding", ["Q8_0", "Q4_0", "Q4_K", "Q6_K", "MXFP4", "Q3_K"])
def test_ggufs_encodings(daemon, tmp_path, encoding):
    model = models.llama(**test_gguf_encodings.SIZES, num_hidden_layers=1)
    path = gguf_files.quantized(tmp_path / "model", model, tmp_path / "model.gguf", encoding)
    assert_unchanged(daemon, load_pair(daemon, tmp_path.name, path))


@pytest.mark.parametrize("case", ["gptq-act-order", "awq-with-head", "packed-int4-zeros", "fp8"])
def test_quantized_safetensors(daemon, tmp_path, case):
    quantized, _ = test_quantized_checkpoints.save_case(tmp_path, case)
    assert_unchanged(daemon, load_pair(daemon, tmp_path.name, quantized))


def test_an_adapter_drafts_as_its_base_does(daemon, tmp_path):
    base = models.save(tmp_path / "base", models.llama(), torch.float32)
    adapter = adapters.save(tmp_path / "adapter", base)
    bases = load_pair(daemon, "adapted", base)
    for name in bases:
        daemon.load(f"over-{name}", adapter, base=name)
    assert_unchanged(daemon, [f"over-{name}" for name in bases])


def with_idle_mlps(folder, model, width):
    """They add nothing, so their width changes only how long a step takes."""
    weights = load_file(models.save(folder, model) / "model.safetensors")
    hidden = model.config.hidden_size
    shapes = {"gate_proj": (width, hidden), "up_proj": (width, hidden), "gate_up_proj": (2 * width, hidden)}
    shapes["down_proj"] = (hidden, width)
    for name in weights:
        if ".mlp." in name:
            weights[name] = torch.zeros(shapes[name.split(".")[-2]])
    save_file(weights, folder / "model.safetensors")
    models.edit_json(folder / "config.json", intermediate_size=width)
    return folder


@pytest.mark.parametrize("family", ["llama", "gemma3", "phi3-longrope", "qwen3.5"])
@pytest.mark.parametrize(
    "fields",
    [{"temperature": 0}, {"temperature": 0.8, "top_k": 4, "seed": 1, "repetition_penalty": 1.3}],
    ids=["greedy", "seeded"],
)
def test_a_quicker_model_with_the_same_logits_guesses_right(daemon, tmp_path, family, fields):
    """It would not if its own state had kept a guess, or if it drew other random numbers."""
    model = VARIANTS[family]()
    daemon.load(f"{tmp_path.name}-twin", with_idle_mlps(tmp_path / "twin", model, 8))
    folder = with_idle_mlps(tmp_path / "model", model, 6000)
    pair = load_pair(daemon, tmp_path.name, folder, draft=f"{tmp_path.name}-twin")
    assert_same_answer(daemon, pair, **fields)
    guessed, right = counts(daemon, pair[0])
    assert guessed == right > 2


@pytest.mark.parametrize(
    ("family", "draft"), [("llama", "qwen3.5"), ("qwen3.5", "gemma3"), ("qwen3-next", "mamba")]
)
def test_a_draft_model_that_guesses_wrong(daemon, tmp_path, family, draft):
    daemon.load(f"{tmp_path.name}-other", models.save(tmp_path / "draft", VARIANTS[draft]()))
    folder = models.save(tmp_path / "model", VARIANTS[family]())
    pair = load_pair(daemon, tmp_path.name, folder, draft=f"{tmp_path.name}-other")
    assert_same_answer(daemon, pair, temperature=0)
    guessed, right = counts(daemon, pair[0])
    assert guessed > right
    assert answer(daemon, pair[0], **RUNS) == answer(daemon, pair[1], **RUNS)
