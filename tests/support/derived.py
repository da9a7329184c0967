"""Reads a derived file by its description in docs/quantization.md."""

import numpy as np
import torch
from transformers.pytorch_utils import Conv1D

from tests.support import models

ERROR = {8: 0.01, 4: 0.1}  # The most that quantizing to so many bits may change a matrix by.


def matrix(data, bits, outputs, inputs):
    """Returns [output, input], and the bytes that it took."""
    tiles, blocks, block = -(-outputs // 16), -(-inputs // 32), 32 + 64 * bits
    stored = data[: tiles * blocks * block].reshape(tiles, blocks, block)
    scales = stored[..., :32].copy().view(np.float16)[:, :, None, :, None]
    if bits == 8:
        levels = stored[..., 32:].view(np.int8).reshape(tiles, blocks, 16, 16, 2)
    else:
        pairs = stored[..., 32:].reshape(tiles, blocks, 4, 16, 4)
        levels = np.concatenate([pairs & 15, pairs >> 4], axis=4).astype(int) - (scales.view(np.uint16) & 15)
    values = (levels * scales.astype(np.float32)).transpose(0, 3, 1, 2, 4).reshape(tiles * 16, -1)
    return torch.tensor(values[:outputs, :inputs], dtype=torch.float32), stored.size


def to_16_bits(_, inputs):
    scales = inputs[0].abs().amax(-1, keepdim=True).clamp_min(1e-30) / 32767
    return (inputs[0] / scales).round() * scales


def to_8_bits(_, inputs):
    (x,) = inputs
    blocks = torch.nn.functional.pad(x, (0, -x.shape[-1] % 32)).unflatten(-1, (-1, 32))
    scales = blocks.abs().amax(-1, keepdim=True).clamp_min(1e-30) / 127
    return ((blocks / scales).round() * scales).flatten(-2)[..., : x.shape[-1]]


class RoundedProducts(torch.overrides.TorchFunctionMode):
    """Rounds the input of each product that experts make, which have no modules to hook."""

    def __init__(self, rounding):
        super().__init__()
        self.rounding = rounding

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function.__name__ in ("linear", "matmul", "__matmul__"):
            arguments = (self.rounding(None, arguments[:1]), *arguments[1:])
        return function(*arguments, **options or {})

    def around(self, forward):
        def rounded(*arguments, **options):
            with self:
                return forward(*arguments, **options)

        return rounded


def replace_experts(experts, data, bits):
    """Gives a layer's experts the values at the start of `data`, and returns the rest."""
    turned = hasattr(experts, "gate_up_proj_bias")
    for stack in (experts.gate_up_proj.data, experts.down_proj.data):
        end = 0
        for given in stack.transpose(1, 2) if turned else stack:
            kept, size = matrix(data[end:], bits, *given.shape)
            assert (kept - given).norm() < ERROR[bits] * given.norm()
            given.copy_(kept)
            end += size
        data = data[-(-end // 64) * 64 :]
    return data


def reference(folder, state, bits, on_cpu=False):
    """The transformers model, with the weights that the daemon has converted. `on_cpu`, its layers round
    their activations as serving there does."""
    (file,) = (state / "derived").iterdir()
    data, model = np.fromfile(file, np.uint8)[64:], models.reference(folder)
    rounding = to_8_bits if bits == 4 else to_16_bits
    for name, module in model.named_modules():
        if name.endswith(".experts"):
            data = replace_experts(module, data, bits)
            if on_cpu:
                module.forward = RoundedProducts(rounding).around(module.forward)
        if not isinstance(module, torch.nn.Linear | Conv1D):
            continue
        turned = isinstance(module, Conv1D)
        given = module.weight.T if turned else module.weight
        if name == "lm_head" and model.config.model_type == "gpt2":
            size = 2 * given.numel()
            kept = torch.tensor(data[:size].view(np.float16)).float().view(given.shape)
        else:
            kept, size = matrix(data, 8 if name == "lm_head" else bits, *given.shape)
        assert (kept - given).norm() < ERROR[bits] * given.norm()
        module.weight = torch.nn.Parameter(kept.T.contiguous() if turned else kept)
        data = data[-(-size // 64) * 64 :]
        if on_cpu and name != "lm_head":
            module.register_forward_pre_hook(rounding)
    assert len(data) == 0
    return model
