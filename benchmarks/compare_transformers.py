"""Compares motley with Hugging Face transformers in f32, and exits 0 if they agree.

    python benchmarks/compare_transformers.py HuggingFaceTB/SmolLM2-135M-Instruct model-F16.gguf

checks a trained model's token ids, chat prompts and log-probabilities.

    python benchmarks/compare_transformers.py --random dense

builds a tiny Qwen3.5 with an image encoder and an MTP block, and converts it with motley. It
checks log-probabilities after images, and how many drafts are accepted.

It needs torch, torchvision, transformers, pillow and httpx.
"""

import argparse
import base64
import contextlib
import io
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import random_qwen35
import torch
import transformers
from PIL import ExifTags, Image, ImageOps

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
# Rounding may decide a draft whose logit is this near to another's.
CLOSE_CALL = 0.005

Parts = list[str | bytes]  # Of a message: texts and image files.


@contextlib.contextmanager
def serve(binary: Path, gguf: Path, *flags: str) -> Iterator[httpx.Client]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [str(binary), "serve", str(gguf), "--port", str(port), "-c", "2048", *flags]
    command += ["--cache-ram", "0"]  # Drafts would stop short of an answer's checkpoints.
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


def report_logprobs(what: str, steps: list[Any], rows: Any, limit: float) -> bool:
    """`steps` are motley's, and `rows` transformers' logits for the same tokens."""
    pairs = list(zip(steps, rows.log_softmax(-1), strict=True))
    same = sum(step["top_logprobs"][0]["id"] == row.argmax().item() for step, row in pairs)
    differences: list[float] = [
        abs(c["logprob"] - row[c["id"]].item()) for step, row in pairs for c in step["top_logprobs"]
    ]
    print(
        f"{what}: likeliest token {same} of {len(pairs)} equal; top {CANDIDATES} log-probabilities "
        f"differ by {statistics.median(differences):.5f} in the median and "
        f"{max(differences):.5f} at most (limit {limit})"
    )
    return max(differences) <= limit


def compare_logprobs(
    client: httpx.Client, model: Any, prompts: list[list[int]], limit: float
) -> bool:
    """motley continues each prompt greedily, and transformers scores the same tokens."""
    steps, rows = [], []
    for prompt in prompts:
        settings = {"n_predict": NEW_TOKENS, "n_probs": CANDIDATES, "temperature": 0}
        answer = post(client, "/completion", prompt=prompt, **settings)["completion_probabilities"]
        tokens = prompt + [step["id"] for step in answer]
        steps += answer
        rows.append(model(torch.tensor([tokens])).logits[0, len(prompt) - 1 : -1])
    return report_logprobs("text", steps, torch.cat(rows), limit)


def compare_trained(motley: Path, name: str, gguf: Path, limit: float) -> list[bool]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    chats = [
        tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        for chat in CHATS
    ]
    prompts = [tokenizer.encode(text, add_special_tokens=False) for text in TEXTS + chats]

    with serve(motley, gguf) as client:
        our_ids = [post(client, "/tokenize", content=text)["tokens"] for text in TEXTS + chats]
        our_chats = [post(client, "/apply-template", messages=chat)["prompt"] for chat in CHATS]
        return [
            report("token ids", list(zip(our_ids, prompts, strict=True))),
            report("chat prompts", list(zip(our_chats, chats, strict=True))),
            compare_logprobs(client, model, prompts, limit),
        ]


