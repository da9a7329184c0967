"""Each setting in a model's folder that changes an answer is followed, or refused by name."""

import json
import shutil

import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from tokenizers import normalizers

from tests.support import adapters, chat, hub_cache, models, sentences
from tests.support.daemon import ids_of, refused
from tests.support.sentences import TEXTS

PROMPT = models.random_ids(12)
CHAT = [{"role": "user", "content": "Is the keel sound?"}]
TRANSFORMER = "sentence_bert_config.json"


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    return sentences.save(folder / "whole", sentences.stack(sentences.bare(folder / "bare")))


@pytest.fixture
def sentence(encoder, tmp_path):
    return shutil.copytree(encoder, tmp_path / "sentence")


@pytest.fixture
def llama(zoo, tmp_path):
    return shutil.copytree(zoo / "llama", tmp_path / "model")


def generated(model, **options):
    return model.generate(torch.tensor([PROMPT]), **options)[0, len(PROMPT) :].tolist()


def last_logits(model):
    return models.logits_of(model, PROMPT)[-1]


@pytest.mark.parametrize("width", [8, 1000])
def test_truncate_dim_cuts_and_does_not_normalize_again(shared, serve, sentence, width):
    models.edit_json(sentence / "config_sentence_transformers.json", truncate_dim=width)
    expected = sentences.encode(sentence)
    assert expected.shape[1] == min(width, 87)
    models.assert_close(shared.embed(serve(sentence), text_input=TEXTS), expected)


@pytest.mark.parametrize("file", [TRANSFORMER, "sentence_xlm-roberta_config.json"])
def test_do_lower_case_spares_special_tokens(shared, serve, encoder, sentence, file):
    (sentence / TRANSFORMER).unlink()
    (sentence / file).write_text(json.dumps({"do_lower_case": True, "model_args": {"dtype": "float32"}}))
    texts = [*TEXTS, "One [SEP] Two"]
    expected = SentenceTransformer(str(sentence), device="cpu").encode(texts)
    assert abs(expected[:2] - sentences.encode(encoder)).max() > 0.01
    models.assert_close(shared.embed(serve(sentence), text_input=texts), expected)


def test_other_settings_of_sentence_transformers_are_refused_by_name(shared, encoder, sentence):
    text = {"method": "forward", "method_output_name": "last_hidden_state"}
    for key, value in [
        ("transformer_task", "fill-mask"),
        ("module_output_name", "sentence_embedding"),
        ("modality_config", {"text": text, "message": text}),
        ("modality_config", {"text": text | {"method_output_name": "pooler_output"}}),
        ("modality_config", {"image": text}),
        ("processing_kwargs", {"text": {"add_special_tokens": False}}),
        ("tokenizer_args", {"do_lower_case": True}),
        ("config_kwargs", {"num_hidden_layers": 1}),
        ("model_kwargs", {"variant": "fp16"}),
        ("tokenizer_name_or_path", "another"),
    ]:
        models.edit_json(shutil.copy(encoder / TRANSFORMER, sentence / TRANSFORMER), **{key: value})
        with refused("FAILED_PRECONDITION", TRANSFORMER, key):
            shared.load("refused", sentence)
    shutil.copy(encoder / TRANSFORMER, sentence)
    first, pooling, normalize = json.loads((encoder / "modules.json").read_text())
    for order in ([first, normalize, pooling], [first]):
        (sentence / "modules.json").write_text(json.dumps(order))
        with refused("FAILED_PRECONDITION", "modules.json"):
            shared.load("refused", sentence)


def test_generation_settings_are_those_of_config_json_if_there_is_no_other_file(shared, serve, llama):
    plain = generated(models.reference(llama), max_new_tokens=60)
    models.edit_json(llama / "config.json", repetition_penalty=0.5, max_length=len(PROMPT) + 60)
    assert ids_of(shared.generate(serve(llama), PROMPT, max_tokens=60)) == plain
    (llama / "generation_config.json").unlink()
    expected = generated(models.reference(llama))
    assert expected != plain
    assert ids_of(shared.generate(serve(llama), PROMPT)) == expected


