"""The channel to a daemon: its address, key and TLS, and the errors that come back."""

import os
import re
from collections.abc import Generator
from pathlib import Path
from typing import TypeVar

import grpc
from google.protobuf.message import Message

Reply = TypeVar("Reply", bound=Message)
FilePath = str | os.PathLike[str]

_SERVICE = "/ballast.v1.Ballast/"
_OPTIONS = [
    # The daemon's --max-request-bytes is the only limit. gRPC's default would refuse replies over 4 MiB.
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    # An http_proxy that is meant for downloads would take calls to the daemon too.
    ("grpc.enable_http_proxy", 0),
]


class Error(Exception):
    """A call has failed. `code` is the name of its gRPC status, such as "NOT_FOUND"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def _first_key(file: FilePath) -> str:
    for line in Path(file).read_text("utf-8-sig", errors="replace").splitlines():
        if line.strip() and not line.strip().startswith("#"):
            return line.strip()
    raise ValueError(f"{file} has no key; write one with `openssl rand -hex 32`")


def _find_key(key: str | None, file: FilePath | None) -> str:
    if key is not None and file is not None:
        raise ValueError("give key or key_file, not both")
    if key is None:
        file = file or os.environ.get("BALLAST_KEY_FILE")
        key = _first_key(file) if file else os.environ.get("BALLAST_KEY", "")
    if not re.fullmatch("[!-~]*", key):
        raise ValueError("the key has a space, or a character that is not ASCII")
    return key


def _tls_is_on() -> bool:
    value = os.environ.get("BALLAST_TLS", "").strip().lower()
    if value not in ("true", "yes", "on", "1", "false", "no", "off", "0", ""):
        raise ValueError("BALLAST_TLS is not true or false")
    return value in ("true", "yes", "on", "1")


def _system_certificates() -> str | None:
    named = [os.environ.get(name) for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")]
    usual = [
        "/etc/ssl/certs/ca-certificates.crt",
        "/etc/pki/tls/certs/ca-bundle.crt",
        "/etc/ssl/ca-bundle.pem",
    ]
    return next(filter(None, [*named, *filter(os.path.exists, usual)]), None)


def _find_credentials(tls: bool | None, roots: FilePath | None) -> grpc.ChannelCredentials | None:
    if tls is False:
        if roots:
            raise ValueError("tls_ca turns TLS on, so it does not go with tls=False")
        return None
    roots = roots or os.environ.get("BALLAST_TLS_CA")
    if not (tls or roots or _tls_is_on()):
        return None
    # Left to itself, gRPC would trust the certificates in its own package, and not the system's.
    roots = roots or _system_certificates()
    return grpc.ssl_channel_credentials(Path(roots).read_bytes() if roots else None)


class Connection:
    """Connects on first use. Any number of threads may share one, and `with` closes it."""

    def __init__(
        self,
        server: str | None = None,
        *,
        key: str | None = None,
        key_file: FilePath | None = None,
        tls: bool | None = None,
        tls_ca: FilePath | None = None,
        timeout: float | None = None,
    ) -> None:
        """What is left out comes from the variables that the `ballast` command reads.

        `timeout` is for each call, in seconds.
        """
        self.server = server or os.environ.get("BALLAST_SERVER") or "127.0.0.1:8001"
        self.timeout = timeout
        key = _find_key(key, key_file)
        self._metadata = (("authorization", f"Bearer {key}"),) if key else ()
        credentials = _find_credentials(tls, tls_ca)
        self._tls = credentials is not None
        if credentials is None:
            self._channel = grpc.insecure_channel(self.server, _OPTIONS)
        else:
            self._channel = grpc.secure_channel(self.server, credentials, _OPTIONS)

    def close(self) -> None:
        self._channel.close()

    def _error(self, failure: grpc.RpcError) -> Error:
        code, message = failure.code().name, failure.details() or ""
        if code == "UNAVAILABLE":
            how = "with" if self._tls else "without"
            message = f"ballastd at {self.server}, called {how} TLS, is not running or is busy: {message}"
        elif code == "UNAUTHENTICATED":
            message += "; give key or key_file, or set BALLAST_KEY"
        return Error(code, message)

    def _call(self, method: str, request: Message, reply: type[Reply]) -> Reply:
        call = self._channel.unary_unary(_SERVICE + method, type(request).SerializeToString, reply.FromString)
        try:
            return call(request, self.timeout, self._metadata)
        except grpc.RpcError as failure:
            raise self._error(failure) from None

    def _stream(self, method: str, request: Message, reply: type[Reply]) -> Generator[Reply, None, None]:
        call = self._channel.unary_stream(
            _SERVICE + method, type(request).SerializeToString, reply.FromString
        )
        replies = call(request, self.timeout, self._metadata)
        try:
            yield from replies
        except grpc.RpcError as failure:
            raise self._error(failure) from None
        finally:
            replies.cancel()
