import email.utils
import json
import os
import stat
import subprocess
import sys
import time
from pathlib import Path

import huggingface_hub
import pytest

from tests.support import models
from tests.support.hub import COMMIT, Hub
from tests.support.programs import BIN, environment, run

WEIGHTS = "model.safetensors"


@pytest.fixture
def hub(zoo):
    with Hub(zoo / "llama") as server:
        yield server
        server.shutdown()


@pytest.fixture
def pull(hub, tmp_path):
    def run_pull(repository="org/name", *flags, **variables):
        return run("ballast", "pull", repository, "--json", *flags, env=hub.variables(tmp_path) | variables)

    return run_pull


@pytest.fixture
def download(pull):
    """With no check first, which would refuse made-up files, and add requests to those that are counted."""
    return lambda **variables: pull("org/name", "--force", **variables)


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


def test_it_takes_dense_modules_and_either_form_of_chat_template(hub, download):
    needed = hub.files | {"chat_template.json": b"{}", "chat_template.jinja": b"a", "modules.json": b"[]"}
    for module in ("2_Dense", "3_Dense"):
        needed |= {f"{module}/config.json": b"{}", f"{module}/{WEIGHTS}": module.encode()}
    hub.files = needed | {"2_Dense/pytorch_model.bin": b"x", f"original/{WEIGHTS}": b"x"}
    assert files_of(download()) == needed


def test_it_takes_the_shards_that_the_index_names(hub, pull, tmp_path):
    needed = {
        path.name: path.read_bytes()
        for path in models.save(tmp_path / "m", models.llama(), max_shard_size="500KB").iterdir()
    }
    hub.files = needed | {"consolidated.safetensors": b"x"}
    assert files_of(pull()) == needed


@pytest.mark.parametrize("trouble", ["none", "no ranges", "damaged part"])
def test_a_broken_download_goes_on_from_where_it_stopped(hub, download, tmp_path, trouble):
    hub.ends_at = 300_000
    broken = download()
    assert (broken.returncode, "pull again" in broken.stderr) == (1, True)
    assert not list(tmp_path.glob("hub/*/refs/main"))

    hub.ends_at, hub.ignores_ranges, hub.downloads = None, trouble == "no ranges", []
    if trouble == "damaged part":
        next(tmp_path.glob("hub/*/blobs/*.incomplete")).write_bytes(b"x" * 300_000)
    assert files_of(download()) == hub.files
    assert [first for name, first, _ in hub.downloads if name == WEIGHTS] == {
        "none": [300_000],
        "no ranges": [0],
        "damaged part": [300_000, 0],
    }[trouble]


def test_a_file_with_the_wrong_hash_is_not_kept(hub, download, tmp_path):
    hub.corrupts = True
    assert "arrived damaged" in download().stderr
    assert not list(tmp_path.glob(f"hub/*/snapshots/*/{WEIGHTS}"))


def test_the_token_goes_to_the_hub_and_no_further(hub, pull, tmp_path):
    hub.token = "made-up"
    assert "set HF_TOKEN" in pull().stderr
    assert files_of(pull(HF_TOKEN="made-up")) == hub.files
    assert [authorization for name, _, authorization in hub.downloads if name == WEIGHTS] == [None, None]
    (tmp_path / "token").write_text("made-up\n")
    assert pull().returncode == 0


def test_no_token_is_sent_if_that_is_turned_off(hub, pull, tmp_path):
    hub.token = "made-up"
    (tmp_path / "token").write_text("made-up")
    for variables in [{}, {"HF_TOKEN": "made-up"}]:
        result = pull(HF_HUB_DISABLE_IMPLICIT_TOKEN="TRUE", **variables)
        assert "because HF_HUB_DISABLE_IMPLICIT_TOKEN is set" in result.stderr
    assert [authorization for *_, authorization in hub.requests] == [None, None]


@pytest.mark.parametrize(
    "variables",
    [
        {"HF_HUB_CACHE": "~/x", "HF_TOKEN_PATH": "~/key"},
        {"HF_HOME": "${PLACE}/home$EMPTY"},
        {"HUGGINGFACE_HUB_CACHE": "$PLACE/$NOT_SET/${}/$/a~", "HF_TOKEN_PATH": "$PLACE/key"},
        {"HF_HUB_CACHE": "~no-such-user/x"},
        {"XDG_CACHE_HOME": "~"},
    ],
    ids=str,
)
def test_paths_are_expanded_as_huggingface_hub_does(hub, tmp_path, variables):
    inherited = {
        key: value for key, value in environment().items() if not key.startswith(("HF_", "HUGGING", "XDG_"))
    }
    own = {"HOME": f"{tmp_path}/me/", "PLACE": str(tmp_path / "place"), "EMPTY": "", "no_proxy": "*"}
    options = {"env": inherited | own | variables | {"HF_ENDPOINT": hub.url}, "cwd": tmp_path, "text": True}
    ask = "from huggingface_hub import constants; print(constants.HF_HUB_CACHE, constants.HF_TOKEN_PATH)"
    cache, token = (
        tmp_path / path for path in subprocess.check_output([sys.executable, "-c", ask], **options).split()
    )
    hub.token = "made-up"
    token.parent.mkdir(parents=True)
    token.write_text(hub.token)
    pulled = json.loads(subprocess.check_output([BIN / "ballast", "pull", "org/name", "--json"], **options))
    assert Path(pulled["path"]) == cache / "models--org--name/snapshots" / COMMIT


