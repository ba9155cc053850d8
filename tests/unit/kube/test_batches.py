"""A watch that rests between batches."""

import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

from gpugate.kube import client

_EVENT = b'{"type": "ADDED", "object": {}}\n'


def test_it_does_not_rest_before_each_event_that_has_already_arrived(monkeypatch):
    read, rests = threading.Event(), []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.send_response_only(200)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            time.sleep(0.2)
            self.wfile.write(b"%x\r\n%b\r\n" % (len(_EVENT), _EVENT) * 100)
            read.wait(30)

    monkeypatch.setattr(client, "time", SimpleNamespace(monotonic=time.monotonic, sleep=rests.append))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        api = client.Api(f"http://127.0.0.1:{server.server_port}", authorization=lambda: None)
        events = api.watch("/things", gather=0.05)
        kinds = [next(events)["type"] for _ in range(100)]
        events.close()
        read.set()

    assert kinds == ["ADDED"] * 100
    assert len(rests) < 20  # a reader that loses the processor takes that for a wait
