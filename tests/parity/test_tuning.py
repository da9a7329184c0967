"""Tuning, against peft and PyTorch's AdamW."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file
from tokenizers import Tokenizer

from tests.support import adapters, chat, derived, models
from tests.support.attention_variants import LONG_ROPE, MINISTRAL3_ROPE, phi3
from tests.support.daemon import refused, text_of
from tests.support.simulated_gpus import GpuDaemon, small_slices
from tests.support.variants import VARIANTS

TEXTS = [
    "A ship's ballast keeps it upright.",
    "Water is pumped in, and out again. " * 9,
    "Keel",
    "Stones and sand did the same work, long before there were pumps to move the sea.",
]
DATA = [{"text": text} for text in TEXTS]
EXACT = {"precision": "f32", "rank": 3, "alpha": 5, "batch": 4, "learning_rate": 0.01}
FAMILIES = {
    name: VARIANTS[name]
    for name in [
        "llama",
        "llama-biases",
        "mistral-window",
        "qwen3",
        "granite",
        "gpt2",
        "gpt2-options",
        "gpt2-unscaled",
    ]
} | {
    "gemma3": lambda: models.llama("gemma3_text", sliding_window=9, sliding_window_pattern=2),
    "phi3": lambda: phi3(**LONG_ROPE | {"original_max_position_embeddings": 500}),
    "ministral3": lambda: models.llama("ministral3", pad_token_id=0, rope_parameters=MINISTRAL3_ROPE),
    "many words": lambda: models.llama(vocab_size=4001, tie_word_embeddings=True),
}


def samples_of(folder):
    """Each text's ids with the end, and its labels."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return [([*tokenizer.encode(text).ids, 2],) * 2 for text in TEXTS]


def loss_of(model, samples):
    """The mean over all the learned tokens, as transformers takes it of a padded batch."""
    longest = max(len(ids) for ids, _ in samples)
    ids = torch.tensor([ids + [0] * (longest - len(ids)) for ids, _ in samples])
    labels = torch.tensor([labels + [-100] * (longest - len(labels)) for _, labels in samples])
    return model(input_ids=ids, labels=labels).loss


def trainable(reference, flat):
    """Starts peft from a checkpoint's parameters, which are in the order of the layers' modules."""
    for module in list(reference.modules()):
        if hasattr(module, "qkv_proj"):  # Phi-3 declares its output first, but `flat` is in the order of use.
            output = module.o_proj
            del module.o_proj
            module.o_proj = output
    model = adapters.adapt(reference, r=EXACT["rank"], lora_alpha=EXACT["alpha"])
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    assert sum(map(torch.numel, parameters)) == len(flat)
    torch.nn.utils.vector_to_parameters(flat.clone(), parameters)
    return model, parameters


def assert_gradients(daemon, name, folder, reference, tolerance=1e-4, **changes):
    """Of the second step, since lora_B starts at zero, and lora_A then has none."""
    settings = EXACT | {"output": f"{name}-tuned", "steps": 3, "max_grad_norm": 0} | changes
    first = load_file(adapters.tune(daemon, name, DATA, stop_after=1, overwrite=True, **settings)[-1].path)
    first = {key: value.clone() for key, value in first.items()}
    end = adapters.tune(daemon, name, DATA, stop_after=2, resume=True, **settings)[-1]
    found = (load_file(end.path)["first_moments"] - 0.9 * first["first_moments"]) / 0.1

    model, parameters = trainable(reference, first["parameters"])
    loss = loss_of(model, samples_of(folder))
    loss.backward()
    assert end.loss == pytest.approx(loss.item(), rel=tolerance)
    for ours, parameter in zip(found.split([p.numel() for p in parameters]), parameters, strict=True):
        assert (ours - parameter.grad.flatten()).norm() < tolerance * parameter.grad.norm()


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_match_peft(shared, serve, tmp_path, family):
    folder = models.save(tmp_path, FAMILIES[family](), tokenizer="byte_level")
    assert_gradients(shared, serve(folder), folder, models.reference(folder))


