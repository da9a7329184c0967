"""Keys, TLS, and what a daemon without them refuses."""

import concurrent.futures
import contextlib
import http.client
import json
import shutil
import signal
import socket
import ssl
import subprocess
import types

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton

from tests.support import models
from tests.support.daemon import Daemon, ids_of, prompt_tensors, refused
from tests.support.programs import run
from tests.support.protos import POOL, Service

ALICE, BOB, ADMIN = "first-inference-key-1234", "second-inference-key-5678", "the-admin-key-0123456789"
SERVICES = [
    "ballast.v1.Ballast",
    "inference.GRPCInferenceService",
    "grpc.health.v1.Health",
    "grpc.reflection.v1.ServerReflection",
]
METHODS = [
    (service, method.name) for service in SERVICES for method in POOL.FindServiceByName(service).methods
]
HEALTH = {"Check", "Watch", "ServerLive", "ServerReady"}
MANAGING = {
    "LoadModel",
    "UnloadModel",
    "EvictModel",
    "VerifyModel",
    "Tune",
    "UploadTuningData",
    "RepositoryModelLoad",
    "RepositoryModelUnload",
    "Trim",
    "SetBudget",
    "SetGcThreshold",
    "ResetCounters",
}
PORTS = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secrets")
    # As an editor on Windows saves it.
    (folder / "api").write_bytes(f"\ufeff# Two teams\r\n{ALICE}\r\n\r\n  {BOB}  ".encode())
    (folder / "admin").write_text(ADMIN + "\n")
    for name in ["own", "other"]:
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ballast"
        request += " -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(
            ["openssl", *request.split(), "-keyout", f"{name}.key", "-out", f"{name}.pem"],
            cwd=folder,
            check=True,
            capture_output=True,
        )
    return types.SimpleNamespace(
        folder=folder,
        keys=["--api-key-file", folder / "api", "--admin-key-file", folder / "admin"],
        tls=["--tls-cert", folder / "own.pem", "--tls-key", folder / "own.key"],
        certificate=folder / "own.pem",
    )


@pytest.fixture(scope="module")
def guarded(files, zoo, tmp_path_factory):
    flags = ["--models", zoo, "--log-level", "debug", *files.keys, *files.tls]
    with Daemon(
        *flags, key=ADMIN, certificate=files.certificate, state=tmp_path_factory.mktemp("state")
    ) as daemon:
        yield daemon
    assert not any(key in daemon.log for key in [ALICE, BOB, ADMIN])


def as_key(daemon, key):
    return Service(daemon.channel, "ballast.v1.Ballast", key)


def status_of(daemon, service, method, *metadata):
    """Of a call with an empty request, as far as its first reply."""
    call = daemon.channel.stream_stream(f"/{service}/{method}")(iter([b""]), metadata=metadata, timeout=60)
    try:
        next(call, None)
    except grpc.RpcError as error:
        return error.code().name
    call.cancel()
    return "OK"


@pytest.mark.parametrize(("service", "method"), METHODS)
def test_each_method_takes_exactly_the_keys_that_it_should(guarded, service, method):
    def status(*authorization):
        return status_of(guarded, service, method, *(("authorization", value) for value in authorization))

    for wrong in [
        [],
        ["Bearer "],
        [f"Bearer {ADMIN}x"],
        [f"Bearer {ADMIN[:-1]}"],
        [ADMIN],
        [f"Basic {ADMIN}"],
    ]:
        assert status(*wrong) == ("OK" if method in HEALTH else "UNAUTHENTICATED")
    assert (status(f"Bearer {ALICE}") == "PERMISSION_DENIED") == (method in MANAGING)
    assert status(f"bearer {BOB}") != "UNAUTHENTICATED"
    assert status(f"Bearer {ADMIN}") not in ["UNAUTHENTICATED", "PERMISSION_DENIED"]


