"""How long a small query waits beside a large job, and what that job loses to it."""

import contextlib
import itertools
import json
import random
import shutil
import statistics
import tempfile
import threading
import time
from pathlib import Path

from tests.bench.report import Row
from tests.bench.timing import percentile
from tests.bench.workshop import MINILM, SMALL_SMOLLM2, SMOLLM2, prompt, published
from tests.support import adapters

PAIRS = 3  # Of a round alone and a round beside queries.
QUERIES_PER_SECOND = 20
STEP_TOKENS = 256
TEXT_BYTES = 2_000_000
TEXTS = 12  # In one round.


class Queries:
    """They go out at random moments, answered or not, so a long wait counts for all that it holds up."""

    def __init__(self, server, sentences):
        self.server, self.sentences = server, itertools.cycle(sentences)
        self.gaps = random.Random(0)

    @contextlib.contextmanager
    def flowing(self):
        """Gives a list, which at the end has each one's seconds."""
        seconds, calls = [], []
        ended, answered = threading.Event(), threading.Semaphore(0)

        def note(start):
            seconds.append(time.perf_counter() - start)
            answered.release()

        def send():
            while not ended.wait(self.gaps.expovariate(QUERIES_PER_SECOND)):
                start = time.perf_counter()
                calls.append(self.server.api.future("Embed", model="query", texts=[next(self.sentences)]))
                calls[-1].add_done_callback(lambda _, start=start: note(start))

        sender = threading.Thread(target=send)
        sender.start()
        try:
            yield seconds
        finally:
            ended.set()
            sender.join()
        for call in calls:
            answered.acquire()
            call.result()


def duration(work):
    """With no pause before it, since tuning goes on meanwhile."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def alone_and_beside(work, queries, query_seconds):
    """A round's seconds alone; those beside queries, less the queries' own; and every query's seconds."""
    alone, beside, waits = [], [], []
    work()
    for _ in range(PAIRS):
        alone.append(duration(work))
        with queries.flowing() as seconds:
            taken = duration(work)
        beside.append(taken - len(seconds) * query_seconds)
        waits += seconds
    return statistics.median(alone), statistics.median(beside), waits


def keeping_the_end(encoder, folder):
    """A tokenizer stops at the model's context, unless the text is to be cut at its start."""
    shutil.copytree(encoder, folder)
    settings = folder / "tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"truncation_side": "left"}))
    return folder


def beside_large_jobs(shop):
    encoder = published(MINILM)
    text = (shop.text() * (TEXT_BYTES // len(shop.text()) + 1))[:TEXT_BYTES]
    with (
        tempfile.TemporaryDirectory(dir=shop.folder) as scratch,
        shop.ballast("--activation-cache", 0, memory="6GiB") as server,
    ):
        server.load("query", encoder)
        server.load("reader", keeping_the_end(encoder, Path(scratch, "reader")))
        server.load("large", published(SMOLLM2))
        server.load("small", published(SMALL_SMOLLM2))
        server.api.Embed(model="query", texts=["It brings the weights in."])
        queries = Queries(server, shop.sentences())
        with queries.flowing() as idle:
            time.sleep(3)

        def prefill():
            server.generate("large", prompt(STEP_TOKENS), 1)

        def tokenize():
            for _ in range(TEXTS):
                server.api.Embed(model="reader", texts=[text], truncate=True)

        def measure(work):
            return alone_and_beside(work, queries, statistics.median(idle))

        results = {"1.7B's prefill": measure(prefill), "tokenizing 2 MB": measure(tokenize)}
        samples = [{"text": prompt(STEP_TOKENS)} for _ in range(2)]
        settings = {"rank": 8, "batch": 2, "seq_len": STEP_TOKENS, "truncate": True, "steps": 2 * PAIRS + 2}
        progress = adapters.begin(server, "small", samples, **settings)
        steps = (each for each in progress if each.step > 0)
        results["tuning 135M"] = measure(lambda: next(steps))
        list(steps)

    step = 1e3 * results["1.7B's prefill"][0]
    yield Row("A MiniLM query alone, median", "ms", 1e3 * statistics.median(idle), "the prefill's step", step)
    for job, (alone, beside, waits) in results.items():
        for name, share, target in [("median", 50, None), ("99th percentile", 99, 10)]:
            wait = 1e3 * percentile(waits, share)
            yield Row(f"A query beside {job}, {name}", "ms", wait, "the prefill's step", step, target)
        yield Row(f"A round of {job}, less the queries", "ms", 1e3 * beside, "alone", 1e3 * alone, 1 / 1.1)
