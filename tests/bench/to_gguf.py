"""Converts a model's folder to GGUF with llama.cpp's converter. Usage: to_gguf.py SOURCE_TREE FOLDER OUT

This is for ballast-synth's models. The converter knows only published tokenizers, so the vocabulary is
written here: a byte-level BPE, with a token for each digit.
"""

import importlib
import json
import sys
from pathlib import Path


def main(tree, folder, out):
    sys.path.insert(0, tree)
    converter = importlib.import_module("convert_hf_to_gguf")
    config = json.loads(Path(folder, "config.json").read_text())
    tokenizer = json.loads(Path(folder, "tokenizer.json").read_text())
    kinds = converter.gguf.TokenType

    def write_vocabulary(model):
        added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
        ids = tokenizer["model"]["vocab"] | added
        tokens = sorted(ids, key=ids.get)
        assert len(tokens) == config["vocab_size"]
        writer = model.gguf_writer
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("starcoder")
        writer.add_token_list(tokens)
        writer.add_token_types([kinds.CONTROL if token in added else kinds.NORMAL for token in tokens])
        converter.gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)

    family = converter.get_model_class(config["architectures"][0])
    family.set_vocab = write_vocabulary
    sys.argv[1:] = [folder, "--outfile", out, "--outtype", "bf16"]
    # ballast-synth writes no layers for predicting further tokens.
    sys.argv += ["--no-mtp"] if family.supports_mtp_export else []
    converter.main()


if __name__ == "__main__":
    main(*sys.argv[1:])
