"""Models that do not fit, alone or together."""

import concurrent.futures
import functools
import itertools
import json
import mmap
import os
import re
import shutil
import tempfile
from pathlib import Path

import torch

from tests.bench.generation import decode_rate, streams_rate
from tests.bench.report import Row, against
from tests.bench.servers import LlamaServer
from tests.bench.timing import THREADS, medians, timed
from tests.bench.workshop import SMALL_SMOLLM2, SMOLLM2, drop_from_cache, prompt, published
from tests.gpu import peers
from tests.support.daemon import MIB
from tests.support.programs import run


def distinct_copy(file, copy, number):
    """It differs in its last weight, so that no server takes two copies for one."""
    copy.write_bytes(file.read_bytes()[:-2] + bytes([number, 0]))
    drop_from_cache(copy)
    return copy


def models_in_turn(shop):
    source, (gguf,) = published(SMALL_SMOLLM2), shop.published_gguf(SMALL_SMOLLM2, "F16")
    with (
        tempfile.TemporaryDirectory(dir=shop.folder) as routed,
        tempfile.TemporaryDirectory(dir=shop.folder) as own,
    ):
        files = [distinct_copy(gguf, Path(routed, f"turn-{number}.gguf"), number) for number in range(4)]
        folders = [shutil.copytree(source, Path(own, file.stem)) for file in files]
        for number, folder in enumerate(folders):
            distinct_copy(source / "model.safetensors", folder / "model.safetensors", number)
        flags = ["--models-dir", routed, "--models-max", 2, "--parallel", 1, "--ctx-size", 512]
        with (
            shop.ballast(memory="600MiB") as ours,
            LlamaServer(shop.llama_cpp, *flags) as llama,
            shop.ollama(most_loaded=2) as ollama,
        ):
            for folder, file in zip(folders, files, strict=True):
                ours.load(file.stem, folder)
                ollama.create(file.stem, file)
            peaks = {server.label: 0 for server in (ours, llama, ollama)}

            def first_token(server):
                seconds = sum(timed(server.generate, file.stem, prompt(8), 1)[0] for file in files)
                peaks[server.label] = max(peaks[server.label], server.resident() / MIB)
                return 1e3 * seconds / len(files)

            times = dict(zip(peaks, medians(first_token, [ours, llama, ollama]), strict=True))
    yield against("First token, four 135M models in turn with room for two", "ms", times, 15)
    yield against("Peak memory of that", "MiB", peaks, 1)


def just_written(folder, copy):
    """In the pieces that a download comes in, so that the kernel caches it in small pages."""

    def write(source, target):
        with Path(source).open("rb") as reader, Path(target).open("wb", buffering=0) as writer:
            shutil.copyfileobj(reader, writer, 16 << 10)

    return shutil.copytree(folder, copy, copy_function=write, dirs_exist_ok=True)


def from_the_page_cache(shop):
    folder = published(SMOLLM2)
    drop_from_cache(folder / "model.safetensors")
    torch.set_num_threads(THREADS)
    with (
        tempfile.TemporaryDirectory(dir=shop.folder) as scratch,
        shop.ballast(memory="384MiB") as small,
        shop.ballast(memory="6GiB", state=shop.folder / "state") as large,
    ):

        def rates(name, path, *others, **options):
            small.load(name, path, **options)
            large.load(name, folder, **options)
            subjects = [functools.partial(decode_rate, server, name, 16) for server in (small, large)]
            return medians(lambda subject: subject(), [*subjects, *others])

        def row(work, ours, resident):
            return Row(f"Decode in 384 MiB, {work}", "tokens/s", ours, "itself, resident", resident, 0.85)

        # Ballast reads the file back first. The peer would cache it in small pages, and keep those mapped.
        large.load("bf16", folder)
        large.generate("bf16", prompt(4), 1)
        with peers.opened(folder, "cpu", 384 * MIB) as peer:
            ours, resident, theirs = rates("bf16", folder, lambda: peer.decode_rate([5] * 4, 3))
        yield row("bf16", ours, resident)
        yield Row("The same, beside offloading", "tokens/s", ours, "accelerate", theirs, 4)
        yield row("bf16, a file just written", *rates("written", just_written(folder, scratch)))
        yield row("int4", *rates("int4", folder, quantize="int4"))


