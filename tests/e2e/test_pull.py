import json
from pathlib import Path

import huggingface_hub
import pytest

from tests.support import models
from tests.support.hub import Hub
from tests.support.programs import run

WEIGHTS = "model.safetensors"


@pytest.fixture
def hub(zoo):
    with Hub(zoo / "llama") as server:
        yield server
        server.shutdown()


@pytest.fixture
def pull(hub, tmp_path):
    def run_pull(repository="org/name", **variables):
        unset = dict.fromkeys(
            [
                "HF_HUB_CACHE",
                "HUGGINGFACE_HUB_CACHE",
                "HF_TOKEN",
                "HUGGING_FACE_HUB_TOKEN",
                "HF_TOKEN_PATH",
                "HF_HUB_OFFLINE",
            ],
            "",
        )
        own = {"HF_HOME": str(tmp_path), "HF_ENDPOINT": hub.url, "no_proxy": "*"}
        return run("ballast", "pull", repository, "--json", env=unset | own | variables)

    return run_pull


def files_of(result):
    assert result.returncode == 0, result.stderr
    folder = Path(json.loads(result.stdout)["path"])
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_fills_the_standard_cache_with_only_what_is_needed_and_only_once(hub, pull, start, tmp_path):
    needed = hub.files | {"1_Pooling/config.json": b"{}"}
    hub.files = needed | {"pytorch_model.bin": b"x", "onnx/config.json": b"{}", "../config.json": b"x"}
    result = pull()
    assert files_of(result) == needed
    assert f"fetching {WEIGHTS}" in result.stderr
    assert (
        huggingface_hub.snapshot_download("org/name", cache_dir=tmp_path / "hub", local_files_only=True)
        == json.loads(result.stdout)["path"]
    )
    assert not huggingface_hub.scan_cache_dir(tmp_path / "hub").warnings
    assert start("--models", tmp_path / "hub").triton.is_model_ready("org/name")

    hub.downloads.clear()
    assert files_of(pull()) == needed
    assert hub.downloads == []
    offline = pull(HF_HUB_OFFLINE="1")
    assert (files_of(offline), "using the copy in the cache" in offline.stderr) == (needed, True)


def test_it_takes_the_shards_that_the_index_names(hub, pull, tmp_path):
    needed = {
        path.name: path.read_bytes()
        for path in models.save(tmp_path / "m", models.llama(), max_shard_size="500KB").iterdir()
    }
    hub.files = needed | {"consolidated.safetensors": b"x"}
    assert files_of(pull()) == needed


@pytest.mark.parametrize("trouble", ["none", "no ranges", "damaged part"])
def test_a_broken_download_goes_on_from_where_it_stopped(hub, pull, tmp_path, trouble):
    hub.ends_at = 300_000
    broken = pull()
    assert (broken.returncode, "pull again" in broken.stderr) == (1, True)
    assert not list(tmp_path.glob("hub/*/refs/main"))

    hub.ends_at, hub.ignores_ranges, hub.downloads = None, trouble == "no ranges", []
    if trouble == "damaged part":
        next(tmp_path.glob("hub/*/blobs/*.incomplete")).write_bytes(b"x" * 300_000)
    assert files_of(pull()) == hub.files
    assert [first for name, first, _ in hub.downloads if name == WEIGHTS] == {
        "none": [300_000],
        "no ranges": [0],
        "damaged part": [300_000, 0],
    }[trouble]


def test_a_file_with_the_wrong_hash_is_not_kept(hub, pull, tmp_path):
    hub.corrupts = True
    assert "arrived damaged" in pull().stderr
    assert not list(tmp_path.glob(f"hub/*/snapshots/*/{WEIGHTS}"))


def test_the_token_goes_to_the_hub_and_no_further(hub, pull, tmp_path):
    hub.token = "made-up"
    assert "set HF_TOKEN" in pull().stderr
    assert files_of(pull(HF_TOKEN="made-up")) == hub.files
    assert [authorization for name, _, authorization in hub.downloads if name == WEIGHTS] == [None]
    (tmp_path / "token").write_text("made-up\n")
    assert pull().returncode == 0


def test_what_cannot_be_pulled_says_why(hub, pull):
    assert "check the name" in pull("org/other").stderr
    assert "not a model name" in pull("../..").stderr
    assert "HF_HUB_OFFLINE" in pull(HF_HUB_OFFLINE="1").stderr
    del hub.files[WEIGHTS]
    assert f"has no {WEIGHTS}" in pull().stderr


def test_a_published_model_arrives_as_huggingface_hub_gets_it(tmp_path):
    repository = "sentence-transformers/all-MiniLM-L6-v2"
    expected = Path(models.download(repository))
    result = run("ballast", "pull", repository, "--json", env={"HF_HUB_CACHE": str(tmp_path)})
    if "cannot fetch" in result.stderr or "HF_HUB_OFFLINE" in result.stderr:
        pytest.skip("the hub cannot be reached")
    for name in (WEIGHTS, "tokenizer.json", "1_Pooling/config.json"):
        assert files_of(result)[name] == (expected / name).read_bytes()
