"""What quantizing costs in perplexity, and training beside peft."""

import multiprocessing
import re
import time
from pathlib import Path

import torch
from tokenizers import Tokenizer

from tests.bench.perplexity import perplexity
from tests.bench.report import Row
from tests.bench.timing import ROUNDS, THREADS, medians
from tests.bench.workshop import prompt
from tests.support import adapters, models
from tests.support.daemon import MIB

BATCH, LENGTH, RANK = 4, 256, 8


def quality(shop):
    for label, repository in [
        ("GPT-2", "openai-community/gpt2"),
        ("SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    ]:
        folder = models.download(repository)
        ids = Tokenizer.from_file(f"{folder}/tokenizer.json").encode(shop.text()).ids
        windows = [ids[at : at + 256] for at in range(0, 32_000, 4000)]
        figures = {}
        with shop.ballast(memory="2GiB") as server:
            for quantize in ("none", "int8", "int4"):
                server.load("model", folder, quantize=quantize)
                figures[quantize] = perplexity(server, windows)
        for quantize, rise in [("int8", 0.01), ("int4", 0.1)]:
            yield Row(
                f"{label}, {quantize}",
                "perplexity",
                figures[quantize],
                "unquantized",
                figures["none"],
                1 / (1 + rise),
            )


class Peft:
    """It lives in a process of its own, whose peak is then its own."""

    @classmethod
    def begin(cls, folder):
        torch.set_num_threads(THREADS)
        base = models.transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
        base.gradient_checkpointing_enable({"use_reentrant": False})
        cls.model = adapters.adapt(base, r=RANK, init_lora_weights=True).train()
        cls.optimizer = torch.optim.AdamW([p for p in cls.model.parameters() if p.requires_grad])

    @classmethod
    def step(cls):
        ids, start = torch.randint(1000, (BATCH, LENGTH)), time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16):
            loss = cls.model(input_ids=ids, labels=ids).loss
        loss.backward()
        cls.optimizer.step()
        cls.optimizer.zero_grad()
        return time.perf_counter() - start

    @staticmethod
    def peak():
        return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def step_seconds(server, name, batch):
    data = [{"text": prompt(LENGTH)} for _ in range(batch)]
    _, step, _ = adapters.tune(
        server, name, data, rank=RANK, batch=batch, seq_len=LENGTH, truncate=True, steps=1, overwrite=True
    )
    assert step.tokens == batch * LENGTH
    return step.seconds


def training(shop):
    spawn = multiprocessing.get_context("spawn")
    folder = shop.model("135M")
    with shop.ballast(memory="2GiB") as server, spawn.Pool(1, Peft.begin, [folder]) as peer:
        subjects = [lambda: step_seconds(server, "135M", BATCH), lambda: peer.apply(Peft.step)]
        ours, theirs = medians(lambda subject: BATCH * LENGTH / subject(), subjects, ROUNDS)
        yield Row("Tuning, 135M", "tokens/s", ours, "peft", theirs, 0.7)
        yield Row(
            "Peak memory of tuning", "MiB", server.resident() / MIB, "peft", peer.apply(Peft.peak) / MIB, 1
        )
    shop.model("1.7B")
    with shop.ballast(memory="768MiB") as server:
        print(f"1.7B trains at {LENGTH / step_seconds(server, '1.7B', 1):.1f} tokens/s")
        yield Row("Peak memory of tuning 1.7B", "MiB", server.resident() / MIB, "its budget", 768, 1)
