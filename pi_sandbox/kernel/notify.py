"""Seccomp user notification: trapped calls wait until a supervisor answers them. See seccomp_unotify(2)."""

import ctypes
import errno
import os
import select
import struct
import threading
from contextlib import suppress
from fcntl import ioctl

from pi_sandbox.kernel import seccomp
from pi_sandbox.kernel.libc import call
from pi_sandbox.kernel.process import forbid_new_privileges

_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE_RECV = 1, 8, 32
_RECV, _SEND, _ID_VALID, _ADDFD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103, 0x40082104
_CONTINUE = _SYNC_WAKE_UP = _ADDFD_SETFD = 1
# The call's id, the calling thread, the call's number, and its six arguments.
_NOTIFICATION = struct.Struct("QI4xi12x6Q")
_RESPONSE, _ADDITION = struct.Struct("QqiI"), struct.Struct("QIIII")
_PAGE = _PATH_MAX = 4096

_process_vm_readv = getattr(ctypes.CDLL(None, use_errno=True), "process_vm_readv", None)
_sched_getcpu = getattr(ctypes.PyDLL(None), "sched_getcpu", None)
_ONE, _ZERO = ctypes.c_ulong(1), ctypes.c_ulong(0)


def install(program: bytes, *, as_before_5_19: bool = False) -> tuple[int, bool]:
    """Apply a filter that traps calls. Gives its listener, and whether a signal can interrupt a received call."""
    number, described = seccomp.number("seccomp"), seccomp.describe(program)
    try:
        if not as_before_5_19:
            return call("syscall", number, _SET_MODE_FILTER, _NEW_LISTENER | _WAIT_KILLABLE_RECV, described), False
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
    return call("syscall", number, _SET_MODE_FILTER, _NEW_LISTENER, described), True


def obstacle() -> str | None:
    """Why calls cannot be trapped and read here, or None."""
    with suppress(OSError), open("/proc/sys/kernel/yama/ptrace_scope") as scope:
        if int(scope.read()) > 1:
            return "kernel.yama.ptrace_scope is above 1, so no process may read its children's memory"
    found: list[str] = []

    def attempt() -> None:
        # A filter belongs to the thread that installs it, and ends with it.
        try:
            forbid_new_privileges()
            os.close(install(seccomp.ALLOW_ALL)[0])
            Memory().read(os.getpid(), id(found), 8)
        except OSError as error:
            busy = "another sandbox, or WSL's mirrored networking, already supervises this process's system calls"
            found.append(busy if error.errno == errno.EBUSY else f"the kernel refuses to trap calls: {error.strerror}")

    thread = threading.Thread(target=attempt)
    thread.start()
    thread.join()
    return next(iter(found), None)


class Listener:
    """Each answer raises OSError, with ENOENT, if the caller has died or was interrupted."""

    def __init__(self, fd: int, is_interruptible: bool) -> None:
        self._fd, self.is_interruptible, self.memory = fd, is_interruptible, Memory()
        with suppress(OSError):  # From Linux 6.6, the caller and we hand one CPU back and forth.
            ioctl(fd, _SET_FLAGS, _SYNC_WAKE_UP)

    def receive(self) -> tuple[int, ...]:
        buffer = bytearray(_NOTIFICATION.size)
        ioctl(self._fd, _RECV, buffer)
        return _NOTIFICATION.unpack(buffer)

    def wait(self) -> None:
        """Until a call is there to receive. Never returns once no process is left to make one."""
        poller = select.poll()
        poller.register(self._fd, select.POLLIN)
        if poller.poll()[0][1] & select.POLLHUP:
            threading.Event().wait()

    def is_waiting(self, call_id: int) -> bool:
        try:
            ioctl(self._fd, _ID_VALID, struct.pack("Q", call_id))
        except OSError:
            return False
        return True

    def answer(self, call_id: int, result: int) -> None:
        """`result` is what the call returns, or minus an error number."""
        response = _RESPONSE.pack(call_id, result, 0, 0) if result >= 0 else _RESPONSE.pack(call_id, 0, result, 0)
        ioctl(self._fd, _SEND, bytearray(response))

    def proceed(self, call_id: int) -> None:
        """Let the kernel make the call. It reads the arguments anew, so Landlock alone then decides."""
        ioctl(self._fd, _SEND, bytearray(_RESPONSE.pack(call_id, 0, 0, _CONTINUE)))

    def hand_over(self, call_id: int, thread: int, fd: int, flags: int, number: int | None) -> int:
        """Give the caller a copy of `fd`, in place of `number` if there is one. The call is still to be answered.

        Gives its number there, or minus EMFILE.
        """
        how = _ADDFD_SETFD if number is not None else 0
        request = bytearray(_ADDITION.pack(call_id, how, fd, number or 0, flags & os.O_CLOEXEC))
        # The caller wakes to take it, and only an answer asks the kernel to wake it on our CPU. Waking another CPU
        # costs as much as all the rest. A caller that a signal lets go on could pass its pinning to a child.
        pinning = _Pinning() if self.is_interruptible else _Pinning(0, thread)
        try:
            return int(ioctl(self._fd, _ADDFD, request))
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ESRCH):
                raise
            return -errno.EMFILE
        finally:
            pinning.end()


class _Pinning:
    """Keeps threads on the present CPU, as far as they may run there."""

    def __init__(self, *threads: int) -> None:
        assert _sched_getcpu
        self._here = {_sched_getcpu()}
        self._earlier: dict[int, set[int]] = {}
        try:
            for thread in threads:
                if (cpus := os.sched_getaffinity(thread)) > self._here:
                    self._earlier[thread] = cpus
                    os.sched_setaffinity(thread, self._here)
        except OSError:
            pass

    def end(self) -> None:
        for thread, cpus in self._earlier.items():
            try:
                if not thread or os.sched_getaffinity(thread) == self._here:  # Or another thread has moved it since.
                    os.sched_setaffinity(thread, cpus)
            except OSError:
                pass


class Memory:
    """Reads other processes' memory, for one thread at a time. Raises OSError."""

    def __init__(self) -> None:
        self._buffer = ctypes.create_string_buffer(1 << 16)
        self._view = memoryview(self._buffer).cast("B")
        self._local = (ctypes.c_ulong * 2)(ctypes.addressof(self._buffer), len(self._buffer))
        self._remote = (ctypes.c_ulong * 2)()

    def read(self, thread: int, address: int, size: int) -> bytes:
        """At most 64 KB."""
        assert _process_vm_readv
        remote = self._remote
        remote[0], remote[1] = address, size
        if (count := _process_vm_readv(thread, self._local, _ONE, remote, _ONE, _ZERO)) != size:
            code = ctypes.get_errno() if count < 0 else errno.EFAULT
            raise OSError(code, os.strerror(code))
        return self._view[:size].tobytes()

    def text(self, thread: int, address: int) -> str:
        """A path or a name. It is read page by page, since the next one may not be mapped."""
        data = self.read(thread, address, min(256, _PAGE - address % _PAGE))
        while (end := data.find(0)) < 0 and len(data) < _PATH_MAX:
            data += self.read(thread, address + len(data), _PAGE - (address + len(data)) % _PAGE)
        if not 0 <= end < _PATH_MAX:
            raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
        return data[:end].decode(errors="surrogateescape")
