"""Decodes an attached image in a jail that reads only our installation: a stranger's image may attack the decoder."""

from msgspec import msgpack

from pi_core.messages import ImageContent
from pi_sandbox.kernel import support
from pi_sandbox.kernel.spec import Caps, Spec
from pi_sandbox.places import Places
from pi_sandbox.wire.jobs import Job

_SECONDS = 120
# The largest image that is accepted takes 320 MB for each copy.
_CAPS = Caps(memory_bytes=2 << 30, file_bytes=0)


def fit_confined(data: bytes, mime_type: str) -> tuple[ImageContent, str]:
    """As `pi_core.tools.images.fit_image`. Raises ValueError."""
    from pi_sandbox.access.system_paths import python_rules
    from pi_sandbox.launcher import oneshot

    # Where nothing can be confined, this is still a process apart, with no secret in it.
    spec = Spec(profile="python", rules=python_rules(Places.find()), landlock_abi=support.landlock_abi())
    job = Job(
        entry="image",
        argv=[mime_type.encode()],
        cwd=b"/",
        environ={},
        caps=_CAPS,
        spec=None if support.unavailable() else spec,
    )
    try:
        output = oneshot.run_blocking(job, _SECONDS, data).stdout
        answer: tuple[ImageContent, str] | str = msgpack.decode(output, type=tuple[ImageContent, str] | str)
    except (OSError, ValueError):
        raise ValueError("its decoder failed or ran out of time. Save it again as PNG.") from None
    if isinstance(answer, str):
        raise ValueError(answer)
    return answer
