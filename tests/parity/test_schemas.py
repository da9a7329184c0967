"""A published model's answers fit their schemas, as `jsonschema` and the stock OpenAI client judge them."""

import concurrent.futures
import json
from typing import Literal

import pydantic
import pytest

from tests.support import chat, models, schemas
from tests.support.daemon import Daemon
from tests.support.programs import run
from tests.support.schemas import INTEGER, NUMBER, STRING, record

LENGTH = 256
NAME = STRING | {"minLength": 2, "maxLength": 16}
ASKED = {
    "Describe a ship and its captain.": record(
        name=NAME, captain=record(name=NAME, born=STRING | {"format": "date"})
    ),
    "Write a small tree of numbers.": record(
        value=INTEGER | {"minimum": 0, "maximum": 99}, child={"anyOf": [{"$ref": "#"}, schemas.NULL]}
    ),
    "Describe a shape.": {
        "oneOf": [
            record(kind={"const": "circle"}, radius=NUMBER | {"exclusiveMinimum": 0, "maximum": 2.5}),
            record(kind={"const": "polygon"}, sides=INTEGER | {"minimum": 3, "maximum": 12}),
        ]
    },
    "List some years of the last century.": schemas.listed(
        INTEGER | {"minimum": 1900, "exclusiveMaximum": 2000}
    ),
    "Make up a flight and a gate.": record(
        flight={"pattern": r"^[A-Z]{2}\d{3,4}$"}, gate={"pattern": "^[A-F][1-9][0-9]?$"}
    ),
}


class Port(pydantic.BaseModel):
    town: str = pydantic.Field(max_length=20)
    size: Literal["small", "large"]
    berths: int | None = pydantic.Field(None, ge=1, le=50)


@pytest.fixture(scope="module")
def folder():
    return models.download("HuggingFaceTB/SmolLM2-135M-Instruct")


def start_for(folder, state, batch, budget):
    flags = ["--constrained", "--threads", 1, "--batch", batch, "--seq-len", LENGTH]
    result = run("ballast", "estimate", folder, "--json", *flags)
    assert result.returncode == 0, result.stderr
    daemon = Daemon("--threads", 1, state=state, memory=json.loads(result.stdout)[budget])
    daemon.load("real", folder)
    return daemon


def ask(daemon, question, schema=None, **options):
    if schema:
        options["response_format"] = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    messages = [{"role": "user", "content": f"{question} Answer in JSON."}]
    return chat.client_of(daemon).chat.completions.create(
        model="real", messages=messages, temperature=1.3, max_tokens=200, **options
    )


@pytest.mark.process_size
def test_a_hot_model_writes_valid_answers_at_the_smallest_budget(folder, tmp_path, amount):
    def check(daemon, question):
        # A recursive answer may run out of tokens, and is then asked for again.
        answers = (ask(daemon, question, ASKED[question], seed=seed).choices[0] for seed in range(40))
        whole = (answer for answer in answers if answer.finish_reason == "stop")
        for _ in range(amount(1, 10)):
            schemas.check(ASKED[question], next(whole).message.content)

    with (
        start_for(folder, tmp_path, 1, "min_budget_bytes") as daemon,
        concurrent.futures.ThreadPoolExecutor(len(ASKED)) as pool,
    ):
        list(pool.map(lambda question: check(daemon, question), ASKED))


def test_constrained_and_free_requests_share_steps_and_the_stock_client_parses(folder, tmp_path):
    with start_for(folder, tmp_path, 3, "resident_budget_bytes") as daemon:
        question, schema = "Make up a flight and a gate.", ASKED["Make up a flight and a gate."]
        free = daemon.api.Generate(model="real", text="Ships", ignore_eos=True, max_tokens=1000)
        next(free)
        with daemon.reading(free), concurrent.futures.ThreadPoolExecutor() as pool:
            before = daemon.metric("ballast_step_requests_total") - daemon.metric("ballast_steps_total")
            flight = pool.submit(ask, daemon, question, schema)
            port = chat.client_of(daemon).chat.completions.parse(
                model="real",
                messages=[{"role": "user", "content": "Describe a port."}],
                response_format=Port,
                temperature=0,
            )
            replies = [flight.result(), port]
            shared = (
                daemon.metric("ballast_step_requests_total") - daemon.metric("ballast_steps_total") - before
            )
        schemas.check(schema, replies[0].choices[0].message.content)
        assert isinstance(port.choices[0].message.parsed, Port)
        assert shared >= max(reply.usage.completion_tokens for reply in replies) - 1
