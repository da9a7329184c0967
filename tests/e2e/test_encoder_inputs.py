"""An encoder answers for all of the input that it was given, or says why it cannot."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers

from tests.support import chat, models, tokenizer_kinds
from tests.support.daemon import refused, tensors

WORDS = tokenizer_kinds.make("word_piece")
LIMIT = 24
LONG = "the quick fox " * 20
LONG_TOKENS = len(WORDS.encode(LONG).ids)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A cross-encoder, which embeds, ranks and classifies."""
    model = models.bert(transformers.BertForSequenceClassification, num_labels=1)
    made = models.save(tmp_path_factory.mktemp("scorer"), model, tokenizer="word_piece")
    config = {"model_max_length": LIMIT, "tokenizer_class": "PreTrainedTokenizerFast"}
    (made / "tokenizer_config.json").write_text(json.dumps(config))
    return made


def transformers_embedding(folder, text, **options):
    ids = transformers.AutoTokenizer.from_pretrained(folder)(text, **options).input_ids
    with torch.no_grad():
        return (
            models.reference(folder, transformers.AutoModel)(torch.tensor([ids])).last_hidden_state[0].mean(0)
        )


def embedding(daemon, **body):
    status, reply = chat.post(daemon, "/v1/embeddings", body)
    assert status == 200, reply
    return np.float32(reply["data"][0]["embedding"])


def refusal(daemon, route="embeddings", **body):
    status, reply = chat.post(daemon, f"/v1/{route}", body)
    assert status == 400, reply
    return reply["error"]["message"]


def test_text_past_the_limit_is_refused_with_its_index_and_both_lengths(shared, serve, folder):
    name, texts = serve(folder), ["the fox", LONG]
    alone = [f"text 1 has {LONG_TOKENS} tokens", f"max_seq_length is {LIMIT}", "truncate"]
    paired = f"text 1 has {len(WORDS.encode('a', LONG).ids)} tokens with"
    for call in (shared.api.Embed, shared.api.Classify):
        with refused("INVALID_ARGUMENT", *alone):
            call(model=name, texts=texts)
        with refused("INVALID_ARGUMENT", paired):
            call(model=name, texts=["a", "a"], text_pairs=texts)
    with refused("INVALID_ARGUMENT", *alone):
        shared.embed(name, text_input=texts)
    with refused("INVALID_ARGUMENT", paired):
        shared.api.Rerank(model=name, query="a", texts=texts)
    assert alone[0] in refusal(shared, model=name, input=texts)
    assert paired in refusal(shared, "rerank", model=name, query="a", documents=texts)
    assert "text 0 has at least" in refusal(shared, model=name, input="a " * 100_000)


def test_the_limit_counts_the_prompt_and_the_special_tokens(shared, serve, folder):
    name, full = serve(folder), "a " * (LIMIT - 2)
    assert shared.api.Embed(model=name, texts=[full]).prompt_tokens == LIMIT
    with refused("INVALID_ARGUMENT", f"has {LIMIT + 1} tokens"):
        shared.api.Embed(model=name, texts=[full], prompt="a ")


def test_it_is_cut_as_transformers_cuts_it_when_the_request_asks(shared, serve, folder):
    name, expected = serve(folder), transformers_embedding(folder, LONG, truncation=True)
    found = [
        shared.api.Embed(model=name, texts=[LONG], truncate=True).embeddings[0].values,
        shared.infer(name, tensors(text_input=[LONG]), truncate=True).as_numpy("embedding")[0],
        json.loads(shared.cli("embed", name, LONG, "--truncate", "--json").stdout)["embeddings"][0]["values"],
    ]
    for asked in ({"truncate": True}, {"truncate": "END"}, {"truncate_prompt_tokens": -1}):
        found.append(embedding(shared, model=name, input=LONG, **asked))
    for values in found:
        models.assert_close(np.float32(values), expected)
    _, ranked = chat.post(
        shared, "/v1/rerank", {"model": name, "query": "a", "documents": [LONG], "truncate": True}
    )
    assert ranked["usage"]["prompt_tokens"] == LIMIT
    for command in (["rerank", name, "a", LONG], ["classify", name, LONG]):
        assert int(json.loads(shared.cli(*command, "--truncate", "--json").stdout)["prompt_tokens"]) == LIMIT
    assert "cuts only text" in refusal(shared, model=name, input=[WORDS.encode(LONG).ids], truncate=True)


