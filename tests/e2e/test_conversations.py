import concurrent.futures
import contextlib
import json
import shutil

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from tests.support import models, tokenizer_kinds
from tests.support.daemon import (
    Stream,
    eventually,
    ids_of,
    parameter_of,
    prompt_tensors,
    refused,
    state_name,
    tensors,
)
from tests.support.models import random_ids

TURNS = [random_ids(50, 1), random_ids(45, 2), random_ids(3, 3)]


def turn(daemon, model, prompt, sequence_id=7, start=False, end=False, **parameters):
    parameters = {"max_tokens": 6, "ignore_eos": True} | parameters
    return daemon.infer(
        model,
        prompt_tensors(prompt),
        ["logits", "output_ids", "token_ids"],
        sequence={"sequence_id": sequence_id, "sequence_start": start, "sequence_end": end},
        **parameters,
    )


def listed(daemon):
    return [
        (each.model, each.id, each.tokens, state_name(each))
        for each in daemon.api.ListConversations().conversations
    ]


def flip_a_byte(path, at=-1):
    content = bytearray(path.read_bytes())
    content[at] ^= 0x40
    path.write_bytes(content)


@pytest.mark.parametrize("model", ["llama", "windowed", "mamba", "mamba2"])
@pytest.mark.parametrize("fate", ["cached", "spilled", "damaged", "dropped", "restarted"])
def test_it_continues_as_an_uninterrupted_one_would(start, zoo, tmp_path, model, fate):
    # With no prefix cache, only the conversation's own state can help.
    flags = [
        "--models",
        zoo,
        "--activation-cache",
        0,
        *(["--state-cache", 0, "--disk", "12KiB"] if fate == "dropped" else []),
    ]
    daemon, reference, history = start(*flags, state=tmp_path / "state"), models.reference(zoo / model), []
    for prompt in TURNS:
        result = turn(daemon, model, prompt, start=not history)
        assert parameter_of(result, "cached_tokens") == (
            len(history) - 1 if history and fate in ("cached", "spilled") else 0
        )
        history += prompt
        assert result.as_numpy("token_ids")[0].tolist() == history
        models.assert_close(result.as_numpy("logits")[0], models.logits_of(reference, history)[-1])
        models.assert_greedy(reference, history, ids_of(result), 6)
        history += ids_of(result)

        if fate in ("spilled", "damaged"):
            daemon.api.Trim(aggressive=True)
            assert daemon.used("cache") < 8192
        if fate == "damaged":
            flip_a_byte(max((tmp_path / "state/spill").iterdir(), key=lambda path: int(path.stem)), at=100)
        if fate == "restarted":
            daemon.process.kill()
            daemon.process.wait()
            daemon = start(*flags, state=tmp_path / "state")
        assert listed(daemon) == [
            (
                model,
                "7",
                len(history),
                {"cached": "MEMORY", "spilled": "DISK", "damaged": "DISK"}.get(fate, "NONE"),
            )
        ]
    assert ("is damaged" in daemon.log) == (fate == "damaged")


def test_an_unknown_or_ended_conversation_is_an_error_never_an_empty_state(start, zoo):
    daemon = start("--models", zoo)
    turn(daemon, "llama", [3], start=True)
    for model, sequence_id in [("llama", 8), ("mamba", 7)]:
        with refused("NOT_FOUND", f"no conversation '{sequence_id}'"):
            turn(daemon, model, [3], sequence_id)
    assert parameter_of(turn(daemon, "llama", [3], end=True), "prompt_tokens") == 8
    with refused("NOT_FOUND"):
        turn(daemon, "llama", [3])
    assert (
        daemon.metric("ballast_memory_used_bytes", device="disk")
        == daemon.metric("ballast_cache_bytes", cache="state")
        == 0
    )
    with refused("INVALID_ARGUMENT", "encoder"):
        daemon.triton.infer("bert", tensors(text_input="x"), sequence_id=1, sequence_start=True)
    with refused("INVALID_ARGUMENT", "1 to 256 bytes"):
        turn(daemon, "llama", [3], "x" * 257, start=True)