def test_it_waits_for_as_long_as_a_busy_hub_asks(hub, download):
    date = int(time.time()) + 3
    hub.refusals = {
        ("GET", "revision/main"): [(503, {"Retry-After": email.utils.formatdate(date, usegmt=True)})],
        ("HEAD", "/tokenizer.json"): [(429, {"RateLimit": '"resolvers";r=0;t=1'})],
        ("GET", "/config.json"): [(502, {})],
        ("GET", f"/storage/{COMMIT}/{WEIGHTS}"): [(429, {"Retry-After": "2"})],
    }
    result = download()
    assert files_of(result) == hub.files
    assert result.stderr.count("trying again in") == 4
    resolving, *others = (
        [at for at, method, path, _ in hub.requests if method == wanted and path.endswith(end)]
        for wanted, end in hub.refusals
    )
    assert resolving[1] >= date
    for (refused, repeated), least in zip(others, [2, 1, 2], strict=True):
        assert repeated - refused >= least


def test_it_waits_out_a_whole_window_of_the_hubs_but_not_for_hours(hub, pull, tmp_path):
    hub.refusals = {
        ("GET", "revision/main"): [(429, {"RateLimit": '"api";r=0;t=300'}), (429, {"Retry-After": 7200})]
    }
    command = [BIN / "ballast", "pull", "org/name"]
    with subprocess.Popen(
        command, env=environment(**hub.variables(tmp_path)), stderr=subprocess.PIPE
    ) as waiting:
        said = waiting.stderr.readline()
        waiting.kill()
    assert b"429; trying again in 301 s" in said
    result = pull()
    assert (result.returncode, "a wait of 7200 s" in result.stderr) == (1, True)


def test_it_gives_up_on_a_hub_that_stays_busy(hub, pull):
    refusals = [(503, {"Retry-After": 1})] * 10
    hub.refusals = {("GET", "/config.json"): refusals}
    result = pull()
    assert (result.returncode, result.stderr.endswith("HTTP status 503\n"), len(refusals)) == (1, True, 4)


DESCRIPTIONS = [
    "added_tokens.json",
    "special_tokens_map.json",
    "sentence_xlm-roberta_config.json",
    "additional_chat_templates/tool_use.jinja",
    "1_Pooling/config.json",
]
ADAPTER = ["adapter_config.json", "adapter_model.safetensors"]


@pytest.mark.parametrize(
    "weights",
    [["config.json", WEIGHTS], ADAPTER, ["config.json", *ADAPTER], ["config.json", WEIGHTS, *ADAPTER]],
    ids=["model", "adapter", "adapter with a configuration", "both"],
)
def test_it_takes_every_file_that_changes_an_answer(hub, download, weights):
    hub.files = {name: name.encode() for name in [*weights, *DESCRIPTIONS, "tokenizer.json"]}
    assert files_of(download()) == hub.files


def test_huggingface_hub_learns_from_the_cache_what_the_repository_lacks(hub, pull, tmp_path):
    hub.files["vocab.txt"] = b"not needed beside tokenizer.json"
    assert pull().returncode == 0

    def look_up(name):
        return huggingface_hub.try_to_load_from_cache("org/name", name, cache_dir=tmp_path / "hub")

    for name in ["modules.json", "adapter_config.json", "chat_template.jinja", "sentence_bert_config.json"]:
        assert look_up(name) is huggingface_hub._CACHED_NO_EXIST
    assert Path(look_up("config.json")).read_bytes() == hub.files["config.json"]
    assert look_up("vocab.txt") is None


@pytest.mark.parametrize("umask", [0o022, 0o007])
def test_the_umask_says_who_can_read_what_is_pulled(hub, tmp_path, umask):
    command = [BIN / "ballast", "pull", "org/name"]
    subprocess.run(command, env=environment(**hub.variables(tmp_path)), umask=umask, check=True)
    paths = list((tmp_path / "hub/models--org--name").rglob("*"))
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in paths}
    assert modes == {(True, 0o777 & ~umask), (False, 0o666 & ~umask)}


def test_an_estimate_needs_no_folder_for_temporary_files_and_waits_for_a_busy_hub(hub, zoo, tmp_path):
    hub.refusals = {("GET", f"/storage/{COMMIT}/{WEIGHTS}"): [(503, {})]}
    settings = hub.variables("/proc/read-only") | {"TMPDIR": "/proc/read-only"}
    command = [BIN / "ballast", "estimate", "org/name", "--json"]
    with subprocess.Popen(
        command, env=environment(**settings), stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as remote:
        assert b"trying again" in remote.stderr.readline()
        outlines = [
            path.parent
            for path in Path("/dev/shm").glob("ballast-*/config.json")
            if path.read_bytes() == hub.files["config.json"]
        ]
        answer = json.loads(remote.communicate()[0])
    assert (
        answer["layers"] == json.loads(run("ballast", "estimate", zoo / "llama", "--json").stdout)["layers"]
    )
    assert not all(map(os.path.exists, outlines))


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
