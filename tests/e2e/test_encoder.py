"""The image encoder: its files, its numbers, its place among the workers, and their death."""

import base64
import contextlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import reference
from support.completions import FLOAT_LIMIT, SAMPLED, assert_identical, complete, distances
from support.hosts import Cluster
from support.programs import wait_until
from support.terminal import PROMPT, Terminal
from support.tiny_encoder import (
    EncoderSpec,
    encode,
    png,
    random_pixels,
    write_encoder,
    write_into_model,
)

# The first is stretched from the table of positions one way and shrunk the other. The second is
# more than one chunk of patches, and the third is the table's own size.
SMALL, LARGE, SQUARE = random_pixels(2, 5), random_pixels(13, 11, 1), random_pixels(3, 3, 2)
CHAT = ["Look: ", SMALL, " and then", LARGE, "What are these?"]
SHORT = ["Look: ", SMALL, "What is it?"]


def prompt_of(parts):
    """`parts` are texts and pixels."""
    images = [part for part in parts if not isinstance(part, str)]
    return {
        "prompt_string": "".join(p if isinstance(p, str) else "<__media__>" for p in parts),
        "multimodal_data": [base64.b64encode(png(image)).decode() for image in images],
    }


def ask(server, parts, count=4, **settings):
    return complete(server, prompt_of(parts), count, **SAMPLED, **settings)


def refusal(server, parts=SHORT, status=400):
    response = server.http.post("/completion", json={"prompt": prompt_of(parts), "n_predict": 1})
    assert response.status_code == status, response.text
    return response.json()["error"]["message"]


def expected(server, model, encoder, parts, generated):
    """The NumPy log-probabilities from which `generated` were drawn."""
    vectors, positions = [], []

    def time():
        return np.max(positions) + 1 if positions else 0

    def add_tokens(tokens):
        vectors.extend(model.weights["token_embd.weight"][tokens])
        positions.extend([[time() + i] * 3 for i in range(len(tokens))])

    def add_text(text):
        add_tokens(server.post("/tokenize", content=text)["tokens"])

    for part in parts:
        if isinstance(part, str):
            add_text(part)
            continue
        add_text("<|vision_start|>")
        cells = encode(encoder, part)
        vectors.extend(cells.reshape(-1, model.spec.width))
        positions.extend(time() + np.array([[0, *cell] for cell in np.ndindex(cells.shape[:2])]))
        add_text("<|vision_end|>")
    add_tokens(generated[:-1])
    return reference.logprobs_of_vectors(model, np.array(vectors), np.array(positions))[
        -len(generated) :
    ]


def assert_sees(server, model, encoder, parts=CHAT, limit=FLOAT_LIMIT):
    got = ask(server, parts)
    want = expected(server, model, encoder, parts, got.tokens)
    errors = distances(got.logprobs, want)
    # Rounding may tip a router's near tie.
    assert sum(errors > limit) <= (1 if model.spec.moe else 0), errors
    return got


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return write_encoder(EncoderSpec(), tmp_path_factory.mktemp("encoder") / "mmproj.gguf")


@pytest.fixture(scope="module")
def model(tiny_model):
    return tiny_model("qwen35")


@pytest.fixture(scope="module")
def server(module_motley, model, encoder):
    return module_motley.serve(model.path, "--mmproj", encoder.path)


@pytest.fixture
def model_here(model, tmp_path):
    """A name for the model in a folder that the test may fill."""
    path = tmp_path / "Tiny3.5-1B-F16.gguf"
    path.symlink_to(model.path)
    return path


@pytest.mark.parametrize(
    "parts", [CHAT, [SQUARE, "?"], [random_pixels(1, 9), random_pixels(9, 1), "Two in a row"]]
)
def test_agrees_with_numpy(server, model, encoder, parts):
    assert_sees(server, model, encoder, parts)


def test_the_prompt_cache_tells_images_apart(server):
    one_bit_off = LARGE.copy()
    one_bit_off[-1, -1, -1] ^= 1
    same_bytes = LARGE.reshape(LARGE.shape[1], LARGE.shape[0], 3)
    first, again, *others = (
        ask(server, ["Cached: ", image, "What is it?"], cache_prompt=True)
        for image in (LARGE, LARGE, one_bit_off, same_bytes)
    )
    assert_identical(again, first)
    assert again.cached > 13 * 11
    for other in others:
        assert other.cached == 0
        assert not np.array_equal(other.logprobs[0], first.logprobs[0])


