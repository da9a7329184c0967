"""How a grammar meets a model's tokens, and the rest of a request. The model picks almost evenly."""

import re
import shutil

import pytest

from tests.support import adapters, chat, models, tokenizer_kinds
from tests.support.daemon import refused

END = 2
TOKENIZER = tokenizer_kinds.make("llama2")
DOT = TOKENIZER.token_to_id(".")
HELLO = {"messages": [{"role": "user", "content": "Hello"}]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its last 70 logits are no token's."""
    size = TOKENIZER.get_vocab_size() + 70
    model = models.llama(vocab_size=size, hidden_size=6, num_hidden_layers=1, max_position_embeddings=4000)
    model.lm_head.weight.data *= 0.01
    return chat.with_template(models.save(tmp_path_factory.mktemp("even"), model, tokenizer="llama2"))


@pytest.fixture
def answer(shared, serve, folder):
    name = serve(folder)

    def generate(regex, **fields):
        defaults = {"model": name, "max_tokens": 60, "temperature": 1} | (
            {} if "chat" in fields else {"text": "a"}
        )
        pieces = list(shared.api.Generate(regex=regex, **defaults | fields))
        whole = pieces[-1]
        whole.text = "".join(piece.text for piece in pieces)
        whole.ids[:] = [token for piece in pieces for token in piece.ids]
        return whole

    return generate


def favouring(*ids):
    return [{"id": token, "bias": 100} for token in ids]


def test_a_special_token_is_no_text_and_the_end_comes_only_when_the_text_is_whole(answer):
    nothing = TOKENIZER.get_vocab_size() + 69
    reply = answer("[ -~]{12,}", logit_bias=favouring(0, 1, END, nothing))
    assert len(reply.text) >= 12
    assert reply.ids[-1] == END
    assert not {0, 1, END, nothing} & set(reply.ids[:-1])


@pytest.mark.parametrize(
    "prompt", [{"chat": HELLO}, {"text": ""}, {"text": "a"}], ids=["chat", "start", "after text"]
)
def test_the_grammar_sees_the_space_that_sentencepiece_drops_as_the_client_does(answer, prompt):
    for regex in ("the dog", " the dog", "  é船"):
        assert {answer(regex, seed=seed, **prompt).text for seed in range(8)} == {regex}


def test_a_reply_may_start_with_a_token_whose_space_is_dropped(answer):
    the = TOKENIZER.token_to_id("▁the")
    assert answer("the", chat=HELLO, logit_bias=favouring(the)).ids == [the, END]


def test_spaces_before_punctuation_stay(answer, serve, folder, tmp_path):
    cleaning = shutil.copytree(folder, tmp_path / "cleaning")
    models.edit_json(
        cleaning / "tokenizer_config.json",
        clean_up_tokenization_spaces=True,
        clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output=True,
    )
    name = serve(cleaning)
    space = TOKENIZER.token_to_id("▁")
    free = answer(None, model=name, allowed_token_ids=[space, DOT], seed=1)
    assert len(free.text) < len(free.ids)
    assert answer(r"dog \.", model=name).text == "dog ."


def test_with_no_end_token_it_ends_where_the_grammar_does_and_the_cache_replays_that(answer):
    first, again = (answer("[0-9]{5}", ignore_eos=True, seed=1) for _ in range(2))
    assert re.fullmatch("[0-9]{5}", first.text)
    assert END not in first.ids
    assert (again.ids, again.finish_reason) == (first.ids, first.finish_reason)
    assert again.cached_tokens == again.prompt_tokens


def test_a_stop_token_ends_a_whole_text_and_min_tokens_postpones_that(answer):
    stopping = {"stop_token_ids": [DOT], "logit_bias": favouring(DOT)}
    assert re.fullmatch("[0-9]{3}", answer("[0-9]{3}[a-z]*", **stopping).text)
    assert len(answer("[0-9]{3}[a-z]*", min_tokens=9, **stopping).ids) == 10
    assert answer("x", min_tokens=9).text == "x"


def test_allowed_tokens_narrow_a_grammar_and_may_leave_nothing(answer):
    assert answer("[ .x]{4}", allowed_token_ids=[DOT], repetition_penalty=2).text == "...."
    with refused("INVALID_ARGUMENT", "after 2 tokens", "allowed_token_ids"):
        answer(r"\.\.x", allowed_token_ids=[DOT, END])


def test_each_turn_of_a_conversation_has_a_grammar_of_its_own(answer):
    for regex, turn, ignores in (("one", "start", True), ("two", None, False), ("three", "end", False)):
        conversation = {"id": "c"} | ({turn: True} if turn else {})
        assert answer(regex, conversation=conversation, ignore_eos=ignores).text == regex


def test_an_adapter_follows_a_grammar(answer, serve, folder, tmp_path):
    adapter = serve(adapters.save(tmp_path / "adapter", folder), base=serve(folder))
    assert re.fullmatch("[a-f]{6}", answer("[a-f]{6}", model=adapter).text)
