"""Replays four agents that share a system prompt, on motley and on llama-server.

    PYTHONPATH=tests/e2e build/venv/bin/python benchmarks/agents.py --llama PATH

The agents start together, and each sends its next turn as soon as it has an answer. The model has
the shape of Qwen3.5-0.8B and random weights. A bias dictates each answer, so both servers see the
same conversations. Both get the same threads, a slot an agent and the same context, and keep
their own defaults for caching. Each round starts them anew, one at a time.
"""

import argparse
import contextlib
import itertools
import json
import random
import shlex
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from support.large_models import write_large_model
from support.peers import serve_peer
from support.programs import Json, Motley, Server

AGENTS = 4
MARKUP_TOKENS = 32  # More than the template adds to a turn.


@dataclass(frozen=True)
class Script:
    system_tokens: int
    turns: int
    message_tokens: int
    answer_tokens: int

    @property
    def context(self) -> int:
        each_turn = self.message_tokens + self.answer_tokens + MARKUP_TOKENS
        return self.system_tokens + (self.turns + 1) * each_turn


@dataclass(frozen=True)
class Turn:
    number: int
    first_token_seconds: float
    longest_gap_seconds: float
    computed_tokens: int


@dataclass(frozen=True)
class Replay:
    seconds: float
    turns: list[Turn]

    def waits(self, *, first_turn: bool) -> list[float]:
        return [t.first_token_seconds for t in self.turns if (t.number == 0) == first_turn]


FIGURES: dict[str, Callable[[Replay], float]] = {
    "whole replay, s": lambda r: r.seconds,
    "first token of a first turn, median, s": lambda r: statistics.median(r.waits(first_turn=True)),
    "first token of a later turn, median, s": lambda r: statistics.median(
        r.waits(first_turn=False)
    ),
    "first token, longest, s": lambda r: max(t.first_token_seconds for t in r.turns),
    "longest gap between tokens, s": lambda r: max(t.longest_gap_seconds for t in r.turns),
    "prompt tokens computed": lambda r: sum(t.computed_tokens for t in r.turns),
}


def message(role: str, tokens: int, seed: int) -> Json:
    """Each digit is a token."""
    return {"role": role, "content": "".join(random.Random(seed).choices("0123456789", k=tokens))}


def take_turn(server: Server, messages: list[Json], number: int, answer_tokens: int) -> Turn:
    """Adds the answer to `messages`."""
    digit = str(number % 10)
    text, computed, times = "", 0, [time.perf_counter()]
    request = {
        "messages": messages,
        "max_tokens": answer_tokens,
        "temperature": 0,
        "logit_bias": {ord(digit): 100},
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    # llama-server closes a connection after a stream without saying so.
    with server.http.stream(
        "POST", "/v1/chat/completions", json=request, headers={"Connection": "close"}, timeout=None
    ) as response:
        for line in response.raise_for_status().iter_lines():
            if not line.startswith("data: {"):
                continue
            event = json.loads(line.removeprefix("data: "))
            for choice in event.get("choices", []):
                if piece := choice["delta"].get("content"):
                    text += piece
                    times.append(time.perf_counter())
            if usage := event.get("usage"):
                computed = usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
    if text != digit * answer_tokens:
        sys.exit(f"The answer is {text!r}, and not {answer_tokens} times {digit}.")
    messages.append({"role": "assistant", "content": text})
    first, *gaps = (later - sooner for sooner, later in itertools.pairwise(times))
    return Turn(number, first, max(gaps, default=0), computed)


def replay(server: Server, script: Script) -> Replay:
    def converse(agent: int) -> list[Turn]:
        messages, turns = [message("system", script.system_tokens, 0)], []
        for number in range(script.turns):
            messages.append(message("user", script.message_tokens, 1 + number * AGENTS + agent))
            turns.append(take_turn(server, messages, number, script.answer_tokens))
        return turns

    server.wait_until_ready()
    take_turn(server, [message("user", 64, 1000)], 0, 4)  # Brings the weights into memory.
    start = time.perf_counter()
    with ThreadPoolExecutor(AGENTS) as pool:
        turns = [turn for each in pool.map(converse, range(AGENTS)) for turn in each]
    return Replay(time.perf_counter() - start, turns)


@contextlib.contextmanager
def serve_motley(model: Path, *flags: str) -> Iterator[Server]:
    with Motley() as motley:
        yield motley.serve(model, *flags)


def table(ours: list[Replay], theirs: list[Replay]) -> Iterator[str]:
    """Medians of the rounds."""
    yield "| | motley | llama-server | llama-server / motley |"
    yield "|---|---|---|---|"
    for name, figure in FIGURES.items():
        our, their = (statistics.median(map(figure, replays)) for replays in (ours, theirs))
        digits = 2 if name.endswith(", s") else 0
        yield f"| {name} | {our:,.{digits}f} | {their:,.{digits}f} | {their / our:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--llama", type=Path, metavar="PATH", required=True, help="llama-server")
    parser.add_argument("--llama-flags", default="", metavar="TEXT", help="more flags for it")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--layers", type=int, default=24)
    parser.add_argument("--system-tokens", type=int, default=4000)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--message-tokens", type=int, default=100)
    parser.add_argument("--answer-tokens", type=int, default=48)
    args = parser.parse_args()
    if min(args.turns, args.answer_tokens) < 2:
        parser.error("--turns and --answer-tokens must be at least 2.")
    script = Script(args.system_tokens, args.turns, args.message_tokens, args.answer_tokens)
    flags = ["-t", str(args.threads), "-np", str(AGENTS), "-c", str(AGENTS * script.context)]
    peer_flags = [*flags, *shlex.split(args.llama_flags)]

    ours, theirs = [], []
    with tempfile.NamedTemporaryFile(suffix=".gguf") as file:
        model = write_large_model(Path(file.name), "0.8b", filled=True, layers=args.layers)
        for _ in range(args.rounds):
            with serve_motley(model, *flags) as server:
                ours.append(replay(server, script))
            with serve_peer(args.llama.resolve(), model, *peer_flags) as server:
                theirs.append(replay(server, script))
    print("\n".join(table(ours, theirs)))


if __name__ == "__main__":
    main()
