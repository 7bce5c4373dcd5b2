"""Workers on two other hosts."""

import contextlib
import fcntl
import hashlib
import os
import random
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import programs
from support.certificates import make_certificate
from support.completions import assert_agrees, assert_identical, complete, random_prompt
from support.faults import streamed
from support.hosts import TOKEN, Cluster, refusals
from support.programs import Motley, free_ports, is_running, wait_until
from support.tiny_models import ARCHITECTURES

PROMPT = random_prompt(70)
CALLS = ("/motley.internal.Coordinator/Join", "/motley.internal.Switchboard/Connect")

NO_LOANS = ("--expert-cache", "0", "--stream-on", "none")


@pytest.fixture
def make_cluster():
    with contextlib.ExitStack() as stack:
        yield lambda **rigs: Cluster(stack, **rigs)


@pytest.fixture
def cluster(make_cluster):
    return make_cluster()


def on_one_machine(model, *flags):
    with Motley() as motley:
        return complete(motley.serve(model.path, "-c", 512, *flags), PROMPT, 4)


def placement(cluster):
    return [(each["host"], each["device"], each["part"]) for each in cluster.motley.workers()]


def hosts_in_use(cluster):
    return {host for host, _, _ in placement(cluster)}


def transfers(server):
    """For each host, the bytes that were last sent to it and those of its share."""
    units = {"bytes": 1, "KiB": 2**10, "MiB": 2**20}
    pattern = r"Sent (\S+) (\w+) to host (\w+), whose share is (\S+) (\w+)\."
    return {
        host: (float(sent) * units[sent_unit], float(share) * units[share_unit])
        for sent, sent_unit, host, share, share_unit in re.findall(pattern, server.log())
    }


def health(server):
    return "" if server.is_ready() else server.http.get("/health").json()["error"]["message"]


@contextlib.contextmanager
def held_up(agent):
    """Locks the agent's copy of the model, so that no load can end."""
    [folder] = agent.store.glob("v1/*")
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)


def test_stages_on_two_other_hosts_equal_one_worker(cluster, tiny_model):
    model = tiny_model("qwen35moe", "Q4_K", layers=6, parts=2)
    want = on_one_machine(model)
    server = cluster.serve(model.path, "-ub", 16, wait=False)
    wait_until(lambda: "Listening on" in server.log(), "the ports")
    cluster.join("b")
    waiting = "Waiting for workers: 1 of 2 have joined."
    wait_until(lambda: health(server) == waiting, "the first host")
    assert waiting in cluster.motley.run("status").stdout
    assert waiting in server.http.post("/completion", json={"prompt": PROMPT}).text

    agent = cluster.join("a", "-t", 1)
    server.wait_until_ready()
    assert_identical(complete(server, PROMPT, 4), want)
    assert placement(cluster) == [
        ("", "cpu", "layers"),
        ("a", "a/cpu", "layers"),
        ("b", "b/cpu", "layers"),
    ]
    worker = cluster.motley.workers()[1]
    assert ([worker["pid"]], worker["threads"]) == (agent.workers(), 1)
    assert len(server.workers()) == 1
    assert TOKEN not in server.log() + agent.log()


def test_activations_go_straight_from_host_to_host(cluster, tiny_model):
    if not cluster.network.is_real:
        pytest.skip("network namespaces are not permitted")
    model, prompt = tiny_model(), random_prompt(500)
    cluster.join("a"), cluster.join("b")
    server = cluster.serve(model.path, "--devices", "a,b")
    before = {host: cluster.network.received_bytes(host) for host in cluster.hosts}
    server.post("/completion", prompt=prompt, n_predict=1)
    grown = {host: cluster.network.received_bytes(host) - before[host] for host in before}
    activations = 4 * model.spec.width * len(prompt)
    assert grown["b"] > activations > 4 * grown["server"]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_random_plans_give_the_same_bits_as_on_one_machine(cluster, tiny_model, architecture):
    rng = random.Random(architecture)
    model = tiny_model(architecture, joined_experts=architecture == "qwen3moe")
    lists = {"--devices": ["a/cpu", "b/cpu", rng.choice(["cpu", "a/cpu"])]}
    rng.shuffle(lists["--devices"])
    if model.spec.moe:
        lists["--experts-on"] = rng.choices(["cpu", "a/cpu", "b/cpu"], k=2)
    mode = "layer" if architecture in ("qwen2", "qwen3moe") else "tensor"
    flags = ["-sm", mode, "-ts", ",".join(map(str, rng.sample([2, 3, 4], 3))), "-ub", 32]
    spread = [f"{flag}={','.join(names)}" for flag, names in lists.items()]
    want = on_one_machine(model, *flags, *(re.sub("[ab]/", "", each) for each in spread))

    cluster.join("a"), cluster.join("b")
    server = cluster.serve(model.path, *flags, *spread)
    assert_identical(complete(server, PROMPT, 4), want)
    assert_agrees(server, model)
    hosts = [name.rpartition("/")[0] for names in lists.values() for name in names]
    assert [host for host, _, _ in placement(cluster)] == hosts


