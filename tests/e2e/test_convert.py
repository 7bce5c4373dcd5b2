"""`motley convert`, with its output read back by the gguf package."""

import io
import json
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors.numpy
import sentencepiece
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from support.checkpoints import edit_json, write_checkpoint
from support.full_disk import run_out_of_room
from support.tiny_encoder import EncoderSpec, write_encoder
from support.tiny_models import CONVERTIBLE
from support.tiny_vocabulary import SIZE, TEMPLATE

QWEN2_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class Contents:
    def __init__(self, path):
        self.path = Path(path)
        reader = gguf.GGUFReader(path)
        self.keys = {name: field.contents() for name, field in reader.fields.items()}
        self.types = {each.name: each.tensor_type.name for each in reader.tensors}
        self.weights = {
            each.name: gguf.dequantize(each.data, each.tensor_type) for each in reader.tensors
        }

    def tokenizer(self, key):
        return self.keys.get(f"tokenizer.ggml.{key}")


@pytest.fixture
def convert(motley):
    return lambda *args: Contents(motley.run("convert", *args).stdout.strip())


@pytest.fixture
def folder(tiny_model, tmp_path):
    return write_checkpoint(tiny_model("llama", rope_freqs=False), tmp_path / "my 模型")


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    spec = EncoderSpec(width=32, heads=2, ffn_width=40)
    return write_encoder(spec, tmp_path_factory.mktemp("encoder") / "mmproj.gguf")


@pytest.fixture
def multimodal(tiny_model, encoder, tmp_path):
    model = tiny_model("qwen35", layers=2, mtp=True)
    return write_checkpoint(model, tmp_path / "m", encoder=encoder)


def edit_tensors(folder, changes):
    path = folder / "model.safetensors"
    tensors = safetensors.numpy.load(path.read_bytes()) | changes
    path.write_bytes(safetensors.numpy.save({k: v for k, v in tensors.items() if v is not None}))


@pytest.mark.parametrize(
    ("architecture", "layout"),
    [(each, {}) for each in CONVERTIBLE]
    + [
        ("qwen3moe", {"fused": True, "shards": 3}),
        ("qwen35", {"mtp": True, "encoder": True}),
        ("qwen35moe", {"mtp": True}),
        ("qwen35moe", {"mtp": True, "encoder": True, "fused": True, "shards": 2}),
    ],
    ids=str,
)
def test_gives_back_the_model_behind_the_checkpoint(
    convert, tiny_model, encoder, tmp_path, architecture, layout
):
    layout = layout | {"encoder": encoder if "encoder" in layout else None}
    model = tiny_model(architecture, rope_freqs=False, mtp=layout.pop("mtp", False))
    got = convert(write_checkpoint(model, tmp_path / "m", **layout), "--type", "f32")
    assert got.weights.keys() == model.weights.keys()
    for name, want in model.weights.items():
        np.testing.assert_allclose(got.weights[name], want, rtol=1e-6, err_msg=name)
    for key, want in Contents(model.path).keys.items():
        if key.startswith(architecture) and not key.endswith(
            ("sections", "moe.feed_forward_length")
        ):
            assert got.keys[key] == want, key


@pytest.mark.parametrize(
    ("name", "stored", "error"),
    [("f32", "F32", 0), ("bf16", "BF16", 4e-3), ("q4_k_m", "F16", 5e-4)],
)
def test_writes_the_encoder_beside_the_model(motley, multimodal, encoder, name, stored, error):
    result = motley.run("convert", multimodal, "--type", name)
    assert result.stdout == f"{multimodal}/m-{name}.gguf\n"
    got = Contents(multimodal / f"mmproj-m-{name}.gguf")
    assert str(got.path) in result.stderr and "Leaving out" not in result.stderr
    assert got.weights.keys() == encoder.weights.keys()
    for tensor, want in encoder.weights.items():
        assert got.types[tensor] == ("F32" if want.ndim == 1 or "embd" in tensor else stored)
        assert got.weights[tensor].shape == want.shape, tensor
        assert np.linalg.norm(got.weights[tensor] - want) <= error * np.linalg.norm(want), tensor
    for key, want in Contents(encoder.path).keys.items():
        if not key.startswith("GGUF.") and "deepstack" not in key:
            assert got.keys[key] == want, key


