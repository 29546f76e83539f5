"""Lays out the tools' own home. Tools can put a link anywhere in it, so this runs in their jail, with their rights."""

import os
import time
import zlib
from contextlib import suppress

import msgspec

from pi_sandbox.wire.tools import Home, SharedCache

# What was put there last time, so that what is no longer wanted goes, and a tool's own edits stay.
_RECORD = b".pi-sandbox-layout"
_DAY = 24 * 3600


def lay_out(home: Home) -> None:
    """Whatever cannot be made is left out: the tools have put something in its way."""
    record = os.path.join(home.folder, _RECORD)
    wanted = {name: zlib.crc32(content) for name, content in home.files.items()}
    wanted |= {name: -1 - zlib.crc32(target) for name, target in home.links.items()}
    before = _read(record)
    for name in before.keys() - {*wanted, *(os.fsencode(cache.name) for cache in home.caches)}:
        with suppress(OSError):
            os.unlink(_place(home, name))
    for name, mark in wanted.items():
        with suppress(OSError):
            path, target = _place(home, name), home.links.get(name)
            if before.get(name) != mark or not (os.path.islink(path) if target else os.path.lexists(path)):
                _put(path, target, home.files.get(name, b""))
    for cache in home.caches:
        with suppress(OSError):
            name = os.fsencode(cache.name)
            wanted[name] = int(os.stat(cache.source).st_mtime + time.time() // _DAY)
            if before.get(name) != wanted[name]:
                _share(cache, _place(home, name))
    with suppress(OSError):
        for folder in (b".cache", b".config", b".local"):
            os.makedirs(os.path.join(home.folder, folder), exist_ok=True)
    if wanted != before:
        with suppress(OSError):
            _put(record, None, msgspec.msgpack.encode(wanted))


def _read(record: bytes) -> dict[bytes, int]:
    with suppress(OSError, msgspec.DecodeError):
        with open(os.open(record, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
            found = msgspec.msgpack.decode(file.read(1 << 20) or b"", type=dict[bytes, int])
        return {name: mark for name, mark in found.items() if b"\0" not in name}
    return {}


def _place(home: Home, name: bytes) -> bytes:
    """Makes the folders above it. Through a link, a change would be one to the user's files."""
    path = os.path.normpath(os.path.join(home.folder, name))
    folder = os.path.dirname(path)
    if os.path.realpath(folder) != folder or not path.startswith(home.folder + b"/"):
        raise NotADirectoryError
    os.makedirs(folder, exist_ok=True)
    return path


def _put(path: bytes, target: bytes | None, content: bytes) -> None:
    draft = b"%s.%s" % (path, os.urandom(4).hex().encode())
    if os.path.isdir(path) and not os.path.islink(path):
        os.rename(path, draft + b".old")
    if target:
        os.symlink(target, draft)
    else:
        with open(draft, "xb") as file:
            file.write(content)
    os.rename(draft, path)


def _share(cache: SharedCache, into: bytes) -> None:
    """A link to each file, in folders of our own, where new packages can be added."""
    endings = tuple(map(os.fsencode, cache.endings))
    for folder, inside, names in os.walk(cache.source):
        inside[:] = [name for name in inside if name != b".git"]
        os.makedirs(own := into + folder.removeprefix(cache.source), exist_ok=True)
        for name in {name for name in names if name.endswith(endings)}.difference(os.listdir(own)):
            os.symlink(os.path.join(folder, name), os.path.join(own, name))
