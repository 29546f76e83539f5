"""How the host reaches a folder that tools can rearrange under it."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


class Detour(Exception):
    """A folder on the way has become a link. Following it would let a tool aim the host at any file."""

    def __init__(self, link: str) -> None:
        self.link = link


@contextmanager
def opened(name: str, folder: int | None) -> Iterator[int]:
    fd = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
    try:
        yield fd
    finally:
        os.close(fd)


@contextmanager
def folder_of(path: str) -> Iterator[int]:
    """The folder that holds `path`, reached through no link, and writable even if a command has locked it."""
    with ExitStack() as stack:
        folder, reached = stack.enter_context(opened("/", None)), ""
        for name in path.split("/")[1:-1]:
            reached += f"/{name}"
            try:
                folder = stack.enter_context(opened(name, folder))
            except OSError as error:
                if error.errno == errno.ENOTDIR and os.path.islink(reached):
                    raise Detour(reached) from None
                raise
        if not os.access(handle := f"/proc/self/fd/{folder}", os.W_OK | os.X_OK):
            mode = stat.S_IMODE(os.fstat(folder).st_mode)
            os.chmod(handle, mode | stat.S_IRWXU)
            stack.callback(os.chmod, handle, mode)
        yield folder
