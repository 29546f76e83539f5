"""The calls that change a file's size, mode, owner, times or attributes. The gate makes each one, or refuses it."""

import errno
import os
import stat
import struct

from pi_sandbox.gate.call import AT_FDCWD, Call, Target, Unresolved, failure, signed
from pi_sandbox.gate.files import AT_EMPTY_PATH, AT_NOFOLLOW
from pi_sandbox.gate.guards import Area, Kind
from pi_sandbox.gate.rules import Rules
from pi_sandbox.kernel import libc

_TIMES, _UTIME_OMIT = struct.Struct("qqqq"), (1 << 30) - 2
_MAX_ATTRIBUTE = 1 << 16


class Metadata:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules

    # Arguments.

    def at(self, call: Call, base: int, address: int, flags: int = 0) -> Target:
        if signed(flags) & ~(AT_NOFOLLOW | AT_EMPTY_PATH):
            raise failure(errno.EINVAL)
        if not address and signed(base) == AT_FDCWD:
            raise Unresolved(errno.EFAULT, "there is no path")
        path = call.text(address) if address else None
        return call.target(base, None if flags & AT_EMPTY_PATH and not path else path, follow=not flags & AT_NOFOLLOW)

    def times(self, call: Call, address: int, nanoseconds_per_unit: int = 1) -> bytes | None:
        """Two struct timespec, or None for now."""
        if not address:
            return None
        accessed, fraction, modified, other = _TIMES.unpack(call.data(address, _TIMES.size))
        if max(abs(fraction), abs(other)) * nanoseconds_per_unit >= 1 << 30:
            raise failure(errno.EINVAL)
        return _TIMES.pack(accessed, fraction * nanoseconds_per_unit, modified, other * nanoseconds_per_unit)

    def seconds(self, call: Call, address: int) -> bytes | None:
        if not address:
            return None
        accessed, modified = struct.unpack("qq", call.data(address, 16))
        return _TIMES.pack(accessed, 0, modified, 0)

    # Calls.

    def truncate(self, target: Target, size: int) -> int:
        if stat.S_ISREG(target.status.st_mode):
            self._prepare(target, changes_content=True)
            if self._rules.guards.area_of(target.path) >= Area.SERVED:
                self._rules.check_other_names(target.path, target.status)
        os.truncate(target.handle, size - (size >> 63 << 64))
        return 0

    def chmod(self, target: Target, mode: int) -> int:
        if mode & stat.S_ISUID:
            raise failure(errno.EPERM)
        old, new = stat.S_IMODE(target.status.st_mode), mode & 0o7777
        guard = self._rules.place_of(target.path).guard
        # `chmod -R` passes over guarded files too, and mostly leaves them as they are.
        if guard and new == old:
            return 0
        # A closed folder can hide git's settings, which makes all beside it guarded. Opening it is the way back.
        opens_folder = stat.S_ISDIR(target.status.st_mode) and old & 0o500 != 0o500 and new & 0o522 == 0o500
        self._prepare(target, is_harmless=opens_folder and guard is not None and guard.kind is Kind.NAMED)
        os.chmod(target.handle, new)
        if opens_folder:
            self._rules.guards.forget_folders()
        return 0

    def chown(self, target: Target, user: int, group: int) -> int:
        status, user, group = target.status, signed(user), signed(group)
        if user in (-1, status.st_uid) and group in (-1, status.st_gid) and self._rules.place_of(target.path).guard:
            return 0
        self._prepare(target)
        try:
            os.chown(target.handle, user, group)
        except OSError as error:
            # Root has no capability here, yet tar and cp take it for an error if root cannot give a file away.
            if os.geteuid() or error.errno not in (errno.EPERM, errno.EINVAL):
                raise
        return 0

    def set_times(self, target: Target, times: bytes | None) -> int:
        if target.path != os.devnull:  # Makefiles touch it.
            # The journal knows a file's content by its time.
            self._prepare(target, changes_content=not times or _TIMES.unpack(times)[3] != _UTIME_OMIT)
            libc.call("utimensat", AT_FDCWD, target.handle.encode(), times, 0)
        return 0

    def set_attribute(self, call: Call, target: Target, name: int, address: int, size: int, flags: int) -> int:
        if size > _MAX_ATTRIBUTE:
            raise failure(errno.E2BIG)
        self._prepare(target)
        os.setxattr(target.handle, call.text(name), call.data(address, size), signed(flags))
        return 0

    def remove_attribute(self, call: Call, target: Target, name: int) -> int:
        self._prepare(target)
        os.removexattr(target.handle, call.text(name))
        return 0

    def _prepare(self, target: Target, *, changes_content: bool = False, is_harmless: bool = False) -> None:
        rules, handle, path, status = self._rules, target.handle, target.path, target.status
        if not path.startswith("/") or (path.startswith("/memfd:") and not status.st_nlink):
            return  # A pipe, a socket or memory, which the caller holds.
        place = rules.place_of(path)
        if not place.area:
            rules.report_outside(path)
            raise failure(errno.EACCES if changes_content else errno.EPERM)
        if place.area >= Area.SERVED and status.st_nlink:
            if place.guard and not is_harmless:
                rules.check_metadata(place.guard, path)
            if changes_content:
                rules.record_loss(place, path, status, handle, in_place=True)
            else:
                rules.record(place, path, status)