def test_http_needs_a_key_except_for_the_health_checks(guarded):
    for path, expected in {
        "/healthz": 200,
        "/readyz": 200,
        "/metrics": 401,
        "/anything": 401,
        "/healthz/../metrics": 401,
    }.items():
        assert guarded.get(path, {})[0] == guarded.get(path, {"Authorization": "Bearer wrong"})[0] == expected
    for key in [ALICE, ADMIN]:
        assert (
            guarded.get("/metrics", {"Authorization": f"Bearer {key}", "Host": "ballast.example"})[0] == 200
        )


def generate(api, ids, **fields):
    return list(api.Generate(model="llama", tokens={"ids": ids}, max_tokens=2, ignore_eos=True, **fields))[-1]


def test_a_conversation_belongs_to_its_key_across_a_restart(start, files, zoo, tmp_path):
    options = {"state": tmp_path / "state", "key": ADMIN}
    daemon = start("--models", zoo, *files.keys, **options)
    generate(as_key(daemon, ALICE), [5, 6, 7], conversation={"id": "plans", "start": True})
    daemon.process.kill()
    daemon.process.wait()
    (stored,) = (tmp_path / "state/conversations").iterdir()
    assert ALICE.encode() not in stored.read_bytes()

    daemon = start("--models", zoo, *files.keys, **options)
    for other in [as_key(daemon, BOB), as_key(daemon, ADMIN)]:
        assert not other.ListConversations().conversations
        with refused("NOT_FOUND"):
            generate(other, [8], conversation={"id": "plans"})
        with refused("NOT_FOUND"):
            other.DeleteConversation(model="llama", id="plans")
        generate(other, [9], conversation={"id": "plans", "start": True})
    alice = as_key(daemon, ALICE)
    assert generate(alice, [8], conversation={"id": "plans"}).prompt_tokens == 6
    alice.DeleteConversation(model="llama", id="plans")
    assert [each.tokens for each in as_key(daemon, BOB).ListConversations().conversations] == [3]


def test_a_conversation_file_with_an_owner_keeps_opening(start, files, zoo, tmp_path):
    (tmp_path / "state/conversations").mkdir(parents=True)
    header = {
        "checksum": "0079828c554800e5dc45fafd1cd08f85",
        "format_version": 2,
        "id": "plans",
        "model": "llama",
        "owner": "c756506e7a8c9048fea4b60b192491ee",
        "tokens": 3,
        "vocabulary": 613,
    }
    (tmp_path / "state/conversations/923494419c411d1774d0ae5fc0d548d4.tokens").write_bytes(
        json.dumps(header).encode() + b"\n" + np.array([5, 6, 7], "<i4").tobytes()
    )
    daemon = start("--models", zoo, *files.keys, key=ALICE, state=tmp_path / "state")
    assert generate(daemon.api, [8], conversation={"id": "plans"}).prompt_tokens == 4


def test_cached_prefixes_and_results_belong_to_their_key(guarded):
    alice, bob = as_key(guarded, ALICE), as_key(guarded, BOB)
    prompt = models.random_ids(70)
    assert [generate(api, prompt).cached_tokens for api in [alice, alice, bob, bob]] == [0, 70, 0, 70]
    assert [generate(api, [*prompt, 5]).cached_tokens for api in [alice, guarded.api]] == [64, 0]
    embedded = [api.Embed(model="bert", texts=["a secret"]).cached_tokens > 0 for api in [alice, alice, bob]]
    assert embedded == [False, True, False]


def test_a_stock_client_sends_large_requests_over_tls_from_many_threads(guarded, files, shared):
    expected = ids_of(shared.generate("llama", [5, 6], max_tokens=3))

    def ask(padding):
        with triton.InferenceServerClient(
            guarded.address, ssl=True, root_certificates=str(files.certificate)
        ) as client:
            parameters = {"max_tokens": 3, "padding": "x" * padding}
            return ids_of(
                client.infer(
                    "llama",
                    prompt_tensors([5, 6]),
                    parameters=parameters,
                    headers={"authorization": f"Bearer {ALICE}"},
                )
            )

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert list(pool.map(ask, [0, 20_000, 3_000_000] * 4)) == [expected] * 12
    # A reply of several MiB, which fills the socket.
    assert len(guarded.api.Embed(model="bert", texts=["a"] * 4096).embeddings) == 4096


