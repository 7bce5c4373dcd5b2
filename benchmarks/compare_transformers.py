"""Compares motley with Hugging Face transformers on one trained model.

    python benchmarks/compare_transformers.py HuggingFaceTB/SmolLM2-135M-Instruct model-F16.gguf

It checks token ids, the chat prompt, and log-probabilities against a run in f32, and exits 0
if all agree. It needs torch, transformers and httpx.
"""

import argparse
import contextlib
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import torch
import transformers

TEXTS = [
    "The quick brown fox doesn't jump over 13 lazy dogs; it's 1,024.5 km away!",
    "大语言模型可以在多张显卡上运行，每秒生成42个词元。",
    "请用Python写一个quicksort，然后explain why it's O(n log n)。",
    'def mean(xs: list[float]) -> float:\n    """平均值"""\n    return sum(xs) / len(xs)\n',
    "for (int i = 0; i < n; ++i) {\r\n\ty[i] += a * x[i];  // 累加\r\n}\r\n\r\n",
    "  Café, naïve, Привет, こんにちは, 🙂👍🏽   and trailing spaces   ",
]

CHATS = [
    [{"role": "user", "content": "What is the capital of France?"}],
    [
        {"role": "system", "content": "You answer briefly."},
        {"role": "user", "content": "用一句话解释什么是矩阵。"},
        {"role": "assistant", "content": "矩阵是按行和列排列的数表。"},
        {"role": "user", "content": "Now write a Python function that transposes one."},
    ],
    [{"role": "user", "content": "Summarise this:\n" + "\n".join(TEXTS)}],
]

NEW_TOKENS = 48
CANDIDATES = 20


@contextlib.contextmanager
def serve(binary: Path, gguf: Path) -> Iterator[httpx.Client]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [str(binary), "serve", str(gguf), "--port", str(port), "-c", "2048"]
    with (
        subprocess.Popen(command, stdout=sys.stderr) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False) as client,
    ):
        try:
            while process.poll() is None:
                with contextlib.suppress(httpx.TransportError):
                    if client.get("/health").is_success:
                        break
                time.sleep(0.1)
            else:
                sys.exit(f"motley exited with status {process.returncode}.")
            yield client
        finally:
            process.terminate()


def post(client: httpx.Client, route: str, **body: Any) -> Any:
    response = client.post(route, json=body)
    if not response.is_success:
        sys.exit(f"{route} answered {response.status_code}: {response.text}")
    return response.json()


def report(what: str, pairs: list[tuple[Any, Any]]) -> bool:
    different = [(ours, theirs) for ours, theirs in pairs if ours != theirs]
    print(f"{what}: {len(pairs) - len(different)} of {len(pairs)} equal")
    for ours, theirs in different:
        print(f"  motley:       {ours!r}\n  transformers: {theirs!r}")
    return not different


def compare_logprobs(
    client: httpx.Client, model: Any, prompts: list[list[int]], limit: float
) -> bool:
    """motley continues each prompt greedily, and transformers scores the same tokens."""
    differences: list[float] = []
    same_choices: list[bool] = []
    for prompt in prompts:
        settings = {"n_predict": NEW_TOKENS, "n_probs": CANDIDATES, "temperature": 0}
        steps = post(client, "/completion", prompt=prompt, **settings)["completion_probabilities"]
        with torch.no_grad():
            tokens = prompt + [step["id"] for step in steps]
            rows = model(torch.tensor([tokens])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        for step, row in zip(steps, rows, strict=True):
            same_choices.append(step["id"] == row.argmax().item())
            differences += [abs(c["logprob"] - row[c["id"]].item()) for c in step["top_logprobs"]]

    print(f"likeliest token: {sum(same_choices)} of {len(same_choices)} equal")
    print(
        f"top {CANDIDATES} log-probabilities: median difference "
        f"{statistics.median(differences):.5f}, largest {max(differences):.5f} (limit {limit})"
    )
    return max(differences) <= limit


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="a Hugging Face name or a folder")
    parser.add_argument("gguf", type=Path, help="the same model in F16")
    parser.add_argument("--motley", type=Path, default=Path("build/bin/motley"), help="the binary")
    parser.add_argument("--limit", type=float, default=0.05, help="largest difference, in nats")
    args = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    chats = [
        tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        for chat in CHATS
    ]
    prompts = [tokenizer.encode(text, add_special_tokens=False) for text in TEXTS + chats]

    with serve(args.motley, args.gguf) as client:
        our_ids = [post(client, "/tokenize", content=text)["tokens"] for text in TEXTS + chats]
        our_chats = [post(client, "/apply-template", messages=chat)["prompt"] for chat in CHATS]
        verdicts = [
            report("token ids", list(zip(our_ids, prompts, strict=True))),
            report("chat prompts", list(zip(our_chats, chats, strict=True))),
            compare_logprobs(client, model, prompts, args.limit),
        ]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
