"""Workers are killed and stopped at random, and no answer changes.

`pytest tests/e2e/test_chaos.py --faults 100 --seed 2` is a long run.
"""

import collections
import contextlib
import json
import os
import random
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.completions import random_prompt
from support.faults import restarts
from support.programs import is_running, wait_until

CLIENTS = 8
FLAGS = ("-np", CLIENTS, "-c", 2048, "-ub", 24, "-t", 1, "--spec-draft-n-min", 2)
PLANS = {
    # Its host memory is so small that it is often being overwritten when a fault comes.
    "stages": ("--devices", "cpu,cpu,cpu", "--cache-ram", 1),
    "tensors": ("--devices", "cpu,cpu", "-sm", "tensor", "--experts-on", "cpu"),
}
# With so few tokens to choose from, drafts are often right.
BIASED = {"logit_bias": [[70, 100], [71, 100]], "ignore_eos": True}
GRAMMAR = {"grammar": 'root ::= ([a-c] [0-9] ";")+ "." [a-c]{99}'}
COUNTED = ("cache_n", "draft_n_accepted")


def make_requests(count):
    """They share the start of their prompts."""
    return [
        {
            "prompt": random_prompt(70) + random_prompt(3 + 7 * number % 120, seed=number + 1),
            "n_predict": 8 + 3 * number % 40,
            "n_probs": 1,
            "temperature": 2 * (number % 3),
            "seed": number,
            "cache_prompt": number % 5 != 0,
            **(GRAMMAR if number % 4 == 1 else BIASED),
        }
        for number in range(count)
    ]


class Client:
    def __init__(self, server):
        self.server = server
        self.tokens = 0
        self.awaits_first_token = False
        self.timings = collections.Counter()

    def ask(self, request):
        """Returns the text, and each token with its log-probability."""
        text, tokens = "", []
        self.awaits_first_token = True
        for event in map(json.loads, self.server.stream("/completion", **request)):
            assert "error" not in event, event
            self.awaits_first_token = False
            self.tokens += 1
            text += event["content"]
            tokens += [(t["id"], t["logprob"]) for t in event.get("completion_probabilities", [])]
        self.timings.update({name: event["timings"].get(name, 0) for name in COUNTED})
        return text, tokens

    def repeat(self, cases, rng, done):
        while not done.is_set():
            request, want = rng.choice(cases)
            assert self.ask(request) == want, request


class Saboteur:
    """Signals the workers of one server, and nothing else."""

    def __init__(self, server, clients, running, rng):
        self.server, self.clients, self.running, self.rng = server, clients, running, rng
        self.hits = collections.Counter()

    def wait(self, condition, what):
        def holds():
            for client in self.running:
                assert not client.done(), client.result()
            return condition()

        wait_until(holds, what)

    def workers(self):
        """Without those that are still being started."""
        found = []
        for pid in self.server.workers():
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/exe").readlink().name == "motley-worker-cpu":
                    found.append(pid)
        return found

    def strike(self, moment):
        if moment == "loading":
            self.wait(self.workers, "new workers")
        elif moment == "replay":
            self.wait(self.server.is_ready, "the load")
        else:
            # Or else the server would rightly give up on its device, or on a request.
            before = [each.tokens for each in self.clients]
            self.wait(
                lambda: all(c.tokens > n for c, n in zip(self.clients, before, strict=True)),
                "every client to get on",
            )
        if moment == "prompt":
            self.wait(lambda: any(each.awaits_first_token for each in self.clients), "a prompt")

        how = self.rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGSTOP])
        place, workers = self.rng.random(), self.workers()
        with contextlib.suppress(IndexError, ProcessLookupError):
            os.kill(workers[int(place * len(workers))], how)
            self.hits[moment, how.name] += 1
        self.wait(lambda: not any(map(is_running, workers)), "the workers to be replaced")

    def run(self, faults):
        while self.hits.total() < faults:
            self.strike(self.rng.choice(["prompt", "answer"]))
            for moment in self.rng.sample(["loading", "replay"], self.rng.randint(0, 2)):
                if self.hits.total() < faults:
                    self.strike(moment)


@pytest.mark.parametrize("plan", PLANS)
def test_no_answer_changes(motley, tiny_model, pytestconfig, plan):
    faults, seed = pytestconfig.getoption("faults"), pytestconfig.getoption("seed")
    arguments = (tiny_model("qwen35moe", mtp=True).path, *FLAGS, *PLANS[plan])
    with motley.serve(*arguments, "--spec-type", "none") as calm:
        requests = make_requests(CLIENTS + faults)
        cases = [(r, Client(calm).ask(r | {"cache_prompt": False})) for r in requests]
    for request, (text, tokens) in cases:
        assert len(tokens) == request["n_predict"]
        assert "grammar" not in request or re.match("[a-c][0-9];", text)

    server = motley.serve(*arguments, env={"MOTLEY_HANG_SECONDS": "1"})
    clients, done = [Client(server) for _ in range(CLIENTS)], threading.Event()
    with ThreadPoolExecutor(CLIENTS) as pool:
        running = [
            pool.submit(client.repeat, cases, random.Random(f"{seed} {number}"), done)
            for number, client in enumerate(clients)
        ]
        saboteur = Saboteur(server, clients, running, random.Random(f"{seed} {plan}"))
        try:
            saboteur.run(faults)
            saboteur.wait(
                lambda: all(any(c.timings[name] for c in clients) for name in COUNTED),
                "the cache and drafts to be of use",
            )
        finally:
            done.set()
    for client in running:
        client.result()
    print(f"{sum(c.tokens for c in clients)} events; faults: {dict(saboteur.hits)}")
    assert restarts(server) >= faults
