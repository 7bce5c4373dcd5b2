"""Runs another engine's llama-server, for benchmarks that time it beside motley."""

import contextlib
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from support.programs import Argument, Server, free_ports


@contextlib.contextmanager
def serve_peer(program: Path, model: Path, *flags: Argument) -> Iterator[Server]:
    """Does not wait until the server is ready."""
    [port] = free_ports(1)
    command = [str(each) for each in (program, "-m", model, "--port", port, *flags)]
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=tempfile.gettempdir()
        )
        with Server(process, port, 0, Path(log.name)) as server:
            yield server
