#!/usr/bin/env python3
"""Build the small tokenizer beside this script, and record what Transformers makes of it.

usage: text.py QWEN_FOLDER

The tokenizer is a BPE with Qwen's normaliser, split pattern and special tokens. QWEN_FOLDER holds
Qwen3.8-27B's `chat_template.jinja`; of the text that it renders, only checksums are kept.
"""

import json
import sys
import zlib
from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

HERE = Path(__file__).parent
SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPECIAL = [
    "endoftext",
    "im_start",
    "im_end",
    "vision_start",
    "vision_end",
    "image_pad",
    "video_pad",
]
TEXTS = [
    "It's 2048 lines; THEY'LL   compile\r\n\r\n\tsoon.  ",
    "Съешь ещё этих мягких булок, да выпей чаю.",
    "今天的天气很好，我们去公园散步吧。",
    "cafe\u0301 and caf\u00e9, за\u0301мок, नमस्ते दुनिया, ที่นี่",
    "👩\u200d🚀 flies 🇯🇵 ✈\ufe0f!",
    "<|im_start|>user\n<think>a</think><tool_call><|im_end|>",
    "",
]
TOOL = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "<b>Погода</b> & 'wind'",
        "limits": [1, 2.0, 1e-7, 1e21, None, True],
    },
}
CALL = {
    "function": {
        "name": "weather",
        "arguments": {"town": "Тверь", "days": [1, 2], "units": {"z": 1, "a": 0.5}},
    }
}
ASK = {"role": "user", "content": " What is {{ 6 * 7 }}? "}
TURNS = [
    {"role": "system", "content": "Be brief."},
    ASK,
    {"role": "assistant", "content": "42", "reasoning_content": "Six sevens."},
    {"role": "user", "content": "谢谢"},
]
TOOL_TURNS = [
    ASK,
    {"role": "assistant", "content": None, "tool_calls": [CALL, CALL]},
    {"role": "tool", "content": "rain"},
    {"role": "tool", "content": "sun"},
]
MEDIA = [
    {
        "role": "user",
        "content": [{"type": "image"}, {"type": "video"}, {"type": "text", "text": "Compare."}],
    }
]
CHATS: list[tuple[list[Any], dict[str, Any]]] = [
    ([ASK], {}),
    ([ASK], {"enable_thinking": False}),
    ([ASK], {"reasoning_effort": "low"}),
    (TURNS, {"reasoning_effort": "medium"}),
    (TURNS, {"preserve_thinking": False}),
    (TURNS[:3], {"add_generation_prompt": False}),
    (TOOL_TURNS, {"tools": [TOOL]}),
    (MEDIA, {"add_vision_id": True}),
]


def build() -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(SPLIT), "isolated"),
            pre_tokenizers.ByteLevel(False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=400, initial_alphabet=pre_tokenizers.ByteLevel.alphabet()
    )
    tokenizer.train_from_iterator(TEXTS[:5], trainer)
    tokenizer.add_special_tokens([f"<|{name}|>" for name in SPECIAL])
    tokenizer.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    return tokenizer


def main(qwen: Path) -> None:
    built = build()
    built.save(str(HERE / "tokenizer.json"), pretty=False)
    settings = {"eos_token": "<|im_end|>", "pretokenize_regex": SPLIT}
    (HERE / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n")
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=built, eos_token="<|im_end|>")
    records: list[dict[str, Any]] = [
        {"text": text, "ids": tokenizer.encode(text)} for text in TEXTS
    ]
    for messages, variables in CHATS:
        record: dict[str, Any] = {"messages": messages, "variables": variables}
        for name, folder in ("ours", HERE), ("qwen", qwen):
            template = (folder / "chat_template.jinja").read_text()
            options = {"add_generation_prompt": True, **variables}
            text = tokenizer.apply_chat_template(
                messages, chat_template=template, tokenize=False, **options
            )
            ids = ",".join(map(str, tokenizer.encode(text)))
            record[name] = [zlib.adler32(text.encode()), zlib.adler32(ids.encode())]
        records.append(record)
    lines = [json.dumps(record, ensure_ascii=False) + "\n" for record in records]
    (HERE / "expected.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
