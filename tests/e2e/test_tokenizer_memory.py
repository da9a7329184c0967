"""A tokenizer asks for all its memory at once."""

import itertools
import json
import re
import string

import pytest
from tritonclient.utils import InferenceServerException

from tests.e2e.test_budget import least_budget
from tests.support import models
from tests.support.daemon import MIB


def with_large_tokenizer(folder):
    """It has about as many tokens, merges and added tokens as Gemma 3's."""
    models.save(folder, models.llama(num_hidden_layers=1), tokenizer="byte_level")
    file = json.loads((folder / "tokenizer.json").read_text())
    vocabulary, merges = file["model"]["vocab"], file["model"]["merges"]
    spellings = (itertools.product(string.ascii_lowercase, repeat=size) for size in (2, 3, 4))
    for word in itertools.islice(map("".join, itertools.chain(*spellings)), 255_000):
        vocabulary.setdefault(word, len(vocabulary))
        merges += [[word[:cut], word[cut:]] for cut in range(1, min(len(word), 3))]
    first = file["added_tokens"][0]
    file["added_tokens"] += [first | {"id": len(vocabulary) + i, "content": f"<{i}>"} for i in range(6400)]
    (folder / "tokenizer.json").write_text(json.dumps(file))
    table = {token.pop("id"): token for token in file["added_tokens"]}
    (folder / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": table}))
    return folder


@pytest.mark.process_size
def test_one_refusal_names_a_budget_in_which_a_large_tokenizer_opens(start, tmp_path):
    folder = with_large_tokenizer(tmp_path / "models" / "m").parent
    floor = least_budget(tmp_path / "state") // MIB
    with pytest.raises(InferenceServerException) as refusal:
        start("--models", folder, memory=f"{floor}MiB").logits("m", "A")
    more = int(re.search(r"at least (\d+) MiB", refusal.value.message())[1])
    assert start("--models", folder, memory=f"{floor + more}MiB").logits("m", "A").shape == (
        models.VOCABULARY,
    )
