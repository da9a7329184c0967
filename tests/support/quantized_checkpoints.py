"""Quantized safetensors checkpoints, and the weights that each form's makers unpack from them."""

import functools
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import types
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32, unpack_from_int32
from compressed_tensors.quantization import QuantizationArgs, QuantizationConfig, QuantizationScheme
from safetensors.torch import load_file, save_file
from transformers import FineGrainedFP8Config
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from tests.support import models

# Each is a multiple of 32, and the MLP is wider than a panel.
SIZES = {"hidden_size": 96, "intermediate_size": 288, "head_dim": 32, "num_hidden_layers": 2}
LINEARS = r"\.(\w+_proj|w\d|c_attn|c_fc|input_linear|output_linear|query|key|value|dense)(\.weight)?$"


@functools.cache
def makers_module(package, version, path):
    """One file of a package that is fetched but not installed, since peft would import it, and fail."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("BALLAST_CACHE") or caches / "ballast") / "wheels"
    wheel = folder / f"{package}-{version}.whl"
    if not wheel.exists():
        folder.mkdir(parents=True, exist_ok=True)
        flags = [
            "--no-deps",
            "--only-binary=:all:",
            "--platform=manylinux2014_x86_64",
            "--python-version=3.11",
        ]
        with tempfile.TemporaryDirectory(dir=folder) as into:
            command = [
                sys.executable,
                "-m",
                "pip",
                "download",
                "-q",
                *flags,
                "-d",
                into,
                f"{package}=={version}",
            ]
            subprocess.run(command, check=True)
            next(Path(into).iterdir()).rename(wheel)
    module = types.ModuleType(package)
    logging.getLogger(package).setLevel(logging.ERROR)
    with zipfile.ZipFile(wheel) as archive:
        exec(archive.read(path), module.__dict__)
    return module


def random_words(*shape):
    return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32)


def random_scales(weight, bits, *shape):
    """They give random codes and zero points about the weight's own size."""
    return (torch.rand(shape) + 0.5) * weight.std() * 2.4 / 2**bits


def named(name, parts):
    """A module's tensors, by the name of its weight."""
    return {f"{name.removesuffix('.weight')}.{part}": value for part, value in parts.items()}


