#!/usr/bin/env python3
"""Times the image encoder of a running server.

    motley serve MODEL --mmproj FILE &
    benchmarks/images.py --tokens 256 1024

Each image is sent twice without the prompt cache. The second time its vectors are remembered,
so the difference is the encoder's time.
"""

import argparse
import base64
import json
import math
import os
import struct
import time
import urllib.request
import zlib

CELL = 32


def noise_png(side: int) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        checksum = zlib.crc32(kind + data)
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", checksum)

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
    lines = zlib.compress(b"".join(b"\0" + os.urandom(side) for _ in range(side)), 0)
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", lines) + chunk(b"IEND", b"")


def read_image(url: str, png: bytes) -> tuple[float, int]:
    """Returns the seconds that it took, and the prompt's tokens."""
    prompt = {"prompt_string": "<__media__>?", "multimodal_data": [base64.b64encode(png).decode()]}
    body = json.dumps({"prompt": prompt, "n_predict": 1, "cache_prompt": False}).encode()
    request = urllib.request.Request(
        f"{url}/completion", body, {"Content-Type": "application/json"}
    )
    start = time.monotonic()
    with urllib.request.urlopen(request) as response:
        tokens = json.load(response)["tokens_evaluated"]
    return time.monotonic() - start, tokens


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--url", default="http://127.0.0.1:8080")
    parser.add_argument("--tokens", type=int, nargs="+", default=[256, 1024])
    args = parser.parse_args()
    print("| pixels | prompt tokens | encoder, s | all else, s |\n|---|---|---|---|")
    for wanted in args.tokens:
        side = math.isqrt(wanted) * CELL
        png = noise_png(side)
        (first, tokens), (second, _) = (read_image(args.url, png) for _ in range(2))
        print(f"| {side}x{side} | {tokens} | {first - second:.2f} | {second:.2f} |", flush=True)


if __name__ == "__main__":
    main()
