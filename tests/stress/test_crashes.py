"""After a kill or a fault of the disk, what was acknowledged is there, or the damage is named."""

import concurrent.futures
import contextlib
import itertools
import os
import random
import shutil
import time

import grpc
import numpy as np
import pytest

from tests.support import adapters, models
from tests.support.daemon import Daemon, refused

DATA = [{"text": "A ship's ballast keeps it upright."}]
TUNING = {"rank": 1, "targets": ["q_proj"], "steps": 2, "learning_rate": 0.1}


def say(daemon, ids, key="talk", start=False):
    """Returns all the conversation's tokens."""
    turn = {"id": key, "start": start}
    (reply,) = daemon.api.Generate(
        model="llama", tokens={"ids": ids}, conversation=turn, max_tokens=0, return_prompt_ids=True
    )
    return list(reply.prompt_ids)


def load(daemon, name, folder, **options):
    daemon.api.LoadModel(
        model=name,
        path=str(folder),
        options=[{"key": key, "value": str(value)} for key, value in options.items()],
    )


def test_kills_at_random_moments(zoo, tmp_path, amount):
    rng, numbers = random.Random(0), itertools.count()
    loads, turns, tuned = {}, {}, set()

    def keep_loading(daemon):
        number = next(numbers)
        name, context = f"model-{number % 50}", 10 + number % 600
        loads.pop(name, None)
        load(daemon, name, zoo / "llama", max_context=context, quantize=["none", "int8", "int4"][number % 3])
        loads[name] = context

    def keep_talking(daemon):
        key = str(next(numbers) // 40)
        turns[key] = say(daemon, [rng.randrange(600)], key, key not in turns)

    def keep_tuning(daemon):
        adapters.tune(daemon, "llama", DATA, overwrite=True, **TUNING)
        tuned.add("tuned")

    def until_killed(action, daemon):
        try:
            while True:
                action(daemon)
        except grpc.RpcError as error:
            return error.code()

    for _ in range(amount(6, 201)):
        with (
            Daemon("--models", zoo, state=tmp_path) as daemon,
            concurrent.futures.ThreadPoolExecutor() as pool,
        ):
            for name, context in loads.items():
                assert daemon.api.ShowModel(model=name).details.max_context == context
            for key in list(turns)[-5:]:
                assert say(daemon, [3], key)[: len(turns[key])] == turns[key]
            assert all(np.isfinite(daemon.logits(name, [3])).all() for name in tuned)
            assert "warning" not in daemon.log
            ends = [
                pool.submit(until_killed, action, daemon)
                for action in (keep_loading, keep_talking, keep_tuning)
            ]
            time.sleep(rng.random() * 0.4)
            daemon.kill()
            assert {end.result() for end in ends} == {grpc.StatusCode.UNAVAILABLE}
    assert loads
    assert turns


@contextlib.contextmanager
def read_only(folder):
    paths = [folder, *folder.rglob("*")]
    for path in paths:
        path.chmod(path.stat().st_mode & ~0o222)
    yield
    for path in paths:
        path.chmod(path.stat().st_mode | 0o200)


# Root would write all the same.
BOUND_BY_MODES = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []


@pytest.mark.parametrize("fault", ["full", "read-only"])
def test_a_disk_that_takes_no_writes(start, zoo, tmp_path, fault):
    state = tmp_path / "state"
    daemon = start("--models", zoo, state=state, wrapper=BOUND_BY_MODES)
    load(daemon, "kept", zoo / "llama", max_context=33)
    say(daemon, [3, 4], start=True)
    with daemon.full_disk() if fault == "full" else read_only(state):
        for write in [
            lambda: load(daemon, "kept", zoo / "llama", max_context=44),
            lambda: load(daemon, "kept", zoo / "llama", quantize="int8"),
            lambda: say(daemon, [5]),
            lambda: adapters.tune(daemon, "llama", DATA, **TUNING),
        ]:
            with refused("FAILED_PRECONDITION", str(state)):
                write()
        assert daemon.api.ShowModel(model="kept").details.max_context == 33
        daemon.kill()
        again = start("--models", zoo, state=state, wrapper=BOUND_BY_MODES)
        assert again.api.ShowModel(model="kept").details.max_context == 33
    assert say(again, [6]) == [3, 4, 6]


@pytest.fixture(scope="module")
def stored(zoo, tmp_path_factory):
    state = tmp_path_factory.mktemp("stored")
    with Daemon("--models", zoo, state=state) as daemon:
        load(daemon, "small", zoo / "llama", quantize="int8", max_context=33)
        say(daemon, [3, 4, 5], start=True)
        adapters.tune(daemon, "llama", DATA, **TUNING)
        adapters.tune(daemon, "llama", DATA, output="paused", stop_after=1, **TUNING)
    return state


USES = {
    "registry.json": lambda daemon: daemon.api.ShowModel(model="small").details.SerializeToString(),
    "conversations/*": lambda daemon: say(daemon, [6]),
    "derived/*": lambda daemon: next(
        daemon.api.Generate(model="small", text="a", max_tokens=0, return_logits=True)
    ).logits[:],
    "adapters/*/*.safetensors": lambda daemon: next(
        daemon.api.Generate(model="tuned", text="a", max_tokens=0, return_logits=True)
    ).logits[:],
    "tuning/*.checkpoint": lambda daemon: (
        adapters.tune(daemon, "llama", DATA, output="paused", resume=True, **TUNING)[1].loss
    ),
}


@pytest.mark.parametrize("kind", USES)
def test_a_flipped_bit_changes_nothing_or_is_named(zoo, stored, tmp_path, amount, kind):
    def outcome(state):
        try:
            daemon = Daemon("--models", zoo, state=state)
        except AssertionError as refusal:
            return str(refusal)
        with daemon:
            try:
                return USES[kind](daemon)
            except grpc.RpcError as error:
                return f"{error.code()}: {error.details()}"

    expected, count = outcome(shutil.copytree(stored, tmp_path / "whole")), amount(3, 40)
    assert not isinstance(expected, str), expected
    for trial in range(count):
        rng, state = random.Random(trial), shutil.copytree(stored, tmp_path / str(trial))
        (path,) = state.glob(kind)
        content = bytearray(path.read_bytes())
        content[int((trial + rng.random()) * len(content) / count)] ^= 1 << rng.randrange(8)
        path.write_bytes(content)
        found = outcome(state)
        assert found == expected or path.name in found, found


def change(state, kind, old, new):
    (path,) = state.glob(kind)
    content = path.read_bytes()
    assert content.count(old) == 1
    path.write_bytes(content.replace(old, new))
    return path


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        ("conversations/*", b'"vocabulary":613', b'"vocabulary":653'),
        ("tuning/*.checkpoint", b'"batch":"8"', b'"batch":"9"'),
        ("tuning/*.checkpoint", b'"data":', b'"date":'),
    ],
)
def test_a_damaged_header_is_not_blamed_on_the_caller(start, zoo, stored, tmp_path, kind, old, new):
    state = shutil.copytree(stored, tmp_path / "state")
    path = change(state, kind, old, new)
    with refused("FAILED_PRECONDITION", f"{path.name} is damaged"):
        USES[kind](start("--models", zoo, state=state))


def test_a_changed_alpha_is_used_and_named(start, zoo, stored, tmp_path):
    state = shutil.copytree(stored, tmp_path / "state")
    path = change(state, "adapters/*/*.json", b'"lora_alpha": 2', b'"lora_alpha": 6')
    daemon = start("--models", zoo, state=state)
    expected = models.logits_of(adapters.reference(path.parent, zoo / "llama"), [3, 4])[-1]
    models.assert_close(daemon.logits("tuned", [3, 4]), expected)
    assert f"{path} gives a lora_alpha of 6" in daemon.log
