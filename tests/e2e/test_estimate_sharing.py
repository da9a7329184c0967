"""`ballast estimate` of several models that share a budget, against a daemon that has it."""

import json

import pytest

from tests.support import models
from tests.support.daemon import MIB, refused
from tests.support.programs import run

NAMES = ["first", "second"]
REQUEST = ["--seq-len", 8, "--threads", 1]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    shapes = {"first": {}, "second": {"num_hidden_layers": 3}}
    with models.synthesized(tmp_path_factory.mktemp("sharing"), shapes, more_than=160 * MIB) as folder:
        yield folder


def estimate(root, *flags):
    result = run("ballast", "estimate", *(root / name for name in NAMES), *REQUEST, *flags)
    assert result.returncode == 0, result.stderr
    return result.stdout


def budgets(root):
    figures = json.loads(estimate(root, "--json"))
    return figures["min_budget_bytes"], figures["resident_budget_bytes"]


def paged_by_a_round(daemon):
    before = daemon.metric("ballast_paged_in_bytes_total")
    for name in NAMES:
        daemon.generate(name, [5, 6], max_tokens=2, ignore_eos=True)
    return daemon.metric("ballast_paged_in_bytes_total") - before


def test_the_verdict_comes_first(root, zoo):
    least, resident = budgets(root)
    for memory, verdict in [(least - 1, "do not all run"), (least, "take turns"), (resident, "fit together")]:
        assert verdict in estimate(root, "--memory", memory).splitlines()[0]
    assert "It fits" in run("ballast", "estimate", zoo / "llama").stdout.splitlines()[0]
    assert run("ballast", "estimate", zoo / "bert", zoo / "endless", "--seq-len", 5000).returncode == 0
    assert (
        "one model at a time"
        in run("ballast", "estimate", zoo / "bert", zoo / "llama", "--vram", "8GiB").stderr
    )


@pytest.mark.process_size
def test_both_budgets_hold(root, start):
    least, resident = budgets(root)
    for memory, streams in [(least, True), (resident * 2 // 3, True), (resident, False)]:
        daemon = start("--models", root, "--threads", 1, "--activation-cache", 0, memory=memory)
        paged_by_a_round(daemon)
        assert (paged_by_a_round(daemon) > 0) == streams, memory


@pytest.mark.process_size
def test_a_pinned_model_keeps_its_memory_while_another_runs(root, start):
    (options := root / "first/ballast.yaml").write_text("pinned: true")
    try:
        least, _ = budgets(root)
        assert paged_by_a_round(start("--models", root, "--threads", 1, memory=least)) > 0
        with refused("RESOURCE_EXHAUSTED"):
            paged_by_a_round(start("--models", root, "--threads", 1, memory=least * 3 // 5))
    finally:
        options.unlink()
