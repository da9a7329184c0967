"""Conversations and tuning behind HAProxy, which both leave something on one daemon's disk."""

import json
import time

import grpc
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from tests.deploy.tools import DEPLOY, free_port, kubernetes_daemons_at, router
from tests.support.chat import client_of
from tests.support.daemon import Stream, eventually, parameter_of, prompt_tensors, refused
from tests.support.programs import run
from tests.support.protos import Service

NAMES = [f"model-{index}" for index in range(12)]


class Cluster:
    """Three daemons that can be stopped and brought back, and clients of the router before them."""

    def __init__(self, start, folder):
        self.start, self.folder = start, folder
        self.grpc_port, self.http_port = free_port(), free_port()
        self.daemons = [self.start_daemon(index) for index in range(3)]

    def start_daemon(self, index):
        host = f"127.0.0.{index + 1}"
        ports = ["--listen", f"{host}:{self.grpc_port}", "--http", f"{host}:{self.http_port}"]
        return self.start("--models", self.folder / "models", *ports, state=self.folder / f"state-{index}")

    def connect(self, address, http_address):
        self.address, self.http = address, http_address
        self.triton = triton.InferenceServerClient(address)
        self.api = Service(
            grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]), "ballast.v1.Ballast"
        )

    def turn(self, name, prompt, start=False):
        """Returns the length of the history, with the prompt."""
        sequence = {"sequence_id": 7, "sequence_start": start}
        parameters = {"max_tokens": 1, "ignore_eos": True}
        result = self.triton.infer(name, prompt_tensors(prompt), parameters=parameters, **sequence)
        return parameter_of(result, "prompt_tokens")

    def holders(self, name):
        return [
            index
            for index, each in enumerate(self.daemons)
            if each.api.ListConversations(model=name).conversations
        ]


def servers_for_machines(daemons):
    servers = (DEPLOY / "haproxy/daemons.cfg").read_text()
    for letter, daemon in zip("abc", daemons, strict=True):
        servers = servers.replace(f"ballast-{letter}.example:8001", daemon.address)
        servers = servers.replace(f"ballast-{letter}.example:8002", daemon.http)
    return servers


def servers_for_kubernetes(daemons):
    return kubernetes_daemons_at([(daemon.address, daemon.http) for daemon in daemons])


@pytest.fixture
def cluster(request, start, zoo, tmp_path):
    (tmp_path / "models").mkdir()
    for name in NAMES:
        (tmp_path / "models" / name).symlink_to(zoo / "llama")
    cluster = Cluster(start, tmp_path)
    servers = getattr(request, "param", servers_for_machines)
    (tmp_path / "daemons.cfg").write_text(servers(cluster.daemons))
    settings = {"BALLAST_HTTP_PORT": str(cluster.http_port), "REPLICAS": "3"}
    with router(tmp_path / "daemons.cfg", "-n", 100, env=settings) as (_, *addresses):
        cluster.connect(*addresses)
        with cluster.triton:
            yield cluster


@pytest.mark.parametrize("cluster", [servers_for_machines, servers_for_kubernetes], indirect=True)
def test_a_conversation_cannot_be_started_again_while_its_daemon_is_away(cluster):
    assert [cluster.turn(name, [5] * 10, start=True) for name in NAMES] == [10] * len(NAMES)
    name = NAMES[0]
    (home,) = cluster.holders(name)
    others = [each for each in NAMES if cluster.holders(each) != [home]]
    cluster.daemons[home].kill()

    with refused("UNAVAILABLE", name, "is away"):
        cluster.turn(name, [6] * 30, start=True)
    with refused("UNAVAILABLE", "is away"):
        list(cluster.api.Generate(model=name, text="a", conversation={"id": "7", "start": True}))
    with refused("UNAVAILABLE", "is away"):
        cluster.api.DeleteConversation(model=name, id="7")
    with refused("UNAVAILABLE", "is away"):
        cluster.api.ListConversations(model=name)
    with refused("UNAVAILABLE", "is away"):
        cluster.api.UploadTuningData(output=name, data=b"{}")
    with refused("UNAVAILABLE", "is away"):
        list(cluster.api.Tune(model=others[0], output=name))
    # A stand-in answers what needs nothing stored, and the other daemons' conversations go on.
    cluster.triton.infer(name, prompt_tensors([5]), parameters={"max_tokens": 1})
    assert [cluster.turn(each, [7]) for each in others] == [12] * len(others)

    cluster.daemons[home] = cluster.start_daemon(home)
    lengths = []

    def goes_on():
        try:
            lengths.append(cluster.turn(name, [7]))
        except InferenceServerException as error:
            if error.status() != "StatusCode.UNAVAILABLE":
                raise
        return lengths

    eventually(goes_on)
    assert (lengths, cluster.holders(name)) == ([12], [home])


def test_a_conversation_that_the_router_could_not_place_is_refused(cluster):
    turn = {"sequence_id": 7, "sequence_start": True, "parameters": {"max_tokens": 1}}
    with refused("FAILED_PRECONDITION", "uncompressed"):
        cluster.triton.infer(NAMES[0], prompt_tensors([5] * 200), compression_algorithm="gzip", **turn)
    with Stream(cluster.address) as stream:
        stream.client.async_stream_infer(NAMES[0], prompt_tensors([5]), **turn)
        stream.until_final()
        stream.client.async_stream_infer(NAMES[1], prompt_tensors([5]), **turn)
        assert "one stream for each model" in stream.next().message()
        stream.send(NAMES[0], prompt_tensors([5]), max_tokens=1)  # The refusal has not ended the stream.
        stream.until_final()
    assert (len(cluster.holders(NAMES[0])), cluster.holders(NAMES[1])) == (1, [])


def test_a_stream_is_placed_by_its_first_request_however_late(cluster):
    with Stream(cluster.address) as stream:
        time.sleep(1.5)  # Longer than the router waits for any other call's message.
        stream.client.async_stream_infer(
            NAMES[0], prompt_tensors([5]), sequence_id=7, sequence_start=True, parameters={"max_tokens": 1}
        )
        stream.until_final()
    assert cluster.turn(NAMES[0], [6]) == 3


def test_an_adapter_is_tuned_resumed_and_served_by_one_daemon(cluster, tmp_path):
    data = tmp_path / "data.jsonl"
    # It is uploaded in several pieces.
    data.write_text((json.dumps({"text": "Hello there"}) + " " * 100_000 + "\n") * 6)
    openai = client_of(None, address=cluster.http)
    adapters = [f"tuned-{index}" for index in range(6)]
    for adapter in adapters:
        tune = [
            "--server",
            cluster.address,
            "tune",
            NAMES[0],
            "--data",
            data,
            "--output",
            adapter,
            "--steps",
            2,
        ]
        stopped = run("ballast", *tune, "--stop-after", 1)
        assert "stopped after step 1" in stopped.stdout, stopped.stderr
        resumed = run("ballast", *tune, "--resume")
        assert f"serving {adapter}" in resumed.stdout, resumed.stderr
        assert cluster.turn(adapter, [5, 6], start=True) == 2
        assert openai.completions.create(model=adapter, prompt="Hello", max_tokens=1).model == adapter

    folders = list(tmp_path.glob("state-*/adapters/*"))
    assert sorted(folder.name for folder in folders) == adapters
    assert len({folder.parent for folder in folders}) > 1
    assert list(tmp_path.glob("state-*/tuning/*")) == []
