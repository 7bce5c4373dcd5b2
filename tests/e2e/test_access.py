"""Who may use a server: keys, TLS, other sites' pages and other users."""

import json
import ssl
from pathlib import Path

import grpc
import httpx
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from support import grpc_client
from support.certificates import make_certificate
from support.programs import PATIENCE_SECONDS, wait_until
from support.raw_http import connect, post, reply_on

KEYS = ["flag-3f9a", "list-77c1", "file-e02b", "variable-5d18"]
KEY = KEYS[0]
BEARER = {"Authorization": f"Bearer {KEY}"}
WRONG_KEYS = ["", KEY[:-1], KEY + "0", KEY.upper(), ",".join(KEYS[:2]), "# ours"]
CHAT = "/v1/chat/completions"
ASK = ("-p", "a", "-n", 2)


@pytest.fixture(scope="module")
def model(tiny_model):
    return tiny_model("llama", layers=2).path


@pytest.fixture(scope="module")
def server(module_motley, model):
    file = module_motley.home / "keys"
    file.write_text(f"\ufeff# ours\r\n\r\n {KEYS[2]} \r\n")
    return module_motley.serve(
        *(model, "-c", 256, "-t", 1, "--devices", "cpu,cpu"),
        *("--api-key", f"{KEYS[0]}, {KEYS[1]}", "--api-key-file", file),
        *("--allow-host", "LLM.example", "--cors-origins", "https://App.example/"),
        env={"LLAMA_API_KEY": KEYS[3], "OLLAMA_ORIGINS": '"chrome-extension://*,*.wiki.example"'},
    )


def tokenize(server, headers):
    return server.http.post("/tokenize", json={"content": "a"}, headers=headers)


def failure(motley, *args):
    result = motley.run(*args, check=False)
    assert result.returncode in (1, 2)
    return result.stderr


# The server inherits the first test's name from pytest, so that must hold no key.
@pytest.mark.parametrize("key", KEYS, ids=["flag", "list", "file", "variable"])
def test_each_key_opens_both_ports(server, key):
    for headers in (
        {"Authorization": f"Bearer {key}"},
        {"Authorization": f"bearer  {key}"},
        {"X-Api-Key": key, "Authorization": "Basic of-a-proxy"},
    ):
        assert tokenize(server, headers).json() == {"tokens": [ord("a")]}
    with grpc_client.connect(server, key) as client:
        assert client.call("Tokenize", text="a").ids == [ord("a")]


@pytest.mark.parametrize("key", WRONG_KEYS)
def test_no_other_key_opens_either(server, key):
    response = tokenize(server, {"Authorization": f"Bearer {key}".strip()})
    assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
    with grpc_client.connect(server, key) as client:
        for method in client.pool.FindServiceByName(grpc_client.INFERENCE).methods:
            with pytest.raises(grpc.RpcError) as error:
                next(client.call(method.name))
            assert error.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_only_health_and_the_page_need_no_key(server):
    for path in ("/health", "/v1/health"):
        assert server.http.get(path).json() == {"status": "ok"}
    assert server.http.get("/").status_code != 401
    for path in ("/v1/models", "/props", "/slots", "/metrics", "/api/tags", "/health/", "/absent"):
        assert server.http.get(path).status_code == 401, path
    assert server.http.post("/health").status_code == 401
    with grpc_client.connect(server) as client:
        health = health_pb2_grpc.HealthStub(client.channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health.SERVING


def test_a_refusal_is_in_the_protocol_of_its_route(server):
    assert "API key" in server.http.post(CHAT).json()["error"]["message"]
    assert "API key" in server.http.post("/api/chat").json()["error"]
    assert server.http.post("/v1/messages").json()["error"]["type"] == "authentication_error"


def test_a_stranger_is_refused_before_the_body(server):
    with connect(server) as connection:
        connection.sendall(post(b"", "Expect: 100-continue", length=1 << 20))
        assert connection.recv(12) == b"HTTP/1.1 401"


def test_keys_are_not_shown_or_handed_on(server, module_motley):
    texts = [tokenize(server, {"X-Api-Key": KEY + "0"}).text, server.log()]
    texts += [module_motley.run("status", *flags).stdout for flags in ([], ["--json"])]
    files = [Path(f"/proc/{server.pid}/cmdline"), *module_motley.home.rglob("*.server")]
    files += [Path(f"/proc/{pid}/environ") for pid in server.workers()]
    texts += [file.read_text() for file in files]
    assert len(files) == 4 and not [key for key in KEYS if key in "".join(texts)]


def test_commands_need_a_key_only_for_a_server_that_they_name(server, module_motley):
    named = ("--server", server.grpc_address)
    assert "tokens/s" in module_motley.run("run", *ASK).stderr
    assert "needs a key" in failure(module_motley, "status", *named)
    assert "refuses the key" in failure(module_motley, "run", *ASK, *named, "--api-key", "no")
    assert "tokens/s" in module_motley.run("run", *ASK, *named, env={"LLAMA_API_KEY": KEY}).stderr


def test_other_users_have_no_way_to_the_workers(server, module_motley):
    def sockets_of(pid):
        links = (str(fd.readlink()) for fd in Path(f"/proc/{pid}/fd").iterdir())
        return {link[len("socket:[") : -1] for link in links if link.startswith("socket:")}

    # A row of a socket that has a name has an eighth column.
    rows = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()]
    nameless = {row[6] for row in rows if len(row) == 7}
    for pid in server.workers():
        assert sockets_of(pid) and sockets_of(pid) <= nameless
        assert "/dev/shm" not in Path(f"/proc/{pid}/maps").read_text()
    [record] = module_motley.home.rglob("*.server")
    assert record.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("origin", "trusted"),
    [
        ("http://localhost:3000", True),
        ("http://[::1]:5173", True),
        ("vscode-webview://1a2b", True),
        ("https://app.example", True),
        ("https://en.wiki.example", True),
        ("chrome-extension://abc", True),
        ("https://llm.example", True),
        ("http://app.example", False),
        ("https://app.example.other.invalid", False),
        ("http://localhost.other.invalid", False),
        ("http://127.0.0.1.other.invalid", False),
        ("null", False),
    ],
)
def test_only_trusted_pages_get_in(server, origin, trusted):
    wish = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-app"}
    preflight = server.http.options(CHAT, headers={"Origin": origin} | wish)
    keyless, keyed = (tokenize(server, {"Origin": origin} | key) for key in ({}, BEARER))
    replies = [preflight, keyless, keyed]
    assert [each.status_code for each in replies] == ([204, 401, 200] if trusted else [403] * 3)
    granted = {each.headers.get("Access-Control-Allow-Origin") for each in replies}
    assert granted == {origin if trusted else None}
    assert preflight.headers.get("Access-Control-Allow-Headers") == ("x-app" if trusted else None)


