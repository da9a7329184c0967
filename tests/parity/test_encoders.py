import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from tests.support import models, tokenizer_kinds
from tests.support.models import assert_close, bert, random_ids, reference


def states_of(model, **inputs):
    with torch.no_grad():
        return model(
            **{name: torch.tensor(value) for name, value in inputs.items()}
        ).last_hidden_state.numpy()


@pytest.mark.parametrize("dtype", list(models.TOLERANCE), ids=str)
@pytest.mark.parametrize("length", [1, 7, 45, 300])
def test_hidden_states_match_transformers_under_any_mask(shared, serve, tmp_path, dtype, length):
    folder = models.save(tmp_path, bert(type_vocab_size=3), dtype)
    rng = np.random.default_rng(length)
    mask = np.ones((4, length), np.int64)
    mask[1, length // 2 + 1 :] = mask[2, : length // 2] = mask[3, 1::3] = 0
    inputs = {
        "input_ids": np.reshape(random_ids(4 * length), (4, length)),
        "attention_mask": mask,
        "token_type_ids": rng.integers(0, 3, (4, length)),
    }
    expected = states_of(reference(folder, transformers.AutoModel), **inputs)
    name = serve(folder)
    assert_close(shared.embed(name, "last_hidden_state", **inputs), expected, dtype)
    assert_close(
        shared.embed(name, **inputs), (expected * mask[..., None]).sum(1) / mask.sum(1, keepdims=True), dtype
    )


@pytest.mark.parametrize(
    ("mode", "normalize"),
    [
        ("mean", True),
        ("cls", False),
        ("max", False),
        ("mean_sqrt_len_tokens", False),
        ("weightedmean", False),
        ("lasttoken", True),
        (["cls", "mean"], True),
    ],
)
def test_embeddings_match_sentence_transformers(shared, serve, tmp_path, mode, normalize):
    base = models.save(tmp_path / "base", bert())
    transformers.BertTokenizer(vocab=tokenizer_kinds.make("word_piece").get_vocab()).save_pretrained(base)
    stack = [modules.Transformer(str(base), max_seq_length=24), modules.Pooling(87, mode)]
    model = SentenceTransformer(modules=stack + [modules.Normalize()] * normalize, device="cpu")
    model.save(str(tmp_path / "model"), create_model_card=False)
    texts = tokenizer_kinds.CORPUS
    name = serve(tmp_path / "model", truncate=True)
    assert_close(shared.embed(name, text_input=texts), model.encode(texts))
    own = shared.api.Embed(model=name, texts=texts).embeddings
    assert_close(np.array([embedding.values for embedding in own]), model.encode(texts))


def test_text_pairs_get_their_token_types(shared, zoo):
    encoding = tokenizer_kinds.make("word_piece").encode("The quick fox", "the lazy dog")
    expected = states_of(
        reference(zoo / "bert", transformers.AutoModel),
        input_ids=[encoding.ids],
        token_type_ids=[encoding.type_ids],
    )
    assert_close(
        shared.embed("bert", "last_hidden_state", text_input=["The quick fox"], text_pair=["the lazy dog"]),
        expected,
    )


def test_a_pretraining_checkpoint_with_gamma_and_beta_matches(shared, serve, tmp_path):
    model = bert(transformers.BertForMaskedLM)
    path = models.save(tmp_path, model) / "model.safetensors"
    renamed = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): value
        for name, value in load_file(path).items()
    }
    save_file(renamed, path)
    ids = [random_ids(11)]
    assert_close(
        shared.embed(serve(tmp_path), "last_hidden_state", input_ids=ids),
        states_of(model.bert, input_ids=ids),
    )
