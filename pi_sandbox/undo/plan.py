"""Decides which of a run's changes can be taken back without harming anyone's later work. Changes nothing."""

import os
import re
import stat
from collections.abc import Collection
from typing import NamedTuple

from pi_sandbox.undo.history import Change, Recorded
from pi_sandbox.undo.journal import SMALL_BYTES, walk
from pi_sandbox.undo.records import State, Survey, is_same

CHANGED = "it has been changed since"
NOT_KEPT = "it did not fit the journal"
_GIT_DIR = re.compile(r".*?/\.git(?=/|$)", re.DOTALL)
_OBJECT = re.compile(r"(.*)/objects/(?:[0-9a-f]{2}/[0-9a-f]{38,}|pack/pack-[0-9a-f]+\.pack)", re.DOTALL)
# Git rewrites these whenever someone so much as looks.
_GIT_CACHES = ("/index", "/FETCH_HEAD")
# SQLite applies these to whatever database has the rest of their name.
_DATABASE_LOGS = ("-wal", "-journal")


class Left(NamedTuple):
    """Why a path is left alone. `other` is the path that `{}` in the reason stands for."""

    reason: str
    other: str = ""


class Plan(NamedTuple):
    changes: dict[str, Change]
    left: dict[str, Left]

    def leave(self, path: str, reason: str, other: str = "") -> None:
        self.changes.pop(path, None)
        self.left[path] = Left(reason, other)


def plan(recorded: Recorded, only: Collection[str] | None = None) -> Plan:
    planned = Plan({}, {})
    was_interrupted = recorded.is_marked("undoing") and not recorded.is_undone
    with Survey() as survey:
        for path, change in recorded.changes.items():
            if only is not None and path not in only and not _is_moved_to(recorded, change, only):
                continue
            if (now := survey.state(path)) is None and change.before and was_interrupted:
                change = Change(change.before, None)
            if not is_same(now, change.after):
                if not is_same(now, change.before):
                    planned.leave(path, CHANGED)
            elif (old := change.old_content) and (why := _why_lost(recorded, old, survey)):
                planned.leave(path, *why)
            else:
                planned.changes[path] = change
    _keep_repositories_whole(recorded, planned)
    _keep_databases_whole(recorded, planned)
    _keep_last_copies(recorded, planned)
    return planned


def _is_moved_to(recorded: Recorded, change: Change, paths: Collection[str]) -> bool:
    return bool((old := change.old_content) and (place := recorded.moved.get(old.key)) and place in paths)


def _why_lost(recorded: Recorded, old: State, survey: Survey) -> Left | None:
    if not old.size or recorded.kept(old):
        return None
    if not (other := recorded.moved.get(old.key)):
        return Left(NOT_KEPT)
    if is_same(survey.state(other), recorded.changes[other].after):
        return None
    return Left("it was moved to {}, which has changed", other)


def _keep_repositories_whole(recorded: Recorded, planned: Plan) -> None:
    """Someone's commit or branch may rest on the run's, so half an undo could break the repository."""
    for git_dir, paths in _by_git_dir(recorded).items():
        if not any(path in planned.changes for path in paths):
            continue
        started = min(recorded.times[path] for path in paths)
        files = ((git_dir + rest, status) for rest, status in walk(git_dir) if not stat.S_ISDIR(status.st_mode))
        used = {path for path, status in files if status.st_mtime_ns > started and path not in recorded.changes}
        used.update(path for path in paths if path in recorded.shared or planned.left.get(path) == Left(CHANGED))
        is_new = git_dir in paths and not recorded.changes[git_dir].before
        if any(is_new or not path.endswith(_GIT_CACHES) for path in used):
            _leave_whole(planned, git_dir, paths, "the repository has been used since")
        elif os.path.exists(f"{git_dir}/HEAD") and any(path in planned.left for path in paths if path not in used):
            _leave_whole(planned, git_dir, paths, "part of it did not fit the journal")
        elif used:
            for path in paths:
                if "/objects/" in path[len(git_dir) :] and not recorded.changes[path].before:
                    planned.changes.pop(path, None)  # The index may name it, and a spare object does no harm.
                elif path in planned.left and path.endswith("/index"):
                    planned.leave(path, "git has rewritten it. `git reset` unstages what the run staged")


def _by_git_dir(recorded: Recorded) -> dict[str, list[str]]:
    """A bare repository can have any name, and is known by its objects."""
    groups: dict[str, list[str]] = {}
    objects = (_OBJECT.fullmatch(path) for path in recorded.changes if "/objects/" in path and "/.git/" not in path)
    bare = {found[1] for found in objects if found}
    for path in recorded.changes:
        if "/.git" in path and (found := _GIT_DIR.match(path)):
            groups.setdefault(found[0], []).append(path)
        elif bare:
            folder = path
            while folder and folder not in bare:
                folder = folder.rpartition("/")[0]
            if folder:
                groups.setdefault(folder, []).append(path)
    return groups


def _leave_whole(planned: Plan, git_dir: str, paths: list[str], reason: str) -> None:
    for path in paths:
        planned.changes.pop(path, None)
        planned.left.pop(path, None)
    planned.leave(git_dir, reason)


def _keep_databases_whole(recorded: Recorded, planned: Plan) -> None:
    """A database and its log go back together or not at all."""
    for path, (before, after) in recorded.changes.items():
        # A database is made of whole pages.
        if not any(state and state.is_file and state.size % 512 == 0 for state in (before, after)):
            continue
        logs = [path + suffix for suffix in _DATABASE_LOGS]
        in_use = [log for log in logs if log not in planned.changes and _has_content(log)]
        if path in planned.changes and in_use:
            planned.leave(path, "{} holds later changes to it", in_use[0])
        for log in logs if path in planned.left else ():
            if log in planned.changes:
                planned.leave(log, "it belongs to {}", path)


def _has_content(path: str) -> bool:
    try:
        return os.lstat(path).st_size > 0
    except OSError:
        return False


def _keep_last_copies(recorded: Recorded, planned: Plan) -> None:
    """What cannot go back to its old place stays in its new one."""
    if not (waiting := list(planned.left)):
        return
    places = {after.inode: path for path, (_, after) in planned.changes.items() if after and after.is_file}
    lost = None
    while waiting:
        change = recorded.changes.get(path := waiting.pop())
        if not change or not (old := change.old_content):
            continue
        if planned.left[path].reason == NOT_KEPT:
            lost = path  # Its inode may be another file's by now.
        elif (place := places.pop(old.inode, None)) and place in planned.changes:
            planned.leave(place, "it was moved from {}, and cannot go back", path)
            waiting.append(place)
    if not lost:
        return
    # An archive or a copy of something large is large too.
    old_keys = {before.key for before, _ in recorded.changes.values() if before}
    for path, (before, after) in list(planned.changes.items()):
        if not before and after and after.size > SMALL_BYTES and after.key not in old_keys and "/.git/" not in path:
            planned.leave(path, "it may be all that is left of {}", lost)
