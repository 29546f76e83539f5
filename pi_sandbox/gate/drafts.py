"""Files that are judged by their content, when a program opens one to write it.

The program gets an unnamed draft instead, and the gate puts the content in place once it has passed. A draft's
descriptor has a number whose `close` is trapped, so git finds the file as soon as it has closed it. If the program
writes on through a copy of the descriptor, as a shell does, the content follows at the next call that the gate sees.
"""

import errno
import fcntl
import os
from contextlib import suppress

from pi_sandbox.gate.call import Call, Handover, Wait, failure
from pi_sandbox.gate.looking import MAX_BYTES, read
from pi_sandbox.gate.rules import Rules
from pi_sandbox.wire.gate import Refusal
from pi_sandbox.wire.unnamed import unnamed_file

# Below the limit of open files that a worker has.
NUMBERS = range(496, 512)


class Draft:
    def __init__(self, path: str, flags: int, mode: int) -> None:
        self.path, self.base = path, read(path)
        self.fd = unnamed_file()
        os.fchmod(self.fd, 0o600)
        os.write(self.fd, b"" if flags & os.O_TRUNC else self.base)
        self.theirs = os.open(f"/proc/self/fd/{self.fd}", flags & (os.O_ACCMODE | os.O_APPEND))
        # The lock lasts until the last copy of their descriptor is closed.
        fcntl.flock(self.theirs, fcntl.LOCK_EX)
        os.fchmod(self.fd, mode)

    def is_finished(self) -> bool:
        try:
            fcntl.flock(self.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def content(self) -> bytes:
        return os.pread(self.fd, MAX_BYTES + 1, 0)


class Drafts:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        # By inode.
        self.open: dict[int, Draft] = {}

    def start(self, call: Call, path: str, flags: int, mode: int) -> Handover:
        free = [number for number in NUMBERS if not os.path.lexists(f"/proc/{call.thread}/fd/{number}")]
        if len(self.open) >= 4 * len(NUMBERS):
            raise failure(errno.EMFILE)
        draft = Draft(path, flags, mode)
        self.open[os.fstat(draft.fd).st_ino] = draft
        return Handover(draft.theirs, flags, number=next(iter(free), None))

    def closing(self, status: os.stat_result) -> None:
        """Raises OSError if the file is a draft that does not pass, which is how its writer learns of that."""
        draft = self.open.get(status.st_ino)
        if draft and os.path.samestat(status, os.fstat(draft.fd)) and draft.content():
            try:
                self._publish(draft)
            except OSError:
                os.close(self.open.pop(status.st_ino).fd)
                raise

    def publish_finished(self) -> None:
        """Raises Wait, after doing what it can, if one needs a person's answer."""
        waits = []
        for inode, draft in list(self.open.items()):
            if draft.is_finished():
                try:
                    with suppress(PermissionError):
                        self._publish(draft)
                except Wait as wait:
                    waits.append(wait)
                    continue
                except OSError as error:
                    self._rules.approvals.report(Refusal("failed", draft.path, error.strerror or ""))
                os.close(self.open.pop(inode).fd)
        if waits:
            raise waits[0]

    def _publish(self, draft: Draft) -> None:
        rules, content, exists = self._rules, draft.content(), os.path.lexists(draft.path)
        if exists and content == draft.base:
            return
        if len(content) > MAX_BYTES:
            raise failure(errno.EFBIG)
        if read(draft.path) != draft.base:
            raise OSError(errno.ESTALE, "someone else changed it meanwhile")
        guard = rules.place_of(draft.path).guard
        checked = rules.check_content(guard, draft.path, content) if guard else content
        rules.publish(draft.path, checked, (os.lstat(draft.path) if exists else os.fstat(draft.fd)).st_mode)
        draft.base = content
        if checked != content:
            os.ftruncate(draft.fd, 0)
            os.pwrite(draft.fd, checked, 0)
            draft.base = checked
