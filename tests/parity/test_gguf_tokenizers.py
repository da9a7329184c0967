"""A GGUF file's tokenizer, template and defaults do what those of the folder that it came from do."""

import json
import re
import shutil
import unicodedata

import numpy as np
import pytest
import sentencepiece
import transformers
from huggingface_hub import snapshot_download
from tokenizers import Regex, Tokenizer, decoders, normalizers, pre_tokenizers, trainers
from tokenizers.models import BPE
from transformers.utils import sentencepiece_model_pb2_new
from tritonclient.utils import InferenceServerException

from tests.e2e.test_budget import least_budget
from tests.parity.test_chat_templates import MESSAGES, prompt_ids
from tests.support import adapters, chat, gguf_files, gguf_vocabularies, models, tokenizer_kinds
from tests.support.daemon import MIB, ids_of, prompt_tensors, refused, text_of
from tests.support.gguf_vocabularies import encoder, generator, with_pieces, with_vocabulary

TEXTS = [*tokenizer_kinds.varied_texts(60), "Cửa Việt", "a   1\n\n\t22  333", "x  <mask>  [MASK] y"]


def ids_for(daemon, name, text):
    return daemon.infer(name, prompt_tensors(text), ["token_ids"]).as_numpy("token_ids")[0].tolist()


def assert_same_ids(daemon, name, encode, texts=TEXTS):
    for text in texts:
        assert ids_for(daemon, name, text) == encode(text), repr(text)


def assert_same_text(daemon, name, encode, decode, texts=tokenizer_kinds.CORPUS):
    for ids in map(encode, texts):
        echo = daemon.generate(name, ids, max_tokens=0, exclude_input_in_output=False)
        assert text_of(echo) == decode(ids)


def published(folder, repository, build):
    """Saves a tiny model beside a published tokenizer. Returns that tokenizer."""
    source = models.download(repository, weights=False)
    original = Tokenizer.from_file(f"{source}/tokenizer.json")
    original.no_padding()
    original.no_truncation()
    with open(f"{source}/config.json") as file:
        config = json.load(file)
    named = {key: value for key, value in config.items() if key.endswith("_token_id")}
    models.save(folder, build(vocab_size=config["vocab_size"], **named))
    others = shutil.ignore_patterns("config.json", "model*", "generation*", "modules.json", "1_Pooling")
    shutil.copytree(source, folder, dirs_exist_ok=True, ignore=others)
    return original


def small(folder, changes=None, tokenizer="byte_level", pre="gpt-2"):
    """Converts a small model, and whatever else its folder has."""
    models.save(folder, generator(), tokenizer=tokenizer)
    edit = gguf_files.with_keys(changes or {})
    return gguf_files.convert(folder, folder.with_suffix(".gguf"), pre=pre, edit=edit)


def with_named_tokens(folder, **more):
    folder.mkdir()
    named = {"bos_token": "<s>", "eos_token": "</s>"} | more
    (folder / "tokenizer_config.json").write_text(json.dumps(named))
    return folder


GENERATORS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": lambda **config: generator("llama", **config),
    "HuggingFaceTB/SmolLM3-3B": lambda **config: generator("smollm3", **config),
    "ibm-granite/granite-3.1-1b-a400m-instruct": lambda **config: generator("granite", **config),
    "openai-community/gpt2": lambda **config: models.gpt2(
        n_embd=8, n_head=1, n_layer=1, n_ctx=700, vocab_size=config["vocab_size"]
    ),
}


