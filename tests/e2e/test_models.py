"""Whole models against the NumPy forward pass."""

import numpy as np
import pytest

from support import reference
from support.completions import SAMPLED, assert_identical, complete, distances, random_prompt
from support.random_tensors import RARER_TYPES, TYPES, block_weights
from support.tiny_models import ARCHITECTURES

KERNELS = ["reference", "portable", "auto"]

# The f16 cache costs a token up to 0.002; a wrong RoPE base costs 0.1 or more.
F16_CACHE_LIMIT = 0.005


def generate(server, prompt_length, count):
    """Returns all tokens but the last, and the log-probabilities after the last `count` of them."""
    prompt = random_prompt(prompt_length)
    # Greedy decoding of random weights soon repeats one token.
    got = complete(server, prompt, count, **SAMPLED)
    return prompt + got.tokens[:-1], got.logprobs


def assert_agrees(server, model, *cases):
    errors = []
    for prompt_length, count in cases:
        tokens, got = generate(server, prompt_length, count)
        errors.extend(distances(got, reference.logprobs(model, tokens)[-count:]))
    # Rounding may tip a router's near tie, and that token then really is different.
    outliers = len(errors) // 16 if model.spec.moe else 0
    assert sum(error > F16_CACHE_LIMIT for error in errors) <= outliers, np.array(errors)


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_architecture(motley, tiny_model, architecture, kernels):
    model = tiny_model(architecture)
    server = motley.serve(model.path, "--kernels", kernels)
    # A page has 32 tokens, an attention tile 256 and a step 512. The first two cases cross an
    # edge while decoding, and the last crosses them all in its prompt.
    assert_agrees(server, model, (1, 36), (251, 10), (531, 4))


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("tensor_type", TYPES[1:])
@pytest.mark.parametrize("architecture", ["qwen3", "qwen35moe"])
def test_tensor_type(motley, tiny_model, architecture, tensor_type, kernels):
    model = tiny_model(architecture, tensor_type, layers=2)
    server = motley.serve(model.path, "--kernels", kernels)
    block = block_weights(tensor_type)
    if block == 1 or kernels == "reference":
        assert_agrees(server, model, (37, 16))
        return

    # These kernels round activations to int8. That may cost them what it costs NumPy.
    tokens, got = generate(server, 37, 32)
    exact = reference.logprobs(model, tokens)[-32:]
    rounded = reference.logprobs(model, tokens, int8_block=block)[-32:]
    assert np.median(distances(got, exact)) < 1.5 * np.median(distances(rounded, exact))


# The C++ tests hold every backend to the reference kernels, and this holds those to the format.
@pytest.mark.parametrize("tensor_type", RARER_TYPES)
def test_rarer_tensor_type(motley, tiny_model, tensor_type):
    model = tiny_model("qwen3", tensor_type, layers=1)
    assert_agrees(motley.serve(model.path, "--kernels", "reference"), model, (9, 4))


VARIANTS = {
    "one layer": ("llama", {"layers": 1}),
    "tied head, no rope_freqs": ("llama", {"tied": True, "rope_freqs": False}),
    "a key head for each query head": ("llama", {"kv_heads": 6}),
    "seven query heads on one key head": ("qwen2", {"heads": 7, "width": 224}),
    "heads of 80": ("llama", {"head_size": 80, "rotated": 80}),
    "heads of 256": ("qwen35", {"head_size": 256, "rotated": 64, "heads": 2, "kv_heads": 1}),
    "delta heads of 128": ("qwen35", {"delta_size": 128, "delta_value_heads": 2}),
    "attention in every fourth layer": ("qwen35", {"attention_interval": 4, "layers": 5}),
    "every expert used": ("qwen3moe", {"experts": 3, "experts_used": 3}),
    "gate and up in one tensor": ("qwen35moe", {"joined_experts": True}),
    "all of a delta net's inputs in one tensor": ("qwen3next", {"joined_delta_inputs": True}),
    "Ollama's Qwen3.5": ("qwen35moe", {"like_ollama": True, "attention_interval": 3}),
    "Ollama's Qwen3-Next": ("qwen3next", {"like_ollama": True}),
    "linear RoPE scaling": ("qwen2", {"rope_scaling": "linear"}),
    "YaRN": ("qwen3", {"rope_scaling": "yarn", "original_context": 1024}),
    "YaRN on part of a head": ("qwen35", {"rope_scaling": "yarn"}),
    "YaRN with rope_freqs": ("llama", {"rope_scaling": "yarn", "rope_factor": 2.5}),
    "many experts": ("qwen35moe", {"experts": 41, "experts_used": 8, "ffn_width": 32}),
}


@pytest.mark.parametrize(("architecture", "changes"), VARIANTS.values(), ids=VARIANTS)
def test_variant(motley, tiny_model, architecture, changes):
    model = tiny_model(architecture, **changes)
    assert_agrees(motley.serve(model.path), model, (45, 24))


@pytest.mark.parametrize(
    ("in_file", "flags", "meant", "context"),
    [
        (
            {},
            "--rope-scaling yarn --rope-scale 4 --yarn-orig-ctx 256",
            {"rope_scaling": "yarn"},
            1024,
        ),
        ({}, "--rope-freq-scale 0.25 --yarn-orig-ctx 0", {"rope_scaling": "linear"}, 1280),
        ({"rope_scaling": "yarn"}, "--yarn-beta-fast -1", {"rope_scaling": "yarn"}, 1024),
        (
            {"rope_scaling": "yarn"},
            "--rope-scaling none --rope-freq-base 90",
            {"rope_base": 90.0},
            320,
        ),
    ],
)
def test_flags_replace_the_files_rope_settings(motley, tiny_model, in_file, flags, meant, context):
    path = tiny_model("qwen3", context=320, **in_file).path
    server = motley.serve(path, "-c", 0, "--devices", "cpu,cpu", *flags.split())
    assert_agrees(server, tiny_model("qwen3", context=320, **meant), (45, 8))
    assert motley.model()["context_tokens"] == context


@pytest.mark.parametrize("part", [0, 2])
def test_split_model_opens_by_any_part_and_equals_the_whole(motley, tiny_model, part):
    whole = motley.serve(tiny_model("qwen35moe").path)
    split = motley.serve(tiny_model("qwen35moe", parts=3).paths[part], "--devices", "cpu,cpu")
    prompt = random_prompt(20)
    assert_identical(complete(split, prompt, 4), complete(whole, prompt, 4))
