"""An HTTP POST with a deadline for the whole answer."""

import socket
import threading
from contextlib import closing, suppress

from urllib3 import BaseHTTPResponse
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.util import parse_url

from gpugate.kube.client import ApiError


def post(url: str, body: str, headers: dict[str, str], *, timeout: float) -> BaseHTTPResponse:
    """Posts the body, and returns the answer's status and headers. Raises `ApiError` if there is no answer.

    A timer enforces the deadline. urllib3's own time-out applies to each read, so a server that sends its
    answer slowly could take any time.
    """
    expired = threading.Event()
    try:
        parts = parse_url(url)
        kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        with closing(kind((parts.host or "").strip("[]"), parts.port, timeout=timeout)) as connection:
            connection.connect()
            timer = threading.Timer(timeout, _cut_off, [connection.sock, expired])
            timer.start()
            try:
                connection.request("POST", parts.request_uri, body, headers, preload_content=False)
                answer = connection.getresponse()
                answer.close()
            finally:
                timer.cancel()
    except Exception as error:
        # Name only the error's type, because its message could contain the secret URL.
        cause = "TimeoutError" if expired.is_set() else type(error).__name__
        raise ApiError(0, f"it did not answer: {cause}") from None
    if expired.is_set():  # headers that were cut short can look complete
        raise ApiError(0, "it did not answer: TimeoutError")
    return answer


def _cut_off(connection: socket.socket, expired: threading.Event) -> None:
    expired.set()
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
