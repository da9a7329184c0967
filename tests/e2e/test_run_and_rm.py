"""From an empty home: `ballast run`, `pull`'s refusals, `list` and `rm`."""

import fcntl
import json
import os
import pty
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import huggingface_hub
import pytest

from tests.support import chat
from tests.support.daemon import eventually
from tests.support.hub import COMMIT, Hub
from tests.support.programs import BIN, environment, run

WEIGHTS = "model.safetensors"


@pytest.fixture(scope="module")
def sailor(tmp_path_factory):
    return chat.reciting(tmp_path_factory.mktemp("sailor"), ["Aye"])


@pytest.fixture
def hub(sailor):
    with Hub(sailor) as server:
        yield server
        server.shutdown()


@pytest.fixture
def settings(hub, tmp_path):
    """The daemon's address is a port that is held, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield (
            hub.variables("")
            | {"HOME": str(tmp_path), "XDG_CACHE_HOME": "", "XDG_STATE_HOME": ""}
            | {"BALLAST_SERVER": f"127.0.0.1:{held.getsockname()[1]}", "BALLAST_THREADS": "1"}
        )


@pytest.fixture
def cache(tmp_path):
    return tmp_path / ".cache/huggingface/hub"


@pytest.fixture
def ballast(settings):
    return lambda *arguments, stdin="": run("ballast", *arguments, env=settings, stdin=stdin)


def output(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def refusal(result):
    assert result.returncode != 0, result.stdout
    return result.stderr


def is_running(pid):
    try:
        return "(zombie)" not in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def has_open(daemon, file):
    return any(str(file) in os.path.realpath(fd) for fd in Path(f"/proc/{daemon.process.pid}/fd").iterdir())


def files_under(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_run_goes_from_nothing_to_a_chat(ballast, hub):
    hub.ends_at = len(hub.files[WEIGHTS]) - 1
    assert "pull again" in refusal(ballast("run", "org/name", "Ahoy"))
    hub.ends_at = None
    assert output(ballast("run", "org/name", stdin="one\ntwo\n")) == "Aye\nAye\n"
    hub.requests.clear()
    assert output(ballast("run", "org/name", "Ahoy", "--memory", "300MiB")) == "Aye\n"
    assert hub.requests == []
    assert "did not start: a budget of 1" in refusal(ballast("run", "org/name", "--memory", "1MiB"))


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT, None], ids=str)
def test_the_daemon_that_run_starts_ends_with_it(ballast, settings, start, tmp_path, ending):
    with subprocess.Popen(
        [BIN / "ballast", "run", "org/name"],
        env=environment(**settings),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        command.stdin.write(b"Ahoy\n")
        assert command.stdout.readline() == b"Aye\n"
        (child,) = Path(f"/proc/{command.pid}/task/{command.pid}/children").read_text().split()
        assert is_running(child)
        if ending:
            command.send_signal(ending)
        else:
            # It is in the way of neither another such command nor a daemon with the default state folder.
            assert output(ballast("run", "org/name", "Ahoy")) == "Aye\n"
            start(state=tmp_path / ".local/state/ballast")
    if ending:
        eventually(lambda: not is_running(child))
    assert not is_running(child)


def test_a_daemon_with_no_folder_serves_what_is_pulled_later(ballast, settings, hub, cache, start, tmp_path):
    daemon = start("--activation-cache", 0, env=settings, state=tmp_path / ".local/state/ballast")
    settings["BALLAST_SERVER"] = daemon.address
    assert "ballast pull" in output(ballast("list"))
    assert not cache.exists()

    def reply(command, *arguments, **options):
        return json.loads(output(ballast(command, "org/name", *arguments, "--json", **options))) | {
            "timings": None
        }

    of_chat = ["--system", "Be kind", "-n", "1"]
    assert reply("run", "Ahoy", *of_chat) == reply("chat", *of_chat, stdin="Ahoy")
    assert daemon.state_of("org/name") == "LOADED"
    assert reply("run", "Ahoy", "--raw") == reply("generate", "Ahoy") != reply("run", "Ahoy")
    assert reply("run", "5,6", "--ids")["prompt_tokens"] == 2
    assert "excludes" in refusal(ballast("run", "org/name", "Ahoy", "--raw", "--system", "Be kind"))
    assert "ballast budget" in refusal(ballast("run", "org/name", "--memory", "1GiB"))
    assert "check the name" in refusal(ballast("run", "org/other"))

    other = shutil.copytree(next(cache.glob("*/snapshots/*")), tmp_path / "other")
    output(ballast("load", "other", other, "--dtype", "f16"))
    derived = tmp_path / ".local/state/ballast/derived"
    of_other = files_under(derived)
    output(ballast("load", "org/name", "--dtype", "f16"))
    (converted,) = files_under(derived).keys() - of_other.keys()
    assert has_open(daemon, converted)
    assert "removed org/name" in output(ballast("rm", "org/name", "--yes"))
    assert "org/name" not in output(ballast("list"))
    assert not list(cache.glob("models--*"))
    assert files_under(derived) == of_other
    assert not has_open(daemon, converted)


def test_a_daemon_that_is_given_its_models_does_not_serve_the_cache(ballast, settings, hub, start, tmp_path):
    (tmp_path / "none.yaml").write_text("models: []")
    settings["BALLAST_SERVER"] = start("--config", tmp_path / "none.yaml", env=settings).address
    assert "does not serve that cache; add --models" in refusal(ballast("run", "org/name"))


def test_a_model_with_no_chat_template_continues_the_prompt(ballast, hub):
    del hub.files["chat_template.jinja"]
    assert output(ballast("run", "org/name", "-", stdin="Ahoy")) == "Aye\n"
    assert "give a PROMPT" in refusal(ballast("run", "org/name"))


@pytest.mark.parametrize(
    ("change", "reason", "reads_header"),
    [
        ({"model_type": "t5", "architectures": ["T5Model"]}, "'T5Model' is not supported", False),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "bitsandbytes", False),
        ({"num_hidden_layers": 2}, "layers.1", True),
    ],
    ids=["architecture", "quantization", "tensors"],
)
def test_what_cannot_be_served_is_not_fetched_unless_forced(
    ballast, hub, cache, change, reason, reads_header
):
    hub.files["config.json"] = json.dumps(json.loads(hub.files["config.json"]) | change).encode()
    said = refusal(ballast("pull", "org/name"))
    assert reason in said
    assert "ballast pull --force org/name" in said
    assert hub.served[WEIGHTS] <= (65_536 if reads_header else 0)
    assert not cache.exists()
    output(ballast("pull", "--force", "org/name"))
    assert (cache / "models--org--name/snapshots" / COMMIT / WEIGHTS).read_bytes() == hub.files[WEIGHTS]
    assert reason in refusal(ballast("pull", "org/name"))


def test_one_name_that_fails_does_not_stop_the_others(ballast):
    result = ballast("pull", "org/other", "org/name", "--json")
    assert refusal(result).endswith("not pulled: org/other\n")
    assert json.loads(result.stdout)["model"] == "org/name"


def test_rm_asks_first(ballast, settings, cache):
    output(ballast("pull", "org/name"))
    before = files_under(cache)
    assert "give --yes" in refusal(ballast("rm", "org/name", stdin="y\n"))
    assert "'org/other' is not in" in refusal(ballast("rm", "org/name", "org/other", "--yes"))
    for name in ["../hub", "org/../..", str(cache), "org/name:Q8_0"]:
        refusal(ballast("rm", name, "--yes"))
    with next(cache.glob(".locks/*/*.lock")).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "is being downloaded" in refusal(ballast("rm", "org/name", "--yes"))

    def answered(keys):
        ours, theirs = pty.openpty()
        with open(ours, "wb", buffering=0) as keyboard, open(theirs, "rb") as terminal:
            keyboard.write(keys)
            command = [BIN / "ballast", "rm", "org/name"]
            return subprocess.run(
                command, env=environment(**settings), stdin=terminal, capture_output=True, text=True
            )

    for keys in [b"\n", b"no\n", b"\x04"]:
        assert "Other tools" in refusal(answered(keys))
    assert files_under(cache) == before
    assert "removed org/name" in output(answered(b"y\n"))
    assert not list(cache.glob("models--*"))


def test_rm_takes_one_quantization_and_leaves_what_the_others_share(ballast, hub, cache):
    shards = {"Q8_0/m-Q8_0-00001-of-00002.gguf": b"first", "Q8_0/m-Q8_0-00002-of-00002.gguf": b"shared"}
    others = {"m-Q4_0.gguf": b"shared", "m-Q5_0.gguf": b"five"}
    plain = hub.files
    hub.files = plain | shards | others
    output(ballast("pull", "--force", "org/name", "org/name:Q8_0", "org/name:Q4_0", "org/name:Q5_0"))
    snapshot = cache / "models--org--name/snapshots" / COMMIT

    def assert_left(files):
        assert files_under(snapshot) == {snapshot / name: content for name, content in files.items()}
        assert sorted(files_under(cache / "models--org--name/blobs").values()) == sorted(set(files.values()))
        assert not huggingface_hub.scan_cache_dir(cache).warnings

    removed = json.loads(output(ballast("rm", "org/name:q8_0", "--yes", "--json")))
    assert removed == {"model": "org/name:Q8_0", "bytes": len(b"first")}
    assert_left(plain | others)
    output(ballast("rm", "org/name", "--yes"))
    assert_left(others)
    assert "Q4_0, Q5_0" in refusal(ballast("rm", "org/name", "--yes"))
    output(ballast("rm", "org/name:Q4_0", "org/name:Q5_0", "--yes"))
    assert not list(cache.glob("models--*"))


def test_rm_leaves_the_blobs_that_another_repository_shares(ballast, cache):
    """huggingface_hub keeps a large file once for the whole cache, and each repository's blob links to it."""
    output(ballast("pull", "org/name"))
    blob = (cache / "models--org--name/snapshots" / COMMIT / WEIGHTS).resolve()
    stored = cache / "blobs" / blob.name[:2] / blob.name
    stored.parent.mkdir(parents=True)
    blob.rename(stored)
    blob.symlink_to(os.path.relpath(stored, blob.parent))
    twin = shutil.copytree(cache / "models--org--name", cache / "models--org--twin", symlinks=True)
    before = files_under(twin)
    output(ballast("rm", "org/name", "--yes"))
    assert files_under(twin) == before
    assert list(cache.glob("models--*")) == [twin]
    output(ballast("rm", "org/twin", "--yes"))
    assert not stored.exists()


