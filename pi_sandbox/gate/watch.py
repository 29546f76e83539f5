"""Notices and undoes changes to never-write paths that no mount guards.

A change cannot always be told from the user's own, so nothing is deleted: it is moved to where nobody obeys it.
"""

import os
import re
import stat
import time
from contextlib import suppress
from pathlib import Path

from pi_core.errors import UserError
from pi_core.files import read_bytes
from pi_sandbox.access import repository
from pi_sandbox.access.workspace import Workspace
from pi_sandbox.gate.folders import Detour, folder_of, opened
from pi_sandbox.kernel.namespaces import is_mountable
from pi_sandbox.kernel.paths import entries, within, within_any

# Files past this are still watched and moved aside, but cannot be put back.
MAX_KEPT_BYTES = 64 * 1024 * 1024
# A file this young may change again without its times showing it.
_CLOCK_TICK_NS = 10_000_000
_PASSES = 4
# A branch's upstream, as `git push -u` and editors record it. It names no program and no address.
_UPSTREAM = (
    rb'(?m)^\[branch "[\w./-]+"\]\n(?:\t(?:remote = \w[\w-]*|(?:vscode-merge-base|merge) = [\w./-]+)\n)+(?=\[|\Z)'
)

# Mode, then inode, size and time of change. For a folder whose entries are watched, the mode alone.
Signature = tuple[int, ...]


def _is_session(entry: os.DirEntry[str]) -> bool:
    """Sessions may be kept in .pi, where the agent itself appends to them while tools run."""
    return entry.name.endswith(".jsonl") and "/.pi/" in entry.path and entry.is_file(follow_symlinks=False)


