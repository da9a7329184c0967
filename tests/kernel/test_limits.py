"""The packaged daemon under a real kernel's memory limits. `make kernel-test` runs these."""

import concurrent.futures
import contextlib
import itertools

import pytest

from tests.kernel.guest import Cgroup, PackagedDaemon
from tests.support import models
from tests.support.daemon import MIB

STATE_BYTES = 8 * MIB  # Of each conversation.
CGROUP_NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def reference(guest_models):
    return models.reference(guest_models / "stateful")


@contextlib.contextmanager
def serving(guest, limit, *flags):
    """A daemon that the kernel must never have to kill. What it logged and used is printed."""
    cgroup = Cgroup(guest, f"daemon-{next(CGROUP_NUMBERS)}", limit)
    daemon = PackagedDaemon(cgroup, *flags)
    try:
        daemon.await_ready()
        yield daemon
    finally:
        events, alive = cgroup.events(), cgroup.processes()
        print(f"{daemon.log()}memory.events: {events}\nmemory.peak: {cgroup.peak() // MIB} MiB")
        daemon.stop()
        guest.run("rm -rf /state/*")
        assert (events["oom"], events["oom_kill"]) == (0, 0)
        assert alive


def generate(daemon, model, prompt, **fields):
    replies = daemon.api.Generate(
        model=model, tokens={"ids": prompt}, max_tokens=1, ignore_eos=True, **fields
    )
    (token,) = [token for reply in replies for token in reply.ids]
    return token


def converse(daemon, reference, state_bytes, clients=2):
    """Starts conversations that have this much state between them, and goes on with every eighth."""
    histories = {str(number): [] for number in range(state_bytes // STATE_BYTES)}

    def take_turn(name):
        history = histories[name]
        prompt = [3 + int(name) + len(history)]
        answer = generate(daemon, "stateful", prompt, conversation={"id": name, "start": not history})
        history += [*prompt, answer]

    with concurrent.futures.ThreadPoolExecutor(clients) as pool:
        list(pool.map(take_turn, histories))
        list(pool.map(take_turn, list(histories)[::8]))
    for history in histories.values():
        models.assert_greedy(reference, history[:-1], history[-1:], 1)


def device_of(daemon, name):
    (device,) = [device for device in daemon.api.GetMemory().devices if device.device == name]
    return device


def test_the_guests_kernel_kills_what_passes_its_limit(guest):
    cgroup = Cgroup(guest, "control", 32 * MIB)
    guest.run(f"! {cgroup.command('dd if=/dev/zero of=/dev/null bs=64M count=1')}")
    assert cgroup.events()["oom_kill"] == 1


def test_a_fixed_limit_holds_with_weights_and_state_that_each_pass_it(guest, reference):
    with serving(guest, 384 * MIB) as daemon:
        assert device_of(daemon, "cpu").budget_bytes == pytest.approx(0.85 * 384 * MIB, abs=MIB)
        first = generate(daemon, "heavy", [5])
        converse(daemon, reference, 400 * MIB)
        daemon.api.Trim(aggressive=True)  # Or else the answer would come from the cache of results.
        assert generate(daemon, "heavy", [5]) == first


@pytest.mark.parametrize("flags", [[], ["--memory 1536MiB"]], ids=["default budget", "explicit budget"])
def test_a_limit_that_is_lowered_while_it_idles_is_followed(guest, reference, flags):
    with serving(guest, 2048 * MIB, *flags) as daemon:
        converse(daemon, reference, STATE_BYTES)
        assert device_of(daemon, "cpu").limit_bytes >= 1536 * MIB
        daemon.cgroup.set_limit(300 * MIB)
        converse(daemon, reference, 400 * MIB)
        assert device_of(daemon, "cpu").limit_bytes < 300 * MIB


def test_a_state_folder_on_tmpfs_counts_as_memory(guest, reference):
    guest.run("mount -t tmpfs -o size=2g tmpfs /state")
    try:
        with serving(guest, 400 * MIB) as daemon:
            converse(daemon, reference, 480 * MIB)
    finally:
        guest.run("umount /state")


def test_spilling_faster_than_the_disk_writes_stays_within_the_limit(guest, reference):
    with serving(guest, 300 * MIB, "--state-cache 0") as daemon:
        # Even emulated, the daemon makes state faster than this, so unwritten pages would pile up.
        daemon.cgroup.limit_writes(4 * MIB)
        converse(daemon, reference, 640 * MIB, clients=6)
        assert device_of(daemon, "disk").total.peak_bytes >= 640 * MIB
