"""A GGUF file is read in place, within the budget, and a bad one is refused with the cause."""

import os
import shutil
import struct

import gguf
import numpy as np
import pytest

from tests.support import gguf_files, models
from tests.support.daemon import MIB, Daemon, ids_of, refused
from tests.support.gguf_files import convert, with_keys

PROMPT = models.random_ids(20)
HUGE = 1 << 62
FIRST, SECOND, THIRD = (f"m-0000{number}-of-00003.gguf" for number in (1, 2, 3))


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    """A folder with a model as transformers saves it, in one GGUF file, and in three."""
    root = tmp_path_factory.mktemp("good")
    source = models.save(root / "source", models.llama(), tokenizer="byte_level")
    convert(source, root / "m.gguf", pre="gpt-2")
    convert(source, root / "split/m.gguf", "--split-max-tensors", 10, pre="gpt-2")
    return root


@pytest.fixture(scope="module")
def daemon(good, tmp_path_factory):
    with Daemon(state=tmp_path_factory.mktemp("state"), memory="96MiB") as running:
        running.load("good", good / "m.gguf")
        running.expected = running.logits("good", PROMPT)
        yield running


def assert_refused(daemon, path, *fragments):
    with refused("FAILED_PRECONDITION", *fragments):
        daemon.load("bad", path)
    assert np.array_equal(daemon.logits("good", PROMPT), daemon.expected)


def put(form, value, after=b"", skip=0):
    """Writes a number `skip` bytes past the first place that has the text `after`."""
    return lambda data: struct.pack_into(form, data, data.index(after) + len(after) + skip, value)


def replace(old, new):
    def apply(data):
        data[data.index(old) : data.index(old) + len(old)] = new

    return apply


def cut(size):
    return lambda data: data.__delitem__(slice(size, None))


# After a matrix's name come the count of its dimensions, the two sizes, its type and its offset.
MATRIX, SIZES, TYPE, OFFSET = b"blk.1.ffn_up.weight", 4, 20, 24
TOKENS = b"tokenizer.ggml.tokens"
DAMAGE = {
    "empty": (cut(0), "is truncated"),
    "cut-in-its-keys": (cut(3000), "is truncated"),
    "cut-in-its-weights": (cut(-100), "is truncated", "ends at byte", "download or copy it again"),
    "longer": (lambda data: data.extend(bytes(4096)), "the tensors that it lists end at byte"),
    "another-format": (replace(b"GGUF", b"tjgg"), "is not a GGUF file"),
    "version-1": (put("<I", 1, skip=4), "version 1", "supported are 2 and 3"),
    "version-4": (put("<I", 4, skip=4), "version 4"),
    "big-endian": (put(">I", 3, skip=4), "big-endian"),
    "huge-count-of-tensors": (put("<Q", HUGE, skip=8), "the count of tensors", str(HUGE)),
    "a-tensor-more": (put("<Q", 31, skip=8), "damaged"),
    "a-tensor-fewer": (put("<Q", 29, skip=8), "damaged"),
    "huge-count-of-keys": (put("<Q", HUGE, skip=16), "the count of keys"),
    "large-count-of-keys": (put("<Q", 9000, skip=16), "damaged"),
    "huge-key": (put("<Q", HUGE, skip=24), "the length of a key"),
    "huge-string": (put("<Q", HUGE, b"general.architecture", 4), "the length of a string"),
    "huge-list": (put("<Q", HUGE, TOKENS, 8), "the length of list 'tokenizer.ggml.tokens'"),
    "huge-token": (put("<Q", (1 << 64) - 1, TOKENS, 16), "the length of a string"),
    "nested-list": (put("<I", 9, TOKENS, 4), "list of lists"),
    "unknown-type-of-value": (put("<I", 13, TOKENS), "has type 13"),
    "key-twice": (replace(b"general.file_type", b"llama.block_count"), "key 'llama.block_count' twice"),
    "tensor-twice": (replace(MATRIX, b"blk.0.ffn_up.weight"), "tensor 'blk.0.ffn_up.weight' twice"),
    "many-dimensions": (put("<I", 1 << 31, MATRIX), "2147483648 dimensions"),
    "huge-shape": (put("<Q", HUGE, MATRIX, SIZES), "'blk.1.ffn_up.weight' ends at byte"),
    "larger-shape": (put("<Q", 79, MATRIX, SIZES), "overlaps tensor 'blk.1.ffn_up.weight'"),
    "huge-offset": (put("<Q", HUGE, MATRIX, OFFSET), "but what is before it ends at byte"),
    "another-tensors-offset": (put("<Q", 0, MATRIX, OFFSET), "overlaps"),
    "rows-of-broken-blocks": (put("<I", 12, MATRIX, TYPE), "not whole blocks of Q4_K"),
    "unknown-encoding": (put("<I", 16, MATRIX, TYPE), "'blk.1.ffn_up.weight'", "IQ2_XXS", "Q4_K_M"),
    "nameless-encoding": (put("<I", 999, MATRIX, TYPE), "type 999", "Q4_K_M"),
    "missing-tensor": (replace(MATRIX, b"blk.1.ffn_xx.weight"), "'blk.1.ffn_up.weight', which is missing"),
}  # fmt: skip


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_refused_with_the_cause(daemon, good, tmp_path, damage):
    apply, *fragments = DAMAGE[damage]
    data = bytearray((good / "m.gguf").read_bytes())
    apply(data)
    (tmp_path / "m.gguf").write_bytes(data)
    assert_refused(daemon, tmp_path / "m.gguf", str(tmp_path / "m.gguf"), *fragments)


