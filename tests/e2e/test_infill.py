"""Fill-in-the-middle, and OpenAI's route for plain completions."""

import openai
import pytest

from support import tiny_vocabulary
from support.grpc_client import connect

# OpenAI's client frowns on the route.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

PROJECT = "<|repo_name|>myproject\n"
HERE = "<|file_sep|>filename\n"
SHORT = {"max_tokens": 5, "temperature": 0}


@pytest.fixture(scope="module")
def server(module_motley, tiny_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("infill") / "coder.gguf"
    tiny_vocabulary.copy_with_markup(tiny_model("llama", layers=2).path, path)
    return module_motley.serve(path, "-c", 256, "-b", 64, "-t", 1)


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="-") as connected:
        yield connected


def gap(prefix, suffix):
    return f"<|fim_prefix|>{prefix}<|fim_suffix|>{suffix}<|fim_middle|>"


@pytest.mark.parametrize(
    ("body", "want"),
    [
        ({"input_prefix": "1\r\n", "input_suffix": "2"}, PROJECT + HERE + gap("1\r\n", "2")),
        ({"input_prefix": "1", "prompt": "3"}, PROJECT + HERE + gap("13", "")),
        (
            {"input_suffix": "", "input_extra": [{"filename": "f", "text": "1"}, {"text": "2"}]},
            f"{PROJECT}<|file_sep|>f\n1<|file_sep|>tmp\n2{HERE}{gap('', '')}",
        ),
        # Of -b, the prefix gets 48 tokens; the suffix gets 16, less the line and the markup.
        (
            {"input_prefix": "0" + "1" * 48, "prompt": "2", "input_suffix": "3" * 13 + "4"},
            PROJECT + HERE + gap("1" * 48 + "2", "3" * 13),
        ),
        ({"prompt": "2" * 20, "input_suffix": "3"}, PROJECT + HERE + gap("2" * 20, "")),
    ],
)
def test_infill_has_llama_servers_layout(server, body, want):
    got = server.post("/infill", **body, **SHORT)
    plain = server.post("/completion", prompt=want, **SHORT)
    for key in ("prompt", "tokens_evaluated", "content"):
        assert got[key] == plain[key]


def test_a_large_project_is_cut_to_the_context(server):
    got = server.post("/infill", input_prefix="2", input_extra=[{"text": "1" * 9999}], **SHORT)
    assert got["prompt"].endswith("111" + HERE + gap("2", ""))
    assert got["tokens_evaluated"] == 256 - 64 + 2 + 4
    full = {"input_prefix": "2" * 99, "input_suffix": "3" * 9, "input_extra": [{"text": "1" * 999}]}
    assert server.post("/infill", **full, **SHORT)["tokens_evaluated"] == 256 - 256 // 8


def test_a_suffix_fills_in_on_the_other_protocols(server, client):
    want = server.post("/completion", prompt=gap("1" * 90, "2"), **SHORT)
    got = client.completions.create(model="any", prompt="1" * 90, suffix="2", **SHORT)
    assert (got.choices[0].text, got.usage.prompt_tokens) == (want["content"], 94)
    options = {"num_predict": SHORT["max_tokens"], "temperature": 0}
    got = server.post(
        "/api/generate", model=got.model, prompt="1" * 90, suffix="2", options=options, stream=False
    )
    assert (got["response"], got["prompt_eval_count"]) == (want["content"], 94)

    extra = server.post("/infill", input_prefix="1", input_extra=[{"text": "3"}], **SHORT)
    options = {"max_tokens": 5, "sampling": {"temperature": 0}}
    with connect(server) as grpc:
        for infill, same in (
            ({"prefix": "1" * 90, "suffix": "2"}, want),
            ({"prefix": "1", "files": [{"text": "3"}]}, extra),
        ):
            text, _, finish = grpc.answer("Generate", infill=infill, options=options)
            assert (text, finish.usage.prompt_tokens) == (same["content"], same["tokens_evaluated"])


def test_code_that_spells_the_markup_stays_text(client):
    got = client.completions.create(model="any", prompt="<|file_sep|>", suffix="1", **SHORT)
    assert got.usage.prompt_tokens == len("<|file_sep|>") + 1 + 3


def test_plain_completions_whole_and_streamed(server, client):
    want = server.post("/completion", prompt="the", n_probs=2, **SHORT)
    got = client.completions.create(model="any", prompt="the", suffix="", logprobs=2, **SHORT)
    assert (got.object, got.choices[0].finish_reason) == ("text_completion", "length")
    assert got.choices[0].text == want["content"]
    assert got.choices[0].logprobs.content == want["completion_probabilities"]
    chunks = list(client.completions.create(model="any", prompt="the", stream=True, **SHORT))
    assert "".join(chunk.choices[0].text for chunk in chunks) == want["content"]
    assert chunks[-1].choices[0].finish_reason == "length"


@pytest.mark.parametrize(
    ("route", "body", "words"),
    [
        ("/infill", {"prompt": "a"}, "`input_prefix`"),
        ("/infill", {"input_prefix": 1}, "must be a string"),
        ("/infill", {"input_prefix": "", "input_extra": "a"}, "must be a list"),
        ("/infill", {"input_prefix": "", "input_extra": ["a"]}, "`input_extra[]`"),
        ("/v1/completions", {"prompt": [1], "suffix": "a"}, "must be a string"),
        ("/v1/completions", {"prompt": "1" * 300, "suffix": "a"}, "context of 256"),
        ("/v1/completions", {"prompt": "a", "echo": True}, "`echo`"),
    ],
)
def test_a_wrong_request_is_refused_by_name(server, route, body, words):
    response = server.http.post(route, json=body | {"stream": True})
    assert response.status_code == 400
    assert words in response.json()["error"]["message"]


def test_a_context_below_the_batch_leaves_room_for_the_answer(motley, tiny_model, tmp_path):
    path = tiny_vocabulary.copy_with_markup(tiny_model("llama", layers=2).path, tmp_path / "c.gguf")
    server = motley.serve(path, "-c", 256, "-b", 2048, "-t", 1)
    for line in ("", "2" * 40, "2" * 999):
        body = {"input_prefix": "1" * 999, "prompt": line + "4", "input_suffix": "3" * 999}
        got = server.post("/infill", **body, **SHORT)
        assert 200 < got["tokens_evaluated"] <= 256 - 256 // 8
        assert "4<|fim_suffix|>" in got["prompt"]