@pytest.mark.parametrize("repository", GENERATORS)
def test_a_published_generator_has_its_ids_text_and_chats(shared, serve, tmp_path, repository):
    original = published(tmp_path / "m", repository, GENERATORS[repository])
    name = serve(gguf_files.convert(tmp_path / "m", tmp_path / "m.gguf"))
    assert_same_ids(shared, name, lambda text: original.encode(text).ids)
    assert_same_text(shared, name, lambda text: original.encode(text).ids, original.decode)
    if "gpt2" in repository:
        with refused("FAILED_PRECONDITION", "no chat template"):
            prompt_ids(shared, name, MESSAGES[:2], [], {})
        return
    template = transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path / "m")
    # These templates leave earlier calls out, so Ballast writes them in. test_earlier_calls.py covers that.
    messages = [
        {"role": each["role"], "content": each["content"]} for each in MESSAGES if each["role"] != "tool"
    ]

    def expected(tools):
        text = template.apply_chat_template(
            messages, tools or None, add_generation_prompt=True, tokenize=False
        )
        return original.encode(text).ids

    for tools in ([], [chat.WEATHER]) if "tools" in template.chat_template else ([],):
        before = expected(tools)  # SmolLM3's has the date.
        assert prompt_ids(shared, name, messages, tools, {}) in (before, expected(tools))


ENCODERS = {
    "sentence-transformers/all-MiniLM-L6-v2": ("bert", {}),
    "google-bert/bert-base-cased": ("bert", {}),
    "FacebookAI/roberta-base": ("roberta", {"type_vocab_size": 1}),
    "FacebookAI/xlm-roberta-base": ("xlm-roberta", {"type_vocab_size": 1}),
    "answerdotai/ModernBERT-base": ("modernbert", {}),
}


@pytest.mark.parametrize("repository", ENCODERS)
def test_a_published_encoder_has_its_ids_for_texts_and_pairs(
    shared, serve, tmp_path, monkeypatch, repository
):
    family, config = ENCODERS[repository]
    original = published(tmp_path / "m", repository, lambda **more: encoder(family, **config | more))
    if family == "xlm-roberta":
        pieces = snapshot_download(repository, allow_patterns="sentencepiece.bpe.model")
        shutil.copy(f"{pieces}/sentencepiece.bpe.model", tmp_path / "m")
        # sentencepiece's copy of this module is for a newer protobuf. The converter sets the variable.
        monkeypatch.setattr(
            sentencepiece, "sentencepiece_model_pb2", sentencepiece_model_pb2_new, raising=False
        )
        monkeypatch.setenv("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", "python")
    pre = "bert-bge" if "cased" in repository else None  # The converter does not know that one.
    name = serve(gguf_files.convert(tmp_path / "m", tmp_path / "m.gguf", pre=pre))
    assert_same_ids(shared, name, lambda text: original.encode(text).ids)

    texts = {"text_input": "Why ballast?", "text_pair": "It keeps a ship upright."}
    pair = original.encode(*texts.values())
    assert shared.embed(name, "token_ids", **texts)[0].tolist() == pair.ids
    types = {"token_type_ids": [pair.type_ids]} if family == "bert" else {}
    np.testing.assert_array_equal(
        shared.embed(name, "last_hidden_state", **texts),
        shared.embed(name, "last_hidden_state", input_ids=[pair.ids], **types),
    )


# With the tokens that each original puts before and after a text, which the vectors leave out.
VOCABULARIES = {
    "bert-bge": ([101], [102]),
    "deepseek-coder": ([32013], []),
    "deepseek-llm": ([100000], []),
    "gemma-4": ([2], []),
    "llama-bpe": ([128000], []),
    "llama-spm": ([1], []),
    "mpt": ([], []),
    "qwen2": ([], []),
    "qwen35": ([], []),
    "refact": ([], []),
}


@pytest.mark.parametrize("vocabulary", VOCABULARIES)
def test_llama_cpps_vocabularies_give_their_originals_vectors(shared, serve, tmp_path, vocabulary):
    name = serve(with_vocabulary(tmp_path, vocabulary))
    before, after = VOCABULARIES[vocabulary]
    vectors = {text: before + ids + after for text, ids in gguf_vocabularies.vectors(vocabulary) if ids}
    if vocabulary == "qwen35":  # Its vectors come from llama.cpp, which skips the original's NFC.
        vectors = {text: ids for text, ids in vectors.items() if unicodedata.is_normalized("NFC", text)}
    assert len(vectors) > 30
    assert_same_ids(shared, name, vectors.get, vectors)
    if vocabulary in ("gemma-4", "llama-spm", "llama-bpe"):
        texts = {tuple(ids): text for text, ids in vectors.items()}
        assert_same_text(shared, name, vectors.get, lambda ids: texts[tuple(ids)], vectors)


