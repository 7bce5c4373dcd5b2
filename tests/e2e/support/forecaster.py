"""One errand for every dialect: a puppet that thinks, answers and asks for the weather."""

import json
from pathlib import Path
from typing import Any

from support.programs import Json, Motley, Server
from support.puppet import cue, write_puppet, xml_call

NAME = "forecaster"
CONTEXT = 1024
THOUGHT = "It is May."
ANSWER = "🙂 Rain, then 太阳."
PATCH = "*** Begin\n+a < b\n*** End"

PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["city"],
}
FUNCTION = {"name": "weather", "description": "Forecasts.", "parameters": PARAMETERS}
ARGUMENTS = [{"city": "007", "days": 2}, {"city": "北京"}]

VERDICT = {"wet": True}
VERDICT_SCHEMA = {
    "type": "object",
    "properties": {"wet": {"const": True}},
    "required": ["wet"],
    "additionalProperties": False,
}

_THINKS = f"{THOUGHT}\n</think>\n\n"
_CALLS = [xml_call("weather", city="007", days="2"), xml_call("weather", city="北京")]
SCRIPTS = {
    "answer": _THINKS + ANSWER,
    "blunt": ANSWER,  # For a prompt that has closed the thought.
    "calls": _THINKS + "Wait.\n" + "\n".join(_CALLS),
    "codex": _THINKS + xml_call("patch", input=PATCH) + "\n" + xml_call("sky__weather", city="x"),
}

UNREAD_FILE = (
    "[A file was attached here, but this server cannot read it. "
    "Its content is needed as plain text.]"
)
# The cache compares whole pages, so this pushes all that comes before it into one.
PADDING = "0123456789" * 4
_PAGE_TOKENS = 32


def serve(motley: Motley, folder: Path) -> Server:
    model = write_puppet(folder / f"{NAME}.gguf", SCRIPTS)
    return motley.serve(model, "-a", NAME, "-c", CONTEXT, "-t", 1)


def ask(script: str = "answer") -> list[Json]:
    return [{"role": "user", "content": f"Rain?{cue(script)}"}]


def past_calls(**fields: Any) -> Json:
    """The message in which the puppet made its calls, as OpenAI's chat has it."""
    functions = [{"name": "weather", "arguments": json.dumps(each)} for each in ARGUMENTS]
    calls = [{"id": f"c{i}", "type": "function", "function": f} for i, f in enumerate(functions)]
    return {"role": "assistant", "tool_calls": calls, **fields}


def assert_last_prompt_was(server: Server, tokens: int, messages: list[Json], **chat: Any) -> None:
    """Checks that a prompt of so many tokens has just been sent, and that it was this chat's."""
    assert PADDING in json.dumps(messages[-1])
    usage = server.post("/v1/chat/completions", messages=messages, max_tokens=1, **chat)["usage"]
    assert usage["prompt_tokens"] == tokens
    assert usage["prompt_tokens_details"]["cached_tokens"] >= tokens - _PAGE_TOKENS
