"""Where one HTTP request ends and the next begins is never in doubt."""

import http.client
import json
import socket

import pytest

from tests.e2e.test_http import connect

BODY = json.dumps({"model": "bert", "input": "a"}).encode()
POST = b"POST /v1/embeddings HTTP/1.1\r\nHost: localhost\r\n"
LENGTH = b"Content-Length: %d\r\n" % len(BODY)
CHUNKED = b"Transfer-Encoding: chunked\r\n"
CHUNKS = b"5;name=value\r\n%s\r\n%x\r\n%s\r\n0\r\nX-Sum: 1\r\n\r\n" % (BODY[:5], len(BODY) - 5, BODY[5:])
PROBE = b"GET /healthz HTTP/1.1\r\n\r\n"


class Replies:
    """Reads one reply after another, with the standard library's parser."""

    def __init__(self, connection):
        self.file = connection.makefile("rb")

    def makefile(self, _):
        return self.file

    def next(self, method="GET"):
        response = http.client.HTTPResponse(self, method=method)
        response._close_conn = lambda: setattr(response, "fp", None)  # It would close the shared file.
        response.begin()
        return response.status, response.read()


@pytest.mark.parametrize("cut", [1, 10_000])
def test_pipelined_requests_are_answered_in_order_however_they_are_cut(shared, cut):
    requests = [
        ("POST", POST + LENGTH + b"\r\n" + BODY + b"\r\n", 200, b'"embedding"'),
        ("HEAD", b"HEAD /v1/models HTTP/1.1\r\n\r\n", 200, b""),
        ("POST", POST + CHUNKED + b"\r\n" + CHUNKS, 200, b'"embedding"'),
        ("HEAD", b"HEAD /nowhere HTTP/1.1\r\n\r\n", 404, b""),
        ("POST", POST + b"Content-Length: 2\r\n\r\n{}", 400, b"'model' is missing"),
        ("GET", b"GET /v1/models/%6Clama?a=b HTTP/1.1\r\n\r\n", 200, b'"llama"'),
        ("GET", b"GET /healthz HTTP/1.1\r\nConnection: close\r\n\r\n", 200, b"ok"),
    ]
    wire = b"".join(request for _, request, _, _ in requests) + PROBE
    with connect(shared) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for at in range(0, len(wire), cut):
            connection.sendall(wire[at : at + cut])
        replies = Replies(connection)
        for method, request, status, fragment in requests:
            found, body = replies.next(method)
            assert (found, fragment in body) == (status, True), request
        assert replies.file.read() == b""


def test_a_client_that_expects_it_is_told_to_continue_unless_it_is_refused(shared):
    expect = b"Expect: 100-continue\r\n\r\n"
    with connect(shared) as connection:
        replies = Replies(connection)
        connection.sendall(POST + LENGTH + expect)
        assert replies.file.read(25) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(BODY)
        assert replies.next()[0] == 200
        connection.sendall(POST + b"Content-Length: %d\r\n" % (2**64 - 1) + expect)
        assert replies.file.read(12) == b"HTTP/1.1 413"


AMBIGUOUS = {
    "length and chunks": POST + LENGTH + CHUNKED + b"\r\n" + CHUNKS,
    "chunks and length": POST + CHUNKED + LENGTH + b"\r\n" + CHUNKS,
    "two lengths": POST + LENGTH + LENGTH + b"\r\n" + BODY,
    "a list of lengths": POST + b"Content-Length: %d, %d\r\n\r\n" % (len(BODY), len(BODY)) + BODY,
    "a signed length": POST + LENGTH.replace(b" ", b" +") + b"\r\n" + BODY,
    "a space before the colon": POST + LENGTH.replace(b":", b" :") + b"\r\n" + BODY,
    "an unknown coding": POST + b"Transfer-Encoding: xchunked\r\n" + LENGTH + b"\r\n" + BODY,
    "a second coding": POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n" + CHUNKS,
    "chunks twice": POST + CHUNKED + CHUNKED + b"\r\n" + CHUNKS,
    "chunks in 1.0": POST.replace(b"1.1", b"1.0") + CHUNKED + b"\r\n" + CHUNKS,
    "a folded header": POST + b"Transfer-Encoding:\r\n chunked\r\n\r\n" + CHUNKS,
    "a bare line feed": POST + b"X-Note: a\n" + LENGTH + b"\r\n" + BODY,
    "a line feed in an extension": POST + CHUNKED + b"\r\n" + CHUNKS.replace(b"=", b"\n"),
    "a chunk past its size": POST + CHUNKED + b"\r\n" + CHUNKS.replace(b"5;", b"4;"),
    "a size that overflows": POST + CHUNKED + b"\r\n1" + b"0" * 15 + CHUNKS,
    "two hosts": POST + b"Host: localhost\r\n" + LENGTH + b"\r\n" + BODY,
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_a_request_that_a_proxy_might_frame_otherwise_is_refused_with_all_that_follows(shared, name):
    with connect(shared) as connection:
        connection.sendall(AMBIGUOUS[name] + PROBE)
        replies = Replies(connection)
        assert replies.next()[0] == 400
        assert replies.file.read() == b""


def test_a_body_that_is_not_read_is_never_taken_for_a_request(shared):
    with connect(shared) as connection:
        connection.sendall(b"GET /readyz HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(PROBE) + PROBE)
        replies = Replies(connection)
        assert replies.next() == (200, b"ready\n")
        assert replies.file.read() == b""
