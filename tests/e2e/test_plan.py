"""`motley plan`, for imagined rigs and for the machine that it runs on."""

import functools
import json
import os
import re
from pathlib import Path

import pytest

from support.completions import assert_agrees, complete, random_prompt
from support.large_models import write_large_model
from support.ollama_files import Image
from support.tiny_encoder import EncoderSpec, write_encoder

TWO_XEONS = "--cpu e5-2680v4,e5-2680v4 --ram 512G"
DOT_PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGNocFAAAAIkAOGrWWInAAAAAElFTkSuQmCC"
)


@pytest.fixture(scope="module")
def header(tmp_path_factory):
    @functools.cache
    def write(*args, **changes):
        return write_large_model(tmp_path_factory.mktemp("hollow") / "m.gguf", *args, **changes)

    return write


def plan(motley, path, flags=""):
    found = json.loads(motley.run("plan", path, "--json", *flags.split()).stdout)
    for worker in found["workers"]:
        assert re.fullmatch(r"(cpu|cuda):\d+", worker["device"])
        assert 0 < worker["planned_bytes"] <= worker["capacity_bytes"]
    return found


def parts(found):
    return " ".join(sorted(f"{each['device']}={each['part']}" for each in found["workers"]))


@pytest.mark.parametrize(
    ("model", "flags", "want"),
    [
        (["35b"], "--cards p100,p100 --ram 16G -c 16384", r"cuda:0=\w+ cuda:1=\w+"),
        (["27b"], "--cards p100,p100 --ram 16G -c 16384", "cuda:0=tensors cuda:1=tensors"),
        (["35b"], "--cards p100,p104 -c 32768", "cuda:0=layers cuda:1=layers"),
        (["27b", "Q2_K"], "--cards p100 -c 32768", "cuda:0=layers"),
        (["7b"], "--cards v100,gtx960 -c 4096", "cuda:0=layers"),
        (["80b", "Q2_K"], "--cards v100-32 --cpu e5-2680v4 --ram 64G -c 32768", "cuda:0=layers"),
        (
            ["80b"],
            "--cards v100-32 --cpu e5-2680v4 --ram 64G -c 32768",
            "cpu:0=experts cuda:0=layers",
        ),
    ],
)
def test_known_rigs(motley, header, model, flags, want):
    assert re.fullmatch(want, parts(plan(motley, header(*model), flags)))


def test_a_weak_card_on_a_wide_link_reads_the_prompts_for_a_weaker_cpu(motley, header):
    found = plan(motley, header("35b", experts=205), "--cards p104,gtx960 -c 32768 -t 2")
    assert "cpu:0=experts" in parts(found)
    assert [each["device"] for each in found["workers"] if each["streams_experts"]] == ["cuda:1"]


def test_each_socket_hosts_experts_and_both_cards_are_full(motley, header):
    found = plan(motley, header("35b", mtp=True), f"--cards rtx3070,rtx3070 {TWO_XEONS} -c 204800")
    assert re.fullmatch(r"cpu:0=experts cpu:1=experts cuda:0=\w+ cuda:1=\w+", parts(found))
    assert found["draft_tokens"] > 0
    for card in found["workers"][:2]:
        assert card["planned_bytes"] > 0.8 * card["capacity_bytes"]


def test_runners_up_are_what_their_flags_give(motley, header):
    path, flags = header("35b"), "--cards p100,p104,gtx960 -c 8192"
    rivals = plan(motley, path, flags)["runners_up"]
    assert len(rivals) >= 3
    for rival in rivals:
        predicted = plan(motley, path, f"{flags} {rival['flags']}")["predicted"]
        assert predicted["decode_tokens_per_second"] == rival["decode_tokens_per_second"]
        assert re.match(r"takes \d+% longer, with .* more of |as fast", rival["reason"])


def test_a_runner_up_that_is_faster_says_so(motley, header):
    best, *_ = plan(motley, header("7b"), "--cards p100,p100 --devices cuda:0,cuda:1")["runners_up"]
    assert best["flags"] == "-sm tensor"
    assert re.fullmatch(r"takes \d+% less time, but is tried only with that flag", best["reason"])


def test_the_text_has_bars_speeds_and_reasons(motley, header):
    text = motley.run("plan", "-m", header("7b"), "--cards", "v100, gtx960", "-ngl", 99).stdout
    assert re.search(r"cuda:0 +Tesla V100.*layers 0-31\n +\[#+=+\+*\.+ *\] # weights 3", text)
    assert "Left out, for no gain in speed: cuda:1" in text
    assert re.search(r"Predicted: prefill [\d.]+ tokens/s, decode .*an estimate", text)
    assert "Bottleneck of decode: reading memory on cuda:0" in text
    assert re.search(r"--devices cuda:0,cuda:1 .* longer", text)


def test_what_does_not_fit_fails_with_flags_that_would(motley, header):
    rig = "--cards p100 --ram 8G"
    done = motley.run("plan", header("27b"), *rig.split(), "-c", 262144, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert re.search(r"which is [\d.]+ GiB too much", done.stderr)
    for flags in re.findall(r"with (-c[-\w ]+)[,.]", done.stderr) or pytest.fail(done.stderr):
        plan(motley, header("27b"), f"{rig} {flags}")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--cards p1000", "p1000"),
        ("--ram lots", "such as 64G"),
        ("--optimize speed", "balanced, decode"),
        ("--from absent.xml", "absent.xml"),
    ],
)
def test_bad_flags(motley, header, flags, message):
    done = motley.run("plan", header("7b"), *flags.split(), check=False)
    assert done.returncode != 0 and message in done.stderr


