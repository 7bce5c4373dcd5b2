"""Layers divided by tensor and by expert, on CPUs and on virtual cards."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.completions import assert_agrees, assert_identical, complete, random_prompt
from support.programs import wait_until
from support.tiny_models import ARCHITECTURES

UNEVEN = ("--devices", "cpu,cpu,cpu", "-sm", "tensor", "-ts", "3,2,1")


def parts(motley):
    return [(each["device"], each["part"], each["layer_count"]) for each in motley.workers()]


def assert_all_computed(motley):
    wait_until(lambda: all(each["rows"] > 0 for each in motley.workers()), "their reports")


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_uneven_tensor_shares(motley, tiny_model, architecture):
    model = tiny_model(architecture)
    assert_agrees(motley.serve(model.path, *UNEVEN), model)
    assert parts(motley) == [("cpu", "tensors", 4)] * 3
    first, second, third = (each["weight_bytes"] for each in motley.workers())
    assert first > second > third > 0
    assert first < 0.6 * sum(each.nbytes for each in model.weights.values())


def test_qwen3next_divides_where_a_block_spans_value_heads(motley, tiny_model):
    # As in the published model, a key head's two value heads fill one block of ssm_out.
    sizes = {"delta_size": 128, "delta_key_heads": 3, "delta_value_heads": 6}
    model = tiny_model("qwen3next", "Q4_K", layers=1, joined_delta_inputs=True, **sizes)
    flags = ("--devices", "cpu,cpu,cpu", "-sm", "tensor", "--kernels", "reference")
    assert_agrees(motley.serve(model.path, *flags), model)
    states = [each["cache_bytes"] for each in motley.workers()]
    assert min(states) == max(states) > 0


def test_more_workers_than_anything_to_divide(motley, tiny_model):
    model = tiny_model("qwen35moe", heads=2, joined_experts=True)
    assert_agrees(motley.serve(model.path, "--devices", "cpu," * 7, "-sm", "row"), model)


@pytest.mark.parametrize("architecture", ["qwen3moe", "qwen35moe", "qwen3next"])
def test_expert_hosts_serve_every_stage(motley, tiny_model, architecture):
    model = tiny_model(architecture)
    server = motley.serve(model.path, "--devices", "cpu,cpu", "--experts-on", "cpu,cpu")
    assert_agrees(server, model)
    assert [part[1:] for part in parts(motley)] == [("layers", 2)] * 2 + [("experts", 4)] * 2
    experts = sum(each.nbytes for name, each in model.weights.items() if "_exps" in name)
    for host in motley.workers()[2:]:
        assert experts / 2 < host["weight_bytes"] < 0.55 * experts
    assert len(server.workers()) == 4


def test_batches_chunks_and_the_cache_change_no_bit(motley, tiny_model):
    model, prompt = tiny_model("qwen35moe", "Q4_K"), random_prompt(90)
    flags = (*UNEVEN, "--experts-on", "cpu")
    want = complete(motley.serve(model.path, *flags), prompt, 4)
    server = motley.serve(model.path, *flags, "-ub", 7)
    assert_identical(complete(server, prompt, 4, cache_prompt=True), want)
    again = complete(server, prompt, 4, cache_prompt=True)
    assert again.cached > 0
    assert_identical(again, want)


@pytest.mark.parametrize(
    ("cards", "flags", "want"),
    [
        ("p100,p100", ["-sm", "tensor"], [("cuda:0", "tensors", 4), ("cuda:1", "tensors", 4)]),
        (
            "gtx960,v100",
            ["-sm", "tensor", "--devices", "cpu,cuda:0,cuda:1", "-ts", "1,1,2"],
            [("cpu", "tensors", 4), ("cuda:0", "tensors", 4), ("cuda:1", "tensors", 4)],
        ),
        (
            "p100,p104",
            ["-sm", "tensor", "-ngl", 4, "--experts-on", "cpu", "--n-cpu-moe", 2],
            [
                ("cpu", "layers", 1),
                ("cuda:0", "tensors", 3),
                ("cuda:1", "tensors", 3),
                ("cpu:0", "experts", 2),
            ],
        ),
        (
            "rtx3070",
            ["--experts-on", "cpu:0,cpu:0"],
            [("cuda:0", "layers", 4), ("cpu:0", "experts", 4), ("cpu:0", "experts", 4)],
        ),
    ],
)
def test_cards(rig, tiny_model, cards, flags, want):
    motley, model = rig(cards), tiny_model("qwen35moe")
    assert_agrees(motley.serve(model.path, *flags, "-c", 256), model)
    assert parts(motley) == want
    assert_all_computed(motley)


def test_qwen3next_with_yarn_on_cards_and_a_host(rig, tiny_model):
    model = tiny_model("qwen3next", joined_delta_inputs=True, rope_scaling="yarn")
    motley = rig("p100,v100")
    assert_agrees(motley.serve(model.path, "-sm", "tensor", "--n-cpu-moe", 2, "-c", 256), model)
    assert [part for _, part, _ in parts(motley)] == ["tensors", "tensors", "experts"]


@pytest.mark.parametrize("victim", [0, 1])
def test_a_lost_member_fails_no_request(rig, tiny_model, victim):
    motley, model = rig("p104"), tiny_model("qwen35moe")
    server = motley.serve(model.path, "--experts-on", "cpu", "-c", 256)
    before = server.workers()
    # The others get as far as waiting for it.
    os.kill(before[victim], signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(assert_agrees, server, model, 3, 2)
        wait_until(lambda: motley.workers()[1 - victim]["busy_fraction"] > 0, "the step")
        os.kill(before[victim], signal.SIGKILL)
        pending.result()
    assert not set(before) & set(server.workers())
