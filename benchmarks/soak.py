"""Shows that a server's memory stays flat over many requests of every kind.

    PYTHONPATH=tests/e2e build/venv/bin/python benchmarks/soak.py [--requests N] [SERVE_FLAG...]

Four clients use a tiny hybrid model that drafts and reads images. Hardly a prompt, schema or
image comes twice, so a cache without a bound shows as growth. The first part of the run fills the
caches that have one. It fails if the rest adds memory, threads or descriptors.
"""

import argparse
import base64
import contextlib
import dataclasses
import json
import random
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import grpc_client, raw_http, tiny_vocabulary
from support.programs import Json, Motley, Server, wait_until
from support.tiny_encoder import EncoderSpec, png, random_pixels, write_encoder
from support.tiny_models import tiny_spec, write_model

CLIENTS = 4
ROUNDS = 10
WARMING_ROUNDS = 3
# Over 7,000 requests, a leak of 600 bytes in each passes this.
SLACK_MIB = 4
SLACK_HANDLES = 8  # gRPC keeps a few idle threads, and not always as many.
KEY = "soak"
TOKENS = 3
CHAT = "/v1/chat/completions"


class User:
    """Each of `actions()` makes one request, and checks that it ends as it should."""

    def __init__(self, server: Server, rpc: grpc_client.Client, seed: int) -> None:
        self.server, self.rpc, self.rng = server, rpc, random.Random(seed)

    def actions(self) -> list[Callable[[], object]]:
        return [
            *(self.complete, self.stream, self.next_turn, self.schema, self.grammar, self.tools),
            *(self.image, self.embed, self.ollama, self.anthropic, self.responses, self.grpc),
            *(self.look, self.hang_up, self.cancel, self.err),
        ]

    def act(self, count: int) -> None:
        for action in self.rng.choices(self.actions(), k=count):
            action()

    def word(self) -> str:
        return self.rng.randbytes(self.rng.randrange(3, 12)).hex()

    def ask(self) -> Json:
        return {"model": "tiny", "messages": [{"role": "user", "content": self.word()}]}

    def chat(self, **fields: object) -> Json:
        return self.server.post(CHAT, **self.ask() | {"max_tokens": TOKENS} | fields)

    def complete(self) -> None:
        self.server.post("/completion", prompt=self.word(), n_predict=TOKENS, n_probs=3)

    def stream(self) -> None:
        assert list(self.server.stream(CHAT, **self.ask(), max_tokens=TOKENS))[-1] == "[DONE]"

    def next_turn(self) -> None:
        opening = {"role": "system", "content": f"You are agent {self.rng.randrange(8)}. " * 3}
        self.chat(messages=[opening, *self.ask()["messages"]])

    def new_schema(self) -> Json:
        return {"type": "object", "properties": {self.word(): {"type": "integer"}}}

    def schema(self) -> None:
        wanted = {"name": "answer", "schema": self.new_schema()}
        self.chat(response_format={"type": "json_schema", "json_schema": wanted})

    def grammar(self) -> None:
        self.chat(grammar=f'root ::= "{self.word()}" [0-9]+')

    def tools(self) -> None:
        function = {"name": "f", "parameters": self.new_schema()}
        self.chat(tools=[{"type": "function", "function": function}], tool_choice="required")

    def image(self) -> None:
        file = png(random_pixels(3, 3, seed=self.rng.getrandbits(32)))
        part = {"type": "image_url", "image_url": {"url": base64.b64encode(file).decode()}}
        self.chat(messages=[{"role": "user", "content": [part]}])

    def embed(self) -> None:
        self.server.post("/v1/embeddings", input=[self.word(), self.word()])

    def ollama(self) -> None:
        self.server.post("/api/chat", **self.ask(), stream=False, options={"num_predict": TOKENS})

    def anthropic(self) -> None:
        self.server.post("/v1/messages", **self.ask(), max_tokens=TOKENS)

    def responses(self) -> None:
        self.server.post("/v1/responses", input=self.word(), max_output_tokens=TOKENS)

    def grpc(self) -> None:
        self.rpc.answer("Chat", **self.ask(), options={"max_tokens": TOKENS})

    def look(self) -> None:
        path = self.rng.choice(["/health", "/metrics", "/props", "/slots", "/api/ps", "/v1/models"])
        self.server.http.get(path).raise_for_status()

    def hang_up(self) -> None:
        body = json.dumps({"prompt": self.word(), "stream": True, "ignore_eos": True}).encode()
        with raw_http.connect(self.server) as connection:
            connection.sendall(raw_http.post(body, f"X-Api-Key: {KEY}"))
            assert connection.recv(12) == b"HTTP/1.1 200"

    def cancel(self) -> None:
        call = self.rpc.call("Generate", text=self.word(), options={"ignore_eos": True})
        next(call)
        call.cancel()

    def err(self) -> None:
        path, key, body, want = self.rng.choice(
            [
                (CHAT, KEY, '{"messages": [', 400),
                (CHAT, KEY, "[" * 1000, 400),
                ("/completion", KEY, json.dumps({"prompt": "x " * 3000}), 400),
                (CHAT, self.word(), "{}", 401),
                (f"/{self.word()}", KEY, "{}", 404),
            ]
        )
        headers = {"X-Api-Key": key, "Connection": "close"}
        assert self.server.http.post(path, content=body, headers=headers).status_code == want


