"""`motley pull` against a stand-in for Hugging Face."""

import hashlib
import json
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest

from support.checkpoints import edit_json, write_checkpoint
from support.full_disk import run_out_of_room
from support.gguf_files import finish
from support.programs import wait_until
from support.stand_in_hub import stand_in_hub
from support.tiny_encoder import EncoderSpec, write_encoder

FILE = "m-Q4_K_M.gguf"
ENCODER = "mmproj-F16.gguf"
DATA = np.random.default_rng(0).bytes(400_000)
HALF = len(DATA) // 2


@pytest.fixture
def store(motley, tmp_path):
    motley.env["MOTLEY_MODELS"] = str(tmp_path / "my store")
    return tmp_path / "my store"


@pytest.fixture
def hub(motley, store):
    with stand_in_hub() as server:
        server.repositories["a/b"] = {FILE: DATA}
        motley.env["HF_ENDPOINT"] = server.url + "/"
        yield server


@pytest.fixture
def checkpoint(tiny_model, tmp_path):
    return write_checkpoint(tiny_model("qwen3"), tmp_path / "checkpoint", shards=2)


@pytest.fixture
def multimodal(tiny_model, tmp_path):
    encoder = write_encoder(EncoderSpec(width=32), tmp_path / ENCODER)
    return write_checkpoint(tiny_model("qwen35", mtp=True), tmp_path / "seeing", encoder=encoder)


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def pull(motley, *args, **options):
    return Path(motley.run("pull", *args, **options).stdout.strip())


def refusal(motley, *args, **options):
    result = motley.run("pull", *args, check=False, **options)
    assert result.returncode == 1, result.stderr
    return result.stderr


