"""`motley plan`, for imagined rigs and for the machine that it runs on."""

import functools
import json
import re

import pytest

from support.completions import complete, random_prompt
from support.large_models import write_large_model

TWO_XEONS = "--cpu e5-2680v4,e5-2680v4 --ram 512G"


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


def test_serve_follows_the_plan_through_a_cold_prompt_of_the_whole_context(rig, tiny_model):
    # The cards are so small that an allocation beyond the plan and its margin would fail.
    motley = rig("p100:26M,p104:26M")
    model = tiny_model("qwen35moe", layers=4, experts=200)
    found = plan(motley, model.path, "-c 160")
    server = motley.serve(model.path, "-c", 160)
    assert "Predicted: prefill" in server.log()
    assert len(complete(server, random_prompt(158), 2).tokens) == 2
    assert len(found["workers"]) > 1
    sizes = ("part", "layer_count", "weight_bytes", "cache_bytes", "scratch_bytes")
    for planned, worker in zip(found["workers"], motley.workers(), strict=True):
        assert [planned[key] for key in sizes] == [worker[key] for key in sizes]
