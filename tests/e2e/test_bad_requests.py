"""A bad request gets the documented status and a message that names the cause, and the daemon serves on."""

import numpy as np
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from tests.support.daemon import ids_of, refused, tensors

TEXT = {"text_input": "some text"}
IDS = {"input_ids": [[3, 4]]}


@pytest.fixture(autouse=True)
def _serves_on(shared):
    yield
    assert len(ids_of(shared.generate("llama", "text", max_tokens=2, ignore_eos=True))) == 2


@pytest.mark.parametrize(
    ("model", "inputs", "fragments"),
    [
        ("llama", {"input_ids": [[3, 613]]}, ["613", "position 1", "vocabulary", "612"]),
        ("llama", {"input_ids": [[-1]]}, ["-1", "vocabulary"]),
        ("llama", {"input_ids": [[2**32 + 3]]}, ["4294967299", "vocabulary"]),
        ("llama", {"input_ids": [[3] * 701]}, ["701", "context", "700"]),
        ("llama", {"text_input": "long " * 500_000}, ["context", "700"]),
        ("llama", {"text_input": ""}, ["empty"]),
        ("llama", {"text_input": b"\xff\xfe"}, ["UTF-8"]),
        ("llama", {"text_inpt": "x"}, ["text_inpt", "did you mean 'text_input'"]),
        ("llama", {"input_ids": [[1.5]]}, ["input_ids", "FP64", "INT64"]),
        ("llama", {"input_ids": [[3], [4]]}, ["input_ids", "[2, 1]", "[1, -1]"]),
        ("llama", {"text_input": ["a", "b"]}, ["text_input", "[2]"]),
        ("llama", TEXT | IDS, ["exactly one"]),
        ("llama", {}, ["exactly one"]),
        ("ids-only", TEXT, ["no tokenizer"]),
        ("bert", {"input_ids": [[3] * 301]}, ["301", "context", "300"]),
        ("bert", {"input_ids": [[613]]}, ["613", "vocabulary"]),
        ("bert", IDS | {"token_type_ids": [[0, 2]]}, ["token type 2"]),
        ("bert", IDS | {"attention_mask": [[1], [1]]}, ["attention_mask", "same shape"]),
        ("bert", IDS | {"attention_mask": [[0, 0]]}, ["no token to attend to"]),
        ("bert", {"input_ids": np.zeros((0, 4), np.int64)}, ["nothing to embed"]),
        ("bert", {"text_input": ["a", "b"], "text_pair": ["c"]}, ["2 texts", "1 text pairs"]),
    ],
)
def test_wrong_inputs(shared, model, inputs, fragments):
    with refused("INVALID_ARGUMENT", *fragments):
        shared.infer(model, tensors(**inputs))


@pytest.mark.parametrize(
    "parameter",
    [
        {"max_tokens": -2},
        {"max_tokens": 1.5},
        {"temperature": -1},
        {"temperature": "hot"},
        {"temperature": float("nan")},
        {"top_p": 0},
        {"top_k": -5},
        {"repetition_penalty": 0},
        {"stop": ""},
        {"ignore_eos": "maybe"},
        {"length_penalty": 0.5},
        {"num_beams": 4},
    ],
    ids=str,
)
def test_wrong_or_unimplemented_parameters(shared, parameter):
    with refused("INVALID_ARGUMENT", *parameter):
        shared.generate("llama", "text", **parameter)


def test_parameters_are_bounded(shared):
    with refused("INVALID_ARGUMENT", "nested"):
        shared.generate("llama", "text", bad_words_ids="[" * 4000 + "]" * 4000)
    with refused("INVALID_ARGUMENT", "stop string", "256 bytes"):
        shared.generate("llama", "text", stop="x" * 9000)


def test_unknown_parameters_and_those_that_change_nothing_are_ignored(shared):
    plain = ids_of(shared.generate("llama", "text", max_tokens=5))
    assert (
        ids_of(shared.generate("llama", "text", max_tokens="5", never_heard_of=1, presence_penalty=0.0, n=1))
        == plain
    )


@pytest.mark.parametrize(
    "name", ["absent", "", "..", "../zoo0/llama", "/etc", "x" * 5000], ids=lambda name: name[:20]
)
def test_names_that_are_not_models(shared, name):
    with refused("NOT_FOUND", "no model"):
        shared.generate(name, "text")


def test_wrong_outputs_versions_and_kinds(shared):
    with refused("INVALID_ARGUMENT", "no output 'embedding'"):
        shared.infer("llama", tensors(**TEXT), ["embedding"])
    with refused("NOT_FOUND", "version '2'"):
        shared.triton.infer("llama", tensors(**TEXT), model_version="2")
    with refused("INVALID_ARGUMENT", "is an encoder"):
        list(shared.api.Generate(model="bert", text="x"))
    with refused("INVALID_ARGUMENT", "is a generator"):
        shared.api.Embed(model="llama", texts=["x"])
    with refused("RESOURCE_EXHAUSTED", "4097", "4096"):
        shared.api.Embed(model="bert", texts=["x"] * 4097)


@pytest.mark.parametrize(
    ("name", "datatype", "shape", "raw"),
    [
        ("input_ids", "INT64", [1, 2], b"\0" * 15),
        ("input_ids", "INT64", [1, 2**62], b""),
        ("input_ids", "INT64", [1, -1], b""),
        ("text_input", "BYTES", [1], b"\xff\xff\xff\xffx"),
        ("text_input", "BYTES", [1], b"\1\0"),
        ("text_input", "BYTES", [1], b"\1\0\0\0xy"),
    ],
)
def test_contents_that_do_not_match_their_shape(shared, name, datatype, shape, raw):
    request = service_pb2.ModelInferRequest(
        model_name="llama",
        inputs=[{"name": name, "datatype": datatype, "shape": shape}],
        raw_input_contents=[raw],
    )
    with refused("INVALID_ARGUMENT", name):
        service_pb2_grpc.GRPCInferenceServiceStub(shared.channel).ModelInfer(request)


def test_bytes_that_are_no_request_and_methods_that_do_not_exist(shared):
    path = "/inference.GRPCInferenceService/ModelInfer"
    for body in (b"\xff" * 20, b"\x0a\x05ab", b"\x0a\x01\xff"):
        with refused("INVALID_ARGUMENT", "not a valid inference.ModelInferRequest"):
            shared.channel.unary_unary(path)(body)
    with refused("INVALID_ARGUMENT", "no request"):
        shared.channel.stream_unary(path)(iter([]))
    with refused("UNIMPLEMENTED", "TraceSetting"):
        shared.triton.get_trace_settings()
