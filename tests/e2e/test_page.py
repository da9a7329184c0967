"""The daemon's own page: who may use its routes, and what it does in a browser."""

import json
from pathlib import Path

import pytest
from google.protobuf import json_format
from selenium.webdriver.common.keys import Keys

from tests.e2e.test_http_routes import ask
from tests.support import chat, models
from tests.support.browser import Browser
from tests.support.daemon import Daemon

FILES = Path(__file__).parents[2] / "server/api/page/files"
MARKUP = "<img src=x onerror=alert(1)>"
THOUGHT, ANSWER = "<i>hm</i>", "<script>alert(2)</script> &amp; <b>bø</b>"
KEY, ADMIN_KEY = "k" * 32, "a" * 32
SPARES = 200


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("page")
    chat.reciting(root / MARKUP, ["<think>", THOUGHT, "</think>", ANSWER[:4], ANSWER[4:]])
    mixture = models.llama("qwen3_moe", num_experts=8, num_experts_per_tok=2, moe_intermediate_size=45)
    models.save(root / "mixture", mixture)
    endless = models.llama(max_position_embeddings=200_000)
    chat.with_template(models.save(root / "endless", endless, tokenizer="byte_level"))
    for index in range(SPARES):
        (root / f"spare-{index:03}").symlink_to(root / "mixture")
    return root


@pytest.fixture(scope="module")
def keyless(folder, tmp_path_factory):
    with Daemon("--models", folder, state=tmp_path_factory.mktemp("state")) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def keyed(folder, tmp_path_factory):
    work = tmp_path_factory.mktemp("keyed")
    (work / "api.key").write_text(KEY)
    (work / "admin.key").write_text(ADMIN_KEY)
    flags = ["--models", folder, "--api-key-file", work / "api.key", "--admin-key-file", work / "admin.key"]
    with Daemon(*flags, state=work / "state", key=ADMIN_KEY) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def chromium():
    browser = Browser()
    yield browser
    browser.driver.quit()


@pytest.fixture
def visit(chromium):
    """Opens a daemon's page. It must call no other address, and log nothing but the `expected` failures."""
    visits = []

    def open_page(daemon, expected=()):
        visits.append((f"http://{daemon.http}/", expected))
        chromium.driver.get(visits[0][0])
        return chromium

    yield open_page
    chromium.driver.get("about:blank")
    ((home, expected),) = visits
    requests, complaints = chromium.requests(), chromium.complaints()
    assert {url[: len(home)] for url in requests} == {home}
    assert [line for line in complaints if not any(failure in line for failure in expected)] == []


def row(name):
    return f"#models > [data-key={json.dumps(name)}]"


def await_refreshes(page, count):
    script = (
        "return performance.getEntriesByType('resource').filter((e) => e.name.endsWith('/layers')).length"
    )
    before = page.run(script)
    page.until(lambda: page.run(script) >= before + count)


def test_its_files_need_no_key_and_forbid_everything_else(keyed):
    for file in FILES.iterdir():
        reply = ask(keyed, "GET", "/" if file.name == "index.html" else f"/page/{file.name}")
        assert (reply.status_code, reply.content) == (200, file.read_bytes())
        policy = reply.headers["Content-Security-Policy"]
        assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} < set(policy.split("; "))
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
    assert (ask(keyed, "HEAD", "/").content, ask(keyed, "POST", "/").status_code) == (b"", 405)
    assert ask(keyed, "GET", "/page/other.js").status_code == 401


def test_each_route_has_the_rights_of_its_rpc(keyed):
    def statuses(method, route):
        body = {"model": "spare-000"} if method == "POST" else None
        senders = [{}, {"X-Api-Key": KEY}, {"X-Api-Key": ADMIN_KEY}]
        return [ask(keyed, method, f"/page/{route}", headers, body).status_code for headers in senders]

    for route in ["memory", "history", "models", "layers"]:
        assert statuses("GET", route) == [401, 200, 200]
    assert statuses("POST", "open") == [401, 200, 200]
    assert statuses("POST", "load") == statuses("POST", "evict") == [401, 403, 200]
    for body, status, fragment in [({}, 400, "model"), ({"model": "absent"}, 404, "absent")]:
        reply = ask(keyed, "POST", "/page/open", {"X-Api-Key": KEY}, body)
        assert (reply.status_code, fragment in reply.json()["error"]["message"]) == (status, True)


