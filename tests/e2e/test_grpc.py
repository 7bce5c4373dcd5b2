"""The gRPC API."""

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from support import tiny_vocabulary
from support.grpc_client import INFERENCE, connect
from support.programs import wait_until

# An answer that fills this takes far longer than any test.
CONTEXT = 1 << 17
ENDLESS = {"text": "a", "options": {"ignore_eos": True}}


def reason(finish):
    return finish.Reason.Name(finish.reason)


@pytest.fixture(scope="module")
def server(module_motley, tiny_model):
    model = tiny_model("llama", layers=2, context=CONTEXT)
    return module_motley.serve(model.path, "-c", CONTEXT, "-np", 1, "-t", 1, "--top-k", 1)


@pytest.fixture(scope="module")
def client(server):
    with connect(server) as connected:
        yield connected


def test_the_trained_model_answers_a_factual_question(motley, trained_model):
    with connect(motley.serve(trained_model, "-c", 512)) as client:
        text, _, finish = client.answer(
            "Chat",
            messages=[{"role": "user", "content": "What is the capital of France?"}],
            options={"max_tokens": 200, "sampling": {"temperature": 0}},
        )
    assert "Paris" in text
    assert reason(finish) == "REASON_END_TOKEN"


def test_reflection_describes_every_service(client):
    names = list(client.database.get_services())
    assert {INFERENCE, "grpc.health.v1.Health"} <= set(names)
    assert all(client.pool.FindServiceByName(name).methods for name in names)


def test_the_standard_health_client_works(client):
    health = health_pb2_grpc.HealthStub(client.channel)
    serving = health_pb2.HealthCheckResponse.SERVING
    for name in ("", INFERENCE):
        assert health.Check(health_pb2.HealthCheckRequest(service=name)).status == serving
    assert next(health.Watch(health_pb2.HealthCheckRequest())).status == serving
    with pytest.raises(grpc.RpcError) as error:
        health.Check(health_pb2.HealthCheckRequest(service="other"))
    assert error.value.code() == grpc.StatusCode.NOT_FOUND


def test_generate_agrees_with_http_to_the_bit(server, client):
    want = server.post("/completion", prompt="the user", n_predict=7, n_probs=3)
    ids = client.call("Tokenize", text="the user").ids
    for prompt in ({"text": "the user"}, {"tokens": {"ids": ids}}):
        text, tokens, finish = client.answer(
            "Generate", **prompt, options={"max_tokens": 7, "top_logprobs": 3}
        )
        assert text == want["content"]
        assert [[(top.id, top.logprob) for top in token.top] for token in tokens] == [
            [(top["id"], top["logprob"]) for top in step["top_logprobs"]]
            for step in want["completion_probabilities"]
        ]
        assert [token.piece for token in tokens] == [token.top[0].piece for token in tokens]
        assert reason(finish) == "REASON_MAX_TOKENS"
        assert (finish.usage.prompt_tokens, finish.usage.generated_tokens) == (len(ids), 7)


def test_an_unset_field_takes_the_default_and_zero_does_not(client):
    def text(**sampling):
        options = {"max_tokens": 24, "sampling": {"temperature": 5, "min_p": 0, **sampling}}
        return client.answer("Generate", text="a", options=options)[0]

    assert text() == text(temperature=0)  # The server was given --top-k 1.
    assert text(top_k=0, seed=0) == text(top_k=0, seed=0) != text()


def test_a_stop_string_ends_a_chat(client):
    text, tokens, finish = client.answer(
        "Chat",
        messages=[{"role": "user", "content": "a"}],
        options={"stop": ["xxx"], "sampling": {"logit_bias": {ord("x"): 1000}}},
    )
    assert (text, len(tokens)) == ("", 3)
    assert (reason(finish), finish.stop_string) == ("REASON_STOP_STRING", "xxx")


def test_a_final_assistant_message_is_continued(client):
    messages = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "Well"}]
    prompt = "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\nWell"
    options = {"max_tokens": 3, "top_logprobs": 1}
    _, want, _ = client.answer("Generate", text=prompt, options=options)
    assert client.answer("Chat", messages=messages, options=options)[1] == want