@dataclass
class Gptq:
    """Random codes, as AutoGPTQ's own layer multiplies by them."""

    bits: int = 4
    group_size: int = 32
    desc_act: bool = False
    sym: bool = False
    checkpoint_format: str = "gptq"

    def config(self):
        return {"quant_method": "gptq"} | vars(self)

    def random(self, inputs, outputs, weight):
        size, in_word = self.group_size if self.group_size > 0 else inputs, 32 // self.bits
        groups, order = -(-inputs // size), torch.randperm(inputs) if self.desc_act else torch.arange(inputs)
        zeros = random_words(groups, outputs // in_word)
        if self.sym:
            zeros.view(torch.uint8).fill_(0x88 if self.bits == 4 else 0x80)
        return {
            "qweight": random_words(inputs // in_word, outputs),
            "qzeros": zeros,
            "scales": random_scales(weight, self.bits, groups, outputs).half(),
            "g_idx": (order // size).int(),
        }

    def pack(self, name, weight):
        outputs, inputs = weight.shape
        parts = self.random(inputs, outputs, weight)
        theirs = makers_module("auto-gptq", "0.7.1", "auto_gptq/nn_modules/qlinear/qlinear_cuda.py")
        layer = theirs.QuantLinear(self.bits, self.group_size, inputs, outputs, bias=False)
        for part, value in parts.items():
            setattr(layer, part, value.float() if part == "scales" else value)
        # That layer adds 1 to each zero point. Taking it back here gives those of the second format, which
        # may be 0. GPTQModel makes the first from them by subtracting from whole words, so a 0 borrows.
        unpacked = layer(torch.eye(inputs)) + layer.scales[layer.g_idx.long()]
        if self.checkpoint_format == "gptq":
            parts["qzeros"] = parts["qzeros"] - (0x11111111 if self.bits == 4 else 0x01010101)
        return named(name, parts), unpacked.T


class AutoGptq(Gptq):
    """Rounded, packed and unpacked by AutoGPTQ alone, which adds a bias to every layer."""

    def pack(self, name, weight):
        outputs, inputs = weight.shape
        theirs = makers_module("auto-gptq", "0.7.1", "auto_gptq/nn_modules/qlinear/qlinear_cuda.py")
        layer = theirs.QuantLinear(self.bits, self.group_size, inputs, outputs, bias=True)
        linear = torch.nn.Linear(inputs, outputs, bias=False)
        linear.weight.data = weight
        scales = weight.unflatten(1, (-1, self.group_size)).abs().amax(2) / 6
        layer.pack(linear, scales, torch.randint(7, 10, scales.shape).float())
        return named(name, layer.state_dict()), layer(torch.eye(inputs)).T


@dataclass
class Awq:
    """Random codes, as AutoAWQ unpacks them."""

    group_size: int = 32

    def config(self):
        return {"quant_method": "awq", "bits": 4, "version": "GEMM", "zero_point": True} | vars(self)

    def pack(self, name, weight):
        outputs, inputs = weight.shape
        size = self.group_size if self.group_size > 0 else inputs
        codes, zeros = random_words(inputs, outputs // 8), random_words(inputs // size, outputs // 8)
        scales = random_scales(weight, 4, inputs // size, outputs).half()
        theirs = makers_module("autoawq", "0.2.7.post3", "awq/utils/packing_utils.py")
        unpacked = theirs.dequantize_gemm(codes, zeros, scales.float(), 4, size)
        return named(name, {"qweight": codes, "qzeros": zeros, "scales": scales}), unpacked.T


@dataclass
class Compressed:
    """Rounded, packed and unpacked by compressed-tensors."""

    format: str
    weights: dict = field(default_factory=dict)
    scale_dtype: torch.dtype = torch.bfloat16
    reorders: bool = False  # The package no longer does that itself, but its earlier checkpoints remain.

    def scheme(self):
        return QuantizationScheme(targets=["Linear"], weights=QuantizationArgs(**self.weights))

    def config(self):
        groups = {"group_0": self.scheme()}
        config = QuantizationConfig(
            config_groups=groups, format=self.format, quantization_status="compressed", ignore=["lm_head"]
        ).model_dump(mode="json")
        if self.reorders:
            config["config_groups"]["group_0"]["weights"]["actorder"] = "group"
        return config

    def scales_for(self, weight, arguments):
        outputs, inputs = weight.shape
        down, across = arguments.block_structure or (1, arguments.group_size or inputs)
        shape = (1,) if arguments.strategy == "tensor" else (-(-outputs // down), -(-inputs // across))
        most = 448 if arguments.type == "float" else 2 ** (arguments.num_bits - 1)
        return ((torch.rand(shape) + 0.5) * 3 * weight.std() / most).to(self.scale_dtype)

    def pack(self, name, weight):
        if weight.dim() == 3:
            stored, unpacked = zip(*(self.pack(name, matrix) for matrix in weight), strict=True)
            return {key: torch.stack([each[key] for each in stored]) for key in stored[0]}, torch.stack(
                unpacked
            )
        scheme, theirs = self.scheme(), BaseCompressor.get_value_from_registry(self.format)
        scales = self.scales_for(weight, scheme.weights)
        parts = {"weight": weight, "weight_scale": scales.float()}
        if not scheme.weights.symmetric:
            parts["weight_zero_point"] = torch.randint(-4, 4, scales.shape, dtype=torch.int8)
        parts = theirs.compress(parts, scheme)
        unpacked = theirs.decompress(parts, scheme)["weight"]
        if self.reorders:
            order, bits = torch.randperm(weight.shape[1]), scheme.weights.num_bits
            codes = unpack_from_int32(parts["weight_packed"], bits, weight.shape)
            parts["weight_packed"] = pack_to_int32(codes[:, order], bits)
            parts["weight_g_idx"], unpacked = (order // scheme.weights.group_size).int(), unpacked[:, order]
        parts["weight_scale"] = scales
        return {name + key.removeprefix("weight"): value for key, value in parts.items()}, unpacked


@dataclass
class Fp8:
    """Rounded and unpacked by transformers."""

    weight_block_size: tuple | None = (32, 48)

    def config(self):
        return {"quant_method": "fp8", "activation_scheme": "dynamic", "fmt": "e4m3"} | vars(self)

    def pack(self, name, weight):
        quantizer = types.SimpleNamespace(quantization_config=FineGrainedFP8Config(**vars(self)))
        parts = Fp8Quantize(quantizer).convert({name: weight})
        return parts, Fp8Dequantize(quantizer)._dequantize_one(*parts.values(), torch.float32)


class Mxfp4:
    """Random codes, as transformers unpacks them. It is for gpt-oss's stacks, whose inputs come first."""

    def config(self):
        return {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn", "lm_head"]}

    def pack(self, name, weight):
        experts, inputs, outputs = weight.shape
        blocks = torch.randint(0, 256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = (torch.randint(124, 127, blocks.shape[:3]) + weight.std().log2().round()).to(torch.uint8)
        unpacked = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
        return {f"{name}_blocks": blocks, f"{name}_scales": scales}, unpacked


def save(root, model, forms, config=None, transposed=False, **options):
    """Returns a quantized checkpoint of the model, and a plain one that has its unpacked weights.

    `forms` is one form for all the linear layers, or a form for each pattern of names, of which the first
    that matches counts. `transposed` is for GPT-2. The options are those of models.save().
    """
    torch.manual_seed(0)
    forms = forms if isinstance(forms, dict) else {LINEARS: forms}
    plain = models.save(root / "plain", model, **options)
    weights, stored = load_file(plain / "model.safetensors"), {}
    for name, weight in weights.items():
        form = next((form for pattern, form in forms.items() if re.search(pattern, name)), None)
        if form is None:
            stored[name] = weight
            continue
        parts, unpacked = form.pack(name, weight.T if transposed else weight)
        stored |= {key: value.contiguous() for key, value in parts.items()}
        weights[name] = (unpacked.T if transposed else unpacked).contiguous()
    assert stored.keys() != weights.keys()
    quantized = shutil.copytree(plain, root / "quantized", ignore=shutil.ignore_patterns("*.safetensors"))
    save_file(stored, quantized / "model.safetensors")
    models.edit_json(quantized / "config.json", quantization_config=config or [*forms.values()][-1].config())
    save_file(weights, plain / "unpacked")
    (plain / "unpacked").replace(plain / "model.safetensors")
    return quantized, plain


def edit_tensors(folder, change):
    """change(tensors) alters a dictionary of them."""
    tensors = {name: value.clone() for name, value in load_file(folder / "model.safetensors").items()}
    change(tensors)
    save_file(tensors, folder / "model.safetensors")
