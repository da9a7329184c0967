"""The estimator on mixtures and hybrids, held against the daemon and transformers; and ballast-synth."""

import json
import re

import numpy as np
import peft
import pytest
import torch
import transformers

from tests.e2e.test_estimate import GIB, estimate
from tests.support import models
from tests.support.daemon import MIB, ids_of
from tests.support.hub import Hub
from tests.support.programs import ROOT, run

SHAPES = ROOT / "client/synth/shapes"
TOKENS = 20


def shape_of(name):
    return json.loads((SHAPES / f"{name}.json").read_text())


def hollow(folder, config, kind=transformers.AutoModelForCausalLM):
    """A model's folder whose weights take no room. Returns the model, which has none either."""
    config.save_pretrained(folder)
    with torch.device("meta"):
        model = kind.from_config(config)
    header, end = {}, 0
    for name, weight in model.named_parameters():
        begin, end = end, end + 2 * weight.numel()
        header[name] = {"dtype": "BF16", "shape": weight.shape, "data_offsets": [begin, end]}
    with open(folder / "model.safetensors", "wb") as file:
        text = json.dumps(header).encode()
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)
    return model


@pytest.fixture(scope="module")
def sized(tmp_path_factory):
    """Granite's shape with 6 of its layers: 192 experts of 3 MiB."""
    shape = shape_of("granite-3.1-1b-a400m-instruct") | {"num_hidden_layers": 6, "vocab_size": 20_000}
    with models.synthesized(tmp_path_factory.mktemp("sized"), {"granite": shape}, 576 * MIB) as root:
        yield root


@pytest.fixture(scope="module")
def huge(tmp_path_factory):
    folder = tmp_path_factory.mktemp("huge")
    return folder, hollow(folder, transformers.AutoConfig.for_model(**shape_of("Qwen3-30B-A3B")))


def read_in_generating(daemon, seed):
    """The report of one answer's paging."""
    daemon.api.ResetCounters()
    result = daemon.generate(
        "granite", [5 + seed], max_tokens=TOKENS, temperature=1.0, seed=seed, ignore_eos=True
    )
    assert len(ids_of(result)) == TOKENS
    (row,) = daemon.api.GetMemory().models
    return row


@pytest.mark.process_size
@pytest.mark.parametrize("share", [0.25, 0.5])
def test_that_share_of_the_experts_stays_and_a_token_reads_what_its_hit_rate_implies(start, sized, share):
    flags = ["--seq-len", TOKENS + 1, "--threads", 1]
    rows = estimate(sized / "granite", *flags)["mixture"]["alternatives"]
    (budget,) = [row["budget_bytes"] for row in rows if abs(row["resident_share"] - share) < 0.01]
    daemon = start("--models", sized, "--threads", 1, memory=budget)
    read_in_generating(daemon, 1)
    measured = read_in_generating(daemon, 2)
    assert share - 0.01 <= measured.resident_experts / measured.experts <= share + 0.03

    hit_rate = measured.expert_hits / (measured.expert_hits + measured.expert_misses)
    figures = estimate(
        sized / "granite", *flags, "--memory", budget, "--hit-rate", hit_rate, "--read-rate", "1GiB"
    )
    paging = figures["mixture"]["paging"]
    assert paging["read_bytes_per_token"] == pytest.approx(measured.paged_in_bytes / TOKENS, rel=0.02)
    assert paging["read_bytes_per_token"] == figures["placement"]["streamed_bytes_per_token"] > 0
    assert paging["max_tokens_per_second"] == pytest.approx(GIB / paging["read_bytes_per_token"])
    assert "was given" in figures["mixture"]["hit_rate_source"]


@pytest.mark.process_size
def test_dense_weights_stay_from_their_budget_on_and_stream_below_it(start, sized):
    figures = estimate(sized / "granite", "--seq-len", TOKENS + 1, "--threads", 1)
    budget = figures["mixture"]["dense_budget_bytes"]

    def dense_bytes_read(memory):
        daemon = start("--models", sized, "--threads", 1, memory=memory)
        read_in_generating(daemon, 1)
        row = read_in_generating(daemon, 2)
        assert row.resident_experts <= 3
        return row.paged_in_bytes - row.expert_paged_in_bytes

    assert dense_bytes_read(budget) == 0
    assert dense_bytes_read(int(0.85 * budget)) > TOKENS * MIB