def test_both_services_and_the_command_share_conversations_and_only_the_first_text_gets_a_start_token(
    start, tmp_path
):
    models.save(tmp_path / "root/m", models.llama(), tokenizer="llama3")
    daemon, tokenizer, name = (
        start("--models", tmp_path / "root"),
        tokenizer_kinds.make("llama3"),
        '../a "chat"',
    )
    first = json.loads(
        daemon.cli("generate", "m", "The fox", "-c", name, "--start", "-n", 3, "--json").stdout
    )["ids"]
    second = [
        token
        for piece in daemon.api.Generate(model="m", text=" and", max_tokens=2, conversation={"id": name})
        for token in piece.ids
    ]
    expected = (
        tokenizer.encode("The fox").ids
        + first
        + tokenizer.encode(" and", add_special_tokens=False).ids
        + second
    )
    assert turn(daemon, "m", "", name).as_numpy("token_ids")[0].tolist() == expected
    assert parameter_of(turn(daemon, "m", [3], name, start=True), "prompt_tokens") == 1
    assert "chat" in daemon.cli("conversations").stdout
    assert json.loads(daemon.cli("conversations", "m", "--delete", name, "--json").stdout) == {
        "conversations": []
    }
    with refused("NOT_FOUND"):
        daemon.api.DeleteConversation(model="m", id=name)


def test_turns_sent_at_once_run_in_order(start, zoo):
    daemon = start("--models", zoo)
    with Stream(daemon.address) as stream:
        for number in range(20):
            stream.client.async_stream_infer(
                "llama",
                prompt_tensors([3 + number]),
                sequence_id=7,
                sequence_start=number == 0,
                parameters={"max_tokens": 1},
            )
        replies = [stream.next() for _ in range(20)]
    history = turn(daemon, "llama", [3]).as_numpy("token_ids")[0].tolist()
    assert (history[:-1:2], history[1::2]) == (list(range(3, 23)), [ids_of(reply)[0] for reply in replies])


def test_every_acknowledged_turn_survives_kill_9_under_load(start, zoo, tmp_path):
    daemon, histories = start("--models", zoo, state=tmp_path), {number: [] for number in range(1, 9)}

    def talk(number):
        with contextlib.suppress(InferenceServerException):
            while True:
                result = turn(daemon, "endless", [number], number, start=not histories[number], max_tokens=1)
                histories[number] += [number, *ids_of(result)]

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        talks = [pool.submit(talk, number) for number in histories]
        eventually(lambda: min(map(len, histories.values())) > 20 or any(each.done() for each in talks))
        daemon.process.kill()
    daemon.process.wait()
    restarted = start("--models", zoo, state=tmp_path)
    for number, history in histories.items():
        stored = turn(restarted, "endless", [0], number).as_numpy("token_ids")[0].tolist()[:-1]
        # One more may have been written, and not acknowledged.
        assert (stored[: len(history)], len(stored) - len(history) in (0, 2), len(history) > 20) == (
            history,
            True,
            True,
        )


def test_a_turn_that_fails_or_is_cancelled_changes_nothing(start, zoo):
    daemon = start("--models", zoo)
    history = TURNS[0] + ids_of(turn(daemon, "endless", TURNS[0], start=True))
    daemon.hold(conversation={"id": "7"}).cancel()
    with refused("INVALID_ARGUMENT", "vocabulary"):
        turn(daemon, "endless", [9999], start=True)
    result = turn(daemon, "endless", [3])
    models.assert_close(
        result.as_numpy("logits")[0], models.logits_of(models.reference(zoo / "endless"), [*history, 3])[-1]
    )


