"""Tiny Hugging Face checkpoints, made by laying a tiny GGUF model out as transformers would."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from tokenizers import Tokenizer, models, pre_tokenizers

from support import tiny_vocabulary
from support.random_tensors import Array
from support.tiny_encoder import PATCH, TinyEncoder
from support.tiny_models import Spec, TinyModel

_MODEL_TYPES = {"qwen3moe": "qwen3_moe", "qwen35": "qwen3_5", "qwen35moe": "qwen3_5_moe"}
_NAMES = {
    "token_embd": "embed_tokens",
    "output_norm": "norm",
    "attn_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "post_attention_norm": "post_attention_layernorm",
    "attn_output": "self_attn.o_proj",
    "attn_qkv": "linear_attn.in_proj_qkv",
    "attn_gate": "linear_attn.in_proj_z",
    "ssm_alpha": "linear_attn.in_proj_a",
    "ssm_beta": "linear_attn.in_proj_b",
    "ssm_out": "linear_attn.out_proj",
    "ssm_conv1d": "linear_attn.conv1d",
    "ssm_norm": "linear_attn.norm",
    "ssm_a": "linear_attn.A_log",
    "ssm_dt": "linear_attn.dt_bias",
    "ffn_gate_inp": "mlp.gate",
    "ffn_gate_inp_shexp": "mlp.shared_expert_gate",
    "eh_proj": "fc",
    "enorm": "pre_fc_norm_embedding",
    "hnorm": "pre_fc_norm_hidden",
    "shared_head_norm": "norm",
    **{f"attn_{x}": f"self_attn.{x}_proj" for x in "qkv"},
    **{f"attn_{x}_norm": f"self_attn.{x}_norm" for x in "qk"},
    **{f"ffn_{x}": f"mlp.{x}_proj" for x in ("gate", "up", "down")},
    **{f"ffn_{x}_shexp": f"mlp.shared_expert.{x}_proj" for x in ("gate", "up", "down")},
}
_ENCODER_NAMES = {
    "v.patch_embd": "patch_embed.proj",
    "v.position_embd": "pos_embed",
    "v.post_ln": "merger.norm",
    "v.blk": "blocks",
    "mm.0": "merger.linear_fc1",
    "mm.2": "merger.linear_fc2",
    "ln1": "norm1",
    "ln2": "norm2",
    "attn_qkv": "attn.qkv",
    "attn_out": "attn.proj",
    "ffn_up": "mlp.linear_fc1",
    "ffn_down": "mlp.linear_fc2",
}


def _group_value_heads(s: Spec, w: Array, run: int) -> Array:
    """Puts together the value heads of each key head. They are the last rows, `run` to a head."""
    fixed = len(w) - s.delta_value_heads * run
    heads = w[fixed:].reshape(-1, s.delta_key_heads, run, *w.shape[1:])
    return np.concatenate([w[:fixed], heads.swapaxes(0, 1).reshape(-1, *w.shape[1:])])


def _as_in_transformers(s: Spec, kind: str, w: Array) -> Array:
    if s.architecture == "llama" and kind in ("attn_q", "attn_k"):
        return w.reshape(-1, s.head_size // 2, 2, s.width).swapaxes(1, 2).reshape(w.shape)
    if s.hybrid and kind.endswith("norm") and kind != "ssm_norm":
        return w - 1
    match kind:
        case "attn_qkv" | "attn_gate":
            return _group_value_heads(s, w, s.delta_size)
        case "ssm_conv1d":
            return _group_value_heads(s, w, s.delta_size)[:, None]
        case "ssm_out":
            return _group_value_heads(s, w.T, s.delta_size).T
        case "ssm_alpha" | "ssm_beta" | "ssm_dt":
            return _group_value_heads(s, w, 1)
        case "ssm_a":
            return _group_value_heads(s, np.log(-w), 1)
        case "ffn_gate_inp_shexp":
            return w[None]
    return w


def _tensors(model: TinyModel, root: str, fused: bool) -> Iterator[tuple[str, Array]]:
    for name, w in model.weights.items():
        parts = re.fullmatch(r"(?:blk\.(\d+)\.)?(nextn\.)?(\w+)(\.weight|\.bias|)", name)
        assert parts
        layer, nextn, kind, suffix = parts.groups()
        at = f"{root}layers.{layer}." if layer else root
        if layer == str(model.spec.layers):
            at = "mtp." if nextn else "mtp.layers.0."
        if kind == "output":
            yield "lm_head.weight", w
        elif kind in _NAMES:
            suffix = "" if kind == "ssm_dt" else suffix
            yield at + _NAMES[kind] + suffix, _as_in_transformers(model.spec, kind, w)
        elif kind.endswith("_exps") and not fused:
            for e, matrix in enumerate(w):
                yield f"{at}mlp.experts.{e}.{kind.split('_')[1]}_proj.weight", matrix
        elif kind == "ffn_down_exps":
            yield at + "mlp.experts.down_proj", w
        elif kind == "ffn_up_exps":
            gate = model.weights[name.replace("up", "gate")]
            yield at + "mlp.experts.gate_up_proj", np.concatenate([gate, w], axis=1)


def _encoder_tensors(encoder: TinyEncoder) -> Iterator[tuple[str, Array]]:
    weights = dict(encoder.weights)
    frames = [weights.pop(f"v.patch_embd.weight{end}") for end in ("", ".1")]
    weights["v.patch_embd.weight"] = np.stack(frames, axis=2)
    names = re.compile("|".join(map(re.escape, _ENCODER_NAMES)))
    for name, w in weights.items():
        yield "model.visual." + names.sub(lambda found: _ENCODER_NAMES[found[0]], name), w


def _vision_config(encoder: TinyEncoder) -> dict[str, Any]:
    s = encoder.spec
    return {
        "depth": s.layers,
        "hidden_size": s.width,
        "num_heads": s.heads,
        "intermediate_size": s.ffn_width,
        "patch_size": PATCH,
        "num_position_embeddings": s.grid**2,
        "out_hidden_size": s.output_width,
    }


def _config(s: Spec) -> dict[str, Any]:
    config = {
        "model_type": _MODEL_TYPES.get(s.architecture, s.architecture),
        "vocab_size": tiny_vocabulary.SIZE,
        "num_hidden_layers": s.layers,
        "max_position_embeddings": s.context,
        "hidden_size": s.width,
        "num_attention_heads": s.heads,
        "num_key_value_heads": s.kv_heads,
        "head_dim": s.head_size,
        "moe_intermediate_size" if s.moe else "intermediate_size": s.ffn_width,
        "rms_norm_eps": s.epsilon,
        "tie_word_embeddings": s.tied,
    }
    if s.moe:
        config |= {
            "num_experts": s.experts,
            "num_experts_per_tok": s.experts_used,
            "norm_topk_prob": True,
            "shared_expert_intermediate_size": s.shared_ffn_width,
        }
    if not s.hybrid:
        return config | {"rope_theta": s.rope_base, "rope_scaling": None}
    return config | {
        "layer_types": [
            "full_attention" if s.has_attention(i) else "linear_attention" for i in range(s.layers)
        ],
        "mtp_num_hidden_layers": int(s.mtp),
        "linear_num_key_heads": s.delta_key_heads,
        "linear_num_value_heads": s.delta_value_heads,
        "linear_key_head_dim": s.delta_size,
        "linear_value_head_dim": s.delta_size,
        "rope_parameters": {
            "rope_theta": s.rope_base,
            "partial_rotary_factor": s.rotated / s.head_size,
        },
    }


def _write_tokenizer(folder: Path) -> None:
    """Byte-level, with "ab" as token 256 and ChatML's markers as 257 and 258."""
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "ab"]
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, [("a", "b")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    edit_json(
        folder / "tokenizer_config.json",
        eos_token="<|im_end|>",
        chat_template=tiny_vocabulary.TEMPLATE,
    )


def edit_json(path: Path, **changes: Any) -> None:
    """Sets keys in a file of JSON, which need not exist yet."""
    old = json.loads(path.read_bytes()) if path.exists() else {}
    path.write_text(json.dumps(old | changes))


def write_checkpoint(
    model: TinyModel,
    folder: Path,
    shards: int = 1,
    fused: bool = False,
    encoder: TinyEncoder | None = None,
) -> Path:
    folder.mkdir(parents=True)
    config = _config(model.spec)
    tensors = dict(_tensors(model, "model.language_model." if encoder else "model.", fused))
    if encoder:
        config = {
            "model_type": config["model_type"],
            "text_config": config | {"model_type": config["model_type"] + "_text"},
            "vision_config": _vision_config(encoder),
        }
        tensors |= _encoder_tensors(encoder)
        scale = {"image_mean": encoder.spec.mean, "image_std": encoder.spec.deviation}
        edit_json(folder / "preprocessor_config.json", **scale)
    edit_json(folder / "config.json", **config)
    _write_tokenizer(folder)

    files = ["model.safetensors"]
    if shards > 1:
        files = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
        places = {name: files[i % shards] for i, name in enumerate(tensors)}
        edit_json(folder / "model.safetensors.index.json", weight_map=places)
    for i, file in enumerate(files):
        share = {name: np.ascontiguousarray(tensors[name]) for name in list(tensors)[i::shards]}
        safetensors.numpy.save_file(share, folder / file)
    return folder
