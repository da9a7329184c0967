"""Writes a Q4_K file of Qwen3.5-35B-A3B's shape with random weights, in the layout of llama.cpp's converter.

The blocks are made directly, since the model would be 70 GB before it was quantized.
"""

import math

import gguf
import numpy as np

LAYERS, HIDDEN, VOCABULARY = 40, 2048, 248_320
HEADS, KV_HEADS, HEAD_SIZE, ATTENTION_INTERVAL = 16, 2, 256, 4
DELTA_KEY_HEADS, DELTA_HEADS, DELTA_SIZE, KERNEL = 16, 32, 128, 4
EXPERTS, USED_EXPERTS, EXPERT_WIDTH = 256, 8, 512
Q4_K = gguf.GGMLQuantizationType.Q4_K
BLOCK_VALUES, BLOCK_BYTES = gguf.GGML_QUANT_SIZES[Q4_K]
# What each branch adds is small beside a token's embedding, so different tokens go to unrelated experts.
BRANCH_GAIN = 0.1


def matrix(*shape, gain=1.0):
    """A tensor is its shape, its type, and what makes its contents from a generator."""

    def make(generator):
        count = math.prod(shape) // BLOCK_VALUES
        blocks = (
            generator.bit_generator.random_raw(count * BLOCK_BYTES // 8).view(np.uint8).reshape(count, -1)
        )
        # Each value is the step times its four bits less 7.5, when every sub-block's scale and minimum are 1.
        step = gain / math.sqrt(shape[-1]) / np.arange(16).std()
        blocks[:, :4] = np.array([step, 7.5 * step], np.float16).view(np.uint8)
        blocks[:, 4:16] = [0x01] * 8 + [0x11] * 4
        return blocks

    return shape, Q4_K, make


def floats(*shape, mean=0.0, deviation=0.0):
    return shape, None, lambda generator: generator.normal(mean, deviation, shape).astype(np.float32)


def attention():
    return {
        "attn_q.weight": matrix(2 * HEADS * HEAD_SIZE, HIDDEN),
        "attn_k.weight": matrix(KV_HEADS * HEAD_SIZE, HIDDEN),
        "attn_v.weight": matrix(KV_HEADS * HEAD_SIZE, HIDDEN),
        "attn_q_norm.weight": floats(HEAD_SIZE, mean=1),
        "attn_k_norm.weight": floats(HEAD_SIZE, mean=1),
        "attn_output.weight": matrix(HIDDEN, HEADS * HEAD_SIZE, gain=BRANCH_GAIN),
    }


def gated_delta():
    channels = (2 * DELTA_KEY_HEADS + DELTA_HEADS) * DELTA_SIZE
    return {
        "attn_qkv.weight": matrix(channels, HIDDEN),
        "attn_gate.weight": matrix(DELTA_HEADS * DELTA_SIZE, HIDDEN),
        "ssm_alpha.weight": matrix(DELTA_HEADS, HIDDEN),
        "ssm_beta.weight": matrix(DELTA_HEADS, HIDDEN),
        "ssm_conv1d.weight": floats(channels, KERNEL, deviation=0.5),
        "ssm_dt.bias": floats(DELTA_HEADS),
        "ssm_a": floats(DELTA_HEADS, mean=-0.5),
        "ssm_norm.weight": floats(DELTA_SIZE, mean=1),
        "ssm_out.weight": matrix(HIDDEN, DELTA_HEADS * DELTA_SIZE, gain=BRANCH_GAIN),
    }


def mixture():
    return {
        "ffn_down_exps.weight": matrix(EXPERTS, HIDDEN, EXPERT_WIDTH, gain=BRANCH_GAIN),
        "ffn_gate_exps.weight": matrix(EXPERTS, EXPERT_WIDTH, HIDDEN),
        "ffn_up_exps.weight": matrix(EXPERTS, EXPERT_WIDTH, HIDDEN),
        "ffn_gate_inp.weight": floats(EXPERTS, HIDDEN, deviation=HIDDEN**-0.5),
        "ffn_down_shexp.weight": matrix(HIDDEN, EXPERT_WIDTH, gain=BRANCH_GAIN),
        "ffn_gate_shexp.weight": matrix(EXPERT_WIDTH, HIDDEN),
        "ffn_up_shexp.weight": matrix(EXPERT_WIDTH, HIDDEN),
        "ffn_gate_inp_shexp.weight": floats(HIDDEN, deviation=HIDDEN**-0.5),
    }


def tensors():
    norm = floats(HIDDEN, mean=1)
    named = {
        "output.weight": matrix(VOCABULARY, HIDDEN),
        "output_norm.weight": norm,
        "token_embd.weight": matrix(VOCABULARY, HIDDEN, gain=HIDDEN**0.5),
    }
    for layer in range(LAYERS):
        mixer = gated_delta() if (layer + 1) % ATTENTION_INTERVAL else attention()
        own = {"attn_norm.weight": norm, **mixer, "post_attention_norm.weight": norm, **mixture()}
        named |= {f"blk.{layer}.{name}": tensor for name, tensor in own.items()}
    return named


def add_configuration(writer):
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_K_S)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(LAYERS)
    writer.add_context_length(262_144)
    writer.add_embedding_length(HIDDEN)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_key_length(HEAD_SIZE)
    writer.add_value_length(HEAD_SIZE)
    writer.add_full_attention_interval(ATTENTION_INTERVAL)
    writer.add_rope_freq_base(1e7)
    writer.add_rope_dimension_count(HEAD_SIZE // 4)
    writer.add_rope_dimension_sections([11, 11, 10, 0])
    writer.add_ssm_conv_kernel(KERNEL)
    writer.add_ssm_state_size(DELTA_SIZE)
    writer.add_ssm_group_count(DELTA_KEY_HEADS)
    writer.add_ssm_time_step_rank(DELTA_HEADS)
    writer.add_ssm_inner_size(DELTA_HEADS * DELTA_SIZE)
    writer.add_expert_count(EXPERTS)
    writer.add_expert_used_count(USED_EXPERTS)
    writer.add_expert_feed_forward_length(EXPERT_WIDTH)
    writer.add_expert_shared_feed_forward_length(EXPERT_WIDTH)


def add_tokenizer(writer, vocabulary):
    """That of another GGUF file, padded to the model's size as the converter pads it."""
    fields = {
        key: field
        for key, field in gguf.GGUFReader(vocabulary).fields.items()
        if key.startswith("tokenizer.")
    }
    values = {key: field.contents() for key, field in fields.items()}
    unused = range(len(values["tokenizer.ggml.tokens"]), VOCABULARY)
    values["tokenizer.ggml.tokens"] += [f"[PAD{index}]" for index in unused]
    values["tokenizer.ggml.token_type"] += [gguf.TokenType.UNUSED] * len(unused)
    for key, field in fields.items():
        writer.add_key_value(key, values[key], *field.types)


def write(path, vocabulary):
    writer = gguf.GGUFWriter(path, "qwen35moe")
    add_configuration(writer)
    add_tokenizer(writer, vocabulary)
    named = tensors()
    for name, (shape, kind, _) in named.items():
        size = math.prod(shape) // BLOCK_VALUES * BLOCK_BYTES if kind else 4 * math.prod(shape)
        writer.add_tensor_info(name, shape, np.dtype(np.float32), size, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    generator = np.random.default_rng(0)
    for _, _, make in named.values():
        writer.write_tensor_data(make(generator))
    writer.close()