@pytest.mark.parametrize(
    ("processor", "want"), [(None, 0.5), ({"image_processor": {"image_mean": 0.25}}, 0.25)]
)
def test_finds_the_scale_of_pixels(motley, multimodal, processor, want):
    (multimodal / "preprocessor_config.json").unlink()
    if processor:
        edit_json(multimodal / "processor_config.json", **processor)
    motley.run("convert", multimodal, "-o", multimodal / "out")
    assert Contents(multimodal / "mmproj-out.gguf").keys["clip.vision.image_mean"] == [want] * 3


NAN = np.full(96, np.nan, np.float32)


@pytest.mark.parametrize(
    ("part", "file", "changes", "want"),
    [
        ("MTP block", "", {"mtp.fc.weight": None}, "mtp.fc.weight is missing"),
        ("MTP block", "", {"mtp.norm.weight": NAN}, "NaN"),
        ("MTP block", "", {"mtp.layers.1.input_layernorm.weight": NAN}, "has no place"),
        ("image encoder", "", {"model.visual.merger.linear_fc2.bias": NAN}, "NaN"),
        ("image encoder", "", {"model.visual.patch_embed.proj.weight": NAN}, "has the shape"),
        ("image encoder", "", {"model.visual.deepstack_merger_list.0.bias": NAN}, "has no place"),
        ("image encoder", "config", {"vision_config": None}, "no vision_config"),
        ("image encoder", "config", {"vision_config": {"num_heads": 0}}, "num_heads must be"),
        ("image encoder", "config", {"vision_config": {"hidden_act": "silu"}}, '"silu"'),
        ("image encoder", "preprocessor_config", {"image_std": [1, 0, 1]}, "image_std"),
    ],
)
def test_a_broken_extra_part_costs_only_itself(motley, multimodal, part, file, changes, want):
    if file:
        edit_json(multimodal / f"{file}.json", **changes)
    else:
        edit_tensors(multimodal, changes)
    result = motley.run("convert", multimodal)
    [warning] = [line for line in result.stderr.splitlines() if "Leaving out" in line]
    assert part in warning and want in warning
    got, drafts = Contents(result.stdout.strip()), part != "MTP block"
    assert got.keys["qwen35.block_count"] == 2 + drafts
    assert ("qwen35.nextn_predict_layers" in got.keys) == drafts
    assert any(name.startswith("blk.2.") for name in got.weights) == drafts
    assert bool([*multimodal.glob("*mmproj*")]) == (part != "image encoder")


def test_the_encoder_replaces_only_a_gguf_file(motley, multimodal):
    notes = multimodal / "mmproj-m-q8_0.gguf"
    notes.write_text("mine")
    assert "left alone" in motley.run("convert", multimodal).stderr
    assert notes.read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "error"), [("f16", 5e-4), ("BF16", 4e-3), ("q8_0", 6e-3), ("q4_k_m", 0.09)]
)
def test_each_type_stays_close(convert, tiny_model, tmp_path, name, error):
    model = tiny_model("qwen35moe", width=256)
    got = convert(write_checkpoint(model, tmp_path / "m"), "--type", name)
    for tensor, want in model.weights.items():
        exact = want.ndim == 1 or "gate_inp" in tensor or "conv1d" in tensor
        assert (got.types[tensor] == "F32") == exact, tensor
        assert np.linalg.norm(got.weights[tensor] - want) < error * np.linalg.norm(want), tensor


