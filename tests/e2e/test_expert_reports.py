"""What the metrics, the report, `ballast memory` and `ballast top` say of a mixture's experts."""

import json
import re

import pytest
import torch

from tests.support import models
from tests.support.simulated_gpus import GpuDaemon

LAYERS, EXPERTS, CHOSEN, WIDTH = 3, 8, 2, 45
EXPERT_BYTES = 3 * 78 * WIDTH * 4
PROMPT = [11, 402, 77]


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    model = models.llama(
        "qwen3_moe", num_experts=EXPERTS, num_experts_per_tok=CHOSEN, moe_intermediate_size=WIDTH
    )
    return models.save(tmp_path_factory.mktemp("mixture"), model)


@pytest.fixture(scope="module")
def routed(mixture):
    """The experts of each layer that transformers sends the prompt through."""
    with torch.no_grad():
        scores = models.reference(mixture)(torch.tensor([PROMPT]), output_router_logits=True).router_logits
    chosen = [sorted(set(layer.topk(CHOSEN).indices.flatten().tolist())) for layer in scores]
    assert len(chosen) == LAYERS
    return chosen


def counts(daemon, model):
    return [daemon.metric(f"ballast_expert_{kind}_total", model=model) for kind in ("hits", "misses")]


def test_the_experts_that_transformers_chooses_are_missed_once_and_then_hit(start, zoo, mixture, routed):
    daemon = start("--models", zoo, "--activation-cache", 0)
    daemon.load("mixture", mixture)
    daemon.logits("llama", PROMPT)
    used = sum(map(len, routed))
    daemon.logits("mixture", PROMPT)
    assert counts(daemon, "mixture") == [0, used]
    paged_in = daemon.metric("ballast_paged_in_bytes_total", model="mixture")
    for _ in range(3):
        daemon.logits("mixture", PROMPT)
    assert counts(daemon, "mixture") == [3 * used, used]
    assert daemon.metric("ballast_paged_in_bytes_total", model="mixture") == paged_in > used * EXPERT_BYTES
    assert not re.search(r'ballast_expert_\w+\{model="llama"', daemon.get("/metrics")[1])

    (row,) = [row for row in daemon.api.GetMemory().models if row.model == "mixture"]
    assert (row.expert_hits, row.expert_misses, row.expert_paged_in_bytes) == (
        3 * used,
        used,
        used * EXPERT_BYTES,
    )
    assert (row.experts, row.resident_experts) == (LAYERS * EXPERTS, used)
    (listed,) = [model for model in daemon.api.ListModels(layers=True).models if model.name == "mixture"]
    assert [list(layer.ram_experts) for layer in listed.layers] == [*routed, []]
    assert (listed.layers[0].experts, listed.layers[0].bytes_per_expert) == (EXPERTS, EXPERT_BYTES)

    shown = daemon.cli("memory", "--experts").stdout
    assert re.search(rf"^mixture +cpu +{used} of 24 +{3 * used} +{used} +75% ", shown, re.MULTILINE)
    assert re.findall(r"layer \d +([#.]+)", shown) == [
        "".join("#" if expert in layer else "." for expert in range(EXPERTS)) for layer in routed
    ]
    frame = daemon.cli("top", "--interval", "50ms").stdout
    heights = "".join(" ▁▂▃▄▅▆▇█"[len(layer)] for layer in routed)
    dense, experts = re.search(r"^(mixture .*)\n(.*)", frame, re.MULTILINE).groups()
    assert dense.endswith(" ▒▒▒▒")
    assert experts.split() == ["experts", str(used), "of", "24,", "hits", "75%", heights]
    assert experts.index(heights) == dense.index("▒")
    assert frame.count("experts") == 1

    # The report starts again, while a counter never falls, even when its model closes.
    after = json.loads(daemon.cli("memory", "--reset", "--json").stdout)["models"]
    assert {(row["expert_hits"], row["expert_misses"], row["expert_paged_in_bytes"]) for row in after} == {
        (0, 0, 0)
    }
    daemon.triton.unload_model("mixture")
    assert counts(daemon, "mixture") == [3 * used, used]


def test_experts_that_are_never_kept_are_paged_in_at_every_step(start, mixture):
    daemon = start()
    daemon.load("mixture", mixture, offload=1.0)
    daemon.generate("mixture", [5], max_tokens=10, ignore_eos=True)
    assert counts(daemon, "mixture") == [0, 10 * LAYERS * CHOSEN]
    assert daemon.metric("ballast_paged_in_bytes_total") > 10 * LAYERS * CHOSEN * EXPERT_BYTES
    assert re.search(r"experts 0 of 24, hits 0% +···", daemon.cli("top", "--interval", "50ms").stdout)


def test_on_a_gpu_each_expert_counts_once(tmp_path, mixture, routed):
    used = sum(map(len, routed))
    with GpuDaemon("--activation-cache", 0, state=tmp_path) as daemon:
        daemon.load("mixture", mixture)
        for _ in range(2):
            daemon.logits("mixture", PROMPT)
        assert counts(daemon, "mixture") == [used, used]
        shown = daemon.cli("memory", "--experts").stdout
        frame = daemon.cli("top", "--interval", "50ms").stdout
    maps = re.findall(r"layer \d +([G#.]+)", shown)
    assert [[expert for expert, cell in enumerate(cells) if cell == "G"] for cells in maps] == routed
    assert re.findall(r"^mixture +(\S+) +\d+ of 24", shown, re.MULTILINE) == ["cuda:0"]
    assert f"experts {used} of 24, hits 50%" in frame
