"""Three daemons behind the deployed HAProxy configuration, with stock clients."""

import contextlib
import json
import types
import urllib.parse

import grpc
import pytest
import tritonclient.grpc as triton
from google.protobuf import wrappers_pb2
from tritonclient.grpc import service_pb2
from tritonclient.utils import InferenceServerException

from tests.deploy.tools import DEPLOY, free_port, output_of, running
from tests.support.chat import client_of, post
from tests.support.daemon import Stream, eventually, ids_of, prompt_tensors, state_name
from tests.support.http_tensors import http_client, http_refused, http_tensors
from tests.support.programs import run

NAMES = [f"model-{index}" for index in range(18)]


@pytest.fixture
def cluster(start, zoo, tmp_path):
    (tmp_path / "models").mkdir()
    for name in NAMES:
        (tmp_path / "models" / name).symlink_to(zoo / "llama")
    # As on three machines, their HTTP ports have one number.
    http = free_port()
    daemons = [
        start(
            "--models",
            tmp_path / "models",
            "--listen",
            f"127.0.0.{host}:0",
            "--http",
            f"127.0.0.{host}:{http}",
        )
        for host in (1, 2, 3)
    ]
    servers = (DEPLOY / "haproxy/daemons.cfg").read_text()
    for letter, daemon in zip("abc", daemons, strict=True):
        servers = servers.replace(f"ballast-{letter}.example:8001", daemon.address)
        servers = servers.replace(f"ballast-{letter}.example:8002", daemon.http)
    (tmp_path / "daemons.cfg").write_text(servers)
    address = f"127.0.0.1:{free_port()}"
    http_address = f"127.0.0.1:{free_port()}"
    settings = {"BALLAST_BIND": address, "BALLAST_BIND_HTTP": http_address, "BALLAST_HTTP_PORT": str(http)}
    with running(
        "haproxy",
        "-n",
        100,
        "-f",
        DEPLOY / "haproxy/haproxy.cfg",
        "-f",
        tmp_path / "daemons.cfg",
        env=settings,
    ):

        def ready():
            with (
                contextlib.suppress(InferenceServerException),
                triton.InferenceServerClient(address) as probe,
            ):
                return probe.is_server_ready()

        eventually(ready)
        with triton.InferenceServerClient(address) as client:
            yield daemons, client, address, http_address


def homes(daemons):
    """For each model, the daemons that have it open."""
    return {name: [daemon for daemon in daemons if daemon.state_of(name) == "LOADED"] for name in NAMES}


def ask(client, name):
    return ids_of(client.infer(name, prompt_tensors([5, 6, 7]), parameters={"max_tokens": 2}))


def ask_with_padding(address, name, padding):
    """A request that is followed by a field which the daemon does not know, and so passes over."""
    request = service_pb2.ModelInferRequest(model_name=name, parameters={"max_tokens": {"int64_param": 2}})
    request.inputs.add(name="input_ids", datatype="INT64", shape=[1, 1], contents={"int64_contents": [5]})
    # The tag is that of bytes in field 13, which ModelInferRequest does not have.
    unknown = b"\x6a" + wrappers_pb2.BytesValue(value=b"x" * padding).SerializeToString()[1:]
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")(
            request.SerializeToString() + unknown
        )


def test_each_model_stays_on_one_daemon_whatever_the_call_or_its_size(cluster):
    daemons, client, address, _ = cluster
    for name in NAMES:
        for padding in [1, 10_000, 100_000, 2_000_000]:
            ask_with_padding(address, name, padding)
        client.get_model_metadata(name)
        client.load_model(name)
        with Stream(address) as stream:
            stream.send(name, prompt_tensors([5]), max_tokens=2)
            stream.until_final()
        for turn in [["--start"], []]:
            result = run(
                "ballast",
                "--server",
                address,
                "generate",
                name,
                "Hello",
                "--max-tokens",
                1,
                "-c",
                "chat",
                *turn,
            )
            assert result.returncode == 0, result.stderr
    places = homes(daemons)
    assert all(len(home) == 1 for home in places.values())
    assert {home[0] for home in places.values()} == set(daemons)

    client.unload_model(NAMES[0])
    assert places[NAMES[0]][0].state_of(NAMES[0]) == "UNLOADED"


