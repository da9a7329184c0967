import contextlib

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import models
from tests.support.daemon import MIB, Daemon, Stream, ids_of, parameter_of, prompt_tensors, state_name
from tests.support.models import assert_close, gpt2, llama, logits_of, mamba2, random_ids, reference
from tests.support.programs import run
from tests.support.variants import LLAMA3, PROMPTS, VARIANTS


def assert_matches(daemon, name, folder, dtype=torch.float32):
    model = reference(folder)
    for ids in PROMPTS:
        assert_close(daemon.logits(name, ids), logits_of(model, ids)[-1], dtype)

    models.assert_greedy(
        model, ids[:20], ids_of(daemon.generate(name, ids[:20], max_tokens=60, ignore_eos=True)), 60, dtype
    )


def assert_matches_in_a_batch(daemon, name, model, prompts, tokens, tolerance=torch.float32):
    with Stream(daemon.address) as stream:
        with daemon.paused():
            for index, prompt in enumerate(prompts):
                stream.send(name, prompt_tensors(prompt), str(index), max_tokens=tokens, ignore_eos=True)
        replies = [reply for _ in prompts for reply in stream.until_final()]
    for index, prompt in enumerate(prompts):
        own = [token for reply in replies if reply.get_response().id == str(index) for token in ids_of(reply)]
        models.assert_greedy(model, prompt, own, tokens, tolerance)


def assert_matches_from_a_prefix_and_in_a_batch(daemon, name, folder):
    model, prefix = reference(folder), random_ids(140, seed=1000)
    for seed in range(3):  # A recurrent state is kept where prompts have been seen to part.
        prompt = prefix + random_ids(19, seed)
        result = daemon.infer(name, prompt_tensors(prompt), ["logits"])
        assert_close(result.as_numpy("logits")[0], logits_of(model, prompt)[-1])
    assert parameter_of(result, "cached_tokens") == 128

    # The short ones decode while the long one is still being read.
    prompts = [random_ids(length, seed=2000 + length) for length in (3, 40, 290)]
    assert_matches_in_a_batch(daemon, name, model, prompts, 5)


@pytest.mark.parametrize("variant", VARIANTS)
def test_logits_match_transformers(shared, serve, tmp_path, variant):
    folder = models.save(tmp_path, VARIANTS[variant]())
    name = serve(folder)
    assert_matches(shared, name, folder)
    assert_matches_from_a_prefix_and_in_a_batch(shared, name, folder)


@pytest.fixture(scope="module")
def uncached(tmp_path_factory):
    """It has a model, "wide", that can go on generating, and whose steps take 16 MiB."""
    root = tmp_path_factory.mktemp("uncached")
    sizes = {"hidden_size": 16, "num_attention_heads": 1, "num_key_value_heads": 1, "intermediate_size": 8192}
    endless = {"model_type": "mistral", "sliding_window": 8, "max_position_embeddings": 200_000}
    models.synthesize(root / "models/wide", num_hidden_layers=1, **sizes | endless)
    flags = ["--models", root / "models", "--activation-cache", 0]
    with Daemon(*flags, state=root / "state", memory="128MiB") as daemon:
        yield daemon


@contextlib.contextmanager
def no_room_for_spilled_state(daemon):
    """Spilled state comes back only if that leaves 4 MiB free. The least budget has more than that to spare,
    unless a running request has taken it."""
    prompt = {"ids": random_ids(256)}
    call = daemon.api.Generate(model="wide", tokens=prompt, ignore_eos=True, max_tokens=150_000)
    next(call)
    try:
        for _ in range(4):  # Some commitments fall with the budget.
            daemon.api.SetBudget(budget_bytes=daemon.api.GetMemory().devices[0].committed_bytes + 3 * MIB)
        yield
    finally:
        call.cancel()
        daemon.api.SetBudget(budget_bytes=daemon.budget)
        daemon.api.EvictModel(model="wide")  # It returns once the request has let go of its memory.


