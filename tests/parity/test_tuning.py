"""Tuning, against peft and PyTorch's AdamW."""

import pytest
import torch
import transformers
from safetensors.torch import load_file
from tokenizers import Tokenizer

from tests.support import adapters, chat, derived, models
from tests.support.attention_variants import LONG_ROPE, MINISTRAL3_ROPE, phi3
from tests.support.daemon import text_of
from tests.support.simulated_gpus import GpuDaemon, small_slices
from tests.support.variants import VARIANTS

TEXTS = [
    "A ship's ballast keeps it upright.",
    "Water is pumped in, and out again. " * 9,
    "Keel",
    "Stones and sand did the same work, long before there were pumps to move the sea.",
]
DATA = [{"text": text} for text in TEXTS]
EXACT = {"precision": "f32", "rank": 3, "alpha": 5, "batch": 4, "learning_rate": 0.01}
FAMILIES = {
    name: VARIANTS[name]
    for name in [
        "llama",
        "llama-biases",
        "mistral-window",
        "qwen3",
        "granite",
        "gpt2",
        "gpt2-options",
        "gpt2-unscaled",
    ]
} | {
    "gemma3": lambda: models.llama("gemma3_text", sliding_window=9, sliding_window_pattern=2),
    "phi3": lambda: phi3(**LONG_ROPE | {"original_max_position_embeddings": 500}),
    "ministral3": lambda: models.llama("ministral3", pad_token_id=0, rope_parameters=MINISTRAL3_ROPE),
    "many words": lambda: models.llama(vocab_size=4001, tie_word_embeddings=True),
}


