"""Scales the image on standard input, and writes it, or why that failed, to standard output."""

import io
import os

from msgspec import msgpack

from pi_core.messages import ImageContent
from pi_core.tools import images


def serve(mime_type: str) -> None:
    answer: tuple[ImageContent, str] | str
    try:
        answer = images.fit_image(io.BytesIO(os.pread(0, os.fstat(0).st_size, 0)), mime_type)
    except ValueError as error:
        answer = str(error)
    with open(1, "wb", closefd=False) as stdout:
        stdout.write(msgpack.encode(answer))
