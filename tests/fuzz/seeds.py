"""For each parser: a sound folder, the file in it to vary, and good contents for that."""

import json
import shutil
import zipfile

import torch
import transformers

from tests.parity.test_chat_templates import TEMPLATES
from tests.parity.test_scoring import encoder
from tests.parity.test_tokenizer_settings import SETTINGS
from tests.support import (
    adapters,
    exported,
    gguf_files,
    gguf_vocabularies,
    models,
    ollama_store,
    record_ollama,
    schemas,
    tokenizer_kinds,
)
from tests.support.attention_variants import GEMMA4_EXPERTS, LONG_ROPE
from tests.support.programs import ROOT
from tests.support.variants import LLAMA3, VARIANTS, YARN


def tiny(folder):
    sizes = {"vocab_size": 4, "hidden_size": 3, "intermediate_size": 4, "head_dim": 2, "num_hidden_layers": 1}
    return models.save(folder, models.llama(**sizes), torch.bfloat16)


def itself(path):
    return path, [path.read_bytes()]


def configs(folder):
    path, own = itself(tiny(folder) / "config.json")
    others = [build().config for build in [*VARIANTS.values(), models.bert]]
    others += [
        models.transformers.AutoConfig.for_model(kind)
        for kind in ("gemma3_text", "modernbert", "distilbert", "roberta")
    ]
    return path, own + [config.to_json_string().encode() for config in others]


def tokenizers(folder):
    def shortened(kind):
        document = json.loads(tokenizer_kinds.make(kind).to_str())
        if "merges" in document["model"]:
            del document["model"]["merges"][20:]
        return json.dumps(document, ensure_ascii=False).encode()

    return folder / "tokenizer.json", list(map(shortened, tokenizer_kinds.KINDS))


def tokenizer_settings(folder):
    tokenizer_kinds.make("llama2").save(str(folder / "tokenizer.json"))
    configs = [config for kind, config in SETTINGS.values() if kind in ("llama2", "smollm")]
    return folder / "tokenizer_config.json", [json.dumps(config).encode() for config in configs]


def archive(folder):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.ReLU())
    return itself(
        exported.export(folder, model, {"input": exported.noise(2, 3)}, [{0: exported.BATCH}]) / "model.pt2"
    )


def graph(folder):
    """An archive's checksums would stop most changes, so this one is packed anew for each."""
    with zipfile.ZipFile(exported.export_case(folder, "several") / "model.pt2") as packed:
        packed.extractall(folder / "unpacked")
    path, contents = itself(next(folder.glob("unpacked/*/models/model.json")))
    model = exported.Function(lambda _, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)))
    with zipfile.ZipFile(exported.export(folder, model, {"x": exported.noise(2)}) / "model.pt2") as packed:
        return path, [*contents, packed.read("model/models/model.json")]


def stored(pattern):
    return lambda folder: itself(
        next(shutil.copytree(ROOT / "tests/e2e/state_v1", folder / "state").glob(pattern))
    )


def options(folder):
    return tiny(folder) / "ballast.yaml", [
        b"offload: 0.5\nresident: [norm, 'lm_*']\nidle_timeout: 5 min\nquantize: int4\n"
    ]


def adapter(folder):
    return itself(
        adapters.save(folder, tiny(folder / "base"), rank_pattern={"k_proj": 2}) / "adapter_config.json"
    )


