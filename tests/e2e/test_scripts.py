"""The set-up scripts, around a one-line project and with stand-ins for apt and sudo."""

import os
import pty

import pytest

from support.checkout import Checkout, write_script

SUDO_WITHOUT_PASSWORD = '[ "$1" = -n ] && shift; echo "sudo $*" >>"$CALLS"; exec "$@"'
SUDO_WITH_PASSWORD = '[ "$1" = -n ] && exit 1; echo "asked for a password" >>"$CALLS"; exec "$@"'


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


@pytest.fixture
def terminal():
    ours, theirs = pty.openpty()
    yield ours, theirs
    os.close(ours)
    os.close(theirs)


def test_set_up_leaves_arguments_input_output_and_folder_to_the_program(checkout):
    checkout.lack("libedit-dev")
    result = checkout.run("cat", "two words", "", input="my text")
    assert result.stdout == f"{checkout.cwd}\n[cat][two words][]my text"
    assert result.returncode == 0


def test_second_run_is_silent_and_passes_on_the_exit_status(checkout):
    checkout.run("first")
    result = checkout.run("false")
    assert (result.returncode, result.stderr) == (1, "")
    assert checkout.calls.read_text() == ""


def test_without_a_terminal_it_asks_one_question(checkout):
    assert "[run][-p][What " in checkout.run().stdout


def test_on_a_terminal_it_chats(checkout, terminal):
    ours, theirs = terminal
    assert checkout.run(stdin=theirs, stdout=theirs).returncode == 0
    seen = b""
    os.write(theirs, b"!")
    while not seen.endswith(b"!"):
        seen += os.read(ours, 4096)
    assert seen.endswith(b"\n[run]!")


def test_a_moved_and_edited_checkout_is_built_again(checkout):
    checkout.run("first")
    checkout.root = checkout.root.rename(checkout.root.with_name("moved"))
    write_script(checkout.root / "motley.sh", "echo edited")
    assert checkout.run("second").stdout == "edited\n"


def test_installs_only_what_is_missing(checkout):
    checkout.lack("g++", "libcurl4-openssl-dev", "libssl-dev", instead=["libcurl4-gnutls-dev"])
    assert checkout.run("x").returncode == 0
    update, install = checkout.calls.read_text().splitlines()
    assert update.endswith(" update")
    assert install.endswith(" --no-remove g++ libssl-dev")


def test_a_user_installs_through_sudo(checkout):
    checkout.lack("ccache")
    checkout.stand_in("id", "echo 1000")
    checkout.stand_in("sudo", SUDO_WITHOUT_PASSWORD)
    assert checkout.run("x").returncode == 0
    call = checkout.calls.read_text().splitlines()[-2]
    assert call.startswith("sudo ") and call.endswith(" ccache")


def test_sudo_may_ask_for_a_password_on_a_terminal(checkout, terminal):
    checkout.lack("ccache")
    checkout.stand_in("id", "echo 1000")
    checkout.stand_in("sudo", SUDO_WITH_PASSWORD)
    assert checkout.run("x", input="", stderr=terminal[1]).returncode == 0
    assert "asked for a password" in checkout.calls.read_text()


@pytest.mark.parametrize(
    "stand_ins",
    [
        pytest.param({"id": "echo 1000"}, id="no sudo"),
        pytest.param({"id": "echo 1000", "sudo": SUDO_WITH_PASSWORD}, id="no terminal"),
        pytest.param({"apt-get": "exit 100"}, id="apt fails"),
    ],
)
def test_where_it_cannot_install_it_gives_the_command(checkout, stand_ins):
    checkout.lack("ccache", "libssl-dev")
    for name, body in stand_ins.items():
        checkout.stand_in(name, body)
    result = checkout.run("x")
    assert (result.returncode, result.stdout) == (1, "")
    assert "apt-get install --no-install-recommends ccache libssl-dev\n" in result.stderr
    assert checkout.calls.read_text() == ""


def test_without_apt_a_failure_lists_the_packages(checkout):
    (checkout.bin / "apt-get").unlink()
    (checkout.bin / "cmake").unlink()
    result = checkout.run("x")
    assert (result.returncode, result.stdout) == (1, "")
    assert "libgrpc++-dev libhwloc-dev" in result.stderr


def test_a_failed_build_does_not_run_the_old_program(checkout):
    checkout.run("first")
    with (checkout.root / "CMakeLists.txt").open("a") as lists:
        lists.write("add_custom_target(broken ALL COMMAND ${CMAKE_COMMAND} -E false)")
    result = checkout.run("second")
    assert (result.returncode, result.stdout) == (1, "")
    assert "The build failed" in result.stderr