def test_rm_follows_no_link_out_of_the_cache(ballast, cache, tmp_path):
    output(ballast("pull", "org/name"))
    home = cache / "models--org--name"
    outside = shutil.copytree(home, tmp_path / "outside")
    (outside / "m-Q8_0.gguf").write_text("mine")
    before = files_under(outside)
    (cache / "models--org--moved").symlink_to(outside)
    (home / "snapshots" / COMMIT / "notes").symlink_to(outside / "refs/main")
    (home / "snapshots/linked").symlink_to(outside)
    for name in ["org/moved", "org/name:Q8_0"]:
        assert "nothing outside the cache" in refusal(ballast("rm", name, "--yes"))
    output(ballast("rm", "org/name", "--yes"))
    assert not home.exists()
    assert files_under(outside) == before


def test_list_shows_sizes_and_what_cannot_be_served(ballast, settings, hub, start):
    settings["BALLAST_SERVER"] = (daemon := start(env=settings)).address
    good = hub.files
    hub.files = good | {"m-Q8_0-00001-of-00002.gguf": b"not a GGUF", "m-Q8_0-00002-of-00002.gguf": b"either"}
    output(ballast("pull", "--force", "org/name", "org/name:Q8_0"))
    listed = json.loads(output(ballast("list", "--json")))["models"]
    assert [(model["name"], model["state"], model["disk_bytes"]) for model in listed] == [
        ("org/name", "MODEL_STATE_AVAILABLE", sum(map(len, good.values()))),
        ("org/name:Q8_0", "MODEL_STATE_FAILED", 16),
    ]
    table = output(ballast("list"))
    assert re.search(r"org/name:Q8_0 +failed .* 16 B", table)
    assert re.search(r"\norg/name:Q8_0: .*GGUF", table)
    assert [model["id"] for model in json.loads(daemon.get("/v1/models")[1])["data"]] == ["org/name"]
    status, body = daemon.get("/v1/models/org/name:Q8_0")
    assert (status, "cannot be served" in body) == (404, True)
