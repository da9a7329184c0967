"""Where a request's time goes: in replies, the log, the report, `top` and `--verbose`."""

import contextlib
import http.client
import json
import re

import pytest

from tests.parity.test_tuning import DATA
from tests.support import adapters, chat, models
from tests.support.daemon import MIB, PATIENCE, Daemon, eventually, refused

KEY = "the-timings-key-0123456789"
SECRET = "the cargo is contraband"
PARTS = ["queued", "paging", "prefill", "decode"]
HELLO = [{"role": "user", "content": SECRET}]


@pytest.fixture(scope="module")
def daemon(zoo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("timings")
    (folder / "keys").write_text(KEY)
    flags = ["--models", zoo, "--log-format", "json", "--admin-key-file", folder / "keys"]
    with Daemon(*flags, state=folder / "state", key=KEY) as started:
        talker = chat.with_template(models.save(folder / "talker", models.llama(), tokenizer="byte_level"))
        started.api.LoadModel(model="talker", path=str(talker))
        started.keys = folder / "keys"
        yield started


def parts_of(timings):
    """Of a message or of JSON. They add up to the whole."""
    if isinstance(timings, dict):
        *parts, total = (timings[f"{name}_ms"] / 1000 for name in [*PARTS, "total"])
    else:
        *parts, total = (getattr(timings, f"{name}_seconds") for name in [*PARTS, "total"])
    assert min(parts) >= 0
    assert sum(parts) == pytest.approx(total, abs=3e-4)  # The log rounds each.
    return dict(zip(PARTS, parts, strict=True))


def line_after(daemon, action):
    """The one line that it leaves in the log, found by sending a marker before it and after it."""

    def mark():
        with refused("NOT_FOUND"):
            daemon.api.Embed(model="marker", texts=["a"])
        number = daemon.api.GetMemory().finished_requests[0].id
        daemon.await_log(rf'"id":{number},')
        return number

    first = mark()
    result = action()
    eventually(lambda: not daemon.api.GetMemory().requests)
    last = mark()
    (line,) = [line for line in map(json.loads, daemon.lines) if first < line.get("id", 0) < last]
    assert SECRET not in daemon.log
    return result, line


def post(daemon, path, body, key=KEY):
    """The reply, or a stream's events."""
    with contextlib.closing(http.client.HTTPConnection(daemon.http, timeout=PATIENCE)) as connection:
        connection.request("POST", path, json.dumps(body), {"Authorization": f"Bearer {key}"})
        text = connection.getresponse().read().decode()
    events = [json.loads(event) for event in re.findall(r"^data: (\{.*)", text, re.MULTILINE)]
    return events or json.loads(text)


def test_a_generation_has_its_timings_in_its_last_reply_the_log_and_the_report(daemon):
    def generate():
        return list(daemon.api.Generate(model="llama", text=SECRET * 4, max_tokens=4, ignore_eos=True))

    replies, line = line_after(daemon, generate)
    tokens = replies[-1].prompt_tokens
    assert [reply.HasField("timings") for reply in replies] == [False] * (len(replies) - 1) + [True]
    parts = parts_of(replies[-1].timings)
    assert min(parts["queued"], parts["prefill"], parts["decode"]) > 0
    assert not replies[-1].timings.HasField("paging_advice")
    figures = {"prompt_tokens": tokens, "cached_tokens": 0, "generated_tokens": 4}
    assert line.items() >= ({"route": "Generate", "model": "llama", "status": "OK"} | figures).items()
    assert parts_of(line)["decode"] == pytest.approx(parts["decode"], abs=1e-4)

    report = daemon.api.GetMemory()
    marker, ended = report.finished_requests[:2]
    assert (marker.model, marker.status) == ("(unknown)", "NOT_FOUND")
    assert (ended.id, ended.model, ended.kind, ended.status) == (line["id"], "llama", "generate", "OK")
    assert (ended.prompt_tokens_done, ended.generated_tokens) == (tokens, 4)
    assert parts_of(ended.timings)["prefill"] == parts["prefill"]
    assert SECRET not in str(report)

    # A repeat is answered from the cache, and computes nothing.
    replies, line = line_after(daemon, generate)
    assert (line["cached_tokens"], line["prefill_ms"], line["decode_ms"]) == (tokens, 0, 0)
    assert daemon.metric("ballast_prompt_tokens_total", model="llama") == tokens


def test_the_step_that_gives_the_first_token_is_prefill(daemon):
    (reply,) = daemon.api.Generate(model="ids-only", tokens={"ids": [5]}, max_tokens=1)
    assert reply.timings.prefill_seconds > reply.timings.decode_seconds == 0


def test_an_embedding_is_all_prefill(daemon):
    reply, line = line_after(daemon, lambda: daemon.api.Embed(model="bert", texts=[SECRET, "ships"]))
    assert parts_of(reply.timings)["prefill"] > reply.timings.decode_seconds == 0
    assert (line["route"], line["prompt_tokens"]) == ("Embed", reply.prompt_tokens)
    assert daemon.metric("ballast_prompt_tokens_total", model="bert") == reply.prompt_tokens


@pytest.mark.parametrize(
    ("path", "body", "holder"),
    [
        ("/v1/embeddings", {"model": "bert", "input": "ballast"}, lambda reply: reply),
        # The choices share their steps, which count once.
        ("/v1/completions", {"prompt": SECRET, "n": 8, "max_tokens": 30}, lambda reply: reply),
        ("/v1/chat/completions", {"messages": HELLO, "stream": True}, lambda events: events[-1]),
        (
            "/v1/chat/completions",
            {"messages": HELLO, "stream": True, "stream_options": {"include_usage": True}},
            lambda events: events[-1],
        ),
        ("/v1/messages", {"messages": HELLO}, lambda reply: reply),
        ("/v1/messages", {"messages": HELLO, "stream": True}, lambda events: events[-2]),
        ("/v1/responses", {"input": SECRET}, lambda reply: reply),
        ("/v1/responses", {"input": SECRET, "stream": True}, lambda events: events[-1]["response"]),
    ],
)
def test_replies_over_http_have_them(daemon, path, body, holder):
    limit = {"max_output_tokens" if path == "/v1/responses" else "max_tokens": 3}
    sampling = {} if path == "/v1/embeddings" else {"model": "talker", "temperature": 1} | limit
    reply, line = line_after(daemon, lambda: post(daemon, path, sampling | body))
    assert json.dumps(reply).count('"timings"') == 1
    assert parts_of(holder(reply)["timings"])["prefill"] > 0
    assert (line["route"], line["status"]) == (path, "OK")


def test_refusals_are_logged_and_names_stay_text(daemon):
    name = 'x"}\n{"id":1,\x1b[2J\\'
    _, line = line_after(daemon, lambda: post(daemon, "/v1/completions", {"model": name, "prompt": SECRET}))
    assert (line["model"], line["status"]) == ('x"}\\x0a{"id":1,\\x1b[2J\\', "NOT_FOUND")

    _, line = line_after(daemon, lambda: post(daemon, "/v2/models/any/generate", {}, key="wrong"))
    assert (line["route"], line["status"]) == ("/v2/models/NAME/generate", "UNAUTHENTICATED")

    def call_among_others():
        with refused("UNAUTHENTICATED"):
            daemon.generate("llama", SECRET)
        assert [daemon.get(path)[0] for path in ["/healthz", "/metrics", "/v1/models"]] == [200] * 3

    _, line = line_after(daemon, call_among_others)
    assert (line["route"], line["status"]) == ("ModelInfer", "UNAUTHENTICATED")


def top_of(daemon):
    return daemon.cli("top", "--interval", "50ms", "--key-file", daemon.keys).stdout


def test_a_long_prompt_shows_its_progress_until_it_is_cancelled(daemon):
    length = 190_000

    def watch():
        call = daemon.api.Generate(model="endless", tokens={"ids": [5] * length}, max_tokens=1)
        eventually(lambda: daemon.metric("ballast_prompt_tokens_total", model="endless") > 0)
        assert daemon.metric("ballast_running_requests", model="endless") == 1
        (request,) = daemon.api.GetMemory().requests
        assert 0 < request.prompt_tokens_done < request.prompt_tokens == length
        assert parts_of(request.timings)["prefill"] > 0
        assert re.search(
            rf"^1 running .*\nREQUEST.*\nendless +prefill \[.*\] \d+/{length}", top_of(daemon), re.M
        )
        call.cancel()

    _, line = line_after(daemon, watch)
    assert (line["status"], line["prompt_tokens"], line["generated_tokens"]) == ("CANCELLED", length, 0)
    assert daemon.metric("ballast_running_requests") == 0
    assert "REQUEST" not in top_of(daemon)


def test_a_request_that_waits_is_listed_after_the_one_that_runs(daemon):
    turn = {"id": "voyage", "start": True}
    running = daemon.hold(conversation=turn)
    waiting = daemon.api.Generate(model="endless", tokens={"ids": [5]}, conversation=turn)
    eventually(lambda: len(daemon.api.GetMemory().requests) == 2)
    assert re.search(r"^endless +decode \d+ tokens .*\nendless +queued", top_of(daemon), re.MULTILINE)
    waiting.cancel()
    running.cancel()
    eventually(lambda: not daemon.api.GetMemory().requests)


def test_tuning_shows_its_steps_and_is_not_counted_as_inference(daemon):
    def watch():
        call = adapters.begin(
            daemon, "talker", DATA, output="watched", steps=100_000, batch=1, seq_len=16, truncate=True
        )
        step = next(progress for progress in call if progress.step > 0)
        assert parts_of(step.timings)["prefill"] > 0
        (request,) = daemon.api.GetMemory().requests
        assert (request.kind, request.step > 0, request.steps) == ("tune", True, 100_000)
        assert 0 < daemon.metric("ballast_tuning_steps_left", model="talker") < 100_000
        assert re.search(r"^talker +tuning \[.*\] \d+/100000", top_of(daemon), re.MULTILINE)
        call.cancel()

    _, line = line_after(daemon, watch)
    assert (line["route"], line["status"]) == ("Tune", "CANCELLED")
    assert daemon.metric("ballast_requests_total", model="talker", code="CANCELLED") == 0


@pytest.mark.parametrize(
    "command",
    [
        ["generate", "llama", "Ships", "-n", "2"],
        ["run", "talker", "Hi", "-n", "2"],
        ["embed", "bert", "ships"],
    ],
)
def test_verbose_says_it_on_standard_error(daemon, command):
    quiet, verbose = (daemon.cli(*command, "--key-file", daemon.keys, *flag) for flag in ([], ["--verbose"]))
    assert (quiet.stdout, quiet.stderr) == (verbose.stdout, "")
    assert re.fullmatch(
        r"tokens: \d+ prompt.*\ntime: .* \(queued .*, paging .*, prefill .*, decode .*\)\n", verbose.stderr
    )


def test_requests_go_on_while_nobody_reads_the_log_and_the_report_stays_small(daemon):
    with daemon.logged:
        for _ in range(1400):
            with refused("INVALID_ARGUMENT"):
                daemon.api.Rerank(model="x" * 250, top_n=0)
    daemon.await_log(r"\d+ requests are not in the log")
    assert len(daemon.api.GetMemory().finished_requests) == 16


def test_the_budget_that_it_names_ends_the_paging(start, tmp_path):
    with models.synthesized(tmp_path, {"model": {"num_hidden_layers": 3}}, 90 * MIB) as root:
        daemon = start("--models", root, "--page-cache", "drop", "--activation-cache", "0", memory="96MiB")

        def generate():
            *_, last = daemon.api.Generate(
                model="model", tokens={"ids": [5, 6]}, max_tokens=3, ignore_eos=True
            )
            parts = parts_of(last.timings)
            return last.timings, parts["paging"] > parts["prefill"] + parts["decode"]

        # Whether paging dominates is a matter of speed, so any one request may go either way.
        def advised():
            timings, dominates = generate()
            assert timings.paging_seconds > 0
            assert timings.HasField("paging_advice") == dominates
            return dominates

        eventually(advised)
        eventually(advised)
        advice = daemon.api.GetMemory().finished_requests[0].timings.paging_advice
        flag = f"--memory {advice.budget_bytes // MIB}MiB"
        assert (advice.device, flag in advice.text) == ("cpu", True)
        assert f"PAGING: {flag}" in daemon.cli("top", "--interval", "50ms").stdout
        command = ["generate", "model", "--ids", "5,6", "-n", "3", "--verbose"]
        eventually(lambda: "would keep them in memory" in daemon.cli(*command).stderr)
        daemon.await_log(
            r"info: request id=3 route=Generate model='model' status=OK prompt_tokens=2 .* decode_ms="
        )
        assert daemon.log.count("model 'model' is paging") == 1
        resident = daemon.api.Estimate(model="model", seq_len=256).resident_budget_bytes
        assert advice.budget_bytes == pytest.approx(resident, abs=10 * MIB)

        daemon.api.SetBudget(budget_bytes=advice.budget_bytes)
        daemon.budget = advice.budget_bytes
        assert "PAGING:" not in daemon.cli("top", "--interval", "50ms").stdout
        assert not generate()[0].HasField("paging_advice")  # It reads the weights for the last time.
        paged = daemon.metric("ballast_paged_in_bytes_total")
        assert generate()[0].paging_seconds == 0
        assert daemon.metric("ballast_paged_in_bytes_total") == paged
