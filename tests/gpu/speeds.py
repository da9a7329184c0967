"""The steps that time Ballast beside its peers. No speed fails them."""

import functools
import statistics

import numpy as np

from tests.gpu import peers
from tests.gpu.engine import MIB
from tests.gpu.rig import PROMPT
from tests.support import hollow_gguf, models


def medians(rig, *measures):
    """Of five rounds that take turns, after one to warm up."""
    rounds = [[measure() for measure in measures] for _ in range(6 if rig.computes else 1)][-5:]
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
        ours, theirs = medians(
            rig, lambda: engine.decode_rate(PROMPT, 8), lambda: peer.decode_rate(PROMPT, 3)
        )
        note("streaming from page-locked copies", engine, ours, accelerate_tokens_per_s=theirs)
    with rig.tight_engine(16 * MIB) as engine:
        engine.load(folder)
        note("streaming from files", engine, *medians(rig, lambda: engine.decode_rate(PROMPT, 4)))


def works(rig):
    """Each gives the rate of an engine, or of transformers."""
    tokens = 64 if rig.on_gpu else 3
    long = models.random_ids(2048 if rig.on_gpu else 64)

    def batch(count):
        return lambda side: side.batch_rate(
            [models.random_ids(16, seed) for seed in range(count)], min(tokens, 32)
        )

    rates = {
        "decode": lambda side: side.decode_rate(PROMPT, tokens),
        "prefill": lambda side: side.prefill_rate(long),
    }
    return rates | {f"batch_of_{count}": batch(count) for count in ([8, 32] if rig.on_gpu else [2])}


def time_resident(rig, engine, subject, bandwidth, peer=None):
    """Rates are in tokens a second. A decoded token reads each weight that is on the device once."""
    sides = {"": engine} | ({"transformers_": peer} if peer else {})
    figures = {}
    for work, rate in works(rig).items():
        found = medians(rig, *(functools.partial(rate, side) for side in sides.values()))
        figures |= {side + work: figure for side, figure in zip(sides, found, strict=True)}
    weights = engine.report()[rig.device]["resident"]
    rig.note(
        subject,
        weights_mib=weights / MIB,
        share_of_bandwidth=figures["decode"] * weights / bandwidth,
        **figures,
    )
    engine.measure_runtime(subject)


def resident(rig):
    folder = rig.folder("resident")
    bandwidth = peers.read_rate(rig.device)
    rig.note("the device's own memory", gb_per_s=bandwidth / 1e9, layers_timed=rig.resident_layers)
    with rig.part("resident in bf16"), rig.engine() as engine, peers.opened(folder, rig.device) as peer:
        engine.load(folder)
        time_resident(rig, engine, "resident in bf16", bandwidth, peer)
        found, expected = engine.generate(PROMPT)["logits"], peer.logits(PROMPT)
        with rig.values():
            assert np.corrcoef(found, expected)[0, 1] > 0.99

    def check(engine, subject, source, options):
        engine.load(source, **options)
        time_resident(rig, engine, subject, bandwidth)

    sources = {"int4": (folder, {"quantize": "int4"}), "int8": (folder, {"quantize": "int8"})}
    sources["f16"] = (folder, {"dtype": "f16"})
    for name, types in {
        "Q4_K_M": ("Q4_K", "Q6_K"),
        "Q4_0": ("Q4_0", "Q6_K"),
        "Q8_0": ("Q8_0", "Q8_0"),
    }.items():
        sources[name] = (hollow_gguf.write(rig.work / f"{name}.gguf", rig.resident_layers, *types), {})
    rig.check_each(
        check, {f"resident in {name}": (f"resident in {name}", *how) for name, how in sources.items()}
    )
