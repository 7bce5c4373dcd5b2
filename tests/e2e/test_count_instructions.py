"""benchmarks/count_instructions.py, on made-up listings from a stand-in for cuobjdump."""

import subprocess
import sys

import pytest

from support.checkout import write_script
from support.programs import PATIENCE_SECONDS, ROOT

LOAD = "LDG.E.128 R4, [R2+0x80] ;"
ADD = "FADD R0, R0, R1 ;"
LEAVE = "a call to just beyond the next instruction"


def tile_loop(pieces, length, *others):
    """A loop of `length` instructions. A number stands for a branch back over that many."""
    body = [LOAD] * pieces + list(others)
    return [*body, *[ADD] * (length - len(body) - 1), length - 1]


def loops(**changes):
    usual = {
        "floats": tile_loop(8, 32) + tile_loop(8, 64) + tile_loop(8, 48),
        "q4_0": tile_loop(9, 144),
        "q4_k": tile_loop(9, 288, "{ IADD R1, R1, R2 ;", "@!P1 LDS.U.128 R8, [R3] }"),
        "q5_k": tile_loop(11, 264, "@P2 BRA 0xffff0 ;"),
        "q6_k": tile_loop(13, 525, "@P0 LDG.E.U16.SYS R6, [R2] ;"),
        "grid": tile_loop(4, 999, *["LDG.E R6, [R2] ;"] * 36, "LDG.E.U16 R6, [R2] ;"),
        "q8_0": tile_loop(8, 34, "LDG.E.64 R6, [R2] ;", *[ADD] * 23, LEAVE),
    }
    code = [each for loop in (usual | changes).values() for each in [ADD, *loop]]
    # Staging, a loop around all the others, and the branch to itself that ends a kernel.
    return [*tile_loop(2, 700, "LDG.E R1, [R2] ;"), *code, len(code), "EXIT ;", 0]


def function(name, code):
    yield f"\t\tFunction : _ZN6motley4cuda{name}EEvNS1_4JobsE"
    for index, text in enumerate(code):
        if text == LEAVE:
            text = f"@P0 CALL.REL.NOINC 0x{16 * (index + 2):x} ;"
        elif isinstance(text, int):
            text = f"@P0 BRA 0x{16 * (index - text):x} ;"
        yield f"        /*{16 * index:04x}*/      {text}      /* 0x4c98078000870001 */"
        yield "                                             /* 0x001fbc00fde007f6 */"


def target(sm, **changes):
    yield f"\tcode for sm_{sm}"
    yield from function("12MatVecKernelILNS0_4ArchE1ELi1E", loops(**changes))
    yield from function("11OtherKernelILi1E", tile_loop(9, 999))
    yield from function("12MatVecKernelILNS0_4ArchE0ELi1E", ["EXIT ;", 0])
    yield from function("12MatVecKernelILNS0_4ArchE1ELi4E", loops(q4_k=tile_loop(9, 1440)))


@pytest.fixture
def count(tmp_path):
    def run(*targets):
        listing = tmp_path / "listing"
        listing.write_text("\n".join(line for each in targets for line in each))
        write_script(tmp_path / "cuobjdump", '/bin/cat "$2"')
        return subprocess.run(
            [sys.executable, ROOT / "benchmarks/count_instructions.py", listing],
            env={"PATH": str(tmp_path)},
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )

    return run


def test_counts_each_tile_loop_and_passes_at_the_budget(count):
    result = count(target(60, q4_0=tile_loop(9, 720)), target(61), target(70))
    assert (result.returncode, result.stderr) == (0, "")
    assert "| sm_60 | 1 | 0.50 | 5.00 | 1.50 | 2.50 | 0.25 |" in result.stdout
    assert "| sm_70 | 1 | 0.50 | 2.00 | 1.50 | 2.50 | 0.25 |" in result.stdout
    assert "| sm_70 | 4 | 0.50 | 10.00 | 1.50 | 2.50 | 0.25 |" in result.stdout


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"q4_k": tile_loop(9, 433)}, "sm_61, Q4_K: 3.01 instructions a byte; the budget is 3."),
        ({"q6_k": tile_loop(13, 840, "LDG.E.U16 R6, [R2] ;")}, "sm_61, Q6_K: 4.00"),
        ({"q4_k": []}, "no innermost loop that loads 144 bytes"),
        ({"q6_k": tile_loop(13, 100)}, "no innermost loop that loads 210 bytes"),
        ({"q5_k": tile_loop(11, 100, "CALL.REL.NOINC 0x9000 ;")}, "that loads 176 bytes"),
        ({"q8_0": tile_loop(8, 100, "LDG.E.64 R6, [R2] ;", 1)}, "that loads 136 bytes"),
    ],
)
def test_fails_on_a_loop_that_is_too_long_or_cannot_be_counted(count, changes, message):
    result = count(target(60), target(61, **changes), target(70))
    assert result.returncode == 1
    assert message in result.stderr


def test_fails_without_a_target_that_has_a_budget(count):
    result = count(target(60), target(70), target(86))
    assert result.returncode == 1
    assert "no MatVecKernel for sm_61" in result.stderr