def flip_byte(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def forget_extras(path):
    """Leaves the manifest as versions that pulled only text wrote it."""
    manifest = json.loads(path.with_name("manifest.json").read_text())
    manifest.pop("encoders", None)
    path.with_name("manifest.json").write_text(json.dumps(manifest))


def assert_needs_no_network(motley, hub, *name):
    hub.requests.clear()
    assert "may lack" not in motley.run("pull", *name).stderr
    assert not hub.requests


def start_and_hang(motley, hub, store, command=("pull",)):
    hub.faults = ["hang"]
    process = subprocess.Popen(motley.command(*command, "a/b"), env=motley.env)
    wait_until(lambda: [p.stat().st_size for p in store.rglob("*.partial")] == [HALF], "a half")
    return process


@pytest.mark.parametrize(
    ("name", "want"),
    [
        ("a/b", FILE),
        ("hf.co/a/b:q8_0", "m #1-q8_0.gguf"),
        ("https://huggingface.co/a/b:IQ2_M", "m-IQ2_M.gguf"),
    ],
)
def test_downloads_only_the_quant_asked_for(motley, hub, name, want):
    names = ["README.md", "mtp-m-Q4_K_M.gguf", "m-IQ2_M.gguf", "m #1-q8_0.gguf", FILE]
    hub.repositories["a/b"] = {each: each.encode() for each in names}
    assert pull(motley, name).read_text() == want
    assert hub.downloads() == [(want, 0)]


def test_the_store_has_its_documented_layout(motley, hub, store):
    assert pull(motley, "a/b") == store / "huggingface/a/b/Q4_K_M" / FILE
    assert json.loads((store / "huggingface/a/b/Q4_K_M/manifest.json").read_text()) == {
        "version": 1,
        "repository": "a/b",
        "quant": "Q4_K_M",
        "files": [{"name": FILE, "bytes": len(DATA), "sha256": hashlib.sha256(DATA).hexdigest()}],
    }


def test_the_store_follows_the_environment(motley, hub, tmp_path):
    del motley.env["MOTLEY_MODELS"]
    assert pull(motley, "a/b").is_relative_to(motley.home / ".local/share/motley/models")
    elsewhere = pull(motley, "a/b", env={"XDG_DATA_HOME": str(tmp_path)})
    assert elsewhere.is_relative_to(tmp_path / "motley/models")


def test_what_is_there_needs_no_network(motley, hub):
    path = pull(motley, "a/b")
    hub.requests.clear()
    assert pull(motley, "A/B") == pull(motley, "a/b:q4_k_m") == path
    assert not hub.requests


def test_pulling_again_mends_the_store(motley, hub):
    path = pull(motley, "a/b")
    path.write_bytes(DATA[:10])
    assert pull(motley, "a/b").read_bytes() == DATA
    path.with_name("manifest.json").write_text("{")
    assert pull(motley, "a/b").read_bytes() == DATA
    assert hub.downloads() == [(FILE, 0), (FILE, 10)]


@pytest.mark.parametrize("name", ["a/b", "a/b:f32"])
def test_fetches_again_only_the_part_that_is_damaged(motley, hub, tiny_model, name):
    files = {part.name: part.read_bytes() for part in tiny_model("llama", parts=3).paths}
    hub.repositories["a/b"] = {f"F32/{file}": data for file, data in files.items()}
    hub.repositories["a/b"]["m-Q8_0.gguf"] = DATA
    damaged = pull(motley, "a/b:f32").with_name(list(files)[1])
    flip_byte(damaged, -1)
    hub.requests.clear()

    # Other commands go by the sizes alone.
    assert motley.run("tokenize", name, stdin="the end").stdout
    result = motley.run("pull", name)
    assert f"{damaged} is damaged" in result.stderr
    assert damaged.read_bytes() == files[damaged.name]
    assert hub.downloads() == [(f"F32/{damaged.name}", 0)]
    assert "damaged" not in motley.run("pull", name).stderr


@pytest.mark.parametrize("offset", [0, 4, -1], ids=["magic", "version", "weights"])
def test_converts_a_damaged_model_again(motley, hub, checkpoint, offset):
    hub.repositories["a/b"] = files_of(checkpoint)
    path = pull(motley, "a/b:f16")
    want = path.read_bytes()
    flip_byte(path, offset)
    assert pull(motley, "a/b") == path
    assert path.read_bytes() == want


def test_a_damaged_model_is_kept_while_the_hub_refuses(motley, hub):
    path = pull(motley, "a/b")
    flip_byte(path, -1)
    hub.repositories.clear()
    assert f"{path} is damaged" in refusal(motley, "a/b")
    assert path.exists()


def test_brings_the_encoder_and_lists_only_the_model(motley, hub):
    hub.repositories["a/b"] |= {"mmproj-BF16.gguf": b"no", ENCODER: b"encoder"}
    path = pull(motley, "a/b")
    assert path.name == FILE and path.with_name(ENCODER).read_bytes() == b"encoder"
    assert hub.downloads() == [(FILE, 0), (ENCODER, 0)]
    [model] = json.loads(motley.run("list", "--json").stdout)["models"]
    assert (model["path"], model["bytes"]) == (str(path), len(DATA) + len(b"encoder"))
    assert_needs_no_network(motley, hub, "a/b")


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: flip_byte(path, 0)])
def test_a_model_outlives_its_encoder_and_pulling_mends_that(motley, hub, harm):
    hub.repositories["a/b"][ENCODER] = b"encoder"
    encoder = pull(motley, "a/b").with_name(ENCODER)
    harm(encoder)
    assert "a/b:Q4_K_M" in motley.run("list").stdout
    hub.requests.clear()
    pull(motley, "a/b")
    assert encoder.read_bytes() == b"encoder" and hub.downloads() == [(ENCODER, 0)]


def test_a_damaged_encoder_costs_no_model_while_the_hub_refuses(motley, hub):
    files = hub.repositories["a/b"] = {FILE: DATA, ENCODER: b"encoder"}
    path = pull(motley, "a/b")
    encoder = path.with_name(ENCODER)
    flip_byte(encoder, 0)
    hub.repositories.clear()
    result = motley.run("pull", "a/b")
    assert result.stdout.strip() == str(path) and f"{encoder} is damaged" in result.stderr
    assert not encoder.exists() and "a/b:Q4_K_M" in motley.run("list").stdout
    hub.repositories["a/b"] = files
    assert pull(motley, "a/b") == path and encoder.read_bytes() == b"encoder"


def test_a_model_that_takes_only_text_gets_no_encoder(motley, hub, tiny_model):
    hub.repositories["a/b"] = {FILE: tiny_model("llama").path.read_bytes(), ENCODER: DATA}
    pull(motley, "a/b")
    assert hub.downloads() == [(FILE, 0)]


