"""`motley serve` without a model, as Ollama's clients use it, and the variables that set it up."""

import datetime
import hashlib
import json
import os
import signal
from pathlib import Path

import ollama
import pytest

from support.ollama_files import Image, RegistryHandler, digest
from support.programs import is_running, wait_until
from support.stand_in_hub import stand_in_hub
from support.tiny_encoder import EncoderSpec, write_encoder

HELLO = [{"role": "user", "content": "Hi"}]
ONE_TOKEN = {"num_predict": 1}
TEMPLATE = "{% for m in messages %}{{ m.content }}{% endfor %}{# <think> tool_call #}"


class Host:
    """A server of the stores, with a registry and a hub to pull from."""

    def __init__(self, motley, registry, hub, **variables):
        self.registry, self.hub = registry, hub
        self.theirs = Path(motley.env["OLLAMA_MODELS"])
        self.own = motley.home / ".local/share/motley/models"
        sites = {"MOTLEY_OLLAMA_REGISTRY": registry.url, "HF_ENDPOINT": hub.url}
        self.server = motley.serve("-t", 1, env=sites | variables)
        self.http = self.server.http
        self.client = ollama.Client(self.server.url, trust_env=False, verify=False)

    def listed(self):
        return {each.model for each in self.client.list().models}

    def loaded(self):
        return {each.model: each.context_length for each in self.client.ps().models}

    def ask(self, name, **options):
        reply = self.client.generate(name, "Hi", raw=True, options=ONE_TOKEN | options)
        assert reply.eval_count == 1

    def refusal(self, method, route, **body):
        response = self.http.request(method, route, json=body)
        return response.status_code, json.dumps(response.json()["error"])


@pytest.fixture(scope="module")
def weights(tiny_model):
    return tiny_model("qwen35", "Q8_0", layers=2, context=8192, template=TEMPLATE).path.read_bytes()


@pytest.fixture(scope="module")
def shared_host(module_motley, weights):
    theirs = Path(module_motley.env["OLLAMA_MODELS"])
    Image(model=weights).store(theirs, "library/plain/latest")
    Image(model=weights, system=b"Be brief.").store(theirs, "me/brief/7b")
    Image(model=weights, params=b'{"num_ctx": 128}').store(theirs, "library/short/latest")
    Image(model=b"GGUF, but no more").store(theirs, "library/torn/latest")
    variables = {"OLLAMA_MAX_LOADED_MODELS": "2", "OLLAMA_CONTEXT_LENGTH": "256"}
    with stand_in_hub(RegistryHandler) as registry, stand_in_hub() as hub:
        yield Host(module_motley, registry, hub, **variables)


@pytest.fixture
def host(shared_host):
    """Nothing is loaded."""
    for name in shared_host.loaded():
        shared_host.client.generate(name, keep_alive=0)
    wait_until(lambda: not shared_host.server.workers(), "the workers to end")
    return shared_host


def test_describes_models_without_loading_them(host, weights):
    assert host.http.get("/api/version").json()["version"] == "0.24.0"
    entries = {each.model: each for each in host.client.list().models}
    assert set(entries) == {"plain:latest", "me/brief:7b", "short:latest", "torn:latest"}
    plain = entries["plain:latest"]
    assert plain.digest == hashlib.sha256(Image(model=weights).manifest).hexdigest()
    assert (plain.details.family, plain.details.quantization_level) == ("qwen35", "Q8_0")
    assert plain.size > len(weights)

    assert {each["id"] for each in host.http.get("/v1/models").json()["data"]} == set(entries)
    for name in ("me/brief:7b", "ME%2Fbrief%3A7b"):
        assert host.http.get(f"/v1/models/{name}").json()["id"] == "me/brief:7b"

    shown = host.client.show("short")
    assert {"completion", "tools", "thinking"} <= set(shown.capabilities)
    assert "vision" not in shown.capabilities
    assert (shown.template, shown.parameters) == (TEMPLATE, "num_ctx 128\n")
    assert shown.modelinfo["qwen35.context_length"] == 8192
    assert host.server.post("/api/show", name="me/brief:7b")["system"] == "Be brief."
    assert not host.server.workers()


def test_loads_on_demand_and_keeps_to_the_limit(host):
    host.ask("plain")
    [first] = host.server.workers()
    rendered = host.server.post("/apply-template", model="me/brief:7b", messages=HELLO)
    assert rendered["prompt"] == "Be brief.Hi"
    assert host.loaded() == {"plain:latest": 256, "me/brief:7b": 256}
    host.server.post("/v1/chat/completions", model="short", messages=HELLO, max_tokens=1)
    assert host.loaded() == {"short:latest": 128, "me/brief:7b": 256}
    assert not is_running(first) and len(host.server.workers()) == 2


