"""Runs engine_driver, and watches the memory that it takes."""

import json
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import torch

MIB = 1 << 20


class Engine:
    """Checks, when it ends, what must hold after any use."""

    def __init__(
        self, bin_folder, device, memory_above_floor=2048 * MIB, vram="90%", tf32=False, caches=False
    ):
        self.device = device
        self.folder = tempfile.TemporaryDirectory()
        self.log = Path(self.folder.name, "log")
        self.others = self._used_on_gpu()
        self.peak_on_gpu = 0
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                bin_folder / "engine_driver",
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.watcher = threading.Thread(target=self._watch, daemon=True)
        self.watcher.start()
        options = {
            "state": self.folder.name,
            "device": device,
            "vram": str(vram),
            "tf32": tf32,
            "caches": caches,
        }
        self.floor = self.ask(memory_above_floor=memory_above_floor, **options)
        self.memory = self.floor + memory_above_floor

    def _used_on_gpu(self):
        if self.device == "cpu":
            return 0
        free, total = torch.cuda.mem_get_info(self.device)
        return total - free

    def _watch(self):
        while self.process.poll() is None:
            self.peak_on_gpu = max(self.peak_on_gpu, self._used_on_gpu() - self.others)
            time.sleep(0.005)

    def held(self):
        """Now, on its device, by the driver's or the kernel's count."""
        return self.report()["resident"] if self.device == "cpu" else self._used_on_gpu() - self.others

    def peak(self):
        return self.report()["peak_resident"] if self.device == "cpu" else self.peak_on_gpu

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        peak = self.report()["peak_resident"] if kind is None else 0
        self.process.communicate(timeout=60)
        self.watcher.join()
        log = self.log.read_text()
        self.folder.cleanup()
        if kind is not None:
            print(*[line for line in log.splitlines() if " info: " not in line][-10:], sep="\n")
            return
        assert self.process.returncode == 0, log[-1500:]
        assert peak <= self.memory, f"VmHWM is {peak // MIB} MiB, in a budget of {self.memory // MIB}"
        faults = [line for line in log.splitlines() if "more than was reserved" in line or " error: " in line]
        assert not faults, faults[:5]

    def ask(self, **command):
        print(json.dumps(command), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, f"the engine has died: {self.log.read_text()[-1500:]}"
        reply = json.loads(line)
        assert "error" not in reply, reply["error"]
        return reply["result"]

    def report(self):
        return self.ask(do="report")

    def load(self, folder, **options):
        options = {key: [str(value)] for key, value in options.items()}
        assert self.ask(do="load", model="model", path=str(folder), options=options) == self.device

    def unload(self):
        self.ask(do="unload", model="model")

    def tune(self, texts, steps, precision, learning_rate=1e-3):
        """Returns each step's loss and seconds. The adapter is served as "tuned"."""
        self.ask(
            do="upload", output="tuned", data="".join(json.dumps({"text": text}) + "\n" for text in texts)
        )
        return self.ask(
            do="tune",
            model="model",
            output="tuned",
            steps=steps,
            precision=precision,
            learning_rate=learning_rate,
        )

    def generate_all(self, prompts, max_tokens, model="model"):
        replies = self.ask(do="generate", model=model, prompts=prompts, max_tokens=max_tokens)
        return [reply | {"logits": np.array(reply["logits"], np.float32)} for reply in replies]

    def generate(self, prompt, max_tokens=0, model="model"):
        return self.generate_all([prompt], max_tokens, model)[0]

    def decode_rate(self, prompt, tokens):
        return (tokens - 1) / self.generate(prompt, tokens)["decode_seconds"]
