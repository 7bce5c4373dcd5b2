"""The HTTP API over real sockets. tests/api covers its fields with a scripted engine."""

import contextlib
import json
import math
import resource
import socket

import httpx
import openai
import pytest

from support import tiny_vocabulary
from support.gguf_files import copy_with
from support.programs import wait_until
from support.raw_http import connect, post, reply_on

CHAT = "/v1/chat/completions"
ASK = [{"role": "user", "content": "café 北京"}]
GREEDY = {"prompt": "café 北京", "n_predict": 6, "temperature": 0}
BODY = json.dumps(GREEDY, ensure_ascii=False).encode()
# An answer that fills this takes far longer than any test.
CONTEXT = 1 << 17


@pytest.fixture(scope="module")
def server(module_motley, tiny_model):
    model = tiny_model("llama", layers=2, context=CONTEXT)
    return module_motley.serve(model.path, "-c", CONTEXT, "-np", 1, "-t", 1, "-a", "tiny")


@pytest.fixture
def load(module_motley, server):
    """Returns the numbers of running and of waiting requests."""

    def get():
        counts = module_motley.model()["load"]
        return counts["running_requests"], counts["waiting_requests"]

    return get


def test_the_openai_client_gets_one_answer_whole_and_streamed(server):
    client = openai.OpenAI(
        base_url=f"{server.url}/v1", api_key="none", http_client=httpx.Client(trust_env=False)
    )
    assert [model.id for model in client.models.list()] == ["tiny"]
    options = {"model": "any", "messages": ASK, "max_tokens": 9, "seed": 5}
    whole = client.chat.completions.create(**options)
    first, *middle, last = client.chat.completions.create(
        **options, stream=True, stream_options={"include_usage": True}
    )

    assert first.choices[0].delta.role == "assistant"
    text = "".join(chunk.choices[0].delta.content or "" for chunk in middle)
    assert text and text == whole.choices[0].message.content
    assert middle[-1].choices[0].finish_reason == whole.choices[0].finish_reason == "length"
    assert last.choices == []
    assert last.usage.total_tokens == whole.usage.total_tokens == whole.usage.prompt_tokens + 9


def test_a_reported_seed_repeats_the_answer(server):
    options = {"prompt": "a", "n_predict": 24, "temperature": 5, "top_k": 0, "min_p": 0}
    first, other = (server.post("/completion", **options) for _ in range(2))
    again = server.post("/completion", **options, seed=first["generation_settings"]["seed"])
    assert again["content"] == first["content"] != other["content"]


def test_logprobs_are_a_distribution(server):
    reply = server.post("/completion", **GREEDY, n_probs=tiny_vocabulary.SIZE, return_tokens=True)
    steps = reply["completion_probabilities"]
    assert [step["id"] for step in steps] == reply["tokens"]
    for step in steps:
        top = step["top_logprobs"]
        assert (top[0]["id"], top[0]["logprob"]) == (step["id"], step["logprob"])
        assert sum(math.exp(each["logprob"]) for each in top) == pytest.approx(1, abs=1e-4)


def test_an_end_token_ends_the_answer_unless_ignored(server):
    options = GREEDY | {"logit_bias": [[tiny_vocabulary.IM_END, 1000]]}
    ended = server.post("/completion", **options)
    assert (ended["content"], ended["stop_type"], ended["tokens_predicted"]) == ("", "eos", 1)
    assert server.post("/completion", **options, ignore_eos=True)["tokens_predicted"] == 6


def test_a_control_token_is_markup_in_a_prompt_and_text_in_a_message(server):
    def count(text, **options):
        return len(server.post("/tokenize", content=text, **options)["tokens"])

    def prompt_tokens(text):
        reply = server.post(CHAT, messages=[{"role": "user", "content": text}], max_tokens=1)
        return reply["usage"]["prompt_tokens"]

    marker = "<|im_end|>"
    assert count(marker) == 1
    assert prompt_tokens(marker) - prompt_tokens("") == count(marker, parse_special=False) > 1


def test_tokens_turn_back_into_the_templated_text(server):
    prompt = server.post("/apply-template", messages=ASK)["prompt"]
    assert prompt == "<|im_start|>user\ncafé 北京<|im_end|>\n<|im_start|>assistant\n"
    tokens = server.post("/tokenize", content=prompt)["tokens"]
    assert server.post("/detokenize", tokens=tokens)["content"] == prompt


