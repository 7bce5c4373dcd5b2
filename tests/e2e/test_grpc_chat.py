"""Thoughts, tools, constraints and models over gRPC, and the clients that show them."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import grpc
import pytest

from support.grpc_client import connect
from support.ollama_files import Image
from support.programs import PATIENCE_SECONDS, ROOT
from support.puppet import cue, write_puppet, xml_call

BACKWARDS = cue("done")[::-1]
SCRIPTS = {
    "talk": "Let me see.\n</think>\n\nHello, 北京.",
    "call": "A job for a tool.\n</think>\n\n" + xml_call("reverse", text=BACKWARDS),
    "done": "That is it.\n</think>\n\nIt is done.",
}
REVERSE = {
    "name": "reverse",
    "parameters_json": json.dumps({"type": "object", "properties": {"text": {"type": "string"}}}),
}


@pytest.fixture(scope="module")
def server(module_motley):
    model = write_puppet(module_motley.home / "puppet.gguf", SCRIPTS)
    return module_motley.serve(model, "-a", "puppet", "-t", 1, "--temp", 0, "-n", 200)


@pytest.fixture(scope="module")
def client(server):
    with connect(server) as connected:
        yield connected


def chat(client, script, **fields):
    """Returns the answer's thought, text, calls and finish."""
    *events, last = client.call(
        "Chat", messages=[{"role": "user", "content": cue(script)}], **fields
    )
    deltas = [event.delta for event in events]
    calls = [call for delta in deltas for call in delta.tool_calls]
    thought, text = ("".join(getattr(d, name) for d in deltas) for name in ("reasoning", "text"))
    return thought.strip(), text, calls, last.finish


def test_thoughts_stay_in_the_text_unless_asked_for(client):
    thought, text, _, _ = chat(client, "talk")
    assert thought == "" and text.endswith(SCRIPTS["talk"])
    thought, text, _, finish = chat(client, "talk", separate_reasoning=True)
    assert (thought, text) == ("Let me see.", "Hello, 北京.")
    assert 0 < finish.usage.reasoning_tokens < finish.usage.generated_tokens


def test_a_budget_cuts_the_thought_short(client):
    assert chat(client, "talk", separate_reasoning=True, reasoning_budget=1)[0] == "Let m"


def test_calls_leave_the_text_only_for_a_request_with_tools(client):
    assert "<function=reverse>" in chat(client, "call")[1]
    _, text, [call], finish = chat(client, "call", tools=[REVERSE], separate_reasoning=True)
    assert (text, call.name, finish.tool_calls) == ("", "reverse", 1)
    assert call.id and json.loads(call.arguments_json) == {"text": BACKWARDS}
    assert not chat(client, "call", tools=[REVERSE], tool_choice={"mode": "MODE_NONE"})[2]


@pytest.mark.parametrize("choice", [{"mode": "MODE_REQUIRED"}, {"name": "ping"}])
def test_a_call_can_be_demanded(client, choice):
    ping = {"name": "ping", "parameters_json": '{"type": "object", "additionalProperties": false}'}
    calls = chat(client, "talk", tools=[ping], tool_choice=choice | {"single_call": True})[2]
    assert [call.name for call in calls] == ["ping"]


def test_a_format_binds_what_follows_the_thought(client):
    options = {"json_schema": '{"const": {"n": 7}}'}
    thought, text, _, _ = chat(client, "talk", separate_reasoning=True, options=options)
    assert (thought, json.loads(text)) == ("Let me see.", {"n": 7})
    text = client.answer("Generate", text="a", options={"grammar": 'root ::= [x-z]{3} "!"'})[0]
    assert re.fullmatch("[x-z]{3}!", text)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tools": [{"name": "f", "parameters_json": "["}]}, "tools[0].parameters_json"),
        ({"tools": [REVERSE], "tool_choice": {"name": "absent"}}, "absent"),
        ({"tools": [REVERSE], "tool_choice": {"mode": 9}}, "tool_choice.mode"),
        ({"options": {"grammar": "root ::= absent"}}, "absent"),
        ({"options": {"json_schema": json.dumps({"title": "x" * (1 << 20)})}}, "too large"),
    ],
)
def test_a_wrong_tool_or_format_is_named(client, fields, words):
    with pytest.raises(grpc.RpcError) as error:
        chat(client, "talk", **fields)
    assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert words in error.value.details()


def test_one_model_answers_to_any_name_but_loads_only_its_own(client):
    assert chat(client, "talk", model="other")[3].usage.generated_tokens > 0
    assert client.call("LoadModel", model="puppet").model.name == "puppet"
    with pytest.raises(grpc.RpcError) as error:
        client.call("LoadModel", model="other")
    assert error.value.code() == grpc.StatusCode.NOT_FOUND


def test_a_server_of_the_stores_loads_what_a_call_names(motley, tiny_model):
    for name, layers in (("one", 1), ("two", 2)):
        weights = tiny_model("llama", layers=layers).path.read_bytes()
        Image(model=weights).store(Path(motley.env["OLLAMA_MODELS"]), f"library/{name}/latest")
    server = motley.serve("-t", 1, "-c", 256)
    assert "No model is loaded" in motley.run("status").stdout
    with connect(server) as client:
        finish = client.answer("Generate", model="one", text="a", options={"max_tokens": 1})[2]
        assert finish.usage.generated_tokens == 1
        with pytest.raises(grpc.RpcError) as error:
            client.call("Tokenize", model="absent")
        assert error.value.code() == grpc.StatusCode.NOT_FOUND
        motley.run("run", "two", "a", "-n", 1)
        models = client.call("GetStatus").models
    assert [(each.name, each.layers) for each in models] == [("two:latest", 2), ("one:latest", 1)]
    assert all(0 < each.expires_in_seconds <= 300 for each in models)
    assert motley.run("status").stdout.count("Unloads   in") == 2


def test_run_shows_the_thought_but_pipes_only_the_answer(server, module_motley):
    result = module_motley.run("run", "-p", cue("talk"))
    assert result.stdout == "Hello, 北京.\n"
    assert result.stderr.startswith("Let me see.\n")


def test_the_example_completes_a_tool_loop(server, module_motley, tmp_path):
    # The part of an installation that it looks at.
    shutil.copytree(ROOT / "proto/motley/v1", tmp_path / "share/motley/proto/motley/v1")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/motley").touch(0o755)
    result = subprocess.run(
        [sys.executable, ROOT / "examples/grpc_chat.py", server.grpc_address, cue("call")],
        env=module_motley.env | {"PATH": str(tmp_path / "bin")},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert (result.returncode, result.stdout) == (0, "It is done.\n"), result.stderr
    assert "A job for a tool." in result.stderr and f"= {cue('done')}" in result.stderr
