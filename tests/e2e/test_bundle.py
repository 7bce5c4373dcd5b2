"""The bundle that checks a real card: its command among stand-ins, and then as it is packed."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.checkout import write_script
from support.programs import BUILD_DIR, PATIENCE_SECONDS, ROOT

SKIPPED = 77

P100 = 'cards {\n  uuid: "GPU-a"\n  name: "Tesla P100"\n  sm: 60\n}\n'
P104 = 'cards {\n  index: 1\n  uuid: "GPU-b"\n  name: "P104-100"\n  sm: 61\n}\n'
K80 = 'cards {\n  index: 2\n  uuid: "GPU-c"\n  name: "K80"\n  problem: "It is too old."\n}\n'

TESTS_PASS = "echo '[  PASSED  ] 9 tests.'"
TESTS_SKIP = "echo '[  PASSED  ] 1 test.'; echo '[  SKIPPED ] RowsTest.Norms/no_card'"


def run(*command, cwd, **env):
    return subprocess.run(
        command,
        cwd=cwd,
        env={"PATH": os.defpath} | env,
        input="",
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )


def summary(result):
    return result.stdout.partition("=== Summary\n")[2].splitlines()[:-1]


@pytest.fixture
def check(tmp_path):
    """Runs the command with stand-ins, which say how they were called and then run a body."""
    bundle = tmp_path / "my bundle"
    programs = bundle / "libexec/motley"
    programs.mkdir(parents=True)
    shutil.copy(ROOT / "scripts/bundle_check.sh", bundle / "check")
    (bundle / "VERSION").write_text("motley 1\n")

    def start(cards, *args, tests=TESTS_PASS, worker="true", lister="cat cards"):
        (tmp_path / "cards").write_text(cards)
        say = 'cat; echo "ran ${0##*-} [$*] on $CUDA_VISIBLE_DEVICES"'
        write_script(programs / "motley-card-tests", f"{say}; {tests}")
        write_script(
            programs / "motley-worker-cuda",
            f'[ "$1" = cards ] && {{ {lister}; exit; }}; {say}; {worker}',
        )
        return run(bundle / "check", *args, cwd=tmp_path)

    return start


def test_runs_all_three_on_each_card_and_writes_a_report(check, tmp_path):
    (tmp_path / "my.gguf").touch()
    result = check(P100 + P104, "my.gguf")
    assert result.returncode == 0
    assert re.findall("^ran (.*)", result.stdout, re.MULTILINE) == [
        f"{program} on {uuid}"
        for uuid in ["GPU-a", "GPU-b"]
        for program in ["tests []", "cuda [compare my.gguf]", "cuda [bench]"]
    ]
    report = (tmp_path / "motley-report.txt").read_text()
    assert report.endswith("passed   cuda:1, P104-100: benchmark\n")
    assert result.stdout.startswith(report)


@pytest.mark.parametrize(
    ("bodies", "step"),
    [
        ({"tests": f"{TESTS_PASS}; exit 1"}, "kernel tests"),
        ({"tests": TESTS_SKIP}, "kernel tests"),
        ({"tests": "echo '[  PASSED  ] 0 tests.'"}, "kernel tests"),
        ({"worker": '[ "$1" != compare ]'}, "whole model"),
        ({"worker": '[ "$1" != bench ] || kill -9 $$'}, "benchmark"),
    ],
)
def test_a_failure_fails_it_and_the_other_steps_still_run(check, bodies, step):
    result = check(P100 + K80, **bodies)
    assert result.returncode == 1
    assert [line for line in summary(result) if not line.startswith("passed")] == [
        f"FAILED   cuda:0, Tesla P100: {step}",
        "SKIPPED  cuda:2, K80: It is too old.",
    ]
    assert len(summary(result)) == 4


@pytest.mark.parametrize(
    ("cards", "skipped", "passes"),
    [
        ("", "everything: there is no NVIDIA driver or no card.", 0),
        ('problem: "Update the driver."\n', "everything: Update the driver.", 0),
        (K80 + P100, "cuda:2, K80: It is too old.", 3),
    ],
)
def test_what_cannot_run_is_skipped_and_that_is_no_success(check, cards, skipped, passes):
    result = check(cards)
    assert result.returncode == SKIPPED
    assert summary(result)[0] == f"SKIPPED  {skipped}"
    assert [line.split()[0] for line in summary(result)[1:]] == ["passed"] * passes


def test_says_that_cublas_is_missing(check):
    error = "x: error while loading shared libraries: libcublas.so.12: cannot open shared object"
    result = check(P100, lister=f"echo '{error}' >&2; exit 127")
    assert result.returncode == 1
    assert "cuBLAS is missing" in result.stdout and "Install that of CUDA 12" in result.stdout


@pytest.mark.skipif(
    not (BUILD_DIR / "bin/motley-worker-cuda").exists(), reason="this build has no CUDA"
)
def test_the_packed_bundle_needs_only_cublas(tmp_path):
    packed = run(
        ROOT / "scripts/bundle.sh", "-B", BUILD_DIR, "it.tar.gz", cwd=tmp_path, **os.environ
    )
    assert packed.returncode == 0, packed.stderr
    assert run("tar", "-xf", "it.tar.gz", cwd=tmp_path).returncode == 0
    bundle = tmp_path / "motley-check"

    result = run(bundle / "check", cwd=tmp_path, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == SKIPPED, result.stdout

    for program in ["motley-card-tests", "motley-worker-cuda"]:
        libraries = bundle / "lib/motley"
        loader = [bundle / "libexec/motley/ld.so", "--library-path", libraries, "--list"]
        listed = run(*loader, libraries / program, cwd=tmp_path).stdout
        paths = [Path(each) for each in re.findall(r"=> (.*) \(0x", listed)]
        outside = {each.name.split(".")[0] for each in paths if bundle not in each.parents}
        assert outside == {"libcublas", "libcublasLt"}
