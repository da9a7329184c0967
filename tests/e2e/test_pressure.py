"""Pressure from other processes, trimming, the budget while it runs, GC and the report."""

import json
import subprocess

import numpy as np
import pytest

from tests.support import models
from tests.support.daemon import MIB, eventually, ids_of, refused
from tests.support.machine import Machine
from tests.support.programs import BIN

PROMPT = models.random_ids(70)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with models.synthesized(
        tmp_path_factory.mktemp("pressure"), {"m": {"num_hidden_layers": 15}}, more_than=470 * MIB
    ) as root:
        yield root


def limit_of(daemon):
    return daemon.metric("ballast_memory_limit_bytes", device="cpu")


def gc_runs(daemon, reason):
    return daemon.metric("ballast_gc_runs_total", device="cpu", reason=reason)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.process_size
def test_as_a_cgroup_fills_it_sheds_keeps_serving_and_grows_back(start, folder, tmp_path, version):
    machine = Machine(tmp_path / "machine", version, 1000 * MIB)
    flags = ["--pressure-threshold", 0.8, "--activation-cache", 0]
    daemon = start("--models", folder, "--system-root", machine.root, *flags)
    expected = daemon.logits("m", PROMPT)
    list(
        daemon.api.Generate(
            model="m", tokens={"ids": PROMPT}, max_tokens=1, conversation={"id": "c", "start": True}
        )
    )
    assert daemon.status("VmRSS") > 450 * MIB

    machine.fill(daemon.status("RssAnon") + 480 * MIB)
    daemon.await_log("memory pressure has begun")
    eventually(lambda: daemon.status("VmRSS") <= 320 * MIB)
    assert limit_of(daemon) == pytest.approx(320 * MIB, abs=8 * MIB)
    assert np.array_equal(daemon.logits("m", PROMPT), expected)
    assert daemon.status("VmRSS") <= 328 * MIB
    assert (daemon.api.GetMemory().host.under_pressure, gc_runs(daemon, "pressure") > 0) == (True, True)

    machine.fill(1000 * MIB)
    eventually(lambda: daemon.metric("ballast_memory_used_bytes", device="disk", purpose="state") > 0)
    assert daemon.metric("ballast_memory_pressure_ratio") == 1
    assert np.array_equal(daemon.logits("m", PROMPT), expected)
    assert (
        next(
            daemon.api.Generate(model="m", tokens={"ids": [3]}, max_tokens=1, conversation={"id": "c"})
        ).cached_tokens
        == 70
    )
    assert daemon.status("VmRSS") <= min(170 * MIB, limit_of(daemon))

    machine.fill(daemon.status("RssAnon"))
    daemon.await_log("memory pressure has ended")
    eventually(lambda: limit_of(daemon) == daemon.budget)
    daemon.logits("m", PROMPT)
    assert daemon.status("VmRSS") > 450 * MIB


def test_its_own_use_at_the_budget_and_the_page_cache_are_no_pressure(start, folder, tmp_path):
    machine = Machine(tmp_path / "machine", 2, 512 * MIB)
    daemon = start("--models", folder, "--system-root", machine.root, memory="100%")
    daemon.logits("m", PROMPT)
    own, resident = daemon.status("RssAnon"), daemon.used("weights")
    machine.write("sys/fs/cgroup/pod/memory.stat", f"active_file {512 * MIB - own}\n")
    machine.write("sys/fs/cgroup/pod/memory.current", 512 * MIB)
    # The host's figures are read before the cgroup's, so a change in them shows that these have been read.
    machine.write("proc/meminfo", f"MemTotal: {16 << 20} kB\nMemAvailable: {13 << 20} kB\n")
    eventually(lambda: daemon.api.GetMemory().host.free_bytes == 13 << 30)
    assert daemon.status("VmRSS") > 0.9 * 512 * MIB
    assert (limit_of(daemon), daemon.used("weights"), gc_runs(daemon, "pressure")) == (512 * MIB, resident, 0)


def test_a_full_host_is_pressure_too_and_the_report_describes_the_machine(start, folder, tmp_path):
    machine = Machine(tmp_path / "machine", 2, "max")
    machine.write("proc/driver/nvidia/gpus/0000:01:00.0/information", "Model: \t\t Example GPU\nIRQ: 1\n")
    daemon = start("--models", folder, "--system-root", machine.root, "--preload", "m")
    machine.write("proc/meminfo", f"MemTotal: {16 << 20} kB\nMemAvailable: {1 << 20} kB\n")
    eventually(lambda: daemon.used("weights") == 0)
    host = daemon.api.GetMemory().host
    assert (host.total_bytes, host.free_bytes, host.under_pressure, host.gpus) == (
        16 << 30,
        1 << 30,
        True,
        ["Example GPU"],
    )
    assert "Example GPU" in daemon.cli("memory").stdout


