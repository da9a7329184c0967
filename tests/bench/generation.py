"""Resident generation, beside llama.cpp and Ollama."""

import concurrent.futures
import contextlib
import functools

from tests.bench.report import Row, against
from tests.bench.servers import CONTEXT, STREAMS, LlamaServer
from tests.bench.timing import THREADS, medians, timed
from tests.bench.workshop import GGUF_TYPES, prompt
from tests.support.programs import run

NEW_TOKENS = {"135M": 96, "1.7B": 16}


def decode_rate(server, name, tokens, context=""):
    """The time for one token is taken off, and with it the prompt's."""
    short, _ = timed(server.generate, name, context + prompt(4), 1)
    long, (_, made) = timed(server.generate, name, context + prompt(4), tokens + 1)
    return (made - 1) / (long - short)


def prefill_rate(server, name, tokens=512):
    seconds, (read, _) = timed(server.generate, name, prompt(tokens), 1)
    assert read - tokens in (0, 1)
    return read / seconds


def prose_prefill_rate(server, name, passages):
    seconds, (read, _) = timed(server.generate, name, next(passages), 1)
    return read / seconds


def streams_rate(server, name, tokens, streams=STREAMS):
    with concurrent.futures.ThreadPoolExecutor(streams) as pool:
        seconds, replies = timed(
            lambda: list(pool.map(lambda _: server.generate(name, prompt(4), tokens), range(streams)))
        )
    return sum(made for _, made in replies) / seconds


def bandwidth():
    return float(run("bandwidth_bench", THREADS).stdout)


def compare(work, servers, measure, target, warm=False):
    rates = medians(measure, servers, warm=warm)
    return against(
        work, "tokens/s", dict(zip([server.label for server in servers], rates, strict=True)), target
    )


def prefill(work, servers, name):
    """A round is long, so a peer that the warm-up shows to be far behind the other drops out."""
    ours, *peers = servers
    prefill_rate(ours, name)
    rates = {peer: prefill_rate(peer, name) for peer in peers}
    close = [peer for peer in peers if rates[peer] > 0.85 * max(rates.values())]
    return compare(work, [ours, *close], functools.partial(prefill_rate, name=name), 1.2, warm=True)


def resident(shop, shape, precision, avx2=False):
    """Ollama cannot be held to AVX2."""
    folder = shop.model(shape)
    gguf = shop.gguf(folder, precision)
    name, tokens, label = gguf.stem, NEW_TOKENS[shape], f"{shape} {precision}{', AVX2' if avx2 else ''}"
    flags = ["--instruction-set", "avx2"] if avx2 else []
    llama = functools.partial(LlamaServer, shop.llama_cpp, "--model", gguf, avx2=avx2)
    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(shop.ballast(*flags, memory="7GiB", state=shop.folder / "state"))
        ours.load(name, folder, quantize="none" if precision == "bf16" else precision)
        servers = [ours, stack.enter_context(llama("--parallel", 1, "--ctx-size", CONTEXT))]
        servers += [] if avx2 else [stack.enter_context(shop.ollama())]
        decode = functools.partial(decode_rate, name=name, tokens=tokens)
        yield compare(f"Decode, {label}", servers, decode, 1.15 if precision == "bf16" else 1.1)
        if (shape, precision, avx2) == ("1.7B", "bf16", False):
            size = (folder / "model.safetensors").stat().st_size / 1e9
            read, most = medians(
                lambda subject: subject(), [lambda: size * decode(ours), bandwidth], warm=True
            )
            yield Row(f"Weights read in decode, {label}", "GB/s", read, "memory's bandwidth", most, 0.85)
        yield prefill(f"Prefill of 512, {label}", servers, name)
        if precision == "bf16" and not avx2:
            # Each keeps the context from the round that warms up.
            yield compare(
                f"Decode after 2,000 tokens, {label}",
                servers,
                functools.partial(decode, context=prompt(2016)),
                1,
            )
            slots = stack.enter_context(llama("--parallel", STREAMS, "--ctx-size", 256 * STREAMS))
            yield compare(
                f"{STREAMS} streams, {label}",
                [ours, slots],
                functools.partial(streams_rate, name=name, tokens=tokens),
                1.2,
            )


def every_precision(shop, shape, avx2=False):
    if not avx2 or (shop.llama_cpp / "avx2").exists():
        for precision in GGUF_TYPES:
            yield from resident(shop, shape, precision, avx2)


def hybrid(shop):
    folder = shop.model("hybrid")
    types = {"int8": "Q8_0", "int4": "Q4_K_M"}
    files = shop.converted("hybrid", folder, *types.values(), synthetic=True)
    for precision, gguf in zip(types, files, strict=True):
        with (
            shop.ballast(memory="4GiB", state=shop.folder / "state") as ours,
            LlamaServer(shop.llama_cpp, "--model", gguf, "--parallel", 1, "--ctx-size", CONTEXT) as llama,
        ):
            ours.load(gguf.stem, folder, quantize=precision)
            label = f"0.8B hybrid {precision}"
            decode = functools.partial(decode_rate, name=gguf.stem, tokens=32)
            yield compare(f"Decode, {label}", [ours, llama], decode, 1)
            reading = functools.partial(prefill_rate, name=gguf.stem)
            yield compare(f"Prefill of 512, {label}", [ours, llama], reading, 1)