TURNS = "{% for m in messages %}BODY{% endfor %}{% if add_generation_prompt %}[go]{% endif %}"


@pytest.mark.parametrize(
    ("body", "before"),
    [
        ("{{ m.role }}:{{ m.content | trim | upper }};", "user:Q;assistant:"),
        ("{{ '<think></think>' if loop.last }}{{ m.content }};", "q;<think></think>"),
        ("{{ m.content if m.role == 'user' }}", "q[go]"),
        ("{{ m.content if m.role == 'user' else raise_exception('no') }}", "q[go]"),
    ],
)
def test_a_final_assistant_message_is_continued(motley, tiny_model, body, before):
    server = motley.serve(tiny_model("llama", template=TURNS.replace("BODY", body)).path, "-t", 1)

    def chat(text):
        return [{"role": "user", "content": "q"}, {"role": "assistant", "content": text}]

    def prompt_tokens(text):
        return server.post(CHAT, messages=chat(text), max_tokens=1)["usage"]["prompt_tokens"]

    for text in ("", " so:\n"):
        assert server.post("/apply-template", messages=chat(text))["prompt"] == before + text
    assert prompt_tokens("<|im_end|>") > prompt_tokens("") + 1


def test_models_are_also_listed_for_ollama_clients(server):
    [model] = server.http.get("/v1/models").json()["models"]
    assert (model["name"], model["model"], model["details"]["format"]) == ("tiny", "tiny", "gguf")


def test_a_huge_message_is_refused_untokenized(server):
    messages = [{"role": "user", "content": "a" * (32 * CONTEXT)}]
    error = server.http.post(CHAT, json={"messages": messages}).json()["error"]
    assert error["type"] == "exceed_context_size_error" and "has at least" in error["message"]
    assert error["n_prompt_tokens"] > error["n_ctx"] == CONTEXT


def test_defaults_come_from_flags_then_the_file(motley, tiny_model):
    recommended = {"temp": 0.25, "top_k": 20.0, "top_p": 0.5, "min_p": math.nan}
    floats = {f"general.sampling.{name}": value for name, value in recommended.items()}
    path = copy_with(tiny_model("llama").path, motley.home / "m.gguf", floats)
    penalties = "--repeat_penalty 2 --repeat-last-n 9 --presence-penalty 3 --frequency-penalty -4"
    server = motley.serve(path, "--top-p", 0.75, "--n-predict", 2, "-s", 7, *penalties.split())
    assert server.post("/completion", prompt="a")["generation_settings"] == {
        **{"temperature": 0.25, "top_k": 20, "top_p": 0.75, "min_p": pytest.approx(0.05)},
        **{"repeat_penalty": 2, "repeat_last_n": 9, "presence_penalty": 3, "frequency_penalty": -4},
        **{"n_predict": 2, "seed": 7, "stop": [], "ignore_eos": False, "n_probs": 0},
        **{"max_tokens": 2, "grammar": ""},
    }
    assert "general.sampling.min_p" in server.log()


def in_chunks(body):
    parts = [body[i : i + 2] for i in range(0, len(body), 2)] + [b""]
    return b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in parts)


UNTIDY = {
    "byte order mark": post(b"\xef\xbb\xbf" + BODY),
    "form": post(BODY + b" " * 50_000, "Content-Type: application/x-www-form-urlencoded"),
    "chunks": post(in_chunks(BODY), "Transfer-Encoding: chunked"),
    "HTTP/1.0": post(BODY, version="1.0"),
    "query": post(BODY).replace(b"/completion", b"/completion?x=1"),
    "stray line break": b"\r\n" + post(BODY),
}


@pytest.mark.parametrize("name", UNTIDY)
def test_an_untidy_request_gets_the_clean_answer(server, name):
    with connect(server) as connection:
        connection.sendall(UNTIDY[name])
        _, body = reply_on(connection)
    assert json.loads(body)["content"] == server.post("/completion", **GREEDY)["content"]


def test_a_client_that_waits_is_told_to_continue(server):
    with connect(server) as connection:
        connection.sendall(post(b"", "Expect: 100-continue", length=len(BODY)))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(BODY)
        assert reply_on(connection)[0] == 200


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_a_stream_is_framed_for_the_version(server, version):
    with connect(server) as connection:
        connection.sendall(post(json.dumps(GREEDY | {"stream": True}).encode(), version=version))
        *events, rest = reply_on(connection)[1].split(b"\n\n")
        stops = [json.loads(event.removeprefix(b"data: "))["stop"] for event in events]
        assert (stops, rest) == ([False] * 6 + [True], b"")
        if version == "1.1":
            connection.sendall(post(BODY))
            assert reply_on(connection)[0] == 200


