"""Compares decoding on the CPU with llama.cpp's, for each tensor type.

    PYTHONPATH=tests/e2e build/venv/bin/python benchmarks/decode_types.py LLAMA_BENCH [TYPE...]

Each model has random weights, far more than fit in a cache, and so few tokens in its vocabulary
and its context that only the weights matter. The two programs take turns, and the best run of
each counts. The exit status is 1 if motley is behind on a type, or Q2_0 is behind Q4_K.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import cast

import gguf
import numpy as np

from support import tiny_vocabulary
from support.gguf_files import finish
from support.programs import Motley, Server
from support.random_tensors import RARER_TYPES, TYPES, Array, random_rows

WIDTH = 2048
FFN_WIDTH = 8192
HEADS = 16
KV_HEADS = 4
LAYERS = 7  # 0.43 G weights.
FLOAT_LAYERS = 3

# Speed does not depend on the values, so a matrix repeats these few rows.
DISTINCT_ROWS = 64

# The types that the gguf package cannot make: id, weights in a block, and the codes of a weight.
SHORT_TYPES = {"Q2_0": (42, 64, 3), "Q1_0": (41, 128, 2)}
ALL_TYPES = [*TYPES, *RARER_TYPES, *SHORT_TYPES]

TOKENS = 16
REPEATS = 2


def short_rows(rng: np.random.Generator, type_name: str, length: int) -> Array:
    """A block is an f16 scale, and then codes from the low bits up."""
    _, weights, levels = SHORT_TYPES[type_name]
    bits = levels - 1
    blocks = (DISTINCT_ROWS, length // weights)
    codes = rng.integers(levels, size=(*blocks, weights * bits // 8, 8 // bits))
    packed = (codes << np.arange(0, 8, bits)).sum(axis=-1).astype(np.uint8)
    scales = np.full((*blocks, 1), length**-0.5, np.float16).view(np.uint8)
    return np.concatenate([scales, packed], axis=-1).reshape(DISTINCT_ROWS, -1)


def add_matrix(writer: gguf.GGUFWriter, name: str, type_name: str, rows: int, cols: int) -> None:
    rng = np.random.default_rng(len(writer.tensors[-1]))
    if type_name in SHORT_TYPES:
        type_id = cast(gguf.GGMLQuantizationType, SHORT_TYPES[type_name][0])
        distinct = short_rows(rng, type_name, cols)
    else:
        type_id = gguf.GGMLQuantizationType[type_name]
        distinct = random_rows(rng, type_name, np.full(DISTINCT_ROWS, cols**-0.5), cols)
    # The writer would work out the shape of unsigned bytes itself, from the types that it knows.
    data = distinct[np.arange(rows) % DISTINCT_ROWS].view(np.int8)
    writer.add_tensor(f"{name}.weight", data, raw_shape=(rows, cols), raw_dtype=type_id)


def write_model(type_name: str, path: Path) -> None:
    layers = FLOAT_LAYERS if type_name in ("F32", "F16", "BF16") else LAYERS
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(256)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(FFN_WIDTH)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-6)
    tiny_vocabulary.add_to(writer, tiny_vocabulary.TEMPLATE)

    kv_width = WIDTH // HEADS * KV_HEADS
    shapes = {
        "attn_q": (WIDTH, WIDTH),
        "attn_k": (kv_width, WIDTH),
        "attn_v": (kv_width, WIDTH),
        "attn_output": (WIDTH, WIDTH),
        "ffn_gate": (FFN_WIDTH, WIDTH),
        "ffn_up": (FFN_WIDTH, WIDTH),
        "ffn_down": (WIDTH, FFN_WIDTH),
    }
    norms = ["output_norm"]
    add_matrix(writer, "token_embd", "F16", tiny_vocabulary.SIZE, WIDTH)
    for layer in range(layers):
        norms += [f"blk.{layer}.attn_norm", f"blk.{layer}.ffn_norm"]
        for name, shape in shapes.items():
            add_matrix(writer, f"blk.{layer}.{name}", type_name, *shape)
    for name in norms:
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    finish(writer)


def motley_rate(server: Server) -> float:
    def once() -> float:
        # The first token belongs to the prompt.
        reply = server.post("/completion", prompt=[100], n_predict=TOKENS + 1, ignore_eos=True)
        return 1000 * TOKENS / float(reply["timings"]["predicted_ms"])

    return max(once() for _ in range(REPEATS))


def peer_rate(llama_bench: Path, model: Path, threads: int) -> float | None:
    """None if that build cannot load the model."""
    flags = f"-p 0 -n {TOKENS} -r {REPEATS} -t {threads} -ngl 0 -o json".split()
    run = subprocess.run([llama_bench, "-m", model, *flags], capture_output=True, check=False)
    if b"failed to load model" in run.stderr:
        return None
    if run.returncode != 0:
        sys.exit(f"{llama_bench} failed:\n{run.stderr.decode(errors='replace')}")
    return float(max(json.loads(run.stdout)[0]["samples_ts"]))


def measure(type_name: str, args: argparse.Namespace) -> tuple[float, float | None]:
    """Returns the tokens a second of motley and of llama.cpp."""
    with tempfile.TemporaryDirectory() as folder, Motley() as motley:
        model = Path(folder) / f"{type_name}.gguf"
        write_model(type_name, model)
        server = motley.serve(model, "-t", args.threads, "--kernels", args.kernels)
        rounds = [
            (motley_rate(server), peer_rate(args.llama_bench, model, args.threads))
            for _ in range(args.rounds)
        ]
    ours, theirs = zip(*rounds, strict=True)
    return max(ours), None if None in theirs else max(theirs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("llama_bench", type=Path)
    parser.add_argument("types", nargs="*", help="by default, all")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--kernels", default="auto")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.types if name not in ALL_TYPES]:
        parser.error(f"there is no type {unknown[0]}; choose from {', '.join(ALL_TYPES)}")
    if not os.access(args.llama_bench, os.X_OK) or args.llama_bench.is_dir():
        parser.error(f"{args.llama_bench} is not a program; pass the path of llama-bench")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    args.llama_bench = args.llama_bench.resolve()

    print("| type | motley, tokens/s | llama.cpp, tokens/s | ratio |\n|---|---|---|---|")
    rates: dict[str, float] = {}
    ratios = []
    for name in args.types or ALL_TYPES:
        rates[name], peer = measure(name, args)
        if peer is None:
            print(f"| {name} | {rates[name]:.1f} | does not load | |", flush=True)
            continue
        ratios.append(rates[name] / peer)
        print(f"| {name} | {rates[name]:.1f} | {peer:.1f} | {ratios[-1]:.2f} |", flush=True)
    if {"Q2_0", "Q4_K"} <= rates.keys():
        ratios.append(rates["Q2_0"] / rates["Q4_K"])
        print(f"\nIn motley, Q2_0 decodes {ratios[-1]:.2f} times as fast as Q4_K.")
    return 0 if all(ratio >= 1 for ratio in ratios) else 1


if __name__ == "__main__":
    sys.exit(main())
