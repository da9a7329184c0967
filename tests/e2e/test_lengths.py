"""The least and the most tokens of an answer, over each protocol."""

import shutil

import pytest
import torch

from tests.support import chat, models
from tests.support.daemon import ids_of, refused

PROMPT = models.random_ids(9)


def post(daemon, model, **body):
    return chat.post(daemon, "/v1/completions", {"model": model, "prompt": PROMPT} | body)


def choice_of(daemon, model, **body):
    return post(daemon, model, **body)[1]["choices"][0]


def ids_over_grpc(daemon, model, **fields):
    return [
        id for piece in daemon.api.Generate(model=model, tokens={"ids": PROMPT}, **fields) for id in piece.ids
    ]


def test_min_tokens_gives_transformers_tokens(shared, zoo):
    free = ids_over_grpc(shared, "llama", max_tokens=12)
    end, reference = free[2], models.reference(zoo / "llama")
    # Each is cached, so this shows too that none is taken for another.
    for least in (0, 2, 3, 7):
        options = {"max_new_tokens": 12, "min_new_tokens": least, "eos_token_id": end}
        expected = reference.generate(torch.tensor([PROMPT]), do_sample=False, **options)[
            0, len(PROMPT) :
        ].tolist()
        assert (expected == free[:3]) == (least <= 2)
        assert ids_of(shared.generate("llama", PROMPT, **options)) == expected
        assert (
            ids_of(shared.generate("llama", PROMPT, max_tokens=12, min_length=least, end_id=end)) == expected
        )
        assert (
            ids_over_grpc(shared, "llama", max_tokens=12, min_tokens=least, stop_token_ids=[end]) == expected
        )
        _, reply = post(shared, "llama", max_tokens=12, min_tokens=least, end_id=end)
        assert reply["usage"]["completion_tokens"] == len(expected)


def test_a_stop_string_counts_only_if_it_ends_after_min_tokens(shared, serve, tmp_path):
    name = serve(chat.reciting(tmp_path, ["Aye#", "%aye#", "%nay#%", "~~"]))
    texts = [choice_of(shared, name, stop=["#%", "#%ax"], min_tokens=least)["text"] for least in range(4)]
    assert texts == ["Aye", "Aye", "Aye#%aye", "Aye#%aye#%nay#%~~"]


def test_a_chats_own_end_token_waits_too(shared, serve, tmp_path):
    folder = chat.reciting(tmp_path, ["Aye"])
    for file in ("config.json", "generation_config.json"):
        models.edit_json(folder / file, eos_token_id=None)
    name = serve(folder)
    request = {"model": name, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 3}
    replies = [
        chat.post(shared, "/v1/chat/completions", request | {"min_tokens": least})[1] for least in (0, 2)
    ]
    assert [reply["usage"]["completion_tokens"] for reply in replies] == [2, 3]


@pytest.mark.parametrize("rule", [{"allowed_token_ids": [2]}, {"guided_choice": ["a"]}], ids=str)
def test_an_answer_that_can_only_end_does_so(shared, rule):
    _, reply = post(shared, "llama", min_tokens=9, **rule)
    assert (reply["choices"][0]["finish_reason"], reply["usage"]["completion_tokens"] <= 2) == ("stop", True)


def test_max_tokens_of_minus_1_lifts_every_limit_but_the_context(shared, serve, zoo, tmp_path):
    folder = shutil.copytree(zoo / "llama", tmp_path / "model")
    models.edit_json(folder / "config.json", max_position_embeddings=300)
    models.edit_json(folder / "generation_config.json", max_new_tokens=4)
    name, options = serve(folder), {"max_tokens": -1, "ignore_eos": True}
    assert len(ids_over_grpc(shared, name, ignore_eos=True)) == 4
    assert len(ids_over_grpc(shared, name, **options)) == 300 - len(PROMPT)
    assert len(ids_of(shared.generate(name, PROMPT, **options))) == 300 - len(PROMPT)
    assert post(shared, name, **options)[1]["usage"]["total_tokens"] == 300


def test_lengths_that_make_no_sense_are_refused(shared):
    for body, fragment in [
        ({"min_tokens": -1}, "min_tokens is -1"),
        ({"min_tokens": 17}, "at most 16 tokens; lower it, or raise max_tokens"),
        ({"min_length": 5}, "'min_length' is 5"),
        ({"max_tokens": -2}, "-1 for no limit"),
    ]:
        status, reply = post(shared, "llama", **body)
        assert (status, fragment in reply["error"]["message"]) == (400, True), reply
    with refused("INVALID_ARGUMENT", "min_tokens is 5"):
        ids_over_grpc(shared, "llama", min_tokens=5, max_tokens=4)