def test_phi3s_added_tokens_take_the_spaces_after_them(shared, serve, tmp_path):
    name = serve(with_vocabulary(tmp_path, "phi-3", "phi3"))
    assert ids_for(shared, name, "<|user|>\n Hello<|end|>\n<|assistant|>\n") == [
        1,
        32010,
        15043,
        32007,
        32001,
    ]


def published_patterns(kind):
    """llama.cpp's source quotes the original's pattern wherever it has to adapt that."""
    source = (gguf_files.llama_cpp() / "src/llama-vocab.cpp").read_text()
    case = source.partition(f"case LLAMA_VOCAB_PRE_TYPE_{kind}:")[2].partition("break;")[0]
    found = re.findall(r'// ?(".*")', case) or re.findall(r'(".*"),', case)
    return list(map(json.loads, found))


@pytest.mark.parametrize(
    ("pre", "kind", "architecture"),
    [
        ("gpt-4o", "GPT4O", "llama"),
        ("tekken", "TEKKEN", "llama"),
        ("deepseek-v3", "DEEPSEEK3_LLM", "llama"),
        ("dbrx", "LLAMA3", "llama"),
        ("default", "QWEN2", "qwen2"),  # As Ollama's converter may write.
    ],
)
def test_the_other_names_split_text_as_their_originals_do(shared, serve, tmp_path, pre, kind, architecture):
    # It is trained on whole lines, so any cut that is missed or added changes its ids.
    original = Tokenizer(BPE())
    original.pre_tokenizer = spelling = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    original.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=1200, initial_alphabet=alphabet, show_progress=False)
    original.train_from_iterator(tokenizer_kinds.CORPUS, trainer)
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in published_patterns(kind)]
    original.pre_tokenizer = pre_tokenizers.Sequence([*splits, spelling])
    original.model.ignore_merges = pre in ("gpt-4o", "tekken")
    folder = models.save(tmp_path / "m", generator(architecture, vocab_size=1200))
    original.save(str(folder / "tokenizer.json"))
    edit = gguf_files.with_keys({"tokenizer.ggml.add_bos_token": False})
    name = serve(gguf_files.convert(folder, tmp_path / "m.gguf", pre=pre, edit=edit))
    if kind == "QWEN2":
        original.normalizer = normalizers.NFC()
    assert_same_ids(shared, name, lambda text: original.encode(text).ids)


# SentencePiece never finds a control token in a text, but transformers does.
PLAIN_TEXTS = [text for text in TEXTS if not re.search("<(/?s|unk)>", text)]


def test_scores_give_sentencepieces_ids(shared, serve, tmp_path):
    path, original = with_pieces(tmp_path)
    name = serve(path)
    assert_same_ids(shared, name, lambda text: original.encode(text, add_bos=True), PLAIN_TEXTS)
    assert_same_text(shared, name, original.encode, original.decode, PLAIN_TEXTS[:20])


def test_gemma3s_runs_of_spaces_are_tokens_though_the_converter_respells_them(shared, serve, tmp_path):
    symbols = ["\n", "\n\n", "▁▁", "▁▁▁", "<tag"]
    table = {3 + place: {"content": symbol, "special": False} for place, symbol in enumerate(symbols)}
    path, original = with_pieces(
        tmp_path,
        "gemma3_text",
        settings={"added_tokens_decoder": table},
        user_defined_symbols=symbols,
        add_dummy_prefix=False,
    )
    name = serve(path)
    assert_same_ids(shared, name, lambda text: original.encode(text, add_bos=True), PLAIN_TEXTS)
    assert_same_text(shared, name, original.encode, original.decode, PLAIN_TEXTS[:20])