def disk_rate(path, readers=4, piece=8 * MIB):
    """GB/s, past the page cache."""
    size, file = path.stat().st_size, os.open(path, os.O_RDONLY | os.O_DIRECT)

    def read(first):
        with mmap.mmap(-1, piece, mmap.MAP_PRIVATE) as buffer:
            buffer.madvise(mmap.MADV_HUGEPAGE)  # Small pages cut a read into many requests.
            return sum(os.preadv(file, [buffer], at) for at in range(first * piece, size, readers * piece))

    with concurrent.futures.ThreadPoolExecutor(readers) as pool:
        seconds, total = timed(lambda: sum(pool.map(read, range(readers))))
    os.close(file)
    return total / seconds / 1e9


def bytes_from_disk(server):
    """By the kernel's count, which leaves out what the page cache served."""
    return int(re.search(r"read_bytes: (\d+)", Path(f"/proc/{server.process.pid}/io").read_text())[1])


def read_in_decode(server, tokens):
    """Bytes from the disk, and seconds, for each token."""
    before = bytes_from_disk(server)
    seconds, _ = timed(server.generate, "1.7B", prompt(4), tokens)
    return (bytes_from_disk(server) - before) / tokens, seconds / tokens


def from_the_disk(shop):
    folder = published(SMOLLM2)
    weights = folder / "model.safetensors"
    size = weights.stat().st_size
    drop_from_cache(weights)
    with shop.ballast("--page-cache", "drop", memory="384MiB") as server:
        server.load("1.7B", folder)

        def ours():
            read, seconds = read_in_decode(server, 2)
            return read / seconds / 1e9

        rate, disk = medians(lambda subject: subject(), [ours, lambda: disk_rate(weights)])
        yield Row("Reading from disk in 384 MiB, bf16", "GB/s", rate, "the disk", disk, 0.8)
        eight, one = medians(functools.partial(streams_rate, server, "1.7B", 2), [8, 1])
        yield Row("8 streams of that", "tokens/s", eight, "1 stream", one)
    least = json.loads(run("ballast", "estimate", folder, "--json", "--seq-len", 16).stdout)[
        "min_budget_bytes"
    ]
    with shop.ballast("--page-cache", "drop", memory=str(int(least) + size * 8 // 10)) as server:
        server.load("1.7B", folder)
        (read,) = medians(lambda tokens: read_in_decode(server, tokens)[0], [4])
    yield Row(
        "Read for each token, with room for 80% of bf16", "GB", read / 1e9, "its weights", size / 1e9, 4
    )


def scaling(shop):
    """The cost of each unit of a job, beside that of a tenth of the job."""
    folder = shop.model("135M")
    with shop.ballast(memory="2GiB") as few, shop.ballast(memory="2GiB") as many:
        for server, count in [(few, 100), (many, 1000)]:
            for number in range(count):
                server.load(f"model-{number}", folder)
                server.api.EvictModel(model=f"model-{number}")
        names = (f"model-{number}" for number in itertools.count())
        large, small = medians(
            lambda server: 1e3 * timed(server.generate, next(names), prompt(8), 1)[0], [many, few]
        )
        yield Row("A first request, among 1,000 models", "ms", large, "among 100", small)
        large, small = medians(functools.partial(streams_rate, few, "135M", 16), [60, 6])
        yield Row("60 clients", "tokens/s", large, "6 clients", small)
        large, small = medians(
            lambda tokens: tokens / timed(few.generate, "135M", prompt(tokens), 1)[0], [2000, 200]
        )
        yield Row("Prefill of 2,000, 135M", "tokens/s", large, "prefill of 200", small)
        prefix = prompt(1000)
        texts = [lambda: prefix, lambda: prompt(1000)]
        warm, cold = medians(lambda text: 1e3 * timed(few.generate, "135M", text() + prompt(8), 1)[0], texts)
        yield Row("First token after 1,000 cached and 8 new", "ms", warm, "none cached", cold)