def test_the_max_length_that_transformers_writes_by_default_is_no_limit(shared, serve, llama):
    models.edit_json(llama / "generation_config.json", max_length=20)
    assert len(ids_of(shared.generate(serve(llama), PROMPT, ignore_eos=True))) == 700 - len(PROMPT)


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_other_generation_settings_are_refused_unless_neutral(shared, serve, llama, file):
    if file == "config.json":
        (llama / "generation_config.json").unlink()
    models.edit_json(llama / file, **transformers.GenerationConfig._get_default_generation_params())
    serve(llama)
    neutral = (llama / file).read_text()
    for key, value in {
        "encoder_repetition_penalty": 1.2,
        "encoder_no_repeat_ngram_size": 2,
        "top_h": 0.4,
        "token_healing": True,
        "watermarking_config": {"bias": 2},
        "dola_layers": "high",
        "force_words_ids": [[5]],
        "constraints": [[5]],
        "num_beams": 2,
        "num_beam_groups": 2,
        "diversity_penalty": 0.5,
        "max_time": 3,
        "cache_implementation": "quantized",
    }.items():
        (llama / file).write_text(json.dumps(json.loads(neutral) | {key: value}))
        with refused("FAILED_PRECONDITION", f"/{file}", key):
            shared.load("refused", llama)


def test_a_config_that_points_at_other_files_is_refused(shared, llama):
    original = json.loads((llama / "config.json").read_text())
    for key, value in [
        ("transformers_weights", "other.safetensors"),
        ("configuration_files", ["config.4.json"]),
    ]:
        (llama / "config.json").write_text(json.dumps(original | {key: value}))
        with refused("FAILED_PRECONDITION", key):
            shared.load("refused", llama)


def test_an_adapter_in_its_models_folder_is_applied(shared, serve, zoo, llama):
    name = serve(llama)
    bare = shared.logits(name, PROMPT)
    for seed in (0, 1):
        adapters.save(llama, zoo / "llama", seed=seed)
        expected = last_logits(adapters.reference(llama, zoo / "llama"))
        assert abs(expected - bare).max() > 0.1
        models.assert_close(shared.logits(name, PROMPT), expected)
    (llama / "adapter_config.json").unlink()
    models.assert_close(shared.logits(name, PROMPT), bare)


def test_an_adapter_published_beside_merged_weights_is_applied_once(start, zoo, tmp_path):
    adapter = adapters.save(tmp_path / "adapter", zoo / "llama")
    merged = adapters.reference(adapter, zoo / "llama").merge_and_unload()
    hub_cache.write_listing(
        hub_cache.snapshot(tmp_path / "hub", "org/name", models.save(adapter, merged)), adapter
    )
    daemon = start("--models", zoo, "--models", tmp_path / "hub")
    models.assert_close(daemon.logits("org/name", PROMPT), last_logits(merged))


def test_an_adapter_has_its_own_template_tokenizer_and_generation_settings(shared, serve, llama, tmp_path):
    models.edit_json(chat.with_template(llama) / "tokenizer_config.json", eos_token="</s>")
    base = serve(llama)
    adapter = adapters.save(tmp_path / "adapter", llama)
    shutil.copy(llama / "config.json", adapter)
    name = serve(adapter, base=base)

    def check(model, tokenizer):
        usage = chat.client_of(shared).chat.completions.create(model=model, messages=CHAT, max_tokens=1).usage
        ids = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]
        assert usage.prompt_tokens == len(ids)
        return len(ids)

    of_base = transformers.PreTrainedTokenizerFast.from_pretrained(llama)
    own = transformers.PreTrainedTokenizerFast.from_pretrained(llama)
    lengths = [check(name, of_base)]
    own.chat_template = (
        "{{ bos_token }}The skipper asks: {{ messages[0].content }} The mate answers, at length:"
    )
    (adapter / "chat_template.jinja").write_text(own.chat_template)
    lengths.append(check(name, own))
    own.backend_tokenizer.normalizer = normalizers.Replace("keel", "keel, hull and deck")
    own.save_pretrained(adapter)
    lengths.append(check(name, own))
    assert len(set(lengths)) == 3
    check(base, of_base)

    settings = transformers.GenerationConfig(max_new_tokens=7, repetition_penalty=0.5)
    settings.save_pretrained(adapter)
    expected = generated(adapters.reference(adapter, llama).base_model.model, generation_config=settings)
    assert ids_of(shared.generate(name, PROMPT)) == expected


