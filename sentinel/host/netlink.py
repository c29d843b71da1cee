"""The framing of netlink messages and their attributes, as netlink(7) describes it."""

import os
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_HEADER = struct.Struct("IHHII")
_ATTRIBUTE = struct.Struct("HH")
REQUEST, ACKNOWLEDGE, DUMP, CREATE = 0x1, 0x4, 0x300, 0x400
_ERROR, _DONE = 2, 3
#: In an attribute's type: its value is a list of attributes.
NESTED = 0x8000
#: The largest datagram that the kernel sends.
DATAGRAM_BYTES = 1 << 16


class Message(NamedTuple):
    kind: int
    flags: int
    #: The port id of the socket whose request caused it.
    port: int
    body: bytes


def aligned(length: int) -> int:
    """Round up to four bytes. The result is never 0, since an SSH host may have sent the length."""
    return max(4, (length + 3) & ~3)


def pack_message(kind: int, flags: int, body: bytes) -> bytes:
    return _HEADER.pack(_HEADER.size + len(body), kind, REQUEST | flags, 1, 0) + body


def pack_attribute(kind: int, value: bytes) -> bytes:
    return _ATTRIBUTE.pack(_ATTRIBUTE.size + len(value), kind) + value + bytes(-len(value) % 4)


def messages(datagram: bytes) -> Iterator[Message]:
    start = 0
    while start < len(datagram):
        length, kind, flags, _, port = _HEADER.unpack_from(datagram, start)
        yield Message(kind, flags, port, datagram[start + _HEADER.size : start + length])
        start += aligned(length)


def replies(datagrams: Iterable[bytes], subject: str) -> Iterator[Message]:
    """Yield the replies to one request, up to its end or its acknowledgement. Raise its error."""
    for datagram in datagrams:
        for message in messages(datagram):
            if message.kind not in (_ERROR, _DONE):
                yield message
            elif code := -struct.unpack_from("i", message.body)[0]:
                raise OSError(code, os.strerror(code), subject)
            else:
                return


def attribute_list(data: bytes) -> Iterator[tuple[int, bytes]]:
    start = 0
    while start < len(data):
        length, kind = _ATTRIBUTE.unpack_from(data, start)
        yield kind & ~NESTED, data[start + _ATTRIBUTE.size : start + length]
        start += aligned(length)


def attributes(data: bytes) -> dict[int, bytes]:
    return dict(attribute_list(data))
