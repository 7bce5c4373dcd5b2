"""The workers' lives, and what a user sees when a process or a model goes bad."""

import functools
import json
import os
import shutil
import signal
import struct
import time
from pathlib import Path

import httpx
import pytest

from support.completions import assert_identical, complete, random_prompt
from support.faults import restarts, streamed
from support.programs import free_ports, is_running, wait_until

THREE_STAGES = ["--devices", "cpu,cpu,cpu"]


@pytest.fixture
def pipeline(motley, tiny_model):
    """Three stages, and a context so long that a request outlasts any test."""
    return motley.serve(tiny_model("qwen35moe", context=65536).path, "-c", 65536, *THREE_STAGES)


def endless_request(server):
    """Returns the rest of the events of a request that has begun to answer."""
    events = map(json.loads, server.stream("/completion", prompt=[1, 2, 3], ignore_eos=True))
    assert next(events)["tokens"]
    return events


def files_of(pid):
    """What a process has mapped or open."""
    maps = Path(f"/proc/{pid}/maps").read_text()
    return maps + "\n".join(os.path.realpath(fd) for fd in Path(f"/proc/{pid}/fd").iterdir())


@pytest.mark.parametrize(
    ("flags", "workers", "notice"),
    [
        ("", 1, None),
        ("--devices cpu,cpu,cpu", 3, None),
        ("--devices cpu,cpu -ts 3,1", 2, None),
        ("--devices cpu,cpu,cpu,cpu,cpu,cpu", 4, "no layer"),
        ("--devices cpu,cpu,cpu -ts 1,0,1", 2, "no layer"),
        ("--devices cpu,cpu -ts 1,1,1", 2, "-ts"),
        ("-ts 4,1", 1, "-ts"),
        ("-ngl 99", 1, "-ngl"),
    ],
)
def test_one_worker_for_each_device_with_layers(motley, tiny_model, flags, workers, notice):
    server = motley.serve(tiny_model(layers=4).path, *flags.split())
    programs = [Path(f"/proc/{pid}/exe").resolve().name for pid in server.workers()]
    assert programs == ["motley-worker-cpu"] * workers
    assert notice in server.log() if notice else "no layer" not in server.log()
    assert len(complete(server, [1, 2, 3], 2).tokens) == 2


@pytest.mark.parametrize("cause", ["SIGKILL", "SIGTERM", "SIGINT"])
def test_workers_die_with_the_coordinator(motley, pipeline, cause):
    workers = pipeline.workers()
    assert len(workers) == 3
    # Shared memory that has no name cannot be left behind.
    for pid in [pipeline.pid, *workers]:
        assert "/dev/shm" not in files_of(pid)

    events = endless_request(pipeline)
    pipeline.process.send_signal(signal.Signals[cause])
    # The client must not take what it got for a whole answer.
    if cause == "SIGKILL":
        with pytest.raises(httpx.TransportError):
            list(events)
    else:
        *_, last = events
        assert last["error"]["code"] == 503 and "is stopping" in last["error"]["message"]
    status = pipeline.process.wait(30)
    wait_until(lambda: not any(map(is_running, workers)), "the workers to end", 10)
    if cause != "SIGKILL":
        assert status == 0
        left = [path for path in motley.home.rglob("*") if not path.is_dir()]
        assert [path.name for path in left] == ["server-0.log"]


def test_a_stopped_worker_also_dies_with_the_coordinator(pipeline):
    workers = pipeline.workers()
    os.kill(workers[1], signal.SIGSTOP)
    pipeline.process.kill()
    wait_until(lambda: not any(map(is_running, workers)), "the workers to end", 10)


def test_answers_go_on_whichever_worker_is_killed(pipeline):
    prompt = random_prompt(70)
    want = streamed(pipeline, prompt, 150)
    for stage in range(3):
        workers = pipeline.workers()
        kill = functools.partial(os.kill, workers[stage], signal.SIGKILL)
        assert streamed(pipeline, prompt, 150, kill) == want
        assert streamed(pipeline, prompt, 2) == want[:2]
        assert f"{workers[stage]}, was killed by SIGKILL" in pipeline.log()
        assert not any(map(is_running, workers))
    assert (restarts(pipeline), len(pipeline.workers())) == (3, 3)


def test_a_worker_killed_while_idle_is_replaced(pipeline):
    answer = complete(pipeline, random_prompt(70), 8, cache_prompt=True)
    workers = pipeline.workers()
    os.kill(workers[1], signal.SIGKILL)
    wait_until(lambda: set(pipeline.workers()) - set(workers), "new workers")
    assert_identical(complete(pipeline, random_prompt(70), 8, cache_prompt=True), answer)


