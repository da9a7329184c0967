"""Beside full layers, sliding ones keep only their windows, and prefixes are still reused."""

from tests.support import models
from tests.support.daemon import parameter_of, prompt_tensors
from tests.support.models import assert_close, logits_of, random_ids, reference

# Gemma 3 1B's layers, window and KV heads, with little else to compute.
GEMMA_1B = {
    "model_type": "gemma3_text",
    "num_hidden_layers": 26,
    "sliding_window": 512,
    "sliding_window_pattern": 6,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "hidden_size": 16,
    "intermediate_size": 16,
    "max_position_embeddings": 32_768,
}


def test_32000_tokens_hold_under_a_quarter_of_every_layers_state(start, tmp_path):
    models.synthesize(tmp_path / "models/gemma", **GEMMA_1B)
    daemon = start("--models", tmp_path / "models", "--activation-cache", 0)
    daemon.logits("gemma", random_ids(32_000))
    token_bytes = 2 * GEMMA_1B["head_dim"] * 2
    (state,) = [use for use in daemon.api.GetMemory().devices[0].purposes if use.purpose == "state"]
    assert 4 * 32_000 * token_bytes < state.account.peak_bytes < 26 * 32_000 * token_bytes / 4


def test_a_long_shared_prompt_is_reused_by_a_second_long_question(start, tmp_path):
    model = models.llama(
        "gemma3_text", sliding_window=40, sliding_window_pattern=2, max_position_embeddings=2000
    )
    folder = models.save(tmp_path / "models/gemma", model)
    daemon = start("--models", folder.parent)
    shared = random_ids(1000)
    for seed, cached in ((1, 0), (2, 992)):
        prompt = shared + random_ids(700, seed=seed)
        result = daemon.infer("gemma", prompt_tensors(prompt), ["logits"])
        assert parameter_of(result, "cached_tokens") == cached
        assert_close(result.as_numpy("logits")[0], logits_of(reference(folder), prompt)[-1])
