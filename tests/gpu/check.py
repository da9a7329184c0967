"""Checks the engine on a real GPU, or rehearses that on the CPU. scripts/gpu-check.sh builds what it needs.

Wrong answers and broken budgets fail it. Speeds are printed beside their peers', with the ratios to reach.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

import numpy as np
import torch
import transformers

from tests.gpu import peers
from tests.gpu.engine import MIB, Engine
from tests.support import models
from tests.support.programs import ROOT
from tests.support.variants import PROMPTS, VARIANTS

PROMPT = models.random_ids(16)
LARGE = {
    "model_type": "llama", "dtype": "bfloat16", "vocab_size": 32000, "hidden_size": 3072,
    "intermediate_size": 8192, "num_attention_heads": 24, "num_key_value_heads": 8,
    "tie_word_embeddings": True, "max_position_embeddings": 32768,
}  # fmt: skip
LAYER_BYTES = 192 * MIB
STATE_BYTES = 4096  # For each token and layer.


def mib(count):
    return f"{count / MIB:,.0f} MiB"


def medians(*measures):
    """Of five rounds that take turns, after one to warm up."""
    rounds = [[measure() for measure in measures] for _ in range(6)][1:]
    return [statistics.median(figures) for figures in zip(*rounds, strict=True)]


class Checks:
    def __init__(self, bin_folder, device, work):
        self.bin, self.device, self.work = bin_folder, device, work
        self.on_gpu = device != "cpu"
        self.tokens = 32 if self.on_gpu else 3
        with self.engine() as engine:
            report = engine.report()
            floor = report[device]["standing"] + 16 * MIB
            self.context = report[device].get("context", 0)
            print(
                f"floors: {mib(engine.floor)} on the host; {mib(floor)} on {device}, with a context of "
                f"{mib(self.context)}"
            )
        self.room = (512 if self.on_gpu else 128) * MIB
        self.budget = floor + self.room
        self.layers = 4 * self.budget // LAYER_BYTES + 1
        shapes = {"large": LARGE | {"num_hidden_layers": self.layers}}
        for name in ["SmolLM2-135M-Instruct", "SmolLM2-1.7B"][: 2 if self.on_gpu else 1]:
            shapes[name] = json.loads((ROOT / f"client/synth/shapes/{name}.json").read_text())
        self.writers = {}
        for name, shape in shapes.items():
            (work / f"{name}.json").write_text(json.dumps(shape))
            self.writers[name] = subprocess.Popen(
                [bin_folder / "ballast-synth", work / f"{name}.json", work / name]
            )

    def engine(self, **options):
        return Engine(self.bin, self.device, **options)

    def tight_engine(self, memory_above_floor):
        if self.on_gpu:
            return self.engine(vram=self.budget, memory_above_floor=memory_above_floor)
        return self.engine(memory_above_floor=self.room)

    def folder(self, name):
        assert all(writer.wait() == 0 for writer in self.writers.values())  # Nothing is timed beside them.
        return self.work / name

    def generators(self):
        cases = [(name, torch.float32) for name in VARIANTS]
        cases += [
            (name, dtype)
            for name in ["llama", "mistral-window", "qwen3", "gpt2", "mamba", "mamba2"]
            for dtype in [torch.float16, torch.bfloat16]
        ]
        with self.engine(caches=True, memory_above_floor=32 * MIB) as engine:
            for name, dtype in cases:
                folder = models.save(self.work / f"{name}-{dtype}", VARIANTS[name](), dtype)
                reference = models.reference(folder)
                engine.load(folder, offload=int(dtype == torch.float32))
                tolerance = models.gpu_tolerance(folder, dtype, PROMPTS)
                try:
                    for prompt in PROMPTS:
                        models.assert_close(
                            engine.generate(prompt)["logits"],
                            models.logits_of(reference, prompt)[-1],
                            tolerance,
                        )
                    # These share steps, and go on from cached prefixes.
                    prompts = [PROMPTS[-1][:length] for length in (20, 70, 100)]
                    replies = engine.generate_all(prompts, 24)
                    assert replies[-1]["cached_tokens"] > 0
                    for prompt, reply in zip(prompts, replies, strict=True):
                        models.assert_greedy(reference, prompt, reply["ids"], 24, tolerance)
                except AssertionError as error:
                    error.add_note(f"{name} in {dtype}")
                    raise
            report = engine.report()
            print(
                f"{len(cases)} generators match transformers; VmHWM {mib(report['peak_resident'])} of "
                f"{mib(engine.memory)}"
            )
            if self.on_gpu:
                print(f"the context has grown by {mib(report[self.device]['context'] - self.context)}")

    def encoders(self):
        sequences = [models.random_ids(length, seed=length) for length in (7, 33, 290)]
        masks = [[int(i % 5 != 3) for i in range(len(ids))] for ids in sequences]
        with self.engine() as engine:
            for dtype in models.TOLERANCE:
                folder = models.save(self.work / f"bert-{dtype}", models.bert(), dtype)
                reference = models.reference(folder, transformers.AutoModel)
                engine.load(folder)
                ids, mask = (np.concatenate(rows).tolist() for rows in (sequences, masks))
                states = np.reshape(
                    engine.ask(
                        do="embed", model="model", ids=ids, lengths=list(map(len, sequences)), mask=mask
                    ),
                    (3, 290, -1),
                )
                for ids, mask, found in zip(sequences, masks, states, strict=True):
                    with torch.no_grad():
                        expected = reference(torch.tensor([ids]), torch.tensor([mask])).last_hidden_state[0]
                    models.assert_close(found[: len(ids)], expected, dtype)
        print("BERT matches transformers in f32, f16 and bf16")

    def tf32(self):
        folder = models.save(
            self.work / "aligned", models.llama(hidden_size=192, head_dim=64, intermediate_size=512)
        )
        prompt = models.random_ids(200)
        expected = models.logits_of(models.reference(folder), prompt)[-1]
        errors = {}
        for tf32 in [False, True]:
            with self.engine(tf32=tf32) as engine:
                engine.load(folder)
                errors[tf32] = (
                    np.abs(engine.generate(prompt)["logits"] - expected).max() / np.abs(expected).max()
                )
        print(f"the largest error in f32 is {errors[False]:.1e}, and {errors[True]:.1e} with TF32")
        assert errors[False] <= models.TOLERANCE[torch.float32]
        assert errors[True] <= models.TOLERANCE[torch.float16]
        if self.on_gpu and torch.cuda.get_device_capability(self.device)[0] >= 8:
            assert errors[True] > 4 * errors[False]

    def budgets(self):
        folder = self.folder("large")
        size = (folder / "model.safetensors").stat().st_size
        # Its state is more than the GPU has room for.
        long = models.random_ids(3 * self.room // (2 * STATE_BYTES * self.layers) if self.on_gpu else 40)
        with self.engine(
            vram=min(2 * size, torch.cuda.mem_get_info(self.device)[0]) if self.on_gpu else "90%"
        ) as engine:
            engine.load(folder)
            expected = [engine.generate(prompt, 4) for prompt in (PROMPT, long)]
        with self.tight_engine(self.room) as engine:
            idle = engine.held()
            engine.load(folder)
            for prompt, ample in zip((PROMPT, long), expected, strict=True):
                tight = engine.generate(prompt, 4)
                assert tight["ids"] == ample["ids"]
                assert np.array_equal(tight["logits"], ample["logits"])
            report, busy = engine.report(), engine.held()
            engine.unload()
            budget = self.budget if self.on_gpu else engine.memory
            print(
                f"{mib(size)} of weights in {mib(budget)}: the peak is {mib(engine.peak())}, with the same "
                "bits as in more"
            )
            print(
                f"{mib(report['cpu']['peak']['state'])} of state were in RAM; VmHWM "
                f"{mib(report['peak_resident'])} of {mib(engine.memory)}"
            )
            print(
                f"it held {mib(idle)} at the start, {mib(busy)} with the model, and {mib(engine.held())} "
                "after unloading"
            )
            assert size >= 4 * self.budget
            assert engine.peak() <= budget
            assert report["cpu"]["peak"]["state"] > 0
            assert engine.held() <= idle + 32 * MIB

    def streaming(self):
        folder = self.folder("large")
        bus = peers.copy_rate(self.device)
        print(f"a copy to {self.device} moves {bus / 1e9:.1f} GB/s")

        def describe(engine, rate):
            before = engine.report()[self.device]["paged_in"]
            engine.generate(PROMPT, 8)
            moved = (engine.report()[self.device]["paged_in"] - before) / 8 * rate
            return f"{rate:.2f} tokens/s, {moved / 1e9:.1f} GB/s, {moved / bus:.0%} of the copy's"

        with (
            self.tight_engine(5 * self.budget) as engine,
            peers.opened(folder, self.device, self.budget - self.context) as peer,
        ):
            engine.load(folder)
            ours, theirs = medians(lambda: engine.decode_rate(PROMPT, 8), lambda: peer.decode_rate(PROMPT, 3))
            print(f"streaming: {describe(engine, ours)} (to reach: 80%)")
            print(
                f"accelerate: {theirs:.2f} tokens/s; Ballast is {ours / theirs:.2f} times that (to reach: 2)"
            )
        with self.tight_engine(16 * MIB) as engine:
            engine.load(folder)
            (rate,) = medians(lambda: engine.decode_rate(PROMPT, 4))
            print(f"with no RAM for pinned copies: {describe(engine, rate)}")

    def resident(self):
        for name in list(self.writers)[1:]:
            with self.engine() as engine, peers.opened(self.folder(name), self.device) as peer:
                engine.load(self.folder(name))
                ours, theirs = medians(
                    lambda: engine.decode_rate(PROMPT, self.tokens),
                    lambda: peer.decode_rate(PROMPT, self.tokens),
                )
                print(
                    f"{name}, resident: {ours:.1f} tokens/s, {ours / theirs:.2f} times transformers' "
                    f"{theirs:.1f} (to reach: 1)"
                )
                found, expected = engine.generate(PROMPT)["logits"], peer.logits(PROMPT)
                print(f"  their logits correlate at {np.corrcoef(found, expected)[0, 1]:.4f}")
                assert np.corrcoef(found, expected)[0, 1] > 0.99

    def tuning(self):
        """Beside the CPU, which the tests hold against peft."""
        texts = ["A ship's ballast keeps it upright.", "Water is pumped in, and out again. " * 9, "Keel"]
        for name in ["llama", "gpt2"]:
            folder = models.save(self.work / f"tuned-{name}", VARIANTS[name](), tokenizer="byte_level")
            with self.engine() as engine, Engine(self.bin, "cpu") as cpu:
                for quantize, precision in [
                    ("none", "f32"),
                    ("int8", "f32"),
                    ("int4", "f32"),
                    ("none", "bf16"),
                ]:
                    results = []
                    for side in (engine, cpu):
                        side.load(folder, quantize=quantize, offload=0.5)
                        losses = np.array([step["loss"] for step in side.tune(texts, 3, precision)])
                        results.append((losses, side.generate(PROMPT, model="tuned")["logits"]))
                    tolerance = torch.bfloat16 if quantize == "int4" or precision == "bf16" else torch.float32
                    for found, expected in zip(*results, strict=True):
                        models.assert_close(found, expected, tolerance)
        print("adapters that are tuned over f32, int8 and int4, and then served, match the CPU's")
        if self.on_gpu:
            with self.tight_engine(2048 * MIB) as engine:
                engine.load(self.folder("SmolLM2-1.7B"))
                seconds = engine.tune(["7" * 255] * 8, 3, "bf16")[-1]["seconds"]
                print(f"1.7B trains at {8 * 256 / seconds:.0f} tokens/s with a peak of {mib(engine.peak())}")
                assert engine.peak() <= self.budget

    def pressure(self):
        if not self.on_gpu:
            print("this needs a GPU")
            return
        with self.engine() as engine:
            engine.load(self.folder("SmolLM2-1.7B"))
            expected = engine.generate(PROMPT, 4)["ids"]
            before = engine.held()
            taken = torch.empty(
                torch.cuda.mem_get_info(self.device)[0] - 8 * MIB, dtype=torch.uint8, device=self.device
            )
            engine.others += torch.cuda.memory_reserved(self.device)
            # This needs more of the driver at once, most likely before the watcher has looked.
            engine.generate(models.random_ids(600), 2)
            deadline = time.monotonic() + 10
            while engine.report()[self.device]["used"]["weights"] > before / 4:
                assert time.monotonic() < deadline, "it has not shed"
                time.sleep(0.05)
            assert engine.generate(PROMPT, 4)["ids"] == expected
            errors = engine.report()[self.device]["out_of_memory"]
            print(
                f"with the GPU filled by another process it shed from {mib(before)} to "
                f"{mib(engine.held())}, and survived {errors} errors"
            )
            del taken
            torch.cuda.empty_cache()


def main():
    steps = ["generators", "encoders", "tf32", "budgets", "streaming", "resident", "tuning", "pressure"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, required=True)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--only", nargs="+", choices=steps, default=steps)
    arguments = parser.parse_args()
    device = arguments.device
    if device != "cpu" and not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU here; `make gpu-check DEVICE=cpu` rehearses the checks on the CPU")
    print(
        f"{'the CPU' if device == 'cpu' else torch.cuda.get_device_name(device)}, PyTorch "
        f"{torch.__version__}, transformers {transformers.__version__}"
    )
    failed = []
    with tempfile.TemporaryDirectory() as work:
        checks = Checks(arguments.bin, device, Path(work))
        for step in arguments.only:
            print(f"\n== {step}")
            start = time.monotonic()
            try:
                getattr(checks, step)()
            except Exception:
                traceback.print_exc(limit=-3, file=sys.stdout)
                failed.append(step)
            print(f"({time.monotonic() - start:.0f} s)")
        checks.folder("large")
    print(f"\ngpu-check: {'FAILED: ' + ', '.join(failed) if failed else 'passed'}")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
