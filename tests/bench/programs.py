"""Exported programs beside eager PyTorch, and the estimator's speed."""

import statistics
import tempfile
from pathlib import Path

import torch

from tests.bench.timing import THREADS, medians, timed
from tests.support import exported, models
from tests.support.daemon import Daemon
from tests.support.programs import run


def beside_eager(repository, batch, scratch):
    model, _ = exported.published(repository)
    request = {"pixel_values": exported.noise(batch, 3, 224, 224)}
    exported.export(scratch / "models/real", model, request)
    inputs = exported.request_tensors(request)
    with Daemon(
        "--models", scratch / "models", "--threads", THREADS, state=scratch / "state", memory="2GiB"
    ) as daemon:
        subjects = [lambda: daemon.infer("real", inputs), torch.inference_mode()(lambda: model(**request))]
        served, eager = medians(lambda subject: timed(lambda: [subject() for _ in range(3)])[0] / 3, subjects)
    print(
        f"  {repository}, batch {batch}: {served * 1e3:.0f} ms, eager {eager * 1e3:.0f} ms: "
        f"{eager / served:.2f} times its speed"
    )


def exported_programs():
    print("\nExported programs, resident, over gRPC, beside eager PyTorch in one process")
    torch.set_num_threads(THREADS)
    for repository in ("microsoft/resnet-50", "google/vit-base-patch16-224"):
        for batch in (1, 8):
            with tempfile.TemporaryDirectory() as scratch:
                beside_eager(repository, batch, Path(scratch))


def estimator():
    with tempfile.TemporaryDirectory() as scratch:
        folder = models.hollow_70b(Path(scratch))
        times = [timed(lambda: run("ballast", "estimate", folder).check_returncode())[0] for _ in range(7)]
    print(f"\nballast estimate on a 70B model's 30 headers: {statistics.median(times):.3f} s")
