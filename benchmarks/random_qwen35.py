"""A tiny Qwen3.5 checkpoint with random weights, written by transformers itself.

transformers ignores a checkpoint's multi-token-prediction block, so `Drafter` makes one from its
decoder layer.
"""

import copy
from pathlib import Path
from typing import Any

import safetensors.torch
import tokenizers
import torch
import transformers

LEAST_IMAGE_TOKENS = 8
MOST_IMAGE_TOKENS = 256

_WIDTH = 128
_CONTROLS = [
    f"<|{name}|>"
    for name in ("im_start", "im_end", "vision_start", "vision_end", "image_pad", "video_pad")
]
_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}"
    "{% else %}{% for part in message.content %}"
    "{% if part.type == 'text' %}{{ part.text }}"
    "{% else %}<|vision_start|><|image_pad|><|vision_end|>{% endif %}"
    "{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


class Drafter:
    """The block of `model`. `weights` has the names that a checkpoint has after "mtp."."""

    def __init__(self, model: Any):
        self._model = model
        text = model.model.language_model
        attention_layer = text.layers[text.config.layer_types.index("full_attention")]
        self.weights = torch.nn.ModuleDict(
            {
                "fc": torch.nn.Linear(2 * _WIDTH, _WIDTH, bias=False),
                "pre_fc_norm_embedding": copy.deepcopy(text.norm),
                "pre_fc_norm_hidden": copy.deepcopy(text.norm),
                "layers": torch.nn.ModuleList([copy.deepcopy(attention_layer)]),
                "norm": copy.deepcopy(text.norm),
            }
        )

    def logits(self, embeddings: Any, hidden: Any, positions: Any) -> Any:
        """Row i joins token i to the model's normed state at i - 1, and predicts token i + 1."""
        w = self.weights
        before = torch.cat([torch.zeros_like(hidden[:, :1]), hidden[:, :-1]], dim=1)
        halves = [w["pre_fc_norm_embedding"](embeddings), w["pre_fc_norm_hidden"](before)]
        x = w["fc"](torch.cat(halves, dim=-1))
        turns = self._model.model.language_model.rotary_emb(x, positions)
        causal = torch.full((1, 1, x.shape[1], x.shape[1]), -torch.inf).triu(1)
        x = w["layers"][0](x, position_embeddings=turns, attention_mask=causal)
        return self._model.lm_head(w["norm"](x))


def _processor() -> Any:
    bytewise = tokenizers.pre_tokenizers.ByteLevel
    pieces = [*sorted(bytewise.alphabet()), "th"]
    backend = tokenizers.Tokenizer(
        tokenizers.models.BPE({piece: i for i, piece in enumerate(pieces)}, [("t", "h")])
    )
    backend.pre_tokenizer = bytewise(add_prefix_space=False)
    backend.add_special_tokens(_CONTROLS)
    images = transformers.Qwen2VLImageProcessor(
        patch_size=16,
        size={"shortest_edge": LEAST_IMAGE_TOKENS * 1024, "longest_edge": MOST_IMAGE_TOKENS * 1024},
        image_mean=[0.5, 0.4, 0.6],
        image_std=[0.5, 0.3, 0.4],
    )
    return transformers.Qwen3VLProcessor(
        image_processor=images,
        tokenizer=transformers.PreTrainedTokenizerFast(
            tokenizer_object=backend, eos_token="<|im_end|>"
        ),
        video_processor=transformers.Qwen3VLVideoProcessor(),
        chat_template=_TEMPLATE,
    )


def _config(tokenizer: Any, experts: bool) -> Any:
    text = {
        "vocab_size": len(tokenizer),
        "hidden_size": _WIDTH,
        "num_hidden_layers": 4,
        "mtp_num_hidden_layers": 1,
        "layer_types": ["linear_attention", "full_attention"] * 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 64,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 6,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 1000.0,
            "partial_rotary_factor": 0.5,
            "mrope_section": [6, 5, 5],
            "mrope_interleaved": True,
        },
    }
    if experts:
        text |= {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
    text["shared_expert_intermediate_size" if experts else "intermediate_size"] = 160
    vision = {
        "depth": 2,
        "hidden_size": 96,
        "num_heads": 4,
        "intermediate_size": 176,
        "num_position_embeddings": 144,
        "out_hidden_size": _WIDTH,
    }
    ids = tokenizer.get_vocab()
    return (transformers.Qwen3_5MoeConfig if experts else transformers.Qwen3_5Config)(
        text_config=text,
        vision_config=vision,
        image_token_id=ids["<|image_pad|>"],
        video_token_id=ids["<|video_pad|>"],
        vision_start_token_id=ids["<|vision_start|>"],
        vision_end_token_id=ids["<|vision_end|>"],
    )


def _randomise(module: Any) -> None:
    """The usual initial weights are so small that most mistakes would not show.

    Text layers add less to the stream than its token does, so that a drafter has a chance.
    """
    for name, weight in module.named_parameters():
        if name.endswith("A_log"):
            weight.uniform_(-6, -3)
        elif weight.ndim == 1:
            weight.add_(0.1 * torch.randn_like(weight))
        elif name.endswith(("embed_tokens.weight", "pos_embed.weight")):
            weight.normal_()
        else:
            inputs = weight[0].numel() if "patch_embed" in name else weight.shape[-1]
            gain = 1.0
            if "lm_head" in name:
                gain = 2.0
            elif "out_proj" in name or "down_proj" in name:
                gain = 0.3
            weight.normal_(std=gain / inputs**0.5)


def write_checkpoint(folder: Path, experts: bool) -> tuple[Any, Drafter, Any]:
    """Returns the model, its drafter and its processor."""
    torch.manual_seed(0)
    processor = _processor()
    config = _config(processor.tokenizer, experts)
    model = transformers.AutoModelForImageTextToText.from_config(config).eval()
    drafter = Drafter(model)
    _randomise(model)
    _randomise(drafter.weights)
    model.lm_head.weight[-len(_CONTROLS) :] = 0  # So that no answer holds one.
    # The drafter mostly passes its token on, as the model does, and so often agrees with it.
    drafter.weights["fc"].weight.mul_(0.2).add_(torch.eye(_WIDTH, 2 * _WIDTH))

    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    path = folder / "model.safetensors"
    tensors = safetensors.torch.load(path.read_bytes())
    tensors |= drafter.weights.state_dict(prefix="mtp.")
    safetensors.torch.save_file(tensors, path, metadata={"format": "pt"})
    return model, drafter, processor
