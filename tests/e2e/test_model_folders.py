"""Folders that are partly there: hub caches, versions being copied, and other users' files."""

import os
import shutil
import time

import numpy as np
import pytest
import torch

from tests.support import adapters, chat, hub_cache, models, sentences
from tests.support.daemon import refused

PROMPT = [3, 4, 5]
WEIGHTS = "model.safetensors"
PULL = "ballast pull org/name"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


def index_of(daemon):
    return {model.name: model for model in daemon.triton.get_model_repository_index().models}


def test_pooling_is_not_guessed_for_a_cache_that_automodel_filled(start, root, tmp_path):
    bare = sentences.bare(tmp_path / "bare")
    whole = sentences.save(tmp_path / "whole", sentences.stack(bare))
    target = hub_cache.snapshot(root, "org/name", whole, without=["modules.json", "*sentence*", "?_*"])
    daemon = start("--models", root)
    with refused("FAILED_PRECONDITION", "modules.json", "does not say", PULL):
        daemon.embed("org/name", text_input=sentences.TEXTS)
    hub_cache.write_listing(target, whole)
    with refused("FAILED_PRECONDITION", "modules.json", "the repository has it", PULL):
        daemon.embed("org/name", text_input=sentences.TEXTS)
    shutil.copytree(whole, target, dirs_exist_ok=True)
    models.assert_close(daemon.embed("org/name", text_input=sentences.TEXTS), sentences.encode(whole))

    hub_cache.mark_absent(hub_cache.snapshot(root, "org/marked", bare), "modules.json")
    hub_cache.write_listing(hub_cache.snapshot(root, "org/listed", bare), bare)
    for name in ("org/marked", "org/listed"):
        models.assert_close(daemon.embed(name, text_input=sentences.TEXTS), sentences.encode(bare))


def test_only_what_depends_on_a_file_in_doubt_is_refused(start, root, zoo, tmp_path):
    whole = chat.with_template(shutil.copytree(zoo / "llama", tmp_path / "whole"))
    without = ["generation_config.json", "tokenizer_config.json", "*.jinja"]
    target = hub_cache.snapshot(root, "org/name", whole, without)
    daemon = start("--models", root)
    request = {"model": "org/name", "messages": [{"role": "user", "content": "Ahoy"}], "max_tokens": 1}
    with refused("FAILED_PRECONDITION", "generation_config.json", PULL):
        daemon.generate("org/name", PROMPT, max_tokens=1)

    hub_cache.mark_absent(target, "generation_config.json")
    models.assert_close(
        daemon.logits("org/name", PROMPT), models.logits_of(models.reference(whole), PROMPT)[-1]
    )
    with refused("FAILED_PRECONDITION", "tokenizer_config.json", PULL):
        daemon.generate("org/name", "Ahoy", max_tokens=1)

    shutil.copy(whole / "tokenizer_config.json", target)
    daemon.generate("org/name", "Ahoy", max_tokens=1)
    _, reply = chat.post(daemon, "/v1/chat/completions", request)
    assert "chat_template.jinja" in reply["error"]["message"]
    assert PULL in reply["error"]["message"]

    shutil.copy(whole / "chat_template.jinja", target)
    assert chat.post(daemon, "/v1/chat/completions", request)[0] == 200


def test_the_newest_whole_snapshot_is_served(start, root, zoo, tmp_path):
    newer = models.save(
        tmp_path / "newer", models.llama(seed=1), tokenizer="byte_level", max_shard_size="500KB"
    )
    shards = sorted(file.name for file in newer.glob("*.safetensors"))
    assert len(shards) > 1
    hub_cache.snapshot(root, "org/name", zoo / "llama")
    hub_cache.snapshot(root, "org/name", zoo / "bert", commit="b" * 40, ref="refs/pr/1")
    daemon = start("--models", root, "--models", zoo)
    target = hub_cache.snapshot(root, "org/name", newer, without=["*"], commit="c" * 40)
    for file in ["config.json", f"{WEIGHTS}.index.json", "generation_config.json", *shards, "tokenizer.json"]:
        assert np.array_equal(daemon.logits("org/name", PROMPT), daemon.logits("llama", PROMPT)), file
        shutil.copy(newer / file, target)
    models.assert_close(
        daemon.logits("org/name", PROMPT), models.logits_of(models.reference(newer), PROMPT)[-1]
    )


def test_a_version_is_served_once_it_is_whole(start, root, zoo, tmp_path):
    newer = models.save(tmp_path / "newer", models.llama(seed=1))
    shutil.copytree(zoo / "llama", root / "name/1")
    daemon = start("--models", root)
    before, weights = daemon.logits("name", PROMPT), (newer / WEIGHTS).read_bytes()
    (root / "name/2").mkdir()
    assert np.array_equal(daemon.logits("name", PROMPT), before)
    shutil.copy(newer / "config.json", root / "name/2")
    for length in (0, 100, len(weights) - 1):
        (root / "name/2" / WEIGHTS).write_bytes(weights[:length])
        assert np.array_equal(daemon.logits("name", PROMPT), before)
    assert index_of(daemon)["name"].version == "1"
    (root / "name/2" / WEIGHTS).write_bytes(weights)
    models.assert_close(daemon.logits("name", PROMPT), models.logits_of(models.reference(newer), PROMPT)[-1])


