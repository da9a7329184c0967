"""What the steps of check.py share: engines, large models, and the record of figures and failures."""

import contextlib
import json
import subprocess
import sys
import traceback

import torch

from tests.gpu.engine import MIB, Engine
from tests.support import models
from tests.support.programs import ROOT

PROMPT = models.random_ids(16)
LARGE = {
    "model_type": "llama", "dtype": "bfloat16", "vocab_size": 32000, "hidden_size": 3072,
    "intermediate_size": 8192, "num_attention_heads": 24, "num_key_value_heads": 8,
    "tie_word_embeddings": True, "max_position_embeddings": 32768,
}  # fmt: skip
LARGE_LAYER_BYTES = 192 * MIB
# Its layers are Qwen3-30B-A3B's.
MIXTURE = {
    "model_type": "qwen3_moe", "dtype": "bfloat16", "vocab_size": 32000, "hidden_size": 2048,
    "intermediate_size": 6144, "moe_intermediate_size": 768, "num_experts": 128, "num_experts_per_tok": 8,
    "norm_topk_prob": True, "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128,
    "tie_word_embeddings": True, "max_position_embeddings": 32768,
}  # fmt: skip
MIXTURE_LAYER_BYTES = 1188 * MIB
# Its layers are Llama-3-8B's.
RESIDENT = LARGE | {
    "vocab_size": 128_256,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_attention_heads": 32,
}
RESIDENT_LAYER_BYTES = 416 * MIB


class Rig:
    def __init__(self, kit, device, work):
        self.bin, self.work = kit / "bin", work
        self.computes = device != "null"
        self.device = device if self.computes else "cuda:0"
        self.on_gpu = device != "cpu"
        self.record = {"figures": {}, "failures": {}, "engines": []}
        self.writers = {}

    def start(self, steps):
        """Measures the floors, which decide the sizes of the models that the steps need."""
        with self.engine() as engine:
            floor = engine.report()[self.device]["standing"] + 16 * MIB
            self.context = engine.context()
        self.note(
            "floors", host_mib=engine.floor / MIB, device_mib=floor / MIB, context_mib=self.context / MIB
        )
        self.room = (512 if self.on_gpu else 128) * MIB
        self.budget = floor + self.room
        self.layers = 4 * self.budget // LARGE_LAYER_BYTES + 1
        # In bf16 they take at most a third of the GPU, since transformers has them too.
        free = torch.cuda.mem_get_info(self.device)[0] if self.on_gpu else 0
        self.resident_layers = min(max((free // 3 - 1024 * MIB) // RESIDENT_LAYER_BYTES, 1), 16)
        for step in steps:
            for model in step.models:
                self.start_writing(model)

    def values(self):
        """What is asserted within it depends on what the device has computed."""
        return contextlib.nullcontext() if self.computes else contextlib.suppress(AssertionError)

    def note(self, subject, **figures):
        figures = {name: float(f"{value:.5g}") for name, value in figures.items()}
        self.record["figures"][subject] = figures
        print(f"{subject}: {', '.join(f'{name} {value:g}' for name, value in figures.items())}")

    def fail(self, subject):
        """Records the exception that is being handled."""
        self.record["failures"][subject] = traceback.format_exc()
        print(f"FAILED: {subject}")
        traceback.print_exc(limit=-2, file=sys.stdout)

    @contextlib.contextmanager
    def part(self, subject):
        """If it fails, the step goes on to its other parts."""
        try:
            yield
        except Exception:
            self.fail(subject)

    def check_each(self, check, cases, **options):
        """Calls check(engine, *arguments) for each case. They share an engine until one of them breaks it."""
        pending = list(cases.items())
        while pending:
            with self.engine(**options) as engine:
                while pending and not engine.broken:
                    name, arguments = pending.pop(0)
                    with self.part(name):
                        check(engine, *arguments)
                        engine.measure_runtime(name)

    def engine(self, device=None, **options):
        engine = Engine(self.bin, device or self.device, **options)
        self.record["engines"].append(engine.record)
        return engine

    def tight_engine(self, memory_above_floor, **options):
        if self.on_gpu:
            return self.engine(vram=self.budget, memory_above_floor=memory_above_floor, **options)
        return self.engine(memory_above_floor=self.room, **options)

    def start_writing(self, name):
        """Makes a model with random weights in the background."""
        if name in self.writers:
            return
        if name == "large":
            shape = LARGE | {"num_hidden_layers": self.layers}
        elif name == "resident":
            shape = RESIDENT | {"num_hidden_layers": self.resident_layers}
        elif name == "mixture":
            shape = MIXTURE | {"num_hidden_layers": 3 * self.budget // MIXTURE_LAYER_BYTES + 1}
        else:
            shape = json.loads((ROOT / f"client/synth/shapes/{name}.json").read_text())
        path = self.work / f"{name}.json"
        path.write_text(json.dumps(shape))
        self.writers[name] = subprocess.Popen([self.bin / "ballast-synth", path, self.work / name])

    def folder(self, name):
        self.start_writing(name)
        for writer in self.writers.values():  # Nothing is timed beside them.
            writer.wait()
        assert self.writers[name].returncode == 0, f"ballast-synth could not write {name}"
        return self.work / name

    def close(self):
        for writer in self.writers.values():
            writer.kill()
            writer.wait()
