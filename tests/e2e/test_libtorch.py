"""LibTorch is loaded only for what needs it, and within the budget."""

import concurrent.futures
import os
import re
import shutil
from pathlib import Path

import pytest
import torch
import transformers

from tests.support import adapters, exported, models, tokenizer_kinds
from tests.support.daemon import MIB, eventually, floor_of, ids_of, refused
from tests.support.exported import Function, answer, assert_case, export, export_case, made, noise
from tests.support.programs import BIN

pytestmark = pytest.mark.filterwarnings("ignore")

LIBRARY = "libballast_torch.so"
DATA = [{"text": "Ships carry ballast to stay upright."}] * 2
WIDE = Function(lambda _, x: (x[:, None] * x).sum())


@pytest.fixture(scope="module")
def root(zoo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("libtorch")
    for name in ("llama", "bert", "endless"):
        shutil.copytree(zoo / name, folder / name)
    models.save(folder / "reranker", models.bert(transformers.BertForSequenceClassification, num_labels=1))
    vocabulary = tokenizer_kinds.make("word_piece").get_vocab()
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder / "reranker")
    export_case(folder / "mlp", "mlp")
    export(folder / "wide", WIDE, {"x": noise(3500)})
    (folder / "script").mkdir()
    torch.jit.script(made(lambda: exported.mlp(3000, 3))).save(folder / "script/model.pt")
    return folder


@pytest.fixture(scope="module")
def floor(tmp_path_factory):
    return floor_of(tmp_path_factory.mktemp("floor"))


def mapped(daemon, pattern):
    """The files that it maps whose names match."""
    maps = Path(f"/proc/{daemon.process.pid}/maps").read_text()
    return set(re.findall(rf"/(?:{pattern})[^/\n]*$", maps, re.MULTILINE))


def torch_files(daemon):
    return mapped(daemon, "libtorch|libc10|libmkl|libballast_torch")


def advised(caught):
    error = caught.value
    message = error.message() if hasattr(error, "message") else error.details()
    return int(re.search(r"raise --memory by at least \d+ MiB, to (\d+)MiB", message)[1]) * MIB


def test_only_a_program_loads_it_and_it_shares_the_kernels_team(start, root):
    daemon = start("--models", root, "--threads", 2)
    assert len(ids_of(daemon.generate("llama", list(range(40)), max_tokens=3, ignore_eos=True))) == 3
    assert len(daemon.api.Embed(model="bert", texts=["ships"]).embeddings) == 1
    assert len(daemon.api.Rerank(model="reranker", query="ships", texts=["a", "b"]).results) == 2
    assert "mlp" in [
        model["name"] for model in daemon.triton.get_model_repository_index(as_json=True)["models"]
    ]
    daemon.api.Estimate(model="mlp")
    assert torch_files(daemon) == set()

    assert_case(daemon, "mlp", "mlp")
    assert {"/libtorch_cpu.so", "/libc10.so"} <= torch_files(daemon)
    assert len(mapped(daemon, "libomp|libgomp|libiomp")) == 1


@pytest.mark.process_size
def test_its_charge_covers_the_peak_of_loading_it_and_raises_the_floor(start, root, floor):
    daemon = start("--models", root)
    resident, charged = daemon.status("VmRSS"), daemon.used("runtime")
    daemon.api.ShowModel(model="mlp")
    growth, charge = daemon.status("VmHWM") - resident, daemon.used("runtime") - charged
    reserved = float(daemon.await_log(r"LibTorch with ([\d.]+) MiB reserved")[1]) * MIB
    assert 0.7 * reserved < growth <= reserved
    assert charge == pytest.approx(growth, abs=4 * MIB)

    with refused("RESOURCE_EXHAUSTED", "under the floor") as caught:
        daemon.api.SetBudget(budget_bytes=floor)
    least = int(re.search(r"use (\d+)MiB", caught.value.details())[1]) * MIB
    daemon.api.SetBudget(budget_bytes=least)
    assert_case(daemon, "mlp", "mlp")
    assert daemon.status("VmHWM") <= least


