"""Reaching an API server as kubectl would, against servers and proxies on this machine."""

import base64
import datetime
import hashlib
import io
import json
import select
import socket
import ssl
import sys
import tarfile
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import urllib3
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from cli.report.fetch import fetch
from gpugate.kube.client import Api, ApiError
from gpugate.kube.transport import connection_pool
from gpugate.util.errors import GpugateError
from monitor.repair.evidence import QUERY, add_file

NAME = "api.cluster.test"  # only the proxies here know it
EVIDENCE = f"now/{QUERY}"  # the server sends the request's headers back in this file


def certificate(subject, key, issuer_key, extension):
    """With no key identifiers."""
    names = [x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)]) for name in ("ca", subject)]
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(
        *names, key.public_key(), x509.random_serial_number(), now - day, now + day
    )
    signed = builder.add_extension(extension, critical=True).sign(issuer_key, hashes.SHA256())
    return signed.public_bytes(serialization.Encoding.PEM)


class Handler(BaseHTTPRequestHandler):
    """Echoes a request's headers. As a proxy, it joins every caller to the one server."""

    def do_GET(self):
        if self.headers["Upgrade"]:
            self.run_command()
            return
        pods = [{"metadata": {"name": "agent"}}]
        body = json.dumps({"headers": self.headers.items(), "metadata": {}, "items": pods}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def run_command(self):
        """Answers an exec with an archive of the request's headers. The user `viewer` may not exec."""
        if self.headers["Impersonate-User"] == "viewer":
            self.send_error(403)
            return
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header(
            "Sec-WebSocket-Accept", base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        )
        self.send_header("Sec-WebSocket-Protocol", "v4.channel.k8s.io")
        self.end_headers()
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
            add_file(archive, EVIDENCE, str(self.headers).encode())
        data = buffer.getvalue()
        for message in (b"\1", b"\1" + data[:600], b"\3status", b"\1" + data[600:]):
            self.wfile.write(b"\x82\x7e" + len(message).to_bytes(2) + message)
        self.wfile.write(b"\x88\0")
        self.rfile.read(1)  # the client's own close

    def handle(self):
        if isinstance(self.connection, ssl.SSLSocket) or self.connection.recv(1, socket.MSG_PEEK) != b"\5":
            return super().handle()
        self.connection.recv(64)
        self.connection.sendall(b"\5\0")
        self.server.tunnels.append((self.connection.recv(300)[5:-2].decode(), None))
        self.connection.sendall(b"\5\0\0\1" + bytes(6))
        return self.relay()

    def do_CONNECT(self):
        self.server.tunnels.append((self.path.partition(":")[0], self.headers["Proxy-Authorization"]))
        self.send_response(200)
        self.end_headers()
        self.relay()

    def relay(self):
        with socket.create_connection(self.server.target) as far:
            ends = {self.connection: far, far: self.connection}
            while data := (ready := select.select(list(ends), [], [])[0][0]).recv(65536):
                ends[ready].sendall(data)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    for name in ("https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    (tmp_path / "ca").write_bytes(certificate("ca", ca_key, ca_key, x509.BasicConstraints(True, None)))
    hosts = x509.SubjectAlternativeName([x509.DNSName(NAME), x509.DNSName("localhost")])
    secret = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (tmp_path / "server").write_bytes(certificate(NAME, key, ca_key, hosts) + secret)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server")
    server, proxy = (ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2))
    server.socket = context.wrap_socket(server.socket, server_side=True)
    proxy.target, proxy.tunnels = server.server_address, []
    for listener in (server, proxy):
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
    url = f"https://localhost:{server.server_port}"

    def connect(user=None, **fields):
        entry = {"server": url, "certificate-authority": "ca"} | {
            k.replace("_", "-"): v for k, v in fields.items()
        }
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {key: value for key, value in entry.items() if value}}],
            "users": [{"name": "u", "user": user or {"token": "t"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        return Api.connect(tmp_path / "config")

    yield types.SimpleNamespace(
        connect=connect, url=url, proxy=f"127.0.0.1:{proxy.server_port}", tunnels=proxy.tunnels
    )
    for listener in (server, proxy):
        listener.shutdown()
        listener.server_close()


def test_a_certificate_with_no_key_identifiers_is_accepted_under_the_defaults_of_python_3_13(
    cluster, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "urllib3.util.ssl_.sys", types.SimpleNamespace(**vars(sys) | {"version_info": (3, 13)})
    )
    with pytest.raises(urllib3.exceptions.SSLError):
        urllib3.PoolManager(ca_certs=tmp_path / "ca", retries=False).request("GET", cluster.url)

    assert ["Authorization", "Bearer t"] in cluster.connect().get("/")["headers"]


@pytest.mark.parametrize("wrong", [{"certificate_authority": None}, {"tls_server_name": "other.test"}])
def test_a_server_is_still_verified(cluster, wrong):
    with pytest.raises(ApiError, match=r"CERTIFICATE_VERIFY_FAILED|doesn't match"):
        cluster.connect(**wrong).get("/")


@pytest.mark.parametrize(
    ("form", "login"), [("http://{}", None), ("http://a:b%40@{}", "Basic YTpiQA=="), ("socks5://{}", None)]
)
def test_the_kubeconfigs_proxy_is_used(cluster, form, login):
    assert cluster.connect(server=f"https://{NAME}", proxy_url=form.format(cluster.proxy)).get("/")
    assert cluster.tunnels == [(NAME, login)]


def test_the_environments_proxy_is_used_but_not_for_this_machine(cluster, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", cluster.proxy)

    assert cluster.connect().get("/")
    assert cluster.connect(server=f"https://{NAME}").get("/")
    assert cluster.tunnels == [(NAME, None)]


def test_the_kubeconfigs_impersonation_is_sent(cluster):
    user = {"token": "t", "as": "viewer", "as-groups": ["a", "b"], "as-user-extra": {"x/y": ["1"]}}

    headers = cluster.connect(user).get("/")["headers"]

    assert [f"{name}: {value}" for name, value in headers if name.startswith("Impersonate")] == [
        "Impersonate-User: viewer",
        "Impersonate-Group: a",
        "Impersonate-Group: b",
        "Impersonate-Extra-x%2Fy: 1",
    ]


def fetch_evidence(cluster, folder, user=None, **fields):
    return fetch(cluster.connect(user, **fields), "gpugate", "node", str(folder / "config"), None)


def test_evidence_is_fetched_as_the_impersonated_user(cluster, tmp_path):
    files = fetch_evidence(cluster, tmp_path, {"token": "t", "as": "operator", "as-groups": ["a", "b"]})

    assert [line for line in files[EVIDENCE].splitlines() if line.startswith("Impersonate")] == [
        "Impersonate-User: operator",
        "Impersonate-Group: a",
        "Impersonate-Group: b",
    ]
    with pytest.raises(GpugateError, match="you may not exec into it"):
        fetch_evidence(cluster, tmp_path, {"token": "t", "as": "viewer"})


def test_evidence_is_not_fetched_around_a_proxy_that_cannot_carry_it(cluster, tmp_path):
    with pytest.raises(GpugateError, match="cannot exec into a pod through a socks5 proxy"):
        fetch_evidence(cluster, tmp_path, server=f"https://{NAME}", proxy_url=f"socks5://{cluster.proxy}")


@pytest.mark.parametrize(("form", "login"), [("http://{}", None), ("http://a:b%40@{}", "Basic YTpiQA==")])
def test_evidence_is_fetched_through_the_kubeconfigs_proxy(cluster, tmp_path, form, login):
    files = fetch_evidence(cluster, tmp_path, server=f"https://{NAME}", proxy_url=form.format(cluster.proxy))

    assert (list(files), cluster.tunnels) == ([EVIDENCE], [(NAME, login)] * 2)


@pytest.mark.parametrize("wrong", [{"certificate_authority": None}, {"tls_server_name": "other.test"}])
def test_evidence_is_fetched_only_from_a_verified_server(cluster, tmp_path, wrong):
    api = cluster.connect()
    cluster.connect(**wrong)

    with pytest.raises(GpugateError, match="CERTIFICATE_VERIFY_FAILED"):
        fetch(api, "gpugate", "node", str(tmp_path / "config"), None)


def plugin(script):
    return {
        "exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]}
    }


@pytest.mark.parametrize(
    ("script", "cause"), [("echo log in again >&2; exit 1", "log in again"), ("echo", "")]
)
def test_a_credential_plugin_that_fails_is_an_error(cluster, script, cause):
    with pytest.raises(GpugateError, match=f"credential plugin failed.*{cause}"):
        cluster.connect(plugin(script)).get("/")


def test_so_is_one_that_fails_to_renew_its_token(cluster, tmp_path):
    status = {"token": "t", "expirationTimestamp": "2000-01-01T00:00:00Z"}
    answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}
    (tmp_path / "answer").write_text(json.dumps(answer))
    api = cluster.connect(plugin(f"cat {tmp_path}/answer"))

    (tmp_path / "answer").unlink()

    with pytest.raises(GpugateError, match="credential plugin failed"):
        api.get("/")


def test_each_of_several_threads_learns_that_its_plugin_failed(cluster, tmp_path):
    status = {"token": "t", "expirationTimestamp": "2000-01-01T00:00:00Z"}
    answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}
    (tmp_path / "answer").write_text(json.dumps(answer))
    api = cluster.connect(plugin(f"sleep 0.05; cat {tmp_path}/answer"))
    (tmp_path / "answer").unlink()

    with ThreadPoolExecutor(8) as threads:
        calls = [threads.submit(api.get, "/") for _ in range(8)]

    assert ["credential plugin failed" in str(call.exception()) for call in calls] == [True] * 8


def test_open_connections_share_no_tls_context(cluster, monkeypatch, tmp_path):
    """OpenSSL crashed on a shared one when many threads connected at once."""
    contexts, wrap = [], ssl.SSLContext.wrap_socket

    def noting(context, sock, **options):
        contexts.extend([] if options.get("server_side") else [context])
        return wrap(context, sock, **options)

    monkeypatch.setattr(ssl.SSLContext, "wrap_socket", noting)
    pool = connection_pool(None, ca_certs=str(tmp_path / "ca"))
    unread = [pool.request("GET", cluster.url, preload_content=False) for _ in range(3)]
    assert len(set(map(id, contexts))) == 3
    assert all(response.json()["headers"] for response in unread)
