"""Landlock and seccomp for the agent's own tools.

Any program has to run here, so the filter lists what is refused: what would reach past Landlock, or undo a mount.
"""

import errno
import os
import socket
import stat
from collections.abc import Iterator, Sequence

from pi_sandbox.kernel import landlock, namespaces, paths, seccomp
from pi_sandbox.kernel.confine import self_test
from pi_sandbox.kernel.libc import JailError, prctl
from pi_sandbox.kernel.process import drop_privileges
from pi_sandbox.kernel.seccomp import equals, masked, refuse
from pi_sandbox.wire.tools import ToolJail

_RUN = paths.READ | paths.EXECUTE
_WORK = _RUN | paths.WRITE | paths.MAKE_SYMLINK | paths.MAKE_FIFO | paths.MAKE_SOCKET
_DEVICE = paths.READ | paths.WRITE_FILE | paths.TRUNCATE
# Root owns the disks, and anyone owns their terminal, so the rest of /dev stays closed.
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")

_INT, _NOT_EQUAL, _GREATER = 0xFFFFFFFF, 1, 6
_CLONE_NEWUSER, _SOCKET_TYPE, _PR_SET_DUMPABLE = 0x10000000, 0xF, 4
_TIOCSTI, _TIOCLINUX, _F_SETOWN, _F_SETOWN_EX, _FIOSETOWN, _SIOCSPGRP = 0x5412, 0x541C, 8, 15, 0x8901, 0x8902
_F_SETLEASE = 1024
# FS_IOC_SETFLAGS, _FSSETXATTR, _ENABLE_VERITY and _SET_ENCRYPTION_POLICY need only a descriptor opened for reading.
_FILE_ATTRIBUTES = (0x40086602, 0x401C5820, 0x40806685, 0x800C6613)
_NEVER = """
    mount umount2 pivot_root open_tree move_mount mount_setattr fsopen fsconfig fsmount fspick unshare setns
    keyctl add_key request_key bpf userfaultfd open_by_handle_at fanotify_init syslog
"""
_SHARED_IPC = "shmget shmat shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl mq_open mq_unlink"
_METADATA = """
    chmod fchmod fchmodat chown fchown lchown fchownat utime utimes futimesat
    setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr
"""
_TMPFILE = 0o20000000
# By call, the position of its flags. The mode follows them.
_OPENING = {"open": 1, "openat": 2}


def confine(jail: ToolJail, guarded: Sequence[int]) -> None:
    """Confine this process for good. `guarded` are the processes that must survive whatever it does."""
    rules = list(_file_rules(jail))
    program = seccomp.compile_filter(_call_rules(jail, guarded), default=seccomp.ALLOW)
    drop_privileges()
    # Commands cannot then read this process's memory or write to its pipes.
    prctl(_PR_SET_DUMPABLE, 0)
    landlock.restrict(rules, jail.landlock_abi, allow_tcp=jail.namespaces)
    seccomp.load(program)
    # Without Landlock, opening the terminal of a process that has none fails in another way.
    self_test(denied="/dev/tty", allowed="/dev/null")
    try:
        os.chroot("")
    except OSError as error:
        if error.errno == errno.EDOM:
            return
    raise JailError("the seccomp filter was accepted but is not enforced")


def _file_rules(jail: ToolJail) -> Iterator[paths.Rule]:
    hidden = ["/dev", *map(os.fsdecode, jail.hidden)]
    yield from paths.grant_resolved("/", _RUN, hidden)
    for path in map(os.fsdecode, jail.readable):
        yield from paths.grant_resolved(path, _RUN, [store for store in hidden if not paths.within(path, store)])
    yield from ((path, _WORK) for path in jail.writable)
    yield from ((os.fsencode(path), _DEVICE) for path in _DEVICES)
    if jail.namespaces:
        yield from ((path, _DEVICE | paths.IOCTL_DEVICE) for path in (b"/dev/ptmx", b"/dev/pts"))
    if namespaces.has_private_memory(jail):
        yield namespaces.SHARED_MEMORY, _WORK


