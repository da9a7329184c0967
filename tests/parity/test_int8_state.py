"""`state_dtype: int8`, on the CPU and on a simulated GPU."""

import json

import numpy as np
import pytest
import torch
import transformers

from tests.e2e.test_conversations import turn
from tests.support import models
from tests.support.attention_variants import SMALL_GEMMA4, gemma4, gpt_oss
from tests.support.daemon import MIB, Daemon, ids_of, parameter_of, prompt_tensors, refused
from tests.support.hybrid_variants import DELTA, hybrid
from tests.support.models import assert_close, logits_of, random_ids
from tests.support.programs import run
from tests.support.simulated_gpus import GpuDaemon

DEVICES = ["cpu", "cuda:0"]
PROMPT = random_ids(300)


def with_outlier_keys():
    """As Qwen2's biases make them."""
    model = models.llama("qwen2", head_dim=64)
    with torch.no_grad():
        for layer in model.model.layers:
            layer.self_attn.k_proj.bias[31] = 60
    return model


def with_sinks():
    """Every token uses every expert, so that rounding tips no choice."""
    model = gpt_oss()
    model.config.num_experts_per_tok = model.config.num_local_experts
    return model


KINDS = {
    "outliers": with_outlier_keys,
    "window": lambda: models.llama("mistral", sliding_window=37, head_dim=96),
    "shared": lambda: gemma4(**SMALL_GEMMA4),
    "sinks": with_sinks,
    "hybrid": lambda: hybrid("qwen3_5_text", **DELTA),
}


def rounded(heads):
    """What docs/memory.md describes."""
    rotation = torch.ones(1, 1)
    while heads.shape[-1] % (2 * len(rotation)) == 0:
        rotation = torch.kron(torch.tensor([[1, 1], [1, -1]]) / 2**0.5, rotation)
    rotation = torch.block_diag(*[rotation] * (heads.shape[-1] // len(rotation)))
    rotated = heads @ rotation
    scales = (rotated.abs().amax(-1, keepdim=True) / 126.5).bfloat16().float()
    return (rotated / scales).round() * scales @ rotation


class RoundingCache(transformers.DynamicCache):
    def update(self, keys, values, *arguments, **options):
        return super().update(rounded(keys), rounded(values), *arguments, **options)


def expected_logits(folder):
    """After each token of the prompt, with a tolerance: twice the error that transformers itself stays
    within at nine tokens of ten, when its cache rounds in the same way."""
    reference = models.reference(folder)
    exact = logits_of(reference, PROMPT)
    with torch.no_grad():
        cache = RoundingCache(config=reference.config)
        theirs = reference(torch.tensor([PROMPT]), past_key_values=cache, use_cache=True).logits[0].numpy()
    errors = np.abs(theirs - exact).max(axis=1) / np.abs(exact).max(axis=1)
    return exact, 2 * float(np.quantile(errors, 0.9))


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with GpuDaemon("--threads", 1, state=tmp_path_factory.mktemp("state"), memory="1GiB") as running:
        yield running


@pytest.mark.parametrize("kind", KINDS)
def test_logits_are_near_those_of_transformers(daemon, tmp_path, kind):
    exact, tolerance = expected_logits(models.save(tmp_path, KINDS[kind]()))
    for device in DEVICES:
        daemon.load("model", tmp_path, device=device, state_dtype="int8")
        # The third goes on from the second's cached prefix with one token, as decoding does.
        for length in (5, 70, 65, 300):
            result = daemon.infer("model", prompt_tensors(PROMPT[:length]), ["logits"])
            assert_close(result.as_numpy("logits")[0], exact[length - 1], tolerance)
        assert parameter_of(result, "cached_tokens") == 64


@pytest.mark.parametrize("device", DEVICES)
def test_it_takes_about_half_and_leaves_recurrent_state_alone(daemon, tmp_path, device):
    models.save(tmp_path, hybrid("qwen3_5_text", **DELTA | {"head_dim": 64}))
    details = {}
    for dtype in ("bf16", "int8"):
        daemon.load("model", tmp_path, device=device, state_dtype=dtype)
        details[dtype] = daemon.api.ShowModel(model="model").details
        assert details[dtype].state_dtype == dtype
    assert 0.5 < details["int8"].state_bytes_per_token / details["bf16"].state_bytes_per_token < 0.52
    assert details["int8"].state_bytes_per_sequence == details["bf16"].state_bytes_per_sequence > 0


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """With 132 KiB of state for each token."""
    heads = {"num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 64}
    return models.synthesize(tmp_path_factory.mktemp("wide") / "model", **models.WIDE | heads)


def test_the_estimate_halves(wide):
    def state_bytes(dtype):
        result = run("ballast", "estimate", wide, "--json", "--seq-len", 512, "--state-dtype", dtype)
        return int(json.loads(result.stdout)["state_bytes"])

    assert 0.5 < state_bytes("int8") / state_bytes("f16") < 0.52


@pytest.mark.parametrize("device", DEVICES)
def test_spilled_state_gives_the_same_bits(daemon, wide, tmp_path, device):
    # On the CPU, the room for state depends on the runtime's measured size, so it gets far more than fits.
    prompt = prompt_tensors(random_ids(400 if device == "cpu" else 140))

    def answer(server):
        server.load("wide", wide, device=device, state_dtype="int8")
        result = server.infer("wide", prompt, ["logits", "output_ids"], max_tokens=2)
        return result.as_numpy("logits").tobytes(), ids_of(result)

    def spilled(server):
        """To the disk from the CPU, and to RAM from a GPU."""
        below = server.api.GetMemory().devices[1 if device == "cpu" else 0]
        return sum(use.account.peak_bytes for use in below.purposes if use.purpose == "state")

    if device == "cpu":
        small = Daemon("--threads", 1, state=tmp_path, memory="88MiB")
    else:
        small = GpuDaemon("--threads", 1, "--vram", "64MiB", state=tmp_path)
    with small:
        assert answer(small) == answer(daemon)
        assert spilled(small) > 4 * MIB


@pytest.mark.parametrize("device", DEVICES)
def test_a_conversation_goes_on_when_the_option_changes(daemon, zoo, device):
    reference, history = models.reference(zoo / "llama"), []
    for index, (dtype, reused) in enumerate(
        [("f32", False), ("int8", False), ("int8", True), ("f32", False)]
    ):
        if not reused:
            daemon.load("talker", zoo / "llama", device=device, state_dtype=dtype)
        new = random_ids(40, index)
        result = turn(daemon, "talker", new, start=index == 0, max_tokens=0)
        assert (parameter_of(result, "cached_tokens") > 0) == reused
        history += new
        tolerance = torch.float32 if dtype == "f32" else torch.bfloat16
        assert_close(result.as_numpy("logits")[0], logits_of(reference, history)[-1], tolerance)


def test_what_cannot_be_kept_so_is_refused(daemon, zoo):
    with refused("INVALID_ARGUMENT", "state_dtype", "f32, f16, bf16 or int8"):
        daemon.load("refused", zoo / "llama", state_dtype="int4")
    with refused("INVALID_ARGUMENT", "state_dtype", "always f32"):
        daemon.load("refused", zoo / "mamba", state_dtype="int8")
