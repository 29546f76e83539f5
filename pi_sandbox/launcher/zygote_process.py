"""Starts the zygote. This runs before the host's own imports, so that both go on at once: import nothing slow here."""

import _socket
import os
import sys

# The folder that holds pi_core and pi_sandbox. In an editable install it is a checkout, which no worker may read.
PACKAGES_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(os.path.realpath(__file__))))


class ZygoteProcess:
    """The host's ends of the zygote's three descriptors."""

    def __init__(self, pid: int, orders: int, reports: int, errors: int) -> None:
        self.pid, self.orders, self.reports, self.errors = pid, orders, reports, errors


def start() -> ZygoteProcess:
    orders, their_orders = (end.detach() for end in _socket.socketpair())
    reports, their_reports = os.pipe()
    errors, their_errors = os.pipe()
    theirs = (their_orders, their_reports, their_errors)
    boot = os.path.join(PACKAGES_FOLDER, "pi_sandbox", "launcher", "boot.py")
    try:
        pid = os.posix_spawn(
            sys.executable,
            [sys.executable, "-I", "-S", "-u", "-X", "utf8", boot, str(os.getpid()), *library_folders()],
            environment(),
            file_actions=[(os.POSIX_SPAWN_DUP2, source, target) for target, source in enumerate(theirs)],
            setsigmask=(),
        )
    except OSError:
        for descriptor in (orders, reports, errors):
            os.close(descriptor)
        raise
    finally:
        for descriptor in theirs:
            os.close(descriptor)
    return ZygoteProcess(pid, orders, reports, errors)


def library_folders() -> list[str]:
    """The folders of installed packages on the host's import path, and nothing else that is on it."""
    import site

    interpreters = {*site.getsitepackages(), site.getusersitepackages()}
    folders = [
        entry
        for entry in sys.path
        if entry in interpreters or (os.path.basename(entry) in ("site-packages", "dist-packages") and _foreign(entry))
    ]
    # `pip install --target` puts our dependencies beside us, in a folder of any name.
    if os.path.isdir(os.path.join(PACKAGES_FOLDER, "msgspec")):
        folders.append(PACKAGES_FOLDER)
    return list(dict.fromkeys(folders))


def forget_project_imports() -> None:
    """With PYTHONPATH=., a module that the host imports late could be one that a tool has just written."""
    named = {os.path.realpath(entry or ".") for entry in os.environ["PYTHONPATH"].split(os.pathsep)} - {PACKAGES_FOLDER}
    sys.path[:] = [entry for entry in sys.path if _foreign(entry) or os.path.realpath(entry) not in named]


def loader_folders() -> list[str]:
    """Some builds of Python find their own shared library only through LD_LIBRARY_PATH."""
    entries = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    return [entry for entry in entries if entry == os.path.join(sys.base_prefix, "lib") or _foreign(entry)]


def _foreign(path: str) -> bool:
    """Whether the working folder has no say in what is at `path`."""
    if not os.path.isabs(path):
        return False
    try:
        here = os.getcwd()
    except FileNotFoundError:
        return True
    return here == "/" or not f"{os.path.realpath(path)}/".startswith(f"{here}/")


def environment() -> dict[str, str]:
    variables = {
        "LANG": "C.UTF-8",
        "LD_LIBRARY_PATH": os.pathsep.join(loader_folders()),
        "PI_SANDBOX_LANDLOCK_ABI": os.environ.get("PI_SANDBOX_LANDLOCK_ABI", ""),
    }
    return {name: value for name, value in variables.items() if value}
