"""Measures the daemon from outside, beside its peers. docs/performance.md gives the method."""

import argparse
import dataclasses
import functools
import json
import sys
import unittest
from pathlib import Path

from tests.bench import (
    constraints,
    generation,
    gguf_files,
    large_mixture,
    latency,
    mixed,
    mixtures,
    paging,
    perplexity,
    programs,
    report,
    sampling,
    text,
    tuning,
)
from tests.bench.workshop import GGUF_TYPES, Workshop
from tests.support.programs import ROOT

BENCHMARKS = {
    "small": functools.partial(generation.every_precision, shape="135M"),
    **{
        f"large-{precision}": functools.partial(generation.resident, shape="1.7B", precision=precision)
        for precision in GGUF_TYPES
    },
    "avx2": functools.partial(generation.every_precision, shape="135M", avx2=True),
    "turns": paging.models_in_turn,
    "streaming": paging.from_the_page_cache,
    "disk": paging.from_the_disk,
    "mixture-answers": mixtures.answers,
    "mixture": mixtures.resident,
    "experts": mixtures.paged,
    "hybrid": generation.hybrid,
    "gguf": gguf_files.beside_llama_cpp,
    "perplexity": perplexity.of_gguf_files,
    "large-mixture": large_mixture.in_a_small_budget,
    "latency": latency.beside_large_jobs,
    "mixed": mixed.beside_the_router,
    "embedding": text.embedding,
    "tokenizing": text.tokenizing,
    "sampling": sampling.top_p,
    "schema": constraints.under_a_schema,
    "programs": programs.exported_programs,
    "estimate": programs.estimator,
    "quality": tuning.quality,
    "training": tuning.training,
    "scaling": paging.scaling,
}
# It writes a file of 20 GB.
ONLY_WHEN_NAMED = {"large-mixture"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ollama", type=Path, required=True)
    parser.add_argument("--llama-cpp", type=Path, required=True, help="the folder that it is built in")
    parser.add_argument(
        "--work", type=Path, required=True, help="where models and results are kept between runs"
    )
    parser.add_argument(
        "--publish", action="store_true", help="write the latest results into docs/performance.md"
    )
    parser.add_argument("only", nargs="*", choices=BENCHMARKS, help="default: all but large-mixture")
    arguments = parser.parse_args()
    shop = Workshop(arguments.work.absolute(), arguments.ollama, arguments.llama_cpp.absolute())
    (shop.folder / "models").mkdir(parents=True, exist_ok=True)
    kept = shop.folder / "results.json"
    results = json.loads(kept.read_text()) if kept.exists() else {}
    print(report.table([]))
    for name in arguments.only or [name for name in BENCHMARKS if name not in ONLY_WHEN_NAMED]:
        results[name] = []
        try:
            for row in BENCHMARKS[name](shop):
                print(row.markdown(), flush=True)
                results[name].append(dataclasses.asdict(row))
        except unittest.SkipTest as reason:
            print(f"The rest of {name} is left out: {reason}", file=sys.stderr)
        kept.write_text(json.dumps(results))
    rows = [report.Row(**row) for name in BENCHMARKS for row in results.get(name, [])]
    (shop.folder / "performance.svg").write_text(report.chart(rows))
    if arguments.publish:
        report.publish(rows, ROOT / "docs/performance.md")


if __name__ == "__main__":
    main()
