"""Published models as GGUF, beside llama.cpp on the same files, which its own tools make."""

import functools

from tests.bench.generation import compare, decode_rate, prose_prefill_rate
from tests.bench.report import Row
from tests.bench.servers import LlamaServer
from tests.bench.workshop import GRANITE, SMOLLM2, drop_from_cache, published
from tests.support.daemon import MIB

MODELS = {"SmolLM2-1.7B": SMOLLM2, "Granite": GRANITE}
TYPES = ("Q4_K_M", "Q8_0")
NEW_TOKENS = {SMOLLM2: 24, GRANITE: 64}
# llama.cpp takes its whole KV cache at the start, so it is given little more than the prompts need.
CONTEXT = 768


def every_file(shop):
    for model, repository in MODELS.items():
        for kind, file in zip(TYPES, shop.published_gguf(repository, *TYPES), strict=True):
            yield f"{model} {kind}", repository, file


def beside_llama_cpp(shop):
    """Neither keeps earlier prompts' state, which would count in its peak."""
    for label, repository, file in every_file(shop):
        drop_from_cache(file)
        with shop.ballast("--activation-cache", 0, memory="4GiB") as ours:
            ours.load("model", file)
            with LlamaServer(
                shop.llama_cpp, "--model", file, "--parallel", 1, "--ctx-size", CONTEXT
            ) as llama:
                passages = shop.passages(published(repository), 512)
                prefill = functools.partial(prose_prefill_rate, name="model", passages=passages)
                # First, since it brings a mixture's experts in.
                yield compare(f"Prefill of 512, {label}", [ours, llama], prefill, 1.3)
                decode = functools.partial(decode_rate, name="model", tokens=NEW_TOKENS[repository])
                yield compare(f"Decode, {label}", [ours, llama], decode, 1.15)
                yield Row(
                    f"Peak memory, {label}", "MiB", ours.resident() / MIB, llama.label, llama.peak() / MIB, 1
                )
