"""The part of Hugging Face's API that `motley pull` uses, on loopback, with faults to order."""

import contextlib
import dataclasses
import hashlib
import json
import threading
import urllib.parse
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

_PAGE_ENTRIES = 3


@dataclasses.dataclass(frozen=True)
class Request:
    file: str | None  # None for a listing.
    offset: int
    authorization: str | None


def _entry(path: str, data: bytes) -> dict[str, Any]:
    blob = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
    entry = {"type": "file", "path": path, "size": len(data), "oid": blob}
    if not path.endswith((".gguf", ".safetensors")):
        return entry
    lfs = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data)}
    return entry | {"oid": "0" * 40, "lfs": lfs}


class StandInHub(ThreadingHTTPServer):
    """Each request for a file takes the next of `faults`, which is one of:

    an HTTP status; a URL to redirect to; "cut" or "hang" halfway through the body;
    "ignore range"; "corrupt"; "too long"; "fine".
    """

    def __init__(self, handler: type["Handler"]) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories: dict[str, dict[str, bytes]] = {}
        self.faults: list[int | str] = []
        self.requests: list[Request] = []
        self.stop_hanging = threading.Event()

    def downloads(self) -> list[tuple[str, int]]:
        return [(each.file, each.offset) for each in self.requests if each.file]


@contextlib.contextmanager
def stand_in_hub(handler: type["Handler"] | None = None) -> Iterator[StandInHub]:
    with StandInHub(handler or Handler) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,)).start()
        try:
            yield hub
        finally:
            hub.stop_hanging.set()
            hub.shutdown()


class Handler(BaseHTTPRequestHandler):
    server: StandInHub

    def log_message(self, *_: Any) -> None:
        pass

    def do_GET(self) -> None:
        url = urllib.parse.urlsplit(self.path)
        route = urllib.parse.unquote(url.path).removeprefix("/api/models")
        _, owner, name, verb, _, *path = route.split("/")
        offset = int(self.headers.get("Range", "0").removeprefix("bytes=").rstrip("-"))
        file = "/".join(path) if verb == "resolve" else None
        self.server.requests.append(Request(file, offset, self.headers["Authorization"]))
        files = self.server.repositories.get(f"{owner}/{name}")
        with contextlib.suppress(ConnectionError):
            if files is None:
                self.begin(401)
            elif file is None:
                self.send_listing(files, dict(urllib.parse.parse_qsl(url.query)))
            else:
                self.send_file(files[file], offset)

    def begin(self, status: int, length: int = 0, headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(length), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()

    def send_listing(self, files: dict[str, bytes], query: dict[str, str]) -> None:
        paths = [path for path in files if query.get("recursive") == "true" or "/" not in path]
        start = int(query.get("cursor", 0))
        end = start + _PAGE_ENTRIES
        body = json.dumps([_entry(path, files[path]) for path in paths[start:end]]).encode()
        here = self.server.url + self.path.partition("?")[0]
        link = {"Link": f'<{here}?recursive=true&cursor={end}>; rel="next"'}
        self.begin(200, len(body), link if end < len(paths) else None)
        self.wfile.write(body)

    def send_file(self, data: bytes, offset: int) -> None:
        fault = self.server.faults.pop(0) if self.server.faults else "fine"
        if isinstance(fault, int):
            self.begin(fault)
            return
        if fault.startswith("http"):
            self.begin(302, headers={"Location": fault + self.path})
            return
        if fault == "corrupt":
            data = data[:-1] + bytes([data[-1] ^ 1])
        if fault == "too long":
            data += b"more"
        if offset and fault != "ignore range":
            content_range = f"bytes {offset}-{len(data) - 1}/{len(data)}"
            data = data[offset:]
            self.begin(206, len(data), {"Content-Range": content_range})
        else:
            self.begin(200, len(data))
        sent = len(data) // 2 if fault in ("cut", "hang") else len(data)
        self.wfile.write(data[:sent])
        if fault == "hang":
            self.server.stop_hanging.wait()
