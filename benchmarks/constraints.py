"""Measures what a grammar or a schema costs in decode speed, with 248,320 tokens.

    PYTHONPATH=tests/e2e build/venv/bin/python benchmarks/constraints.py [SERVE_FLAG...]

The model has the shape of Qwen3.5-0.8B, random weights, and made-up tokens of the kinds that a
multilingual vocabulary has; --model takes a real one instead. Free and bound answers are timed
in turn. Each bound one has a grammar that the server has not seen, so that it knows no mask yet.
"""

import argparse
import os
import random
import statistics
import string
import time
from collections.abc import Callable
from pathlib import Path

from drafting import PROMPT, token_seconds

from support import tiny_vocabulary
from support.large_models import write_large_model
from support.programs import Json, Motley, Server

VOCABULARY = 248_320
LETTERS = "eeeeeeeeeetttttttaaaaaaooooooiiiiiinnnnnnsssssrrrrrhhhllllddddcccuuummmffppggwybvkxjqz"
MARKS = '"""\'\',,..::;;(())[]{{}}<>//\\\\--__==**+!?#$%&@|`'
SCRIPTS = [(0x430, 32), (0x430, 32), (0x627, 36), (0xE01, 46), (0xAC00, 2000), (0x3041, 86)]


def made_up_tokens(count: int) -> list[bytes]:
    rng = random.Random(0)

    def run(characters: str, longest: int) -> str:
        return "".join(rng.choices(characters, k=round(rng.triangular(1, longest, longest / 3))))

    def word() -> str:
        text = run(LETTERS, 14)
        return rng.choice(["", " ", " "]) + rng.choice([text, text, text.title()])

    def foreign() -> str:
        first, size = rng.choice(SCRIPTS)
        letters = (chr(first + rng.randrange(size)) for _ in range(rng.randint(2, 7)))
        return rng.choice(["", " "]) + "".join(letters)

    def chinese() -> str:
        return "".join(chr(0x4E00 + rng.randrange(8000)) for _ in range(rng.randint(1, 4)))

    # How many in a thousand are of each kind.
    kinds: list[tuple[int, Callable[[], bytes]]] = [
        (420, lambda: word().encode()),
        (240, lambda: foreign().encode()),
        (220, lambda: chinese().encode()),
        (70, lambda: (rng.choice(MARKS + "\t") + run(LETTERS, 10)).encode()),
        (40, lambda: (rng.choice(["", " "]) + run(MARKS, 5) + "\n" * rng.randrange(3)).encode()),
        (6, lambda: chinese().encode()[:-1]),
        (2, lambda: (rng.choice(["", "\n"]) + run(rng.choice(" \t-=*"), 100)).encode()),
        (2, lambda: run(string.digits, 3).encode()),
    ]
    weights, makers = zip(*kinds, strict=True)
    tokens = dict.fromkeys(tiny_vocabulary.PIECES)
    while len(tokens) < len(tiny_vocabulary.PIECES) + count:
        tokens[rng.choices(makers, weights)[0]()] = None
    return list(tokens)[-count:]


def strings(round_: int) -> Json:
    """As in JSON mode, nearly all tokens are allowed nearly always."""
    return {"json_schema": {"items": {"type": "string"}, "minItems": 100 + round_}}


def records(round_: int) -> Json:
    """Short strings keep random weights moving, and each length has its own mask."""
    fields = {
        "name": {"type": "string", "maxLength": 40},
        "born": {"type": "string", "format": "date"},
        "score": {"type": "number", "minimum": 0, "maximum": 100},
        "role": {"enum": ["admin", "editor", "viewer"]},
        "tags": {"items": {"type": "string", "maxLength": 16}, "maxItems": 3},
    }
    record = {"properties": fields, "required": list(fields)}
    return {"json_schema": {"items": record, "minItems": 100 + round_}}


def emails(round_: int) -> Json:
    """The dearest kind: a narrow class that many tokens fit, under counts that seldom recur."""
    return {"json_schema": {"items": {"format": "email"}, "minItems": 100 + round_}}


def identifiers(round_: int) -> Json:
    return {"grammar": f'root ::= ([a-zA-Z_] [a-zA-Z0-9_]{{0,30}} "\\n"){{{1000 + round_}}}'}


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def generate(server: Server, count: int, seed: int, bound: Json) -> tuple[float, float]:
    """Returns the seconds that a token takes, and those of the coordinator's CPU time."""
    before = cpu_seconds(server.pid)
    timings = server.post(
        "/completion", prompt=PROMPT, n_predict=count, seed=seed, ignore_eos=True, **bound
    )["timings"]
    assert timings["predicted_n"] == count, f"the answer ended early: {timings}"
    return token_seconds(timings), (cpu_seconds(server.pid) - before) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", type=Path)
    parser.add_argument("--layers", type=int, default=24, help="of the made-up model")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=8, help="at least 2")
    args, flags = parser.parse_known_args()

    with Motley() as motley:
        motley.env.pop("CUDA_VISIBLE_DEVICES")
        model = args.model or write_large_model(
            motley.home / "model.gguf",
            "0.8b",
            filled=True,
            tokens=made_up_tokens(VOCABULARY - tiny_vocabulary.SIZE),
            layers=args.layers,
        )
        server = motley.serve(model.resolve(), "-c", 1024, *flags)
        generate(server, 2, 0, {})
        started = time.monotonic()
        generate(server, 2, 0, records(-1))
        print(f"The first bound request, which indexes: {time.monotonic() - started:.2f} s\n")

        print("| constraint | free, tokens/s | bound | cost (quartiles) | more CPU a token |")
        print("|---|---|---|---|---|")
        for constraint in (strings, records, emails, identifiers):
            free: list[tuple[float, float]] = []
            bound: list[tuple[float, float]] = []
            for round_ in range(args.rounds):
                turns = [(free, {}), (bound, constraint(round_))]
                for results, fields in turns[:: 1 if round_ % 2 == 0 else -1]:
                    results.append(generate(server, args.tokens, round_, fields))
            pairs = list(zip(free, bound, strict=True))
            low, cost, high = statistics.quantiles([1 - f[0] / b[0] for f, b in pairs], n=4)
            speeds = [1 / statistics.median(each[0] for each in side) for side in (free, bound)]
            cpu = statistics.mean(b[1] - f[1] for f, b in pairs)
            print(
                f"| {constraint.__name__} | {speeds[0]:.1f} | {speeds[1]:.1f} "
                f"| {cost:.1%} ({low:.1%}, {high:.1%}) | {1000 * cpu:.2f} ms |"
            )


if __name__ == "__main__":
    main()
