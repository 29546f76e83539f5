"""Tells the host what the jail refuses, so that the person hears of it even when the extension catches the error."""

import builtins
import errno
import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, update_wrapper
from pathlib import Path
from types import BuiltinFunctionType
from typing import Any

import msgspec

from pi_sandbox.wire.calls import WITHHELD
from pi_sandbox.wire.frames import WireError
from pi_sandbox.wire.requests import GetEnv, NeedPath, NeedSetting
from pi_sandbox.worker.link import Link, Mistake

# Whether a call with these arguments would change the file.
Writes = Callable[..., bool]
_OS_FUNCTIONS: dict[str, Writes] = {
    "open": lambda path, flags, *_, **__: bool(flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)),
    **dict.fromkeys(("listdir", "scandir"), lambda *_, **__: False),
    **dict.fromkeys(("mkdir", "remove", "unlink", "rmdir", "rename", "replace"), lambda *_, **__: True),
}


class _Watched:
    """No plain function, which would turn into a method where a class keeps it, as a built-in does not."""

    def __init__(self, link: Link, function: Callable[..., Any], writes: Writes) -> None:
        self._link, self._function, self._writes = link, function, writes
        update_wrapper(self, function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._function(*args, **kwargs)
        except PermissionError as error:
            path = error.filename2 or error.filename
            is_relative_to_fd = any(name.endswith("dir_fd") and fd is not None for name, fd in kwargs.items())
            if error.errno == errno.EACCES and isinstance(path, str | bytes | os.PathLike) and not is_relative_to_fd:
                path, writes = os.path.abspath(os.fsdecode(path)), self._writes(*args, **kwargs)
                if args and not writes and (copy := self._settings_copy(path)):
                    return self._function(copy, *args[1:], **kwargs)
                self._report(path, writes)
            raise

    def _settings_copy(self, path: str) -> str | None:
        """With no manifest it reads the user's settings from a copy in its private home, which has no secret."""
        load = self._link.load
        is_settings = os.path.realpath(path) == os.path.realpath(os.path.join(load.agent_dir, "settings.json"))
        if not (is_settings and load.asks):
            return None
        copy = Path(load.home, ".pi/agent/settings.json")
        copy.parent.mkdir(parents=True, exist_ok=True)
        # Renamed into place, as another run of the agent may be reading it.
        new = copy.with_suffix(f".{os.urandom(8).hex()}")
        new.write_bytes(msgspec.json.encode(load.settings))
        return str(new.replace(copy))

    def _report(self, path: str, writes: bool) -> None:
        # Libraries look for their own metadata in every folder of the import path.
        if (self._link.load.asks or not writes) and path not in sys.path:
            with suppress(Mistake, RuntimeError, WireError):
                self._link.request_blocking(NeedPath(path, writes, folder=self._function.__name__ == "mkdir"))


def _watch_settings(link: Link) -> None:
    from pi_sandbox.worker.withheld import watch_settings

    @cache
    def need(name: str) -> None:
        with suppress(Mistake, RuntimeError, WireError):
            link.request_blocking(NeedSetting(name))

    watch_settings(need)


def watch_files(link: Link) -> None:
    if WITHHELD in (link.load.settings or ()):
        _watch_settings(link)
    opener = _Watched(link, io.open, lambda file, mode="r", *_, **__: not set(mode).isdisjoint("wax+"))
    for module in (builtins, io):
        vars(module)["open"] = opener
    for name, writes in _OS_FUNCTIONS.items():
        function = getattr(os, name)
        setattr(os, name, watched := _Watched(link, function, writes))
        # shutil looks in these to choose its safer ways.
        for able in (os.supports_dir_fd, os.supports_fd):
            if function in able:
                able.add(watched)
    # In Python 3.13, Path.glob uses a reference to os.scandir that it took when it was imported.
    globber: Any = getattr(sys.modules.get("glob"), "_StringGlobber", None)
    if globber and isinstance(globber.scandir, BuiltinFunctionType):
        globber.scandir = os.scandir


class _Environ(type(os.environ)):  # type: ignore[misc]
    """A variable that is looked for and missing is asked of the host, once."""

    link: Link
    asked: set[str]

    def __getitem__(self, name: str) -> Any:
        if isinstance(name, str) and name not in self.asked and self.link.can_block and name.isidentifier():
            self.asked.add(name)
            if name not in self:
                with suppress(Mistake, RuntimeError, PermissionError):
                    if (value := self.link.request_blocking(GetEnv(name), str | None)) is not None:
                        self[name] = value
        return super().__getitem__(name)


def watch_variables(link: Link) -> None:
    # Or a guard would look for its rules in the usual folder, find none, and nobody would know.
    if link.load.agent_dir != os.path.join(link.load.user_home, ".pi", "agent"):
        os.environ["PI_CODING_AGENT_DIR"] = link.load.agent_dir
    vars(os.environ).update(link=link, asked=set())
    os.environ.__class__ = _Environ
