"""Runs engine_driver, and watches the memory that it takes."""

import base64
import json
import mmap
import os
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import torch

MIB = 1 << 20


def environment():
    """The kit has no LibTorch and no CUDA of its own, so it takes this PyTorch's."""
    package = Path(torch.__file__).parent
    folders = [
        os.environ.get("LD_LIBRARY_PATH"),
        package / "lib",
        *package.parent.glob("nvidia/cu[0-9]*/lib"),
    ]
    return os.environ | {"LD_LIBRARY_PATH": ":".join(str(folder) for folder in folders if folder)}


class Engine:
    """Checks, when it ends, what must hold after any use. If it is `watched`, the driver's count is read
    every few milliseconds, which may slow it."""

    def __init__(
        self, bin_folder, device, memory_above_floor=2048 * MIB, vram="90%", tf32=False, caches=False,
        watched=False, wrapper=(),
    ):  # fmt: skip
        self.device, self.command, self.watched = device, [*wrapper, bin_folder / "engine_driver"], watched
        self.options = {
            "device": device,
            "memory_above_floor": memory_above_floor,
            "vram": str(vram),
            "tf32": tf32,
            "caches": caches,
        }
        self.record = {"options": self.options, "runtime_mib": {}}
        self.broken = False  # A device's error may last, and fail every later request.
        self.peak_on_gpu = 0

    def __enter__(self):
        self.folder = tempfile.TemporaryDirectory()
        self.log = Path(self.folder.name, "log")
        self.others = self._used_on_gpu()
        start = time.monotonic()
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=environment(),
            )
        self.watcher = threading.Thread(target=self._watch, daemon=True)
        self.watcher.start()
        try:
            self.floor = self.ask(state=self.folder.name, **self.options)
        except BaseException:
            self._end()
            raise
        self.memory = self.floor + self.options["memory_above_floor"]
        self.record |= {
            "start_seconds": round(time.monotonic() - start, 1),
            "host_budget_mib": self.memory // MIB,
        }
        self.measure_runtime("the start")
        return self

    def __exit__(self, kind, *_):
        if kind is not None or self.broken:
            print(*self._end()[-5:], sep="\n")
            return
        try:
            peak = self.report()["peak_resident"]
            self.process.communicate(timeout=60)
        finally:
            complaints = self._end()
        self.record["host_peak_mib"] = peak // MIB
        assert self.process.returncode == 0, f"it exited with {self.process.returncode}: {complaints[-5:]}"
        assert peak <= self.memory, f"VmHWM is {peak // MIB} MiB, in a budget of {self.memory // MIB}"
        faults = [line for line in complaints if "more than was reserved" in line or " error: " in line]
        assert not faults, faults[:5]

    def _end(self):
        """Returns the lines of its log that are more than information."""
        self.process.kill()
        self.process.wait()
        self.watcher.join()
        complaints = [line for line in self.log.read_text().splitlines() if " info: " not in line]
        self.record["complaints"] = complaints[-40:]
        self.folder.cleanup()
        return complaints

    def _used_on_gpu(self):
        if self.device == "cpu":
            return 0
        free, total = torch.cuda.mem_get_info(self.device)
        return total - free

    def _resident_in_files(self):
        shared_pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[2]
        return int(shared_pages) * mmap.PAGESIZE

    def _watch(self):
        while self.watched and self.process.poll() is None:
            self.peak_on_gpu = max(self.peak_on_gpu, self._used_on_gpu() - self.others)
            time.sleep(0.002)

    def held(self):
        """Now, on its device, by the driver's or the kernel's count."""
        return self.report()["resident"] if self.device == "cpu" else self._used_on_gpu() - self.others

    def peak(self):
        return self.report()["peak_resident"] if self.device == "cpu" else self.peak_on_gpu

    def context(self):
        """What it holds on the GPU outside LibTorch's allocator."""
        return 0 if self.device == "cpu" else self.held() - self.report()[self.device]["reserved"]

    def measure_runtime(self, after):
        """Records the memory that no request or model owns, whose growth the headrooms are for."""
        report = self.report()
        owned = sum(used for purpose, used in report["cpu"]["used"].items() if purpose != "runtime")
        self.record["runtime_mib"][after] = {
            "context": self.context() // MIB,
            "host": (report["resident"] - owned) // MIB,
            "host_in_files": self._resident_in_files() // MIB,
            "host_peak": report["peak_resident"] // MIB,
        }

    def ask(self, **command):
        was_broken, self.broken = self.broken, True
        print(json.dumps(command), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, f"the engine has died with {self.process.wait()}: {self.log.read_text()[-1500:]}"
        reply = json.loads(line)
        assert "error" not in reply, reply["error"]
        self.broken = was_broken
        return reply["result"]

    def report(self):
        return self.ask(do="report")

    def load(self, folder, **options):
        options = {key: [str(value)] for key, value in options.items()}
        details = self.ask(do="load", model="model", path=str(folder), options=options)
        assert details["device"] == self.device
        return details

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

    def hidden_states(self, sequences, masks):
        ids, mask = (np.concatenate(rows).tolist() for rows in (sequences, masks))
        lengths = [len(sequence) for sequence in sequences]
        states = self.ask(do="embed", model="model", ids=ids, lengths=lengths, mask=mask)
        return np.reshape(states, (len(lengths), max(lengths), -1))

    def infer(self, port, values):
        """Runs a program on one input of f32, and returns its first output."""
        data = base64.b64encode(values.tobytes()).decode()
        output = self.ask(do="infer", model="model", input=port, shape=values.shape, data=data)
        return np.frombuffer(base64.b64decode(output["data"]), np.float32).reshape(output["shape"])

    def generate_all(self, prompts, max_tokens, model="model", logits=True):
        replies = self.ask(do="generate", model=model, prompts=prompts, max_tokens=max_tokens, logits=logits)
        return [reply | {"logits": np.array(reply["logits"], np.float32)} for reply in replies]

    def generate(self, prompt, max_tokens=0, model="model"):
        return self.generate_all([prompt], max_tokens, model)[0]

    def decode_rate(self, prompt, tokens):
        return self.batch_rate([prompt], tokens)

    def batch_rate(self, prompts, tokens):
        """Tokens a second of all the sequences together, from the earliest first token to the last of all."""
        replies = self.generate_all(prompts, tokens, logits=False)
        start = min(reply["first_token_seconds"] for reply in replies)
        return len(prompts) * (tokens - 1) / (max(reply["seconds"] for reply in replies) - start)

    def prefill_rate(self, prompt):
        (reply,) = self.generate_all([prompt], 1, logits=False)
        assert reply["cached_tokens"] == 0
        return len(prompt) / reply["first_token_seconds"]
