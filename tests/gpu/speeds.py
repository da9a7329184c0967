"""The steps that time Ballast beside its peers. No speed fails them."""

import statistics

import numpy as np

from tests.gpu import peers
from tests.gpu.engine import MIB
from tests.gpu.rig import PROMPT
from tests.support import models


def medians(*measures):
    """Of five rounds that take turns, after one to warm up."""
    rounds = [[measure() for measure in measures] for _ in range(6)][1:]
    return [statistics.median(figures) for figures in zip(*rounds, strict=True)]


def streaming(rig):
    folder = rig.folder("large")
    bus = peers.copy_rate(rig.device)
    rig.note("a plain copy", gb_per_s=bus / 1e9)

    def note(subject, engine, rate, **others):
        before = engine.report()[rig.device]["paged_in"]
        engine.generate(PROMPT, 8)
        moved = (engine.report()[rig.device]["paged_in"] - before) / 8 * rate
        rig.note(subject, tokens_per_s=rate, gb_per_s=moved / 1e9, share_of_copy=moved / bus, **others)

    # accelerate refuses a limit that holds none of the model, as the rehearsal's would.
    peer_bytes = rig.budget - rig.context if rig.on_gpu else 512 * MIB
    with (
        rig.part("streaming from page-locked copies"),
        rig.tight_engine(5 * rig.budget) as engine,
        peers.opened(folder, rig.device, peer_bytes) as peer,
    ):
        engine.load(folder)
        ours, theirs = medians(lambda: engine.decode_rate(PROMPT, 8), lambda: peer.decode_rate(PROMPT, 3))
        note("streaming from page-locked copies", engine, ours, accelerate_tokens_per_s=theirs)
    with rig.tight_engine(16 * MIB) as engine:
        engine.load(folder)
        note("streaming from files", engine, *medians(lambda: engine.decode_rate(PROMPT, 4)))


def time_beside_transformers(rig, name):
    folder = rig.folder(name)
    tokens = 32 if rig.on_gpu else 3
    long = models.random_ids(2048 if rig.on_gpu else 64)
    batch = [models.random_ids(16, seed) for seed in range(32 if rig.on_gpu else 2)]
    with rig.engine() as engine, peers.opened(folder, rig.device) as peer:
        engine.load(folder)
        for work, rate in {
            "decode": lambda side: side.decode_rate(PROMPT, tokens),
            "prefill": lambda side: side.prefill_rate(long),
            f"decode of {len(batch)} sequences": lambda side: side.batch_rate(batch, min(tokens, 16)),
        }.items():
            ours, theirs = medians(lambda rate=rate: rate(engine), lambda rate=rate: rate(peer))
            rig.note(f"{name}, {work}", tokens_per_s=ours, transformers_tokens_per_s=theirs)
        assert np.corrcoef(engine.generate(PROMPT)["logits"], peer.logits(PROMPT))[0, 1] > 0.99
    with rig.engine() as engine:
        for quantize in ["none", "int8", "int4"]:
            engine.load(folder, quantize=quantize)
            (ours,) = medians(lambda: engine.decode_rate(PROMPT, min(tokens, 8)))
            rig.note(f"{name}, decode with quantize {quantize}", tokens_per_s=ours)
            engine.generate_all([long, *batch[:5]], 2, logits=False)
            engine.measure_runtime(f"{name} with quantize {quantize}")


def resident(rig):
    for name in ["SmolLM2-135M-Instruct", "SmolLM2-1.7B"][: 2 if rig.on_gpu else 1]:
        with rig.part(f"{name}, resident"):
            time_beside_transformers(rig, name)
