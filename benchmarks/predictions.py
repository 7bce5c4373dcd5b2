"""Compares the planner's predictions with measured speed on this machine's CPU.

    build/bin/motley topology --measure
    PYTHONPATH=tests/e2e build/venv/bin/python benchmarks/predictions.py [MODEL.gguf...]

Without models it writes three of a few layers, in published shapes. The first model is also
served with other flags, to see whether any of them beats the plan.
"""

import argparse
import dataclasses
import json
import os
import random
import statistics
import tempfile
from pathlib import Path

from support.large_models import write_large_model
from support.programs import Motley

# The request that the planner optimises for.
PROMPT_TOKENS, NEW_TOKENS = 2048, 256
TIMED_NEW_TOKENS = 64
COMMON = ("-c", "4096", "--spec-type", "none")


@dataclasses.dataclass(frozen=True)
class Speed:
    prefill: float
    decode: float

    @property
    def seconds(self) -> float:
        return PROMPT_TOKENS / self.prefill + NEW_TOKENS / self.decode


def predict(motley: Motley, model: Path, *flags: str) -> Speed:
    found = json.loads(motley.run("plan", model, "--json", *COMMON, *flags).stdout)["predicted"]
    return Speed(found["prefill_tokens_per_second"], found["decode_tokens_per_second"])


def measure(motley: Motley, model: Path, rounds: int, *flags: str) -> Speed:
    rng = random.Random(0)
    prefill, decode = [], []
    with motley.serve(model, *COMMON, *flags) as server:
        for _ in range(rounds):
            timings = server.post(
                "/completion",
                prompt=[rng.randrange(32, 256) for _ in range(PROMPT_TOKENS)],
                n_predict=TIMED_NEW_TOKENS + 1,  # The first belongs to the prompt.
                seed=1,
                ignore_eos=True,
                cache_prompt=False,
            )["timings"]
            prefill.append(1000 * timings["prompt_n"] / timings["prompt_ms"])
            decode.append(1000 * (timings["predicted_n"] - 1) / timings["predicted_ms"])
    return Speed(statistics.median(prefill), statistics.median(decode))


def row(name: str, predicted: Speed, measured: Speed) -> str:
    cells = [
        f"{guess:8.1f} {fact:8.1f} {guess / fact - 1:+5.0%}"
        for guess, fact in zip(
            dataclasses.astuple(predicted), dataclasses.astuple(measured), strict=True
        )
    ]
    return f"{name:36} {cells[0]}   {cells[1]}   {measured.seconds:6.2f} s"


def sweep(cores: int) -> list[tuple[str, ...]]:
    half = str(max(cores // 2, 1))
    return [
        ("-ub", "128"),
        ("-ub", "2048"),
        ("-t", half),
        ("--devices", "cpu,cpu", "-t", half),
        ("--devices", "cpu,cpu", "-sm", "tensor"),
    ]


def write_models(folder: Path) -> list[Path]:
    return [
        write_large_model(folder / "35b-4-layers.gguf", "35b", filled=True, layers=4),
        write_large_model(folder / "7b-1-layer-q8_0.gguf", "7b", "Q8_0", filled=True, layers=1),
        write_large_model(folder / "27b-1-layer.gguf", "27b", filled=True, layers=1),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL.gguf")
    parser.add_argument("--rounds", type=int, default=1, help="requests for each figure")
    parser.add_argument("--no-sweep", action="store_true")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, Motley() as motley:
        # The profile is in the user's own folders, which Motley() otherwise hides.
        for name in ("HOME", "XDG_CACHE_HOME", "MOTLEY_PROFILE"):
            motley.env.pop(name, None)
            motley.env |= {name: os.environ[name]} if name in os.environ else {}
        models = args.models or write_models(Path(folder))
        print(f"{'tokens/s: predicted, measured':36} {'prefill':^23}   {'decode':^23}    request")
        speeds = []
        for model in models:
            speeds.append(measure(motley, model, args.rounds))
            print(row(model.name, predict(motley, model), speeds[-1]), flush=True)
        if args.no_sweep:
            return

        print(f"\n{models[0].name} with other flags")
        found = json.loads(motley.run("plan", models[0], "--json").stdout)
        best = speeds[0].seconds
        for flags in sweep(sum(worker["threads"] for worker in found["workers"])):
            speed = measure(motley, models[0], args.rounds, *flags)
            print(row(" ".join(flags), predict(motley, models[0], *flags), speed), flush=True)
            best = min(best, speed.seconds)
        print(f"\nThe plan takes {speeds[0].seconds / best - 1:.1%} longer than the best of all.")


if __name__ == "__main__":
    main()
