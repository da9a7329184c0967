"""Errors from the driver. Ballast's kernels start in cudaLaunchKernel, and ATen's in __cudaLaunchKernel."""

import pytest

from tests.cuda.null_gpus import NullDaemon, failed_start
from tests.support import models
from tests.support.daemon import PATIENCE, ids_of, refused

OUT_OF_MEMORY, NO_KERNEL_IMAGE, ILLEGAL_ADDRESS, ASSERTION = 2, 209, 700, 710
CUBLAS_NOT_INITIALIZED, CUBLAS_ALLOC_FAILED = 1, 3


@pytest.mark.parametrize(
    ("function", "error"),
    [
        ("cudaLaunchKernel", OUT_OF_MEMORY),
        ("cudaGraphInstantiateWithFlags", OUT_OF_MEMORY),
        ("cublasGemm", CUBLAS_NOT_INITIALIZED),
        ("cublasGemm", CUBLAS_ALLOC_FAILED),
    ],
)
def test_a_want_of_memory_sheds_weights_and_the_request_goes_on(start, zoo, function, error):
    daemon = start("--models", zoo, "--preload", "llama")
    daemon.gpus.set(fault=f"{function} {error} 0")
    assert len(ids_of(daemon.answer("llama", models.random_ids(20), 8))) == 8
    assert daemon.metric("ballast_gpu_out_of_memory_total") == 1


def test_an_error_that_clears_fails_only_its_step(start, zoo):
    daemon = start("--models", zoo, "--preload", "llama")
    daemon.gpus.set(fault=f"cudaLaunchKernel {NO_KERNEL_IMAGE} 0")
    with refused("INTERNAL", "no kernel image"):
        daemon.answer("llama")
    assert len(ids_of(daemon.answer("llama"))) == 3
    assert daemon.get("/healthz")[0] == 200
    daemon.lines = [line for line in daemon.lines if "no kernel image" not in line]


@pytest.mark.parametrize(
    "function", ["cudaLaunchKernel", "__cudaLaunchKernel", "cudaEventSynchronize", "cudaMemcpyAsync"]
)
def test_an_error_that_lasts_ends_the_daemon_with_its_cause(zoo, tmp_path, function):
    daemon = NullDaemon("--models", zoo, state=tmp_path)
    daemon.load("streams", zoo / "llama", offload=1)
    for model in ["llama", "streams"]:  # It then holds graphs, and page-locked copies.
        daemon.answer(model, tokens=5)
    daemon.gpus.set(fault=f"{function} {ASSERTION} 1")
    with refused("UNAVAILABLE", "device-side assert"):
        daemon.answer("streams", [8, 9])
    assert daemon.process.wait(PATIENCE) == 1
    daemon.reader.join()
    assert "cuda:0 has failed until the daemon is restarted: device-side assert" in daemon.lines[-2]


def test_a_kernel_that_ends_the_gpu_at_the_start_is_named_with_the_way_out(tmp_path):
    message = failed_start(tmp_path, fault=f"cudaGraphLaunch {ILLEGAL_ADDRESS} 1")
    assert "kernel for graphs: an illegal memory access" in message
    assert "--gpu-kernels false" in message
