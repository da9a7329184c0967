"""What the HTTP port tells a client that has the wrong path or method, and which web pages it serves."""

import httpx
import pytest

from tests.support.daemon import PATIENCE, Daemon
from tests.support.programs import run

PAGE = "https://app.example"
COMPLETION = {"model": "llama", "prompt": "a", "max_tokens": 2}
# What the browser builds of OpenAI's and Anthropic's SDKs ask leave to send.
SDK_HEADERS = (
    "anthropic-beta,anthropic-dangerous-direct-browser-access,anthropic-version,authorization,content-type,"
    "x-api-key,x-stainless-arch,x-stainless-lang,x-stainless-os,x-stainless-package-version,"
    "x-stainless-retry-count,x-stainless-runtime,x-stainless-runtime-version,x-stainless-timeout"
)


def ask(daemon, method, path, headers=None, body=None):
    # With no certificates to load, a client costs nothing to make.
    with httpx.Client(trust_env=False, verify=False, timeout=PATIENCE) as client:
        return client.request(method, f"http://{daemon.http}{path}", headers=headers, json=body)


def preflight(daemon, origin, path="/v1/chat/completions"):
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": SDK_HEADERS}
    return ask(daemon, "OPTIONS", path, {"Origin": origin} | asked)


@pytest.mark.parametrize(
    ("path", "advice"),
    [
        ("/chat/completions", "use POST /v1/chat/completions"),
        ("/v1/v1/messages", "use POST /v1/messages"),
        ("/v1/v1/models", "use GET /v1/models"),
        ("/v1/chat/completions/", "use POST /v1/chat/completions"),
        ("/v1/responses/", "use POST /v1/responses"),
        ("/v1//embeddings", "use POST /v1/embeddings"),
        ("/openai/deployments/a/chat/completions", "use POST /v1/chat/completions"),
        ("/v1/v2/rerank", "use POST /v2/rerank"),
        ("/v2/models/bert/infer/", "use POST /v2/models/bert/infer"),
        ("/v1/metrics", "use GET /metrics"),
        ("/api/chat", "use POST /v1/chat/completions"),
        ("/api/generate", "use POST /v1/completions"),
        ("/api/embeddings", "use POST /v1/embeddings"),
        ("/api/tags", "use GET /v1/models"),
        ("/api/pull", "`ballast pull`"),
        ("/completion", "use POST /v1/completions"),
        ("/health", "use GET /readyz"),
        ("/embed", "use POST /v1/embeddings"),
        ("/rerank", "use POST /v1/rerank"),
        ("/predict", "use POST /v1/classify"),
        ("/v1/chat/completion", "did you mean '/v1/chat/completions'"),
        ("/v1/images/generations", "expected one of"),
        ("/a" * 10_000, "expected one of"),
    ],
    ids=lambda value: value[:30],
)
def test_a_404_names_the_route_that_exists(shared, path, advice):
    reply = ask(shared, "POST", path, body={})
    assert (reply.status_code, advice in reply.text) == (404, True), reply.text


@pytest.mark.parametrize(
    ("method", "path", "allowed"),
    [
        ("GET", "/v1/classify", "POST"),
        ("OPTIONS", "/v1/embeddings", "POST"),
        ("DELETE", "/v1/models/llama", "GET, HEAD"),
        ("POST", "/healthz", "GET, HEAD"),
        ("PUT", "/metrics", "GET, HEAD"),
        ("GET", "/v2/models/bert/infer", "POST"),
        ("GET", "/v2/repository/models/bert/unload", "POST"),
        ("POST", "/v2/models/bert/config", "GET, HEAD"),
    ],
)
def test_a_wrong_method_is_told_the_right_ones(shared, method, path, allowed):
    reply = ask(shared, method, path)
    assert (reply.status_code, reply.headers["Allow"]) == (405, allowed)


@pytest.fixture(scope="module")
def open_to_pages(zoo, tmp_path_factory):
    origins = {"BALLAST_ALLOW_ORIGIN": "HTTPS://App.Example:443/, chrome-extension://abc, http://[::1]:3000"}
    with Daemon("--models", zoo, env=origins, state=tmp_path_factory.mktemp("state")) as daemon:
        yield daemon


