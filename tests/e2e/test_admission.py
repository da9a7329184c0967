"""Requests in flight are inside the budget, and no client can hold up the others."""

import concurrent.futures
import contextlib
import socket
import struct

import grpc
import pytest
from tritonclient.grpc import service_pb2

from tests.support.daemon import MIB, Stream, eventually, ids_of, prompt_tensors, refused
from tests.support.protos import Service

INFER = "/inference.GRPCInferenceService/ModelInfer"


def request(padding=0):
    """A small generation, with a parameter that is ignored to make it large."""
    parameters = {"max_tokens": {"int64_param": 1}, "padding": {"string_param": "x" * padding}}
    inputs = [
        {"name": "input_ids", "datatype": "INT64", "shape": [1, 1], "contents": {"int64_contents": [3]}}
    ]
    return service_pb2.ModelInferRequest(
        model_name="llama", inputs=inputs, parameters=parameters
    ).SerializeToString()


@contextlib.contextmanager
def stalled_upload(daemon, size):
    """Announces a request of `size` bytes, and sends none of it."""

    def frame(kind, flags, stream, payload):
        return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload

    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":path": INFER,
        ":authority": "x",
        "content-type": "application/grpc",
        "te": "trailers",
    }
    block = b"".join(
        bytes([0, len(key)]) + key.encode() + bytes([len(value)]) + value.encode()
        for key, value in headers.items()
    )
    host, port = daemon.address.split(":")
    with socket.create_connection((host, port)) as connection:
        connection.sendall(
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
            + frame(4, 0, 0, b"")
            + frame(1, 4, 1, block)
            + frame(0, 0, 1, struct.pack(">BI", 0, size))
        )
        yield


@pytest.fixture
def daemon(start, zoo):
    return start("--models", zoo, "--max-request-bytes", "17MiB", memory="184MiB")


@pytest.mark.parametrize("connections", [1, 64])
@pytest.mark.process_size
def test_a_gigabyte_of_concurrent_requests_is_served_within_the_budget(daemon, connections):
    body, before = request(16 * MIB), daemon.status("VmRSS")
    channels = [daemon.connect() for _ in range(connections)]
    calls = [channels[i % connections].unary_unary(INFER).future(body, timeout=300) for i in range(64)]
    assert [call.code() for call in calls] == [grpc.StatusCode.OK] * 64
    assert daemon.status("VmHWM") - before < 64 * MIB
    for channel in channels:
        channel.close()
    eventually(lambda: daemon.used("requests") < MIB / 4)


def test_a_request_past_the_limit_is_refused_unread(daemon):
    before = daemon.status("VmHWM")
    with refused("RESOURCE_EXHAUSTED", "17.0 MiB", "--max-request-bytes"):
        daemon.channel.unary_unary(INFER)(request(400 * MIB))
    assert daemon.status("VmHWM") - before < 8 * MIB


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_compressed_requests_work_and_have_the_same_limit(daemon, compression):
    call = daemon.channel.unary_unary(INFER, response_deserializer=service_pb2.ModelInferResponse.FromString)
    assert (
        call(request(MIB), compression=compression).raw_output_contents == call(request()).raw_output_contents
    )
    with refused("RESOURCE_EXHAUSTED", "unpacks to more", "--max-request-bytes"):
        call(request(300 * MIB), compression=compression)


def test_a_request_that_would_swell_in_parsing_is_refused(daemon):
    empty_inputs = b"\x2a\x00" * (8 * MIB)
    with refused("RESOURCE_EXHAUSTED", "parsing it needs"):
        daemon.channel.unary_unary(INFER)(empty_inputs)


def test_idle_streams_hold_nothing_that_others_need(daemon):
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(Stream(daemon.address)) for _ in range(40)]
        for stream in streams:
            stream.send("llama", prompt_tensors("text"), max_tokens=1)
            stream.until_final()
        assert daemon.channel.unary_unary(INFER)(request(16 * MIB), timeout=20)


def test_a_stalled_sender_is_cut_off_and_those_behind_it_are_served(start, zoo):
    daemon = start("--models", zoo, "--max-request-bytes", "8MiB", "--stall-timeout", "1s")
    with stalled_upload(daemon, 8 * MIB):
        eventually(lambda: daemon.used("requests") > 8 * MIB)
        assert daemon.channel.unary_unary(INFER)(request(7 * MIB), timeout=100)
        eventually(lambda: daemon.metric("ballast_requests_total", code="DEADLINE_EXCEEDED") == 1)


def test_a_full_queue_says_to_retry_and_leaves_health_checks_alone(start, zoo):
    daemon = start("--models", zoo, "--max-queue", 2)
    with stalled_upload(daemon, 1000), stalled_upload(daemon, 1000):
        eventually(lambda: daemon.metric("ballast_queued_requests") == 2)
        with refused("UNAVAILABLE", "queue is full", "--max-queue"):
            daemon.generate("llama", "text", max_tokens=1)
        with Stream(daemon.address) as stream:
            stream.send("llama", prompt_tensors("text"))
            assert "UNAVAILABLE: the queue is full" in stream.next().message()
        assert daemon.triton.is_server_ready()
    eventually(lambda: daemon.metric("ballast_queued_requests") == 0)
    assert ids_of(daemon.generate("llama", "text", max_tokens=1))


def test_a_reader_that_stalls_stops_only_its_own_generation_and_is_cut_off(start, zoo):
    daemon = start("--models", zoo, "--stall-timeout", "1s")
    with daemon.connect(**{"http2.bdp_probe": 0, "http2.lookahead_bytes": 1024}) as channel:
        call = Service(channel, "ballast.v1.Ballast").Generate(
            model="endless", text="x", ignore_eos=True, max_tokens=100_000
        )
        next(call)
        assert ids_of(daemon.generate("endless", "text", max_tokens=5))
        eventually(lambda: daemon.metric("ballast_requests_total", code="CANCELLED") == 1)
        assert daemon.metric("ballast_generated_tokens_total") < 1000
        assert daemon.used("state") == 0


def test_cancels_and_deadlines_stop_the_work_and_free_its_memory(daemon):
    daemon.hold(max_tokens=20_000).cancel()
    with refused("DEADLINE_EXCEEDED"):
        daemon.triton.infer(
            "endless",
            prompt_tensors("x"),
            parameters={"max_tokens": 20_000, "ignore_eos": True},
            client_timeout=0.3,
        )
    eventually(lambda: daemon.metric("ballast_requests_total", model="endless") == 2)
    assert daemon.metric("ballast_requests_total", code="OK") == 0
    assert daemon.used("state") == 0


def test_many_small_calls_from_many_threads_all_get_their_own_answers(daemon):
    def ask(number):
        result = daemon.triton.infer(
            "llama",
            prompt_tensors([3] * (1 + number % 9)),
            request_id=str(number),
            parameters={"max_tokens": 1},
        )
        return result.get_response().id, result.get_response().parameters["prompt_tokens"].int64_param

    with concurrent.futures.ThreadPoolExecutor(100) as pool:
        assert list(pool.map(ask, range(2000))) == [(str(number), 1 + number % 9) for number in range(2000)]
