"""motley as it is installed: by CMake, from the .deb and from the tarball."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from support import programs
from support.programs import BUILD_DIR, PATIENCE_SECONDS, ROOT
from support.puppet import write_puppet

SANITIZED = not re.search(
    "^MOTLEY_SANITIZE:STRING=$", (BUILD_DIR / "CMakeCache.txt").read_text(), re.M
)


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=5 * PATIENCE_SECONDS)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pack(generator, pattern, folder):
    if SANITIZED:
        pytest.skip("a build with sanitizers is not for packing")
    run("cpack", "--config", BUILD_DIR / "CPackConfig.cmake", "-G", generator, "-B", folder)
    [package] = folder.glob(pattern)
    return package


@pytest.fixture
def chat(motley, monkeypatch, tmp_path):
    """Has the program at a path serve and chat. Returns the files that its processes mapped."""

    def through(program):
        monkeypatch.setattr(programs, "BINARY", program)
        assert re.fullmatch(r"motley \d+\.\d+\.\d+\n", motley.run("--version").stdout)
        server = motley.serve(write_puppet(tmp_path / "p.gguf", {"hi": "</think>Hello!"}), "-t", 1)
        assert "Hello!" in motley.run("run", "-p", "Hi").stdout
        assert server.http.get("/page/main.js").status_code == 200
        [worker] = server.workers()
        maps = "".join(Path(f"/proc/{pid}/maps").read_text() for pid in (server.pid, worker))
        return {Path(each) for each in re.findall(r" r-xp [^/\n]*(/.*)", maps)}

    return through


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", BUILD_DIR, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved since")


def test_an_installed_tree_can_be_moved(installed, chat):
    mapped = chat(installed / "bin/motley")
    assert installed / "libexec/motley/motley-worker-cpu" in mapped
    assert not any(BUILD_DIR in each.parents for each in mapped)


def test_the_public_protos_are_installed_and_whole(installed):
    protos = installed / "share/motley/proto"
    files = sorted(str(each.relative_to(protos)) for each in protos.rglob("*.proto"))
    assert files == ["grpc/health/v1/health.proto", "motley/v1/inference.proto"]
    run("protoc", f"-I{protos}", "-o", os.devnull, *files)


@pytest.mark.parametrize(
    ("line", "choices"),
    [
        ("motley p", {"plan", "pull", "perplexity"}),
        ("motley serve m.gguf --grpc-p", {"--grpc-port"}),
        ("motley serve m", set()),  # bash then offers files.
        ("motley nonsense --", set()),
    ],
)
def test_bash_completes(installed, line, choices):
    script = """source "$1/share/bash-completion/completions/motley"
        COMP_WORDS=($2) COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _motley "$1/bin/motley" "${COMP_WORDS[-1]}"; echo "${COMPREPLY[@]}" """
    assert set(run("bash", "-c", script, "bash", installed, line).split()) == choices


def test_the_tarball_runs_no_code_of_the_machine(chat, tmp_path):
    run("tar", "-C", tmp_path, "-xf", pack("TGZ", "*.tar.gz", tmp_path / "packages"))
    [tree] = tmp_path.glob("motley-*")
    tree = tree.rename(tmp_path / "my motley")
    (tmp_path / "link").symlink_to(tree / "bin/motley")
    mapped = chat(tmp_path / "link")
    assert tree / "lib/motley/libc.so.6" in mapped
    assert [each for each in mapped if tree not in each.parents] == []
    assert (tree / "share/doc/motley/libraries/libc6").exists() or not shutil.which("dpkg")


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="this is no Debian")
def test_the_deb_names_its_libraries_and_runs(chat, tmp_path):
    package = pack("DEB", "*.deb", tmp_path / "packages")
    depends = run("dpkg-deb", "--field", package, "Depends")
    assert "libgrpc++" in depends and "ca-certificates" in depends and "cublas" not in depends
    run("dpkg-deb", "--extract", package, tmp_path / "root")
    usr = tmp_path / "root/usr"
    assert usr / "libexec/motley/motley-worker-cpu" in chat(usr / "bin/motley")
    assert (usr / "lib/systemd/system/motley.service").exists()


def test_the_deployments_use_flags_and_variables_that_exist(motley):
    texts = [each.read_text() for each in (ROOT / "deploy").rglob("*") if each.is_file()]
    manual = "".join(
        each.read_text() for each in (ROOT / "docs").glob("*.md") if each.stem != "deploy"
    )
    variables = set(re.findall(r"\b(?:MOTLEY|OLLAMA|LLAMA)_[A-Z_]+", "".join(texts)))
    # The others are for Compose and systemd themselves.
    assert {name for name in variables if name not in manual} == {
        "OLLAMA_VOLUME",
        "MOTLEY_ARGUMENTS",
    }

    commands = [
        shlex.split(each.replace(",", "")) for each in re.findall(r"args: \[(.*)]", "".join(texts))
    ]
    assert sorted(words[0] for words in commands) == ["pull", "serve", "worker"]
    for subcommand, *words in commands:
        known = re.findall(r"^\S+", motley.run("--complete", subcommand).stdout, re.M)
        assert {word for word in words if word.startswith("--")} <= set(known)
