"""With a tokenizer_config.json beside tokenizer.json, ids are those of transformers' AutoTokenizer."""

import json
import shutil

import pytest
import transformers
from tokenizers import Tokenizer

from tests.support import models, tokenizer_kinds
from tests.support.daemon import ids_of, prompt_tensors, refused, text_of

TEXTS = [
    *tokenizer_kinds.varied_texts(40),
    "<new> a<tool>b <Fresh> <fresh> <|padding|> <pad>x<img> <bos><eos> [PAD] the dog",
    "<s>the</s> the <s> e\u0301 1234",
]
SMALL = {"vocab_size": 700, "num_hidden_layers": 1}


def added(content, **flags):
    usual = dict.fromkeys(["lstrip", "rstrip", "single_word", "normalized", "special"], False)
    return {"content": content} | usual | flags


def write(folder, **files):
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def generator(folder, kind, config, family="llama"):
    makers = {"gpt2": lambda: models.gpt2(vocab_size=700), "mamba": lambda: models.mamba(**SMALL)}
    model = makers[family]() if family in makers else models.llama(family, **SMALL)
    return write(models.save(folder, model, tokenizer=kind), tokenizer_config=config)


def assert_ids_of(tokenizer, daemon, name):
    for text in TEXTS:
        if expected := tokenizer(text)["input_ids"]:
            found = daemon.infer(name, prompt_tensors(text), ["token_ids"]).as_numpy("token_ids")
            assert found[0].tolist() == expected, repr(text)


def named(name, **settings):
    return {"tokenizer_class": name} | settings


GENERIC = named("PreTrainedTokenizerFast")
TABLE = {
    "1": added("<s>", rstrip=True, special=True),
    "650": added("<tool>", lstrip=True),
    "640": added("<Fresh>", normalized=True),
}
SETTINGS = {
    "bert": ("cased_word_piece", named("BertTokenizerFast")),
    "bert cased": ("word_piece", named("BertTokenizer", do_lower_case=False, strip_accents=True)),
    "bert ideographs": ("word_piece", named("ElectraTokenizer", tokenize_chinese_chars=False)),
    "bert frame": ("word_piece", named("DistilBertTokenizer", cls_token="<new>", strip_accents=None)),
    "mpnet": ("cased_word_piece", named("MPNetTokenizer")),
    "roberta": ("qwen", named("RobertaTokenizer", add_prefix_space=True)),
    "xlm-roberta": ("unigram", named("XLMRobertaTokenizer")),
    "xlm-roberta bare": ("unigram", named("XLMRobertaTokenizer", add_prefix_space=False)),
    "gpt2": ("llama3", named("GPT2Tokenizer", add_bos_token=False, add_eos_token=True)),
    "gpt2 added": ("byte_level_with_added_tokens", named("GPT2Tokenizer")),
    "neox": ("llama3", named("GPTNeoXTokenizer", add_bos_token=True)),
    "qwen2": ("smollm", named("Qwen2Tokenizer", eos_token="<s>", added_tokens_decoder=TABLE)),
    "llama": ("llama2", named("LlamaTokenizer")),
    "llama legacy": ("mistral", named("LlamaTokenizerFast", legacy=True)),
    "llama bare": ("llama2", named("LlamaTokenizer", add_prefix_space=False, unk_token=None)),
    "llama table": ("llama2", named("LlamaTokenizer", added_tokens_decoder=TABLE)),
    "gemma": ("llama2", named("GemmaTokenizer")),
    "table": ("byte_level_with_added_tokens", GENERIC | {"added_tokens_decoder": TABLE}),
    "named": ("smollm", GENERIC | {"pad_token": "<pad>", "image_token": "<img>", "unk_token": "the"}),
    "flags": ("smollm", GENERIC | {"pad_token": added("<Fresh>", lstrip=True) | {"__type": "AddedToken"}}),
    "extra": ("smollm", GENERIC | {"additional_special_tokens": ["<tool>", "<new>"]}),
    "extra by name": ("smollm", GENERIC | {"extra_special_tokens": {"tool_token": "<tool>"}}),
    "split": ("byte_level_with_added_tokens", GENERIC | {"split_special_tokens": True}),
    "long": ("llama2", named("LlamaTokenizer", added_tokens_decoder=TABLE, note="x" * 40_000)),
}


