"""The forward pass of every architecture in NumPy, in double precision.

It shares nothing with the C++ code: no cache, no pages, no tiles, and weights unpacked by the
gguf package. Activations are [tokens, ...].
"""

from collections.abc import Sequence

import numpy as np

from support.random_tensors import Array
from support.tiny_models import TinyModel


def _sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def _silu(x: Array) -> Array:
    return np.asarray(x * _sigmoid(x))


def _log_softmax(x: Array) -> Array:
    shifted = x - x.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def _rms_norm(x: Array, weight: Array, epsilon: float) -> Array:
    return np.asarray(weight * x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + epsilon))


def _multiply(x: Array, weights: Array, int8_block: int | None) -> Array:
    if int8_block:
        blocks = x.reshape(-1, int8_block)
        step = np.abs(blocks).max(axis=1, keepdims=True) / 127
        x = (np.round(blocks / step) * step).reshape(x.shape)
    return np.asarray(x @ weights.T)


class _Block:
    def __init__(
        self, model: TinyModel, layer: int, int8_block: int | None, positions: Array | None = None
    ):
        self.spec = model.spec
        self.layer = layer
        self.int8_block = int8_block
        self.positions = positions
        self.rope_freqs = model.weights.get("rope_freqs.weight", 1.0)
        prefix = f"blk.{layer}."
        self.w = {
            name.removeprefix(prefix).removesuffix(".weight"): values
            for name, values in model.weights.items()
            if name.startswith(prefix)
        }

    def forward(self, x: Array) -> Array:
        s = self.spec
        mixer = self.attention if s.has_attention(self.layer) else self.delta_net
        x = x + mixer(self.norm(x, "attn_norm"))
        h = self.norm(x, "post_attention_norm" if s.hybrid else "ffn_norm")
        return np.asarray(x + (self.experts(h) if s.moe else self.dense(h)))

    def norm(self, x: Array, name: str) -> Array:
        return _rms_norm(x, self.w[name], self.spec.epsilon)

    def project(self, x: Array, name: str) -> Array:
        product = _multiply(x, self.w[name], self.int8_block)
        return np.asarray(product + self.w.get(f"{name}.bias", 0))

    def rotate(self, x: Array) -> Array:
        s = self.spec
        pairs = np.arange(s.rotated // 2)
        speeds = s.rope_base ** (-2 * pairs / s.rotated) / self.rope_freqs
        length = 1.0
        if s.rope_scaling == "linear":
            speeds /= s.rope_factor
        if s.rope_scaling == "yarn":
            # The pairs, as fractions, that turn 32 times and once in the original context.
            waves = s.original_context / (2 * np.pi * np.array([32, 1]))
            fast, slow = len(pairs) * np.log(waves) / np.log(s.rope_base)
            ends = max(np.floor(fast), 0), np.ceil(slow)
            speeds *= np.interp(pairs, ends, (1, 1 / s.rope_factor))
            length = 1 + 0.1 * np.log(s.rope_factor)
        angles = np.arange(len(x))[:, None, None] * speeds
        if self.positions is not None:
            angles = self.positions[:, None, pairs % 3] * speeds
        a, b = (
            (2 * pairs, 2 * pairs + 1) if s.architecture == "llama" else (pairs, pairs + len(pairs))
        )
        out = x.copy()
        out[..., a] = length * (x[..., a] * np.cos(angles) - x[..., b] * np.sin(angles))
        out[..., b] = length * (x[..., a] * np.sin(angles) + x[..., b] * np.cos(angles))
        return out

    def attention(self, h: Array) -> Array:
        s, tokens = self.spec, len(h)
        q = self.project(h, "attn_q").reshape(tokens, s.heads, -1)
        k = self.project(h, "attn_k").reshape(tokens, s.kv_heads, -1)
        v = self.project(h, "attn_v").reshape(tokens, s.kv_heads, -1)
        q, gate = q[..., : s.head_size], q[..., s.head_size :]
        if "attn_q_norm" in self.w:
            q, k = self.norm(q, "attn_q_norm"), self.norm(k, "attn_k_norm")
        q, k = self.rotate(q), self.rotate(k)

        future = np.triu(np.full((tokens, tokens), -np.inf), 1)
        out = np.empty_like(q)
        for n in range(s.heads):
            m = n // (s.heads // s.kv_heads)
            scores = q[:, n] @ k[:, m].T / np.sqrt(s.head_size) + future
            out[:, n] = np.exp(_log_softmax(scores)) @ v[:, m]
        if s.hybrid:
            out *= _sigmoid(gate)
        return self.project(out.reshape(tokens, -1), "attn_output")

    def delta_net(self, h: Array) -> Array:
        s, tokens = self.spec, len(h)
        keys, size = s.delta_key_heads, s.delta_size
        u = np.pad(self.project(h, "attn_qkv"), ((3, 0), (0, 0)))
        mixed = _silu(np.sum([self.w["ssm_conv1d"][:, j] * u[j : j + tokens] for j in range(4)], 0))
        q, k, v = np.split(mixed.reshape(tokens, -1, size), [keys, 2 * keys], axis=1)
        heads = np.arange(s.delta_value_heads)
        key_head = heads // (len(heads) // keys) if s.architecture == "qwen3next" else heads % keys
        q, k = (
            (x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), s.epsilon))[:, key_head]
            for x in (q, k)
        )
        beta = _sigmoid(self.project(h, "ssm_beta"))
        rate = np.logaddexp(0, self.project(h, "ssm_alpha") + self.w["ssm_dt.bias"])
        decay = np.exp(self.w["ssm_a"] * rate)

        state = np.zeros((s.delta_value_heads, size, size))  # [head, value, key]
        out = np.empty_like(v)
        for t in range(tokens):
            state *= decay[t, :, None, None]
            surprise = beta[t, :, None] * (v[t] - np.einsum("nvk,nk->nv", state, k[t]))
            state += np.einsum("nv,nk->nvk", surprise, k[t])
            out[t] = np.einsum("nvk,nk->nv", state, q[t]) / np.sqrt(size)
        gated = self.norm(out, "ssm_norm").reshape(tokens, -1) * _silu(self.project(h, "attn_gate"))
        return self.project(gated, "ssm_out")

    def swiglu(self, h: Array, gate: Array, up: Array, down: Array) -> Array:
        gated, lifted = (_multiply(h, weights, self.int8_block) for weights in (gate, up))
        return _multiply(_silu(gated) * lifted, down, self.int8_block)

    def dense(self, h: Array, suffix: str = "") -> Array:
        return self.swiglu(h, *(self.w[f"ffn_{part}{suffix}"] for part in ("gate", "up", "down")))

    def experts(self, h: Array) -> Array:
        s = self.spec
        shares = np.exp(_log_softmax(h @ self.w["ffn_gate_inp"].T))
        shares *= shares >= np.sort(shares)[:, [-s.experts_used]]
        shares /= shares.sum(axis=-1, keepdims=True)
        gates, ups = self.w["ffn_gate_exps"], self.w["ffn_up_exps"]

        out = np.zeros_like(h)
        for e, down in enumerate(self.w["ffn_down_exps"]):
            rows = shares[:, e] > 0
            out[rows] += shares[rows, e, None] * self.swiglu(h[rows], gates[e], ups[e], down)
        if s.hybrid:
            out += _sigmoid(h @ self.w["ffn_gate_inp_shexp"])[:, None] * self.dense(h, "_shexp")
        return out


