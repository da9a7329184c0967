"""The Python client, as it is installed from its wheel."""

import importlib
import os
import pickle
import re
import socket
import subprocess
import zipfile

import numpy as np
import pytest
import torch

from tests.manual import pages
from tests.support import chat, exported, python_client
from tests.support.daemon import MIB, Daemon, eventually
from tests.support.programs import ROOT, run

KEY = "made-up"
SAILOR = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


class Doubling(torch.nn.Module):
    def forward(self, x):
        return 2 * x, (2 * x[0]).to(torch.bfloat16), x[0] > 1


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("python")


@pytest.fixture(scope="module")
def wheel(work):
    return python_client.build_wheel(work)


@pytest.fixture(scope="module")
def ballast(wheel, work):
    zipfile.ZipFile(wheel).extractall(work / "installed")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(work / "installed")
        for name in [name for name in os.environ if name.startswith("BALLAST_") and name != "BALLAST_CACHE"]:
            patch.delenv(name)
        yield importlib.import_module("ballast")


@pytest.fixture(scope="module")
def daemon(work, zoo):
    (work / "api.key").write_bytes(f"\ufeff# Ours\r\n\r\n {KEY}\r\nsecond".encode())
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ballast"
    request += " -addext subjectAltName=IP:127.0.0.1 -keyout private.pem -out roots.pem"
    subprocess.run(["openssl", *request.split()], cwd=work, check=True, capture_output=True)
    chat.reciting(work / "sailor", ["<think>h", "m</think>", "Aye", ", sir"])
    rows = [{0: torch.export.Dim("rows", min=2, max=1 << 20)}]
    exported.export(work / "models/my-program", Doubling(), {"x": torch.ones(2, 8)}, rows)
    flags = ["--models", zoo, "--models", work / "models", "--max-request-bytes", "6MiB"]
    flags += ["--admin-key-file", work / "api.key"]
    flags += ["--tls-cert", work / "roots.pem", "--tls-key", work / "private.pem"]
    with Daemon(
        *flags, state=work / "state", key=KEY, certificate=work / "roots.pem", memory="1GiB"
    ) as started:
        started.api.LoadModel(model=SAILOR, path=str(work / "sailor"))
        started.api.LoadModel(model=ENCODER, path=str(zoo / "bert"))
        yield started


@pytest.fixture
def client(ballast, daemon):
    with ballast.Client(daemon.address, key=KEY, tls_ca=daemon.certificate) as connected:
        yield connected


def test_the_wheel_has_the_projects_version_its_types_and_every_call(wheel, ballast):
    assert wheel.name == f"ballast_client-{run('ballast', '--version').stdout.split()[1]}-py3-none-any.whl"
    assert {"ballast/py.typed", "ballast/v1/ballast_pb2.pyi"} <= set(zipfile.ZipFile(wheel).namelist())
    for method in ballast.messages.DESCRIPTOR.services_by_name["Ballast"].methods:
        assert hasattr(ballast.Client, re.sub(r"\B([A-Z])", r"_\1", method.name).lower())


def test_the_manuals_examples_run(ballast, daemon, work, monkeypatch, capsys):
    examples = [each.text for each in pages.blocks_of(ROOT / "docs/python.md") if each.language == "python"]
    monkeypatch.chdir(work)
    for name, value in {"SERVER": daemon.address, "KEY": KEY, "TLS_CA": "roots.pem"}.items():
        monkeypatch.setenv(f"BALLAST_{name}", value)
    exec("\n".join(examples).replace("ballast.example:8001", daemon.address), {})
    printed = capsys.readouterr().out
    for part in ["Aye, sir", "[[2. 2.", f"{SAILOR} MODEL_STATE_LOADED", "NOT_FOUND there is no model"]:
        assert part in printed


