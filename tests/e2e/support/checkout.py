"""The repository's scripts around a one-line project, with stand-ins for the machine's tools."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from support.programs import PATIENCE_SECONDS, ROOT

# Its "motley" prints its working directory, its arguments and, if asked, its input.
_CMAKE_LISTS = """
cmake_minimum_required(VERSION 3.22)
project(stand_in NONE)
option(MOTLEY_TESTS "" OFF)
add_custom_command(OUTPUT bin/motley DEPENDS motley.sh VERBATIM
  COMMAND ${CMAKE_COMMAND} -E copy ${PROJECT_SOURCE_DIR}/motley.sh bin/motley)
add_custom_target(program ALL DEPENDS bin/motley)
"""
_PROGRAM = 'pwd; printf "[%s]" "$@"; if [ "$1" = cat ]; then cat; fi; [ "$1" != false ]'

# Everything that the scripts and CMake run, apart from the stand-ins.
_TOOLS = """
awk bash cat cmake cut dirname env flock grep mkdir ninja nproc paste readlink rm sed true uname
"""


def write_script(path: Path, body: str) -> None:
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


class Checkout:
    def __init__(self, folder: Path) -> None:
        self.root = folder / "my motley"
        self.cwd = folder / "somewhere else"
        self.bin = folder / "bin"
        self.calls = folder / "calls"
        self.cwd.mkdir()
        self.bin.mkdir()
        self.calls.touch()
        shutil.copytree(ROOT / "scripts", self.root / "scripts")
        shutil.copy(ROOT / "run.sh", self.root)
        (self.root / "CMakeLists.txt").write_text(_CMAKE_LISTS)
        write_script(self.root / "motley.sh", _PROGRAM)
        for tool in _TOOLS.split():
            (self.bin / tool).symlink_to(str(shutil.which(tool)))
        # Like the real one, it reads its input and writes to standard output.
        self.stand_in("apt-get", 'cat; echo Reading; echo "apt-get $*" >>"$CALLS"')
        self.stand_in("id", "echo 0")
        self.lack()

    def stand_in(self, name: str, body: str) -> None:
        write_script(self.bin / name, body)

    def lack(self, *packages: str, instead: Sequence[str] = ()) -> None:
        wanted = subprocess.check_output(
            ["bash", "-c", "source scripts/setup.sh; build_packages"], cwd=self.root, text=True
        )
        names = [line.split("|")[0] for line in wanted.split()] + list(instead)
        lines = [f"{'config-files' if name in packages else 'installed'} {name}" for name in names]
        self.stand_in("dpkg-query", "\n".join(f"echo {line}" for line in lines))

    def run(self, *args: str, **streams: Any) -> "subprocess.CompletedProcess[str]":
        pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = pipes | (streams or {"input": ""})
        result: subprocess.CompletedProcess[str] = subprocess.run(
            [self.root / "run.sh", *args],
            cwd=self.cwd,
            env={"PATH": str(self.bin), "CALLS": str(self.calls)},
            text=True,
            timeout=PATIENCE_SECONDS,
            **options,
        )
        return result
