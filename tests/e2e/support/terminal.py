"""Chats as a person at a keyboard would."""

import os
import pty
import re
import select
import subprocess
import termios
import time

from support.programs import PATIENCE_SECONDS, Argument, Motley, wait_until

# The editor asks the terminal to mark pastes, and then prompts.
PROMPT = rb"\x1b\[\?2004h> "


class Terminal:
    """`motley run` on a pseudo-terminal of its own."""

    def __init__(self, motley: Motley, *args: Argument) -> None:
        self.fd, child = pty.openpty()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *motley.command("run", *args)],
            stdin=child,
            stdout=child,
            stderr=child,
            env=motley.env | {"TERM": "xterm", "LC_ALL": "C"},
        )
        os.close(child)
        self.unread = b""

    def __enter__(self) -> "Terminal":
        self.expect(rb"leaves\.\s+(/image.*\s+)?" + PROMPT)
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self.fd)

    def expect(self, pattern: bytes) -> re.Match[bytes]:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (match := re.search(pattern, self.unread)):
            left = max(deadline - time.monotonic(), 0)
            assert select.select([self.fd], [], [], left)[0], (pattern, self.unread)
            self.unread += os.read(self.fd, 4096)
        self.unread = self.unread[match.end() :]
        return match

    def type(self, keys: str) -> None:
        # A prompt appears a moment before its editor takes keys one at a time.
        wait_until(lambda: not termios.tcgetattr(self.fd)[3] & termios.ICANON, "the editor")
        os.write(self.fd, keys.encode())

    def ask(self, keys: str) -> int:
        """Returns the length of the prompt that the keys lead to, in tokens."""
        self.type(keys + "\n")
        return int(self.expect(rb"prompt: (\d+) tokens.*\s+" + PROMPT)[1])
