import json

import pytest
from tokenizers import Tokenizer

from tests.support import models, tokenizer_kinds
from tests.support.daemon import Stream, ids_of, prompt_tensors, text_of


def assert_same_ids(daemon, name, tokenizer):
    for text in tokenizer_kinds.varied_texts(400):
        if expected := tokenizer.encode(text).ids:
            found = daemon.infer(name, prompt_tensors(text), ["token_ids"]).as_numpy("token_ids")
            assert found[0].tolist() == expected, repr(text)


@pytest.mark.parametrize("kind", tokenizer_kinds.KINDS)
def test_ids_equal_the_tokenizers_librarys(shared, serve, tmp_path, kind):
    assert_same_ids(
        shared, serve(models.save(tmp_path, models.llama(), tokenizer=kind)), tokenizer_kinds.make(kind)
    )


def test_merges_may_be_written_as_strings(shared, serve, tmp_path):
    path = models.save(tmp_path, models.llama(), tokenizer="byte_level") / "tokenizer.json"
    model = json.loads(path.read_text())["model"]
    models.edit_json(path, model=model | {"merges": [" ".join(pair) for pair in model["merges"]]})
    assert_same_ids(shared, serve(tmp_path), tokenizer_kinds.make("byte_level"))


@pytest.mark.parametrize(
    "repository",
    [
        "openai-community/gpt2",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "FacebookAI/xlm-roberta-base",
        "FacebookAI/roberta-base",
        "answerdotai/ModernBERT-base",
    ],
)
def test_ids_of_published_tokenizers(shared, serve, tmp_path, repository):
    source = f"{models.download(repository, weights=False)}/tokenizer.json"
    tokenizer = Tokenizer.from_file(source)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    folder = models.save(tmp_path, models.llama(vocab_size=tokenizer.get_vocab_size()))
    (folder / "tokenizer.json").symlink_to(source)
    assert_same_ids(shared, serve(folder), tokenizer)


@pytest.mark.parametrize("kind", ["byte_level", "llama3"])
def test_streamed_text_is_whole_characters_and_joins_to_the_librarys(shared, serve, tmp_path, kind):
    name = serve(models.save(tmp_path, models.llama(), tokenizer=kind))
    with Stream(shared.address) as stream:
        stream.send(name, prompt_tensors("The"), max_tokens=600, temperature=50.0, seed=1, ignore_eos=True)
        replies = stream.until_final()
    text = "".join(map(text_of, replies))  # Each piece is decoded strictly.
    assert text == tokenizer_kinds.make(kind).decode([token for reply in replies for token in ids_of(reply)])
    assert any(ord(character) > 0x7FF and character != "\ufffd" for character in text)


@pytest.mark.parametrize("kind", ["llama2", "mistral", "word_piece"])
def test_new_text_is_what_the_new_tokens_add_to_the_prompt(shared, serve, tmp_path, kind):
    name, tokenizer = serve(models.save(tmp_path, models.llama(), tokenizer=kind)), tokenizer_kinds.make(kind)
    compared = 0
    for seed in range(200):
        prompt = tokenizer.encode("the dog").ids
        result = shared.generate(name, prompt, max_tokens=3, temperature=50.0, seed=seed, ignore_eos=True)
        whole = tokenizer.decode(prompt + ids_of(result))
        # The library gives up on a whole run of bytes if any is invalid, which a stream cannot know in time.
        if "\ufffd" not in whole:
            assert tokenizer.decode(prompt) + text_of(result) == whole
            compared += 1
    assert compared > 50
