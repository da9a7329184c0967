"""Embedding and tokenizing, beside the libraries, which run in this process and so pay for no transport."""

import random
import tempfile

import numpy as np
import onnxruntime
import sentence_transformers
import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from tests.bench.report import Row
from tests.bench.timing import THREADS, medians, timed
from tests.bench.workshop import MINILM
from tests.support import models
from tests.support.programs import run


def onnx_encoder(folder):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), options
    )
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.enable_padding()

    def encode(texts):
        encodings = tokenizer.encode_batch(texts)
        ids, mask = np.array([e.ids for e in encodings]), np.array([e.attention_mask for e in encodings])
        (states,) = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
        sums = (states * mask[..., None]).sum(axis=1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    return encode


def embedding(shop):
    torch.set_num_threads(THREADS)
    folder = models.download(MINILM)
    sentences = shop.sentences()
    library = sentence_transformers.SentenceTransformer(folder, device="cpu")
    with shop.ballast("--activation-cache", 0, memory="1GiB") as server:
        server.load("encoder", folder)
        encoders = [
            lambda texts: server.embed("encoder", text_input=texts),
            library.encode,
            onnx_encoder(folder),
        ]
        for encode in encoders[1:]:
            models.assert_close(encoders[0](sentences[:4]), encode(sentences[:4]))
        for size, calls in [(1, 100), (32, 6)]:
            batches = [random.Random(call).sample(sentences, size) for call in range(calls)]
            seconds = medians(
                lambda encode, batches=batches: timed(lambda: list(map(encode, batches)))[0], encoders
            )
            ours, transformers, onnx = (size * calls / taken for taken in seconds)
            yield Row(
                f"MiniLM, batches of {size}", "texts/s", ours, "sentence-transformers", transformers, 1.2
            )
            yield Row(f"MiniLM, batches of {size}", "texts/s", ours, "ONNX Runtime", onnx, 1)


def tokenizing(shop):
    text = shop.text()
    with tempfile.NamedTemporaryFile("w") as file:
        print(text, end="", file=file, flush=True)
        for kind, repository in [
            ("BPE", "openai-community/gpt2"),
            ("WordPiece", MINILM),
            ("Unigram", "FacebookAI/xlm-roberta-base"),
        ]:
            path = f"{models.download(repository, weights=False)}/tokenizer.json"
            library = Tokenizer.from_file(path)
            library.no_truncation()

            def ours(path=path):
                seconds, count = run("tokenizer_bench", path, file.name).stdout.split()
                return int(count) / float(seconds)

            def theirs(library=library):
                seconds, (encoding,) = timed(library.encode_batch_fast, [text])
                return len(encoding) / seconds

            mine, other = medians(lambda subject: subject() / 1e6, [ours, theirs])
            yield Row(f"Tokenizing, {kind}", "M tokens/s", mine, "tokenizers", other, 1)