def test_an_encoder_that_fails_to_arrive_comes_with_the_next_pull(motley, hub, tiny_model):
    hub.repositories["a/b"] = {FILE: tiny_model("qwen35").path.read_bytes(), ENCODER: DATA}
    hub.faults = ["fine", "corrupt"]
    result = motley.run("pull", "a/b")
    assert "may lack its image encoder" in result.stderr and "SHA-256" in result.stderr
    assert pull(motley, "a/b").with_name(ENCODER).read_bytes() == DATA
    assert hub.downloads() == [(FILE, 0), (ENCODER, 0), (ENCODER, 0)]


@pytest.mark.parametrize("offered", [{ENCODER: DATA}, {}], ids=["encoder", "none"])
def test_asks_once_for_what_an_older_store_lacks(motley, hub, tiny_model, offered):
    files = hub.repositories["a/b"] = {FILE: tiny_model("qwen35").path.read_bytes()}
    path = pull(motley, "a/b")
    forget_extras(path)
    del hub.repositories["a/b"]
    refused = motley.run("pull", "a/b")
    assert refused.stdout.strip() == str(path) and "may lack" in refused.stderr

    hub.repositories["a/b"] = files | offered
    hub.requests.clear()
    assert pull(motley, "a/b") == path
    assert hub.requests and hub.downloads() == [(name, 0) for name in offered]
    assert path.with_name(ENCODER).exists() == bool(offered)
    assert_needs_no_network(motley, hub, "a/b")


@pytest.mark.parametrize("name", [["Qwen/Qwen3.5-0.8B"], []], ids=["named", "default"])
def test_converts_an_older_store_again_for_its_extras(
    motley, hub, store, tiny_model, multimodal, tmp_path, name
):
    text_only = write_checkpoint(tiny_model("qwen35"), tmp_path / "text")
    hub.repositories["Qwen/Qwen3.5-0.8B"] = files_of(text_only)
    path = pull(motley, *name)
    forget_extras(path)
    hub.requests.clear()
    pull(motley, *name)
    assert hub.downloads() == [("config.json", 0)]

    forget_extras(path)
    old = path.read_bytes()
    hub.repositories["Qwen/Qwen3.5-0.8B"] = files_of(multimodal) | {"model.safetensors": DATA}
    assert "may lack" in motley.run("pull", *name).stderr
    assert path.read_bytes() == old

    hub.repositories["Qwen/Qwen3.5-0.8B"] = files_of(multimodal)
    assert pull(motley, *name) == path
    assert "qwen35.nextn_predict_layers" in gguf.GGUFReader(path).fields
    encoder = path.with_name(f"mmproj-{path.name}")
    mean = gguf.GGUFReader(encoder).fields["clip.vision.image_mean"].contents()
    assert mean == pytest.approx(EncoderSpec.mean)
    kept = {each.name for each in store.rglob("*") if each.is_file()}
    assert kept == {path.name, encoder.name, "manifest.json", ".lock"}
    assert_needs_no_network(motley, hub, *name)


def test_leaves_a_newer_store_alone(motley, hub):
    edit_json(pull(motley, "a/b").with_name("manifest.json"), version=2)
    assert "newer motley" in refusal(motley, "a/b")


def test_a_split_model_arrives_whole_and_is_found_by_name(motley, hub, tiny_model):
    parts = tiny_model("llama", parts=3).paths
    hub.repositories["a/b"] = {f"F32/{part.name}": part.read_bytes() for part in parts}
    assert pull(motley, "a/b:f32").name == parts[0].name
    ids = motley.run("tokenize", parts[0], stdin="the end").stdout
    assert ids and motley.run("tokenize", "a/b", stdin="the end").stdout == ids


def test_the_default_passes_over_a_file_with_types_that_cannot_run(motley, hub, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / FILE, "llama")
    writer.add_tensor("t", np.zeros((1, 292), np.uint8), raw_dtype=gguf.GGMLQuantizationType.Q8_K)
    finish(writer)
    hub.repositories["a/b"] = {FILE: (tmp_path / FILE).read_bytes(), "m-Q8_0.gguf": DATA}
    assert pull(motley, "a/b").name == "m-Q8_0.gguf"

    # Asked for by name it is pulled and kept, but does not become the default.
    named = motley.run("pull", "a/b:Q4_K_M")
    assert "Q8_K" in named.stderr
    pull(motley, "a/b").unlink()
    assert pull(motley, "a/b").name == "m-Q8_0.gguf"
    assert Path(named.stdout.strip()).exists()


