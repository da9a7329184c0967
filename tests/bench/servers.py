"""Ballast and its peers, each behind its own API. `generate` counts the prompt's tokens and the new.

All of them sample, since Ollama gives up on a model that greedily repeats itself.
"""

import contextlib
import json
import os
import re
import socket
import subprocess
import tempfile
import urllib.request
from pathlib import Path

from tests.bench.timing import THREADS
from tests.support.daemon import Daemon, eventually, ids_of, parameter_of

CONTEXT = 2304
STREAMS = 8
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call_http(address, path, **body):
    data = json.dumps(body).encode() if body else None
    request = urllib.request.Request(f"http://{address}/{path}", data, {"Content-Type": "application/json"})
    with DIRECT.open(request) as response:
        return json.loads(response.read().decode(errors="replace") or "{}")


class Ballast(Daemon):
    label = "Ballast"

    def __init__(self, work, *flags, memory, state=None, draft="none"):
        """With no `state`, it has an empty one. Like its peers, it drafts only if it is told to."""
        self.scratch = tempfile.TemporaryDirectory(dir=work)
        flags = (
            "--models",
            work / "models",
            "--threads",
            THREADS,
            "--disk",
            "20GiB",
            "--draft",
            draft,
            *flags,
        )
        super().__init__(*flags, state=state or self.scratch.name, memory=memory)

    def close(self):
        super().close()
        self.scratch.cleanup()

    def generate(self, name, prompt, max_tokens):
        result = super().generate(
            name, prompt, max_tokens=max_tokens, temperature=1.0, top_k=40, ignore_eos=True
        )
        return parameter_of(result, "prompt_tokens"), len(ids_of(result))

    def resident(self):
        return self.status("VmHWM")


class Peer:
    def __init__(self, log):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.http = f"127.0.0.1:{self.port}"
        self.log = log

    def start(self, command, env, ready):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(list(map(str, command)), env=env, stdout=log, stderr=log)

        def answers():
            assert self.process.poll() is None, self.log.read_text()[-2000:]
            with contextlib.suppress(OSError):
                return self.call(ready)

        eventually(answers)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()

    def call(self, path, **body):
        return call_http(self.http, path, **body)

    def resident(self):
        """Now, with its children, which serve the models."""
        total = 0
        for path in Path("/proc").glob("[0-9]*/status"):
            with contextlib.suppress(OSError):
                fields = dict(re.findall(r"(\w+):\s+(\d+)", path.read_text()))
                if self.process.pid in (int(fields["Pid"]), int(fields["PPid"])):
                    total += 1024 * int(fields.get("VmRSS", 0))
        return total


class LlamaServer(Peer):
    label = "llama.cpp"

    def __init__(self, build, *flags, spins=True):
        """Where several share the cores, a thread that `spins` as it waits holds up the others."""
        super().__init__(build / "server.log")
        env = dict(os.environ)
        if not spins:
            env, flags = env | {"OMP_WAIT_POLICY": "passive"}, (*flags, "--poll", 0)
        command = [
            build / "bin/llama-server",
            "--port",
            self.port,
            "--threads",
            THREADS,
            "--cache-ram",
            0,
            *flags,
        ]
        self.start(command, env, "health")

    def peak(self):
        return 1024 * int(
            re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]
        )

    def generate(self, name, prompt, max_tokens):
        reply = self.call(
            "completion", model=name, prompt=prompt, n_predict=max_tokens, ignore_eos=True,
            temperature=1, top_k=40, top_p=1, min_p=0,
        )  # fmt: skip
        return reply["tokens_evaluated"], reply["tokens_predicted"]


class Ollama(Peer):
    label = "Ollama"

    def __init__(self, program, home, most_loaded=1):
        home.mkdir(parents=True, exist_ok=True)
        super().__init__(home / "log")
        self.program, self.home, self.only = program, home, None
        self.env = os.environ | {
            "HOME": str(home),
            "OLLAMA_HOST": f"127.0.0.1:{self.port}",
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_KEEP_ALIVE": "-1",
            "OLLAMA_MAX_LOADED_MODELS": str(most_loaded),
            "no_proxy": "*",
        }
        self.start([program, "serve"], self.env, "api/version")

    def has(self, name):
        return any(model["name"] == f"{name}:latest" for model in self.call("api/tags")["models"])

    def create(self, name, source):
        """From a GGUF file."""
        if not self.has(name):
            (self.home / "Modelfile").write_text(f"FROM {source}\n")
            command = [self.program, "create", name, "-f", self.home / "Modelfile"]
            subprocess.run(command, env=self.env, capture_output=True, check=True)

    def serve_only(self, file):
        """It then answers to any name, as llama.cpp's server does."""
        self.only = file.stem.lower()
        self.create(self.only, file)

    def generate(self, name, prompt, max_tokens):
        name = self.only or name
        options = {
            "num_predict": max_tokens, "temperature": 1, "top_k": 40, "top_p": 1, "repeat_penalty": 1,
            "num_thread": THREADS, "num_gpu": 0, "num_ctx": CONTEXT,
        }  # fmt: skip
        reply = self.call("api/generate", model=name, prompt=prompt, raw=True, stream=False, options=options)
        return reply["prompt_eval_count"], reply["eval_count"]
