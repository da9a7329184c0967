"""How long conversations are kept, how many, and in what form."""

import concurrent.futures
import json
import os
import shutil
import time

import grpc
import pytest

from tests.support import models
from tests.support.daemon import floor_of, refused

DAY = 24 * 3600


def say(daemon, name, model="llama", **flags):
    (reply,) = daemon.api.Generate(
        model=model, tokens={"ids": [3, 4]}, max_tokens=0, conversation={"id": name, **flags}
    )
    return reply.prompt_tokens


def names(daemon):
    return [each.id for each in daemon.api.ListConversations().conversations]


def header_of(path):
    return json.loads(path.read_bytes().split(b"\n")[0])


@pytest.fixture
def aged(start, zoo, tmp_path):
    """A state folder with three conversations of 4 KiB, each named for the days that it has been idle."""
    with start("--models", zoo, state=tmp_path / "aged") as daemon:
        for name in ["0", "2", "30"]:
            say(daemon, name, start=True)
    for path in tmp_path.glob("aged/conversations/*"):
        then = time.time() - int(header_of(path)["id"]) * DAY
        os.utime(path, (then, then))
    return tmp_path / "aged"


def test_by_default_an_old_conversation_goes_only_when_its_room_is_needed(start, zoo, aged):
    daemon = start("--models", zoo, "--disk", "16KiB", state=aged)
    say(daemon, "a", start=True)
    assert names(daemon) == ["0", "2", "30", "a"]
    say(daemon, "b", start=True)
    assert names(daemon) == ["0", "2", "a", "b"]
    say(daemon, "c", start=True)
    with refused("RESOURCE_EXHAUSTED", "end others"):
        say(daemon, "d", start=True)
    assert names(daemon) == ["0", "a", "b", "c"]


@pytest.mark.parametrize(("lifetime", "left"), [("72h", ["0", "2"]), ("0", ["0", "2", "30"])])
def test_a_lifetime_that_is_given_is_kept_exactly(start, zoo, aged, lifetime, left):
    daemon = start("--models", zoo, "--conversation-ttl", lifetime, "--disk", "8KiB", state=aged)
    with refused("RESOURCE_EXHAUSTED", "end others"):
        say(daemon, "a", start=True)
    assert names(daemon) == left


@pytest.mark.process_size
@pytest.mark.parametrize(("memory", "least"), [(None, 2500), ("216MiB", 4000)], ids=["floor", "216MiB"])
def test_as_many_as_it_accepts_can_be_listed_and_opened_again(start, zoo, tmp_path, memory, least):
    flags = {"memory": memory or floor_of(tmp_path / "probe"), "state": tmp_path / "state"}
    daemon = start("--models", zoo, **flags)

    def begin_until_refused(worker):
        for number in range(10_000):
            try:
                say(daemon, f"{worker}-{number:0250}", start=True)
            except grpc.RpcError as error:
                return number, error.details()

    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        counts, refusals = zip(*pool.map(begin_until_refused, range(16)), strict=True)
    assert all("which is the limit" in refusal for refusal in refusals)
    assert len(names(daemon)) == sum(counts) > least
    daemon.kill()

    again = start("--models", zoo, **flags)
    assert len(names(again)) == sum(counts)
    assert say(again, names(again)[0]) == 4


def test_a_model_with_other_tokens_of_the_same_count_does_not_continue_it(start, zoo, tmp_path):
    other = shutil.copytree(zoo / "llama", tmp_path / "other")
    tokenizer = json.loads((other / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    models.edit_json(other / "tokenizer.json", model=tokenizer["model"])

    daemon = start()
    daemon.load("m", zoo / "llama")
    begin = {"tokens": {"ids": [vocabulary["a"]]}, "conversation": {"id": "c", "start": True}}
    list(daemon.api.Generate(model="m", max_tokens=0, **begin))
    daemon.load("m", other)
    with refused("FAILED_PRECONDITION", "'c'", "another tokenizer", "'m'"):
        say(daemon, "c", "m")
    daemon.load("m", zoo / "llama")
    assert say(daemon, "c", "m") == 3


def test_one_with_no_key_is_written_in_format_2_for_its_user_alone(aged):
    for path in aged.glob("conversations/*"):
        assert (header_of(path)["format_version"], path.stat().st_mode & 0o777) == (2, 0o600)
    assert len(list(aged.glob("conversations/*"))) == 3
