"""Server-sent events: bytes in, decoded events out. Lines end only at CR and LF, never at U+2028 and its kin."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec.json import Decoder

from pi_core.model import ProviderError

if TYPE_CHECKING:
    from pi_core.providers.lenient import LenientDecoder

MAX_EVENT_BYTES = 64 * 2**20


class EventStream:
    def __init__(self, decoder: Decoder[Any]) -> None:
        self.done = False
        self._decoder = decoder
        self._pending = bytearray()
        self._after_cr = False

    def feed(self, data: bytes) -> list[Any]:
        """The events that these bytes complete."""
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        searched = max(0, len(self._pending) - 1)
        self._pending += data
        end = self._pending.rfind(b"\n\n", searched)
        if end < 0:
            if len(self._pending) > MAX_EVENT_BYTES:
                raise ProviderError(f"The server sent an event of more than {MAX_EVENT_BYTES >> 20} MB.")
            return []
        whole = bytes(self._pending[:end])
        del self._pending[: end + 2]
        return self._decode(whole)

    def close(self) -> list[Any]:
        """A last event that lacks its blank line, if it is whole."""
        try:
            return self._decode(bytes(self._pending))
        except ProviderError:
            return []

    def _decode(self, whole: bytes) -> list[Any]:
        whole = b"\n" + whole.removeprefix(b"\xef\xbb\xbf")
        data = _data(whole)
        # The end mark counts only as a line of its own, as a model can write it too.
        end = data.rfind(b"[DONE]")
        if end >= 0 and data[max(0, end - 2) : end] in (b"", b" ", b"\n ") and not data[end + 6 :].strip():
            self.done, data = True, data[:end]
        try:
            return self._decoder.decode_lines(data)
        except (ValueError, RecursionError):
            return self._one_by_one(whole)

    def _one_by_one(self, whole: bytes) -> list[Any]:
        """For keep-alive words, lone surrogates and other data that a strict decoder refuses."""
        events = []
        for event in whole.split(b"\n\n"):
            data = _data(event).strip()
            if data == b"[DONE]":
                self.done = True
                break
            if data.startswith(b"{"):
                try:
                    events.append(self._lenient.decode(data))
                except (ValueError, RecursionError) as error:
                    raise ProviderError(f"The server sent a garbled event: {error}", retryable=True) from None
        return events

    @cached_property
    def _lenient(self) -> "LenientDecoder":
        from pi_core.providers.lenient import LenientDecoder

        return LenientDecoder(self._decoder.type)


def _data(events: bytes) -> bytes:
    return b"\n".join([line[5:] for line in events.split(b"\n") if line[:5] == b"data:"])
