"""Runs the built programs as a user would, apart from the user's own files."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import httpx

ROOT = Path(__file__).resolve().parents[3]
BUILD_DIR = Path(os.environ.get("MOTLEY_BUILD_DIR") or ROOT / "build").resolve()
BINARY = BUILD_DIR / "bin" / "motley"
LEAKS = Path(__file__).with_name("leaks.txt")

TRAINED_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"

# Only a hang should reach this, even on a busy machine.
PATIENCE_SECONDS = 120.0

Argument = str | int | float | Path
Json = dict[str, Any]


def wait_until(condition: Callable[[], object], what: str, seconds: float = 60.0) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:g} s for {what}")
        time.sleep(0.02)


def check_sanitizers(output: str) -> None:
    """A server outlives its workers, so no test would otherwise notice what ended one."""
    report = re.search(r"(ERROR|WARNING): \w+Sanitizer|:\d+: runtime error: |: Assertion '", output)
    assert report is None, output[max(report.start() - 500, 0) :][:10_000]


def free_ports(count: int) -> list[int]:
    """Returns distinct loopback ports that were free a moment ago."""
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


def _stat_fields(pid: int) -> list[str]:
    """Returns /proc/PID/stat from the state on, or nothing if the process is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except OSError:
        return []


def is_running(pid: int) -> bool:
    """A zombie does not count: in a container there may be no init to reap it."""
    return _stat_fields(pid)[:1] not in ([], ["Z"], ["X"])


def children(pid: int) -> list[int]:
    pids = sorted(int(entry.name) for entry in Path("/proc").glob("[0-9]*"))
    return [each for each in pids if _stat_fields(each)[1:2] == [str(pid)] and is_running(each)]


class Server:
    """One `motley serve` on loopback. As a context manager it stops on exit."""

    def __init__(self, process: "subprocess.Popen[bytes]", port: int, grpc_port: int, log: Path):
        self.process = process
        self.pid = process.pid
        self.port = port
        self.grpc_port = grpc_port
        self.url = f"http://127.0.0.1:{port}"
        self.grpc_address = f"127.0.0.1:{grpc_port}"
        # With no TLS in use, `verify` would only cost the loading of certificates.
        self.http = httpx.Client(
            base_url=self.url, timeout=PATIENCE_SECONDS, trust_env=False, verify=False
        )
        self._log = log

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def log(self) -> str:
        """Returns standard output and standard error so far."""
        return self._log.read_text(errors="replace")

    def workers(self) -> list[int]:
        return children(self.pid)

    def is_ready(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"the server exited with {self.process.returncode}:\n{self.log()}")
        try:
            return self.http.get("/health").status_code == 200
        except httpx.TransportError:
            return False

    def wait_until_ready(self) -> None:
        wait_until(self.is_ready, "the server to be ready", PATIENCE_SECONDS)

    def post(self, route: str, **body: Any) -> Json:
        """Sends the keywords as JSON, and returns the reply of a request that must succeed."""
        response = self.http.post(route, json=body)
        assert response.status_code == 200, f"{response.status_code}: {response.text}"
        reply: Json = response.json()
        return reply

    def stream(self, route: str, **body: Any) -> Iterator[str]:
        """Yields the data of each server-sent event of a request that must start."""
        with self.http.stream("POST", route, json=body | {"stream": True}) as response:
            assert response.status_code == 200, f"{response.status_code}: {response.read()!r}"
            # iter_lines() would also break at Unicode line separators inside the JSON.
            pending = b""
            deadline = time.monotonic() + PATIENCE_SECONDS
            for chunk in response.iter_bytes():
                # Keep-alives would hold off the client's own timeout for ever.
                assert time.monotonic() < deadline, "the stream does not end"
                *lines, pending = (pending + chunk).split(b"\n")
                yield from (line[6:].decode() for line in lines if line.startswith(b"data: "))

    def stop(self) -> None:
        self.http.close()
        self.process.terminate()
        try:
            self.process.wait(30)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
            raise


