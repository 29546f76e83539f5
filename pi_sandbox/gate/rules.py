"""Whether a change may be made. Each check returns, raises Wait for a person's answer, or raises OSError."""

import asyncio
import errno
import os
import re
import stat
from contextlib import suppress

from pi_sandbox.gate import git
from pi_sandbox.gate.approvals import Approvals
from pi_sandbox.gate.call import Entry, Target, Wait, failure
from pi_sandbox.gate.guards import GIT_MARKS, HOOKS_FOLDERS, Area, Guard, Guards, Kind, Place, is_obeyed
from pi_sandbox.gate.looking import MAX_BYTES, exists, follow, has_lost_name, read
from pi_sandbox.kernel.paths import within
from pi_sandbox.undo.journal import Journal
from pi_sandbox.undo.records import open_folder
from pi_sandbox.wire.gate import Question, Refusal

_BY_CONTENT = (Kind.SETTINGS, Kind.POINTER, Kind.COMMONDIR, Kind.REBASE_STEPS)
# The .git file of a submodule. Wherever it is moved, it leads into the .git of a folder above it.
_SUBMODULE_POINTER = rb"(\.\./)+\.git(/NAME)*/modules(/NAME)+".replace(b"NAME", rb"(?!\.\.?(/|$))[^/]+")