def hidden(model: TinyModel, tokens: Sequence[int], int8_block: int | None = None) -> Array:
    """Returns [tokens, width]: the last layer's result, normed."""
    x = model.weights["token_embd.weight"][list(tokens)].astype(np.float64)
    for layer in range(model.spec.layers):
        x = _Block(model, layer, int8_block).forward(x)
    return _rms_norm(x, model.weights["output_norm.weight"], model.spec.epsilon)


def drafts(
    model: TinyModel, tokens: list[int], known: Array, count: int, allowed: Sequence[int]
) -> list[int]:
    """The MTP block's likeliest guesses after `tokens`, whose hidden vectors start `known`."""
    block = _Block(model, model.spec.layers, None)
    embedding = model.weights["token_embd.weight"]
    head = model.weights.get("output.weight", embedding)[list(allowed)]
    before = np.vstack([np.zeros_like(known[0]), known[: len(tokens) - 1]])
    guesses: list[int] = []
    for _ in range(count):
        own = block.norm(embedding[tokens + guesses], "nextn.enorm")
        joined = np.hstack([own, block.norm(before, "nextn.hnorm")])
        result = block.forward(block.project(joined, "nextn.eh_proj"))
        before = np.vstack([before, block.norm(result[-1], "nextn.shared_head_norm")])
        guesses.append(allowed[int(np.argmax(head @ before[-1]))])
    return guesses


def logprobs(model: TinyModel, tokens: Sequence[int], int8_block: int | None = None) -> Array:
    """Returns [tokens, vocabulary]: row p is the prediction for the token after tokens[p].

    With `int8_block`, the inputs of matrices are rounded to int8 in blocks of that length.
    """
    embedding = model.weights["token_embd.weight"]
    h = hidden(model, tokens, int8_block)
    return _log_softmax(_multiply(h, model.weights.get("output.weight", embedding), int8_block))


def logprobs_of_vectors(model: TinyModel, x: Array, positions: Array) -> Array:
    """As logprobs(), for vectors in place of tokens. Each has a time, a row and a column."""
    for layer in range(model.spec.layers):
        x = _Block(model, layer, None, positions).forward(x)
    h = _rms_norm(x, model.weights["output_norm.weight"], model.spec.epsilon)
    head = model.weights.get("output.weight", model.weights["token_embd.weight"])
    return _log_softmax(h @ head.T)
