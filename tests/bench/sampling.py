"""Picking a token, beside a sampler that sorts the whole vocabulary."""

from tests.bench.report import Row
from tests.support.programs import run


def top_p(_shop):
    for line in run("sampler_bench").stdout.splitlines():
        work, ours, sorting = line.split("\t")
        yield Row(f"Top-p over 151,936 logits, {work}", "ms", float(ours), "a full sort", float(sorting), 10)
