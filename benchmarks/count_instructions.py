"""Counts machine instructions per weight byte in the decode loops, and holds them to budgets.

    python benchmarks/count_instructions.py build/kernels/cuda/matvec.cu.o

It needs cuobjdump and nvdisasm on the PATH, and no card. A count is a ceiling, not a speed: a loop
within its budget leaves the card time to wait for memory.

MatVecKernel holds one loop for each type, and a turn of the loop takes one tile of weights. The
listing has no names for loops, so they are known by the bytes that they load. Types whose tiles
have the same size all get the count of the longest of their loops.
"""

import argparse
import itertools
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

# What a tile of the usual types takes in a file. The compiler does not load its padding.
TYPES_BY_TILE_BYTES = {
    128: ["F32", "F16", "BF16"],
    144: ["Q4_0", "Q4_K"],
    176: ["Q5_K"],
    210: ["Q6_K"],
    136: ["Q8_0"],  # A turn takes half of one.
}
ROWS = [1, 4]

# Instructions per weight byte with one row, by target.
BUDGETS = {60: 5.0, 61: 3.0, 70: 3.0}
BUDGETED_TYPES = ["Q4_K", "Q6_K"]

TARGET = re.compile(r"\s*code for sm_(\d+)")
KERNEL = re.compile(r"MatVecKernelI\w*?ArchE\d+ELi(\d+)E")
# Maxwell and Pascal put a pair that issues together in braces.
INSTRUCTION = re.compile(r"\s*/\*([0-9a-f]+)\*/[\s{]*(?:@\S+\s+)?([\w.]+)([^;/]*)")
LOAD_BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}

Kernel = tuple[int, int]  # Its target and rows.


@dataclass(frozen=True)
class Instruction:
    address: int
    name: str
    modifiers: list[str]
    operands: str

    @property
    def loaded_bytes(self) -> int:
        """What it reads from the card's memory."""
        if self.name != "LDG":
            return 0
        return next((LOAD_BYTES[each] for each in self.modifiers if each in LOAD_BYTES), 4)

    @property
    def destination(self) -> int | None:
        """Where a branch or a call goes, if it is to a fixed address."""
        match = re.search(r"0x([0-9a-f]+)\W*$", self.operands)
        return int(match[1], 16) if match else None

    @property
    def loop_start(self) -> int | None:
        """Where it goes, if it is a backward branch."""
        if self.name == "BRA" and (start := self.destination) is not None and start < self.address:
            return start
        return None


def functions(listing: str) -> list[tuple[int, str, list[Instruction]]]:
    """Returns the target, name and code of each function in the output of `cuobjdump -sass`."""
    found: list[tuple[int, str, list[Instruction]]] = []
    target = 0
    for line in listing.splitlines():
        if match := TARGET.match(line):
            target = int(match[1])
        elif "Function :" in line:
            found.append((target, line.split()[-1], []))
        elif found and (match := INSTRUCTION.match(line)):
            name, *modifiers = match[2].split(".")
            found[-1][2].append(Instruction(int(match[1], 16), name, modifiers, match[3]))
    return found


def parse(listing: str) -> dict[Kernel, list[list[Instruction]]]:
    """Returns the instances of MatVecKernel. Those for another generation of card are empty."""
    kernels: dict[Kernel, list[list[Instruction]]] = defaultdict(list)
    for target, name, code in functions(listing):
        if match := KERNEL.search(name):
            kernels[target, int(match[1])].append(code)
    return kernels


def innermost_loops(code: list[Instruction]) -> Iterator[list[Instruction]]:
    """Yields the loops that hold no other loop and no call, and so can be counted."""
    for branch, following in itertools.pairwise(code):
        if (start := branch.loop_start) is None:
            continue
        body = [each for each in code if start <= each.address < branch.address]
        # On sm_86 a long loop is left by a call to what follows it, which never returns.
        calls = {each.destination for each in body if each.name in ("CAL", "CALL")}
        if calls <= {following.address} and all(each.loop_start is None for each in body):
            yield [*body, branch]


def count(instances: list[list[Instruction]]) -> dict[str, float]:
    """Returns instructions per weight byte by type, without the types whose loops are missing."""
    lengths = defaultdict(list)
    for code in instances:
        for loop in innermost_loops(code):
            loads = [each.loaded_bytes for each in loop if each.loaded_bytes > 0]
            # A tile's tail is at most three words. More are look-ups in a grid.
            if len(loads) - loads.count(16) <= 3:
                lengths[sum(loads)].append(len(loop))
    return {
        name: max(lengths[tile_bytes]) / tile_bytes
        for tile_bytes, names in TYPES_BY_TILE_BYTES.items()
        if len(lengths[tile_bytes]) >= len(names)
        for name in names
    }


def count_all(listing: str) -> dict[Kernel, dict[str, float]]:
    kernels = parse(listing)
    targets = sorted({target for target, _ in kernels})
    return {(sm, rows): count(kernels.get((sm, rows), [])) for sm in targets for rows in ROWS}


def problems(counts: dict[Kernel, dict[str, float]]) -> Iterator[str]:
    for (sm, rows), by_type in counts.items():
        for tile_bytes, names in TYPES_BY_TILE_BYTES.items():
            if names[0] not in by_type:
                yield (
                    f"sm_{sm}, {rows} rows: no innermost loop that loads {tile_bytes} bytes for "
                    f"each of {', '.join(names)}. If the tiles have changed, change this script."
                )
    for sm, budget in BUDGETS.items():
        if (sm, 1) not in counts:
            yield f"There is no MatVecKernel for sm_{sm}. Build all targets, with CUDA 12.9."
            continue
        for name in BUDGETED_TYPES:
            if (found := counts[sm, 1].get(name, 0)) > budget:
                yield f"sm_{sm}, {name}: {found:.2f} instructions a byte; the budget is {budget:g}."


def table(counts: dict[Kernel, dict[str, float]]) -> Iterator[str]:
    columns = list(TYPES_BY_TILE_BYTES.values())
    yield "| target | rows | " + " | ".join(", ".join(names) for names in columns) + " |"
    yield "|---" * (2 + len(columns)) + "|"
    for (sm, rows), by_type in counts.items():
        cells = [f"{by_type[name]:.2f}" if name in by_type else "?" for name, *_ in columns]
        yield f"| sm_{sm} | {rows} | " + " | ".join(cells) + " |"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", help="matvec.cu.o, or a program that holds it")
    command = ["cuobjdump", "-sass", parser.parse_args().file]
    try:
        listing = subprocess.check_output(command, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"{error}\nCheck the file, and put the CUDA toolkit's bin folder on the PATH.")

    counts = count_all(listing)
    print("Instructions per weight byte:\n", *table(counts), sep="\n")
    found = list(problems(counts))
    for problem in found:
        print(problem, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
