"""Runs the CUDA package under the null runtime; null_devices.h describes the files that steer it."""

import collections
from typing import NamedTuple

from tests.support.daemon import Daemon
from tests.support.programs import ROOT, run
from tests.support.simulated_gpus import SimulatedGpu

PACKAGE = ROOT / "build/cuda-test"
RUNTIME = ROOT / "build/null-cuda"
GIB = 1 << 30


class Event(NamedTuple):
    kind: str
    device: int
    detail: str


def environment_for(folder):
    return {
        "NULL_CUDA": str(folder),
        "LD_PRELOAD": str(RUNTIME / "libcuda.so.1"),
        "LD_LIBRARY_PATH": str(RUNTIME),
    }


def kernels_of(events):
    return [event.detail for event in events if event.kind in ("launch", "node")]


def counts_of(events):
    return collections.Counter(event.kind for event in events)


class NullGpus(SimulatedGpu):
    def __init__(self, folder, **settings):
        super().__init__(folder, **settings)
        self.read = 0

    def take_events(self):
        """Those since the last call."""
        lines = (self.folder / "log").read_text().splitlines()
        new, self.read = lines[self.read :], len(lines)
        return [
            Event(kind, int(device), detail) for kind, device, detail in (line.split(" ", 2) for line in new)
        ]


def failed_start(state, *flags, **settings):
    """Returns the last line of its log."""
    gpus = NullGpus(state / "gpus", **settings)
    ports = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    result = run(
        PACKAGE / "bin/ballastd", "--state-dir", state, *ports, *flags, env=environment_for(gpus.folder)
    )
    assert result.returncode == 1
    return result.stderr.splitlines()[-1]


class NullDaemon(Daemon):
    def __init__(self, *flags, state, memory="3GiB", **settings):
        self.gpus = NullGpus(state / "gpus", **settings)
        env = environment_for(self.gpus.folder)
        super().__init__(*flags, state=state, memory=memory, program=PACKAGE / "bin/ballastd", env=env)

    def close(self):
        if self.process.poll() is None:
            for device in self.api.GetMemory().devices[2:]:
                assert device.gpu.context_bytes + device.gpu.peak_reserved_bytes <= device.budget_bytes
        super().close()

    def gpu(self):
        return self.api.GetMemory().devices[2].gpu

    def events_of(self, work):
        self.gpus.take_events()
        work()
        return self.gpus.take_events()

    def answer(self, model, prompt=(5, 6, 7), tokens=3, **parameters):
        return self.generate(model, prompt, max_tokens=tokens, ignore_eos=True, **parameters)
