"""Small random models with awkward sizes, written by transformers, and its answers for them."""

import contextlib
import copy
import json
import unittest
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import snapshot_download
from huggingface_hub.errors import OfflineModeIsEnabled
from transformers.models.zamba2.modeling_zamba2 import Zamba2RMSNormGated

from tests.support import tokenizer_kinds
from tests.support.programs import run

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

VOCABULARY = 613
# Relative to the largest value.
TOLERANCE = {torch.float32: 1e-3, torch.float16: 3e-2, torch.bfloat16: 3e-2}
# Little arithmetic, and 512 KiB of state for each token.
WIDE = {
    "hidden_size": 32,
    "num_attention_heads": 8,
    "num_key_value_heads": 8,
    "head_dim": 256,
    "intermediate_size": 32,
    "num_hidden_layers": 32,
    "dtype": "float32",
}


def randomized(model, seed=0):
    """Gives every weight, norms and biases too, a value that matters to the answer."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            noise = torch.randn(weight.shape, generator=generator)
            if weight.dim() == 2:
                weight.copy_(noise * 1.2 / min(weight.shape) ** 0.5)
            else:
                weight.copy_(noise * 0.2 + name.endswith("weight"))
    return model.eval()


def llama_config(**changes):
    config = {
        "vocab_size": VOCABULARY, "hidden_size": 78, "intermediate_size": 301, "num_hidden_layers": 3,
        "num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": 26, "max_position_embeddings": 700,
        "bos_token_id": 1, "eos_token_id": 2,
    }  # fmt: skip
    return config | copy.deepcopy(changes)  # transformers changes the dictionaries that it is given.


def llama(family="llama", seed=0, **changes):
    config = transformers.AutoConfig.for_model(family, **llama_config(**changes))
    return randomized(transformers.AutoModelForCausalLM.from_config(config), seed)


def gpt2(**changes):
    config = {"vocab_size": VOCABULARY, "n_embd": 95, "n_head": 5, "n_layer": 3, "n_positions": 700}
    return randomized(
        transformers.GPT2LMHeadModel(
            transformers.GPT2Config(bos_token_id=1, eos_token_id=2, **config | changes)
        )
    )


def mamba(**changes):
    config = {
        "vocab_size": VOCABULARY,
        "hidden_size": 53,
        "state_size": 11,
        "num_hidden_layers": 3,
        "eos_token_id": 2,
    }
    return randomized(transformers.MambaForCausalLM(transformers.MambaConfig(**config | changes)))


def mamba2(**changes):
    config = {
        "vocab_size": VOCABULARY,
        "hidden_size": 57,
        "num_heads": 6,
        "head_dim": 19,
        "n_groups": 2,
        "state_size": 13,
        "num_hidden_layers": 3,
        "chunk_size": 64,
    }
    return randomized(transformers.Mamba2ForCausalLM(transformers.Mamba2Config(**config | changes)))


def bert(kind=transformers.BertModel, **changes):
    config = {
        "vocab_size": VOCABULARY, "hidden_size": 87, "intermediate_size": 211, "num_hidden_layers": 2,
        "num_attention_heads": 3, "max_position_embeddings": 300,
    }  # fmt: skip
    return randomized(kind(transformers.BertConfig(**config | changes)))


def save(folder, model, dtype=torch.float32, tokenizer=None, **options):
    model.to(dtype).save_pretrained(folder, **options)
    if tokenizer:
        tokenizer_kinds.make(tokenizer).save(str(folder / "tokenizer.json"))
    return folder


def synthesize(folder, **config):
    """A larger model, made without holding it in memory."""
    defaults = {
        "model_type": "llama",
        "dtype": "bfloat16",
        "vocab_size": 4000,
        "hidden_size": 1024,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "intermediate_size": 4500,
        "num_hidden_layers": 2,
    }
    folder.mkdir(parents=True)
    (folder / "shape.json").write_text(json.dumps(defaults | config))
    result = run("ballast-synth", folder / "shape.json", folder)
    assert result.returncode == 0, result.stderr
    return folder


@contextlib.contextmanager
def synthesized(root, shapes, more_than):
    """A folder of such models, by name, whose weights are deleted afterwards."""
    files = [synthesize(root / name, **shape) / "model.safetensors" for name, shape in shapes.items()]
    assert sum(path.stat().st_size for path in files) > more_than
    yield root
    for path in files:
        path.unlink()


def hollow_70b(folder):
    sizes = {"hidden_size": 8192, "intermediate_size": 28_672, "num_attention_heads": 64}
    return hollow_llama3(folder, 80, **sizes)


def hollow_llama3(folder, layers, dtype=torch.bfloat16, **sizes):
    """Llama 3's shapes, by default those of the 8B, in 30 sparse shards, which take no room."""
    sizes = {"hidden_size": 4096, "intermediate_size": 14_336, "num_attention_heads": 32} | sizes
    config = transformers.LlamaConfig(
        vocab_size=128_256,
        num_hidden_layers=layers,
        num_key_value_heads=8,
        max_position_embeddings=8192,
        **sizes,
    )
    config.save_pretrained(folder)
    stored = {torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}[dtype]
    with torch.device("meta"):
        weights = list(transformers.LlamaForCausalLM(config).state_dict().items())
    index = {}
    for shard in range(30):
        header, end = {}, 0
        for name, weight in weights[shard * len(weights) // 30 : (shard + 1) * len(weights) // 30]:
            begin, end = end, end + dtype.itemsize * weight.numel()
            header[name] = {"dtype": stored, "shape": weight.shape, "data_offsets": [begin, end]}
            index[name] = f"model-{shard}.safetensors"
        with open(folder / f"model-{shard}.safetensors", "wb") as file:
            text = json.dumps(header).encode()
            file.write(len(text).to_bytes(8, "little") + text)
            file.truncate(file.tell() + end)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
    return folder


def edit_json(path, *dropped, **changes):
    content = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in content.items() if key not in dropped}))


