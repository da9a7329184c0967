"""GGUF's quantized types, against the values that the gguf package gives them."""

import subprocess

import gguf
import numpy as np
import pytest

from tests.support.programs import BIN

TYPES = [
    "Q8_0",
    "Q4_0",
    "Q4_1",
    "Q5_0",
    "Q5_1",
    "Q2_K",
    "Q3_K",
    "Q4_K",
    "Q5_K",
    "Q6_K",
    "IQ4_NL",
    "IQ4_XS",
    "MXFP4",
]


@pytest.mark.parametrize("name", TYPES)
def test_any_bytes_decode_to_the_same_values_with_each_instruction_set(name):
    kind = gguf.GGMLQuantizationType[name]
    width, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(1).integers(0, 256, (4000, size), dtype=np.uint8)
    with np.errstate(all="ignore"):
        expected = gguf.quants.dequantize(blocks, kind)
    finite = np.isfinite(expected).all(axis=1)
    assert finite.mean() > 0.9

    done = subprocess.run(
        [BIN / "decode_blocks", name], input=blocks.tobytes(), capture_output=True, check=True
    )
    by_set = np.frombuffer(done.stdout, np.float32).reshape(-1, len(blocks), width)
    assert len(by_set) >= 1
    for values in by_set:
        np.testing.assert_array_equal(values[finite], expected[finite])
