"""Which name serves which files."""

import concurrent.futures
import json
import shutil

import numpy as np
import pytest

from tests.support import models
from tests.support.daemon import eventually, refused
from tests.support.programs import run

PROMPT = [3, 4, 5]


def test_new_folders_hub_caches_and_version_folders_are_found(start, zoo, tmp_path):
    root = tmp_path / "root"
    root.mkdir()
    daemon = start("--models", root)
    shutil.copytree(zoo / "llama", root / "plain")
    shutil.copytree(zoo / "bert", root / "versioned/9")
    shutil.copytree(zoo / "llama", root / "versioned/10")
    shutil.copytree(zoo / "llama", root / "models--org--name/snapshots/current")
    shutil.copytree(zoo / "bert", root / "models--org--name/snapshots/other")
    (root / "models--org--name/refs").mkdir()
    (root / "models--org--name/refs/main").write_text("current")

    index = daemon.triton.get_model_repository_index().models
    assert [(model.name, model.version, model.state) for model in index] == [
        ("org/name", "1", "READY"),
        ("plain", "1", "READY"),
        ("versioned", "10", "READY"),
    ]
    for name in ("org/name", "versioned"):
        assert np.array_equal(daemon.logits(name, PROMPT), daemon.logits("plain", PROMPT))


def test_evict_leaves_a_model_served_and_unload_does_not(start, zoo):
    daemon = start("--models", zoo)
    expected = daemon.logits("llama", PROMPT)
    daemon.api.EvictModel(model="llama")
    assert (daemon.used("weights"), daemon.state_of("llama")) == (0, "AVAILABLE")
    assert np.array_equal(daemon.logits("llama", PROMPT), expected)

    daemon.triton.unload_model("llama")
    assert (daemon.used("weights"), daemon.state_of("llama"), daemon.triton.is_model_ready("llama")) == (
        0,
        "UNLOADED",
        False,
    )
    with refused("FAILED_PRECONDITION", "unloaded"):
        daemon.logits("llama", PROMPT)
    daemon.triton.load_model("llama")
    assert np.array_equal(daemon.logits("llama", PROMPT), expected)
    for call in (daemon.api.LoadModel, daemon.api.UnloadModel, daemon.api.EvictModel):
        with refused("NOT_FOUND", "absent"):
            call(model="absent")


def test_unload_waits_for_running_requests(start, zoo):
    daemon = start("--models", zoo)
    running = daemon.hold()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        unloading = pool.submit(daemon.triton.unload_model, "endless")
        eventually(lambda: daemon.state_of("endless") == "UNLOADED")
        made = daemon.metric("ballast_generated_tokens_total")
        while next(running).generated_tokens < made + 20:
            assert not unloading.done()
        running.cancel()
        unloading.result()
    assert daemon.used("weights") == daemon.used("state") == 0


def test_load_swaps_a_live_name_and_keeps_the_old_model_if_the_new_is_bad(shared, serve, zoo, tmp_path):
    name = serve(zoo / "endless")
    old, running = shared.logits(name, PROMPT), shared.hold(name)
    with refused("FAILED_PRECONDITION", "config.json"):
        shared.load(name, tmp_path)
    with refused("INVALID_ARGUMENT", "did you mean 'pinned'"):
        shared.load(name, pined=True)
    assert np.array_equal(shared.logits(name, PROMPT), old)

    new = models.llama(seed=1)
    shared.load(name, models.save(tmp_path / "new", new))
    models.assert_close(shared.logits(name, PROMPT), models.logits_of(new, PROMPT)[-1])
    assert len([next(running) for _ in range(200)]) == 200
    running.cancel()


def test_options_of_a_load_call_beat_those_of_ballast_yaml(shared, serve, zoo, tmp_path):
    folder = shutil.copytree(zoo / "llama", tmp_path / "m")
    (folder / "ballast.yaml").write_text("max-context: 50\nstate_dtype: bfloat16\nidle_timeout: 5m\n")
    name = serve(folder, max_context=20)
    details = shared.api.ShowModel(model=name).details
    assert (details.max_context, details.state_dtype, details.idle_timeout_seconds) == (20, "bf16", 300)
    assert details.parameters == models.llama().num_parameters()
    with refused("INVALID_ARGUMENT", "21", "20"):
        shared.logits(name, [3] * 21)


def test_loads_and_unloads_survive_kill_9(start, zoo, tmp_path):
    first = start("--models", zoo, state=tmp_path / "state")
    first.load("mine", zoo / "llama", max_context=33)
    first.triton.unload_model("bert")
    first.process.kill()
    first.process.wait()
    second = start("--models", zoo, state=tmp_path / "state")
    assert (second.api.ShowModel(model="mine").details.max_context, second.state_of("bert")) == (
        33,
        "UNLOADED",
    )


def test_a_registry_of_format_1_opens(start, zoo, tmp_path):
    entry = {"path": str(zoo / "llama"), "options": {"max_context": ["33"]}, "unloaded": False}
    (tmp_path / "registry.json").write_text(json.dumps({"format_version": 1, "models": {"mine": entry}}))
    assert start(state=tmp_path).api.ShowModel(model="mine").details.max_context == 33


@pytest.mark.parametrize(
    ("content", "cause"), [('{"format_version": 99}', "later release"), ('{"format_ver', "mend that file")]
)
def test_a_registry_that_cannot_be_read_stops_the_start_and_is_left_alone(tmp_path, content, cause):
    (tmp_path / "registry.json").write_text(content)
    result = run("ballastd", "--state-dir", tmp_path, "--listen", "127.0.0.1:0")
    assert (result.returncode, cause in result.stderr) == (1, True)
    assert (tmp_path / "registry.json").read_text() == content
