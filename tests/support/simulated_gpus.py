"""Steers the GPUs of ballastd-simulated; tests/support/simulated_daemon.cc describes the files."""

import contextlib
import os

from tests.support.daemon import MIB, Daemon


class SimulatedGpu:
    def __init__(self, folder, **settings):
        self.folder = folder
        folder.mkdir(parents=True)
        self.set(**settings)

    def set(self, **settings):
        for name, value in settings.items():
            (self.folder / "next").write_text(str(value))
            (self.folder / "next").rename(self.folder / name.replace("_", "-"))

    @contextlib.contextmanager
    def holding(self):
        """Steps that begin meanwhile wait until it ends."""
        self.set(hold=1)
        try:
            yield
        finally:
            (self.folder / "hold").unlink()

    def is_held(self):
        return (self.folder / "held").exists()


class GpuDaemon(Daemon):
    """Its GPUs' memory is in its resident size, so what they have held at most is allowed for.

    The host runs Ballast's own kernels some twenty times slower than ATen's. So they are used only with
    `kernels`, or if the variable BALLAST_ALL_GPU_KERNELS is set."""

    def __init__(self, *flags, state, gpus=({},), kernels=None, **options):
        if kernels is None:
            kernels = "BALLAST_ALL_GPU_KERNELS" in os.environ
        self.kernels = kernels
        flags = [*flags, "--gpu-kernels", str(kernels).lower()]
        root = state / "gpus"
        self.gpus = [SimulatedGpu(root / str(index), **settings) for index, settings in enumerate(gpus)]
        super().__init__(
            *flags, state=state, program="ballastd-simulated", env={"SIMULATED_GPUS": str(root)}, **options
        )
        self.vram = [device.budget_bytes for device in self.api.GetMemory().devices[2:]]

    def device(self, index=0):
        return self.api.GetMemory().devices[2 + index]

    def on_gpu(self, purpose):
        return self.metric("ballast_memory_used_bytes", device="cuda:0", purpose=purpose)

    def close(self):
        if self.process.poll() is None:
            for device, vram in zip(self.api.GetMemory().devices[2:], self.vram, strict=True):
                assert device.gpu.context_bytes + device.gpu.peak_reserved_bytes <= vram
                self.budget += device.gpu.peak_reserved_bytes
        super().close()


def small_slices():
    """So that the tests' small matrices are cut in several, and stream through every slot of the window."""
    return {"slice": MIB // 32}