def test_replies_are_joined_or_streamed(ballast, client, daemon):
    asked = {"messages": [{"role": "user", "content": "Ahoy"}]}
    reply = client.generate(SAILOR, chat=asked)
    assert (reply.text, reply.reasoning) == ("Aye, sir", "hm")
    assert reply.finish_reason == ballast.messages.FINISH_REASON_EOS
    assert pickle.loads(pickle.dumps(reply)) == reply
    assert [piece.text for piece in client.stream(SAILOR, chat=asked) if piece.text] == ["Aye", ", sir"]
    assert client.generate(SAILOR, chat=asked, stop="ir").text == "Aye, s"
    assert client.generate(SAILOR, chat=asked, stop="ri").text == "Aye, sir"

    by_ids = client.generate("ids-only", tokens={"ids": np.array([5, 6])}, max_tokens=3, ignore_eos=True)
    assert (len(by_ids.ids), by_ids.prompt_tokens, by_ids.HasField("text")) == (3, 2, False)
    for _ in client.stream("endless", "a", ignore_eos=True, max_tokens=100_000):
        break
    eventually(lambda: daemon.metric("ballast_requests_total", code="CANCELLED") == 1)


def test_embeddings_are_the_daemons(client, daemon):
    texts = ["a ship", "a boat"]
    expected = [list(row.values) for row in daemon.api.Embed(model="bert", texts=texts).embeddings]
    vectors = client.embed("bert", texts)
    assert (vectors.dtype, vectors.tolist()) == (np.float32, expected)
    assert client.embed("bert", texts[0]).shape == (1, vectors.shape[1])


def test_arrays_may_be_as_large_as_the_daemon_allows(ballast, client):
    x = np.arange(5 * MIB // 4, dtype=">f4").reshape(8, -1).T
    outputs = client.infer("my-program", {"x": x})
    for found, expected in zip(outputs.values(), Doubling()(torch.tensor(x.astype("f4"))), strict=True):
        expected = expected.float() if expected.dtype == torch.bfloat16 else expected
        np.testing.assert_array_equal(found, expected.numpy(), strict=True)
        assert found.flags.writeable
    assert list(client.infer("my-program", {"x": x[:2]}, "output_2")) == ["output_2"]
    with pytest.raises(ballast.Error, match=r"RESOURCE_EXHAUSTED.*--max-request-bytes"):
        client.infer("my-program", {"x": np.concatenate([x, x])})


def test_wrong_arguments_are_refused_before_anything_is_sent(client):
    with pytest.raises(ValueError, match="max_token"):
        client.stream("llama", "a", max_token=1)
    with pytest.raises(TypeError, match="model"):
        client.generate("llama", model="llama")
    with pytest.raises(TypeError, match="has 1 fields"):
        client.show_model("llama", "bert")
    with pytest.raises(TypeError, match="input 'x' is of complex128"):
        client.infer("my-program", {"x": [1j]})


def test_keys_and_tls_are_found_as_the_command_finds_them(ballast, daemon, work, monkeypatch):
    def failure(server=daemon.address, **options):
        with ballast.Client(server, **options) as client:
            try:
                client.get_memory()
            except ballast.Error as error:
                return str(error)
        return None

    assert re.match("UNAVAILABLE.*without TLS", failure())
    monkeypatch.setenv("BALLAST_TLS", "Yes")
    assert re.match("UNAVAILABLE.*with TLS", failure())
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(daemon.certificate))
    assert re.match("UNAUTHENTICATED.*BALLAST_KEY", failure())
    monkeypatch.setenv("BALLAST_KEY", "wrong")
    monkeypatch.setenv("BALLAST_KEY_FILE", str(work / "api.key"))
    assert failure() is None
    assert failure(key="wrong").startswith("UNAUTHENTICATED")
    with pytest.raises(ValueError, match="the key has a space"):
        failure(key="two words")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert f"ballastd at {address}" in failure(address)
        monkeypatch.setenv("grpc_proxy", f"http://{address}")
        assert failure() is None
