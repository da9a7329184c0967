"""Exported programs beside eager PyTorch, and the estimator's speed."""

import statistics
import tempfile
from pathlib import Path

import torch

from tests.bench.report import Row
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
    return Row(
        f"Exported {repository.split('/')[1]}, batch {batch}",
        "ms",
        served * 1e3,
        "eager PyTorch",
        eager * 1e3,
        0.95,
    )


def exported_programs(_):
    torch.set_num_threads(THREADS)
    for repository, batch in [
        ("microsoft/resnet-50", 1),
        ("microsoft/resnet-50", 8),
        ("google/vit-base-patch16-224", 1),
    ]:
        with tempfile.TemporaryDirectory() as scratch:
            yield beside_eager(repository, batch, Path(scratch))


def estimator(_):
    with tempfile.TemporaryDirectory() as scratch:
        folder = models.hollow_70b(Path(scratch))
        times = [timed(lambda: run("ballast", "estimate", folder).check_returncode())[0] for _ in range(7)]
    yield Row("Estimating a 70B model", "ms", 1e3 * statistics.median(times), "the limit", 200, 1)
