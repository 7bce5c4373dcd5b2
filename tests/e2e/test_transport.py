"""What carries data between virtual cards: the stand-in for NCCL, or shared memory."""

import os
import re
import signal
from collections import Counter

import pytest

from support.completions import assert_agrees, assert_identical, complete, random_prompt
from support.programs import is_running, wait_until

TENSOR = ("-sm", "tensor", "-c", 256)
STREAMS_FOR_BOTH = ("--stream-on", "cuda:1", "--stream-from", 20, "--expert-cache", 0)
# NCCL then logs each call as it runs.
TRACED = {"NCCL_DEBUG": "INFO"}


def transports(motley):
    return [(each["cargo"], each["workers"], each["transport"]) for each in motley.links()]


def calls_while_answering(server, model):
    """Counts NCCL's calls, on all cards, for a prompt of one step and five more tokens."""
    start = len(server.log())
    assert_agrees(server, model, 37, 6)
    calls = re.findall(r"NCCL INFO (\w+) of \d+ on rank \d+( in a graph)?", server.log()[start:])
    return Counter(name + where for name, where in calls)


def refusal(motley, *args, env=None):
    server = motley.serve(*args, env=env, wait=False)
    assert server.process.wait(60) != 0
    return server.log()


@pytest.mark.parametrize("transport", ["auto", "nccl"])
def test_a_tensor_split_adds_up_through_nccl(rig, tiny_model, transport):
    motley, model = rig("p100,p100"), tiny_model("qwen35moe")
    exposed = {"NCCL_RAS_ENABLE": "1", "NCCL_SOCKET_IFNAME": "eth"}
    server = motley.serve(model.path, *TENSOR, "--transport", transport, env=TRACED | exposed)
    a_step = 2 * 2 * model.spec.layers
    assert calls_while_answering(server, model) == {
        "AllReduce": a_step,
        "AllGather in a graph": 5 * a_step,
    }
    assert motley.links() == [
        {"cargo": "sums", "workers": [0, 1], "transport": "nccl", "problem": ""}
    ]
    assert "Link      cuda:0 + cuda:1: sums by nccl\n" in motley.run("status").stdout
    assert "The sums of cuda:0, cuda:1 go through NCCL 2.26.5." in server.log()
    assert "listens on the network" not in server.log()
    assert re.findall(r"Interfaces: (.*)", server.log()) == ["=lo"] * 2


def test_shm_leaves_nccl_alone(rig, tiny_model):
    motley, model = rig("p100,p100"), tiny_model("qwen35moe")
    server = motley.serve(model.path, *TENSOR, "--transport", "shm", env=TRACED)
    assert_agrees(server, model)
    assert transports(motley) == [("sums", [0, 1], "shm")]
    assert "The sums of cuda:0, cuda:1 go through shared memory." in server.log()
    assert "NCCL" not in server.log()


def test_short_steps_have_the_same_bits_either_way(rig, tiny_model):
    path, prompt = tiny_model("qwen35moe").path, random_prompt(7)
    flags = (*TENSOR, "-ts", "3,2,1", "--transport")
    got, want = (
        complete(rig("p100,p104,v100").serve(path, *flags, transport), prompt, 3)
        for transport in ("nccl", "shm")
    )
    assert_identical(got, want)


def test_a_layer_split_sends_its_activations_through_nccl(rig, tiny_model):
    motley, model = rig("p100,p104,gtx960"), tiny_model("qwen35moe")
    server = motley.serve(model.path, "-ts", "2,1,1", "-c", 256, "-ub", 40, env=TRACED)
    assert calls_while_answering(server, model) == {"Send": 2 * 6, "Recv": 2 * 6}
    assert transports(motley) == [("activations", [0, 1], "nccl"), ("activations", [1, 2], "nccl")]
    assert "The activations from cuda:1 to cuda:2 go through NCCL" in server.log()
    assert_agrees(server, model, 200, 2)  # With several steps in flight.


def test_expert_hosts_keep_to_shared_memory(rig, tiny_model):
    motley, model = rig("p100,p104"), tiny_model("qwen35moe")
    flags = ("-ts", "1,1", "--cpu-moe", "--expert-cache", 0, "--stream-on", "none", "-c", 256)
    server = motley.serve(model.path, *flags, env=TRACED)
    assert calls_while_answering(server, model) == {"Send": 6, "Recv": 6}
    assert transports(motley) == [("activations", [0, 1], "nccl")]


