"""Tuning as a job: its memory, its data, and being stopped."""

import json
import signal
import subprocess
from pathlib import Path

import pytest
from safetensors.torch import load_file

from tests.e2e.test_estimate import estimate
from tests.parity.test_tuning import DATA, EXACT
from tests.support import adapters, models
from tests.support.daemon import MIB, eventually, ids_of, refused
from tests.support.programs import BIN, environment

WEIGHTS = "adapter_model.safetensors"


def weights_of(progress):
    return (Path(progress[-1].path) / WEIGHTS).read_bytes()


def assert_same(first, second):
    first, second = (load_file(Path(progress[-1].path) / WEIGHTS) for progress in (first, second))
    assert first.keys() == second.keys()
    for name, value in first.items():
        assert (value - second[name]).norm() <= 1e-4 * value.norm()


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    with models.synthesized(
        tmp_path_factory.mktemp("large"), {"model": {"num_hidden_layers": 10}}, 320 * MIB
    ) as root:
        yield root


def test_four_micro_batches_equal_one_batch_of_four(shared):
    runs = [
        adapters.tune(shared, "llama", DATA, output=f"micro-{size}", steps=3, micro_batch=size, **EXACT)
        for size in (1, 4)
    ]
    assert [run[1].micro_batch for run in runs] == [1, 4]
    assert_same(*runs)


def test_a_small_and_a_large_budget_give_the_same_adapter_and_the_estimate_holds(start, large):
    data = [{"text": f"{number} ships carry ballast. " * 9} for number in range(4)]
    settings = {"steps": 2, "batch": 4, "rank": 4, "seq_len": 128, "precision": "f32"}
    figures = estimate(large / "model", "--batch", 4, "--seq-len", 128, "--lora-rank", 4)["tuning"]
    assert figures["min_budget_bytes"] < (large / "model/model.safetensors").stat().st_size
    small, roomy = (start("--models", large, memory=size) for size in (figures["min_budget_bytes"], "2GiB"))
    runs = [adapters.tune(daemon, "model", data, **settings) for daemon in (small, roomy)]
    assert runs[0][1].micro_batch < runs[1][1].micro_batch == 4
    assert runs[0][0].truncated_samples == 4
    assert_same(*runs)
    assert roomy.status("VmHWM") == pytest.approx(figures["resident_budget_bytes"], rel=0.15)
    assert roomy.used("optimizer") == roomy.used("gradients") == roomy.used("activations") == 0
    with refused("RESOURCE_EXHAUSTED", "lower seq_len or rank", "--memory"):
        adapters.tune(small, "model", data, output="wide", **settings | {"rank": 256})


