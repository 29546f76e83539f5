"""Forks a job whose calls are trapped, and turns its keeper into the gate that answers them."""

import os
import socket

from pi_sandbox.gate import calls, gate
from pi_sandbox.kernel import namespaces, notify
from pi_sandbox.kernel.confine import confine, restrict_files
from pi_sandbox.kernel.landlock import REFER_ABI
from pi_sandbox.kernel.libc import JailError
from pi_sandbox.kernel.process import forbid_new_privileges
from pi_sandbox.launcher.keeper import Keeper
from pi_sandbox.wire.jobs import NO_NAMESPACES, GateSpec


def prepare() -> None:
    calls.trap_filter()


def fork_under_gate(spec: GateSpec, keeper: Keeper, job_file: int, *, own_network: bool) -> None:
    """Returns in the job, which has yet to confine itself. The two descriptors below `job_file` are the gate's."""
    from_host, to_host = job_file - 2, job_file - 1
    ours, theirs = socket.socketpair()
    forbid_new_privileges()
    restrict_files(spec.jail)
    if not (job := keeper.fork_job()):
        ours.close()
        os.closerange(from_host, job_file)
        _trap_calls(theirs, own_network, spec.jail.landlock_abi)
        return
    theirs.close()
    os.closerange(3, from_host)
    os.close(job_file)
    with ours:
        said, listeners, _, _ = socket.recv_fds(ours, 1, 1)
    if not listeners:
        keeper.keep(job)  # The job has said what went wrong.
    os.set_inheritable(listeners[0], False)
    confine(spec.jail, files_restricted=True)
    started = gate.start(spec, notify.Listener(listeners[0], bool(said[0])), job, from_host, to_host)
    keeper.keep(job, started.lock, started.finish)


def _trap_calls(channel: socket.socket, own_network: bool, landlock_abi: int) -> None:
    if own_network:
        try:
            namespaces.leave_network()
        except OSError:
            os._exit(NO_NAMESPACES)
    try:
        # Landlock's second version came with Linux 5.19, so asking for the first tries out all of such a kernel.
        listener, is_interruptible = notify.install(calls.trap_filter(), as_before_5_19=landlock_abi < REFER_ABI)
    except OSError as error:
        raise JailError(f"its system calls cannot be trapped: {error.strerror}") from None
    with channel:
        socket.send_fds(channel, [bytes([is_interruptible])], [listener])
    os.close(listener)
