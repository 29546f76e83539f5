"""From the zygote's fork to the job: a process group, descriptors and a jail of the child's own."""

import fcntl
import gc
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import NoReturn

from msgspec import msgpack

from pi_core.errors import UserError
from pi_sandbox.kernel import profiles
from pi_sandbox.kernel.confine import confine
from pi_sandbox.kernel.libc import JailError
from pi_sandbox.kernel.process import die_with_parent, limit_resources
from pi_sandbox.kernel.support import landlock_abi
from pi_sandbox.wire.jobs import NOT_STARTED, JailedJob, Job, Profile, ProgramJob, PythonJob, ToolJob
from pi_sandbox.worker import metadata

_JOBS = msgpack.Decoder(Job)
# The zygote holds a few descriptors and one order's, all below this.
_DESCRIPTOR_CEILING = 128
# Stacks count against the memory cap. At the usual 8 MB, the threads allowed would use all of it.
_THREAD_STACK_BYTES = 4 << 20


def prepare() -> None:
    """Do once, in the zygote, what every Python worker would do. What fails here fails again there, and is shown."""
    with suppress(Exception):
        profiles.compiled("python", landlock_abi())
    with suppress(Exception):
        from pi_sandbox.worker import runtime

        runtime.prepare()


def run_child(zygote: int, job_file: int, descriptors: list[int]) -> NoReturn:
    code = NOT_STARTED
    try:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        # The zygote has left the terminal's session. The scheduler shares time out by session, so staying in the
        # zygote's keeps fifty busy workers from crowding out the host.
        os.setpgid(0, 0)
        die_with_parent(zygote)
        encoded = os.pread(job_file, os.fstat(job_file).st_size, 0)
        _keep_only(descriptors)
        gc.set_threshold(20_000)  # A long conversation arrives as that many new objects, none of them garbage.
        gc.enable()
        _run(_JOBS.decode(encoded))
        code = 0
    except (JailError, UserError) as error:
        print(f"cannot confine the process: {error}", file=sys.stderr)
    except SystemExit as request:
        code = request.code if isinstance(request.code, int) else int(request.code is not None)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        # Whatever happens, never return into the zygote's loop.
        with suppress(BaseException):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(code)


def _keep_only(descriptors: list[int]) -> None:
    """Make `descriptors` 0, 1, 2 and so on, and close all others."""
    count = len(descriptors)
    # First out of the way, since one may sit where another is going.
    for target, copy in enumerate([fcntl.fcntl(source, fcntl.F_DUPFD, count) for source in descriptors]):
        os.dup2(copy, target)
    os.closerange(count, _DESCRIPTOR_CEILING)


def _run(job: Job) -> None:
    if isinstance(job, ToolJob):
        from pi_sandbox.worker import toolserver

        toolserver.serve(job)
    elif isinstance(job, ProgramJob):
        _run_program(job)
    else:
        _run_python(job)


def _enter(job: JailedJob, profile: Profile) -> None:
    try:
        os.chdir(job.cwd)
        limit_resources(job.caps)
        if job.rules is not None:
            abi = landlock_abi()
            confine(job.rules, profiles.compiled(profile, abi), abi)
    except OSError as error:
        raise JailError(str(error)) from None


def _run_python(job: PythonJob) -> None:
    _enter(job, "python")
    os.environb.clear()
    os.environb.update(job.environ)
    if b"TZ" in job.environ:
        time.tzset()
    sys.dont_write_bytecode = True
    threading.stack_size(_THREAD_STACK_BYTES)
    if job.rules is not None:
        metadata.tolerate_in(job.private_folders)
    if job.probe:
        from pi_sandbox.worker import probes

        probes.serve()
    else:
        from pi_sandbox.worker import runtime

        runtime.serve()


def _run_program(job: ProgramJob) -> NoReturn:
    _enter(job, job.profile)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execve(job.argv[0], job.argv, job.environ)
    except OSError as error:
        print(f"cannot run {os.fsdecode(job.argv[0])}: {error.strerror}", file=sys.stderr)
        sys.exit(126)
