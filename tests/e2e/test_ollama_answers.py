"""Ollama's routes that run a model, through its official client."""

import json

import numpy as np
import ollama
import pytest

from support import forecaster
from support.forecaster import ANSWER, ARGUMENTS, FUNCTION, NAME, PADDING, THOUGHT, ask
from support.puppet import cue, pieces_of

WEATHER = {"type": "function", "function": FUNCTION}


@pytest.fixture(scope="module")
def server(module_motley, tmp_path_factory):
    return forecaster.serve(module_motley, tmp_path_factory.mktemp("ollama"))


@pytest.fixture(scope="module")
def client(server):
    with ollama.Client(server.url, trust_env=False, verify=False) as connected:
        yield connected


@pytest.fixture(params=["whole", "streamed"])
def chat(request, client):
    """Returns the thought, the text and the calls, and the last part."""

    def send(messages, **fields):
        streams = request.param == "streamed"
        reply = client.chat(NAME, messages, stream=streams, **fields)
        parts = list(reply) if streams else [reply]
        assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
        said = [part.message for part in parts]
        thought = "".join(each.thinking or "" for each in said)
        calls = [call.function.arguments for each in said for call in each.tool_calls or []]
        return (thought, "".join(each.content for each in said), calls), parts[-1]

    return send


def test_a_chat_has_a_thought_a_text_and_counts(chat):
    said, last = chat(ask())
    assert (said, last.done_reason, last.model) == ((THOUGHT, ANSWER, []), "stop", NAME)
    assert last.eval_count == len(pieces_of(forecaster.SCRIPTS["answer"])) + 1
    parts = (last.load_duration, last.prompt_eval_duration, last.eval_duration)
    assert min(parts) > 0 and abs(sum(parts) - last.total_duration) <= len(parts)
    assert chat(ask("blunt"), think=False)[0] == ("", ANSWER, [])


def test_a_stream_is_the_default_and_has_one_object_a_line(server):
    response = server.http.post("/api/generate", json={"model": f"{NAME}:latest", "prompt": "?"})
    assert response.headers["content-type"] == "application/x-ndjson"
    *lines, rest = response.content.split(b"\n")
    parts = [json.loads(line) for line in lines]
    assert rest == b"" and "".join(part["response"] for part in parts) == ANSWER
    assert "".join(part.get("thinking", "") for part in parts) == THOUGHT


def test_options_end_the_answer(chat):
    said, last = chat(ask(), options={"num_predict": 1, "num_gpu": 99, "typical_p": 0.7})
    assert (said, last.done_reason, last.eval_count) == ((THOUGHT[:5], "", []), "length", 1)
    said, last = chat(ask(), options={"stop": [", then"], "num_predict": -1})
    assert (said[1], last.done_reason) == ("🙂 Rain", "stop")


def test_options_reach_the_sampler(server, client):
    options = {"seed": 7, "temperature": 100, "top_k": 30, "top_p": 1, "min_p": 0}
    want = server.post("/completion", prompt="1", n_predict=8, n_probs=2, **options)
    got = client.generate(
        NAME, "1", raw=True, options=options | {"num_predict": 8}, logprobs=True, top_logprobs=2
    )
    assert got.response == want["content"]
    assert not got.response.startswith(THOUGHT)
    assert [(each.logprob, len(each.top_logprobs)) for each in got.logprobs] == [
        (each["logprob"], 2) for each in want["completion_probabilities"]
    ]


def test_arguments_are_objects(chat):
    assert chat(ask("calls"), tools=[WEATHER])[0] == (THOUGHT, "Wait.", ARGUMENTS)


def test_a_format_binds_what_follows_the_thought(chat, client):
    thought, answer, _ = chat(ask(), format=forecaster.VERDICT_SCHEMA)[0]
    assert (thought, json.loads(answer)) == (THOUGHT, forecaster.VERDICT)
    raw = client.generate(NAME, "1", raw=True, format=forecaster.VERDICT_SCHEMA)
    assert json.loads(raw.response) == forecaster.VERDICT
    begun = client.generate(NAME, "?", format="json", think=False, options={"num_predict": 30})
    assert begun.response.lstrip().startswith("{")


def test_an_agents_history_gives_the_prompt_of_the_same_chat(server, client):
    first = client.chat(NAME, ask("calls"), tools=[WEATHER]).message
    results = [{"role": "tool", "content": each} for each in ("Rain.", PADDING)]
    history = [*ask("calls"), first, *(each | {"tool_name": "weather"} for each in results)]
    tokens = client.chat(NAME, history, options={"num_predict": 1}).prompt_eval_count
    past = forecaster.past_calls(content="Wait.", reasoning_content=THOUGHT)
    forecaster.assert_last_prompt_was(server, tokens, [*ask("calls"), past, *results])


