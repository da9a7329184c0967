"""Token classification and question answering, against transformers and the tokenizers library."""

import concurrent.futures
import json

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer
from transformers.pipelines.document_question_answering import select_starts_ends

from tests.parity.test_scoring import encoder
from tests.support import models, tokenizer_kinds
from tests.support.daemon import MIB, floor_of, refused, tensors
from tests.support.models import assert_close, random_ids, reference
from tests.support.simulated_gpus import GpuDaemon, small_slices

TAGGER, READER = transformers.AutoModelForTokenClassification, transformers.AutoModelForQuestionAnswering
LABELS = dict(enumerate(["O", "B-PER", "I-PER", "I-LOC", "MISC"]))
STRATEGIES = ["none", "simple", "first", "average", "max"]
FAMILIES = ["bert", "roberta", "xlm-roberta", "distilbert", "modernbert", "mpnet", "nomic"]
# Each with a tokenizer's vocabulary and class.
TOKENIZERS = {
    "bert": ("word_piece", "BertTokenizer"),
    "roberta": ("byte_level", "RobertaTokenizer"),
    "xlm-roberta": ("unigram", "XLMRobertaTokenizer"),
    "mpnet": ("word_piece", "MPNetTokenizer"),
}
STORY = (
    "🚢 Zoë Müller sailed from São Paulo to 東京 for the Hanseatic League. Her ship, the Ångström, carried "
    "granite as ballast, and Wolfgang Przybylski of the United Nations met it in Reykjavík in 1921. "
)


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    with GpuDaemon(state=tmp_path_factory.mktemp("state"), gpus=[small_slices()]) as daemon:
        yield daemon


def with_tokenizer(folder, family, auto):
    kind, name = TOKENIZERS[family]
    labels = {"id2label": LABELS} if auto is TAGGER else {}
    # Padding has one position wherever it stands. If a letter had its id, spans would tie exactly.
    padding = {"pad_token_id": 1} if family == "xlm-roberta" else {}
    models.save(folder, encoder(family, auto, num_hidden_layers=1, **labels, **padding), tokenizer=kind)
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": name, "model_max_length": 290})
    )
    return folder


def assert_spans(found, expected, text):
    """`expected` has each span's label, start, end and score."""
    assert [(span.label, span.start, span.end) for span in found] == [each[:3] for each in expected], text
    assert [span.score for span in found] == pytest.approx([each[3] for each in expected], rel=1e-3, abs=1e-7)
    for span in found:
        assert (
            span.text
            == text[span.start : span.end]
            == text.encode()[span.start_byte : span.end_byte].decode()
        )


def label(daemon, name, texts, strategy, **options):
    strategy = f"AGGREGATION_STRATEGY_{strategy.upper()}"
    reply = daemon.api.ClassifyTokens(model=name, texts=texts, aggregation_strategy=strategy, **options)
    return [result.spans for result in reply.results]


def assert_labels(daemon, name, pipeline, texts, strategy, ignored=None, **windows):
    options = {} if ignored is None else {"ignore_labels": {"labels": ignored}}
    found = label(daemon, name, texts, strategy, **options, **windows)
    expected = pipeline(
        texts, aggregation_strategy=strategy, ignore_labels=ignored, stride=windows.get("stride")
    )
    assert any(expected)
    for text, spans, entities in zip(texts, found, expected, strict=True):
        key = "entity" if strategy == "none" else "entity_group"
        assert_spans(
            spans, [(each[key], each["start"], each["end"], each["score"]) for each in entities], text
        )


