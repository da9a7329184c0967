"""Exported programs and TorchScript give PyTorch's answers."""

import numpy as np
import pytest
import torch
from torch import nn

from tests.support import exported
from tests.support.daemon import MIB, refused
from tests.support.exported import (
    CASES,
    answer,
    assert_case,
    assert_same,
    expected_of,
    export,
    export_case,
    made,
    noise,
)
from tests.support.simulated_gpus import GpuDaemon, small_slices


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    root = tmp_path_factory.mktemp("programs")
    for case in CASES:
        export_case(root / case, case)
    return root


@pytest.mark.parametrize("case", CASES)
def test_a_program_matches_pytorch_resident_and_streaming(shared, serve, programs, case):
    assert_case(shared, serve(programs / case), case)
    assert_case(shared, serve(programs / case, offload=1), case)


@pytest.mark.parametrize("options", [{}, {"offload": 1}, {"pinned": True}])
def test_programs_match_pytorch_on_a_gpu(programs, tmp_path, options):
    with GpuDaemon(state=tmp_path, gpus=[small_slices() if options else {}]) as daemon:
        for case in CASES:
            daemon.load(case, programs / case, **options)
            assert_case(daemon, case, case)
            assert daemon.metric("ballast_paged_in_bytes_total", model=case, device="cuda:0") > 64 << 10


@pytest.mark.parametrize("case", ["mlp", "convolutions", "counting", "tied"])
def test_a_decomposed_program_matches_too(shared, serve, tmp_path, case):
    assert_case(shared, serve(export_case(tmp_path, case, decomposed=True)), case)


@pytest.mark.parametrize("case", ["convolutions", "double", "counting"])
def test_an_archive_that_was_packed_again_is_served(shared, serve, tmp_path, case):
    exported.repack(export_case(tmp_path, case, name="any name.pt2") / "any name.pt2")
    assert_case(shared, serve(tmp_path), case)


def test_a_view_that_needed_the_strides_of_its_export_is_copied_unless_that_would_show(
    shared, serve, tmp_path
):
    """The example is transposed, as no request's tensor is. A GPU's attention does the like to its result."""

    def reads(self, x):
        return (x + 1).t().view(-1).mul_(2)

    def writes(self, x):
        y = x + 1
        y.t().view(-1).mul_(2)
        return y

    request = {"x": noise(4, 3).t()}
    name = serve(export(tmp_path / "reads", exported.Function(reads), request))
    assert_same(answer(shared, name, request), expected_of(exported.Function(reads), request))
    name = serve(export(tmp_path / "writes", exported.Function(writes), request))
    with refused("FAILED_PRECONDITION", "writes through a view"):
        answer(shared, name, request)


def test_autocast_is_followed(shared, serve, tmp_path):
    def mixed(self, x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            y = self.linear(x)
        return y.float(), self.linear(x)

    model, request = made(lambda: exported.Function(mixed, linear=nn.Linear(200, 200))), {"x": noise(3, 200)}
    found, expected = (
        answer(shared, serve(export(tmp_path, model, request)), request),
        expected_of(model, request),
    )
    assert np.array_equal(found["output_0"], torch.tensor(found["output_0"]).bfloat16().float())
    np.testing.assert_allclose(found["output_0"], expected["output_0"], atol=2**-6)
    np.testing.assert_allclose(found["output_1"], expected["output_1"], atol=1e-4)


def test_a_dynamic_integer_is_an_input(shared, serve, tmp_path):
    class Repeat(nn.Module):
        def forward(self, x, times):
            return x.repeat(times), times % 3

    name = serve(export(tmp_path, Repeat(), {"x": noise(3), "times": 4}, [None, torch.export.Dim.DYNAMIC]))
    request = {"x": noise(3), "times": 8}
    assert_same(answer(shared, name, request), expected_of(Repeat(), request))


@pytest.mark.parametrize(
    "repository", ["microsoft/resnet-50", "google/vit-base-patch16-224", "openai/whisper-tiny"]
)
def test_a_published_model_matches_pytorch_near_its_smallest_budget(start, tmp_path, repository):
    model, request = exported.published(repository)
    folder = export(tmp_path / "models/real", model, request)
    daemon = start("--models", folder.parent, "--max-request-bytes", "1MiB", memory=300 * MIB)
    found, expected = answer(daemon, "real", request), dict(expected_of(model, request))
    assert list(found) == list(expected)
    for name, value in expected.items():
        assert np.abs(found[name] - value).max() <= 1e-4 * np.abs(value).max()
    (folder / "model.pt2").unlink()


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = exported.convolutions()
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, image, scale: float = 2.0, shift: torch.Tensor | None = None):
        self.calls += 1
        y = self.layers(image) * scale * self.calls
        return {"y": y if shift is None else y + shift, "best": y.argmax(1)}


@pytest.mark.filterwarnings("ignore")
def test_torchscript_matches_pytorch_before_and_after_eviction(start, tmp_path):
    torch.jit.script(made(Scripted)).save(tmp_path / "model.pt")
    daemon, name = start("--trust-torchscript"), "script"
    daemon.load(name, tmp_path)
    requests = [
        {"image": noise(2, 3, 20, 20)},
        {"shift": noise(7), "image": noise(1, 3, 30, 20), "scale": 0.5},
    ]
    for _ in range(2):
        for request in requests:
            assert_same(answer(daemon, name, request), expected_of(made(Scripted), request))
        assert daemon.metric("ballast_model_resident_bytes", model=name) > 100_000
        daemon.api.EvictModel(model=name)
        assert daemon.metric("ballast_model_resident_bytes", model=name) == 0


@pytest.mark.filterwarnings("ignore")
def test_a_traced_module_matches_pytorch(start, tmp_path):
    build, (request, _), _ = CASES["lstm"]
    torch.jit.trace(made(build), request["input"]).save(tmp_path / "model.pt")
    daemon = start("--trust-torchscript")
    daemon.load("traced", tmp_path)
    assert_same(answer(daemon, "traced", request), expected_of(made(build), request))