@pytest.mark.parametrize(
    ("flags", "want"),
    [
        ([], [("a", "a/cuda:0", "layers"), ("b", "b/cuda:1", "layers")]),
        (["-sm", "tensor"], [("a", "a/cuda:0", "tensors"), ("b", "b/cuda:1", "tensors")]),
        (
            ["--devices", "b", "--experts-on", "a,cpu"],
            [("b", "b/cuda:1", "layers"), ("a", "a/cpu:0", "experts"), ("", "cpu:0", "experts")],
        ),
        (
            ["--devices", "a,b/cuda:1", "-ts", "1,1", "--experts-on", "b"],
            [("a", "a/cuda:0", "layers"), ("b", "b/cuda:1", "layers"), ("b", "b/cpu:0", "experts")],
        ),
    ],
)
def test_cards(make_cluster, tiny_model, flags, want):
    cluster, model = make_cluster(a="p100", b="gtx960,p104"), tiny_model("qwen35moe")
    cluster.join("a")
    cluster.join("b", "--devices", "cuda:1,cpu" if flags[-1:] == ["b"] else "cuda:1")
    assert_agrees(cluster.serve(model.path, *flags, "--transport", "shm"), model, 13, 3)
    assert placement(cluster) == want


@pytest.mark.parametrize(
    ("flags", "calls"),
    [
        ([], {"Send", "Recv"}),
        (["-sm", "tensor"], {"AllReduce", "AllGather"}),
        (
            ["--devices", "a,b/cuda:0", "-ts", "1,1", "--experts-on", "b", *NO_LOANS],
            {"Send", "Recv"},
        ),
    ],
)
def test_nccl_joins_cards_on_two_hosts(make_cluster, tiny_model, flags, calls):
    cluster, model = make_cluster(a="p100", b="p104"), tiny_model("qwen35moe")
    for host in cluster.hosts.values():
        host.env |= {"NCCL_DEBUG": "INFO", "NCCL_SOCKET_IFNAME": "lan"}
    agents = cluster.join("a"), cluster.join("b")
    server = cluster.serve(model.path, *flags)
    starts = [len(agent.log()) for agent in agents]
    assert_agrees(server, model, 13, 3)
    steps = "".join(agent.log()[start:] for agent, start in zip(agents, starts, strict=True))
    assert set(re.findall(r"NCCL INFO (\w+) of", steps)) == calls
    assert [link["transport"] for link in cluster.motley.links()] == ["nccl"]
    assert all("Interfaces: lan" in agent.log() for agent in agents)
    assert len(re.findall("NCCL listens on the network.*--transport shm", server.log())) == 1


def test_a_load_that_fails_with_nccl_is_tried_without(make_cluster, tiny_model):
    cluster, model = make_cluster(a="p100", b="p104"), tiny_model("qwen35moe")
    agent, _ = cluster.join("a"), cluster.join("b")
    cluster.serve(model.path).stop()
    with held_up(agent):
        server = cluster.serve(model.path, wait=False)
        wait_until(lambda: "go through NCCL" in server.log(), "the link")
        os.kill(agent.workers()[0], signal.SIGKILL)
        wait_until(lambda: "starting again without NCCL" in server.log(), "the next try")
    server.wait_until_ready()
    assert_agrees(server, model, 3, 2)
    [link] = cluster.motley.links()
    assert link["transport"] == "grpc"
    assert "did not load with NCCL" in link["problem"]


@pytest.mark.parametrize("fault", ["corrupt", "tls"])
def test_cards_fall_back_to_the_stream(make_cluster, tiny_model, tmp_path, fault):
    cluster, model = make_cluster(a="p100", b="p104"), tiny_model("qwen35moe")
    server_flags, agent_flags, problem = (), (), "arrived wrong"
    if fault == "tls":
        address = cluster.network.address("server")
        certificate, key = make_certificate(tmp_path, "ours", f"IP:{address}")
        server_flags = ("--tls-cert", certificate, "--tls-key", key)
        agent_flags, problem = ("--tls-ca", certificate), "NCCL has no TLS"
    else:
        cluster.hosts["b"].env["MOTLEY_VIRTUAL_LINK"] = fault
    cluster.join("a", *agent_flags), cluster.join("b", *agent_flags)
    assert_agrees(cluster.serve(model.path, *server_flags), model, 13, 3)
    [link] = cluster.motley.links()
    assert link["transport"] == "grpc"
    assert problem in link["problem"]


