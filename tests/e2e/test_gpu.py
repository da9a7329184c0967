"""The device tier, on simulated GPUs. Each daemon is held to both budgets when it ends."""

import concurrent.futures
import re
import shutil

import numpy as np
import pytest

from tests.support import models
from tests.support.daemon import MIB, eventually, ids_of, parameter_of, refused
from tests.support.programs import run
from tests.support.simulated_gpus import GpuDaemon

VRAM = 56 * MIB
PROMPT = models.random_ids(12)
F32 = {"dtype": "float32", "vocab_size": 1000}
SHAPES = {
    "large": F32 | {"num_hidden_layers": 4},
    "small": F32 | {"hidden_size": 512, "intermediate_size": 1200},
    # 64 KiB of state for each token, and little to compute.
    "stateful": F32
    | {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_attention_heads": 4,
        "head_dim": 128,
        "num_hidden_layers": 16,
    },
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with models.synthesized(tmp_path_factory.mktemp("gpu"), SHAPES, more_than=4 * VRAM) as root:
        yield root


@pytest.fixture
def start(tmp_path, folder, zoo):
    daemons = []

    def start_daemon(*flags, vram=VRAM, **options):
        flags = ["--models", folder, "--models", zoo, "--vram", vram, *flags]
        daemons.append(GpuDaemon(*flags, state=tmp_path / f"state-{len(daemons)}", **options))
        return daemons[-1]

    yield start_daemon
    for daemon in daemons:
        daemon.close()


def answer(daemon, model, prompt=PROMPT, tokens=3, **parameters):
    return ids_of(daemon.generate(model, prompt, max_tokens=tokens, ignore_eos=True, **parameters))


def resident(daemon, model, device="cuda:0"):
    return daemon.metric("ballast_model_resident_bytes", model=model, device=device)


def test_a_model_four_times_the_gpu_gives_the_same_bits_as_resident(start, folder):
    size = (folder / "large/model.safetensors").stat().st_size
    assert size > 4 * VRAM
    ample, tight = start(vram="512MiB"), start(memory="384MiB")
    assert np.array_equal(tight.logits("large", PROMPT), ample.logits("large", PROMPT))
    assert answer(tight, "large") == answer(ample, "large")

    assert resident(ample, "large") > 0.95 * size
    assert resident(ample, "large", "cpu") < MIB
    assert VRAM / 4 < resident(tight, "large") < VRAM
    # As much of the rest as RAM has room for is pinned there.
    assert 32 * MIB < resident(tight, "large", "cpu") < size - VRAM
    for device in ["cpu", "cuda:0"]:
        labels = {"model": "large", "device": device}
        moved = tight.metric("ballast_paged_in_bytes_total", **labels) - tight.metric(
            "ballast_evicted_bytes_total", **labels
        )
        assert moved == resident(tight, "large", device)


def test_twenty_models_that_do_not_fit_together_take_turns(start, folder):
    daemon = start("--activation-cache", 0)
    for index in range(20):
        daemon.load(f"copy-{index}", folder / "small")
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda index: answer(daemon, f"copy-{index % 20}"), range(40)))
    assert answers == [answer(daemon, "small")] * 40


def test_unloading_returns_both_memories(start):
    daemon = start()
    before = daemon.device().gpu.reserved_bytes
    answer(daemon, "large", models.random_ids(70))
    assert daemon.on_gpu("cache") > 0
    assert daemon.used("weights") > 100 * MIB
    daemon.api.UnloadModel(model="large")
    assert daemon.device().gpu.reserved_bytes == before
    assert daemon.on_gpu("weights") == daemon.on_gpu("cache") == daemon.used("weights") == 0


def test_offload_resident_and_pinned_apply_to_the_gpu(start, folder):
    daemon = start(vram=VRAM + 8 * MIB)
    daemon.load("streams", folder / "small", offload=1)
    answer(daemon, "streams")
    assert resident(daemon, "streams") < MIB

    daemon.load("head", folder / "small", offload=1, resident="lm_head")
    daemon.load("pinned", folder / "small", pinned=True)
    whole, head = resident(daemon, "pinned"), resident(daemon, "head")
    assert whole > 20 * MIB
    assert 1000 * 512 * 4 <= head < 3 * MIB
    answer(daemon, "large")
    daemon.api.Trim(aggressive=True)
    assert (resident(daemon, "pinned"), resident(daemon, "head")) == (whole, head)
    assert answer(daemon, "pinned") == answer(daemon, "streams")
    with refused("RESOURCE_EXHAUSTED", "pinned", "cuda:0", "--vram"):
        daemon.load("too-large", folder / "large", pinned=True)


def peak(daemon, device, purpose):
    (memory,) = [memory for memory in daemon.api.GetMemory().devices if memory.device == device]
    return next(each.account.peak_bytes for each in memory.purposes if each.purpose == purpose)


