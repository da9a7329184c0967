"""Aliases, options and defaults for requests, in the daemon's configuration file and below it."""

import shutil

import pytest
from tokenizers import Tokenizer

from tests.support import adapters, chat
from tests.support.daemon import Daemon, ids_of, refused
from tests.support.hub import Hub
from tests.support.ollama_store import prompt_ids
from tests.support.programs import run

HELLO = [{"role": "user", "content": "Hello"}]
PROMPT = [5, 6, 7]
CONFIGURATION = """
models:
  - models
  - sailor:
      system: |-
        You are a sailor.
        Be brief.
      Max-Tokens: 20
      chat_template: templates/terse.jinja
  - layered: {max_context: 60, idle-timeout: 10min, max_tokens: 3}
  - bert: {truncate: true}
  - org/later: {max_tokens: 2}
aliases:
  gpt-4o: sailor
  small:latest: llama
  embedder: bert
  later: org/later
  taken: llama
"""
TERSE = "{% for message in messages %}[{{ message.role }}]{{ message.content }}{% endfor %}"


@pytest.fixture(scope="module")
def home(zoo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("configured")
    for name in ("llama", "sailor", "layered"):
        chat.with_template(shutil.copytree(zoo / "llama", folder / "models" / name))
    shutil.copytree(zoo / "bert", folder / "models/bert")
    (folder / "models/layered/generation_config.json").write_text('{"max_new_tokens": 5}')
    (folder / "models/layered/ballast.yaml").write_text("max_tokens: 4\nmax_context: 50\noffload: 0.5")
    (folder / "templates").mkdir()
    (folder / "templates/terse.jinja").write_text(TERSE)
    (folder / "ballastd.yaml").write_text(CONFIGURATION)
    return folder


@pytest.fixture(scope="module")
def daemon(home):
    with Daemon("--config", home / "ballastd.yaml", state=home / "state") as running:
        yield running


def new_ids(daemon, name, **fields):
    pieces = daemon.api.Generate(model=name, tokens={"ids": PROMPT}, ignore_eos=True, **fields)
    return [token for piece in pieces for token in piece.ids]


def prompt_of(daemon, home, name, messages):
    tokenizer = Tokenizer.from_file(str(home / "models/llama/tokenizer.json"))
    return tokenizer.decode(prompt_ids(daemon, name, messages), skip_special_tokens=False)


def listed(daemon):
    return {model.name: model for model in daemon.api.ListModels(inspect=True).models}


def test_each_place_overrides_those_below_it_key_by_key(daemon, home):
    def options():
        details = daemon.api.ShowModel(model="layered").details
        return details.offload, details.max_context, details.idle_timeout_seconds

    for name, dropped, count in [("of-yaml", [], 4), ("of-files", ["ballast.yaml"], 5)]:
        ignore = shutil.ignore_patterns(*dropped)
        shutil.copytree(home / "models/layered", home / "models" / name, ignore=ignore)
        assert len(new_ids(daemon, name)) == count
    assert (len(new_ids(daemon, "layered")), options()) == (3, (0.5, 60, 600))
    assert daemon.cli("load", "layered", "-o", "MAX-TOKENS=2", "--idle-timeout", "1h").returncode == 0
    assert (len(new_ids(daemon, "layered")), options()) == (2, (0.5, 60, 3600))
    assert len(new_ids(daemon, "layered", max_tokens=7)) == 7
    # The file's options are not stored, so that editing it has an effect.
    assert "max_context" not in (home / "state/registry.json").read_text()


@pytest.mark.parametrize(
    "defaults",
    [
        {"temperature": 1.5, "seed": 3},
        {"top_k": 4, "seed": 3},
        {"top_p": 0.6, "seed": 4},
        {"min_p": 0.3, "seed": 5},
        {"repetition_penalty": 0.3},
        {"frequency_penalty": -2},
        {"presence_penalty": -2},
    ],
    ids=lambda defaults: next(iter(defaults)),
)
def test_a_default_acts_as_if_the_request_gave_it(daemon, zoo, defaults):
    daemon.load("sampled", zoo / "llama", **defaults)
    plain = new_ids(daemon, "llama", max_tokens=30)
    assert new_ids(daemon, "sampled", max_tokens=30) == new_ids(daemon, "llama", max_tokens=30, **defaults)
    assert new_ids(daemon, "sampled", max_tokens=30) != plain
    neutral = {"temperature": 0, "repetition_penalty": 1, "frequency_penalty": 0, "presence_penalty": 0}
    assert new_ids(daemon, "sampled", max_tokens=30, **neutral) == plain


def test_a_request_s_stop_strings_replace_the_model_s(daemon, tmp_path):
    daemon.load("stopping", chat.reciting(tmp_path, ["Aye", " aye", " sir"]), stop=[" aye", "never"])
    complete = chat.client_of(daemon).completions.create
    assert complete(model="stopping", prompt="Hi").choices[0].text == "Aye"
    assert complete(model="stopping", prompt="Hi", stop=" sir").choices[0].text == "Aye aye"


def test_the_option_max_tokens_replaces_the_16_of_completions(daemon):
    def count(name, **request):
        reply = chat.client_of(daemon).completions.create(
            model=name, prompt=PROMPT, extra_body={"ignore_eos": True}, **request
        )
        return reply.usage.completion_tokens

    assert (count("llama"), count("sailor"), count("sailor", max_tokens=16)) == (16, 20, 16)


def test_the_system_message_opens_chats_that_have_none(daemon, home):
    assert prompt_of(daemon, home, "sailor", HELLO) == "[system]You are a sailor.\nBe brief.[user]Hello"
    own = [{"role": "system", "content": "Sing."}, *HELLO]
    assert prompt_of(daemon, home, "sailor", own) == "[system]Sing.[user]Hello"
    daemon.load("sailor", system="")
    assert prompt_of(daemon, home, "sailor", HELLO) == "[user]Hello"
    assert daemon.cli("load", "sailor").returncode == 0


def test_an_adapter_has_its_base_s_defaults_under_its_own(daemon, home, zoo, tmp_path):
    adapter = adapters.save(tmp_path, zoo / "llama")
    daemon.load("plain-adapter", adapter, base="gpt-4o")
    daemon.load("brief-adapter", adapter, base="gpt-4o", max_tokens=6)
    assert (len(new_ids(daemon, "plain-adapter")), len(new_ids(daemon, "brief-adapter"))) == (20, 6)
    assert prompt_of(daemon, home, "brief-adapter", HELLO) == prompt_of(daemon, home, "sailor", HELLO)
    daemon.load("sailor", system="Sing.")
    assert prompt_of(daemon, home, "brief-adapter", HELLO) == "[system]Sing.[user]Hello"
    assert daemon.cli("load", "sailor").returncode == 0


def test_defaults_that_a_model_cannot_follow_are_refused(daemon, zoo):
    with refused("INVALID_ARGUMENT", "'temperature'", "models that generate"):
        daemon.load("unsuited", zoo / "bert", temperature=1)
    with refused("INVALID_ARGUMENT", "'stop'", "no tokenizer"):
        daemon.load("unsuited", zoo / "ids-only", stop="x")


def test_an_alias_is_its_model_in_every_api(daemon):
    client = chat.client_of(daemon)
    replies = [client.chat.completions.create(model=name, messages=HELLO) for name in ("sailor", "gpt-4o")]
    text = replies[0].choices[0].message.content
    assert replies[1].choices[0].message.content == text
    assert replies[1].usage.prompt_tokens_details.cached_tokens > 0
    assert client.responses.create(model="gpt-4o", input="Hello").output_text == text
    status, reply = chat.post(
        daemon, "/v1/messages", {"model": "gpt-4o", "messages": HELLO, "max_tokens": 20}
    )
    assert (status, reply["content"][0]["text"]) == (200, text)
    assert client.embeddings.create(model="embedder", input="a ship " * 2000).data[0].embedding

    expected = new_ids(daemon, "llama", max_tokens=5)
    assert ids_of(daemon.generate("small:latest", PROMPT, max_tokens=5, ignore_eos=True)) == expected
    assert daemon.triton.is_model_ready("small:latest")
    (statistics,) = daemon.triton.get_inference_statistics("small:latest").model_stats
    assert statistics.inference_count == 1
    assert (
        daemon.api.Estimate(model="gpt-4o").parameters
        == daemon.api.ShowModel(model="sailor").details.parameters
    )
    assert not any(f"opened '{alias}'" in daemon.log for alias in ("gpt-4o", "small:latest", "embedder"))


def test_an_alias_is_listed_and_managed_as_its_model(daemon):
    def served():
        return {model.id for model in chat.client_of(daemon).models.list()}

    assert daemon.cli("load", "embedder").returncode == 0
    alias = listed(daemon)["embedder"]
    assert (alias.alias_of, alias.resident_bytes, alias.disk_bytes) == ("bert", 0, 0)
    assert (daemon.state_of("bert"), daemon.state_of("embedder")) == ("LOADED", "AVAILABLE")
    assert ["embedder", "bert"] in map(str.split, daemon.cli("list").stdout.splitlines())
    assert chat.client_of(daemon).models.retrieve("embedder").id == "embedder"
    assert daemon.cli("evict", "embedder").returncode == 0
    assert daemon.state_of("bert") == "AVAILABLE"
    assert daemon.cli("unload", "embedder").returncode == 0
    assert not {"bert", "embedder"} & served()
    assert daemon.cli("load", "embedder").returncode == 0
    assert {"bert", "embedder"} <= served()


def test_a_model_that_is_not_there_is_no_mistake(daemon):
    assert "names the model 'org/later', which is not there yet" in daemon.log
    assert "'org/later', which is not there" in listed(daemon)["later"].problem
    with refused("NOT_FOUND", "'org/later'"):
        new_ids(daemon, "later")


def test_run_pulls_an_alias_s_model_into_the_cache_that_is_still_served(start, tmp_path):
    (tmp_path / "c.yaml").write_text("models:\n  org/name: {max_tokens: 1}\naliases: {mate: org/name}")
    with Hub(chat.reciting(tmp_path / "source", ["Aye", " sir"])) as hub:
        settings = hub.variables(tmp_path / "home")
        settings["BALLAST_SERVER"] = start("--config", tmp_path / "c.yaml", env=settings).address
        result = run("ballast", "run", "mate", "Ahoy", env=settings)
        hub.shutdown()
    assert result.stdout == "Aye\n", result.stderr


def test_no_model_can_take_an_alias_s_name_unnoticed(daemon, home, zoo):
    with refused("FAILED_PRECONDITION", "'taken' is an alias of 'llama'", "ballastd.yaml"):
        daemon.load("taken", zoo / "mamba")
    with refused("INVALID_ARGUMENT", "'later' is an alias"):
        adapters.tune(daemon, "llama", [{"text": "Ahoy"}], output="later")
    shutil.copytree(zoo / "mamba", home / "models/taken")
    with refused("FAILED_PRECONDITION", "'taken' is an alias of 'llama'"):
        new_ids(daemon, "taken")
    assert "is also the name of the model at" in listed(daemon)["taken"].problem
    daemon.api.UnloadModel(model="taken")
    assert daemon.api.ShowModel(model="taken").model.name == "llama"


def test_the_flag_replaces_the_folders_and_keeps_the_options(start, home, zoo, tmp_path):
    shutil.copytree(zoo / "llama", tmp_path / "models/sailor")
    daemon = start("--config", home / "ballastd.yaml", "--models", tmp_path / "models")
    assert len(new_ids(daemon, "gpt-4o")) == 20
    assert "bert" not in listed(daemon)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("alias: {a: b}", "line 1: unknown key 'alias'; did you mean 'aliases'?"),
        ("max-queue: many", "key 'max-queue': 'many' is not a number"),
        ("models:\n- a:\n    temprature: 1", "line 3: in 'models', 'a': unknown key 'temprature'; did you"),
        ("models:\n  a:\n    top_p: 2\n    seed: 1", "line 3: in 'models', 'a': option 'top_p': top_p is 2"),
        ("models: {a: {temperature: warm}}", "option 'temperature': 'warm' is not a number"),
        ("models: {a: {max_tokens: 0}}", "option 'max_tokens': '0' is not a whole number of 1 or more"),
        ("models: {a: {stop: ['']}}", "option 'stop': stop string ''"),
        ("models: {a: {pinned: true, offload: 1}}", "set only one"),
        ("models: {a: {chat_template: none.jinja}}", "option 'chat_template': there is no .jinja file"),
        (
            "models:\n- a:\n  top_k: 1",
            "line 3: in 'models', 'top_k': expected a model's name with its options",
        ),
        ("models: [{a: {seed: 1}}, {a: {seed: 2}}]", "'a': it has two entries"),
        ("models: [., {q: {seed: 1}}, {'q:Q8_0': {seed: 2}}]", "'q' and 'q:Q8_0' are the same model"),
        ("models: {a: {seed: 1}}\naliases: {a: b}", "'a' is an alias, which has no options of its own"),
        ("aliases: [a, b]", "`ALIAS: MODEL`"),
        ("aliases: {a: {model: b}}", "in 'aliases', 'a': it takes a model's name"),
        ("aliases: {a: ../b}", "'../b' is not a model name"),
        ("aliases: {a: b, a: c}", "'a': it is set twice"),
        ("aliases: {a: a}", "'a' stands for 'a', which is an alias too"),
        ("aliases: {a: b, b: a}", "'a' stands for 'b', which is an alias too"),
        ("models: .\naliases: {q: b}", "'q' is also the name of the model at"),
    ],
)
def test_a_mistake_stops_the_daemon_and_is_named(tmp_path, text, cause):
    (tmp_path / "q").mkdir()
    for tag in ("Q8_0", "F16"):
        (tmp_path / f"q/q-{tag}.gguf").write_bytes(b"GGUF")
    (tmp_path / "c.yaml").write_text(text)
    ports = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    # The budget ends a daemon that finds no mistake.
    result = run(
        "ballastd", "--config", tmp_path / "c.yaml", "--state-dir", tmp_path / ".s", "--memory=1", *ports
    )
    assert result.returncode == 1
    assert str(tmp_path / "c.yaml") in result.stderr
    assert cause in result.stderr
