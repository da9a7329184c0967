"""What operators allocate beside their tensors stays within the budget, too."""

import pytest
import torch
from torch import nn
from tritonclient.utils import InferenceServerException

from tests.support import models
from tests.support.daemon import MIB, refused
from tests.support.exported import Function, answer, assert_same, expected_of, export, noise

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.process_size]

BUDGET = 320 * MIB
WIDTH = 1024


def spread(x):
    """WIDTH values for each of x, so that a small request makes large operands."""
    return (x[:, None] * torch.linspace(0.5, 1.5, WIDTH)).flatten()


def spectrum(y):
    """Of an odd length with large factors, for which MKL's scratch memory is many times the signal."""
    return torch.fft.rfft(y[1:], norm="ortho")[:50].abs()


def convolution(y):
    kernel = torch.linspace(-1, 1, 16 * 16 * 9).view(16, 16, 3, 3) / 16
    return nn.functional.conv2d(y.view(1, -1, 64, 16).permute(0, 3, 1, 2), kernel, padding=1).amax((2, 3))


# Sizes are in WIDTHs. The first of each takes much of the room, so it fits only once weights are evicted.
# The last cannot fit.
OPERATORS = {
    "sort": (lambda y: (y * 1000).int().sort().values[-50:], [3000, 5000, 9000]),
    "topk": (lambda y: y.topk(50).values, [4500, 7000, 12_000]),
    "median": (lambda y: y.median(), [10_000, 14_000, 30_000]),
    "mode": (lambda y: (y * 10).round().mode().values, [4500, 7000, 9000]),
    "unique": (lambda y: torch.unique((y * 1e5).long()).sum(), [2000, 3000, 12_000]),
    # This makes a tensor of each row: a great many small blocks.
    "unique_rows": (lambda y: torch.unique((y.view(-1, 16)[:, :2] * 9).long(), dim=0).sum(0), [4000, 16_000]),
    "smooth_fft": (lambda y: torch.fft.rfft(y, norm="ortho")[:50].abs(), [2048, 4096, 16_384]),
    "fft": (spectrum, [1000, 2000, 4500]),
    # Refused one block and given the next, MKL crashes on this one.
    "hfft": (lambda y: torch.fft.hfft(y[1:], norm="ortho")[1:50].abs().max() / 100, [250, 1414, 4000]),
    "qr": (lambda y: torch.linalg.qr(y.view(-1, 8).double().mul(99).sin()).R.abs(), [2500, 3500, 9000]),
    "convolution": (convolution, [7000, 9000, 20_000]),
    # Nothing is known of how this one allocates, so room is set aside for it beforehand.
    "cummax": (lambda y: y.cummax(0).values[-50:], [2000, 5000, 9000]),
}


def program(name):
    return Function(lambda _, x: OPERATORS[name][0](spread(x)))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """With a model whose weights take all the room that there is."""
    shapes = {"resident": {"num_hidden_layers": 6}}
    with models.synthesized(tmp_path_factory.mktemp("operators"), shapes, 200 * MIB) as folder:
        yield folder


def answer_if_it_fits(daemon, name, request):
    try:
        return answer(daemon, name, request)
    except InferenceServerException as error:
        if error.status() != "StatusCode.RESOURCE_EXHAUSTED" or "--memory" not in error.message():
            raise
        return None


def assert_answered_until_refused(daemon, name, model, sizes):
    answered = []
    for size in sizes:
        daemon.logits("resident", [3, 4])
        request = {"x": noise(size)}
        found = answer_if_it_fits(daemon, name, request)
        assert daemon.status("VmHWM") <= BUDGET, size
        answered.append(found is not None)
        if found is not None:
            assert_same(found, expected_of(model, request))
        if size == sizes[0]:
            assert daemon.metric("ballast_evicted_bytes_total", model="resident") > 0
    assert answered[0]
    assert answered == sorted(answered, reverse=True)
    assert not answered[-1]
    assert daemon.used("activations") == 0
    assert_same(answer(daemon, name, {"x": noise(9)}), expected_of(model, {"x": noise(9)}))
    assert "could not be stopped" not in daemon.log


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_is_answered_within_the_budget_or_refused(start, root, tmp_path, name):
    daemon = start("--models", root, memory=BUDGET)
    daemon.load(name, export(tmp_path / name, program(name), {"x": noise(9)}, [{0: torch.export.Dim.AUTO}]))
    assert_answered_until_refused(daemon, name, program(name), OPERATORS[name][1])


@pytest.mark.parametrize("name", ["topk", "fft"])
def test_so_is_one_in_torchscript(start, root, tmp_path, name):
    daemon = start("--models", root, "--trust-torchscript", memory=BUDGET)
    torch.jit.trace(program(name), noise(9)).save(tmp_path / "model.pt")
    daemon.load(name, tmp_path)
    assert_answered_until_refused(daemon, name, program(name), OPERATORS[name][1])


class Tensors(nn.Module):
    def forward(self, x):
        return torch.ones(int(x[0].item()) * 262_144).sum().reshape(1) / 262_144


class Scratch(nn.Module):
    """The top k of a view takes 16 bytes of the heap for each element, and no large tensor."""

    def forward(self, x):
        return x.expand(int(x[0].item()) * 65_536).topk(1).values


@pytest.mark.parametrize("grows", [Tensors, Scratch])
def test_a_run_that_grows_closes_an_idle_torchscript_model(start, tmp_path, grows):
    """Each takes as many MiB as it is sent. Closing a model frees tensors while an allocation waits."""
    idle, request = nn.Linear(4000, 4000), {"input": noise(1, 4000)}
    for name, module in {"idle": idle, "grows": grows()}.items():
        (tmp_path / "models" / name).mkdir(parents=True)
        torch.jit.script(module).save(tmp_path / "models" / name / "model.pt")
    daemon = start("--models", tmp_path / "models", "--trust-torchscript", memory="384MiB")
    answer(daemon, "idle", request)
    held = daemon.metric("ballast_model_resident_bytes", model="idle")
    assert held > 60 * MIB
    for mebibytes in range(10, 384, 15):
        assert answer(daemon, "grows", {"x": torch.tensor([float(mebibytes)])})["output_0"] == mebibytes
        if daemon.metric("ballast_model_resident_bytes", model="idle") < held:
            break
    assert mebibytes > 10
    with refused("RESOURCE_EXHAUSTED", "--memory"):
        answer(daemon, "grows", {"x": torch.tensor([400.0])})
    assert_same(answer(daemon, "idle", request), expected_of(idle, request))
