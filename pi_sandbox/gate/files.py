"""The calls that open a file to change it, or that make, move or remove a name.

Where the gate serves the place, it checks, records and makes the call itself, following no link. Anywhere else the
kernel makes it, and Landlock allows or refuses it.
"""

import asyncio
import errno
import os
import stat
import time

from pi_sandbox.gate.call import AT_FDCWD, PROCEED, Call, Entry, Handover, Result, Target, Unresolved, Wait, failure
from pi_sandbox.gate.drafts import Drafts
from pi_sandbox.gate.guards import Area, Guard, Kind, Place
from pi_sandbox.gate.looking import MAX_BYTES, MAX_LINKS, has_lost_name, has_other_names
from pi_sandbox.gate.rules import Rules
from pi_sandbox.kernel import libc, seccomp
from pi_sandbox.kernel.paths import entries

AT_NOFOLLOW, AT_REMOVEDIR, AT_FOLLOW, AT_EMPTY_PATH = 0x100, 0x200, 0x400, 0x1000
_NOREPLACE, _EXCHANGE = 1, 2
_TMPFILE, _INT = 0o20000000, 0x7FFFFFFF
_FIFO_SECONDS = 0.005
# How long a thread's umask is taken to hold. No thread id is reused that fast.
_UMASK_SECONDS = 0.1


