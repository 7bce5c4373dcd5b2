"""The trained model's token ids against Hugging Face's own tokenizer."""

import random

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from support.programs import TRAINED_REPOSITORY

FRAGMENTS = [
    *(
        "Hello",
        "world",
        "it's",
        "THEY'RE",
        "naïve",
        "Привет",
        "こんにちは",
        "🙂",
        "👍🏽",
        "e\u0301",
    ),
    *("模型", "在多张显卡上运行", "，", "。", "（二〇二四）", "7", "3.14159", "1000000", "½"),
    *("def f(x):", "return", "x[i] += 1;", "->", "std::vector<int>", "// 注释", '"""', "\\n"),
    *(" ", " ", " ", "  ", "    ", "\t", "\n", "\n\n", "\r\n", "\u00a0", "\u3000"),
]

TEXTS = {
    "English": "The quick brown fox doesn't jump over 13 lazy dogs; it's 1,024.5 km away!",
    "Chinese": "大语言模型可以在多张显卡上运行，每秒生成42个词元。",
    "code": 'def mean(xs):\n    """平均值"""\n    return sum(xs) / len(xs)  # O(n)\n',
    "outer spaces": "  two before, three after   ",
    "empty": "",
    "shuffled": "".join(random.Random(0).choices(FRAGMENTS, k=20000)),
}


@pytest.fixture(scope="module")
def tokenizer(build_dir):
    cache = build_dir / "test-downloads"
    return Tokenizer.from_file(
        hf_hub_download(TRAINED_REPOSITORY, "tokenizer.json", cache_dir=cache)
    )


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_ids_equal_hugging_face(motley, trained_model, tokenizer, text):
    printed = motley.run("tokenize", trained_model, stdin=text).stdout
    ids = [int(number) for number in printed.split()]
    assert ids == tokenizer.encode(text, add_special_tokens=False).ids
