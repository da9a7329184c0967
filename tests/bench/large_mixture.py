"""A mixture of nine times its budget. Random weights route at random, which is a cache's worst case."""

import statistics

import numpy as np

from tests.bench import random_gguf
from tests.bench.report import Row
from tests.bench.timing import ROUNDS, timed
from tests.bench.workshop import drop_from_cache, prompt
from tests.support.daemon import MIB

BUDGET = 2048 * MIB
TOKENS = 32


def file_of(shop):
    path = shop.folder / "gguf/random-35B-A3B-Q4_K.gguf"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        draft = path.with_suffix(".draft")
        random_gguf.write(draft, shop.llama_cpp / "llama.cpp/models/ggml-vocab-qwen35.gguf")
        draft.rename(path)
    return path


def decoding(server):
    """One round's figures. Its prompt is one token, so every step decodes."""

    def counts():
        (model,) = server.api.GetMemory().models
        return np.array([model.expert_hits, model.expert_misses])

    before = counts()
    seconds, (_, made) = timed(server.generate, "model", prompt(1), TOKENS)
    hits, misses = counts() - before
    return {"rate": made / seconds, "hit rate": hits / (hits + misses)}


def in_a_small_budget(shop):
    file = file_of(shop)
    drop_from_cache(file)
    figures = {}
    for page_cache in ("drop", "keep"):
        with shop.ballast("--page-cache", page_cache, "--activation-cache", 0, memory=BUDGET) as server:
            server.load("model", file)
            # After this many tokens, nearly every expert has been read once.
            server.generate("model", prompt(1), 4 * TOKENS)
            rounds = [decoding(server) for _ in range(ROUNDS)]
            (model,) = server.api.GetMemory().models
            peak = server.resident()
        at = figures[page_cache] = {
            key: float(statistics.median(each[key] for each in rounds)) for key in rounds[0]
        }
        work = f"35B-A3B in 2 GiB, --page-cache {page_cache}"
        yield Row(f"Peak memory, {work}", "MiB", peak / MIB, "its budget", BUDGET / MIB, 1)
        share = model.resident_experts / model.experts
        yield Row(f"Hit rate, {work}", "%", 100 * at["hit rate"], "the share held", 100 * share)
    kept, dropped = figures["keep"], figures["drop"]
    yield Row(
        "Decode, 35B-A3B in 2 GiB, page cache kept", "tokens/s", kept["rate"], "dropped", dropped["rate"]
    )