@pytest.mark.parametrize("kind", ["llama2", "mistral"])
def test_a_vocabulary_that_lost_its_merges_and_has_no_scores_keeps_its_ids(shared, serve, tmp_path, kind):
    """The converter gives every token one score, if there is no tokenizer.model."""
    folder = with_named_tokens(tmp_path / "m", unk_token="<unk>")
    name = serve(small(folder, tokenizer=kind, pre="default"))
    # Like the published ones, it has a merge for every two tokens that spell a third.
    file = json.loads((folder / "tokenizer.json").read_text())
    file["model"]["merges"] = transformers.tokenization_utils_base.generate_merges(file["model"]["vocab"])
    original = Tokenizer.from_str(json.dumps(file))
    assert_same_ids(shared, name, lambda text: original.encode(text).ids)


def test_a_chat_with_tools_takes_its_own_template_and_nothing_beside_the_file_counts(shared, serve, tmp_path):
    folder = with_named_tokens(tmp_path / "m")
    (folder / "chat_template.jinja").write_text("{{ bos_token }}{{ messages[0].content }}{{ eos_token }}")
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text("{{ tools[0].function.name }}")
    path = small(folder)
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "Other", "bos_token": "x"}')
    name, original = serve(path), tokenizer_kinds.make("byte_level")
    assert prompt_ids(shared, name, MESSAGES[4:], [], {}) == original.encode("<s>And then?</s>").ids
    assert prompt_ids(shared, name, MESSAGES[4:], [chat.WEATHER], {}) == original.encode("weather").ids


def test_a_template_that_is_too_long_fails_only_chats(shared, serve, tmp_path):
    name = serve(small(tmp_path / "m", {"tokenizer.chat_template": "x" * 300_000}))
    with refused("FAILED_PRECONDITION", "cannot chat"):
        prompt_ids(shared, name, MESSAGES[:2], [], {})
    assert ids_for(shared, name, "The")


@pytest.mark.parametrize(
    ("ends", "others"),
    [
        (["<|im_end|>", "<|eot_id|>", "<end_of_turn>", "<|end|>"], ["<|im_start|>", "<s>"]),
        (["<|return|>", "<|call|>"], ["<|end|>"]),
    ],
)
def test_generation_ends_at_the_tokens_that_are_listed_or_known(shared, serve, tmp_path, ends, others):
    original = Tokenizer.from_str(tokenizer_kinds.make("byte_level").to_str())
    original.add_special_tokens(ends + others)
    (tmp_path / "m").mkdir()
    original.save(str(tmp_path / "m/tokenizer.json"))
    listed = {"eos_token_id": 70, "eot_token_id": 71, "eom_token_id": 72, "eos_token_ids": [73, 74]}
    keys = {f"tokenizer.ggml.{key}": value for key, value in listed.items()}
    name = serve(small(tmp_path / "m", keys, tokenizer=None))

    def ends_at(token):
        request = {"model": name, "prompt": "The", "max_tokens": 2, "allowed_token_ids": [token]}
        return chat.post(shared, "/v1/completions", request)[1]["choices"][0]["finish_reason"] == "stop"

    assert all(map(ends_at, [*range(70, 75), *map(original.token_to_id, ends)]))
    assert not any(map(ends_at, [75, *map(original.token_to_id, others)]))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"do_sample": True, "temperature": 4.0, "top_p": 0.75, "repetition_penalty": 1.5},
        {"do_sample": True, "top_k": 3},
        {"do_sample": True, "min_p": 0.5},
    ],
)
def test_sampling_defaults_are_the_folders(shared, serve, tmp_path, settings):
    folder = models.save(tmp_path / "m", generator())
    models.edit_json(folder / "generation_config.json", **settings)
    names = serve(folder), serve(gguf_files.convert(folder, tmp_path / "m.gguf"))
    expected, found = (shared.generate(name, [5], max_tokens=40, seed=1, ignore_eos=True) for name in names)
    assert ids_of(found) == ids_of(expected)


