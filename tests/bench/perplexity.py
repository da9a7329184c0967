"""Perplexity of GGUF files beside llama.cpp's, and what keeping the KV cache in int8 adds to it."""

import concurrent.futures
import math
import re
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tests.bench.gguf_files import every_file
from tests.bench.report import Row
from tests.bench.timing import THREADS
from tests.bench.workshop import GRANITE, SMOLLM2

LENGTH = 256
# Any change of rounding tips some of a mixture's choices of experts, which takes more tokens to average out.
WINDOWS = {SMOLLM2: 8, GRANITE: 32}


def perplexity(server, windows, context=1):
    """Of each window's tokens after its first `context`. Each one's logits come from a request of its own,
    as they do when a model is served."""

    def loss(ids):
        losses = []
        for at in range(context, len(ids)):
            starts = at == context
            (reply,) = server.api.Generate(
                model="model",
                tokens={"ids": ids[0 if starts else at - 1 : at]},
                conversation={"id": str(hash(tuple(ids))), "start": starts},
                max_tokens=0,
                return_logits=True,
            )
            logits = np.array(reply.logits, np.float64)
            logits -= logits.max()
            losses.append(np.log(np.exp(logits).sum()) - logits[ids[at]])
        return statistics.mean(losses)

    with concurrent.futures.ThreadPoolExecutor(len(windows)) as pool:
        return math.exp(statistics.mean(pool.map(loss, windows)))


def by_llama_cpp(shop, file, windows):
    """Its perplexity, and the windows of tokens that it cut the text into."""
    with tempfile.TemporaryDirectory(dir=shop.folder) as scratch:
        text, logits = Path(scratch, "text"), Path(scratch, "logits")
        text.write_text(shop.text())
        command = [
            shop.llama_cpp / "bin/llama-perplexity", "--model", file, "--file", text, "--no-escape",
            "--ctx-size", LENGTH, "--chunks", windows, "--threads", THREADS, "--save-all-logits", logits,
        ]  # fmt: skip
        result = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
        found = re.search(r"Final estimate: PPL = ([\d.]+)", result.stdout + result.stderr)
        assert found, result.stderr[-2000:]
        # They follow a mark of 8 bytes and three counts.
        tokens = np.fromfile(logits, np.int32, windows * LENGTH, offset=20)
    return float(found[1]), tokens.reshape(windows, LENGTH).tolist()


def of_gguf_files(shop):
    # llama.cpp scores the tokens after each window's middle one.
    context = LENGTH // 2 + 1
    for label, repository, file in every_file(shop):
        theirs, windows = by_llama_cpp(shop, file, WINDOWS[repository])
        with shop.ballast("--activation-cache", 0, memory="6GiB") as server:
            server.load("model", file)
            ours = perplexity(server, windows, context)
            yield Row(label, "perplexity", ours, "llama.cpp", theirs, 1 / 1.005)
            if label.endswith("Q8_0"):
                server.load("model", file, state_dtype="int8")
                quantized = perplexity(server, windows, context)
                yield Row(
                    f"{label}, state in int8", "perplexity", quantized, "state in 16 bits", ours, 1 / 1.01
                )
