"""A post to a receiver that misbehaves."""

import socket
import threading
from contextlib import suppress

import pytest

from gpugate.kube.client import ApiError
from monitor.controller.history.post import post


def test_a_receiver_that_drips_its_answer_for_ever_is_cut_off_and_its_url_stays_secret():
    over = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as server:

        def drip():
            with server.accept()[0] as connection, suppress(OSError):
                connection.sendall(b"HTTP/1.1 200 OK\r\nX-Slow: ")
                while not over.wait(0.02):
                    connection.sendall(b"x")

        threading.Thread(target=drip, daemon=True).start()
        with pytest.raises(ApiError) as error:
            post(f"http://127.0.0.1:{server.getsockname()[1]}/secret", "{}", {}, timeout=0.3)
        over.set()

    assert str(error.value) == "it did not answer: TimeoutError"
