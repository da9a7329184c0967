"""Requests that make drafts both right and wrong, and the comparison of their answers with undrafted ones."""

from tests.support.models import random_ids

# Whatever the model, about four tokens in five are 5, so n-grams guess long runs and are often cut short.
# With this seed the fifth token is not, so the first draft is partly right however long steps take.
RUNS = {
    "allowed_token_ids": [5, 6, 7],
    "logit_bias": [{"id": 5, "bias": 100}],
    "temperature": 50,
    "seed": 3,
}
# Its answer passes 100 tokens, where LongRoPE changes; 128 and 256, where snapshots fall due; and 256, where
# attention is cut into spans.
PROMPT = random_ids(60) + [5] * 20
NEW_TOKENS = 220


def call(daemon, model, prompt=PROMPT, **fields):
    given = {"text": prompt} if isinstance(prompt, str) else {"tokens": {"ids": prompt}}
    fields = {"max_tokens": NEW_TOKENS, "ignore_eos": True, "logprobs": 3} | fields
    return daemon.api.Generate(model=model, **given, **fields)


def answer(daemon, model, prompt=PROMPT, **fields):
    """Each piece of the reply. Log-probabilities show the bits of the logits at every position."""
    return [
        (list(piece.ids), piece.text, list(piece.logprobs), piece.finish_reason, piece.cached_tokens)
        for piece in call(daemon, model, prompt, **fields)
    ]


def ids_in(pieces):
    return [token for piece in pieces for token in piece[0]]


def counts(daemon, model):
    """The tokens that have been guessed, and those that were right."""
    return tuple(daemon.metric(f"ballast_draft_{kind}_total", model=model) for kind in ("tokens", "accepted"))


def load_pair(daemon, name, folder, draft="ngram", **options):
    """The same model with that draft and with none. Each has a prefix cache of its own."""
    daemon.load(name, folder, draft=draft, **options)
    daemon.load(f"{name}-plain", folder, draft="none", **options)
    return name, f"{name}-plain"


def assert_same_answer(daemon, pair, prompt=PROMPT, **fields):
    drafted, plain = (answer(daemon, model, prompt, **fields) for model in pair)
    assert drafted == plain
    assert counts(daemon, pair[1]) == (0, 0)
    return ids_in(plain)
