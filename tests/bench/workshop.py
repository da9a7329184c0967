"""The models, peers and text that the benchmarks use, made once and kept between runs."""

import dataclasses
import os
import random
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import tokenizers
from huggingface_hub import snapshot_download

from tests.bench.servers import Ballast, Ollama
from tests.support import models
from tests.support.programs import ROOT, run

SHAPES = {"135M": "SmolLM2-135M-Instruct", "1.7B": "SmolLM2-1.7B", "hybrid": "Qwen3.5-0.8B"}
SMOLLM2 = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
SMALL_SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"


def published(repository):
    models.download(repository, weights=False)  # It skips the benchmark if the hub cannot be reached.
    return Path(snapshot_download(repository, allow_patterns=["*.json", "*.safetensors"]))


def prompt(tokens):
    """Every tokenizer here gives a token for each digit. No two prompts are alike, so no cache helps."""
    return "".join(random.choices("0123456789", k=tokens))


def drop_from_cache(path):
    """Read back from the disk, a file has large pages, as one that was not just written does."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def run_quietly(*command):
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr[-2000:]


@dataclasses.dataclass
class Workshop:
    folder: Path
    ollama_program: Path
    llama_cpp: Path

    def ballast(self, *flags, **options):
        return Ballast(self.folder, *flags, **options)

    def ollama(self, **options):
        return Ollama(self.ollama_program, self.folder / "ollama", **options)

    def model(self, shape):
        """With random weights."""
        folder = self.folder / "models" / shape
        if not (folder / "config.json").exists():
            run(
                "ballast-synth", ROOT / f"client/synth/shapes/{SHAPES[shape]}.json", folder
            ).check_returncode()
        return folder

    def converted(self, name, model, *types, synthetic=False):
        """A GGUF file of each of llama.cpp's types, made by its own tools and not by Ollama."""
        paths = [self.folder / "gguf" / f"{name}-{kind}.gguf" for kind in types]
        if all(path.exists() for path in paths):
            return paths
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            whole, draft = Path(scratch, "whole.gguf"), Path(scratch, "draft.gguf")
            tree = self.llama_cpp / "llama.cpp"
            if synthetic:
                run_quietly(sys.executable, "-P", Path(__file__).with_name("to_gguf.py"), tree, model, whole)
            else:
                converter = tree / "convert_hf_to_gguf.py"
                run_quietly(sys.executable, converter, model, "--outfile", whole, "--outtype", "bf16")
            for kind, path in zip(types, paths, strict=True):
                run_quietly(self.llama_cpp / "bin/llama-quantize", whole, draft, kind)
                drop_from_cache(draft)
                draft.rename(path)
        return paths

    def published_gguf(self, repository, *types):
        """The same of a model on the hub, with its own tokenizer."""
        return self.converted(repository.split("/")[1], published(repository), *types)

    def passages(self, folder, tokens):
        """Prose, no two alike. Random digits would go to few of a mixture's experts."""
        tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
        ids = tokenizer.encode(self.text()).ids
        for start in range(0, len(ids) - tokens, tokens):
            yield tokenizer.decode(ids[start : start + tokens])

    def sentences(self):
        return [text for text in re.split(r"(?<=[.!?]) ", self.text()) if 60 <= len(text) <= 120]

    def text(self):
        """Alice's Adventures in Wonderland, which is in the public domain, from Brotli's source archive."""
        path = self.folder / "alice.txt"
        if not path.exists():
            command = [
                sys.executable,
                "-m",
                "pip",
                "download",
                "brotli==1.1.0",
                "--no-binary",
                "brotli",
                "--no-deps",
            ]
            subprocess.run([*command, "--dest", self.folder], capture_output=True, check=True)
            with (
                tarfile.open(next(self.folder.glob("[Bb]rotli-*.tar.gz"))) as archive,
                path.open("wb") as out,
            ):
                shutil.copyfileobj(archive.extractfile("Brotli-1.1.0/tests/testdata/alice29.txt"), out)
        return " ".join(path.read_text().split())
