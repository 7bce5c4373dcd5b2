"""Measures what drafting costs on a model that has an MTP block.

    PYTHONPATH=tests/e2e build/venv/bin/python benchmarks/drafting.py MODEL.gguf [SERVE_FLAG...]

Two servers are timed in turn, one of which never drafts. Both are started anew for each few
rounds, since a process keeps its luck with memory pages. With random weights no draft is
accepted, which shows the price of trying. A bias that leaves the model one token makes every
draft right, which shows the price of checking them.
"""

import argparse
import dataclasses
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


@dataclasses.dataclass
class Comparison:
    name: str
    ask: Callable[[Server], Json]
    measure: Callable[[Json], float]
    ratios: list[float] = dataclasses.field(default_factory=list)
    drafts: int = 0
    accepted: int = 0

    def add_round(self, plain: Server, drafting: Server) -> None:
        order = (plain, drafting) if len(self.ratios) % 2 == 0 else (drafting, plain)
        timings = {server: self.ask(server) for server in order}
        self.ratios.append(self.measure(timings[drafting]) / self.measure(timings[plain]))
        self.drafts += timings[drafting].get("draft_n", 0)
        self.accepted += timings[drafting].get("draft_n_accepted", 0)

    def __str__(self) -> str:
        low, median, high = statistics.quantiles(self.ratios, n=4)
        return (
            f"{self.name}: {median:.3f} times as long (quartiles {low:.2f} and {high:.2f}); "
            f"{self.accepted} of {self.drafts} drafts accepted"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--starts", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=4, help="for each start")
    args, flags = parser.parse_known_args()

    def free(server: Server) -> Json:
        return generate(server, PROMPT, 65, {})

    def forced(server: Server) -> Json:
        return generate(server, [100] * 32, 17, ONE_TOKEN)

    checking = Comparison("A step of 4 rows", forced, step_seconds)
    trying = Comparison("A token, with MTP", free, token_seconds)
    gaining = Comparison("The same, all right", forced, token_seconds)
    for _ in range(args.starts):
        with Motley() as motley:
            motley.env.pop("CUDA_VISIBLE_DEVICES")
            common = (str(args.model.resolve()), "-c", "1024", *flags, "--spec-type")
            plain = motley.serve(*common, "none")
            for drafting, comparisons in (
                (("ngram", *FOUR_ROWS), [checking]),
                (("draft-mtp",), [trying, gaining]),
            ):
                with motley.serve(*common, *drafting) as server:
                    for comparison in comparisons:
                        for _ in range(args.rounds):
                            comparison.add_round(plain, server)
    print(checking, trying, gaining, sep="\n")


if __name__ == "__main__":
    main()