@pytest.mark.process_size
@pytest.mark.parametrize("variant", VARIANTS)
def test_spilled_state_gives_the_same_bits(uncached, tmp_path, variant):
    uncached.load(variant, models.save(tmp_path, VARIANTS[variant]()))

    def turn(name, prompt, start):
        sequence = {"sequence_id": name, "sequence_start": start}
        outputs = ["logits", "output_ids"]
        return uncached.infer(
            variant, prompt_tensors(prompt), outputs, sequence, max_tokens=3, ignore_eos=True
        )

    # A decoded token attends to so long a context in more than one span.
    first, second = random_ids(270), random_ids(13, seed=1)
    history = first + ids_of(turn("kept", first, start=True)) + second
    expected = turn("kept", second, start=False)
    turn("spilled", first, start=True)
    uncached.api.Trim(aggressive=True)
    with no_room_for_spilled_state(uncached):
        found = turn("spilled", second, start=False)
        listed = uncached.api.ListConversations(model=variant).conversations

    places = {each.id: state_name(each) for each in listed}
    assert (places["spilled"], parameter_of(found, "cached_tokens")) == ("DISK", 272)
    assert np.array_equal(found.as_numpy("logits"), expected.as_numpy("logits"))
    assert ids_of(found) == ids_of(expected)
    assert_close(found.as_numpy("logits")[0], logits_of(reference(tmp_path), history)[-1])
    uncached.triton.unload_model(variant)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    "variant",
    [
        "llama-biases",
        "mistral-window",
        "qwen2",
        "qwen3",
        "gpt2",
        "mamba",
        "mamba2",
        "phi3-window",
        "gemma4-small",
    ],
)
def test_sharded_16_bit_checkpoints_match(shared, serve, tmp_path, variant, dtype):
    folder = models.save(tmp_path, VARIANTS[variant](), dtype, max_shard_size="60KB")
    assert len(list(folder.glob("*.safetensors"))) > 2
    assert_matches(shared, serve(folder), folder, dtype)


def test_f32_state_brings_a_bf16_checkpoint_within_the_f32_tolerance(start, tmp_path):
    folder = models.save(tmp_path / "m", llama(), torch.bfloat16)
    daemon = start("--matmul", "highway")
    daemon.load("m", folder, state_dtype="f32")
    assert_matches(daemon, "m", folder)


def test_matmul_aten_is_refused_with_what_to_use():
    result = run("ballastd", "--matmul", "aten")
    assert result.returncode != 0
    assert "use auto" in result.stderr


@pytest.mark.parametrize(
    "make",
    [lambda: llama(intermediate_size=30_011, num_hidden_layers=1), lambda: gpt2(n_inner=30_011, n_layer=1)],
    ids=["llama", "gpt2"],
)
def test_matrices_of_several_slices_match(shared, serve, tmp_path, make):
    folder = models.save(tmp_path, make())
    assert_matches(shared, serve(folder, offload=1), folder)


def test_a_config_as_transformers_4_wrote_it_gives_the_same_logits(shared, serve, tmp_path):
    new = models.save(tmp_path / "new", VARIANTS["llama3-rope"]())
    old = models.save(tmp_path / "old", VARIANTS["llama3-rope"]())
    models.edit_json(
        old / "config.json",
        "rope_parameters",
        "dtype",
        "head_dim",
        "mlp_bias",
        rope_theta=500,
        rope_scaling=LLAMA3,
        torch_dtype="float32",
    )
    assert np.array_equal(
        shared.logits(serve(old), random_ids(90)), shared.logits(serve(new), random_ids(90))
    )


def test_a_mamba2_config_with_a_bare_infinity_matches(shared, serve, tmp_path):
    models.edit_json(models.save(tmp_path, mamba2()) / "config.json", time_step_limit=[0.0, float("inf")])
    assert_matches(shared, serve(tmp_path), tmp_path)


def test_an_old_gpt2_checkpoint_with_no_prefix_and_unused_buffers_matches(shared, serve, tmp_path):
    folder = models.save(tmp_path, gpt2())
    weights = {
        name.removeprefix("transformer."): value
        for name, value in load_file(folder / "model.safetensors").items()
    }
    save_file(
        weights | {"h.0.attn.bias": torch.ones(1, 1, 7, 7, dtype=torch.uint8)}, folder / "model.safetensors"
    )
    assert_close(shared.logits(serve(folder), random_ids(9)), logits_of(gpt2(), random_ids(9))[-1])


def test_logits_do_not_depend_on_the_number_of_threads(start, zoo):
    one, three = (start("--models", zoo, "--threads", threads) for threads in (1, 3))
    for ids in PROMPTS:
        assert np.array_equal(one.logits("llama", ids), three.logits("llama", ids))