def test_a_share_is_sent_once_and_repaired(cluster, tiny_model):
    model = tiny_model("qwen3moe", layers=6)
    agents = cluster.join("a"), cluster.join("b")

    def start():
        with cluster.serve(model.path, "-sm", "tensor") as server:
            assert_agrees(server, model, 5, 2)
            return transfers(server)

    for sent, share in start().values():
        assert 0.2 < sent / model.path.stat().st_size < 0.5 and sent == share
    assert [sent for sent, _ in start().values()] == [0, 0]

    [cut], [damaged] = (list(agent.store.glob("v1/*/*")) for agent in agents)
    os.truncate(cut, cut.stat().st_size // 2)
    content = bytearray(damaged.read_bytes())
    content[len(content.rstrip(b"\0")) - 1] ^= 1
    damaged.write_bytes(content)
    repairs = start()
    assert 0.3 < repairs["a"][0] / repairs["a"][1] < 0.7
    assert 0 < repairs["b"][0] / repairs["b"][1] < 0.2


def test_a_lost_host_is_left_out_and_may_join_again(cluster, tiny_model):
    model = tiny_model()
    first, second = cluster.join("a"), cluster.join("b")
    cluster.motley.env["MOTLEY_HANG_SECONDS"] = "1"
    server = cluster.serve(model.path)
    want = complete(server, PROMPT, 4)

    [worker] = second.workers()
    os.kill(worker, signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(complete, server, PROMPT, 4)
        second.process.kill()
        assert_identical(pending.result(), want)
    assert "Left out is host b. It has left" in server.log()
    assert "b" not in hosts_in_use(cluster) and not is_running(worker)

    stranger = cluster.join("b", "--name", "c")
    wait_until(lambda: "Waiting for host b" in stranger.log(), "a refusal")
    cluster.join("b")
    wait_until(lambda: "b" in hosts_in_use(cluster), "the host to be taken back")
    assert_identical(complete(server, PROMPT, 4), want)

    os.kill(first.workers()[0], signal.SIGKILL)
    wait_until(lambda: re.search(r"a/cpu.* was killed", server.log()), "the worker's death")
    assert_identical(complete(server, PROMPT, 4), want)

    server.process.kill()
    wait_until(lambda: "Lost the server" in first.log(), "the agent to notice")
    assert not first.workers() and first.process.poll() is None


def test_an_answer_outlasts_a_partition(cluster, tiny_model):
    if not cluster.network.is_real:
        pytest.skip("network namespaces are not permitted")
    cluster.join("a"), cluster.join("b")
    cluster.motley.env["MOTLEY_HANG_SECONDS"] = "2"
    server = cluster.serve(tiny_model().path)
    want = streamed(server, PROMPT, 200)

    def partition():
        with cluster.network.without("b"):
            wait_until(lambda: not server.is_ready(), "the silence to be noticed")

    assert streamed(server, PROMPT, 200, partition) == want
    assert streamed(server, PROMPT, 2) == want[:2]
    assert re.search(r"b/cpu.* stopped answering", server.log())


def test_a_host_that_leaves_during_the_load_does_not_end_the_server(cluster, tiny_model):
    model, agent = tiny_model(), cluster.join("a")
    cluster.serve(model.path, expect=1).stop()
    with held_up(agent):
        wait_until(lambda: not agent.workers(), "the first worker to end")
        server = cluster.serve(model.path, expect=1, wait=False)
        wait_until(agent.workers, "the next worker")
        agent.stop()
    assert agent.process.returncode == 0
    cluster.join("a")
    server.wait_until_ready()
    assert_agrees(server, model, 3, 2)


def test_an_agent_refuses_a_replaced_worker_program(cluster, tiny_model, tmp_path, monkeypatch):
    model, worker = tiny_model(), tmp_path / "motley-worker-cpu"
    worker.write_text("old")
    with monkeypatch.context() as patch:
        patch.setattr(programs, "BINARY", shutil.copy(programs.BINARY, tmp_path))
        agent = cluster.join("a")
    wait_until(lambda: "Nothing listens" in agent.log(), "the agent to start")
    worker.write_text("newer")
    server = cluster.serve(model.path, expect=1, wait=False)
    assert server.process.wait(60) == 1
    assert f"{worker} has changed since `motley worker` started" in server.log()


def test_every_port_demands_the_token_and_the_version(cluster, tiny_model, tmp_path):
    (tmp_path / "token").write_text(f" {TOKEN}\r\n")
    del cluster.hosts["a"].env["MOTLEY_TOKEN"]
    server = cluster.serve(tiny_model().path, wait=False)
    wrong = cluster.join("b", "--token", "correct mule")
    assert wrong.process.wait(60) == 1
    assert "The token is wrong" in wrong.log() and "Refused a worker" in server.log()
    assert "mule" not in wrong.log() + server.log()

    agent = cluster.join("a", "--token-file", tmp_path / "token")
    cluster.join("b")
    server.wait_until_ready()
    [between_hosts] = re.findall(r"Listening for other workers on (\S+)\.", agent.log())
    digest = hashlib.sha256(f"motley token {TOKEN}".encode()).digest()
    version = cluster.motley.run("--version").stdout.split()[-1]
    targets = [*((cluster.address, each) for each in CALLS), (between_hosts, CALLS[1])]
    shown = [b"", bytes(32), digest[:-1], digest]
    answers = refusals([(*target, token) for token in shown for target in targets], "0.0.9")
    assert [code for code, _ in answers] == ["UNAUTHENTICATED"] * 9 + ["FAILED_PRECONDITION"] * 3
    for _, message in answers[9:]:
        assert "worker is motley 0.0.9" in message and f"server is motley {version}" in message


def test_tls(cluster, tiny_model, tmp_path):
    model, address = tiny_model(), cluster.network.address("server")
    certificate, key = make_certificate(tmp_path, "ours", f"IP:{address}")
    other, other_key = make_certificate(tmp_path, "other", f"IP:{address}")
    flags = ("--listen-workers", cluster.address, "--tls-cert", certificate, "--tls-key", other_key)
    mixed_up = cluster.motley.run("serve", model.path, "--port", 0, *flags, check=False)
    assert "does not hold the key" in mixed_up.stderr

    server = cluster.serve(model.path, "--tls-cert", certificate, "--tls-key", key, wait=False)
    for flags, hint in [((), "pass --tls-ca"), (("--tls-ca", other), "not signed by --tls-ca")]:
        agent = cluster.join("a", *flags)
        wait_until(lambda agent=agent, hint=hint: hint in agent.log(), hint)
        agent.stop()
    assert "has joined" not in server.log()

    agent = cluster.join("a", "--tls-ca", certificate)
    cluster.join("b", "--tls-ca", certificate)
    server.wait_until_ready()
    assert_agrees(server, model, 5, 2)
    [between_hosts] = re.findall(r"Listening for other workers on (\S+)\.", agent.log())
    [(without_tls, _)] = refusals([(between_hosts, CALLS[1], b"")], "0.0.9")
    assert without_tls == "UNAVAILABLE"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("serve MODEL --listen-workers 127.0.0.1:0", "need a shared token"),
        ("serve MODEL --expect-workers 2", "requires --listen-workers"),
        ("serve MODEL --listen-workers 7070 --token t", "Pass HOST:PORT"),
        ("serve MODEL --listen-workers 127.0.0.1:0 --token t -np 0", "-np is 0"),
        ("worker --join 127.0.0.1:0", "need a shared token"),
        ("worker --join 127.0.0.1:0 --token-file /dev/null", "The token is empty"),
        ("worker --join 127.0.0.1:0 --token-file absent", "--token-file absent: No such file"),
        ("worker --join 127.0.0.1:0 --token t", "has the port 0"),
        ("worker --join OWN --token t --name a/b", "cannot be named"),
        ("worker --join OWN --token t --devices cuda:0", "None of --devices"),
        ("worker --join OWN --token t --tls-ca /dev/null", "holds no certificate"),
        ("worker --join OWN --token t --store /dev/null/shares", "Pass --store"),
    ],
)
def test_mistakes_are_named_at_once(motley, tiny_model, line, message):
    values = {"MODEL": tiny_model().path, "OWN": f"127.0.0.1:{free_ports(1)[0]}"}
    words = [values.get(word, word) for word in line.split()]
    done = motley.run(*words, *(["--port", 0] if words[0] == "serve" else []), check=False)
    assert done.returncode != 0 and message in done.stderr
