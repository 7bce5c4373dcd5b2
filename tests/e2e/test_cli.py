"""The `motley` command, from scripts and from a terminal."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support import tiny_vocabulary
from support.programs import PATIENCE_SECONDS, children, is_running, wait_until
from support.terminal import PROMPT, Terminal

SHORT = ("--temp", 0, "-n", 8)
# An answer that fills this takes far longer than any test.
CONTEXT = 1 << 17


@pytest.fixture(scope="module")
def model(tiny_model):
    return tiny_model("llama", layers=2, context=CONTEXT).path


def status(motley, *args):
    return json.loads(motley.run("status", "--json", *args).stdout)["servers"]


def generated(motley):
    return sum(server["models"][0]["load"]["generated_tokens"] for server in status(motley))


def failure(motley, *args, **options):
    result = motley.run(*args, check=False, **options)
    assert result.returncode in (1, 2) and not result.stdout
    return result.stderr


def test_help_and_version(motley):
    assert re.fullmatch(r"motley \d+\.\d+\.\d+\n", motley.run("--version").stdout)
    for name in ("run", "serve", "status", "pull", "list", "convert", "tokenize", "perplexity"):
        assert name in motley.run().stdout
        assert f"motley {name}" in motley.run(name, "--help").stdout


@pytest.mark.parametrize(
    ("stdin", "flags", "want"),
    [
        (b"", [], []),
        (b"1\r\n", [], list(b"1\r\n")),
        (b"\xef\xbb\xbf\x00\xff", [], list(b"\xef\xbb\xbf\x00\xff")),
        (b"<|im_start|>", [], [tiny_vocabulary.IM_START]),
        (b"<|im_start|>", ["--no-special"], list(b"<|im_start|>")),
    ],
)
def test_tokenize_takes_bytes_exactly(motley, model, stdin, flags, want):
    output = motley.run("tokenize", model, *flags, stdin=stdin).stdout
    assert output == " ".join(map(str, want)) + "\n"


def test_serve_drops_placement_flags_and_prints_its_ports(motley, model):
    server = motley.serve("-m", model, "-c", 256, "-ngl", 99, "--mlock", "-fa", "--jinja")
    assert re.findall(r"Ignoring (\S+):", server.log()) == ["--mlock", "-fa", "-ngl"]
    assert server.url in server.log() and server.grpc_address in server.log()


@pytest.mark.parametrize(
    ("flags", "want"),
    [
        ("--mmproj p.gguf --n-cpu-moe 32 --spec-type draft-mtp --reasoning off -ts 4,1", "False"),
        ("--ctx_size 256 --reasoning on --no-mmap -v --metrics", "True"),
        ("--reasoning auto", "unset"),
    ],
)
def test_reasoning_sets_the_default_for_the_template(motley, tiny_model, flags, want):
    model = tiny_model("llama", template="{{ enable_thinking | default('unset') }}")
    server = motley.serve("-m", model.path, *flags.split())
    messages = [{"role": "user", "content": "a"}]
    assert server.post("/apply-template", messages=messages)["prompt"] == want


def test_serve_names_a_busy_port_before_it_reads_the_model(motley, model):
    first = motley.serve(model, "-c", 256)
    for flag, port in (("--port", first.port), ("--grpc-port", first.grpc_port)):
        message = failure(motley, "serve", "absent.gguf", "--port", 0, flag, port)
        assert f":{port}: Address already in use" in message and flag in message


def test_status_shows_the_model_and_its_workers(motley, model):
    server = motley.serve(model, "-c", 256, "--devices", "cpu,cpu", "-a", "house")
    [found] = status(motley)
    [held] = found["models"]
    assert (held["name"], held["state"], held["cache_tokens"]) == ("house", "ready", 256)
    assert [worker["first_layer"] for worker in held["workers"]] == [0, 1]
    assert sorted(worker["pid"] for worker in held["workers"]) == server.workers()
    for address in (server.grpc_address, server.grpc_port, f"http://{server.grpc_address}/"):
        assert status(motley, "--server", address)[0]["grpc_address"] == found["grpc_address"]
    text = motley.run("status").stdout
    assert all(str(word) in text for word in ("house", server.url, *server.workers()))
    assert "gRPC address" in failure(motley, "status", "--server", server.port)


def test_a_killed_server_is_forgotten(motley, model):
    server = motley.serve(model, "-c", 256)
    server.process.kill()
    server.process.wait()
    assert "no server" in failure(motley, "status")
    assert not list(motley.home.rglob("*.server"))


def test_records_that_others_could_write_are_not_trusted(motley):
    folder = motley.home / "open"
    folder.mkdir()
    folder.chmod(0o777)
    assert "only you" in failure(motley, "status", env={"MOTLEY_RUNTIME_DIR": str(folder)})


def test_run_reuses_a_server_only_if_it_has_the_model(motley, model):
    server = motley.serve(model, "-c", 256)
    messages = [{"role": "user", "content": "one\n北京"}]
    reply = server.post("/v1/chat/completions", messages=messages, max_tokens=8, temperature=0)
    want = reply["choices"][0]["message"]["content"] + "\n"
    # A proxy would be the server's own HTTP port, which refuses to be one.
    proxied = {"http_proxy": server.url, "no_proxy": ""}
    (motley.home / "link.gguf").symlink_to(model)

    for args, stdin in (
        (["-p", "one\n北京"], ""),
        (["link.gguf", "one\n北京"], ""),
        (["--server", server.grpc_address], "\ufeffone\r\n北京\r\n"),
    ):
        result = motley.run("run", *args, *SHORT, stdin=stdin, env=proxied)
        assert result.stdout == want and "tokens/s" in result.stderr
    wait_until(lambda: generated(motley) == 4 * 8, "the server's count")

    namesake = Path(shutil.copy(model, motley.home)).name
    result = motley.run("run", namesake, "one\n北京", *SHORT, "-c", 256, "--devices", "cpu,cpu")
    assert result.stdout == want and len(result.stderr.splitlines()) == 1
    assert generated(motley) == 4 * 8


def test_run_adds_piped_input_to_the_prompt_but_does_not_wait_for_it(motley, model):
    motley.serve(model, "-c", 256)

    def outcome(prompt, **options):
        command = motley.command("run", "-p", prompt, *SHORT)
        result = subprocess.run(
            command, env=motley.env, capture_output=True, timeout=PATIENCE_SECONDS, **options
        )
        tokens = re.search(rb"prompt: (\d+)", result.stderr)[1]
        return result.stdout, tokens, b"Nothing came" in result.stderr

    want = outcome("Sum up\n\none\ntwo", stdin=subprocess.DEVNULL)
    assert outcome("Sum up", input=b"one\r\ntwo\n") == want
    (motley.home / "text").write_text("one\ntwo")
    with (motley.home / "text").open() as file:
        assert outcome("Sum up", stdin=file) == want
    idle, writer = os.pipe()
    assert outcome("Sum up\n\none\ntwo", stdin=idle) == (*want[:2], True)
    os.close(idle)
    os.close(writer)


@pytest.mark.parametrize(
    ("args", "stdin", "words"),
    [
        (["absent.gguf", "a"], "", "absent.gguf"),
        (["what is 1/2?"], "a", "-p"),
        (["What is 1/2?"], "", "put -p before it"),
        (["absent.gguf"], "", "no question"),
        (["absent.gguf"], "你好".encode("gbk"), "UTF-8"),
    ],
)
def test_run_says_what_is_wrong(motley, args, stdin, words):
    assert words in failure(motley, "run", *args, stdin=stdin)


def test_a_terminal_has_turns_editing_and_history(motley, model):
    with Terminal(motley, model, *SHORT, "-c", 256) as terminal:
        first = terminal.ask("北京")
        assert terminal.ask("北京") > 2 * first
        terminal.type("/clear\n")
        terminal.expect(rb"\n" + PROMPT)
        assert terminal.ask("北上\x7f京") == first
        workers = children(terminal.process.pid)
        terminal.type("\x04")
        assert terminal.process.wait(PATIENCE_SECONDS) == 0
        assert workers and not any(map(is_running, workers))
    with Terminal(motley, model, *SHORT, "-c", 256) as terminal:
        assert terminal.ask("\x1b[A") == first


def test_a_paste_is_one_message_with_its_tabs(motley, model):
    server = motley.serve(model, "-c", 8192)

    def tokens(text):
        messages = [{"role": "user", "content": text}]
        reply = server.post("/v1/chat/completions", messages=messages, max_tokens=0)
        return reply["usage"]["prompt_tokens"]

    with Terminal(motley, *SHORT) as terminal:
        for keys, want in (
            ("1\t2", "1\t2"),
            ("1\x1b[200~2\r\t北\r\n\r/exit\n\x1b[201~3", "12\n\t北\n\n/exit\n3"),
            ("\x1b[200~" + "12345678\r" * 200 + "\x1b[201~9", "12345678\n" * 200 + "9"),
        ):
            assert terminal.ask(keys) == tokens(want)
            terminal.type("/clear\n")
            terminal.expect(rb"\n" + PROMPT)
        terminal.type("\x04")
        terminal.expect(rb"\x1b\[\?2004l")


def test_ctrl_c_stops_an_answer_and_nothing_else(motley, model):
    with Terminal(motley, model, "--temp", 0, "-c", CONTEXT, "-t", 1) as terminal:
        workers = children(terminal.process.pid)
        for _ in range(2):
            terminal.type("go on\n")
            terminal.expect(rb"go on\s+\S")
            os.write(terminal.fd, b"\x03")
            terminal.expect(rb"\[stopped\]\s+" + PROMPT)
        assert workers and children(terminal.process.pid) == workers
        terminal.type("/exit\n")
        assert terminal.process.wait(PATIENCE_SECONDS) == 0