@pytest.mark.parametrize(
    ("faults", "offsets"),
    [
        (["cut"], [0, HALF]),
        (["cut", "ignore range"], [0, HALF]),
        (["cut", 416], [0, HALF, 0]),
        ([503, 429], [0, 0, 0]),
        (["cut"] * 6, [0, 200_000, 300_000, 350_000, 375_000, 387_500, 393_750]),
    ],
)
def test_rides_out_a_bad_connection(motley, hub, faults, offsets):
    hub.faults = list(faults)
    assert pull(motley, "a/b").read_bytes() == DATA
    assert hub.downloads() == [(FILE, offset) for offset in offsets]


@pytest.mark.parametrize(
    ("faults", "want"),
    [
        (["corrupt"], "SHA-256"),
        (["too long"], "longer than"),
        ([403], "HF_TOKEN"),
        ([500] * 5, "HTTP 500"),
    ],
)
def test_a_failure_leaves_no_model_and_the_next_pull_works(motley, hub, store, faults, want):
    hub.faults = list(faults)
    message = refusal(motley, "a/b")
    assert want in message and FILE in message
    assert not [*store.rglob("*.gguf"), *store.rglob("manifest.json")]
    assert pull(motley, "a/b").read_bytes() == DATA


@pytest.mark.parametrize(
    ("data", "offsets"), [(DATA, [0, HALF]), (DATA[::-1], [0, HALF, 0])], ids=["same", "changed"]
)
def test_resumes_after_being_killed(motley, hub, store, data, offsets):
    process = start_and_hang(motley, hub, store)
    process.kill()
    process.wait()
    assert not list(store.rglob("*.gguf"))
    hub.repositories["a/b"][FILE] = data
    assert pull(motley, "a/b").read_bytes() == data
    assert hub.downloads() == [(FILE, offset) for offset in offsets]


def test_a_server_that_is_still_downloading_stops_cleanly(motley, hub, store):
    process = start_and_hang(motley, hub, store, ("serve", "-hf"))
    process.terminate()
    assert process.wait() == 0
    assert pull(motley, "a/b").read_bytes() == DATA
    assert hub.downloads() == [(FILE, 0), (FILE, HALF)]


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("converts", [False, True])
def test_running_out_of_room_leaves_no_model(motley, hub, store, checkpoint, converts, killed):
    name, room = "a/b", HALF
    if converts:
        # Each shard fits, and the model that they make does not.
        files = hub.repositories["a/b"] = files_of(checkpoint)
        name, room = "a/b:f32", max(map(len, files.values()))
    run_out_of_room(motley, "pull", name, room_bytes=room, killed=killed)
    assert not [*store.rglob("*.gguf"), *store.rglob("manifest.json")]
    assert json.loads(motley.run("list", "--json").stdout)["models"] == []

    hub.requests.clear()
    path = pull(motley, name)
    assert hub.downloads() == ([] if converts else [(FILE, HALF)])
    assert gguf.GGUFReader(path).tensors if converts else path.read_bytes() == DATA


def test_a_second_pull_waits_for_the_first(motley, hub, store):
    first = start_and_hang(motley, hub, store)
    command = motley.command("pull", "a/b")
    with subprocess.Popen(command, env=motley.env, stderr=subprocess.PIPE, text=True) as second:
        notice = second.stderr.readline()
        hub.stop_hanging.set()
        assert first.wait() == second.wait() == 0
    assert "Waiting for another pull" in notice
    assert hub.downloads() == [(FILE, 0), (FILE, HALF)]


def test_the_token_stays_with_the_hub(motley, hub):
    with stand_in_hub() as storage:
        storage.repositories = hub.repositories
        storage.faults = ["cut"]
        hub.faults = [hub.url, storage.url, storage.url]
        assert pull(motley, "a/b", env={"HF_TOKEN": "made-up\n"}).read_bytes() == DATA
    assert {each.authorization for each in hub.requests} == {"Bearer made-up"}
    assert [(each.offset, each.authorization) for each in storage.requests] == [
        (0, None),
        (HALF, None),
    ]


def test_goes_through_a_proxy(motley, hub):
    with stand_in_hub() as proxy:
        proxy.repositories = hub.repositories
        path = pull(motley, "a/b", env={"http_proxy": proxy.url, "no_proxy": "", "NO_PROXY": ""})
    assert path.read_bytes() == DATA and not hub.requests


