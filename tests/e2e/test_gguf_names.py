"""Which name means which GGUF file."""

import json
import shutil
import subprocess

import pytest

from tests.support import gguf_files, hub_cache, models
from tests.support.daemon import Daemon, eventually, ids_of, refused
from tests.support.programs import BIN, environment, run


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """One model as safetensors, as one GGUF, and as shards."""
    folder = tmp_path_factory.mktemp("made")
    source = models.save(folder / "source", models.llama(hidden_size=96, intermediate_size=96, head_dim=32))
    gguf_files.convert(source, folder / "one.gguf", outtype="q8_0")
    gguf_files.convert(source, folder / "shards/split.gguf", "--split-max-tensors", 9, outtype="f16")
    return folder


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("root")


@pytest.fixture(scope="module")
def daemon(root, tmp_path_factory):
    with Daemon("--models", root, "--load-from", root, state=tmp_path_factory.mktemp("state")) as started:
        yield started


@pytest.fixture
def put(made, root):
    def put_file(name, split=False):
        """Returns the file, or the shards."""
        target = root / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if not split:
            return shutil.copyfile(made / "one.gguf", target)
        return [
            shutil.copyfile(shard, target.with_name(shard.name.replace("split", target.stem)))
            for shard in sorted((made / "shards").iterdir())
        ]

    return put_file


def listed(daemon, start):
    return {
        model.name: model.path for model in daemon.api.ListModels().models if model.name.startswith(start)
    }


def opened(daemon, name):
    """The name and the path of the model that answers to `name`."""
    model = daemon.api.ShowModel(model=name).model
    return model.name, model.path


def test_a_file_or_a_folder_that_holds_one_is_served_by_its_name(daemon, put):
    files = {
        "lone-file": put("lone-file.gguf"),
        "lone-1.5b.Q8_0": put("lone-1.5b.Q8_0.GGUF"),
        "lone-split": put("lone-split.gguf", split=True)[0],
        "lone-folder": put("lone-folder/Model-Q8_0.gguf"),
        "lone-shards": put("lone-shards/Model-F16.gguf", split=True)[0],
    }
    put("lone-mmproj.gguf")
    put("lone-folder/mmproj-F16.gguf")
    (files["lone-folder"].parent / "config.json").write_text("{}")
    assert listed(daemon, "lone") == {name: str(file) for name, file in files.items()}
    answers = {tuple(ids_of(daemon.generate(name, [5, 6], max_tokens=1))) for name in files}
    assert len(answers) == 1
    assert opened(daemon, "lone-folder:q8_0")[0] == "lone-folder"


def test_several_are_served_by_their_tags_and_every_spelling_is_one_model(daemon, put):
    files = {
        "many:Q8_0": put("many/m.q8_0.gguf"),
        "many:Q4_K_M": put("many/m-Q4_K_M.gguf"),
        "many:UD-Q4_K_XL": put("many/UD-Q4_K_XL/m-UD-Q4_K_XL.gguf", split=True)[0],
        "many:tuned": put("many/tuned.gguf"),
    }
    put("many/backup/m-Q6_K.gguf")
    assert listed(daemon, "many") == {name: str(file) for name, file in files.items()}
    for spelling in ["many", "many:latest", "many:q4_k_m", "many:m-Q4_K_M"]:
        assert opened(daemon, spelling) == ("many:Q4_K_M", str(files["many:Q4_K_M"]))
    assert daemon.log.count("opened 'many") == 1
    assert opened(daemon, "many:Q4_K_XL")[0] == "many:UD-Q4_K_XL"
    with refused("NOT_FOUND", "Q4_K_M, Q8_0, UD-Q4_K_XL, tuned"):
        opened(daemon, "many:Q5_K_M")

    daemon.triton.unload_model("many")
    with refused("FAILED_PRECONDITION", "is unloaded"):
        opened(daemon, "many:Q4_K_M")
    daemon.load("many:q4_K_m")
    assert daemon.state_of("many:Q4_K_M") == "LOADED"


def test_with_no_obvious_choice_the_tags_are_named(daemon, put):
    folder = put("pair/first.gguf").parent
    put("pair/second.gguf")
    with refused("NOT_FOUND", "first, second"):
        opened(daemon, "pair")
    with refused("FAILED_PRECONDITION", "first, second"):
        daemon.load("either", folder)


def test_safetensors_keep_the_name_of_their_folder(daemon, put, made, root):
    folder = shutil.copytree(made / "source", root / "both")
    file = put("both/m-Q4_K_M.gguf")
    assert listed(daemon, "both") == {"both": str(folder), "both:Q4_K_M": str(file)}
    # Other weights never stand in for those that are being replaced.
    with (folder / "model.safetensors").open("ab"), refused("FAILED_PRECONDITION", "being written"):
        opened(daemon, "both")