def test_tokenize_can_keep_a_control_token_as_text(client):
    assert client.call("Tokenize", text="<|im_end|>").ids == [tiny_vocabulary.IM_END]
    assert len(client.call("Tokenize", text="<|im_end|>", literal=True).ids) > 1


@pytest.mark.parametrize(
    ("method", "fields", "words"),
    [
        ("Generate", {}, "no prompt"),
        ("Generate", {"tokens": {"ids": [999]}}, "999"),
        ("Generate", {"tokens": {"ids": [1] * (CONTEXT + 1)}}, str(CONTEXT)),
        ("Generate", {"text": "a", "options": {"max_tokens": -5}}, "negative"),
        ("Generate", {"text": "a", "options": {"sampling": {"top_p": float("nan")}}}, "top"),
        ("Generate", {"text": "a" * (32 * CONTEXT)}, "has at least"),
        ("Chat", {"messages": [{"role": "user", "content": "a" * (32 * CONTEXT)}]}, "has at least"),
        ("Chat", {}, "messages"),
        ("Chat", {"messages": [{"content": "a"}]}, "role"),
        ("Chat", {"template_variables_json": "{"}, "template_variables_json"),
    ],
)
def test_a_wrong_request_fails_before_any_event(client, method, fields, words):
    with pytest.raises(grpc.RpcError) as error:
        next(client.call(method, **fields))
    assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert words in error.value.details()


def test_cancellation_and_a_deadline_free_their_places(client):
    running = client.call("Generate", **ENDLESS)
    next(running)
    with pytest.raises(grpc.RpcError) as error:
        next(client.call("Generate", **ENDLESS, timeout=0.5))
    assert error.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    wait_until(lambda: client.load() == (1, 0), "the queued request to go")
    running.cancel()
    wait_until(lambda: client.load() == (0, 0), "the running request to go")


def test_open_calls_do_not_keep_a_server_from_stopping(motley, tiny_model):
    model = tiny_model("llama", layers=2, context=CONTEXT)
    server = motley.serve(model.path, "-c", CONTEXT, "-t", 1)
    with connect(server) as client:
        stream = client.call("Generate", **ENDLESS)
        watch = health_pb2_grpc.HealthStub(client.channel).Watch(health_pb2.HealthCheckRequest())
        next(stream), next(watch)
        unread = client.call(
            "Generate", text="a", options={"ignore_eos": True, "top_logprobs": 281}
        )
        next(unread)
        server.process.terminate()
        for call in (stream, watch):
            with pytest.raises(grpc.RpcError) as error:
                list(call)
            assert error.value.code() == grpc.StatusCode.UNAVAILABLE
            assert "is stopping" in error.value.details()
        assert server.process.wait(30) == 0


def test_drafts_are_counted_alike_everywhere(motley, tiny_model):
    flags = ("-c", 256, "-t", 1, "--spec-type", "ngram", "--spec-draft-n-min", 2)
    server = motley.serve(tiny_model("llama", layers=2).path, *flags)
    assert "draft_n" not in server.post("/completion", prompt="1", n_predict=1)["timings"]
    assert "Drafts" not in motley.run("status").stdout
    prompt, bias = "12" * 16, {ord("1"): 100}
    timings = server.post("/completion", prompt=prompt, n_predict=20, logit_bias=bias)["timings"]
    with connect(server) as client:
        options = {"max_tokens": 20, "sampling": {"logit_bias": bias}}
        usage = client.answer("Generate", text=prompt, options=options)[2].usage
    assert 0 < timings["draft_n_accepted"] < timings["draft_n"]
    assert 0 < usage.accepted_drafts < usage.drafts
    drafts = timings["draft_n"] + usage.drafts
    accepted = timings["draft_n_accepted"] + usage.accepted_drafts
    load = motley.model()["load"]
    assert (load["drafts"], load["accepted_drafts"]) == (drafts, accepted)
    assert f"Drafts    {accepted} of {drafts} accepted" in motley.run("status").stdout
