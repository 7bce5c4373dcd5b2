"""`motley bench MODEL`. Nothing here depends on how fast anything is."""

import json

import pytest

from support.tiny_models import tiny_spec, write_model

QUICK = ("-p", 40, "-n", 8, "-r", 2, "-c", 512)
SPEC = tiny_spec("qwen35moe")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(SPEC, tmp_path_factory.mktemp("bench") / "model.gguf").path


def test_json_has_each_test_with_its_workers_and_links(motley, model):
    flags = ("-d", "0,100", "--clients", "1,3", "--devices", "cpu,cpu", "--json")
    tests = json.loads(motley.run("bench", model, *QUICK, *flags).stdout)["tests"]
    assert [(t["test"], t["tokens"], t["depth"], t["clients"]) for t in tests] == [
        (test, tokens, depth, clients)
        for depth in (0, 100)
        for test, tokens, clients in (("prefill", 40, 1), ("decode", 8, 1), ("decode", 8, 3))
    ]
    for test in tests:
        assert test["tokens_per_second"] == pytest.approx(sum(test["rounds"]) / 2)
        assert test["limit_tokens_per_second"] > 0
        assert [worker["stage"] for worker in test["workers"]] == [0, 1]
        assert all(worker["ms_per_token"] > 0 for worker in test["workers"])
    # Only the rows of the timed prompts count.
    [link] = tests[0]["links"]
    assert link["bytes_per_token"] == 4 * SPEC.width
    # Clients share the weights that a step reads, and a deeper one reads more of the cache.
    limits = [test["limit_tokens_per_second"] for test in tests]
    assert limits[2] > limits[1] > limits[4]


def test_the_table_has_no_limit_with_drafts(motley, model):
    flags = ("-p", 0, "--clients", 1, "--spec-type", "ngram")
    lines = motley.run("bench", model, *QUICK, *flags).stdout.splitlines()
    cells = lines[1].split()
    assert cells[:4] == ["decode", "8", "0", "1"]
    assert cells[-1] == "-"
    assert lines[4].startswith("worker 0: cpu, layers")


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (("-d", 1000), "Pass a larger -c"),
        (("-np", 2), "Pass a larger -np"),
        (("--clients", "1,x"), "--clients takes numbers"),
        (("-p", 0, "-n", 0), "nothing to time"),
    ],
)
def test_what_cannot_be_timed_is_refused(motley, model, flags, complaint):
    done = motley.run("bench", model, *QUICK, *flags, check=False)
    assert done.returncode != 0
    assert complaint in done.stderr
    assert done.stdout == ""
