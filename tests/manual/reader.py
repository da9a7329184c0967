"""Follows one page as a reader would. examples.py starts it in namespaces and a home of its own."""

import fcntl
import http.server
import os
import re
import signal
import subprocess
import sys
import threading
import traceback
from pathlib import Path

from tests.manual import pages
from tests.support import hub


class Hubs(http.server.ThreadingHTTPServer):
    """One address for a mock hub of each repository, whose folders are named as in a cache."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Router)
        self.hubs = {each.name.replace("--", "/"): hub.Hub(each) for each in folder.iterdir()}
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Router(hub.Handler):
    def do_GET(self):
        for name, each in self.server.hubs.items():
            if self.path.removeprefix("/api/models").startswith(f"/{name}/"):
                self.server, self.path = each, self.path.replace(name, "org/name", 1)
                return super().do_GET()
        return self.reply(404)

    do_HEAD = do_GET


def prepare_daemon(block):
    """A block finds one running, unless it has `ballast run` start its own."""
    folder = Path(os.environ["MANUAL_DAEMON"])
    wanted = not re.search(r"ballast run .*--memory", block.text)
    with open(folder / "lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if wanted:
                return
            os.kill(int((folder / "pid").read_text()), signal.SIGTERM)
            fcntl.flock(lock, fcntl.LOCK_EX)
    if wanted:
        subprocess.run(["ballastd"], check=True)


def run_shell(text):
    """Its variables and its working folder carry over to later blocks."""
    # bin/ballastd returns once the daemon is ready, which is when a reader would go on.
    text = re.sub(r"(?m)^(ballastd(?:.*\\\n)*.*?) &( +#.*)?$", r"\1", text)
    left = Path(os.environ["MANUAL_DAEMON"], "variables")
    subprocess.run(["bash", "-aeo", "pipefail", "-c", f'{text}\nenv -0 >"{left}"'], check=True)
    os.environ.clear()
    os.environ.update(each.split("=", 1) for each in left.read_text().split("\0") if each)
    os.chdir(os.environ["PWD"])


def follow(page):
    names = {"__name__": "__main__"}
    for block in filter(lambda block: block.runs, pages.blocks_of(page)):
        place = f"{pages.name_of(page)}:{block.line}"
        print(f"--- {place}")
        if block.lacks_mark:
            sys.exit(f"{place} must say what it needs")
        prepare_daemon(block)
        failed = False
        try:
            if block.language == "sh":
                run_shell(block.text)
            else:
                exec(compile("\n" * block.line + block.text, page, "exec"), names)
        except subprocess.CalledProcessError:
            failed = True
        except Exception:
            traceback.print_exc(limit=4)
            failed = True
        if failed != (block.mark == "fails"):
            sys.exit(f"{place} {'failed' if failed else 'should have failed'}")


if __name__ == "__main__":
    os.environ["HF_ENDPOINT"] = Hubs(Path(sys.argv[2])).url
    follow(Path(sys.argv[1]))