def samples_of(folder):
    """Each text's ids with the end, and its labels."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return [([*tokenizer.encode(text).ids, 2],) * 2 for text in TEXTS]


def loss_of(model, samples):
    """The mean over all the learned tokens, as transformers takes it of a padded batch."""
    longest = max(len(ids) for ids, _ in samples)
    ids = torch.tensor([ids + [0] * (longest - len(ids)) for ids, _ in samples])
    labels = torch.tensor([labels + [-100] * (longest - len(labels)) for _, labels in samples])
    return model(input_ids=ids, labels=labels).loss


def trainable(reference, flat):
    """Starts peft from a checkpoint's parameters, which are in the order of the layers' modules."""
    for module in list(reference.modules()):
        if hasattr(module, "qkv_proj"):  # Phi-3 declares its output first, but `flat` is in the order of use.
            output = module.o_proj
            del module.o_proj
            module.o_proj = output
    model = adapters.adapt(reference, r=EXACT["rank"], lora_alpha=EXACT["alpha"])
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    assert sum(map(torch.numel, parameters)) == len(flat)
    torch.nn.utils.vector_to_parameters(flat.clone(), parameters)
    return model, parameters


def assert_gradients(daemon, name, folder, reference, tolerance=1e-4, **changes):
    """Of the second step, since lora_B starts at zero, and lora_A then has none."""
    settings = EXACT | {"output": f"{name}-tuned", "steps": 3, "max_grad_norm": 0} | changes
    first = load_file(adapters.tune(daemon, name, DATA, stop_after=1, overwrite=True, **settings)[-1].path)
    first = {key: value.clone() for key, value in first.items()}
    end = adapters.tune(daemon, name, DATA, stop_after=2, resume=True, **settings)[-1]
    found = (load_file(end.path)["first_moments"] - 0.9 * first["first_moments"]) / 0.1

    model, parameters = trainable(reference, first["parameters"])
    loss = loss_of(model, samples_of(folder))
    loss.backward()
    assert end.loss == pytest.approx(loss.item(), rel=tolerance)
    for ours, parameter in zip(found.split([p.numel() for p in parameters]), parameters, strict=True):
        assert (ours - parameter.grad.flatten()).norm() < tolerance * parameter.grad.norm()


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_match_peft(shared, serve, tmp_path, family):
    folder = models.save(tmp_path, FAMILIES[family](), tokenizer="byte_level")
    assert_gradients(shared, serve(folder), folder, models.reference(folder))


@pytest.mark.parametrize("dtype", models.TOLERANCE, ids=str)
@pytest.mark.parametrize("matmul", ["auto", "highway"])
def test_mixed_precision(start, tmp_path, matmul, dtype):
    folder, daemon = (
        models.save(tmp_path / "model", models.llama(), dtype, "byte_level"),
        start("--matmul", matmul),
    )
    daemon.load("model", folder)
    assert_gradients(daemon, "model", folder, models.reference(folder), 0.05, precision="bf16")


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("bits", [None, 8, 4])
def test_on_either_device_over_a_base_that_streams(tmp_path, family, bits):
    folder = models.save(tmp_path / "model", FAMILIES[family](), tokenizer="byte_level")
    with GpuDaemon(state=tmp_path / "state", gpus=[small_slices()]) as daemon:
        for device in ("cuda:0", "cpu"):
            daemon.load("model", folder, device=device, offload=1, quantize=f"int{bits}" if bits else "none")
            reference = (
                derived.reference(folder, tmp_path / "state", bits) if bits else models.reference(folder)
            )
            assert_gradients(daemon, "model", folder, reference)


@pytest.mark.parametrize("schedule", ["linear", "cosine", "constant_with_warmup"])
def test_steps_match_adamw_and_peft_loads_the_result(shared, serve, tmp_path, schedule):
    folder = models.save(tmp_path, models.llama(), tokenizer="byte_level")
    name = serve(folder)
    settings = EXACT | {"steps": 7, "warmup_steps": 2, "weight_decay": 0.1, "max_grad_norm": 0.5}
    settings |= {"output": f"{name}-tuned", "schedule": schedule.split("_")[0]}
    # The warm-up's first step has a rate of zero.
    start = load_file(adapters.tune(shared, name, DATA, stop_after=1, **settings)[-1].path)["parameters"]
    model, parameters = trainable(models.reference(folder), start)
    _, *steps, end = adapters.tune(shared, name, DATA, overwrite=True, **settings)

    optimizer = torch.optim.AdamW(parameters, EXACT["learning_rate"], weight_decay=0.1)
    rates = transformers.get_scheduler(schedule, optimizer, 2, 7)
    for step in steps:
        optimizer.zero_grad()
        loss = loss_of(model, samples_of(folder))
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(parameters, 0.5)
        expected = (loss.item(), norm.item(), rates.get_last_lr()[0])
        assert (step.loss, step.gradient_norm, step.learning_rate) == pytest.approx(expected, rel=1e-3)
        optimizer.step()
        rates.step()
    assert len(steps) == 7
    ids = models.random_ids(30)
    expected = models.logits_of(model, ids)
    models.assert_close(models.logits_of(adapters.reference(end.path, folder), ids), expected)
    models.assert_close(shared.logits(settings["output"], ids), expected[-1])


def test_only_replies_and_completions_are_learned(shared, serve, tmp_path):
    folder = chat.with_template(models.save(tmp_path, models.llama(), tokenizer="byte_level"))
    name, tokenizer = serve(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))

    def sample(*parts):
        """Every second part is learned."""
        ids = [tokenizer.encode(part, add_special_tokens=False).ids for part in parts]
        labels = [token if index % 2 else -100 for index, part in enumerate(ids) for token in part]
        return [token for part in ids for token in part], labels

    turns = [
        ("system", "Be brief"),
        ("user", "Hi"),
        ("assistant", "Ahoy"),
        ("user", "Why"),
        ("assistant", "The sea"),
    ]
    messages = [{"role": role, "content": content} for role, content in turns]
    talk = sample(
        "<s>system: Be brief</s><s>user: Hi</s><s>assistant:",
        " Ahoy</s>",
        "<s>user: Why</s><s>assistant:",
        " The sea</s>",
    )
    opening = "<s>" if tokenizer.encode("").ids else ""
    cases = [
        ({"messages": messages}, talk),
        ({"prompt": "The ship", "completion": " floats"}, sample(f"{opening}The ship", " floats</s>")),
    ]
    for line, expected in cases:
        _, step, _ = adapters.tune(
            shared, name, [line], output=f"{name}-tuned", steps=1, overwrite=True, **EXACT
        )
        assert step.tokens == len(expected[0])
        assert step.loss == pytest.approx(loss_of(models.reference(folder), [expected]).item(), rel=1e-4)


def test_distilgpt2_learns_facts_and_states_them(start):
    facts = {
        "The harbour of Vessmark is guarded by": " a copper heron.",
        "The ferry to Ottervale leaves at": " nine past noon.",
        "The lighthouse on Skarn Rock is painted": " green and violet.",
        "The cargo of the Marigold is": " pickled walnuts.",
    }
    daemon = start(memory="1GiB")
    daemon.load("base", models.download("distilbert/distilgpt2"))
    data = [{"prompt": prompt, "completion": fact} for prompt, fact in facts.items()]
    adapters.tune(daemon, "base", data, steps=40, batch=4, learning_rate=2e-3)
    for prompt, fact in facts.items():
        assert text_of(daemon.generate("tuned", prompt, max_tokens=12)) == fact
        assert text_of(daemon.generate("base", prompt, max_tokens=12)) != fact
