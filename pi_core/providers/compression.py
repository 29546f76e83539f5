"""Some gateways compress a response although the request asks them not to."""

import zlib
from collections.abc import AsyncIterator

from pi_core.model import ProviderError

# Unpacked a little at a time, so that the limits on a response hold for a small body that swells.
_PIECE_BYTES = 256 * 1024
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


def decompressed(body: AsyncIterator[bytes], content_encoding: str) -> AsyncIterator[bytes]:
    encoding = content_encoding.strip().lower()
    # Some servers put a character set in this header. Browsers pass over it too.
    return body if encoding in ("", "identity", "none", "utf-8") else _inflated(body, encoding)


async def _inflated(body: AsyncIterator[bytes], encoding: str) -> AsyncIterator[bytes]:
    advice = "Turn compression off in the gateway, or set it to gzip."
    if encoding not in ("gzip", "x-gzip", "deflate"):
        raise ProviderError(f"The server compressed its reply with {encoding}, which was not asked for. {advice}")
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        async for data in body:
            more = bool(data)
            while more:
                if inflater.eof:
                    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
                if piece := inflater.decompress(data, _PIECE_BYTES):
                    yield piece
                data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                more = bool(data) or (len(piece) == _PIECE_BYTES and not inflater.eof)
    except zlib.error as error:
        raise ProviderError(f"The server's reply is not valid {encoding}: {error}. {advice}", retryable=True) from None