def test_large_bodies_and_replies_pass_through_tls_on_one_http_connection(guarded, files):
    context = ssl.create_default_context(cafile=files.certificate)
    body = json.dumps({"model": "bert", "input": ["a"] * 1024, "padding": ["x" * 1000] * 300}).encode()
    replies = []
    with contextlib.closing(http.client.HTTPSConnection(guarded.http, context=context)) as connection:
        for sent in [body, iter([body[:99], body[99:]])]:
            connection.request("POST", "/v1/embeddings", sent, {"Authorization": f"Bearer {ALICE}"})
            replies.append(json.load(connection.getresponse())["data"])
    assert [len(data) for data in replies] == [1024, 1024]


def test_a_tls_port_speaks_nothing_else_and_outlasts_bad_handshakes(guarded, files):
    for address in [guarded.address, guarded.http]:
        host, port = address.split(":")
        with socket.create_connection((host, port)) as plain:
            plain.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
            try:
                assert b"HTTP" not in plain.recv(100)
            except ConnectionResetError:
                continue
    with pytest.raises(ssl.SSLError), socket.create_connection(guarded.address.split(":")) as plain:
        ssl.create_default_context(cafile=files.folder / "other.pem").wrap_socket(
            plain, server_hostname="127.0.0.1"
        )
    assert guarded.api.ListModels().models


def test_the_command_takes_a_key_and_a_certificate(guarded, files):
    trusting = ["--tls-ca", files.certificate]
    assert "llama" in guarded.cli("list", *trusting, "--key-file", files.folder / "api").stdout
    variables = {
        "BALLAST_SERVER": guarded.address,
        "BALLAST_KEY": ADMIN,
        "BALLAST_TLS_CA": str(files.certificate),
    }
    assert run("ballast", "trim", env=variables).returncode == 0
    assert "--key-file" in guarded.cli("list", *trusting).stderr
    assert "admin key" in guarded.cli("trim", *trusting, "--key-file", files.folder / "api").stderr
    assert "without TLS" in guarded.cli("list").stderr
    assert "cannot reach" in guarded.cli("list", "--tls-ca", files.folder / "other.pem").stderr


def test_bad_key_files_and_certificates_stop_the_start_and_show_no_key(files, tmp_path):
    (tmp_path / "empty").write_text("# None yet\n")
    (tmp_path / "spaced").write_text(f"{ALICE}\n{BOB} # Bob\n")
    (tmp_path / "wide").write_text(ALICE, encoding="utf-16")
    cases = {
        "has no key": ["--api-key-file", tmp_path / "empty"],
        "spaced, line 2": ["--admin-key-file", tmp_path / "spaced"],
        "UTF-8": ["--api-key-file", tmp_path / "wide"],
        "missing": ["--api-key-file", tmp_path / "missing"],
        "go together": files.tls[:2],
        "is not a certificate": ["--tls-cert", files.folder / "own.key", *files.tls[2:]],
        "certificate's private key": [*files.tls[:3], files.folder / "other.key"],
    }
    for fragment, flags in cases.items():
        result = run("ballastd", "--state-dir", tmp_path / "state", *PORTS, *flags)
        assert result.returncode == 1
        assert fragment in result.stderr
        assert ALICE not in result.stderr
        assert BOB not in result.stderr


def test_sighup_reads_the_keys_and_the_certificate_again_or_keeps_them(start, files, zoo, tmp_path):
    def install(name):
        shutil.copy(files.folder / f"{name}.pem", tmp_path / "tls.pem")
        shutil.copy(files.folder / f"{name}.key", tmp_path / "tls.key")

    def shown_on_both_ports():
        addresses = [address.split(":") for address in (daemon.address, daemon.http)]
        return {ssl.get_server_certificate((host, int(port))) for host, port in addresses}

    install("own")
    (tmp_path / "keys").write_text(ALICE)
    flags = ["--api-key-file", tmp_path / "keys", "--tls-cert", tmp_path / "tls.pem"]
    daemon = start(
        "--models", zoo, *flags, "--tls-key", tmp_path / "tls.key", key=ALICE, certificate=files.certificate
    )

    with daemon.reading(daemon.hold()):
        install("other")
        (tmp_path / "keys").write_text(BOB)
        daemon.process.send_signal(signal.SIGHUP)
        daemon.await_log("have been read again")
    assert shown_on_both_ports() == {(files.folder / "other.pem").read_text()}
    with refused("UNAUTHENTICATED"):
        daemon.api.ListModels()

    (tmp_path / "keys").write_text("")
    (tmp_path / "tls.key").write_text("half a file")
    daemon.process.send_signal(signal.SIGHUP)
    daemon.await_log("(?s)the keys stay as they were.*the certificate stays as it was")
    assert shown_on_both_ports() == {(files.folder / "other.pem").read_text()}
    as_key(daemon, BOB).ListModels()
    with refused("UNAUTHENTICATED"):
        as_key(daemon, None).ListModels()


