"""The smallest budgets: what they are, what runs in them, and that their allowances are enough."""

import concurrent.futures
import contextlib
import http.client
import json
import shutil
import ssl
import subprocess
from pathlib import Path

import grpc
import numpy as np
import pytest

from tests.e2e.test_admission import INFER, request
from tests.support import chat, models
from tests.support.daemon import MIB, PATIENCE, eventually, floor_of, ids_of, prompt_tensors, refused
from tests.support.machine import Machine
from tests.support.programs import ROOT

pytestmark = pytest.mark.process_size


def test_with_two_threads_the_floor_is_at_most_80_mib(tmp_path):
    assert floor_of(tmp_path, "--threads", 2) <= 80 * MIB


def test_the_first_requests_leave_later_ones_as_much_room(start, zoo, tmp_path):
    daemon = start("--models", zoo, "--threads", 2, memory="96MiB", drafts=True)
    at_start = daemon.used("runtime")
    daemon.load("chat", chat.with_template(shutil.copytree(zoo / "llama", tmp_path / "chat")))
    for model in ("llama", "mamba"):
        daemon.generate(model, [1, 2, 3], max_tokens=20)
    question = {"model": "chat", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 20}
    for path, body in (
        ("/v1/chat/completions", question),
        ("/v1/chat/completions", question | {"response_format": {"type": "json_object"}}),
        ("/v1/embeddings", {"model": "bert", "input": "Hello"}),
    ):
        assert chat.post(daemon, path, body)[0] == 200
    assert daemon.used("runtime") == at_start


def test_the_layers_of_a_1_7b_model_give_the_same_bits_in_112_mib(start, tmp_path):
    # Further layers would only take longer: steps and slices are sized by the widths.
    shape = json.loads((ROOT / "client/synth/shapes/SmolLM2-1.7B.json").read_text())
    shapes = {"m": shape | {"num_hidden_layers": 2}}

    def answer(daemon):
        prompt, outputs = prompt_tensors(models.random_ids(400)), ["logits", "output_ids"]
        result = daemon.infer("m", prompt, outputs, max_tokens=4, ignore_eos=True)
        return result.as_numpy("logits"), ids_of(result)

    with models.synthesized(tmp_path / "models", shapes, more_than=4 * 112 * MIB) as root:
        roomy, tight = (start("--models", root, "--threads", 2, memory=size) for size in ("1GiB", "112MiB"))
        (wanted_logits, wanted_ids), (logits, ids) = answer(roomy), answer(tight)
    assert np.array_equal(logits, wanted_logits)
    assert np.ptp(logits) > 0
    assert (ids, len(ids)) == (wanted_ids, 4)
    assert roomy.metric("ballast_evicted_bytes_total") == 0
    assert tight.metric("ballast_evicted_bytes_total") > 16 * 112 * MIB
    assert tight.status("VmHWM") <= 112 * MIB
    assert "libtorch" not in Path(f"/proc/{tight.process.pid}/maps").read_text()


def test_the_allowances_follow_the_budget_and_the_cgroups_limit(start, zoo, tmp_path):
    machine = Machine(tmp_path / "machine", 2, 1024 * MIB)
    daemon = start("--models", zoo, "--threads", 2, "--system-root", machine.root, memory="100%")
    expected = daemon.logits("llama", [3, 4])

    def charged_at(budget):
        eventually(lambda: daemon.api.GetMemory().devices[0].budget_bytes == budget)
        return daemon.used("runtime")

    # The headroom is 16 MiB in the large budgets, and 8 in the small one. The rest of the charge may lag
    # the measurement by 4 MiB.
    large = charged_at(1024 * MIB)
    machine.limit(96 * MIB)
    assert charged_at(96 * MIB) == pytest.approx(large - 8 * MIB, abs=4 * MIB)
    with refused("RESOURCE_EXHAUSTED", "3.0 MiB", "--max-request-bytes"):
        daemon.channel.unary_unary(INFER)(request(4 * MIB))
    machine.limit(1024 * MIB)
    small = charged_at(1024 * MIB) - 8 * MIB
    daemon.api.SetBudget(budget_bytes=96 * MIB)
    assert charged_at(96 * MIB) == pytest.approx(small, abs=4 * MIB)
    assert np.array_equal(daemon.logits("llama", [3, 4]), expected)