WRONG = {
    "not HTTP": (lambda: b"\x16\x03\x01\x02\x00\r\n\r\n", 400, "HTTP"),
    "route": (lambda: b"GET /\xff HTTP/1.1\r\n\r\n", 404, "no route"),
    "method": (lambda: b"GET /completion HTTP/1.1\r\n\r\n", 405, "POST"),
    "header": (lambda: post(BODY, "X: " + "x" * 70_000), 431, "64.0 KiB"),
    "body, sent whole": (lambda: post(b" " * (65 << 20)), 413, "64.0 MiB"),
    "chunk": (lambda: post(b"fffffff\r\n", "Transfer-Encoding: chunked"), 413, "64.0 MiB"),
    "context": (
        lambda: post(json.dumps({"prompt": [1] * (CONTEXT + 1), "stream": True}).encode()),
        400,
        str(CONTEXT),
    ),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_request_gets_a_json_error(server, name):
    request, want_status, want_words = WRONG[name]
    with connect(server) as connection:
        connection.sendall(request())
        status, body = reply_on(connection)
    assert status == want_status
    assert want_words in json.loads(body)["error"]["message"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("prompt_tokens", [1, CONTEXT - 1])
def test_hanging_up_cancels_running_and_queued_requests(server, load, stream, prompt_tokens):
    body = {"prompt": [1] * prompt_tokens, "ignore_eos": True, "stream": stream}
    endless = post(json.dumps(body).encode())
    with connect(server) as running:
        running.sendall(endless)
        wait_until(lambda: load() == (1, 0), "a running request")
        with connect(server) as queued:
            queued.sendall(endless)
            wait_until(lambda: load() == (1, 1), "a queued request")
        wait_until(lambda: load() == (1, 0), "the queued request to go")
    wait_until(lambda: load() == (0, 0), "the running request to go")


def test_a_client_that_does_not_read_blocks_nobody(server):
    # Over 20 MB, which is more than the sockets hold.
    flood = {"prompt": "a", "n_predict": 1200, "n_probs": 281, "stream": True, "ignore_eos": True}
    with connect(server) as stalled:
        stalled.sendall(post(json.dumps(flood).encode()))
        stalled.recv(1, socket.MSG_PEEK)
        assert server.post("/completion", **GREEDY)["tokens_predicted"] == 6
        assert reply_on(stalled)[1].count(b"data: ") == 1201


def test_stopping_fails_waiting_requests_and_waits_for_no_reader(motley, tiny_model):
    model = tiny_model("llama", layers=2, context=CONTEXT)
    server = motley.serve(model.path, "-c", CONTEXT, "-np", 1, "-t", 1)
    flood = {"prompt": "a", "n_probs": 281, "stream": True, "ignore_eos": True}

    def load():
        return motley.model()["load"]

    with connect(server) as stalled, connect(server) as queued:
        stalled.sendall(post(json.dumps(flood).encode()))
        wait_until(lambda: load()["generated_tokens"] > 1200, "the sockets to fill")
        queued.sendall(post(BODY))
        wait_until(lambda: load()["waiting_requests"] == 1, "a queued request")
        server.process.terminate()
        assert server.process.wait(30) == 0
        status, body = reply_on(queued)
        assert status == 503 and b"is stopping" in body


def test_connections_beyond_the_limit_are_turned_away(motley, tiny_model):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4096), hard))
    server = motley.serve(tiny_model("llama").path, "-t", 1)
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(connect(server)) for _ in range(1025)]
        status, body = reply_on(idle[-1])
        assert status == 503 and b"1024 connections" in body
        idle[0].sendall(post(BODY))
        assert reply_on(idle[0])[0] == 200


def test_a_broken_template_stops_only_chat(motley, tiny_model):
    server = motley.serve(tiny_model("llama", template="{% nonsense %}").path, "-t", 1)
    assert "Chat requests will fail" in server.log()
    assert server.post("/completion", **GREEDY)["tokens_predicted"] == 6
    response = server.http.post(CHAT, json={"messages": ASK})
    assert response.status_code == 400 and "nonsense" in response.text
