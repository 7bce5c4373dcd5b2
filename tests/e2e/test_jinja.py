"""Chat templates against Python's Jinja2, set up as transformers sets it up."""

import datetime
import io
import json
import random
import subprocess

import pytest
from jinja2 import TemplateError, nodes
from jinja2.ext import Extension
from jinja2.sandbox import ImmutableSandboxedEnvironment


class Generation(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser):
        next(parser.stream)
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("run"), [], [], body)

    def run(self, caller):
        return caller()


def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def raise_exception(message):
    raise TemplateError(message)


JINJA = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", Generation]
)
JINJA.filters["tojson"] = tojson
JINJA.globals.update(
    raise_exception=raise_exception,
    strftime_now=lambda pattern: datetime.datetime.now().strftime(pattern),
    bos_token="<s>",
    eos_token="</s>",
    add_generation_prompt=True,
    tools=None,
    documents=None,
)


def render_in_python(source, variables):
    """Returns None for any error."""
    try:
        return JINJA.from_string(source).render(variables)
    except Exception:
        return None


def render_in_motley(program, cases):
    """Returns (succeeded, text or message) for each (source, variables)."""
    parts = [part.encode() for source, values in cases for part in (source, json.dumps(values))]
    frames = b"".join(b"%d\n%b" % (len(part), part) for part in parts)
    run = subprocess.run([program], input=frames, stdout=subprocess.PIPE, check=True, timeout=300)
    output = io.BytesIO(run.stdout)

    def read():
        return output.read(int(output.readline())).decode()

    return [(read() == "ok", read()) for _ in cases]


@pytest.fixture
def compare(test_bin):
    """Asserts the same text, or an error from both. Returns what Python rendered."""

    def check(sources, variables):
        cases = [(source, variables) for source in sources]
        wanted = [render_in_python(*case) for case in cases]
        results = render_in_motley(test_bin / "render_templates", cases)
        differences = [
            f"{source!r}: {text!r}, but Python gives {want!r}"
            for source, want, (succeeded, text) in zip(sources, wanted, results, strict=True)
            if want != (text if succeeded else None)
        ]
        assert not differences, "\n".join(differences[:20])
        return wanted

    return check


VARIABLES = {
    "text": '\u3000 Naïve 你好 it\'s <b>"x"</b>\r\n\n\tEnd-of (line)😀\x1f ',
    "odd": "\x00\x7f\x85\xa0\xad\u200b\u2028\U000e0001\\ß",
    "words": ["pear", "Apple", "fig", "apple", "", "中"],
    "numbers": [3, -1, 0, 7, 3],
    "floats": [0.1, -0.0, 1e16, 1e15, 1e-4, 1e-5, 123456789.125, 2.5e-300, 1.0],
    "huge": 18446744073709551615,
    "nothing": None,
    "schema": {"type": "array", "items": {"enum": [1, None, True]}, "B": {}, "a": []},
    "people": [
        {"name": "b", "age": 3, "pet": {"kind": "cat"}},
        {"name": "A", "age": 3, "pet": {"kind": "dog"}},
        {"name": "c", "age": 1, "pet": {}},
    ],
}

