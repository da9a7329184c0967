"""The steps that hold the budgets against the driver's and the kernel's counts."""

import time

import numpy as np
import torch

from tests.gpu.engine import MIB
from tests.gpu.rig import PROMPT
from tests.gpu.speeds import medians
from tests.support import models

STATE_BYTES = 4096  # Of the large model, for each token and layer.


def weight_bytes(folder):
    return sum(path.stat().st_size for path in folder.glob("*.safetensors"))


def ample_engine(rig, size):
    if rig.on_gpu:
        return rig.engine(vram=min(2 * size, torch.cuda.mem_get_info(rig.device)[0]))
    return rig.engine(memory_above_floor=2 * size)


def assert_same_bits(engine, prompts, replies):
    for prompt, expected in zip(prompts, replies, strict=True):
        found = engine.generate(prompt, len(expected["ids"]))
        assert np.array_equal(found["logits"], expected["logits"]), f"other logits after {len(prompt)} tokens"
        assert found["ids"] == expected["ids"]


def loading(rig):
    """Without a GPU in use, LibTorch is loaded on first need, into room that is reserved beforehand."""
    folder = models.save(rig.work / "loading", models.llama(), tokenizer="byte_level")
    with rig.engine("cpu") as engine:
        engine.load(folder)
        before = engine.report()["resident"]
        engine.tune(["Keel"], 1, "f32")
        growth = engine.report()["peak_resident"] - before
        reserved = engine.report()["torch_bytes"]
        rig.note(
            "loading LibTorch and tuning", growth_mib=growth / MIB, reserved_for_loading_mib=reserved / MIB
        )
    # Every engine checks its peak against its budget as it ends.
    with rig.engine("cpu", memory_above_floor=reserved + 96 * MIB) as engine:
        engine.load(folder)
        engine.tune(["Keel"], 1, "f32")


def headroom(rig):
    """How far the context and the host's runtime grow past the start's, beside what is set aside for that."""
    folder = rig.folder("SmolLM2-135M-Instruct")
    with rig.engine() as engine:
        report = engine.report()
        for options in [
            {},
            {"dtype": "f16"},
            {"quantize": "int8", "state_dtype": "int8"},
            {"quantize": "int4"},
        ]:
            engine.load(folder, **options)
            for sequences in (1, 2, 5, 8, 32):
                engine.generate_all([PROMPT] * sequences, 8, logits=False)
            engine.generate(models.random_ids(1500), 2)
            engine.measure_runtime(f"generating with {options}")
        engine.tune(["7" * 255] * 2, 2, "bf16")
        engine.measure_runtime("tuning")
    readings = list(engine.record["runtime_mib"].values())
    for part, device in [("context", rig.device), ("host", "cpu")]:
        growth = max(reading[part] for reading in readings) - readings[0][part]
        allowed = report[device]["used"]["runtime"] / MIB - readings[0][part]
        rig.note(f"the {part}'s growth", growth_mib=growth, set_aside_mib=allowed)
        assert growth <= allowed


def dense(rig):
    folder = rig.folder("large")
    size = weight_bytes(folder)
    # Its state is more than the GPU has room for.
    long = models.random_ids(3 * rig.room // (2 * STATE_BYTES * rig.layers) if rig.on_gpu else 40)
    with ample_engine(rig, size) as engine:
        engine.load(folder)
        expected = [engine.generate(prompt, 4) for prompt in (PROMPT, long)]
    with rig.tight_engine(rig.room, watched=True) as engine:
        idle = engine.held()
        engine.load(folder)
        with rig.part("a dense model's bits"):
            assert_same_bits(engine, (PROMPT, long), expected)
        report, busy = engine.report(), engine.held()
        engine.unload()
        engine.measure_runtime("a dense model")
        budget = rig.budget if rig.on_gpu else engine.memory
        rig.note(
            "a dense model in a tight budget", weights_mib=size / MIB, prompt_tokens=len(long),
            budget_mib=budget / MIB, peak_mib=engine.peak() / MIB, idle_mib=idle / MIB, busy_mib=busy / MIB,
            unloaded_mib=engine.held() / MIB, state_in_ram_mib=report["cpu"]["peak"]["state"] / MIB,
            host_budget_mib=engine.memory / MIB, host_peak_mib=report["peak_resident"] / MIB,
        )  # fmt: skip
        assert size >= 4 * rig.budget
        assert engine.peak() <= budget
        assert report["cpu"]["peak"]["state"] > 0
        assert engine.held() <= idle + 32 * MIB


def mixture(rig):
    folder = rig.folder("mixture")
    size = weight_bytes(folder)
    prompts = [PROMPT, models.random_ids(1100 if rig.on_gpu else 40)]
    # Each round has a prompt of its own, and so asks for other experts than the last.
    seeds = range(1, 100)

    def rates(engine):
        fresh = (models.random_ids(16, seed) for seed in seeds)
        decode, prefill = medians(
            rig, lambda: engine.decode_rate(next(fresh), 16), lambda: engine.prefill_rate(prompts[1])
        )
        return {"decode_tokens_per_s": decode, "prefill_tokens_per_s": prefill}

    with ample_engine(rig, size) as engine:
        engine.load(folder)
        expected = [engine.generate(prompt, 8) for prompt in prompts]
        rig.note("a mixture, resident", weights_mib=size / MIB, **rates(engine))
    with rig.tight_engine(size, watched=True) as engine:
        engine.load(folder)
        with rig.part("a mixture's bits"):
            assert_same_bits(engine, prompts, expected)
        speed = rates(engine)
        engine.measure_runtime("a mixture")
        budget = rig.budget if rig.on_gpu else engine.memory
        rig.note(
            "a mixture in a tight budget", budget_mib=budget / MIB, peak_mib=engine.peak() / MIB, **speed
        )
        assert size >= 3 * rig.budget
        assert engine.peak() <= budget


def training(rig):
    with rig.tight_engine(2048 * MIB, watched=True) as engine:
        engine.load(rig.folder("SmolLM2-1.7B"))
        seconds = engine.tune(["7" * 255] * 8, 3, "bf16")[-1]["seconds"]
        engine.measure_runtime("tuning")
        rig.note(
            "tuning 1.7B in a tight budget", tokens_per_s=8 * 256 / seconds, budget_mib=rig.budget / MIB,
            peak_mib=engine.peak() / MIB,
        )  # fmt: skip
        assert engine.peak() <= rig.budget


def pressure(rig):
    with rig.engine() as engine:
        engine.load(rig.folder("SmolLM2-1.7B"))
        expected = engine.generate(PROMPT, 4)["ids"]
        before = engine.held()
        free, total = torch.cuda.mem_get_info(rig.device)
        taken = torch.empty(free - 8 * MIB, dtype=torch.uint8, device=rig.device)
        try:
            engine.others += taken.numel()
            # This needs more of the driver at once, most likely before the watcher has looked.
            engine.generate(models.random_ids(600), 2)
            deadline = time.monotonic() + 10
            # On a small GPU, it need give back only what lies past its budget of 90%.
            while (
                engine.report()[rig.device]["used"]["weights"] > before / 4
                and torch.cuda.mem_get_info(rig.device)[0] < 0.08 * total
            ):
                assert time.monotonic() < deadline, "it has not shed"
                time.sleep(0.05)
            assert engine.generate(PROMPT, 4)["ids"] == expected
            rig.note(
                "with the GPU filled by another process", before_mib=before / MIB,
                after_mib=engine.held() / MIB,
                errors_survived=engine.report()[rig.device]["out_of_memory"],
            )  # fmt: skip
        finally:
            del taken
            torch.cuda.empty_cache()
