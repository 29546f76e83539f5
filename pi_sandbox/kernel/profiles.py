"""The system calls each kind of jailed process may make. Any other fails with EPERM.

Names that an architecture lacks are ignored there. The constants are the same on x86-64 and arm64.
"""

import errno
import os
from functools import cache

from pi_sandbox.kernel.landlock import SCOPE_ABI, TRUNCATE_ABI
from pi_sandbox.kernel.seccomp import IN_FORCE, OWN_PID, Rule, allow, at_most, compile_filter, equals, masked, refuse
from pi_sandbox.kernel.spec import Profile

_CLONE_THREAD = 0x100 | 0x400 | 0x800 | 0x10000  # with the process's memory, descriptors and signal handlers
_CLONE_NAMESPACES, _CLONE_PARENT = 0x7E020000, 0x8000
_MAP_SHARED, _MAP_ANONYMOUS, _MAP_GROWSDOWN, _MAP_HUGETLB = 0x1, 0x20, 0x100, 0x40000
_AF_UNIX, _SOCK_STREAM, _SOCK_SEQPACKET, _SOCK_TYPE = 1, 1, 5, 0xF
_SET_ID_BITS, _CLOSE_RANGE_UNSHARE, _PR_SET_PDEATHSIG = 0o6000, 2, 1
_F_SETLKW = 7  # the commands up to it duplicate, set flags and lock; the next is F_SETOWN, which aims a signal
_FCNTLS = {"F_OFD_GETLK": 36, "F_OFD_SETLK": 37, "F_OFD_SETLKW": 38, "F_DUPFD_CLOEXEC": 1030, "F_GETPIPE_SZ": 1032}
_IOCTLS = {
    "TCGETS": 0x5401,
    "TCGETS2": 0x802C542A,
    "TIOCGWINSZ": 0x5413,
    "FIONREAD": 0x541B,
    "FIONBIO": 0x5421,
    "FIONCLEX": 0x5450,
    "FIOCLEX": 0x5451,
}
_PRCTLS = {
    "PR_SET_NAME": 15,
    "PR_GET_NAME": 16,
    "PR_CAPBSET_READ": 23,
    "PR_GET_NO_NEW_PRIVS": 39,
    "PR_SET_VMA": 0x53564D41,
}

# These reach only the process itself and what it already holds.
_OWN = """
    read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek close dup dup2 dup3 pipe pipe2
    fstat fstatfs getdents getdents64 fsync fdatasync ftruncate flock fadvise64 sendfile copy_file_range
    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2
    eventfd eventfd2 timerfd_create timerfd_settime timerfd_gettime
    sendto recvfrom recvmsg shutdown getsockname getpeername getsockopt
    brk munmap mprotect madvise msync membarrier pkey_alloc pkey_free pkey_mprotect
    futex set_robust_list set_tid_address rseq arch_prctl sched_yield sched_getaffinity sched_getparam
    sched_getscheduler sched_get_priority_min sched_get_priority_max getpriority getcpu exit exit_group
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait sigaltstack restart_syscall
    nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times pause alarm setitimer getitimer
    timer_create timer_settime timer_gettime timer_delete
    getpid getppid gettid getpgrp getuid geteuid getgid getegid getresuid getresgid getgroups capget
    getrlimit getrusage getrandom uname sysinfo umask getcwd chdir fchdir wait4 waitid
"""
# Landlock decides on these.
_BY_PATH = "mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 link linkat"
# Nothing decides on these: any path's existence, size and times can be learnt.
_LOOK_UP = "stat lstat newfstatat statx statfs access faccessat faccessat2 readlink readlinkat"


# A gate decides on these, where there is one.
_GATED = """
    symlink symlinkat mknod mknodat truncate chmod fchmod fchmodat chown fchown lchown fchownat
    utime utimes futimesat utimensat
"""
# A gate decides on the first four for a program. The others reach only the sockets that it was given.
_SOCKETS = "socket bind listen connect accept accept4 sendmsg sendmmsg recvmmsg setsockopt"
# With no capability, these can only give something up.
_HARMLESS = """
    setuid setgid setreuid setregid setresuid setresgid mlock munlock mincore splice tee sync_file_range readahead
    signalfd signalfd4 get_mempolicy
"""


