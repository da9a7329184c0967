"""Adapters as models: finding their base, sharing it, and failing alone."""

import concurrent.futures
import os
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import adapters, models
from tests.support.daemon import MIB, ids_of, refused
from tests.support.hub import Hub
from tests.support.programs import run

PROMPT = models.random_ids(12)
WEIGHTS = "adapter_model.safetensors"


@pytest.fixture
def adapter(zoo, tmp_path):
    return adapters.save(tmp_path / "adapter", zoo / "llama")


@pytest.mark.process_size
def test_200_adapters_share_a_base_within_the_budget(start, tmp_path):
    root = tmp_path / "models"
    base = models.save(root / "base", models.llama())
    first = adapters.save(root / "0", base, r=96, lora_alpha=96)
    tensors = load_file(first / WEIGHTS)
    for number in range(1, 200):
        shutil.copytree(first, root / str(number))
        changed = {name: value.roll(number) for name, value in tensors.items()}
        save_file(changed, root / str(number) / WEIGHTS)
    daemon = start("--models", root, memory="136MiB")
    assert 200 * (first / WEIGHTS).stat().st_size > daemon.budget
    with concurrent.futures.ThreadPoolExecutor(24) as pool:
        answers = list(pool.map(lambda number: daemon.logits(str(number), PROMPT), range(200)))
    assert len({answer.argsort().tobytes() for answer in answers}) == 200
    for number in (0, 77, 199):
        expected = models.logits_of(adapters.reference(root / str(number), base), PROMPT)[-1]
        models.assert_close(answers[number], expected)
    assert daemon.log.count("opened 'base'") == 1
    assert daemon.metric("ballast_paged_in_bytes_total", model="0") >= MIB
    shutil.rmtree(root)


def test_different_adapters_share_steps(start, zoo, tmp_path):
    daemon, names = start("--models", zoo), ["a", "b", "c"]
    for seed, name in enumerate(names):
        daemon.load(name, adapters.save(tmp_path / name, zoo / "llama", seed=seed))
    with daemon.paused():
        calls = [
            daemon.api.Generate(model=name, tokens={"ids": PROMPT}, max_tokens=400, ignore_eos=True)
            for name in [*names, "llama"]
        ]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda call: [token for piece in call for token in piece.ids], calls))
    assert daemon.metric("ballast_steps_total") < 2 * 400
    references = [adapters.reference(tmp_path / name, zoo / "llama") for name in names]
    for reference, new in zip([*references, models.reference(zoo / "llama")], answers, strict=True):
        models.assert_greedy(reference, PROMPT, new, 400)


@pytest.mark.parametrize("recorded", ["llama", "/another/machine/llama/"])
def test_the_base_is_found_by_what_peft_recorded(shared, serve, adapter, recorded):
    models.edit_json(adapter / "adapter_config.json", base_model_name_or_path=recorded)
    assert shared.api.ShowModel(model=serve(adapter)).details.base == "llama"


def test_it_follows_its_base_and_its_own_files(start, zoo, tmp_path, adapter):
    daemon = start()
    with refused("FAILED_PRECONDITION", "is not served", "'base'"):
        daemon.load("adapted", adapter)
    for seed in (0, 1):
        base = models.save(tmp_path / f"base-{seed}", models.llama(seed=seed))
        daemon.load("chosen", base)
        if seed == 0:
            daemon.load("adapted", adapter, base="chosen")
        expected = models.logits_of(adapters.reference(adapter, base), PROMPT)[-1]
        models.assert_close(daemon.logits("adapted", PROMPT), expected)
    adapters.save(adapter, zoo / "llama", seed=5)
    expected = models.logits_of(adapters.reference(adapter, base), PROMPT)[-1]
    models.assert_close(daemon.logits("adapted", PROMPT), expected)
    daemon.api.UnloadModel(model="chosen")
    with refused("FAILED_PRECONDITION", "the base of adapter 'adapted'", "unloaded"):
        daemon.logits("adapted", PROMPT)


def test_an_adapter_cut_short_fails_only_its_own_request(start, zoo, adapter):
    daemon = start("--models", zoo)
    daemon.load("adapted", adapter, base="endless")
    with daemon.reading(daemon.hold()):
        call = daemon.hold("adapted")
        os.truncate(adapter / WEIGHTS, 1000)
        with refused("FAILED_PRECONDITION", WEIGHTS):
            list(call)


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"bias": "all"}, "bias"),
        ({"target_modules": ["embed_tokens"]}, "embed_tokens"),
        ({"target_modules": ["lm_head"]}, "lm_head"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(shared, zoo, tmp_path, config, named):
    with refused("FAILED_PRECONDITION", named):
        shared.load("refused", adapters.save(tmp_path, zoo / "llama", **config))


def test_one_that_does_not_suit_its_base_replaces_nothing(shared, serve, tmp_path, adapter):
    name = serve(adapter)
    before = shared.logits(name, PROMPT)
    other = adapters.save(tmp_path / "other", models.save(tmp_path / "wider", models.llama(hidden_size=81)))
    for base, cause in [
        ("llama", "takes 301 to 81"),
        ("bert", "no linear module"),
        (name, "another adapter"),
    ]:
        with refused("FAILED_PRECONDITION", cause):
            shared.load(name, other, base=base)
    with refused("INVALID_ARGUMENT", "'quantize'", "its base"):
        shared.load(name, adapter, quantize="int8")
    torch.save({}, other / "adapter_model.bin")
    (other / WEIGHTS).unlink()
    with refused("FAILED_PRECONDITION", "pickle"):
        shared.load(name, other)
    assert np.array_equal(shared.logits(name, PROMPT), before)


def test_one_is_pulled_and_served(start, zoo, tmp_path, adapter):
    hub = Hub(adapter)
    pulled = run(
        "ballast", "pull", "org/name", env={"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "hub")}
    )
    hub.shutdown()
    assert pulled.returncode == 0, pulled.stderr
    new = ids_of(
        start("--models", zoo, "--models", tmp_path / "hub").generate("org/name", PROMPT, max_tokens=3)
    )
    models.assert_greedy(adapters.reference(adapter, zoo / "llama"), PROMPT, new, 3)
