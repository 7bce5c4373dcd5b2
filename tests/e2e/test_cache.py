"""The prompt cache: what it saves on hybrid models, that it changes nothing, and its spilling."""

import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.completions import FLOAT_LIMIT, assert_identical, complete, random_prompt
from support.programs import is_running, wait_until

SLACK = 64


def say(role, tokens, seed):
    """Each digit is a token."""
    return {"role": role, "content": "".join(random.Random(seed).choices("0123456789", k=tokens))}


def chat(server, messages, **settings):
    """An answer of digits, which are the same tokens when they come back as history."""
    return server.post(
        "/v1/chat/completions",
        messages=messages,
        max_tokens=100,
        temperature=1,
        seed=1,
        logit_bias=dict.fromkeys(map(ord, "0123456789"), 50),
        logprobs=True,
        **settings,
    )


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_agents_that_alternate_on_one_slot_redo_little_and_get_the_cold_answers(motley, tiny_model):
    # The pool holds one conversation, so the other always comes back from host memory.
    server = motley.serve(tiny_model("qwen35").path, "-c", 1280, "-np", 1, "-t", 1)
    asked = []

    def ask(messages, known):
        reply = chat(server, messages)
        assert cached(reply) >= known - SLACK
        asked.append((list(messages), reply["choices"]))
        return reply

    agents = [[say("system", 300, seed)] for seed in (1, 2)]
    known = [[0], [0]]
    for turn in range(3):
        for agent, messages in enumerate(agents):
            messages.append(say("user", 150, 10 * turn + agent))
            reply = ask(messages, known[agent][-1])
            messages.append(reply["choices"][0]["message"])
            known[agent].append(reply["usage"]["total_tokens"])
    ask([*agents[0][:3], say("user", 40, 100)], known[0][1])  # An edit of the second turn.
    ask([agents[1][0], say("user", 40, 101)], 300)  # A new task.

    for messages, choices in asked[-4:]:
        cold = chat(server, messages, cache_prompt=False)
        assert (cached(cold), cold["choices"]) == (0, choices)


def test_agents_that_come_together_compute_their_system_prompt_once(motley, tiny_model):
    server = motley.serve(tiny_model("qwen35").path, "-ub", 64, "-t", 1)
    prompts = [[say("system", 900, 0), say("user", 30, seed)] for seed in range(1, 5)]
    with ThreadPoolExecutor(len(prompts)) as pool:
        replies = list(pool.map(lambda messages: chat(server, messages), prompts))
    assert sorted(map(cached, replies)) == [0, 896, 896, 896]
    follower = max(range(4), key=lambda i: cached(replies[i]))
    cold = chat(server, prompts[follower], cache_prompt=False)
    assert cold["choices"] == replies[follower]["choices"]


@pytest.mark.parametrize(
    ("cards", "flags"),
    [
        ("", "--devices cpu,cpu -ctk q8_0 -ctv q4_0 --spec-draft-n-min 2"),
        ("", "--devices cpu,cpu,cpu -sm tensor --experts-on cpu"),
        ("p100,p104", "--devices cuda:0,cuda:1 --spec-type none"),
        ("p100,v100", "-sm tensor --n-cpu-moe 2"),
    ],
    ids=["layers", "tensors", "cards", "cards-by-tensor"],
)
def test_a_conversation_comes_back_from_host_memory(rig, tiny_model, cards, flags):
    motley, model = rig(cards), tiny_model("qwen35moe", mtp=True)
    server = motley.serve(model.path, "-c", 64, "-np", 1, *flags.split())
    assert motley.workers()[0]["device"] == ("cuda:0" if cards else "cpu")
    prompt = random_prompt(44)
    want = complete(server, prompt, 3, cache_prompt=True)
    complete(server, random_prompt(34, seed=1), 1)  # It takes the whole pool.
    got = complete(server, prompt, 3, cache_prompt=True)
    assert (want.cached, got.cached) == (0, 32)
    if cards:
        np.testing.assert_allclose(got.logprobs[0], want.logprobs[0], atol=FLOAT_LIMIT)
    else:
        assert_identical(got, want)


@pytest.mark.parametrize(("budget", "want"), [("0", 0), ("1M", 192)])
def test_the_budget_decides_what_is_kept(motley, tiny_model, budget, want):
    # A conversation takes 192 KiB.
    server = motley.serve(tiny_model().path, "-c", 224, "-np", 1, "--cache-ram", budget)

    def reused(seed):
        return complete(server, random_prompt(200, seed), 1, cache_prompt=True).cached

    assert [reused(seed) for seed in (*range(8), 6, 0)] == [0] * 8 + [want, 0]


def test_a_conversation_outlasts_its_workers(motley, tiny_model):
    server = motley.serve(tiny_model("qwen35").path, "--devices", "cpu,cpu")
    prompt = random_prompt(300)
    want = complete(server, prompt, 8, cache_prompt=True)
    workers = server.workers()
    os.kill(workers[0], signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, workers)), "the workers to end")
    got = complete(server, prompt, 8, cache_prompt=True)
    assert got.cached == 288
    assert_identical(got, want)
