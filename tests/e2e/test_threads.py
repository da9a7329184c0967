"""The number of threads changes no built-in family's bits, and is no reason to refuse a program."""

import concurrent.futures
import json

import numpy as np
import pytest

from tests.support import exported, models
from tests.support.daemon import ids_of, prompt_tensors
from tests.support.hybrid_variants import HYBRIDS
from tests.support.mixture_variants import MIXTURES
from tests.support.programs import run

# Long enough for a decoded token's attention to be split.
PROMPT = models.random_ids(290)


def test_a_built_in_family_gives_the_same_bits_with_any_number_of_threads(start, tmp_path):
    root = tmp_path / "models"
    wide = {"hidden_size": 192, "intermediate_size": 400, "max_position_embeddings": 512}
    dense = models.llama(**wide, num_attention_heads=4, num_key_value_heads=1, num_hidden_layers=2)
    models.save(root / "dense", dense)
    models.save(root / "mixture", MIXTURES["qwen3-moe"]())
    models.save(root / "hybrid", HYBRIDS["qwen3.5"]())
    models.save(root / "encoder", models.bert())

    def answers(threads):
        # Waiting threads sleep, since they may far outnumber the cores.
        daemon = start("--models", root, "--threads", threads, env={"KMP_BLOCKTIME": "0"})
        found = [daemon.embed("encoder", input_ids=[PROMPT[:40]])]
        for name in ("dense", "mixture", "hybrid"):
            # The first token past the cached prefix is run alone, as in decode.
            found += [daemon.logits(name, PROMPT[:length]) for length in (288, 289)]
            sampled = {"max_tokens": 3, "ignore_eos": True, "temperature": 1.0, "top_p": 0.9, "seed": 7}
            found.append(ids_of(daemon.infer(name, prompt_tensors(PROMPT), ["output_ids"], **sampled)))
        return found

    expected = answers(1)
    models.assert_close(expected[2], models.logits_of(dense, PROMPT[:289])[-1])
    for threads in (2, 7, 64):
        for one, other in zip(answers(threads), expected, strict=True):
            assert np.array_equal(one, other), threads


def test_tokens_that_are_picked_side_by_side_are_those_picked_alone(start, zoo):
    daemon = start("--models", zoo, "--threads", 3, "--activation-cache", 0, env={"KMP_BLOCKTIME": "0"})

    def sample(seed):
        sampled = {"max_tokens": 200, "ignore_eos": True, "temperature": 1.0, "top_p": 0.9, "seed": seed}
        return ids_of(daemon.infer("llama", prompt_tensors([seed]), ["output_ids"], **sampled))

    alone = list(map(sample, range(6)))
    before = daemon.metric("ballast_steps_total")
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert list(pool.map(sample, range(6))) == alone
    assert daemon.metric("ballast_steps_total") - before < 6 * 200


@pytest.mark.process_size
def test_a_program_runs_on_fewer_threads_when_the_budget_cannot_cover_them_all(start, tmp_path):
    folder = exported.export_case(tmp_path / "models/m", "convolutions")

    def smallest(threads):
        return json.loads(run("ballast", "estimate", folder, "--json", "--threads", threads).stdout)[
            "min_budget_bytes"
        ]

    # Their buffers alone would take 2 MiB each.
    assert smallest(64) - smallest(1) < 64 * 2**20 / 2
    flags = ("--models", folder.parent, "--threads", 64)
    daemon = start(*flags, memory=smallest(64), env={"KMP_BLOCKTIME": "0"})
    build, (request, _), _ = exported.CASES["convolutions"]
    expected = exported.expected_of(exported.made(build), request)
    exported.assert_same(exported.answer(daemon, "m", request), expected)
