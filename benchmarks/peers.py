"""Times motley beside other engines on the CPU, for the table and chart of docs/performance.md.

    PYTHONPATH=tests/e2e build/venv/bin/python benchmarks/peers.py --ik PATH --llama PATH [--write]

Each PATH is a llama-server that was built for this CPU: ik_llama.cpp's, and llama.cpp's. It writes
its own models, with published shapes and random weights, one at a time. The servers take turns in
each round, and a ratio is the median of the rounds' ratios.
"""

import argparse
import contextlib
import random
import re
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from html import escape
from pathlib import Path

from support import tiny_vocabulary
from support.large_models import write_large_model
from support.peers import serve_peer
from support.programs import ROOT, Json, Motley, Server

PROMPT_TOKENS, NEW_TOKENS, CLIENTS = 512, 48, 4
DICTATED = 1000
# ik_llama.cpp fails a request whose answer is not UTF-8.
NO_BROKEN_CHARACTERS = [[token, -1000] for token in range(128, tiny_vocabulary.SIZE)]
# The fastest that were found: weights repacked, merged and in huge pages, and no saved states.
PEER_FLAGS = {
    "ik_llama.cpp": "-rtr -thp -mqkv -muge --ctx-checkpoints 0 -cram 0",
    "llama.cpp": "--ctx-checkpoints 0 -cram 0",
}


@dataclass(frozen=True)
class Case:
    name: str
    shape: str
    layers: int
    tensor_type: str = "Q4_K"
    depth: int = 0


CASES = [
    Case("35B, 8 layers, Q4_K_M", "35b", 8),
    Case("0.8B, Q4_K_M", "0.8b", 24),
    Case("27B, 8 layers, Q4_K_M", "27b", 8),
    *(Case(f"35B, 8 layers, {t}", "35b", 8, t) for t in ("Q3_K", "Q2_K", "IQ4_XS", "Q8_0")),
    Case("35B, 8 layers, 8,192 deep", "35b", 8, depth=8192),
]

Rates = dict[str, list[float]]  # Tokens a second in each round, by engine.
Results = dict[tuple[str, str], Rates]  # By case and test.


def tokens(seed: int, count: int) -> list[int]:
    return random.Random(seed).choices(range(300, 20000), k=count)


def complete(server: Server, prompt: list[int], new_tokens: int, **fields: object) -> Json:
    fields = {
        "seed": 1,
        "temperature": 1,
        "ignore_eos": True,
        "cache_prompt": False,
        "logit_bias": NO_BROKEN_CHARACTERS,
        **fields,
    }
    reply = server.post("/completion", prompt=prompt, n_predict=new_tokens, **fields)
    if reply["tokens_predicted"] != new_tokens:
        sys.exit(f"{reply['tokens_predicted']} tokens came instead of {new_tokens}.")
    timings: Json = reply["timings"]
    return timings


def seconds(server: Server, prompts: list[list[int]], new_tokens: int) -> float:
    start = time.perf_counter()
    with ThreadPoolExecutor(len(prompts)) as pool:
        list(pool.map(lambda prompt: complete(server, prompt, new_tokens), prompts))
    return time.perf_counter() - start


def generation_rate(server: Server, turn: int, clients: int) -> float:
    prompts = [tokens(turn * clients + each, 4) for each in range(clients)]
    whole = seconds(server, prompts, NEW_TOKENS + 1)
    return clients * NEW_TOKENS / (whole - seconds(server, prompts, 1))


def tests_of(case: Case) -> dict[str, Callable[[Server, int], float]]:
    if case.depth == 0:
        return {
            "prefill": lambda s, turn: PROMPT_TOKENS / seconds(s, [tokens(turn, PROMPT_TOKENS)], 1),
            "decode": lambda s, turn: generation_rate(s, turn, 1),
            "four clients": lambda s, turn: generation_rate(s, turn, CLIENTS),
        }

    # One prompt grows, since any server can go on from the end of its last. So that the prompt
    # can repeat them, the answers are dictated.
    prompts: defaultdict[int, list[int]] = defaultdict(lambda: tokens(0, case.depth))

    def go_on(server: Server, more: list[int], new_tokens: int) -> Json:
        begun = server.pid in prompts
        prompt = prompts[server.pid] + more
        timings = complete(
            server, prompt, new_tokens, cache_prompt=True, logit_bias=[[DICTATED, 1000]]
        )
        if begun and timings["prompt_n"] > len(more) + PROMPT_TOKENS:
            sys.exit("A server read the whole prompt again, so its speed is not that at depth.")
        prompts[server.pid] = prompt + [DICTATED] * new_tokens
        return timings

    return {
        "decode": lambda s, _: float(go_on(s, [], NEW_TOKENS)["predicted_per_second"]),
        "prefill": lambda s, turn: float(
            go_on(s, tokens(turn, PROMPT_TOKENS), 1)["prompt_per_second"]
        ),
    }


