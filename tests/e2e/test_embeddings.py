"""Embeddings over HTTP and gRPC, against the NumPy forward pass."""

import numpy as np
import openai
import pytest

from support import reference, tiny_vocabulary
from support.completions import random_prompt
from support.gguf_files import copy_with
from support.grpc_client import connect
from support.programs import wait_until

CONTEXT = 256
POOLINGS = {"last": lambda x: x[-1], "mean": lambda x: x.mean(0), "cls": lambda x: x[0]}


@pytest.fixture(scope="module")
def model(tiny_model):
    return tiny_model("qwen35", layers=2)


@pytest.fixture(scope="module")
def server(module_motley, model):
    return module_motley.serve(model.path, "-c", CONTEXT, "-ub", 32, "-t", 1, "--embeddings")


def expected(model, tokens, pooling="last", dimensions=None):
    vector = POOLINGS[pooling](reference.hidden(model, tokens))[:dimensions]
    return vector / np.linalg.norm(vector)


def embed(server, given, **fields):
    reply = server.post("/v1/embeddings", input=given, **fields)
    assert [each["index"] for each in reply["data"]] == list(range(len(reply["data"])))
    return [each["embedding"] for each in reply["data"]]


def assert_close(got, want):
    np.testing.assert_allclose(got, want, atol=1e-3)


@pytest.mark.parametrize("pooling", POOLINGS)
def test_each_pooling_agrees_with_the_reference_up_to_a_full_context(server, model, pooling):
    inputs = [random_prompt(length, seed=length) for length in (70, 1, CONTEXT, 33)]
    with connect(server) as client:
        reply = client.call(
            "Embed",
            inputs=[{"tokens": {"ids": ids}} for ids in inputs],
            pooling=f"POOLING_{pooling.upper()}",
        )
    for got, ids in zip(reply.embeddings, inputs, strict=True):
        assert got.tokens == len(ids)
        assert_close(list(got.values), expected(model, ids, pooling))


def test_every_form_gives_the_same_vector(server, model):
    text = "the user 北京"
    ids = server.post("/tokenize", content=text)["tokens"]
    [want] = embed(server, text)
    assert_close(want, expected(model, ids))
    assert embed(server, ids) == [want]
    assert embed(server, [ids, "other", text])[::2] == [want, want]
    for route in ("/embedding", "/embeddings"):
        assert server.post(route, content=text) == [{"index": 0, "embedding": [want]}]
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="-") as client:
        reply = client.embeddings.create(model="any", input=[text, text])  # It asks for base64.
    assert [each.embedding for each in reply.data] == [want, want]
    assert reply.usage.prompt_tokens == 2 * len(ids)
    with connect(server) as client:
        assert client.call("Embed", inputs=[{"text": text}]).embeddings[0].values == want


def test_dimensions_and_scaling(server, model):
    ids = random_prompt(9)
    assert_close(embed(server, ids, dimensions=7)[0], expected(model, ids, dimensions=7))
    raw = embed(server, ids, embd_normalize=-1)[0]
    np.testing.assert_allclose(raw, reference.hidden(model, ids)[-1], atol=1e-2)


@pytest.mark.parametrize(("flags", "pooling"), [((), "mean"), (("--pooling", "cls"), "cls")])
def test_the_file_chooses_pooling_and_eos(motley, model, tmp_path, flags, pooling):
    changes = {"qwen35.pooling_type": 1, "tokenizer.ggml.add_eos_token": True}
    path = copy_with(model.path, tmp_path / "embedder.gguf", changes)
    server = motley.serve(path, "-c", CONTEXT, "-t", 1, *flags)
    ended = [*b"123", tiny_vocabulary.IM_END]
    got = embed(server, ["123", "123<|im_end|>", list(b"123")])
    assert_close(got, [expected(model, ids, pooling) for ids in (ended, ended, b"123")])
    assert server.post("/completion", prompt="123", n_predict=1)["tokens_evaluated"] == 3


def test_a_reranker_gives_no_embeddings(motley, model, tmp_path):
    changes = {"qwen35.pooling_type": 4}
    path = copy_with(model.path, tmp_path / "reranker.gguf", changes)
    response = motley.serve(path, "-c", CONTEXT).http.post("/v1/embeddings", json={"input": "1"})
    assert response.status_code >= 400 and "is a reranker" in response.text


def test_a_large_batch_lets_others_in(server):
    inputs = [{"tokens": {"ids": [i % 256] * 200}} for i in range(2048)]
    with connect(server) as client:
        before = client.call("GetStatus").models[0].load.prompt_tokens
        batch = client.start("Embed", inputs=inputs)
        wait_until(lambda: client.load()[0] > 0, "the batch to start")
        assert sum(client.load()) <= 4
        assert server.post("/completion", prompt="a", n_predict=2)["tokens_predicted"] == 2
        assert batch.cancel()
        wait_until(lambda: client.load() == (0, 0), "the batch to be dropped")
        assert client.call("GetStatus").models[0].load.prompt_tokens - before < 2048 * 200


def test_more_inputs_than_the_queue_holds_come_back_in_order(server):
    got = embed(server, [[i % 7] for i in range(700)], dimensions=4)
    assert got == [embed(server, [i], dimensions=4)[0] for i in range(7)] * 100


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, "`input` is missing"),
        ({"input": []}, "0 inputs"),
        ({"input": ["a"] * 2049}, "2049 inputs"),
        ({"input": ["a", ""]}, "Input 1 is empty"),
        ({"input": ["a", [1] * (CONTEXT + 1)]}, "Input 1 has 257 tokens"),
        ({"input": "a" * 100_000}, "at least"),
        ({"input": ["a", None]}, "`input[1]`"),
        ({"input": {"a": "b"}}, "`input`"),
        ({"input": [[tiny_vocabulary.SIZE]]}, "token id"),
        ({"input": "a", "dimensions": 97}, "from 1 to 96"),
        ({"input": "a", "dimensions": 0}, "from 1 to 96"),
        ({"input": "a", "encoding_format": "hex"}, "`encoding_format`"),
        ({"input": "a", "embd_normalize": 1}, "`embd_normalize`"),
    ],
)
def test_a_wrong_request_is_refused_by_name(server, body, words):
    response = server.http.post("/v1/embeddings", json=body)
    assert response.status_code == 400
    assert words in response.json()["error"]["message"]
