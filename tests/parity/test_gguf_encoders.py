"""GGUF files of embedders and rerankers, against transformers and sentence-transformers."""

import gguf
import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from tests.parity.test_embedders import NOMIC, dense, embed
from tests.parity.test_gguf_encodings import round_activations
from tests.parity.test_scoring import encoder
from tests.support import gguf_files, models, sentences, tokenizer_kinds
from tests.support.daemon import refused
from tests.support.gguf_files import with_keys
from tests.support.models import assert_close, random_ids

# RoBERTa gives its padding token a position of its own, and GGUF does not say which token that is.
IDS = np.maximum(np.reshape(random_ids(2 * 70), (2, 70)), 6)
LABELS = {0: "keel", 1: "mast", 2: "sail"}
CLASSIFIER = transformers.AutoModelForSequenceClassification
DENSE_MODULES = "--sentence-transformers-dense-modules"


def convert(tmp_path, model, *flags, **options):
    folder = models.save(tmp_path / "model", model)
    if model.config.model_type == "nomic_bert":
        models.edit_json(folder / "config.json", **NOMIC)  # The converter reads both sets of names.
    return gguf_files.convert(folder, tmp_path / "model.gguf", *flags, **options)


def run(model):
    with torch.no_grad():
        return model(torch.tensor(IDS))


def unit(vectors):
    return torch.nn.functional.normalize(vectors, dim=-1)


MODERN = {"norm_eps": 0.1, "hidden_activation": "silu", "global_attn_every_n_layers": 2}
EMBEDDERS = {
    "bert": (lambda: encoder("bert", layer_norm_eps=0.1),),
    "bert-fused": (lambda: encoder("bert", transformers.AutoModelForMaskedLM), "--fuse-qkv"),
    "roberta": (lambda: encoder("roberta"),),
    "xlm-roberta": (lambda: encoder("xlm-roberta"),),
    "distilbert": (lambda: encoder("distilbert"),),
    "nomic": (lambda: encoder("nomic", head_dim=28),),
    "modernbert": (lambda: encoder("modernbert", **MODERN),),
    "modernbert-biased": (lambda: encoder("modernbert-biased"),),
}


@pytest.mark.parametrize("case", EMBEDDERS)
def test_states_match_transformers_and_are_averaged(shared, serve, tmp_path, case):
    make, *flags = EMBEDDERS[case]
    model = make()
    name, states = serve(convert(tmp_path, model, *flags)), run(model.base_model).last_hidden_state
    assert_close(shared.embed(name, "last_hidden_state", input_ids=IDS), states)
    assert_close(shared.embed(name, input_ids=IDS), unit(states.mean(1)))


def test_pooling_follows_the_file(shared, serve, tmp_path):
    model = encoder("bert")
    states = run(model).last_hidden_state
    for kind, (normalizes, expected) in {2: (None, unit(states[:, 0])), 3: (False, states[:, -1])}.items():
        edit = with_keys({"bert.pooling_type": kind, "bert.normalize_embeddings": normalizes})
        assert_close(
            shared.embed(serve(convert(tmp_path / str(kind), model, edit=edit)), input_ids=IDS), expected
        )


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("roberta", {"num_labels": 2}),
        ("xlm-roberta", {"num_labels": 1}),
        ("distilbert", {"id2label": LABELS}),
        ("modernbert", {"id2label": LABELS}),
        ("modernbert-biased", {"num_labels": 1, "classifier_bias": True, "classifier_activation": "silu"}),
    ],
)
def test_classifiers_match_transformers(shared, serve, tmp_path, kind, changes):
    model = encoder(kind, CLASSIFIER, **changes)
    name = serve(convert(tmp_path, model))
    assert_close(shared.embed(name, "logits", input_ids=IDS), run(model).logits)
    assert list(shared.api.ShowModel(model=name).details.labels) == list(model.config.id2label.values())


