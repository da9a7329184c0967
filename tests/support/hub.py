"""A model hub on loopback, which can be told to misbehave."""

import collections
import hashlib
import http.server
import json
import threading
import time

COMMIT = "c0ffee" + "0" * 34
WEIGHTS = (".safetensors", ".gguf")
INHERITED = [
    "HF_HUB_CACHE",
    "HUGGINGFACE_HUB_CACHE",
    "HF_TOKEN",
    "HUGGING_FACE_HUB_TOKEN",
    "HF_TOKEN_PATH",
    "HF_HUB_DISABLE_IMPLICIT_TOKEN",
    "HF_HUB_OFFLINE",
    "TRANSFORMERS_OFFLINE",
]


class Hub(http.server.ThreadingHTTPServer):
    """Serves a folder as org/name. Weights are redirected to another host name, as large files are."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = {
            str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()
        }
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commit = COMMIT
        self.token = None
        self.ends_at = None  # No byte of the weights from here on is sent.
        self.corrupts = self.ignores_ranges = False
        self.refusals = {}  # For a method and the end of a path: a status and headers for each next request.
        self.requests = []  # Of each: the time, the method, the path, and the Authorization header.
        self.downloads = []  # Of each: the file, the first byte, and the Authorization header.
        self.served = collections.Counter()  # The bytes of each file that have been asked for.
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def variables(self, home):
        """Settings that lead a client here, and to a cache under `home`, whatever the environment has."""
        return dict.fromkeys(INHERITED, "") | {"HF_HOME": str(home), "HF_ENDPOINT": self.url, "no_proxy": "*"}

    def next_refusal(self, method, path):
        for (wanted, end), refusals in self.refusals.items():
            if method == wanted and path.endswith(end) and refusals:
                return refusals.pop(0)
        return None


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", sent=None, **headers):
        self.send_response(status)
        for key, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(key.replace("_", "-"), value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:sent])

    def do_GET(self):
        hub, commit = self.server, self.server.commit
        name = self.path.split(f"/{commit}/")[-1]
        hub.requests.append((time.time(), self.command, self.path, self.headers["Authorization"]))
        if refusal := hub.next_refusal(self.command, self.path):
            self.reply(refusal[0], b"Come back later", **refusal[1])
        elif self.path.startswith("/storage/"):
            self.send_file(name, "storage-has-etags-of-its-own")
        elif hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.reply(401)
        elif self.path in [f"/api/models/org/name/revision/{revision}" for revision in ["main", commit]]:
            self.reply(
                200,
                json.dumps({"sha": commit, "siblings": [{"rfilename": name} for name in hub.files]}).encode(),
            )
        elif name not in hub.files:
            self.reply(404)
        elif name.endswith(WEIGHTS):
            content, location = hub.files[name], f"http://localhost:{hub.server_port}/storage/{commit}/{name}"
            self.reply(
                302,
                Location=location,
                X_Linked_ETag=f'"{hashlib.sha256(content).hexdigest()}"',
                X_Linked_Size=len(content),
            )
        else:
            self.send_file(
                name, hashlib.sha1(b"blob %d\0" % len(hub.files[name]) + hub.files[name]).hexdigest()
            )

    do_HEAD = do_GET

    def send_file(self, name, etag):
        hub, weights = self.server, name.endswith(WEIGHTS)
        first, last = ("bytes=0-" if hub.ignores_ranges else self.headers.get("Range", "bytes=0-"))[6:].split(
            "-"
        )
        first, end = int(first), int(last) + 1 if last else None
        content = hub.files[name][::-1] if weights and hub.corrupts else hub.files[name]
        if self.command == "GET":
            hub.downloads.append((name, first, self.headers["Authorization"]))
            hub.served[name] += len(content[first:end])
        self.reply(
            206 if first or end else 200,
            content[first:end],
            hub.ends_at - first if weights and hub.ends_at else None,
            ETag=f'"{etag}"',
        )
