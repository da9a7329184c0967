"""A small chat template for each reply dialect. The unit tests read the same files."""

from pathlib import Path

FOLDER = Path(__file__).parents[1] / "unit/chat/dialects"
TEMPLATES = {
    path.stem: path.read_text() + (FOLDER / "frame.jinja").read_text()
    for path in sorted(FOLDER.glob("*.jinja"))
    if path.stem != "frame"
}
# The marks that each family's tokenizers have as special tokens.
SPECIAL = {
    "gemma": ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>', "<|tool_response>"],
    "granite": ["<|tool_call|>"],
    "harmony": [
        "<|start|>",
        "<|channel|>",
        "<|constrain|>",
        "<|message|>",
        "<|end|>",
        "<|call|>",
        "<|return|>",
    ],
    "lfm": ["<|tool_call_start|>", "<|tool_call_end|>"],
    "llama": ["<|python_tag|>", "<|eom_id|>"],
    "mistral": ["[THINK]", "[/THINK]", "[TOOL_CALLS]", "[ARGS]"],
    "mistral_ids": ["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"],
    "mistral_list": ["[TOOL_CALLS]"],
    "phi": ["<|tool_call|>", "<|/tool_call|>"],
    "tagged": [],
    "xml": [],
}
