"""The client does what client-go's documentation describes for 410, 429, bookmarks and time-outs."""

import json
import queue
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest

from gpugate.kube import client, informer
from gpugate.kube.client import PODS, Api, ApiError
from gpugate.kube.informer import Informer
from gpugate.kube.store import Store
from sandbox.shell import wait_for


def thing(name, version=1):
    return {"metadata": {"name": name, "resourceVersion": str(version)}}


def page(*names, version=10, more=""):
    return {"metadata": {"resourceVersion": str(version), "continue": more}, "items": list(map(thing, names))}


def failure(code, message="", **details):
    return {"type": "ERROR", "object": {"code": code, "message": message, "details": details}}


class Server:
    """Answers from two scripts. A number is a status, and a watch's answer is its list of events."""

    def __init__(self):
        self.answers = {"list": queue.SimpleQueue(), "watch": queue.SimpleQueue()}
        self.asked = {"list": [], "watch": []}
        self.tokens = []

    def script(self, kind, *answers):
        for answer in answers:
            self.answers[kind].put(answer)

    def answer(self, request):
        query = dict(parse_qsl(urlsplit(request.path).query))
        kind = "watch" if "watch" in query else "list"
        self.asked[kind].append(query)
        self.tokens.append(request.headers["Authorization"])
        answer = self.answers[kind].get(timeout=60)
        request.send_response_only(answer if isinstance(answer, int) else 200)
        if answer == 429:
            request.send_header("Retry-After", "7")
        request.end_headers()
        lines = answer if isinstance(answer, list) else [answer]
        request.wfile.write("".join(json.dumps(line) + "\n" for line in lines).encode())

    def follow(self, path="/things", **options):
        self.informer = Informer(
            self.api, path, transform=lambda o: o["metadata"]["resourceVersion"], **options
        )
        return self.informer.start()

    def versions(self, kind, count):
        wait_for(f"{count} requests", lambda: len(self.asked[kind]) >= count, 20, every=0.01)
        return [query.get("resourceVersion") for query in self.asked[kind]]


@pytest.fixture
def server(monkeypatch):
    state = Server()
    state.pauses, state.token, state.informer = [], "old", None
    monkeypatch.setattr(
        client, "time", SimpleNamespace(monotonic=client.time.monotonic, sleep=state.pauses.append)
    )

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.answer(self)

        do_PATCH = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, args=[0.01], daemon=True).start()
        state.api = Api(f"http://127.0.0.1:{listening.server_port}", authorization=lambda: state.token)
        yield state
        if state.informer:
            state.informer.stop()
        state.script("watch", [], [], [])
        listening.shutdown()


def names_in(api):
    return [item["metadata"]["name"] for item in api.items("/things")]


@pytest.mark.parametrize("status", [429, 500, 503, 504])
def test_a_page_that_fails_is_asked_for_again_by_itself(server, status):
    server.script("list", page("a", more="2"), status, page("b", more="3"), page("c"))

    assert names_in(server.api) == ["a", "b", "c"]
    assert [query.get("continue") for query in server.asked["list"]] == [None, "2", "2", "3"]
    assert (server.pauses[0] >= 7) == (status == 429)


@pytest.mark.parametrize("is_command", [False, True])
def test_a_first_page_is_repeated_only_if_it_was_throttled_and_no_page_for_ever(server, is_command):
    server.api.waits_if_throttled = is_command
    server.script("list", 429, page("a"), 503, page("a", more="2"), *[429] * 11)

    assert names_in(server.api) == ["a"]
    for status in (503, 429):
        with pytest.raises(ApiError, match=f"HTTP {status}"):
            names_in(server.api)
    assert server.answers["list"].empty()


def test_a_command_waits_when_a_write_is_throttled_and_a_service_does_not(server):
    server.script("list", 429, 429, {"done": True}, 500)
    with pytest.raises(ApiError) as refusal:
        server.api.patch("/things/a", None)
    assert (refusal.value.retry_after, server.pauses) == (7, [])

    server.api.waits_if_throttled = True

    assert (server.api.patch("/things/a", None), server.pauses[0] >= 7) == ({"done": True}, True)
    with pytest.raises(ApiError, match="HTTP 500"):  # the server may have acted on it
        server.api.patch("/things/a", None)