def ggufs(folder):
    """Most of each file is its header, so that most changes fall there."""
    sizes = {"vocab_size": 4, "hidden_size": 2, "intermediate_size": 2, "head_dim": 2, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 1, "pad_token_id": 0}
    experts = {"num_local_experts": 2, "num_experts_per_tok": 1}
    two_layers = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
    delta = two_layers | {"head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
    delta |= {"linear_key_head_dim": 2, "linear_value_head_dim": 2}
    qwen_experts = {"num_experts": 2, "num_experts_per_tok": 1, "num_dense_layers": 1}
    qwen_experts |= {"moe_intermediate_size": 2, "shared_expert_intermediate_size": 2}
    gemma4 = two_layers | {"layer_types": ["sliding_attention", "full_attention"], "global_head_dim": 8}
    gemma4 |= {"hidden_size_per_layer_input": 2, "vocab_size_per_layer_input": 4}
    granite4 = experts | {"mamba_n_heads": 2, "mamba_d_state": 2}
    cases = [
        ("llama", {"hidden_size": 32, "rope_parameters": LLAMA3 | {"rope_theta": 9.0}}, ["--fuse-qkv"]),
        ("mixtral", experts, []),
        ("qwen3_moe", experts | {"moe_intermediate_size": 2}, []),
        ("qwen3", {"rope_parameters": YARN | {"rope_theta": 9.0}}, []),
        ("granitemoe", experts, []),
        ("gemma3_text", {}, []),
        ("gpt_oss", experts, []),
        ("phi3", LONG_ROPE | {"hidden_size": 32}, []),
        ("qwen3_5_text", delta, ["--no-mtp"]),
        ("qwen3_next", delta | qwen_experts, ["--no-mtp", "--fuse-gate-up-exps"]),
        ("gemma4_text", gemma4 | GEMMA4_EXPERTS | {"moe_intermediate_size": 2}, []),
        ("lfm2_moe", two_layers | qwen_experts | {"layer_types": ["conv", "full_attention"]}, []),
        ("mamba", {"intermediate_size": 4, "state_size": 2}, []),
        ("mamba2", {"intermediate_size": 4, "state_size": 2, "num_heads": 2, "n_groups": 2}, []),
        ("granitemoehybrid", {"layer_types": ["mamba"], "shared_intermediate_size": 2} | granite4, []),
    ]
    files = [
        gguf_files.convert(
            models.save(folder / family, models.llama(family, **sizes | changes)),
            folder / f"{family}.gguf",
            *flags,
            outtype="q8_0",
        )
        for family, changes, flags in cases
    ]
    classifier = transformers.AutoModelForSequenceClassification
    for kind, auto in [
        ("roberta", classifier),
        ("modernbert", classifier),
        ("gemma3", transformers.AutoModel),
    ]:
        model = encoder(
            kind, auto, **sizes | {"num_labels": 3, "max_position_embeddings": 9, "layer_types": None}
        )
        files.append(gguf_files.convert(models.save(folder / kind, model), folder / f"{kind}.gguf"))
    files += gguf_vocabularies.small_files(folder / "vocabularies")
    return folder / "m.gguf", [file.read_bytes() for file in files]


def ollama_manifest(folder):
    weights = gguf_files.convert(tiny(folder / "tiny"), folder / "tiny.gguf")
    layers = record_ollama.MODELS["sailor"] | {"parameters": {"num_ctx": 9}, "license": "None"}
    return itself(ollama_store.Store(folder / "store").add("m", weights, **layers))


def ollama_layers(folder):
    parameters = {"temperature": 0.5, "top_k": 9, "seed": 1, "stop": ["a"], "num_ctx": 9, "repeat_last_n": 2}
    config = {"model_family": "llama", "capabilities": ["thinking"], "parser": "ministral"}
    layers = {"config": config, "parameters": parameters, "messages": record_ollama.EXAMPLES}
    return folder / "layers.json", [json.dumps(layers).encode()]


def ollama_templates(folder):
    return folder / "t.gotmpl", [path.read_bytes() for path in sorted(record_ollama.FOLDER.glob("*.gotmpl"))]


def replies(folder):
    tool = '{"name": "f", "parameters": {"properties": {"s": {"type": "string"}, "n": {"$ref": "#/a"}}}}'
    call = '{"name": "f", "arguments": {"s": "a\\"}", "n": [1.5, null]}}'
    seeds = [
        f"<tool_call>\n<think>a</think>b <tool_call>{call}</tool_call>",
        f'\n{call}; {{"parameters": "{{}}", "name": "f"}}[TOOL_CALLS][{call}, {call}]',
        "[TOOL_CALLS][CALL_ID][THINK]\n[THINK]a[/THINK][TOOL_CALLS]f[CALL_ID]abcdefghi[ARGS]{}",
        "<tool_call><function=<parameter=\n<tool_call>\n<function=f>\n<parameter=s>\na\n</parameter>\n"
        "<parameter=n>\n[1]\n</parameter>\n</function>\n</tool_call>",
        "<|tool_call_start|>\n<|tool_call_start|>[f(s='\\x41\\n', n=(1, {'k': None})), f()]<|tool_call_end|>",
        "<|tool_call>call:<|channel>\n<|channel>thought a<channel|>"
        '<|tool_call>call:f{s:<|"|>a<|"|>}<tool_call|>',
        "<|tool_call|><think><response>\n<think>a</think><response>b</response>",
        "<|channel|><|message|><|start|>assistant\n<|channel|>analysis<|message|>a<|end|><|start|>assistant"
        "<|channel|>commentary to=functions.f<|message|>{}",
    ]
    return folder / "reply", [f"{tool}\n{seed}".encode() for seed in seeds]


def constraints(path, texts):
    tokenizer_kinds.make("llama2").save(str(path.parent / "tokenizer.json"))
    return path, [text.encode() for text in texts]


PARSERS = {
    "safetensors": lambda folder: itself(tiny(folder) / "model.safetensors"),
    "gguf": ggufs,
    "config": configs,
    "options": options,
    "adapter": adapter,
    "tokenizer": tokenizers,
    "tokenizer_settings": tokenizer_settings,
    "template": lambda folder: (folder / "chat_template.jinja", [text.encode() for text in TEMPLATES]),
    "reply": replies,
    "schema": lambda folder: constraints(
        folder / "schema", [json.dumps(each[0]) for each in schemas.ENFORCED.values()]
    ),
    "regex": lambda folder: constraints(folder / "regex", schemas.REGEXES),
    "ollama_manifest": ollama_manifest,
    "ollama_layers": ollama_layers,
    "ollama_template": ollama_templates,
    "archive": archive,
    "graph": graph,
    "registry": stored("registry.json"),
    "conversation": stored("conversations/*"),
    "size": lambda folder: (folder / "size", [b"512MiB", b"1.5 GB", b"80%", b"4096"]),
    "time": lambda folder: (folder / "time", [b"30s", b"0.5 min"]),
}


def plant(parser, folder):
    """Returns the file to vary, and the seeds' files."""
    for name in ("subject", "corpus"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    path, contents = PARSERS[parser](folder / "subject")
    seeds = [folder / f"corpus/seed-{index}" for index in range(len(contents))]
    for seed, content in zip(seeds, contents, strict=True):
        seed.write_bytes(content)
    return path, seeds
