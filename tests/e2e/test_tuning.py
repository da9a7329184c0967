"""Tuning as a job: its memory, its data, and being stopped."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from safetensors.torch import load_file
from tokenizers import Tokenizer

from tests.e2e.test_estimate import estimate
from tests.parity.test_tuning import DATA, EXACT
from tests.support import adapters, chat, models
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
        tmp_path_factory.mktemp("large"), {"model": {"num_hidden_layers": 12}}, 380 * MIB
    ) as root:
        yield root


def test_four_micro_batches_equal_one_batch_of_four(shared):
    short = [{"text": line["text"][:60]} for line in DATA]
    runs = [
        adapters.tune(shared, "llama", short, output=f"micro-{size}", steps=3, micro_batch=size, **EXACT)
        for size in (1, 4)
    ]
    assert [run[1].micro_batch for run in runs] == [1, 4]
    assert_same(*runs)


@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_a_small_and_a_large_budget_give_the_same_bits_and_the_estimate_holds(start, large, precision):
    data = [
        {"text": f"{number} ships carry ballast. " * repeats} for number, repeats in enumerate([9, 9, 2, 9])
    ]
    settings = {"steps": 2, "batch": 4, "rank": 4, "seq_len": 128, "truncate": True, "precision": precision}
    figures = estimate(large / "model", "--batch", 4, "--seq-len", 128, "--lora-rank", 4)["tuning"]
    assert figures["min_budget_bytes"] < (large / "model/model.safetensors").stat().st_size
    small, roomy = (start("--models", large, memory=size) for size in (figures["min_budget_bytes"], "2GiB"))
    runs = [adapters.tune(daemon, "model", data, **settings) for daemon in (small, roomy)]
    assert runs[0][1].micro_batch == runs[1][1].micro_batch == 2
    assert runs[0][0].truncated_samples == 3
    assert small.metric("ballast_evicted_bytes_total") > roomy.metric("ballast_evicted_bytes_total") == 0
    assert weights_of(runs[0]) == weights_of(runs[1])
    assert roomy.status("VmHWM") == pytest.approx(figures["resident_budget_bytes"], rel=0.15)
    assert roomy.used("optimizer") == roomy.used("gradients") == roomy.used("activations") == 0
    with refused("RESOURCE_EXHAUSTED", "lower seq_len or rank", "--memory"):
        adapters.tune(small, "model", data, output="wide", **settings | {"rank": 256})


@pytest.mark.parametrize("form", ["text", "prompt", "messages"])
def test_a_sample_past_seq_len_is_refused_with_both_lengths_unless_it_may_be_cut(
    shared, serve, zoo, tmp_path, form
):
    folder = chat.with_template(shutil.copytree(zoo / "llama", tmp_path / "base"))
    name, tokenizer = serve(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))
    text = "Water is pumped in, and out again. " * 40
    messages = [{"role": "user", "content": "A"}, {"role": "assistant", "content": text}]
    rendered = f"<s>user: A</s><s>assistant: {text}</s>"
    # A text is followed by the end token.
    line, length = {
        "text": ({"text": text}, len(tokenizer.encode(text)) + 1),
        "prompt": ({"prompt": "A ", "completion": text}, len(tokenizer.encode("A " + text)) + 1),
        "messages": ({"messages": messages}, len(tokenizer.encode(rendered, add_special_tokens=False))),
    }[form]
    data, settings = [{"text": "Keel"}, line], {"output": f"cut-{form}", "steps": 2, "seq_len": 100}
    with refused("INVALID_ARGUMENT", "line 2 ", f"has {length} tokens", "seq_len is 100", "truncate"):
        adapters.tune(shared, name, data, **settings)
    assert (
        adapters.tune(shared, name, data, truncate=True, stop_after=1, **settings)[0].truncated_samples == 1
    )
    # Its checkpoint says which tokens it had, so it need not be told again.
    assert adapters.tune(shared, name, data, resume=True, **settings)[-1].step == 2


def test_a_sample_that_fills_seq_len_is_whole_and_one_cut_before_its_completion_is_refused(shared):
    data = [{"text": "Stones and sand"}]
    tokens = adapters.tune(shared, "llama", data, output="measured", steps=1)[1].tokens
    assert adapters.tune(shared, "llama", data, output="full", steps=1, seq_len=tokens)[1].tokens == tokens
    with refused("INVALID_ARGUMENT", f"has {tokens} tokens", f"seq_len is {tokens - 1}"):
        adapters.tune(shared, "llama", data, output="over", steps=1, seq_len=tokens - 1)
    with refused("INVALID_ARGUMENT", "line 1 ", "nothing to learn", "raise seq_len"):
        adapters.tune(
            shared, "llama", [{"prompt": "a b " * 900, "completion": "c"}], output="over", truncate=True
        )


def test_only_the_daemons_user_can_read_a_jobs_files(start, zoo, tmp_path):
    state = tmp_path / "state"
    daemon = start("--models", zoo, state=state, wrapper=["sh", "-c", 'umask 0; exec "$@"', "sh"])
    adapters.tune(daemon, "llama", DATA, steps=1)
    adapters.tune(daemon, "llama", DATA, output="paused", steps=2, stop_after=1)
    daemon.api.UploadTuningData(output="waiting", data=adapters.lines(DATA))
    call = adapters.begin(daemon, "llama", DATA, output="running", steps=10**6)
    next(call)
    files = [*state.glob("adapters/*/*"), *state.glob("tuning/*")]
    names = [WEIGHTS, "adapter_config.json", "paused.checkpoint", "waiting.jsonl", "running.tokens"]
    assert {file.name: file.stat().st_mode & 0o777 for file in files} == dict.fromkeys(names, 0o600)
    call.cancel()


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
    state, settings = (
        tmp_path / "state",
        {"steps": 400, "batch": 1, "seq_len": 16, "truncate": True, "targets": ["v_proj"]},
    )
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
    flags += ["--steps", 2, "--overwrite", "--seq-len", 20]
    assert "seq_len is 20" in shared.cli(*flags).stderr
    result = shared.cli(*flags, "--truncate")
    assert "cut at --seq-len" in result.stderr
    assert "2/2 loss" in result.stderr
    assert result.stdout.startswith("serving org/by-command from ")
    assert "adapter of    llama" in shared.cli("show", "org/by-command").stdout
    assert "cannot open" in shared.cli("tune", "llama", "--data", "absent", "--output", "x").stderr