def test_a_token_that_is_refused_is_read_again(server):
    server.script("list", {}, 401, {})
    server.api.get("/things")
    server.token = "new"
    with pytest.raises(ApiError):
        server.api.get("/things")
    server.api.get("/things")

    assert server.tokens == ["old", "old", "new"]


@pytest.mark.parametrize("end", [[], 500, 504, [failure(429)], [failure(500)]])
def test_a_watch_goes_on_from_the_last_bookmark_with_no_new_list(server, end):
    server.script("list", page("a"))
    server.script("watch", [{"type": "BOOKMARK", "object": thing("", 25)}], end)
    things = server.follow()

    assert server.versions("watch", 3) == ["10", "25", "25"]
    assert (len(server.asked["list"]), things.snapshot()) == (1, {"a": "1"})
    assert all(
        q["allowWatchBookmarks"] and 120 <= int(q["timeoutSeconds"]) <= 240 for q in server.asked["watch"]
    )


def test_a_watch_that_the_server_ends_at_once_counts_as_a_failure(server, monkeypatch):
    monkeypatch.setattr(informer, "STALE_AFTER", 0)
    server.script("list", page("a"))
    server.script("watch", [])
    things = server.follow()

    assert "ended the watch at once" in wait_for("a problem", lambda: things.problem, every=0.01)
    assert not things.is_current


def test_a_watch_that_is_ended_with_a_pause_reports_it(server):
    server.script("watch", [failure(429, retryAfterSeconds=4)])

    with pytest.raises(ApiError) as refusal:
        list(server.api.watch("/things"))

    assert refusal.value.retry_after == 4


@pytest.mark.parametrize(
    "end", [410, [failure(410)], [failure(504, "Timeout: Too large resource version: 10")]]
)
def test_a_watch_whose_version_is_lost_lists_again_and_finds_the_deletions(server, end):
    server.script("list", page("a", "b"), page("b", version=50))
    server.script("watch", end)
    things = server.follow()

    assert server.versions("watch", 2) == ["10", "50"]
    assert things.snapshot() == {"b": "1"}


def test_a_list_from_the_servers_cache_never_goes_back_in_time(server):
    server.script("list", page("a"), 410, page("a", version=5))
    server.script("watch", 410)
    server.follow(PODS, query={"fieldSelector": "spec.nodeName=a"})

    assert server.versions("list", 3) == ["0", "10", None]
    assert server.asked["list"][1]["limit"] == "0"


def test_a_list_whose_pages_have_expired_begins_again(server):
    server.script("list", page("a", more="2"), 410, page("b", version=50))
    things = server.follow()

    assert things.synced.wait(20)
    assert things.snapshot() == {"b": "1"}


def test_what_changes_during_a_long_list_is_current_when_the_list_ends(server):
    changes = [("MODIFIED", "b", 11), ("DELETED", "c", 12), ("ADDED", "e", 13)]
    server.script("list", page("a", more="2"))
    server.script("watch", [{"type": kind, "object": thing(*fields)} for kind, *fields in changes])
    things = server.follow()
    wait_for("the changes", lambda: things.get("e"), every=0.01)
    assert not things.synced.is_set()

    server.script("list", page("b", "c", "d"))

    assert things.synced.wait(20)
    assert things.snapshot() == {"a": "1", "b": "11", "d": "1", "e": "13"}
    assert server.versions("watch", 2)[:2] == ["10", "13"]


def test_a_server_that_says_nothing_is_given_up_and_the_kernel_probes_a_quiet_connection(server):
    with pytest.raises(ApiError, match="timed out"):
        server.api.get("/things", timeout=0.05)
    server.script("list", {})

    options = server.api._pool.connection_pool_kw["socket_options"]
    assert {(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1), (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30)} <= {
        *options
    }


def test_a_listener_that_fails_harms_neither_the_object_nor_the_next_listener():
    heard = []
    store = Store(lambda obj: obj["size"], on_change=lambda *change: 1 / 0)
    store.listeners.append(lambda *change: heard.append(change))

    store.put("a", {"size": 3})

    assert (store.snapshot(), store.unreadable, heard) == ({"a": 3}, {}, [("a", None, 3)])