def test_a_programs_version_is_served_once_its_archive_is_whole(start, root):
    for version in ("1", "2"):
        (root / "name" / version).mkdir(parents=True)
    program = torch.export.export(torch.nn.Linear(3, 2), (torch.ones(1, 3),))
    torch.export.save(program, root / "name/1/model.pt2")
    archive, daemon = (root / "name/1/model.pt2").read_bytes(), start("--models", root)
    for length, served in [(len(archive) // 2, "1"), (len(archive), "2")]:
        (root / "name/2/model.pt2").write_bytes(archive[:length])
        assert daemon.triton.get_model_metadata("name").versions == [served]


def test_the_index_says_what_cannot_open_and_opens_nothing(start, root, zoo):
    for name in ("good", "cut", "garbled"):
        shutil.copytree(zoo / "llama", root / name)
    os.truncate(root / "cut" / WEIGHTS, 10_000)
    (root / "garbled/tokenizer.json").write_text("{")
    (root / "empty").mkdir()
    (root / "blobs/ab").mkdir(parents=True)
    adapters.save(root / "orphan", zoo / "llama")
    daemon = start("--models", root)
    index = index_of(daemon)
    assert index.pop("good").state == "READY"
    causes = {"cut": "truncated", "garbled": "tokenizer.json", "empty": "config.json", "orphan": "not served"}
    assert index.keys() == causes.keys()
    for name, cause in causes.items():
        assert index[name].state == "UNAVAILABLE"
        assert cause in index[name].reason
    assert daemon.state_of("good") == "AVAILABLE"

    with refused("FAILED_PRECONDITION", "truncated"):
        daemon.logits("cut", PROMPT)
    shutil.copy(root / "good" / WEIGHTS, root / "cut")
    os.truncate(root / "good" / WEIGHTS, 10_000)
    index = index_of(daemon)
    assert (index["cut"].state, index["good"].state) == ("READY", "UNAVAILABLE")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_opens_only_if_the_operator_trusts_it(start, root):
    (root / "script").mkdir()
    torch.jit.trace(torch.nn.Linear(3, 2), torch.ones(1, 3)).save(root / "script/model.pt")
    daemon = start("--models", root)
    with refused("FAILED_PRECONDITION", "model.pt", "--trust-torchscript"):
        daemon.api.ShowModel(model="script")
    with refused("FAILED_PRECONDITION", "--trust-torchscript"):
        daemon.load("lone", root / "script/model.pt")
    with refused("INVALID_ARGUMENT", "trust_torchscript"):
        daemon.load("script", trust_torchscript=True)
    trusting = start("--models", root, "--trust-torchscript")
    assert trusting.api.ShowModel(model="script").details.architecture == "torchscript"
    (root / "script/ballast.yaml").write_text("trust_torchscript: true")
    with refused("FAILED_PRECONDITION", "ballast.yaml"):
        daemon.api.ShowModel(model="script")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another user")
def test_another_users_weights_must_be_readable_and_settled(start, root, zoo):
    weights = shutil.copytree(zoo / "llama", root / "name") / WEIGHTS
    content = weights.read_bytes()
    os.chown(weights, 4321, 4321)
    weights.chmod(0o600)
    # Without these rights, root is to that file what any other user is.
    daemon = start(
        "--models", root, wrapper=["setpriv", "--bounding-set=-lease,-dac_override,-dac_read_search"]
    )
    with refused("FAILED_PRECONDITION", "user 4321", "0600", "chmod"):
        daemon.logits("name", PROMPT)
    weights.chmod(0o644)

    def age(seconds):
        os.utime(weights, (time.time() - seconds,) * 2)

    with weights.open("wb", buffering=0) as writer:
        writer.truncate(len(content))
        writer.write(content[: len(content) // 2])
        age(10)
        with refused("FAILED_PRECONDITION", "has holes", "being written"):
            daemon.logits("name", PROMPT)
        writer.write(content[len(content) // 2 :])
        with refused("FAILED_PRECONDITION", "being written", "2 seconds"):
            daemon.logits("name", PROMPT)
    age(10)
    models.assert_close(
        daemon.logits("name", PROMPT), models.logits_of(models.reference(zoo / "llama"), PROMPT)[-1]
    )


def test_derived_weights_and_the_registry_are_private(start, zoo, tmp_path):
    start(state=tmp_path / "state").load("small", zoo / "llama", quantize="int8")
    files = [tmp_path / "state/registry.json", *(tmp_path / "state/derived").iterdir()]
    assert [file.stat().st_mode & 0o777 for file in files] == [0o600, 0o600]