@pytest.mark.process_size
def test_state_spills_from_the_gpu_to_ram_to_disk_and_gives_the_same_bits(start):
    prompt = models.random_ids(1600)
    ample, tight = start(vram="512MiB"), start()
    expected = ample.logits("stateful", prompt)
    assert np.array_equal(tight.logits("stateful", prompt), expected)
    assert peak(ample, "cpu", "state") == peak(tight, "disk", "state") == 0
    assert peak(tight, "cpu", "state") > 50 * MIB

    tighter = start()
    with pytest.raises(Exception, match=r"use \d+MiB") as refusal:
        tighter.api.SetBudget(budget_bytes=1)
    tighter.api.SetBudget(budget_bytes=(int(re.search(r"use (\d+)MiB", str(refusal.value))[1]) + 8) * MIB)
    assert np.array_equal(tighter.logits("stateful", prompt), expected)
    assert min(peak(tighter, device, "state") for device in ["cuda:0", "cpu", "disk"]) > 8 * MIB


@pytest.mark.parametrize("model", ["llama", "mamba2"])
def test_a_conversation_goes_down_the_tiers_and_comes_back(start, model):
    daemon = start()

    def turn(name, first):
        sequence = {"sequence_id": name, "sequence_start": first}
        return daemon.generate(model, PROMPT * 4, sequence=sequence, max_tokens=4, ignore_eos=True)

    turn("kept", True)
    expected = turn("kept", False)
    turn("spilled", True)
    daemon.api.Trim(aggressive=True)
    assert daemon.on_gpu("cache") == 0
    assert daemon.metric("ballast_memory_used_bytes", device="disk", purpose="state") > 0
    found = turn("spilled", False)
    assert ids_of(found) == ids_of(expected)
    assert parameter_of(found, "cached_tokens") == parameter_of(expected, "cached_tokens") > 48


def test_conversations_that_the_gpu_cannot_keep_wait_in_ram(start):
    daemon = start()
    for name in "abcd":
        daemon.generate(
            "stateful",
            models.random_ids(60, ord(name)),
            sequence={"sequence_id": name, "sequence_start": True},
            max_tokens=1,
        )
    assert daemon.used("cache") > 8 * MIB
    assert peak(daemon, "disk", "state") == 0
    reply = daemon.generate("stateful", PROMPT, sequence={"sequence_id": "a"}, max_tokens=1)
    assert parameter_of(reply, "cached_tokens") == 60


def test_a_request_that_the_gpu_can_never_hold_names_its_budget(start):
    daemon = start()
    with refused("RESOURCE_EXHAUSTED", "cuda:0", "raise --vram"):
        daemon.generate("endless", PROMPT, max_tokens=190_000)
    assert answer(daemon, "endless")


def test_another_process_filling_the_gpu_sheds_weights_until_it_leaves(start):
    daemon = start("--activation-cache", 0, vram="90%", gpus=[{"capacity": 200 * MIB}])
    expected = answer(daemon, "large")
    assert resident(daemon, "large") > 120 * MIB

    daemon.gpus[0].set(others=120 * MIB)
    daemon.await_log("other processes have filled cuda:0")
    eventually(lambda: daemon.device().gpu.reserved_bytes < 60 * MIB)
    assert daemon.device().gpu.under_pressure
    assert daemon.metric("ballast_gc_runs_total", device="cuda:0", reason="pressure") > 0
    assert daemon.metric("ballast_memory_pressure_ratio", device="cuda:0") > 0.6
    assert answer(daemon, "large") == expected

    daemon.gpus[0].set(others=0)
    daemon.await_log("pressure has ended on cuda:0")
    assert answer(daemon, "large") == expected
    assert resident(daemon, "large") > 120 * MIB
    assert daemon.metric("ballast_gpu_out_of_memory_total") == 0


@pytest.mark.parametrize("model", ["llama", "windowed", "mamba"])
def test_an_out_of_memory_error_anywhere_in_a_step_is_survived(start, model):
    daemon = start("--activation-cache", 0)
    prompt = models.random_ids(70)
    expected = daemon.logits(model, prompt)
    for count, skipped in enumerate([0, 3, 12, 20] if daemon.kernels else [0, 3, 25, 60], 1):
        daemon.gpus[0].set(failures=f"{skipped} 1")
        assert np.array_equal(daemon.logits(model, prompt), expected)
        assert daemon.metric("ballast_gpu_out_of_memory_total") == count


@pytest.mark.parametrize("model", ["llama", "mamba"])
def test_an_out_of_memory_error_in_the_middle_of_an_answer_changes_no_token(start, zoo, model):
    daemon = start()
    call = daemon.api.Generate(model=model, tokens={"ids": PROMPT}, ignore_eos=True, max_tokens=650)
    ids = list(next(call).ids)
    daemon.gpus[0].set(failures="30 1")
    ids += [token for piece in call for token in piece.ids]
    assert daemon.metric("ballast_gpu_out_of_memory_total") == 1
    models.assert_greedy(models.reference(zoo / model), PROMPT, ids, 650)


def test_an_encoder_survives_an_out_of_memory_error(start):
    daemon = start("--activation-cache", 0)
    expected = daemon.embed("bert", input_ids=[PROMPT])
    daemon.gpus[0].set(failures="9 1")
    assert np.array_equal(daemon.embed("bert", input_ids=[PROMPT]), expected)
    assert daemon.metric("ballast_gpu_out_of_memory_total") == 1


