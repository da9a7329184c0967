"""A long step holds up neither other devices, nor short steps, nor anything that needs no step."""

import concurrent.futures
import json

import numpy as np
import pytest
import torch

from tests.support import adapters, exported, models
from tests.support.daemon import MIB, eventually
from tests.support.simulated_gpus import GpuDaemon

SHORT = [models.random_ids(9)]


@pytest.fixture
def background():
    with concurrent.futures.ThreadPoolExecutor() as pool:
        yield pool.submit


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    def squares(_, x):
        for _ in range(40):
            x = torch.tanh(x @ x)
        return x[:4, :4]

    shapes = {"large": {"num_hidden_layers": 24}}
    with models.synthesized(tmp_path_factory.mktemp("workers"), shapes, 500 * MIB) as root:
        side = torch.export.Dim("side", min=5, max=4000)
        exported.export(
            root / "squares", exported.Function(squares), {"x": exported.noise(8, 8)}, [{0: side, 1: side}]
        )
        exported.export(root / "mlp", exported.made(exported.mlp), {"input": exported.noise(2, 77)})
        yield root


def short_answers(daemon):
    return [
        daemon.embed("bert", input_ids=SHORT),
        daemon.logits("llama", SHORT[0]),
        exported.answer(daemon, "mlp", {"input": exported.noise(2, 77)})["output_0"],
    ]


@pytest.mark.parametrize("kind", ["network", "program"])
def test_short_steps_pass_a_long_one_and_no_bit_changes(start, zoo, folder, background, kind):
    daemon = start("--models", zoo, "--models", folder, "--activation-cache", 0, memory="1GiB")

    def long_answer():
        if kind == "network":
            return daemon.logits("large", models.random_ids(256))
        return exported.answer(daemon, "squares", {"x": exported.noise(1400, 1400) / 40})["output_0"]

    expected = [*short_answers(daemon), long_answer()]
    before = daemon.metric("ballast_steps_total")
    long = background(long_answer)
    eventually(lambda: daemon.metric("ballast_steps_total") > before)
    found = short_answers(daemon)
    assert not long.done()
    for one, other in zip([*found, long.result()], expected, strict=True):
        assert np.array_equal(one, other)
    assert daemon.metric("ballast_steps_total") == before + 4


def test_tuning_gives_the_same_adapter_while_requests_pass_it(start, zoo, folder, background):
    daemon = start("--models", zoo, "--models", folder, "--activation-cache", 0, memory="512MiB")
    data = [{"text": f"{number} ships carry ballast. " * 6} for number in range(4)]
    expected = short_answers(daemon)
    alone = adapters.tune(daemon, "llama", data, output="alone", steps=20)
    beside = background(adapters.tune, daemon, "llama", data, output="beside", steps=20)
    while not beside.done():
        for one, other in zip(short_answers(daemon), expected, strict=True):
            assert np.array_equal(one, other)
    assert [step.loss for step in beside.result()] == [step.loss for step in alone]


def test_two_gpus_are_inside_steps_together_while_the_cpu_serves_and_calls_are_answered(
    tmp_path, zoo, background
):
    with GpuDaemon("--models", zoo, "--vram", 64 * MIB, state=tmp_path, gpus=[{}, {}]) as daemon:
        for name, device in {"first": "cuda:0", "second": "cuda:1", "third": "cpu"}.items():
            daemon.load(name, zoo / "llama", device=device)
        with daemon.gpus[0].holding(), daemon.gpus[1].holding():
            held = [background(daemon.logits, name, SHORT[0]) for name in ("first", "second")]
            eventually(lambda: all(gpu.is_held() for gpu in daemon.gpus))

            on_cpu = daemon.logits("third", SHORT[0])
            assert "first" in [model["id"] for model in json.loads(daemon.get("/v1/models")[1])["data"]]
            assert daemon.cli("memory", "--experts").returncode == 0
            assert daemon.get("/healthz")[0] == 200
            lower = daemon.api.GetMemory().devices[0].budget_bytes - 8 * MIB
            daemon.api.SetBudget(budget_bytes=lower)
            assert daemon.api.GetMemory().devices[0].budget_bytes == lower
            assert not any(call.done() for call in held)
        for call in held:
            models.assert_close(call.result(), on_cpu)
