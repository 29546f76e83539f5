"""Runs shell commands: the model's with the bash tool, and the user's own with `!`.

On the event loop's own callbacks, because a task and a stream for each command would cost as much as the shell.
"""

import asyncio
import codecs
import errno
import os
import signal
import subprocess
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache
from typing import TYPE_CHECKING

from pi_core.errors import UserError
from pi_core.text import plain
from pi_core.tool import BashResult, Progress, ToolError, ToolResult
from pi_core.tools.inputs import BashInput
from pi_core.tools.output import Output
from pi_core.tools.processes import waits_for_keys, with_descendants
from pi_core.tools.timeouts import timeouts

if TYPE_CHECKING:
    from pi_core.abort import Signal

# When the shell has gone and a child still holds the pipe, output is awaited until it pauses, but not for ever.
QUIET_SECONDS = 0.1
LINGER_SECONDS = 10.0
STILL_RUNNING = "[A background process is still running. What it prints from now on is not shown.]"
PROGRESS_SECONDS = 0.1
# A program that is seen waiting for keys at two looks in a row is ended.
LOOK_SECONDS = 1.5
NO_KEYS = "[A program waited for keys, and was ended. There is no terminal: edit files with a tool or a script.]"
# The shells that have not been waited for, by process id.
running: dict[int, subprocess.Popen[bytes]] = {}
# Nobody is there to close an editor or a pager, or to type a password.
_UNATTENDED = {
    **dict.fromkeys((b"EDITOR", b"VISUAL", b"HGEDITOR", b"JJ_EDITOR", b"SVN_EDITOR", b"GH_EDITOR"), b"true"),
    **dict.fromkeys((b"PAGER", b"GIT_PAGER", b"MANPAGER"), b"cat"),
    b"GIT_TERMINAL_PROMPT": b"0",
    # Or `git status` would rewrite the index, and a run that only looked would have changed something.
    b"GIT_OPTIONAL_LOCKS": b"0",
}
# Settings rather than GIT_EDITOR, so that a command's own `git -c` or variable still wins.
_GIT_EDITORS = {b"core.editor": b"true", b"sequence.editor": rb'sh -c "$(git var GIT_EDITOR) \"\$@\"" -'}


def _unattended_environment(shell: str) -> dict[bytes, bytes]:
    # Without SHELL, as in CI and containers, bash looks the user up at every start.
    environ = {b"SHELL": os.fsencode(shell), **os.environb, **_UNATTENDED}
    environ.pop(b"GIT_EDITOR", None)
    environ.pop(b"GIT_SEQUENCE_EDITOR", None)
    count = environ.get(b"GIT_CONFIG_COUNT", b"")
    for index, (key, value) in enumerate(_GIT_EDITORS.items(), int(count) if count.isdigit() else 0):
        environ[b"GIT_CONFIG_KEY_%d" % index], environ[b"GIT_CONFIG_VALUE_%d" % index] = key, value
        environ[b"GIT_CONFIG_COUNT"] = b"%d" % (index + 1)
    return environ


@cache
def find_shell(configured: str | None) -> str:
    if configured:
        return os.path.expanduser(configured)
    # A relative entry of PATH would name a program in the project.
    folders = ["/bin", *filter(os.path.isabs, os.get_exec_path())]
    return next((path for folder in folders if os.access(path := f"{folder}/bash", os.X_OK)), "/bin/sh")


@cache
def _no_input() -> int:
    return os.open(os.devnull, os.O_RDONLY)