@pytest.mark.parametrize(
    ("name", "files", "want"),
    [
        ("a/b:Q5_K_M", [FILE, "m-F16.gguf"], "It offers Q4_K_M, F16."),
        ("a/b", ["m-NVFP4.gguf"], "no model that motley can run. It offers NVFP4."),
        ("a/b", ["pytorch_model.bin", "config.json"], "safetensors"),
        ("a/b", ["../../m-Q8_0.gguf", "/m-F16.gguf", "\x1b[2J.gguf"], "no model"),
        ("a/other", [], "Check the name"),
        ("../b", [], "OWNER/NAME"),
    ],
)
def test_says_why_there_is_nothing_to_download(motley, hub, name, files, want):
    hub.repositories["a/b"] = dict.fromkeys(files, DATA)
    assert want in refusal(motley, name)
    assert not hub.downloads()


@pytest.mark.parametrize(("name", "tensor_type"), [("a/b", "Q8_0"), ("a/b:f16", "F16")])
def test_converts_safetensors_and_keeps_only_the_result(
    motley, hub, store, checkpoint, name, tensor_type
):
    hub.repositories["a/b"] = files_of(checkpoint) | {"consolidated.safetensors": DATA}
    path = pull(motley, name)
    assert gguf.GGUFReader(path).tensors[0].tensor_type.name == tensor_type
    assert {file for file, _ in hub.downloads()} == set(files_of(checkpoint))
    kept = {each.name for each in store.rglob("*") if each.is_file()}
    assert kept == {path.name, "manifest.json", ".lock"}


@pytest.mark.parametrize(
    ("file", "changes", "faults", "want"),
    [
        ("config.json", {"model_type": "gemma3"}, [], 'a/b/config.json: the model_type "gemma3"'),
        ("tokenizer.json", {"pre_tokenizer": {"type": "Whitespace"}}, [], "Whitespace"),
        ("config.json", {}, ["corrupt"], "SHA-1"),
    ],
)
def test_checks_the_small_files_before_the_weights(
    motley, hub, checkpoint, file, changes, faults, want
):
    edit_json(checkpoint / file, **changes)
    hub.repositories["a/b"] = files_of(checkpoint)
    hub.faults = list(faults)
    assert want in refusal(motley, "a/b")
    assert not any(name.endswith(".safetensors") for name, _ in hub.downloads())


def test_the_default_model_is_the_best_one_to_be_had(motley, hub, checkpoint):
    hub.repositories["Qwen/Qwen3-0.6B"] = files_of(checkpoint)
    result = motley.run("pull")
    assert "Qwen/Qwen3.5-0.8B is not available" in result.stderr
    assert "qwen/qwen3-0.6b" in result.stdout
    hub.requests.clear()
    assert motley.run("pull").stdout == result.stdout
    assert not hub.requests


@pytest.mark.parametrize(
    ("changes", "want"),
    [
        ({"config.json": b"{"}, "config.json is damaged"),
        ({"tokenizer.json": b"{}"}, "no vocabulary"),
        ({"model-00002-of-00002.safetensors": DATA}, "safetensors is damaged"),
        ({FILE: DATA}, "GGUF"),
    ],
    ids=["settings", "tokenizer", "weights", "result"],
)
def test_the_default_passes_over_a_model_that_is_no_use(
    motley, hub, store, checkpoint, changes, want
):
    hub.repositories["Qwen/Qwen3.5-0.8B"] = files_of(checkpoint) | changes
    hub.repositories["Qwen/Qwen3-0.6B"] = files_of(checkpoint)
    result = motley.run("pull")
    assert want in result.stderr and "qwen/qwen3-0.6b" in result.stdout
    assert not list(store.rglob(".checkpoint"))
    left = (store / "huggingface/qwen/qwen3.5-0.8b").rglob("*")
    assert [each.name for each in left if each.is_file()] == [".lock"]


@pytest.mark.parametrize("faults", [[500] * 5, ["corrupt"]], ids=str)
def test_the_default_waits_for_a_better_network(motley, hub, store, checkpoint, faults):
    hub.repositories["Qwen/Qwen3.5-0.8B"] = files_of(checkpoint)
    hub.repositories["Qwen/Qwen3-0.6B"] = files_of(checkpoint)
    hub.faults = ["fine", *faults]
    assert "Qwen3-0.6B" not in refusal(motley)
    assert list(store.rglob(".checkpoint/config.json"))
    assert "qwen3.5-0.8b" in str(pull(motley))
