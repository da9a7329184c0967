"""Kubernetes' routers, with their own settings, under more clients than they serve at once."""

import asyncio
import contextlib
import re
from pathlib import Path

import grpc
import pytest

from tests.deploy.tools import kubernetes_daemons_at, kubernetes_objects, router, variables_of
from tests.support.daemon import MIB, PATIENCE, refused
from tests.support.protos import Service

CLIENTS = 700
PADDING = b"x" * 600_000  # More than a buffer.


class SlowDaemon(grpc.GenericRpcHandler):
    """Echoes each request on either protocol, but not before `go` is set, so that requests pile up."""

    def __init__(self):
        self.go = asyncio.Event()
        self.arrived = 0

    async def wait_to_go(self, after):
        self.arrived += 1
        if self.arrived == after:
            self.go.set()
        await self.go.wait()

    def service(self, _):
        async def echo(request, _):
            await self.wait_to_go(after=CLIENTS)
            return request

        return grpc.unary_unary_rpc_method_handler(echo)

    async def serve_http(self, reader, writer, at_once):
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError), contextlib.closing(writer):
            while True:
                body = b""
                if length := re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n")):
                    await self.wait_to_go(after=at_once)
                    body = await reader.readexactly(int(length[1]))
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
                await writer.drain()


async def call_grpc(address, number):
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    request = b"\x0a\x04m%03d%s" % (number, PADDING[:200_000])
    async with grpc.aio.insecure_channel(address, options) as channel:
        return await channel.unary_unary("/any/Method")(request) == request


async def call_openai(address, number):
    body = b'{"model": "m%d", "prompt": "%s"}' % (number, PADDING)
    reader, writer = await asyncio.open_connection(*address.split(":"))
    with contextlib.closing(writer):
        writer.write(b"POST /v1/completions HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % len(body))
        writer.write(body)
        head = await reader.readuntil(b"\r\n\r\n")
        return head.startswith(b"HTTP/1.1 200") and await reader.readexactly(len(body)) == body


async def peak_under_load(container, folder):
    settings, daemon = variables_of(container), SlowDaemon()
    at_once = min(CLIENTS, int(settings["BALLAST_MAX_REQUESTS"]))
    http_server = await asyncio.start_server(
        lambda *pipes: daemon.serve_http(*pipes, at_once), "127.0.0.1", 0, backlog=CLIENTS
    )
    http_port = http_server.sockets[0].getsockname()[1]
    grpc_server = grpc.aio.server(handlers=[daemon])
    addresses = f"127.0.0.1:{grpc_server.add_insecure_port('127.0.0.1:0')}", f"127.0.0.1:{http_port}"
    await grpc_server.start()
    # This process is too busy with its clients to answer health checks in time.
    servers = re.sub(r"( id \d)", r"\1 no-check", kubernetes_daemons_at([addresses] * 3))
    (folder / "daemons.cfg").write_text(servers)
    try:
        with router(folder / "daemons.cfg", *container["args"][:2], env=settings) as (process, *fronts):
            call, address = (
                (call_grpc, fronts[0]) if container["name"] == "grpc" else (call_openai, fronts[1])
            )
            calls = asyncio.gather(*(call(address, number) for number in range(CLIENTS)))
            assert all(await asyncio.wait_for(calls, PATIENCE))
            return (
                int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024
            )
    finally:
        await grpc_server.stop(None)
        http_server.close()


@pytest.mark.parametrize("name", ["grpc", "openai"])
def test_a_router_answers_every_client_within_its_memory_limit(name, tmp_path):
    pod = kubernetes_objects()["Deployment", "router"]["spec"]["template"]["spec"]
    (container,) = [each for each in pod["containers"] if each["name"] == name]
    limit = int(container["resources"]["limits"]["memory"].removesuffix("Mi")) * MIB
    # The rest is for the kernel's socket buffers, which count against a container too.
    assert asyncio.run(peak_under_load(container, tmp_path)) < 0.8 * limit


def test_calls_on_one_connection_count_against_the_most_requests(start, tmp_path):
    daemon = start()
    (tmp_path / "daemons.cfg").write_text(kubernetes_daemons_at([(daemon.address, daemon.http)]))
    settings = {"REPLICAS": "1", "BALLAST_MAX_REQUESTS": "5", "BALLAST_HTTP_PORT": daemon.http.split(":")[1]}
    with (
        router(tmp_path / "daemons.cfg", "-n", 100, env=settings) as (_, address, _),
        grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        api, watches = Service(channel, "ballast.v1.Ballast"), []
        for _ in range(5):
            watches.append(api.WatchMemory())
            next(watches[-1])
        with refused("UNAVAILABLE", "503"):
            api.GetMemory()
