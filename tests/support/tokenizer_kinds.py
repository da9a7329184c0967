"""Small tokenizers with each family's pipeline, trained by the tokenizers library, and text for them."""

import functools
import json
import random

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

CORPUS = [
    "The quick brown fox jumps over the lazy dog, and the dog doesn't mind.",
    "I'm sure they'll say it's fine; WE'VE been told you'D agree.",
    "Prices rose 1234567.89% in 2024, from $3.50 to €12,000.",
    "  leading,   inner and trailing spaces   ",
    "tabs\tand\nnew\r\nlines\n\n\n  indented\x0b\x0c\x85 \u00a0\u2003\u3000\u200b\ufeffend",
    " ",
    "\n",
    "def f(x):\n    return x ** 2  # <tag attr='1'>&amp;</tag> a_b-c/d\\e",
    "Ünïcödé façade naïve Ångström İstanbul ǅ ß ẞ ﬁ ① ｆｕｌｌ e\u0301 a\u0323\u0308",
    "Быстрая лиса. ΟΔΥΣΣΕΥΣ και ο σκύλος.",
    "敏捷的棕色狐狸，跳过了懒狗。すばやいキツネ 빠른 여우 𠀀𪛖",
    "الثعلب السريع ١٢٣ שועל מהיר तेज़ लोमड़ी สุนัขจิ้งจอก",
    "🙂👍🏽 👨‍👩‍👧‍👦 🇳🇴 ❤️‍🔥 text🚢text",
    "<s>start</s> <|endoftext|><|im_start|>user\n[CLS] [MASK]x[SEP] <mask> <unk> <s",
    "a word, sword, words and a Word ▁marked▁ text",
    "control\x00\x01\x7f\ufffd\ue000chars",
    "x" * 150 + " " + "supercalifragilistic" * 3,
]


def varied_texts(count, seed=0):
    """The corpus, and seeded splices of it."""
    rng = random.Random(seed)
    texts = list(CORPUS)
    for _ in range(count):
        parts = rng.choices(CORPUS, k=rng.randint(1, 4))
        texts.append(
            "".join(part[(at := rng.randrange(len(part))) : at + rng.randint(1, 14)] for part in parts)
        )
    return texts


def _byte_level(pre_tokenizer, normalizer=None, **bpe):
    tokenizer = Tokenizer(models.BPE(**bpe))
    tokenizer.pre_tokenizer, tokenizer.normalizer, tokenizer.decoder = (
        pre_tokenizer,
        normalizer,
        decoders.ByteLevel(),
    )
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=600,
        special_tokens=["<|endoftext|>", "<s>", "</s>"],
        initial_alphabet=alphabet,
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


def _after_split(first):
    return pre_tokenizers.Sequence([first, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)])


def _words(digits):
    pattern = (
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{digits}|"
        r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    return _after_split(pre_tokenizers.Split(Regex(pattern), "isolated"))


def _with_start(tokenizer):
    return processors.TemplateProcessing(
        single="<s> $A", pair="<s> $A <s>:1 $B:1", special_tokens=[("<s>", tokenizer.token_to_id("<s>"))]
    )


def byte_level():
    return _byte_level(pre_tokenizers.ByteLevel(add_prefix_space=False))


def byte_level_with_added_tokens():
    tokenizer = _byte_level(pre_tokenizers.ByteLevel(add_prefix_space=True), normalizers.Lowercase())
    tokenizer.add_special_tokens([AddedToken("<mask>", lstrip=True), AddedToken("[MASK]", rstrip=True)])
    tokenizer.add_tokens(
        [
            AddedToken("word", single_word=True),
            AddedToken("Fox", normalized=True),
            AddedToken("   ", normalized=False),
        ]
    )
    return tokenizer


def smollm():
    return _byte_level(
        pre_tokenizers.Sequence(
            [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
        )
    )


def llama3():
    tokenizer = _byte_level(_words("{1,3}"), ignore_merges=True)
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), _with_start(tokenizer)])
    # Words that only ignore_merges can reach.
    content = json.loads(tokenizer.to_str())
    del content["model"]["merges"][-100:]
    return Tokenizer.from_str(json.dumps(content))


def qwen():
    return _byte_level(_words(""), normalizers.NFC())


def _byte_fallback():
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    trained.train_from_iterator(CORPUS[:8], trainers.BpeTrainer(vocab_size=340, show_progress=False))
    model = json.loads(trained.to_str())["model"]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *model["vocab"], "▁▁"]
    merges = [*map(tuple, model["merges"]), ("▁", "▁")]
    tokenizer = Tokenizer(
        models.BPE(
            {token: i for i, token in enumerate(tokens)},
            merges,
            unk_token="<unk>",
            fuse_unk=True,
            byte_fallback=True,
        )
    )
    tokenizer.add_special_tokens(tokens[:3])
    tokenizer.post_processor = _with_start(tokenizer)
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    return tokenizer


def llama2():
    tokenizer = _byte_fallback()
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    return tokenizer


def mistral():
    tokenizer = _byte_fallback()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    return tokenizer


def word_piece(lowercase=True):
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokenizer.train_from_iterator(
        CORPUS[:11], trainers.WordPieceTrainer(vocab_size=600, special_tokens=specials, show_progress=False)
    )
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return tokenizer


def unigram():
    tokenizer = Tokenizer(models.Unigram())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    specials = ["<s>", "<pad>", "</s>", "<unk>"]
    trainer = trainers.UnigramTrainer(
        vocab_size=300, special_tokens=specials, unk_token="<unk>", show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS[:11], trainer)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    return tokenizer


def unigram_with_bytes():
    pieces = [*map(tuple, json.loads(make("unigram").to_str())["model"]["vocab"])]
    tokenizer = Tokenizer(
        models.Unigram(pieces + [(f"<0x{byte:02X}>", -30.0) for byte in range(256)], 3, True)
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
    return tokenizer


def cased_word_piece():
    return word_piece(lowercase=False)


KINDS = {
    kind.__name__: kind
    for kind in (
        byte_level,
        byte_level_with_added_tokens,
        smollm,
        llama3,
        qwen,
        llama2,
        mistral,
        word_piece,
        cased_word_piece,
        unigram,
        unigram_with_bytes,
    )
}


@functools.cache
def make(kind):
    return KINDS[kind]()
