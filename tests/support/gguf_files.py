"""GGUF files that llama.cpp's own converter writes, from the small models of the other tests."""

import contextlib
import functools
import importlib
import io
import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import gguf
import numpy as np
import tokenizers
import torch
import transformers

from tests.support import models
from tests.support.programs import ROOT

# Where a block of each type has its f16 scale, and the f16 scale of its offsets if it has one.
SCALES = {
    "Q8_0": [0], "Q4_0": [0], "Q4_1": [0, 2], "Q5_0": [0], "Q5_1": [0, 2], "Q2_K": [80, 82], "Q3_K": [108],
    "Q4_K": [0, 2], "Q5_K": [0, 2], "Q6_K": [208], "IQ4_NL": [0], "IQ4_XS": [0],
}  # fmt: skip
ENCODINGS = ["F32", "F16", "BF16", *SCALES, "MXFP4"]
# The matrices that llama-quantize leaves in f32.
NEVER_QUANTIZED = ("_norm.", "ffn_gate_inp", "position_embd", "token_types", "ssm_conv1d", "shortconv.conv")

_their_modules = {}


@functools.cache
def llama_cpp():
    """llama.cpp's source tree, which is fetched the first time."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("BALLAST_CACHE") or caches / "ballast") / "llama-cpp"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [ROOT / "scripts/llama-cpp.sh", folder, "--source-only"]
    subprocess.run(command, check=True, env=os.environ | {"PATH": path})
    return folder / "llama.cpp"


def _take_gguf_modules():
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "gguf"}


@contextlib.contextmanager
def _converter():
    """The converter needs the gguf package of its own tree, which is newer than the one that tests import."""
    tree, ours = llama_cpp(), _take_gguf_modules()
    sys.modules.update(_their_modules)
    logging.disable(logging.WARNING)
    try:
        with mock.patch.object(sys, "path", [str(tree / "gguf-py"), *sys.path, str(tree)]):
            yield importlib.import_module("convert_hf_to_gguf")
    finally:
        logging.disable(logging.NOTSET)
        _their_modules.update(_take_gguf_modules())
        sys.modules.update(ours)


@contextlib.contextmanager
def _without_vocabulary(family, folder, config):
    """Yields a view of the folder with a stand-in tokenizer.json, which some families' converters read."""
    size = config.get("text_config", config)["vocab_size"]
    with (
        tempfile.TemporaryDirectory() as root,
        mock.patch.object(family, "set_vocab", family._set_vocab_none),
    ):
        view = Path(root, folder.name)
        shutil.copytree(folder.absolute(), view, copy_function=os.symlink)
        pieces = tokenizers.models.WordPiece({str(index): index for index in range(size)}, unk_token="0")
        tokenizers.Tokenizer(pieces).save(str(view / "tokenizer.json"))
        yield view


def _vocabulary_patches(family, tokenizer, pre):
    patches = [
        mock.patch.object(family, "get_vocab_base_pre", return_value=pre),
        # A family's own class would put its published pipeline in place of the file's.
        mock.patch.object(
            transformers.AutoTokenizer,
            "from_pretrained",
            transformers.PreTrainedTokenizerFast.from_pretrained,
        ),
    ]
    if (json.loads(tokenizer.read_text())["decoder"] or {}).get("type") == "ByteLevel":
        patches.append(mock.patch.object(family, "set_vocab", family._set_vocab_gpt2))
    return patches


def convert(folder, out, *flags, outtype="f32", pre=None, recode=None, edit=None):
    """Runs convert_hf_to_gguf.py, with `flags`, in this process. Returns the file, or the first shard.

    A folder with no tokenizer.json gets the tokenizer "none". The converter knows only published tokenizers,
    so any other needs `pre`, the name of its pre-tokenizer, such as "gpt-2".
    `recode(name, values)` may return a tensor's (bytes by row, type's name), to store in place of its values.
    `edit(writer)` may change the GGUFWriter just before it writes: see `with_keys`.
    """
    folder, out = Path(folder), Path(out)
    out.parent.mkdir(parents=True, exist_ok=True)
    with _converter() as converter, contextlib.ExitStack() as stack:
        config = json.loads((folder / "config.json").read_text())
        family = converter.get_model_class(config["architectures"][0])
        family = getattr(family, "Ministral3Model", family)  # Mistral 3's class hands its work to this one.
        patches = []
        if not (folder / "tokenizer.json").exists():
            folder = stack.enter_context(_without_vocabulary(family, folder, config))
        elif pre:
            patches = _vocabulary_patches(family, folder / "tokenizer.json", pre)
        writer_class = converter.gguf.GGUFWriter
        add_tensor, write_header = writer_class.add_tensor, writer_class.write_header_to_file
        written = []

        def add_recoded(writer, name, values, **options):
            if recode and (recoded := recode(name, values)):
                values, options = recoded[0], {"raw_dtype": converter.gguf.GGMLQuantizationType[recoded[1]]}
            add_tensor(writer, name, values, **options)

        def write_edited(writer, path):
            if edit:
                edit(writer)
            written.extend(writer.format_shard_names(path))
            write_header(writer, path)

        arguments = ["convert", folder, "--outfile", out, "--outtype", outtype, "--no-lazy", *flags]
        for patch in [
            mock.patch.object(sys, "argv", list(map(str, arguments))),
            mock.patch.object(logging, "basicConfig"),
            mock.patch.object(writer_class, "add_tensor", add_recoded),
            mock.patch.object(writer_class, "write_header_to_file", write_edited),
            # Guessing imports every family's module.
            mock.patch.object(converter.ModelBase, "load_hparams_guess", return_value=None),
            # The converter keeps these in the class, where they would outlast this call.
            mock.patch.multiple(family, create=True, no_mtp=False, module_paths=[], dense_features_dims={}),
            contextlib.redirect_stderr(io.StringIO()),
            *patches,
        ]:
            stack.enter_context(patch)
        converter.main()
    return written[0]