def test_an_ollama_model_brings_its_context_and_its_encoder(motley, tiny_model, tmp_path):
    Image(
        model=tiny_model("qwen35").path.read_bytes(),
        projector=write_encoder(EncoderSpec(), tmp_path / "encoder").path.read_bytes(),
        params=b'{"num_ctx": 320}',
    ).store(Path(motley.env["OLLAMA_MODELS"]), "library/seeing/1b")
    found = plan(motley, "seeing:1b")
    assert (found["context_tokens"], found["workers"][0]["encodes_images"]) == (320, True)
    [notice] = plan(motley, "seeing:1b", "--ram 16M")["notices"]
    assert notice.startswith("Images are off")


def pretend_slow_memory(motley):
    """Stores a profile by which a tiny model is worth dividing."""
    topology = json.loads(motley.run("topology", "--json").stdout)
    for device in topology["gpus"] + topology["numa_nodes"]:
        device["rates"] |= {"origin": "measured", "bytes_per_second": 1e8}
    for card in topology["gpus"]:
        card["rates"] |= {"fp32_ops_per_second": 1e10, "fp16_ops_per_second": 0}
        card["rates"] |= {"int8_ops_per_second": 0, "tensor_ops_per_second": 0}
    profile = motley.home / "profile.json"
    profile.write_text(json.dumps(topology))
    motley.env["MOTLEY_PROFILE"] = str(profile)


def test_only_8_bit_codes_pay_their_measured_cost(motley, header, tmp_path):
    topology = json.loads(motley.run("topology", "--json").stdout)

    def prefill(tensor_type, cost):
        for node in topology["numa_nodes"]:
            node["rates"].pop("byte_code_cost", None)
            node["rates"] |= cost
        (tmp_path / "rig.json").write_text(json.dumps(topology))
        model = header("7b", tensor_type, layers=1)
        found = plan(motley, model, f"--from {tmp_path}/rig.json -ub 512")
        return found["predicted"]["prefill_tokens_per_second"]

    for tensor_type, low, high in [("Q8_0", 1.7, 2), ("IQ4_XS", 1.7, 2), ("Q4_K", 1, 1)]:
        assert low <= prefill(tensor_type, {}) / prefill(tensor_type, {"byte_code_cost": 2}) <= high


def test_a_pipeline_of_tensor_groups_runs(rig, tiny_model):
    motley, model = rig("p100,v100,p100,v100"), tiny_model("qwen35moe", mtp=True)
    pretend_slow_memory(motley)
    server = motley.serve(model.path, "-ngl", 99, "-c", 256, "-ub", 16, "--spec-draft-n-min", 2)
    workers = motley.workers()
    assert [(each["part"], each["layer_count"]) for each in workers] == [("tensors", 2)] * 4
    assert assert_agrees(server, model, prompt_length=20, count=4).drafts > 0


def test_a_worker_on_each_numa_node_runs(motley, tiny_model):
    if json.loads(motley.run("topology", "--json").stdout)["usable_cores"] < 2:
        pytest.skip("It takes two cores.")
    first, second, *_ = sorted(os.sched_getaffinity(0))
    motley.env["HWLOC_SYNTHETIC"] = f"pack:2 numa:1 core:1 pu:1(indexes={first},{second})"
    pretend_slow_memory(motley)
    model = tiny_model("qwen35moe")
    assert_agrees(motley.serve(model.path), model)
    workers = motley.workers()
    assert parts({"workers": workers}) == "cpu:0=tensors cpu:1=tensors"
    for worker, cpu in zip(workers, (first, second), strict=True):
        threads = Path(f"/proc/{worker['pid']}/task").iterdir()
        assert {cpu} in (os.sched_getaffinity(int(thread.name)) for thread in threads)


@pytest.mark.parametrize("extras", [False, True])
def test_serve_follows_the_plan_through_a_cold_prompt_of_the_whole_context(
    rig, tiny_model, tmp_path, extras
):
    # The cards are so small that an allocation beyond the plan and its margin would fail.
    motley = rig("p100:44M,p104:26M" if extras else "p100:26M,p104:26M")
    model = tiny_model("qwen35moe", layers=4, experts=200, mtp=extras)
    flags = "-c 160"
    if extras:
        encoder = write_encoder(EncoderSpec(), tmp_path / "mmproj.gguf")
        flags += " -ctk q8_0 -ctv q4_0 --spec-type draft-mtp --spec-draft-n-min 4"
        flags += f" --mmproj {encoder.path} --mmproj-on cuda:0"
        flags += " --image-min-tokens 16 --image-max-tokens 16"
    found = plan(motley, model.path, flags)
    server = motley.serve(model.path, *flags.split())
    assert "Predicted: prefill" in server.log()
    assert (complete(server, random_prompt(154), 6).drafts > 0) == extras
    if extras:
        complete(server, {"prompt_string": "<__media__>?", "multimodal_data": [DOT_PNG]}, 1)
    assert len(found["workers"]) > 1
    sizes = ("part", "layer_count", "weight_bytes", "cache_bytes", "scratch_bytes")
    for planned, worker in zip(found["workers"], motley.workers(), strict=True):
        assert [planned[key] for key in sizes] == [worker[key] for key in sizes]
