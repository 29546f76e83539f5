"""Decodes an `@image` in a jail that reads only our installation: a stranger's image may attack the decoder."""

import io
import os
import sys

from msgspec import msgpack

from pi_core.messages import ImageContent
from pi_sandbox.launcher.zygote_process import environment

_SECONDS = 120


def fit_confined(data: bytes, mime_type: str) -> tuple[ImageContent, str]:
    """As `pi_core.tools.images.fit_image`. Raises ValueError."""
    import subprocess

    start = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as own; own.serve(sys.argv[1])"
    command = [sys.executable, "-I", "-c", start, mime_type, *map(os.path.abspath, sys.path)]
    try:
        done = subprocess.run(
            command, input=data, capture_output=True, env=environment(), timeout=_SECONDS, start_new_session=True
        )
        answer: tuple[ImageContent, str] | str = msgpack.decode(done.stdout, type=tuple[ImageContent, str] | str)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        raise ValueError("its decoder failed or ran out of time. Save it again as PNG.") from None
    if isinstance(answer, str):
        raise ValueError(answer)
    return answer


def serve(mime_type: str) -> None:
    """Where nothing can be confined, this is still a process apart, with no secret in it."""
    from pi_core.tools import images
    from pi_sandbox.kernel import support

    if not support.unavailable():
        from pi_sandbox.access.system_paths import python_rules
        from pi_sandbox.kernel import confine, profiles
        from pi_sandbox.places import Places

        abi = support.landlock_abi()
        confine.confine(python_rules(Places.find()), profiles.compiled("python", abi), abi)
    answer: tuple[ImageContent, str] | str
    try:
        answer = images.fit_image(io.BytesIO(sys.stdin.buffer.read()), mime_type)
    except ValueError as error:
        answer = str(error)
    sys.stdout.buffer.write(msgpack.encode(answer))