def test_its_routes_give_the_rpcs_messages(keyless):
    def parsed(route, like):
        return json_format.Parse(keyless.get(f"/page/{route}")[1], type(like)())

    keyless.logits("spare-001", [11, 402, 77])
    listing = keyless.api.ListModels()
    assert parsed("models", listing) == listing
    (wanted,) = [model for model in keyless.api.ListModels(layers=True).models if model.name == "spare-001"]
    (found,) = [model for model in parsed("layers", listing).models if model.name == "spare-001"]
    assert (len(found.layers), found.layers) == (4, wanted.layers)
    report = keyless.api.GetMemory()
    assert parsed("memory", report).models == report.models
    keyless.api.EvictModel(model="spare-001")
    assert "spare-001" not in keyless.get("/page/layers")[1]


@pytest.mark.parametrize("insecure", [False, True])
def test_with_no_keys_only_its_own_page_on_loopback_may_manage_it(keyless, start, folder, insecure):
    daemon = start("--models", folder, "--insecure") if insecure else keyless
    port = daemon.http.rpartition(":")[2]
    for host, origin, status in [
        (daemon.http, f"http://{daemon.http}", 200),
        (f"localhost:{port}", f"http://localhost:{port}", 200),
        (daemon.http, f"https://{daemon.http}", 403),
        (daemon.http, "http://127.0.0.1", 403),
        (f"localhost:{port}", "http://localhost:3000", 403),
        (daemon.http, "null", 403),
        (f"rebound.example:{port}", f"http://rebound.example:{port}", 403),
    ]:
        reply = ask(daemon, "POST", "/page/evict", {"Host": host, "Origin": origin}, {"model": "mixture"})
        assert reply.status_code == status, (host, origin, reply.text)


def test_a_model_that_is_all_markup_is_used_by_keyboard_and_shown_as_text(keyless, visit):
    page = visit(keyless)
    page.await_text(f"{row(MARKUP)} .name", MARKUP)
    page.tab_to(f"Load {MARKUP}")
    page.press(Keys.ENTER)
    page.until(lambda: page.focused() == f"Evict {MARKUP}")
    assert keyless.state_of(MARKUP) == "LOADED"
    assert page.run("return getComputedStyle(document.activeElement).outlineStyle") == "solid"

    page.tab_to("Message")
    page.press(MARKUP, Keys.ENTER)
    page.await_text(".turn .facts", " tokens in ")
    assert (page.texts(".asked"), page.texts(".answer"), page.texts(".reasoning")) == ([MARKUP], [ANSWER], [])
    page.tab_to("Reasoning")
    page.press(Keys.ENTER)
    assert page.texts(".reasoning") == [THOUGHT]
    page.until(lambda: page.texts("#requests .name")[:1] == [MARKUP])
    page.until(lambda: "Done" in page.texts("#requests .state")[0])
    assert "decode" in page.texts("#requests .legend")[0]
    assert page.run("return document.querySelectorAll('main :is(img, script, b, i)').length") == 0

    page.tab_to(f"Evict {MARKUP}")
    page.press(Keys.SPACE)
    page.until(lambda: page.focused() == f"Load {MARKUP}")
    assert keyless.state_of(MARKUP) == "AVAILABLE"


def test_a_reply_is_stopped_and_a_refusal_is_explained(keyless, visit):
    page = visit(keyless, expected=["chat/completions - Failed to load resource"])
    page.await_text("#chat-model", "endless")
    page.find("#chat-model [value=endless]").click()
    cancelled = keyless.metric("ballast_requests_total", code="CANCELLED")
    page.find("#message").send_keys("Go on", Keys.ENTER)
    page.until(lambda: page.texts(".answer"))
    assert page.texts("#send") == ["Stop"]
    page.press(Keys.ESCAPE)
    page.await_text(".turn .facts", "Stopped")
    page.until(lambda: keyless.metric("ballast_requests_total", code="CANCELLED") == cancelled + 1)

    page.find("#new-chat").click()
    page.find("#chat-model [value=mixture]").click()
    page.find("#message").send_keys("Hello", Keys.ENTER)
    page.await_text(".turn .problem", "mixture")
    assert (page.texts(".asked"), page.find("#message").get_property("value")) == (["Hello"], "Hello")
    for name in ["endless", "mixture"]:
        keyless.api.EvictModel(model=name)


