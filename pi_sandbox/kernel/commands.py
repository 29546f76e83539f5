"""The system calls refused where any program has to run: the agent's commands, installers, and the gate above them.

What is listed would reach past Landlock or the gate, or undo a mount.
"""

import errno
import os
import socket
import stat
from collections.abc import Iterator

from pi_sandbox.kernel import landlock
from pi_sandbox.kernel.seccomp import IN_FORCE, OWN_PID, Rule, equals, masked, refuse
from pi_sandbox.kernel.spec import Spec

_INT, _NOT_EQUAL, _GREATER = 0xFFFFFFFF, 1, 6
_CLONE_NEWUSER, _SOCKET_TYPE, _PR_SET_DUMPABLE, _NEW_LISTENER = 0x10000000, 0xF, 4, 8
_TIOCSTI, _TIOCLINUX, _F_SETOWN, _F_SETOWN_EX, _FIOSETOWN, _SIOCSPGRP = 0x5412, 0x541C, 8, 15, 0x8901, 0x8902
_F_SETLEASE = 1024
# FS_IOC_SETFLAGS, _FSSETXATTR, _ENABLE_VERITY and _SET_ENCRYPTION_POLICY need only a descriptor opened for reading.
_FILE_ATTRIBUTES = (0x40086602, 0x401C5820, 0x40806685, 0x800C6613)
# Nor does Landlock see btrfs and bcachefs make, change or remove a subvolume. A snapshot would lay a closed one open.
_SUBVOLUMES = (0x9401, 0x940E, 0x940F, 0x9417, 0x9418, 0x941A, 0x9425, 0x943F, 0xBC10, 0xBC11, 0xBC1D, 0xBC1E)
_KIND_AND_NUMBER = 0xFFFF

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


def rules(spec: Spec) -> Iterator[Rule]:
    yield refuse(_NEVER)
    yield refuse("chroot", code=IN_FORCE)
    # A filter cannot see these calls' arguments. Callers fall back on the older ones.
    yield refuse("clone3 openat2 io_uring_setup", code=errno.ENOSYS)
    yield refuse("clone", masked(0, _CLONE_NEWUSER, _CLONE_NEWUSER))
    yield from (refuse("ioctl", masked(1, _INT, request)) for request in (_TIOCSTI, _TIOCLINUX))
    yield from (refuse("ioctl", masked(1, _INT, request), code=errno.EOPNOTSUPP) for request in _FILE_ATTRIBUTES)
    yield from (refuse("ioctl", masked(1, _KIND_AND_NUMBER, request)) for request in _SUBVOLUMES)
    # A lease on a file that a tool may merely read would hold up the host when it opens that file.
    yield refuse("fcntl", masked(1, _INT, _F_SETLEASE))
    # Setting another process's limits.
    yield refuse("prlimit64", (0, _NOT_EQUAL, 0, 0), (2, _NOT_EQUAL, 0, 0))
    yield from _set_uid_rules()
    if not spec.namespaces:
        yield refuse(_SHARED_IPC)
    if spec.profile == "gate":
        yield refuse("ptrace process_vm_writev" if spec.namespaces else "ptrace process_vm_writev pidfd_getfd")
        return
    yield refuse("pidfd_getfd")
    if spec.profile == "command":
        yield from _command_rules(spec)
    if spec.landlock_abi < landlock.TRUNCATE_ABI and not spec.writable_mounts:
        yield refuse("" if spec.gated else "truncate")
        for name, flags in _OPENING.items():
            for access in (os.O_RDONLY, os.O_ACCMODE):
                yield refuse(name, masked(flags, os.O_ACCMODE | os.O_TRUNC, access | os.O_TRUNC))
    if spec.landlock_abi < landlock.SCOPE_ABI and not spec.namespaces:
        yield from _signal_rules(spec.shielded)


def _command_rules(spec: Spec) -> Iterator[Rule]:
    yield from _socket_rules(spec)
    if spec.gated:
        # The gate has to read a caller's memory, so no process can hide it. The tool server is shielded by its id.
        yield refuse("prctl", masked(0, _INT, _PR_SET_DUMPABLE), code=0)
        yield refuse("ptrace", masked(1, _INT, OWN_PID))
        yield refuse("process_vm_writev", masked(0, _INT, OWN_PID))
        # Once the gate is dead, a listener of the command's own could let the trapped calls through.
        yield refuse("seccomp", masked(1, _NEW_LISTENER, _NEW_LISTENER), code=errno.EBUSY)
    elif not spec.writable_mounts:
        # Landlock leaves these alone, and nothing else here could tell one path from another.
        yield refuse(_METADATA)
        yield refuse("utimensat", (1, _NOT_EQUAL, 0, 0))


def _set_uid_rules() -> Iterator[Rule]:
    """Such a program would hand our user's rights, perhaps root's, to whoever runs it later."""
    for names, mode in (("chmod fchmod creat mknod", 1), ("fchmodat mknodat", 2)):
        yield refuse(names, masked(mode, stat.S_ISUID, stat.S_ISUID))
    for name, flags in _OPENING.items():
        for creates in (os.O_CREAT, _TMPFILE):
            yield refuse(name, masked(flags, creates, creates), masked(flags + 1, stat.S_ISUID, stat.S_ISUID))


def _socket_rules(spec: Spec) -> Iterator[Rule]:
    allowed = {socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK} if spec.namespaces or spec.gated else set()
    if spec.gated or spec.landlock_abi >= landlock.UNIX_ABI:
        allowed.add(socket.AF_UNIX)
    if spec.landlock_abi < landlock.UNIX_ABI:
        # Older versions cannot tell our sockets from others'. A datagram pair could send to any named socket.
        for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
            yield refuse("socketpair", masked(1, _SOCKET_TYPE, kind))
    yield refuse("socketpair", (0, _NOT_EQUAL, socket.AF_UNIX, 0))
    yield refuse("socket", (0, _GREATER, socket.AF_NETLINK, 0))
    yield from (refuse("socket", equals(0, family)) for family in range(socket.AF_NETLINK + 1) if family not in allowed)


def _signal_rules(shielded: list[int]) -> Iterator[Rule]:
    """Where the kernel cannot keep signals in the jail, they at least miss the processes that keep it."""
    yield refuse("pidfd_send_signal", code=errno.ENOSYS)
    yield from (refuse("fcntl", masked(1, _INT, command)) for command in (_F_SETOWN, _F_SETOWN_EX))
    yield from (refuse("ioctl", masked(1, _INT, request)) for request in (_FIOSETOWN, _SIOCSPGRP))
    for target in {-1, *shielded, *(-os.getpgid(pid) for pid in shielded)}:
        yield refuse("kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo", masked(0, _INT, target & _INT))
