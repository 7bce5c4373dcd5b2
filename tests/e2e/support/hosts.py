"""Three hosts on one machine: the server's, and "a" and "b" for `motley worker`."""

import contextlib
import ctypes
import multiprocessing
import os
import subprocess
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import grpc

from support.programs import Argument, Motley, Server, children, free_ports

TOKEN = "correct horse"

_CLONE_NEWNET = 0x40000000
_LIBC = ctypes.CDLL(None, use_errno=True)
_NUMBERS = {"server": 1, "a": 2, "b": 3}


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), "network namespaces are not permitted")


def _ip(*commands: str) -> None:
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def _refusal(address: str, call: str, token: bytes, version: str) -> tuple[str, str]:
    metadata: list[tuple[str, str | bytes]] = [("motley-version", version)]
    if token:
        metadata.append(("motley-token-bin", token))
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            next(channel.stream_stream(call)(iter([b""]), metadata=tuple(metadata), timeout=60))
        except grpc.RpcError as error:
            return error.code().name, error.details() or ""
    return "OK", ""


def refusals(calls: list[tuple[str, str, bytes]], version: str) -> list[tuple[str, str]]:
    """The code and message that answer each (address, method, token's digest).

    A new process calls, since gRPC's threads stay in the namespace where they began.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return [pool.submit(_refusal, *call, version).result() for call in calls]


class Network:
    """A namespace for each host, on a bridge in the server's, which this thread enters.

    They have no names and no way out, so the machine's own network is untouched. Where
    namespaces are not permitted, the hosts are addresses on loopback.
    """

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._spaces: dict[str, int] = {}
        home = self._hold(stack)
        try:
            _check(_LIBC.unshare(_CLONE_NEWNET))
            stack.callback(self._enter, home)
            self._build(stack)
        except (OSError, subprocess.CalledProcessError):
            self._spaces.clear()
            _LIBC.setns(home, _CLONE_NEWNET)

    @property
    def is_real(self) -> bool:
        return bool(self._spaces)

    def address(self, host: str) -> str:
        return f"{'10.77' if self.is_real else '127.0'}.0.{_NUMBERS[host]}"

    @contextlib.contextmanager
    def on(self, host: str) -> Iterator[None]:
        """Processes and sockets that are made meanwhile belong to that host."""
        with contextlib.ExitStack() as stack:
            if self.is_real:
                self._enter(self._spaces[host])
                stack.callback(self._enter, self._spaces["server"])
            yield

    @contextlib.contextmanager
    def without(self, host: str) -> Iterator[None]:
        """Meanwhile the bridge drops that host's packets, and nobody is told."""
        _ip(f"link set to-{host} nomaster")
        try:
            yield
        finally:
            _ip(f"link set to-{host} master lan")

    def received_bytes(self, host: str) -> int:
        with self.on(host):
            lines = Path("/proc/thread-self/net/dev").read_text().splitlines()
        [counts] = (line.partition(":")[2] for line in lines if line.split()[0] == "lan:")
        return int(counts.split()[0])

    def _build(self, stack: contextlib.ExitStack) -> None:
        for host in _NUMBERS:
            self._spaces[host] = self._hold(stack)
            _check(_LIBC.unshare(_CLONE_NEWNET))
        self._enter(self._spaces["server"])
        _ip("link add lan type bridge")
        for host in ("a", "b"):
            there = f"/proc/{os.getpid()}/fd/{self._spaces[host]}"
            _ip(
                f"link add name to-{host} type veth peer name lan netns {there}",
                f"link set to-{host} master lan up",
            )
        for host in _NUMBERS:
            with self.on(host):
                address = f"address add {self.address(host)}/24 dev lan"
                _ip("link set lo up", address, "link set lan up")

    @staticmethod
    def _hold(stack: contextlib.ExitStack) -> int:
        space = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        stack.callback(os.close, space)
        return space

    @staticmethod
    def _enter(space: int) -> None:
        _check(_LIBC.setns(space, _CLONE_NEWNET))


class Agent:
    """One `motley worker`."""

    def __init__(self, process: "subprocess.Popen[bytes]", home: Path, log: Path) -> None:
        self.process = process
        self.store = home / ".local/share/motley/shares"
        self._log = log

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def workers(self) -> list[int]:
        return children(self.process.pid)

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()


class Cluster:
    """Each host has a home of its own, and the virtual cards that `rigs` gives it."""

    def __init__(self, stack: contextlib.ExitStack, **rigs: str) -> None:
        self.network = Network(stack)
        self.hosts = {host: stack.enter_context(Motley(rigs.get(host, ""))) for host in _NUMBERS}
        for motley in self.hosts.values():
            motley.env["MOTLEY_TOKEN"] = TOKEN
        self.motley = self.hosts["server"]
        self.address = f"{self.network.address('server')}:{free_ports(1)[0]}"
        self._stack = stack
        self._agents = 0

    def serve(self, *args: Argument, expect: int = 2, wait: bool = True) -> Server:
        flags = ("--listen-workers", self.address, "--expect-workers", expect, "-c", 512)
        return self.motley.serve(*args, *flags, wait=wait)

    def join(self, host: str, *args: Argument) -> Agent:
        motley = self.hosts[host]
        self._agents += 1
        log = motley.home / f"agent-{self._agents}.log"
        with self.network.on(host), log.open("wb") as output:
            process = subprocess.Popen(
                motley.command("worker", "--join", self.address, "--name", host, *args),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=motley.home,
                env=motley.env,
            )
        agent = Agent(process, motley.home, log)
        self._stack.callback(agent.stop)
        return agent