@pytest.mark.parametrize("origin", [PAGE, "chrome-extension://abc", "http://[::1]:3000"])
def test_an_allowed_page_may_send_what_the_sdks_do_and_read_every_reply(open_to_pages, origin):
    for path in ["/v1/messages", "/nowhere"]:
        reply = preflight(open_to_pages, origin, path)
        assert (reply.status_code, reply.headers["Access-Control-Allow-Origin"]) == (200, origin)
        assert reply.headers["Access-Control-Allow-Headers"] == SDK_HEADERS
        assert "POST" in reply.headers["Access-Control-Allow-Methods"]
    for method, path, body, status in [
        ("POST", "/v1/completions", COMPLETION, 200),
        ("POST", "/v1/completions", COMPLETION | {"stream": True}, 200),
        ("POST", "/v1/completions", COMPLETION | {"model": "absent"}, 404),
        ("POST", "/v1/completions", None, 400),
        ("GET", "/v2/models/bert", None, 200),
        ("GET", "/nowhere", None, 404),
    ]:
        reply = ask(open_to_pages, method, path, {"Origin": origin, "Sec-Fetch-Site": "cross-site"}, body)
        assert (reply.status_code, reply.headers["Access-Control-Allow-Origin"]) == (status, origin)
        assert reply.headers["Vary"] == "Origin"


def test_other_pages_and_other_hosts_stay_out(shared, open_to_pages):
    others = ["http://app.example", f"{PAGE}:8443", f"{PAGE}.other.example", "null"]
    for daemon, origin in [(shared, PAGE), *((open_to_pages, other) for other in others)]:
        for reply in [
            preflight(daemon, origin),
            ask(daemon, "POST", "/v1/completions", {"Origin": origin}, COMPLETION),
        ]:
            assert (reply.status_code, "--allow-origin" in reply.text) == (403, True)
            assert "Access-Control-Allow-Origin" not in reply.headers
    assert preflight(shared, "http://localhost:3000").status_code == 403
    assert ask(open_to_pages, "GET", "/v1/models", {"Origin": PAGE, "Host": "app.example"}).status_code == 403
    # As a page's image would ask for it.
    assert ask(shared, "GET", "/v2/models/bert", {"Sec-Fetch-Site": "cross-site"}).status_code == 403


@pytest.mark.parametrize("origin", [PAGE, "http://localhost:3000"])
def test_no_page_manages_a_daemon_that_has_no_keys(open_to_pages, origin):
    reply = ask(open_to_pages, "POST", "/v2/repository/models/bert/unload", {"Origin": origin})
    assert (reply.status_code, "no web page may manage" in reply.text) == (403, True)
    assert open_to_pages.state_of("bert") != "UNLOADED"


def test_with_keys_any_page_may_be_allowed_and_still_needs_one(start, zoo, tmp_path):
    key = "k" * 32
    (tmp_path / "keys").write_text(key)
    (tmp_path / "ballastd.yaml").write_text("allow-origin: ['*']\napi-key-file: keys\n")
    daemon = start("--models", zoo, "--config", tmp_path / "ballastd.yaml", key=key)
    assert preflight(daemon, PAGE).status_code == 200
    for sent, status in [({}, 401), ({"X-Api-Key": "wrong"}, 401), ({"X-Api-Key": key}, 200)]:
        reply = ask(daemon, "GET", "/v1/models", {"Origin": PAGE} | sent)
        assert (reply.status_code, reply.headers["Access-Control-Allow-Origin"]) == (status, "*")


@pytest.mark.parametrize(
    "value", ["app.example", f"{PAGE}/chat", "https://*.example", f"{PAGE}:0", "https://", "null", "", "*"]
)
def test_a_bad_origin_is_refused_at_the_start(tmp_path, value):
    result = run("ballastd", "--allow-origin", value, "--state-dir", tmp_path, "--memory", 1)
    assert result.returncode == 1
    assert ("any site" if value == "*" else "is not an origin") in result.stderr
