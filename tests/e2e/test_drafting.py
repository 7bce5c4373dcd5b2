"""Drafts from the MTP block and from repeats.

A logit bias leaves the random models only a few tokens, so their guesses are often right.
"""

import collections
import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import reference
from support.completions import assert_identical, complete, random_prompt
from support.hosts import Cluster

FEW = [70, 71]
BIASED = {"logit_bias": [[token, 100] for token in FEW]}
SAMPLED = {"temperature": 4, "top_p": 1, "min_p": 0, "seed": 3, "frequency_penalty": 0.4}
DEPTH = 3
FIXED = ("--spec-draft-n-min", DEPTH, "--spec-draft-n-max", DEPTH)
NONE = ("--spec-type", "none")
PROMPT = random_prompt(45)


def assert_partly_accepted(completion):
    assert 0 < completion.accepted_drafts < completion.drafts


def assert_drafts_are_the_references(got, model, prompt=PROMPT):
    """Replays a greedy answer with the NumPy drafter, and compares the counts."""
    tokens = prompt + got.tokens
    known = reference.hidden(model, tokens)
    size, checked, accepted = len(prompt) + 1, 0, 0
    # So many are asked for as would still be of use if all in the same step were right.
    depth = DEPTH
    # A checkpoint follows 64 tokens after the prompt's last whole page, and no draft reaches it.
    checkpoint = (len(prompt) - 1) // 32 * 32 + 64
    while size < len(tokens):
        left = len(tokens) - size - 1
        guesses = reference.drafts(model, tokens[:size], known, min(depth, left), FEW)
        guesses = guesses[: (checkpoint - size - 1) % 64]
        right = next((i for i, g in enumerate(guesses) if g != tokens[size + i]), len(guesses))
        checked, accepted, size = checked + len(guesses), accepted + right, size + right + 1
        depth = min(DEPTH, left - len(guesses))
    assert (got.drafts, got.accepted_drafts) == (checked, accepted)
    assert_partly_accepted(got)


@pytest.mark.parametrize(
    ("architecture", "changes", "flags"),
    [
        ("qwen35", {"delta_size": 64}, "-ub 16"),
        ("qwen35moe", {}, "--devices cpu,cpu,cpu -sm tensor -ts 3,2,1"),
        ("qwen35moe", {"like_ollama": True}, "--devices cpu,cpu --experts-on cpu"),
    ],
)
def test_the_block_drafts_what_its_equations_say(motley, tiny_model, architecture, changes, flags):
    model = tiny_model(architecture, mtp=True, **changes)
    server = motley.serve(model.path, *FIXED, *flags.split())
    # The second time, the drafter's cache and last hidden vector come from the first.
    for cached in (0, 32):
        got = complete(server, PROMPT, 60, cache_prompt=True, **BIASED)
        assert got.cached == cached
        assert_drafts_are_the_references(got, model)


@pytest.mark.parametrize(
    "split",
    [
        "",
        "--devices cpu,cpu,cpu -ub 5",
        "--devices cpu,cpu -sm tensor -ts 2,1 -ctk q8_0 -ctv q4_0",
        "--devices cpu,cpu,cpu --experts-on cpu",
    ],
)
def test_no_bit_of_an_answer_changes(motley, tiny_model, split):
    path = tiny_model("qwen35moe", "Q8_0", mtp=True).path
    plain = motley.serve(path, *NONE, *split.split())
    wants = [(s, complete(plain, PROMPT, 40, **BIASED | s)) for s in ({}, SAMPLED)]
    for drafting in ("draft-mtp", "ngram"):
        server = motley.serve(path, "--spec-type", drafting, *FIXED, *split.split())
        for settings, want in wants:
            got = complete(server, PROMPT, 40, **BIASED | settings)
            assert_identical(got, want)
            assert got.accepted_drafts > 0 and want.drafts == 0