@pytest.mark.process_size
@pytest.mark.parametrize(
    "work",
    [
        lambda daemon: assert_case(daemon, "mlp", "mlp"),
        lambda daemon: answer(daemon, "wide", {"x": noise(3500)}),
        lambda daemon: answer(daemon, "script", {"input": noise(2, 77)}),
        lambda daemon: adapters.tune(daemon, "llama", DATA, steps=2),
    ],
    ids=["small", "wide", "script", "tuning"],
)
def test_a_budget_too_small_for_it_names_one_that_works(start, root, floor, work):
    flags = ["--models", root, "--trust-torchscript"]
    small = start(*flags, memory=floor)
    with refused("RESOURCE_EXHAUSTED") as caught:
        work(small)
    assert torch_files(small) == set()
    assert len(ids_of(small.generate("llama", [5], max_tokens=2, ignore_eos=True))) == 2

    enough = start(*flags, memory=advised(caught))
    work(enough)
    assert enough.status("VmHWM") <= advised(caught)


@pytest.mark.process_size
def test_it_waits_for_the_requests_that_hold_its_room(start, root, floor):
    small = start("--models", root, memory=floor)
    with refused("RESOURCE_EXHAUSTED") as caught:
        assert_case(small, "mlp", "mlp")
    daemon = start("--models", root, memory=advised(caught))
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        # Each commits about 3 MiB, so together they hold far more than the advice leaves spare.
        calls = [daemon.hold(max_tokens=150_000) for _ in range(16)]
        waiting = pool.submit(assert_case, daemon, "mlp", "mlp")
        try:
            eventually(lambda: waiting.done() or daemon.metric("ballast_queued_requests") == 1)
            assert not waiting.done()
            assert torch_files(daemon) == set()
        finally:
            for call in calls:
                call.cancel()
        waiting.result()


def test_it_is_taken_only_from_beside_the_daemon_as_it_was_at_the_start(start, root, tmp_path):
    for folder in ("bin", "lib", "working"):
        (tmp_path / folder).mkdir()
    program = shutil.copy(BIN / "ballastd", tmp_path / "bin")
    for folder in ("lib", "working"):
        (tmp_path / folder / LIBRARY).symlink_to(BIN / LIBRARY)
    beside = tmp_path / "bin" / LIBRARY

    def start_copy():
        return start("--models", root, program=program, wrapper=["env", "-C", tmp_path / "working"])

    without = start_copy()
    with refused("FAILED_PRECONDITION", str(beside), "missing"):
        assert_case(without, "mlp", "mlp")
    assert len(ids_of(without.generate("llama", [5], max_tokens=2, ignore_eos=True))) == 2

    beside.write_text("damaged")
    before_upgrade = start_copy()
    with refused("FAILED_PRECONDITION", str(beside), "cannot be loaded"):
        assert_case(before_upgrade, "mlp", "mlp")
    beside.unlink()
    beside.symlink_to(BIN / LIBRARY)
    with refused("FAILED_PRECONDITION", "has changed", "restart"):
        assert_case(before_upgrade, "mlp", "mlp")

    assert_case(start_copy(), "mlp", "mlp")
    os.remove(program)


@pytest.mark.parametrize("fault", ["is missing", "another build"])
def test_without_its_own_add_on_the_daemon_says_how_to_get_it(start, root, floor, tmp_path, fault):
    program = shutil.copy(BIN / "ballastd", tmp_path)
    if fault == "another build":
        other, marks = re.subn(rb"(?<=Ballast build )[0-9a-f]{64}", b"0" * 64, (BIN / LIBRARY).read_bytes())
        assert marks == 1
        (tmp_path / LIBRARY).write_bytes(other)
    # LibTorch would not fit in this budget either, but advice to raise it would lead nowhere.
    daemon = start("--models", root, program=program, memory=floor)
    for work in (
        lambda: assert_case(daemon, "mlp", "mlp"),
        lambda: adapters.tune(daemon, "llama", DATA, steps=2),
    ):
        with refused("FAILED_PRECONDITION", fault, "-torch.tar.gz", "make install TORCH=1"):
            work()
    assert torch_files(daemon) == set()
    assert len(ids_of(daemon.generate("llama", [5], max_tokens=2, ignore_eos=True))) == 2
    os.remove(program)
