"""What drafts gain, on greedy answers of the published SmolLM2-1.7B."""

import functools
import itertools

from tests.bench.report import Row
from tests.bench.servers import LlamaServer
from tests.bench.timing import medians, streamed_rate
from tests.bench.workshop import SMALL_SMOLLM2, SMOLLM2, drop_from_cache, published

QUESTIONS = [
    "Why do ships carry ballast?",
    "How does a refrigerator keep food cold?",
    "What should I think about before I adopt a dog?",
    "Explain what a hash table is, and when to use one.",
    "Why does the moon have phases?",
    "How do I make a simple tomato soup?",
]
STORIES = ["a lighthouse keeper", "a lost key", "the last train", "a baker", "an old map", "a winter garden"]
FUNCTION = """def {name}(orders, limit):
    total = 0
    kept = []
    for order in orders:
        if order.price > limit or order.cancelled:
            continue
        total += order.price * order.quantity
        kept.append(order.identifier)
    if not kept:
        raise ValueError("no order is under the limit")
    return total / len(kept), sorted(kept)
"""
EDITS = [
    ("total", "amount"),
    ("kept", "chosen"),
    ("limit", "ceiling"),
    ("order", "item"),
    ("total", "cost"),
    ("kept", "ids"),
]


def edit_request(old, new):
    code = FUNCTION.format(name=f"average_{new}")
    task = f"Rename the variable `{old}` to `{new}` in this function. Reply with the whole function."
    return f"{task}\n\n```python\n{code}```"


def our_rate(server, name, most, question):
    """From the first token to the last."""
    chat = {"messages": [{"role": "user", "content": question}]}
    pieces = server.api.Generate(model=name, chat=chat, max_tokens=most, temperature=0)
    return streamed_rate(pieces)[0]


def llamas_rate(server, most, question):
    """By its own clock, over the same span."""
    messages = [{"role": "user", "content": question}]
    timings = server.call("v1/chat/completions", messages=messages, max_tokens=most, temperature=0)["timings"]
    return (timings["predicted_n"] - 1) / timings["predicted_ms"] * 1e3


def rates_on(questions, subjects):
    """Each round has a question of its own, so no cache has its answer."""
    asked = {subject: itertools.cycle(questions) for subject in subjects}
    return medians(lambda subject: subject(next(asked[subject])), subjects)


def from_the_disk(shop):
    folder = published(SMOLLM2)
    drop_from_cache(folder / "model.safetensors")
    with (
        shop.ballast("--page-cache", "drop", memory="640MiB") as drafting,
        shop.ballast("--page-cache", "drop", memory="640MiB") as plain,
    ):
        drafting.load("small", published(SMALL_SMOLLM2))
        drafting.load("model", folder, draft="small")
        plain.load("model", folder)
        # With no draft every token takes as long as the last, so a few are enough.
        subjects = [
            functools.partial(our_rate, drafting, "model", 48),
            functools.partial(our_rate, plain, "model", 6),
        ]
        ours, without = rates_on(QUESTIONS, subjects)
    yield Row("Chat from disk in 640 MiB, with the 135M as draft", "tokens/s", ours, "no draft", without, 2.3)


def resident(shop):
    (file,) = shop.published_gguf(SMOLLM2, "F16")
    with shop.ballast(memory="5GiB", draft="ngram") as server:
        for draft in ("auto", "none"):
            server.load(draft, published(SMOLLM2), draft=draft)

        def both(most):
            return [functools.partial(our_rate, server, draft, most) for draft in ("auto", "none")]

        ours, without = rates_on([f"Write a short story about {subject}." for subject in STORIES], both(64))
        yield Row("Free prose, with n-grams", "tokens/s", ours, "no draft", without, 0.98)

        edits = [edit_request(*edit) for edit in EDITS]
        llama = functools.partial(
            LlamaServer, shop.llama_cpp, "--model", file, "--parallel", 1, "--ctx-size", 512
        )
        trials = {}
        for kind in ("ngram-simple", "ngram-map-k", "ngram-mod", "ngram-cache"):
            with llama("--spec-type", kind) as peer:
                trials[kind] = llamas_rate(peer, 96, edits[0])
        kind = max(trials, key=trials.get)
        with llama("--spec-type", kind) as peer:
            ours, without, theirs = rates_on(edits, [*both(96), functools.partial(llamas_rate, peer, 96)])
    work = "Editing a text in the prompt, with n-grams"
    yield Row(work, "tokens/s", ours, "no draft", without, 2)
    yield Row(work, "tokens/s", ours, f"llama.cpp F16, {kind}", theirs, 1)
