"""llama-server's own routes, and how each dialect's stream waits and fails."""

import contextlib
import json
import os
import signal

import pytest

from support import forecaster
from support.forecaster import ANSWER, NAME, ask
from support.programs import wait_until
from support.puppet import cue, template, write_puppet

BLUNT = cue("blunt")
SLOTS, SLOT_CONTEXT = 2, 256


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_puppet(tmp_path_factory.mktemp("dialects") / f"{NAME}.gguf", forecaster.SCRIPTS)


@pytest.fixture(scope="module")
def server(module_motley, model):
    sizes = ("-c", SLOTS * SLOT_CONTEXT, "-np", SLOTS, "-ub", 32)
    return module_motley.serve(model, "-a", NAME, "-t", 1, "--top-k", 7, *sizes)


def test_props_describe_the_server(server, model):
    props = server.http.get("/props").json()
    settings = props["default_generation_settings"]
    assert (settings["n_ctx"], props["total_slots"]) == (SLOT_CONTEXT, SLOTS)
    assert (settings["params"]["top_k"], settings["params"]["seed"]) == (7, -1)
    assert (props["model_alias"], props["model_path"]) == (NAME, str(model))
    assert props["chat_template"] == template("xml_calls")
    assert (props["eos_token"], props["modalities"]["vision"]) == ("<|im_end|>", False)


def test_slots_count_the_last_request_and_cannot_be_saved(server):
    server.post("/completion", prompt="1" * 77, n_predict=3)

    def seen():
        slots = server.http.get("/slots").json()
        assert [(each["id"], each["n_ctx"]) for each in slots] == [
            (i, SLOT_CONTEXT) for i in range(SLOTS)
        ]
        last = max(slots, key=lambda each: each.get("id_task", 0))
        return last["is_processing"], last["n_prompt_tokens"], last["next_token"][0]["n_decoded"]

    wait_until(lambda: seen() == (False, 77, 3), "the slot to be free")
    assert server.http.post("/slots/0?action=save").status_code == 501


def test_a_grammar_or_a_schema_binds_a_completion(server):
    bound = server.post("/completion", prompt="1", grammar='root ::= "是" [7]{3}', n_predict=20)
    assert (bound["content"], bound["stop_type"]) == ("是777", "eos")
    bound = server.post("/completion", prompt="1", json_schema=forecaster.VERDICT_SCHEMA)
    assert json.loads(bound["content"]) == forecaster.VERDICT
    assert server.http.post("/completion", json={"prompt": "1", "grammar": "("}).status_code == 400


def test_progress_comes_before_the_answer(server):
    def stream():
        events = server.stream("/completion", prompt="2" * 99 + BLUNT, return_progress=True)
        parts = [json.loads(each) for each in events]
        assert "".join(each["content"] for each in parts) == ANSWER
        reports = [each["prompt_progress"] for each in parts if "prompt_progress" in each]
        assert all("prompt_progress" in each for each in parts[: len(reports)])
        return [(each["cache"], each["processed"], each["total"]) for each in reports]

    cold = stream()
    assert len(cold) > 2 and cold == sorted(cold) and cold[-1] == (0, 100, 100)
    cached, *rest = stream()[-1]
    assert cached >= 96 and rest == [100, 100]


def test_response_fields_are_picked_by_path(server):
    fields = ["content", "timings/predicted_n", "timings/none", "content/none"]
    reply = server.post("/completion", prompt=BLUNT, n_predict=1, response_fields=fields)
    assert reply == {"content": "🙂 ", "timings/predicted_n": 1}


BODIES = {
    "/completion": {"prompt": BLUNT},
    "/v1/messages": {"messages": ask()},
    "/v1/responses": {"input": ask()},
    "/api/chat": {"messages": ask()},
}


@contextlib.contextmanager
def stalled_streams(server):
    """Holds the server's worker, and opens a stream of lines on each route."""
    [worker] = server.workers()
    os.kill(worker, signal.SIGSTOP)
    with contextlib.ExitStack() as stack:
        stack.callback(resume, worker)
        streams = {}
        for route, body in BODIES.items():
            request = server.http.stream("POST", route, json=body | {"model": NAME, "stream": True})
            streams[route] = filter(None, stack.enter_context(request).iter_lines())
        yield worker, streams


def resume(worker):
    with contextlib.suppress(ProcessLookupError):
        os.kill(worker, signal.SIGCONT)


def data_of(lines):
    return (json.loads(line[6:]) for line in lines if line.startswith("data: "))


def test_a_waiting_stream_is_kept_alive_in_its_own_words(server):
    with stalled_streams(server) as (worker, streams):
        assert next(streams["/completion"]) == ": keep-alive"
        messages, responses = data_of(streams["/v1/messages"]), data_of(streams["/v1/responses"])
        assert [next(messages)["type"] for _ in range(2)] == ["message_start", "ping"]
        opening = [next(responses)["type"].removeprefix("response.") for _ in range(3)]
        assert opening == ["created", "in_progress", "in_progress"]
        lines = map(json.loads, streams["/api/chat"])
        assert next(lines)["message"] == {"role": "assistant", "content": ""}

        assert any(each["is_processing"] for each in server.http.get("/slots").json())
        resume(worker)
        assert "".join(each["content"] for each in data_of(streams["/completion"])) == ANSWER
        assert "".join(each.get("delta", {}).get("text", "") for each in messages) == ANSWER
        assert list(responses)[-1]["response"]["output"][1]["content"][0]["text"] == ANSWER
        assert "".join(each["message"]["content"] for each in lines) == ANSWER


def test_a_stream_that_fails_ends_with_an_error_in_its_own_words(motley, model):
    server = motley.serve(model, "-a", NAME, "-t", 1)
    with stalled_streams(server) as (_, streams):
        server.process.terminate()
        last = {route: list(lines)[-1].removeprefix("data: ") for route, lines in streams.items()}
    completion, message, response, chat = map(json.loads, last.values())
    assert completion["error"]["code"] == 503
    assert (message["type"], message["error"]["type"]) == ("error", "overloaded_error")
    assert response["type"] == "response.failed"
    assert response["response"]["error"] == {"code": "server_error", "message": chat["error"]}
    assert "stopping" in chat["error"]
