import json
import os
import subprocess

import numpy as np

from tests.support.daemon import ids_of, text_of
from tests.support.programs import BIN, run


def output(daemon, *arguments, **options):
    result = daemon.cli(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def test_generate_prints_what_the_daemon_makes(shared):
    expected = shared.generate(
        "llama", "some text", max_tokens=9, temperature=0.8, seed=3, top_k=20, ignore_eos=True
    )
    flags = ["-n", 9, "--temperature", 0.8, "--seed", 3, "--top-k", 20, "--ignore-eos"]
    assert output(shared, "generate", "llama", "some text", *flags) == text_of(expected) + "\n"
    reply = output(shared, "--json", "generate", "llama", "-", *flags, stdin="some text")
    assert (reply["text"], reply["ids"], reply["generated_tokens"], reply["finish_reason"]) == (
        text_of(expected),
        ids_of(expected),
        9,
        "FINISH_REASON_LENGTH",
    )
    by_ids = output(shared, "generate", "ids-only", "3, 4", "--ids", "-n", 3)
    assert list(map(int, by_ids.split())) == ids_of(shared.generate("ids-only", [3, 4], max_tokens=3))


def test_embed_prints_a_vector_or_similarities(shared):
    texts = ["the quick fox", "[a, b]", ""]
    expected = shared.embed("bert", text_input=texts)
    assert np.allclose(
        [item["values"] for item in output(shared, "embed", "bert", *texts, "--json")["embeddings"]],
        expected,
        atol=1e-5,
    )
    assert np.allclose(
        list(map(float, output(shared, "embed", "bert", texts[0]).split())), expected[0], atol=1e-5
    )
    unit = expected / np.linalg.norm(expected, axis=1, keepdims=True)
    table = [
        list(map(float, line.split()[-3:]))
        for line in output(shared, "embed", "bert", *texts).splitlines()[1:]
    ]
    assert np.allclose(table, unit @ unit.T, atol=0.006)


def test_managing_models(start, zoo):
    daemon = start()
    assert "no models" in output(daemon, "list")
    output(
        daemon,
        "load",
        "mine",
        os.path.relpath(zoo / "llama"),
        "--max-context",
        40,
        "--resident",
        "q_proj",
        "--resident",
        "k_proj",
        "-o",
        "offload=0.5",
    )
    details = output(daemon, "show", "mine", "--json")["details"]
    assert (details["max_context"], details["resident"], details["offload"]) == (
        40,
        ["q_proj", "k_proj"],
        0.5,
    )
    assert "40 tokens" in output(daemon, "show", "mine")
    assert output(daemon, "load", "mine", "--pinned", "--json")["details"]["pinned"]
    for command, state in [("evict", "available"), ("unload", "unloaded"), ("load", "loaded")]:
        output(daemon, command, "mine")
        assert output(daemon, "list").splitlines()[1].split()[:2] == ["mine", state]


def test_memory_agrees_with_the_metrics_and_the_kernel(start, zoo):
    daemon = start("--models", zoo, "--preload", "llama")
    report = output(daemon, "memory", "--json")
    used = {entry["purpose"]: entry["account"]["used_bytes"] for entry in report["devices"][0]["purposes"]}
    assert used["weights"] == daemon.used("weights") == report["models"][0]["resident_bytes"]
    assert abs(report["process_peak_resident_bytes"] - daemon.status("VmHWM")) < 4 << 20
    assert "budget 512.0 MiB" in output(daemon, "memory")


def test_failures_go_to_standard_error_with_a_status(shared, start):
    result = shared.cli("generate", "absent", "text")
    assert (
        result.returncode,
        result.stdout,
        result.stderr.startswith("ballast: there is no model 'absent'"),
    ) == (1, "", True)
    assert shared.cli("generate").returncode == 2
    gone = start()
    gone.close()
    result = run("ballast", "list", "--server", gone.address)
    assert (result.returncode, f"cannot reach ballastd at {gone.address}" in result.stderr) == (1, True)


def test_the_programs_need_no_environment_and_the_client_no_libtorch():
    for program in ("ballast", "ballastd"):
        assert subprocess.run(
            [BIN / program, "--version"], env={}, capture_output=True, text=True
        ).stdout.startswith(program)
    assert (
        "torch"
        not in subprocess.run(["ldd", BIN / "ballast"], capture_output=True, text=True, check=True).stdout
    )
