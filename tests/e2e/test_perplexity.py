"""`motley perplexity`, against the NumPy forward pass."""

import json
import re

import numpy as np
import pytest

from support import reference, tiny_vocabulary
from support.gguf_files import copy_with

# Digits merge with nothing, so each byte is a token: three chunks of 150, and a rest.
TEXT = "\n".join(f"{n * n}北😀" for n in range(100, 138))
FILE = TEXT.encode() + b"\n"
CHUNK = 150


@pytest.fixture(scope="module")
def model(tiny_model):
    return tiny_model("qwen35", layers=2)


@pytest.fixture
def measure(motley):
    def run(*args, text=FILE):
        (motley.home / "text").write_bytes(text)
        return motley.run("perplexity", "-f", "text", "-c", CHUNK, "-t", 1, *args, check=False)

    return run


def report(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def predictions(model, bos=()):
    """Returns the log-probabilities of the scored rows, and the surprise in each."""
    chunks = np.array([*bos, *TEXT.encode()][: 3 * CHUNK]).reshape(3, CHUNK)
    if bos:
        chunks[:, 0] = bos
    rows = np.vstack([reference.logprobs(model, chunk)[CHUNK // 2 : -1] for chunk in chunks])
    return rows, -rows[np.arange(len(rows)), chunks[:, CHUNK // 2 + 1 :].ravel()]


@pytest.mark.parametrize("bos", [(), (tiny_vocabulary.END_OF_TEXT,)])
def test_it_scores_the_second_half_of_each_chunk(measure, model, tmp_path, bos):
    changes = {"tokenizer.ggml.add_bos_token": bool(bos)}
    path = copy_with(model.path, tmp_path / "model.gguf", changes)
    result = measure(path, "--json", "--devices", "cpu,cpu", "-ub", 50)
    got, (_, surprises) = report(result), predictions(model, bos)
    want = np.exp(surprises.mean())
    assert (got["chunks"], got["chunk_tokens"], got["scored_tokens"]) == (3, CHUNK, 3 * 74)
    assert got["perplexity"] == pytest.approx(want, rel=1e-3)
    error = want * surprises.std(ddof=1) / len(surprises) ** 0.5
    assert got["perplexity_error"] == pytest.approx(error, rel=2e-3)
    assert re.findall(r"Chunk (\d) of 3", result.stderr) == ["1", "2", "3"]


def test_divergence_from_another_file_in_one_turn_or_several(measure, model, tiny_model):
    base = tiny_model("qwen35", layers=2, rope_base=500.0)
    got = report(measure(model.path, "--against", base.path, "--json"))
    (own, _), (truth, surprises) = predictions(model), predictions(base)
    divergences = (np.exp(truth) * (truth - own)).sum(1)
    want = {"mean": divergences.mean(), "mean_error": divergences.std(ddof=1) / len(own) ** 0.5}
    for name, share in {"median": 0.5, "p90": 0.9, "p99": 0.99, "p99_9": 0.999, "max": 1}.items():
        want[name] = np.quantile(divergences, share)
    assert got["kl_divergence"] == pytest.approx(want, rel=0.02)
    same = np.mean(own.argmax(1) == truth.argmax(1))
    assert same < 0.95 and got["same_top_token"] == pytest.approx(same, abs=0.01)
    assert got["against"]["perplexity"] == pytest.approx(np.exp(surprises.mean()), rel=1e-3)

    turns = measure(model.path, "--against", base.path, "--json", "--spool", "200K")
    assert report(turns) == got
    assert "".join(re.findall(r"(?m)^([RC]).* of 3", turns.stderr)) == "RRCCRC"
    cramped = measure(model.path, "--against", base.path, "--spool", "20K")
    assert cramped.returncode == 1 and "or --spool 1M" in cramped.stderr
    assert "of 3" not in cramped.stderr


def test_divergence_from_another_cache(measure, model):
    same = measure(model.path, "--against-cache", "f16", "--chunks", 1).stdout
    assert re.search(r"KL divergence +0\.000000 .*most 0\.000000.*token +100\.00%", same, re.S)
    flags = ("-ctk", "q4_0", "-ctv", "q4_0", "--against-cache", "f16", "--chunks", 1, "--json")
    got = report(measure(model.path, *flags))
    assert (got["cache_type_k"], got["against"]["cache_type_k"]) == ("q4_0", "f16")
    assert got["kl_divergence"]["mean"] > 1e-4
    assert f"{got['against']['perplexity']:.4f}" in same


def test_the_texts_encoding_and_line_ends_do_not_matter(measure, model):
    want = report(measure(model.path, "--json"))
    windows = "\ufeff" + TEXT.replace("\n", "\r\n")
    for encoding in ("utf-8", "utf-16-le", "utf-16-be"):
        assert report(measure(model.path, "--json", text=windows.encode(encoding))) == want


@pytest.mark.parametrize(
    ("flags", "text", "words"),
    [
        ((), b"", "has 0 tokens, but a chunk takes 150"),
        ((), "1é".encode("latin-1"), "not UTF-8 text at byte 1"),
        ((), "12".encode("utf-16-le"), "not UTF-8 text at byte 1"),
        ((), "12".encode("utf-16")[:-1], "not UTF-16 text at byte 4"),
        (("-f", "absent"), b"", "absent: No such file"),
        (("-c", 0), b"", "length of a chunk"),
        (("-c", 4096), b"1" * 5000, "2048 tokens at most"),
        (("--against", "absent.gguf"), b"1" * 200, "absent.gguf"),
        (("--against-cache", "q7"), b"", "--against-cache takes"),
    ],
)
def test_it_says_what_is_wrong(measure, model, flags, text, words):
    result = measure(model.path, *flags, text=text)
    assert result.returncode in (1, 2) and not result.stdout
    assert words in result.stderr


def test_it_refuses_other_vocabularies_and_broken_weights(measure, model, tiny_model, tmp_path):
    other = tiny_vocabulary.copy_with_markup(model.path, tmp_path / "other.gguf")
    assert "different vocabularies" in measure(model.path, "--against", other).stderr
    result = measure(tiny_model("qwen35", layers=2, nan_in="output_norm.weight").path)
    assert result.returncode == 1 and "damaged" in result.stderr