@pytest.fixture(scope="module")
def heavy(tmp_path_factory):
    """A model whose weights take all the room that they are left, so that only the headroom is free."""
    shapes = {"heavy": {"num_hidden_layers": 4}}
    with models.synthesized(tmp_path_factory.mktemp("heavy"), shapes, more_than=128 * MIB) as root:
        (root / "heavy/chat_template.jinja").write_text(chat.TEMPLATE)
        yield root


@pytest.fixture
def full(start, heavy, zoo, tmp_path):
    """Starts a daemon at its floor, and fills its memory."""

    def start_full(*flags, state=tmp_path / "state", **options):
        flags = ["--models", heavy, "--models", zoo, *flags]
        daemon = start(*flags, memory=floor_of(state, *flags), state=state, **options)
        list(daemon.api.Generate(model="heavy", tokens={"ids": [3]}, max_tokens=1))
        assert daemon.metric("ballast_memory_used_bytes", device="cpu") > daemon.budget - 4 * MIB
        return daemon

    return start_full


@pytest.mark.parametrize("threads", [2, 48])
def test_at_the_floor_the_headroom_covers_every_familys_first_steps(full, threads):
    daemon = full("--threads", threads)
    for name in ["llama", "windowed", "mamba", "mamba2", "heavy"]:
        assert ids_of(daemon.generate(name, models.random_ids(40), max_tokens=2, ignore_eos=True))
    assert len(daemon.embed("bert", input_ids=[models.random_ids(40)])) == 1
    assert daemon.status("VmHWM") <= daemon.budget


def test_at_the_floor_the_headroom_covers_a_first_burst_over_tls(full, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=ballast -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    daemon = full("--threads", 2, "--tls-cert", certificate, "--tls-key", key, certificate=certificate)
    context = ssl.create_default_context(cafile=certificate)

    def over_http(number):
        body = {"model": "heavy", "messages": [{"role": "user", "content": str(number)}], "max_tokens": 2}
        connection = http.client.HTTPSConnection(daemon.http, timeout=PATIENCE, context=context)
        with contextlib.closing(connection):
            connection.request("POST", "/v1/chat/completions", json.dumps(body))
            return connection.getresponse().status

    def over_grpc(number):
        with daemon.connect() as channel:
            body = request(2 * MIB if number % 8 == 0 else 0)
            return channel.unary_unary(INFER).future(body, timeout=PATIENCE).code()

    # Either burst alone fills the allowance for connections.
    with concurrent.futures.ThreadPoolExecutor(96) as pool:
        assert set(pool.map(over_http, range(48))) - {503} == {200}
        assert set(pool.map(over_grpc, range(200))) - {grpc.StatusCode.UNAVAILABLE} == {grpc.StatusCode.OK}
    assert daemon.status("VmHWM") <= daemon.budget


def test_at_the_floor_the_largest_settings_are_read_within_the_budget(full, zoo, tmp_path):
    daemon = full("--threads", 2)
    crowded = tmp_path / "crowded"
    crowded.mkdir()
    for file in (zoo / "llama").iterdir():
        (crowded / file.name).symlink_to(file)
    # Each of these items is a map, of over a KiB.
    (crowded / "ballast.yaml").write_text("resident: [" + ":," * 4000 + "a]")
    with refused("FAILED_PRECONDITION", "ballast.yaml", "a list of values"):
        daemon.load("crowded", crowded)
    (crowded / "ballast.yaml").write_text("resident: [" + ":," * 8180 + "a]")
    with refused("RESOURCE_EXHAUSTED", "raise --memory"):
        daemon.load("crowded", crowded)
    assert daemon.status("VmHWM") <= daemon.budget


def test_at_the_floor_the_largest_registry_is_rewritten_within_the_budget(start, full, zoo, tmp_path):
    with (
        start(state=tmp_path / "crowded") as roomy,
        refused("RESOURCE_EXHAUSTED", "options of loaded models would pass"),
    ):
        for number in range(1000):
            roomy.load(str(number), zoo / "ids-only", resident=["*"] * 500)
            roomy.api.EvictModel(model=str(number))
    daemon = full("--threads", 2, state=tmp_path / "crowded")
    daemon.triton.unload_model("0")
    assert daemon.status("VmHWM") <= daemon.budget
