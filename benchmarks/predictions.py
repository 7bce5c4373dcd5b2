"""Compares the planner's predictions with measured speed on this machine's CPU.

    PYTHONPATH=tests/e2e build/venv/bin/python benchmarks/predictions.py [MODEL.gguf...]

Without models it writes three of a few layers, in published shapes. The first model is also
served with other flags, to see whether any of them beats the plan. A shared machine's speed
drifts, so it is measured anew before each model, and all figures are medians over the rounds.
Other flags are judged against the plan of the same round, and dropped once they are far behind.
"""

import argparse
import dataclasses
import json
import random
import statistics
import tempfile
from pathlib import Path

from support.large_models import write_large_model
from support.programs import Motley

# The request that the planner optimises for.
PROMPT_TOKENS, NEW_TOKENS = 2048, 256
COMMON = ("-c", "4096", "--spec-type", "none")
# Flags that take so many times as long as the plan are not timed again.
FAR_BEHIND = 1.3


@dataclasses.dataclass(frozen=True)
class Speed:
    prefill: float
    decode: float

    @property
    def seconds(self) -> float:
        return PROMPT_TOKENS / self.prefill + NEW_TOKENS / self.decode


def predict(motley: Motley, model: Path) -> Speed:
    found = json.loads(motley.run("plan", model, "--json", *COMMON).stdout)["predicted"]
    return Speed(found["prefill_tokens_per_second"], found["decode_tokens_per_second"])


def measure(motley: Motley, model: Path, *flags: str) -> Speed:
    rng = random.Random(0)
    with motley.serve(model, *COMMON, *flags) as server:
        timings = server.post(
            "/completion",
            prompt=[rng.randrange(32, 256) for _ in range(PROMPT_TOKENS)],
            n_predict=NEW_TOKENS + 1,  # The first belongs to the prompt.
            seed=1,
            ignore_eos=True,
        )["timings"]
    return Speed(
        1000 * timings["prompt_n"] / timings["prompt_ms"],
        1000 * (timings["predicted_n"] - 1) / timings["predicted_ms"],
    )


def median_of(speeds: list[Speed]) -> Speed:
    return Speed(
        statistics.median(each.prefill for each in speeds),
        statistics.median(each.decode for each in speeds),
    )


def row(name: str, predicted: Speed, measured: Speed) -> str:
    cells = [
        f"{guess:8.1f} {fact:8.1f} {guess / fact - 1:+5.0%}"
        for guess, fact in zip(
            dataclasses.astuple(predicted), dataclasses.astuple(measured), strict=True
        )
    ]
    return f"{name:36} {cells[0]}   {cells[1]}   {measured.seconds:6.2f} s"


def other_flags(cores: int) -> list[tuple[str, ...]]:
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


def compare_predictions(motley: Motley, models: list[Path], rounds: int) -> None:
    predicted: dict[Path, list[Speed]] = {model: [] for model in models}
    measured: dict[Path, list[Speed]] = {model: [] for model in models}
    for model in models * rounds:
        motley.run("topology", "--measure")
        predicted[model].append(predict(motley, model))
        measured[model].append(measure(motley, model))
    print(f"{'tokens/s: predicted, measured':36} {'prefill':^23}   {'decode':^23}    request")
    for model in models:
        print(row(model.name, median_of(predicted[model]), median_of(measured[model])), flush=True)


def sweep(motley: Motley, model: Path, rounds: int) -> None:
    workers = json.loads(motley.run("plan", model, "--json").stdout)["workers"]
    others = other_flags(sum(worker["threads"] for worker in workers))
    ratios: dict[tuple[str, ...], list[float]] = {flags: [] for flags in others}
    rng = random.Random(0)
    for _ in range(rounds):
        order = rng.sample([(), *others], 1 + len(others))
        seconds = {flags: measure(motley, model, *flags).seconds for flags in order}
        for flags in others:
            ratios[flags].append(seconds[flags] / seconds[()])
        others = [flags for flags in others if min(ratios[flags]) < FAR_BEHIND]
    print("\nTime against the plan's, and its range:")
    for flags, each in ratios.items():
        print(
            f"{' '.join(flags):36} {statistics.median(each):.3f}  {min(each):.2f}-{max(each):.2f}"
        )
    best = min(1.0, *map(statistics.median, ratios.values()))
    print(f"The plan takes {1 / best - 1:.1%} longer than the best of all.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL.gguf")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--sweep-rounds", type=int, default=9)
    parser.add_argument("--no-sweep", action="store_true")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, Motley() as motley:
        models = [model.resolve() for model in args.models] or write_models(Path(folder))
        compare_predictions(motley, models, args.rounds)
        if not args.no_sweep:
            sweep(motley, models[0], args.sweep_rounds)


if __name__ == "__main__":
    main()
