"""Thoughts, calls and histories, through OpenAI's client. tests/chat covers the parser."""

import json
import random

import httpx
import openai
import pytest

from support import puppet, tiny_vocabulary
from support.puppet import cue, xml_call

CHAT = "/v1/chat/completions"
THOUGHT, ANSWER = "Hm, 想一想 first.", "Old 显卡 run 🙂 too."
THINKS = f"{THOUGHT}\n</think>\n\n"
FILE = '  <a href="x">&amp;</a>\n\\n\n'
ARGUMENTS = {"path": "007", "text": FILE, "mode": 420}
WRITE = xml_call("write", path="007", text=FILE, mode="420")
JSON_CALL = json.dumps({"name": "write", "arguments": ARGUMENTS})
SCRIPTS = {
    "xml_calls": {
        "answer": THINKS + ANSWER,
        "blunt": ANSWER,
        "calls": f"{THINKS}First.\n\n{WRITE}\n{xml_call('reset', card='1')}",
        "unclosed": f"{THOUGHT}\n\n{WRITE}",
        "broken": f"{THINKS}<tool_call>\n<function=write>\n{{]",
    },
    "json_calls": {"call": f"<think>\n{THINKS}<tool_call>\n{JSON_CALL}\n</tool_call>"},
    "bare_calls": {"call": JSON_CALL.replace("arguments", "parameters")},
    "alternating": {"call": f"<tool_call>\n{JSON_CALL}\n</tool_call>"},
}


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


TOOLS = [
    tool(
        "write",
        path={"type": ["string", "null"]},
        text={"type": "string", "pattern": "(?<!x)\\S"},
        mode={"anyOf": [{"type": "integer"}, {"type": "null"}]},
    ),
    tool("reset", card={"enum": [1]}),
]
VERDICT = {
    "type": "object",
    "properties": {"fits": {"const": True}},
    "required": ["fits"],
    "additionalProperties": False,
}


def turn(role, content, **fields):
    return {"role": role, "content": content, **fields}


def past_call(call_id, arguments):
    return {"id": call_id, "type": "function", "function": {"name": "f", "arguments": arguments}}


def client_of(server):
    http = httpx.Client(trust_env=False, verify=False)
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="-", max_retries=0, http_client=http)


@pytest.fixture(scope="module")
def servers(module_motley):
    def serve(form):
        path = puppet.write_puppet(module_motley.home / f"{form}.gguf", SCRIPTS[form], form)
        return module_motley.serve(path, "-t", 1, "-c", 4096)

    return {form: serve(form) for form in SCRIPTS}


@pytest.fixture
def server(servers):
    return servers["xml_calls"]


def ask(server, script, *later, **fields):
    """Returns the thought, text, calls and end of an answer that is alike whole and streamed."""
    options = {"model": "any", "messages": [turn("user", cue(script)), *later], "temperature": 0}
    options["extra_body"] = {"max_tokens": 200} | fields
    chat = client_of(server).chat.completions
    [whole] = chat.create(**options).choices
    with chat.stream(**options) as stream:
        for _ in stream:
            pass
        [streamed] = stream.current_completion_snapshot.choices

    def summary(choice):
        message = choice.message
        thought = message.model_extra.get("reasoning_content", "")
        assert message.model_extra.get("reasoning", "") == thought
        made = message.tool_calls or []
        assert len({call.id for call in made}) == len(made)
        calls = [(call.function.name, json.loads(call.function.arguments)) for call in made]
        return thought, message.content or "", calls, choice.finish_reason

    assert summary(streamed) == summary(whole)
    return summary(whole)


def prompt_of(server, messages, **fields):
    return server.post("/apply-template", messages=messages, **fields)["prompt"]


def test_a_thought_is_kept_apart_and_counted(server):
    assert ask(server, "answer") == (THOUGHT, ANSWER, [], "stop")
    assert ask(server, "answer", max_tokens=2) == ("Hm, 想一", "", [], "length")
    assert ask(server, "answer", max_tokens=1) == ("Hm,", "", [], "length")
    usage = server.post(CHAT, messages=[turn("user", "")], temperature=0)["usage"]
    tokens = len(puppet.pieces_of(f"{THOUGHT}\n</think>"))
    assert usage["completion_tokens_details"]["reasoning_tokens"] == tokens