@pytest.mark.parametrize(("tied", "embedding"), [(True, "Q6_K"), (False, "Q4_K")])
def test_q4_k_m_mixes_types(convert, tiny_model, tmp_path, tied, embedding):
    model = tiny_model("qwen3", layers=8, width=256, ffn_width=40, tied=tied)
    types = convert(write_checkpoint(model, tmp_path / "m"), "--type", "q4_k_m").types
    assert types["token_embd.weight"] == embedding
    assert types.get("output.weight", embedding) == "Q6_K"
    assert [i for i in range(8) if types[f"blk.{i}.attn_v.weight"] == "Q6_K"] == [0, 3, 6, 7]
    assert types["blk.0.attn_q.weight"] == "Q4_K"
    assert types["blk.0.attn_output.weight"] == "Q8_0"  # Rows of 192.
    assert types["blk.0.ffn_down.weight"] == "F16"  # Rows of 40.


def test_a_tied_matrix_that_is_stored_twice_is_written_once(convert, folder):
    same = np.ones((SIZE, 96), np.float16)
    edit_tensors(folder, {"model.embed_tokens.weight": same, "lm_head.weight": same})
    assert "output.weight" not in convert(folder).weights


def test_llama3_slows_its_long_waves(convert, folder):
    scaling = {"rope_type": "llama3", "factor": 8, "original_max_position_embeddings": 64}
    edit_json(folder / "config.json", rope_scaling=scaling)
    # Pair 2 turns 3.513 times in 64 positions, so it keeps (3.513 - 1) / 3 of its speed.
    want = [1, 1, 1.1657, 2.2984, 5.3556] + [8] * 11
    np.testing.assert_allclose(convert(folder).weights["rope_freqs.weight"], want, rtol=1e-3)


def test_carries_yarn_over(convert, folder):
    scaling = {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 64}
    edit_json(folder / "config.json", rope_scaling=scaling)
    keys = convert(folder).keys
    want = {"type": "yarn", "factor": 4, "original_context_length": 64}
    assert {key: keys[f"llama.rope.scaling.{key}"] for key in want} == want


def test_carries_the_tokenizer_over(convert, folder):
    late = {"259": {"content": "<think>", "special": False}, "260": {"content": "<|fim|>"}}
    edit_json(folder / "tokenizer_config.json", added_tokens_decoder=late, bos_token=None)
    edit_json(folder / "generation_config.json", eos_token_id=[260, 258], do_sample=True, top_k=20)
    got = convert(folder)
    assert got.path == folder / "my 模型-q8_0.gguf"
    assert len(got.tokenizer("tokens")) == SIZE
    assert got.tokenizer("tokens")[256:262] == [
        "ab",
        "<|im_start|>",
        "<|im_end|>",
        "<think>",
        "<|fim|>",
        "[PAD261]",
    ]
    assert got.tokenizer("token_type")[256:262] == [1, 3, 3, 4, 3, 5]
    assert got.tokenizer("merges") == ["a b"]
    assert (got.tokenizer("eos_token_id"), got.tokenizer("eot_token_id")) == (258, 260)
    assert got.tokenizer("add_bos_token") is False
    assert got.keys["tokenizer.chat_template"] == TEMPLATE
    assert got.keys["general.sampling.top_k"] == 20


@pytest.mark.parametrize(
    ("text", "want"),
    [("<|User|>", "CONTROL"), ("<\uff5cUser\uff5c>", "CONTROL"), ("<|User>", "USER_DEFINED")],
)
def test_an_added_token_between_bars_is_a_control_token(convert, folder, text, want):
    added = [{"id": 259, "content": text, "special": False}]
    edit_json(folder / "tokenizer.json", added_tokens=added)
    assert convert(folder).tokenizer("token_type")[259] == gguf.TokenType[want]


@pytest.mark.parametrize(
    ("saved", "want"),
    [(b"a\rb\r\nc\n", "a\nb\nc\n"), (b"", TEMPLATE), (b"\xef\xbb\xbf\r\n", TEMPLATE)],
    ids=["line ends", "empty", "blank"],
)
def test_reads_an_untidy_template_file(convert, folder, saved, want):
    (folder / "chat_template.jinja").write_bytes(saved)
    assert convert(folder).keys["tokenizer.chat_template"] == want


