"""Models as Ollama publishes and stores them, and the part of its registry that pulling uses.

It follows Ollama's manifest/ package, server/images.go and server/download.go.
"""

import contextlib
import hashlib
import json
from pathlib import Path

from support.stand_in_hub import Handler, Request, StandInHub

REGISTRY = "registry.ollama.ai"
_MANIFEST_TYPE = "application/vnd.docker.distribution.manifest.v2+json"


def digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


class Image:
    """`Image(model=gguf_bytes, params=b"{}")`: a layer for each keyword."""

    def __init__(self, **layers: bytes):
        config = json.dumps({"model_format": "gguf", "renderer": "qwen3.5"}).encode()
        self.blobs = {digest(data): data for data in (config, *layers.values())}

        def entry(media_type: str, data: bytes) -> dict[str, str | int]:
            return {"mediaType": media_type, "digest": digest(data), "size": len(data)}

        self.manifest = json.dumps(
            {
                "schemaVersion": 2,
                "mediaType": _MANIFEST_TYPE,
                "config": entry("application/vnd.docker.container.image.v1+json", config),
                "layers": [
                    entry(f"application/vnd.ollama.image.{kind}", data)
                    for kind, data in layers.items()
                ],
            }
        ).encode()

    def store(self, root: Path, path: str, host: str = REGISTRY) -> Path:
        """Writes it as OWNER/NAME/TAG, and returns the manifest's file."""
        manifest = root / "manifests" / host / path
        manifest.parent.mkdir(parents=True, exist_ok=True)
        manifest.write_bytes(self.manifest)
        (root / "blobs").mkdir(exist_ok=True)
        for name, data in self.blobs.items():
            (root / "blobs" / name.replace(":", "-")).write_bytes(data)
        return manifest

    def publish(self, registry: StandInHub, repository: str, tag: str) -> None:
        files = registry.repositories.setdefault(repository, {})
        files[f"manifests/{tag}"] = self.manifest
        files.update({f"blobs/{name}": data for name, data in self.blobs.items()})


class RegistryHandler(Handler):
    """Blobs come by a redirect, and only those of over 1,000 bytes take the server's faults."""

    def do_GET(self) -> None:  # noqa: N802
        _, area, owner, name, file = self.path.split("/", 4)
        data = self.server.repositories.get(f"{owner}/{name}", {}).get(file)
        offset = int(self.headers.get("Range", "0").removeprefix("bytes=").rstrip("-"))
        large = area == "storage" and len(data or b"") > 1000
        self.server.requests.append(Request(file if large else None, offset, None))
        with contextlib.suppress(ConnectionError):
            if owner == "private":
                self.begin(401)
            elif data is None or area not in ("v2", "storage"):
                self.begin(404)
            elif file.startswith("manifests/") and self.headers["Accept"] != _MANIFEST_TYPE:
                self.begin(406)
            elif file.startswith("blobs/") and area == "v2":
                self.begin(307, headers={"Location": f"/storage/{owner}/{name}/{file}"})
            elif large:
                self.send_file(data, offset)
            else:
                self.begin(200, len(data))
                self.wfile.write(data)
