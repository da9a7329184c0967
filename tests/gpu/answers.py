"""The steps that hold a device's answers against transformers, PyTorch and the CPU."""

import numpy as np
import torch
import transformers
from torch import nn

from tests.gpu.engine import MIB
from tests.gpu.rig import PROMPT
from tests.support import models
from tests.support.variants import PROMPTS, VARIANTS

# What each type of model has beside the sizes that they share.
ENCODERS = {
    "bert": {},
    "modernbert": {"local_attention": 20, "cls_token_id": 1, "sep_token_id": 2},
    "mpnet": {"pad_token_id": 1},
    "nomic_bert": {"head_dim": 22},
    "gemma3_text": {
        "use_bidirectional_attention": True, "num_key_value_heads": 1, "head_dim": 26, "sliding_window": 19,
        "layer_types": ["sliding_attention", "full_attention"],
    },
}  # fmt: skip


def encoder(model_type):
    shared = {
        "vocab_size": models.VOCABULARY, "hidden_size": 84, "intermediate_size": 211, "num_hidden_layers": 2,
        "num_attention_heads": 3, "max_position_embeddings": 300, "pad_token_id": 0, "bos_token_id": 1,
        "eos_token_id": 2,
    }  # fmt: skip
    config = transformers.AutoConfig.for_model(model_type, **shared | ENCODERS[model_type])
    return models.randomized(transformers.AutoModel.from_config(config))


def relative_error(found, expected):
    return np.abs(found - expected).max() / np.abs(expected).max()


def route_to_every_expert(model):
    """Rounding to 16 bits can turn a near tie between experts, in transformers too, and no tolerance covers
    that. So the choice is checked in f32, and the 16-bit arithmetic with nothing to choose."""
    config = model.config.get_text_config()
    count = getattr(config, "num_local_experts", None) or getattr(config, "num_experts", None)
    for key in ["num_experts_per_tok", "top_k_experts"]:
        if count and hasattr(config, key):
            setattr(config, key, count)


def generators(rig):
    def check(engine, name, dtype):
        model = VARIANTS[name]()
        if dtype != torch.float32:
            route_to_every_expert(model)
        folder = models.save(rig.work / f"{name}-{dtype}", model, dtype)
        reference = models.reference(folder)
        engine.load(folder, offload=int(dtype == torch.float32))
        tolerance = models.gpu_tolerance(folder, dtype, PROMPTS)
        for prompt in PROMPTS:
            expected = models.logits_of(reference, prompt)[-1]
            found = engine.generate(prompt)["logits"]
            with rig.values():
                models.assert_close(found, expected, tolerance)
        # These share steps, and go on from cached prefixes. They stay within LongRoPE's trained context,
        # where only another short prompt's state is of use to them.
        engine.generate(PROMPTS[-1][:90])
        prompts = [PROMPTS[-1][:length] for length in (20, 70, 75)]
        replies = engine.generate_all(prompts, 24, logits=False)
        assert replies[-1]["cached_tokens"] > 0
        for prompt, reply in zip(prompts, replies, strict=True):
            with rig.values():
                models.assert_greedy(reference, prompt, reply["ids"], 24, tolerance)

    # Every variant runs in f32, and the first of each family in the 16-bit types too.
    cases, families = {}, set()
    for name, build in VARIANTS.items():
        family = build().config.model_type
        for dtype in [torch.float32] if family in families else models.TOLERANCE:
            cases[f"{name} in {dtype}"] = (name, dtype)
        families.add(family)
    rig.check_each(check, cases, caches=True, memory_above_floor=32 * MIB)
    rig.note("generators", families=len(families), cases=len(cases))


def encoders(rig):
    sequences = [models.random_ids(length, seed=length) for length in (7, 33, 290)]
    masks = [[int(i % 5 != 3) for i in range(len(ids))] for ids in sequences]

    def check(engine, model, dtype):
        folder = models.save(rig.work / f"{model}-{dtype}", encoder(model), dtype)
        reference = models.reference(folder, transformers.AutoModel)
        engine.load(folder)
        for ids, mask, found in zip(sequences, masks, engine.hidden_states(sequences, masks), strict=True):
            with torch.no_grad():
                expected = reference(torch.tensor([ids]), torch.tensor([mask])).last_hidden_state[0]
            with rig.values():
                models.assert_close(found[: len(ids)], expected, dtype)

    cases = {f"{name} in {dtype}": (name, dtype) for name in ENCODERS for dtype in models.TOLERANCE}
    rig.check_each(check, cases)
    rig.note("encoders", families=len(ENCODERS), cases=len(cases))


