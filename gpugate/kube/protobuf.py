"""Reads and writes the protobuf messages of the kubelet's gRPC APIs, without generated code.

The messages that gpugate uses hold only strings and other messages, so these few functions are enough.
"""

from collections.abc import Iterator
from itertools import islice

_VARINT, _FIXED_64, _DELIMITED = 0, 1, 2


def encode(number: int, *parts: bytes | str) -> bytes:
    """Encodes one length-delimited field."""
    body = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    length, size = bytearray(), len(body)
    while size > 0x7F:
        length.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([number << 3 | _DELIMITED, *length, size]) + body


def values(message: bytes, number: int) -> list[bytes]:
    """Returns each value of one length-delimited field, which may be repeated. Other fields are skipped."""
    rest, found = iter(message), []
    while tag := _varint(rest):
        kind = tag & 7
        if kind == _VARINT:
            _varint(rest)
            continue
        fixed_size = 8 if kind == _FIXED_64 else 4
        size = _varint(rest) if kind == _DELIMITED else fixed_size
        value = bytes(islice(rest, size))
        if tag == number << 3 | _DELIMITED:
            found.append(value)
    return found


def text(message: bytes, number: int) -> str:
    """Returns a string field, which is empty if it is absent."""
    return b"".join(values(message, number)).decode()


def _varint(rest: Iterator[int]) -> int:
    number = 0
    for place, byte in enumerate(rest):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            break
    return number
