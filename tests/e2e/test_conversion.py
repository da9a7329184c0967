"""Derived files: when they are written, and what happens when that goes wrong."""

import shutil

import numpy as np
import pytest
import torch

from tests.e2e.test_estimate import estimate
from tests.support import models
from tests.support.daemon import MIB, eventually, refused

PROMPT = models.random_ids(40)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    with models.synthesized(
        tmp_path_factory.mktemp("large"), {"model": {"num_hidden_layers": 12}}, 380 * MIB
    ) as root:
        yield root / "model"


def derived(state):
    return sorted((state / "derived").glob("*"))


def test_it_is_written_once_and_again_when_the_source_or_the_file_changes(start, tmp_path):
    folder, state = models.save(tmp_path / "model", models.llama()), tmp_path / "state"
    with start(state=state) as daemon:
        daemon.load("model", folder, quantize="int8")
        before = daemon.logits("model", PROMPT)
    (file,) = derived(state)
    content = file.read_bytes()
    with start(state=state) as daemon:
        daemon.load("twin", folder, quantize="INT8")
        assert np.array_equal(daemon.logits("model", PROMPT), before)
        assert "converting" not in daemon.log
        assert daemon.metric("ballast_memory_used_bytes", device="disk") == len(content)

    file.write_bytes(content[:5000] + bytes([content[5000] ^ 1]) + content[5001:])
    daemon = start("--activation-cache", 0, state=state)
    assert np.array_equal(daemon.logits("model", PROMPT), before)
    assert "is damaged" in daemon.log
    file.unlink()
    assert np.array_equal(daemon.logits("model", PROMPT), before)
    assert file.read_bytes() == content

    models.save(folder, models.llama(seed=1))
    expected = models.logits_of(models.reference(folder), PROMPT)[-1]
    models.assert_close(daemon.logits("model", PROMPT), expected, torch.bfloat16)
    assert len(derived(state)) == 1
    assert not file.exists()


def test_each_format_has_its_own_cached_answers(shared, tmp_path):
    folder, answers = models.save(tmp_path, models.llama()), set()
    for options in [{}, {"quantize": "int8"}, {"quantize": "int4"}, {"dtype": "f16", "state_dtype": "f32"}]:
        shared.load("formats", folder, **options)
        answers.add(shared.logits("formats", PROMPT).tobytes())
    assert len(answers) == 4


def test_the_quota_removes_the_least_used_and_refuses_what_never_fits(start, tmp_path):
    state = tmp_path / "state"
    daemon = start("--disk", "1MiB", state=state)
    for seed in range(5):
        daemon.load(
            f"model-{seed}", models.save(tmp_path / str(seed), models.llama(seed=seed)), quantize="int8"
        )
        assert sum(file.stat().st_size for file in derived(state)) <= MIB
    assert len(derived(state)) == 2
    assert len(daemon.logits("model-0", PROMPT)) == models.VOCABULARY
    with refused("RESOURCE_EXHAUSTED", "converting", "--disk"):
        daemon.load("wide", models.save(tmp_path / "wide", models.llama(), torch.float16), dtype="f32")


def test_a_full_disk_or_a_kill_leaves_nothing_in_use(start, tmp_path, large):
    state = tmp_path / "state"
    daemon = start(state=state)
    daemon.load("model", large)
    with daemon.full_disk(past=3 * MIB), refused("FAILED_PRECONDITION", "cannot write"):
        daemon.load("model", large, quantize="int4")
    assert derived(state) == []
    assert daemon.metric("ballast_memory_used_bytes", device="disk") == 0
    assert daemon.api.ShowModel(model="model").details.dtype == "bf16"

    load = daemon.api.future(
        "LoadModel", model="new", path=str(large), options=[{"key": "quantize", "value": "int4"}]
    )
    eventually(lambda: any(0 < model.converted < 1 for model in daemon.api.ListModels().models))
    daemon.kill()
    assert load.exception()
    assert [file.suffix for file in derived(state)] == [".new"]
    assert [model.name for model in start(state=state).api.ListModels().models] == ["model"]
    assert derived(state) == []


@pytest.mark.parametrize("quantize", ["int8", "int4"])
@pytest.mark.process_size
def test_it_converts_and_runs_in_the_estimated_budgets(start, tmp_path, large, quantize):
    figures, answers = estimate(large, "--quantize", quantize, "--seq-len", 300), []
    assert {row["format"]: row["weight_bytes"] for row in figures["formats"]}[quantize] == figures[
        "weight_bytes"
    ]
    for budget in (figures["min_budget_bytes"], 2 * figures["resident_budget_bytes"]):
        with start(memory=budget, state=tmp_path / "state") as daemon:
            assert daemon.cli("load", "model", large, "--quantize", quantize).returncode == 0
            answers.append(daemon.logits("model", models.random_ids(300)))
            peak = daemon.status("VmHWM")
        shutil.rmtree(tmp_path / "state")
    assert np.array_equal(*answers)
    assert 0.85 * figures["resident_budget_bytes"] <= peak <= figures["resident_budget_bytes"]


def test_bad_options_and_values_are_named(shared, tmp_path):
    model = models.llama()
    with torch.no_grad():
        model.model.layers[1].mlp.up_proj.weight[3, 3] = 1e6
    folder = models.save(tmp_path, model)
    with refused("INVALID_ARGUMENT", "quantize", "'q4_0' is not int8, int4 or none"):
        shared.load("bad", folder, quantize="q4_0")
    for option in ({"quantize": "int4"}, {"dtype": "f16"}):
        with refused("FAILED_PRECONDITION", "layers.1.mlp.up_proj", "cannot hold"):
            shared.load("bad", folder, **option)
    with refused("INVALID_ARGUMENT", "'base'", "adapter_config.json"):
        shared.load("bad", folder, base="llama")
