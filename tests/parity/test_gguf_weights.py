"""GGUF's encodings and orders wherever a matrix is used: on a GPU, as experts, in tuning and converted."""

import itertools

import pytest
import torch

from tests.e2e.test_expert_paging import UNCACHED, answer, layers_of, offload_keeping_one, paging
from tests.parity.test_tuning import assert_gradients
from tests.support import gguf_files, models
from tests.support.daemon import refused
from tests.support.hybrid_variants import DELTA, hybrid
from tests.support.simulated_gpus import GpuDaemon, small_slices

SIZES = {
    "hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4,
    "num_key_value_heads": 2, "head_dim": 64,
}  # fmt: skip
PROMPTS = [models.random_ids(length, seed=length) for length in (3, 40)]
DEVICES = ["cpu", "cuda:0"]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    with GpuDaemon(*UNCACHED, "--threads", 2, state=state, gpus=[small_slices()]) as started:
        yield started


def in_turn(encodings):
    """Gives each matrix of the model the next encoding."""
    chosen, following = {}, itertools.cycle(encodings)

    def choose(name):
        if name not in chosen and not any(map(name.count, gguf_files.NEVER_QUANTIZED)):
            chosen[name] = next(following)
        return chosen.get(name, "F32")

    return choose


@pytest.fixture(scope="module")
def every_encoding(tmp_path_factory):
    """A Llama whose 16 matrices have the 16 encodings, as a GGUF and as a folder of the decoded weights."""
    root = tmp_path_factory.mktemp("every-encoding")
    choose = in_turn(reversed(gguf_files.ENCODINGS))
    file = gguf_files.quantized(
        root / "m", models.llama(**SIZES), root / "m.gguf", choose, tokenizer="byte_level", pre="gpt-2"
    )
    stored = {tensor.tensor_type.name for tensor in gguf_files.gguf.GGUFReader(file).tensors}
    assert stored == set(gguf_files.ENCODINGS)
    return file, root / "m"


def assert_logits(daemon, folder, tolerance):
    reference = models.reference(folder)
    for ids in PROMPTS:
        models.assert_close(daemon.logits("m", ids), models.logits_of(reference, ids)[-1], tolerance)


def test_every_encoding_on_a_gpu_whether_it_stays_or_streams(daemon, every_encoding):
    file, folder = every_encoding
    daemon.load("m", file, device="cuda:0")
    assert_logits(daemon, folder, models.gpu_tolerance(folder, torch.bfloat16, PROMPTS))
    expected = answer(daemon, "m", PROMPTS[1], 2)
    daemon.load("m", file, device="cuda:0", offload=1)
    assert answer(daemon, "m", PROMPTS[1], 2) == expected


@pytest.mark.parametrize("device", DEVICES)
def test_gradients_over_every_encoding_match_peft(daemon, every_encoding, device):
    file, folder = every_encoding
    daemon.load("m", file, device=device, offload=1)
    assert_gradients(daemon, "m", folder, models.reference(folder))


@pytest.fixture(scope="module")
def reordered_hybrid(tmp_path_factory):
    """The same for a hybrid whose converter reorders its heads, with a tied table that is quantized."""
    root = tmp_path_factory.mktemp("reordered")
    heads = {"linear_num_key_heads": 2, "linear_num_value_heads": 8, "linear_value_head_dim": 32}
    layers = {"layer_types": ["linear_attention", "full_attention"], "full_attention_interval": 2}
    model = hybrid("qwen3_5_text", **DELTA | SIZES | heads | layers, tie_word_embeddings=True)
    choose = in_turn([*gguf_files.SCALES, "MXFP4"])
    return gguf_files.quantized(root / "m", model, root / "m.gguf", choose, "--no-mtp"), root / "m"


def test_reordered_heads_and_a_tied_quantized_table_on_a_gpu(daemon, reordered_hybrid, tmp_path):
    file, folder = reordered_hybrid
    daemon.load("m", file, device="cuda:0")
    assert_logits(daemon, folder, models.gpu_tolerance(folder, torch.bfloat16, PROMPTS))
    daemon.load("m", gguf_files.convert(folder, tmp_path / "f32.gguf", "--no-mtp"), device="cuda:0")
    assert_logits(daemon, folder, torch.float32)


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    """Its layers' experts differ in size, and each stack has a kind of kernel that its neighbour lacks."""
    root = tmp_path_factory.mktemp("mixture")
    model = models.llama(
        "qwen3_moe", **SIZES, num_experts=16, num_experts_per_tok=1, moe_intermediate_size=256
    )

    def choose(name):
        up, down = ("Q4_K", "Q3_K") if name.startswith("blk.0.") else ("IQ4_XS", "Q6_K")
        return down if "down_exps" in name else up

    return gguf_files.quantized(root / "m", model, root / "m.gguf", choose)


@pytest.mark.parametrize("device", DEVICES)
def test_room_for_one_expert_gives_the_same_bits_as_for_all(daemon, mixture, device):
    # In each 256 tokens of the longer, some experts get enough tokens to pack and some do not.
    prompts = [PROMPTS[0], models.random_ids(530 if device == "cpu" else 20)]

    def answers(**options):
        daemon.load("m", mixture, device=device, **options)
        return [answer(daemon, "m", prompt, 2) for prompt in prompts], paging(daemon, "m", device)

    expected, whole = answers(pinned=True)
    assert (whole.resident_experts, whole.expert_misses) == (32, 0)
    layers = layers_of(daemon, "m")
    assert layers[0].bytes_per_expert < layers[1].bytes_per_expert
    found, one = answers(offload=offload_keeping_one(daemon, mixture, PROMPTS[0], device=device))
    assert one.resident_experts == 1
    assert found == expected


def test_a_plain_file_is_quantized_as_its_folder_is(daemon, tmp_path):
    folder = models.save(tmp_path / "m", models.llama("llama", attention_bias=True))
    daemon.load("m", folder, device="cpu", quantize="int8")
    expected = daemon.logits("m", PROMPTS[1])
    daemon.load("m", gguf_files.convert(folder, tmp_path / "m.gguf"), device="cpu", quantize="int8")
    models.assert_close(daemon.logits("m", PROMPTS[1]), expected)


@pytest.mark.parametrize("option", [{"quantize": "int4"}, {"dtype": "bf16"}], ids=str)
def test_a_quantized_file_is_not_converted(daemon, every_encoding, option):
    with refused("INVALID_ARGUMENT", f"option '{next(iter(option))}'", "already quantized"):
        daemon.load("refused", every_encoding[0], **option)
