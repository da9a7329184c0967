"""Answers under a schema, a regular expression or choices, in every API.

The model has random weights and a real tokenizer, so it wanders into every corner of a grammar.
"""

import json
import shutil

import pytest

from tests.support import chat, models, schemas
from tests.support.daemon import Daemon, refused, text_of

HELLO = [{"role": "user", "content": "Hello"}]
PAIR = schemas.record(n=schemas.INTEGER | {"minimum": 3, "maximum": 7}, word={"enum": ["aft", "bow"]})
PAIR_TEXT = r'\{\s*"n": ?[3-7],\s*"word": ?"(aft|bow)"\s*\}'
DIGITS = r"\d{3}-\d\d"
CHOICES = ["port", "starboard side", '"é"\n']


@pytest.fixture(scope="module")
def source():
    return models.download("HuggingFaceTB/SmolLM2-135M-Instruct", weights=False)


@pytest.fixture(scope="module")
def daemon(source, tmp_path_factory):
    root = tmp_path_factory.mktemp("constrained")
    model = models.llama(vocab_size=49152, hidden_size=6, num_hidden_layers=1, max_position_embeddings=2000)
    model.lm_head.weight.data *= 0.01  # Every token is about as likely as any other.
    folder = models.save(root / "models/random", model)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(f"{source}/{name}", folder)
    with Daemon("--models", root / "models", "--threads", 1, state=root / "state") as started:
        yield started


@pytest.fixture(scope="module")
def closing(source):
    """A bias towards the token that ends a string, without which few would end."""
    with open(f"{source}/tokenizer.json") as file:
        return {str(json.load(file)["model"]["vocab"]['"']): 8}


def complete(daemon, **fields):
    body = {"model": "random", "prompt": "a", "max_tokens": 600, "temperature": 1, "seed": 1} | fields
    return chat.post(daemon, "/v1/completions", body)


def finished(daemon, **fields):
    """The answers that ended by themselves, of which there must be some."""
    status, reply = complete(daemon, **fields)
    assert status == 200, reply
    texts = [choice["text"] for choice in reply["choices"] if choice["finish_reason"] == "stop"]
    assert texts
    return texts


def refusal(daemon, **fields):
    status, reply = complete(daemon, **fields)
    assert status == 400, reply
    return reply["error"]["message"]


def allows(daemon, answer, **constraint):
    """Whether that answer may end there, as the model finds when it is to go on from it."""
    messages = [*HELLO, {"role": "assistant", "content": answer}]
    body = {"model": "random", "messages": messages, "max_tokens": 1, "allowed_token_ids": [2]}
    body |= {"continue_final_message": True, "add_generation_prompt": False}
    status, reply = chat.post(daemon, "/v1/chat/completions", body | constraint)
    return status == 200 and reply["choices"][0]["finish_reason"] == "stop"


@pytest.mark.parametrize("name", schemas.ENFORCED)
def test_whatever_is_written_fits_the_schema(daemon, closing, amount, name):
    schema, _ = schemas.ENFORCED[name]
    for text in finished(daemon, guided_json=schema, logit_bias=closing, n=amount(4, 128)):
        schemas.check(schema, text)
        if model := {"pydantic": schemas.Household, "formats": schemas.Formats}.get(name):
            model.model_validate_json(text)


@pytest.mark.parametrize("name", schemas.ENFORCED)
def test_a_right_answer_is_allowed_as_printers_write_it(daemon, name):
    schema, example = schemas.ENFORCED[name]
    for style in ({}, {"indent": 4}, {"separators": (",", ":")}):
        text = json.dumps(example, ensure_ascii=False, **style)
        schemas.check(schema, text)
        assert allows(daemon, text, guided_json=schema), text


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (PAIR, '{"word": "aft", "n": 3}'),
        (PAIR, '{\n\n"n": 3, "word": "aft"}'),
        (PAIR, '{"n":   3, "word": "aft"}'),
        (PAIR, '{"n": 3, "word": "aft", "more": 1}'),
        (schemas.NUMBER, "0." + "0" * 18),
        (schemas.STRING, r'"\ud800"'),
        ({"format": "date", "type": "string"}, '"2100-02-29"'),
    ],
)
def test_disorder_and_what_could_go_on_for_ever_are_not_allowed(daemon, schema, text):
    assert not allows(daemon, text, guided_json=schema)


@pytest.mark.parametrize("regex", schemas.REGEXES)
def test_whatever_is_written_matches_the_regex(daemon, amount, regex):
    for text in finished(daemon, guided_regex=regex, n=amount(8, 128)):
        assert schemas.matches(regex, text), text
    assert allows(daemon, schemas.REGEXES[regex], guided_regex=regex)


def test_every_choice_can_be_picked_and_nothing_else(daemon):
    assert set(finished(daemon, guided_choice=CHOICES, n=64)) == set(CHOICES)


