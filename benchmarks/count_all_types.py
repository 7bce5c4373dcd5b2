"""Counts machine instructions per weight byte in the decode loop of every type.

    python benchmarks/count_all_types.py [SM...]

It needs the nvcc, cuobjdump and nvdisasm of CUDA 12 on the PATH, and no card. It compiles
decode_loops.cu once for each target. A count in bold is beyond what lets the target's card keep
its memory busy.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from count_instructions import ROWS, Instruction, functions

ROOT = Path(__file__).resolve().parent.parent

# The card that has the least time for each byte, and its lanes times its clock over its bandwidth.
CARDS = {52: ("GTX 960", 10.8), 60: ("P100", 7.9), 61: ("P104", 10.4), 70: ("V100", 7.8)}

NAME = re.compile(r"DecodeLoopI\w*?ArchE\d+ENS_\d+(\w+?)ELi(\d+)ELi(\d+)ELi(\d+)E")

Counts = dict[tuple[str, int], float]  # By type and rows.


def listing_for(sm: int) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        flags = "-std=c++20 -O2 -DNDEBUG --expt-relaxed-constexpr --fmad=false -cubin"
        target = [f"-arch=sm_{sm}", f"-DMOTLEY_SM={sm}", "-Wno-deprecated-gpu-targets"]
        files = ["-I.", "-Icmake/nvcc", "benchmarks/decode_loops.cu", "-o", cubin.name]
        subprocess.check_call(["nvcc", *flags.split(), *target, *files], cwd=ROOT)
        return subprocess.check_output(["cuobjdump", "-sass", cubin.name], text=True)


def tile_instructions(code: list[Instruction], turns: int) -> int:
    """Of the loop over tiles, with so many turns of the loop over runs that it may hold."""
    loops = [
        sum(start <= each.address <= branch.address for each in code)
        for branch in code
        if (start := branch.loop_start) is not None
    ]
    # A kernel ends with a branch to itself.
    tiles, *runs = sorted((length for length in loops if length > 1), reverse=True)
    if len(runs) > 1:
        sys.exit("A kernel has more than two loops. If that is meant, change this script.")
    return tiles + (turns - 1) * sum(runs)


def count(listing: str) -> Counts:
    return {
        (match[1], int(match[2])): tile_instructions(code, int(match[4])) / int(match[3])
        for _, name, code in functions(listing)
        if (match := NAME.search(name))
    }


def table(counts: dict[int, Counts]) -> Iterator[str]:
    def cell(sm: int, name: str, rows: int) -> str:
        found = round(counts[sm][name, rows], 1)
        return f"**{found}**" if found > CARDS[sm][1] else f"{found}"

    yield "| type | " + " | ".join(f"sm_{sm}, {CARDS[sm][0]}" for sm in counts) + " |"
    yield "|---" * (1 + len(counts)) + "|"
    yield "| budget | " + " | ".join(f"{CARDS[sm][1]}" for sm in counts) + " |"
    last = counts[max(counts)]
    for name in sorted({name for name, _ in last}, key=lambda name: (last[name, 1], name)):
        cells = [" / ".join(cell(sm, name, rows) for rows in ROWS) for sm in counts]
        yield f"| {name} | " + " | ".join(cells) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("targets", nargs="*", type=int, metavar="SM", help="52, 60, 61 or 70")
    targets = parser.parse_args().targets or list(CARDS)
    if not set(targets) <= set(CARDS):
        parser.error("The targets are 52, 60, 61 and 70. Newer ones have the loops of 70.")
    try:
        counts = {sm: count(listing_for(sm)) for sm in targets}
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"{error}\nPut the bin folder of CUDA 12 on the PATH.")
    print("Instructions per weight byte, with 1 / 4 rows:\n", *table(counts), sep="\n")


if __name__ == "__main__":
    main()
