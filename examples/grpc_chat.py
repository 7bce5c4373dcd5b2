#!/usr/bin/env python3
"""Asks a motley server a question over gRPC, and lends its model one tool.

    pip install grpcio grpcio-tools
    motley serve model.gguf --grpc-port 50051 &
    python3 grpc_chat.py 127.0.0.1:50051 "Spell 'motley' backwards."

It compiles inference.proto as it starts, from the installation whose `motley` is on the PATH.
A key is taken from MOTLEY_API_KEY.
"""

import argparse
import json
import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import grpc

MAX_ROUNDS = 8
REVERSE = {
    "name": "reverse",
    "description": "Spells a text backwards.",
    "parameters_json": json.dumps(
        {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
    ),
}


def installed_protos() -> Path:
    if program := shutil.which("motley"):
        for prefix in Path(program).resolve().parents:
            if (folder := prefix / "share/motley/proto").is_dir():
                return folder
    sys.exit("No installed motley is on the PATH. Pass --protos the proto/ of a checkout.")


def show_answer(events: Iterable[Any]) -> dict[str, Any]:
    """Prints an answer as it comes, and returns it as the conversation's next message."""
    content, reasoning, calls = "", "", []
    for event in events:
        print(event.delta.reasoning, end="", file=sys.stderr, flush=True)
        print(event.delta.text, end="", flush=True)
        reasoning += event.delta.reasoning
        content += event.delta.text
        calls += list(event.delta.tool_calls)
    return {"role": "assistant", "content": content, "reasoning": reasoning, "tool_calls": calls}


def run_tool(call: Any) -> dict[str, Any]:
    text = json.loads(call.arguments_json).get("text")
    fits = call.name == REVERSE["name"] and isinstance(text, str)
    result = text[::-1] if fits else "The only tool is reverse(text)."
    print(f"\n{call.name}({call.arguments_json}) = {result}", file=sys.stderr)
    return {"role": "tool", "tool_call_id": call.id, "content": result}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("address", help="the HOST:PORT for gRPC that `motley serve` printed")
    parser.add_argument("question")
    parser.add_argument("--model", default="", help="for a server that has several")
    parser.add_argument("--protos", type=Path, help="the folder with motley/v1/inference.proto")
    args = parser.parse_args()

    sys.path.append(str(args.protos or installed_protos()))
    types, services = grpc.protos_and_services("motley/v1/inference.proto")
    key = os.environ.get("MOTLEY_API_KEY")
    metadata = [("authorization", f"Bearer {key}")] if key else []

    messages = [{"role": "user", "content": args.question}]
    with grpc.insecure_channel(args.address) as channel:
        inference = services.InferenceStub(channel)
        for _ in range(MAX_ROUNDS):
            request = types.ChatRequest(
                model=args.model, messages=messages, tools=[REVERSE], separate_reasoning=True
            )
            answer = show_answer(inference.Chat(request, metadata=metadata))
            if not answer["tool_calls"]:
                print()
                return
            messages += [answer, *map(run_tool, answer["tool_calls"])]
    sys.exit(f"The model still calls tools after {MAX_ROUNDS} rounds.")


if __name__ == "__main__":
    try:
        main()
    except grpc.RpcError as error:
        sys.exit(f"{error.code().name}: {error.details()}")
