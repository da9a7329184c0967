"""The Open Inference Protocol over HTTP gives what it gives over gRPC, to the stock client."""

import concurrent.futures
import gzip
import json
import random

import httpx
import numpy as np
import pytest
import torch
import tritonclient.http as triton

from tests.support.chat import post
from tests.support.daemon import MIB, PATIENCE, Daemon, eventually, ids_of, text_of
from tests.support.exported import Function, export
from tests.support.http_tensors import http_client, http_outputs, http_refused, http_tensors

TEXTS = ["Ships carry ballast.", 'Été\n"船"', ""]
INTEGERS = [np.uint8, np.int8, np.int16, np.uint16, np.int32, np.int64]
FLOATS = [np.float16, np.float32, np.float64]
# The ends of each type's range, and the longest that its numbers are as text.
EDGES = (
    {"bool": np.array([[True, False, False], [True, True, False]])}
    | {t.__name__: np.array([[np.iinfo(t).min, 0, 1], [7, 100, np.iinfo(t).max]], t) for t in INTEGERS}
    | {
        t.__name__: np.array([[np.finfo(t).min, -np.finfo(t).tiny, 0], [0.1, 1 / 3, np.finfo(t).max]], t)
        for t in FLOATS
    }
)
BF16 = torch.tensor([0.1, -3.0, 1e30], dtype=torch.bfloat16)


