"""Answers during which something goes wrong."""

import json
from collections.abc import Callable

from support.programs import Server


def streamed(
    server: Server, prompt: list[int], count: int, mishap: Callable[[], object] = lambda: None
) -> list[int]:
    """The tokens of a sampled answer. `mishap` is called once the first has come."""
    request = {"n_predict": count, "ignore_eos": True, "temperature": 2, "seed": 1}
    tokens: list[int] = []
    for event in map(json.loads, server.stream("/completion", prompt=prompt, **request)):
        assert "error" not in event, event
        if event["tokens"] and not tokens:
            mishap()
        tokens += event["tokens"]
    assert len(tokens) == count, f"{len(tokens)} tokens came back instead of {count}"
    return tokens


def restarts(server: Server) -> int:
    return server.log().count("The workers are starting again.")