def race(case: Case, model: Path, peers: dict[str, Path], threads: int, rounds: int) -> Results:
    flags = ["-t", str(threads), "-c", "4096", "-np", str(CLIENTS)]
    if case.depth > 0:
        flags[3:] = [str(2 * case.depth), "-np", "1", "-ctk", "q8_0", "-ctv", "q8_0"]
    results: Results = {}
    with contextlib.ExitStack() as stack:
        servers = {"motley": stack.enter_context(Motley()).serve(model, *flags)}
        for name, program in peers.items():
            peer = serve_peer(program, model, *flags, *PEER_FLAGS[name].split())
            servers[name] = stack.enter_context(peer)
        for server in servers.values():
            server.wait_until_ready()
            complete(server, tokens(0, 128), 4)
        for test, measure in tests_of(case).items():
            rates: Rates = {name: [] for name in servers}
            for turn in range(rounds):
                for name, server in servers.items():
                    rates[name].append(measure(server, turn))
            results[case.name, test] = rates
    return results


def ratio(rates: Rates, peer: str) -> float:
    return statistics.median(a / b for a, b in zip(rates["motley"], rates[peer], strict=True))


def table(results: Results, peers: list[str]) -> Iterator[str]:
    yield "| model | test | motley | " + " | ".join(f"{peer} | ratio" for peer in peers) + " |"
    yield "|---" * (3 + 2 * len(peers)) + "|"
    last = ""
    for (case, test), rates in results.items():
        cells = [case if case != last else "", test, f"{statistics.median(rates['motley']):.1f}"]
        for peer in peers:
            cells += [f"{statistics.median(rates[peer]):.1f}", f"{ratio(rates, peer):.2f}"]
        yield "| " + " | ".join(cells) + " |"
        last = case


def chart(results: Results, peer: str) -> Iterator[str]:
    """A bar for each ratio."""
    left, top, row, full = 300, 36, 20, 380
    ratios = {key: ratio(rates, peer) for key, rates in results.items()}
    unit = full / max(1, *ratios.values())
    bottom = top + row * len(ratios)
    colours = {"prefill": "#2b7bba", "decode": "#e08214", "four clients": "#4d9221"}
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {left + full + 60} {bottom + 24}" '
        'font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="white"/>'
    )
    yield f'<text x="8" y="20" font-weight="bold">motley as a multiple of {escape(peer)}</text>'
    last = ""
    for index, ((case, test), value) in enumerate(ratios.items()):
        y = top + row * index
        yield (
            f'<text x="8" y="{y + 13}">{escape(case) if case != last else ""}</text>'
            f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{test}</text>'
            f'<rect x="{left}" y="{y}" width="{value * unit:.0f}" height="{row - 4}" '
            f'fill="{colours[test]}"/>'
            f'<text x="{left + value * unit + 6:.0f}" y="{y + 13}">{value:.2f}</text>'
        )
        last = case
    yield f'<path d="M{left + unit:.0f} {top - 4}V{bottom}" stroke="black" stroke-dasharray="3"/>'
    yield f'<text x="{left + unit:.0f}" y="{bottom + 16}" text-anchor="middle">level</text></svg>'


def write_docs(text: str, drawing: str) -> None:
    page = ROOT / "docs" / "performance.md"
    old_table = re.compile(r"^\| model \| test \| motley .*\n(\|.*\n)*", re.MULTILINE)
    written, found = old_table.subn(lambda _: text + "\n", page.read_text(), count=1)
    if not found:
        sys.exit(f"{page} has no table to replace. Paste the one above.")
    page.write_text(written)
    page.with_name("speed.svg").write_text(drawing + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ik", type=Path, metavar="PATH", help="ik_llama.cpp's llama-server")
    parser.add_argument("--llama", type=Path, metavar="PATH", help="llama.cpp's")
    parser.add_argument("--only", default="", metavar="TEXT", help="models with this in the name")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--write", action="store_true", help="put the results in docs/")
    args = parser.parse_args()
    peers = {n: p.resolve() for n, p in zip(PEER_FLAGS, (args.ik, args.llama), strict=True) if p}
    cases = [case for case in CASES if args.only in case.name]
    if not peers or not cases:
        parser.error("Name a peer with --ik or --llama, and with --only a model that there is.")

    results: Results = {}
    for case in cases:
        print(case.name, file=sys.stderr)
        with tempfile.NamedTemporaryFile(suffix=".gguf") as file:
            model = Path(file.name)
            write_large_model(model, case.shape, case.tensor_type, filled=True, layers=case.layers)
            results |= race(case, model, peers, args.threads, args.rounds)
    text = "\n".join(table(results, list(peers)))
    print(text)
    if args.write:
        write_docs(text, "\n".join(chart(results, next(iter(peers)))))


if __name__ == "__main__":
    main()
