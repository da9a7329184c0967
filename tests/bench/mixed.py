"""Many clients on four models at once, beside llama.cpp's router."""

import concurrent.futures
import random
import tempfile
import time
from pathlib import Path

from tests.bench.report import Row
from tests.bench.servers import LlamaServer, call_http
from tests.bench.timing import percentile, timed
from tests.bench.workshop import GRANITE, MINILM, SMALL_SMOLLM2, SMOLLM2, published
from tests.support.daemon import MIB

CLIENTS = 32
PROMPT_TOKENS, NEW_TOKENS = 32, 12
ENCODER = "encoder"
# Each model's repository, its type, and how many requests it gets.
MODELS = {
    ENCODER: (MINILM, "Q8_0", 100),
    "small": (SMALL_SMOLLM2, "Q8_0", 50),
    "mixture": (GRANITE, "Q4_K_M", 30),
    "large": (SMOLLM2, "Q4_K_M", 20),
}


def requests_of(shop):
    """A model and a text for each: one to warm up each model, and then the rest in a fixed shuffle."""
    sentences, passages = iter(shop.sentences()), shop.passages(published(SMOLLM2), PROMPT_TOKENS)
    rest = [name for name, (_, _, count) in MODELS.items() for _ in range(count)]
    random.Random(0).shuffle(rest)
    requests = [(name, next(sentences if name == ENCODER else passages)) for name in [*MODELS, *rest]]
    return requests[: len(MODELS)], requests[len(MODELS) :]


def answer(address, name, text):
    """Returns its seconds."""
    start = time.perf_counter()
    if name == ENCODER:
        assert call_http(address, "v1/embeddings", model=name, input=text)["data"][0]["embedding"]
    else:
        reply = call_http(
            address, "v1/completions", model=name, prompt=text, max_tokens=NEW_TOKENS, ignore_eos=True,
            temperature=1, top_k=40, top_p=1, min_p=0,
        )  # fmt: skip
        assert reply["usage"]["completion_tokens"] == NEW_TOKENS
    return time.perf_counter() - start


def serve(server, warming, requests):
    """Its figures, by their names and units. A client sends the next request once it has its answer."""
    for request in warming:
        answer(server.http, *request)
    with concurrent.futures.ThreadPoolExecutor(CLIENTS) as clients:
        seconds, waits = timed(lambda: list(clients.map(lambda each: answer(server.http, *each), requests)))
    short = [wait for wait, (name, _) in zip(waits, requests, strict=True) if name == ENCODER]
    return {
        ("median", "ms"): 1e3 * percentile(waits, 50),
        ("99th percentile", "ms"): 1e3 * percentile(waits, 99),
        ("MiniLM's 99th percentile", "ms"): 1e3 * percentile(short, 99),
        ("throughput", "requests/s"): len(requests) / seconds,
        ("peak memory", "MiB"): server.resident() / MIB,
    }


def write_presets(path, files):
    """llama.cpp takes a model's whole KV cache at the start, so it gets little more than its slots need."""
    lines = ["version = 1", "[*]", "parallel = 16", "kv-unified = true", "ctx-size = 1024"]
    for name, file in files.items():
        lines += [f"[{name}]", f"model = {file}", *(["embeddings = true"] if name == ENCODER else [])]
    path.write_text("\n".join(lines) + "\n")
    return path


def beside_the_router(shop):
    files = {name: shop.published_gguf(repository, kind)[0] for name, (repository, kind, _) in MODELS.items()}
    requests = requests_of(shop)
    with tempfile.TemporaryDirectory(dir=shop.folder) as scratch:
        presets = write_presets(Path(scratch, "presets.ini"), files)
        flags = ["--models-preset", presets, "--models-max", len(files), "--threads-http", CLIENTS + 4]
        with LlamaServer(shop.llama_cpp, *flags, spins=False) as router:
            theirs = serve(router, *requests)
    with shop.ballast(memory=f"{int(theirs['peak memory', 'MiB'])}MiB") as server:
        for name, file in files.items():
            server.load(name, file)
        ours = serve(server, *requests)
    for (figure, unit), value in ours.items():
        work = f"{CLIENTS} clients on 4 models, {figure}"
        yield Row(work, unit, value, router.label, theirs[figure, unit], 1 if unit == "MiB" else None)