def split(pattern):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}


@pytest.mark.parametrize(
    ("first", "want"),
    [
        (None, "gpt-2"),
        ({"type": "Digits", "individual_digits": True}, "smollm"),
        (split(QWEN2_PATTERN), "qwen2"),
        (split(QWEN2_PATTERN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")), "llama-bpe"),
        (
            split(
                QWEN2_PATTERN.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(
                    r"\s\p{L}", r"\s\p{L}\p{M}"
                )
            ),
            "qwen35",
        ),
    ],
)
def test_recognises_the_pre_tokenizer(convert, folder, first, want):
    steps = [first, {"type": "ByteLevel", "use_regex": want in ("gpt-2", "smollm")}]
    edit_json(folder / "tokenizer.json", pre_tokenizer={"type": "Sequence", "pretokenizers": steps})
    assert convert(folder).tokenizer("pre") == want


def test_other_spellings_of_a_checkpoint_give_the_same_file(motley, folder, tmp_path):
    motley.run("convert", folder, "-o", tmp_path / "a.gguf")
    model = json.loads((folder / "tokenizer.json").read_bytes())["model"]
    edit_json(folder / "tokenizer.json", model=model | {"merges": ["a b"]})
    edit_json(
        folder / "tokenizer_config.json", chat_template="old", eos_token={"content": "<|im_end|>"}
    )
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    for path in [*folder.glob("*.json"), folder / "chat_template.jinja"]:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    motley.run("convert", f"{folder}/./", "-o", tmp_path / "b.gguf")
    assert (tmp_path / "a.gguf").read_bytes() == (tmp_path / "b.gguf").read_bytes()


def test_sentencepiece_from_its_own_file(motley, convert, folder):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the rain in spain stays in the plain"]),
        model_writer=model,
        model_type="bpe",
        vocab_size=SIZE,
        byte_fallback=True,
        normalization_rule_name="identity",
        minloglevel=2,
    )
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    text = "the plain rain é"
    want = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).encode(text)
    assert motley.run("tokenize", convert(folder).path, stdin=text).stdout.split() == [
        *map(str, want)
    ]


