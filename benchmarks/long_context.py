"""Feeds a very long prompt to a small hybrid, and checks its memory and its decode time.

    PYTHONPATH=tests/e2e build/venv/bin/python benchmarks/long_context.py [-- SERVE_FLAG...]

It writes a model with one delta net and one small attention layer, and serves it with a q4_0
cache. The prompt grows in stages, each of which reuses the one before. It exits 0 if the workers
stay within their plan, and a token's time grows no faster than the context.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from support.completions import random_prompt
from support.programs import Json, Motley, Server
from support.tiny_models import tiny_spec, write_model

SPEC = tiny_spec(
    "qwen35", layers=2, context=262144, heads=1, kv_heads=1, width=64, delta_value_heads=2
)
STAGES = 5  # Each has twice the tokens of the one before.
DECODED_TOKENS = 64
ROUNDS = 5
# For what a plan leaves out and a short prompt does not touch, such as the rings' far slots.
SLACK_BYTES = 2 << 20
# By how much a token may take longer than if its time were in proportion to the context.
TIMING_NOISE = 1.25
MIB = 1 << 20


def memory_bytes(workers: list[Json], field: str) -> int:
    """Sums a field of /proc/PID/status."""
    statuses = [Path(f"/proc/{each['pid']}/status").read_text() for each in workers]
    return sum(1024 * int(text.partition(f"{field}:")[2].split()[0]) for text in statuses)


def timings(server: Server, prompt: list[int]) -> Json:
    settings = {"temperature": 0, "ignore_eos": True, "cache_prompt": True}
    reply = server.post("/completion", prompt=prompt, n_predict=DECODED_TOKENS, **settings)
    found: Json = reply["timings"]
    return found


def run_stages(server: Server, tokens: int) -> None:
    prompt = random_prompt(tokens)
    print("  context  computed  prompt s  decode ms a token  ns a token of context")
    for halvings in reversed(range(STAGES)):
        length = tokens >> halvings
        rounds = [timings(server, prompt[:length]) for _ in range(ROUNDS)]
        token_ms = statistics.median(each["predicted_per_token_ms"] for each in rounds)
        print(
            f"{length:9} {rounds[0]['prompt_n']:9} {rounds[0]['prompt_ms'] / 1e3:9.1f}"
            f" {token_ms:18.3f} {1e6 * token_ms / length:22.1f}",
            flush=True,
        )


def growth_of(server: Server, tokens: int) -> float:
    """Times the last two depths in turn, so that the machine's moods touch both alike."""
    prompt = random_prompt(tokens)

    def token_ms(length: int) -> float:
        return float(timings(server, prompt[:length])["predicted_per_token_ms"])

    return statistics.median(token_ms(tokens) / token_ms(tokens // 2) for _ in range(5 * ROUNDS))


def verdict(holds: bool, claim: str) -> bool:
    print(f"{'ok    ' if holds else 'FAILED'} {claim}")
    return holds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokens", type=int, default=204800)
    parser.add_argument("--cache-type", default="q4_0", choices=["f16", "q8_0", "q4_0"])
    parser.add_argument("flags", nargs="*", help="more flags for `motley serve`")
    args = parser.parse_args()
    most = SPEC.context - 2 * DECODED_TOKENS
    if not 1024 <= args.tokens <= most:
        parser.error(f"--tokens must be from 1024 to {most}")

    with tempfile.TemporaryDirectory() as folder, Motley() as motley:
        model = write_model(SPEC, Path(folder) / "long.gguf")
        server = motley.serve(
            model.path,
            *("-c", args.tokens + 2 * DECODED_TOKENS, "--spec-type", "none", "--cache-ram", 0),
            *("-ctk", args.cache_type, "-ctv", args.cache_type, *args.flags),
        )
        server.http.timeout = 3600
        workers = motley.workers()
        # Mostly the program and its libraries: caches and scratch are yet untouched.
        idle = memory_bytes(workers, "VmRSS")
        run_stages(server, args.tokens)
        growth = growth_of(server, args.tokens)
        grown = memory_bytes(workers, "VmHWM") - idle

    cache, scratch = (sum(each[f"{x}_bytes"] for each in workers) for x in ("cache", "scratch"))
    verdicts = [
        verdict(
            grown <= cache + scratch + SLACK_BYTES * len(workers),
            f"memory grew by {grown / MIB:.1f} MiB at its peak, from {idle / MIB:.1f} MiB;"
            f" the plan has {cache / MIB:.1f} MiB of cache and {scratch / MIB:.1f} MiB of scratch",
        ),
        verdict(
            growth <= 2 * TIMING_NOISE,
            f"the last doubling of the context makes a token take {growth:.2f} times as long",
        ),
    ]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
