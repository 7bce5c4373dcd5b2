"""Tiny GGUF models with seeded random weights.

Sizes are awkward on purpose. The head favours printable ASCII, so greedy output is valid text
and does not end by itself; use a logit bias to get any other token.
"""

import dataclasses
import zlib
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from support import tiny_vocabulary
from support.gguf_files import Stored, Value, add_value, finish
from support.random_tensors import Array, block_weights, random_rows

CONVERTIBLE = ["llama", "qwen2", "qwen3", "qwen3moe", "qwen35", "qwen35moe"]
ARCHITECTURES = [*CONVERTIBLE, "qwen3next"]


@dataclasses.dataclass(frozen=True)
class Spec:
    architecture: str
    tensor_type: str = "F32"
    seed: int = 0
    layers: int = 4
    context: int = 2048
    width: int = 96
    heads: int = 6
    kv_heads: int = 2
    head_size: int = 32
    rotated: int = 32
    rope_base: float = 5000.0
    ffn_width: int = 160
    experts: int = 5
    experts_used: int = 2
    shared_ffn_width: int = 96
    delta_key_heads: int = 2
    delta_value_heads: int = 6
    delta_size: int = 32
    attention_interval: int = 2
    tied: bool = False
    mtp: bool = False  # With a block for drafting.
    rope_freqs: bool = False
    rope_scaling: str = ""  # "linear" or "yarn".
    rope_factor: float = 4.0
    original_context: int = 256  # Before YaRN.
    joined_delta_inputs: bool = False  # Qwen3-Next's older layout, with ssm_in.
    like_ollama: bool = False  # A hybrid in Ollama's own layout, with its extra tensors.
    joined_experts: bool = False  # One tensor holds each expert's gate rows and up rows.
    template: str | None = tiny_vocabulary.TEMPLATE
    parts: int = 1  # Files to split into.
    without: str = ""  # A tensor or a metadata key to leave out.
    nan_in: str = ""  # A tensor of floats to fill with NaN.

    epsilon = 1e-6

    @property
    def hybrid(self) -> bool:
        return self.architecture.startswith(("qwen35", "qwen3next"))

    @property
    def moe(self) -> bool:
        return self.architecture.endswith(("moe", "next"))

    def has_attention(self, layer: int) -> bool:
        return not self.hybrid or layer == self.layers or (layer + 1) % self.attention_interval == 0


_TRAITS: dict[str, dict[str, Any]] = {
    "llama": {"rope_freqs": True},
    "qwen2": {"heads": 3, "kv_heads": 1},
    "qwen3": {"tied": True},
    "qwen3moe": {"ffn_width": 64},
    "qwen35": {"rotated": 16, "tied": True},
    "qwen35moe": {"rotated": 16, "ffn_width": 64},
    "qwen3next": {"rotated": 16, "ffn_width": 64},
}
# Rows of K types are multiples of 256 weights.
_K_SIZES: dict[str, Any] = {
    "width": 256,
    "heads": 8,
    "kv_heads": 2,
    "ffn_width": 256,
    "shared_ffn_width": 512,
    "delta_value_heads": 8,
}


def tiny_spec(architecture: str = "llama", tensor_type: str = "F32", **changes: Any) -> Spec:
    sizes = _K_SIZES if block_weights(tensor_type) == 256 else {}
    return Spec(architecture, tensor_type, **(_TRAITS[architecture] | sizes | changes))


@dataclasses.dataclass(frozen=True)
class TinyModel:
    spec: Spec
    paths: list[Path]
    weights: dict[str, Array]  # The file's values as f32, none joined; a matrix is [out, in].

    @property
    def path(self) -> Path:
        return self.paths[0]