def test_sentencepiece_from_tokenizer_json(motley, convert, folder):
    pieces = ["<unk>", "<s>", *(f"<0x{b:02X}>" for b in range(256)), *"▁abc", "ab", "bc", "▁a"]
    merges = [("b", "c"), ("a", "b"), ("▁", "a")]
    ids = {piece: i for i, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.add_special_tokens(["<unk>", "<s>"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    edit_json(folder / "config.json", bos_token_id=1)
    old_style = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    for steps in [(old_style, None), (None, pre_tokenizers.Metaspace("▁", "first", split=False))]:
        tokenizer.normalizer, tokenizer.pre_tokenizer = steps
        tokenizer.save(str(folder / "tokenizer.json"))
        got = convert(folder)
        assert got.tokenizer("add_bos_token") is True
        assert got.tokenizer("token_type")[:3] == [2, 3, 6]
        want = tokenizer.encode("abc ab é", add_special_tokens=False).ids
        assert motley.run("tokenize", got.path, stdin="abc ab é").stdout.split() == [
            *map(str, want)
        ]


def assert_refused(motley, folder, want):
    before = set(folder.iterdir())
    result = motley.run("convert", folder, check=False)
    assert result.returncode == 1
    assert want in result.stderr
    assert set(folder.iterdir()) == before


@pytest.mark.parametrize(
    ("file", "changes", "want"),
    [
        ("config", {"model_type": "gemma3"}, '"gemma3" is not supported'),
        ("config", {"quantization_config": {}}, "already quantised"),
        ("config", {"rope_scaling": {"type": "dynamic"}}, '"dynamic" is not supported'),
        ("config", {"rope_scaling": {"type": "yarn", "mscale": 2}}, "mscale is not supported"),
        ("config", {"num_attention_heads": 0}, "num_attention_heads must be"),
        ("config", {"hidden_size": "wide"}, "hidden_size must be"),
        ("config", {"rope_theta": -1}, "rope_theta must be"),
        ("config", {"hidden_size": 64}, "[281, 96], but config.json calls for [281, 64]"),
        ("config", {"num_hidden_layers": 5}, "layers.4.input_layernorm.weight is missing"),
        ("config", {"num_hidden_layers": 3}, "has no place"),
        ("tokenizer", {"pre_tokenizer": split("[a-z]+")}, "Split([a-z]+)"),
        ("tokenizer", {"model": {"type": "WordPiece"}}, "WordPiece"),
        ("tokenizer", {"model": {"vocab": {"a": SIZE}}}, "vocab_size of 281"),
        ("tokenizer", {"model": {"vocab": {"a": 0}, "merges": ["a a"]}}, "makes no token"),
        ("tokenizer", {"added_tokens": [{"id": 270, "content": "ab"}]}, "two ids"),
    ],
)
def test_refuses_settings_that_would_give_a_wrong_model(motley, folder, file, changes, want):
    edit_json(folder / f"{file}.json", **changes)
    assert_refused(motley, folder, want)


@pytest.mark.parametrize(
    ("weights", "want"),
    [
        (None, "lm_head.weight is missing"),
        (np.zeros((SIZE, 96), np.int8), 'the type "I8"'),
        (np.full((SIZE, 96), np.nan, np.float32), "NaN"),
        (np.full((SIZE, 96), 1e9, np.float32), "too large for Q8_0"),
    ],
)
def test_refuses_bad_weights(motley, folder, weights, want):
    edit_tensors(folder, {"lm_head.weight": weights})
    assert_refused(motley, folder, want)


@pytest.mark.parametrize(
    "name", ["config.json", "tokenizer.json", "model-00002-of-00002.safetensors"]
)
def test_names_a_file_that_is_cut_off_or_missing(motley, tiny_model, tmp_path, name):
    path = write_checkpoint(tiny_model("qwen3"), tmp_path / "m", shards=2) / name
    path.write_bytes(path.read_bytes()[:-20])
    assert_refused(motley, path.parent, f"{name} is damaged")
    path.unlink()
    assert_refused(motley, path.parent, name)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("chat_template.jinja", "utf-16"),
        ("chat_template.jinja", "cp1252"),
        ("config.json", "utf-16"),
    ],
)
def test_names_a_file_in_another_encoding(motley, folder, name, encoding):
    (folder / name).write_text('{"a": "café"}', encoding)
    assert_refused(motley, folder, f"{name} is not UTF-8")


@pytest.mark.parametrize(
    ("name", "old", "replaced"),
    [
        ("tokenizer.model", b"pieces", False),
        ("notes.gguf", b"GG", False),
        ("new.json", b"", False),
        ("made-by-mktemp", b"", True),
        ("old.bin", b"GGUF and so on", True),
    ],
)
def test_replaces_only_a_gguf_or_an_empty_file(motley, folder, name, old, replaced):
    output = folder / name
    output.write_bytes(old)
    result = motley.run("convert", folder, "-o", output, check=False)
    assert result.returncode == (0 if replaced else 1)
    assert (output.read_bytes() != old) == replaced
    assert replaced or str(output) in result.stderr


@pytest.mark.parametrize("killed", [False, True])
def test_running_out_of_room_keeps_the_old_output(motley, folder, tmp_path, killed):
    output = tmp_path / "out.gguf"
    output.write_text("GGUF, old")
    run_out_of_room(motley, "convert", folder, "-o", output, room_bytes=100_000, killed=killed)
    assert output.read_text() == "GGUF, old"
    # Only on a file system without nameless files.
    remains = set(tmp_path.glob("*.partial")) if killed else set()
    assert set(tmp_path.iterdir()) == {folder, output} | remains
