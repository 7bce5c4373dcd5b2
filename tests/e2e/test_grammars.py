"""Answers that are bound to a grammar or a schema. tests/grammar has the details of each."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from jsonschema import Draft202012Validator

from support.completions import SAMPLED, assert_identical, complete, random_prompt
from support.tiny_vocabulary import PIECES

PROMPT = random_prompt(9)
HELLO = [{"role": "user", "content": "Hello"}]
# Random weights would stay in a string or a list for long.
BRIEF = {"logit_bias": [[ord(mark), 5] for mark in '"]}']}

WORDS = [b"the ", b"and1", b"and2", "é".encode()]
GBNF = 'root ::= ("the " | "and" [12] | "é")+'
DRAFTS = "--spec-draft-n-min 3 --spec-draft-n-max 3 --spec-type"


def can_go_on(text):
    *_, rest = re.split(rb"^(?:" + b"|".join(WORDS) + rb")*", text, maxsplit=1)
    return any(word.startswith(rest) for word in WORDS)


def assert_takes_the_likeliest_allowed(got):
    text = b""
    for token, logprobs in zip(got.tokens, got.logprobs, strict=True):
        allowed = [each for each, piece in enumerate(PIECES) if can_go_on(text + piece)]
        assert token == max(allowed, key=logprobs.__getitem__), text
        text += PIECES[token]


def validate(text, schema):
    checker = Draft202012Validator.FORMAT_CHECKER
    Draft202012Validator(schema, format_checker=checker).validate(json.loads(text))


def random_schema(rng, depth):
    low = rng.randint(-300, 300)
    choices = [
        {"type": ["boolean", "null"]},
        {"enum": ['a"\\', 1.5, [None], {"是": 1}]},
        {"type": "integer", "minimum": low, "maximum": low + rng.randint(0, 999)},
        {"type": "number", "exclusiveMinimum": low / 8, "exclusiveMaximum": low / 8 + 0.3},
        {"type": "string", "minLength": rng.randint(0, 3), "maxLength": rng.randint(3, 6)},
        {"type": "string", "pattern": r'^(a|[b-d"]{2})\\\d?[^a-z]$'},
        {"type": "string", "format": rng.choice(["date", "ipv4", "uuid"])},
        {"$ref": "#/$defs/chain"},
    ]
    if depth == 0:
        return rng.choice(choices)
    a, b, c = (random_schema(rng, rng.randrange(depth)) for _ in range(3))
    properties = {"type": "object", "properties": {"a": a, "ab": b}}
    choices = [
        {"type": "array", "items": a, "minItems": rng.randint(0, 2), "maxItems": 2},
        {"type": "array", "prefixItems": [a, b], "items": c, "minItems": 1, "maxItems": 3},
        properties | {"required": ["ab"], "additionalProperties": False},
        properties | {"required": ["c"], "additionalProperties": c},
        {"allOf": [properties, {"properties": {"c": c}, "required": ["a", "c"]}]},
        {"anyOf": [a, b, c]},
    ]
    return rng.choice(choices)


@pytest.fixture(scope="module")
def model(tiny_model):
    return tiny_model("qwen35moe", mtp=True, layers=2)


@pytest.fixture(scope="module")
def server(module_motley, model):
    return module_motley.serve(model.path, *DRAFTS.split(), "draft-mtp")


def test_answers_are_valid_under_random_schemas(server):
    chain = {"type": "array", "items": {"$ref": "#/$defs/chain"}, "maxItems": 1}
    whole = 0
    for seed in range(60):
        schema = random_schema(random.Random(seed), 2) | {"$defs": {"chain": chain}}
        settings = SAMPLED | BRIEF | {"seed": seed, "json_schema": schema}
        reply = server.post("/completion", prompt=PROMPT, n_predict=150, **settings)
        if reply["stop_type"] == "eos":
            validate(reply["content"], schema)
            whole += 1
    assert whole >= 50


def test_json_mode_gives_an_object(server):
    settings = {"logit_bias": {ord('"'): 7, ord("}"): 6}, "temperature": 1, "max_tokens": 400}
    for seed in range(5):
        [choice] = server.post(
            "/v1/chat/completions",
            messages=HELLO,
            response_format={"type": "json_object"},
            seed=seed,
            **settings,
        )["choices"]
        assert choice["finish_reason"] == "stop"
        assert isinstance(json.loads(choice["message"]["content"]), dict)


@pytest.mark.parametrize("split", ["", "--devices cpu,cpu", "--devices cpu,cpu -sm tensor"])
def test_masks_reach_the_sampler_and_drafts_change_nothing(motley, model, split):
    asks = [{"grammar": GBNF}, {}, {"grammar": GBNF} | SAMPLED]
    plain = motley.serve(model.path, "--spec-type", "none", *split.split())
    wants = [complete(plain, PROMPT, 40, **ask) for ask in asks]
    assert_takes_the_likeliest_allowed(wants[0])
    assert can_go_on(b"".join(PIECES[token] for token in wants[2].tokens))
    for drafting in ("draft-mtp", "ngram"):
        server = motley.serve(model.path, *DRAFTS.split(), drafting, *split.split())
        # At once, so that rows with masks and without share steps.
        with ThreadPoolExecutor(len(asks)) as pool:
            answers = [pool.submit(complete, server, PROMPT, 40, **ask) for ask in asks]
        for got, want in zip(answers, wants, strict=True):
            assert_identical(got.result(), want)
    assert answers[0].result().accepted_drafts > 0


def test_on_cards(rig, model):
    flags = f"-c 256 --devices cuda:0,cuda:1 -sm tensor {DRAFTS} ngram"
    got = complete(rig("p100,p104").serve(model.path, *flags.split()), PROMPT, 20, grammar=GBNF)
    assert_takes_the_likeliest_allowed(got)
    assert got.accepted_drafts > 0


@pytest.mark.parametrize(
    ("fields", "content"),
    [
        ({}, "是777"),
        ({"ignore_eos": True}, "是777"),
        ({"logit_bias": [[ord("7"), False]]}, "是"),
    ],
)
def test_an_answer_ends_when_nothing_is_left(server, fields, content):
    grammar = 'root ::= "是" [7]{3}'
    reply = server.post("/completion", prompt=PROMPT, n_predict=20, grammar=grammar, **fields)
    assert reply["content"] == content


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"grammar": "root ::= a"}, "line 1, column 10"),
        ({"grammar": "root ::= " + "(" * 100_000}, "nest deeper"),
        ({"grammar": 'root ::= ((("a"{9,999}){1,999}){1,999}){999}'}, "too many ways"),
        ({"json_schema": {"type": "text"}}, '"text"'),
        ({"json_schema": {"$ref": "#/nothing"}}, "#/nothing"),
    ],
)
def test_a_bad_one_fails_alone(server, fields, message):
    response = server.http.post("/completion", json={"prompt": PROMPT, "n_predict": 1500} | fields)
    assert response.status_code == 400
    assert message in response.json()["error"]["message"]
    assert server.post("/completion", prompt=PROMPT, grammar='root ::= "ok"')["content"] == "ok"