def _common(abi: int) -> list[Rule]:
    unaccounted = _MAP_GROWSDOWN | _MAP_HUGETLB
    return [
        allow(_OWN),
        allow(_BY_PATH),
        allow(_LOOK_UP),
        *_opening("open", flags=1),
        *_opening("openat", flags=2),
        allow("creat", masked(1, _SET_ID_BITS, 0)),
        allow("truncate" if abi >= TRUNCATE_ABI else ""),
        allow("fcntl", at_most(1, _F_SETLKW)),
        *(allow("fcntl", equals(1, command)) for command in _FCNTLS.values()),
        *(allow("ioctl", equals(1, request)) for request in _IOCTLS.values()),
        *(allow("prctl", equals(0, option)) for option in _PRCTLS.values()),
        # A thread with a descriptor table of its own could hide files from the watchdog.
        allow("close_range", masked(2, _CLOSE_RANGE_UNSHARE, 0)),
        # RLIMIT_DATA does not count shared anonymous memory or stacks, which mremap can enlarge. realloc copies.
        allow("mmap", masked(3, unaccounted | _MAP_SHARED, 0)),
        allow("mmap", masked(3, unaccounted | _MAP_ANONYMOUS, 0)),
        refuse("mremap", code=errno.ENOMEM),
        # asyncio wakes itself through a stream pair. A datagram pair could send to any named socket.
        allow("socketpair", equals(0, _AF_UNIX), masked(1, _SOCK_TYPE, _SOCK_STREAM)),
        allow("prlimit64", equals(0, 0)),
        allow("setrlimit"),
        refuse("chroot", code=IN_FORCE),
        # A filter cannot see these calls' arguments. Callers fall back on the older ones.
        refuse("clone3 openat2 io_uring_setup", code=errno.ENOSYS),
        refuse("fallocate getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr", code=errno.EOPNOTSUPP),
        refuse("setxattr lsetxattr fsetxattr", code=errno.EOPNOTSUPP),
    ]


def _opening(name: str, flags: int) -> list[Rule]:
    """No set-id files, and O_TRUNC only when writing: before version 3, Landlock lets a reader truncate."""
    plain_mode = masked(flags + 1, _SET_ID_BITS, 0)
    return [
        allow(name, masked(flags, os.O_TRUNC, 0), plain_mode),
        allow(name, masked(flags, os.O_ACCMODE, os.O_WRONLY), plain_mode),
        allow(name, masked(flags, os.O_ACCMODE, os.O_RDWR), plain_mode),
    ]


_THREADS = allow("clone", masked(0, _CLONE_THREAD | _CLONE_NAMESPACES, _CLONE_THREAD))
_SIGNAL_SELF = allow("kill tgkill", equals(0, OWN_PID))
# Copying a file ends with these calls. Allowing them would let any readable file be changed, so they do nothing.
_IGNORE_METADATA = (refuse("fchmod fchown", code=0), refuse("utimensat", equals(1, 0), code=0))


def rules(profile: Profile, abi: int, gated: bool = False) -> list[Rule]:
    metadata = [allow(_GATED)] if gated else () if profile == "python" else _IGNORE_METADATA
    if profile == "python":
        return [*_common(abi), *metadata, _THREADS, _SIGNAL_SELF]
    if profile == "node":
        return [*_common(abi), *metadata, _THREADS, _SIGNAL_SELF, allow("execve")]
    # A gate ends all of a program's descendants. With none they must stay in one group, which one signal ends.
    return [
        *_common(abi),
        *metadata,
        allow(f"{_SOCKETS} setsid setpgid" if gated else ""),
        allow(_HARMLESS),
        allow("prctl", equals(0, _PR_SET_PDEATHSIG)),
        # Rust hears of a failed `exec` through such a pair.
        allow("socketpair", equals(0, _AF_UNIX), masked(1, _SOCK_TYPE, _SOCK_SEQPACKET)),
        allow("execve fork vfork getpgid getsid"),
        allow("clone", masked(0, _CLONE_NAMESPACES | _CLONE_PARENT, 0)),
        allow("kill tkill tgkill") if abi >= SCOPE_ABI else _SIGNAL_SELF,
    ]


@cache
def compiled(profile: Profile, abi: int, gated: bool) -> bytes:
    return compile_filter(rules(profile, abi, gated))
