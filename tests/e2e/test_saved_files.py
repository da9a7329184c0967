"""Files give the same result however an editor has saved them."""

import json
import shutil

import pytest

from tests.support import chat
from tests.support.programs import run

WAYS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "both": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "no last line end": str.rstrip,
    "spacing": lambda text: "\n\n" + text.replace(": ", "  :   ").replace("\n", " \t\n\n"),
}
CONFIGURATION = "memory: 400MiB\nmodels: [mes modèles]\npage-cache: drop\napi-key-file: clé secrète\n"
OPTIONS = "max_context: 77\nstate_dtype: f16\npinned: true\n"
KEY = "k" * 32


@pytest.mark.parametrize("way", [*WAYS, "capitals"])
def test_configuration_options_and_model_files(start, zoo, tmp_path, way):
    def answers(root, save, save_settings):
        folder = chat.with_template(
            shutil.copytree(zoo / "llama", root / "mes modèles/Åre 1"), chat.TEMPLATE + "\n"
        )
        for path in folder.glob("*.json"):
            path.write_bytes(save(json.dumps(json.loads(path.read_text()), indent=1)).encode())
        if way != "spacing":
            (folder / "chat_template.jinja").write_bytes(save(chat.TEMPLATE + "\n").encode())
        (folder / "ballast.yaml").write_bytes(save_settings(OPTIONS).encode())
        for name in ("clé secrète", "CLÉ SECRÈTE"):
            (root / name).write_bytes(save(KEY + "\n").encode())
        (root / "MES MODÈLES").symlink_to("mes modèles")
        (root / "réglages.yaml").write_bytes(save_settings(CONFIGURATION).encode())
        daemon = start("--config", root / "réglages.yaml", memory=None, key=KEY, state=root / "état du démon")
        messages = {"messages": [{"role": "user", "content": "Ahoy"}]}
        replies = list(
            daemon.api.Generate(model="Åre 1", chat=messages, max_tokens=5, return_prompt_ids=True)
        )
        replies[-1].ClearField("timings")
        return daemon.budget, daemon.api.ShowModel(model="Åre 1").details, replies

    expected = answers(tmp_path / "plain", str, str)
    assert (expected[0], expected[1].max_context) == (400 << 20, 77)
    assert answers(tmp_path / "saved", WAYS.get(way, str), WAYS.get(way, str.upper)) == expected


@pytest.mark.parametrize(("text", "line"), [(",", 1), ('{"pinned": true},', 1), ("pinned: true\n...\n,", 3)])
def test_a_stray_comma_is_named_by_its_line(zoo, tmp_path, text, line):
    folder = shutil.copytree(zoo / "llama", tmp_path / "llama")
    (folder / "ballast.yaml").write_text(text)
    assert f"ballast.yaml, line {line}: not valid YAML" in run("ballast", "estimate", folder).stderr


def test_a_misspelt_flag_gets_the_nearest():
    assert "did you mean 'memory'" in run("ballastd", "--memroy", "1GiB").stderr


def test_every_help_has_an_example():
    listed = run("ballast", "--help").stdout.split("SUBCOMMANDS:")[1].split("Example:")[0]
    commands = [line.split()[0] for line in listed.splitlines() if line[2:3].strip()]
    assert len(commands) >= 20
    for command in commands:
        assert f"ballast {command} " in run("ballast", command, "--help").stdout.split("Example:")[1]
    assert "ballastd --" in run("ballastd", "--help").stdout.split("Example:")[1]


def test_a_list_of_words(shared, serve, zoo, tmp_path):
    folder = shutil.copytree(zoo / "bert", tmp_path / "bert", ignore=shutil.ignore_patterns("tokenizer.json"))
    (folder / "vocab.txt").write_bytes(WAYS["both"]("keel\n[UNK]\n[CLS]\n[SEP]\n").encode())
    assert shared.embed(serve(folder), "token_ids", text_input="keel").tolist() == [[2, 0, 3]]
