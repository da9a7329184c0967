"""Stock clients work unchanged."""

import json
import subprocess

import numpy as np
import pytest
from tritonclient.grpc import model_config_pb2, service_pb2

from tests.support.daemon import Stream, ids_of, parameter_of, prompt_tensors, refused, tensors, text_of
from tests.support.protos import POOL, Service


def test_the_inference_proto_agrees_with_tritonclients_descriptors():
    theirs = service_pb2.DESCRIPTOR.pool

    def describe(field):
        kind = field.message_type or field.enum_type
        return (
            field.number,
            field.type,
            field.is_repeated,
            kind and kind.full_name,
            field.containing_oneof and field.containing_oneof.name,
        )

    def compare(message):
        for field in message.fields:
            assert describe(field) == describe(theirs.FindFieldByName(field.full_name)), field.full_name
        return len(message.fields) + sum(map(compare, message.nested_types))

    file = POOL.FindFileByName("inference/inference.proto")
    assert sum(map(compare, file.message_types_by_name.values())) > 100
    assert {value.name: value.number for value in file.enum_types_by_name["DataType"].values} == dict(
        model_config_pb2.DataType.items()
    )

    def signature(method):
        return (
            method.input_type.full_name,
            method.output_type.full_name,
            method.client_streaming,
            method.server_streaming,
        )

    methods = file.services_by_name["GRPCInferenceService"].methods
    assert len(methods) == 12
    for method in methods:
        assert signature(method) == signature(theirs.FindMethodByName(method.full_name))


def test_server_and_model_metadata(shared):
    client = shared.triton
    assert (
        client.is_server_live(),
        client.is_server_ready(),
        client.is_model_ready("llama"),
        client.is_model_ready("absent"),
    ) == (True, True, True, False)
    assert "statistics" in client.get_server_metadata().extensions

    metadata = client.get_model_metadata("bert")
    described = {
        tensor.name: (tensor.datatype, list(tensor.shape)) for tensor in [*metadata.inputs, *metadata.outputs]
    }
    assert (described["text_input"], described["embedding"], metadata.versions) == (
        ("BYTES", [-1]),
        ("FP32", [-1, 87]),
        ["1"],
    )

    for name, required in [
        ("llama", ("text_input", model_config_pb2.TYPE_STRING)),
        ("ids-only", ("input_ids", model_config_pb2.TYPE_INT64)),
    ]:
        assert [
            (i.name, i.data_type) for i in client.get_model_config(name).config.input if not i.optional
        ] == [required]


def test_only_a_generator_is_decoupled(shared):
    configs = [shared.triton.get_model_config(name).config for name in ("llama", "bert")]
    assert [config.model_transaction_policy.decoupled for config in configs] == [True, False]


def test_statistics_rise_with_each_request(start, zoo):
    daemon, name = start("--models", zoo), "llama"
    for _ in range(3):
        daemon.generate(name, "text", max_tokens=1)
    with refused("INVALID_ARGUMENT"):
        daemon.generate(name, "")
    (stats,) = daemon.triton.get_inference_statistics(name).model_stats
    times = stats.inference_stats
    assert (
        stats.version,
        stats.inference_count,
        times.success.count,
        times.queue.count,
        times.fail.count,
    ) == ("1", 3, 3, 3, 1)
    assert times.success.ns > times.compute_infer.ns > 0
    with refused("NOT_FOUND", "absent"):
        daemon.triton.get_inference_statistics("absent")


def test_a_reply_has_the_id_the_counts_and_only_what_was_asked_for(shared):
    result = shared.triton.infer(
        "llama", prompt_tensors([3, 4, 5]), request_id="abc", parameters={"max_tokens": 4}
    )
    reply = result.get_response()
    assert (reply.id, reply.model_name, reply.model_version) == ("abc", "llama", "1")
    assert [(output.name, list(output.shape)) for output in reply.outputs] == [
        ("text_output", [1]),
        ("output_ids", [1, 4]),
    ]
    assert [parameter_of(result, name) for name in ("prompt_tokens", "cached_tokens", "finish_reason")] == [
        3,
        0,
        "length",
    ]

    both = shared.infer(
        "ids-only", tensors(input_ids=np.array([[3, 4, 5]], np.int32)), ["logits", "output_ids"], max_tokens=4
    )
    assert ids_of(both) == ids_of(result)
    assert both.as_numpy("logits").argmax() == ids_of(result)[0]


def test_a_stream_sends_each_token_marks_the_last_and_outlives_a_failure(shared):
    whole = shared.generate("llama", "text", max_tokens=6)
    with Stream(shared.address) as stream:
        stream.send("absent", prompt_tensors("text"))
        assert "NOT_FOUND: there is no model 'absent'" in stream.next().message()

        stream.send("llama", prompt_tensors("text"), request_id="a", max_tokens=6)
        replies = stream.until_final()
        assert [ids_of(reply) for reply in replies] == [[token] for token in ids_of(whole)]
        assert "".join(map(text_of, replies)) == text_of(whole)
        assert {reply.get_response().id for reply in replies} == {"a"}

        stream.send(
            "llama",
            tensors(
                text_input="text",
                stream=[False],
                sampling_parameters=json.dumps({"max_tokens": 6, "stop": []}),
            ),
        )
        assert [ids_of(reply) for reply in stream.until_final()] == [ids_of(whole)]

        stream.send("bert", tensors(text_input=["a", "b"]))
        assert stream.until_final()[0].as_numpy("embedding").shape == (2, 87)


def test_a_stream_answers_many_requests_sent_at_once(shared):
    with Stream(shared.address) as stream:
        for number in range(300):
            stream.send(
                "llama", prompt_tensors([3 + number]), request_id=str(number), max_tokens=2, ignore_eos=True
            )
        assert sorted(int(stream.next().get_response().id) for _ in range(600)) == sorted([*range(300)] * 2)


def test_both_services_give_the_same_generation(shared):
    options = {
        "max_tokens": 20,
        "temperature": 0.9,
        "top_k": 40,
        "top_p": 0.9,
        "min_p": 0.01,
        "repetition_penalty": 1.1,
        "seed": 4,
        "ignore_eos": True,
    }
    pieces = list(
        shared.api.Generate(model="llama", text="text", return_logits=True, return_prompt_ids=True, **options)
    )
    result = shared.generate("llama", "text", **options)
    assert ("".join(piece.text for piece in pieces), [token for piece in pieces for token in piece.ids]) == (
        text_of(result),
        ids_of(result),
    )
    assert np.array_equal(pieces[0].logits, shared.logits("llama", pieces[0].prompt_ids))
    assert [bool(piece.finish_reason) for piece in pieces] == [False] * 19 + [True]


def test_health(shared):
    health = Service(shared.channel, "grpc.health.v1.Health")
    assert health.Check().status == health.Check(service="ballast.v1.Ballast").status == 1
    with refused("NOT_FOUND"):
        health.Check(service="other")
    assert (shared.get("/healthz")[0], shared.get("/readyz")[0], shared.get("/other")[0]) == (200, 200, 404)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["list"], "inference.GRPCInferenceService"),
        (["describe", "ballast.v1.Ballast.Generate"], "stream .ballast.v1.GenerateResponse"),
        (["grpc.health.v1.Health/Check"], '"SERVING"'),
        (["ballast.v1.Ballast/ListModels"], '"ids-only"'),
    ],
)
def test_grpcurl_finds_its_way_by_reflection(shared, arguments, expected):
    assert (
        expected
        in subprocess.run(
            ["grpcurl", "-plaintext", shared.address, *arguments], capture_output=True, text=True, check=True
        ).stdout
    )
