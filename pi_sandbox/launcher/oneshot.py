"""Runs one jailed job to its end, for code that has no zygote at hand."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import anyio

from pi_sandbox.launcher.client import Stream, Zygote
from pi_sandbox.wire.jobs import Job
from pi_sandbox.wire.unnamed import unnamed_file

MAX_OUTPUT_BYTES = 64 << 20


class Finished(NamedTuple):
    # None if its time ran out.
    status: int | None
    stdout: bytes
    stderr: bytes


async def run(
    job: Job, seconds: float, given: bytes = b"", on_output: Callable[[bytes], None] | None = None
) -> Finished:
    outputs, status, zygote = (bytearray(), bytearray()), None, Zygote()

    async def collect(pipe: int, output: bytearray) -> None:
        while len(output) < MAX_OUTPUT_BYTES:
            await anyio.wait_readable(pipe)
            if not (chunk := os.read(pipe, 1 << 16)):
                return
            output += chunk
            if on_output:
                on_output(chunk)

    with open(unnamed_file(), "wb", buffering=0) as stdin:
        stdin.write(given)
        stdin.seek(0)
        child, pipes = zygote.start(job, stdin.fileno(), Stream.OUT, Stream.OUT)
    try:
        with anyio.move_on_after(seconds):
            async with anyio.create_task_group() as group:
                for pipe, output in zip(pipes, outputs, strict=True):
                    group.start_soon(collect, pipe, output)
                ended = await child.wait()
            status = ended
    finally:
        for pipe in pipes:
            os.close(pipe)
        with anyio.CancelScope(shield=True):
            await zygote.aclose()
    return Finished(status, bytes(outputs[0]), bytes(outputs[1]) or child.failure.encode())


def run_blocking(job: Job, seconds: float, given: bytes = b"") -> Finished:
    """In a thread, since this one may have an event loop already."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: asyncio.run(run(job, seconds, given))).result()