@pytest.mark.parametrize(("architecture", "drafting"), [("qwen35", "auto"), ("llama", "ngram")])
def test_requests_that_crowd_each_other(motley, tiny_model, architecture, drafting):
    # No two finished answers fit, so some are put back midway.
    path = tiny_model(architecture, mtp=drafting == "auto").path
    plain = motley.serve(path, *NONE)
    flags = ("--spec-type", drafting, "--spec-draft-n-min", 1, "-c", 256, "--devices", "cpu,cpu")
    server = motley.serve(path, *flags)

    def ask(which, seed):
        prompt = random_prompt(40 + seed, seed)
        return complete(which, prompt, 100, cache_prompt=True, **BIASED | SAMPLED)

    with ThreadPoolExecutor(5) as pool:
        answers = list(pool.map(ask, [server] * 5, range(5)))
    for seed, got in enumerate(answers):
        assert_identical(got, ask(plain, seed))
        assert_partly_accepted(got)


def test_samples_keep_their_distribution(motley, tiny_model):
    model = tiny_model("qwen35", mtp=True)
    server = motley.serve(model.path, *FIXED)
    prompt, length, samples, temperature = [1, 2, 3], 4, 600, 6
    settings = {"temperature": temperature, "top_p": 1, "min_p": 0, "return_tokens": True}
    bias = [[token, 1000] for token in FEW]
    replies = [
        server.post(
            "/completion", prompt=prompt, n_predict=length, seed=seed, logit_bias=bias, **settings
        )
        for seed in range(samples)
    ]
    seen = collections.Counter(tuple(reply["tokens"]) for reply in replies)
    assert sum(reply["timings"]["draft_n_accepted"] for reply in replies) > samples / 2

    chi_square = 0
    for answer in itertools.product(FEW, repeat=length):
        weights = np.exp(reference.logprobs(model, [*prompt, *answer[:-1]])[-length:] / temperature)
        chances = weights[range(length), answer] / weights[:, FEW].sum(axis=1)
        expected = samples * chances.prod()
        chi_square += (seen[answer] - expected) ** 2 / expected
    assert chi_square < 37.7  # Passed 999 times in 1,000, with 15 degrees of freedom.


@pytest.mark.parametrize(
    ("cards", "flags"),
    [
        ("p100,p104", "--devices cuda:0,cuda:1 -sm tensor"),
        ("gtx960,v100", "--devices cuda:0,cuda:1 -sm layer --experts-on cpu"),
    ],
)
def test_on_cards(rig, tiny_model, cards, flags):
    model = tiny_model("qwen35moe", mtp=True, layers=2)
    server = rig(cards).serve(model.path, "-c", 256, *FIXED, *flags.split())
    assert_drafts_are_the_references(complete(server, PROMPT[:5], 24, **BIASED), model, PROMPT[:5])


def test_another_host_gets_the_block_and_the_embeddings(tiny_model):
    model = tiny_model("qwen35moe", mtp=True, like_ollama=True)
    with contextlib.ExitStack() as stack:
        cluster = Cluster(stack)
        cluster.join("a")
        server = cluster.serve(model.path, "--devices", "cpu,a/cpu", *FIXED, expect=1)
        assert_drafts_are_the_references(complete(server, PROMPT, 40, **BIASED), model)


def test_limits_cut_through_accepted_drafts(motley, tiny_model):
    server = motley.serve(tiny_model("qwen35", mtp=True).path, "-c", 64, *FIXED)
    only_a = {"prompt": [1, 2], "logit_bias": [["a", 100]], "temperature": 0}
    assert server.post("/completion", n_predict=7, **only_a)["content"] == "a" * 7
    assert server.post("/completion", stop=["aaa"], **only_a)["tokens_predicted"] == 3
    full = server.post("/completion", **only_a)
    assert full["content"] == "a" * 62 and full["timings"]["draft_n_accepted"] > 40


@pytest.mark.parametrize(
    ("changes", "flags", "notice"),
    [
        ({}, ["--spec-type", "draft-mtp"], "no multi-token-prediction block"),
        ({"mtp": True, "without": "blk.4.nextn.hnorm.weight"}, [], "nextn.hnorm.weight is missing"),
    ],
)
def test_a_model_runs_without_a_block_it_cannot_have(motley, tiny_model, changes, flags, notice):
    server = motley.serve(tiny_model("qwen35", **changes).path, *flags)
    assert complete(server, PROMPT, 8, **BIASED).drafts == 0
    assert "Drafting is off" in server.log() and notice in server.log()