class Rules:
    def __init__(self, guards: Guards, approvals: Approvals, journal: Journal) -> None:
        self.guards, self.approvals, self._journal = guards, approvals, journal
        self._knows_remotes = False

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
        if place.area is Area.JOURNALED and not (status and has_lost_name(path, status)):
            self._journal.before(path, status)

    def record_loss(self, place: Place, path: str, status: os.stat_result, handle: str, *, in_place: bool) -> None:
        """The content at `handle` is about to change, or to lose this name."""
        if place.area is Area.JOURNALED:
            self.record(place, path, status)
            if copy := self._journal.keep(status, handle, in_place=in_place):
                raise Wait(lambda: asyncio.wrap_future(copy))

    def record_move(
        self, place: Place, old: Entry, moved: os.stat_result, new: Entry, replaced: os.stat_result | None
    ) -> None:
        if place.area is Area.JOURNALED:
            self._journal.before(new.path, replaced)
            self._journal.before(old.path, moved)
            if stat.S_ISDIR(moved.st_mode) or (replaced and stat.S_ISDIR(replaced.st_mode)):
                self._journal.before_move(old.path, new.path)
            elif moved.st_nlink > 1:
                self._journal.note_name(new.path, moved)

    def record_link(self, place: Place, old: Target, new: Entry) -> None:
        if place.area is Area.JOURNALED:
            self._journal.before(new.path, None)
            if not has_lost_name(old.path, old.status):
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

    def check_other_names(self, path: str, status: os.stat_result) -> None:
        """Before content changes in place. uv and pnpm link one file into many projects, and into their own tools."""
        if not self.guards.is_contained(path, status):
            reason = "it is a hard link to a file that is guarded or lies outside, which would change too"
            self.check_change(Guard(Kind.NAMED, path, reason), path)

    def check_removal(self, entry: Entry, place: Place) -> None:
        guard = place.guard
        if not guard or not guard.is_own:
            return
        if guard.kind is Kind.SETTINGS:
            self.check_content(guard, entry.path, b"")
        elif guard.kind is Kind.HOOKS_FOLDER and not self._has_hooks(guard):
            return
        elif entry.path not in self.approvals.written:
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
                self._check_newly_named(guard, entry.folder, [entry.path])
        if (name := entry.name.casefold()) in GIT_MARKS:
            (other,) = set(GIT_MARKS) - {name}
            if exists(f"{entry.folder}/{other}"):
                self._check_new_git_dir(entry.folder)

    def check_link(self, entry: Entry, place: Place, text: str) -> None:
        """A symlink is about to appear."""
        if pin := self.guards.pin_on(entry.path):
            self.check_change(pin, entry.path)
        # `git init` tries out a link with this text. Any other could lead git to settings that nobody guards.
        if (place.in_git and text != "testing") or self._references_through(entry.path):
            reason = "git would follow the link, and obey the settings and hooks that it finds there"
            self.check_change(Guard(Kind.NAMED, entry.path, reason), entry.path)

    def check_folder_move(self, old: Entry, new: Entry, target: Place) -> None:
        """What the gate cannot vouch for as a whole fails with EXDEV, and `mv` then copies it file by file."""
        self.check_folder_removal(old)
        guards = self.guards
        takes_own = old.path in guards.own_git_dirs or ((pin := guards.pin_on(old.path)) and pin.is_own)
        if takes_own or target.in_git or guards.pin_on(new.path):
            raise failure(errno.EXDEV)
        for path in self._references_through(new.path):
            # It may bring no link to that path, and no git directory that a .git file is waiting for.
            real, links = follow(old.path + path[len(new.path) :])
            if links or ("/.git/" in f"{path}/" and exists(real)):
                raise failure(errno.EXDEV)

    def is_judged_by_content(self, guard: Guard, path: str) -> bool:
        return guard.kind in _BY_CONTENT or (guard.kind is Kind.HOOK and os.path.basename(path) in git.LFS_HOOKS)

    def check_content(self, guard: Guard, path: str, content: bytes) -> bytes:
        """`path` is about to get this content. Gives what is to be written."""
        folder, old = os.path.dirname(path), read(path)
        if guard.kind is Kind.SETTINGS:
            self._check_settings(guard, old, content)
            return content
        if guard.kind is Kind.REBASE_STEPS:
            if added := set(git.commands_in(content)) - set(git.commands_in(old)):
                self.check_change(guard, path, "".join(f"\n+ {os.fsdecode(line)}" for line in sorted(added)))
            return content
        if guard.kind is Kind.POINTER and (pointer := self._checked_pointer(guard, folder, content)):
            return pointer
        if guard.kind is Kind.COMMONDIR:
            self._check_new_git_dir(folder)
            if content == b"../..\n" and git.is_of_worktree(folder) and self.place_of(folder).in_git:
                return content
        if guard.kind is Kind.HOOK and git.is_lfs_hook(content) and (not exists(path) or git.is_lfs_hook(old)):
            return content
        self.check_change(guard, path, "" if guard.kind is Kind.HOOK else f". It would hold:\n{os.fsdecode(content)}")
        return content

    def publish(self, path: str, content: bytes, mode: int) -> None:
        """Puts checked content in place, in a new inode: whoever wrote it may still hold the old one."""
        if len(content) > MAX_BYTES:
            raise failure(errno.EFBIG)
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
        self.guards.forget_folders()

    def _has_hooks(self, guard: Guard) -> bool:
        if guard.kind is not Kind.HOOKS_FOLDER:
            return False
        if os.path.islink(guard.subject) or not os.path.isdir(guard.subject):
            return os.path.islink(guard.subject)
        in_git = self.place_of(guard.subject).in_git
        # A folder that cannot be listed fails the call: git could still run what is in it.
        return any(is_obeyed(guard.subject, name, in_git) for name in os.listdir(guard.subject))

    def _check_settings(self, guard: Guard, old: bytes, new: bytes) -> None:
        if old == new:
            return None
        try:
            before, after = git.settings(self.guards.git, old), git.settings(self.guards.git, new)
        except OSError as error:
            detail = f". They cannot be checked, as {error.strerror}. They would be:\n{os.fsdecode(new)}"
            return self.check_change(guard, guard.subject, detail)
        git_dir = os.path.dirname(guard.subject)
        # Their order counts too: the last value of a key wins.
        was, now = ([f"{k} = {v}" for k, v in found if not self._is_plain(git_dir, k, v)] for found in (before, after))
        lines = _differences(was, now)
        remotes = git.local_remotes(after) - git.local_remotes(before)
        for remote in sorted(remotes | (git.remote_names(before) - git.remote_names(after))):
            if not all(map(self._keep_guarded, self._remote_paths(git_dir, after, remote))):
                lines.append(f"+ a push to {remote} would run hooks that nothing guards")
        if lines:
            self.check_change(guard, guard.subject, ". The change:\n" + "\n".join(lines))

    def _is_plain(self, git_dir: str, key: str, value: str) -> bool:
        if key == "core.bare":
            # With no work tree, git would look for a relative hooks folder in whichever folder it is started in.
            return value == "false" or not self.place_of(git_dir).in_git
        if key != "core.worktree":
            return git.is_harmless(key, value)
        # A submodule's. Any other would have the user's git write outside the project.
        place = self.place_of(follow(path := os.path.join(git_dir, value))[0])
        is_submodule = "/modules/" in git_dir and self.place_of(git_dir).in_git
        is_work = place.area >= Area.SERVED and not (place.guard or place.in_git)
        return is_submodule and is_work and self._keep_guarded(path)

    def _remote_paths(self, git_dir: str, settings: git.Settings, remote: str) -> set[str]:
        """Where git looks for a remote that is given as a path."""
        tops = {git.resolve(git_dir, os.fsencode(value)) for key, value in settings if key == "core.worktree"}
        tops.add(git_dir.removesuffix("/.git"))
        if git_dir in self.guards.own_git_dirs:
            tops.add(self.guards.top)
        return {os.path.join(top, remote).rstrip("/") + suffix for top in tops for suffix in ("", ".git")}

    def _keep_guarded(self, path: str) -> bool:
        """Whether the job has no free hand where `path` leads, and cannot make it lead elsewhere from now on."""
        real, links = follow(path)
        if any(link.startswith("/proc/") or self.guards.area_of(link) for link in links):
            return False
        # In `a/../b`, a link that took the place of `a` would change it.
        steps = [follow(path[: found.start()] or "/")[0] for found in re.finditer(r"/\.\.(?=/|$)", path)]
        if any(self.guards.area_of(step) is Area.NATIVE for step in (real, *steps)):
            return False
        for step in (real, *steps):
            if self.guards.area_of(step):
                self.guards.references.add(step)
        return True

    def _references_through(self, path: str) -> set[str]:
        """The remotes that the user has set up count too. They are looked up late, as that starts git."""
        if not self._knows_remotes:
            for git_dir in self.guards.own_git_dirs:
                with suppress(OSError):
                    settings = git.settings(self.guards.git, read(f"{git_dir}/config"))
                    for remote in git.local_remotes(settings):
                        for remote_path in self._remote_paths(git_dir, settings, remote):
                            self._keep_guarded(remote_path)
            self._knows_remotes = True
        return self.guards.references.through(path)

    def _checked_pointer(self, guard: Guard, folder: str, content: bytes) -> bytes | None:
        """A .git file may name a git directory that the gate guards, by a path that stays that directory's."""
        if not (found := re.fullmatch(rb"gitdir: ([^\0\r\n]+)\n?", content)):
            return None
        git_dir = git.resolve(folder, found[1])
        place = self.place_of(git_dir)
        # Git takes line ends off the path that it reads.
        if place.area < Area.SERVED or not place.in_git or re.search(r"[\r\n]", git_dir):
            return None
        self._check_newly_named(guard, folder, git.with_common_dir(git_dir))
        if re.fullmatch(_SUBMODULE_POINTER, found[1]):
            return content
        self.guards.keep_reachable(git_dir)
        return b"gitdir: %s\n" % os.fsencode(git_dir)

    def _check_newly_named(self, guard: Guard, top: str, git_dirs: list[str]) -> None:
        """What the settings are about to name from the top of a repository was no more than files until now."""
        for path in self.guards.named_paths(top, git_dirs):
            is_known = path in self.guards.reviewed or not within(path, top) or self.place_of(path).guard
            if not is_known and exists(path):
                self.check_change(guard, guard.subject, f". Git would then run or obey {path}")
        self.guards.forget_folders()

    def _check_new_git_dir(self, folder: str) -> None:
        """Nor were the settings and hooks in a folder that git is about to take for a repository's."""
        if self.guards.is_git_dir(folder):
            return
        for name, reason in HOOKS_FOLDERS.items():
            if self._has_hooks(hooks := Guard(Kind.HOOKS_FOLDER, f"{folder}/{name}", reason)):
                self.check_change(hooks, hooks.subject)
        for path in filter(exists, (f"{folder}/{name}" for name in git.SETTINGS_FILES)):
            guard, mode = Guard(Kind.SETTINGS, path, "git's settings can name programs"), os.lstat(path).st_mode
            if stat.S_ISREG(mode):
                self._check_settings(guard, b"", content := read(path))
                self.publish(path, content, mode)
            elif not stat.S_ISDIR(mode):
                self.check_change(guard, path)
        self._check_newly_named(Guard(Kind.NAMED, folder, "git would take it for a repository"), folder, [folder])


def _differences(was: list[str], now: list[str]) -> list[str]:
    gone, new = set(was) - set(now), set(now) - set(was)
    if was != now and not (gone or new):
        gone, new = set(was), set(now)
    return [f"+ {line}" for line in now if line in new] + [f"- {line}" for line in was if line in gone]