EXPRESSIONS = r"""
floats, huge, nothing, [text, odd], schema, (1,), (), {1: 2, 1.0: 3, none: (4, 5)}, [missing]
'a\n\t\\\'\x41\u4e2d\U0001F600\101\q' "b", 1_000, 0x1F, 0b11, 0o17, 1e3, 1_0.5E-2, [[1, 2]].0.1
7 // -2, -7 % 3, 7.5 // -2, -7.5 % 2, 2 ** 3 ** 2, 2 ** -1, 1 / 4, true + true, -numbers[0] | abs
1 < 2 < 3, 1 < 3 < 2, 1 == 1.0, [1] == (1,), not 1 in [1], 1 not in [2], 'a' ~ 1 * 2 ~ none
0 or '' or 'x', 1 and [], ('a' if 0) is defined, 1 if 0 else 2 if 0 else 3, 'a' in missing
schema.items is callable, schema['items'], schema['keys'] is defined, schema.get('z', 4), schema.z
schema.keys(), schema.values(), schema.items(), schema | items | list, schema | dictsort(true)
{'a': 2, 'b': 1} | dictsort(by='value', reverse=true), dict(z=1, **schema), dict([(1, 2)])
schema | tojson, schema | tojson(indent=2), schema | tojson(indent='\t', sort_keys=true)
[text, odd, floats, huge] | tojson, [text, odd] | tojson(true), {1: 2, none: 3} | tojson(indent=0)
schema | tojson(separators=(',', ':')), ('inf' | float, 'nan' | float) | tojson
people | map(attribute='pet.kind', default='?') | list, people | map(attribute='name') | join
people | sort(attribute='age,name'), people | sort(true, attribute='age'), people | sum('age')
people | selectattr('age', '==', 3) | rejectattr('name', 'lower') | list, nothing | select | list
people | max(attribute='name'), people | unique(attribute='age') | list, people | join('/', 'age')
'y' if [] | select else 'n', words | map('replace', 'p', 'P', 1) | list, words | reject | list
missing | default('d'), nothing | d('d'), '' | d('d', true), missing | length, [] | first
'12' | int, ' 1_0 ' | int, '4.9' | int, 'x' | int(7), '0x1f' | int(base=16), -2.7 | int, [] | float
2.5 | round, 2.675 | round(2), 3 | round, 2.11 | round(1, 'ceil'), 2.19 | round(1, 'floor')
'<' + '<' | safe + '&', '<' ~ '<' | safe, text | e, text | e | e, ['a' | safe], odd.upper()
'%s|%5s|%-3d|%05.1f|%r|%%' % (nothing, '中', 4, -2.25, 'a'), '%(type).2s' % schema, '%d' | format(3)
'{}{{}}{!r}'.format(1, 'a'), '{1}{0}{x:*^6}|{0:03d}|{y:.2f}|{x:4}|'.format(1, 2, x='中', y=0.5)
text.startswith(('x', '\u3000')), text.endswith('e', 0, 7), text.find('e', -12), text.index('你')
range(3) | list, range(5, 0, -2) | list, numbers.index(7), numbers.count(3), 'a'.center(4, '*')
9 is divisibleby 3, 1 is not odd, 1 is in [1], 1 is sameas true, true is true, 2 is ge(2)
strftime_now('%Y') | length, strftime_now('%z|%%'), bos_token, eos_token, tools
""".strip().splitlines()

STATEMENTS = [
    "a\r\nb\rc\n\n",
    "{ {a} }{#- {{ -#} \n{% raw -%} {{ a }}\n  {% endraw %}\n{% raw %}\n{%{% endraw %}{{ {1: {}}}}",
    "{% for w in words if w %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0 }}"
    "{{ loop.first, loop.last, loop.length, loop.previtem, loop.nextitem, loop.depth }}"
    "{{ loop.cycle('x', 'y') }}{{ loop.changed(w | length) }}{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ a, b, c }}{% else %}none{% endfor %}{{ a }}",
    "{% for n in numbers %}{% if n < 0 %}{% continue %}{% elif n > 5 %}{% break %}{% endif %}"
    "{{ n }}{% endfor %}{% for n in missing %}{% else %}empty{% endfor %}",
    "{% for n in numbers %}{% break %}{% else %}no turn ended{% endfor %}",
    "{% set x = 1 %}{% for n in numbers %}{{ x }}{% set x = n %}{{ x }}{% endfor %}{{ x }}"
    "{% if true %}{% set x = 2 %}{% endif %}{{ x }}{% with x = 3, y = x %}{{ x, y }}{% endwith %}",
    "{% for a in 'ab' %}{% for b in 'cde' if loop.first %}{{ loop.length }}{% endfor %}"
    "{{ loop.length }}{% endfor %}",
    "{% set n = namespace({'a': 1}, done=false) %}{% for x in numbers if not n.done %}"
    "{% set n.a, n.done = n.a + x, x == 0 %}{% endfor %}{{ n.a, n['done'], n.z }}",
    "{% macro m(a, b=a * 2, c=none) %}{{ a, b, c, late, n }}{% set late = 0 %}{% endmacro %}"
    "{% set late = 5 %}{% for n in [1] %}{{ m(n) }}{{ m(c=1, *[3]) }}{% endfor %}{{ late }}",
    "{% macro m(a) %}{{ a, varargs, kwargs }}{% endmacro %}{{ m(1, 2, z=3) | upper }}{{ m() }}",
    "{% macro each(l) %}{% for x in l %}<{{ caller(x) }}>{% endfor %}{% endmacro %}"
    "{% call(x) each(numbers) %}{{ x + 1 }}{% endcall %}",
    "{% set a | trim | upper %} x{% set b = 1 %} {% endset %}{{ a, b }}"
    "{% filter replace('a', 'b') | title %}aa{% endfilter %}",
    "{% generation %}\n{% set x = 1 %}{{ x }}{% endgeneration %}{{ x }}",
]