class Files:
    def __init__(self, rules: Rules, drafts: Drafts) -> None:
        self._rules, self._place, self._drafts = rules, rules.place, drafts
        self._umask = os.umask(0o077)
        os.umask(self._umask)
        self._umasks: dict[int, int] = {}
        self._umasks_expire = 0.0

    # Opening.

    def open(self, call: Call, base: int, address: int, flags: int, mode: int) -> Result:
        path, flags = call.text(address), flags & _INT
        if path == "/dev/null" or path == "/dev/tty" or flags & os.O_PATH:
            return PROCEED
        if flags & _TMPFILE:
            return self._open_unnamed(call, call.target(base, path, follow=not flags & os.O_NOFOLLOW), flags, mode)
        for _ in range(MAX_LINKS):
            if flags & os.O_CREAT:
                entry = call.entry(base, path)
                if entry.spelling != entry.name or flags & os.O_DIRECTORY:
                    return PROCEED
                if not (status := entry.status()):
                    return self._create(call, entry, flags, mode)
                if flags & os.O_EXCL:
                    raise failure(errno.EEXIST)
            try:
                target = call.target(base, path, follow=not flags & os.O_NOFOLLOW)
            except Unresolved as error:
                if error.errno != errno.ENOENT or not (flags & os.O_CREAT and status and stat.S_ISLNK(status.st_mode)):
                    raise
                # The file is created where the dangling link points.
                base, path = AT_FDCWD, os.path.join(entry.folder + "/", os.readlink(entry.name, dir_fd=entry.fd))
            else:
                return self._reopen(call, target, flags)
        raise failure(errno.ELOOP)

    def _create(self, call: Call, entry: Entry, flags: int, mode: int) -> Result:
        if not (place := self._served(entry)):
            return PROCEED
        self._take_umask(call)
        if place.guard and self._takes_draft(call, place.guard, entry.path):
            return self._drafts.start(call, entry.path, flags, mode & 0o777 & ~self._umask)
        self._rules.check_new(entry, place)
        self._rules.record(place, entry.path, None)
        fd = os.open(entry.name, flags | os.O_EXCL, mode & 0o7777, dir_fd=entry.fd)
        return Handover(fd, flags)

    def _reopen(self, call: Call, target: Target, flags: int) -> Result:
        rules, handle, path, status = self._rules, target.handle, target.path, target.status
        is_fifo, changes = stat.S_ISFIFO(status.st_mode), flags & (os.O_ACCMODE | os.O_TRUNC)
        if not changes or not (is_fifo or stat.S_ISREG(status.st_mode)) or flags & os.O_DIRECTORY:
            return PROCEED
        place = rules.place_of(path)
        if place.area < Area.SERVED:
            if not place.area:
                rules.report_outside(path)
            return PROCEED
        flags &= ~(os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW)
        if place.guard:
            # Git never writes its settings in place, so that is asked about now, when a no still fails the command.
            is_plain = not is_fifo and place.guard.kind is not Kind.SETTINGS and os.access(handle, os.W_OK)
            if is_plain and self._takes_draft(call, place.guard, path):
                return self._drafts.start(call, path, flags, stat.S_IMODE(status.st_mode))
            rules.check_change(place.guard, path)
        if is_fifo:
            return _open_fifo(handle, flags)
        if status.st_nlink and os.access(handle, os.W_OK):
            if not place.guard:
                rules.check_other_names(path, status)
            rules.record_loss(place, path, status, handle, in_place=True)
        return Handover(os.open(handle, flags), flags)

    def _open_unnamed(self, call: Call, folder: Target, flags: int, mode: int) -> Result:
        if self._rules.place_of(folder.path).area < Area.SERVED:
            return PROCEED
        self._take_umask(call)
        return Handover(os.open(folder.handle, flags & ~os.O_NOFOLLOW, mode & 0o7777), flags)

    def _takes_draft(self, call: Call, guard: Guard, path: str) -> bool:
        """A hook is asked about when it is opened, so that a no fails the command. Only git-lfs's need no question."""
        if guard.kind is Kind.HOOK and not os.readlink(f"/proc/{call.thread}/exe").endswith("/git-lfs"):
            return False
        return self._rules.is_judged_by_content(guard, path)

    def close(self, call: Call, fd: int) -> Result:
        if self._drafts.open:
            self._drafts.closing(call.target(fd, None).status)
        return PROCEED

    def umask(self) -> Result:
        self._umasks_expire = 0.0
        return PROCEED

    def _take_umask(self, call: Call) -> None:
        """The kernel applies the gate's own, or a folder's default ACL in its place."""
        if (now := time.monotonic()) > self._umasks_expire:
            self._umasks, self._umasks_expire = {}, now + _UMASK_SECONDS
        if (umask := self._umasks.get(call.thread)) is None:
            umask = self._umasks[call.thread] = call.umask()
        if umask != self._umask:
            os.umask(umask)
            self._umask = umask

    # Names.

    def _served(self, entry: Entry, *, to_remove: bool = False) -> Place | None:
        place = self._place(entry.folder, entry.name)
        if place.area >= Area.SERVED:
            return place
        if not place.area and bool(entry.status()) == to_remove:
            self._rules.report_outside(entry.path)
        return None

    def _new(self, call: Call, base: int, address: int) -> tuple[Entry, Place | None]:
        entry = call.entry(base, call.text(address))
        # First, as making a folder that is already there changes nothing, so nobody is asked.
        if entry.status():
            raise failure(errno.EEXIST)
        return entry, self._served(entry)

    def mkdir(self, call: Call, base: int, address: int, mode: int) -> Result:
        entry, place = self._new(call, base, address)
        if not place:
            return PROCEED
        self._take_umask(call)
        self._rules.check_new(entry, place, is_empty_folder=True)
        self._rules.record(place, entry.path, None)
        os.mkdir(entry.spelling, mode & 0o7777, dir_fd=entry.fd)
        return 0

    def mknod(self, call: Call, base: int, address: int, mode: int) -> Result:
        entry, place = self._new(call, base, address)
        if not place:
            return PROCEED
        if stat.S_ISCHR(mode & 0xFFFF) or stat.S_ISBLK(mode & 0xFFFF):
            raise failure(errno.EPERM)
        self._take_umask(call)
        self._rules.check_new(entry, place)
        self._rules.record(place, entry.path, None)
        os.mknod(entry.spelling, mode & 0xFFFF, dir_fd=entry.fd)
        return 0

    def symlink(self, call: Call, text_address: int, base: int, address: int) -> Result:
        if not (text := call.text(text_address)):
            return PROCEED
        entry, place = self._new(call, base, address)
        if not place:
            return PROCEED
        self._rules.check_link(entry, place, text)
        self._rules.check_new(entry, place)
        self._rules.record(place, entry.path, None)
        os.symlink(text, entry.spelling, dir_fd=entry.fd)
        return 0

    def link(self, call: Call, old_base: int, old_address: int, base: int, address: int, flags: int) -> Result:
        if flags & _INT & ~(AT_FOLLOW | AT_EMPTY_PATH):
            return PROCEED
        rules, path = self._rules, call.text(old_address)
        old = call.target(old_base, path if path or not flags & AT_EMPTY_PATH else None, follow=bool(flags & AT_FOLLOW))
        entry, place = self._new(call, base, address)
        source = rules.place_of(old.path)
        if not place and source.area < Area.SERVED:
            return PROCEED
        # A second name would be a way round the guard, or round the journal.
        if not place or source.area != place.area or source.guard:
            raise failure(errno.EXDEV)
        if has_lost_name(old.path, old.status) and not rules.guards.is_contained(old.path, old.status):
            raise failure(errno.ENOENT)
        if stat.S_ISLNK(old.status.st_mode):
            rules.check_link(entry, place, old.link_text())
        rules.check_new(entry, place)
        rules.record_link(place, old, entry)
        os.link(old.handle, entry.spelling, dst_dir_fd=entry.fd)
        if not has_other_names(old.path, old.status):
            rules.guards.note_contained(old.status)
        return 0

    def unlink(self, call: Call, base: int, address: int, flags: int) -> Result:
        rules, entry = self._rules, call.entry(base, call.text(address))
        if flags & _INT & ~AT_REMOVEDIR or not (place := self._served(entry, to_remove=True)):
            return PROCEED
        if not (status := entry.status()):
            raise failure(errno.ENOENT)
        if stat.S_ISDIR(status.st_mode) == bool(flags & AT_REMOVEDIR):
            if flags & AT_REMOVEDIR:
                # Git tries to remove folders that it expects to be full. That is nothing to report or ask about.
                if (place.guard or rules.guards.pin_on(entry.path)) and entries(entry.handle):
                    raise failure(errno.ENOTEMPTY)
                rules.check_folder_removal(entry)
            rules.check_removal(entry, place)
            rules.record_loss(place, entry.path, status, entry.handle, in_place=False)
        (os.rmdir if flags & AT_REMOVEDIR else os.unlink)(entry.spelling, dir_fd=entry.fd)
        return 0

    def rename(self, call: Call, old_base: int, old_address: int, base: int, address: int, flags: int) -> Result:
        old, new = call.entry(old_base, call.text(old_address)), call.entry(base, call.text(address))
        source, target = self._served(old, to_remove=True), self._served(new)
        if (flags := flags & _INT) not in (0, _NOREPLACE, _EXCHANGE) or not (source or target):
            return PROCEED
        moved, replaced = old.status(), new.status()
        if not moved or (flags == _EXCHANGE and not replaced):
            raise failure(errno.ENOENT)
        if not source or not target or source.area != target.area:
            raise failure(errno.EXDEV)
        if replaced and flags == _NOREPLACE:
            raise failure(errno.EEXIST)
        if flags == _EXCHANGE and replaced:
            if source.guard or target.guard:
                raise failure(errno.EINVAL)
            self._check_move(new, target, replaced, old, source)
        if target.guard and stat.S_ISREG(moved.st_mode) and self._rules.is_judged_by_content(target.guard, new.path):
            return self._move_content(old, source, moved, new, target.guard)
        self._check_move(old, source, moved, new, target)
        if replaced and flags != _EXCHANGE:
            if _changes_nothing(moved, new, replaced):
                return _rename(old, new, flags)
            self._rules.record_loss(target, new.path, replaced, new.handle, in_place=False)
        self._rules.record_move(target, old, moved, new, replaced)
        if stat.S_ISDIR(moved.st_mode) or flags == _EXCHANGE:
            self._rules.guards.forget_folders()
        return _rename(old, new, flags)

    def _check_move(self, old: Entry, source: Place, moved: os.stat_result, new: Entry, target: Place) -> None:
        rules = self._rules
        if stat.S_ISDIR(moved.st_mode):
            rules.check_folder_move(old, new, target)
        elif stat.S_ISLNK(moved.st_mode):
            rules.check_link(new, target, os.readlink(old.name, dir_fd=old.fd))
        rules.check_removal(old, source)
        rules.check_new(new, target)

    def _move_content(self, old: Entry, source: Place, moved: os.stat_result, new: Entry, guard: Guard) -> Result:
        """How git replaces its settings: it writes config.lock, and renames that."""
        rules = self._rules
        with open(old.handle, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise failure(errno.EFBIG)
        rules.check_removal(old, source)
        content = rules.check_content(guard, new.path, content)
        rules.record_loss(source, old.path, moved, old.handle, in_place=False)
        rules.publish(new.path, content, moved.st_mode)
        os.unlink(old.name, dir_fd=old.fd)
        return 0


def _changes_nothing(moved: os.stat_result, new: Entry, replaced: os.stat_result) -> bool:
    """Whether a rename is bound to fail or to do nothing, so that the journal would be wrong to record it."""
    is_folder = stat.S_ISDIR(replaced.st_mode)
    is_in_the_way = is_folder != stat.S_ISDIR(moved.st_mode) or (is_folder and bool(entries(new.handle)))
    return is_in_the_way or os.path.samestat(moved, replaced)


def _rename(old: Entry, new: Entry, flags: int) -> int:
    if flags:
        names = os.fsencode(old.spelling), os.fsencode(new.spelling)
        libc.call("syscall", seccomp.number("renameat2"), old.fd, names[0], new.fd, names[1], flags)
    else:
        os.rename(old.spelling, new.spelling, src_dir_fd=old.fd, dst_dir_fd=new.fd)
    return 0


def _open_fifo(handle: str, flags: int) -> Handover:
    """Opening waits for a reader, and the gate must not."""
    try:
        fd = os.open(handle, flags | os.O_NONBLOCK)
    except OSError as error:
        if error.errno == errno.ENXIO and not flags & os.O_NONBLOCK:
            raise Wait(lambda: asyncio.sleep(_FIFO_SECONDS)) from None
        raise
    os.set_blocking(fd, not flags & os.O_NONBLOCK)
    return Handover(fd, flags)