def test_a_second_error_fails_that_request_and_not_those_in_its_batch(start):
    daemon = start()
    daemon.gpus[0].set(most_tensor=256 * 301 * 4 - 8192)  # A little under a full step's inner layer.
    with daemon.reading(daemon.hold(max_tokens=3000)):
        with refused("RESOURCE_EXHAUSTED", "driver is out of memory"):
            daemon.logits("endless", models.random_ids(300))
        assert daemon.metric("ballast_gpu_out_of_memory_total") == 2
    assert answer(daemon, "endless")


def test_each_gpu_has_its_own_budget_and_models_go_where_there_is_room(start, folder):
    daemon = start(vram="50%", gpus=[{"capacity": 128 * MIB}, {"capacity": 160 * MIB}])
    assert daemon.vram == [64 * MIB, 80 * MIB]
    for name, options in {"a": {}, "b": {}, "c": {"device": "cuda:1"}, "d": {"device": "cpu"}}.items():
        daemon.load(name, folder / "small", **options)
    devices = {model.name: model.device for model in daemon.api.ListModels().models}
    assert [devices[name] for name in "abcd"] == ["cuda:1", "cuda:0", "cuda:1", "cpu"]
    for name in "abc":
        models.assert_close(daemon.logits(name, PROMPT), daemon.logits("d", PROMPT))
    with refused("INVALID_ARGUMENT", "cuda:2 is not available", "cpu, cuda:0, cuda:1"):
        daemon.load("e", folder / "small", device="cuda:2")

    one = start("--device", "cuda:1", gpus=[{}, {}])
    assert [device.device for device in one.api.GetMemory().devices] == ["cpu", "disk", "cuda:1"]


def test_the_command_shows_and_changes_a_gpus_budget(start):
    daemon = start(vram="200MiB")
    expected = answer(daemon, "large")
    assert re.search(r"large +loaded +cuda:0", daemon.cli("list").stdout)
    assert re.search(r"cuda:0 +Simulated, .* free of 1", daemon.cli("memory").stdout)

    assert daemon.cli("budget", "64MiB", "--device", "cuda:0").returncode == 0
    assert daemon.device().gpu.reserved_bytes < daemon.device().budget_bytes == 64 * MIB
    assert answer(daemon, "large", tokens=4)[:3] == expected
    assert "under the floor" in daemon.cli("budget", "1MiB", "--device", "cuda:0").stderr
    assert "cuda:0 has" in daemon.cli("budget", "2GiB", "--device", "cuda:0").stderr
    assert "cpu, cuda:0" in daemon.cli("budget", "--device", "cuda:4").stderr


def test_gc_empties_the_allocators_cache(start):
    daemon = start("--gc-threshold", 0)
    answer(daemon, "llama", models.random_ids(256))
    gpu = daemon.device().gpu
    assert gpu.reserved_bytes > gpu.allocated_bytes
    daemon.api.Trim()
    assert (
        daemon.metric("ballast_gc_released_bytes_total", device="cuda:0")
        == gpu.reserved_bytes - gpu.allocated_bytes
    )
    assert daemon.metric("ballast_gpu_reserved_bytes") == daemon.metric("ballast_gpu_allocated_bytes")


def test_a_file_that_is_overwritten_is_read_again(start, tmp_path, zoo):
    daemon = start()
    shutil.copytree(zoo / "ids-only", tmp_path / "model")
    daemon.load("model", tmp_path / "model")
    daemon.logits("model", PROMPT)
    other = models.save(tmp_path / "other", models.llama(seed=1))
    shutil.copyfile(other / "model.safetensors", tmp_path / "model/model.safetensors")
    models.assert_close(daemon.logits("model", PROMPT), models.logits_of(models.reference(other), PROMPT)[-1])


def test_a_vram_under_the_floor_is_refused_with_one_that_works(start, tmp_path):
    (tmp_path / "gpus/0").mkdir(parents=True)
    flags = [
        "--state-dir",
        tmp_path / "state",
        "--listen",
        "127.0.0.1:0",
        "--http",
        "127.0.0.1:0",
        "--vram",
        "8MiB",
    ]
    result = run("ballastd-simulated", *flags, env={"SIMULATED_GPUS": str(tmp_path / "gpus")})
    assert result.returncode == 1
    assert answer(start(vram=re.search(r"use --vram (\d+MiB)", result.stderr)[1]), "large")


def test_with_no_gpu_auto_says_so_once_and_cuda_is_an_error(shared, tmp_path, zoo):
    answer(shared, "llama")
    assert shared.log.count("no GPU is usable") == 1
    with refused("INVALID_ARGUMENT", "cuda is not available"):
        shared.load("on-gpu", zoo / "llama", device="cuda")
    result = run("ballastd", "--state-dir", tmp_path, "--listen", "127.0.0.1:0", "--device", "cuda")
    assert result.returncode == 1
    assert "--device cuda: " in result.stderr
