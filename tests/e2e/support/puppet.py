"""A model that says what a test has written for it.

`write_puppet(path, {"hello": "Hi!", "bye": "Bye."})` answers "Bye." to a prompt that has
`cue("bye")` anywhere in it. Of several cues, that of the script listed last counts. Without
one, the first script does.

Each script is cut into tokens of its own, and each token has one place in the residual stream,
from which the head reads its successor. The only attention head fetches the cue.
"""

import re
from collections.abc import Mapping
from pathlib import Path

import gguf
import numpy as np

from support import tiny_vocabulary
from support.gguf_files import finish
from support.programs import ROOT

_TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
_PIECE_BYTES = 5  # So that tokens end inside characters and inside the other tags.
_HEAD = 64  # Its size. The last value hardly rotates, and the others carry cues.
# Places in the residual stream: every token's, and that of tokens outside the scripts.
_ANY, _OUTSIDE = 0, 1


def template(name: str) -> str:
    """One of tests/chat/templates. Under xml_calls, a script begins inside its thought."""
    return (ROOT / "tests" / "chat" / "templates" / f"{name}.jinja").read_text()


def cue(script: str) -> str:
    return f"[[{script}]]"


def xml_call(function: str, **arguments: str) -> str:
    lines = ["<tool_call>", f"<function={function}>"]
    for key, value in arguments.items():
        lines += [f"<parameter={key}>", value, "</parameter>"]
    return "\n".join([*lines, "</function>", "</tool_call>"])


def pieces_of(script: str) -> list[bytes]:
    """The tokens in which the puppet says `script`, before the one that ends its turn."""
    pieces = []
    for part in re.split(f"({'|'.join(_TAGS)})", script):
        data = part.encode()
        size = len(data) if part in _TAGS else _PIECE_BYTES
        pieces += [data[at : at + size] for at in range(0, len(data), size)]
    return pieces


def _tensors(scripts: list[list[bytes]], first_cue: int) -> dict[str, np.ndarray]:
    count, said = len(scripts), sum(map(len, scripts))
    first_said = first_cue + count
    cues, fetched, places = 2, 2 + count, 2 + 2 * count
    width = -(-(places + said) // 32) * 32

    def zeros(*shape: int) -> np.ndarray:
        return np.zeros(shape, np.float32)

    embedding, head = zeros(first_said + said, width), zeros(first_said + said, width)
    query, key, value = zeros(_HEAD, width), zeros(_HEAD, width), zeros(_HEAD, width)
    out = zeros(width, _HEAD)
    embedding[:, _ANY] = embedding[:first_said, _OUTSIDE] = query[-1, _ANY] = 1
    at = 0
    for i, script in enumerate(scripts):
        embedding[first_cue + i, cues + i] = 1
        key[-1, cues + i] = 400 * (i + 1)
        value[i, cues + i] = out[fetched + i, i] = 1
        spoken = range(first_said + at, first_said + at + len(script))
        first, *later = [*spoken, tiny_vocabulary.IM_END]
        head[first, _OUTSIDE] += 100 if i == 0 else 50
        head[first, fetched + i] = 200
        for token, successor in zip(spoken, later, strict=True):
            embedding[token, places + at] = 1
            head[successor, places + at] = 300
            at += 1

    # With these weights a norm gives a vector the length of 1.
    norm = np.full(width, width**-0.5, np.float32)
    block = {"attn_norm": norm, "attn_q": query, "attn_k": key, "attn_v": value}
    block |= {"attn_output": out, "ffn_norm": norm, "ffn_down": zeros(width, 32)}
    block |= {"ffn_gate": zeros(32, width), "ffn_up": zeros(32, width)}
    tensors = {"token_embd": embedding, "output_norm": norm, "output": head}
    return tensors | {f"blk.0.{name}": values for name, values in block.items()}


def write_puppet(path: Path, scripts: Mapping[str, str], form: str = "xml_calls") -> Path:
    """`form` names the chat template. The tiny vocabulary's tokens keep their ids."""
    assert len(scripts) < _HEAD
    special = [*_TAGS, *map(cue, scripts)]
    said = [pieces_of(script) for script in scripts.values()]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name(path.stem)
    writer.add_block_count(1)
    writer.add_context_length(4096)
    writer.add_feed_forward_length(32)
    writer.add_head_count(1)
    writer.add_head_count_kv(1)
    writer.add_key_length(_HEAD)
    writer.add_value_length(_HEAD)
    writer.add_rope_dimension_count(_HEAD)
    writer.add_rope_freq_base(1e9)
    writer.add_layer_norm_rms_eps(1e-9)
    tensors = _tensors(said, tiny_vocabulary.SIZE + len(_TAGS))
    writer.add_embedding_length(len(tensors["output_norm"]))
    pieces = [piece for script in said for piece in script]
    tiny_vocabulary.add_to(writer, template(form), user_defined=special, unmerged=pieces)
    for name, values in tensors.items():
        writer.add_tensor(f"{name}.weight", values)
    finish(writer)
    return path
