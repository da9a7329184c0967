import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer

from tests.support import models, tokenizer_kinds
from tests.support.daemon import text_of

PROMPTS = ["Ships carry ballast because", " ".join(tokenizer_kinds.CORPUS[:3] * 5)]


@pytest.mark.parametrize(
    ("repository", "dtype"),
    [
        ("openai-community/gpt2", torch.float32),
        ("distilbert/distilgpt2", torch.float32),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", torch.bfloat16),
    ],
)
def test_generators_match_transformers(shared, serve, repository, dtype):
    folder = models.download(repository)
    name, model, tokenizer = (
        serve(folder),
        models.reference(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
    )
    for prompt in PROMPTS:
        models.assert_close(
            shared.logits(name, prompt), models.logits_of(model, tokenizer.encode(prompt))[-1], dtype
        )
    if dtype == torch.float32:
        ids = tokenizer(PROMPTS[0], return_tensors="pt")
        new = model.generate(**ids, max_new_tokens=20, do_sample=False)[0, ids.input_ids.shape[1] :]
        assert text_of(shared.generate(name, PROMPTS[0], max_tokens=20)) == tokenizer.decode(
            new, skip_special_tokens=True
        )


def test_minilm_matches_sentence_transformers(shared, serve):
    folder = models.download("sentence-transformers/all-MiniLM-L6-v2")
    texts = [*tokenizer_kinds.CORPUS, "", "past the limit " * 200]
    models.assert_close(
        shared.embed(serve(folder, truncate=True), text_input=texts),
        SentenceTransformer(folder, device="cpu").encode(texts),
    )