def test_a_30b_mixture_is_judged_from_its_header(huge):
    folder, model = huge
    figures = estimate(folder, "--quantize", "int4", "--memory", "6GiB", "--disk", "20GiB")
    mixture, expert = figures["mixture"], 3 * 2048 * 768
    assert figures["parameters"] == model.num_parameters() == 30_532_122_624
    assert (mixture["experts"], mixture["experts_per_token"]) == (48 * 128, 48 * 8)
    assert mixture["active_parameters"] == model.num_parameters() - 48 * 120 * expert
    assert 8 * mixture["expert_bytes"] == 48 * 128 * expert * 4.5
    assert 16 * mixture["expert_bytes_per_token"] == mixture["expert_bytes"]
    assert mixture["dense_bytes"] + mixture["expert_bytes"] == figures["weight_bytes"]
    (int4,) = [row for row in figures["formats"] if row["format"] == "int4"]
    assert int4["weight_bytes"] == figures["weight_bytes"]
    assert figures["min_budget_bytes"] < 256 * MIB < mixture["dense_budget_bytes"] < 1.3 * GIB
    assert 16 * GIB < figures["resident_budget_bytes"] < 17 * GIB

    paging = mixture["paging"]
    assert 0.29 < paging["resident_share"] < 0.33
    assert 0.49 < paging["hit_rate"] < 0.65
    missed = (1 - paging["hit_rate"]) * mixture["expert_bytes_per_token"]
    assert paging["read_bytes_per_token"] == pytest.approx(missed)
    assert "of its experts stay" in figures["placement"]["verdict"]
    roomy = estimate(folder, "--memory", "64GiB")
    assert roomy["mixture"]["paging"]["read_bytes_per_token"] == 0
    assert roomy["placement"]["verdict"] == "It fits, and nothing streams."
    assert "paging" not in estimate(folder, "--memory", "60MiB")["mixture"]

    gpu = estimate(folder, "--quantize", "int4", "--memory", "32GiB", "--vram", "8GiB")["mixture"]["paging"]
    assert gpu["budget_bytes"] == 8 * GIB
    assert 0.35 < gpu["resident_share"] < 0.42
    table = run("ballast", "estimate", folder, "--quantize", "int4").stdout
    assert re.search(r"6,144 experts +15.1\d GiB", table)
    assert re.search(r"GiB +50% +78% +21\d\.\d+ MiB +9\.\d", table)
    assert "those of granite-3.1-1b-a400m-instruct" in table


def test_figures_for_experts_that_cannot_be_are_refused(huge, zoo):
    for folder, flags, message in [
        (huge[0], ["--hit-rate", 78], "must be from 0 to 1"),
        (huge[0], ["--hit-rate", "nan"], "must be from 0 to 1"),
        (huge[0], ["--read-rate", 0], "must be above 0"),
        (zoo / "llama", ["--hit-rate", 0.5], "this model has none"),
    ]:
        result = run("ballast", "estimate", folder, *flags)
        assert (result.returncode, message in result.stderr) == (1, True), result.stderr
    assert "mixture" not in estimate(zoo / "llama")


def test_experts_count_alike_stacked_apart_and_on_the_hub_and_get_no_adapter(tmp_path):
    model = models.llama("qwen3_moe", num_experts=5, num_experts_per_tok=2, moe_intermediate_size=45)
    apart = estimate(models.save(tmp_path / "apart", model, max_shard_size="300KB"), "--memory", "1GiB")
    stacked = estimate(models.save(tmp_path / "stacked", model, save_original_format=False))
    for key in ("parameters", "weight_bytes", "layers", "formats"):
        assert apart[key] == stacked[key]
    assert apart["parameters"] == model.num_parameters()
    assert apart["mixture"]["expert_bytes"] == sum(
        weight.nbytes for name, weight in model.named_parameters() if ".experts." in name
    )
    with Hub(tmp_path / "apart") as hub:
        assert estimate("org/name", "--memory", "1GiB", env=hub.variables(tmp_path / "cache")) == apart
        hub.shutdown()
    attention = peft.LoraConfig(r=16, target_modules=["q_proj", "k_proj", "v_proj", "o_proj"])
    routers = 3 * 16 * (78 + 5)
    trainable, _ = peft.get_peft_model(model, attention).get_nb_trainable_parameters()
    assert apart["training"][2]["trainable_parameters"] == trainable + routers


def test_a_hybrid_is_its_text_model_with_a_state_that_grows_only_in_attention(tmp_path):
    text = {key: value for key, value in shape_of("Qwen3.5-0.8B").items() if key != "architectures"}
    config = transformers.AutoConfig.for_model(
        "qwen3_5", text_config=text, vision_config={"depth": 2}, tie_word_embeddings=True
    )
    model = hollow(tmp_path, config, transformers.AutoModelForImageTextToText)
    short, long = (estimate(tmp_path, "--seq-len", length) for length in (1023, 8191))
    assert short["parameters"] == model.model.language_model.num_parameters() < model.num_parameters()
    assert short["weight_bytes"] == 2 * short["parameters"]
    # Six layers keep keys and values, and 18 a matrix for each head and their convolution's last inputs.
    per_token, recurrent = 6 * 2 * 2 * 256 * 2, 18 * 4 * (16 * 128 * 128 + 3 * 3 * 16 * 128)
    assert long["state_bytes"] - short["state_bytes"] == (8192 - 1024) * per_token
    assert short["state_bytes"] == pytest.approx(1024 * per_token + recurrent, rel=0.02)


@pytest.mark.parametrize("name", ["granite-3.1-1b-a400m-instruct", "Qwen3.5-0.8B", "Qwen3-30B-A3B"])
def test_a_synthesized_model_is_one_that_transformers_loads_and_agrees_with(shared, serve, tmp_path, name):
    smaller = {"hidden_size": 64, "num_hidden_layers": 4, "vocab_size": models.VOCABULARY, "dtype": "float32"}
    smaller |= {"intermediate_size": 48, "moe_intermediate_size": 16, "num_attention_heads": 8}
    folder = models.synthesize(tmp_path / "model", **shape_of(name) | smaller)
    model, loading = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(loading.values()), loading
    prompt = models.random_ids(70)
    expected = models.logits_of(model, prompt)[-1]
    assert np.isfinite(expected).all()
    models.assert_close(shared.logits(serve(folder), prompt), expected)
