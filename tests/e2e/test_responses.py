"""OpenAI's Responses API, through its official client."""

import json

import openai
import pytest

from support import forecaster
from support.forecaster import ANSWER, ARGUMENTS, FUNCTION, PADDING, PATCH, THOUGHT, ask
from support.puppet import pieces_of

WEATHER = {"type": "function", **FUNCTION, "strict": False}
CODEX_TOOLS = [
    {"type": "custom", "name": "patch"},
    {"type": "namespace", "name": "sky", "description": "Of the sky.", "tools": [WEATHER]},
]


@pytest.fixture(scope="module")
def server(module_motley, tmp_path_factory):
    return forecaster.serve(module_motley, tmp_path_factory.mktemp("responses"))


@pytest.fixture(scope="module")
def client(server):
    with openai.OpenAI(
        base_url=f"{server.url}/v1", api_key="-", max_retries=0, _strict_response_validation=True
    ) as connected:
        yield connected


@pytest.fixture(params=["whole", "streamed"])
def create(request, client):
    def send(items, **fields):
        fields = {"model": "gpt", "input": items, "max_output_tokens": 200} | fields
        if request.param == "whole":
            return client.responses.create(**fields)
        events = list(client.responses.create(stream=True, **fields))
        response = events[-1].response
        assert events[-1].type == f"response.{response.status}"
        assert [each.sequence_number for each in events] == list(range(len(events)))
        # Codex takes the items from these events, and most others from the last.
        done = [each.item for each in events if each.type == "response.output_item.done"]
        assert done == response.output
        return response

    return send


def kinds(response):
    return [item.type for item in response.output]


def test_a_thought_comes_before_the_message(create):
    response = create("Rain?")
    assert (response.status, response.model) == ("completed", "gpt")
    assert kinds(response) == ["reasoning", "message"]
    assert (response.output[0].content[0].text, response.output_text) == (THOUGHT, ANSWER)
    usage = response.usage
    assert usage.output_tokens == len(pieces_of(forecaster.SCRIPTS["answer"])) + 1
    assert 0 < usage.output_tokens_details.reasoning_tokens < usage.output_tokens
    assert usage.total_tokens == usage.input_tokens + usage.output_tokens


def test_a_thought_can_be_a_summary_or_left_out(create):
    [summary] = create(ask(), reasoning={"summary": "auto"}).output[0].summary
    assert summary.text == THOUGHT
    blunt = create(ask("blunt"), reasoning={"effort": "none"})
    assert (kinds(blunt), blunt.output_text) == (["message"], ANSWER)


def test_the_client_assembles_a_stream(client):
    with client.responses.stream(model="m", input=ask("calls"), tools=[WEATHER]) as stream:
        events = [each for each in stream if each.type != "response.in_progress"]
    steps = [each.type.removeprefix("response.") for each in events]

    def item(*inner):
        return ["output_item.added", *inner, "output_item.done"]

    def part(kind):
        return item("content_part.added", f"{kind}.delta", f"{kind}.done", "content_part.done")

    call = item("function_call_arguments.delta", "function_call_arguments.done")
    want = ["created", *part("reasoning_text"), *part("output_text"), *call, *call, "completed"]
    assert [each for i, each in enumerate(steps) if steps[i - 1] != each] == want
    so_far = {each.output_index: each.snapshot for each in events if hasattr(each, "snapshot")}
    assert [so_far[1], json.loads(so_far[2]), json.loads(so_far[3])] == ["Wait.", *ARGUMENTS]


def test_calls_are_made_beside_hosted_tools(create):
    calls = create(ask("calls"), tools=[{"type": "web_search"}, WEATHER]).output[2:]
    assert [(each.name, json.loads(each.arguments)) for each in calls] == [
        ("weather", each) for each in ARGUMENTS
    ]
    assert len({each.call_id for each in calls}) == 2


def test_custom_tools_and_namespaces_keep_their_forms(create):
    _, patch, weather = create(ask("codex"), tools=CODEX_TOOLS).output
    assert (patch.type, patch.name, patch.input) == ("custom_tool_call", "patch", PATCH)
    assert (weather.type, weather.namespace, weather.name) == ("function_call", "sky", "weather")


BELL = {"type": "function", "name": "bell"}


@pytest.mark.parametrize(
    "choice", [BELL, {"type": "allowed_tools", "mode": "required", "tools": [BELL]}]
)
def test_a_call_can_be_required(client, choice):
    tools = [WEATHER, BELL | {"parameters": forecaster.VERDICT_SCHEMA}]
    response = client.responses.create(
        model="m", input=ask(), tools=tools, tool_choice=choice, max_output_tokens=200
    )
    call = response.output[1]
    assert (call.name, json.loads(call.arguments)) == ("bell", forecaster.VERDICT)


