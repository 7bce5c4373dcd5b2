"""`motley tokenize` against `tokenizers` and `sentencepiece`, on vocabularies trained here."""

import io
import json
import random

import gguf
import pytest
import sentencepiece
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers

FRAGMENTS = [
    *("the", "The", "cat", "isn't", "WE'LL", "'", "'ſ", "naïve", "e\u0301", "\u0301", "Привет"),
    *("模型", "在显卡上", "，", "。", "こんにちは", "नमस्ते", "🙂", "👩\u200d👧", "\ufeff"),
    *("7", "2048", "3.14", "½", "٣", "Ⅷ", "def f(x):", "x[i] += 1;", "->", "//", "_", "\x1c"),
    *(" ", " ", " ", " ", "  ", "\t", "\n", "\n\n", "\r\n", "\r", "\x85", "\u00a0", "\u3000"),
]


def random_text(seed, fragments, extra=()):
    return "".join(random.Random(seed).choices([*FRAGMENTS, *extra], k=fragments))


def split_like_llama3(letters, digits):
    pattern = (
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?[{letters}]+|\p{{N}}{{1,{digits}}}"
        rf"| ?[^\s{letters}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    return [pre_tokenizers.Split(Regex(pattern), "isolated"), BYTES]


BYTES = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
GPT2 = pre_tokenizers.ByteLevel(add_prefix_space=False)
SPLITTERS = {
    "qwen2": split_like_llama3(r"\p{L}", 1),
    "qwen35": split_like_llama3(r"\p{L}\p{M}", 1),
    "llama-bpe": split_like_llama3(r"\p{L}", 3),
    "gpt-2": [GPT2],
    "smollm": [pre_tokenizers.Digits(individual_digits=True), GPT2],
}


def write_vocabulary(path, **keys):
    writer = gguf.GGUFWriter(path, "llama")
    for key, value in keys.items():
        add = writer.add_string if isinstance(value, str) else writer.add_array
        add(f"tokenizer.ggml.{key}", value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def tokenize(motley, path, text):
    return [int(word) for word in motley.run("tokenize", path, stdin=text).stdout.split()]


@pytest.mark.parametrize("pre", SPLITTERS)
def test_byte_level_ids_equal_those_of_tokenizers(motley, tmp_path, pre):
    # Trained without splitting, so that its merges would cross any boundary that is misplaced.
    tokenizer = Tokenizer(models.BPE(ignore_merges=pre == "llama-bpe"))
    tokenizer.pre_tokenizer = BYTES
    trainer = trainers.BpeTrainer(
        vocab_size=3000, initial_alphabet=BYTES.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator((random_text(seed, 4) for seed in range(10000)), trainer)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(SPLITTERS[pre])
    tokenizer.add_special_tokens(["<|im_end|>"])
    tokenizer.add_tokens(["<think>"])

    normal = tokenizer.get_vocab_size() - 2
    path = write_vocabulary(
        tmp_path / "vocabulary.gguf",
        model="gpt2",
        pre=pre,
        tokens=[tokenizer.id_to_token(token) for token in range(normal + 2)],
        token_type=[1] * normal + [3, 4],
        merges=[" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]],
    )
    text = random_text(-1, 30000, extra=["<|im_end|>", "<think>", "<|im_"])
    assert tokenize(motley, path, text) == tokenizer.encode(text).ids


@pytest.mark.parametrize("byte_fallback", [True, False])
def test_sentencepiece_ids_equal_those_of_sentencepiece(motley, tmp_path, byte_fallback):
    trained = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(random_text(seed, 20) for seed in range(500)),
        model_writer=trained,
        model_type="bpe",
        vocab_size=1000,
        byte_fallback=byte_fallback,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        num_threads=1,
        minloglevel=2,
    )
    model = sentencepiece.SentencePieceProcessor(model_proto=trained.getvalue())

    def type_of(token):
        kinds = {2: model.is_unknown, 3: model.is_control, 6: model.is_byte}
        return next((kind for kind, is_kind in kinds.items() if is_kind(token)), 1)

    tokens = range(len(model))
    path = write_vocabulary(
        tmp_path / "vocabulary.gguf",
        model="llama",
        tokens=[model.id_to_piece(token) for token in tokens],
        scores=[model.get_score(token) for token in tokens],
        token_type=[type_of(token) for token in tokens],
    )
    text = random_text(-1, 30000, extra=["未见过", "\u2581"])
    assert tokenize(motley, path, text) == model.encode(text)
