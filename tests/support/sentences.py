"""Folders as sentence-transformers saves them."""

import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from tests.support import models, tokenizer_kinds

TEXTS = ["The Keel holds.", "A MAST and a sail"]


def bare(folder):
    """A BERT whose tokenizer keeps case."""
    vocabulary = tokenizer_kinds.make("word_piece").get_vocab()
    models.save(folder, models.bert())
    transformers.BertTokenizer(vocab=vocabulary, do_lower_case=False).save_pretrained(folder)
    return folder


def stack(base, mode="cls", **settings):
    """Its embeddings differ from the plain mean that a bare model gives."""
    parts = [modules.Transformer(str(base)), modules.Pooling(87, mode), modules.Normalize()]
    return SentenceTransformer(modules=parts, device="cpu", **settings)


def save(folder, model):
    model.save(str(folder), create_model_card=False)
    return folder


def encode(folder):
    return SentenceTransformer(str(folder), device="cpu").encode(TEXTS)
