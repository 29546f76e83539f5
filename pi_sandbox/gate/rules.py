"""Whether a change may be made. Each check returns, raises Wait for a person's answer, or raises OSError."""

import asyncio
import errno
import os
import re
import stat
from collections import Counter
from contextlib import suppress

from pi_sandbox.gate import git
from pi_sandbox.gate.approvals import Approvals
from pi_sandbox.gate.call import Entry, Target, Wait, failure
from pi_sandbox.gate.guards import GIT_MARKS, Area, Guard, Guards, Kind, Place, is_hook_name
from pi_sandbox.kernel.paths import within
from pi_sandbox.undo.journal import Journal
from pi_sandbox.undo.records import open_folder
from pi_sandbox.wire.gate import Question, Refusal

_BY_CONTENT = (Kind.SETTINGS, Kind.POINTER, Kind.COMMONDIR)


class Rules:
    def __init__(self, guards: Guards, approvals: Approvals, journal: Journal) -> None:
        self.guards, self.approvals, self._journal = guards, approvals, journal

    def place_of(self, path: str) -> Place:
        folder, _, name = path.rpartition("/")
        # Pipes and the like have no path.
        return self.place(folder, name) if path.startswith("/") else Place(Area.OUTSIDE)

    def place(self, folder: str, name: str) -> Place:
        """Every change starts here, so this is where a folder that is written only on request is asked about."""
        guards = self.guards
        if guards.on_request and (asked := guards.on_request.get(guards.root_of(f"{folder}/{name}"))):
            if "/__pycache__" in f"{folder}/{name}":
                raise failure(errno.EACCES)
            self.approvals.require(Question("write", asked))
        return guards.place(folder, name)

    def report_outside(self, path: str) -> None:
        """For a change that Landlock is about to refuse. Python tries to cache bytecode anywhere, and copes."""
        is_noise = not path.startswith("/") or path.startswith(("/dev/", "/proc/", "/memfd:")) or "/__pycache__" in path
        if not is_noise and os.access(path if os.path.lexists(path) else os.path.dirname(path), os.W_OK):
            self.approvals.report(Refusal("write", path))

    # The journal.

    def record(self, place: Place, path: str, status: os.stat_result | None) -> None:
        if place.area is Area.JOURNALED:
            self._journal.before(path, status)

    def record_loss(self, place: Place, path: str, status: os.stat_result, handle: str, *, in_place: bool) -> None:
        """The content at `handle` is about to change, or to lose this name."""
        if place.area is Area.JOURNALED:
            self._journal.before(path, status)
            if copy := self._journal.keep(status, handle, in_place=in_place):
                raise Wait(lambda: asyncio.wrap_future(copy))

    def record_move(self, place: Place, old: Entry, moved: os.stat_result, new: Entry) -> None:
        if place.area is Area.JOURNALED:
            self._journal.before(new.path, replaced := new.status())
            self._journal.before(old.path, moved)
            if stat.S_ISDIR(moved.st_mode) or (replaced and stat.S_ISDIR(replaced.st_mode)):
                self._journal.before_move(old.path, new.path)
            elif moved.st_nlink > 1:
                self._journal.note_name(new.path, moved)

    def record_link(self, place: Place, old: Target, new: Entry) -> None:
        if place.area is Area.JOURNALED:
            self._journal.before(new.path, None)
            if old.status.st_nlink:
                self._journal.before(old.path, old.status)
                self._journal.note_name(old.path, old.status)
            self._journal.note_name(new.path, old.status)

    # Checks.

    def check_change(self, guard: Guard, path: str, detail: str = "") -> None:
        if guard.kind is Kind.PROTECTED:
            self.approvals.report(Refusal("protected", guard.subject, guard.reason))
            raise failure(errno.EACCES)
        self.approvals.require(Question("guarded", guard.subject, guard.reason + detail))
        self.approvals.written.add(path)

    def check_metadata(self, guard: Guard, path: str) -> None:
        is_free = guard.kind in (Kind.POINTER, Kind.HOOKS_FOLDER) and os.path.isdir(path) and not self._has_hooks(guard)
        if not is_free and path not in self.approvals.written:
            self.check_change(guard, path)

    def check_removal(self, entry: Entry, place: Place) -> None:
        guard = place.guard
        if not guard or not guard.is_own or entry.path in self.approvals.written:
            return
        if guard.kind is Kind.SETTINGS:
            self.check_content(guard, entry.path, b"")
        elif guard.kind is not Kind.HOOKS_FOLDER or self._has_hooks(guard):
            self.check_change(guard, entry.path)

    def check_folder_removal(self, entry: Entry) -> None:
        if (pin := self.guards.pin_on(entry.path)) and pin.kind is Kind.PROTECTED:
            self.check_change(pin, entry.path)

    def check_new(self, entry: Entry, place: Place, *, is_empty_folder: bool = False) -> None:
        """A name is about to appear, with content that the gate does not see."""
        if guard := place.guard:
            if guard.kind is Kind.PROTECTED or not is_empty_folder:
                self.check_change(guard, entry.path)
            elif guard.kind is Kind.POINTER:
                self._check_new_work_tree(guard, entry.folder, [])
        if (name := entry.name.casefold()) in GIT_MARKS:
            (other,) = set(GIT_MARKS) - {name}
            if os.path.lexists(f"{entry.folder}/{other}"):
                self._check_new_git_dir(entry.folder)

    def check_link(self, entry: Entry, place: Place, text: str) -> None:
        """A symlink is about to appear."""
        if pin := self.guards.pin_on(entry.path):
            self.check_change(pin, entry.path)
        # Git tries out a link that stays in its folder. Any other could lead git to settings that nobody guards.
        if place.in_git and ("/" in text or text in (".", "..")):
            self.check_change(Guard(Kind.NAMED, entry.path, "git follows a link in its own folder"), entry.path)

    def check_folder_move(self, old: Entry, source: Place, new: Entry, target: Place) -> None:
        """What the gate cannot vouch for as a whole fails with EXDEV, and `mv` then copies it file by file."""
        self.check_folder_removal(old)
        enters_git = target.in_git and (not source.in_git or bool(target.guard))
        leaves_pin = (pin := self.guards.pin_on(old.path)) and pin.is_own
        if enters_git or leaves_pin or self.guards.pin_on(new.path):
            raise failure(errno.EXDEV)

    def is_judged_by_content(self, guard: Guard, path: str) -> bool:
        return guard.kind in _BY_CONTENT or (guard.kind is Kind.HOOK and os.path.basename(path) in git.LFS_HOOKS)

    def check_content(self, guard: Guard, path: str, content: bytes) -> bytes:
        """`path` is about to get this content. Gives what is to be written."""
        folder = os.path.dirname(path)
        if guard.kind is Kind.SETTINGS:
            self._check_settings(guard, git.read(path), content)
            return content
        if guard.kind is Kind.POINTER and (pointer := self._checked_pointer(guard, folder, content)):
            return pointer
        if guard.kind is Kind.COMMONDIR:
            self._check_new_git_dir(folder)
            if content == b"../..\n" and os.path.dirname(folder).endswith("/worktrees"):
                return content
        if guard.kind is Kind.HOOK:
            if not (git.is_lfs_hook(content) and (not os.path.lexists(path) or git.is_lfs_hook(git.read(path)))):
                self.check_change(guard, path)
        elif content != git.read(path):
            self.check_change(guard, path, f". It would hold:\n{os.fsdecode(content)}")
        return content

    def publish(self, path: str, content: bytes, mode: int) -> None:
        """Puts checked content in place, in a new inode: whoever wrote it may still hold the old one."""
        folder, _, name = path.rpartition("/")
        fd = open_folder(folder)
        entry, draft = Entry(fd, folder, name, name), f".pi-{os.urandom(6).hex()}.tmp"
        try:
            place, status = self.guards.place(folder, name), entry.status()
            if status:
                self.record_loss(place, path, status, entry.handle, in_place=False)
            else:
                self.record(place, path, None)
            try:
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=fd), "wb") as file:
                    os.fchmod(file.fileno(), mode & 0o777)
                    file.write(content)
                os.rename(draft, name, src_dir_fd=fd, dst_dir_fd=fd)
            except OSError:
                with suppress(OSError):
                    os.unlink(draft, dir_fd=fd)
                raise
        finally:
            os.close(fd)
        self.approvals.written.add(path)
        self.guards.forget()

    def _has_hooks(self, guard: Guard) -> bool:
        if guard.kind is not Kind.HOOKS_FOLDER:
            return False
        if os.path.islink(guard.subject) or not os.path.isdir(guard.subject):
            return os.path.islink(guard.subject)
        in_git = self.place_of(guard.subject).in_git
        # A folder that cannot be listed fails the call: git could still run what is in it.
        return any(is_hook_name(name, in_git) for name in os.listdir(guard.subject))

    def _check_settings(self, guard: Guard, old: bytes, new: bytes) -> None:
        if old == new:
            return None
        before, after = (git.settings(self.guards.git, content) for content in (old, new))
        if after is None:
            return self.check_change(guard, guard.subject, f". Git cannot read the new ones:\n{os.fsdecode(new)}")
        was, now = Counter(before or ()), Counter(after)
        changes = [("+", *setting) for setting in now - was] + [("-", *setting) for setting in was - now]
        folder = os.path.dirname(guard.subject)
        lines = [f"\n{sign} {key} = {value}" for sign, key, value in changes if not self._is_plain(folder, key, value)]
        if lines:
            self.check_change(guard, guard.subject, ". The change:" + "".join(lines))

    def _is_plain(self, git_dir: str, key: str, value: str) -> bool:
        if key != "core.worktree":
            return git.is_harmless(key, value)
        # A submodule's. Any other would have the user's git write outside the project.
        place = self.place_of(git.resolve(git_dir, os.fsencode(value)))
        return "/modules/" in git_dir and place.area >= Area.SERVED and not (place.guard or place.in_git)

    def _checked_pointer(self, guard: Guard, folder: str, content: bytes) -> bytes | None:
        """A .git file may name a folder that the gate guards, by a path that stays that folder's."""
        if not (found := re.fullmatch(rb"gitdir: ([^\0\r\n]+)\n?", content)):
            return None
        git_dir = git.resolve(folder, found[1])
        if self.place_of(git_dir).area < Area.SERVED:
            return None
        self._check_new_work_tree(guard, folder, [git_dir, git.resolve(git_dir, git.read(f"{git_dir}/commondir"))])
        # Wherever the file is moved, this form ends in some .git above it.
        if re.fullmatch(rb"(\.\./)+\.git(/(?!\.\.(/|$))[^/]+)+", found[1]):
            return content
        self.guards.keep_reachable(git_dir)
        return b"gitdir: %s\n" % os.fsencode(git_dir)

    def _check_new_work_tree(self, guard: Guard, top: str, git_dirs: list[str]) -> None:
        """What the settings name from the top of a work tree was no more than files until now."""
        self.guards.forget()
        if not os.path.lexists(guard.subject):
            for path in self.guards.named_paths(top, git_dirs):
                if within(path, top) and os.path.lexists(path):
                    self.check_change(guard, guard.subject, f". Git would then run or obey {path}")

    def _check_new_git_dir(self, folder: str) -> None:
        """Nor were the settings and hooks in a folder that git is about to take for a repository's."""
        if self.guards.is_git_dir(folder):
            return
        hooks = Guard(Kind.HOOKS_FOLDER, f"{folder}/hooks", "git runs the hooks in it")
        if self._has_hooks(hooks):
            self.check_change(hooks, hooks.subject)
        for path in filter(os.path.lexists, (f"{folder}/{name}" for name in git.SETTINGS_FILES)):
            guard, mode = Guard(Kind.SETTINGS, path, "git's settings can name programs"), os.lstat(path).st_mode
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read(git.MAX_BYTES + 1)
                self._check_settings(guard, b"", content)
                if len(content) <= git.MAX_BYTES:
                    self.publish(path, content, mode)
            elif not stat.S_ISDIR(mode):
                self.check_change(guard, path)