def with_keys(changes):
    """An `edit` that sets metadata, and drops each key whose value is None. {arch} is the architecture."""

    def edit(writer):
        kinds = sys.modules[type(writer).__module__].GGUFValueType
        for pattern, value in changes.items():
            key = pattern.format(arch=writer.arch)
            writer.kv_data[0].pop(key, None)
            if value is not None:
                unsigned = type(value) is int and value >= 0
                writer.add_key_value(key, value, kinds.UINT32 if unsigned else kinds.get_type(value))

    return edit


def random_blocks(encoding, shape, deviation, generator):
    """The bytes of each row, with every bit random but the scales', which give about that deviation."""
    kind = gguf.GGMLQuantizationType[encoding]
    width, size = gguf.GGML_QUANT_SIZES[kind]
    if width == 1:
        return gguf.quantize(generator.normal(0, deviation, shape).astype(np.float32), kind)
    blocks = generator.integers(0, 256, (np.prod(shape) // width, size), np.uint8)
    wanted = deviation * generator.uniform(0.6, 1.4, len(blocks))

    def decoded_with(*scales):
        for at, scale in zip(SCALES[encoding], scales, strict=False):
            blocks[:, at : at + 2] = np.full(len(blocks), scale, np.float16)[:, None].view(np.uint8)
        return gguf.dequantize(blocks, kind)

    if encoding == "MXFP4":
        blocks[:, 0] = 127 + np.round(np.log2(wanted / 3))  # Its 16 values have a deviation of about 3.
    else:
        offset = 0
        if len(SCALES[encoding]) == 2:  # This centres each block on zero.
            offset = -decoded_with(1, 0).mean(axis=1) / decoded_with(0, 1).mean(axis=1)
        scale = wanted / decoded_with(1, offset).std(axis=1)
        decoded_with(scale, scale * offset)
    return blocks.reshape(*shape[:-1], -1)


def quantized(folder, model, out, encoding, *flags, tokenizer=None, seed=0, **options):
    """Writes a GGUF of `model` whose matrices are random blocks, and saves in `folder` the same model with
    exactly their decoded values. Returns what `convert` does, and passes it `flags` and `options`.

    `encoding` is one of ENCODINGS, or a function from a GGUF tensor's name to one. A matrix whose rows are no
    whole number of blocks stays in f32.
    """
    choose = encoding if callable(encoding) else lambda name: encoding
    generator = np.random.default_rng(seed)
    weights = [weight for weight in model.float().parameters() if weight.dim() > 1]
    values = torch.nn.utils.parameters_to_vector(weights).detach().numpy()
    first = np.float32(1).view(np.int32)
    stored = {}

    def save_with(numbers):
        torch.nn.utils.vector_to_parameters(torch.from_numpy(numbers), weights)
        for weight in weights:
            weight.data = weight.data.clone()  # safetensors refuses views of one storage.
        return models.save(folder, model, tokenizer=tokenizer)

    def draw(name, marks):
        kind = gguf.GGMLQuantizationType[choose(name)]
        is_matrix = marks.ndim > 1 and name.endswith(".weight") and not any(map(name.count, NEVER_QUANTIZED))
        if is_matrix and marks.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0] == 0:
            places = marks.view(np.int32) - first
            blocks = random_blocks(kind.name, marks.shape, values[places].std(), generator)
            values[places] = gguf.dequantize(blocks, kind)
            stored[name] = blocks, kind

    def swap(name, converted):
        if name not in stored:
            return None
        blocks, kind = stored[name]
        assert np.array_equal(converted, gguf.dequantize(blocks, kind)), f"the converter changes {name}"
        return blocks, kind.name

    # With each weight marked by its own place, one conversion shows where the converter moves it.
    marks = (first + np.arange(len(values), dtype=np.int32)).view(np.float32)
    convert(save_with(marks), out, *flags, recode=draw, **options)
    assert stored, "no matrix has rows of whole blocks"
    return convert(save_with(values), out, *flags, recode=swap, **options)