@pytest.fixture(scope="module")
def daemon(zoo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    example = {name: torch.from_numpy(value) for name, value in EDGES.items()} | {"bf16": BF16}
    echo = Function(lambda _, x: {name: value.clone() for name, value in x.items()})
    export(folder / "echo", echo, {"x": example})
    with Daemon(
        "--models", zoo, "--models", folder, memory="320MiB", state=tmp_path_factory.mktemp("state")
    ) as daemon:
        yield daemon


@pytest.fixture
def client(daemon):
    with http_client(daemon.http) as client:
        yield client


def echo_body(**data):
    """All of the echo's inputs as nested lists, with some replaced."""
    inputs = http_tensors(False, **{f"x_{name}": value for name, value in EDGES.items()})
    body = json.loads(triton.InferenceServerClient.generate_request_body(inputs)[0])["inputs"]
    body.append(
        {"name": "x_bf16", "datatype": "BF16", "shape": [3], "data": data.get("bf16", [0.1, -3, 1e30])}
    )
    for tensor, (name, value) in zip(body, EDGES.items(), strict=False):
        tensor["data"] = data.get(name, value.tolist())
    return {"inputs": body}


def test_what_describes_the_server_and_its_models_is_grpcs(daemon, client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert {"binary_tensor_data", "statistics"} <= set(client.get_server_metadata()["extensions"])
    for name in ["llama", "bert", "echo"]:
        expected = daemon.triton.get_model_metadata(name)
        version = expected.versions[0]
        assert client.is_model_ready(name)
        assert client.is_model_ready(name, version)
        found, config = client.get_model_metadata(name, version), client.get_model_config(name)
        assert (found["name"], found["versions"], config["name"]) == (name, [version], name)
        for kind in ["inputs", "outputs"]:
            tensors = getattr(expected, kind)
            assert found[kind] == [
                {"name": t.name, "datatype": t.datatype, "shape": list(t.shape)} for t in tensors
            ]
        assert [each["dims"] for each in config["input"]] == [list(each.shape) for each in expected.inputs]
        assert config["model_transaction_policy"] == {"decoupled": name == "llama"}
    assert client.get_model_config("bert")["input"][0]["data_type"] == "TYPE_STRING"
    assert not client.is_model_ready("absent")
    assert not client.is_model_ready("bert", "9")
    assert [(each["name"], each["state"]) for each in client.get_model_repository_index()] == [
        (each.name, each.state) for each in daemon.triton.get_model_repository_index().models
    ]


@pytest.mark.parametrize("binary", [True, False])
def test_generators_and_encoders_answer_as_over_grpc(daemon, client, binary):
    parameters = {"max_tokens": 9, "temperature": 0.7, "seed": 3, "ignore_eos": True}
    expected = daemon.generate("llama", TEXTS[1], **parameters)
    outputs = http_outputs({"text_output": binary, "output_ids": binary})
    inputs = http_tensors(binary, text_input=TEXTS[1:2])
    result = client.infer("llama", inputs, outputs=outputs, request_id="é1", parameters=parameters)
    text = result.as_numpy("text_output")[0]
    assert (text.decode() if binary else text, ids_of(result)) == (text_of(expected), ids_of(expected))
    assert (result.get_response()["id"], result.get_response()["parameters"]["finish_reason"]) == (
        "é1",
        "length",
    )

    # One output is of each form, and the reply is many slices long.
    outputs = http_outputs({"embedding": binary, "last_hidden_state": not binary, "token_ids": False})
    result = client.infer("bert", http_tensors(binary, text_input=TEXTS * 5), outputs=outputs)
    for name in ["embedding", "last_hidden_state", "token_ids"]:
        assert np.array_equal(result.as_numpy(name), daemon.embed("bert", name, text_input=TEXTS * 5))


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_every_type_crosses_unchanged_in_any_mix_of_json_and_bytes(client, compression):
    bf16 = triton.InferInput("x_bf16", [3], "BF16")
    bf16.set_data_from_numpy(BF16.float().numpy().astype(triton.triton_to_np_dtype("BF16")))
    for turn in (0, 1):
        binary = {name: index % 2 == turn for index, name in enumerate(EDGES)}
        inputs = [http_tensors(not binary[name], **{f"x_{name}": value})[0] for name, value in EDGES.items()]
        result = client.infer(
            "echo",
            [*inputs, bf16],
            outputs=http_outputs(binary | {"bf16": True}),
            request_compression_algorithm=compression,
            response_compression_algorithm=compression,
        )
        for name, value in EDGES.items():
            assert ("data" in result.get_output(name)) != binary[name]
            assert (result.as_numpy(name).dtype, result.as_numpy(name).tolist()) == (
                value.dtype,
                value.tolist(),
            )
        assert result.as_numpy("bf16").astype(np.float32).tolist() == BF16.tolist()


def test_plain_json_may_be_nested_and_gets_plain_json(daemon):
    status, reply = post(daemon, "/v2/models/echo/infer", echo_body())
    assert status == 200, reply
    found = {each["name"]: each for each in reply["outputs"]}
    for name, value in EDGES.items():
        assert np.array_equal(np.array(found[name]["data"], value.dtype).reshape(found[name]["shape"]), value)
    assert np.array(found["bf16"]["data"], np.float32).tolist() == BF16.tolist()


def test_what_is_not_finite_is_written_as_triton_writes_it(client):
    odd = np.array([[np.nan, np.inf, -np.inf]] * 2, np.float32)
    inputs = http_tensors(**{f"x_{name}": value for name, value in (EDGES | {"float32": odd}).items()})
    bf16 = triton.InferInput("x_bf16", [3], "BF16")
    bf16.set_data_from_numpy(np.zeros(3, triton.triton_to_np_dtype("BF16")))
    result = client.infer("echo", [*inputs, bf16], outputs=http_outputs({"float32": False}))
    assert np.array_equal(result.as_numpy("float32"), odd, equal_nan=True)


@pytest.mark.parametrize(
    ("data", "fragment"),
    [
        ({"int8": [0, 0, 0, 0, 0, 128]}, "number 128 at position 5 is not a value of INT8"),
        ({"uint8": [-1] * 6}, "-1 at position 0 is not a value of UINT8"),
        ({"int64": [2**63] * 6}, "not a value of INT64"),
        ({"int32": [1.5] * 6}, "not a value of INT32"),
        ({"bool": [2] * 6}, "not a value of BOOL"),
        ({"float16": [1e6] * 6}, "not a value of FP16"),
        ({"float32": [1e39] * 6}, "not a value of FP32"),
        ({"float32": ["1"] * 6}, "the string at position 0"),
        ({"float32": [1] * 5}, "must be a list of 6"),
        ({"float32": [[1, 2]] * 3}, "has shape [2, 3]"),
        ({"float32": [[1, 2, 3], 4]}, "nested in that shape"),
        ({"float32": None}, "data' is missing"),
    ],
)
def test_a_value_that_its_tensor_cannot_hold_is_refused(daemon, data, fragment):
    status, reply = post(daemon, "/v2/models/echo/infer", echo_body(**data))
    assert (status, fragment in reply["error"]) == (400, True), reply


def ids_body(tail=bytes(8), **changes):
    tensor = {
        "name": "input_ids",
        "datatype": "INT64",
        "shape": [1, 1],
        "parameters": {"binary_data_size": 8},
    }
    head = json.dumps({"inputs": [tensor | changes], "outputs": [{"name": "token_ids"}]}).encode()
    return head + tail, {"Inference-Header-Content-Length": str(len(head))}


@pytest.mark.parametrize(
    ("sent", "status", "fragment"),
    [
        (ids_body(bytes(7)), 400, "only 7 bytes are left"),
        (ids_body(bytes(9)), 400, "ends with 1 bytes"),
        (ids_body(data=[1]), 400, "give one of them"),
        (ids_body(shape=[1, 2]), 400, "has 8 bytes, but its shape needs 16"),
        (ids_body(shape=[-1, 1]), 400, "'inputs[0].shape[0]' is -1"),
        (ids_body(b"", shape=[2**40, 2**40], parameters=None, data=[]), 400, "must be a list of"),
        (ids_body(parameters={"shared_memory_region": "a"}), 400, "shared_memory_region is not supported"),
        ((b"{}", {"Inference-Header-Content-Length": "3"}), 400, "the body has only 2 bytes"),
        ((b"{}", {"Inference-Header-Content-Length": "0"}), 400, "must be the size of the JSON"),
        ((b"{}", {}), 400, "'inputs' is missing"),
        ((b"{}", {"Content-Encoding": "br"}), 400, "must be gzip or deflate"),
        ((b"{}", {"Content-Encoding": "gzip"}), 400, "not valid gzip"),
        ((gzip.compress(bytes(11 * MIB), 1), {"Content-Encoding": "gzip"}), 413, "--max-request-bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_body_that_is_framed_wrongly_is_refused(daemon, sent, status, fragment):
    found, reply = post(daemon, "/v2/models/bert/infer", sent[0], headers=sent[1])
    assert (found, fragment in reply["error"]) == (status, True), reply


def test_a_damaged_body_is_answered_or_refused(daemon):
    generator = random.Random(0)
    seeds = [("bert", *ids_body()), ("echo", json.dumps(echo_body()).encode(), {})]
    for _ in range(300):
        model, body, headers = generator.choice(seeds)
        damaged = bytearray(body)
        for _ in range(generator.randint(1, 2)):
            damaged[generator.randrange(len(body))] = generator.choice(b'09-[]{}",.e\xff')
        assert post(daemon, f"/v2/models/{model}/infer", bytes(damaged), headers=headers)[0] in (200, 400)


def test_the_stock_client_gets_each_error_with_its_cause(client):
    ids = http_tensors(input_ids=[[5, 6]])
    with http_refused(404, "no model 'absent'"):
        client.infer("absent", ids)
    with http_refused(404, "version"):
        client.infer("llama", ids, model_version="9")
    with http_refused(404, "no model 'absent'"):
        client.get_inference_statistics("absent")
    with http_refused(400, "no input 'ids'"):
        client.infer("llama", http_tensors(ids=[[5]]))
    with http_refused(400, "'beam_width' is 3", "not implemented"):
        client.infer("llama", ids, parameters={"beam_width": 3})
    with http_refused(400, "classification is not supported"):
        client.infer("bert", ids, outputs=[triton.InferRequestedOutput("embedding", class_count=2)])
    with http_refused(408, "timeout expired"):
        client.infer("endless", ids, timeout=1000, parameters={"max_tokens": 100_000, "ignore_eos": True})
    with http_refused(400, "cannot carry files"):
        client.load_model("uploaded", config="{}", files={"file:1/model.pt": b"a"})
    with http_refused(404, "shared memory is not supported"):
        client.get_system_shared_memory_status()


def test_models_of_any_name_are_loaded_counted_and_unloaded(daemon, client, zoo):
    name = "org/v1.5 é+100%:q4"
    client.load_model(name, config=json.dumps({"path": str(zoo / "bert"), "truncate": True}))
    version = client.get_model_metadata(name)["versions"][0]
    client.infer(name, http_tensors(text_input=["past the limit " * 300, "a"]), model_version=version)
    with http_refused(400):
        client.infer(name, http_tensors(other=[1]))
    (stats,) = client.get_inference_statistics(name, version)["model_stats"]
    assert (stats["name"], stats["inference_count"], stats["inference_stats"]["fail"]["count"]) == (
        name,
        2,
        1,
    )
    assert stats in client.get_inference_statistics()["model_stats"]
    assert daemon.metric("ballast_requests_total", model=name, code="OK") == 1

    client.unload_model(name)
    assert not client.is_model_ready(name)
    assert name not in [each["name"] for each in post(daemon, "/v2/repository/index", {"ready": True})[1]]

    client.load_model("org/config", config=json.dumps({"path": str(zoo / "bert")}))
    assert json.loads(daemon.get("/v2/models/org%2Fconfig")[1])["name"] == "org/config"
    assert daemon.get("/v2/models/%FF")[0] == 404


def test_a_conversation_goes_on_over_either_transport(daemon, client):
    parameters = {"max_tokens": 1, "ignore_eos": True}
    turn = http_tensors(input_ids=[[5, 6, 7]])
    client.infer("llama", turn, sequence_id=7, sequence_start=True, parameters=parameters)
    daemon.generate("llama", [8], sequence={"sequence_id": 7}, **parameters)
    last = client.infer("llama", turn, sequence_id=7, sequence_end=True, parameters=parameters)
    assert last.get_response()["parameters"]["prompt_tokens"] == 9


def test_generate_and_its_stream_take_plain_text(daemon):
    parameters = {"max_tokens": 8, "ignore_eos": True, "stop": ["never said"]}
    expected = text_of(daemon.generate("llama", TEXTS[0], max_tokens=8, ignore_eos=True))
    for form in [parameters, {"parameters": parameters}, {"sampling_parameters": parameters}]:
        status, reply = post(daemon, "/v2/models/llama/generate", {"text_input": TEXTS[0]} | form)
        assert (status, reply["text_output"], reply["finish_reason"]) == (200, expected, "length")
    assert post(daemon, "/v2/models/bert/generate", {"text_input": "a"})[0] == 400

    with httpx.Client(base_url=f"http://{daemon.http}/v2/models", trust_env=False, timeout=PATIENCE) as web:
        reply = web.post("/llama/generate_stream", json={"text_input": TEXTS[0]} | parameters)
        events = [json.loads(each.removeprefix("data: ")) for each in reply.text.split("\n\n")[:-1]]
        assert (reply.headers["Content-Type"], len(events) > 1) == ("text/event-stream", True)
        assert "".join(each["text_output"] for each in events) == expected
        endless = {"text_input": "a", "max_tokens": 100_000, "ignore_eos": True}
        with web.stream("POST", "/endless/generate_stream", json=endless) as stream:
            next(stream.iter_lines())
    eventually(lambda: daemon.metric("ballast_requests_total", model="endless", code="CANCELLED") == 1)


def test_large_bodies_at_once_stay_within_the_budget(start, zoo):
    daemon = start("--models", zoo, "--max-request-bytes", "8MiB", memory="128MiB")
    plain, headers = ids_body(bytes(7 * MIB), parameters={"binary_data_size": 7 * MIB})
    numbers = ids_body(b"", shape=[1, 200_000], parameters=None, data=[0] * 200_000)
    bodies = [(plain, headers), (gzip.compress(plain, 1), headers | {"Content-Encoding": "gzip"}), numbers]

    def send(sent):
        return post(daemon, "/v2/models/bert/infer", sent[0], headers=sent[1])[0]

    assert [send(sent) for sent in bodies] == [400] * 3  # Each is read whole before that is known.
    with concurrent.futures.ThreadPoolExecutor(24) as pool:
        assert set(pool.map(send, bodies * 8)) <= {400, 503}
    assert daemon.status("VmHWM") <= daemon.budget


def test_keys_give_the_same_rights_as_over_grpc_until_the_daemon_stops(start, zoo, tmp_path):
    keys = {"api": "a" * 32, "admin": "b" * 32}
    for name, key in keys.items():
        (tmp_path / name).write_text(key)
    files = ["--api-key-file", tmp_path / "api", "--admin-key-file", tmp_path / "admin"]
    daemon = start("--models", zoo, *files, key=keys["admin"])
    client, ids = http_client(daemon.http), http_tensors(input_ids=[[5]])
    user, admin = ({"Authorization": f"Bearer {key}"} for key in keys.values())
    assert client.is_server_live()
    assert client.is_server_ready()
    for call in [
        client.get_server_metadata,
        client.get_model_repository_index,
        lambda: client.infer("bert", ids),
    ]:
        with http_refused(401, "needs a key"):
            call()
    client.infer("bert", ids, headers=dict(user))
    client.get_model_repository_index(user)
    for manage in [client.unload_model, client.load_model]:
        with http_refused(403, "admin key"):
            manage("bert", user)
        manage("bert", admin)

    held = daemon.hold()
    daemon.process.terminate()
    eventually(lambda: daemon.get("/v2")[0] == 503)
    with http_refused(503, "stopping"):
        client.infer("bert", ids, headers=dict(user))
    assert (client.is_server_live(), client.is_server_ready()) == (True, False)
    held.cancel()
    daemon.process.wait(PATIENCE)