def convolutions():
    return nn.Sequential(
        nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(64, 128, 3), nn.SiLU(),
        nn.Conv2d(128, 128, 3, groups=128), nn.ConvTranspose2d(128, 32, 2),
    )  # fmt: skip


# Each module, and the shape of its input.
PROGRAMS = {
    "transformer": (lambda: nn.TransformerEncoderLayer(128, 4, 512, batch_first=True), (4, 50, 128)),
    "convolutions": (convolutions, (8, 3, 64, 64)),
    "lstm": (lambda: nn.LSTM(33, 130, 2, batch_first=True, bidirectional=True), (3, 11, 33)),
}


def programs(rig):
    """Their bound is tight enough to show TF32, which is off, in any product or convolution."""

    def check(engine, name):
        build, shape = PROGRAMS[name]
        torch.manual_seed(0)
        module, x, folder = build().eval(), torch.randn(shape), rig.work / name
        folder.mkdir()
        torch.export.save(torch.export.export(module, (x,)), folder / "model.pt2")
        with torch.no_grad():
            expected = module(x)
        expected = (expected[0] if isinstance(expected, tuple) else expected).numpy()
        (port,) = engine.load(folder)["inputs"]
        error = relative_error(engine.infer(port, x.numpy()), expected)
        rig.note(f"the {name} program", error=error)
        with rig.values():
            assert error <= 2e-5

    # With a GPU, LibTorch is loaded already, and is part of the floor.
    room = (64 if rig.on_gpu else 512) * MIB
    rig.check_each(check, {f"the {name} program": (name,) for name in PROGRAMS}, memory_above_floor=room)


def tf32(rig):
    model = models.llama(hidden_size=192, head_dim=64, intermediate_size=512)
    folder = models.save(rig.work / "aligned", model)
    prompt = models.random_ids(200)
    expected = models.logits_of(models.reference(folder), prompt)[-1]
    errors = {}
    for allowed in [False, True]:
        with rig.engine(tf32=allowed) as engine:
            engine.load(folder)
            errors[allowed] = relative_error(engine.generate(prompt)["logits"], expected)
    rig.note("f32", error=errors[False], error_with_tf32=errors[True])
    with rig.values():
        assert errors[False] <= models.TOLERANCE[torch.float32]
        assert errors[True] <= models.TOLERANCE[torch.float16]
        if rig.on_gpu and torch.cuda.get_device_capability(rig.device)[0] >= 8:
            assert errors[True] > 4 * errors[False]


def tuning(rig):
    """Adapters that are tuned and then served, beside the CPU's, which the tests hold against peft."""
    texts = ["A ship's ballast keeps it upright.", "Water is pumped in, and out again. " * 9, "Keel"]
    folders = {
        name: models.save(rig.work / f"tuned-{name}", VARIANTS[name](), tokenizer="byte_level")
        for name in ["llama", "gpt2"]
    }

    def check(engine, name, quantize, precision):
        results = []
        for side in (engine, cpu):
            side.load(folders[name], quantize=quantize, offload=0.5)
            losses = np.array([step["loss"] for step in side.tune(texts, 3, precision)])
            results.append((losses, side.generate(PROMPT, model="tuned")["logits"]))
        tolerance = torch.bfloat16 if quantize == "int4" or precision == "bf16" else torch.float32
        for found, expected in zip(*results, strict=True):
            with rig.values():
                models.assert_close(found, expected, tolerance)

    cases = {
        f"tuning {name} in {precision}, with quantize {quantize}": (name, quantize, precision)
        for name in folders
        for quantize, precision in [("none", "f32"), ("int8", "f32"), ("int4", "f32"), ("none", "bf16")]
    }
    with rig.engine("cpu") as cpu:
        rig.check_each(check, cases)
