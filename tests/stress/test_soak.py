"""Every kind of model and request, in ever new shapes, leaves nothing behind."""

import concurrent.futures
import os
import random
import shutil
import time

import grpc
import pytest
import torch
from tritonclient.utils import InferenceServerException

from tests.support import adapters, chat, exported, models
from tests.support.daemon import MIB, eventually

GENERATORS = ["llama", "windowed", "mamba", "mamba2", "gpt2", "bf16", "int4", "adapter"]
NAMES = [*GENERATORS, "bert", "reranker", "program", "script"]


@pytest.fixture
def folder(zoo, tmp_path):
    root = shutil.copytree(zoo, tmp_path / "models")
    chat.with_template(root / "llama")
    models.save(root / "gpt2", models.gpt2(), torch.float16)
    models.save(root / "bf16", models.llama(), torch.bfloat16)
    (shutil.copytree(root / "bf16", root / "int4") / "ballast.yaml").write_text("quantize: int4")
    adapters.save(root / "adapter", root / "llama")
    models.save(
        root / "reranker",
        models.bert(models.transformers.BertForSequenceClassification, num_labels=1),
        tokenizer="word_piece",
    )
    exported.export_case(root / "program", "convolutions")
    (root / "script").mkdir()
    torch.jit.trace(exported.made(exported.mlp), exported.noise(2, 77)).save(root / "script/model.pt")
    return root


def actions(daemon, rng):
    def ids(most=300):
        return {"ids": models.random_ids(rng.randint(1, most), rng.randrange(50))}

    def text():
        return " ".join(rng.choices(["ship", "keel", "é", "7", "🚢"], k=rng.randint(1, 30)))

    def generate(**fields):
        return daemon.api.Generate(model=rng.choice(GENERATORS), tokens=ids(), ignore_eos=True, **fields)

    def cancel():
        call = generate(max_tokens=300)
        time.sleep(rng.random() / 100)
        call.cancel()

    def converse():
        name, key = rng.choice(GENERATORS), str(rng.random())
        for turn in ({"start": True}, {}, {"end": True}):
            list(
                daemon.api.Generate(
                    model=name, tokens=ids(100), max_tokens=3, conversation=turn | {"id": key}
                )
            )

    def manage():
        name = rng.choice(NAMES)
        rng.choice([daemon.api.EvictModel, daemon.api.UnloadModel])(model=name)
        daemon.load(name)

    def over_http():
        body = {"model": "llama", "messages": [{"role": "user", "content": text()}], "max_tokens": 4}
        status, reply = chat.post(daemon, "/v1/chat/completions", body)
        assert status == 200 or "is unloaded" in reply["error"]["message"]

    return [
        lambda: list(generate(max_tokens=rng.randint(1, 20), temperature=rng.choice([0, 1]))),
        lambda: daemon.api.Embed(model="bert", texts=[text() for _ in range(rng.randint(1, 9))]),
        lambda: daemon.api.Rerank(model="reranker", query=text(), texts=[text(), text()]),
        lambda: exported.answer(
            daemon,
            "program",
            {"input": exported.noise(rng.randint(1, 4), 3, 2 * rng.randint(10, 30), 2 * rng.randint(10, 30))},
        ),
        lambda: exported.answer(daemon, "script", {"input": exported.noise(rng.randint(1, 200), 77)}),
        lambda: adapters.tune(
            daemon, "llama", [{"text": text()}], output=f"tuned-{rng.client}", steps=1, overwrite=True
        ),
        lambda: daemon.api.Estimate(model=rng.choice(GENERATORS)),
        cancel,
        converse,
        manage,
        over_http,
    ]


def churn(daemon, rounds, seed):
    def client(number):
        rng = random.Random(4 * seed + number)
        rng.client = number
        every = actions(daemon, rng)
        for _ in range(rounds):
            for action in rng.sample(every, len(every)):
                try:
                    action()
                except (grpc.RpcError, InferenceServerException) as error:
                    if "is unloaded" not in str(error):
                        raise

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(client, range(4)))


def at_rest(daemon):
    """Its resident size, threads and descriptors, with the ledger in balance."""
    names = [model.name for model in daemon.api.ListModels().models]
    for conversation in daemon.api.ListConversations().conversations:
        daemon.api.DeleteConversation(model=conversation.model, id=conversation.id)
    for name in sorted(names, key="llama".__eq__):
        daemon.api.EvictModel(model=name)
    daemon.api.Trim(aggressive=True)
    held = ("weights", "activations", "state", "cache", "metadata", "staging", "gradients", "optimizer")
    eventually(lambda: not any(map(daemon.used, held)))
    total = daemon.api.GetMemory().devices[0].total
    assert total.allocated_bytes - total.freed_bytes == total.used_bytes
    counts = [len(os.listdir(f"/proc/{daemon.process.pid}/{kind}")) for kind in ("task", "fd")]
    return daemon.status("RssAnon"), *counts


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_it_stays_flat(start, folder, amount):
    daemon = start("--models", folder, "--trust-torchscript", memory="384MiB", drafts=True)
    end, samples = time.monotonic() + amount(0, 1800), []
    while len(samples) < 3 or time.monotonic() < end:
        churn(daemon, amount(5, 100), len(samples))
        samples.append(at_rest(daemon))
    print(f"{daemon.metric('ballast_requests_total'):.0f} requests; bytes, threads, descriptors: {samples}")
    # Threads for HTTP and for gRPC come and go.
    for first, last, slack in zip(samples[0], samples[-1], (6 * MIB, 6, 3), strict=True):
        assert last <= first + slack, samples
