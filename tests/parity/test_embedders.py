"""nomic-bert, EmbeddingGemma and Dense modules, against transformers and sentence-transformers."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from torch import nn

from tests.parity.test_scoring import encoder
from tests.support import adapters, chat, hub_cache, models, sentences, tokenizer_kinds
from tests.support.daemon import MIB, floor_of, refused
from tests.support.models import assert_close, random_ids, reference
from tests.support.simulated_gpus import GpuDaemon, small_slices

# More than a Dense module takes at once.
TEXTS = [*tokenizer_kinds.CORPUS, *(f"the {count} dogs" for count in range(40))]
REMOTE = "nomic-ai/nomic-bert-2048--modeling_hf_nomic_bert.NomicBert"
# The fields of nomic-embed-text-v1.5's config.json that describe the model, at other sizes.
NOMIC = {
    "model_type": "nomic_bert", "architectures": ["NomicBertModel"], "activation_function": "swiglu",
    "auto_map": {"AutoModel": REMOTE + "Model", "AutoModelForMaskedLM": REMOTE + "ForPreTraining"},
    "causal": False, "dense_seq_output": True, "fused_bias_fc": True, "layer_norm_epsilon": 0.1,
    "max_trained_positions": 2048, "mlp_fc1_bias": False, "mlp_fc2_bias": False, "n_embd": 84, "n_head": 3,
    "n_inner": 211, "n_layer": 4, "n_positions": 8192, "pad_vocab_size_multiple": 1, "parallel_block": False,
    "parallel_block_tied_norm": False, "prenorm": False, "qkv_proj_bias": False,
    "rotary_emb_base": 70, "rotary_emb_fraction": 1.0, "rotary_emb_interleaved": False,
    "rotary_emb_scale_base": None, "rotary_scaling_factor": None, "scale_attn_by_inverse_layer_idx": False,
    "scale_attn_weights": True, "type_vocab_size": 2, "use_flash_attn": True, "use_rms_norm": False,
    "vocab_size": models.VOCABULARY,
}  # fmt: skip


def embed(daemon, name, texts=TEXTS, **options):
    return np.array([each.values for each in daemon.api.Embed(model=name, texts=texts, **options).embeddings])


def assert_states(daemon, name, model, dtype=torch.float32):
    ids, types = torch.tensor([random_ids(70)]), torch.tensor([[0] * 30 + [1] * 40])
    with torch.no_grad():
        expected = model(ids, token_type_ids=types).last_hidden_state
    assert_close(
        daemon.embed(name, "last_hidden_state", input_ids=ids, token_type_ids=types), expected, dtype
    )


@pytest.fixture
def nomic(tmp_path):
    """A folder as Nomic publishes one, and transformers' model of it."""
    folder = models.save(tmp_path / "nomic", encoder("nomic", head_dim=28))
    model = reference(folder, transformers.AutoModel)
    assert {"emb_ln.bias", "encoder.layers.3.attn.Wqkv.weight"} < set(load_file(folder / "model.safetensors"))
    (folder / "config.json").write_text(json.dumps(NOMIC))
    return folder, model


def test_nomic_bert_opens_as_it_is_published(shared, serve, nomic):
    folder, model = nomic
    name = serve(folder)
    assert_states(shared, name, model)
    assert shared.api.ShowModel(model=name).details.max_context == 8192
    assert_states(shared, serve(folder, dtype="f16"), model, torch.float16)
    # Nomic's code scales positions past those that the model was trained on.
    models.edit_json(folder / "config.json", rotary_scaling_factor=2)
    assert shared.api.ShowModel(model=serve(folder)).details.max_context == 2048


def test_nomic_bert_opens_under_transformers_names(shared, serve, tmp_path):
    model = encoder("nomic")
    folder = models.save(tmp_path, model, save_original_format=False)
    assert "layers.0.self_attn.k_proj.weight" in load_file(folder / "model.safetensors")
    assert_states(shared, serve(folder), model)


def test_an_adapter_of_nomic_bert_finds_the_parts_of_its_fused_projection(shared, serve, tmp_path, nomic):
    folder, model = nomic
    base = serve(folder)
    adapted = adapters.adapt(model, target_modules=["k_proj", "v_proj", "gate_proj"])
    adapted.save_pretrained(tmp_path / "adapter")
    assert_states(shared, serve(tmp_path / "adapter", base=base), adapted)


def test_other_forms_of_nomic_bert_are_refused_by_name(shared, nomic):
    folder, _ = nomic
    for key, value in {
        "prenorm": True,
        "activation_function": "gelu",
        "rotary_emb_interleaved": True,
        "rotary_emb_fraction": 0.5,
        "moe_every_n_layers": 2,
        "rope_parameters": {"rope_theta": 1000.0},
        "auto_map": {"AutoModel": "modeling_mine.Model"},
    }.items():
        (folder / "config.json").write_text(json.dumps(NOMIC | {key: value}))
        with refused("FAILED_PRECONDITION", "rotary_emb_base" if key == "rope_parameters" else key):
            shared.load("refused", folder)


def dense(inputs, outputs, activation=None, bias=True):
    module = modules.Dense(inputs, outputs, bias=bias, activation_function=activation)
    return models.randomized(module, seed=outputs)


def with_modules(tmp_path, *parts, mode="mean"):
    first = [modules.Transformer(str(sentences.bare(tmp_path / "base"))), modules.Pooling(87, mode)]
    model = SentenceTransformer(modules=[*first, *parts], device="cpu")
    return sentences.save(tmp_path / "model", model), model


