"""`motley topology` and `motley doctor`, on virtual cards and a made-up sysfs."""

import hashlib
import json
import os
from xml.etree import ElementTree

import pytest

from support.programs import wait_until


def topology(motley, *args, **options):
    return json.loads(motley.run("topology", "--json", *args, **options).stdout)


def doctor(motley, *args, **env):
    """Sees none of the real machine's cards."""
    blind = {"MOTLEY_SYSFS": str(motley.home / "sys")}
    if not motley.rig:
        blind["MOTLEY_NVML"] = str(motley.home / "absent.so")
    return motley.run("doctor", *args, env=blind | env, check=False)


def test_cards_come_in_bus_order_with_their_links(rig):
    motley = rig("p100,p100,p104:64M")
    env = {"MOTLEY_VIRTUAL_NVML": "nvlink:0,nvlink:1,hot:2"}
    found = topology(motley, env=env)
    assert [(gpu["sm"], gpu["pcie"]["width"], gpu["celsius"]) for gpu in found["gpus"]] == [
        (60, 16, 40),
        (60, 16, 40),
        (61, 4, 91),
    ]
    assert [link["kind"] == "NV2" for link in found["links"]] == [True, False, False]
    assert topology(motley, "--from", "-", stdin=json.dumps(found)) == found
    [gpu] = topology(motley, env={"CUDA_VISIBLE_DEVICES": "2"})["gpus"]
    assert gpu["uuid"] == found["gpus"][2]["uuid"]


def test_a_drawing_keeps_names_as_text(motley):
    machine = json.dumps({"gpus": [{"name": "<b> & co\x01\uffff"}, {}]})
    printed = motley.run("topology", "--from", "-", "--svg", stdin=machine).stdout
    assert {"<b> & co", "GPU1", "PHB"} <= set(ElementTree.fromstring(printed).itertext())
    motley.run("topology", "--svg", "rig.svg", "--from", "-", stdin=machine)
    assert (motley.home / "rig.svg").read_text() == printed


def test_a_garbled_name_spoils_no_drawing(rig):
    drawn = rig("p100").run("topology", "--svg", env={"MOTLEY_VIRTUAL_NVML": "garbled"})
    assert "<" in ElementTree.fromstring(drawn.stdout).itertext()


def test_measured_rates_are_kept_for_the_same_hardware(rig):
    motley, mask = rig("p100,p104"), os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(mask)})
    try:
        measured = topology(motley, "--measure")
        assert topology(motley) == measured
    finally:
        os.sched_setaffinity(0, mask)
    [node] = [each for each in measured["numa_nodes"] if each["cores"]]
    assert [core["cpus"] for core in node["cores"]] == [[max(mask)]]
    assert {each["rates"]["origin"] for each in [node, *measured["gpus"]]} == {"measured"}
    assert node["rates"]["byte_code_cost"] not in (0, 1)
    assert measured["links"][0]["measured"]

    motley.rig = "p100,v100"
    assert [gpu["rates"]["origin"] for gpu in topology(motley)["gpus"]] == ["measured", "catalogue"]
    (motley.home / ".cache/motley/profile.json").write_text('{"version": 9}')
    assert "profile is ignored" in topology(motley)["notes"][0]


@pytest.mark.parametrize(
    ("variable", "value", "status", "said"),
    [
        ("NVML", "", 0, "Copies and sums arrive intact"),
        ("NVML", "narrow:1", 0, "02:00.0: Its link is narrow: PCIe 3.0 x1, of PCIe 3.0 x16"),
        ("NVML", "forgetful,capped:0", 0, "Persistence mode is off"),
        ("NVML", "hot:0", 1, "01:00.0: It is throttled by heat: 91 °C, 664 of 1328 MHz"),
        ("NVML", "lost:1", 1, "A card does not answer: GPU is lost"),
        ("NVML", "denied:1", 0, "01:00.0"),
        ("LINK", "corrupt:1", 1, "arrived wrong"),
        ("LINK", "hang", 1, "did not finish within 1s"),
    ],
)
def test_the_doctor_examines_cards(rig, variable, value, status, said):
    env = {f"MOTLEY_VIRTUAL_{variable}": value, "MOTLEY_LINK_SECONDS": "1" * (value == "hang")}
    result = doctor(rig("p100,p100"), **env)
    assert said in result.stdout
    assert result.returncode == status