def _call_rules(jail: ToolJail, guarded: Sequence[int]) -> Iterator[seccomp.Rule]:
    yield refuse(_NEVER)
    # It needs a capability anyway. The odd error is how `confine` knows that the filter is in force.
    yield refuse("chroot", code=errno.EDOM)
    # A filter cannot see these calls' arguments. Callers fall back on the older ones.
    yield refuse("clone3 openat2 io_uring_setup", code=errno.ENOSYS)
    yield refuse("clone", masked(0, _CLONE_NEWUSER, _CLONE_NEWUSER))
    yield from (refuse("ioctl", masked(1, _INT, request)) for request in (_TIOCSTI, _TIOCLINUX))
    # A lease on a file that a tool may merely read would hold up the host when it opens that file.
    yield refuse("fcntl", masked(1, _INT, _F_SETLEASE))
    yield from _set_uid_rules()
    # Setting another process's limits.
    yield refuse("prlimit64", (0, _NOT_EQUAL, 0, 0), (2, _NOT_EQUAL, 0, 0))
    yield from _socket_rules(jail)
    if jail.namespaces:
        return
    yield refuse(_SHARED_IPC)
    yield from (refuse("ioctl", masked(1, _INT, request), code=errno.EOPNOTSUPP) for request in _FILE_ATTRIBUTES)
    if jail.read_only:
        # Landlock leaves these alone. Ordinary work needs them, but looking does not.
        yield refuse(_METADATA)
        yield refuse("utimensat", (1, _NOT_EQUAL, 0, 0))
    if jail.landlock_abi < landlock.TRUNCATE_ABI:
        yield refuse("truncate")
        for name, flags in _OPENING.items():
            for access in (os.O_RDONLY, os.O_ACCMODE):
                yield refuse(name, masked(flags, os.O_ACCMODE | os.O_TRUNC, access | os.O_TRUNC))
    if jail.landlock_abi < landlock.SCOPE_ABI:
        yield from _signal_rules(guarded)


def _set_uid_rules() -> Iterator[seccomp.Rule]:
    """Such a program would hand our user's rights, perhaps root's, to whoever runs it later."""
    for names, mode in (("chmod fchmod creat mknod", 1), ("fchmodat mknodat", 2)):
        yield refuse(names, masked(mode, stat.S_ISUID, stat.S_ISUID))
    for name, flags in _OPENING.items():
        for creates in (os.O_CREAT, _TMPFILE):
            yield refuse(name, masked(flags, creates, creates), masked(flags + 1, stat.S_ISUID, stat.S_ISUID))


def _socket_rules(jail: ToolJail) -> Iterator[seccomp.Rule]:
    allowed = {socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK} if jail.namespaces else set()
    if jail.landlock_abi >= landlock.UNIX_ABI:
        allowed.add(socket.AF_UNIX)
    else:
        # Older versions cannot tell our sockets from others'. A datagram pair could send to any named socket.
        for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
            yield refuse("socketpair", masked(1, _SOCKET_TYPE, kind))
    yield refuse("socketpair", (0, _NOT_EQUAL, socket.AF_UNIX, 0))
    yield refuse("socket", (0, _GREATER, socket.AF_NETLINK, 0))
    yield from (refuse("socket", equals(0, family)) for family in range(socket.AF_NETLINK + 1) if family not in allowed)


def _signal_rules(guarded: Sequence[int]) -> Iterator[seccomp.Rule]:
    """Where the kernel cannot keep signals in the jail, they at least miss the processes that keep it."""
    yield refuse("pidfd_send_signal", code=errno.ENOSYS)
    yield from (refuse("fcntl", masked(1, _INT, command)) for command in (_F_SETOWN, _F_SETOWN_EX))
    yield from (refuse("ioctl", masked(1, _INT, request)) for request in (_FIOSETOWN, _SIOCSPGRP))
    for target in {-1, *guarded, *(-os.getpgid(pid) for pid in guarded)}:
        yield refuse("kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo", masked(0, _INT, target & _INT))
