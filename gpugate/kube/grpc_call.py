"""Makes one gRPC call with an empty request, over a Unix socket.

The package grpcio is not used, because it would cost each node's services 14 MB.
"""

import socket
from pathlib import Path

from h2 import events
from h2.connection import H2Connection
from h2.exceptions import H2Error

_PREFIX = bytes(5)  # a message's header: a compression flag and the length. All zeros is an empty message


def call(path: Path, method: str, *, timeout: float) -> bytes:
    """Calls the method, and returns the answer's message. Every failure is an OSError."""
    headers = {":method": "POST", ":scheme": "http", ":path": method, ":authority": "localhost"}
    http = H2Connection()
    http.initiate_connection()
    http.send_headers(1, (headers | {"content-type": "application/grpc", "te": "trailers"}).items())
    http.send_data(1, _PREFIX, end_stream=True)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout)
        connection.connect(str(path))
        try:
            return _answer(http, connection)
        except H2Error as error:
            raise ConnectionError(f"the answer is not gRPC: {error!r}") from error


def _answer(http: H2Connection, connection: socket.socket) -> bytes:
    body, status = b"", b"none"
    while True:
        connection.sendall(http.data_to_send())
        if not (received := connection.recv(1 << 16)):
            raise ConnectionError("the connection ended before the answer")
        for event in http.receive_data(received):
            if isinstance(event, events.DataReceived):
                body += event.data
                http.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            elif isinstance(event, events.ResponseReceived | events.TrailersReceived):
                status = dict(event.headers).get(b"grpc-status", status)
            elif isinstance(event, events.StreamEnded | events.StreamReset):
                if status != b"0":
                    raise ConnectionError(f"the call ended with the gRPC status {status.decode()}")
                return body[len(_PREFIX) :]