def expected_answers(model, tokenizer, question, context, **options):
    """The rules of transformers 4's pipeline, of which version 5 keeps the choice within a window."""
    top_k, impossible = options.get("top_k", 1), options.get("handle_impossible_answer", False)
    by_word, length = (
        options.get("align_to_words", True),
        options.get("max_seq_len", min(tokenizer.model_max_length, 384)),
    )
    windows = tokenizer(
        question, context, truncation="only_second", max_length=length,
        stride=options.get("stride", min(length // 2, 128)), return_overflowing_tokens=True,
    )  # fmt: skip
    answers, least = {}, 1.0
    for index, window in enumerate(windows.encodings):
        with torch.no_grad():
            logits = model(
                **{key: torch.tensor([windows[key][index]]) for key in tokenizer.model_input_names}
            )
        masked = [[at > 0 and part != 1 for at, part in enumerate(window.sequence_ids)]]
        *spans, least = select_starts_ends(
            logits.start_logits.numpy(), logits.end_logits.numpy(), masked, None, least,
            2 * top_k + 10 if by_word else top_k, impossible, options.get("max_answer_len", 15),
        )  # fmt: skip
        for first, last, score in zip(*spans, strict=True):
            start, end = (
                window.word_to_chars(window.word_ids[token], 1) if by_word else window.offsets[token]
                for token in (first, last)
            )
            answers.setdefault(context[start[0] : end[1]].lower(), ["", start[0], end[1], 0])[3] += score
    found = [*map(tuple, answers.values()), *([("", 0, 0, least)] if impossible else [])]
    return sorted(found, key=lambda each: -each[3])[:top_k]


def assert_answers(daemon, name, folder, questions, option_sets):
    model, tokenizer = reference(folder, READER), transformers.AutoTokenizer.from_pretrained(folder)
    for options in option_sets:
        asked = [{"question": question, "context": context} for question, context in questions]
        results = daemon.api.Answer(model=name, questions=asked, **options).results
        for (question, context), result in zip(questions, results, strict=True):
            assert_spans(
                result.spans, expected_answers(model, tokenizer, question, context, **options), context
            )


@pytest.mark.parametrize(
    ("family", "auto"),
    [
        (family, auto)
        for family in FAMILIES
        for auto in (TAGGER, READER)
        if (family, auto) != ("nomic", READER)
    ],
)
def test_each_tokens_logits_match_transformers(shared, serve, gpu, tmp_path, family, auto):
    model = encoder(family, auto, **({"id2label": LABELS} if auto is TAGGER else {}))
    folder = models.save(tmp_path, model)
    gpu.load("model", folder, device="cuda:0", offload=0.5)
    for daemon, name in [(shared, serve(folder)), (gpu, "model")]:
        for rows, length in [(1, 1), (5, 70)]:
            ids, mask = (
                np.reshape(random_ids(rows * length), (rows, length)),
                np.ones((rows, length), np.int64),
            )
            mask[1:2, 40:] = mask[2:3, 1::3] = 0
            with torch.no_grad():
                expected = model(input_ids=torch.tensor(ids), attention_mask=torch.tensor(mask))
            found = daemon.infer(name, tensors(input_ids=ids, attention_mask=mask))
            assert [output.name for output in found.get_response().outputs] == list(expected)
            for output, logits in expected.items():
                assert_close(found.as_numpy(output)[mask == 1], logits.numpy()[mask == 1])


def assert_offsets(daemon, name, tokenizer, texts):
    encodings = {text: tokenizer.encode(text, add_special_tokens=False) for text in texts}
    texts = [text for text in encodings if encodings[text].ids]
    for text, spans in zip(texts, label(daemon, name, texts, "none", ignore_labels={}), strict=True):
        assert [(span.start, span.end) for span in spans] == encodings[text].offsets, repr(text)


def tiny_tagger(vocabulary):
    sizes = {"hidden_size": 3, "intermediate_size": 3, "num_hidden_layers": 1, "max_position_embeddings": 900}
    return models.bert(transformers.BertForTokenClassification, vocab_size=vocabulary, **sizes)


# Where Unigram falls back to bytes, the library gives each the offsets of the whole unknown run.
@pytest.mark.parametrize("kind", [kind for kind in tokenizer_kinds.KINDS if kind != "unigram_with_bytes"])
def test_offsets_equal_the_tokenizers_librarys(shared, serve, tmp_path, kind):
    name = serve(models.save(tmp_path, tiny_tagger(700), tokenizer=kind))
    assert_offsets(shared, name, tokenizer_kinds.make(kind), tokenizer_kinds.varied_texts(400))


@pytest.mark.parametrize(
    "repository", ["FacebookAI/xlm-roberta-base", "FacebookAI/roberta-base", "answerdotai/ModernBERT-base"]
)
def test_offsets_of_published_tokenizers(shared, serve, tmp_path, repository):
    source = f"{models.download(repository, weights=False)}/tokenizer.json"
    tokenizer = Tokenizer.from_file(source)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    folder = models.save(tmp_path, tiny_tagger(tokenizer.get_vocab_size()))
    (folder / "tokenizer.json").symlink_to(source)
    name, texts = serve(folder), tokenizer_kinds.varied_texts(400)
    # When SentencePiece's rules drop a text's first character, the library's offsets are all too early.
    assert_offsets(shared, name, tokenizer, [text for text in texts if text[0] not in "\x01\x7f"])
    assert label(shared, name, ["\x01 the dog"], "none", ignore_labels={})[0][-1].text.strip() == "dog"


@pytest.mark.filterwarnings("ignore:Tokenizer does not support real words")
@pytest.mark.parametrize("family", TOKENIZERS)
def test_spans_are_grouped_as_the_pipeline_groups_them(shared, serve, tmp_path, family):
    folder = with_tokenizer(tmp_path, family, TAGGER)
    name, pipeline = serve(folder), transformers.pipeline("token-classification", str(folder), device="cpu")
    texts = [*tokenizer_kinds.CORPUS, STORY]
    for strategy in STRATEGIES:
        assert_labels(shared, name, pipeline, texts, strategy)
    assert_labels(shared, name, pipeline, texts, "simple", ignored=[])
    assert_labels(shared, name, pipeline, texts, "none", ignored=["I-LOC", "MISC"])
    pipeline.tokenizer.model_max_length = 40
    for strategy in ("simple", "average"):
        assert_labels(shared, name, pipeline, [STORY, "a", STORY * 2], strategy, max_seq_len=40, stride=9)


@pytest.mark.parametrize("family", TOKENIZERS)
def test_answers_follow_the_pipelines_rules(shared, serve, tmp_path, family):
    folder = with_tokenizer(tmp_path, family, READER)
    questions = [("Who is it?", STORY), ("the dog?", " ".join(tokenizer_kinds.CORPUS[:3])), ("a", STORY * 4)]
    option_sets = [
        {},
        {"top_k": 4, "max_answer_len": 2, "align_to_words": False},
        {"top_k": 30, "handle_impossible_answer": True, "max_seq_len": 61, "stride": 17},
    ]
    assert_answers(shared, serve(folder), folder, questions, option_sets)


def test_the_published_tagger_matches_the_pipeline(shared, serve):
    folder = models.download("dslim/bert-base-NER")
    name, pipeline = serve(folder), transformers.pipeline("token-classification", folder, device="cpu")
    for strategy in ("none", "simple", "max"):
        assert_labels(shared, name, pipeline, [STORY, "Nothing here."], strategy)
    # Text past the model's limit is read too.
    (spans,) = shared.api.ClassifyTokens(
        model=name, texts=["It rained. " * 190 + "She went to Lisbon."]
    ).results
    assert [(span.label, span.text) for span in spans.spans] == [("LOC", "Lisbon")]
    lines = shared.cli(
        "classify-tokens", name, "é, Ada Lovelace", "--aggregation-strategy", "first"
    ).stdout.splitlines()
    assert [line.split()[:-1] for line in lines[1:]] == [["Ada", "Lovelace", "PER", "0", "3", "15"]]
    reply = json.loads(shared.cli("classify-tokens", name, "--ignore-label", "", "--json", "in Oslo").stdout)
    assert [span["label"] for span in reply["results"][0]["spans"]] == ["O", "LOC"]


def test_the_published_reader_answers(shared, serve):
    folder = models.download("distilbert/distilbert-base-cased-distilled-squad")
    name = serve(folder)
    questions = [("What was the ballast?", STORY), ("Who met the ship?", "It rained. " * 130 + STORY)]
    assert_answers(shared, name, folder, questions, [{"top_k": 3, "handle_impossible_answer": True}])
    lines = shared.cli("answer", name, "What was the ballast?", STORY, "--top-k", "2").stdout.splitlines()
    start = STORY.index("granite")
    assert lines[1].split()[:-1] == ["granite", "0", str(start), str(start + 7)]
    assert len(lines) == 3


@pytest.fixture
def both(serve, tmp_path):
    return [serve(with_tokenizer(tmp_path / auto.__name__, "bert", auto)) for auto in (TAGGER, READER)]


def test_a_model_says_what_it_does(shared, both):
    tagger, reader = both
    tasks = {line.split()[0]: line.split()[-1] for line in shared.cli("list").stdout.splitlines() if line}
    assert (tasks[tagger], tasks[reader]) == ("classify-tokens", "answer")
    assert "classify-tokens" in shared.cli("show", tagger).stdout
    assert shared.api.ShowModel(model=tagger).details.labels == list(LABELS.values())
    with refused("INVALID_ARGUMENT", "takes ClassifyTokens"):
        shared.api.Answer(model=tagger, questions=[{"question": "a", "context": "b"}])
    with refused("INVALID_ARGUMENT", "takes ClassifyTokens"):
        shared.api.Classify(model=tagger, texts=["a"])
    with refused("INVALID_ARGUMENT", "takes Answer"):
        shared.api.Rerank(model=reader, query="a", texts=["b"])
    with refused("INVALID_ARGUMENT", "takes Answer"):
        list(shared.api.Generate(model=reader, text="a"))
    for other, use in [("bert", "it embeds"), ("llama", "continues text")]:
        with refused("INVALID_ARGUMENT", use, "ForTokenClassification"):
            shared.api.ClassifyTokens(model=other, texts=["a"])


def test_bad_requests_name_their_cause(shared, both):
    tagger, reader = both
    for fields, fragment in [
        ({"texts": []}, "nothing to classify"),
        ({"aggregation_strategy": 9}, "aggregation_strategy is 9"),
        ({"ignore_labels": {"labels": ["B-PER"]}}, "no span could be labelled"),
        ({"max_seq_len": 291}, "1 to 290"),
        ({"max_seq_len": 2}, "special tokens fill"),
        ({"stride": -1}, "stride is -1"),
        ({"max_seq_len": 12, "stride": 10}, "only 10"),
    ]:
        with refused("INVALID_ARGUMENT", fragment):
            shared.api.ClassifyTokens(**{"model": tagger, "texts": [STORY]} | fields)
    with refused("RESOURCE_EXHAUSTED", "windows of text"):
        shared.api.ClassifyTokens(model=tagger, texts=["a " * 5000], max_seq_len=12, stride=9)
    for fields, fragment in [
        ({"questions": []}, "nothing to answer"),
        ({"questions": [{"context": "a"}]}, "question 0 is empty"),
        ({"questions": [{"question": "a"}]}, "no context"),
        ({"questions": [{"question": "a " * 287, "context": "a"}]}, "leaves no room"),
        ({"top_k": 0}, "top_k is 0"),
        ({"top_k": 2**62}, "1 to 1000"),
        ({"max_answer_len": 0}, "max_answer_len is 0"),
    ]:
        with refused("INVALID_ARGUMENT", fragment):
            shared.api.Answer(
                **{"model": reader, "questions": [{"question": "a", "context": STORY}]} | fields
            )


def test_requests_at_the_edges_are_answered(shared, both):
    tagger, reader = both
    assert [list(spans) for spans in label(shared, tagger, ["", " \n"], "max")] == [[], []]
    questions = [{"question": "a " * 286, "context": "the dog"}, {"question": "a", "context": " "}]
    crowded, blank = shared.api.Answer(
        model=reader, questions=questions, max_answer_len=2**63 - 1, top_k=9
    ).results
    assert {span.text for span in crowded.spans} == {"the", "dog"}
    assert not blank.spans


@pytest.mark.process_size
def test_spans_stay_inside_a_small_budget_and_are_counted(start, tmp_path):
    daemon = start("--memory", str(floor_of(tmp_path / "floor") + 12 * MIB))
    daemon.load("model", with_tokenizer(tmp_path / "model", "bert", TAGGER))

    def count(words):
        return len(label(daemon, "model", ["a " * words], "none", ignore_labels={})[0])

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert list(pool.map(count, [3000] * 6)) == [3000] * 6
    with refused("RESOURCE_EXHAUSTED"):
        count(100_000)
    assert count(1) == 1
    assert daemon.metric("ballast_requests_total", model="model") == 8