@pytest.mark.parametrize(
    ("host", "want"),
    [
        ("LocalHost.:80", 200),
        ("[::1]:8080", 200),
        ("192.0.2.7", 200),
        ("host.docker.internal:11434", 200),
        ("llm.example:443", 200),
        ("other.invalid", 403),
        ("localhost.other.invalid:8080", 403),
        ("127.0.0.1.other.invalid", 403),
    ],
)
def test_a_loopback_server_refuses_foreign_names(server, host, want):
    response = tokenize(server, BEARER | {"Host": host})
    assert response.status_code == want
    assert ("--allow-host" in response.text) == (want == 403)


def test_listening_beyond_loopback_without_a_key_warns(motley, model, server):
    exposed = motley.serve(model, "-c", 256, "-t", 1, "--host", "0.0.0.0")
    wait_until(lambda: "there is no key" in exposed.log(), "the warning")
    assert "there is no key" not in server.log()
    own_page = {"Host": "rig.example:8080", "Origin": "http://rig.example:8080"}
    assert tokenize(exposed, own_page).status_code == 200
    assert tokenize(exposed, own_page | {"Origin": "http://other.invalid"}).status_code == 403


@pytest.fixture(scope="module")
def identity(tmp_path_factory):
    """The files of a certificate for "localhost" alone, and of its key."""
    return make_certificate(tmp_path_factory.mktemp("tls"), "ours", "DNS:localhost")


def test_tls_covers_both_ports(motley, model, identity):
    certificate, key = identity
    flags = ("--ssl-cert-file", certificate, "--ssl-key-file", key, "--api-key", KEY)
    server = motley.serve(model, "-c", 256, "-t", 1, *flags, wait=False)
    wait_until(lambda: "Listening on https://" in server.log(), "the ports")

    trust = ssl.create_default_context(cafile=certificate)
    options = {"verify": trust, "trust_env": False, "headers": BEARER, "timeout": PATIENCE_SECONDS}
    with httpx.Client(base_url=f"https://localhost:{server.port}", **options) as https:
        # Both ways take many records.
        body = {"prompt": "a", "n_predict": 8, "n_probs": 281, "stream": True, "ignore_eos": True}
        for _ in range(2):
            reply = https.post("/completion", content=json.dumps(body) + " " * 100_000)
            assert reply.text.count("data: ") == 9 and len(reply.content) > 50_000
    with connect(server) as plain:
        plain.sendall(b"GET /health HTTP/1.1\r\n\r\n")
        status, body = reply_on(plain)
    assert status == 400 and b"https://" in body

    assert f"https://127.0.0.1:{server.port}" in motley.run("status").stdout
    named = ("status", "--api-key", KEY, "--server")
    address = f"localhost:{server.grpc_port}"
    assert "ready" in motley.run(*named, address, "--tls-ca", certificate).stdout
    for unproven in (
        [address],
        [f"https://{address}"],
        [server.grpc_address, "--tls-ca", certificate],
    ):
        assert "No motley server answers" in failure(motley, *named, *unproven)


def test_a_protection_that_cannot_be_given_stops_the_server(motley, model, identity):
    certificate, key = identity
    for flags, words in (
        (["--api-key", ""], "is empty"),
        (["--api-key-file", "absent"], "No such file"),
        (["--api-key-file", "/dev/null"], "holds no key"),
        (["--ssl-cert-file", certificate], "needs both"),
        (["--ssl-cert-file", key, "--ssl-key-file", key], "no usable certificate"),
        (["--ssl-cert-file", certificate, "--ssl-key-file", certificate], "certificate's key"),
    ):
        assert words in failure(motley, "serve", model, "--port", 0, *flags)
