"""The package's start, its choice of device, and what it measures there."""

import re
import struct
import subprocess
from pathlib import Path

import pytest
import torch
from torch import nn

from tests.cuda.null_gpus import GIB, PACKAGE, RUNTIME, failed_start, kernels_of
from tests.support import adapters, exported, models
from tests.support.daemon import MIB, eventually
from tests.support.variants import VARIANTS

CONTEXT = 200 * MIB
IMAGE = {"x": exported.noise(2, 3, 16, 16)}
TEXTS = [{"text": "A ship's ballast keeps it upright. " * 9}, {"text": "Keel"}]


def convolution(folder):
    model = exported.Function(lambda self, x: self.inner(x), inner=nn.Conv2d(3, 8, 3))
    return exported.export(folder, model, IMAGE)


def test_the_package_needs_no_library_of_the_hosts_but_the_drivers(start, zoo, tmp_path):
    daemon = start("--models", zoo)
    assert "49 of 49 kernels have passed their checks on cuda:0" in daemon.log
    daemon.answer("llama", models.random_ids(300))
    daemon.embed("bert", input_ids=[[5, 6, 7]])
    daemon.load("convolution", convolution(tmp_path / "convolution"))
    exported.answer(daemon, "convolution", IMAGE)

    maps = Path(f"/proc/{daemon.process.pid}/maps").read_text()
    libraries = set(map(Path, re.findall(r" (/.*\.so[.\d]*)$", maps, re.MULTILINE)))
    outside = {
        each.name for each in libraries if each.parent not in (PACKAGE / "lib", PACKAGE / "bin", RUNTIME)
    }
    assert all(re.match(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|util))\.so", name) for name in outside), (
        outside
    )


def test_the_package_has_what_libtorch_opens_by_name():
    for name in [
        "libtorch_cuda_linalg.so",
        "libcaffe2_nvrtc.so",
        "libnvrtc.so.13",
        "libnvrtc-builtins.so.13.0",
    ]:
        listed = subprocess.check_output(
            ["ldd", PACKAGE / "lib" / name], text=True, env={"LD_LIBRARY_PATH": RUNTIME}
        )
        assert "not found" not in listed
        for path in re.findall(r"^\s*lib(?:cu|nv|magma|torch)\S* => (\S+)", listed, re.MULTILINE):
            assert Path(path).resolve().parent in (PACKAGE / "lib", RUNTIME)


def test_the_kernels_are_built_for_each_kind_of_gpu():
    """The build fails if one of them spills. A fat binary is a header, and then entries with headers."""
    library = (PACKAGE / "bin/libballast_torch.so").read_bytes()
    at = library.index(struct.pack("<IHH", 0xBA55ED50, 1, 16)) + 16
    end, built = at + struct.unpack_from("<Q", library, at - 8)[0], set()
    while at < end:
        kind, header_bytes, size, architecture = struct.unpack_from("<H2xIQ12xI", library, at)
        built.add(("ptx" if kind == 1 else "sm", architecture))
        at += header_bytes + size
    assert built >= {("sm", 75), ("sm", 89), ("sm", 90), ("sm", 120), ("ptx", 75)}


def test_the_second_gpu_alone_never_touches_the_first(start, zoo, tmp_path):
    daemon = start("--models", zoo, "--device", "cuda:1", count=2)
    daemon.load("streams", zoo / "llama", offload=1)
    daemon.load("convolution", convolution(tmp_path / "convolution"))
    daemon.load("adapted", adapters.save(tmp_path / "adapter", zoo / "llama"), base="llama")
    for model in ["llama", "streams", "mamba2", "adapted"]:
        daemon.answer(model, models.random_ids(70))
    exported.answer(daemon, "convolution", IMAGE)
    adapters.tune(daemon, "llama", TEXTS, steps=1)
    daemon.api.Trim(aggressive=True)
    daemon.close()
    events = daemon.gpus.take_events()
    assert [event.device for event in events if event.kind == "context"] == [1]
    assert {event.device for event in events} == {1}


def test_the_start_and_a_request_fit_in_the_floor_that_is_named(start, zoo, tmp_path):
    floor = re.search(r"use --vram (\d+MiB)", failed_start(tmp_path / "refused", "--vram", "8MiB"))[1]
    start("--models", zoo, "--vram", floor).answer("llama", models.random_ids(600))


