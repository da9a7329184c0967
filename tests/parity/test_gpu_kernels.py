"""Whole models on Ballast's own GPU kernels, which the host runs for a simulated GPU.

That is slow, so prompts are short. `make gpu-kernel-test` runs every other test of a GPU on them too.
"""

import numpy as np
import pytest
import torch

from tests.e2e.test_expert_paging import UNCACHED, offload_keeping_one, paging
from tests.parity import test_int8_state as int8_state
from tests.parity.test_generators import assert_matches_in_a_batch
from tests.parity.test_gguf_weights import every_encoding, reordered_hybrid  # noqa: F401
from tests.support import adapters, derived, models
from tests.support.daemon import MIB, parameter_of, prompt_tensors, refused
from tests.support.simulated_gpus import GpuDaemon, small_slices
from tests.support.variants import VARIANTS

PROMPTS = [models.random_ids(length, seed=length) for length in (1, 5, 45)]
PRODUCTS, NORMS = 0, 2  # As KernelKind numbers them.
FAMILIES = [
    "llama-biases", "mistral-window", "qwen3-yarn", "gemma3", "granite", "gpt2", "mamba", "mamba2-options",
    "gemma4-small", "gemma4-experts", "gpt-oss", "phi3-window", "ministral3", "qwen3-next", "lfm2-moe",
]  # fmt: skip


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    with GpuDaemon(*UNCACHED, state=state, gpus=[small_slices()], kernels=True) as daemon:
        assert "48 of 48 kernels have passed their checks" in daemon.log
        yield daemon


def assert_matches(daemon, name, reference, tolerance=torch.float32):
    """Few tokens and many, and then a batch in which some decode beside a prompt."""
    for ids in PROMPTS:
        models.assert_close(daemon.logits(name, ids), models.logits_of(reference, ids)[-1], tolerance)
    assert_matches_in_a_batch(daemon, name, reference, PROMPTS, 4, tolerance)


def bits_of(daemon, name, prompt, tokens=3):
    """Those of the prompt's last logits, and of the likeliest tokens' scores at each later step."""
    request = {"tokens": {"ids": prompt}, "max_tokens": tokens, "ignore_eos": True, "logprobs": 3}
    pieces = list(daemon.api.Generate(model=name, return_logits=True, **request))
    assert sum(len(piece.logprobs) for piece in pieces) == tokens
    return list(pieces[0].logits), [position for piece in pieces for position in piece.logprobs]


@pytest.mark.parametrize("variant", FAMILIES)
def test_generators_match_transformers(gpu, tmp_path, variant):
    gpu.load("model", models.save(tmp_path, VARIANTS[variant]()))
    assert_matches(gpu, "model", models.reference(tmp_path))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision(gpu, tmp_path, dtype):
    gpu.load("model", models.save(tmp_path, models.llama(head_dim=32), dtype))
    assert_matches(gpu, "model", models.reference(tmp_path), models.gpu_tolerance(tmp_path, dtype, PROMPTS))


def test_decoding_over_int8_state(gpu, tmp_path):
    exact, tolerance = int8_state.expected_logits(models.save(tmp_path, int8_state.KINDS["window"]()))
    gpu.load("model", tmp_path, state_dtype="int8")
    for begin, end in [(0, 62), (62, 63), (63, 64), (64, 65)]:
        sequence = {"sequence_id": "int8", "sequence_start": begin == 0}
        turn = prompt_tensors(int8_state.PROMPT[begin:end])
        result = gpu.infer("model", turn, ["logits"], sequence, max_tokens=0)
        assert parameter_of(result, "cached_tokens") == begin
        models.assert_close(result.as_numpy("logits")[0], exact[end - 1], tolerance)


@pytest.mark.parametrize("bits", [8, 4])
def test_quantized_weights_and_an_adapter_give_the_same_bits_whether_they_stay_or_stream(tmp_path, bits):
    folder = models.save(tmp_path / "model", models.llama())
    adapter = adapters.save(tmp_path / "adapter", folder)
    found = []
    with GpuDaemon(*UNCACHED, state=tmp_path / "state", gpus=[small_slices()], kernels=True) as gpu:
        for offload in [1, 0]:
            gpu.load("model", folder, quantize=f"int{bits}", offload=offload)
            gpu.load("adapted", adapter, base="model", offload=offload)
            found.append([bits_of(gpu, name, ids) for name in ["model", "adapted"] for ids in PROMPTS[1:]])
            kept = gpu.metric("ballast_model_resident_bytes", model="adapted", device="cuda:0")
            assert (kept > 0) == (offload == 0)
        assert found[0] == found[1]
        reference = derived.reference(folder, tmp_path / "state", bits, on_cpu=False)
        assert_matches(gpu, "adapted", adapters.reference(adapter, reference))