def test_a_frozen_worker_is_noticed_and_replaced(motley, tiny_model):
    server = motley.serve(tiny_model().path, *THREE_STAGES, env={"MOTLEY_HANG_SECONDS": "1"})
    answer = complete(server, [1, 2, 3], 8)
    worker = server.workers()[1]
    os.kill(worker, signal.SIGSTOP)
    assert_identical(complete(server, [1, 2, 3], 8), answer)
    assert f"{worker}, stopped answering" in server.log()
    assert not is_running(worker)


def test_a_short_pause_is_no_death(pipeline):
    workers = pipeline.workers()
    os.kill(workers[1], signal.SIGSTOP)
    time.sleep(2)
    os.kill(workers[1], signal.SIGCONT)
    assert len(complete(pipeline, [1, 2, 3], 4).tokens) == 4
    assert pipeline.workers() == workers


def test_a_replaced_model_is_not_loaded_behind_the_old_tokenizer(motley, tiny_model, tmp_path):
    path = tmp_path / "served.gguf"
    shutil.copy(tiny_model().path, path)
    server = motley.serve(path)
    shutil.copy(tiny_model(seed=1).path, tmp_path / "new.gguf")
    (tmp_path / "new.gguf").replace(path)

    os.kill(server.workers()[0], signal.SIGKILL)
    assert server.process.wait(60) == 1
    assert f"{path} has changed" in server.log()


def test_signals_meant_for_the_whole_server_are_left_to_the_coordinator(motley, tiny_model):
    server = motley.serve(tiny_model().path)
    workers = server.workers()
    for number in (signal.SIGINT, signal.SIGTERM):
        os.kill(workers[0], number)
    server.post("/completion", prompt=[1, 2, 3], n_predict=2)
    assert server.workers() == workers


@pytest.mark.parametrize("kernels", ["reference", "portable", "auto"])
@pytest.mark.parametrize(
    "tensor",
    # With int8 activations, rounding and routing could each hide a NaN.
    ["blk.0.ssm_a", "blk.1.attn_k_norm.weight", "blk.1.ffn_gate_inp.weight", "output_norm.weight"],
)
def test_nan_is_an_error_and_never_text(motley, tiny_model, tensor, kernels):
    model = tiny_model("qwen35moe", "Q8_0", layers=2, nan_in=tensor)
    server = motley.serve(model.path, "--devices", "cpu,cpu", "--kernels", kernels)
    workers = server.workers()
    for temperature in (0, 1):
        request = {"prompt": [1, 2, 3], "n_predict": 4, "temperature": temperature}
        response = server.http.post("/completion", json=request)
        assert response.status_code == 500, response.text
        assert "NaN" in response.json()["error"]["message"]
    [event] = server.stream("/completion", **request)
    assert "NaN" in json.loads(event)["error"]["message"]
    assert server.workers() == workers


def failure_of(motley, path):
    result = motley.run("serve", path, "--port", *free_ports(1), check=False)
    assert result.returncode == 1, result.stderr
    return result.stderr


def with_key(data, key, value):
    """Overwrites a u32 in the metadata; a type tag lies between it and its key."""
    at = data.index(key) + len(key) + 4
    return data[:at] + struct.pack("<I", value) + data[at + 4 :]


DAMAGE = {
    "empty": (lambda data: b"", "empty"),
    "a web page": (lambda data: b"<!DOCTYPE html>" + b" " * 99, "GGUF"),
    "future version": (lambda data: data[:4] + struct.pack("<I", 99) + data[8:], "version 99"),
    "cut in the header": (lambda data: data[:900], "cut off"),
    "cut in the weights": (lambda data: data[:-5000], "cut off"),
    "unknown architecture": (lambda data: data.replace(b"llama", b"camel"), "camel"),
    "no heads": (lambda data: with_key(data, b"attention.head_count", 0), "head_count"),
    "too many layers": (lambda data: with_key(data, b"block_count", 5), "blk.4."),
    "wrong width": (lambda data: with_key(data, b"embedding_length", 128), "token_embd"),
}


@pytest.mark.parametrize(("damage", "cause"), DAMAGE.values(), ids=DAMAGE)
def test_damaged_file(motley, tiny_model, damage, cause):
    path = motley.home / "my model.gguf"
    path.write_bytes(damage(tiny_model("llama").path.read_bytes()))
    message = failure_of(motley, path)
    assert str(path) in message and cause in message


@pytest.mark.parametrize("missing", ["blk.2.ssm_dt.bias", "output_norm.weight", "expert_count"])
def test_incomplete_file(motley, tiny_model, missing):
    path = tiny_model("qwen35moe", without=missing).path
    message = failure_of(motley, path)
    assert str(path) in message and missing in message


def test_missing_part(motley, tiny_model):
    first, second, third = tiny_model(parts=3).paths
    for part in (first, third):
        (motley.home / part.name).symlink_to(part)
    assert f"{second.name} is missing" in failure_of(motley, motley.home / first.name)
