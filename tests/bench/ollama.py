"""Ollama as a peer, serving the same files as Ballast."""

import json
import os
import socket
import subprocess
import urllib.request

from tests.support.daemon import eventually


class Ollama:
    def __init__(self, program, home, threads):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.host = f"127.0.0.1:{free.getsockname()[1]}"
        self.program, self.threads = program, threads
        home.mkdir(parents=True, exist_ok=True)
        self.home = home
        self.env = os.environ | {
            "HOME": str(home),
            "OLLAMA_HOST": self.host,
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_KEEP_ALIVE": "-1",
            "no_proxy": "*",
        }
        with (home / "log").open("w") as log:
            self.process = subprocess.Popen([program, "serve"], env=self.env, stdout=log, stderr=log)
        eventually(lambda: self.command("list").returncode == 0)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()

    def command(self, *arguments):
        return subprocess.run([self.program, *arguments], env=self.env, capture_output=True, text=True)

    def create(self, name, folder):
        (self.home / "Modelfile").write_text(f"FROM {folder}\n")
        result = self.command("create", name, "-f", self.home / "Modelfile")
        assert result.returncode == 0, result.stderr

    def post(self, path, **body):
        request = urllib.request.Request(f"http://{self.host}/api/{path}", json.dumps(body).encode())
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.load(response)

    def generate(self, name, prompt, max_tokens):
        """Returns the counts of prompt tokens and of new ones."""
        options = {
            "num_predict": max_tokens,
            "temperature": 1,
            "top_k": 40,
            "top_p": 1,
            "repeat_penalty": 1,
            "num_thread": self.threads,
            "num_gpu": 0,
        }
        reply = self.post("generate", model=name, prompt=prompt, raw=True, stream=False, options=options)
        return reply["prompt_eval_count"], reply["eval_count"]