def picture(width: int, height: int, kind: str, mode: str = "RGB", orientation: int = 1) -> bytes:
    """Hard-edged blocks under noise, on which filters differ most."""
    rng = np.random.default_rng([width, height])
    blocks = rng.integers(0, 200, (7, 9, len(mode)))
    pixels = blocks[np.ix_(np.arange(height) * 7 // height, np.arange(width) * 9 // width)]
    pixels += rng.integers(0, 56, pixels.shape)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    file = io.BytesIO()
    Image.frombytes(mode, (width, height), pixels.astype(np.uint8).tobytes()).save(
        file, kind, exif=exif
    )
    return file.getvalue()


def image_prompts() -> dict[str, Parts]:
    return {
        "PNG of whole cells": [picture(160, 96, "PNG"), "What is this?"],
        "PNG, rounded to cells": [picture(333, 205, "PNG"), "What is this?"],
        "PNG, enlarged": ["Look: ", picture(23, 41, "PNG")],
        "PNG with alpha": [picture(150, 150, "PNG", "RGBA")],
        "JPEG, shrunk": [picture(1600, 1201, "JPEG"), "Describe it."],
        "JPEG, turned by EXIF": [picture(300, 140, "JPEG", orientation=6), "Which way up?"],
        "WebP, narrow": [picture(900, 40, "WEBP"), "Read it."],
        "two images": [picture(200, 90, "JPEG"), " or ", picture(100, 270, "WEBP"), "?"],
    }


def content_of(parts: Parts) -> list[dict[str, Any]]:
    def url(file: bytes) -> str:
        kind = Image.open(io.BytesIO(file)).get_format_mimetype()
        return f"data:{kind};base64,{base64.b64encode(file).decode()}"

    return [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image_url", "image_url": {"url": url(part)}}
        for part in parts
    ]


def score(
    model: Any,
    drafter: random_qwen35.Drafter,
    processor: Any,
    parts: Parts,
    answer: list[int],
) -> tuple[int, Any, Any]:
    """Returns the prompt's length, and the model's and the drafter's logits for `answer`."""
    text = processor.apply_chat_template(
        [{"role": "user", "content": content_of(parts)}], add_generation_prompt=True
    )
    images = [
        ImageOps.exif_transpose(Image.open(io.BytesIO(part)))
        for part in parts
        if isinstance(part, bytes)
    ]
    inputs = processor(text=text, images=images or None, return_tensors="pt")
    prompt_tokens = inputs["input_ids"].shape[1]
    ids = torch.cat([inputs["input_ids"], torch.tensor([answer[:-1]])], dim=1)
    is_image = torch.nn.functional.pad(inputs["mm_token_type_ids"], (0, len(answer) - 1))
    grids = inputs.get("image_grid_thw")
    positions, _ = model.model.get_rope_index(ids, mm_token_type_ids=is_image, image_grid_thw=grids)
    hidden = model.model(
        ids, position_ids=positions, pixel_values=inputs.get("pixel_values"), image_grid_thw=grids
    ).last_hidden_state
    # An image's rows have no token, so motley's drafter sees only their states.
    embeddings = model.get_input_embeddings()(ids) * (is_image == 0)[..., None]
    guesses = drafter.logits(embeddings, hidden, positions)
    return prompt_tokens, model.lm_head(hidden)[0, -len(answer) :], guesses[0, -len(answer) :]


def predict_drafts(answer: list[int], guesses: Any) -> tuple[int, int] | None:
    """The drafts that are checked and accepted, one a step. None if rounding may decide one."""
    checked = accepted = 0
    at = 1  # The prompt's own step gives the first token, and the last one needs no draft.
    while at < len(answer) - 1:
        rivals = guesses[at].clone()
        rivals[answer[at]] = -torch.inf
        lead = (guesses[at, answer[at]] - rivals.max()).item()
        if abs(lead) < CLOSE_CALL:
            return None
        checked += 1
        accepted += lead > 0
        at += 2 if lead > 0 else 1
    return checked, accepted


def compare_random(motley: Path, experts: bool, folder: Path, limit: float) -> list[bool]:
    model, drafter, processor = random_qwen35.write_checkpoint(folder, experts)
    gguf = folder / "random.gguf"
    subprocess.run([motley, "convert", folder, "--type", "f32", "-o", gguf], check=True)
    flags = [
        *("--spec-type=draft-mtp", "--spec-draft-n-min=1", "--spec-draft-n-max=1"),
        f"--image-min-tokens={random_qwen35.LEAST_IMAGE_TOKENS}",
        f"--image-max-tokens={random_qwen35.MOST_IMAGE_TOKENS}",
    ]
    prompts: dict[str, Parts] = {f"text {i + 1}": [text] for i, text in enumerate(TEXTS)}
    prompts |= image_prompts()
    verdicts, lengths, drafts = [], [], []
    with serve(motley, gguf, *flags) as client:
        for name, parts in prompts.items():
            reply = post(
                client,
                "/v1/chat/completions",
                messages=[{"role": "user", "content": content_of(parts)}],
                max_tokens=NEW_TOKENS,
                top_logprobs=CANDIDATES,
                temperature=0,
            )
            steps = reply["choices"][0]["logprobs"]["content"]
            answer = [step["id"] for step in steps]
            prompt_tokens, rows, guesses = score(model, drafter, processor, parts, answer)
            lengths.append((reply["usage"]["prompt_tokens"], prompt_tokens))
            verdicts.append(report_logprobs(name, steps, rows, limit))
            if predicted := predict_drafts(answer, guesses):
                timings = reply["timings"]
                drafts.append(((timings["draft_n"], timings["draft_n_accepted"]), predicted))

    checked, accepted = (sum(ours[i] for ours, _ in drafts) for i in range(2))
    print(
        f"drafts: {accepted} of {checked} accepted; "
        f"{len(prompts) - len(drafts)} answers are left out as too close to call"
    )
    return [
        *verdicts,
        report("prompt lengths", lengths),
        report("counts of drafts", drafts),
        0 < accepted < checked,  # Otherwise the counts would show little.
    ]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", nargs="?", help="a Hugging Face name or a folder")
    parser.add_argument("gguf", nargs="?", type=Path, help="the same model in F16")
    parser.add_argument("--random", choices=["dense", "moe"], help="in place of those two")
    parser.add_argument("--motley", type=Path, default=Path("build/bin/motley"), help="the binary")
    parser.add_argument(
        "--limit", type=float, help="largest difference: 0.05 nats, 0.005 if random"
    )
    args = parser.parse_args()
    if args.model if args.random else not args.gguf:
        parser.error("give either a model and its GGUF file, or --random")

    torch.set_grad_enabled(False)
    if args.random:
        with tempfile.TemporaryDirectory() as folder:
            experts = args.random == "moe"
            verdicts = compare_random(args.motley, experts, Path(folder), args.limit or 0.005)
    else:
        verdicts = compare_trained(args.motley, args.model, args.gguf, args.limit or 0.05)
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