@pytest.mark.parametrize("labels", [1, 2])
def test_a_bert_classifier_is_refused_for_the_pooler_that_it_has_lost(shared, tmp_path, labels):
    with refused("FAILED_PRECONDITION", "leaves out BERT's pooler"):
        shared.load("refused", convert(tmp_path, encoder("bert", CLASSIFIER, num_labels=labels)))


@pytest.mark.parametrize(
    ("key", "value"), [("attention.causal", True), ("pooling_type", 4), ("moe_every_n_layers", 2)]
)
def test_what_is_not_followed_is_refused_by_name(shared, tmp_path, key, value):
    with refused("FAILED_PRECONDITION", key):
        shared.load("refused", convert(tmp_path, encoder("bert"), edit=with_keys({"bert." + key: value})))


def as_ollama_has_it(writer):
    names = {
        "dense_2.weight": "dense.0.weight",
        "dense_3.weight": "dense.1.weight",
        "output_norm.weight": "norm.weight",
    }
    writer.tensors[0] = {names.get(name, name): each for name, each in writer.tensors[0].items()}
    writer.kv_data[0] = {key.replace(writer.arch, "gemma3"): each for key, each in writer.kv_data[0].items()}
    writer.kv_data[0]["general.architecture"].value = "gemma3"


@pytest.mark.parametrize(("encoding", "edit"), [("F32", None), ("Q4_K", as_ollama_has_it)])
def test_embedding_gemma_has_its_dense_modules(shared, serve, tmp_path, encoding, edit):
    network = encoder(
        "gemma3",
        use_bidirectional_attention=True,
        query_pre_attn_scalar=26,
        num_hidden_layers=6,
        layer_types=None,
    )
    base = models.save(tmp_path / "base", network, tokenizer="llama2")
    transformers.GemmaTokenizer.from_pretrained(base, bos_token="<s>", eos_token="</s>").save_pretrained(base)
    # The second is larger than the buffer that it is read through.
    first, second = dense(84, 1024, bias=False), dense(1024, 84, bias=False)
    blocks = gguf_files.random_blocks(encoding, (84, 1024), 0.03, np.random.default_rng(0))
    second.linear.weight.data = torch.tensor(gguf.dequantize(blocks, gguf.GGMLQuantizationType[encoding]))
    stack = [modules.Transformer(str(base)), modules.Pooling(84), first, second, modules.Normalize()]
    model = SentenceTransformer(modules=stack, device="cpu")
    folder = sentences.save(tmp_path / "model", model)
    (folder / "tokenizer.json").unlink()

    def recode(name, _):
        return (blocks, encoding) if name == "dense_3.weight" else None

    path = gguf_files.convert(folder, tmp_path / "model.gguf", DENSE_MODULES, recode=recode, edit=edit)
    with torch.no_grad():
        ids = torch.tensor(IDS)
        expected = model({"input_ids": ids, "attention_mask": torch.ones_like(ids)})["sentence_embedding"]
    assert_close(shared.embed(serve(path), input_ids=IDS), expected)


def test_minilm_matches_sentence_transformers(shared, serve, tmp_path):
    folder = models.download("sentence-transformers/all-MiniLM-L6-v2")
    texts = tokenizer_kinds.CORPUS[:8]
    model = SentenceTransformer(folder, device="cpu")
    assert_close(
        embed(shared, serve(gguf_files.convert(folder, tmp_path / "f32.gguf")), texts), model.encode(texts)
    )

    q8 = gguf.GGMLQuantizationType.Q8_0
    for name, weight in model.named_parameters():
        if weight.dim() == 2 and "position" not in name and "token_type" not in name:
            weight.data = torch.tensor(gguf.dequantize(gguf.quantize(weight.detach().numpy(), q8), q8))
    round_activations(model)
    quantized = serve(gguf_files.convert(folder, tmp_path / "q8.gguf", outtype="q8_0"))
    assert_close(embed(shared, quantized, texts), model.encode(texts), torch.bfloat16)
