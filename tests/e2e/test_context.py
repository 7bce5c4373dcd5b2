"""Quantised keys and values: what they cost, what they save, and where they work."""

import numpy as np
import pytest

from support.completions import assert_identical, complete, errors_of, random_prompt

CONTEXT = 512
BLOCK_BYTES = {"f16": 64, "q8_0": 34, "q4_0": 18}
# In nats, from the exact forward pass. Random weights mind rounding more than trained ones.
LIMITS = {"q8_0": 0.05, "q4_0": 0.8}


def cache(keys, values):
    return ("-ctk", keys, "-ctv", values, "-c", CONTEXT)


def assert_near(server, model, *types, prompt_length=37):
    errors, _ = errors_of(server, model, prompt_length, 6)
    assert np.median(errors) < max(LIMITS.get(each, 0) for each in types), errors


@pytest.mark.parametrize(
    ("keys", "values"), [("q8_0", "q8_0"), ("q4_0", "q4_0"), ("f16", "q8_0"), ("q4_0", "f16")]
)
def test_a_smaller_cache_gives_nearly_the_same(motley, tiny_model, keys, values):
    # A head of 48 takes two blocks.
    model = tiny_model("qwen3", head_size=48, rotated=48)
    assert_near(motley.serve(model.path, *cache(keys, values)), model, keys, values)
    [worker] = motley.workers()
    blocks = CONTEXT * model.spec.layers * model.spec.kv_heads * 2
    assert worker["cache_bytes"] == blocks * (BLOCK_BYTES[keys] + BLOCK_BYTES[values])


def test_scratch_does_not_grow_with_the_context(motley, tiny_model):
    path = tiny_model("qwen35", context=262144).path
    scratch = []
    for context in (2048, 262144):
        with motley.serve(path, "-ctk", "q4_0", "-ctv", "q4_0", "-c", context):
            scratch.append(motley.workers()[0]["scratch_bytes"])
    # All that grows is each slot's page table, by four bytes for 32 tokens.
    assert scratch[1] - scratch[0] < 262144


def test_chunks_stages_drafts_and_reuse_change_no_bit(motley, tiny_model):
    path, flags = tiny_model("qwen35").path, cache("q4_0", "q8_0")
    # Repeats bring drafts, which leave rejected rows in the pages.
    prompt = [token % 3 for token in random_prompt(270)]
    settings = {"logit_bias": [[token, 20] for token in range(3)], "temperature": 3, "seed": 1}
    want = complete(
        motley.serve(path, *flags, "-t", 1, "--spec-type", "none"), prompt, 12, **settings
    )
    server = motley.serve(
        path, *flags, "--devices", "cpu,cpu", "-ub", 13, "--spec-type", "ngram", "--draft-min", 2
    )
    for reused in (0, 256):
        got = complete(server, prompt, 12, cache_prompt=True, **settings)
        assert got.cached == reused
        assert_identical(got, want)


@pytest.mark.parametrize(
    ("cards", "devices", "keys", "values"),
    [("", "cpu,cpu,cpu", "q8_0", "q4_0"), ("p100,v100", "cuda:0,cuda:1", "q8_0", "q8_0")],
)
def test_a_tensor_split(rig, tiny_model, cards, devices, keys, values):
    motley, model = rig(cards), tiny_model("qwen35")
    server = motley.serve(model.path, "--devices", devices, "-sm", "tensor", *cache(keys, values))
    assert_near(server, model, keys, values, prompt_length=20)
    assert {each["part"] for each in motley.workers()} == {"tensors"}


def test_a_trained_model_hardly_notices(motley, trained_model):
    prompt = "The code word is 'marmalade'. " + "The sky is blue and the grass is green. " * 12
    prompt += "As I said, the code word is '"
    server = motley.serve(trained_model, *cache("q4_0", "q4_0"))
    reply = server.post("/completion", prompt=prompt, n_predict=4, temperature=0)
    assert reply["content"].startswith("marmalade")


def test_the_way_to_the_workers_takes_200k_tokens(motley, tiny_model):
    # Without an attention layer this is quick. benchmarks/long_context.py has one.
    sizes = {"width": 32, "ffn_width": 32, "delta_key_heads": 1, "delta_value_heads": 1}
    model = tiny_model("qwen35", layers=1, context=262144, **sizes)
    server = motley.serve(model.path, "-c", 204832, "-t", 1)
    prompt = random_prompt(204800)
    first, again = (complete(server, prompt, 2, cache_prompt=True) for _ in range(2))
    assert (first.cached, again.cached) == (0, 204800 - 32)
    assert_identical(again, first)
