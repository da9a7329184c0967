"""With no keys, the users of the machine are told apart by their sockets."""

import contextlib
import ctypes
import json
import os
import selectors
import socket
import threading
import urllib.request

import grpc
import pytest

from tests.support.daemon import refused
from tests.support.protos import Service

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another user's socket")


def connect_as(user, address, family):
    """A socket belongs to the file-system user of the thread that makes it."""
    libc = ctypes.CDLL(None)
    libc.setfsuid(user)
    try:
        made = socket.socket(family)
    finally:
        libc.setfsuid(0)
    host, port = address.rsplit(":", 1)
    made.connect((f"::ffff:{host}" if family == socket.AF_INET6 else host, int(port)))
    return made


def relay(listener, user, address, family):
    with listener, listener.accept()[0] as near, connect_as(user, address, family) as far:
        selector = selectors.DefaultSelector()
        selector.register(near, selectors.EVENT_READ, far)
        selector.register(far, selectors.EVENT_READ, near)
        with selector, contextlib.suppress(ConnectionError):
            while True:
                ready, _ = selector.select()[0]
                if not (data := ready.fileobj.recv(65536)):
                    return
                ready.data.sendall(data)


def address_as(user, address, family=socket.AF_INET):
    """An address whose one connection reaches the daemon as that user's."""
    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=relay, args=(listener, user, address, family), daemon=True).start()
    return f"127.0.0.1:{listener.getsockname()[1]}"


def api_as(user, daemon, family=socket.AF_INET):
    channel = grpc.insecure_channel(address_as(user, daemon.address, family), [("grpc.enable_http_proxy", 0)])
    return Service(channel, "ballast.v1.Ballast", None)


def say(api, ids, **flags):
    (reply,) = api.Generate(
        model="llama", tokens={"ids": ids}, max_tokens=0, conversation={"id": "c", **flags}
    )
    return reply.prompt_tokens


def test_each_user_owns_its_conversations_and_only_the_daemons_manages_it(start, zoo, tmp_path):
    with start("--models", zoo, state=tmp_path) as daemon:
        first, second = api_as(1234, daemon), api_as(5678, daemon)
        say(daemon.api, [3], start=True)
        assert list(first.ListConversations().conversations) == []
        say(first, [3, 4, 5], start=True)
        with refused("NOT_FOUND"):
            say(second, [3])
        with refused("NOT_FOUND"):
            second.DeleteConversation(model="llama", id="c")
        with refused("PERMISSION_DENIED", "user 1234", "root"):
            first.UnloadModel(model="llama")
        daemon.api.Trim()

    daemon = start("--models", zoo, state=tmp_path)
    assert (say(daemon.api, [6]), say(api_as(1234, daemon), [6])) == (2, 4)


@pytest.mark.skipif(not os.path.exists("/proc/net/tcp6"), reason="this kernel has no IPv6")
def test_a_client_with_an_ipv6_socket_is_the_same_user(start, zoo):
    daemon = start("--models", zoo)
    say(api_as(1234, daemon), [3], start=True)
    assert say(api_as(1234, daemon, socket.AF_INET6), [4]) == 2


def test_over_http_users_share_no_cache(start, zoo):
    daemon = start("--models", zoo)

    def cached_for(user):
        body = json.dumps({"model": "llama", "prompt": list(range(3, 103)), "max_tokens": 1}).encode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{address_as(user, daemon.http)}/v1/completions", body) as reply:
            return json.load(reply)["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert [cached_for(user) > 0 for user in (1234, 5678, 1234)] == [False, False, True]


def test_an_insecure_daemon_tells_nobody_apart(start, zoo):
    daemon = start("--models", zoo, "--insecure")
    say(daemon.api, [3], start=True)
    other = api_as(1234, daemon)
    assert say(other, [4]) == 2
    other.Trim()