def test_the_doctor_reads_the_bus(motley):
    assert doctor(motley).returncode == 0
    for function, kind in enumerate(["0x030200", "0x040300", "0x030200"]):
        folder = motley.home / f"sys/bus/pci/devices/0000:04:00.{function}"
        folder.mkdir(parents=True)
        for name, value in {"vendor": "0x10de", "device": "0x1b38", "class": kind}.items():
            (folder / name).write_text(value + "\n")
        (folder / "driver").symlink_to("../../drivers/nouveau")
    # The last is a virtual function of the first.
    (folder / "physfn").symlink_to("../0000:04:00.0")
    result = doctor(motley)
    assert "PROBLEM  Tesla P40 at 0000:04:00.0: nouveau has it" in result.stdout
    assert (result.returncode, result.stderr) == (1, "motley: Found 1 problem.\n")


def test_the_doctor_finds_damage_in_a_model(motley, tiny_model):
    sound = tiny_model("llama", "F16").path.read_bytes()
    blob = motley.home / f"sha256-{hashlib.sha256(sound).hexdigest()}"
    middle = len(sound) // 64 * 32

    def patched(piece):
        return sound[:middle] + piece + sound[middle + len(piece) :]

    for contents, said in [
        (sound, "the SHA-256 is the stored one"),
        (patched(bytes([sound[middle] ^ 1])), "SHA-256 is not the one"),
        (patched(b"\xff" * 64), "NaN or infinite"),
        (patched(bytes(len(sound) // 4)), "run of zeros"),
        (sound[:middle], "PROBLEM  Model"),
    ]:
        blob.write_bytes(contents)
        result = doctor(motley, blob)
        assert said in result.stdout
        assert result.returncode == (contents != sound)


def test_the_doctor_compares_a_pulled_model_with_its_manifest(motley, tiny_model):
    sound = tiny_model("llama", "F16").path.read_bytes()
    folder = motley.home / ".local/share/motley/models/huggingface/someone/tiny/F16"
    folder.mkdir(parents=True)
    entry = {"name": "m.gguf", "bytes": len(sound), "sha256": hashlib.sha256(sound).hexdigest()}
    (folder / "manifest.json").write_text(json.dumps({"version": 1, "files": [entry]}))
    (folder / "m.gguf").write_bytes(sound)
    assert "the SHA-256 is the stored one" in doctor(motley, "someone/tiny").stdout
    (folder / "m.gguf").write_bytes(sound[:-4] + bytes([sound[-4] ^ 1]) + sound[-3:])
    assert "SHA-256 is not the one" in doctor(motley, folder / "m.gguf").stdout


def test_throttling_shows_while_serving(rig, tiny_model):
    motley, hot = rig("p100"), {"MOTLEY_VIRTUAL_NVML": "hot"}
    server = motley.serve(
        tiny_model("llama", "F16").path, "-c", 256, "--devices", "cuda:0", env=hot
    )
    line = "cuda:0 is throttled by heat: 91 °C"
    wait_until(lambda: line in server.log(), "the warning")
    assert line in motley.run("status", env=hot).stdout
    assert motley.workers()[0]["throttled_by"] == ""
    motley.env |= hot
    assert motley.workers()[0]["throttled_by"] == "heat"


def test_a_driver_that_hangs_stops_neither_server_nor_status(rig, tiny_model):
    motley = rig("p100")
    motley.env |= {"MOTLEY_VIRTUAL_NVML": "stuck"}
    server = motley.serve(tiny_model("llama", "F16").path, "-c", 256, "--devices", "cuda:0")
    assert motley.workers()[0]["throttled_by"] == ""
    wait_until(lambda: "not watched while NVML hangs" in server.log(), "the warning")
