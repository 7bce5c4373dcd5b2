"""Writes valid inputs for each target of motley-fuzz, into FOLDER/TARGET.

PYTHONPATH=tests/e2e build/venv/bin/python tests/fuzz/seeds.py FOLDER
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from support.puppet import template, xml_call
from support.tiny_models import ARCHITECTURES, tiny_spec, write_model

Seeds = Iterator[str | bytes]

SCHEMA = {
    "type": "object",
    "properties": {
        "x": {"type": ["integer", "null"], "minimum": -5, "exclusiveMaximum": 300},
        "y": {"anyOf": [{"enum": ["a", 1]}, {"$ref": "#/$defs/list"}]},
    },
    "required": ["x"],
    "additionalProperties": {"type": "string", "minLength": 1, "maxLength": 9},
    "$defs": {"list": {"type": "array", "items": {"$ref": "#"}, "maxItems": 2}},
}


def gguf() -> Seeds:
    """Nearly all of their bytes are header."""
    sizes: dict[str, Any] = {"layers": 2, "width": 4, "heads": 2, "kv_heads": 1}
    sizes |= {"head_size": 32, "ffn_width": 2, "shared_ffn_width": 2, "experts": 2}
    sizes |= {"delta_key_heads": 1, "delta_value_heads": 1}
    specs = [tiny_spec(name, "F16", mtp=name == "qwen35", **sizes) for name in ARCHITECTURES]
    specs += [tiny_spec("qwen35moe", "F16", like_ollama=True, **sizes)]
    specs += [tiny_spec("qwen2", "F32", rope_scaling="yarn", **sizes)]
    with tempfile.TemporaryDirectory() as folder:
        for spec in specs:
            yield write_model(spec, Path(folder) / "seed.gguf").path.read_bytes()


def safetensors_() -> Seeds:
    yield safetensors.numpy.save({"a": np.ones((2, 3), np.float32)}, {"format": "pt"})
    yield safetensors.numpy.save(
        {"a": np.ones((1, 2, 2), np.float16), "b": np.ones(0, np.float32), "c": np.arange(2)}
    )


def jinja() -> Seeds:
    yield from map(template, ("bare_calls", "json_calls", "xml_calls"))
    yield (
        "{% macro m(a, b=2) %}{{ a ~ b }}{% endmacro %}{% set n = namespace(i=0) %}"
        "{% for x in range(9)[::-2] if x is odd or x > 3 %}{% set n.i = n.i + x ** 2 // 3 % 5 %}"
        "{{ m(loop.index0, b=x / 2) }}{% if loop.last %}{% break %}{% endif %}"
        "{% else %}-{% endfor %}{# note #}{% raw %}{{{% endraw %}"
    )
    yield (
        "{{ text.strip().split(',')[-1][1:] | upper | replace('B', 'é' * 3) | indent(2) }}"
        "{{ '%s %5.2f %d' % (text, 1.5, 7) }}{{ '{} {a}'.format(1, a=[none]) }}"
        "{{ messages | selectattr('role', 'in', ['user']) | map(attribute='content') | join }}"
        "{{ tools | tojson(indent=2) }}{{ {'b': 1, 'a': 2} | dictsort | first | length }}"
        "{{ [3, 1] | sort | unique | reverse | list }}{{ '12' | int + 2.5 | round | abs }}"
    )


def gbnf() -> Seeds:
    yield 'root ::= sum "=" [0-9]{1,3}  # a comment\nsum ::= sum [-+] sum | "(" sum ")" | [a-z]+'
    yield r'root ::= ("\u00e9\x41" | [^"\\\n是-😀]{2,} .?)* "\U0001F600"{200,900}'
    yield 'root ::= <tag> !<control>* <[1]> tail\ntail ::= (" " tail)? | <end>'


def schema() -> Seeds:
    number = {"type": "number", "minimum": 0.25, "maximum": 1e6, "exclusiveMinimum": True}
    for each in (
        SCHEMA,
        {"prefixItems": [number, {"const": {"a": [1]}}], "items": False, "minItems": 1},
        {"items": [{"format": "date-time"}], "additionalItems": {"format": "email"}},
        {"allOf": [{"pattern": r"^(?:a|[^\d\u00e9-\u00ff])+?\.\w{1,3}$|x"}, {"maxLength": 9}]},
        {"oneOf": [{"patternProperties": {"^a": True}}, {"propertyNames": {"format": "uuid"}}]},
    ):
        yield json.dumps(each, separators=(",", ":"))


def tool_call() -> Seeds:
    call = '{"name": "f", "arguments": {"x": 007, "y": [\'é\\u00e9\', True, {"z": -1.5e3},]}}'
    for settings, answer in (
        (12, f"<think>Hm.</think>\n\nSo:\n<tool_call>\n{call}\n</tool_call>"),
        (13, "Hm.\n" + xml_call("f", x="12", y="[{}]", z="<b>") + "\n" + xml_call("f")),
        (5, '<|python_tag|>{"name": "f", "parameters": {"x": "3"}}'),
    ):
        yield f"{chr(settings)}\2{json.dumps(SCHEMA)}\0{answer}"


def topology() -> Seeds:
    matrix = (
        "\tGPU0\tGPU1\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\n"
        "GPU0\t X \tNV2\tPIX\t0-3,8\t0\t\tN/A\n"
        "GPU1\tNV2\t X \tSYS\t4-7\t1\t\tN/A\n"
        "NIC0\tPIX\tSYS\t X \t\t\n"
    )
    yield from (matrix, matrix.expandtabs(), matrix.encode("utf-16"))

    def part(kind: str, inside: str = "", more: str = "") -> str:
        sets = " ".join(f'{a}{b}="0x1"' for a in ("", "complete_") for b in ("cpuset", "nodeset"))
        return f'<object type="{kind}" os_index="0" {sets} {more}>{inside}</object>\n'

    cards = "".join(
        f'<object type="PCIDev" gp_index="10{bus}" pci_busid="0000:0{bus}:00.0" '
        'pci_type="0302 [10de:15f8] [0000:0000] a1" pci_link_speed="4.0"/>\n'
        for bus in (1, 2)
    )
    bus = f'<object type="Bridge" bridge_type="0-1" bridge_pci="0000:[00-ff]">{cards}</object>'
    package = part("NUMANode", more='local_memory="8589934592"') + part("Core", part("PU")) + bus
    machine = part("Machine", part("Package", package))
    yield f'<?xml version="1.0"?>\n<topology version="2.0">\n{machine}</topology>\n'

    rates = {"origin": "measured", "bytes_per_second": 5e11, "fp32_ops_per_second": 9e12}
    card = {"name": "Tesla P100", "sm": 60, "memory_bytes": 2**34, "numa_node": 0, "cpus": [0]}
    card |= {"pcie": {"generation": 3, "width": 16}, "celsius": 40, "rates": rates}
    cores = [{"cpus": [0, 1], "kind": "performance", "speed": 1}]
    node = {"index": 0, "socket": 0, "cpu_name": "Xeon", "memory_bytes": 2**35, "cores": cores}
    link = {"a": 0, "b": 1, "kind": "PIX", "bytes_per_second": 1e10, "measured": True}
    yield json.dumps({"version": 1, "gpus": [card, {}], "links": [link], "numa_nodes": [node]})


TARGETS = (gguf, safetensors_, jinja, gbnf, schema, tool_call, topology)


def main() -> None:
    for target in TARGETS:
        folder = Path(sys.argv[1]) / target.__name__.rstrip("_")
        folder.mkdir(parents=True, exist_ok=True)
        for i, seed in enumerate(target()):
            (folder / f"seed-{i}").write_bytes(seed.encode() if isinstance(seed, str) else seed)


if __name__ == "__main__":
    main()