def test_new_weights_recompute_it_and_a_full_context_is_refused(start, zoo, tmp_path):
    folder = shutil.copytree(zoo / "llama", tmp_path / "root/m")
    daemon, new = start("--models", folder.parent), models.llama(seed=1)
    history = TURNS[0] + ids_of(turn(daemon, "m", TURNS[0], start=True))
    daemon.load("m", models.save(tmp_path / "new", new))
    models.assert_close(
        turn(daemon, "m", [3]).as_numpy("logits")[0], models.logits_of(new, [*history, 3])[-1]
    )
    with refused("INVALID_ARGUMENT", "conversation's 63 tokens", "700"):
        turn(daemon, "m", [3] * 640)
    daemon.load("m", models.save(tmp_path / "other", models.llama(vocab_size=700)))
    with refused("FAILED_PRECONDITION", "vocabulary of 613"):
        turn(daemon, "m", [3])


def test_the_disk_quota_holds_and_spilled_state_gives_way_to_tokens(start, zoo, tmp_path):
    daemon = start("--models", zoo, "--state-cache", 0, "--disk", "160KiB", state=tmp_path / "state")
    for number in range(1, 41):
        turn(daemon, "llama", random_ids(40, number), number, start=True)
        assert sum(path.stat().st_blocks * 512 for path in tmp_path.glob("state/*/*")) <= 160 << 10
    with refused("RESOURCE_EXHAUSTED", "raise --disk"):
        turn(daemon, "llama", [3], 41, start=True)
    assert parameter_of(turn(daemon, "llama", [3], 1, end=True), "prompt_tokens") == 47
    turn(daemon, "llama", [3], 41, start=True)


def test_conversations_that_share_a_prefix_hold_no_memory_once_spilled(start, zoo):
    daemon, shared = start("--models", zoo), random_ids(200)
    assert [
        parameter_of(turn(daemon, "llama", shared, number, start=True), "cached_tokens") for number in (1, 2)
    ] == [0, 192]
    daemon.api.Trim(aggressive=True)
    ended = turn(daemon, "llama", [3], 1, end=True)
    daemon.api.Trim(aggressive=True)
    assert daemon.used("cache") == daemon.metric("ballast_cache_bytes") < 8192
    assert np.array_equal(turn(daemon, "llama", [3], 2).as_numpy("output_ids"), ended.as_numpy("output_ids"))


def test_conversations_expire(start, zoo, tmp_path):
    daemon = start("--models", zoo, "--conversation-ttl", "200ms", state=tmp_path / "state")
    turn(daemon, "llama", TURNS[0], start=True)
    eventually(lambda: listed(daemon) == [])
    assert list(tmp_path.glob("state/*/*")) == []
    with refused("NOT_FOUND", "expired"):
        turn(daemon, "llama", [3])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(flip_a_byte, "checksum"), (lambda path: path.write_text('{"format_version": 3}\n'), "later release")],
)
def test_damaged_tokens_are_an_error_and_harm_no_other(start, zoo, tmp_path, damage, cause):
    with start("--models", zoo, state=tmp_path) as first:
        turn(first, "llama", TURNS[0], start=True)
        (path,) = tmp_path.glob("conversations/*")
        turn(first, "llama", TURNS[0], 8, start=True)
    damage(path)
    daemon = start("--models", zoo, state=tmp_path)
    with refused("FAILED_PRECONDITION", path.name, cause):
        turn(daemon, "llama", [3])
    assert parameter_of(turn(daemon, "llama", [3], 8), "prompt_tokens") == 57
    assert parameter_of(turn(daemon, "llama", [3], start=True), "prompt_tokens") == 1


def test_a_conversation_of_format_1_opens(start, zoo, tmp_path):
    header = {
        "format_version": 1,
        "model": "llama",
        "id": "7",
        "vocabulary": 613,
        "tokens": 3,
        "checksum": "c974c01cc364356bc337aff1cb2e8d02",
    }
    (tmp_path / "conversations").mkdir()
    (tmp_path / "conversations/eb821ad2a2c10d487eed1d1fcb5850d6.tokens").write_bytes(
        json.dumps(header).encode() + b"\n" + np.array([3, 4, 5], "<i4").tobytes()
    )
    assert turn(start("--models", zoo, state=tmp_path), "llama", [6]).as_numpy("token_ids")[0].tolist() == [
        3,
        4,
        5,
        6,
    ]
