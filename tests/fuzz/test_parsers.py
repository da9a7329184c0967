"""Every parser either accepts a damaged file or refuses it with an error. `make fuzz` is the long form."""

import random
import re

import pytest

from tests.fuzz import seeds
from tests.support.programs import run

AWKWARD = [b"0", b"-1", b"2147483648", b"9223372036854775807", b"1e308", b"null", b"[]", b"{}", b'""']


def mutated(rng, content):
    words = re.findall(rb'"[^"]*"|\d+|\w+|.', content, re.DOTALL)
    for _ in range(rng.randint(1, 3)):
        words[rng.randrange(len(words))] = rng.choice(
            [b"", rng.randbytes(1), rng.choice(AWKWARD), rng.choice(words)]
        )
    return b"".join(words)


def outcomes(path, files):
    result = run("fuzz_parsers", *files, env={"FUZZ_FILE": str(path), "FUZZ_TELLS": "1"})
    assert result.returncode == 0, result.stdout[-300:] + result.stderr
    return result.stdout.split("\n")[1::2]


@pytest.mark.parametrize("parser", seeds.PARSERS)
def test_damage_is_survived(tmp_path, parser):
    path, good = seeds.plant(parser, tmp_path)
    assert outcomes(path, good)[0] == "accepted"
    rng, files = random.Random(0), [tmp_path / f"damaged-{index}" for index in range(200)]
    for file in files:
        file.write_bytes(mutated(rng, rng.choice(good).read_bytes()))
    assert any(outcome.startswith("refused") for outcome in outcomes(path, files))
