"""Served adapters, against peft."""

import pytest
import torch
import transformers

from tests.parity.test_quantized import assert_logits
from tests.support import adapters, models
from tests.support.daemon import ids_of
from tests.support.variants import VARIANTS

CASES = {
    "every linear": ("llama-biases", {}),
    "queries and values": ("qwen3", {"target_modules": ["q_proj", "v_proj"]}),
    "rsLoRA": ("llama", {"use_rslora": True}),
    "ranks by module": (
        "llama",
        {
            "rank_pattern": {"k_proj": 2, r"layers\.1\..*down_proj": 300},
            "alpha_pattern": {"model.layers.2.mlp.up_proj": 40},
        },
    ),
    "some layers": ("mistral-window", {"target_modules": ["o_proj", "up_proj"], "layers_to_transform": [1]}),
    "gpt2": ("gpt2", {"fan_in_fan_out": True}),
    "mamba": ("mamba", {"target_modules": ["in_proj", "x_proj"]}),
    "saved in bf16": ("llama", {"dtype": torch.bfloat16}),
}


@pytest.mark.parametrize("case", CASES)
def test_logits_and_generation(shared, serve, tmp_path, case):
    variant, config = CASES[case]
    base = models.save(tmp_path / "base", VARIANTS[variant]())
    plain, name = serve(base), serve(adapters.save(tmp_path / "adapter", base, **config))
    reference = adapters.reference(tmp_path / "adapter", base)
    assert_logits(shared, name, reference, torch.float32)
    prompt = models.random_ids(20)
    new = ids_of(shared.generate(name, prompt, max_tokens=12, ignore_eos=True))
    models.assert_greedy(reference, prompt, new, 12)
    # The base is as it was, finds none of the adapter's cached prefixes, and answers otherwise.
    assert_logits(shared, plain, models.reference(base), torch.float32)
    with pytest.raises(AssertionError):
        assert_logits(shared, plain, reference, torch.float32)
    assert shared.api.ShowModel(model=name).details.base == plain


def test_an_encoders(shared, serve, tmp_path):
    base = models.save(tmp_path / "base", models.bert())
    model = adapters.adapt(models.reference(base, transformers.AutoModel), target_modules=["query", "value"])
    model.save_pretrained(tmp_path / "adapter")
    serve(base)
    ids = [models.random_ids(41)]
    with torch.no_grad():
        expected = model(torch.tensor(ids)).last_hidden_state
    found = shared.embed(serve(tmp_path / "adapter"), "last_hidden_state", input_ids=ids)
    models.assert_close(found, expected)