def test_a_thought_can_stay_in_the_text(server):
    assert ask(server, "answer", reasoning_format="none")[:2] == ("", f"<think>\n{THINKS}{ANSWER}")


@pytest.mark.parametrize(
    "off",
    [
        {"reasoning_effort": "none"},
        {"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "high"},
        {"reasoning_budget_tokens": 0},
    ],
)
def test_thinking_can_be_turned_off(server, off):
    assert ask(server, "blunt", **off) == ("", ANSWER, [], "stop")


def test_a_budget_closes_the_thought(server):
    assert ask(server, "blunt", reasoning_budget_tokens=2) == ("Old 显卡", ANSWER, [], "stop")


def test_a_final_message_is_continued_in_its_text_or_its_thought(server):
    assert ask(server, "blunt", turn("assistant", "So: "))[:2] == ("", ANSWER)
    for last in (turn("assistant", "<think>\nSo: "), turn("assistant", "", reasoning="So: ")):
        assert prompt_of(server, [turn("user", ""), last]).endswith("assistant\n<think>\nSo: ")
        assert ask(server, "answer", last)[:2] == (THOUGHT, ANSWER)


@pytest.mark.parametrize("form", SCRIPTS)
def test_a_final_call_is_not_continued(servers, form):
    messages = [turn("user", "a"), turn("assistant", "", tool_calls=[past_call("1", "{}")])]
    prompt = prompt_of(servers[form], messages).removesuffix("<think>\n")
    assert prompt.endswith("<|im_end|>\n<|im_start|>assistant\n")


def test_a_schema_binds_what_follows_the_thought(server):
    form = {"type": "json_schema", "json_schema": {"name": "verdict", "schema": VERDICT}}
    thought, text, _, end = ask(server, "answer", response_format=form)
    assert (thought, json.loads(text), end) == (THOUGHT, {"fits": True}, "stop")


def test_text_and_several_calls_arrive_typed_and_exact(server):
    calls = [("write", ARGUMENTS), ("reset", {"card": 1})]
    assert ask(server, "calls", tools=TOOLS) == (THOUGHT, "First.", calls, "tool_calls")
    one = ask(server, "calls", tools=TOOLS, parallel_tool_calls=False)
    assert one[2:] == (calls[:1], "tool_calls")


@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize("form", SCRIPTS)
def test_each_form_of_call_is_read(servers, form, choice):
    script = "unclosed" if form == "xml_calls" else "call"
    tools = [tool("write", path={"type": "string"}, text={}, mode={"type": "integer"})]
    got = ask(servers[form], script, tools=tools, tool_choice=choice)
    assert got[1:] == ("", [("write", ARGUMENTS)], "tool_calls")


@pytest.mark.parametrize("form", SCRIPTS)
def test_a_named_choice_overrules_the_model(servers, form):
    choice = {"type": "function", "function": {"name": "reset"}}
    got = ask(servers[form], "call", tools=TOOLS, tool_choice=choice, reasoning_effort="none")
    assert got[1:] == ("", [("reset", {"card": 1})], "tool_calls")


def test_what_is_no_call_stays_text(server):
    assert ask(server, "calls", tools=TOOLS, tool_choice="none")[2:] == ([], "stop")
    text = SCRIPTS["xml_calls"]["broken"].removeprefix(THINKS)
    assert ask(server, "broken", tools=TOOLS) == (THOUGHT, text, [], "stop")


def test_only_allowed_functions_are_offered(server):
    subset = {"mode": "auto", "tools": [{"type": "function", "function": {"name": "reset"}}]}
    choice = {"type": "allowed_tools", "allowed_tools": subset}
    messages = [turn("user", "")]
    got = prompt_of(server, messages, tools=[{"type": "web_search"}, *TOOLS], tool_choice=choice)
    assert got == prompt_of(server, messages, tools=TOOLS[1:])


def test_a_call_that_is_cut_short_is_dropped(server):
    limit = len(puppet.pieces_of(SCRIPTS["xml_calls"]["calls"])) - 5
    got = ask(server, "calls", tools=TOOLS, max_tokens=limit)
    assert got == (THOUGHT, "First.", [("write", ARGUMENTS)], "length")


def test_the_client_completes_a_tool_loop(server):
    chat = client_of(server).chat.completions
    messages = [turn("user", cue("answer"))]
    options = {"model": "any", "tools": TOOLS, "temperature": 0}
    made = chat.create(messages=[turn("user", cue("calls"))], **options).choices[0].message
    results = [turn("tool", call.function.name, tool_call_id=call.id) for call in made.tool_calls]
    messages += [made.model_dump(), *reversed(results)]
    assert chat.create(messages=messages, **options).choices[0].message.content == ANSWER
    assert (
        f"assistant\n<think>\n{THINKS}First.{WRITE}{xml_call('reset', card='1')}<|im_end|>\n"
        "<|im_start|>tool\nwrite<|im_end|>\n<|im_start|>tool\nreset<|im_end|>\n"
    ) in prompt_of(server, messages, tools=TOOLS)


def random_history(rng):
    """Returns messages, and the texts in them that the model must see, in order."""
    texts = []

    def text():
        texts.append(f"t{len(texts)}x")
        return texts[-1]

    def message():
        role = rng.choice(["system", "developer", "user", "assistant", "tool", "function", "judge"])
        if role == "assistant" and rng.random() < 0.6:
            said = rng.choice([text, lambda: None])()
            forms = [lambda: json.dumps({"a": text()}), lambda: {"a": text()}, text, str]
            calls = [past_call(None, rng.choice(forms)()) for _ in range(rng.randrange(3))]
            return turn(role, said, tool_calls=calls)
        forms = [text, lambda: [{"type": "text", "text": text()}], lambda: f"{text()} </think>"]
        if role == "tool":
            forms += [lambda: {"a": text()}, lambda: [{"type": "file", "name": text()}]]
        return turn(role, rng.choice(forms)())

    return [message() for _ in range(rng.randint(1, 7))], texts


@pytest.mark.parametrize("form", SCRIPTS)
def test_any_history_renders_and_loses_no_text(servers, form):
    rng = random.Random(7)
    for _ in range(100):
        messages, texts = random_history(rng)
        tools = rng.choice([TOOLS, None])
        prompt = prompt_of(servers[form], messages, tools=tools)
        assert [prompt.count(text) for text in texts] == [1] * len(texts), (messages, prompt)
        assert ("reset" in prompt) == bool(tools)


@pytest.mark.parametrize(
    ("form", "messages", "want"),
    [
        (
            "xml_calls",
            [turn("system", "a"), turn("developer", "b"), turn("user", "c"), turn("system", "d")],
            ["system\na\n\nb", "user\nc", "user\nd"],
        ),
        ("xml_calls", [turn("system", "a")], ["system\na", "user\n"]),
        ("json_calls", [turn("user", "a"), turn("system", "b")], ["user\na", "system\nb"]),
        ("json_calls", [turn("tool", "a")], ["user\n", "tool\na"]),
        ("json_calls", [turn("judge", "a")], ["user\njudge: a"]),
        (
            "alternating",
            [turn("user", "a"), turn("assistant", "b"), turn("tool", "c")],
            ["user\na", "assistant\nb", "user\n<tool_response>\nc\n</tool_response>"],
        ),
        ("alternating", [turn("system", "a"), turn("user", "b")], ["user\na\n\nb"]),
        (
            "bare_calls",
            [
                turn("assistant", "a", tool_calls=[past_call("1", ""), past_call("2", '{"b":2}')]),
                turn("tool", "two", tool_call_id="2"),
                turn("tool", "one", tool_call_id="1"),
            ],
            [
                "assistant\na",
                'assistant\n{"name": "f", "parameters": {}}',
                "tool\none",
                'assistant\n{"name": "f", "parameters": {"b": 2}}',
                "tool\ntwo",
            ],
        ),
    ],
)
def test_a_history_changes_only_as_far_as_the_template_needs(servers, form, messages, want):
    prompt = prompt_of(servers[form], messages, add_generation_prompt=False)
    assert prompt == "".join(f"<|im_start|>{each}<|im_end|>\n" for each in want)


FUSSY = """
{%- for m in messages -%}
  {{- raise_exception('Too long.') if m.content | length > (20 if m.role == 'system' else 99) -}}
  {{- m.role ~ ':' ~ m.content ~ ';' -}}
{%- endfor -%}
<think>"""


def test_a_template_with_whims_and_no_switch(motley):
    path = puppet.write_puppet(motley.home / "m.gguf", {"blunt": ANSWER})
    (motley.home / "t.jinja").write_text(FUSSY)
    server = motley.serve(path, "-t", 1, "--chat-template-file", "t.jinja")
    assert ask(server, "blunt", reasoning_effort="none") == ("", ANSWER, [], "stop")

    def messages(length):
        return [turn("system", "s" * length), turn("user", "u")]

    assert prompt_of(server, messages(1)) == "system:s;user:u;<think>"
    assert prompt_of(server, messages(30)) == f"user:{'s' * 30}\n\nu;<think>"
    response = server.http.post(CHAT, json={"messages": messages(100)})
    assert response.status_code == 400 and "Too long." in response.text


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tool_choice": "required"}, "`tools` has no function"),
        ({"tools": TOOLS, "tool_choice": {"function": {"name": "nope"}}}, "one of `tools`"),
        ({"tools": TOOLS, "tool_choice": 5}, "`tool_choice`"),
        ({"tools": [{"type": "function"}]}, "`tools[0]`"),
        ({"reasoning_format": "loud"}, "`reasoning_format`"),
        ({"response_format": {"type": "json_object"}, "grammar": 'root ::= "a"'}, "both"),
        ({"n": 0}, "from 1 to 128"),
    ],
)
def test_a_wrong_request_is_refused_before_the_stream(server, fields, words):
    body = {"messages": [turn("user", "")], "stream": True} | fields
    response = server.http.post(CHAT, json=body)
    assert response.status_code == 400 and words in response.json()["error"]["message"]


