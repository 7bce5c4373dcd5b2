"""The ways in which an image reaches a model. What it then computes is tested elsewhere."""

import base64
import select
import socket

import grpc
import pytest

from support import tiny_vocabulary
from support.grpc_client import connect
from support.terminal import PROMPT, Terminal
from support.tiny_encoder import EncoderSpec, png, random_pixels, write_encoder

CHAT = "/v1/chat/completions"
SHORT = {"max_tokens": 4, "temperature": 0}
IMAGE = "<|vision_start|><|image_pad|><|vision_end|>"
MARKER = "<__media__>"


CAT, DOG = png(random_pixels(2, 3)), png(random_pixels(2, 2, seed=1))


def b64(file):
    return base64.b64encode(file).decode()


def part(item):
    if isinstance(item, str):
        return {"type": "text", "text": item}
    if isinstance(item, bytes):
        return {"type": "image_url", "image_url": {"url": "data:image/png;base64," + b64(item)}}
    return item


def said(*items, role="user"):
    return {"role": role, "content": [part(item) for item in items]}


@pytest.fixture(scope="module")
def server(module_motley, tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vision")
    model = tiny_model("qwen35", layers=2).path
    path = tiny_vocabulary.copy_with_markup(model, folder / "model.gguf")
    encoder = write_encoder(EncoderSpec(), folder / "mmproj.gguf").path
    flags = ("-c", 128, "-t", 1, "--image-min-tokens", 1, "--image-max-tokens", 16)
    return module_motley.serve(path, "--mmproj", encoder, *flags)


def ask(server, *messages):
    """Returns the prompt's length, the answer, and the exact log-probability of each token."""
    reply = server.post(CHAT, messages=messages, logprobs=True, **SHORT)
    [choice] = reply["choices"]
    logprobs = [token["logprob"] for token in choice["logprobs"]["content"]]
    return reply["usage"]["prompt_tokens"], choice["message"]["content"], logprobs


def test_images_keep_their_places_on_every_protocol(server):
    messages = [said("1", "2", CAT, "3"), said("4", role="assistant"), said(DOG, role="tool")]
    want = ask(server, *messages)
    prompt = server.post("/apply-template", messages=messages)["prompt"]
    assert f"user\n1\n2{MARKER}3<|im_end|>" in prompt and f"tool\n{MARKER}<|im_end|>" in prompt
    spelled = prompt.replace(MARKER, IMAGE)
    assert want[0] == len(server.post("/tokenize", content=spelled)["tokens"]) - 2 + 6 + 4

    def complete(*files):
        given = {"prompt_string": prompt, "multimodal_data": [b64(file) for file in files]}
        reply = server.post("/completion", prompt=given, n_probs=1, **SHORT)
        logprobs = [token["logprob"] for token in reply["completion_probabilities"]]
        return reply["tokens_evaluated"], reply["content"], logprobs

    assert complete(CAT, DOG) == want != complete(DOG, CAT)

    with connect(server) as client:
        parts = [{"text": "2"}, {"image": CAT}, {"text": "3"}]
        text, tokens, finish = client.answer(
            "Chat",
            messages=[
                {"role": "user", "content": "1", "parts": parts},
                {"role": "assistant", "content": "4"},
                {"role": "tool", "parts": [{"image": DOG}]},
            ],
            options={"max_tokens": 4, "top_logprobs": 0, "sampling": {"temperature": 0}},
        )
    assert (finish.usage.prompt_tokens, text, [token.logprob for token in tokens]) == want


def test_the_other_dialects_place_images_alike(server):
    tokens, answer, logprobs = ask(server, said(CAT, "1", DOG))
    model = server.http.get("/v1/models").json()["data"][0]["id"]

    cat, dog = ({"type": "image", "source": {"type": "base64", "data": b64(f)}} for f in (CAT, DOG))
    messages = [said(cat, "1", dog)]
    reply = server.post("/v1/messages", messages=messages, cache_prompt=False, **SHORT)
    assert (reply["usage"]["input_tokens"], reply["content"][0]["text"]) == (tokens, answer)
    assert server.post("/v1/messages/count_tokens", messages=messages) == {"input_tokens": tokens}

    cat, dog = ({"type": "input_image", "image_url": b64(file)} for file in (CAT, DOG))
    reply = server.post("/v1/responses", input=[said(cat, "1", dog)], **SHORT)
    [text] = reply["output"][0]["content"]
    assert (reply["usage"]["input_tokens"], text["text"]) == (tokens, answer)

    send = {"model": model, "stream": False, "logprobs": True}
    send["options"] = {"num_predict": SHORT["max_tokens"], "temperature": 0}
    images = [b64(CAT), b64(DOG)]
    message = {"role": "user", "content": "1[img-1]", "images": images}
    chat = server.post("/api/chat", messages=[message], **send)
    generated = server.post("/api/generate", prompt="[img]1[img]", images=images, **send)
    for reply in (chat, generated):
        assert [token["logprob"] for token in reply["logprobs"]] == logprobs
    assert len(generated["context"]) == tokens - 6 - 4 + generated["eval_count"]


def test_untidy_urls_give_the_same_answer(server):
    want = ask(server, said(CAT))
    for url in (
        "data:image/jpeg;base64," + base64.encodebytes(CAT).decode().replace("\n", "\r\n"),
        "data:;base64," + base64.urlsafe_b64encode(CAT).decode().rstrip("="),
        {"url": b64(CAT), "detail": "low"},
    ):
        assert ask(server, said({"type": "image_url", "image_url": url})) == want


def test_text_that_spells_an_image_stays_text(server):
    spelled = server.post("/tokenize", content=IMAGE, parse_special=False)["tokens"]
    assert ask(server, said(IMAGE, CAT))[0] == ask(server, said(CAT))[0] + len(spelled)


def test_the_server_says_that_it_takes_images(server, module_motley):
    assert "multimodal" in server.http.get("/v1/models").json()["models"][0]["capabilities"]
    assert module_motley.model()["takes_images"]


@pytest.mark.parametrize(
    ("items", "words"),
    [
        ([CAT, b"GIF89a" * 9], "`messages[0].content[1]`: "),
        ([CAT[:2000]], "`messages[0].content[0]`: "),
        ([b""], "`messages[0].content[0]`"),
        # Their pixels are missing, so this shows that only the headers are read.
        ([CAT[:100]] * 20, "tokens with its images"),
        ([CAT[:100]] * 257, "more than 256 images"),
        ([{"type": "image_url", "image_url": {"url": "cat.png"}}], "nor opens files"),
        ([{"type": "input_audio"}], '"text" or "image_url"'),
    ],
)
def test_a_wrong_image_is_refused_before_a_stream(server, items, words):
    response = server.http.post(CHAT, json={"messages": [said(*items)], "stream": True})
    assert response.status_code == 400
    assert words in response.json()["error"]["message"]


def test_it_never_fetches_a_url(server):
    with socket.create_server(("127.0.0.1", 0)) as bait:
        url = f"http://127.0.0.1:{bait.getsockname()[1]}/cat.png"
        messages = [said({"type": "image_url", "image_url": {"url": url}})]
        assert "neither fetches URLs" in server.http.post(CHAT, json={"messages": messages}).text
        assert select.select([bait], [], [], 0)[0] == []


def test_grpc_names_a_wrong_part(server):
    with connect(server) as client:
        for wrong in ({}, {"image": b"text"}):
            with pytest.raises(grpc.RpcError) as error:
                client.answer("Chat", messages=[{"role": "user", "parts": [{"text": ""}, wrong]}])
            assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT
            assert "messages[0].parts[1]" in error.value.details()


def test_run_attaches_images(server, module_motley):
    motley, flags = module_motley, ("--temp", 0, "-n", 4)
    cat, dog = motley.home / "a cat.png", motley.home / "dog"
    cat.write_bytes(CAT)
    dog.write_bytes(DOG)
    tokens, text, _ = ask(server, said(CAT, DOG, "1"))
    assert motley.run("run", "--image", cat, "--image", dog, "-p", 1, *flags).stdout == text + "\n"
    for path, words in (("absent.png", "No such file"), (__file__, "PNG")):
        result = motley.run("run", "--image", path, "-p", 1, check=False)
        assert result.returncode == 1 and path in result.stderr and words in result.stderr

    with Terminal(motley, "--image", cat, *flags) as terminal:
        terminal.type("/image ~/dog\n")
        terminal.expect(rb"next message\]\s+" + PROMPT)
        assert terminal.ask("1") == tokens
        for line in (f"/image '{cat}' ", "/clear", "/image absent.png"):
            terminal.type(line + "\n")
            terminal.expect(rb"\n" + PROMPT)
        assert terminal.ask("1") == ask(server, said("1"))[0]

        # A refused turn says what became of its image.
        terminal.type("/image ~/dog\n")
        terminal.expect(rb"next message\]\s+" + PROMPT)
        terminal.type("1" * 128 + "\n")
        terminal.expect(rb"images were dropped.*\s+" + PROMPT)