ERRORS = [
    *("{{ missing.a }}", "{{ missing + 1 }}", "{{ 'a' + 1 }}", "{{ 1 / 0 }}", "{{ 1 < 'a' }}"),
    *("{{ nothing | length }}", "{% for x in nothing %}{% endfor %}", "{{ words.append(1) }}"),
    *("{{ schema.pop('a') }}", "{% set schema.a = 1 %}", "{% set a, b = [1] %}", "{{ [] in {} }}"),
    *("{{ missing | tojson }}", "{{ text.split('') }}", "{{ '%s %s' % 1 }}", "{{ range(100001) }}"),
    *("{{ raise_exception('no') }}", "{{ a b }}", "{% endif %}", "{{ (1 }}", "{{ words[::0] }}"),
]

CHAT_TEMPLATE = r"""
{%- macro type_of(schema) -%}
  {%- if schema.type == 'array' -%}
    {{ type_of(schema['items']) }}[]
  {%- elif schema.enum is defined -%}
    {{ schema.enum | map('tojson') | join(' | ') }}
  {%- else -%}
    {{ schema.type }}
  {%- endif -%}
{%- endmacro -%}
{{ bos_token }}
{% for tool in tools or [] %}
  {% for name, schema in tool.function.parameters.properties | items %}
{{ tool.function.name }}.{{ name }}: {{ type_of(schema) }}
  {% endfor %}
{% endfor %}
{% set last = namespace(question=-1) %}
{% for message in messages[::-1] if message.role == 'user' and last.question < 0 %}
  {% set last.question = messages.index(message) %}
{% endfor %}
{% for message in messages %}
  {% set content = message.content or '' %}
  {% if content is not string %}
    {% set content = content | selectattr('type', 'eq', 'text') | join('\n', attribute='text') %}
  {% endif %}
  {% if loop.index0 < last.question %}
    {% set content = content.split('</think>')[-1].lstrip('\n') %}
  {% endif %}
[{{ message.role | upper }}] {{ content | trim | indent(2) }}
  {% for call in message.get('tool_calls', []) %}
    {{- call.function | tojson }}{{ ',' if not loop.last }}
  {% endfor %}
{% endfor %}
{{ '[ASSISTANT]' if add_generation_prompt }}
"""


@pytest.mark.filterwarnings("ignore:.*invalid escape sequence")
def test_expressions_and_statements(compare):
    sources = [f"{{{{ {line} }}}}" for line in EXPRESSIONS] + STATEMENTS
    assert None not in compare(sources, VARIABLES)


def test_errors(compare):
    assert set(compare(ERRORS, VARIABLES)) == {None}


def test_a_conversation_with_tools_and_reasoning(compare):
    properties = {"cities": {"type": "array", "items": {"type": "string"}}}
    properties |= {"unit": {"enum": ["°C", None]}}
    call = {"function": {"name": "weather", "arguments": {"cities": ["北京"], "days": 1.5}}}
    parts = [{"type": "text", "text": "Is it\ncold?"}, {"type": "image"}]
    variables = {
        "tools": [{"function": {"name": "weather", "parameters": {"properties": properties}}}],
        "messages": [
            {"role": "user", "content": parts},
            {"role": "assistant", "content": None, "tool_calls": [call, call]},
            {"role": "tool", "content": '{"low": -3}'},
            {"role": "assistant", "content": "<think>Below zero.</think>\n\nYes."},
            {"role": "user", "content": " 谢谢 "},
        ],
    }
    assert None not in compare([CHAT_TEMPLATE, CHAT_TEMPLATE.replace("\n", "\r\n")], variables)