def test_embedding_gemma_matches_sentence_transformers(shared, serve, tmp_path):
    network = encoder("gemma3", use_bidirectional_attention=True, query_pre_attn_scalar=30)
    network.config.sliding_window = 9  # As it is published: transformers halves it on loading.
    base = models.save(tmp_path / "base", network, tokenizer="llama2")
    transformers.GemmaTokenizer.from_pretrained(base, bos_token="<s>", eos_token="</s>").save_pretrained(base)
    stack = [
        modules.Transformer(str(base)),
        modules.Pooling(84),
        dense(84, 333, bias=False),
        dense(333, 84, bias=False),
    ]
    prompts = {"query": "task: search result | query: ", "document": "title: none | text: "}
    folder = sentences.save(
        tmp_path / "model",
        SentenceTransformer(modules=[*stack, modules.Normalize()], prompts=prompts, device="cpu"),
    )
    model, texts = SentenceTransformer(str(folder), device="cpu"), tokenizer_kinds.CORPUS[:8]
    name = serve(folder)
    assert_close(embed(shared, name, texts, prompt_name="query"), model.encode_query(texts))
    assert_close(
        embed(shared, name, texts, prompt_name="document", dimensions=32),
        model.encode_document(texts, truncate_dim=32, normalize_embeddings=True),
    )
    with GpuDaemon(state=tmp_path, gpus=[small_slices()]) as daemon:
        daemon.load("model", folder, device="cuda:0", offload=0.5)
        assert_close(embed(daemon, "model", texts), model.encode(texts))


STACKS = {
    "narrower": lambda: [dense(174, 31, nn.Tanh()), modules.Normalize()],
    "wider than a buffer": lambda: [
        dense(174, 901, nn.GELU(), bias=False),
        modules.Dropout(),
        dense(901, 200, nn.SiLU()),
    ],
    "after a norm": lambda: [modules.Normalize(), dense(174, 45, nn.ReLU()), dense(45, 45, nn.Sigmoid())],
}


@pytest.mark.parametrize("stack", STACKS)
def test_dense_modules_match_sentence_transformers(shared, serve, tmp_path, stack):
    folder, model = with_modules(tmp_path, *STACKS[stack](), mode=("max", "mean"))
    name, expected = serve(folder), model.encode(TEXTS)
    width = expected.shape[1]
    for _ in ("computed", "cached"):
        assert_close(embed(shared, name), expected)
    assert_close(shared.embed(name, text_input=["a b"]), model.encode(["a b"]))
    found = chat.client_of(shared).embeddings.create(model=name, input="a c", dimensions=9).data[0].embedding
    assert_close(
        np.array(found), model.encode("a c", truncate_dim=9, normalize_embeddings=stack == "narrower")
    )
    assert shared.api.ShowModel(model=name).details.embedding_size == width
    assert shared.triton.get_model_metadata(name).outputs[0].shape == [-1, width]
    with refused("INVALID_ARGUMENT", f"1 to {width}"):
        embed(shared, name, dimensions=width + 1)


def test_new_dense_weights_are_noticed_in_any_type(shared, serve, tmp_path):
    folder, model = with_modules(tmp_path, dense(87, 31))
    name = serve(folder)
    assert_close(embed(shared, name), model.encode(TEXTS))
    weights = {key: -value.bfloat16() for key, value in model[2].state_dict().items()}
    save_file(weights, folder / "next")
    (folder / "next").rename(folder / "2_Dense/model.safetensors")
    model[2].load_state_dict(weights)
    assert_close(embed(shared, name), model.encode(TEXTS))


@pytest.mark.process_size
def test_a_dense_module_may_be_larger_than_the_room_in_the_budget(start, tmp_path):
    folder, model = with_modules(tmp_path, dense(87, 2000), dense(2000, 6000), modules.Normalize())
    assert (folder / "3_Dense/model.safetensors").stat().st_size > 40 * MIB
    daemon = start("--memory", str(floor_of(tmp_path / "floor") + 12 * MIB))
    daemon.load("model", folder)
    assert_close(embed(daemon, "model", TEXTS[:3]), model.encode(TEXTS[:3]))


def test_a_bad_dense_module_is_named(shared, tmp_path):
    good, _ = with_modules(tmp_path, dense(87, 31))
    folder = tmp_path / "bad"
    config, weights = folder / "2_Dense/config.json", folder / "2_Dense/model.safetensors"
    for damage, fragment in [
        (lambda: weights.rename(weights.with_name("pytorch_model.bin")), "pytorch_model.bin is a pickle"),
        (weights.unlink, "model.safetensors"),
        (config.unlink, "config.json"),
        (lambda: weights.write_bytes(weights.read_bytes()[:-9]), "truncated"),
        (lambda: models.edit_json(config, in_features=88), "gives 87 values"),
        (lambda: models.edit_json(config, out_features=32), "linear.weight"),
        (lambda: models.edit_json(config, bias=False), "linear.bias"),
        (lambda: models.edit_json(config, activation_function="mine.Tanh"), "activation_function"),
        (lambda: models.edit_json(config, module_input_name="token_embeddings"), "module_input_name"),
    ]:
        shutil.copytree(good, folder)
        damage()
        with refused("FAILED_PRECONDITION", "2_Dense", fragment):
            shared.load("refused", folder)
        shutil.rmtree(folder)
    with refused("FAILED_PRECONDITION", "2_Dense", "ballast pull org/name"):
        shared.load("refused", hub_cache.snapshot(tmp_path / "cache", "org/name", good, without=["2_*"]))
