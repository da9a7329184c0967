"""Measures the daemon from outside, beside its peers. docs/performance.md gives the method."""

import argparse
import functools
import sys
import unittest
from pathlib import Path

from tests.bench import (
    constraints,
    drafts,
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
from tests.bench.workshop import Workshop
from tests.support.programs import ROOT

# The table of docs/performance.md, which is always measured in one run.
TABLE = {
    **{
        precision: functools.partial(generation.resident, precision=precision)
        for precision in generation.FORMATS
    },
    "drafts": drafts.resident,
    "streaming": paging.from_the_page_cache,
    "disk-drafts": drafts.from_the_disk,
    "disk": paging.from_the_disk,
    "turns": paging.models_in_turn,
    "schema": constraints.under_a_schema,
    "embedding": text.embedding,
    "tokenizing": text.tokenizing,
    "programs": programs.exported_programs,
    "estimate": programs.estimator,
}
# These run only when they are named.
OTHERS = {
    "load": generation.under_load,
    "mixture-answers": mixtures.answers,
    "mixture": mixtures.resident,
    "experts": mixtures.paged,
    "hybrid": generation.hybrid,
    "gguf": gguf_files.beside_llama_cpp,
    "perplexity": perplexity.of_gguf_files,
    "large-mixture": large_mixture.in_a_small_budget,
    "latency": latency.beside_large_jobs,
    "mixed": mixed.beside_the_router,
    "sampling": sampling.top_p,
    "quality": tuning.quality,
    "training": tuning.training,
    "scaling": paging.scaling,
}
BENCHMARKS = TABLE | OTHERS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ollama", type=Path, required=True)
    parser.add_argument("--llama-cpp", type=Path, required=True, help="the folder that it is built in")
    parser.add_argument("--work", type=Path, required=True, help="where models are kept between runs")
    parser.add_argument("--publish", action="store_true", help="write the table into docs/performance.md")
    parser.add_argument("only", nargs="*", choices=BENCHMARKS, help="default: the parts of that table")
    arguments = parser.parse_args()
    if arguments.publish and arguments.only:
        parser.error("the table is published only from one whole run, so name no parts")
    shop = Workshop(arguments.work.absolute(), arguments.ollama, arguments.llama_cpp.absolute())
    (shop.folder / "models").mkdir(parents=True, exist_ok=True)
    print(report.table([]))
    rows = []
    for name in arguments.only or TABLE:
        try:
            for row in BENCHMARKS[name](shop):
                print(row.markdown(), flush=True)
                rows.append(row)
        except unittest.SkipTest as reason:
            print(f"The rest of {name} is left out: {reason}", file=sys.stderr)
    (shop.folder / "performance.svg").write_text(report.chart(rows))
    if arguments.publish:
        report.publish(rows, ROOT / "docs/performance.md")


if __name__ == "__main__":
    main()
