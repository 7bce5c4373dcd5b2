"""Measures what drafting costs on a model that has an MTP block.

    PYTHONPATH=tests/e2e build/venv/bin/python benchmarks/drafting.py MODEL.gguf [SERVE_FLAG...]

Two servers are timed in turn, one of which never drafts. With random weights no draft is
accepted, which shows the price of trying. A bias that leaves the model one token makes every
draft right, which shows the price of checking them.
"""

import argparse
import statistics
from collections.abc import Callable
from pathlib import Path

from support.programs import Json, Motley, Server

PROMPT = list(range(100, 132))
ONE_TOKEN = {"logit_bias": [[100, 1000]]}
FOUR_ROWS = ("--spec-draft-n-min", "3", "--spec-draft-n-max", "3")


def generate(server: Server, prompt: list[int], count: int, settings: Json) -> Json:
    reply = server.post(
        "/completion", prompt=prompt, n_predict=count, temperature=0, ignore_eos=True, **settings
    )
    timings: Json = reply["timings"]
    return timings


def token_seconds(timings: Json) -> float:
    """The first token belongs to the prompt."""
    return float(timings["predicted_ms"] / 1000 / (timings["predicted_n"] - 1))


def step_seconds(timings: Json) -> float:
    steps = timings["predicted_n"] - 1 - timings.get("draft_n_accepted", 0)
    return float(timings["predicted_ms"] / 1000 / steps)


def compare(
    name: str,
    servers: tuple[Server, Server],
    ask: Callable[[Server], Json],
    measure: Callable[[Json], float],
    rounds: int,
) -> None:
    ratios, drafts, accepted = [], 0, 0
    for turn in range(rounds):
        order = servers if turn % 2 == 0 else servers[::-1]
        timings = {server: ask(server) for server in order}
        plain, drafting = (timings[server] for server in servers)
        ratios.append(measure(drafting) / measure(plain))
        drafts += drafting.get("draft_n", 0)
        accepted += drafting.get("draft_n_accepted", 0)
    print(
        f"{name}: {statistics.median(ratios):.3f} times as long "
        f"({min(ratios):.2f} to {max(ratios):.2f}); {accepted} of {drafts} drafts accepted",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--tokens", type=int, default=65)
    args, flags = parser.parse_known_args()

    def free(server: Server) -> Json:
        return generate(server, PROMPT, args.tokens, {})

    def forced(server: Server) -> Json:
        return generate(server, [100] * 32, 33, ONE_TOKEN)

    with Motley() as motley:
        motley.env.pop("CUDA_VISIBLE_DEVICES")
        common = (str(Path(args.model).resolve()), "-c", "1024", *flags)
        plain = motley.serve(*common, "--spec-type", "none")
        with motley.serve(*common, "--spec-type", "ngram", *FOUR_ROWS) as server:
            compare("A step of 4 rows", (plain, server), forced, step_seconds, args.rounds)
        with motley.serve(*common, "--spec-type", "draft-mtp") as server:
            compare("A token, with MTP", (plain, server), free, token_seconds, args.rounds)
            compare("The same, all right", (plain, server), forced, token_seconds, args.rounds)


if __name__ == "__main__":
    main()
