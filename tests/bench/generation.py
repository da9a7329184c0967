"""Resident generation, beside llama.cpp and Ollama."""

import concurrent.futures
import contextlib
import functools

from tests.bench.report import Row, against
from tests.bench.servers import CONTEXT, STREAMS, LlamaServer
from tests.bench.timing import THREADS, medians, timed
from tests.bench.workshop import SMOLLM2, prompt, published
from tests.support.programs import run

# For each of Ballast's precisions, the peers' formats of that size.
FORMATS = {"bf16": ("F16", "BF16"), "int8": ("Q8_0",), "int4": ("Q4_0", "Q4_K_M")}
PREFILL_GOALS = {"bf16": 1.1, "int8": 1.6, "int4": 1.6}
NEW_TOKENS = 16
PROMPT_TOKENS = 256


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


def llama_cpp_with(shop, file):
    return LlamaServer(shop.llama_cpp, "--model", file, "--parallel", 1, "--ctx-size", CONTEXT)


@contextlib.contextmanager
def every_peer(shop, files):
    """Both servers with each format, all at once, since the machine's speed changes by the minute."""
    with contextlib.ExitStack() as stack:
        peers = []
        for kind, file in files.items():
            llama = stack.enter_context(llama_cpp_with(shop, file))
            ollama = stack.enter_context(shop.ollama())
            ollama.serve_only(file)
            for peer in (llama, ollama):
                peer.label += f" {kind}"
                peers.append(peer)
        yield peers


def resident(shop, precision):
    every = [kind for kinds in FORMATS.values() for kind in kinds]
    made = dict(zip(every, shop.published_gguf(SMOLLM2, *every), strict=True))
    decode = functools.partial(decode_rate, name="model", tokens=NEW_TOKENS)
    prefill = functools.partial(prefill_rate, name="model", tokens=PROMPT_TOKENS)
    with (
        shop.ballast(memory="5GiB", state=shop.folder / "state") as ours,
        every_peer(shop, {kind: made[kind] for kind in FORMATS[precision]}) as peers,
    ):
        ours.load("model", published(SMOLLM2), quantize="none" if precision == "bf16" else precision)
        yield compare(f"Decode, {precision}", [ours, *peers], decode, 1.3)
        size = ours.metric("ballast_model_resident_bytes", model="model") / 1e9
        read, most = medians(lambda subject: subject(), [lambda: size * decode(ours), bandwidth], warm=True)
        yield Row(f"Weights read in decode, {precision}", "GB/s", read, "memory's bandwidth", most, 0.85)
        # A round is long, so a peer that is far behind another on short prompts sits out.
        rates = medians(functools.partial(prefill, tokens=64), peers, rounds=2, warm=True)
        close = [peer for peer, rate in zip(peers, rates, strict=True) if rate > 0.85 * max(rates)]
        work = f"Prefill of {PROMPT_TOKENS}, {precision}"
        yield compare(work, [ours, *close], prefill, PREFILL_GOALS[precision], warm=True)


def under_load(shop):
    """Long contexts, and several streams at once."""
    (file,) = shop.published_gguf(SMOLLM2, "F16")
    with shop.ballast(memory="6GiB") as ours:
        ours.load("model", published(SMOLLM2))
        with llama_cpp_with(shop, file) as peer:
            # Each keeps the context from the round that warms up.
            decode = functools.partial(decode_rate, name="model", tokens=NEW_TOKENS, context=prompt(2016))
            yield compare("Decode after 2,000 tokens, bf16", [ours, peer], decode, 1)
        flags = ["--model", file, "--parallel", STREAMS, "--ctx-size", 256 * STREAMS]
        with LlamaServer(shop.llama_cpp, *flags) as peer:
            streams = functools.partial(streams_rate, name="model", tokens=NEW_TOKENS)
            yield compare(f"{STREAMS} streams, bf16", [ours, peer], streams, 1.2)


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
