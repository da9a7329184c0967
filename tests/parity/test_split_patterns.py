"""A tokenizer's regular expressions mean what they do to the tokenizers library, which uses Oniguruma."""

import pytest
from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers
from tokenizers.models import WordPiece

from tests.support import models
from tests.support.daemon import prompt_tensors, refused

TEXTS = ["-a\n-b-\n", "12345 zzc0zz", "\u0915\u093f\u0924 ²", "axbyc lmn", "STRASSE straße ſt", "aXbXXc"]
PATTERNS = [
    r"^-|-$",
    r"\d{2}+",
    r"\h+",
    r"\w+",
    r"[^a[bc]]+",
    r"[a-z&&[^m]]+",
    r"\u002d",
    r"(?i)ss|ST",
    r"(?m)a.",
    r"[[:alpha:]]{,2}",
    r"\b",
    r"X*",
    r"(?=X)",
]


@pytest.fixture(scope="module")
def weights():
    return models.llama(num_hidden_layers=1)


def letters():
    """A token for each letter, and another for it inside a word, so that the ids show every cut."""
    alphabet = sorted(set("".join(TEXTS) + "_"))
    tokens = ["?", *alphabet, *(f"##{letter}" for letter in alphabet)]
    return Tokenizer(WordPiece({token: index for index, token in enumerate(tokens)}, unk_token="?"))


@pytest.fixture
def encoder_of(shared, serve, tmp_path, weights):
    def load(tokenizer):
        tokenizer.save(str(models.save(tmp_path, weights) / "tokenizer.json"))
        name = serve(tmp_path)
        return lambda text: (
            shared.infer(name, prompt_tensors(text), ["token_ids"]).as_numpy("token_ids")[0].tolist()
        )

    return load


def splitting(pattern, behavior="isolated", invert=False):
    tokenizer = letters()
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(pattern), behavior, invert)
    return tokenizer


def assert_alike(encode, tokenizer):
    for text in TEXTS:
        if expected := tokenizer.encode(text).ids:
            assert encode(text) == expected, repr(text)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_text_is_split_where_the_library_splits_it(encoder_of, pattern):
    tokenizer = splitting(pattern)
    assert_alike(encoder_of(tokenizer), tokenizer)


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", ["removed", "merged_with_previous", "merged_with_next", "contiguous"])
def test_empty_matches_count_under_each_behavior(encoder_of, behavior, invert):
    tokenizer = splitting(r"X|\b|(?=3)", behavior, invert)
    assert_alike(encoder_of(tokenizer), tokenizer)


@pytest.mark.parametrize("pattern", [r"\h+", r"-$", r"(?<=X)X*"])
def test_text_is_replaced_where_the_library_replaces_it(encoder_of, pattern):
    tokenizer = letters()
    tokenizer.normalizer = normalizers.Replace(Regex(pattern), "_")
    assert_alike(encoder_of(tokenizer), tokenizer)


def test_a_search_may_keep_a_long_way_back(encoder_of):
    tokenizer, text = splitting(r"(?:a|b)+c|a"), "ab" * 50_000 + "c a"
    assert encoder_of(tokenizer)(text) == tokenizer.encode(text).ids


def test_a_search_that_would_not_end_fails_its_request(encoder_of):
    encode = encoder_of(splitting(r"(a|aa)+\1\b\d"))
    with refused("RESOURCE_EXHAUSTED", "pattern gave up"):
        encode("a" * 90 + "b 1")
    assert len(encode("ab")) == 2