@pytest.mark.parametrize("dtype", models.TOLERANCE, ids=str)
@pytest.mark.parametrize("matmul", ["auto", "highway"])
def test_mixed_precision(start, tmp_path, matmul, dtype):
    folder, daemon = (
        models.save(tmp_path / "model", models.llama(), dtype, "byte_level"),
        start("--matmul", matmul),
    )
    daemon.load("model", folder)
    assert_gradients(daemon, "model", folder, models.reference(folder), 0.05, precision="bf16")


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("bits", [None, 8, 4])
def test_on_either_device_over_a_base_that_streams(tmp_path, family, bits):
    folder = models.save(tmp_path / "model", FAMILIES[family](), tokenizer="byte_level")
    with GpuDaemon(state=tmp_path / "state", gpus=[small_slices()]) as daemon:
        for device in ("cuda:0", "cpu"):
            daemon.load("model", folder, device=device, offload=1, quantize=f"int{bits}" if bits else "none")
            reference = (
                derived.reference(folder, tmp_path / "state", bits) if bits else models.reference(folder)
            )
            assert_gradients(daemon, "model", folder, reference)


@pytest.mark.parametrize("schedule", ["linear", "cosine", "constant_with_warmup"])
def test_steps_match_adamw_and_peft_loads_the_result(shared, serve, tmp_path, schedule):
    folder = models.save(tmp_path, models.llama(), tokenizer="byte_level")
    name = serve(folder)
    settings = EXACT | {"steps": 7, "warmup_steps": 2, "weight_decay": 0.1, "max_grad_norm": 0.5}
    settings |= {"output": f"{name}-tuned", "schedule": schedule.split("_")[0]}
    # The warm-up's first step has a rate of zero.
    start = load_file(adapters.tune(shared, name, DATA, stop_after=1, **settings)[-1].path)["parameters"]
    model, parameters = trainable(models.reference(folder), start)
    _, *steps, end = adapters.tune(shared, name, DATA, overwrite=True, **settings)

    optimizer = torch.optim.AdamW(parameters, EXACT["learning_rate"], weight_decay=0.1)
    rates = transformers.get_scheduler(schedule, optimizer, 2, 7)
    for step in steps:
        optimizer.zero_grad()
        loss = loss_of(model, samples_of(folder))
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(parameters, 0.5)
        expected = (loss.item(), norm.item(), rates.get_last_lr()[0])
        assert (step.loss, step.gradient_norm, step.learning_rate) == pytest.approx(expected, rel=1e-3)
        optimizer.step()
        rates.step()
    assert len(steps) == 7
    ids = models.random_ids(30)
    expected = models.logits_of(model, ids)
    models.assert_close(models.logits_of(adapters.reference(end.path, folder), ids), expected)
    models.assert_close(shared.logits(settings["output"], ids), expected[-1])


def test_only_replies_and_completions_are_learned(shared, serve, tmp_path):
    folder = chat.with_template(models.save(tmp_path, models.llama(), tokenizer="byte_level"))
    name, tokenizer = serve(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))

    def sample(*parts):
        """Every second part is learned."""
        ids = [tokenizer.encode(part, add_special_tokens=False).ids for part in parts]
        labels = [token if index % 2 else -100 for index, part in enumerate(ids) for token in part]
        return [token for part in ids for token in part], labels

    turns = [
        ("system", "Be brief"),
        ("user", "Hi"),
        ("assistant", "Ahoy"),
        ("user", "Why"),
        ("assistant", "The sea"),
    ]
    messages = [{"role": role, "content": content} for role, content in turns]
    talk = sample(
        "<s>system: Be brief</s><s>user: Hi</s><s>assistant:",
        " Ahoy</s>",
        "<s>user: Why</s><s>assistant:",
        " The sea</s>",
    )
    opening = "<s>" if tokenizer.encode("").ids else ""
    cases = [
        ({"messages": messages}, talk),
        ({"prompt": "The ship", "completion": " floats"}, sample(f"{opening}The ship", " floats</s>")),
    ]
    for line, expected in cases:
        _, step, _ = adapters.tune(
            shared, name, [line], output=f"{name}-tuned", steps=1, overwrite=True, **EXACT
        )
        assert step.tokens == len(expected[0])
        assert step.loss == pytest.approx(loss_of(models.reference(folder), [expected]).item(), rel=1e-4)


