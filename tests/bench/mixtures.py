"""A published mixture of experts: its answers, its speed when resident, and what paging its experts costs."""

import functools
import itertools
import json
import statistics

import numpy as np
import tokenizers
import torch

from tests.bench import timing
from tests.bench.generation import compare, decode_rate, prose_prefill_rate
from tests.bench.paging import bytes_from_disk, disk_rate
from tests.bench.report import Row
from tests.bench.servers import CONTEXT, LlamaServer
from tests.bench.timing import THREADS, timed
from tests.bench.workshop import GRANITE, drop_from_cache, published
from tests.support import models
from tests.support.daemon import MIB, Daemon, ids_of
from tests.support.programs import run

# Three matrices of 1,024 by 512, at 4.5 bits.
EXPERT_BYTES = 3 * 1024 * 512 * 9 // 16
PAGED_TOKENS = 96
# Each is one token, so every step of a request that starts with it decodes.
FIRST_WORDS = ["The", "def", "Once", "How", "import", "In", "Why", "class"]


def answers(shop):
    """The logits are compared with state in f32. Rounding it to bf16 tips some close choices of
    experts, which moves a logit by more than the tolerance, as it does in transformers itself."""
    folder = published(GRANITE)
    torch.set_num_threads(THREADS)
    reference = models.reference(folder)
    prompt = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json").encode(shop.text()[:2000]).ids[:300]
    lengths = [1, 9, 70, 300]
    expected = models.logits_of(reference, prompt)[[length - 1 for length in lengths]]
    with shop.ballast("--activation-cache", 0, memory="4GiB") as ours:
        ours.load("granite", folder, state_dtype="f32")
        found = np.stack([ours.logits("granite", prompt[:length]) for length in lengths])
        error = float((np.abs(found - expected).max(axis=1) / np.abs(expected).max(axis=1)).max())
        tolerance = models.TOLERANCE[torch.float32]
        yield Row(
            "Error of Granite's logits, beside transformers",
            "ppm",
            1e6 * error,
            "the tolerance",
            1e6 * tolerance,
            1,
        )
        assert error <= tolerance
        for state, dtype in [("f32", torch.float32), ("bf16", torch.bfloat16)]:
            ours.load("granite", folder, state_dtype=state)
            result = Daemon.generate(
                ours, "granite", prompt[:40], max_tokens=24, temperature=0.0, ignore_eos=True
            )
            models.assert_greedy(reference, prompt[:40], ids_of(result), 24, dtype)


def resident(shop):
    folder = published(GRANITE)
    (gguf,) = shop.published_gguf(GRANITE, "Q4_K_M")
    prefill_rate = functools.partial(prose_prefill_rate, name="granite", passages=shop.passages(folder, 512))
    with (
        shop.ballast(memory="4GiB", state=shop.folder / "state") as ours,
        LlamaServer(shop.llama_cpp, "--model", gguf, "--parallel", 1, "--ctx-size", CONTEXT) as llama,
    ):
        ours.load("granite", folder, quantize="int4")
        # First, since it brings the experts in.
        yield compare("Prefill of 512, Granite's mixture int4", [ours, llama], prefill_rate, 1.5)
        decode = functools.partial(decode_rate, name="granite", tokens=96)
        yield compare("Decode, Granite's mixture int4", [ours, llama], decode, 1.2)


def budget_for(folder, share):
    """The budget at which `ballast estimate` expects that share of the experts to stay."""
    flags = ["--quantize", "int4", "--seq-len", PAGED_TOKENS + 1, "--threads", THREADS]
    rows = json.loads(run("ballast", "estimate", folder, "--json", *flags).stdout)["mixture"]["alternatives"]
    return min(rows, key=lambda row: abs(row["resident_share"] - share))["budget_bytes"]


def write(server, word, seed):
    """Its answer, and the time for each token. A seed gives the same tokens at every budget."""
    settings = {"max_tokens": PAGED_TOKENS, "temperature": 1.0, "top_k": 40, "seed": seed, "ignore_eos": True}
    seconds, result = timed(lambda: Daemon.generate(server, "granite", word, **settings))
    return ids_of(result), seconds / PAGED_TOKENS


def paged_round(small, large, derived, word, seed):
    """Figures for each token, in bytes and seconds."""

    def counts():
        (model,) = small.api.GetMemory().models
        return np.array([bytes_from_disk(small), model.expert_hits, model.expert_misses])

    before = counts()
    answer, seconds = write(small, word, seed)
    read, hits, misses = (counts() - before) / PAGED_TOKENS
    same, resident_seconds = write(large, word, seed)
    assert answer == same
    (model,) = small.api.GetMemory().models
    return {
        "read": read,
        "missed": misses * EXPERT_BYTES,
        "seconds": seconds,
        "ideal": resident_seconds + misses * EXPERT_BYTES / (1e9 * disk_rate(derived)),
        "hit rate": hits / (hits + misses),
        "share": model.resident_experts / model.experts,
    }


def paged(shop):
    """Each daemon has converted weights of its own, since the page cache keeps what the resident one maps."""
    folder, state = published(GRANITE), shop.folder / "paged-state"
    requests = zip(itertools.cycle(FIRST_WORDS), itertools.count(1))
    with shop.ballast(memory="4GiB", state=shop.folder / "state") as large:
        large.load("granite", folder, quantize="int4")
        large.generate("granite", next(shop.passages(folder, 512)), 1)
        for room, share in [("a quarter", 0.25), ("half", 0.5)]:
            with shop.ballast("--page-cache", "drop", memory=budget_for(folder, share), state=state) as small:
                small.load("granite", folder, quantize="int4")
                derived = max(
                    (path for path in state.rglob("*") if path.is_file()),
                    key=lambda path: path.stat().st_size,
                )
                drop_from_cache(derived)
                _, *rounds = (
                    paged_round(small, large, derived, *next(requests)) for _ in range(timing.ROUNDS + 1)
                )
            at = {key: float(statistics.median(each[key] for each in rounds)) for key in rounds[0]}
            assert abs(at["share"] - share) < 0.03, at
            work = f"Granite with room for {room} of its experts"
            yield Row(f"Hit rate, {work}", "%", 100 * at["hit rate"], "the share held", 100 * at["share"])
            yield Row(
                f"Read for each token, {work}",
                "MiB",
                at["read"] / MIB,
                "its missed experts",
                at["missed"] / MIB,
                1 / 1.1,
            )
            yield Row(
                f"A token, {work}",
                "ms",
                1e3 * at["seconds"],
                "resident plus reading",
                1e3 * at["ideal"],
                1 / 1.2,
            )