def test_a_cache_serves_each_quantization_from_the_newest_snapshot_that_has_it(daemon, made, root, tmp_path):
    def snapshot(commit, *tags, ref="main"):
        (tmp_path / commit).mkdir()
        for tag in tags:
            shutil.copyfile(made / "one.gguf", tmp_path / commit / f"m-{tag}.gguf")
        return hub_cache.snapshot(root, "org/m-GGUF", tmp_path / commit, commit=commit * 40, ref=ref)

    old = snapshot("a", "Q8_0")
    assert opened(daemon, "org/m-GGUF") == ("org/m-GGUF:Q8_0", str(old / "m-Q8_0.gguf"))
    new = snapshot("b", "Q4_K_M")
    snapshot("c", "Q6_K", ref="pr/1")
    assert listed(daemon, "org/") == {
        "org/m-GGUF:Q8_0": str(old / "m-Q8_0.gguf"),
        "org/m-GGUF:Q4_K_M": str(new / "m-Q4_K_M.gguf"),
    }
    assert opened(daemon, "hf.co/org/m-GGUF:q8_0")[0] == "org/m-GGUF:Q8_0"
    assert opened(daemon, "hf.co/org/m-GGUF")[0] == "org/m-GGUF:Q4_K_M"


def test_what_is_not_whole_is_refused_and_the_old_one_goes_on_serving(daemon, put):
    old = put("versions/1/m.gguf")
    shards = put("versions/2/m.gguf", split=True)
    last = shards[-1].read_bytes()
    shards[-1].unlink()
    assert opened(daemon, "versions")[1] == str(old)
    with refused("FAILED_PRECONDITION", shards[-1].name):
        daemon.load("partial", shards[1])
    with shards[-1].open("wb") as copy:
        copy.write(last)
        copy.flush()
        assert opened(daemon, "versions")[1] == str(old)
        with refused("FAILED_PRECONDITION", "being written"):
            daemon.load("partial", shards[0])
    assert opened(daemon, "versions")[1] == str(shards[0])

    put("arriving/m-Q8_0.gguf")
    put("arriving/m-Q4_K_M.gguf", split=True)[0].unlink()
    assert opened(daemon, "arriving")[0] == "arriving:Q8_0"


def test_the_index_notices_a_shard_that_is_damaged_later(daemon, put):
    def state():
        (entry,) = [m for m in daemon.triton.get_model_repository_index().models if m.name == "indexed"]
        return entry.state

    shards = put("indexed.gguf", split=True)
    assert state() == "READY"
    shards[-1].write_bytes(shards[-1].read_bytes()[:-100])
    assert state() == "UNAVAILABLE"


def test_a_name_with_a_colon_goes_wherever_names_go(daemon, put):
    put("colon/m-Q8_0.gguf")
    put("colon/m-F16.gguf", split=True)
    name = "colon:Q8_0"
    list(
        daemon.api.Generate(
            model=name, tokens={"ids": [5]}, max_tokens=2, conversation={"id": "c", "start": True}
        )
    )
    assert "'c'" in daemon.cli("conversations", name).stdout.split()
    assert daemon.triton.get_model_metadata(name).name == name
    assert json.loads(daemon.get("/v1/models/colon%3AQ8_0")[1])["id"] == name
    daemon.generate("colon", [5], max_tokens=1)
    for spelling in [name, "colon"]:
        eventually(lambda spelling=spelling: daemon.metric("ballast_requests_total", model=spelling) > 0)
    for command in [["list"], ["top", "--interval", "50ms"]]:
        (row,) = [line for line in daemon.cli(*command).stdout.splitlines() if line.startswith(name)]
        assert "Q8_0" in row.split()
    assert "of Q8_0" in daemon.cli("show", name).stdout

    def complete(*words):
        """Bash hands over a colon as a word of its own, and replaces only what follows it."""
        script = 'eval "$(ballast completion bash)"; COMP_WORDS=(ballast "$@"); COMP_CWORD=$#'
        script += '; _ballast; echo "${COMPREPLY[@]}"'
        settings = environment(PATH=f"{BIN}:/usr/bin:/bin", BALLAST_SERVER=daemon.address)
        command = ["bash", "-c", script, "bash", *words]
        return subprocess.run(command, capture_output=True, text=True, env=settings).stdout.split()

    assert complete("show", "colo") == ["colon:F16", "colon:Q8_0"]
    assert complete("show", "colon", ":") == ["F16", "Q8_0"]
    assert complete("--server", *daemon.address.partition(":"), "show", "colon", ":", "Q") == ["Q8_0"]


def test_one_file_can_be_all_the_models_and_loads_stay_within_them(start, made, tmp_path):
    shards = sorted((made / "shards").iterdir())
    (tmp_path / "allowed").mkdir()
    flags = ["--models", made / "one.gguf", "--models", shards[1], "--load-from", tmp_path / "allowed"]
    daemon = start(*flags)
    assert listed(daemon, "") == {"one": str(made / "one.gguf"), "split": str(shards[0])}
    daemon.load("again", shards[1])
    assert opened(daemon, "again")[1] == str(shards[0])

    # The link leads to an allowed file, but the other shards would be read from beside it.
    (tmp_path / shards[0].name).symlink_to(shutil.copy(shards[0], tmp_path / "allowed"))
    for outside in [made / "source", made / "one.gguf/../source", tmp_path / shards[0].name]:
        with refused("PERMISSION_DENIED", "--load-from"):
            daemon.load("outside", outside)
    assert "neither a folder nor" in run("ballastd", "--models", made / "source/config.json").stderr