@pytest.mark.parametrize("files", ["every_encoding", "reordered_hybrid"])
def test_gguf_files(gpu, request, files):
    file, folder = request.getfixturevalue(files)
    gpu.load("model", file)
    assert_matches(
        gpu, "model", models.reference(folder), models.gpu_tolerance(folder, torch.bfloat16, PROMPTS)
    )


def test_room_for_one_expert_gives_the_same_bits_as_for_all(gpu, tmp_path):
    folder = models.save(tmp_path, VARIANTS["mixtral"]())
    gpu.load("m", folder, pinned=True)
    expected = bits_of(gpu, "m", PROMPTS[2])
    gpu.load("m", folder, offload=offload_keeping_one(gpu, folder, PROMPTS[1], device="cuda:0"))
    assert bits_of(gpu, "m", PROMPTS[2]) == expected
    assert paging(gpu, "m", "cuda:0").resident_experts == 1


@pytest.mark.parametrize("variant", ["mistral-window", "lfm2-moe"])
def test_a_long_step_gives_the_bits_of_short_ones(gpu, tmp_path, variant):
    """The turns of a conversation are steps of their own."""
    gpu.load("model", models.save(tmp_path, VARIANTS[variant]()))
    prompt = models.random_ids(256 + 30)
    steps = gpu.metric("ballast_steps_total")
    whole = gpu.logits("model", prompt)
    assert gpu.metric("ballast_steps_total") == steps + 1
    for part in [prompt[:256], prompt[256:]]:
        sequence = {"sequence_id": variant, "sequence_start": len(part) == 256}
        result = gpu.infer("model", prompt_tensors(part), ["logits"], sequence, max_tokens=0)
    assert parameter_of(result, "cached_tokens") == 256
    assert np.array_equal(result.as_numpy("logits")[0], whole)


def test_decoding_over_spilled_state_gives_the_same_bits(gpu, tmp_path):
    heads = {"num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 512, "num_hidden_layers": 12}
    folder = models.synthesize(
        tmp_path / "model", dtype="float32", hidden_size=8, intermediate_size=8, **heads
    )
    prompt = models.random_ids(222)
    with GpuDaemon(*UNCACHED, "--vram", "76MiB", state=tmp_path / "state", kernels=True) as tight:
        for daemon in (gpu, tight):
            daemon.load("model", folder)
        assert bits_of(tight, "model", prompt) == bits_of(gpu, "model", prompt)
        (host,) = [use for use in tight.api.GetMemory().devices[0].purposes if use.purpose == "state"]
        assert host.account.peak_bytes > 4 * MIB


SAMPLINGS = [
    {"temperature": 0, "repetition_penalty": 5},
    {"temperature": 3, "top_k": 40, "top_p": 0.9, "presence_penalty": -2},
    {
        "temperature": 3,
        "top_k": 2,
        "logit_bias": [{"id": 9, "bias": 100}],
        "stop_token_ids": [9],
        "min_tokens": 4,
    },
]


def test_a_shortlist_gives_the_tokens_that_all_the_logits_do(gpu, zoo):
    """A request for log-probabilities needs them all."""
    gpu.load("model", zoo / "ids-only")
    for sampling in SAMPLINGS:
        request = {"model": "model", "tokens": {"ids": PROMPTS[1]}, "max_tokens": 8, "seed": 1} | sampling
        few, every = (
            [token for piece in gpu.api.Generate(**request | more) for token in piece.ids]
            for more in [{}, {"logprobs": 1}]
        )
        assert few == every
        assert len(few) > 4


def test_a_kernel_that_disagrees_at_the_start_is_logged_and_not_used(zoo, tmp_path):
    reference = models.reference(zoo / "ids-only")
    with GpuDaemon("--models", zoo, state=tmp_path, gpus=[{"broken": PRODUCTS}], kernels=True) as daemon:
        assert (
            "will not use the kernel for products in Q4_K, and so may be slower: it disagrees" in daemon.log
        )
        assert "30 of 48 kernels have passed" in daemon.log
        assert_matches(daemon, "ids-only", reference)
        # The others are in use, so the same fault in one of them now spoils an answer.
        daemon.gpus[0].set(broken=NORMS)
        with refused("FAILED_PRECONDITION", "not numbers"):
            daemon.generate("ids-only", [9, 8, 7], max_tokens=1)
