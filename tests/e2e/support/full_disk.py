"""Stops a command in the middle of writing a file."""

import resource
import signal
import subprocess

from support.programs import Argument, Motley


def run_out_of_room(motley: Motley, *args: Argument, room_bytes: int, killed: bool) -> None:
    """The write that takes a file past `room_bytes` fails, or ends the process without warning."""

    def limit() -> None:
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if killed else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (room_bytes, room_bytes))

    result = subprocess.run(
        motley.command(*args), env=motley.env, preexec_fn=limit, capture_output=True, text=True
    )
    assert result.returncode == (-signal.SIGXFSZ if killed else 1), result.stderr
    assert killed or "cannot write /" in result.stderr
    assert not result.stdout
