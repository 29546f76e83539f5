"""Amazon's binary event stream, turned into server-sent events, so that one reader serves every API.

A frame is its length, its headers' length, a checksum of those, the headers, the payload and a checksum of it all.
botocore has a parser too, but a Bedrock API key is to work without that library.
"""

import struct
from collections.abc import AsyncIterator
from zlib import crc32

from pi_core.jsontext import encode
from pi_core.model import ProviderError
from pi_core.providers.failures import read_error
from pi_core.providers.sse import MAX_EVENT_BYTES

_PRELUDE = struct.Struct(">III")
# The size of a header's value, by its type. The two types that are missing state their own.
_VALUE_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


async def as_events(body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    pending = bytearray()
    async for data in body:
        pending += data
        events = []
        while len(pending) >= _PRELUDE.size:
            size, headers_size, checksum = _PRELUDE.unpack_from(pending)
            if crc32(pending[:8]) != checksum or not _PRELUDE.size + headers_size + 4 <= size <= MAX_EVENT_BYTES:
                raise ProviderError("The reply is not a Bedrock event stream. Check the baseUrl.", retryable=True)
            if len(pending) < size:
                break
            events.append(_event(bytes(pending[:size]), _PRELUDE.size + headers_size))
            del pending[:size]
        if events:
            yield b"".join(events)


def _event(frame: bytes, payload_start: int) -> bytes:
    """{KIND: payload}, as Amazon's libraries show an event, or {"error": ...}."""
    if crc32(frame[:-4]) != int.from_bytes(frame[-4:]):
        raise ProviderError("An event was damaged on its way from the server.", retryable=True)
    headers, payload = _headers(frame[_PRELUDE.size : payload_start]), frame[payload_start:-4]
    if kind := headers.get(":exception-type") or headers.get(":error-code"):
        said = headers.get(":error-message") or read_error(payload.decode(errors="replace"))[0]
        return b"data: %b\n\n" % encode({"error": {"type": kind, "message": said}})
    one_line = payload.replace(b"\n", b" ").replace(b"\r", b" ") or b"{}"
    return b"data: {%b:%b}\n\n" % (encode(headers.get(":event-type", "")), one_line)


def _headers(data: bytes) -> dict[str, str]:
    headers, position = {}, 0
    while position < len(data):
        name_end = position + 1 + data[position]
        name, start = data[position + 1 : name_end], name_end + 1
        size = _VALUE_BYTES.get(int.from_bytes(data[name_end:start]))
        if size is None:
            size, start = int.from_bytes(data[start : start + 2]), start + 2
        position = start + size
        headers[name.decode(errors="replace")] = data[start:position].decode(errors="replace")
    return headers
