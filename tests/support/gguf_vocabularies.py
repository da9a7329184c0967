"""Tiny GGUF models with given vocabularies: llama.cpp's own, or SentencePiece's."""

import functools
import io
import json
import struct

import gguf
import sentencepiece
import transformers

from tests.support import gguf_files, models, tokenizer_kinds

SEPARATOR = "\n__ggml_vocab_test__\n"
SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}


def generator(family="llama", **changes):
    sizes = SIZES | {"head_dim": 8, "tie_word_embeddings": True, "max_position_embeddings": 4096}
    return models.llama(family, **sizes | {"pad_token_id": None} | changes)


def encoder(family, **changes):
    config = transformers.AutoConfig.for_model(family, **SIZES | changes)
    return models.randomized(transformers.AutoModel.from_config(config))


def _entries(data):
    """Each key of a GGUF file's metadata, with the bytes of its whole entry."""

    def past(kind, at, count=1):
        if kind == gguf.GGUFValueType.ARRAY:
            kind, count = struct.unpack_from("<IQ", data, at)
            return past(kind, at + 12, count)
        if kind != gguf.GGUFValueType.STRING:
            return at + count * gguf.GGUFReader.gguf_scalar_to_np[kind]().nbytes
        for _ in range(count):
            at += 8 + int.from_bytes(data[at : at + 8], "little")
        return at

    start = 24
    for _ in range(int.from_bytes(data[16:24], "little")):
        typed = past(gguf.GGUFValueType.STRING, start)
        end = past(int.from_bytes(data[typed : typed + 4], "little"), typed + 4)
        yield data[start + 8 : typed].decode(), data[start:end]
        start = end


def vocabulary_file(name):
    return gguf_files.llama_cpp() / "models" / f"ggml-vocab-{name}.gguf"


def with_vocabulary(folder, name, family="llama"):
    """A model with the tokenizer of one of llama.cpp's vocabulary files.

    Its bytes are spliced in, since the gguf package takes many seconds to read and write a large one.
    """
    entries = _entries(vocabulary_file(name).read_bytes())
    entries = {key: entry for key, entry in entries if key.startswith("tokenizer.")}
    tokens = "tokenizer.ggml.tokens"
    (count,) = struct.unpack_from("<Q", entries[tokens], 8 + len(tokens) + 8)
    source = models.save(folder / "source", generator(family, vocab_size=count))
    edit = gguf_files.with_keys({"tokenizer.ggml.model": None})
    path = gguf_files.convert(source, folder / f"{name}.gguf", edit=edit)

    # A description of the right length keeps the tensors aligned.
    key = b"general.description"
    added = b"".join(entries.values()) + struct.pack(f"<Q{len(key)}sI", len(key), key, 8)
    spaces = -(len(added) + 8) % 32
    added += struct.pack("<Q", spaces) + b" " * spaces
    data = path.read_bytes()
    keys = int.from_bytes(data[16:24], "little") + len(entries) + 1
    path.write_bytes(data[:16] + struct.pack("<Q", keys) + added + data[24:])
    return path


def vectors(name):
    """Texts, with the ids that the original of llama.cpp's vocabulary gave them."""
    path = vocabulary_file(name)
    texts = path.with_suffix(".gguf.inp").read_bytes().decode()
    texts = texts.removesuffix(SEPARATOR).split(SEPARATOR)
    lines = path.with_suffix(".gguf.out").read_text().splitlines()
    return [(text, list(map(int, line.split()))) for text, line in zip(texts, lines, strict=True)]


def train_pieces(path, **options):
    """Writes a SentencePiece model, by default of the kind that Llama 2 has."""
    usual = {
        "model_type": "bpe", "vocab_size": 600, "byte_fallback": True, "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False, "allow_whitespace_only_pieces": True, "minloglevel": 2,
        "num_threads": 1,
    }  # fmt: skip
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(tokenizer_kinds.CORPUS[:10]), model_writer=written, **usual | options
    )
    path.write_bytes(written.getvalue())
    return sentencepiece.SentencePieceProcessor(model_file=str(path))


def with_pieces(folder, family="llama", changes=None, settings=None, **options):
    """A model that was converted with a tokenizer.model, and that tokenizer."""
    source = models.save(folder / "source", generator(family))
    original = train_pieces(source / "tokenizer.model", **options)
    (source / "tokenizer.json").write_text("{}")  # So that the converter looks for a vocabulary.
    (source / "tokenizer_config.json").write_text(json.dumps(settings or {}))
    return gguf_files.convert(source, folder / "m.gguf", edit=gguf_files.with_keys(changes or {})), original


def small_files(folder):
    """A model of a few KiB with each kind of tokenizer."""
    source = models.save(folder / "source", generator(vocab_size=16))
    tokens = ["<unk>", "<s>", "</s>", "[CLS]", "[SEP]", "[UNK]", "<0x0A>", "▁", "s", "t", "st", "▁st", "▁s"]
    shared = {
        "tokens": [*tokens, "<mask>", "  ", "[PAD15]"],
        "token_type": [2, 3, 3, 3, 3, 3, 6, 1, 1, 1, 1, 1, 1, 3, 4, 5],
        "scores": [-float(place) for place in range(16)],
        "merges": ["s t", "▁ st", "▁ s"],
        "pre": "llama-bpe",
        "bos_token_id": 1,
        "eos_token_id": 2,
        "add_bos_token": True,
    }
    keys = {f"tokenizer.ggml.{key}": value for key, value in shared.items()}
    keys |= {
        "tokenizer.chat_template": "{{ bos_token }}{{ messages[0].content }}",
        "general.sampling.temp": 0.5,
    }
    convert = functools.partial(gguf_files.convert, source)
    return [
        convert(folder / f"{kind}.gguf", edit=gguf_files.with_keys(keys | {"tokenizer.ggml.model": kind}))
        for kind in ("gpt2", "llama", "gemma4", "bert", "t5")
    ]