class Tensors:
    """Draws a model's tensors. Each depends only on the seed, its name and its shape."""

    def __init__(self, spec: Spec):
        self.spec = spec
        self.stored: Stored = {}

        loudness = np.full(tiny_vocabulary.SIZE, 0.3)
        loudness[tiny_vocabulary.PRINTABLE] = 3
        self.matrix(
            "token_embd.weight", spec.width, len(loudness), gain=loudness if spec.tied else 5
        )
        for layer in range(spec.layers):
            self.block(layer)
        if spec.mtp:
            self.drafter()
        self.norm("output_norm.weight", spec.width)
        if not spec.tied:
            self.matrix("output.weight", spec.width, len(loudness), gain=loudness)
        if spec.rope_freqs:
            self.floats("rope_freqs.weight", 1, 8, spec.rotated // 2)

    def rng(self, name: str) -> np.random.Generator:
        return np.random.default_rng([self.spec.seed, zlib.crc32(name.encode())])

    def floats(self, name: str, low: float, high: float, *shape: int) -> None:
        values = self.rng(name).uniform(low, high, shape[::-1]).astype(np.float32)
        self.stored[name] = values, gguf.GGMLQuantizationType.F32

    def norm(self, name: str, size: int) -> None:
        self.floats(name, 0.5, 1.5, size)

    def matrix(self, name: str, inputs: int, *outputs: int, gain: float | Array = 1) -> None:
        deviations = np.broadcast_to(gain / np.sqrt(inputs), outputs[::-1])
        rows = random_rows(self.rng(name), self.spec.tensor_type, deviations, inputs)
        self.stored[name] = rows, gguf.GGMLQuantizationType[self.spec.tensor_type]

    def block(self, layer: int) -> None:
        s, at = self.spec, f"blk.{layer}."
        self.norm(at + "attn_norm.weight", s.width)
        if s.has_attention(layer):
            self.attention(at)
        else:
            self.delta_net(at)
        self.norm(at + ("post_attention_norm.weight" if s.hybrid else "ffn_norm.weight"), s.width)
        if not s.moe:
            self.swiglu(at, "", s.ffn_width)
            return
        self.floats(at + "ffn_gate_inp.weight", -0.3, 0.3, s.width, s.experts)
        self.swiglu(at, "_exps", s.ffn_width, s.experts)
        if s.hybrid:
            self.floats(at + "ffn_gate_inp_shexp.weight", -0.2, 0.2, s.width)
            self.swiglu(at, "_shexp", s.shared_ffn_width)

    def drafter(self) -> None:
        s, at = self.spec, f"blk.{self.spec.layers}.nextn."
        self.block(s.layers)
        self.matrix(at + "eh_proj.weight", 2 * s.width, s.width)
        for name in ("enorm", "hnorm", "shared_head_norm"):
            self.norm(f"{at}{name}.weight", s.width)

    def attention(self, at: str) -> None:
        s = self.spec
        inner, kv = s.heads * s.head_size, s.kv_heads * s.head_size
        for name, size in (("q", inner * (2 if s.hybrid else 1)), ("k", kv), ("v", kv)):
            self.matrix(f"{at}attn_{name}.weight", s.width, size)
            if s.architecture == "qwen2":
                self.floats(f"{at}attn_{name}.bias", -0.5, 0.5, size)
        self.matrix(at + "attn_output.weight", inner, s.width, gain=2)
        if s.architecture.startswith("qwen3"):
            self.norm(at + "attn_q_norm.weight", s.head_size)
            self.norm(at + "attn_k_norm.weight", s.head_size)

    def delta_net(self, at: str) -> None:
        s = self.spec
        heads, inner = s.delta_value_heads, s.delta_value_heads * s.delta_size
        channels = 2 * s.delta_key_heads * s.delta_size + inner
        self.matrix(at + "attn_qkv.weight", s.width, channels)
        self.matrix(at + "attn_gate.weight", s.width, inner)
        self.matrix(at + "ssm_alpha.weight", s.width, heads)
        self.matrix(at + "ssm_beta.weight", s.width, heads)
        self.matrix(at + "ssm_out.weight", inner, s.width)
        self.floats(at + "ssm_conv1d.weight", -0.9, 0.9, 4, channels)
        # A slow decay, so that a wrong state still shows many tokens later.
        self.floats(at + "ssm_a", -0.05, -0.002, heads)
        self.floats(at + "ssm_dt.bias", -1, 1, heads)
        self.norm(at + "ssm_norm.weight", s.delta_size)

    def swiglu(self, at: str, suffix: str, hidden: int, *experts: int) -> None:
        width = self.spec.width
        self.matrix(f"{at}ffn_gate{suffix}.weight", width, hidden, *experts)
        self.matrix(f"{at}ffn_up{suffix}.weight", width, hidden, *experts)
        self.matrix(f"{at}ffn_down{suffix}.weight", hidden, width, *experts)


def _metadata(s: Spec) -> dict[str, Value]:
    keys: dict[str, Value] = {
        "block_count": s.layers,
        "context_length": s.context,
        "embedding_length": s.width,
        "attention.head_count": s.heads,
        "attention.head_count_kv": s.kv_heads,
        "attention.layer_norm_rms_epsilon": s.epsilon,
        "rope.freq_base": s.rope_base,
    }
    # As in published files, a key is left out where its default is right.
    if s.head_size * s.heads != s.width:
        keys["attention.key_length"] = keys["attention.value_length"] = s.head_size
    if s.rotated != s.head_size:
        keys["rope.dimension_count"] = s.rotated
    if s.architecture != "qwen35moe":
        keys["feed_forward_length"] = s.ffn_width * (s.experts_used if s.moe else 1)
    if s.moe:
        keys["expert_count"] = s.experts
        keys["expert_used_count"] = s.experts_used
        keys["expert_feed_forward_length"] = s.ffn_width
    if s.moe and s.hybrid:
        keys["expert_shared_feed_forward_length"] = s.shared_ffn_width
    if s.hybrid:
        keys["full_attention_interval"] = s.attention_interval
        keys["ssm.conv_kernel"] = 4
        keys["ssm.state_size"] = s.delta_size
        keys["ssm.group_count"] = s.delta_key_heads
        keys["ssm.time_step_rank"] = s.delta_value_heads
        keys["ssm.inner_size"] = s.delta_value_heads * s.delta_size
    if s.architecture.startswith("qwen35"):
        sections = [len(range(i, s.rotated // 2, 3)) for i in range(3)]
        keys["rope.dimension_sections"] = sections if s.like_ollama else [*sections, 0]
    if s.rope_scaling:
        keys["rope.scaling.type"] = s.rope_scaling
        keys["rope.scaling.factor"] = s.rope_factor
    if s.rope_scaling == "yarn":
        keys["rope.scaling.original_context_length"] = s.original_context
    if s.mtp and not s.like_ollama:
        keys["block_count"] = s.layers + 1
        keys["nextn_predict_layers"] = 1
    if s.like_ollama:
        del keys["full_attention_interval"]
        keys["attention.head_count_kv"] = [s.kv_heads * s.has_attention(i) for i in range(s.layers)]
        keys["vision.block_count"] = 1
    if s.like_ollama and s.architecture != "qwen3next":
        keys["ssm.v_head_reordered"] = True
    return keys


def add_metadata(writer: gguf.GGUFWriter, spec: Spec) -> None:
    for key, value in _metadata(spec).items():
        if key != spec.without:
            add_value(writer, f"{spec.architecture}.{key}", value)


def _join_by_key_head(s: Spec, stored: Stored, at: str) -> None:
    """Lays out one delta net's projections as Qwen3-Next does."""

    def join(name: str, *parts: Array) -> None:
        by_head = [part.reshape(s.delta_key_heads, -1, part.shape[-1]) for part in parts]
        rows = np.concatenate(by_head, axis=1).reshape(-1, parts[0].shape[-1])
        stored[f"{at}{name}.weight"] = rows, gguf.GGMLQuantizationType[s.tensor_type]

    def take(name: str) -> Array:
        return stored.pop(f"{at}{name}.weight")[0]

    join("ssm_ba", take("ssm_beta"), take("ssm_alpha"))
    if s.joined_delta_inputs:
        keys = s.delta_key_heads * s.delta_size
        join("ssm_in", *np.split(take("attn_qkv"), [keys, 2 * keys]), take("attn_gate"))


def _drafter_as_ollama_writes(name: str, values: Array) -> dict[str, Array]:
    """`name` is without the block's prefix."""
    if "norm" in name:
        values = values - 1
    if "_exps" in name:
        role = name.split("_")[1]
        return {
            f"mtp.layers.0.mlp.experts.{expert}.{role}_proj.weight": values[expert]
            for expert in sorted(range(len(values)), key=str, reverse=True)
        }
    own = {
        "nextn.eh_proj.weight": "fc.weight",
        "nextn.enorm.weight": "pre_fc_norm_embedding.weight",
        "nextn.hnorm.weight": "pre_fc_norm_hidden.weight",
        "nextn.shared_head_norm.weight": "norm.weight",
    }
    return {"mtp." + own.get(name, f"layers.0.{name}"): values}


def _as_ollama_writes(s: Spec, stored: Stored) -> Stored:
    f16 = gguf.GGMLQuantizationType.F16
    written = {
        "v.patch_embed.weight": (np.ones((3, 2, 16, 16), np.float16), f16),
        "mtp.layers.0.mlp.experts.0.up_proj.weight": (np.ones((4, 32), np.float16), f16),
    }
    for name, (values, tensor_type) in stored.items():
        parts = {name.replace("ssm_dt.bias", "ssm_dt"): values}
        if name.startswith(f"blk.{s.layers}."):
            parts = _drafter_as_ollama_writes(name.split(".", 2)[2], values)
        written |= {part: (each, tensor_type) for part, each in parts.items()}
    return written


def write_model(spec: Spec, path: Path) -> TinyModel:
    """Writes `path`, or with several parts, files named after it."""
    stored = Tensors(spec).stored
    stored.pop(spec.without, None)
    if spec.nan_in:
        stored[spec.nan_in][0].fill(np.nan)
    weights = {name: gguf.quants.dequantize(*tensor) for name, tensor in stored.items()}
    for layer in range(spec.layers if spec.joined_experts else 0):
        gate, up, both = (f"blk.{layer}.ffn_{x}_exps.weight" for x in ("gate", "up", "gate_up"))
        (gate_rows, stored_type), (up_rows, _) = stored.pop(gate), stored.pop(up)
        stored[both] = np.concatenate([gate_rows, up_rows], axis=1), stored_type
    for layer in range(spec.layers if spec.architecture == "qwen3next" else 0):
        if not spec.has_attention(layer):
            _join_by_key_head(spec, stored, f"blk.{layer}.")
    if spec.like_ollama:
        stored = _as_ollama_writes(spec, stored)

    per_part = -(-len(stored) // spec.parts) if spec.parts > 1 else 0
    writer = gguf.GGUFWriter(path, spec.architecture, split_max_tensors=per_part)
    writer.add_name(path.stem)
    add_metadata(writer, spec)
    tiny_vocabulary.add_to(writer, spec.template)
    finish(writer, stored)
    return TinyModel(spec, writer.format_shard_names(path), weights)