def test_keep_alive_and_num_ctx_come_from_the_request(host):
    def hours_left():
        [model] = host.client.ps().models
        left = model.expires_at - datetime.datetime.now(datetime.timezone.utc)
        return left / datetime.timedelta(hours=1)

    assert host.client.generate("plain").done_reason == "load"
    assert 0 < hours_left() <= 5 / 60
    host.client.generate("plain", keep_alive="2h")
    assert 1.9 < hours_left() <= 2
    host.client.generate("plain", keep_alive=-1)
    assert hours_left() > 100 * 365 * 24

    workers = host.server.workers()
    host.ask("plain", num_ctx=64)
    assert host.server.workers() == workers
    host.ask("plain", num_ctx=1 << 20)
    assert host.loaded() == {"plain:latest": 8192}
    host.client.generate("plain", "Hi", options=ONE_TOKEN, keep_alive=0)
    wait_until(lambda: not host.server.workers(), "the model to be unloaded")


def test_a_damaged_model_fails_alone(host):
    host.ask("plain")
    status, message = host.refusal("POST", "/api/chat", model="torn", messages=HELLO)
    assert status == 400 and "torn:latest cannot be loaded" in message
    assert set(host.loaded()) == {"plain:latest"}


def test_a_name_reaches_no_file_outside_the_stores(host, weights, tmp_path):
    outside = tmp_path / "outside.gguf"
    outside.write_bytes(weights + bytes(32))
    for name in (str(outside), f"../../../../../../..{outside}", "plain/../plain", "a/..:x"):
        for route in ("/api/show", "/api/generate", "/v1/completions"):
            assert host.refusal("POST", route, model=name, prompt="a")[0] == 404
        assert host.refusal("DELETE", "/api/delete", model=name)[0] == 404
        assert host.refusal("POST", "/api/pull", model=name)[0] == 400
        assert host.refusal("POST", "/api/copy", source=name, destination="x")[0] == 404
        assert host.refusal("POST", "/api/copy", source="plain", destination=name)[0] == 400

    manifest = Image(model=outside.read_bytes()).store(host.theirs, "library/linked/latest")
    blob = host.theirs / "blobs" / digest(outside.read_bytes()).replace(":", "-")
    blob.unlink()
    blob.symlink_to(outside)
    assert "linked:latest" not in host.listed()
    assert host.refusal("POST", "/api/generate", model="linked", prompt="a")[0] == 403
    manifest.unlink()
    blob.unlink()

    (host.own / "ollama").mkdir(parents=True, exist_ok=True)
    (host.own / "ollama/away").symlink_to(tmp_path)
    assert host.refusal("POST", "/api/copy", source="plain", destination="away/x")[0] == 403
    assert host.refusal("POST", "/api/pull", model="away/x")[0] == 403
    assert list(tmp_path.iterdir()) == [outside] and not host.server.workers()


def test_pulls_copies_and_deletes_in_its_own_store(host, weights):
    def snapshot():
        return {path: path.stat().st_mtime_ns for path in host.theirs.rglob("*")}

    before, names = snapshot(), host.listed()
    Image(model=weights, system=b"Pulled.").publish(host.registry, "library/new", "1b")
    steps = list(host.client.pull("new:1b", stream=True))
    assert (steps[0].status, steps[-1].status) == ("pulling manifest", "success")
    assert (digest(weights), len(weights)) in [(each.digest, each.completed) for each in steps]

    host.client.copy("new:1b", "gpt-4")
    host.client.copy("plain", "mine/plain")
    host.client.delete("new:1b")
    assert host.listed() == names | {"gpt-4:latest", "mine/plain:latest"}
    rendered = host.server.post("/apply-template", model="gpt-4", messages=HELLO)
    assert rendered["prompt"] == "Pulled.Hi"

    for name in ("gpt-4", "mine/plain"):
        host.client.delete(name)
    wait_until(lambda: not host.server.workers(), "the deleted model to be unloaded")
    status, message = host.refusal("DELETE", "/api/delete", model="plain")
    assert status == 403 and "ollama rm" in message
    assert host.listed() == names and snapshot() == before
    assert not list(host.own.rglob("sha256-*"))


def test_pulls_from_the_hub_with_the_encoder(host, weights, tmp_path):
    encoder = write_encoder(EncoderSpec(), tmp_path / "encoder").path.read_bytes()
    host.hub.repositories["A/B"] = {"m-Q8_0.gguf": weights, "mmproj-F16.gguf": encoder}
    assert host.client.pull("hf.co/A/B:latest").status == "success"
    host.client.copy("A/B", "seeing")
    for name in ("hf.co/A/B:latest", "seeing"):
        assert "vision" in host.client.show(name).capabilities
    host.client.delete("A/B:Q8_0")
    assert "A/B:Q8_0" not in host.listed()
    host.ask("seeing")
    host.client.delete("seeing")


