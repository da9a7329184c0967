"""A GGUF file with Llama-3-8B's layers, whose weights are zeros that take no room."""

import math
import struct

# Each type's number, and the values and bytes in its block.
TYPES = {
    "F32": (0, 1, 4), "Q4_0": (2, 32, 18), "Q8_0": (8, 32, 34), "Q4_K": (12, 256, 144),
    "Q5_K": (13, 256, 176), "Q6_K": (14, 256, 210), "MXFP4": (39, 32, 17),
}  # fmt: skip
ALIGNMENT = 32


def packed(text):
    return struct.pack("<Q", len(text)) + text.encode()


def entry(key, value):
    if isinstance(value, str):
        return packed(key) + struct.pack("<I", 8) + packed(value)
    return packed(key) + (
        struct.pack("<If", 6, value) if isinstance(value, float) else struct.pack("<II", 4, value)
    )


def write(path, layers, usual, wider):
    """As in Q4_K_M, the values, the MLP's last matrix and the head are of the `wider` type."""
    sizes = {
        "block_count": layers, "context_length": 8192, "embedding_length": 4096, "vocab_size": 128_256,
        "feed_forward_length": 14_336, "attention.head_count": 32, "attention.head_count_kv": 8,
        "attention.layer_norm_rms_epsilon": 1e-5,
    }  # fmt: skip
    entries = {"general.architecture": "llama", "tokenizer.ggml.model": "none"}
    entries |= {f"llama.{key}": size for key, size in sizes.items()}
    layer = {
        "attn_norm": ("F32", 4096), "attn_q": (usual, 4096, 4096), "attn_k": (usual, 4096, 1024),
        "attn_v": (wider, 4096, 1024), "attn_output": (usual, 4096, 4096), "ffn_norm": ("F32", 4096),
        "ffn_gate": (usual, 4096, 14_336), "ffn_up": (usual, 4096, 14_336), "ffn_down": (wider, 14_336, 4096),
    }  # fmt: skip
    tensors = {
        "token_embd": (usual, 4096, 128_256),
        "output_norm": ("F32", 4096),
        "output": (wider, 4096, 128_256),
    }
    tensors |= {f"blk.{index}.{name}": form for index in range(layers) for name, form in layer.items()}

    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(entries))
    header += b"".join(entry(key, value) for key, value in entries.items())
    offset = 0
    for name, (kind, *shape) in tensors.items():
        number, values, size = TYPES[kind]
        header += packed(f"{name}.weight") + struct.pack(
            f"<I{len(shape)}QIQ", len(shape), *shape, number, offset
        )
        offset += math.prod(shape) // values * size
    with path.open("wb") as file:
        file.write(header)
        file.truncate(math.ceil(len(header) / ALIGNMENT) * ALIGNMENT + offset)
    return path