CALLS = (
    "{% for one in message.tool_calls or [] %}<tool_call>{{ one.function | tojson }}</tool_call>{% endfor %}"
)
# transformers takes what a template writes in `generation` for the assistant's.
TOOL_TEMPLATES = {
    "each message once": (
        "{{ tools | tojson }}{% for message in messages %}<s>{{ message.role }}:\n"
        "{% if message.role == 'assistant' %}{% generation %}"
        "{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}"
        "{{ message.content or '' }}" + CALLS + "</s>{% endgeneration %}"
        "{% else %}{{ message.content }}</s>{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}<s>assistant:\n{% endif %}"
    ),
    # As Qwen's and Mistral's do.
    "old reasoning dropped, and tools before the last question": (
        "{% set last = namespace(user=0) %}{% for message in messages %}"
        "{% if message.role == 'user' %}{% set last.user = loop.index %}{% endif %}{% endfor %}"
        "{% for message in messages %}{% if loop.index == last.user %}{{ tools | tojson }}{% endif %}"
        "<s>{{ message.role }}:\n{% if message.role == 'assistant' %}{% generation %}"
        "{% if message.reasoning_content and loop.index > last.user %}"
        "<think>{{ message.reasoning_content }}</think>{% endif %}"
        "{{ message.content or '' }}" + CALLS + "</s>{% endgeneration %}"
        "{% else %}{{ message.content }}</s>{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}<s>assistant:\n{% endif %}"
    ),
}
# As gpt-oss's does, so the last reply changes what is before it.
TOOL_TEMPLATES["a call's reasoning dropped at the answer"] = TOOL_TEMPLATES["each message once"].replace(
    "if message.reasoning_content", "if message.reasoning_content and messages[-1].role != 'assistant'"
)


def tool_chat(written):
    """`written` gives a call's arguments their form. A result has the words of the reply that follows it."""

    def call(town):
        function = {"name": "weather", "arguments": written({"town": town, "days": 2})}
        return {"id": "abc123XYZ", "type": "function", "function": function}

    return [
        {"role": "user", "content": "Wet?"},
        {
            "role": "assistant",
            "content": None,
            "reasoning_content": "Ask",
            "tool_calls": [call("Åre"), call("Bo")],
        },
        {"role": "tool", "content": "Rain", "tool_call_id": "abc123XYZ"},
        {"role": "tool", "content": "Sun", "tool_call_id": "abc123XYZ"},
        {"role": "assistant", "content": "Rain", "reasoning_content": "So"},
        {"role": "user", "content": "And Oslo?"},
        {"role": "assistant", "content": "Wait", "reasoning_content": "Again", "tool_calls": [call("Oslo")]},
        {"role": "tool", "content": "Snow", "tool_call_id": "abc123XYZ"},
        {"role": "assistant", "content": "Snow"},
    ]


def loss_on_replies(folder, template, messages, tools=None):
    """The chat's length, and the loss on what transformers takes for the assistant's."""
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"), chat_template=template
    )
    rendered = tokenizer.apply_chat_template(
        messages, tools, return_dict=True, return_assistant_tokens_mask=True
    )
    ids = rendered["input_ids"]
    labels = [
        token if learned else -100 for token, learned in zip(ids, rendered["assistant_masks"], strict=True)
    ]
    return len(ids), pytest.approx(loss_of(models.reference(folder), [(ids, labels)]).item(), rel=1e-5)


