"""Ollama's store as it is, and `motley pull` against a stand-in for its registry."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support.completions import assert_agrees
from support.ollama_files import Image, RegistryHandler, digest
from support.programs import wait_until
from support.stand_in_hub import stand_in_hub
from support.tiny_encoder import EncoderSpec, write_encoder

DATA = np.random.default_rng(0).bytes(400_000)
HALF = len(DATA) // 2
HELLO = [{"role": "user", "content": "Hi"}]


@pytest.fixture
def model(tiny_model):
    return tiny_model("qwen35moe", like_ollama=True, template=None)


@pytest.fixture
def theirs(motley):
    return Path(motley.env["OLLAMA_MODELS"])


@pytest.fixture
def registry(motley):
    with stand_in_hub(RegistryHandler) as server:
        Image(model=DATA, system=b"Be brief.").publish(server, "library/m", "7b-q4_K_M")
        motley.env["MOTLEY_OLLAMA_REGISTRY"] = server.url
        yield server


def image(model, **layers):
    as_bytes = {
        kind: (value if isinstance(value, str) else json.dumps(value)).encode()
        for kind, value in layers.items()
    }
    return Image(model=model.path.read_bytes(), **as_bytes)


def refusal(motley, *args, **options):
    result = motley.run(*args, check=False, **options)
    assert result.returncode == 1 and not result.stdout, result.stderr
    return result.stderr


def listed(motley):
    return [
        (each["name"], each["store"])
        for each in json.loads(motley.run("list", "--json").stdout)["models"]
    ]


def prompt_of(server, messages, **body):
    return server.post("/apply-template", messages=messages, **body)["prompt"]


def settings_of(server, **body):
    return server.post("/completion", prompt="a", **body)["generation_settings"]


def offsets(registry):
    return [offset for _, offset in registry.downloads()]


def test_serves_a_model_with_its_settings_and_leaves_the_store_alone(motley, model, theirs):
    params = {"temperature": 0.5, "top_k": 20, "presence_penalty": 1.5, "repeat_last_n": 9}
    params |= {"num_predict": 3, "seed": 7, "stop": ["END"], "num_ctx": 128}
    opening = [{"role": "user", "content": "1?"}, {"role": "assistant", "content": "One."}]
    image(
        model,
        params=params | {"num_gpu": 9, "top_p": 4},
        system="Be brief.",
        messages=opening,
        template="{{ .Prompt }}",
    ).store(theirs, "library/qwen3.6/35b")

    def snapshot():
        return {path: path.stat().st_mtime_ns for path in [theirs, *theirs.rglob("*")]}

    before = snapshot()
    server = motley.serve("qwen3.6:35b", "--top-k", 5, "-np", 2)
    assert_agrees(server, model, stop=[])
    assert '"num_gpu", "top_p"' in server.log()
    assert server.http.get("/v1/models").json()["data"][0]["id"] == "qwen3.6:35b"
    assert motley.model()["context_tokens"] == 128

    got = settings_of(server)
    want = {"temperature": 0.5, "top_k": 5, "top_p": 0.9, "min_p": 0, "presence_penalty": 1.5}
    want |= {"repeat_last_n": 9, "n_predict": 3, "seed": 7}
    assert {key: got[key] for key in want} == pytest.approx(want)
    assert got["stop"] == ["END"]
    own = settings_of(server, stop="x", temperature=2)
    assert (own["stop"], own["temperature"]) == (["x"], 2)

    turns = (
        "<|im_end|>\n<|im_start|>user\n1?<|im_end|>\n<|im_start|>assistant\nOne.<|im_end|>\n"
        "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n<think>\n"
    )
    assert prompt_of(server, HELLO) == "<|im_start|>system\nBe brief." + turns
    mine = [{"role": "system", "content": "Mine."}, *HELLO]
    assert prompt_of(server, mine) == "<|im_start|>system\nMine." + turns
    assert snapshot() == before


@pytest.mark.parametrize("projector", ["pulled", "of another kind", "lost"])
def test_a_projector_layer_is_the_image_encoder(
    motley, tiny_model, theirs, registry, tmp_path, projector
):
    spec = EncoderSpec(projector="mlp") if projector == "of another kind" else EncoderSpec()
    encoder = write_encoder(spec, tmp_path / "encoder").path.read_bytes()
    layers = Image(model=tiny_model("qwen35").path.read_bytes(), projector=encoder)
    if projector == "pulled":
        layers.publish(registry, "library/seeing", "1b")
        motley.run("pull", "seeing:1b")
    else:
        layers.store(theirs, "library/seeing/1b")
    if projector == "lost":
        (theirs / "blobs" / digest(encoder).replace(":", "-")).unlink()

    server = motley.serve("seeing:1b")
    assert server.post("/completion", prompt="a", n_predict=1)["tokens_predicted"] == 1
    assert ("Images: up to" in server.log()) == (projector == "pulled")
    assert ("Images cannot be read" in server.log()) == (projector != "pulled")


def test_qwen35_without_a_template_keeps_thoughts_and_calls(motley, model):
    server = motley.serve(model.path, "-c", 256)
    tool = {"type": "function", "function": {"name": "add"}}
    call = {"function": {"name": "add", "arguments": '{"a": "007", "b": [1]}'}}
    messages = [
        {"role": "system", "content": "S"},
        *HELLO,
        {"role": "assistant", "content": "old\n</think>\n\nHello"},
        {"role": "user", "content": "Sum"},
        {"role": "assistant", "content": "new\n</think>\n\nWait", "tool_calls": [call, call]},
        {"role": "tool", "content": "8"},
        {"role": "tool", "content": "9"},
    ]
    off = {"enable_thinking": False}
    head, _, rest = prompt_of(server, messages, tools=[tool], chat_template_kwargs=off).partition(
        "\n\nS<|im_end|>\n"
    )
    assert head.startswith(f"<|im_start|>system\n# Tools\n\n<tools>\n{json.dumps(tool)}\n</tools>")
    block = (
        "<tool_call>\n<function=add>\n<parameter=a>\n007\n</parameter>\n"
        "<parameter=b>\n[1]\n</parameter>\n</function>\n</tool_call>"
    )
    assert rest == (
        "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nHello<|im_end|>\n"
        "<|im_start|>user\nSum<|im_end|>\n"
        f"<|im_start|>assistant\n<think>\nnew\n</think>\n\nWait\n\n{block}\n{block}<|im_end|>\n"
        "<|im_start|>user\n<tool_response>\n8\n</tool_response>\n"
        "<tool_response>\n9\n</tool_response><|im_end|>\n"
        "<|im_start|>assistant\n<think>\n\n</think>\n\n"
    )


@pytest.mark.parametrize(
    ("host", "path", "names"),
    [
        ("registry.ollama.ai", "library/m/latest", ["m:latest", "M", "library/m", "ollama.com/m"]),
        ("registry.ollama.ai", "me/m/q4_K_M", ["me/m:q4_K_M", "https://ollama.com/me/m:Q4_K_M"]),
        ("hf.co", "A/B-GGUF/Q8_0", ["hf.co/A/B-GGUF:Q8_0"]),
        ("box:5000", "me/m/latest", ["box:5000/me/m:latest", "box:5000/me/m"]),
    ],
)
def test_finds_each_form_of_a_name(motley, model, theirs, host, path, names):
    image(model).store(theirs, path, host)
    assert listed(motley) == [(names[0], "ollama")]
    for name in names:
        assert motley.run("tokenize", name, stdin="1").stdout == "49\n"


def test_looks_in_the_home_folder_unless_told_where(motley, model):
    image(model).store(motley.home / ".ollama/models", "library/at-home/latest")
    message = refusal(motley, "tokenize", "at-home")
    assert motley.env["OLLAMA_MODELS"] in message and "motley pull at-home:latest" in message
    assert motley.run("tokenize", "at-home", stdin="1", env={"OLLAMA_MODELS": ""}).stdout == "49\n"


def test_names_what_is_wrong_with_a_model_and_lists_the_others(motley, theirs):
    Image(model=DATA).store(theirs, "library/good/latest")
    Image().store(theirs, "library/cloud/latest")
    Image(model=DATA, adapter=b"a").store(theirs, "library/tuned/latest")
    Image(model=DATA).store(theirs, "library/torn/latest").write_text("{")
    Image(model=DATA).store(theirs, "library/newer/latest").write_text('{"schemaVersion": 3}')
    Image(model=b"gone").store(theirs, "library/lost/latest")
    (theirs / "blobs" / digest(b"gone").replace(":", "-")).unlink()
    manifest = Image(model=DATA).store(theirs, "library/astray/latest")
    manifest.write_text(manifest.read_text().replace(digest(DATA), "sha256:../../m"))

    result = motley.run("list")
    assert [line.split() for line in result.stdout.splitlines()] == [
        ["name", "size", "store"],
        ["good:latest", "390.7", "KiB", "ollama"],
    ]
    for name, why in {
        "cloud": "not one GGUF file",
        "tuned": "LoRA",
        "torn": "is damaged. Run `ollama pull torn:latest`",
        "newer": "Update motley",
        "lost": "is missing",
        "astray": "is damaged",
    }.items():
        assert why in refusal(motley, "serve", name, "--port", 0)
        assert f"Passing over {name}:latest" in result.stderr


def test_run_uses_a_server_only_if_it_has_the_same_settings(motley, model, theirs):
    for tag, length in (("a", 2), ("same", 2), ("longer", 5)):
        image(model, params={"num_predict": length}).store(theirs, f"library/m/{tag}")
    server = motley.serve("m:a", "-c", 256)

    def generated():
        return motley.model()["load"]["generated_tokens"]

    motley.run("run", "m:same", "Hi", "--temp", 0)
    assert generated() == 2
    motley.run("run", "m:longer", "Hi", "--temp", 0)
    assert generated() == 2 and server.is_ready()


def test_pulls_into_its_own_store_beside_the_hubs_models(motley, model, registry, theirs):
    image(model, system="Be brief.").publish(registry, "me/m", "latest")
    path = Path(motley.run("pull", "ollama.com/me/m").stdout.strip())
    assert path.read_bytes() == model.path.read_bytes()
    assert path.parent == motley.home / ".local/share/motley/models/ollama/me/m/latest"
    assert not theirs.exists()

    with stand_in_hub() as hub:
        hub.repositories["A/B"] = {"m-Q4_K_M.gguf": DATA}
        motley.run("pull", "A/B", env={"HF_ENDPOINT": hub.url})
    Image(model=DATA).store(theirs, "me/m/latest")
    assert listed(motley) == [
        ("A/B:Q4_K_M", "motley"),
        ("me/m:latest", "motley"),
        ("me/m:latest", "ollama"),
    ]
    assert "Be brief." in prompt_of(motley.serve("me/m", "-c", 256), HELLO)


def test_run_pulls_a_tagged_name_but_no_bare_word(motley, model, registry):
    image(model, params={"num_predict": 2, "temperature": 0}).publish(registry, "library/q", "1b")
    assert "motley pull q:latest" in refusal(motley, "run", "q", "Hi")
    assert not registry.requests
    assert motley.run("run", "q:1b", "Hi").stdout == motley.run("run", "q:1b", "Hi", "-n", 2).stdout
    assert offsets(registry) == [0]


@pytest.mark.parametrize(
    ("faults", "want"),
    [([], [0]), (["cut"], [0, HALF]), (["cut", 503, "ignore range"], [0, HALF, HALF])],
)
def test_a_download_resumes(motley, registry, faults, want):
    registry.faults = list(faults)
    assert Path(motley.run("pull", "m:7b-q4_K_M").stdout.strip()).read_bytes() == DATA
    assert offsets(registry) == want


@pytest.mark.parametrize("tag_moves", [False, True])
def test_a_killed_pull_is_taken_up(motley, registry, tag_moves):
    registry.faults = ["hang"]
    command = motley.command("pull", "m:7b-q4_K_M")
    with subprocess.Popen(command, env=motley.env, stderr=subprocess.DEVNULL) as process:
        try:
            name = digest(DATA).replace(":", "-") + ".partial"
            wait_until(lambda: HALF in [x.stat().st_size for x in motley.home.rglob(name)], "half")
        finally:
            process.kill()
    assert listed(motley) == []
    data = DATA[::-1] if tag_moves else DATA
    Image(model=data).publish(registry, "library/m", "7b-q4_K_M")
    path = Path(motley.run("pull", "m:7b-q4_K_M").stdout.strip())
    assert path.read_bytes() == data and offsets(registry) == [0, 0 if tag_moves else HALF]
    assert len(list(path.parent.glob("sha256-*"))) == 2  # With the config.


def test_pulling_again_checks_and_mends(motley, registry):
    path = Path(motley.run("pull", "m:7b-q4_K_M").stdout.strip())
    registry.requests.clear()
    assert motley.run("pull", "M:7B-Q4_K_M").stdout.strip() == str(path)
    assert not registry.requests
    path.write_bytes(DATA[::-1])
    assert "is damaged" in motley.run("pull", "m:7b-q4_K_M").stderr
    assert path.read_bytes() == DATA


def test_says_why_a_pull_fails_and_lists_nothing(motley, registry):
    registry.faults = ["corrupt"]
    assert "SHA-256" in refusal(motley, "pull", "m:7b-q4_K_M")
    Image(tensor=DATA).publish(registry, "library/m", "mlx")
    registry.repositories["library/m"]["manifests/portal"] = b"<html>"
    for name, why in {
        "m:70b": "check the name",
        "m:mlx": "not one GGUF file",
        "m:portal": "not a manifest",
        "ollama.com/private/m": "private model",
        "m:..": "not the name of a model",
    }.items():
        assert why in refusal(motley, "pull", name)
    assert offsets(registry) == [0] and listed(motley) == []
