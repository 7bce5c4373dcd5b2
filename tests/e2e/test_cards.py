"""The real CUDA worker and its kernels, on virtual cards."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from support import reference
from support.completions import (
    SAMPLED,
    assert_agrees,
    assert_identical,
    complete,
    errors_of,
    random_prompt,
)
from support.programs import BINARY, is_running, wait_until
from support.tiny_models import ARCHITECTURES

# Between them, all four kinds of inner loop, and a CPU on either side of a card.
PIPELINES = {
    "p100,p104": ("cuda:0,cuda:1", ["cuda-half2", "cuda-dp4a"]),
    "gtx960,v100": ("CUDA0,CUDA1", ["cuda-fp32", "cuda-tensor"]),
    "rtx3070": ("cpu,cuda:0,cpu", ["portable", "cuda-tensor", "portable"]),
}
ON_BOTH = ("-ts", "3,1", "-c", 256)


def placement(motley):
    return [(worker["device"], worker["layer_count"]) for worker in motley.workers()]


def serve_pipeline(rig, cards, model):
    devices, kernels = PIPELINES[cards]
    motley = rig(cards)
    server = motley.serve(model.path, "--devices", devices, "--kernels", "portable", "-c", 256)
    assert [worker["kernels"] for worker in motley.workers()] == kernels, server.log()
    return server


@pytest.mark.parametrize("cards", PIPELINES)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_architecture(rig, tiny_model, architecture, cards):
    model = tiny_model(architecture)
    assert_agrees(serve_pipeline(rig, cards, model), model)


@pytest.mark.parametrize("cards", PIPELINES)
def test_quantised_model(rig, tiny_model, cards):
    model = tiny_model("qwen35moe", "Q4_K")
    errors, got = errors_of(serve_pipeline(rig, cards, model), model, 13, 8)
    # Some kernels round activations to int8. That may cost them what it costs NumPy.
    tokens = random_prompt(13) + got.tokens[:-1]
    rounding = reference.logprobs(model, tokens, int8_block=256) - reference.logprobs(model, tokens)
    assert np.median(errors) < 2 * np.median(np.sqrt(np.mean(rounding[-8:] ** 2, axis=1)))


def test_each_worker_sees_only_its_own_card(rig, tiny_model):
    motley, model = rig("p100,p104"), tiny_model(layers=3)
    server = motley.serve(model.path, "-ts", "2,1")
    assert placement(motley) == [("cuda:0", 2), ("cuda:1", 1)]
    assert_agrees(server, model, 3, 2)
    wait_until(lambda: [each["rows"] for each in motley.workers()] == [4, 4], "their reports")

    text = motley.run("status").stdout
    for worker, card in zip(motley.workers(), ["Tesla P100", "P104-100"], strict=True):
        assert worker["card"] == f"Virtual {card}"
        assert card in text and card in server.log()
        variables = Path(f"/proc/{worker['pid']}/environ").read_text().split("\0")
        assert f"CUDA_VISIBLE_DEVICES={worker['card_uuid']}" in variables


def test_cards_are_numbered_within_cuda_visible_devices(rig, tiny_model):
    motley = rig("p100,gtx960,p104")
    motley.serve(tiny_model().path, "-sm", "none", "-mg", 0, env={"CUDA_VISIBLE_DEVICES": "2,0"})
    [worker] = motley.workers()
    assert (worker["device"], worker["kernels"]) == ("cuda:0", "cuda-dp4a")


def test_the_smallest_card_that_is_taken_holds_a_small_model(rig, tiny_model):
    # The first has just the room for the self-check, and the default context is 64 MiB.
    motley, model = rig("p104:26M,p104:25M"), tiny_model("qwen35moe", context=1 << 20)
    server = motley.serve(model.path, "-np", 4)
    assert placement(motley) == [("cuda:0", 4)]
    assert "cuda:1 is dropped: the Virtual P104-100 has room for 23.4 MiB" in server.log()
    assert_agrees(server, model, 3, 2)


def test_layers_that_do_not_fit_go_to_the_cpu_whatever_the_shares(rig, tiny_model):
    motley, model = rig("p104:32M"), tiny_model(layers=8, width=256, ffn_width=1024)
    server = motley.serve(model.path, "-c", 256, "-ngl", 99)
    (first, on_cpu), (second, _) = placement(motley)
    assert (first, second) == ("cpu", "cuda:0")
    assert f"The CPU takes {on_cpu} of the 8 layers" in server.log()
    assert_agrees(server, model, 3, 2)
    server.stop()

    assert "-ts gives layers 0-7 to cuda:0" in motley.serve(model.path, "-c", 256, "-ts", 1).log()
    assert placement(motley)[0] == ("cpu", on_cpu)


def test_a_card_that_is_too_old_is_named_and_left_out(rig, tiny_model):
    motley = rig("gt710,p100")
    server = motley.serve(tiny_model().path, "-ngl", 3, "--kernels", "plain")
    assert "GT 710 cannot be used. It is too old: sm_35" in server.log()
    assert placement(motley) == [("cpu", 2), ("cuda:1", 2)]
    assert motley.workers()[1]["kernels"] == "cuda-plain"
    assert_agrees(server, tiny_model(), 11, 2)


def test_without_a_driver_the_cpu_is_used_in_silence(motley, tiny_model):
    del motley.env["CUDA_VISIBLE_DEVICES"]
    worker = BINARY.with_name("motley-worker-virtual")
    server = motley.serve(tiny_model().path, env={"MOTLEY_CUDA_WORKER": str(worker)})
    assert placement(motley) == [("cpu", 4)]
    assert "card" not in server.log().lower().replace(str(tiny_model().path).lower(), "")


def test_wrong_kernels_are_reported_and_replaced(rig, tiny_model):
    motley, model = rig("p104"), tiny_model("llama", "Q8_0", layers=2)
    server = motley.serve(model.path, env={"MOTLEY_VIRTUAL_BROKEN": "dp4a"})
    assert [line for line in server.log().splitlines() if "cuda:0: " in line and "plain" in line]
    assert motley.workers()[0]["kernels"] == "cuda-plain"
    assert_agrees(server, model, 3, 3)


def test_pages_and_checkpoints_are_reused(rig, tiny_model):
    model = tiny_model("qwen35")
    server = rig("p100,p104").serve(model.path, *ON_BOTH)
    assert assert_agrees(server, model, 60, 3, cache_prompt=True).cached == 0
    # Another request leaves its own state in the slot.
    complete(server, random_prompt(5, seed=1), 1)
    assert assert_agrees(server, model, 60, 3, cache_prompt=True).cached == 32


def test_decoding_does_not_depend_on_company(rig, tiny_model):
    server = rig("p100,p104").serve(tiny_model("qwen35moe", "Q8_0").path, *ON_BOTH)

    def answer(seed):
        return complete(server, random_prompt(2, seed), 8, **SAMPLED)

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(answer, range(4)))
    for seed, got in enumerate(together):
        assert_identical(got, answer(seed))


def test_a_killed_card_worker_is_replaced(rig, tiny_model):
    motley = rig("p100,p104")
    server = motley.serve(tiny_model("qwen35moe").path, *ON_BOTH)
    answer = complete(server, [1, 2, 3], 3)
    before = motley.workers()
    os.kill(before[1]["pid"], signal.SIGKILL)
    wait_until(lambda: "was killed by SIGKILL" in server.log(), "the death to be noticed")
    assert_identical(complete(server, [1, 2, 3], 3), answer)
    assert [each["card"] for each in motley.workers()] == [each["card"] for each in before]
    assert not any(is_running(each["pid"]) for each in before)


@pytest.fixture
def wrapped(motley, tmp_path):
    """The `motley` command, whose CUDA worker is a script that only pretends to measure."""
    script = tmp_path / "worker"
    script.write_text(
        "#!/bin/sh\n"
        '[ "$1" = bench ] && echo "table of $CUDA_VISIBLE_DEVICES" && exit "${STATUS:-0}"\n'
        f'exec "{BINARY.with_name("motley-worker-virtual")}" "$@"\n'
    )
    script.chmod(0o700)
    del motley.env["CUDA_VISIBLE_DEVICES"]
    motley.env |= {"MOTLEY_CUDA_WORKER": str(script), "MOTLEY_VIRTUAL_CARDS": "p100,gt710,p104"}
    return motley


def test_a_replaced_cuda_worker_is_not_started(wrapped, tiny_model):
    server = wrapped.serve(tiny_model().path, "--devices", "cpu,cuda:0")
    program = Path(wrapped.env["MOTLEY_CUDA_WORKER"])
    program.write_text(program.read_text() + "\n")
    os.kill(server.workers()[0], signal.SIGKILL)
    assert server.process.wait(60) == 1
    assert f"{program} has changed" in server.log()


def test_bench_runs_on_each_usable_card(wrapped):
    done = wrapped.run("bench", "--kernels")
    first, second = (part.splitlines() for part in done.stdout.split("\n\n"))
    for (heading, table), device in ((first, "cuda:0"), (second, "cuda:2")):
        assert heading == f"{device}, {table.removeprefix('table of ')}"
    assert "too old" in done.stderr
    assert wrapped.run("bench", "--kernels", "--devices", "cuda:2").stdout.splitlines() == second

    failed = wrapped.run("bench", "--kernels", env={"STATUS": "3"}, check=False)
    assert (failed.returncode, failed.stdout) == (1, done.stdout)


def test_bench_without_a_card_fails(motley):
    done = motley.run("bench", "--kernels", check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert "no card" in done.stderr and "nvidia-smi" in done.stderr
