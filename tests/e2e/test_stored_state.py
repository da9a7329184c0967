"""state_v1 is a state folder of format version 1. Every release must open it, so it never changes."""

import shutil
import string
from pathlib import Path

import tokenizers

from tests.support import adapters, models
from tests.support.daemon import refused


def test_a_state_folder_of_format_1_opens(start, tmp_path):
    base = models.save(tmp_path / "models/base", models.llama())
    letters = tokenizers.models.BPE(
        {letter: 3 + index for index, letter in enumerate(string.ascii_lowercase)}, []
    )
    tokenizers.Tokenizer(letters).save(str(base / "tokenizer.json"))
    shutil.copytree(base, tmp_path / "models/retired")
    state = shutil.copytree(Path(__file__).parent / "state_v1", tmp_path / "state")
    daemon = start("--models", tmp_path / "models", "--conversation-ttl", 0, state=state)

    assert daemon.api.ShowModel(model="base").details.max_context == 333
    with refused("FAILED_PRECONDITION", "unloaded"):
        daemon.logits("retired", "keel")
    (reply,) = daemon.api.Generate(
        model="base", text="d", conversation={"id": "voyage"}, max_tokens=0, return_prompt_ids=True
    )
    assert list(reply.prompt_ids) == [3, 4, 5, 6]
    expected = models.logits_of(adapters.reference(state / "adapters/tuned", base), [3, 4])[-1]
    models.assert_close(daemon.logits("tuned", "ab"), expected)
    progress = adapters.tune(
        daemon, "base", [{"text": "keel"}], output="paused", resume=True, rank=1, targets=["q_proj"], steps=2
    )
    assert [report.step for report in progress] == [1, 2, 2]
