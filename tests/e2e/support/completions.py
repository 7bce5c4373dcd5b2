"""Asks /completion for tokens together with all of their log-probabilities."""

import dataclasses
from typing import Any

import numpy as np

from support import reference, tiny_vocabulary
from support.programs import Server
from support.random_tensors import Array
from support.tiny_models import TinyModel

SAMPLED = {"temperature": 3, "top_p": 1, "min_p": 0, "seed": 1}

# In nats. A wrong RoPE base costs 0.1 or more.
FLOAT_LIMIT = 0.01


def random_prompt(length: int, seed: int = 0) -> list[int]:
    rng = np.random.default_rng(seed)
    return [int(token) for token in rng.integers(tiny_vocabulary.SIZE, size=length)]


@dataclasses.dataclass(frozen=True, eq=False)
class Completion:
    tokens: list[int]
    logprobs: Array  # [tokens, vocabulary]: what each token was chosen from.
    cached: int  # Prompt tokens that were not computed.
    drafts: int
    accepted_drafts: int


def complete(server: Server, prompt: list[int], count: int, **settings: Any) -> Completion:
    """Generates `count` tokens of a tiny model; greedily and from a cold cache by default."""
    defaults = {"temperature": 0, "cache_prompt": False, "ignore_eos": True}
    reply = server.post(
        "/completion",
        prompt=prompt,
        n_predict=count,
        n_probs=tiny_vocabulary.SIZE,
        **defaults | settings,
    )
    steps = reply["completion_probabilities"]
    assert len(steps) == count, f"{len(steps)} tokens came back instead of {count}"
    logprobs = np.full((count, tiny_vocabulary.SIZE), np.nan)
    for row, step in zip(logprobs, steps, strict=True):
        for candidate in step["top_logprobs"]:
            row[candidate["id"]] = candidate["logprob"]
    assert np.isfinite(logprobs).all(), "some tokens have no log-probability"
    counts = (reply["timings"].get(name, 0) for name in ("cache_n", "draft_n", "draft_n_accepted"))
    return Completion([step["id"] for step in steps], logprobs, *counts)


def assert_identical(got: Completion, want: Completion) -> None:
    assert got.tokens == want.tokens, f"{got.tokens} != {want.tokens}"
    np.testing.assert_array_equal(got.logprobs, want.logprobs)


def distances(a: Array, b: Array) -> Array:
    """Each token's error in nats: the root mean square over the vocabulary."""
    return np.asarray(np.sqrt(np.mean((a - b) ** 2, axis=1)))


def errors_of(
    server: Server, model: TinyModel, prompt_length: int, count: int, **settings: Any
) -> tuple[Array, Completion]:
    """Each token's distance from the NumPy forward pass, and the completion."""
    prompt = random_prompt(prompt_length)
    got = complete(server, prompt, count, **SAMPLED, **settings)
    want = reference.logprobs(model, prompt + got.tokens[:-1])[-count:]
    return distances(got.logprobs, want), got


def assert_agrees(
    server: Server, model: TinyModel, prompt_length: int = 37, count: int = 6, **settings: Any
) -> Completion:
    errors, got = errors_of(server, model, prompt_length, count, **settings)
    # Rounding may tip a router's near tie, and that token then really is different.
    assert sum(errors > FLOAT_LIMIT) <= (1 if model.spec.moe else 0), errors
    return got