def test_a_count_that_a_huge_file_could_hold_takes_no_memory(daemon, good, tmp_path):
    data = bytearray((good / "m.gguf").read_bytes())
    put("<Q", 1 << 31, TOKENS, 8)(data)
    (tmp_path / "m.gguf").write_bytes(data)
    os.truncate(tmp_path / "m.gguf", 1 << 35)
    assert_refused(daemon, tmp_path / "m.gguf", "the length of list", "at most")


def add_tensor(name):
    return lambda writer: writer.add_tensor(name, np.ones(78, np.float32))


UNSUPPORTED = {
    "architecture": ({"general.architecture": "falcon"}, '"falcon"', "supported are: llama, "),
    "projector": ({"general.architecture": "clip"}, "is a projector"),
    "adapter": ({"general.type": "adapter"}, "LoRA adapter", "PEFT"),
    "unknown-key": (
        {"llama.attention.clamp_kqv": 8.0},
        "'llama.attention.clamp_kqv' is 8.0",
        "not supported",
    ),
    "bidirectional": ({"llama.attention.causal": False}, "'llama.attention.causal' is false"),
    "rotated-weights": ({"prism.hadamard.version": 1}, "'prism.hadamard.version'"),
    "scaling": ({"llama.rope.scaling.type": "ntk"}, '"ntk"', "yarn"),
    "part-of-a-head-turns": ({"llama.rope.dimension_count": 12}, "partial_rotary_factor"),
    "layers-differ": ({"llama.feed_forward_length": [301, 301, 9]}, "the same in every layer"),
    "reranker": ({"llama.pooling_type": 4}, "reranker"),
    "missing-key": ({"llama.embedding_length": None}, "'llama.embedding_length' is missing"),
    "not-a-number": ({"llama.rope.freq_base": float("nan")}, "'llama.rope.freq_base' is \"nan\""),
    "more-layers": ({"llama.block_count": 4}, "'blk.3.attn_norm.weight', which is missing"),
    "fewer-layers": ({"llama.block_count": 2}, "'blk.2.attn_k.weight' has no place"),
    "other-sizes": ({"llama.feed_forward_length": 300}, "has shape [301, 78]", "calls for [300, 78]"),
    "odd-alignment": ({"general.alignment": 48}, "'general.alignment' is 48", "power of two"),
    "wrong-alignment": ({"general.alignment": 4096}, "damaged"),
    "unknown-tensor": (add_tensor("blk.0.attn_q_norm.weight"), "'blk.0.attn_q_norm.weight' has no place"),
}


@pytest.mark.parametrize("case", UNSUPPORTED)
def test_what_is_not_followed_is_refused(daemon, tmp_path, good, case):
    change, *fragments = UNSUPPORTED[case]
    edit = change if callable(change) else with_keys(change)
    assert_refused(daemon, convert(good / "source", tmp_path / "m.gguf", pre="gpt-2", edit=edit), *fragments)


def test_a_vocabulary_is_no_model(daemon):
    assert_refused(daemon, gguf_files.llama_cpp() / "models/ggml-vocab-llama-spm.gguf", "has no tensors")


def test_a_pointer_of_git_lfs_is_named(daemon, tmp_path):
    (tmp_path / "m.gguf").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
    assert_refused(daemon, tmp_path / "m.gguf", "Git LFS")


def test_version_2_and_another_alignment_give_the_same_answer(daemon, good, tmp_path):
    path = convert(
        good / "source", tmp_path / "m.gguf", pre="gpt-2", edit=lambda w: w.add_custom_alignment(256)
    )
    data = bytearray(path.read_bytes())
    put("<I", 2, skip=4)(data)
    (tmp_path / "no-extension").write_bytes(data)
    daemon.load("older", tmp_path / "no-extension")
    assert np.array_equal(daemon.logits("older", PROMPT), daemon.logits("good", PROMPT))


