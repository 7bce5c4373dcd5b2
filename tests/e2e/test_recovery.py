"""Devices that fail once or for good, requests that kill workers, and the timeline of it all."""

import json
import os
import re
import resource
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import programs
from support.completions import assert_agrees, assert_identical, complete, random_prompt
from support.faults import restarts, streamed
from support.programs import Motley, wait_until
from support.tiny_encoder import EncoderSpec, write_encoder

PROMPT = [1, 2, 3]
FLAGS = ("-ts", "1,1", "-c", 256, "-np", 2, "--transport", "shm")


class Cards:
    """A server on two virtual cards, of which the second can be made to fail."""

    def __init__(self, motley, model):
        self.motley, self.model = motley, model
        self._file = motley.home / "ailment"
        motley.env["MOTLEY_VIRTUAL_AILMENT"] = str(self._file)
        motley.env["MOTLEY_HANG_SECONDS"] = "2"

    def serve(self, devices="cpu,cuda:1", *flags):
        return self.motley.serve(self.model.path, *FLAGS, "--devices", devices, *flags)

    def afflict(self, ailment):
        self._file.with_suffix(".new").write_text(f"1 {ailment}")
        self._file.with_suffix(".new").replace(self._file)

    def mend(self):
        self._file.unlink()

    def has_struck(self):
        return not self._file.exists()

    def in_use(self):
        return [worker["device"] for worker in self.motley.workers()]


@pytest.fixture
def cards(tiny_model):
    with Motley("p104,p104") as motley:
        yield Cards(motley, tiny_model(layers=2))


def test_an_answer_goes_on_after_a_cards_fault(cards):
    server = cards.serve()
    want = streamed(server, PROMPT, 8)
    for ailment, news in [
        ("launch 9", "unspecified launch failure"),
        ("hang 9", r"Worker 1 \(cuda:1, layers 1-1\), process \d+, made no progress in a step"),
    ]:
        cards.afflict(f"{ailment} once")
        assert streamed(server, PROMPT, 8) == want
        assert cards.has_struck() and re.search(news, server.log())
    assert cards.in_use() == ["cpu", "cuda:1"]