def test_generate_uses_the_template_unless_it_is_raw(server, client):
    tokens = client.generate(NAME, PADDING, system="Be brief.").prompt_eval_count
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": PADDING}]
    forecaster.assert_last_prompt_was(server, tokens, messages)
    for fields in ({"raw": True}, {"template": "{{ .Prompt }}"}):
        raw = client.generate(NAME, "<|im_start|>1" + cue("blunt"), **fields)
        assert (raw.response, raw.prompt_eval_count, raw.context) == (ANSWER, 3, None)


def test_a_context_carries_the_conversation_on(client):
    first = client.generate(NAME, cue("blunt"), think=False)
    assert len(first.context) == first.prompt_eval_count + first.eval_count
    alone = client.generate(NAME, "?", think=False)
    second = client.generate(NAME, "?", think=False, context=first.context)
    assert second.response == ANSWER != alone.response
    assert second.context[: len(first.context)] == first.context
    assert second.prompt_eval_count == len(first.context) + alone.prompt_eval_count


def test_an_empty_request_loads_or_unloads(client):
    for send in (client.generate, client.chat):
        reasons = [send(NAME, keep_alive=time).done_reason for time in (None, 0, "0s", "5m")]
        assert reasons == ["load", "unload", "unload", "load"]


def test_embeddings_are_those_of_the_other_routes(server, client):
    texts = ["12", cue("calls")]
    want = [each["embedding"] for each in server.post("/v1/embeddings", input=texts)["data"]]
    reply = client.embed(NAME, texts)
    assert (reply.embeddings, reply.prompt_eval_count) == (want, 3)
    assert client.embed(NAME, texts[1]).embeddings == want[1:]
    assert len(client.embed(NAME, texts[0], dimensions=4).embeddings[0]) == 4
    old = np.array(client.embeddings(NAME, texts[1]).embedding)
    np.testing.assert_allclose(old / np.linalg.norm(old), want[1], atol=1e-6)
    assert client.embed(NAME, []).embeddings == client.embeddings(NAME, "").embedding == []


@pytest.mark.parametrize("length", [forecaster.CONTEXT + 1, 100 * forecaster.CONTEXT])
def test_an_input_is_cut_only_on_request(client, length):
    with pytest.raises(ollama.ResponseError, match=f"context of {forecaster.CONTEXT}"):
        client.embed(NAME, "1" * length)
    assert client.embed(NAME, "1" * length, truncate=True).prompt_eval_count == forecaster.CONTEXT


@pytest.mark.parametrize(
    ("route", "fields", "status", "words"),
    [
        ("chat", {"model": "other", "messages": ask()}, 404, "not found"),
        ("generate", {"model": "other", "keep_alive": 0}, 404, "not found"),
        ("embed", {"model": "other", "input": "1"}, 404, "not found"),
        ("chat", {"model": None, "messages": ask()}, 400, "`model`"),
        ("chat", {"prompt": "1"}, 400, "`messages` is missing"),
        ("chat", {"messages": [{"role": "user", "content": []}]}, 400, "`messages[0].content`"),
        ("chat", {"messages": ask(), "think": "yes"}, 400, "`think`"),
        ("chat", {"messages": ask(), "format": "xml"}, 400, "`format`"),
        ("chat", {"messages": ask(), "options": {"top_k": "1"}}, 400, "`options`: `top_k`"),
        ("generate", {"messages": ask()}, 400, "/api/chat"),
        ("generate", {"prompt": "1" * forecaster.CONTEXT}, 400, f"context of {forecaster.CONTEXT}"),
        ("generate", {"prompt": "1", "template": "{{ .System }}"}, 400, "`template`"),
        ("generate", {"prompt": "1", "raw": True, "system": "2"}, 400, "`raw`"),
        ("generate", {"prompt": "1", "context": [-1]}, 400, "`context[0]`"),
        ("generate", {"prompt": "1", "images": ["AAAA"]}, 400, "--mmproj"),
        ("embed", {"input": [1]}, 400, "`input[0]`"),
    ],
)
def test_a_wrong_request_is_refused_by_name_before_a_stream(server, route, fields, status, words):
    response = server.http.post(f"/api/{route}", json={"model": NAME} | fields)
    assert response.status_code == status and words in response.json()["error"]