def hub_is_out_of_reach(error):
    """A full disk, a missing repository or a refusal is a failure, and not this."""
    import httpx  # `make gpu-check` uses this module without it.

    unreachable = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, OfflineModeIsEnabled)
    return error is not None and (isinstance(error, unreachable) or hub_is_out_of_reach(error.__cause__))


def download(repository, weights=True):
    patterns = [
        "*config*.json",
        "tokenizer.json",
        "vocab.txt",
        "modules.json",
        "special_tokens_map.json",
        "added_tokens.json",
        "*.jinja",
    ]
    patterns += ["model.safetensors"] if weights else []
    try:
        return snapshot_download(repository, allow_patterns=patterns, ignore_patterns=["onnx/*", "coreml/*"])
    except Exception as error:
        if not hub_is_out_of_reach(error):
            raise
        raise unittest.SkipTest(f"the hub cannot be reached, for {repository}") from error


def reference(folder, kind=transformers.AutoModelForCausalLM, dtype=torch.float32):
    """The saved weights, computing in f32."""
    config = Path(folder) / "config.json"
    if config.exists() and json.loads(config.read_text()).get("model_type") == "mistral3":
        kind = transformers.AutoModelForImageTextToText  # It has no class for text alone.
    model = kind.from_pretrained(
        folder, dtype=dtype, attn_implementation="eager", experts_implementation="eager"
    ).eval()
    # Mamba-2 is trained with a norm for each group. Earlier releases of transformers do that only in their
    # CUDA kernels, and in Zamba2, whose module stands in.
    for mixer in model.modules():
        if type(getattr(mixer, "norm", None)).__name__ == "MambaRMSNormGated":
            whole = mixer.norm
            mixer.norm = Zamba2RMSNormGated(
                len(whole.weight), len(whole.weight) // mixer.n_groups, whole.variance_epsilon
            )
            mixer.norm.weight = whole.weight
    return model


def logits_of(model, ids):
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].float().numpy()


def assert_greedy(model, prompt, new, count, dtype=torch.float32):
    """Each new token is the reference's best, or within the tolerance of it."""
    steps = logits_of(model, prompt + new)[len(prompt) - 1 : -1]
    assert len(new) == count
    assert_close(steps[np.arange(count), new], steps.max(axis=1), dtype)


def random_ids(count, seed=0):
    return np.random.default_rng(seed).integers(3, VOCABULARY, count).tolist()


def gpu_tolerance(folder, dtype, prompts):
    """A GPU rounds activations to the model's type too. In bf16 that alone takes transformers past TOLERANCE
    on these models, so there the bound is twice transformers' own error."""
    if dtype != torch.bfloat16:
        return dtype
    exact, rounded = reference(folder), reference(folder, dtype=dtype)
    pairs = [(logits_of(rounded, ids)[-1], logits_of(exact, ids)[-1]) for ids in prompts]
    return 2 * max(np.abs(found - expected).max() / np.abs(expected).max() for found, expected in pairs)


def assert_close(found, expected, dtype=torch.float32):
    """`dtype` may be a tolerance itself."""
    expected = np.asarray(expected)
    assert found.shape == expected.shape
    error, largest = np.abs(found - expected).max(), np.abs(expected).max()
    assert error <= TOLERANCE.get(dtype, dtype) * largest, f"an error of {error}, in values up to {largest}"
