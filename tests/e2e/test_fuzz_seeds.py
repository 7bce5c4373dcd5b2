"""The fuzzer's targets still run, and its seeds are still valid. scripts/fuzz.sh does the rest."""

import os
import subprocess
import sys

from support.programs import ROOT


def test_each_target_takes_its_seeds_and_refuses_noise(test_bin, tmp_path):
    seeds, noise = tmp_path / "seeds", tmp_path / "noise"
    noise.write_bytes(b"{% \xff" * 9)
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests" / "e2e")}
    subprocess.run([sys.executable, ROOT / "tests/fuzz/seeds.py", seeds], env=env, check=True)
    folders = sorted(seeds.iterdir())
    assert len(folders) == 7
    for folder in folders:
        for files, want in ((sorted(folder.iterdir()), 0), ([noise], 1)):
            command = [test_bin / "motley-fuzz", f"--{folder.name}", *files]
            result = subprocess.run(command, capture_output=True, check=False)
            assert files and result.returncode == want, (folder.name, result.stderr)
