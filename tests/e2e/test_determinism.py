"""How a request is computed never changes a bit of its answer."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.completions import assert_identical, complete, random_prompt

PAGE = 32
SAMPLED = {"temperature": 2, "seed": 7, "repeat_penalty": 1.2, "presence_penalty": 0.3}
THREE_STAGES = ["--devices", "cpu,cpu,cpu"]

# Between them: floats and both kinds of int8 block, dense and routed, with and without state.
MODELS = [("llama", "F32"), ("qwen3moe", "Q8_0"), ("qwen35", "F16"), ("qwen35moe", "Q4_K")]


@pytest.fixture(scope="module", params=MODELS, ids="-".join)
def model(request, tiny_model):
    return tiny_model(*request.param)


@pytest.fixture(scope="module")
def alone(module_motley, model):
    """Gives a request's answer from one worker with one thread, a cold cache and no company."""
    with module_motley.serve(model.path, "-t", 1) as server:

        @functools.cache
        def answer(prompt, count):
            return complete(server, list(prompt), count, **SAMPLED)

        yield lambda prompt, count: answer(tuple(prompt), count)


def together(server, requests, **settings):
    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(lambda r: complete(server, *r, **SAMPLED, **settings), requests))


@pytest.mark.parametrize(
    "flags",
    [
        "--devices cpu,cpu",
        "--devices cpu,cpu,cpu -ts 1,2,1",
        "--devices cpu,cpu,cpu,cpu -ub 48",
        "-t 2",
        "-t 3",
        "-ub 1 -t 1",
        "-ub 7 -b 21",
        "-c 512 -np 1",
    ],
)
def test_flags(motley, model, alone, flags):
    prompt = random_prompt(270)
    server = motley.serve(model.path, *flags.split())
    assert_identical(complete(server, prompt, 8, **SAMPLED), alone(prompt, 8))


@pytest.mark.parametrize("kernels", ["reference", "portable"])
def test_other_kernels(motley, tiny_model, kernels):
    path = tiny_model("qwen35moe", "Q8_0").path
    plain = motley.serve(path, "--kernels", kernels, "-t", 1)
    split = motley.serve(path, "--kernels", kernels, "-t", 3, "-ub", 13, *THREE_STAGES)
    requests = [(random_prompt(length), 6) for length in (5, 40, 270)]
    for got, request in zip(together(split, requests), requests, strict=True):
        assert_identical(got, complete(plain, *request, **SAMPLED))


def test_prefill_equals_decode(alone):
    prompt = random_prompt(220)
    decoded = alone(prompt, 42)
    for known in (1, 4, 5, 36, 37):
        resumed = alone(prompt + decoded.tokens[:known], 4)
        np.testing.assert_array_equal(resumed.logprobs, decoded.logprobs[known : known + 4])
        # A draw depends on the seed and the position, not on how many came before it.
        assert resumed.tokens == decoded.tokens[known : known + 4]


@pytest.mark.parametrize("flags", [[], [*THREE_STAGES, "-ub", 40]], ids=["one", "three"])
def test_concurrent_requests(motley, model, alone, flags):
    # More requests than slots, so that prompts join steps in which others decode.
    shapes = [(1, 40), (270, 8), (33, 25), (100, 3), (64, 30), (7, 1), (150, 16)]
    requests = [(random_prompt(length, seed), count) for seed, (length, count) in enumerate(shapes)]
    answers = together(motley.serve(model.path, *flags), requests)
    for got, request in zip(answers, requests, strict=True):
        assert_identical(got, alone(*request))


@pytest.mark.parametrize("flags", [[], THREE_STAGES], ids=["one", "three"])
def test_cache_reuse(motley, model, alone, flags):
    server = motley.serve(model.path, *flags)

    def reused(prompt, count=4, cache_prompt=True):
        got = complete(server, prompt, count, cache_prompt=cache_prompt, **SAMPLED)
        assert_identical(got, alone(prompt, count))
        assert got.cached % PAGE == 0
        return got.cached

    prompt = random_prompt(200)
    assert reused(prompt, 30) == 0
    assert reused(prompt) == 192
    assert reused(prompt, cache_prompt=False) == 0

    # The next turn of a chat also reuses the answer.
    next_turn = prompt + alone(prompt, 30).tokens + random_prompt(20, seed=1)
    assert 192 <= reused(next_turn) <= 224
    # A prompt's last token is always computed, since its logits are needed.
    assert reused(prompt[:192]) <= 160

    # A recurrent state cannot be rewound, so a hybrid may have to go further back.
    edited = prompt[:100] + random_prompt(100, seed=2)
    assert reused(edited) in ((0, 32, 64, 96) if model.spec.hybrid else (96,))
    # A page is known by all that precedes it, not by its own tokens.
    assert reused(prompt[PAGE:]) == 0


@pytest.mark.parametrize("cache_prompt", [False, True])
def test_requests_that_do_not_fit_together_take_turns(motley, model, alone, cache_prompt):
    # Several start together, but no two finished answers fit, so some are put back midway.
    server = motley.serve(model.path, "-c", 256, "--devices", "cpu,cpu")
    requests = [(random_prompt(40 + seed, seed), 110) for seed in range(4)]
    answers = together(server, requests, cache_prompt=cache_prompt)
    for got, request in zip(answers, requests, strict=True):
        assert_identical(got, alone(*request))


def test_the_seed_decides(motley, tiny_model):
    server = motley.serve(tiny_model().path)
    answers = [complete(server, [1, 2], 24, temperature=2, seed=seed).tokens for seed in (1, 2, 1)]
    assert answers[0] == answers[2] != answers[1]
