"""From the zygote's fork to the job: a process group, descriptors, a keeper or a gate, and the jail."""

import fcntl
import gc
import os
import resource
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import NoReturn

from msgspec import msgpack
from msgspec.structs import replace

from pi_core.errors import UserError
from pi_sandbox.kernel import profiles
from pi_sandbox.kernel.confine import confine
from pi_sandbox.kernel.libc import JailError
from pi_sandbox.kernel.process import die_with_parent, limit_resources, lower_limit
from pi_sandbox.kernel.support import landlock_abi
from pi_sandbox.wire.jobs import NO_NAMESPACES, NOT_STARTED, Job

_JOBS, _VARIABLES = msgpack.Decoder(Job), msgpack.Decoder(dict[bytes, bytes])
# The zygote holds a few descriptors and one order's, all below this.
_DESCRIPTOR_CEILING = 128
# Stacks count against the memory cap. At the usual 8 MB, the threads allowed would use all of it.
_THREAD_STACK_BYTES = 4 << 20


def prepare() -> None:
    """Do once, in the zygote, what every Python worker would do. What fails here fails again there, and is shown."""
    with suppress(Exception):
        profiles.compiled("python", landlock_abi(), False)
    with suppress(Exception):
        from pi_sandbox.worker import runtime

        runtime.prepare()
        import_module("pi_sandbox.worker.shims")


@cache
def prepare_tools() -> None:
    """The same for gates and tool servers, once the first is needed."""
    with suppress(Exception):
        from pi_sandbox.launcher import gated

        gated.prepare()
        import_module("pi_sandbox.worker.toolserver")
    gc.freeze()


def run_child(zygote: int, job_file: int, descriptors: list[int]) -> NoReturn:
    code = NOT_STARTED
    try:
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        # The zygote has left the terminal's session. The scheduler shares time out by session, so staying in the
        # zygote's keeps fifty busy workers from crowding out the host.
        os.setpgid(0, 0)
        die_with_parent(zygote)
        _keep_only([*descriptors, job_file])
        gc.set_threshold(20_000)  # A long conversation arrives as that many new objects, none of them garbage.
        gc.enable()
        _run(_enter(zygote, job_file=len(descriptors)))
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


def _enter(zygote: int, job_file: int) -> Job:
    """Returns in the process that is to run the job, confined. `job_file` is the highest descriptor."""
    size = int.from_bytes(os.pread(job_file, 4, 0))
    job: Job = _JOBS.decode(os.pread(job_file, size, 4))
    spec = job.spec
    if job.entry == "toolserver":
        # When memory runs out, the kernel ends a command before the user's own programs.
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")
    try:
        if job.kept or job.gate:
            above = _fork_under_keeper(job, job_file)
            spec = spec and replace(spec, shielded=[*spec.shielded, zygote, *above])
        environ = _VARIABLES.decode(os.pread(job_file, os.fstat(job_file).st_size, 4 + size))
        if job.gate and spec and spec.profile in ("command", "program"):
            from pi_sandbox.gate.network.addresses import variables

            environ = variables(environ)
        os.close(job_file)
        os.chdir(job.cwd)
        if job.caps:
            limit_resources(job.caps)
        if spec:
            confine(spec)
    except OSError as error:
        raise JailError(str(error)) from None
    return replace(job, environ=environ)


def _fork_under_keeper(job: Job, job_file: int) -> list[int]:
    """Returns in the job, with the ids of the processes above it."""
    from pi_sandbox.kernel import namespaces
    from pi_sandbox.launcher.keeper import Keeper

    outer, spec = os.getpid(), job.spec
    lower_limit(resource.RLIMIT_CORE, 0)
    try:
        if spec and spec.namespaces:
            namespaces.enter()
        keeper = Keeper()
        if spec and spec.namespaces:
            namespaces.mount_all(spec)
    except OSError:
        if spec and spec.namespaces:
            os._exit(NO_NAMESPACES)
        raise
    if job.gate:
        from pi_sandbox.launcher.gated import fork_under_gate

        fork_under_gate(job.gate, keeper, job_file, own_network=bool(spec and spec.namespaces))
    elif pid := keeper.fork_job():
        keeper.keep(pid)
    elif spec and spec.namespaces:
        namespaces.leave_network()
    return [outer, os.getppid()]


def _run(job: Job) -> None:
    if not job.entry:
        _execute(job)
    os.environb.clear()
    for name, value in job.environ.items():
        os.environb[name] = value
    if b"TZ" in job.environ:
        time.tzset()
    sys.dont_write_bytecode = True
    threading.stack_size(_THREAD_STACK_BYTES)
    if job.spec and job.spec.profile == "python":
        from pi_sandbox.worker import shims

        shims.install(job.spec)
    import_module(f"pi_sandbox.worker.{job.entry}").serve(*map(os.fsdecode, job.argv))


def _execute(job: Job) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execve(job.argv[0], job.argv, job.environ)
    except OSError as error:
        print(f"cannot run {os.fsdecode(job.argv[0])}: {error.strerror}", file=sys.stderr)
        sys.exit(126)