def test_a_web_page_cannot_drive_a_daemon_with_no_keys(shared):
    port = shared.http.split(":")[1]
    for host in ["localhost", f"LOCALHOST:{port}", f"127.0.0.1:{port}", f"[::1]:{port}"]:
        assert shared.get("/metrics", {"Host": host, "Origin": "http://localhost:3000"})[0] == 200
    for host in ["rebound.example", "localhost.example", "127.0.0.1.example"]:
        assert shared.get("/metrics", {"Host": f"{host}:{port}"})[0] == 403
        assert shared.get("/metrics", {"Origin": f"https://{host}"})[0] == 403
    assert shared.get("/metrics", {"Origin": "null"})[0] == 403
    assert status_of(shared, SERVICES[0], "Trim", ("origin", "https://page.example")) == "PERMISSION_DENIED"


def test_load_paths_are_confined_to_the_model_folders(start, zoo, tmp_path):
    # A Hugging Face cache, whose snapshots are links to blobs.
    repository = tmp_path / "hub/models--org--name"
    models.save(repository / "blobs", models.llama())
    (repository / "snapshots/abc").mkdir(parents=True)
    for blob in (repository / "blobs").iterdir():
        (repository / "snapshots/abc" / blob.name).symlink_to(f"../../blobs/{blob.name}")
    (repository / "escape").symlink_to(zoo / "llama")
    models.save(tmp_path / "more/model", models.llama())
    models.save(tmp_path / "hub-too", models.llama())

    daemon = start("--models", tmp_path / "hub", "--load-from", tmp_path / "more")
    for path in [repository, repository / "snapshots/abc", tmp_path / "hub/../more/model/"]:
        daemon.load("inside", path)
    for path in [
        zoo / "llama",
        tmp_path / "hub-too",
        tmp_path / "hub/../hub-too",
        repository / "escape",
        repository / "escape/..",
        tmp_path / "absent",
        ".",
    ]:
        with refused("PERMISSION_DENIED", "--load-from"):
            daemon.load("outside", path)
    assert "outside" not in [model.name for model in daemon.api.ListModels().models]


def test_names_stay_text_in_labels_logs_terminals_and_files(start, zoo, tmp_path):
    daemon = start(state=tmp_path / "state")
    for name in ["a\x1b[2Jb", "a\u009b2Jb", "a\u202eb", "a\nb", "../up"]:
        with refused("INVALID_ARGUMENT", "is not a model name"):
            daemon.load(name, zoo / "llama")

    name = 'q"uo\\te} 模型 $(x)'
    folder = models.save(tmp_path / "red\x1b[31m\u009b", models.llama())
    daemon.load(name, folder)
    daemon.generate(
        name, [5], max_tokens=1, sequence={"sequence_id": "../\x1b]0;x\x07", "sequence_start": True}
    )
    assert daemon.metric("ballast_requests_total", model=name) == 1
    assert [path.suffix for path in (tmp_path / "state/conversations").iterdir()] == [".tokens"]
    shown = [
        daemon.cli(*command).stdout
        for command in [["list"], ["show", name], ["conversations"], ["top", "--interval", "50ms"]]
    ]
    for text in [*shown, daemon.log]:
        assert name in text
        assert not set(text) & set("\x1b\x07\u009b")