def test_the_token_limit_makes_it_incomplete(create):
    response = create(ask(), max_output_tokens=len(pieces_of(forecaster.SCRIPTS["answer"])) - 2)
    assert response.status == "incomplete"
    assert response.incomplete_details.reason == "max_output_tokens"
    assert [item.status for item in response.output] == ["completed", "incomplete"]


def test_a_schema_binds_the_message(create):
    form = {"type": "json_schema", "name": "verdict", "schema": forecaster.VERDICT_SCHEMA}
    assert json.loads(create(ask(), text={"format": form}).output_text) == forecaster.VERDICT


def test_an_agents_history_gives_the_prompt_of_the_same_chat(server, client):
    send = {"model": "m", "tools": [WEATHER], "instructions": "Be brief."}
    first = client.responses.create(input=ask("calls"), **send)
    one, two = (item.call_id for item in first.output[2:])
    send["input"] = [
        *ask("calls"),
        *first.output,
        {"type": "web_search_call", "id": "ws", "status": "completed"},
        {"type": "function_call_output", "call_id": one, "output": "Rain."},
        {
            "type": "function_call_output",
            "call_id": two,
            "output": [{"type": "input_text", "text": PADDING}],
        },
    ]
    tokens = client.responses.create(max_output_tokens=1, **send).usage.input_tokens
    assert client.responses.input_tokens.count(**send).input_tokens == tokens
    chat = [
        {"role": "system", "content": "Be brief."},
        *ask("calls"),
        forecaster.past_calls(content="Wait.", reasoning_content=THOUGHT),
        {"role": "tool", "tool_call_id": "c0", "content": "Rain."},
        {"role": "tool", "tool_call_id": "c1", "content": PADDING},
    ]
    tools = [{"type": "function", "function": FUNCTION}]
    forecaster.assert_last_prompt_was(server, tokens, chat, tools=tools)


def test_a_note_stands_for_a_file(server, client):
    content = [{"type": "input_file", "file_id": "f"}, {"type": "input_text", "text": PADDING}]
    items = [{"role": "user", "content": content}]
    tokens = client.responses.create(model="m", input=items, max_output_tokens=1).usage.input_tokens
    chat = [{"role": "user", "content": f"{forecaster.UNREAD_FILE}\n{PADDING}"}]
    forecaster.assert_last_prompt_was(server, tokens, chat)


def test_codexs_own_calls_return_as_the_model_wrote_them(server, client):
    first = client.responses.create(model="m", input=ask("codex"), tools=CODEX_TOOLS)
    _, patch, weather = first.output
    items = [
        *ask("codex"),
        *first.output,
        {"type": "custom_tool_call_output", "call_id": patch.call_id, "output": "Done."},
        {"type": "function_call_output", "call_id": weather.call_id, "output": PADDING},
    ]
    tokens = client.responses.create(model="m", input=items, max_output_tokens=1).usage.input_tokens
    calls = [
        {"function": {"name": "patch", "arguments": {"input": PATCH}}},
        {"function": {"name": "sky__weather", "arguments": {"city": "x"}}},
    ]
    chat = [
        *ask("codex"),
        {"role": "assistant", "reasoning_content": THOUGHT, "tool_calls": calls},
        {"role": "tool", "content": "Done."},
        {"role": "tool", "content": PADDING},
    ]
    forecaster.assert_last_prompt_was(server, tokens, chat)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"input": None}, "`input` is missing"),
        ({"input": []}, "`input` must be"),
        ({"input": ["Hi"]}, "`input[0].role`"),
        ({"input": [{"role": "user", "content": [{"type": "input_audio"}]}]}, "content[0].type`"),
        ({"input": [{"type": "function_call"}]}, "`input[0].name`"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "stored state"),
        ({"input": "1" * forecaster.CONTEXT}, f"context of {forecaster.CONTEXT}"),
        ({"previous_response_id": "resp_1"}, "stored state"),
        ({"background": True}, "stored state"),
        ({"tools": [{"type": "function"}]}, "`tools[0].name`"),
        ({"tool_choice": {"type": "web_search"}}, "`tool_choice.type`"),
        ({"text": {"format": {"type": "json_schema"}}}, "`text.format.schema`"),
        ({"max_output_tokens": 1.5}, "`max_output_tokens`"),
    ],
)
def test_a_wrong_request_is_refused_by_name_before_a_stream(server, fields, words):
    response = server.http.post("/v1/responses", json={"input": "Hi", "stream": True} | fields)
    assert response.status_code == 400 and words in response.json()["error"]["message"]