def test_it_finds_one_of_hundreds_of_models_and_maps_its_experts_on_a_dark_phone(keyless, visit):
    name = f"spare-{SPARES - 1}"
    page = visit(keyless)
    page.await_text("#all-models", f"Show all {SPARES + 3}")
    page.find("#filter").send_keys(name.upper())
    assert page.texts("#models .name") == [name]
    keyless.api.UnloadModel(model=name)
    page.driver.refresh()
    page.await_text("#all-models", "Show all")
    page.find("#all-models").click()
    page.find(f"{row(name)} button").click()
    page.await_text(f"{row(name)} .experts", "0 of 24 experts resident")
    # It moves to the top of the list.
    assert (page.focused(), page.texts("#models .name")[0]) == (f"Evict {name}", name)
    page.find("#all-models").click()

    canvas = page.find(f"{row(name)} canvas")
    empty = page.run("return arguments[0].toDataURL()", canvas)
    keyless.logits(name, [11])
    page.await_text(f"{row(name)} .experts", "6 of 24 experts resident")
    assert page.run("return arguments[0].toDataURL()", canvas) != empty
    assert canvas.accessible_name.startswith("4 layers")
    assert any(text.startswith("weights ") for text in page.texts("#devices .legend li"))

    background = "return getComputedStyle(document.body).backgroundColor.match(/\\d+/g).map(Number)"
    assert min(page.run(background)) > 200
    emulate = page.driver.execute_cdp_cmd
    emulate("Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": "dark"}]})
    phone = {"width": 320, "height": 640, "deviceScaleFactor": 1, "mobile": True}
    emulate("Emulation.setDeviceMetricsOverride", phone)
    seen = page.run(background), page.run("return document.documentElement.scrollWidth")
    emulate("Emulation.clearDeviceMetricsOverride", {})
    emulate("Emulation.setEmulatedMedia", {"features": []})
    assert (max(seen[0]) < 50, seen[1]) == (True, 320)
    keyless.api.EvictModel(model=name)


def test_it_asks_for_a_key_and_keeps_it_only_for_the_tab(keyed, visit):
    keyed.api.LoadModel(model="mixture")
    page = visit(keyed, expected=["status of 401", "status of 403"])
    page.until(lambda: page.focused() == "Key")
    assert page.texts("main") == []
    page.press("wrong", Keys.ENTER)
    page.await_text("#key-problem", "not one of this daemon's")
    page.press(KEY, Keys.ENTER)
    page.await_text("#connection", "Live")
    page.driver.refresh()
    page.await_text(f"{row('mixture')} button", "Evict")
    assert page.run("return [localStorage.length, document.cookie, location.search]") == [0, "", ""]
    page.find(f"{row('mixture')} button").click()
    page.await_text(f"{row('mixture')} .problem", "needs an admin key")
    assert keyed.state_of("mixture") == "LOADED"

    page.find("#forget-key").click()
    page.await_text("#connection", "Locked")
    page.press(ADMIN_KEY, Keys.ENTER)
    page.await_text("#connection", "Live")
    page.find(f"{row('mixture')} button").click()
    page.until(lambda: keyed.state_of("mixture") == "AVAILABLE")


def test_it_rests_while_hidden_and_outlasts_its_daemon(start, tmp_path, folder, visit):
    (tmp_path / "none").mkdir()
    daemon = start("--models", tmp_path / "none")
    page = visit(daemon, expected=["net::ERR_", "status of 503"])
    page.await_text("#no-models", "ballast pull")
    page.run("window.changes = []; document.onvisibilitychange = () => changes.push(performance.now())")
    first = page.driver.current_window_handle
    page.driver.switch_to.new_window("tab")
    page.driver.get(f"http://{daemon.http}/")
    await_refreshes(page, 3)
    asked = "return performance.getEntriesByType('resource').map((each) => [each.name, each.startTime])"
    assert sum(url.endswith("/page/models") for url, _ in page.run(asked)) == 1
    page.driver.close()
    page.driver.switch_to.window(first)
    page.until(lambda: page.run("return changes.length") == 2)
    hidden, shown = page.run("return changes")
    # A refresh that has begun is finished.
    assert [url for url, time in page.run(asked) if hidden < time < shown and url.endswith("/memory")] == []

    daemon.kill()
    page.await_text("#trouble", "not answering")
    start("--models", folder, "--http", daemon.http)
    page.await_text("#models .name", "mixture")
    assert (page.texts("#connection"), page.texts("#trouble")) == (["Live"], [])