def test_layers_and_threads_change_no_bit(motley, server, model, encoder):
    flags = ("--devices", "cpu,cpu,cpu", "-t", 1, "-ub", 20, "--image-max-tokens", 143)
    split = motley.serve(model.path, "--mmproj", encoder.path, *flags)
    assert_identical(ask(split, CHAT), ask(server, CHAT))


def test_a_tensor_split(motley, model, encoder):
    flags = ("--devices", "cpu,cpu", "-sm", "tensor")
    assert_sees(motley.serve(model.path, "--mmproj", encoder.path, *flags), model, encoder)


def test_with_drafts_three_stages_and_an_expert_host(motley, tiny_model, encoder):
    model = tiny_model("qwen35moe", mtp=True)
    flags = ("--mmproj", encoder.path, "--devices", "cpu,cpu,cpu", "--experts-on", "cpu")
    plain = motley.serve(model.path, *flags, "--spec-type", "none")
    drafting = motley.serve(model.path, *flags, "--spec-draft-n-min", 3)
    assert_sees(drafting, model, encoder)
    few = [[70, 100], [71, 100]]  # So that drafts are often right.
    got, want = (ask(each, CHAT, 30, logit_bias=few) for each in (drafting, plain))
    assert_identical(got, want)
    assert got.accepted_drafts > 0


@pytest.mark.parametrize(
    ("cards", "flags", "parts"),
    [
        ("p104", "", ["layers"]),
        ("p104", "--devices cpu --mmproj-on cuda:0", ["layers", "images"]),
        ("gtx960", "--mmproj-on cpu", ["layers", "images"]),
    ],
)
def test_on_cards(rig, model, encoder, cards, flags, parts):
    motley = rig(cards)
    server = motley.serve(model.path, "--mmproj", encoder.path, "-c", 256, *flags.split())
    assert [worker["part"] for worker in motley.workers()] == parts
    assert (" images " in motley.run("status").stdout) == ("images" in parts)
    assert_sees(server, model, encoder, SHORT, limit=0.05)


def test_with_layers_on_another_host(model, encoder):
    with contextlib.ExitStack() as stack:
        cluster = Cluster(stack)
        server = cluster.serve(model.path, "--mmproj", encoder.path, expect=1, wait=False)
        cluster.join("a")
        server.wait_until_ready()
        assert_sees(server, model, encoder, SHORT)


# Q8_0 products round their inputs, which the reference does not.
@pytest.mark.parametrize(
    ("tensor_type", "limit"), [("F16", FLOAT_LIMIT), ("BF16", FLOAT_LIMIT), ("Q8_0", 0.2)]
)
def test_types_of_weights(motley, model, tmp_path, tensor_type, limit):
    encoder = write_encoder(EncoderSpec(tensor_type=tensor_type), tmp_path / "eyes.gguf")
    assert_sees(motley.serve(model.path, "--mmproj", encoder.path), model, encoder, SHORT, limit)


def test_an_encoder_inside_ollamas_file(motley, server, tiny_model, tmp_path):
    text = tiny_model("qwen35", like_ollama=True)
    both = write_into_model(EncoderSpec(), text.path, tmp_path / "sha256-0123")
    assert_identical(ask(motley.serve(both.path), CHAT), ask(server, CHAT))


def test_the_likeliest_file_beside_the_model_is_taken(motley, model, model_here):
    def put(name, seed, **changes):
        return write_encoder(EncoderSpec(seed=seed, **changes), model_here.with_name(name))

    put("mmproj-Tiny3.5-1B-F16.gguf", 1, output_width=64, tensor_type="F16")
    model_here.with_name("mmproj-Tiny3.5-1B-cut.gguf").write_bytes(b"GGUF")
    put("mmproj-BF16.gguf", 2, tensor_type="BF16")
    nameless = put("mmproj-F16.gguf", 3, tensor_type="F16")
    put("mmproj-F32.gguf", 4)
    assert_sees(motley.serve(model_here), model, nameless, SHORT)

    put("mmproj-Tiny3.6-1B-F16.gguf", 5, tensor_type="F16")
    put("mmproj-Tiny3.5-1B-Coder-F16.gguf", 7, tensor_type="F16")
    namesake = put("tiny3.5-1b.MMPROJ-f32.gguf", 6)
    server = motley.serve(model_here)
    assert str(namesake.path) in server.log()
    assert_sees(server, model, namesake, SHORT)
    assert "without --no-mmproj" in refusal(motley.serve(model_here, "--no-mmproj"))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        (None, "No such file"),
        ({"projector": "gemma3"}, 'unsupported projector "gemma3"'),
        ({"deepstack": True}, "deepstack layers"),
        ({"output_width": 64}, "width 64, and this one's is 96"),
        ({"without": "v.blk.1.ln2.bias"}, "v.blk.1.ln2.bias is missing"),
    ],
)
def test_an_unusable_file_costs_only_the_images(motley, model, tmp_path, changes, reason):
    path = tmp_path / "eyes.gguf"
    if changes:
        write_encoder(EncoderSpec(**changes), path)
    server = motley.serve(model.path, "--mmproj", path)
    assert reason in server.log()
    assert reason in refusal(server)
    complete(server, [1, 2, 3], 1)


