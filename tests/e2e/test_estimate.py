"""The estimator, held against the daemon, transformers and peft."""

import concurrent.futures
import json
import math
import re
import shutil

import peft
import pytest
import torch
import transformers

from tests.support import exported, models
from tests.support.daemon import MIB, ids_of, refused
from tests.support.hub import Hub
from tests.support.programs import run

GIB = 1 << 30
WIDE = {"hidden_size": 1024, "num_hidden_layers": 5}
SHAPES = {
    "llama": WIDE | {"max_position_embeddings": 4096},
    "mistral": WIDE | {"model_type": "mistral", "sliding_window": 64},
    "qwen2": WIDE | {"model_type": "qwen2", "vocab_size": 40_000, "num_hidden_layers": 2},
    "qwen3": WIDE | {"model_type": "qwen3", "dtype": "float32", "num_hidden_layers": 2},
    "gpt2": WIDE | {"model_type": "gpt2", "dtype": "float16"},
    "bert": WIDE | {"model_type": "bert", "max_position_embeddings": 1024},
    "gemma3": WIDE
    | {"model_type": "gemma3_text", "head_dim": 64, "sliding_window": 64, "sliding_window_pattern": 2},
    "modernbert": WIDE | {"model_type": "modernbert"},
    "mamba": WIDE | {"model_type": "mamba", "num_hidden_layers": 10},
    "mamba2": WIDE | {"model_type": "mamba2", "num_heads": 32, "n_groups": 1, "num_hidden_layers": 10},
    # With three experts of four for each token, even a short prompt reads them all.
    "mixtral": WIDE
    | {"model_type": "mixtral", "intermediate_size": 2300, "num_local_experts": 4, "num_experts_per_tok": 3},
    "qwen3_5": WIDE
    | {"model_type": "qwen3_5_text", "head_dim": 64, "linear_num_key_heads": 4, "linear_num_value_heads": 8},
}


def estimate(path, *flags, env=None):
    result = run("ballast", "estimate", path, "--json", *flags, env=env)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def sized(tmp_path_factory):
    with models.synthesized(tmp_path_factory.mktemp("sized"), SHAPES, 800 * MIB) as root:
        model = exported.made(lambda: exported.mlp(3000, 4))
        exported.export(
            root / "exported",
            model,
            {"input": exported.noise(2, 9, 77)},
            [{0: exported.BATCH, 1: torch.export.Dim.AUTO}],
        )
        yield root
        shutil.rmtree(root / "exported")


def send(daemon, family, batch, length):
    rows = [models.random_ids(length, seed) for seed in range(batch)]
    if family == "exported":
        assert (
            exported.answer(daemon, family, {"input": exported.noise(batch, length, 77)})["output_0"].shape[0]
            == batch
        )
    elif family.endswith("bert"):
        assert len(daemon.embed(family, input_ids=rows)) == batch
    else:
        with concurrent.futures.ThreadPoolExecutor(batch) as pool:
            results = pool.map(lambda ids: daemon.generate(family, ids, max_tokens=2, ignore_eos=True), rows)
            assert [len(ids_of(result)) for result in results] == [2] * batch


@pytest.mark.parametrize(("batch", "length"), [(1, 8), (2, 100), (1, 600)])
@pytest.mark.parametrize("family", [*SHAPES, "exported"])
@pytest.mark.process_size
def test_the_budgets_are_neither_too_small_nor_15_percent_too_large(
    start, sized, tmp_path, family, batch, length
):
    flags = ["--models", sized]
    figures = estimate(sized / family, "--batch", batch, "--seq-len", length)
    send(start(*flags, memory=figures["min_budget_bytes"]), family, batch, length)

    roomy = start(*flags, memory=figures["resident_budget_bytes"])
    send(roomy, family, batch, length)
    assert roomy.metric("ballast_evicted_bytes_total") == roomy.metric("ballast_preemptions_total") == 0

    unbounded = start(*flags, memory="4GiB")
    send(unbounded, family, batch, length)
    assert 0.85 <= unbounded.status("VmHWM") / figures["resident_budget_bytes"] <= 1

    # Under the floor the budget itself is refused, and above it the request.
    with refused("RESOURCE_EXHAUSTED"):
        roomy.api.SetBudget(budget_bytes=int(0.85 * figures["min_budget_bytes"]))
        send(roomy, family, batch, length)


