"""Measures the daemon from outside, beside a peer. docs/benchmarks.md gives the method."""

import argparse
import functools
import random
import tempfile
import time
from pathlib import Path

from tests.bench import programs
from tests.bench.ollama import Ollama
from tests.bench.timing import THREADS, medians, timed
from tests.support.daemon import MIB, Daemon, ids_of, parameter_of
from tests.support.programs import ROOT, run

SMALL, LARGE = "SmolLM2-135M-Instruct", "SmolLM2-1.7B"


def prompt(tokens):
    """Both tokenizers give a token for each digit. No two prompts are alike, so no cache helps."""
    return "".join(random.choices("0123456789", k=tokens))


def generator(daemon):
    """Both servers sample, since Ollama gives up on a model that greedily repeats itself."""

    def generate(name, text, max_tokens):
        result = daemon.generate(
            name, text, max_tokens=max_tokens, temperature=1.0, top_k=40, ignore_eos=True
        )
        return parameter_of(result, "prompt_tokens"), len(ids_of(result))

    return generate


def decode_rate(generate, name, tokens):
    short, _ = timed(generate, name, prompt(8), 1)
    long, (_, made) = timed(generate, name, prompt(8), tokens + 1)
    return (made - 1) / (long - short)


def prefill_rate(generate, name, tokens):
    seconds, (read, _) = timed(generate, name, prompt(tokens), 1)
    assert read - tokens in (0, 1)
    return read / seconds


def serve(models, *flags, memory):
    return Daemon(
        "--models",
        models,
        "--threads",
        THREADS,
        *flags,
        state=tempfile.mkdtemp(dir=models.parent / "state"),
        memory=memory,
    )


def resident_beside_ollama(models, program):
    with serve(models, memory="1GiB") as daemon, Ollama(program, models.parent / "ollama", THREADS) as ollama:
        ollama.create(SMALL, models / SMALL)
        kind = ollama.post("show", model=SMALL)["details"]["quantization_level"]
        print(f"\n135M, resident, {THREADS} threads; Ollama holds the weights as {kind}")
        for label, rate, tokens in [("decode", decode_rate, 128), ("prefill of 256", prefill_rate, 256)]:
            ours, theirs = medians(
                lambda generate, rate=rate, tokens=tokens: rate(generate, SMALL, tokens),
                [generator(daemon), ollama.generate],
            )
            print(
                f"  {label:<16} Ballast {ours:7.1f} tokens/s, Ollama {theirs:7.1f}: {ours / theirs:.2f} times"
            )


def larger_than_memory(models):
    print(f"\n1.7B ({(models / LARGE / 'model.safetensors').stat().st_size / 1e9:.1f} GB), decode")
    resident = None
    for memory, page_cache in [("4GiB", "keep"), ("384MiB", "keep"), ("384MiB", "drop")]:
        with serve(models, "--page-cache", page_cache, memory=memory) as daemon:
            (rate,) = medians(lambda generate: decode_rate(generate, LARGE, 6), [generator(daemon)], rounds=2)
            resident = resident or rate
            peak = daemon.status("VmHWM") / MIB
            print(
                f"  --memory {memory:<6} --page-cache {page_cache}: {rate:5.2f} tokens/s, "
                f"{rate / resident:.2f} of resident, VmHWM {peak:.0f} MiB"
            )


def streams_rate(daemon, name, streams, tokens):
    """New tokens a second over all streams, from their first tokens to their last."""
    calls = [
        daemon.api.Generate(
            model=name, text=prompt(2), max_tokens=tokens + 3, ignore_eos=True, temperature=1.0, top_k=40
        )
        for _ in range(streams)
    ]

    def read(count):
        for _ in range(count):
            for call in calls:
                next(call)
        return time.perf_counter()

    start = read(2)
    seconds = read(tokens) - start
    for call in calls:
        list(call)
    return streams * tokens / seconds


def batching(models):
    print("\nconcurrent streams, tokens/s in all")
    cases = [
        ("135M, resident", SMALL, "1GiB", "keep", 64, 5),
        ("1.7B in 384MiB, --page-cache drop", LARGE, "384MiB", "drop", 5, 2),
    ]
    for label, name, memory, page_cache, tokens, rounds in cases:
        with serve(models, "--page-cache", page_cache, memory=memory) as daemon:
            one, eight = medians(functools.partial(streams_rate, daemon, name, tokens=tokens), [1, 8], rounds)
            print(f"  {label}: one {one:.2f}, eight {eight:.2f}: {eight / one:.2f} times")


def cached_prefix(models):
    with serve(models, memory="1GiB") as daemon:
        generate, prefix = generator(daemon), prompt(1000)
        cold, warm = medians(
            lambda text: timed(generate, SMALL, text() + prompt(8), 1)[0],
            [lambda: prompt(1000), lambda: prefix],
            rounds=5,
        )
    print(
        f"\n135M, first token after 1,000 + 8: {1e3 * cold:.0f} ms, "
        f"and {1e3 * warm:.0f} ms with the 1,000 cached: {cold / warm:.1f} times"
    )


def unused_models(models):
    with tempfile.TemporaryDirectory() as state:

        def footprint(daemon):
            daemon.api.ListModels()
            daemon.triton.is_server_ready()  # Both clients are connected.
            return daemon.status("VmRSS"), daemon.metric("process_open_fds")

        with Daemon(state=state) as daemon:
            before = footprint(daemon)
            for number in range(1000):
                daemon.load(f"model-{number}", models / SMALL)
                daemon.api.EvictModel(model=f"model-{number}")
            used = footprint(daemon)
        with Daemon(state=state) as daemon:
            assert len(daemon.api.ListModels().models) == 1000
            restarted = footprint(daemon)
    print("\n1,000 registered models that are not in use")
    for label, (resident, descriptors) in [("loaded and evicted", used), ("after a restart", restarted)]:
        print(
            f"  {label}: {(resident - before[0]) / MIB:+.1f} MiB, {descriptors - before[1]:+.0f} descriptors"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ollama", required=True)
    parser.add_argument("--work", type=Path, required=True, help="where 4 GB of models are kept between runs")
    parser.add_argument("only", nargs="*", help="the benchmarks to run; default: all")
    arguments = parser.parse_args()
    models = arguments.work.absolute() / "models"
    (arguments.work / "state").mkdir(parents=True, exist_ok=True)
    for name in (SMALL, LARGE):
        if not (models / name / "config.json").exists():
            run("ballast-synth", ROOT / f"tools/shapes/{name}.json", models / name).check_returncode()
    benchmarks = {
        "resident": lambda: resident_beside_ollama(models, arguments.ollama),
        "streaming": lambda: larger_than_memory(models),
        "batching": lambda: batching(models),
        "prefix": lambda: cached_prefix(models),
        "unused": lambda: unused_models(models),
        "programs": programs.exported_programs,
        "estimate": programs.estimator,
    }
    for name in arguments.only or benchmarks:
        benchmarks[name]()


if __name__ == "__main__":
    main()
