"""Clients that are slow or too many, and a server that is told to stop."""

import contextlib
import json
import select

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from support import grpc_client
from support.programs import PATIENCE_SECONDS, is_running, wait_until
from support.raw_http import connect, post, reply_on

# An answer that fills this takes far longer than any test.
CONTEXT = 1 << 17
SHORT = {"prompt": "a", "n_predict": 3, "ignore_eos": True}
BODY = json.dumps(SHORT).encode()
ENDLESS = {"prompt": "a", "ignore_eos": True, "stream": True}


@pytest.fixture
def serve(motley, tiny_model):
    model = tiny_model("llama", layers=2, context=CONTEXT)
    return lambda *flags: motley.serve(model.path, "-c", CONTEXT, "-t", 1, *flags)


def test_clients_that_stall_are_dropped(serve):
    server = serve("--timeout", 1)
    with contextlib.ExitStack() as stack:
        idle, in_header, in_body, deaf = (stack.enter_context(connect(server)) for _ in range(4))
        deaf.sendall(post(json.dumps(ENDLESS | {"n_probs": 281}).encode()))
        in_header.sendall(b"POST /completion HTTP/1.1\r\n")
        in_body.sendall(post(BODY)[:-1])
        client = stack.enter_context(grpc_client.connect(server))
        unread = client.call(
            "Generate", text="a", options={"ignore_eos": True, "top_logprobs": 281}
        )
        next(unread), deaf.recv(1)

        assert idle.recv(1) == b""
        for status, body in map(reply_on, (in_header, in_body)):
            assert status == 408 and b"--timeout" in body
        with grpc_client.connect(server) as observer:
            wait_until(lambda: observer.load() == (0, 0), "both answers to be given up")


def test_large_bodies_share_a_budget_that_small_ones_do_not_need(serve):
    server = serve()
    # Parsed, each would take over a quarter of it.
    unfinished = post(b"[" + b"0," * (4 << 20), length=9 << 20)
    with contextlib.ExitStack() as stack:
        uploads = [stack.enter_context(connect(server)) for _ in range(4)]
        for upload in uploads:
            upload.sendall(unfinished)
        status, body = reply_on(select.select(uploads, [], [], PATIENCE_SECONDS)[0][0])
        assert status == 503 and b"Large requests" in body
        assert server.post("/completion", **SHORT)["tokens_predicted"] == 3


def test_a_full_queue_refuses_at_once(serve):
    server = serve("-np", 1, "--max-queue", 1)
    with grpc_client.connect(server) as client, connect(server) as one, connect(server) as two:
        for connection, load in ((one, (1, 0)), (two, (1, 1))):
            connection.sendall(post(json.dumps(ENDLESS).encode()))
            wait_until(lambda load=load: client.load() == load, "a request to arrive")
        response = server.http.post("/completion", json=SHORT)
        assert response.status_code == 503 and response.headers["Retry-After"] == "2"
        with pytest.raises(grpc.RpcError) as error:
            next(client.call("Generate", text="a"))
        assert error.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_sigterm_lets_open_requests_finish_and_refuses_new_ones(serve, motley):
    server = serve("-np", 1, "--drain-timeout", 600)
    workers = server.workers()
    with grpc_client.connect(server) as client, connect(server) as queued:
        blocker = client.call("Generate", text="a", options={"ignore_eos": True})
        next(blocker)
        queued.sendall(post(BODY))
        call = client.call("Generate", text="a", options={"ignore_eos": True, "max_tokens": 3})
        wait_until(lambda: client.load() == (1, 2), "two queued requests")

        server.process.terminate()
        wait_until(lambda: not server.is_ready(), "/health to fail")
        health = health_pb2_grpc.HealthStub(client.channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health.NOT_SERVING
        assert server.http.post("/completion", json=SHORT).status_code == 503
        with pytest.raises(grpc.RpcError, match="is stopping"):
            client.call("Tokenize")
        assert "(stopping)" in motley.run("status").stdout

        blocker.cancel()
        assert json.loads(reply_on(queued)[1])["tokens_predicted"] == 3
        assert list(call)[-1].finish.usage.generated_tokens == 3
    assert server.process.wait(PATIENCE_SECONDS) == 0
    assert workers and not any(map(is_running, workers))


@pytest.mark.parametrize(("seconds", "again"), [(1, False), (600, True)])
def test_draining_ends_on_time_or_at_another_signal(serve, seconds, again):
    server = serve("--drain-timeout", seconds)
    events = server.stream("/completion", **ENDLESS)
    next(events)
    server.process.terminate()
    if again:
        wait_until(lambda: "another signal" in server.log(), "the notice")
        server.process.terminate()
    assert server.process.wait(PATIENCE_SECONDS) == 0