@pytest.mark.parametrize("case", SETTINGS)
def test_settings_give_the_ids_of_auto_tokenizer(shared, serve, tmp_path, case):
    folder = generator(tmp_path, *SETTINGS[case])
    assert_ids_of(transformers.AutoTokenizer.from_pretrained(folder), shared, serve(folder))


@pytest.mark.parametrize(
    ("family", "kind", "config"),
    [
        ("llama", "llama2", {}),
        ("mistral", "llama2", named("LlamaTokenizer")),
        ("qwen2", "llama3", GENERIC),
        ("qwen3", "llama3", GENERIC),
        ("qwen3", "llama3", {}),
        ("gpt2", "llama3", {}),
        ("mamba", "llama3", {}),
        ("gemma3_text", "llama2", {}),
        ("granite", "llama3", named("GPT2Tokenizer")),
    ],
)
def test_the_model_type_has_its_say_in_the_class(shared, serve, tmp_path, family, kind, config):
    folder = generator(tmp_path, kind, config, family)
    assert_ids_of(transformers.AutoTokenizer.from_pretrained(folder), shared, serve(folder))


def test_the_class_may_be_named_in_the_models_config(shared, serve, tmp_path):
    folder = generator(tmp_path, "llama2", {})
    models.edit_json(folder / "config.json", tokenizer_class="GemmaTokenizer")
    assert_ids_of(transformers.AutoTokenizer.from_pretrained(folder), shared, serve(folder))


@pytest.mark.parametrize("table", [{}, {"added_tokens_decoder": TABLE}], ids=["alone", "overruled"])
def test_the_older_files_count_without_a_table_of_added_tokens(shared, serve, tmp_path, table):
    folder = write(
        generator(tmp_path, "smollm", named("GPT2Tokenizer", pad_token="<img>") | table),
        special_tokens_map={"pad_token": added("<pad>", lstrip=True), "additional_special_tokens": ["<new>"]},
        added_tokens={"<Fresh>": 601, "<tool>": 600},
    )
    assert_ids_of(transformers.AutoTokenizer.from_pretrained(folder), shared, serve(folder))


def test_a_byte_level_file_is_taken_as_it_is_under_llamas_class(shared, serve, tmp_path):
    folder = generator(tmp_path, "llama3", named("LlamaTokenizerFast", unk_token=None))
    as_it_is = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    assert_ids_of(as_it_is, shared, serve(folder))


def test_mistrals_pattern_is_fixed_where_the_settings_ask(shared, serve, tmp_path):
    model = models.llama("mistral", vocab_size=100_700, hidden_size=6, num_hidden_layers=1)
    folder = models.save(tmp_path, model)
    models.edit_json(folder / "config.json", transformers_version="4.50.0")
    file = json.loads(tokenizer_kinds.make("llama3").to_str())
    vocabulary = file["model"]["vocab"]
    vocabulary |= {f"unused{i}": i for i in range(len(vocabulary), 100_100)}
    write(folder, tokenizer=file, tokenizer_config=GENERIC | {"fix_mistral_regex": True})
    fixed = transformers.AutoTokenizer.from_pretrained(folder)
    assert fixed(TEXTS[2])["input_ids"] != Tokenizer.from_str(json.dumps(file)).encode(TEXTS[2]).ids
    assert_ids_of(fixed, shared, serve(folder))


