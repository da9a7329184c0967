"""Configuration, start and stop."""

import concurrent.futures
import contextlib
import json
import re
import signal

import grpc
import pytest

from tests.support.daemon import MIB, PATIENCE, Stream, eventually, prompt_tensors, refused
from tests.support.programs import ROOT, run
from tests.support.protos import Service


def test_a_flag_beats_a_variable_which_beats_the_file(start, zoo, tmp_path):
    (tmp_path / "models").symlink_to(zoo)
    config = tmp_path / "ballastd.yaml"
    config.write_text("memory: 400MiB\nmodels: [models]\nmax_queue: 9\n")
    variable = {"BALLAST_MEMORY": "0.5 GB", "BALLAST_PORT": "tcp://set-by-kubernetes"}
    from_file = start("--config", config, memory=None)
    assert (from_file.budget, from_file.triton.is_model_ready("llama")) == (400 * MIB, True)
    assert start(memory=None, env=variable | {"BALLAST_CONFIG": str(config)}).budget == 500_000_000
    assert start("--config", config, memory="1g", env=variable).budget == 1024 * MIB


def test_the_default_budget_is_85_percent_of_the_capacity(start):
    assert start(memory=None).budget == pytest.approx(start(memory="85%").budget, abs=100)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--memory", "lots"], "--memory: 'lots'"),
        (["--memry", "1g"], "--memry"),
        (["--threads", "0"], "--threads"),
        (["--page-cache", "maybe"], "keep, drop"),
        (["--device", "tpu"], "--device"),
        (["--models", "/no/such/folder"], "no folder /no/such/folder"),
        (["--listen", "8001"], "HOST:PORT"),
        (["--listen", "0.0.0.0:0"], "--insecure"),
        (["--config", "/no/such/file"], "/no/such/file"),
        (["--preload", "absent"], "--preload absent: there is no model"),
        (["--memory", "1"], "under the floor"),
    ],
)
def test_a_bad_setting_stops_the_start_and_is_named(tmp_path, flags, cause):
    result = run(
        "ballastd", "--state-dir", tmp_path, "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", *flags
    )
    assert result.returncode == 1
    assert cause in result.stderr


def test_a_misspelt_key_is_named_with_its_line(tmp_path):
    (tmp_path / "c.yaml").write_text("threads: 1\nmemroy: 1g\n")
    assert (
        "line 2: unknown key 'memroy'; did you mean 'memory'?"
        in run("ballastd", "--config", tmp_path / "c.yaml").stderr
    )


def test_a_second_daemon_shares_neither_ports_nor_state(start, tmp_path):
    first = start(state=tmp_path / "first")
    free = {"--listen": "127.0.0.1:0", "--http": "127.0.0.1:0", "--state-dir": tmp_path / "second"}
    for taken, cause in [
        ({"--listen": first.address}, "in use"),
        ({"--http": first.http}, "in use"),
        ({"--state-dir": tmp_path / "first"}, "another ballastd"),
    ]:
        result = run("ballastd", *(part for pair in (free | taken).items() for part in pair))
        assert (result.returncode, cause in result.stderr) == (1, True), result.stderr


def test_preloaded_weights_are_resident_when_it_is_ready(start, zoo):
    daemon = start("--models", zoo, "--preload", "llama")
    assert (
        daemon.metric("ballast_model_resident_bytes", model="llama")
        >= (zoo / "llama/model.safetensors").stat().st_size
    )


def test_every_line_of_a_json_log_is_json(start, zoo):
    daemon = start("--models", zoo, "--log-format", "json", "--log-level", "debug")
    daemon.load('a "quoted\\" name', zoo / "llama")
    daemon.close()
    lines = [json.loads(line) for line in daemon.log.rstrip("\0").splitlines()]
    assert all(line.keys() == {"time", "level", "message"} for line in lines)
    assert any("quoted" in line["message"] for line in lines)


def test_sigterm_finishes_what_runs_and_refuses_what_is_new(start, zoo):
    daemon = start("--models", zoo, "--drain-timeout", "10min")
    watch = Service(daemon.channel, "grpc.health.v1.Health").Watch()
    assert next(watch).status == 1
    with (
        Stream(daemon.address) as idle,
        daemon.connect(**{"http2.bdp_probe": 0, "http2.lookahead_bytes": 1024}) as channel,
    ):
        idle.send("llama", prompt_tensors("text"), max_tokens=1)
        idle.until_final()
        # It cannot finish before it is read.
        running = Service(channel, "ballast.v1.Ballast").Generate(
            model="endless", text="x", max_tokens=2000, ignore_eos=True
        )
        next(running)
        daemon.process.terminate()
        assert next(watch).status == 2
        assert "stopping" in idle.next().message()
        assert (daemon.get("/readyz")[0], daemon.get("/healthz")[0], daemon.triton.is_server_ready()) == (
            503,
            200,
            False,
        )
        with refused("UNAVAILABLE", "stopping"):
            daemon.generate("llama", "text")
        assert len(list(running)) == 1999
        assert daemon.process.wait(PATIENCE) == 0


@pytest.mark.parametrize(
    ("timeout", "signals"), [("0", [signal.SIGTERM]), ("10min", [signal.SIGTERM, signal.SIGINT])]
)
def test_the_drain_timeout_or_a_second_signal_ends_what_is_left(start, zoo, timeout, signals):
    daemon = start("--models", zoo, "--drain-timeout", timeout)
    running = daemon.hold()
    for number in signals:
        daemon.process.send_signal(number)
    with refused("UNAVAILABLE", "stopping"):
        list(running)
    assert daemon.process.wait(PATIENCE) == 0


def test_it_stops_cleanly_while_clients_keep_connecting(start, zoo):
    daemon = start("--models", zoo)

    def keep_asking(model):
        codes = set()
        while daemon.process.poll() is None:
            with daemon.connect() as channel:
                call = Service(channel, "ballast.v1.Ballast").Generate(
                    model=model, tokens={"ids": [3]}, max_tokens=20, temperature=1.0
                )
                with contextlib.suppress(grpc.RpcError):
                    list(call)
                codes.add(call.code().name)
        return codes

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(keep_asking, model) for model in ["llama", "mamba"] * 4]
        eventually(lambda: daemon.metric("ballast_requests_total", code="OK") > 20)
        daemon.process.terminate()
    assert set.union(*(client.result() for client in clients)) <= {"OK", "UNAVAILABLE", "CANCELLED"}
    assert daemon.process.returncode == 0


def test_the_manual_has_every_flag():
    manual = (ROOT / "docs/configuration.md").read_text()
    flags = set(re.findall(r"^\s+(--[a-z-]+)", run("ballastd", "--help").stdout, re.MULTILINE))
    assert len(flags) > 15
    assert {flag for flag in flags if f"`{flag}" not in manual} == set()
