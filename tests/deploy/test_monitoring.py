"""The dashboards and the alerts, against a real Prometheus."""

import contextlib
import itertools
import json
import math
import time
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard

from scripts import dashboards
from tests.deploy.tools import DEPLOY, free_port, output_of, running
from tests.support import models
from tests.support.daemon import PATIENCE, refused
from tests.support.simulated_gpus import GpuDaemon

KEY = "a-key-for-prometheus-only"
BOARDS = {path.name: json.loads(path.read_text()) for path in (DEPLOY / "grafana/dashboards").iterdir()}
PANELS = [panel for board in BOARDS.values() for panel in board["panels"] if panel["type"] != "row"]


@pytest.fixture
def daemon(tmp_path, zoo):
    (tmp_path / "key").write_text(KEY)
    with GpuDaemon(
        "--models", zoo, "--admin-key-file", tmp_path / "key", key=KEY, state=tmp_path / "state"
    ) as started:
        started.api.LoadModel(
            model="on-cpu", path=str(zoo / "llama"), options=[{"key": "device", "value": "cpu"}]
        )
        mixture = models.save(tmp_path / "mixture", models.llama("mixtral", intermediate_size=40))
        started.api.LoadModel(model="mixture", path=str(mixture))
        yield started


def local_config(folder, target="127.0.0.1:1"):
    """The deployed configuration, with the daemon's address and key as they are here."""
    text = (DEPLOY / "prometheus/prometheus.yml").read_text()
    (folder / "key").write_text(KEY)
    changes = {
        "ballastd:8002": target,
        "/keys/api/key": folder / "key",
        "alerts.yml": DEPLOY / "prometheus/alerts.yml",
        "scrape_interval: 5s": "scrape_interval: 250ms",
    }
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, str(new))
    (folder / "prometheus.yml").write_text(text)
    return folder / "prometheus.yml"


def work(daemon, seed):
    turn = {"id": "chat", "start": seed % 2 == 0}
    for model in ["llama", "on-cpu", "mixture"]:
        list(daemon.api.Generate(model=model, tokens={"ids": models.random_ids(40, seed // 2)}, max_tokens=3))
        list(daemon.api.Generate(model=model, tokens={"ids": [5]}, max_tokens=1, conversation=turn))
    with refused("INVALID_ARGUMENT"):
        list(daemon.api.Generate(model="llama", tokens={"ids": [-1]}))


def test_every_query_of_every_panel_returns_data(daemon, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path, **parameters):
        with opener.open(f"http://{address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}") as reply:
            return json.load(reply)["data"]

    def filled(text, device):
        for name, value in {
            "$instance": daemon.http,
            "$model": ".*",
            "$device": device,
            "$__rate_interval": "1m",
        }.items():
            text = text.replace(name, value)
        return text

    def has_data(expression):
        return any(
            math.isfinite(float(series["value"][1])) for series in ask("query", query=expression)["result"]
        )

    empty = {
        filled(target["expr"], device)
        for panel in PANELS
        for target in panel["targets"]
        for device in ["cpu", "cuda:0"]
    }
    assert len(empty) > 40
    flags = [
        f"--config.file={local_config(tmp_path, daemon.http)}",
        f"--storage.tsdb.path={tmp_path / 'data'}",
        f"--web.listen-address={address}",
    ]
    with running("prometheus", *flags, "--log.level=error"):
        deadline = time.monotonic() + PATIENCE
        for seed in itertools.count():
            if not empty or time.monotonic() > deadline:
                break
            work(daemon, seed)
            # Until it is ready it refuses; a query that is wrong stays in the set.
            with contextlib.suppress(OSError):
                empty = {expression for expression in empty if not has_data(expression)}
        assert not empty

        for board in BOARDS.values():
            for variable in board["templating"]["list"][1:]:
                series, label = (
                    variable["query"].removeprefix("label_values(").removesuffix(")").rsplit(", ", 1)
                )
                assert label == variable["name"]
                assert ask(f"label/{label}/values", **{"match[]": filled(series, "cpu")})
        # The alerts' series exist too.
        assert has_data('up{job="ballast"} == 1')
        assert len(ask("rules")["groups"][0]["rules"]) == 4


def test_promtool_passes_the_metrics(daemon):
    work(daemon, 0)
    output_of("promtool", "check", "metrics", input=daemon.get("/metrics")[1])


def test_promtool_passes_the_configuration_and_a_test_of_each_alert(tmp_path):
    output_of("promtool", "check", "config", local_config(tmp_path))
    tests = Path(__file__).with_name("alerts_test.yml")
    output_of("promtool", "test", "rules", tests)
    rules = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]
    fired = {
        case["alertname"]
        for test in yaml.safe_load(tests.read_text())["tests"]
        for case in test["alert_rule_test"]
        if case["exp_alerts"]
    }
    assert fired == {rule["alert"] for rule in rules}


def test_the_dashboards_are_what_their_script_writes():
    assert {name: json.loads(text) for name, text in dashboards.render().items()} == BOARDS, (
        "run `make format`"
    )


@pytest.mark.parametrize("name", BOARDS)
def test_grafanas_model_keeps_every_field_of_a_dashboard(name):
    register_default_plugins()

    def within(part, whole):
        if isinstance(part, dict):
            return all(key in whole and within(value, whole[key]) for key, value in part.items())
        if isinstance(part, list):
            return len(part) == len(whole) and all(map(within, part, whole))
        return part == whole

    def kept(board):
        return within(board, json.loads(json.dumps(Dashboard.from_json(board), cls=JSONEncoder)))

    assert kept(BOARDS[name])
    assert not kept(BOARDS[name] | {"panels": [PANELS[0] | {"descripton": "misspelt"}]})


def test_panels_have_help_a_unit_and_a_place_of_their_own():
    for panel in PANELS:
        unit, expression = panel["fieldConfig"]["defaults"]["unit"], panel["targets"][0]["expr"]
        assert panel["description"].endswith(".")
        assert (unit == "Bps") == ("_bytes_total" in expression)
        assert (unit == "s") == ("_seconds" in expression)
    for board in BOARDS.values():
        places = [panel["gridPos"] for panel in board["panels"]]
        cells = [
            (x, y)
            for at in places
            for x in range(at["x"], at["x"] + at["w"])
            for y in range(at["y"], at["y"] + at["h"])
        ]
        assert len(cells) == len(set(cells))
        assert max(x for x, _ in cells) == 23