@pytest.mark.process_size
def test_trim_keeps_what_is_warm_and_an_aggressive_one_only_what_is_pinned(start, folder, zoo):
    daemon = start("--models", folder, "--models", zoo)
    daemon.load("bert", pinned=True)
    pinned = daemon.used("weights")
    daemon.logits("m", PROMPT)
    held = daemon.used("cache"), daemon.used("weights")
    assert daemon.cli("trim").stdout.startswith("released")
    assert (daemon.used("cache"), daemon.used("weights")) == held
    assert json.loads(daemon.cli("trim", "--aggressive", "--json").stdout)["released_bytes"] > 250 * MIB
    assert (daemon.used("cache"), daemon.used("weights"), gc_runs(daemon, "manual")) == (0, pinned, 2)


@pytest.mark.process_size
def test_the_budget_changes_while_it_runs(start, folder, zoo):
    daemon = start("--models", folder, "--models", zoo, "--activation-cache", 0, memory="4GiB")
    expected = daemon.logits("m", PROMPT)
    with daemon.reading(daemon.hold()):
        assert "300.0 MiB" in daemon.cli("budget", "300MiB").stdout
        assert daemon.status("VmRSS") <= 300 * MIB
    assert np.array_equal(daemon.logits("m", PROMPT), expected)
    assert daemon.status("VmRSS") <= 300 * MIB == daemon.metric("ballast_memory_budget_bytes", device="cpu")
    with refused("RESOURCE_EXHAUSTED", "--max-request-bytes"):
        daemon.generate("llama", "x" * (10 * MIB))
    with refused("RESOURCE_EXHAUSTED", "under the floor", "MiB or more"):
        daemon.api.SetBudget(budget_bytes=48 * MIB)

    daemon.api.SetBudget(budget_bytes=1 << 30)
    daemon.logits("m", PROMPT)
    assert daemon.status("VmRSS") > 450 * MIB
    with refused("INVALID_ARGUMENT", "context"):
        daemon.generate("llama", "x" * (10 * MIB))


def test_gc_fires_at_its_threshold_and_never_at_zero(start, zoo):
    daemon = start("--models", zoo, "--gc-threshold", 0, "--log-level", "debug")

    def freed_by_work():
        before = daemon.metric("ballast_memory_freed_bytes_total")
        assert ids_of(daemon.generate("endless", "x", max_tokens=800, temperature=1.0, ignore_eos=True))
        return daemon.metric("ballast_memory_freed_bytes_total") - before

    assert freed_by_work() > 24 * MIB
    assert daemon.metric("ballast_gc_runs_total") == 0
    daemon.cli("trim")
    assert (
        json.loads(daemon.cli("budget", "--gc-threshold", "4MiB", "--json").stdout)["gc_threshold_bytes"]
        == 4 * MIB
    )
    due = freed_by_work() / (4 * MIB)
    assert due * 0.9 - 1 <= gc_runs(daemon, "threshold") <= due + 1
    for line in (
        r"GC \(threshold\) released",
        r"charged \d+ bytes of activations on cpu",
        r"released \d+ bytes of activations",
    ):
        daemon.await_log(line)
    daemon.cli("budget", "--gc-threshold", "auto")
    assert daemon.api.GetMemory().gc_threshold_bytes == daemon.budget // 3


@pytest.mark.process_size
def test_the_reports_counters_reset_and_prometheuss_do_not(start, zoo):
    daemon = start("--models", zoo)
    for _ in range(2):
        daemon.logits("llama", PROMPT)
    daemon.api.Trim()
    names = [
        "ballast_memory_peak_bytes",
        "ballast_cache_hits_total",
        "ballast_gc_runs_total",
        "ballast_paged_in_bytes_total",
    ]
    before = [daemon.metric(name) for name in names]

    report = json.loads(daemon.cli("memory", "--reset", "--json").stdout)
    accounts = {entry["purpose"]: entry["account"] for entry in report["devices"][0]["purposes"]}
    assert set(accounts["activations"].values()) == {0}
    assert (
        accounts["weights"]["peak_bytes"]
        == accounts["weights"]["allocated_bytes"]
        == daemon.used("weights")
        > 0
    )
    assert [cache["hits"] for cache in report["caches"]] + [gc["runs"] for gc in report["gc"]] + [
        report["models"][0]["paged_in_bytes"]
    ] == [0] * 7
    assert [(kind["type"], kind["total"]) for kind in report["device_types"]] == [
        (device["device"], device["total"]) for device in report["devices"]
    ]
    assert [daemon.metric(name) for name in names] == before
    assert all(before)


def test_the_report_streams_and_keeps_a_history(start, zoo):
    daemon = start("--models", zoo)
    command = [
        BIN / "ballast",
        "memory",
        "--watch",
        "--interval",
        "50ms",
        "--json",
        "--server",
        daemon.address,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watcher:
        assert json.loads(watcher.stdout.readline())["models"] == []
        daemon.logits("llama", PROMPT)
        assert any(json.loads(line)["models"] for line in watcher.stdout)

        eventually(lambda: len(daemon.api.GetMemory(history=True).history) >= 2)
        older, newer = daemon.api.GetMemory(history=True).history[-2:]
        assert older.time_seconds < newer.time_seconds
        assert 0 < newer.process_resident_bytes <= newer.used_bytes <= newer.limit_bytes
        assert "SECONDS AGO" in daemon.cli("memory", "--history").stdout
        daemon.close()
        assert "stopping" in watcher.communicate()[1]