class Watch:
    def __init__(self, workspace: Workspace, keep_in: Path, *, has_mounts: bool) -> None:
        # The jail no longer matches the disk, and should be replaced when nothing runs in it.
        self.outdated = False
        # Grows whenever what is known changes.
        self.revision = 0
        self.workspace, self.keep_in = workspace, str(keep_in)
        self._roots = set(workspace.protected)
        self._mounts: int | None = None
        self._mounted = {path for path in self._roots if has_mounts and is_mountable(path)}
        self._contents: dict[str, bytes] = {}
        self._young: set[str] = set()
        self._room = MAX_KEPT_BYTES
        self._known = self._survey()
        self._inodes = {path: os.lstat(path).st_ino for path in workspace.git_dirs if path in self._known}
        for path in sorted(self._known, key=self._is_ours):
            self._remember(path)

    def attach(self, pid: int) -> None:
        """`pid` shares the jail's mounts, which are now in place."""
        self._mounts = os.open(f"/proc/{pid}/mountinfo", os.O_RDONLY)
        self.outdated = not self._mounted <= self._mount_points()

    def close(self) -> None:
        if self._mounts is not None:
            os.close(self._mounts)
            self._mounts = None

    def take_away(self, path: str) -> str:
        """Moves aside a path that nothing is known of, and says what was done."""
        try:
            with folder_of(path) as folder:
                return self._put_back(path, folder, None, self._signature(path))
        except (OSError, Detour) as error:
            return f"was created and could NOT be taken away ({error}): check it."

    def unchanged(self) -> bool:
        return self._survey() == self._known

    def undo(self) -> list[str]:
        """Puts back what has changed, and says what was done."""
        reports: dict[str, str] = {}
        # Putting one thing back can uncover the next.
        for _ in range(_PASSES):
            found = self._survey()
            young, self._young = self._young, set()
            if found == self._known and not young:
                break
            for path in sorted(young | {path for path, _ in found.items() ^ self._known.items()}):
                try:
                    if report := self._settle(path):
                        reports[path] = f"{path} {report}"
                except OSError as error:
                    reports[path] = f"{path} was changed and could NOT be put back ({error.strerror}): check it."
            if found == self._known:
                break
        return list(reports.values())

    def _is_ours(self, path: str) -> bool:
        return within_any(path, self.workspace.installation)

    def _mount_points(self) -> set[str]:
        if self._mounts is None:
            return set()
        with open(self._mounts, "rb", closefd=False) as file:
            file.seek(0)
            points = [line.split(b" ")[4] for line in file]
        return {os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), point)) for point in points}

    def _signature(self, path: str) -> Signature | None:
        try:
            status = os.lstat(path)
        except OSError:
            return None
        if stat.S_ISDIR(status.st_mode) and path not in self._mounted:
            return (status.st_mode,)
        return status.st_mode, status.st_ino, status.st_size, status.st_ctime_ns

    def _survey(self) -> dict[str, Signature]:
        git_dirs = self.workspace.git_dirs
        self._roots.update(*map(repository.control_files, git_dirs))
        found = {path: signature for path in git_dirs if (signature := self._signature(path))}
        # Many do not exist, and asking that is cheaper than failing.
        pending = [path for path in self._roots if os.access(path, os.F_OK, follow_symlinks=False)]
        while pending:
            path = pending.pop()
            if signature := self._signature(path):
                found[path] = signature
                if len(signature) == 1:
                    pending += [entry.path for entry in entries(path) if not _is_session(entry)]
        return found

    def _content(self, path: str, signature: Signature, limit: int) -> bytes | None:
        with suppress(OSError, UserError):
            if stat.S_ISLNK(signature[0]):
                return os.readlink(os.fsencode(path))
            if stat.S_ISREG(signature[0]) and signature[2] <= limit:
                return read_bytes(Path(path), limit=limit)
        return None

    def _remember(self, path: str) -> None:
        self.revision += 1
        self._room += len(self._contents.pop(path, b""))
        if not (signature := self._signature(path)):
            self._known.pop(path, None)
            return
        self._known[path] = signature
        if (content := self._content(path, signature, self._room)) is not None:
            self._contents[path] = content
            self._room -= len(content)
            if path not in self._mounted and time.time_ns() - signature[3] < _CLOCK_TICK_NS:
                self._young.add(path)

    def _settle(self, path: str) -> str | None:
        was, now = self._known.get(path), self._signature(path)
        if path in self._mounted and was != now:
            if path in self._mount_points():
                # No tool can have done this.
                self.outdated = True
                self._remember(path)
                return None
            # Replacing a file outside the jail takes away the mount on it.
            self._mounted.remove(path)
            self.outdated = True
        if was == now and (not now or path not in self._contents):
            return None
        # What has gone along with its folder is obeyed by nobody.
        if self._is_harmless(path, was, now) if now else not os.path.isdir(os.path.dirname(path)):
            self._remember(path)
            return None
        try:
            with folder_of(path) as folder:
                report = self._put_back(path, folder, was, now)
        except Detour as detour:
            with folder_of(detour.link) as folder:
                return f"was led elsewhere by a link, which is now at {self._move_aside(detour.link, folder)}."
        self._remember(path)
        # Python rewrites these by itself.
        return None if "/__pycache__" in path and self._is_ours(path) else report

    def _is_harmless(self, path: str, was: Signature | None, now: Signature) -> bool:
        old, new = self._contents.get(path), self._content(path, now, MAX_KEPT_BYTES)
        if was is None:
            # What `git worktree add` writes.
            return new == b"../..\n" and stat.S_ISREG(now[0]) and bool(re.search(r"/worktrees/[^/]+/commondir$", path))
        if old is None or new is None or was[0] != now[0]:
            return False
        is_config = path.endswith("/config") and path in self._roots
        return old == new or (is_config and re.sub(_UPSTREAM, b"", old) == re.sub(_UPSTREAM, b"", new))

    def _put_back(self, path: str, folder: int, was: Signature | None, now: Signature | None) -> str:
        name = os.path.basename(path)
        if was and now and len(was) == 1 and stat.S_ISDIR(now[0]):
            with opened(name, folder) as inner:
                os.chmod(f"/proc/self/fd/{inner}", stat.S_IMODE(was[0]))
            return "had its permissions changed. They were put back."
        kept = f" The change is kept at {self._move_aside(path, folder)}." if now else ""
        if not was:
            return f"was created, and has been taken away.{kept}"
        content, mode = self._contents.get(path), stat.S_IMODE(was[0])
        if path in self._inodes:
            moved = [entry for entry in entries(os.path.dirname(path)) if entry.inode() == self._inodes[path]]
            if not moved:
                self._roots.add(path)
                return f"was removed, and cannot be put back.{kept}"
            os.rename(moved[0].name, name, src_dir_fd=folder, dst_dir_fd=folder)
        elif len(was) == 1:
            os.mkdir(name, mode, dir_fd=folder)
        elif content is None:
            return f"was changed, and there is no copy to put back.{kept}"
        elif stat.S_ISLNK(was[0]):
            os.symlink(os.fsdecode(content), name, dir_fd=folder)
        else:
            with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
                file.write(content)
                os.fchmod(file.fileno(), mode)
        return f"was changed, and has been put back.{kept}"

    def _move_aside(self, path: str, folder: int) -> str:
        """Into our state if that is on the same disk, else next to the protected path, else just to another name."""
        name = os.path.basename(path)
        new_name = f"{name[:60]}.undone-{os.urandom(4).hex()}"
        root = min((root for root in self._roots if within(path, root)), key=len, default=path)
        with suppress(OSError):
            os.makedirs(self.keep_in, 0o700, exist_ok=True)
        for place in (self.keep_in, os.path.dirname(root)):
            with suppress(OSError, Detour), folder_of(f"{place}/{new_name}") as target:
                os.rename(name, new_name, src_dir_fd=folder, dst_dir_fd=target)
                return f"{place}/{new_name}"
        os.rename(name, new_name, src_dir_fd=folder, dst_dir_fd=folder)
        return f"{os.path.dirname(path)}/{new_name}"