def _start(
    command: str, cwd: str | os.PathLike[str] | None, shell: str, environ: dict[bytes, bytes] | None
) -> tuple[subprocess.Popen[bytes], int]:
    reader, writer = os.pipe()
    try:
        process = subprocess.Popen(
            [shell, "-c", command],
            cwd=cwd,
            env=environ,
            stdin=_no_input(),
            stdout=writer,
            stderr=writer,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        os.close(reader)
        if isinstance(error, OSError) and error.errno == errno.E2BIG:
            raise UserError("The command is too long. Write it to a file, and run that.") from None
        raise UserError(f"Cannot start {shell}: {error}. Check the command, and shellPath in settings.json.") from None
    finally:
        os.close(writer)
    running[process.pid] = process
    return process, reader


def kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def _when_ended(process: subprocess.Popen[bytes], callback: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()

    def ended(_: object = None) -> None:
        process.wait()
        del running[process.pid]
        callback()

    def readable() -> None:
        loop.remove_reader(pidfd)
        os.close(pidfd)
        ended()

    try:
        pidfd = os.pidfd_open(process.pid)
    except (AttributeError, OSError):
        loop.run_in_executor(None, process.wait).add_done_callback(ended)
    else:
        loop.add_reader(pidfd, readable)


async def run_shell(
    command: str,
    cwd: str | os.PathLike[str] | None,
    shell: str,
    on_output: Callable[[bytes], None],
    environ: dict[bytes, bytes] | None = None,
) -> int:
    """The exit code. Cancelling kills the command's process group and returns at once."""
    loop = asyncio.get_running_loop()
    process, pipe = _start(command, cwd, shell, environ)
    done = asyncio.Event()
    drained = exited = is_stuck = False
    chunks, line_ended = 0, True
    next_look: asyncio.TimerHandle

    def readable() -> None:
        nonlocal drained, chunks, line_ended
        if chunk := os.read(pipe, 65536):
            # What background children print later is still read, or they would block or die of a broken pipe.
            if not done.is_set():
                chunks, line_ended = chunks + 1, chunk.endswith(b"\n")
                on_output(chunk)
            return
        loop.remove_reader(pipe)
        os.close(pipe)
        drained = True
        if exited:
            done.set()

    def ended() -> None:
        nonlocal exited
        exited = True
        if drained:
            done.set()
        else:
            loop.call_later(QUIET_SECONDS, linger, chunks, loop.time() + LINGER_SECONDS)

    def linger(chunks_before: int, deadline: float) -> None:
        if done.is_set():
            return
        if chunks > chunks_before and loop.time() < deadline:
            loop.call_later(QUIET_SECONDS, linger, chunks, deadline)
        else:
            on_output(b"\n" * (not line_ended) + STILL_RUNNING.encode() + b"\n")
            done.set()

    def look(waited: set[int]) -> None:
        nonlocal next_look, is_stuck
        waiting = set() if exited else set(filter(waits_for_keys, with_descendants([process.pid])))
        for pid in waiting & waited:
            with suppress(OSError):
                os.kill(pid, signal.SIGTERM)
                is_stuck = True
        next_look = loop.call_later(LOOK_SECONDS, look, waiting)

    loop.add_reader(pipe, readable)
    _when_ended(process, ended)
    next_look = loop.call_later(LOOK_SECONDS, look, set())
    try:
        await done.wait()
    except BaseException:
        done.set()
        kill_group(process.pid)
        raise
    finally:
        next_look.cancel()
    if is_stuck:
        on_output(f"\n{NO_KEYS}\n".encode())
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


async def bash(arguments: BashInput, shell: str, prefix: str | None, progress: Progress) -> ToolResult:
    """The bash tool, in this process's working folder and environment."""
    loop = asyncio.get_running_loop()
    command = f"{prefix}\n{arguments['command']}" if prefix else arguments["command"]
    output = Output()
    report: asyncio.TimerHandle | None = None

    def send_report() -> None:
        nonlocal report
        report = None
        progress(output.result())

    def add(chunk: bytes) -> None:
        nonlocal report
        output.add(chunk)
        report = report or loop.call_later(PROGRESS_SECONDS, send_report)

    try:
        async with timeouts.after(arguments.get("timeout")):
            code = await run_shell(command, None, shell, add, _unattended_environment(shell))
    except TimeoutError:
        return output.result(failure=f"Command timed out after {arguments['timeout']:g} seconds")
    except UserError as error:
        raise ToolError(str(error)) from None
    finally:
        output.close()
        if report:
            report.cancel()
    return output.result("(no output)", f"Command exited with code {code}" if code else "")


async def run_user_command(
    command: str,
    cwd: str | os.PathLike[str],
    shell_path: str | None,
    on_output: Callable[[str], None],
    signal: "Signal",
) -> BashResult:
    """A command typed with `!`. It is not confined."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    code = None

    def add(chunk: bytes) -> None:
        output.add(chunk)
        if text := plain(decoder.decode(chunk)):
            on_output(text)

    with closing(Output()) as output, signal.scope():
        if not signal.aborted:
            code = await run_shell(command, cwd, find_shell(shell_path), add)
    shown = output.shown()
    return BashResult(plain(shown.content), code, code is None, shown.truncated, output.path)