def test_a_pull_that_is_broken_off_leaves_no_model_and_is_taken_up(host, weights):
    Image(model=weights).publish(host.registry, "library/slow", "latest")
    host.registry.faults = ["hang"]
    host.registry.requests.clear()
    half = len(weights) // 2
    with host.http.stream("POST", "/api/pull", json={"model": "slow"}):
        wait_until(lambda: half in [x.stat().st_size for x in host.own.rglob("*.partial")], "half")
    assert "slow:latest" not in host.listed()
    assert host.client.pull("slow").status == "success"
    assert [offset for _, offset in host.registry.downloads()] == [0, half]
    host.client.delete("slow")


@pytest.mark.parametrize(
    ("route", "body", "status", "words"),
    [
        ("/api/show", {"model": "absent"}, 404, "not found"),
        ("/api/show", {}, 400, "`model` is required"),
        ("/api/generate", {"model": "plain", "keep_alive": "soon"}, 400, "keep_alive"),
        ("/v1/completions", {"prompt": "a"}, 400, "must name one"),
        ("/api/pull", {"model": "absent"}, 404, "check the name"),
        ("/api/copy", {"source": "plain"}, 400, "destination"),
        ("/api/create", {"model": "a", "from": "plain"}, 501, "/api/copy"),
        ("/v1/rerank", {}, 501, "/v1/embeddings"),
    ],
)
def test_says_what_is_wrong(host, route, body, status, words):
    got, message = host.refusal("POST", route, **body)
    assert got == status and words in message


def test_a_server_of_one_model_takes_variables_and_manages_nothing(motley, tiny_model):
    (motley.home / "t.jinja").write_text("\ufeff{{ greeting }} {{ messages[0].content }}")
    variables = {
        "LLAMA_ARG_MODEL": str(tiny_model("llama", layers=1).path),
        "LLAMA_ARG_ALIAS": "house",
        "LLAMA_ARG_CHAT_TEMPLATE_FILE": "t.jinja",
        "LLAMA_ARG_CHAT_TEMPLATE_KWARGS": '{"greeting": "Oh"}',
        "OLLAMA_CONTEXT_LENGTH": "128",
        "OLLAMA_NUM_PARALLEL": "2",
    }
    server = motley.serve(env=variables)
    assert server.post("/apply-template", messages=HELLO)["prompt"] == "Oh Hi"
    assert motley.model()["cache_tokens"] == 256
    [running] = server.http.get("/api/ps").json()["models"]
    assert (running["name"], running["context_length"]) == ("house:latest", 128)
    assert server.post("/api/pull", model="house", stream=False) == {"status": "success"}
    refusal = server.http.post("/api/copy", json={"source": "house", "destination": "b"})
    assert refusal.status_code == 400 and "without a model" in refusal.text


def test_hf_pulls_the_model_once(motley, weights):
    with stand_in_hub() as hub:
        hub.repositories["A/B"] = {"m-Q8_0.gguf": weights}
        for _ in range(2):
            with motley.serve("-hf", "A/B", "-c", 64, env={"HF_ENDPOINT": hub.url}) as server:
                assert server.http.get("/v1/models/any").json()["id"] == "A/B"
        assert hub.downloads() == [("m-Q8_0.gguf", 0)]


def test_a_stream_is_kept_alive_while_its_model_waits_for_room(motley, weights):
    theirs = Path(motley.env["OLLAMA_MODELS"])
    for name in ("first", "second"):
        Image(model=weights, system=name.encode()).store(theirs, f"library/{name}/latest")
    server = motley.serve("--max-loaded-models", 1, "-c", 8192, "-t", 1)
    busy = server.stream("/completion", model="first", prompt="a", ignore_eos=True)
    next(busy)
    [worker] = server.workers()
    os.kill(worker, signal.SIGSTOP)  # So that this answer cannot end.
    body = {"model": "second", "prompt": "a", "options": ONE_TOKEN}
    with server.http.stream("POST", "/api/generate", json=body) as response:
        chunks = response.iter_bytes()
        assert next(chunks) == b" " and server.workers() == [worker]
        os.kill(worker, signal.SIGCONT)
        busy.close()
        last = json.loads(b"".join(chunks).splitlines()[-1])
    assert (last["model"], last["done"], last["eval_count"]) == ("second", True, 1)
    assert not is_running(worker)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--chat-template", "vicuna"], "chatml"),
        (["--chat-template", "{% if %}"], "Mend what --chat-template"),
        (["--chat-template-file", "absent.jinja"], "absent.jinja"),
        (["--chat-template-kwargs", "{a: 1}"], "JSON object"),
        (["-np", 0], "-np"),
        (["--trace", "t.json"], "--trace is for one model"),
    ],
)
def test_wrong_settings_show_before_any_model_is_asked_for(motley, flags, words):
    result = motley.run("serve", "--port", 0, *flags, check=False)
    assert result.returncode == 1 and words in result.stderr


@pytest.mark.parametrize("model", [[""], ["-m", ""]])
def test_an_empty_name_does_not_open_the_stores(motley, model):
    result = motley.run("serve", "--port", 0, *model, check=False)
    assert result.returncode == 2 and "Name one model" in result.stderr
