"""What the manifests promise, and the commands in them."""

import json
import re
import shutil

import pytest

from tests.deploy.tools import DEPLOY, kubernetes_objects, output_of, variables_of
from tests.support.hub import COMMIT, Hub
from tests.support.programs import BIN


@pytest.fixture(scope="module")
def objects():
    return kubernetes_objects()


def pod_of(objects, name):
    kind = {"ballastd": "StatefulSet", "router": "Deployment"}[name]
    return objects[kind, name]["spec"]["template"]


@pytest.mark.parametrize("name", ["ballastd", "router"])
def test_pods_are_guaranteed(objects, name):
    """Kubernetes asks that of every container, the init containers too."""
    pod = pod_of(objects, name)["spec"]
    for container in pod["containers"] + pod.get("initContainers", []):
        assert container["resources"]["requests"] == container["resources"]["limits"]
        assert set(container["resources"]["limits"]) == {"cpu", "memory"}


def test_the_service_leads_to_a_router_for_each_protocol(objects):
    ports = {each["name"]: each["port"] for each in objects["Service", "ballast"]["spec"]["ports"]}
    grpc, openai = pod_of(objects, "router")["spec"]["containers"]
    assert variables_of(grpc)["BALLAST_BIND"] == f"0.0.0.0:{ports['grpc']}"
    assert variables_of(openai)["BALLAST_BIND_HTTP"] == f"0.0.0.0:{ports['http']}"


def test_only_routers_and_labelled_namespaces_reach_the_daemons(objects):
    policy = objects["NetworkPolicy", "ballastd"]["spec"]
    assert policy["podSelector"]["matchLabels"] == pod_of(objects, "ballastd")["metadata"]["labels"]
    assert policy["policyTypes"] == ["Ingress"]
    routers = {"podSelector": {"matchLabels": pod_of(objects, "router")["metadata"]["labels"]}}
    monitors = {"namespaceSelector": {"matchLabels": {"ballast-metrics": "true"}}}
    assert [(rule["from"], [each["port"] for each in rule["ports"]]) for rule in policy["ingress"]] == [
        ([routers], ["grpc", "http"]),
        ([monitors], ["http"]),
    ]


def test_the_routers_are_told_the_number_of_replicas(tmp_path):
    copy = shutil.copytree(DEPLOY, tmp_path / "deploy")
    daemons = copy / "kubernetes/daemons.yaml"
    daemons.write_text(daemons.read_text().replace("replicas: 3", "replicas: 5"))
    containers = pod_of(kubernetes_objects(copy), "router")["spec"]["containers"]
    assert [variables_of(container)["REPLICAS"] for container in containers] == ["5", "5"]


def test_every_model_is_pinned(objects):
    models = objects["ConfigMap", "models"]["data"]["MODELS"].split()
    assert len(models) == 3
    assert all(re.fullmatch(r"[\w./-]+@[0-9a-f]{40}", model) for model in models)


def test_a_pod_serves_the_pinned_commit_though_its_volume_has_a_newer_one(objects, start, zoo, tmp_path):
    repository = tmp_path / "hub/models--org--name"
    shutil.copytree(zoo / "bert", repository / "snapshots" / ("1" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("1" * 40)
    (pull,) = pod_of(objects, "ballastd")["spec"]["initContainers"]
    with Hub(zoo / "llama") as hub:
        settings = hub.variables(tmp_path) | {"MODELS": f"org/name@{COMMIT}", "PATH": f"{BIN}:/usr/bin:/bin"}
        output_of(*pull["command"], env=settings)
        with pytest.raises(AssertionError, match="as org/name@COMMIT"):
            output_of(*pull["command"], env=settings | {"MODELS": "org/name"})
        hub.shutdown()
    shown = json.loads(start("--models", tmp_path / "hub").cli("show", "org/name", "--json").stdout)
    assert shown["model"]["path"] == str(repository / "snapshots" / COMMIT)


def test_the_probes_pass_while_the_daemon_is_healthy_and_fail_when_it_is_not(objects, start):
    (container,) = pod_of(objects, "ballastd")["spec"]["containers"]
    assert container["livenessProbe"]["httpGet"]["path"] == "/healthz"
    check = re.search(r"HEALTHCHECK .* CMD (.*\\\n.*)", (DEPLOY / "Dockerfile").read_text())[1]
    daemon = start()
    check = check.replace("127.0.0.1:8002", daemon.http)
    output_of("sh", "-c", check, env={"no_proxy": "*"})
    # One of its two routes now fails, as /healthz does when the scheduler hangs.
    with pytest.raises(AssertionError):
        output_of("sh", "-c", check.replace("healthz", "no-such-route"), env={"no_proxy": "*"})