def test_openai_requests_go_where_their_models_grpc_calls_do(cluster):
    daemons, client, _, address = cluster
    stock = client_of(None, address=address)
    for name in NAMES:
        ask(client, name)
        assert len(list(stock.completions.create(model=name, prompt="Hello", max_tokens=2, stream=True))) > 0
        # The name comes after a long history, or before one that is past HAProxy's buffer.
        stock.post(
            "/completions", cast_to=object, body={"padding": "x" * 300_000, "prompt": "a", "model": name}
        )
        stock.post(
            "/completions", cast_to=object, body={"model": name, "prompt": "a", "padding": "x" * 2_000_000}
        )
    places = homes(daemons)
    assert all(len(home) == 1 for home in places.values())
    assert {home[0] for home in places.values()} == set(daemons)
    assert len(stock.models.list().data) == len(NAMES)


def test_every_http_route_goes_where_its_models_grpc_calls_do(cluster, zoo):
    daemons, client, _, address = cluster
    router, stock = types.SimpleNamespace(http=address), http_client(address)
    names = [*NAMES[:6], *(f"org/v1.5 é+{index}:q4" for index in range(6))]
    for name in names:
        # No other daemon knows the names with a slash.
        client.load_model(name, config=f'{{"path": "{zoo / "llama"}"}}')
        version = stock.get_model_metadata(name)["versions"][0]
        assert stock.is_model_ready(name, version)
        assert stock.get_model_config(name)["name"] == name
        for options in [{}, {"model_version": version}, {"request_compression_algorithm": "gzip"}]:
            stock.infer(name, http_tensors(input_ids=[[5]]), parameters={"max_tokens": 1}, **options)
        escaped = urllib.parse.quote(name, safe="")
        assert post(router, f"/v2/models/{escaped}/generate", {"text_input": "a", "max_tokens": 1})[0] == 200
        assert stock.get_inference_statistics(name)["model_stats"][0]["execution_count"] == 4
        assert client_of(None, address=address).models.retrieve(name).id == name
        # The model can do none of these, and is opened to find that out.
        messages = [{"role": "user", "content": "a"}]
        for path, body in {
            "/v1/responses": {"input": "a"},
            "/v1/messages?beta=true": {"messages": messages, "max_tokens": 1},
            "/v1/messages/count_tokens": {"messages": messages},
            "/v1/classify": {"input": "a"},
            "/v2/rerank": {"query": "a", "documents": ["b"]},
        }.items():
            sent = json.dumps(body | {"model": name}, ensure_ascii=False).encode()
            status, reply = post(router, path, sent)
            assert status in (400, 422), reply
            assert "no chat template" in str(reply) or name in str(reply)

    def states(name):
        return [
            state_name(each)
            for daemon in daemons
            for each in daemon.api.ListModels().models
            if each.name == name
        ]

    assert all(states(name).count("LOADED") == 1 for name in names)
    for name in names:
        stock.unload_model(name)
        assert "LOADED" not in states(name)
    with http_refused(422, "behind a router", "over gRPC"):
        stock.infer(NAMES[-1], http_tensors(input_ids=[[5]]), sequence_id=7, sequence_start=True)


def test_a_dead_daemons_models_go_to_the_others_and_no_other_model_moves(cluster):
    daemons, client, *_ = cluster
    answers = [ask(client, name) for name in NAMES]
    before = homes(daemons)
    dead, *living = daemons
    dead.process.kill()
    dead.process.wait()

    assert [ask(client, name) for name in NAMES] == answers
    after = homes(living)
    for name in NAMES:
        assert after[name] if before[name] == [dead] else after[name] == before[name]


def test_haproxy_accepts_the_servers_of_kubernetes():
    files = ["-f", DEPLOY / "haproxy/haproxy.cfg", "-f", DEPLOY / "kubernetes/daemons.cfg"]
    assert "valid" in output_of("haproxy", "-c", "-V", *files, env={"NAMESPACE": "ballast", "REPLICAS": "3"})
