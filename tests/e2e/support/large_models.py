"""GGUF files in the shapes of published models: hollow to plan for, or filled to time."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from support import tiny_vocabulary
from support.random_tensors import Array, random_rows
from support.tiny_models import Spec, Tensors, add_metadata

_HYBRID: dict[str, Any] = {
    "context": 262144,
    "head_size": 256,
    "rotated": 64,
    "attention_interval": 4,
    "delta_size": 128,
    "delta_key_heads": 16,
}
_SPARSE: dict[str, Any] = _HYBRID | {
    "width": 2048,
    "heads": 16,
    "kv_heads": 2,
    "ffn_width": 512,
    "shared_ffn_width": 512,
    "delta_value_heads": 32,
}
_SHAPES: dict[str, tuple[str, int, dict[str, Any]]] = {
    "35b": ("qwen35moe", 248320, _SPARSE | {"layers": 40, "experts": 256, "experts_used": 8}),
    "80b": ("qwen35moe", 151936, _SPARSE | {"layers": 48, "experts": 512, "experts_used": 10}),
    "27b": (
        "qwen35",
        248320,
        _HYBRID
        | {"layers": 64, "width": 5120, "heads": 24, "kv_heads": 4}
        | {"ffn_width": 17408, "delta_value_heads": 48},
    ),
    "0.8b": (
        "qwen35",
        248320,
        _HYBRID
        | {"layers": 24, "width": 1024, "heads": 8, "kv_heads": 2, "tied": True}
        | {"ffn_width": 3584, "delta_value_heads": 16},
    ),
    "7b": (
        "llama",
        32000,
        {"layers": 32, "width": 4096, "heads": 32, "kv_heads": 32, "ffn_width": 11008}
        | {"head_size": 128, "rotated": 128, "context": 4096},
    ),
}
_DISTINCT_ROWS = 509


class _Shapes(Tensors):
    """Notes each matrix's shape and type, and draws none."""

    def __init__(self, spec: Spec, vocabulary: int):
        self.vocabulary = vocabulary
        self.matrices: dict[str, tuple[tuple[int, ...], str]] = {}
        super().__init__(spec)

    def matrix(self, name: str, inputs: int, *outputs: int, gain: float | Array = 1) -> None:
        if name in ("token_embd.weight", "output.weight"):
            outputs = (self.vocabulary,)
        # As in Q4_K_M, the head and half of the down projections are finer.
        head = name == ("token_embd.weight" if self.spec.tied else "output.weight")
        finer = head or ("ffn_down" in name and int(name.split(".")[1]) % 2 == 0)
        type_name = self.spec.tensor_type
        if finer and type_name == "Q4_K":
            type_name = "Q6_K"
        self.matrices[name] = ((*outputs[::-1], inputs), type_name)


def write_large_model(
    path: Path,
    shape: str,
    tensor_type: str = "Q4_K",
    *,
    filled: bool = False,
    tokens: Sequence[bytes] = (),
    **changes: Any,
) -> Path:
    """Only a filled one can be served. Its rows repeat, and beyond `tokens` it has padding."""
    architecture, vocabulary, sizes = _SHAPES[shape]
    spec = Spec(architecture, tensor_type, **(sizes | changes))
    tensors = _Shapes(spec, vocabulary)
    writer = gguf.GGUFWriter(path, architecture)
    add_metadata(writer, spec)
    if filled:
        tiny_vocabulary.add_to(writer, spec.template, vocabulary, unmerged=tokens)
    else:  # Only their number counts, and bytes are quick to write.
        writer.add_array("tokenizer.ggml.tokens", bytes(vocabulary))

    for name, (values, _) in tensors.stored.items():
        writer.add_tensor_info(name, values.shape, values.dtype, values.nbytes)
    for name, (dims, type_name) in tensors.matrices.items():
        stored_type = gguf.GGMLQuantizationType[type_name]
        stored = gguf.quants.quant_shape_to_byte_shape(dims, stored_type)
        writer.add_tensor_info(name, stored, np.dtype(np.uint8), math.prod(stored), stored_type)
    alignment = writer.data_alignment
    size = sum(writer.ggml_pad(each.nbytes, alignment) for each in writer.tensors[0].values())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    if filled:
        for values, _ in tensors.stored.values():
            writer.write_tensor_data(values)
        for name, (dims, type_name) in tensors.matrices.items():
            deviations = np.full(_DISTINCT_ROWS, dims[-1] ** -0.5)
            rows = random_rows(tensors.rng(name), type_name, deviations, dims[-1])
            writer.write_tensor_data(np.resize(rows, (*dims[:-1], rows.shape[-1])))
    writer.close()
    if not filled:
        os.truncate(path, writer.ggml_pad(path.stat().st_size, alignment) + size)
    return path
