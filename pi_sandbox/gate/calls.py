"""Every system call that is trapped: when, who handles it, and whether the kernel may be left to decide it.

Reading, writing to an open file, `fork` and nearly every `close` are not here, and cost nothing.
"""

import errno
import os
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from pi_sandbox.gate.call import AT_FDCWD, Result
from pi_sandbox.gate.drafts import NUMBERS
from pi_sandbox.gate.files import AT_NOFOLLOW, AT_REMOVEDIR, Files
from pi_sandbox.gate.metadata import Metadata
from pi_sandbox.gate.network.network import Network
from pi_sandbox.kernel import seccomp

# Takes the call and its six arguments.
Handler = Callable[..., Result]


class Row(NamedTuple):
    handler: Handler
    # Whether Landlock covers the call, so that the kernel can give the error for a path that leads nowhere.
    landlocked: bool


_CHANGING = (os.O_WRONLY, os.O_RDWR, os.O_CREAT, os.O_TRUNC)
_CREAT = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
_HERE = AT_FDCWD

# A call named here is trapped only when one of its conditions holds.
_WHEN = {
    "open": [seccomp.masked(1, flag, flag) for flag in _CHANGING],
    "openat": [seccomp.masked(2, flag, flag) for flag in _CHANGING],
    "close": [seccomp.masked(0, -len(NUMBERS) & 0xFFFFFFFF, NUMBERS.start)],
}
# These make, open or remove a name. Each row passes the arguments on to `Files`.
_NAMES: dict[str, Callable[..., Result]] = {
    "open": lambda f, c, path, flags, mode, *_: f.open(c, _HERE, path, flags, mode),
    "openat": lambda f, c, base, path, flags, mode, *_: f.open(c, base, path, flags, mode),
    "creat": lambda f, c, path, mode, *_: f.open(c, _HERE, path, _CREAT, mode),
    "close": lambda f, c, fd, *_: f.close(c, fd),
    "umask": lambda f, c, *_: f.umask(),
    "mkdir": lambda f, c, path, mode, *_: f.mkdir(c, _HERE, path, mode),
    "mkdirat": lambda f, c, base, path, mode, *_: f.mkdir(c, base, path, mode),
    "mknod": lambda f, c, path, mode, *_: f.mknod(c, _HERE, path, mode),
    "mknodat": lambda f, c, base, path, mode, *_: f.mknod(c, base, path, mode),
    "symlink": lambda f, c, text, path, *_: f.symlink(c, text, _HERE, path),
    "symlinkat": lambda f, c, text, base, path, *_: f.symlink(c, text, base, path),
    "link": lambda f, c, old, new, *_: f.link(c, _HERE, old, _HERE, new, 0),
    "linkat": lambda f, c, *arguments: f.link(c, *arguments[:5]),
    "unlink": lambda f, c, path, *_: f.unlink(c, _HERE, path, 0),
    "rmdir": lambda f, c, path, *_: f.unlink(c, _HERE, path, AT_REMOVEDIR),
    "unlinkat": lambda f, c, base, path, flags, *_: f.unlink(c, base, path, flags),
    "rename": lambda f, c, old, new, *_: f.rename(c, _HERE, old, _HERE, new, 0),
    "renameat": lambda f, c, *arguments: f.rename(c, *arguments[:4], 0),
    "renameat2": lambda f, c, *arguments: f.rename(c, *arguments[:5]),
}
# Landlock does not see these (nor `truncate`, before version 3), so the gate never lets the kernel make them.
_METADATA: dict[str, Callable[..., Result]] = {
    "truncate": lambda m, c, path, size, *_: m.truncate(m.at(c, _HERE, path), size),
    "chmod": lambda m, c, path, mode, *_: m.chmod(m.at(c, _HERE, path), mode),
    "fchmod": lambda m, c, fd, mode, *_: m.chmod(c.target(fd, None), mode),
    "fchmodat": lambda m, c, base, path, mode, *_: m.chmod(m.at(c, base, path), mode),
    "chown": lambda m, c, path, user, group, *_: m.chown(m.at(c, _HERE, path), user, group),
    "lchown": lambda m, c, path, user, group, *_: m.chown(m.at(c, _HERE, path, AT_NOFOLLOW), user, group),
    "fchown": lambda m, c, fd, user, group, *_: m.chown(c.target(fd, None), user, group),
    "fchownat": lambda m, c, base, path, user, group, flags, *_: m.chown(m.at(c, base, path, flags), user, group),
    "utime": lambda m, c, path, times, *_: m.set_times(m.at(c, _HERE, path), m.seconds(c, times)),
    "utimes": lambda m, c, path, times, *_: m.set_times(m.at(c, _HERE, path), m.times(c, times, 1000)),
    "futimesat": lambda m, c, base, path, times, *_: m.set_times(m.at(c, base, path), m.times(c, times, 1000)),
    "utimensat": lambda m, c, base, path, times, flags, *_: m.set_times(m.at(c, base, path, flags), m.times(c, times)),
    "setxattr": lambda m, c, path, *rest: m.set_attribute(c, m.at(c, _HERE, path), *rest[:4]),
    "lsetxattr": lambda m, c, path, *rest: m.set_attribute(c, m.at(c, _HERE, path, AT_NOFOLLOW), *rest[:4]),
    "fsetxattr": lambda m, c, fd, *rest: m.set_attribute(c, c.target(fd, None), *rest[:4]),
    "removexattr": lambda m, c, path, name, *_: m.remove_attribute(c, m.at(c, _HERE, path), name),
    "lremovexattr": lambda m, c, path, name, *_: m.remove_attribute(c, m.at(c, _HERE, path, AT_NOFOLLOW), name),
    "fremovexattr": lambda m, c, fd, name, *_: m.remove_attribute(c, c.target(fd, None), name),
}
# Nor these. Sending to an address needs Fast Open, or a datagram socket, and the gate's cannot send.
_SOCKETS: dict[str, Callable[..., Result]] = {
    "socket": lambda n, c, family, kind, protocol, *_: n.make_socket(family, kind, protocol),
    "bind": lambda n, c, fd, address, size, *_: n.bind(c, fd, address, size),
    "listen": lambda n, c, fd, backlog, *_: n.listen(c, fd, backlog),
    "connect": lambda n, c, fd, address, size, *_: n.connect(c, fd, address, size),
}
_INT, _MSG_FASTOPEN, _IPPROTO_TCP, _TCP_FASTOPEN_CONNECT = 0xFFFFFFFF, 0x20000000, 6, 30
_FAST_OPEN = {
    "sendto sendmmsg": [seccomp.masked(3, _MSG_FASTOPEN, _MSG_FASTOPEN)],
    "sendmsg": [seccomp.masked(2, _MSG_FASTOPEN, _MSG_FASTOPEN)],
    "setsockopt": [seccomp.masked(1, _INT, _IPPROTO_TCP), seccomp.masked(2, _INT, _TCP_FASTOPEN_CONNECT)],
}
# Each level and option that joins a multicast or anycast group, which the kernel would announce on any interface.
_JOINING = ((0, 35), (0, 39), (0, 42), (0, 46), (41, 20), (41, 27), (41, 42), (41, 46))


@cache
def trap_filter(architecture: str | None = None) -> bytes:
    rules = [seccomp.trap(name) for name in (*_NAMES, *_METADATA, *_SOCKETS) if name not in _WHEN]
    rules += [seccomp.trap(name, condition) for name, conditions in _WHEN.items() for condition in conditions]
    rules += [seccomp.refuse(names, *when, code=errno.EOPNOTSUPP) for names, when in _FAST_OPEN.items()]
    for level, option in _JOINING:
        when = seccomp.masked(1, _INT, level), seccomp.masked(2, _INT, option)
        rules.append(seccomp.refuse("setsockopt", *when, code=errno.ENODEV))
    return seccomp.compile_filter(rules, default=seccomp.ALLOW, architecture=architecture)


def table(files: Files, metadata: Metadata, network: Network) -> dict[int, Row]:
    """By the call's number on this machine."""
    rows = {name: Row(partial(handle, files), True) for name, handle in _NAMES.items()}
    rows |= {name: Row(partial(handle, metadata), False) for name, handle in _METADATA.items()}
    rows |= {name: Row(partial(handle, network), False) for name, handle in _SOCKETS.items()}
    return {seccomp.number(name): row for name, row in rows.items()}