def test_the_models_option_cuts_it_unless_the_request_forbids(shared, serve, folder):
    name = serve(folder, truncate=True)
    expected = transformers_embedding(folder, LONG, truncation=True)
    models.assert_close(embedding(shared, model=name, input=LONG), expected)
    assert f"has {LONG_TOKENS} tokens" in refusal(shared, model=name, input=LONG, truncate=False)


def test_token_ids_of_another_tokenizer_are_refused_over_http(shared):
    own = WORDS.encode("the fox").ids
    for ids in (own[1:-1], own[1:], own[:-1], own[:1], [15339, 1917]):
        message = refusal(shared, model="bert", input=[own, ids])
        assert "input 1 is token ids" in message
        assert "check_embedding_ctx_length=False" in message
    bare = embedding(shared, model="bert", input=[own[1:-1]], add_special_tokens=False)
    assert np.array_equal(bare, shared.embed("bert", input_ids=[own[1:-1]])[0])


def test_ids_are_not_trusted_where_no_special_token_can_vouch_for_them(shared, serve, tmp_path):
    name = serve(models.save(tmp_path, models.bert(), tokenizer="byte_level"))
    ids = tokenizer_kinds.make("byte_level").encode("the fox").ids
    assert "check_embedding_ctx_length=False" in refusal(shared, model=name, input=ids)
    assert np.array_equal(
        embedding(shared, model=name, input=ids, add_special_tokens=False),
        embedding(shared, model=name, input="the fox"),
    )


def test_a_text_may_go_without_special_tokens(shared, serve, folder):
    models.assert_close(
        embedding(shared, model=serve(folder), input="the fox", add_special_tokens=False),
        transformers_embedding(folder, "the fox", add_special_tokens=False),
    )


@pytest.mark.parametrize(
    ("prompts", "answered"),
    [
        ({}, {}),
        ({"query": "", "document": ""}, {}),
        ({"query": "a dog "}, {"query": "a dog ", "document": ""}),
        ({"passage": "a dog "}, {"document": "a dog "}),
    ],
    ids=str,
)
def test_an_input_type_that_the_model_knows_nothing_of_is_refused(
    shared, serve, zoo, tmp_path, prompts, answered
):
    folder = shutil.copytree(zoo / "bert", tmp_path / "model")
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_mean_tokens": True}))
    stack = {"Transformer": "", "Pooling": "1_Pooling"}
    modules = [{"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in stack.items()]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "config_sentence_transformers.json").write_text(json.dumps({"prompts": prompts}))
    name = serve(folder)
    for kind in ("query", "document"):
        if kind in answered:
            expected = embedding(shared, model=name, input=answered[kind] + "the fox")
            assert np.array_equal(embedding(shared, model=name, input="the fox", input_type=kind), expected)
            reply = shared.infer(name, tensors(text_input=["the fox"]), prompt_name=kind)
            assert np.array_equal(reply.as_numpy("embedding")[0], expected)
        else:
            message = refusal(shared, model=name, input="the fox", input_type=kind)
            assert f"no prompt '{kind}'" in message
            assert "config_sentence_transformers.json" in message


def test_tritons_statistics_count_rows(start, zoo):
    daemon, name = start("--models", zoo), "bert"
    daemon.embed(name, text_input=["a"] * 5)
    daemon.api.Embed(model=name, texts=["b"] * 3)
    embedding(daemon, model=name, input=["c"] * 2)
    (stats,) = daemon.triton.get_inference_statistics(name).model_stats
    assert (stats.inference_count, stats.execution_count, stats.inference_stats.success.count) == (10, 3, 3)