@pytest.mark.parametrize(
    "repository",
    [
        "openai-community/gpt2",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "google-bert/bert-base-cased",
        "FacebookAI/xlm-roberta-base",
        "FacebookAI/roberta-base",
        "answerdotai/ModernBERT-base",
    ],
)
def test_published_settings_give_the_ids_of_auto_tokenizer(shared, serve, tmp_path, repository):
    source = models.download(repository, weights=False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    models.save(tmp_path, models.llama(vocab_size=len(tokenizer), hidden_size=6, num_hidden_layers=1))
    others = shutil.ignore_patterns("config.json", "model.*", "generation*", "modules.json")
    shutil.copytree(source, tmp_path, dirs_exist_ok=True, ignore=others)
    models.edit_json(tmp_path / "tokenizer_config.json", tokenizer_class=type(tokenizer).__name__)
    assert_ids_of(tokenizer, shared, serve(tmp_path))


@pytest.mark.parametrize(
    "config",
    [{}, GENERIC, GENERIC | {"model_input_names": ["input_ids", "token_type_ids", "attention_mask"]}],
    ids=["bert", "generic", "listed"],
)
def test_a_pair_has_types_only_if_the_tokenizer_gives_them(shared, serve, tmp_path, config):
    folder = write(models.save(tmp_path, models.bert(), tokenizer="word_piece"), tokenizer_config=config)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)("The fox", "the dog", return_tensors="pt")
    expected = models.reference(folder, transformers.AutoModel)(**inputs).last_hidden_state.detach()
    found = shared.embed(serve(folder), "last_hidden_state", text_input=["The fox"], text_pair=["the dog"])
    models.assert_close(found, expected)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_text_is_cut_at_the_side_that_the_settings_name(shared, serve, tmp_path, side):
    model = models.bert(transformers.BertForSequenceClassification, num_labels=1)
    config = {"truncation_side": side, "model_max_length": 12}
    folder = write(models.save(tmp_path, model, tokenizer="word_piece"), tokenizer_config=config)
    name, tokenizer = serve(folder, truncate=True), transformers.AutoTokenizer.from_pretrained(folder)
    text, other = tokenizer_kinds.CORPUS[:2]
    for given in ({"text_input": [text]}, {"text_input": [text], "text_pair": [other]}):
        inputs = tokenizer(*given.values(), truncation=True, return_tensors="pt")
        models.assert_close(shared.embed(name, "logits", **given), model(**inputs).logits.detach())


def test_spaces_are_cleaned_up_as_the_settings_ask(shared, serve, tmp_path):
    words = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]", "a", "'", "n", "##'", "##t", "s", "##s", "."]
    folder = models.save(tmp_path, models.llama(vocab_size=len(words), num_hidden_layers=1))
    vocabulary = {word: index for index, word in enumerate(words)}
    transformers.BertTokenizer(vocabulary, clean_up_tokenization_spaces=True).save_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    result = shared.generate(serve(folder), [1], max_tokens=600, temperature=50.0, seed=1, ignore_eos=True)
    ids = ids_of(result)
    assert text_of(result) == tokenizer.decode(ids, skip_special_tokens=True)
    assert text_of(result) != tokenizer.backend_tokenizer.decode(ids)


@pytest.mark.parametrize(
    ("config", "fragment"),
    [
        (named("CodeLlamaTokenizer"), "tokenizer_class 'CodeLlamaTokenizer' is not supported"),
        (named("BertTokenizer"), "holds a BPE model, but its tokenizer_class, BertTokenizer"),
        (named("GemmaTokenizer", unk_token=None), "unk_token"),
        ({"truncation_side": "middle"}, "truncation_side"),
        ({"fast_tokenizer_files": ["tokenizer.4.0.json"]}, "fast_tokenizer_files"),
        ({"added_tokens_decoder": {"one": added("<s>")}}, "its key is not a token id"),
        ([], "an object is expected"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused_by_name(shared, tmp_path, config, fragment):
    with refused("FAILED_PRECONDITION", "tokenizer_config.json", fragment):
        shared.load(tmp_path.name, generator(tmp_path, "llama2", config))
