"""A byte-level BPE vocabulary with ChatML. The id of byte b is b."""

import re
from collections.abc import Sequence
from pathlib import Path

import gguf

from support.gguf_files import copy_with

TEMPLATE = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

_MERGES = [
    (left.replace("_", " ").encode(), right.encode())
    for left, right in re.findall(
        r"(\S+)\+(\S+)",
        "t+h th+e i+n e+r a+n o+n r+e a+t e+n o+r e+s i+s o+u l+l in+g an+d u+s us+er "
        "_+t _+a _+the _+and",
    )
]
_CONTROLS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]


def _spell(text: bytes) -> str:
    """Writes bytes as byte-level BPE does: those that are not visible move to U+0100 onward."""
    hidden = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    return "".join(chr(0x100 + hidden.index(b) if b in hidden else b) for b in text)


PIECES = [bytes([b]) for b in range(256)] + [left + right for left, right in _MERGES]
END_OF_TEXT, IM_START, IM_END = range(len(PIECES), len(PIECES) + len(_CONTROLS))
SIZE = len(PIECES) + len(_CONTROLS)  # 281, a prime, so no tile divides it.

# The tokens that are printable ASCII.
PRINTABLE = [i for i, piece in enumerate(PIECES) if all(0x20 <= b < 0x7F for b in piece)]


def add_to(
    writer: gguf.GGUFWriter,
    template: str | None,
    size: int = SIZE,
    user_defined: Sequence[str] = (),
    unmerged: Sequence[bytes] = (),
) -> None:
    """Beyond SIZE come `user_defined`, `unmerged`, and words up to `size`.

    No text is encoded to the last two.
    """
    words = [*map(_spell, unmerged)]
    first_padding = SIZE + len(user_defined) + len(words)
    words += [_spell(b" ") + f"w{token}" for token in range(first_padding, size)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list([*map(_spell, PIECES), *_CONTROLS, *user_defined, *words])
    writer.add_token_types(
        [gguf.TokenType.NORMAL] * len(PIECES)
        + [gguf.TokenType.CONTROL] * len(_CONTROLS)
        + [gguf.TokenType.USER_DEFINED] * len(user_defined)
        + [gguf.TokenType.NORMAL] * len(words)
    )
    writer.add_token_merges([f"{_spell(left)} {_spell(right)}" for left, right in _MERGES])
    writer.add_bos_token_id(END_OF_TEXT)
    writer.add_eos_token_id(IM_END)
    writer.add_add_bos_token(False)
    if template is not None:
        writer.add_chat_template(template)


# Further control tokens. They take the ids of bytes that UTF-8 never has, so no weight changes.
MARKUP = {
    f"<|{name}|>": 0xF5 + i
    for i, name in enumerate(
        [
            *("vision_start", "image_pad", "vision_end"),
            *("fim_prefix", "fim_suffix", "fim_middle", "repo_name", "file_sep"),
        ]
    )
}


def copy_with_markup(model: Path, path: Path) -> Path:
    """Writes a copy of `model` that has MARKUP."""
    fields = gguf.GGUFReader(model).fields
    tokens_key, types_key = "tokenizer.ggml.tokens", "tokenizer.ggml.token_type"
    tokens, types = fields[tokens_key].contents(), fields[types_key].contents()
    for spelling, token in MARKUP.items():
        tokens[token], types[token] = spelling, int(gguf.TokenType.CONTROL)
    return copy_with(model, path, {tokens_key: tokens, types_key: types})