def test_each_of_two_gpus_runs_its_own_models(start, zoo):
    daemon = start(count=2)
    for index in range(2):
        daemon.load("model", zoo / "llama", device=f"cuda:{index}")
        events = daemon.events_of(lambda: daemon.answer("model", models.random_ids(70)))
        assert {event.device for event in events if event.kind in ("launch", "up")} == {index}


@pytest.mark.parametrize("allowed", ["true", "false"])
def test_tf32_is_one_setting_for_products_and_convolutions(start, zoo, tmp_path, allowed):
    daemon = start("--models", zoo, "--tf32", allowed)
    daemon.load("convolution", convolution(tmp_path / "convolution"))
    for work in [
        lambda: daemon.answer("llama", range(3, 40)),
        lambda: exported.answer(daemon, "convolution", IMAGE),
    ]:
        modes = {name for name in kernels_of(daemon.events_of(work)) if name.startswith("cublas")}
        assert modes == {"cublas-mode-3" if allowed == "true" else "cublas-mode-0"}


@pytest.mark.parametrize("major", [7, 8])
def test_the_start_loads_every_kernel_that_generating_and_tuning_use(start, tmp_path, major):
    """A kernel is loaded at its first launch, into memory that no step has reserved."""
    daemon = start(major=major)
    loaded = set(kernels_of(daemon.gpus.take_events()))
    for variant in ["llama", "qwen3", "gemma4-experts", "gpt2", "mamba2", "qwen3.5-moe", "lfm2"]:
        for dtype in models.TOLERANCE:
            folder = models.save(
                tmp_path / f"{variant}-{dtype}", VARIANTS[variant](), dtype, tokenizer="byte_level"
            )
            for quantize in ["none", "int4"]:
                daemon.load("model", folder, quantize=quantize)
                daemon.answer("model", models.random_ids(300))
                if variant in ("llama", "qwen3", "gpt2") and dtype != torch.float16:
                    adapters.tune(daemon, "model", TEXTS, steps=1, overwrite=True, truncate=True)
                    daemon.answer("tuned", models.random_ids(40))
    # Flash attention has dozens for each size of head, by the lengths, of which a model uses a few.
    late = {name for name in set(kernels_of(daemon.gpus.take_events())) - loaded if "flash_fwd" not in name}
    assert not late, subprocess.check_output(["c++filt"], input="\n".join(sorted(late)), text=True)


def test_a_kernel_that_disagrees_is_not_used(start, zoo):
    """The first byte that is read back is the verdict on products in f32."""
    kernel = "7ProductINS1_11PlainFormatILNS_5DTypeE0"
    for verdict, is_used in [(0, True), (1, False)]:
        daemon = start("--models", zoo, false_verdict=verdict)
        assert ("will not use the kernel for products in f32" in daemon.log) != is_used
        launched = kernels_of(daemon.events_of(lambda daemon=daemon: daemon.answer("llama")))
        assert any(kernel in name for name in launched) == is_used
        assert any("9Attention" in name for name in launched)


def test_the_context_is_the_processs_own_in_a_container(start):
    daemon = start(process_id=1, others=GIB, others_later=2 * GIB)
    assert daemon.gpu().context_bytes == CONTEXT


def test_without_a_count_for_the_process_what_others_took_during_the_start_is_given_back(start):
    daemon = start(process_id=0, others_later=GIB)
    assert daemon.gpu().context_bytes == CONTEXT + GIB
    daemon.gpus.set(others=0)
    eventually(lambda: daemon.gpu().context_bytes == CONTEXT)
    eventually(
        lambda: daemon.metric("ballast_memory_used_bytes", device="cuda:0", purpose="runtime") < GIB / 2
    )
    daemon.gpus.set(others=GIB)
    eventually(lambda: daemon.metric("ballast_memory_pressure_ratio", device="cuda:0") > 0.15)
    assert daemon.gpu().context_bytes == CONTEXT


def test_others_leaving_during_the_start_do_not_make_the_context_nothing(start):
    assert start(process_id=0, others=GIB, others_later=0).gpu().context_bytes >= 24 * 1536 * 1024
