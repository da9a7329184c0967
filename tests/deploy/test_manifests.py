"""What compose, kustomize and CMake make of the deployed files."""

import json
import re
from pathlib import Path

import pytest
import yaml

from tests.deploy.tools import DEPLOY, output_of
from tests.support.programs import BIN, ROOT, run


@pytest.mark.parametrize(
    "files", [["compose.yaml"], ["compose.yaml", "compose.gpu.yaml"]], ids=["cpu", "gpu"]
)
def test_compose_accepts_the_stack(files):
    services = json.loads(
        output_of(
            "docker-compose", *(f"--file={name}" for name in files), "config", "--format=json", cwd=DEPLOY
        )
    )["services"]
    daemon = services["ballastd"]
    kind = "cuda" if len(files) == 2 else "cpu"
    assert daemon["image"] == services["setup"]["image"] == f"ballast:{kind}"
    assert f"FROM runtime AS {services['setup']['build']['target']}\n" in (DEPLOY / "Dockerfile").read_text()
    assert ("nvidia" in json.dumps(daemon)) == (kind == "cuda")
    assert int(daemon["mem_limit"]) >= 512 << 20
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {
        "127.0.0.1"
    }
    for name, service in services.items():
        assert all(
            Path(volume["source"]).exists() for volume in service["volumes"] if volume["type"] == "bind"
        )
        assert any(volume["source"] == "admin-key" for volume in service["volumes"]) == (
            name in ["setup", "ballastd"]
        )

    flags = run("ballastd", "--help").stdout + run("ballast", "--help").stdout
    for variable in [
        *daemon["environment"],
        *re.findall(r"BALLAST_\w+", (DEPLOY / "Dockerfile").read_text()),
    ]:
        assert f"--{variable.removeprefix('BALLAST_').lower().replace('_', '-')} " in flags


def test_the_set_up_makes_keys_once_and_they_work(start, tmp_path):
    for kind in ["api", "admin", "grafana"]:
        (tmp_path / kind).mkdir()

    def keys():
        # A model that cannot be fetched does not stop it.
        settings = {
            "KEYS": str(tmp_path),
            "MODELS": "no/such",
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_CACHE": str(tmp_path),
            "PATH": f"{BIN}:/usr/bin:/bin",
        }
        output_of("sh", DEPLOY / "setup.sh", env=settings)
        return [(tmp_path / kind / "key").read_text() for kind in ["api", "admin", "grafana"]]

    first = keys()
    assert keys() == first
    assert [len(key) for key in set(first)] == [64] * 3
    daemon = start(
        "--api-key-file", tmp_path / "api/key", "--admin-key-file", tmp_path / "admin/key", key=first[0]
    )
    assert daemon.cli("trim", "--key-file", tmp_path / "admin/key").returncode == 0


def test_kustomize_builds_pods_with_probes_limits_and_the_routing():
    objects = list(yaml.safe_load_all(output_of("kustomize", "build", DEPLOY)))
    workloads = {
        each["metadata"]["name"]: each["spec"]
        for each in objects
        if each["kind"] in ["StatefulSet", "Deployment"]
    }
    assert set(workloads) == {"ballastd", "router"}
    for workload in workloads.values():
        for container in workload["template"]["spec"]["containers"]:
            assert {"readinessProbe", "livenessProbe"} <= set(container)
            assert container["resources"]["limits"]["memory"]
    (router,) = [each["data"] for each in objects if "haproxy.cfg" in each.get("data", {})]
    assert router["haproxy.cfg"] == (DEPLOY / "haproxy/haproxy.cfg").read_text()
    assert router["daemons.cfg"].count(":8001 id ") >= workloads["ballastd"]["replicas"]


def test_the_example_builds_against_the_installed_library_and_generates(shared, tmp_path):
    cache = dict(re.findall(r"^(\w+):\w+=(.*)$", (ROOT / "build/CMakeCache.txt").read_text(), re.MULTILINE))
    cmake = cache["CMAKE_COMMAND"]
    output_of(cmake, "--install", ROOT / "build", "--component", "client", "--prefix", tmp_path / "first")
    (tmp_path / "first").rename(tmp_path / "moved")
    settings = [f"-D{name}={cache[name]}" for name in ["CMAKE_CXX_COMPILER", "CMAKE_MAKE_PROGRAM"]]
    settings.append(f"-DCMAKE_PREFIX_PATH={tmp_path / 'moved'};{cache['CMAKE_PREFIX_PATH']}")
    output_of(cmake, "-S", ROOT / "examples/client", "-B", tmp_path / "build", "-GNinja", *settings)
    output_of(cmake, "--build", tmp_path / "build")
    expected = shared.cli("generate", "llama", "Hello", "--max-tokens", 20).stdout
    assert (
        output_of(tmp_path / "build/generate", shared.address, "llama", "Hello").strip() == expected.strip()
    )