class Motley:
    """The `motley` command, with an empty home. Its commands find only each other's servers.

    They see no cards but the virtual ones of `rig`, such as "p100,p104:64M".
    """

    def __init__(self, rig: str = "") -> None:
        self.rig = rig
        # Not under pytest's tmp_path, whose names can be too long for a Unix socket.
        self.home = Path(tempfile.mkdtemp(prefix="motley-"))
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("MOTLEY_", "LLAMA_", "OLLAMA_", "XDG_", "HF_", "CUDA_"))
        }
        self.env |= {"HOME": str(self.home), "no_proxy": "127.0.0.1,localhost"}
        # No test may reach Ollama's registry, or see the models of the machine's own Ollama.
        self.env |= {"MOTLEY_OLLAMA_REGISTRY": "none", "OLLAMA_MODELS": str(self.home / "ollama")}
        # Many tests end with a request that never would.
        self.env["MOTLEY_DRAIN_TIMEOUT"] = "0"
        self.env["LSAN_OPTIONS"] = f"suppressions={LEAKS}:print_suppressions=0"
        if not rig:
            self.env["CUDA_VISIBLE_DEVICES"] = ""
        for name, folder in (("XDG_RUNTIME_DIR", "run"), ("TMPDIR", "tmp")):
            (self.home / folder).mkdir(mode=0o700)
            self.env[name] = str(self.home / folder)
        self._servers: list[Server] = []

    def __enter__(self) -> "Motley":
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(shutil.rmtree, self.home)
            stack.callback(self._check_logs)
            for server in self._servers:
                stack.callback(server.stop)

    def _check_logs(self) -> None:
        for log in self.home.glob("*.log"):
            check_sanitizers(log.read_text(errors="replace"))

    def command(self, *args: Argument) -> list[str]:
        """Returns the argument list, for tests that need their own Popen (pass `env` too)."""
        launcher = []
        if self.rig:
            # Given more cores, the planner would rightly prefer them to a small card.
            cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
            launcher = ["taskset", "-c", cpus, str(BINARY.with_name("virtual-rig")), self.rig, "--"]
        return [*launcher, str(BINARY), *map(str, args)]

    def run(
        self,
        *args: Argument,
        stdin: str | bytes = "",
        env: Mapping[str, str] | None = None,
        check: bool = True,
        timeout: float = PATIENCE_SECONDS,
    ) -> "subprocess.CompletedProcess[str]":
        """Runs a command to its end. With `check` it must succeed. Line ends are left alone."""
        raw = subprocess.run(
            self.command(*args),
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            capture_output=True,
            cwd=self.home,
            env={**self.env, **(env or {})},
            timeout=timeout,
            check=False,
        )
        stdout, stderr = raw.stdout.decode(errors="replace"), raw.stderr.decode(errors="replace")
        check_sanitizers(stderr)
        assert not check or raw.returncode == 0, f"{raw.args} gave {raw.returncode}:\n{stderr}"
        return subprocess.CompletedProcess(raw.args, raw.returncode, stdout, stderr)

    def model(self) -> Json:
        """Returns what `motley status` says of the only server's model."""
        [server] = json.loads(self.run("status", "--json").stdout)["servers"]
        model: Json = server["models"][0]
        return model

    def workers(self) -> list[Json]:
        """Returns what `motley status` says of the workers of the only server."""
        workers: list[Json] = self.model()["workers"]
        return workers

    def links(self) -> list[Json]:
        """The same for the links between its cards."""
        links: list[Json] = self.model()["links"]
        return links

    def serve(
        self, *args: Argument, env: Mapping[str, str] | None = None, wait: bool = True
    ) -> Server:
        """Starts `motley serve ARGS` on free ports. It is stopped on exit, if not before."""
        port, grpc_port = free_ports(2)
        log = self.home / f"server-{len(self._servers)}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                self.command("serve", *args, "--port", port, "--grpc-port", grpc_port),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.home,
                env={**self.env, **(env or {})},
            )
        server = Server(process, port, grpc_port, log)
        self._servers.append(server)
        if wait:
            server.wait_until_ready()
        return server
