"""The name stub. It looks nothing up: each name gets a loopback address, and a connection there tells the name.

Bytes in, bytes out, no I/O. The messages are those of RFC 1035.
"""

import re
import struct
import threading
from socket import inet_aton, inet_ntoa
from zlib import crc32

MAX_NAMES = 50_000
_HEADER = struct.Struct("!6H")
_TYPE_A_CLASS_IN = b"\0\1\0\1"
# A response, with recursion wanted and available. The low bits say how it went.
_RESPONSE, _MALFORMED, _FAILED, _NO_SUCH_NAME = 0x8180, 1, 2, 3
_NOT_A_QUERY = 0xF800
# Points back at the question's name, and holds for a minute.
_RECORD = b"\xc0\x0c" + _TYPE_A_CLASS_IN + struct.pack("!IH", 60, 4)
# 127.128.0.0/10
_FIRST, _COUNT = 0x7F800000, 1 << 22


class Names:
    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        self._lock = threading.Lock()

    def name_at(self, ip: str) -> str | None:
        return self._names.get(ip)

    def answer(self, query: bytes) -> bytes:
        try:
            labels, question = _question(query)
        except (ValueError, IndexError, struct.error):
            return query[:2].ljust(2, b"\0") + _HEADER.pack(0, _RESPONSE | _MALFORMED, 0, 0, 0, 0)[2:]
        outcome, record = 0, b""
        if not labels or not all(re.fullmatch(rb"[\w-]+", label) for label in labels) or labels[-1].isdigit():
            outcome = _NO_SUCH_NAME
        elif question.endswith(_TYPE_A_CLASS_IN):
            ip = self._address_of(b".".join(labels).decode().lower())
            outcome, record = (0, _RECORD + inet_aton(ip)) if ip else (_FAILED, b"")
        return query[:2] + _HEADER.pack(0, _RESPONSE | outcome, 1, bool(record), 0, 0)[2:] + question + record

    def _address_of(self, name: str) -> str | None:
        if name.rpartition(".")[2] == "localhost":
            return "127.0.0.1"
        # By its hash, so that a name has the same address behind every gate.
        number = crc32(name.encode())
        with self._lock:
            for step in range(8):
                ip = inet_ntoa((_FIRST + (number + step) % _COUNT).to_bytes(4))
                if len(self._names) < MAX_NAMES:
                    self._names.setdefault(ip, name)
                if self._names.get(ip) == name:
                    return ip
        return None


def _question(query: bytes) -> tuple[list[bytes], bytes]:
    """The labels of the name, and the whole question as it was written."""
    _, flags, questions, *_ = _HEADER.unpack_from(query)
    if flags & _NOT_A_QUERY or questions != 1:
        raise ValueError
    labels, at = [], _HEADER.size
    while size := query[at]:
        labels.append(query[at + 1 : at + 1 + size])
        at += 1 + size
        if size > 63 or at > _HEADER.size + 254:
            raise ValueError
    if at + 5 > len(query):
        raise ValueError
    return labels, query[_HEADER.size : at + 5]
