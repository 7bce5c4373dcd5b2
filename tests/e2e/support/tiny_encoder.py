"""Tiny image encoders with seeded random weights, and their forward pass in NumPy.

`write_encoder(EncoderSpec(), folder / "mmproj.gguf")` suits the tiny qwen35 and qwen35moe models.
Pixels are [height, width, 3] bytes, and each side is a multiple of CELL.
"""

import dataclasses
import struct
import zlib
from pathlib import Path

import gguf
import numpy as np

from support.gguf_files import Stored, begin_copy, finish, tensors_of
from support.random_tensors import Array, random_rows

PATCH = 16
CELL = 2 * PATCH  # Pixels along the side of one token.
EPSILON = 1e-6


@dataclasses.dataclass(frozen=True)
class EncoderSpec:
    output_width: int = 96  # The model's.
    tensor_type: str = "F32"
    seed: int = 0
    layers: int = 2
    width: int = 96
    heads: int = 4  # Of 24 values, which like the real 72 is no multiple of 16.
    ffn_width: int = 160
    grid: int = 6  # Along a side of the table of positions.
    mean: tuple[float, ...] = (0.5, 0.4, 0.6)
    deviation: tuple[float, ...] = (0.5, 0.3, 0.4)
    projector: str = "qwen3vl_merger"
    deepstack: bool = False
    without: str = ""  # A tensor to leave out.
    nan_in: str = ""  # A tensor of floats to fill with NaN.


@dataclasses.dataclass(frozen=True)
class TinyEncoder:
    spec: EncoderSpec
    path: Path
    weights: dict[str, Array]  # As f32, under llama.cpp's names; a matrix is [out, in].


_F32, _F16 = gguf.GGMLQuantizationType.F32, gguf.GGMLQuantizationType.F16


def _draw(s: EncoderSpec) -> Stored:
    stored: Stored = {}

    def rng(name: str) -> np.random.Generator:
        return np.random.default_rng([s.seed, zlib.crc32(name.encode())])

    def floats(name: str, low: float, high: float, *shape: int) -> None:
        stored[name] = rng(name).uniform(low, high, shape).astype(np.float32), _F32

    def norm(name: str) -> None:
        floats(f"{name}.weight", 0.5, 1.5, s.width)
        floats(f"{name}.bias", -0.3, 0.3, s.width)

    def linear(name: str, inputs: int, outputs: int, gain: float = 1) -> None:
        rows = random_rows(rng(name), s.tensor_type, np.full(outputs, gain / inputs**0.5), inputs)
        stored[f"{name}.weight"] = rows, gguf.GGMLQuantizationType[s.tensor_type]
        floats(f"{name}.bias", -0.3, 0.3, outputs)

    for name in ("v.patch_embd.weight", "v.patch_embd.weight.1"):
        stored[name] = rng(name).normal(0, 0.02, (s.width, 3, PATCH, PATCH)).astype("f2"), _F16
    floats("v.patch_embd.bias", -0.3, 0.3, s.width)
    floats("v.position_embd.weight", -1, 1, s.grid**2, s.width)
    for layer in range(s.layers):
        at = f"v.blk.{layer}."
        norm(at + "ln1")
        linear(at + "attn_qkv", s.width, 3 * s.width, gain=1.3)
        linear(at + "attn_out", s.width, s.width, gain=2)
        norm(at + "ln2")
        linear(at + "ffn_up", s.width, s.ffn_width)
        linear(at + "ffn_down", s.ffn_width, s.width)
    norm("v.post_ln")
    linear("mm.0", 4 * s.width, 4 * s.width)
    linear("mm.2", 4 * s.width, s.output_width)
    return stored


def _add_sizes(writer: gguf.GGUFWriter, prefix: str, s: EncoderSpec) -> None:
    writer.add_uint32(f"{prefix}.vision.block_count", s.layers)
    writer.add_uint32(f"{prefix}.vision.embedding_length", s.width)
    writer.add_uint32(f"{prefix}.vision.attention.head_count", s.heads)
    writer.add_uint32(f"{prefix}.vision.patch_size", PATCH)
    writer.add_uint32(f"{prefix}.vision.spatial_merge_size", 2)
    writer.add_array(f"{prefix}.vision.image_mean", list(s.mean))
    writer.add_array(f"{prefix}.vision.image_std", list(s.deviation))


def _as_floats(stored: Stored) -> dict[str, Array]:
    return {name: gguf.quants.dequantize(*tensor) for name, tensor in stored.items()}


def write_encoder(spec: EncoderSpec, path: Path) -> TinyEncoder:
    """Writes an mmproj file, as llama.cpp's converter does."""
    stored = _draw(spec)
    stored.pop(spec.without, None)
    if spec.nan_in:
        stored[spec.nan_in][0].fill(np.nan)
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_string("general.type", "mmproj")
    writer.add_string("clip.projector_type", spec.projector)
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_bool("clip.use_gelu", True)
    _add_sizes(writer, "clip", spec)
    writer.add_uint32("clip.vision.feed_forward_length", spec.ffn_width)
    writer.add_uint32("clip.vision.image_size", spec.grid * PATCH)
    writer.add_uint32("clip.vision.projection_dim", spec.output_width)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", EPSILON)
    writer.add_array("clip.vision.is_deepstack_layers", [spec.deepstack] * spec.layers)
    finish(writer, stored)
    return TinyEncoder(spec, path, _as_floats(stored))