@dataclasses.dataclass
class Holdings:
    mib: float = 0  # Without mapped files, which the kernel may take back.
    threads: int = 0
    descriptors: int = 0

    @classmethod
    def of(cls, pids: list[int]) -> "Holdings":
        total = cls()
        for folder in (Path(f"/proc/{pid}") for pid in pids):
            status = dict(
                line.split(":", 1) for line in (folder / "status").read_text().splitlines()
            )
            kib = sum(int(status[name].split()[0]) for name in ("RssAnon", "RssShmem", "VmSwap"))
            total.mib += kib / 1024
            total.threads += int(status["Threads"])
            total.descriptors += len(list((folder / "fd").iterdir()))
        return total

    def exceeds(self, before: "Holdings") -> bool:
        handles = max(self.threads - before.threads, self.descriptors - before.descriptors)
        return self.mib - before.mib > SLACK_MIB or handles > SLACK_HANDLES

    def __str__(self) -> str:
        return f"{self.mib:6.1f} MiB, {self.threads:2} threads, {self.descriptors:2} descriptors"


@contextlib.contextmanager
def tiny_server(flags: list[str]) -> Iterator[Server]:
    with Motley() as motley:
        plain = write_model(tiny_spec("qwen35", layers=2, mtp=True), motley.home / "plain.gguf")
        model = tiny_vocabulary.copy_with_markup(plain.path, motley.home / "tiny.gguf")
        encoder = write_encoder(EncoderSpec(), motley.home / "mmproj.gguf").path
        # With small caches, so that they are soon full.
        own = f"-a tiny -t 1 -c 1024 --cache-ram 8 --image-min-tokens 1 --api-key {KEY}"
        server = motley.serve(model, "--mmproj", encoder, *own.split(), *flags)
        server.http.headers["X-Api-Key"] = KEY
        yield server


def soak(server: Server, requests: int) -> list[list[Holdings]]:
    """Returns what the coordinator and what its workers hold after each round."""
    groups, history = [[server.pid], server.workers()], []
    each = max(requests // ROUNDS // CLIENTS, 1)
    with grpc_client.connect(server, KEY) as rpc, ThreadPoolExecutor(CLIENTS) as pool:
        users = [User(server, rpc, seed) for seed in range(CLIENTS)]
        print(f"requests  {'coordinator':42}workers")
        for done in range(1, ROUNDS + 1):
            list(pool.map(lambda user: user.act(each), users))
            wait_until(lambda: rpc.load() == (0, 0), "the server to fall idle")
            history.append([Holdings.of(pids) for pids in groups])
            print(f"{done * each * CLIENTS:8}", *history[-1], sep="  ", flush=True)
    return history


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--requests", type=int, default=10_000, metavar="N")
    args, flags = parser.parse_known_args()
    with tiny_server(flags) as server:
        history = soak(server, args.requests)
    if any(map(Holdings.exceeds, history[-1], history[WARMING_ROUNDS - 1])):
        sys.exit(f"The server grew after round {WARMING_ROUNDS}.")
    print(f"Flat after round {WARMING_ROUNDS}.")


if __name__ == "__main__":
    main()
