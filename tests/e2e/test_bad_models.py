"""A bad folder gets FAILED_PRECONDITION and a message that names the cause, and harms no other model."""

import json
import os
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import models
from tests.support.daemon import Daemon, refused

WEIGHTS = "model.safetensors"
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
NORM = "model.norm.weight"


def write(name, content):
    return lambda folder: (folder / name).write_text(content)


def cut(size):
    return lambda folder: os.truncate(
        folder / WEIGHTS, size if size >= 0 else (folder / WEIGHTS).stat().st_size + size
    )


def edit(name="config.json", **changes):
    return lambda folder: models.edit_json(folder / name, **changes)


def retensor(name, value):
    def apply(folder):
        weights = load_file(folder / WEIGHTS) | {name: value}
        save_file(
            {key: tensor.clone() for key, tensor in weights.items() if tensor is not None}, folder / "new"
        )
        (folder / "new").rename(folder / WEIGHTS)

    return apply


def lose_shard(folder):
    (folder / WEIGHTS).rename(folder / "a.safetensors")
    (folder / f"{WEIGHTS}.index.json").write_text(
        json.dumps({"weight_map": {"x": "a.safetensors", "y": "b.safetensors"}})
    )


FAULTS = {
    "truncated": (cut(-1), WEIGHTS, "truncated"),
    "truncated-header": (cut(100), WEIGHTS, "truncated"),
    "empty-weights": (cut(0), WEIGHTS, "truncated"),
    "missing-weights": (lambda folder: (folder / WEIGHTS).unlink(), WEIGHTS, "missing"),
    "missing-shard": (lose_shard, "b.safetensors", "missing"),
    "pickle": (lambda folder: (folder / WEIGHTS).rename(folder / "pytorch_model.bin"), "pickle"),
    "lfs-weights": (write(WEIGHTS, POINTER), WEIGHTS, "Git LFS pointer"),
    "lfs-tokenizer": (write("tokenizer.json", POINTER), "tokenizer.json", "Git LFS pointer"),
    "error-page": (write(WEIGHTS, "<!DOCTYPE html>"), "not a safetensors file"),
    "wrong-shape": (edit(intermediate_size=300), "gate_proj", "[301, 78]", "[300, 78]"),
    "missing-tensor": (retensor(NORM, None), NORM, "missing"),
    "integer-tensor": (retensor(NORM, torch.ones(78, dtype=torch.int8)), NORM, "I8"),
    "extra-layer": (edit(num_hidden_layers=2), "layers.2", "no place"),
    "not-numbers": (retensor(NORM, torch.full([78], torch.nan)), "not numbers"),
    "no-config": (lambda folder: (folder / "config.json").unlink(), "config.json", "missing"),
    "bad-json": (write("config.json", '{"model_type": '), "config.json", "JSON"),
    "wrong-type": (edit(hidden_size="big"), "hidden_size", "big"),
    "absurd-size": (edit(num_hidden_layers=10**12), "num_hidden_layers"),
    "architecture": (
        edit(model_type="falcon", architectures=["FalconForCausalLM"]),
        "FalconForCausalLM",
        "not supported",
    ),
    "head": (edit(architectures=["LlamaForTokenClassification"]), "LlamaForTokenClassification"),
    "rope": (edit(rope_parameters={"rope_type": "longrope"}), "longrope"),
    "partial-rope": (edit(partial_rotary_factor=0.5), "partial_rotary_factor"),
    "activation": (edit(hidden_act="mish"), "hidden_act", "mish"),
    "quantized": (edit(quantization_config={"quant_method": "gptq"}), "quantization_config"),
    "beams": (edit("generation_config.json", num_beams=4), "generation_config.json", "num_beams"),
    "tokenizer-step": (
        edit("tokenizer.json", normalizer={"type": "Nmt"}),
        "tokenizer.json",
        "Nmt",
    ),
    "misspelt-option": (write("ballast.yaml", "ofload: 0.5"), "ballast.yaml", "did you mean 'offload'"),
    "bad-option": (write("ballast.yaml", "offload: 2"), "ballast.yaml", "offload", "0 to 1"),
    "option-past-model": (write("ballast.yaml", "max_context: 701"), "max_context", "700"),
    "no-such-weight": (write("ballast.yaml", "resident: [nothing]"), "matches no weight"),
}


@pytest.fixture(scope="module")
def daemon(zoo, tmp_path_factory):
    root = tmp_path_factory.mktemp("faulty")
    with Daemon("--models", zoo, "--models", root, state=tmp_path_factory.mktemp("state")) as running:
        running.root = root
        yield running


@pytest.mark.parametrize("fault", FAULTS)
def test_it_is_refused_with_the_cause_and_served_once_mended(daemon, zoo, fault):
    damage, *fragments = FAULTS[fault]
    folder = shutil.copytree(zoo / "llama", daemon.root / fault)
    damage(folder)
    with refused("FAILED_PRECONDITION", *fragments):
        daemon.generate(fault, "text", max_tokens=1)
    expected = daemon.logits("llama", "text")

    shutil.rmtree(folder)
    shutil.copytree(zoo / "llama", folder)
    assert np.array_equal(daemon.logits(fault, "text"), expected)


def test_a_failed_model_says_so_in_every_listing(daemon):
    (daemon.root / "empty").mkdir()
    assert not daemon.triton.is_model_ready("empty")
    assert daemon.state_of("empty") == "FAILED"
    (entry,) = [model for model in daemon.triton.get_model_repository_index().models if model.name == "empty"]
    assert (entry.state, "config.json" in entry.reason) == ("UNAVAILABLE", True)


def test_cutting_the_weights_under_a_running_request_fails_only_that_request(daemon, zoo):
    folder = shutil.copytree(zoo / "endless", daemon.root / "cut-live")
    running, other = daemon.hold("cut-live"), daemon.hold()
    cut(5000)(folder)
    with refused("FAILED_PRECONDITION", WEIGHTS, "changed"):
        list(running)
    assert len([next(other) for _ in range(500)]) == 500
    other.cancel()


def test_copying_new_weights_over_a_live_model_serves_the_new_ones(daemon, zoo, tmp_path):
    folder = shutil.copytree(zoo / "llama", daemon.root / "overwritten")
    daemon.logits("overwritten", [3, 4])
    new = models.llama(seed=1)
    shutil.copyfile(models.save(tmp_path, new) / WEIGHTS, folder / WEIGHTS)
    models.assert_close(daemon.logits("overwritten", [3, 4]), models.logits_of(new, [3, 4])[-1])