def test_shards_must_all_be_there_and_belong_together(daemon, good, tmp_path):
    folder = shutil.copytree(good / "split", tmp_path / "m")
    (folder / SECOND).unlink()
    assert_refused(daemon, folder, f"{SECOND} is missing", "shard 2 of the model's 3")
    shutil.copy(folder / THIRD, folder / SECOND)
    assert_refused(daemon, folder, "says that it is shard 3 of 3, but shard 2 of 3 is expected")
    convert(good / "source", tmp_path / "other/m.gguf", "--split-max-tensors", 12, pre="gpt-2")
    shutil.copy(tmp_path / "other" / SECOND, folder / SECOND)
    assert_refused(daemon, folder, "is also in another shard")
    assert_refused(daemon, shutil.copy(folder / FIRST, tmp_path / "alone.gguf"), "is only shard 1 of 3")

    shutil.copy(good / "split" / SECOND, folder / SECOND)
    daemon.load("mended", folder)
    assert np.array_equal(daemon.logits("mended", PROMPT), daemon.expected)


def test_files_in_one_folder_share_its_options_and_no_cached_state(start, good, tmp_path):
    root, prompt = tmp_path / "models", models.random_ids(100)
    other = models.save(tmp_path / "other", models.llama(seed=1))
    convert(other, root / "b.gguf")
    shutil.copy(good / "m.gguf", root / "a.gguf")
    (root / "ballast.yaml").write_text("max_context: 120\n")
    daemon = start("--models", root)
    first, second = (
        models.logits_of(models.reference(path), prompt)[-1] for path in (good / "source", other)
    )
    models.assert_close(daemon.logits("a", prompt), first)
    models.assert_close(daemon.logits("b", prompt), second)
    with refused("INVALID_ARGUMENT", "120"):
        daemon.logits("a", models.random_ids(121))

    (root / "b.gguf").rename(root / "a.gguf")
    models.assert_close(daemon.logits("a", prompt), second)


def write_large(path, least_bytes):
    """A Llama of random blocks, with as many layers as take that much."""
    generator = np.random.default_rng(0)
    hidden, inner, vocabulary = 1024, 4096, 8000
    writer = gguf.GGUFWriter(path, "llama")
    rows = {}

    def add(name, encoding, lines, width):
        if (encoding, width) not in rows:
            rows[encoding, width] = gguf_files.random_blocks(encoding, (509, width), width**-0.5, generator)
        chosen = rows[encoding, width][generator.integers(0, 509, lines)]
        writer.add_tensor(f"{name}.weight", chosen, raw_dtype=gguf.GGMLQuantizationType[encoding])
        return chosen.nbytes

    def add_norm(name):
        writer.add_tensor(f"{name}.weight", np.ones(hidden, np.float32))

    size, layers = add("token_embd", "Q6_K", vocabulary, hidden), 0
    while size < least_bytes:
        add_norm(f"blk.{layers}.attn_norm")
        add_norm(f"blk.{layers}.ffn_norm")
        for name, encoding, lines, width in [
            ("attn_q", "Q4_K", hidden, hidden),
            ("attn_k", "Q4_K", 128, hidden),
            ("attn_v", "Q5_1", 128, hidden),
            ("attn_output", "Q5_K", hidden, hidden),
            ("ffn_gate", "Q8_0", inner, hidden),
            ("ffn_up", "F16", inner, hidden),
            ("ffn_down", "Q6_K", hidden, inner),
        ]:
            size += add(f"blk.{layers}.{name}", encoding, lines, width)
        layers += 1
    add_norm("output_norm")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_K_M)
    writer.add_block_count(layers)
    writer.add_context_length(256)
    writer.add_embedding_length(hidden)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(16)
    writer.add_head_count_kv(2)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.process_size
def test_a_file_four_times_the_budget_gives_the_same_bits_and_nothing_is_written(start, tmp_path):
    budget, path = 96 * MIB, tmp_path / "models/large.gguf"
    path.parent.mkdir()
    write_large(path, 4 * budget)

    def answers(daemon):
        generated = daemon.generate(
            "large", PROMPT[:3], max_tokens=3, temperature=1.0, seed=5, ignore_eos=True
        )
        return daemon.logits("large", PROMPT), ids_of(generated)

    def written():
        return {file: file.stat().st_size for file in (tmp_path / "state").rglob("*") if file.is_file()}

    logits, tokens = answers(start("--models", path.parent, memory="1GiB"))
    assert logits.std() > 0.1
    daemon = start("--models", path.parent, memory=budget, state=tmp_path / "state")
    before = written()
    paged_logits, paged_tokens = answers(daemon)
    assert np.array_equal(paged_logits, logits)
    assert paged_tokens == tokens
    assert daemon.metric("ballast_evicted_bytes_total") > 4 * budget
    assert written() == before
    assert daemon.api.ShowModel(model="large").details.dtype == "Q4_K_M"
    path.unlink()
