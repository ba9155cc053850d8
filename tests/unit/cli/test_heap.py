"""What the services ask of glibc's allocator."""

import subprocess
import sys

_PROGRAM = """
import ctypes, sys, threading
from cli.heap import keep_heap_small

if sys.argv[1] == "small":
    keep_heap_small()
together = threading.Barrier(4)
threads = [threading.Thread(target=lambda: (bytearray(50_000), together.wait())) for _ in range(4)]
for each in threads:
    each.start()
for each in threads:
    each.join()
ctypes.CDLL(None).malloc_stats()
"""


def heaps(kind):
    done = subprocess.run([sys.executable, "-c", _PROGRAM, kind], capture_output=True, text=True, check=True)
    return done.stderr.count("Arena ")


def test_a_services_threads_share_one_heap():
    assert heaps("plain") > heaps("small") == 1
