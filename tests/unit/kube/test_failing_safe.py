"""The client's parts under odd answers, from a server on loopback."""

import gc
import json
import socket
import ssl
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import urllib3
from prometheus_client import CollectorRegistry

from gpugate.kube import informer
from gpugate.kube.client import Api, ApiError
from gpugate.kube.informer import Informer
from gpugate.kube.probes import serve_probes
from gpugate.util.nesting import parse_json
from sandbox.shell import wait_for


@pytest.fixture
def server():
    state = SimpleNamespace(status=200, body=b"{}", skew=0, done=threading.Event())

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(state.status)
            self.send_header("Date", formatdate(time.time() + state.skew, usegmt=True))
            self.end_headers()
            if "watch=1" in self.path and state.status == 200:
                state.done.wait(30)
            else:
                self.wfile.write(state.body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, args=[0.01], daemon=True).start()
        state.api = Api(f"http://127.0.0.1:{listening.server_port}", authorization=lambda: None)
        yield state
        state.done.set()
        listening.shutdown()


def listing(**sizes):
    items = [{"metadata": {"name": name}, "size": size} for name, size in sizes.items()]
    return json.dumps({"metadata": {"resourceVersion": "1"}, "items": items}).encode()


def test_only_the_depths_of_a_nested_text_are_lost():
    deep = '{"a":[' * 3000 + "]}" * 3000
    text = f'{{"before": "}}]\\"[", "deep": {deep}, "after": [1]}}'

    parsed = parse_json(text.encode())

    assert (parsed["before"], parsed["after"], "a" in parsed["deep"]["a"][0]) == ('}]"[', [1], True)
    with pytest.raises(ValueError, match="recursion"):
        parse_json(b"[" * 3000)


@pytest.mark.parametrize(
    ("status", "body"), [(200, b"<html>sign in</html>"), (200, b"[]"), (403, b"{}"), (500, b"")]
)
def test_an_informer_outlives_any_answer_and_says_that_it_is_stale_meanwhile(
    server, monkeypatch, status, body
):
    monkeypatch.setattr(informer, "STALE_AFTER", 600 if status == 403 else 0.1)
    server.status, server.body = status, body
    things = Informer(server.api, "/things", transform=lambda obj: obj["size"]).start()

    assert wait_for("a problem", lambda: things.problem, every=0.02).startswith(
        "the watch on things is stale"
    )
    server.status, server.body = 200, listing(a=1)
    wait_for("it to recover", lambda: things.problem is None, every=0.1)
    things.stop()

    assert things.snapshot() == {"a": 1}


def test_an_object_that_cannot_be_read_is_named_and_salvaged_and_harms_no_other(server):
    server.body = listing(a=1, odd=0, b=2)
    things = Informer(server.api, "/things", transform=lambda obj: 2 // obj["size"], salvage=lambda obj: -1)

    things.start().synced.wait(10)
    things.stop()

    assert (things.snapshot(), list(things.unreadable)) == ({"a": 2, "odd": -1, "b": 1}, ["odd"])


@pytest.mark.parametrize("skew", [-600, 0, 7200])
def test_the_time_is_the_api_servers(server, skew):
    server.skew = skew

    server.api.get("/version")

    assert server.api.now() == pytest.approx(time.time() + skew, abs=1.5 if skew else 0.1)


def test_a_thread_that_dies_fails_liveness_but_a_problem_fails_only_readiness(monkeypatch):
    monkeypatch.setattr(threading, "excepthook", threading.excepthook)
    with serve_probes("127.0.0.1", 0, registry=CollectorRegistry(), unready=lambda: ["no API"]) as probes:

        def ask(path):
            answer = urllib3.request("GET", f"http://127.0.0.1:{probes.server_port}{path}", retries=False)
            return answer.status, answer.data.decode()

        assert (ask("/healthz"), ask("/readyz")) == ((200, "ok\n"), (503, "no API\n"))
        doomed = threading.Thread(target=lambda: 1 / 0, name="doomed")
        doomed.start()
        doomed.join()

        assert ask("/healthz") == (503, "the thread doomed has died\n")
        probes.shutdown()


def test_a_call_that_gets_no_answer_frees_its_connection_without_the_garbage_collector():
    def contexts():
        return sum(isinstance(found, ssl.SSLContext) for found in gc.get_objects())

    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        api = Api(f"https://127.0.0.1:{refusing.getsockname()[1]}", authorization=lambda: None)
        gc.disable()
        try:
            before = contexts()
            for _ in range(5):
                with pytest.raises(ApiError, match="no answer"):
                    api.get("/version")
            assert contexts() <= before
        finally:
            gc.enable()
