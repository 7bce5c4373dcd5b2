"""Anthropic's Messages API, through its official client."""

import json

import anthropic
import pytest

from support import forecaster
from support.forecaster import ANSWER, ARGUMENTS, FUNCTION, PADDING, THOUGHT, ask
from support.puppet import cue, pieces_of

WEATHER = {"name": "weather", "description": "Forecasts.", "input_schema": forecaster.PARAMETERS}


@pytest.fixture(scope="module")
def server(module_motley, tmp_path_factory):
    return forecaster.serve(module_motley, tmp_path_factory.mktemp("anthropic"))


@pytest.fixture(scope="module")
def client(server):
    with anthropic.Anthropic(
        base_url=server.url, api_key="-", max_retries=0, _strict_response_validation=True
    ) as connected:
        yield connected


@pytest.fixture(params=["whole", "streamed"])
def create(request, client):
    def send(messages, **fields):
        fields = {"model": "claude", "max_tokens": 200, "messages": messages} | fields
        if request.param == "whole":
            return client.messages.create(**fields)
        with client.messages.stream(**fields) as stream:
            return stream.get_final_message()

    return send


def said(message):
    fields = {"thinking": "thinking", "text": "text", "tool_use": "input"}
    return [(block.type, getattr(block, fields[block.type])) for block in message.content]


def text(words):
    return {"type": "text", "text": words}


def prompt_tokens(message):
    return message.usage.input_tokens + message.usage.cache_read_input_tokens


def test_a_thought_comes_before_the_text(create):
    message = create(ask())
    assert said(message) == [("thinking", THOUGHT), ("text", ANSWER)]
    assert (message.model, message.stop_reason) == ("claude", "end_turn")
    assert message.content[0].signature
    assert message.usage.output_tokens == len(pieces_of(forecaster.SCRIPTS["answer"])) + 1


def test_thinking_can_be_disabled_or_limited(create):
    assert said(create(ask("blunt"), thinking={"type": "disabled"})) == [("text", ANSWER)]
    brief = create(ask(), thinking={"type": "enabled", "budget_tokens": 1})
    assert said(brief)[0] == ("thinking", THOUGHT[:5])


def test_a_stop_sequence_is_named(create):
    message = create(ask(), stop_sequences=["snow", ", then"])
    assert said(message)[-1] == ("text", "🙂 Rain")
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", ", then")


def test_calls_have_typed_inputs_and_ids_of_their_own(create):
    message = create(ask("calls"), tools=[{"type": "web_search_20250305", "name": "w"}, WEATHER])
    calls = [("tool_use", each) for each in ARGUMENTS]
    assert said(message) == [("thinking", THOUGHT), ("text", "Wait."), *calls]
    assert message.stop_reason == "tool_use"
    assert len({block.id for block in message.content[2:]}) == 2


def test_the_token_limit_leaves_no_half_call(create):
    limit = len(pieces_of(forecaster.SCRIPTS["calls"])) - 5
    message = create(ask("calls"), tools=[WEATHER], max_tokens=limit)
    assert said(message)[2:] == [("tool_use", ARGUMENTS[0])]
    assert (message.stop_reason, message.usage.output_tokens) == ("max_tokens", limit)


@pytest.mark.parametrize(
    ("choice", "want"),
    [
        ({"type": "auto", "disable_parallel_tool_use": True}, ARGUMENTS[:1]),
        ({"type": "none"}, []),
    ],
)
def test_the_choice_of_tools_limits_calls(client, choice, want):
    message = client.messages.create(
        model="m", max_tokens=200, messages=ask("calls"), tools=[WEATHER], tool_choice=choice
    )
    assert [block.input for block in message.content if block.type == "tool_use"] == want


@pytest.mark.parametrize("choice", [{"type": "any"}, {"type": "tool", "name": "bell"}])
def test_a_call_can_be_required(client, choice):
    bell = {"name": "bell", "input_schema": forecaster.VERDICT_SCHEMA}
    message = client.messages.create(
        model="m", max_tokens=200, messages=ask(), tools=[bell], tool_choice=choice
    )
    assert said(message)[1] == ("tool_use", forecaster.VERDICT)


def test_a_schema_binds_the_text(create):
    config = {"format": {"type": "json_schema", "schema": forecaster.VERDICT_SCHEMA}}
    thought, (_, answer) = said(create(ask(), output_config=config))
    assert (thought, json.loads(answer)) == (("thinking", THOUGHT), forecaster.VERDICT)


def test_each_block_stops_before_the_next_starts(client):
    with client.messages.create(
        model="m", max_tokens=200, messages=ask("calls"), tools=[WEATHER], stream=True
    ) as stream:
        frames = [(each.type, getattr(each, "index", None)) for each in stream]
    blocks = [(f"content_block_{step}", i) for i in range(4) for step in ("start", "delta", "stop")]
    want = [("message_start", None), *blocks, ("message_delta", None), ("message_stop", None)]
    assert [each for i, each in enumerate(frames) if frames[i - 1] != each] == want


