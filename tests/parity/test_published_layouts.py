"""Checkpoints as their makers publish them, which is not always as transformers saves them now."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import adapters, chat, models
from tests.support.attention_variants import (
    ATTENTIONS,
    GEMMA4,
    LARGE_GEMMA4,
    LONG_ROPE,
    SMALL_GEMMA4,
    gemma4,
    gpt_oss,
    multimodal_gemma3,
    phi3,
)
from tests.support.daemon import ids_of, parameter_of, prompt_tensors, refused, tensors
from tests.support.models import assert_close, edit_json, logits_of, random_ids, reference

PROMPT = random_ids(130)


def assert_prompt_matches(daemon, name, folder, prompt=PROMPT):
    assert_close(daemon.logits(name, prompt), logits_of(reference(folder), prompt)[-1])


def edit_text_config(folder, *dropped, **changes):
    text = json.loads((folder / "config.json").read_text())["text_config"] | changes
    edit_json(folder / "config.json", text_config={key: text[key] for key in text.keys() - dropped})


@pytest.mark.parametrize("variant", ["gemma3-multimodal", "mistral3"])
@pytest.mark.parametrize("prefix", ["language_model.model.", "model.language_model."])
def test_the_text_model_binds_under_either_name(shared, serve, tmp_path, variant, prefix):
    model = ATTENTIONS[variant]()
    folder = models.save(tmp_path, model)
    weights = {name: value.clone() for name, value in model.state_dict().items()}
    if model.config.tie_word_embeddings:
        del weights["lm_head.weight"]
    if prefix == "language_model.model.":
        old = {"model.language_model.": prefix, "model.": "", "lm_head.": "language_model.lm_head."}
        weights = {
            next(old[start] + name.removeprefix(start) for start in old if name.startswith(start)): value
            for name, value in weights.items()
        }
    assert any("vision_tower" in name for name in weights)
    save_file(weights, folder / "model.safetensors")
    assert_close(shared.logits(serve(folder), PROMPT), logits_of(model, PROMPT)[-1])


def test_a_multimodal_model_that_is_saved_without_its_head_embeds(shared, serve, tmp_path):
    model = multimodal_gemma3().model
    found = shared.embed(serve(models.save(tmp_path, model)), "last_hidden_state", input_ids=[PROMPT])
    with torch.no_grad():
        assert_close(found, model(torch.tensor([PROMPT])).last_hidden_state)


def test_gemma_3_names_only_what_differs_from_the_defaults(shared, serve, tmp_path):
    sparse = {
        "model_type": "gemma3_text",
        "hidden_size": 24,
        "intermediate_size": 31,
        "num_hidden_layers": 7,
        "rope_scaling": {"factor": 8.0, "rope_type": "linear"},
        "sliding_window": 37,
        "vocab_size": models.VOCABULARY,
    }
    sizes = {key: sparse[key] for key in ("hidden_size", "intermediate_size", "num_hidden_layers")}
    model = multimodal_gemma3(num_attention_heads=8, num_key_value_heads=4, head_dim=256, **sizes)
    edit_json(models.save(tmp_path, model) / "config.json", "tie_word_embeddings", text_config=sparse)
    assert_prompt_matches(shared, serve(tmp_path), tmp_path)


@pytest.mark.parametrize(
    "targets", [["q_proj", "down_proj"], r".*language_model.*\.v_proj"], ids=["all", "text"]
)
def test_an_adapter_of_the_whole_model_applies_to_its_text_model(shared, serve, tmp_path, targets):
    base = models.save(tmp_path / "base", multimodal_gemma3())
    folder = adapters.save(tmp_path / "adapter", base, target_modules=targets)
    found = shared.logits(serve(folder, base=serve(base)), PROMPT)
    assert_close(found, logits_of(adapters.reference(folder, base), PROMPT)[-1])


@pytest.mark.parametrize("outer", [False, True])
def test_the_end_token_comes_from_the_outer_configuration_or_else_the_inner(shared, serve, tmp_path, outer):
    folder = models.save(tmp_path, multimodal_gemma3())
    (folder / "generation_config.json").unlink()
    first = int(logits_of(reference(folder), PROMPT)[-1].argmax())
    edit_text_config(folder, eos_token_id=2 if outer else first)
    edit_json(folder / "config.json", eos_token_id=[first] if outer else None)
    assert parameter_of(shared.generate(serve(folder), PROMPT, max_tokens=3), "finish_reason") == "eos"


def test_gemma_4_names_the_heads_of_its_full_layers_once(shared, serve, tmp_path):
    folder = models.save(tmp_path, gemma4(**LARGE_GEMMA4))
    edit_json(
        folder / "config.json",
        "per_layer_config",
        "rope_parameters",
        global_head_dim=GEMMA4["global_head_dim"],
        num_global_key_value_heads=LARGE_GEMMA4["num_global_key_value_heads"],
    )
    assert_prompt_matches(shared, serve(folder), folder)


def test_gemma_4_passes_over_the_keys_of_layers_that_borrow_a_cache(shared, serve, tmp_path):
    folder = models.save(tmp_path, gemma4(**SMALL_GEMMA4))
    unused = {
        f"model.layers.4.self_attn.{name}.weight": torch.ones(3) for name in ("k_proj", "v_proj", "k_norm")
    }
    save_file(load_file(folder / "model.safetensors") | unused, folder / "model.safetensors")
    assert_prompt_matches(shared, serve(folder), folder)


def test_gpt_oss_has_yarn_unless_it_says_otherwise(shared, serve, tmp_path):
    edit_json(
        models.save(tmp_path, gpt_oss()) / "config.json", "rope_parameters", "layer_types", swiglu_limit=7.0
    )
    assert_prompt_matches(shared, serve(tmp_path), tmp_path)


def test_phi_3_opens_though_it_names_its_own_code(shared, serve, tmp_path):
    rope = LONG_ROPE["rope_parameters"]
    edit_json(
        models.save(tmp_path, phi3(**LONG_ROPE)) / "config.json",
        "rope_parameters",
        "head_dim",
        auto_map={"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"},
        rope_scaling={"type": "longrope"} | {key: rope[key] for key in ("short_factor", "long_factor")},
        rope_theta=700.0,
        partial_rotary_factor=0.75,
    )
    assert_prompt_matches(shared, serve(tmp_path), tmp_path)


def test_longrope_changes_its_factors_when_transformers_does(shared, serve, tmp_path):
    folder = models.save(tmp_path, phi3(**LONG_ROPE))
    name, model = serve(folder), reference(folder)

    # Each finds the blocks of the one before in the cache, and may use them only if it is on the same side.
    for length, cached in ((100, 0), (101, 0), (99, 96), (130, 96)):
        result = shared.infer(name, prompt_tensors(PROMPT[:length]), ["logits"])
        assert parameter_of(result, "cached_tokens") == cached
        assert_close(result.as_numpy("logits")[0], logits_of(model, PROMPT[:length])[-1])

    tokens = random_ids(95, seed=1)
    for token in ids_of(shared.generate(name, tokens, max_tokens=12, ignore_eos=True)):
        logits = logits_of(model, tokens)[-1]
        assert_close(logits[token], logits.max())
        tokens.append(token)
    assert len(tokens) == 107

    history = []
    for seed, length in enumerate((70, 50, 9), start=2):
        sequence = {"sequence_id": 1, "sequence_start": not history}
        history += (new := random_ids(length, seed))
        result = shared.infer(name, prompt_tensors(new), ["logits", "output_ids"], sequence, max_tokens=1)
        assert_close(result.as_numpy("logits")[0], logits_of(model, history)[-1])
        history += ids_of(result)
    assert parameter_of(result, "cached_tokens") == 121


REFUSED = {
    "quantized": ("gpt-oss", {"quantization_config": {"quant_method": "quark"}}, "quantization_config"),
    "no-text-model": ("mistral3", {"text_config": None}, "text_config"),
    "another-text-model": ("mistral3", {"text_config": {"model_type": "llama"}}, "text_config.model_type"),
    "inner-setting": (
        "mistral3",
        {"text_config": {"attention_chunk_size": 8}},
        "text_config.attention_chunk",
    ),
    "other-code": ("phi3-window", {"auto_map": {"AutoModel": "modeling_mine.Mine"}}, "auto_map"),
    "odd-columns": ("phi3-window", {"rope_scaling": LONG_ROPE["rope_parameters"]}, "partial_rotary_factor"),
    "by-layer": ("gemma4-small", {"per_layer_config": {"0": {"sliding_window": 5}}}, "sliding_window"),
    "nothing-to-borrow": ("gemma4-small", {"num_kv_shared_layers": 4}, "num_kv_shared_layers"),
    "both-ways": ("gemma4-small", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_is_not_followed_is_refused_by_name(shared, tmp_path, case):
    variant, changes, field = REFUSED[case]
    edit_json(models.save(tmp_path, ATTENTIONS[variant]()) / "config.json", **changes)
    with refused("FAILED_PRECONDITION", "config.json", field):
        shared.load(tmp_path.name, tmp_path)


def test_a_multimodal_model_chats_in_text_and_refuses_the_rest(shared, serve, tmp_path):
    folder = chat.with_template(models.save(tmp_path / "a", multimodal_gemma3(), tokenizer="byte_level"))
    # A template that is only where the processor looks.
    other = shutil.copytree(folder, tmp_path / "b")
    (other / "chat_template.jinja").unlink()
    (other / "chat_template.json").write_text(json.dumps({"chat_template": chat.TEMPLATE}))
    names = [serve(folder), serve(other)]

    def ask(name, **message):
        body = {"model": name, "messages": [{"role": "user", **message}], "max_tokens": 4, "temperature": 0}
        return chat.post(shared, "/v1/chat/completions", body)

    first, second = (ask(name, content=[{"type": "text", "text": "Ahoy"}])[1]["choices"] for name in names)
    assert first == second
    for kind in ("image_url", "input_audio"):
        status, reply = ask(names[0], content=[{"type": "text", "text": "What is it?"}, {"type": kind}])
        assert status == 400
        assert all(words in reply["error"]["message"] for words in (kind, "only text"))
    assert "only text" in ask(names[0], content="What is it?", images=["AAAA"])[1]["error"]["message"]
    with refused("INVALID_ARGUMENT", "image"):
        shared.infer(names[0], tensors(text_input="What is it?", image=np.zeros((1, 3), np.float32)))
