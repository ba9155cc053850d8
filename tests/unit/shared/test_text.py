import bz2
import gzip
import lzma
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpugate.util.text import clean_output, decode, is_binary, printable, time_left


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(encoding, newline):
    assert decode(f"café{newline}two{newline}".encode(encoding)).splitlines() == ["café", "two"]


@given(st.text(), st.integers(5, 50))
def test_printable_text_is_bounded_and_cannot_drive_a_terminal(text, limit):
    line = printable(f"\x1b[2J{text}", limit)

    assert line.isprintable()
    assert len(line) <= limit


LOG = "[    1.000000] usb 1-1: ready\n"


@pytest.mark.parametrize("before", [b"", LOG.encode() * 1000])
@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress, bz2.compress, zlib.compress])
def test_compressed_data_is_binary_wherever_it_is_in_the_file(compress, before):
    assert is_binary(decode(before + compress(LOG.encode() * 9)))


@pytest.mark.parametrize(
    "data",
    [
        f"{LOG}café".encode("latin-1"),
        f"{LOG}\x01\x0f".encode(),
        f"{LOG}čāđ".encode("utf-16"),
        LOG.encode() + bytes(4096),
    ],
)
def test_a_few_odd_bytes_do_not_make_a_log_binary(data):
    assert not is_binary(decode(data))
    assert clean_output(decode(data)).startswith(LOG)


def test_the_time_left_is_never_understated():
    texts = {-1: "0s", 0.2: "1s", 59.5: "1m", 179: "2m59s", 3601: "1h1m", 86_399: "24h", 90_000: "1d1h"}

    assert {seconds: time_left(seconds) for seconds in texts} == texts
