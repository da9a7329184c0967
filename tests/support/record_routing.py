"""Records the experts that Granite's mixture chooses for a text, for the test of the experts' policy.

It reads granite_routing.txt and writes granite_routing.bin beside it. That has, for each token and within it
for each of the 24 layers, a little-endian mask of 32 bits with a bit for each expert that was chosen.
"""

import struct
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
TEXT = Path(__file__).resolve().parents[1] / "unit/weights/granite_routing.txt"


def record(text: str) -> list[int]:
    ids = AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt").input_ids
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    chosen: list[torch.Tensor] = []
    for layer in model.model.layers:
        # A router's first result is the numbers of each token's experts.
        layer.block_sparse_moe.router.register_forward_hook(lambda _, __, result: chosen.append(result[0]))
    with torch.no_grad():
        model.model(ids)
    masks: list[int] = (1 << torch.stack(chosen, dim=1)).sum(dim=-1).flatten().tolist()
    return masks


if __name__ == "__main__":
    recorded = record(TEXT.read_text())
    TEXT.with_suffix(".bin").write_bytes(struct.pack(f"<{len(recorded)}I", *recorded))