@pytest.mark.parametrize("call", ["allocation", "launch"])
def test_a_load_survives_a_failed_call(cards, pytestconfig, call):
    for attempt in range(max(pytestconfig.getoption("faults") // 6, 1)):
        cards.afflict(f"{call} {2**attempt if call == 'launch' else attempt + 1} once")
        with cards.serve() as server:
            if not cards.has_struck():
                assert attempt > 0
                break
            assert_agrees(server, cards.model, 3, 2)
            assert cards.in_use() == ["cpu", "cuda:1"]
            assert cards.motley.workers()[1]["kernels"] == "cuda-dp4a"


def test_a_card_that_falls_off_is_left_out_until_it_is_back(cards):
    cards.motley.env["MOTLEY_HANG_SECONDS"] = "1"
    server = cards.serve("cuda:0,cuda:1")
    want = streamed(server, PROMPT, 16)
    assert streamed(server, PROMPT, 16, lambda: cards.afflict("gone")) == want
    assert streamed(server, PROMPT, 2) == want[:2]
    assert cards.in_use() == ["cuda:0"]
    assert "Planning again. Left out is cuda:1. It keeps failing." in server.log()

    cards.mend()
    wait_until(lambda: "Nothing is left out." in server.log(), "the card to be taken back")
    assert streamed(server, PROMPT, 2) == want[:2]
    assert cards.in_use() == ["cuda:0", "cuda:1"]


def test_text_goes_on_while_the_encoders_card_is_crowded(rig, tiny_model):
    cards = Cards(rig("p104,p104:128M"), tiny_model("qwen35", layers=4))
    cards.motley.env["MOTLEY_HANG_SECONDS"] = "1"
    encoder = write_encoder(EncoderSpec(), cards.motley.home / "mmproj.gguf")
    flags = ("--mmproj", encoder.path, "--mmproj-on", "cuda:1", "--image-max-tokens", 16384)
    server = cards.serve("cpu", *flags)
    want = complete(server, PROMPT, 2)

    cards.afflict(f"crowded {48 << 20}")  # Enough for a worker, but not for this one.
    os.kill(server.workers()[0], signal.SIGKILL)
    wait_until(lambda: "Only text fits." in server.log(), "the encoder to be tried again")
    assert_identical(complete(server, PROMPT, 2), want)
    assert cards.in_use() == ["cpu"] and "cannot hold the model" not in server.log()


def test_a_request_that_kills_workers_fails_alone(cards):
    fatal = 200
    server = cards.serve("cuda:1")
    want = streamed(server, PROMPT, 16)
    assert fatal not in want
    vector = cards.model.weights["token_embd.weight"][fatal]
    cards.afflict(f"word {vector.view(np.uint32)[0]}")

    pending = []
    with ThreadPoolExecutor() as pool:

        def send():
            request = {"prompt": [4, fatal], "n_predict": 1}
            pending.append(pool.submit(server.http.post, "/completion", json=request))

        assert streamed(server, PROMPT, 16, send) == want
    reply = pending[0].result()
    assert reply.status_code == 500 and "given up" in reply.text
    assert streamed(server, PROMPT, 2) == want[:2]
    assert cards.in_use() == ["cuda:1"] and "Left out" not in server.log()


def test_a_card_that_keeps_making_nans_is_left_out(rig, tiny_model):
    model = tiny_model(layers=2, nan_in="blk.1.ffn_norm.weight")
    server = rig("p104,p104").serve(model.path, *FLAGS, "--devices", "cpu,cuda:1")
    for _ in range(3):
        reply = server.http.post("/completion", json={"prompt": PROMPT, "n_predict": 1})
        assert "Worker 1 (cuda:1, layers 1-1) computed NaN" in reply.json()["error"]["message"]
    wait_until(lambda: "Left out is cuda:1. It keeps spoiling" in server.log(), "a new plan")


@pytest.mark.parametrize("layer", range(3))
def test_a_nan_is_traced_to_its_stage(motley, tiny_model, layer):
    model = tiny_model(layers=3, nan_in=f"blk.{layer}.ffn_norm.weight")
    server = motley.serve(model.path, "--devices", "cpu,cpu,cpu", "-ts", "1,1,1", "-ub", 16)
    reply = server.http.post("/completion", json={"prompt": random_prompt(40), "n_predict": 1})
    news = f"Worker {layer} (cpu, layers {layer}-{layer}) computed NaN"
    assert reply.status_code == 500 and reply.json()["error"]["message"].startswith(news)
    wait_until(lambda: news in server.log(), "the log")
    assert restarts(server) == 0


def wrap_worker(folder, monkeypatch, first):
    """Makes each CPU worker begin with a line of shell."""
    worker = folder / "motley-worker-cpu"
    real = programs.BINARY.with_name(worker.name)
    worker.write_text(f'#!/bin/bash\n{first}\nexec "{real}" "$@"\n')
    worker.chmod(0o700)
    monkeypatch.setattr(programs, "BINARY", shutil.copy(programs.BINARY, folder))


def test_without_a_device_requests_are_refused_until_it_is_back(
    motley, tiny_model, tmp_path, monkeypatch
):
    broken = tmp_path / "broken"
    wrap_worker(tmp_path, monkeypatch, f'[ -e "{broken}" ] && . "{broken}"')
    server = motley.serve(tiny_model().path, env={"MOTLEY_HANG_SECONDS": "1"})
    want = complete(server, PROMPT, 2)

    broken.write_text("exit 7")
    os.kill(server.workers()[0], signal.SIGKILL)
    # The first has waited for the workers, and the second is refused at once.
    for _ in range(2):
        reply = server.http.post("/completion", json={"prompt": PROMPT})
        assert reply.status_code == 503, reply.text
        assert "cannot hold the model" in reply.text and "exited with status 7" in reply.text
    assert "Left out is cpu." in server.http.get("/health").text
    assert motley.model()["restarts"] > 0 and "Restarts  " in motley.run("status").stdout
    # While it is being tried again, it is not left out.
    wait_until(lambda: [x["device"] for x in motley.model()["left_out"]] == ["cpu"], "the JSON")
    wait_until(lambda: "Left out  cpu: " in motley.run("status").stdout, "the text")

    # A plan can also fail with every device in, here for lack of file descriptors.
    files = resource.prlimit(server.pid, resource.RLIMIT_NOFILE)
    broken.with_suffix(".new").write_text(f"prlimit --pid {server.pid} --nofile=3:; exit 7")
    broken.with_suffix(".new").replace(broken)
    in_vain = r"Nothing is left out\.\n.*Nothing is left out\."
    wait_until(lambda: re.search(in_vain, server.log()), "one plan after another")
    broken.unlink()
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, files)
    server.wait_until_ready()
    assert_identical(complete(server, PROMPT, 2), want)


def test_a_worker_that_starts_slowly_is_not_taken_for_hung(
    motley, tiny_model, tmp_path, monkeypatch
):
    wrap_worker(tmp_path, monkeypatch, "while ((SECONDS < 3)); do :; done")
    server = motley.serve(tiny_model().path, env={"MOTLEY_HANG_SECONDS": "1"})
    assert "stopped answering" not in server.log()


def test_the_trace_has_every_step_and_every_fault(motley, tiny_model):
    path = motley.home / "trace.json"
    server = motley.serve(tiny_model().path, "--devices", "cpu,cpu", "--trace", path)
    os.kill(server.workers()[0], signal.SIGKILL)
    wait_until(lambda: restarts(server), "the restart")
    complete(server, random_prompt(9), 3)
    server.stop()

    events = json.loads(path.read_text())
    tracks = {e["args"]["name"]: e["tid"] for e in events if e["name"] == "thread_name"}
    first, second = (
        [e for e in events if e["ph"] == "X" and e["tid"] == tracks[name]]
        for name in ("Worker 0 (cpu, layers 0-1)", "Worker 1 (cpu, layers 2-3)")
    )
    assert [e["name"] for e in first] == ["9 rows", "1 row", "1 row"]
    [mark] = (e for e in events if e["ph"] == "i")
    assert "was killed by SIGKILL" in mark["name"]
    in_order = [mark, *(e for pair in zip(first, second, strict=True) for e in pair)]
    assert [e["ts"] for e in in_order] == sorted(e["ts"] for e in in_order)

    refused = motley.run("serve", tiny_model().path, "--port", 0, "--trace", ".", check=False)
    assert refused.returncode != 0 and "--trace .: Is a directory" in refused.stderr