def test_choices_differ_by_their_seeds_and_count_the_prompt_once(server):
    noise = {"logit_bias": dict.fromkeys(tiny_vocabulary.PRINTABLE, 1000), "max_tokens": 6}
    options = {"model": "any", "messages": [turn("user", "a" * 200)], **noise}
    options["reasoning_effort"] = "none"
    chat = client_of(server).chat.completions
    alone = [chat.create(**options, seed=seed) for seed in (4, 5, 6)]
    want = [each.choices[0].message.content for each in alone]
    assert len(set(want)) == 3

    whole = chat.create(**options, seed=4, n=3)
    with chat.stream(**options, seed=4, n=3, stream_options={"include_usage": True}) as stream:
        streamed = stream.until_done().current_completion_snapshot
    for reply in (whole, streamed):
        assert [(c.index, c.message.content) for c in reply.choices] == list(enumerate(want))
        assert reply.usage.prompt_tokens == alone[0].usage.prompt_tokens
        assert reply.usage.completion_tokens == 18


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_completion_takes_several_prompts(server):
    completions = client_of(server).completions
    options = {"model": "any", "temperature": 0, "n": 2}
    reply = completions.create(prompt=[cue("blunt"), "ab"], **options)
    assert [choice.text for choice in reply.choices] == [ANSWER] * 2 + [THINKS + ANSWER] * 2
    with pytest.raises(openai.BadRequestError, match="context"):
        completions.create(prompt=["a", "1" * 5000], stream=True, **options)


def test_a_stream_reports_progress_on_request(server):
    body = {"messages": [turn("user", "1" * 600)], "max_tokens": 1, "return_progress": True}
    *events, _ = server.stream(CHAT, **body)
    *_, last = (each for event in events if (each := json.loads(event).get("prompt_progress")))
    assert last["processed"] == last["total"] > 600


def test_the_trained_model_remembers_and_keeps_to_schemas(motley, trained_model):
    chat = client_of(motley.serve(trained_model, "-c", 1024)).chat.completions
    messages = []

    def say(text, **fields):
        messages.append(turn("user", text))
        options = {"model": "any", "temperature": 0, "max_tokens": 40}
        message = chat.create(messages=messages, **options | fields).choices[0].message
        messages.append(message)
        return message

    say("Hello, my name is Ada and I live in Paris.", max_tokens=12)
    assert "Paris" in say("Which city do I live in?").content
    city = {"type": "string", "maxLength": 20}
    schema = VERDICT | {"properties": {"city": city}, "required": ["city"]}
    form = {"type": "json_schema", "json_schema": {"name": "home", "schema": schema}}
    assert json.loads(say("Give my city as JSON.", response_format=form).content) == {
        "city": "Paris"
    }