@pytest.mark.parametrize(
    ("env", "problem"),
    [
        ({"MOTLEY_VIRTUAL_LINK": "corrupt:1"}, "values of a sum arrived wrong"),
        ({"MOTLEY_VIRTUAL_LINK": "hang:1", "MOTLEY_LINK_SECONDS": "2"}, "not finish within 2s"),
        ({"MOTLEY_VIRTUAL_LINK": "hang-start", "MOTLEY_LINK_SECONDS": "1"}, "not finish within 1s"),
        ({"MOTLEY_VIRTUAL_LINK": "crash:0"}, "was killed by SIGKILL"),
        ({"MOTLEY_NCCL": "./absent.so"}, "NCCL cannot be loaded: ./absent.so"),
        ({"MOTLEY_NCCL": "libm.so.6"}, "libm.so.6 lacks nccl"),
    ],
)
def test_a_bad_link_is_avoided_or_refused(rig, tiny_model, env, problem):
    motley, model = rig("p100,p100"), tiny_model("qwen35moe")
    log = refusal(motley, model.path, *TENSOR, "--transport", "nccl", env=env)
    assert "--transport nccl cannot carry the sums of cuda:0, cuda:1." in log
    assert problem in log

    server = motley.serve(model.path, *TENSOR, env=TRACED | env)
    assert calls_while_answering(server, model) == {}
    [link] = motley.links()
    assert link["transport"] == "shm"
    assert problem in link["problem"]
    assert f"go through shared memory, and not NCCL. {link['problem']}" in server.log()
    assert len(server.workers()) == 2
    restarted = f"{link['problem']} The workers are starting again without that link."
    assert (restarted in server.log()) == ("MOTLEY_NCCL" not in env)


def test_only_the_bad_link_is_avoided_and_it_is_not_tried_again(rig, tiny_model):
    motley, model = rig("p100,p100,p100"), tiny_model("qwen35moe")
    env = TRACED | {"MOTLEY_VIRTUAL_LINK": "corrupt:2"}
    server = motley.serve(model.path, "-ts", "2,1,1", "-c", 256, env=env)
    want = [("activations", [0, 1], "nccl"), ("activations", [1, 2], "shm")]
    assert transports(motley) == want
    assert "values of a copy arrived wrong" in motley.links()[1]["problem"]

    before, start = server.workers(), len(server.log())
    os.kill(before[0], signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, before)), "the workers to end")
    server.wait_until_ready()
    assert calls_while_answering(server, model) == {"Send": 6, "Recv": 6}
    assert transports(motley) == want
    assert server.log()[start:].count("Interfaces:") == 2


def test_the_second_death_of_an_end_costs_the_links(rig, tiny_model):
    motley, model = rig("p100,p100"), tiny_model("qwen35moe")
    server = motley.serve(model.path, "-ts", "1,1", "-c", 256, "-ub", 8)
    for transport in ("nccl", "shm"):
        before = server.workers()
        os.kill(before[0], signal.SIGKILL)
        wait_until(lambda old=before: not any(map(is_running, old)), "the workers to end")
        server.wait_until_ready()
        assert transports(motley) == [("activations", [0, 1], transport)]
    assert "were lost twice" in motley.links()[0]["problem"]
    assert_agrees(server, model, 3, 2)


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["--stream-on", "none"], "--expert-cache 0 or --transport nccl"),
        (STREAMS_FOR_BOTH, "cuda:1 streams experts for another stage"),
    ],
)
def test_borrowed_experts_are_given_as_the_reason(rig, tiny_model, flags, remedy):
    motley, model = rig("p104,gtx960"), tiny_model("qwen35moe")
    server = motley.serve(model.path, "-ts", "1,1", "--cpu-moe", "-c", 256, *flags)
    [link] = motley.links()
    assert link["transport"] == "shm"
    assert remedy in link["problem"]
    assert f"and not NCCL. {link['problem']}" in server.log()


def test_a_link_that_hangs_after_its_check_is_given_up(rig, tiny_model):
    motley, model = rig("p100,p100"), tiny_model("qwen35moe")
    env = {"MOTLEY_VIRTUAL_LINK": "hang-later:1", "MOTLEY_HANG_SECONDS": "2"}
    server = motley.serve(model.path, *TENSOR, env=env)
    assert transports(motley) == [("sums", [0, 1], "nccl")]
    assert_agrees(server, model, 2, 9)
    [link] = motley.links()
    assert link["transport"] == "shm"
    assert "made no progress in a step" in link["problem"]
    assert "NCCL_P2P_DISABLE=1" in link["problem"]


def test_nccl_gives_way_where_the_model_needs_the_memory(rig, tiny_model):
    model, motley = tiny_model("qwen35moe"), rig("p100:32M,p100:32M")
    server = motley.serve(model.path, *TENSOR)
    assert_agrees(server, model, 9, 2)
    [link] = motley.links()
    assert link["transport"] == "shm"
    assert "NCCL leaves cuda:0 room for" in link["problem"]


@pytest.mark.parametrize(
    ("cards", "flags", "env", "message"),
    [
        ("p100", ["--transport", "nccl"], {}, "--transport nccl has nothing to carry"),
        ("p100,p100", ["--transport", "nccl", *TENSOR, "--cpu-moe"], {}, "nothing to carry"),
        (
            "p104,gtx960",
            ["--transport", "nccl", "-ts", "1,1", "--cpu-moe", "-c", 256, *STREAMS_FOR_BOTH],
            {},
            "--stream-on none",
        ),
        ("p100", ["--transport", "mpi"], {}, "one of auto, shm, nccl"),
        ("p100,p100", [], {"MOTLEY_LINK_SECONDS": "soon"}, 'MOTLEY_LINK_SECONDS is "soon"'),
    ],
)
def test_bad_requests(rig, tiny_model, cards, flags, env, message):
    assert message in refusal(rig(cards), tiny_model("qwen35moe").path, *flags, env=env)