def test_what_cannot_be_enforced_is_refused_by_name(daemon):
    for schema, fragments in schemas.REFUSED:
        message = refusal(daemon, guided_json=schema)
        assert all(fragment in message for fragment in fragments), message
    for regex, fragment in schemas.REFUSED_REGEXES.items():
        assert fragment in refusal(daemon, guided_regex=regex)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": PAIR}}},
            PAIR_TEXT,
        ),
        ({"response_format": {"type": "json_object", "schema": PAIR}}, PAIR_TEXT),
        ({"json_schema": PAIR}, PAIR_TEXT),
        ({"guided_json": json.dumps(PAIR), "response_format": {"type": "text"}}, PAIR_TEXT),
        ({"structured_outputs": {"json": PAIR, "regex": None, "disable_fallback": True}}, PAIR_TEXT),
        ({"structured_outputs": {"regex": DIGITS}}, DIGITS),
        ({"structured_outputs": {"choice": ["1", "2"]}}, "1|2"),
        ({"guided_regex": "123", "guided_choice": []}, "123"),
        ({"guided_choice": ["1", "2"], "guided_json": ""}, "1|2"),
    ],
)
def test_each_servers_field_holds_over_http_and_triton(daemon, fields, expected):
    assert schemas.matches(expected, finished(daemon, **fields)[0])
    plain = {name: value if isinstance(value, str) else json.dumps(value) for name, value in fields.items()}
    assert schemas.matches(
        expected, text_of(daemon.generate("random", "a", max_tokens=600, do_sample=True, **plain))
    )


@pytest.mark.parametrize(
    "fields", [{"response_format": {"type": "json_object"}}, {"structured_outputs": {"json_object": True}}]
)
def test_any_json_is_an_object(daemon, closing, fields):
    for text in finished(daemon, logit_bias=closing, n=8, **fields):
        schemas.check({"type": "object"}, text)


@pytest.mark.parametrize(
    ("fields", "fragment"),
    [
        ({"guided_regex": "a", "json_schema": {}}, "give only one"),
        ({"structured_outputs": {"regex": "a", "choice": ["a"]}}, "give only one"),
        ({"structured_outputs": {"grammar": 'root ::= "a"'}}, "'structured_outputs.grammar'"),
        ({"response_format": {"type": "yaml"}}, "text, json_object or json_schema"),
        ({"response_format": {"type": "json_schema", "json_schema": PAIR}}, "json_schema.schema' is missing"),
        ({"guided_json": [PAIR]}, "must be a JSON Schema"),
        ({"guided_choice": ["a", 1]}, "'guided_choice[1]'"),
    ],
)
def test_a_malformed_field_is_named(daemon, fields, fragment):
    assert fragment in refusal(daemon, **fields)


def test_ballasts_own_service_takes_each_kind(daemon):
    def answer(**fields):
        pieces = daemon.api.Generate(model="random", text="a", temperature=1, **{"max_tokens": 600} | fields)
        return "".join(piece.text for piece in pieces)

    assert schemas.matches(PAIR_TEXT, answer(json_schema=json.dumps(PAIR)))
    assert schemas.matches(DIGITS, answer(regex=DIGITS))
    assert answer(choices={"texts": CHOICES}) in CHOICES
    assert answer(json_object=True, max_tokens=1).startswith("{")
    with refused("INVALID_ARGUMENT", "choices is empty"):
        answer(choices={"texts": []})


def test_a_cached_result_is_not_used_for_another_constraint(daemon):
    def answer(**fields):
        return text_of(daemon.generate("random", "the same prompt", max_tokens=9, temperature=0.0, **fields))

    free = answer()
    for _ in range(2):
        assert answer(guided_regex="a") == "a"
        assert answer(guided_regex="b") == "b"
        assert answer(guided_regex='{"const":1}') == '{"const":1}'
        assert answer(guided_json='{"const":1}') == "1"
        assert answer(guided_choice='["ab"]') == "ab"
        assert answer(guided_choice='["a", "b"]') in ("a", "b")
        assert answer() == free


def test_the_command_takes_each_kind(daemon, tmp_path):
    def answer(*flags):
        result = daemon.cli("generate", "random", "a", "--temperature", 1, *flags)
        assert result.returncode == 0, result.stderr
        return result.stdout.removesuffix("\n")

    file = tmp_path / "pair.json"
    file.write_text(json.dumps(PAIR), encoding="utf-8-sig")
    assert schemas.matches(PAIR_TEXT, answer("--schema", file))
    assert schemas.matches(DIGITS, answer("--regex", DIGITS))
    assert answer("--choice", "[a,b]", "--choice", "[c]") in ("[a,b]", "[c]")
    assert answer("--json-object", "-n", 1).startswith("{")
    assert daemon.cli("chat", "random", "--regex", "aye", stdin="Hello\n").stdout == "aye\n"
    assert "excludes" in daemon.cli("generate", "random", "a", "--regex", "a", "--choice", "a").stderr
    file.write_text('{\n"type": "object",\n}')
    message = daemon.cli("generate", "random", "a", "--schema", file).stderr
    assert "pair.json" in message
    assert "line 3" in message