def test_an_adapters_own_settings_add_to_the_files_tokenizer(shared, serve, tmp_path):
    base = serve(small(tmp_path / "m", {"tokenizer.chat_template": "{{ eos_token }}{{ messages[0].role }}"}))
    folder = adapters.save(tmp_path / "adapter", tmp_path / "m", target_modules=["v_proj"])
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<done>"}))
    original = tokenizer_kinds.make("byte_level")
    expected = [original.get_vocab_size(), *original.encode("user").ids]
    assert prompt_ids(shared, serve(folder, base=base), MESSAGES[4:], [], {}) == expected


BAD_KEYS = [
    ({"pre": "klingon"}, ['is "klingon"', "tokenizer.ggml.pre", "not supported", "llama-bpe"]),
    ({"pre": None}, ["'tokenizer.ggml.pre' is missing", "convert the model again"]),
    ({"pre": "default"}, ['is "default"', "convert the model again"]),
    ({"model": "rwkv"}, ['"rwkv"', "supported are: gpt2"]),
    ({"model": "llama"}, ["no tokenizer.ggml.scores"]),
    ({"model": "llama", "scores": [float("nan")] * models.VOCABULARY}, ["score of token 0"]),
    ({"model": "llama", "scores": [1.0]}, ["tokenizer.ggml.scores has 1 entries", "613 tokens"]),
    ({"token_type": [1, 1]}, ["tokenizer.ggml.token_type has 2 entries"]),
    ({"tokens": None}, ["no tokenizer.ggml.tokens"]),
    ({"tokens": [1, 2]}, ["tokenizer.ggml.tokens is not a list of strings"]),
    ({"tokens": [b"a", b"b", b"c", b"\xff"]}, ["token 3 is not UTF-8"]),
    ({"tokens": [b"a", b"\xff"]}, ["its bos_token is not UTF-8"]),
    ({"merges": None}, ["no tokenizer.ggml.merges"]),
    ({"merges": ["t h", "the"]}, ["merge 1 is not a pair"]),
    ({"merges": ["no such"]}, ["merge of 'no' and 'such' is not in its vocabulary"]),
    ({"add_bos_token": True, "bos_token_id": 9999}, ["needs a bos_token"]),
    ({"suppress_tokens": [5]}, ["suppress_tokens", "not supported"]),
    ({"general.sampling.mirostat": 2}, ["general.sampling.mirostat", "not supported"]),
    ({"general.sampling.top_p": 1.5}, ["general.sampling.top_p", "at most 1"]),
]


@pytest.mark.parametrize(("changes", "causes"), BAD_KEYS, ids=[causes[0] for _, causes in BAD_KEYS])
def test_a_bad_tokenizer_is_refused_with_its_cause(shared, tmp_path, changes, causes):
    keys = {key if "." in key else f"tokenizer.ggml.{key}": value for key, value in changes.items()}
    path = small(tmp_path / "m", keys)
    with refused("FAILED_PRECONDITION", "m.gguf", *causes):
        shared.load("refused", path)


@pytest.mark.process_size
def test_a_large_vocabulary_asks_for_its_memory_at_once_and_is_shared(start, tmp_path):
    folder = tmp_path / "models"
    folder.mkdir()
    shutil.copy(with_vocabulary(tmp_path, "gemma-4").rename(folder / "one.gguf"), folder / "two.gguf")
    floor = least_budget(tmp_path / "state") // MIB
    with pytest.raises(InferenceServerException) as refusal:
        start("--models", folder, memory=f"{floor}MiB").logits("one", "A")
    more = int(re.search(r"at least (\d+) MiB", refusal.value.message())[1])
    start("--models", folder, memory=f"{floor + more}MiB").logits("one", "A")

    daemon = start("--models", folder)
    daemon.logits("one", "A")
    alone = daemon.used("metadata")
    daemon.logits("two", "A")
    assert daemon.used("metadata") - alone < MIB < alone // 16