@pytest.mark.parametrize(
    ("family", "length", "flags"), [("llama", 4000, ["--disk", "0"]), ("exported", 3000, [])]
)
@pytest.mark.process_size
def test_a_request_that_sets_the_budget_is_refused_below_it(start, tmp_path, sized, family, length, flags):
    root = sized
    if family == "llama":
        root = tmp_path / "models"
        shape = {"hidden_size": 64, "num_attention_heads": 4, "head_dim": 64, "intermediate_size": 64}
        models.synthesize(
            root / family, num_hidden_layers=20, dtype="float32", max_position_embeddings=4096, **shape
        )
    least = estimate(root / family, "--batch", 1, "--seq-len", length, *flags)["min_budget_bytes"]
    below = start("--models", root, *flags, memory=int(0.85 * least))
    with refused("RESOURCE_EXHAUSTED", "needs"):
        send(below, family, 1, length)
    send(start("--models", root, *flags, memory=least), family, 1, length)


@pytest.mark.parametrize("repository", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
@pytest.mark.process_size
def test_a_published_model_runs_at_its_smallest_budget_with_its_tokenizer(start, repository):
    folder = models.download(repository)
    daemon = start(memory=estimate(folder, "--seq-len", 64)["min_budget_bytes"])
    daemon.load("real", folder)
    assert len(ids_of(daemon.generate("real", "A ship's ballast " * 12, max_tokens=3))) == 3


@pytest.mark.parametrize("threads", [1, 8, 48])
@pytest.mark.process_size
def test_the_runtime_figure_covers_the_daemons_closely(start, zoo, threads):
    flags = ["--threads", threads]
    daemon = start("--models", zoo, *flags)
    daemon.generate("llama", "Hello", max_tokens=2)
    daemon.triton.unload_model("llama")
    # The daemon's charge starts from the same figure, so only the kernel's can show that it is too large.
    measured = daemon.status("VmRSS") + 16 * MIB  # With the headroom.
    assert daemon.used("runtime") <= estimate(zoo / "llama", *flags)["runtime_bytes"] <= 1.12 * measured


@pytest.mark.parametrize("tied", [False, True])
def test_parameters_and_adapters_are_counted_as_transformers_and_peft_count_them(tmp_path, tied):
    model = models.llama(tie_word_embeddings=tied)
    figures = estimate(
        models.save(tmp_path, model, torch.bfloat16), "--lora-rank", 4, "--seq-len", 63, "--batch", 3
    )
    assert figures["parameters"] == figures["trainable_parameters"] == model.num_parameters()
    assert figures["dtypes"] == [
        {"name": "bf16", "parameters": model.num_parameters(), "bytes": model.num_parameters() * 2}
    ]
    layers = {layer["name"]: layer["parameters"] for layer in figures["layers"]}
    assert layers["model.layers.1"] == sum(weight.numel() for weight in model.model.layers[1].parameters())
    assert ("lm_head" in layers) != tied
    assert sum(layers.values()) * 2 == figures["weight_bytes"]

    adapted = peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules="all-linear"))
    trainable, everything = adapted.get_nb_trainable_parameters()
    lora = figures["training"][2]
    assert (lora["method"], lora["trainable_parameters"], lora["frozen_parameters"]) == (
        "lora",
        trainable,
        everything - trainable,
    )
    assert (lora["gradient_bytes"], lora["optimizer_bytes"]) == (4 * trainable, 8 * trainable)


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_training_figures_are_close_to_what_pytorch_keeps(tmp_path, family, checkpointing):
    dropouts = {"attn_pdrop": 0, "resid_pdrop": 0, "embd_pdrop": 0}
    model = models.llama() if family == "llama" else models.gpt2(activation_function="gelu", **dropouts)
    figures = estimate(models.save(tmp_path, model), "--batch", 2, "--seq-len", 200)["training"]
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).train()
    weights = {weight.untyped_storage().data_ptr() for weight in model.parameters()}

    def kept():
        storages = {}

        def note(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor

        ids = exported.ids(2, 200)["input_ids"]
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            loss = model(ids, labels=ids, use_cache=False).loss
        loss.backward()
        return sum(storage.nbytes() for address, storage in storages.items() if address not in weights)

    expected = kept()
    if checkpointing:
        # The backward pass makes one of the three layers' tensors again at a time.
        model.gradient_checkpointing_enable({"use_reentrant": True})
        expected = kept() + (expected - kept()) / 3
    assert figures[checkpointing]["activation_bytes"] == pytest.approx(expected, rel=0.1)
    optimizer = torch.optim.AdamW(model.parameters())
    optimizer.step()
    moments = [state[key] for state in optimizer.state.values() for key in ("exp_avg", "exp_avg_sq")]
    assert figures[checkpointing]["optimizer_bytes"] == sum(moment.nbytes for moment in moments)
    assert figures[checkpointing]["gradient_bytes"] == sum(
        weight.grad.nbytes for weight in model.parameters()
    )


def test_a_programs_frozen_and_tied_weights_are_told_apart(tmp_path):
    model = exported.made(exported.CASES["tied"][0])
    model.model.model.layers[0].requires_grad_(False)
    file = (
        exported.export(tmp_path, model, exported.ids(2, 9), [{0: exported.BATCH, 1: exported.LENGTH}])
        / "model.pt2"
    )
    figures = estimate(file)
    assert (figures["batch"], figures["seq_len"]) == (2, 9)
    assert figures["parameters"] == model.model.num_parameters()
    assert (
        figures["trainable_parameters"]
        == model.model.num_parameters(only_trainable=True)
        < figures["parameters"]
    )
    assert "but must be [0..64, 0..300]" in run("ballast", "estimate", file, "--batch", 65).stderr


@pytest.fixture(scope="module")
def huge(tmp_path_factory):
    return models.hollow_70b(tmp_path_factory.mktemp("huge"))


def test_a_70b_model_is_judged_from_its_headers(huge):
    figures = estimate(huge, "--memory", "16GiB", "--seq-len", 8191)
    assert (figures["parameters"], figures["state_bytes"]) == (70_553_706_496, 8192 * 80 * 2 * 8 * 128 * 2)
    assert figures["min_budget_bytes"] < GIB < 130 * GIB < figures["resident_budget_bytes"] < 135 * GIB
    place = figures["placement"]
    assert place["ram_state_bytes"] == figures["state_bytes"]
    assert 13 * GIB < place["ram_weight_bytes"] < 13.5 * GIB
    assert place["streamed_bytes_per_token"] == place["disk_weight_bytes"] > 116 * GIB
    assert place["disk_bytes"] >= figures["weight_bytes"]
    assert "It runs, but" in place["verdict"]
    assert "does not run" in estimate(huge, "--memory", "150MiB")["placement"]["verdict"]
    roomy = estimate(huge, "--memory", "1TiB")["placement"]
    assert roomy["verdict"] == "It fits, and nothing streams."
    gpu = estimate(huge, "--memory", "200GiB", "--vram", "24GiB")["placement"]
    assert 21 * GIB < gpu["gpu_weight_bytes"] < 23 * GIB
    assert (gpu["disk_weight_bytes"], gpu["streamed_bytes_per_token"]) == (0, gpu["ram_weight_bytes"])

    # Bits for each weight of the linear layers. The table and the head stay at 16, but Ballast's own
    # formats give the head 8.5.
    linear = 80 * 8192 * (2 * 8192 + 2 * 1024 + 3 * 28672)
    rest = 2 * (figures["parameters"] - linear)
    sizes = {row["format"]: row for row in figures["formats"]}
    adapter = sizes["lora"]["weight_bytes"] - sizes["bf16"]["weight_bytes"]
    assert adapter == 4 * figures["training"][2]["trainable_parameters"]
    sizes["qlora"]["weight_bytes"] -= adapter
    for name in ("int8", "int4"):
        sizes[name]["weight_bytes"] += 128_256 * 8192 * (16 - 8.5) / 8
    for name, bits in {"int8": 8.5, "int4": 4.5, "qlora": 4.127, "awq": 4.156, "gptq": 4.159}.items():
        assert 8 * (sizes[name]["weight_bytes"] - rest) / linear == pytest.approx(bits, abs=1e-3), name
    assert sizes["bf16"]["saving"] == 0.5
    table = run("ballast", "estimate", huge).stdout
    assert re.search(r"model.layers.0 to 79, each +855,654,400 +1.59 GiB", table)


def test_it_warns_of_more_than_is_free(tmp_path, zoo):
    with open("/proc/meminfo") as file:
        total = int(file.readline().split()[1]) * 1024
    batch = math.ceil(total / (2 * GIB))
    folder = models.hollow_70b(tmp_path)
    assert (
        "over 80%"
        in estimate(folder, "--batch", batch, "--seq-len", 8000, "--memory", "100%")["placement"]["warnings"][
            0
        ]
    )
    assert estimate(zoo / "llama")["placement"]["warnings"] == []


@pytest.mark.parametrize("ignores_ranges", [False, True])
def test_a_hub_model_is_estimated_without_its_weights(tmp_path, ignores_ranges):
    folder = models.save(tmp_path / "source", models.llama(), tokenizer="byte_level", max_shard_size="600KB")
    with Hub(folder) as hub:
        hub.ignores_ranges, hub.ends_at = ignores_ranges, 70_000
        env = {
            "HF_ENDPOINT": hub.url,
            "HF_HUB_CACHE": str(tmp_path / "cache"),
        }
        env |= {"HF_HUB_OFFLINE": "0", "no_proxy": "*"}
        assert estimate("org/name", "--memory", "1GiB", env=env) == estimate(folder, "--memory", "1GiB")
        assert "is no file or folder here" in run("ballast", "estimate", "org/other", env=env).stderr
        hub.shutdown()
    assert not (tmp_path / "cache").exists()


@pytest.mark.process_size
def test_the_daemon_estimates_with_what_it_has_measured(start, zoo):
    daemon = start("--models", zoo)
    figures = json.loads(daemon.cli("estimate", "llama", "--daemon", "--json").stdout)
    assert (figures["runtime_bytes"], figures["placement"]["memory_bytes"]) == (
        daemon.used("runtime"),
        512 * MIB,
    )
    assert figures["layers"] == estimate(zoo / "llama")["layers"]
    assert daemon.state_of("llama") == "AVAILABLE"
    with refused("INVALID_ARGUMENT", "past the model's context of 700"):
        daemon.api.Estimate(model="llama", seq_len=701)
    with refused("NOT_FOUND"):
        daemon.api.Estimate(model="absent")


@pytest.mark.parametrize("family", ["llama", "bert", "exported"])
def test_verify_reports_the_peak_that_it_measured(start, sized, family):
    daemon = start("--models", sized, memory="1GiB")

    def verify(*flags):
        return json.loads(daemon.cli("load", family, "--verify", "--json", *flags).stdout)

    large = verify("--batch", 2, "--seq-len", 300)
    assert large["measured_peak_bytes"] == pytest.approx(daemon.status("VmHWM"), abs=MIB)
    assert 0.85 <= large["measured_peak_bytes"] / large["estimate"]["resident_budget_bytes"] <= 1
    daemon.api.Trim(aggressive=True)
    small = verify("--batch", 1, "--seq-len", 4)
    assert (
        daemon.metric("ballast_model_resident_bytes")
        < small["measured_peak_bytes"]
        < large["measured_peak_bytes"] - 5 * MIB
    )


def test_verify_refuses_cleanly(start, sized):
    daemon = start("--models", sized, memory="256MiB")
    result = daemon.cli("load", "exported", "--verify", "--batch", 64, "--seq-len", 1000)
    assert result.returncode == 1
    assert re.search("needs .* --memory", result.stderr)
    assert "measured peak" in daemon.cli("load", "exported", "--verify").stdout