def test_data_reads_the_same_however_it_is_saved(shared):
    plain = adapters.lines(DATA)
    forms = [
        plain,
        b"\xef\xbb\xbf" + plain.replace(b"\n", b"\r\n"),
        b"\n \t\n" + plain.replace(b"\n", b"\n\n").replace(b'": "', b'"\t:"').rstrip(),
        plain.replace(b"\n", b"\r"),
    ]
    settings = {"output": "saved", "overwrite": True, "steps": 2, "batch": 3}
    assert len({weights_of(adapters.tune(shared, "llama", form, **settings)) for form in forms}) == 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": "open', "JSON"),
        (b'{"text": "\xff"}', "UTF-8"),
        (b'{"txt": "a"}', '"text", "messages"'),
        (b'["a"]', "an object is expected"),
        (b'{"text": 5}', "'text' is 5"),
        (b'{"prompt": "a"}', "completion"),
        (b'{"messages": [{"role": "user", "content": "a"}]}', "nothing to learn"),
        (b'{"messages": [{"role": "bot", "content": "a"}]}', "role"),
        (b'{"messages": [{"role": "assistant", "content": "a"}]}', "no chat template"),
        (b'{"prompt": "' + b"a b " * 900 + b'", "completion": "c"}', "raise seq_len"),
        (b'{"text": "' + b"a" * MIB + b'"}', "longer than"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_bad_line_is_reported_by_number_before_training(shared, line, cause):
    call = adapters.begin(shared, "llama", adapters.lines(DATA) + b"\r\n" + line + b"\n", output="bad")
    with refused("INVALID_ARGUMENT", "line 6 ", cause):
        next(call)


@pytest.mark.parametrize(
    ("model", "changes", "code", "cause"),
    [
        ("llama", {"rank": 0}, "INVALID_ARGUMENT", "rank is 0"),
        ("llama", {"learning_rate": float("nan")}, "INVALID_ARGUMENT", "learning_rate"),
        ("llama", {"schedule": "cosin"}, "INVALID_ARGUMENT", "did you mean 'cosine'"),
        ("llama", {"targets": ["q_prj"]}, "INVALID_ARGUMENT", "did you mean 'q_proj'"),
        ("llama", {"seq_len": 701}, "INVALID_ARGUMENT", "context of 700"),
        ("llama", {"output": "bert", "overwrite": True}, "INVALID_ARGUMENT", "another model"),
        ("llama", {"output": "../up"}, "INVALID_ARGUMENT", "not a model name"),
        ("llama", {"resume": True}, "NOT_FOUND", "no checkpoint"),
        ("llama", {"data": b"\n\n"}, "INVALID_ARGUMENT", "no samples"),
        ("llama", {"data": "{}".encode("utf-16")}, "INVALID_ARGUMENT", "UTF-16"),
        ("ids-only", {}, "INVALID_ARGUMENT", "tokenizer"),
        ("mamba", {}, "INVALID_ARGUMENT", "can be tuned"),
        ("bert", {}, "INVALID_ARGUMENT", "encoder"),
        ("absent", {}, "NOT_FOUND", "absent"),
    ],
)
def test_bad_requests_are_named(shared, model, changes, code, cause):
    with refused(code, cause):
        adapters.tune(shared, model, **{"data": DATA, "output": "refused"} | changes)


def test_a_job_that_is_cancelled_and_then_stopped_resumes_to_the_same_adapter(start, zoo, tmp_path):
    state, settings = tmp_path / "state", {"steps": 400, "batch": 1, "seq_len": 16, "targets": ["v_proj"]}
    checkpoint = state / "tuning/tuned.checkpoint"
    with start("--models", zoo, state=state) as daemon:
        expected = weights_of(adapters.tune(daemon, "llama", DATA, output="whole", **settings))
        call = adapters.begin(daemon, "llama", DATA, **settings)
        assert [next(call).step for _ in range(3)] == [0, 1, 2]
        call.cancel()
        eventually(lambda: list(checkpoint.parent.iterdir()) == [checkpoint])
        with refused("FAILED_PRECONDITION", "resume", "overwrite"):
            adapters.tune(daemon, "llama", DATA, **settings)
        with refused("FAILED_PRECONDITION", "rank '16', not '8'"):
            adapters.tune(daemon, "llama", DATA, resume=True, rank=8, alpha=32, **settings)
        with refused("FAILED_PRECONDITION", "other data"):
            adapters.tune(daemon, "llama", DATA[1:], resume=True, **settings)
        call = adapters.begin(daemon, "llama", DATA, resume=True, **settings)
        reached = next(call).step
        assert next(call).step == reached + 1 > 2
        daemon.process.terminate()
        with refused("UNAVAILABLE", "stopping"):
            list(call)
        daemon.process.wait()

    daemon, content = start("--models", zoo, state=state), checkpoint.read_bytes()
    checkpoint.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with refused("FAILED_PRECONDITION", "is damaged"):
        adapters.tune(daemon, "llama", DATA, resume=True, **settings)
    checkpoint.write_bytes(content)
    progress = adapters.tune(daemon, "llama", DATA, resume=True, **settings)
    assert progress[0].step > reached
    assert weights_of(progress) == expected
    assert list(checkpoint.parent.iterdir()) == []


def test_inference_goes_on_and_a_kill_or_a_full_disk_leaves_the_old_adapter(start, zoo, tmp_path):
    state = tmp_path / "state"
    daemon = start("--models", zoo, state=state)
    progress = adapters.tune(daemon, "llama", DATA, steps=2)
    before = weights_of(progress)
    with refused("FAILED_PRECONDITION", "overwrite"):
        adapters.tune(daemon, "llama", DATA)
    with daemon.full_disk(past=100_000), refused("FAILED_PRECONDITION", "cannot write"):
        adapters.tune(daemon, "llama", DATA, steps=3, overwrite=True)
    assert list((state / "tuning").iterdir()) == []

    call = adapters.begin(daemon, "llama", DATA, steps=10**6, overwrite=True)
    next(call)
    answer = ids_of(daemon.generate("tuned", "Keel", max_tokens=20, ignore_eos=True))
    with refused("FAILED_PRECONDITION", "another job"):
        adapters.tune(daemon, "llama", DATA)
    daemon.kill()
    daemon = start("--models", zoo, state=state)
    assert list((state / "tuning").iterdir()) == []
    assert weights_of(progress) == before
    assert ids_of(daemon.generate("tuned", "Keel", max_tokens=20, ignore_eos=True)) == answer
    held = sum(file.stat().st_size for file in Path(progress[-1].path).iterdir())
    assert daemon.metric("ballast_memory_used_bytes", device="disk") == held


def test_the_quota_is_checked_before_training(start, zoo):
    with refused("RESOURCE_EXHAUSTED", "checkpoints", "--disk"):
        next(adapters.begin(start("--models", zoo, "--disk", "1MiB"), "llama", DATA))


def test_the_command(shared, tmp_path):
    file = tmp_path / "données d'été.jsonl"
    file.write_bytes(adapters.lines(DATA * 1000))  # More than one piece.
    flags = ["tune", "llama", "--data", file, "--output", "org/by-command", "--target", "q_proj,v_proj"]
    with subprocess.Popen(
        [BIN / "ballast", *flags, "--json", "--server", shared.address],
        stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment(),
    ) as process:  # fmt: skip
        assert json.loads(process.stdout.readline())["samples"] == 4000
        assert json.loads(process.stdout.readline())["loss"] > 0
        process.send_signal(signal.SIGINT)
        assert "go on with --resume" in process.communicate()[1]
    eventually(lambda: shared.used("optimizer") == 0)
    result = shared.cli(*flags, "--steps", 2, "--overwrite")
    assert "2/2 loss" in result.stderr
    assert result.stdout.startswith("serving org/by-command from ")
    assert "adapter of    llama" in shared.cli("show", "org/by-command").stdout
    assert "cannot open" in shared.cli("tune", "llama", "--data", "absent", "--output", "x").stderr