def test_an_adapter_has_its_own_pooling_and_prompts(shared, serve, encoder, tmp_path):
    model = sentences.stack(encoder, "max", prompts={"query": "Find: "}, default_prompt_name="query")
    adapter = sentences.save(tmp_path / "adapter", model)
    for file in ("config.json", "model.safetensors"):
        (adapter / file).unlink()
    # PEFT adapts the model in place, so `model` then encodes with the adapter.
    adapters.adapt(model[0].auto_model, target_modules=["query", "value"]).save_pretrained(adapter)
    base = serve(encoder)
    models.assert_close(shared.embed(serve(adapter, base=base), text_input=TEXTS), model.encode(TEXTS))
    models.assert_close(shared.embed(base, text_input=TEXTS), sentences.encode(encoder))


def test_an_adapter_binds_only_to_its_own_base_and_revision(start, zoo, tmp_path):
    hub = tmp_path / "hub"
    hub_cache.snapshot(hub, "org/llama", zoo / "llama")
    adapter = adapters.save(tmp_path / "adapter", zoo / "llama")
    expected = last_logits(adapters.reference(adapter, zoo / "llama"))
    daemon = start("--models", zoo, "--models", hub)
    (tmp_path / "llama").mkdir()
    elsewhere = "/another/machine/models--org--llama/snapshots/"

    def load(recorded, revision=None, **options):
        models.edit_json(adapter / "adapter_config.json", base_model_name_or_path=recorded, revision=revision)
        daemon.load("adapted", adapter, **options)
        models.assert_close(daemon.logits("adapted", PROMPT), expected)

    for recorded, revision, cause in [
        ("someone-else/llama", None, "is not served"),
        (str(tmp_path / "llama"), None, "is not served"),
        ("org/llama", "b" * 40, hub_cache.COMMIT),
        (elsewhere + "b" * 40, None, hub_cache.COMMIT),
        ("llama", "v2", "unknown revision"),
    ]:
        with refused("FAILED_PRECONDITION", cause, "'base'"):
            load(recorded, revision)
        load(recorded, revision, base="llama")
    load(elsewhere + hub_cache.COMMIT)
    load("org/llama", "main")
    load("org/llama", hub_cache.COMMIT)
    hub_cache.snapshot(hub, "org/llama", zoo / "llama", commit="b" * 40)
    with refused("FAILED_PRECONDITION", "revision"):
        daemon.logits("adapted", PROMPT)


def test_an_adapters_config_must_agree_with_its_weights(shared, zoo, tmp_path):
    file = adapters.save(tmp_path, zoo / "llama") / "adapter_config.json"
    original = json.loads(file.read_text())
    for key, value in [
        ("target_modules", ["q_proj"]),
        ("target_modules", ".*attn.*"),
        ("exclude_modules", ["up_proj"]),
        ("layers_to_transform", [0]),
        ("use_later_variant", True),
        ("later_variant_config", {"rank": 2}),
    ]:
        file.write_text(json.dumps(original | {key: value}))
        with refused("FAILED_PRECONDITION", key):
            shared.load("refused", tmp_path)
