"""The later encoders, classification heads, reranking and prompts, against the reference libraries."""

import copy
import json

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from tests.support import chat, models, tokenizer_kinds
from tests.support.daemon import refused
from tests.support.models import assert_close, random_ids, reference
from tests.support.simulated_gpus import GpuDaemon, small_slices

SIZES = {"hidden_size": 84, "intermediate_size": 211, "num_hidden_layers": 4, "num_attention_heads": 3}
GROUPED = SIZES | {"num_key_value_heads": 1, "head_dim": 26}
SPECIAL = {"bos_token_id": 1, "eos_token_id": 2, "cls_token_id": 1, "sep_token_id": 2}
ENCODERS = {
    "bert": ("bert", SIZES),
    "roberta": ("roberta", SIZES | {"pad_token_id": 1}),
    "xlm-roberta": ("xlm-roberta", SIZES | {"pad_token_id": 5, "type_vocab_size": 1}),
    "distilbert": ("distilbert", {"dim": 84, "hidden_dim": 211, "n_layers": 2, "n_heads": 3}),
    "modernbert": ("modernbert", SIZES | SPECIAL | {"local_attention": 20, "classifier_pooling": "mean"}),
    "modernbert-biased": (
        "modernbert",
        SIZES | SPECIAL | dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias"], True),
    ),
    "mpnet": ("mpnet", SIZES | {"pad_token_id": 1, "layer_norm_eps": 0.1}),
    "nomic": (
        "nomic_bert",
        SIZES
        | {
            "head_dim": 22,
            "layer_norm_eps": 0.1,
            "rope_parameters": {"rope_type": "default", "rope_theta": 70.0},
        },
    ),
    "qwen3": ("qwen3", GROUPED),
    "gemma3": (
        "gemma3_text",
        GROUPED | {"sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"] * 2},
    ),
}
TEXTS = [*tokenizer_kinds.CORPUS, "past the limit " * 300]
QUERY = "Why do ships carry ballast?"


def encoder(kind, auto=transformers.AutoModel, **changes):
    model_type, config = ENCODERS[kind]
    config = (
        {"vocab_size": models.VOCABULARY, "max_position_embeddings": 300, "pad_token_id": 0}
        | copy.deepcopy(config)
        | changes
    )
    return models.randomized(auto.from_config(transformers.AutoConfig.for_model(model_type, **config)))


def assert_states_and_logits(daemon, name, folder):
    model = reference(folder, transformers.AutoModelForSequenceClassification)
    for length in (1, 45, 150):
        ids, mask = np.reshape(random_ids(4 * length), (4, length)), np.ones((4, length), np.int64)
        mask[1, length // 2 + 1 :] = mask[2, 1 : length // 2] = mask[3, 1::3] = 0
        ids[mask == 0] = model.config.pad_token_id
        with torch.no_grad():
            inputs = {"input_ids": torch.tensor(ids), "attention_mask": torch.tensor(mask)}
            logits, states = model(**inputs).logits, model.base_model(**inputs).last_hidden_state
        found = daemon.embed(name, "last_hidden_state", input_ids=ids, attention_mask=mask)
        assert np.isfinite(found).all()
        assert_close(found[mask == 1], states.numpy()[mask == 1])
        assert_close(daemon.embed(name, "logits", input_ids=ids, attention_mask=mask), logits)


@pytest.mark.parametrize("kind", ENCODERS)
def test_states_and_logits_match_transformers_under_any_mask(shared, serve, tmp_path, kind):
    folder = models.save(
        tmp_path / "model", encoder(kind, transformers.AutoModelForSequenceClassification, num_labels=3)
    )
    assert_states_and_logits(shared, serve(folder), folder)
    with GpuDaemon(state=tmp_path, gpus=[small_slices()]) as daemon:
        daemon.load("model", folder, offload=0.5)
        assert_states_and_logits(daemon, "model", folder)


@pytest.mark.parametrize("kind", ["roberta", "distilbert", "modernbert", "mpnet", "nomic"])
def test_a_pretraining_checkpoint_embeds(shared, serve, tmp_path, kind):
    model, ids = encoder(kind, transformers.AutoModelForMaskedLM), [random_ids(70)]
    with torch.no_grad():
        expected = model.base_model(torch.tensor(ids)).last_hidden_state.mean(1)
    assert_close(shared.embed(serve(models.save(tmp_path, model)), input_ids=ids), expected)


def test_modernbert_reads_the_config_that_it_was_published_with(shared, serve, tmp_path):
    folder = models.save(tmp_path, encoder("modernbert"))
    models.edit_json(
        folder / "config.json",
        "rope_parameters",
        "layer_types",
        global_rope_theta=900.0,
        local_rope_theta=50.0,
        global_attn_every_n_layers=2,
    )
    with torch.no_grad():
        expected = reference(folder, transformers.AutoModel)(torch.tensor([random_ids(70)])).last_hidden_state
    assert_close(shared.embed(serve(folder), "last_hidden_state", input_ids=[random_ids(70)]), expected)


@pytest.mark.parametrize(
    ("kind", "mode", "include_prompt"), [("qwen3", "lasttoken", True), ("roberta", "mean", False)]
)
def test_prompts_and_dimensions_match_sentence_transformers(
    shared, serve, tmp_path, kind, mode, include_prompt
):
    base = models.save(tmp_path / "base", encoder(kind))
    words = tokenizer_kinds.make("word_piece")
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="[PAD]", sep_token="[SEP]"
    ).save_pretrained(base)
    stack = [
        modules.Transformer(str(base), max_seq_length=40),
        modules.Pooling(84, mode, include_prompt=include_prompt),
        modules.Normalize(),
    ]
    model = SentenceTransformer(
        modules=stack,
        prompts={"query": "the query: ", "other": "a dog "},
        default_prompt_name="other",
        device="cpu",
    )
    model.save(str(tmp_path / "model"), create_model_card=False)
    if kind == "qwen3":
        models.edit_json(
            tmp_path / "model/config.json", architectures=["Qwen3ForCausalLM"]
        )  # As it is published.
    name = serve(tmp_path / "model")

    def embed(**options):
        return np.array(
            [
                each.values
                for each in shared.api.Embed(model=name, texts=TEXTS, truncate=True, **options).embeddings
            ]
        )

    assert_close(embed(), model.encode(TEXTS))
    assert_close(embed(prompt_name="query"), model.encode_query(TEXTS))
    assert_close(embed(prompt_name="document"), model.encode_document(TEXTS))
    assert_close(
        embed(prompt="fox: ", dimensions=20),
        model.encode(TEXTS, prompt="fox: ", truncate_dim=20, normalize_embeddings=True),
    )
    with refused("INVALID_ARGUMENT", "no prompt 'othr'", "did you mean 'other'"):
        embed(prompt_name="othr")