def test_models_without_an_encoder_say_so_only_when_asked(motley, model, tiny_model, encoder):
    server = motley.serve(model.path)
    assert "mmproj" not in server.log()
    assert "--mmproj FILE" in refusal(server)
    with Terminal(motley) as terminal:
        terminal.type("/image cat.png\n")
        terminal.expect(rb"takes no images")
    blind = motley.serve(tiny_model("qwen3").path, "--mmproj", encoder.path)
    assert "a qwen3 model takes only text" in refusal(blind)


def test_nan_from_the_encoder_is_an_error(motley, model, tmp_path):
    broken = write_encoder(EncoderSpec(nan_in="v.blk.0.ln1.bias"), tmp_path / "eyes.gguf")
    server = motley.serve(model.path, "--mmproj", broken.path)
    assert "NaN" in refusal(server, status=500)
    complete(server, [1, 2, 3], 1)


@pytest.mark.parametrize(
    ("flags", "tokens"),
    [
        ("--image-min-tokens -1 --image-max-tokens -1", 9),
        ("--image-min-tokens 25", 25),
        ("--image-min-tokens 25 --image-max-tokens 4", 4),
    ],
)
def test_limits_on_an_images_tokens(motley, model, encoder, flags, tokens):
    server = motley.serve(model.path, "--mmproj", encoder.path, *flags.split())
    text = server.post("/tokenize", content="<|vision_start|><|vision_end|>?")["tokens"]
    reply = server.post("/completion", prompt=prompt_of([random_pixels(1, 1), "?"]), n_predict=1)
    assert reply["tokens_evaluated"] == len(text) + tokens


def test_an_image_beyond_grpcs_usual_limit(motley, model, tmp_path):
    light = write_encoder(EncoderSpec(layers=1, width=16, heads=1), tmp_path / "eyes.gguf")
    server = motley.serve(model.path, "--mmproj", light.path)
    pixels = np.zeros((40 * 32, 40 * 32, 3), np.uint8)
    reply = server.post("/completion", prompt=prompt_of([pixels, "?"]), n_predict=1)
    assert 1600 < reply["tokens_evaluated"] < 1640


def test_text_goes_on_beside_an_image_that_keeps_killing_its_worker(motley, tiny_model, encoder):
    model = tiny_model("qwen35", context=20000)
    flags = ("--devices", "cpu,cpu", "--image-max-tokens", 16384, "-c", 20000, "-np", 1)
    server = motley.serve(model.path, "--mmproj", encoder.path, *flags)
    want = ask(server, ["Before: ", SQUARE, "?"])
    # It would take minutes.
    endless = [np.zeros((128 * 32, 128 * 32, 3), np.uint8), "?"]
    with ThreadPoolExecutor(1) as pool:
        refused = pool.submit(refusal, server, endless, 500)
        for _ in range(3):
            wait_until(lambda: motley.workers()[0]["busy_fraction"] > 0.5, "the encoder to work")
            pid = motley.workers()[0]["pid"]
            assert not refused.done()
            os.kill(pid, signal.SIGKILL)
            complete(server, [1, 2, 3], 4)
        assert "given up" in refused.result() and f"process {pid}" in refused.result()
    assert_identical(ask(server, ["Before: ", SQUARE, "?"]), want)
    assert_sees(server, model, encoder, SHORT)


def test_a_stopped_turn_keeps_its_image(motley, tiny_model, encoder):
    model = tiny_model("qwen35", context=20000)
    flags = ("--image-min-tokens", 16000, "--image-max-tokens", 16384, "-c", 20000, "-np", 1)
    motley.serve(model.path, "--mmproj", encoder.path, *flags)
    (motley.home / "cat.png").write_bytes(png(SQUARE))
    with Terminal(motley, "--image", motley.home / "cat.png") as terminal:
        terminal.type("What is it?\n")
        wait_until(lambda: motley.workers()[0]["busy_fraction"] > 0, "the encoder to work")
        os.write(terminal.fd, b"\x03")
        terminal.expect(rb"images go with your next message\]\s+" + PROMPT)
