"""One response as it arrives: bytes in, its head and body out. llhttp does the parsing. No I/O here."""

import httptools

from pi_core.net.errors import NetworkError

# llhttp has no limit on what comes before or between the pieces of a body.
MAX_HEAD_BYTES = 100 * 1024
_FRAMING = (b"content-length", b"transfer-encoding")


class Incoming:
    def __init__(self, *, has_body: bool) -> None:
        self._has_body = has_body
        # Zero until the head is whole.
        self.status = 0
        # Names are in lower case.
        self.fields: list[tuple[bytes, bytes]] = []
        self.has_begun = self.is_complete = self.leaves_connection_usable = False
        self.error: NetworkError | None = None
        self.unread_bytes = self._head_bytes = 0
        self._pieces: list[bytes] = []
        self._parser = httptools.HttpResponseParser(self)
        # Small servers do these. They matter only to a proxy, which could be misled about where a message ends.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_keep_alive=True,
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    @property
    def has_ended(self) -> bool:
        return self.is_complete or self.error is not None

    def feed(self, data: bytes) -> None:
        self.has_begun = True
        self._head_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.fail("the server did not speak HTTP")
        if self._head_bytes > MAX_HEAD_BYTES:
            self.fail(f"the server sent more than {MAX_HEAD_BYTES >> 10} KB of headers")
        if self.has_ended:
            del self._parser  # It refers to us, and a cycle would keep the last of the body in memory.

    def feed_end(self) -> None:
        """The server has closed the connection, which is how a body of no stated length ends."""
        has_length = any(name in _FRAMING for name, _ in self.fields)
        self.is_complete |= bool(self.status) and not has_length and not self.error
        self.fail("the server broke off")

    def fail(self, cause: str) -> None:
        self.leaves_connection_usable = False
        if not self.has_ended:
            self.error = NetworkError(cause)

    def take(self) -> bytes:
        pieces, self._pieces, self.unread_bytes = self._pieces, [], 0
        return b"".join(pieces)

    # What the parser calls.

    def on_message_begin(self) -> None:
        if self.is_complete:
            raise httptools.HttpParserError("a response that nobody asked for")
        self.fields = []

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # Or it is a trailer.
            self.fields.append((name.lower(), value.rstrip(b" ")))

    def on_headers_complete(self) -> None:
        # Such as gzip, which would hide a secret in the body from whoever has to mask it.
        if [value.lower() for name, value in self.fields if name == b"transfer-encoding"] not in ([], [b"chunked"]):
            raise httptools.HttpParserError("a transfer coding that was not asked for")
        if (status := self._parser.get_status_code()) >= 200:
            self.status, self.is_complete, self._head_bytes = status, not self._has_body, 0

    def on_body(self, piece: bytes) -> None:
        if self._has_body and self.status:
            self._pieces.append(piece)
            self.unread_bytes += len(piece)
            self._head_bytes = 0

    def on_message_complete(self) -> None:
        if self.status and self._has_body:
            self.is_complete = True
            self.leaves_connection_usable = self._parser.should_keep_alive() and not self._may_send_stray_body()

    def _may_send_stray_body(self) -> bool:
        """A 204 or 304 ends with its head. Some servers send a body anyway, which would pass for the next response."""
        return self.status in (204, 304) and any(name in _FRAMING and value != b"0" for name, value in self.fields)