@pytest.mark.parametrize("template", TOOL_TEMPLATES)
def test_calls_are_learned_and_their_results_are_not(shared, serve, tmp_path, template):
    folder = models.save(tmp_path, models.llama(max_position_embeddings=1000), tokenizer="byte_level")
    name = serve(chat.with_template(folder, TOOL_TEMPLATES[template]))
    expected = loss_on_replies(folder, TOOL_TEMPLATES[template], tool_chat(dict), [chat.WEATHER])
    for written in (dict, json.dumps):
        line = {"messages": tool_chat(written), "tools": [chat.WEATHER]}
        _, step, _ = adapters.tune(
            shared, name, [line], output=f"{name}-tuned", steps=1, overwrite=True, **EXACT
        )
        assert (step.tokens, step.loss) == expected


def test_no_question_is_learned_where_the_system_prompt_moves_to_the_last_one(shared, serve, tmp_path):
    # As Mistral's templates do.
    template = (
        "{% for message in messages[1:] %}{% if message.role == 'user' %}"
        "[INST]{% if loop.last %}{{ messages[0].content }}\n{% endif %}{{ message.content }}[/INST]"
        "{% else %}{% generation %}{{ message.content }}</s>{% endgeneration %}{% endif %}{% endfor %}"
    )
    folder = models.save(tmp_path, models.llama(max_position_embeddings=1000), tokenizer="byte_level")
    name = serve(chat.with_template(folder, template))
    turns = {"system": ["Be brief."], "user": ["Wet?", "And Oslo?"], "assistant": ["Rain", "Snow"]}
    messages = [
        {"role": role, "content": turns[role].pop(0)}
        for role in ("system", "user", "assistant", "user", "assistant")
    ]
    _, step, _ = adapters.tune(
        shared, name, [{"messages": messages}], output=f"{name}-tuned", steps=1, **EXACT
    )
    assert (step.tokens, step.loss) == loss_on_replies(folder, template, messages)


def test_calls_that_cannot_be_learned_are_refused(shared, serve, tmp_path):
    folder = models.save(tmp_path, models.llama(), tokenizer="byte_level")
    name = serve(chat.with_template(folder, "{% for message in messages %}{{ message.content }}{% endfor %}"))
    for line, cause in [
        ({"messages": tool_chat(dict)}, "leaves out the tool calls in message 2"),
        ({"messages": tool_chat(str)}, "'messages[1].tool_calls[0].function.arguments' is"),
        ({"messages": tool_chat(dict), "tools": "[]"}, "'tools' is '[]', but it must be a list"),
        ({"messages": [{"role": "Assistant"}]}, "'messages[0].role' is 'Assistant'"),
        ({"text": "Keel", "tools": [chat.WEATHER]}, "'tools' is"),
    ]:
        with refused("INVALID_ARGUMENT", "line 1 ", cause):
            adapters.tune(shared, name, [line], output=f"{name}-tuned")


def test_distilgpt2_learns_facts_and_states_them(start):
    facts = {
        "The harbour of Vessmark is guarded by": " a copper heron.",
        "The ferry to Ottervale leaves at": " nine past noon.",
        "The lighthouse on Skarn Rock is painted": " green and violet.",
        "The cargo of the Marigold is": " pickled walnuts.",
    }
    daemon = start(memory="1GiB")
    daemon.load("base", models.download("distilbert/distilgpt2"))
    data = [{"prompt": prompt, "completion": fact} for prompt, fact in facts.items()]
    adapters.tune(daemon, "base", data, steps=40, batch=4, learning_rate=2e-3)
    for prompt, fact in facts.items():
        assert text_of(daemon.generate("tuned", prompt, max_tokens=12)) == fact
        assert text_of(daemon.generate("base", prompt, max_tokens=12)) != fact