_OLLAMA_NAMES = {
    "v.position_embd": "v.pos_embed",
    "v.patch_embd": "v.patch_embed",
    "v.post_ln": "v.merger.norm",
    "mm.0": "v.merger.linear_fc1",
    "mm.2": "v.merger.linear_fc2",
    "ffn_up": "mlp.linear_fc1",
    "ffn_down": "mlp.linear_fc2",
    "ln1": "norm1",
    "ln2": "norm2",
}


def _as_ollama_writes(stored: Stored) -> Stored:
    stored = dict(stored)
    frames = np.stack([stored.pop(f"v.patch_embd.weight{end}")[0] for end in ("", ".1")], axis=2)
    stored["v.patch_embd.weight"] = frames.reshape(-1, 2, PATCH, PATCH), _F16
    renamed: Stored = {}
    for name, (data, tensor_type) in stored.items():
        new_name = name
        for theirs, ollamas in _OLLAMA_NAMES.items():
            new_name = new_name.replace(theirs, ollamas)
        if "attn_qkv" not in name:
            renamed[new_name] = data, tensor_type
            continue
        for part, rows in zip("qkv", np.split(data, 3), strict=True):
            renamed[new_name.replace("qkv", part)] = rows, tensor_type
    return renamed


def write_into_model(spec: EncoderSpec, model: Path, path: Path) -> TinyEncoder:
    """Writes a copy of `model` that also holds the encoder, in Ollama's layout."""
    reader = gguf.GGUFReader(model)
    architecture = reader.fields["general.architecture"].contents()
    writer = begin_copy(reader, path, lambda key: key.startswith(f"{architecture}.vision."))
    _add_sizes(writer, architecture, spec)
    stored = _draw(spec)
    text = {name: each for name, each in tensors_of(reader).items() if not name.startswith("v.")}
    finish(writer, text | _as_ollama_writes(stored))
    return TinyEncoder(spec, path, _as_floats(stored))


def random_pixels(rows: int, cols: int, seed: int = 0) -> Array:
    """An image of so many tokens, down and across."""
    return np.random.default_rng(seed).integers(0, 256, (rows * CELL, cols * CELL, 3), np.uint8)


def png(pixels: Array) -> bytes:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 8, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels), 1)
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (b"IHDR" + header, b"IDAT" + rows, b"IEND")))


def _gelu(x: Array) -> Array:
    return np.asarray(x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))))


def _stretch(size: int, new_size: int) -> Array:
    """The matrix of linear interpolation that keeps both ends in place."""
    places = np.linspace(0, size - 1, new_size)
    return np.asarray(np.maximum(1 - np.abs(places[:, None] - np.arange(size)), 0))


def encode(encoder: TinyEncoder, pixels: Array) -> Array:
    """Returns [rows, cols, output_width]: a vector for each token, in double precision."""
    s, w = encoder.spec, encoder.weights
    rows, cols = pixels.shape[0] // PATCH, pixels.shape[1] // PATCH
    head_size = s.width // s.heads

    def linear(x: Array, name: str) -> Array:
        return np.asarray(x @ w[f"{name}.weight"].T + w[f"{name}.bias"])

    def norm(x: Array, name: str) -> Array:
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + EPSILON)
        return np.asarray(x * w[f"{name}.weight"] + w[f"{name}.bias"])

    speeds = 1e4 ** (-4 * np.arange(head_size // 4) / head_size)
    places = np.indices((rows, cols)).reshape(2, -1).T
    turns = np.exp(1j * (places[..., None] * speeds).reshape(rows * cols, -1))

    def rotate(x: Array) -> Array:
        turned = (x[..., : head_size // 2] + 1j * x[..., head_size // 2 :]) * turns
        return np.concatenate([turned.real, turned.imag], axis=-1)

    patches = ((pixels / 255 - s.mean) / s.deviation).reshape(rows, PATCH, cols, PATCH, 3)
    kernel = w["v.patch_embd.weight"] + w["v.patch_embd.weight.1"]
    table = w["v.position_embd.weight"].reshape(s.grid, s.grid, -1)
    x = np.einsum("rycxk,okyx->rco", patches, kernel, optimize=True) + w["v.patch_embd.bias"]
    x += _stretch(s.grid, cols) @ np.tensordot(_stretch(s.grid, rows), table, 1)
    # Attention has no order, so the patches can stay row by row until they are merged.
    x = x.reshape(rows * cols, -1)
    for layer in range(s.layers):
        at = f"v.blk.{layer}."
        qkv = linear(norm(x, at + "ln1"), at + "attn_qkv")
        q, k, v = qkv.reshape(len(x), 3, s.heads, head_size).transpose(1, 2, 0, 3)
        scores = rotate(q) @ rotate(k).transpose(0, 2, 1) / np.sqrt(head_size)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = shares / shares.sum(-1, keepdims=True) @ v
        x = x + linear(mixed.transpose(1, 0, 2).reshape(x.shape), at + "attn_out")
        x = x + linear(_gelu(linear(norm(x, at + "ln2"), at + "ffn_up")), at + "ffn_down")
    cells = norm(x, "v.post_ln").reshape(rows // 2, 2, cols // 2, 2, -1).transpose(0, 2, 1, 3, 4)
    return linear(_gelu(linear(cells.reshape(rows // 2, cols // 2, -1), "mm.0")), "mm.2")