@pytest.mark.parametrize(
    "repository",
    [
        "intfloat/e5-small-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ],
)
def test_published_embedders_match_sentence_transformers(shared, serve, repository):
    folder = models.download(repository)
    found = (
        chat.client_of(shared)
        .embeddings.create(model=serve(folder), input=TEXTS, extra_body={"truncate": True})
        .data
    )
    assert_close(
        np.array([each.embedding for each in found]), SentenceTransformer(folder, device="cpu").encode(TEXTS)
    )


def assert_reranks(daemon, name, model, query):
    expected = model.predict([(query, text) for text in TEXTS])
    status, reply = chat.post(
        daemon,
        "/v1/rerank",
        {"model": name, "query": query, "documents": TEXTS, "return_documents": True, "truncate": True},
    )
    assert status == 200, reply
    order, scores = zip(*[(each["index"], each["relevance_score"]) for each in reply["results"]], strict=True)
    assert sorted(order) == list(range(len(TEXTS)))
    assert list(scores) == sorted(scores, reverse=True)
    assert_close(np.array(scores), expected[list(order)])
    assert [each["document"]["text"] for each in reply["results"]] == [TEXTS[index] for index in order]
    return order


def assert_scores_are_chosen(daemon, name, model, texts):
    pairs, body = [(QUERY, text) for text in texts], {"model": name, "query": QUERY, "truncate": True}
    logits = model.predict(pairs, activation_fn=torch.nn.Identity())
    unit = model.predict(pairs, activation_fn=torch.nn.Sigmoid())

    def scores(path, documents=texts, **options):
        status, reply = chat.post(daemon, path, body | {"documents": documents} | options)
        assert status == 200, reply
        return np.array(
            [each["relevance_score"] for each in sorted(reply["results"], key=lambda r: r["index"])]
        )

    assert_close(scores("/v2/rerank"), unit)
    assert_close(scores("/v2/rerank", raw_scores=True), logits)
    for key, raw in {
        "raw_scores": True,
        "use_activation": False,
        "activation": False,
        "normalize": False,
    }.items():
        assert_close(scores("/v1/rerank", **{key: raw}), logits)
        assert_close(scores("/v1/rerank", **{key: not raw}), unit)
    for raw, expected in [(True, logits), (False, unit)]:
        results = daemon.api.Rerank(
            model=name, query=QUERY, texts=texts, truncate=True, raw_scores=raw
        ).results
        assert_close(
            np.array([each.relevance_score for each in results]), expected[[r.index for r in results]]
        )

    # As LangChain's client for Cohere sends it, and then small enough to matter.
    assert_close(scores("/v2/rerank", truncate=None, max_tokens_per_doc=4000), unit)
    kept = len(model.tokenizer.tokenize("the quick fox"))
    assert_close(
        scores("/v2/rerank", ["the quick fox " * 5], max_tokens_per_doc=kept, raw_scores=True),
        model.predict([(QUERY, "the quick fox")], activation_fn=torch.nn.Identity()),
    )
    status, reply = chat.post(
        daemon, "/v2/rerank", body | {"documents": ["a"], "raw_scores": True, "normalize": True}
    )
    assert (status, "'raw_scores' asks for the opposite" in reply["message"]) == (400, True)


def test_the_published_cross_encoder_matches_sentence_transformers(shared, serve):
    folder = models.download("cross-encoder/ms-marco-MiniLM-L6-v2")
    name, model = serve(folder), CrossEncoder(folder, device="cpu")
    assert_reranks(shared, name, model, QUERY * 80)
    order = assert_reranks(shared, name, model, QUERY)
    best = shared.api.Rerank(model=name, query=QUERY, texts=TEXTS, top_n=2, truncate=True).results
    assert tuple(each.index for each in best) == order[:2]
    lines = shared.cli(
        "rerank", name, QUERY, "Cats purr.", "Ballast keeps a ship stable."
    ).stdout.splitlines()
    assert "Ballast keeps" in lines[1]
    # Its own scores are logits, which /v2/rerank does not pass on.
    assert_scores_are_chosen(shared, name, model, ["Cats purr.", "Ballast keeps a ship stable."])


def test_a_saved_cross_encoder_gets_its_sigmoid(shared, serve, tmp_path):
    base = models.save(
        tmp_path / "base", encoder("bert", transformers.AutoModelForSequenceClassification, num_labels=1)
    )
    transformers.BertTokenizer(vocab=tokenizer_kinds.make("word_piece").get_vocab()).save_pretrained(base)
    model = CrossEncoder(str(base), max_length=31, device="cpu")
    model.save(str(tmp_path / "model"), create_model_card=False)
    name = serve(tmp_path / "model")
    assert_reranks(shared, name, model, "the quick fox " * 9)
    assert_scores_are_chosen(shared, name, model, TEXTS)
    with refused("INVALID_ARGUMENT", "no classification head"):
        shared.api.Rerank(model="bert", query="a", texts=["b"])


def test_the_published_classifier_matches_the_pipeline_from_its_vocab_txt(shared, serve):
    folder = models.download("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    name, texts = serve(folder), [*TEXTS, "A WONDERFUL café [MASK]", "dull and slow"]
    expected = transformers.pipeline("text-classification", folder, device="cpu", top_k=None)(
        texts, truncation=True
    )
    reply = shared.api.Classify(model=name, texts=texts, truncate=True)
    for found, ranked in zip(reply.results, expected, strict=True):
        assert found.label == ranked[0]["label"]
        assert dict(zip(reply.labels, found.scores, strict=True)) == pytest.approx(
            {each["label"]: each["score"] for each in ranked}, abs=1e-3
        )
    body = {"model": name, "input": texts, "truncate": True}
    _, classes = chat.post(shared, "/v1/classify", body)
    _, raw = chat.post(shared, "/v1/classify", body | {"use_activation": False})
    assert classes["usage"]["prompt_tokens"] == reply.prompt_tokens
    for index, (found, ranked) in enumerate(zip(classes["data"], expected, strict=True)):
        assert (found["index"], found["label"], found["num_classes"]) == (index, ranked[0]["label"], 2)
        assert dict(zip(classes["labels"], found["probs"], strict=True)) == pytest.approx(
            {each["label"]: each["score"] for each in ranked}, abs=1e-3
        )
        assert raw["data"][index]["probs"] == pytest.approx(reply.results[index].logits, abs=1e-5)
    for change, fragment in [
        ({"model": "bert"}, "no classification head"),
        ({"dimensions": 1}, "not implemented"),
    ]:
        status, refusal = chat.post(shared, "/v1/classify", body | change)
        assert (status, fragment in refusal["error"]["message"]) == (400, True)
    assert "NEGATIVE" in shared.cli("classify", name, "dull and slow").stdout
    assert json.loads(shared.cli("show", name, "--json").stdout)["details"]["labels"] == [
        "NEGATIVE",
        "POSITIVE",
    ]
    with refused("INVALID_ARGUMENT", "has 2 labels"):
        shared.api.Rerank(model=name, query="a", texts=["b"])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("published", [False, True])
def test_gemma_generates_as_transformers_does(shared, serve, tmp_path, dtype, published):
    folder = models.save(
        tmp_path, encoder("gemma3", transformers.AutoModelForCausalLM, query_pre_attn_scalar=30), dtype
    )
    if published:
        older = {
            "rope_theta": 5000.0,
            "rope_local_base_freq": 70.0,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        }
        models.edit_json(
            folder / "config.json",
            "rope_parameters",
            "layer_types",
            "_sliding_window_pattern",
            sliding_window_pattern=3,
            **older,
        )
    name, model = serve(folder), reference(folder)
    for length in (1, 50, 270):
        prompt = random_ids(length)
        assert_close(shared.logits(name, prompt), models.logits_of(model, prompt)[-1], dtype)
        new = shared.generate(name, prompt, max_tokens=12, ignore_eos=True).as_numpy("output_ids")[0].tolist()
        models.assert_greedy(model, prompt, new, 12, dtype)
