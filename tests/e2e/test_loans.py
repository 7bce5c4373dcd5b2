"""Virtual cards that cache and stream the experts of CPU hosts."""

import re
from pathlib import Path

import pytest

from support.completions import assert_agrees, complete, random_prompt
from support.programs import wait_until


def reported(motley, index, field):
    wait_until(lambda: motley.workers()[index][field] > 0, field)
    return motley.workers()[index]


def expert_bytes(model):
    return sum(each.nbytes for name, each in model.weights.items() if "_exps" in name)


def test_hits_run_on_the_card_and_misses_on_the_hosts(rig, tiny_model):
    motley, model = rig("rtx3070"), tiny_model("qwen35moe")
    flags = ("--experts-on", "cpu,cpu", "--stream-on", "none", "-c", 256)
    server = motley.serve(model.path, *flags, "--expert-cache", f"{expert_bytes(model) // 2}B")
    assert_agrees(server, model, 3, 30)
    # A prompt takes other kernels, and now finds the cache full.
    assert_agrees(server, model, 40, 2)
    card = reported(motley, 0, "expert_hits")
    assert card["expert_hits"] < card["expert_lookups"]
    assert card["expert_uploads"] >= card["cached_experts"] > 0
    assert card["streamed_bytes"] == 0
    assert re.search(r"cuda:0 caches \d+ experts; \d+% of", motley.run("status").stdout)


def test_cards_of_a_tensor_split_each_cache_some_layers(rig, tiny_model):
    motley, model = rig("p100,p100"), tiny_model("qwen3moe")
    server = motley.serve(model.path, "-sm", "tensor", "--n-cpu-moe", 3, "-c", 256)
    assert_agrees(server, model, 3, 12)
    for index in (0, 1):
        reported(motley, index, "expert_hits")


@pytest.mark.parametrize(
    ("flags", "want"),
    [
        (["--devices", "cuda:0", "--stream-on", "cuda:1"], ["layers", "prompts", "experts"]),
        (["-ts", "1,1"], ["layers", "layers", "experts"]),
        (["-sm", "tensor"], ["tensors", "tensors", "experts"]),
    ],
)
def test_long_prompts_stream_through_the_wider_link(rig, tiny_model, flags, want):
    motley, model = rig("p104,gtx960"), tiny_model("qwen35moe")
    server = motley.serve(model.path, *flags, "--cpu-moe", "--stream-from", 20, "-c", 256)
    assert_agrees(server, model, 30, 4)
    assert_agrees(server, model, 31, 2)
    reported(motley, 1, "streamed_bytes")
    reported(motley, 0, "expert_lookups")
    narrow, _, _ = workers = motley.workers()
    assert [each["part"] for each in workers] == want
    assert narrow["streamed_bytes"] == 0
    # The status may be half a second old, and so from the middle of a prompt.
    wait_until(lambda: motley.workers()[1]["streamed_bytes"] % expert_bytes(model) == 0, "it all")


def test_host_memory_holds_each_expert_once(rig, tiny_model):
    motley, model = rig("v100"), tiny_model("qwen35moe")
    server = motley.serve(model.path, "--cpu-moe", "--stream-from", 9, "-c", 256)
    complete(server, random_prompt(20), 2)
    reported(motley, 0, "streamed_bytes")

    def stores(pid):
        lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
        return {line.split()[4] for line in lines if "motley-experts" in line}

    card, host = (stores(each["pid"]) for each in motley.workers())
    assert len(host) == 1
    assert card == host