def test_an_agents_history_gives_the_prompt_of_the_same_chat(server, client):
    send = {"model": "m", "tools": [WEATHER], "system": [text("Be brief."), text("Be kind.")]}
    first = client.messages.create(max_tokens=200, messages=ask("calls"), **send)
    one, two = (block.id for block in first.content[2:])
    note = {"type": "text", "media_type": "text/plain", "data": "Note."}
    results = [
        {"type": "tool_result", "tool_use_id": one, "content": [text("Rain.")]},
        {"type": "tool_result", "tool_use_id": two, "content": "Lost.", "is_error": True},
        {"type": "document", "title": "Memo", "source": note},
        text(PADDING) | {"cache_control": {"type": "ephemeral"}},
    ]
    send["messages"] = [
        *ask("calls"),
        {"role": "assistant", "content": first.content},
        {"role": "user", "content": results},
    ]
    tokens = prompt_tokens(client.messages.create(max_tokens=1, **send))
    assert client.messages.count_tokens(**send).input_tokens == tokens
    chat = [
        {"role": "system", "content": "Be brief.\nBe kind."},
        *ask("calls"),
        forecaster.past_calls(content="Wait.", reasoning_content=THOUGHT),
        {"role": "tool", "tool_call_id": "c0", "content": "Rain."},
        {"role": "tool", "tool_call_id": "c1", "content": "The call failed.\nLost."},
        {"role": "user", "content": f"Memo\nNote.\n{PADDING}"},
    ]
    tools = [{"type": "function", "function": FUNCTION}]
    forecaster.assert_last_prompt_was(server, tokens, chat, tools=tools)


@pytest.mark.parametrize(
    "source",
    [
        {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0="},
        {"type": "file", "file_id": "file_1"},
    ],
)
def test_a_note_stands_for_a_document_that_cannot_be_read(server, client, source):
    content = [{"type": "document", "title": "Memo", "source": source}]
    later = [{"role": "assistant", "content": "Seen."}, {"role": "user", "content": PADDING}]
    message = client.messages.create(
        model="m", max_tokens=1, messages=[{"role": "user", "content": content}, *later]
    )
    chat = [{"role": "user", "content": f"Memo\n{forecaster.UNREAD_FILE}"}, *later]
    forecaster.assert_last_prompt_was(server, prompt_tokens(message), chat)


def test_a_final_assistant_message_is_continued(server, client):
    messages = [*ask("blunt"), {"role": "assistant", "content": PADDING}]
    message = client.messages.create(model="m", max_tokens=200, messages=messages)
    assert said(message) == [("text", ANSWER)]
    forecaster.assert_last_prompt_was(server, prompt_tokens(message), messages)


def test_claude_codes_billing_line_does_not_spoil_the_cache(create):
    def send(checksum):
        line = f"x-anthropic-billing-header: cc_version=2.1.0.abc; cch={checksum};"
        return create(ask(), system=[text(line), text(PADDING * 2)])

    bare = prompt_tokens(create(ask(), system=PADDING * 2))
    for message in (send("00a1f"), send("9c2e7")):
        assert prompt_tokens(message) == bare
        assert message.usage.cache_read_input_tokens >= 64


def test_too_long_a_prompt_can_be_counted_and_makes_agents_compact(client, create):
    messages = [{"role": "user", "content": "1" * forecaster.CONTEXT + cue("answer")}]
    tokens = client.messages.count_tokens(model="m", messages=messages).input_tokens
    with pytest.raises(anthropic.BadRequestError, match=f"prompt is too long: {tokens} tokens >"):
        create(messages)


def user(*content):
    return {"messages": [{"role": "user", "content": content}]}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"messages": None}, "`messages` is missing"),
        ({"messages": "Hi"}, "`messages` must be a list"),
        ({"messages": [{"content": "Hi"}]}, "`messages[0].role` is missing"),
        (user(text("Hi"), {"type": "text", "text": 1}), "`messages[0].content[1].text`"),
        (user({"type": "tool_result"}), "`messages[0].content[0].tool_use_id`"),
        (user({"type": "image", "source": {"type": "base64", "data": "AAAA"}}), "--mmproj"),
        ({"system": 1}, "`system` must be a string or a list"),
        ({"tools": [{"input_schema": {}}]}, "`tools[0].name`"),
        ({"tool_choice": {"type": "all"}}, "`tool_choice.type`"),
        ({"thinking": True}, "`thinking` must be an object"),
        ({"stop_sequences": [1]}, "`stop_sequences[0]`"),
        ({"max_tokens": "9"}, "`max_tokens`"),
    ],
)
def test_a_wrong_request_is_refused_by_name_before_a_stream(server, fields, words):
    response = server.http.post("/v1/messages", json={"messages": ask(), "stream": True} | fields)
    body = response.json()
    assert (response.status_code, body["type"]) == (400, "error")
    assert body["error"]["type"] == "invalid_request_error" and words in body["error"]["message"]