# For each type, some leaves and then some forms. $S, $I, $F, $B and $L are a string, an integer,
# a float, a boolean and a list of strings; $K is a small integer and $X is anything.
GRAMMAR = {
    "S": (
        ["text", "odd[:-1]", "words[1]", "''", "' '", "'p'", "'e'", "'\\n'", "'中a b'"],
        "$S + $S; $X ~ $X; $S * $K; $S[$K:]; $S[:$K]; $S[$K:$K:$K]; $S[::-1]; $S[$K] ~ ''; "
        "$S.strip(); $S.lstrip($S); $S.rstrip($S); $S | trim; $S.upper(); $S | lower; $S.title(); "
        "$S | title; $S | capitalize; $S.replace($S, $S); $S | replace($S, $S, $K); $S.join($L); "
        "$L | join($S); $X | string; $X | tojson; $X | tojson(indent=$K); $S | center($K * 3); "
        "$S | indent($K, $B, $B); $S | reverse; $S.removeprefix($S); $S.removesuffix($S); "
        "$S if $X else $S; $S or $S; $S.rjust($K * 3); $L | max ~ $L | last; '%s.' % $I",
    ),
    "I": (
        ["0", "1", "-3", "17", "numbers[1]"],
        "$I + $I; $I - $I * $I; $I // $I; $I % $I; -$I; $I | abs; $S | length; $L | count; "
        "$S.find($S); $S.rfind($S); $S.count($S); $F | int; $B + $I; [$I, $I] | min; $I and $I",
    ),
    "F": (
        ["0.1", "-2.5", "1e-5", "floats[6]"],
        "$F + $I; $F * $I; $I / $I; $F // $I; $F % $F; $F | round(2); $I | float; -$F; $F | abs",
    ),
    "B": (
        ["true", "false"],
        "$X == $X; $X != $X; $S < $S; $I <= $F < $I; $L > $L; $S in $S; $S not in $L; not $X; "
        "$S in schema; $S.startswith($S); $S.endswith($S); $S.isspace(); $S.isalpha(); "
        "$S is lower; $I is even; $X is string; $X is iterable; $X is sequence; $X is number; "
        "$X is mapping; $X is not none",
    ),
    "L": (
        ["words", "[]", "['b', 'a']"],
        "[$S, $S]; $L + $L; $L * $K; $L[$K:$K]; $L[$K::$K]; $S.split(); $S.split($S, $K); "
        "$S.rsplit($S, $K); $S.split(none, $K); $S.rsplit(none, $K); $S.splitlines($B); "
        "$S.partition($S) | list; $S.rpartition($S) | list; $S | list; $L | sort($B, $B); "
        "$L | unique | list; $L | reverse | list; $L | select | list; $L | map('trim') | list",
    ),
    "K": (["-2", "-1", "0", "1", "2", "3", "numbers[3]"], "$K"),
    "X": (["none", "schema", "floats"], "$S; $I; $F; $B; $L; [$X, $X]; {$S: $X}; ($X,)"),
}


def random_expression(rng, kind, depth):
    leaves, forms = GRAMMAR[kind]
    if depth <= 0 or rng.random() < 0.1:
        return rng.choice(leaves)
    start, *rest = rng.choice(forms.split("; ")).split("$")
    return start + "".join(f"({random_expression(rng, r[0], depth - 1)}){r[1:]}" for r in rest)


@pytest.mark.parametrize("kind", "SIFBL")
def test_random_expressions(compare, kind):
    rng = random.Random(kind)
    sources = [f"{{{{ [{random_expression(rng, kind, 1 + i % 3)}] }}}}" for i in range(400)]
    assert compare(sources, VARIABLES).count(None) < 150


def test_random_precedence(compare):
    rng = random.Random(0)
    operands = ["1", "2", "0", "-3", "numbers[0]", "-2 | abs", "4 is even", "1.5", "true"]
    operators = ["+", "-", "*", "/", "//", "%", "<", "==", "and", "or", "and not", "if 1 else"]
    sources = [
        "{{ "
        + "".join(f"{rng.choice(operands)} {rng.choice(operators)} " for _ in range(4))
        + "5}}"
        for _ in range(400)
    ]
    assert compare(sources, VARIABLES).count(None) < 150


def test_random_whitespace_control(compare):
    rng = random.Random(0)

    def gap():
        return "".join(rng.choices(["", " ", "\t", "\n", "\n", "\r\n", "x", "\u00a0"], k=3))

    def tag(opener, body, closer):
        signs = ["", "", "-", "+"]
        last = rng.choice(signs[:3] if closer == "}}" or body == "raw" else signs)
        return f"{gap()}{opener}{rng.choice(signs)} {body} {last}{closer}"

    def piece():
        first, last = rng.choice([("if true", "endif"), ("raw", "endraw")])
        inner = rng.choice([tag("{{", "1", "}}"), tag("{#", "c", "#}"), ""])
        return tag("{%", first, "%}") + inner + tag("{%", last, "%}")

    assert None not in compare([piece() + piece() + gap() for _ in range(500)], {})
