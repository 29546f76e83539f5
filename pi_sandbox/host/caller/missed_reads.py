"""Notes the files that an extension's programs seem to have been refused, as they may hold a guard's rules.

Reads are not trapped, so the signs are a program's arguments and its complaints. Whether it fails says nothing.
"""

import os
import re
from collections.abc import Sequence

from pi_core.text import one_line
from pi_sandbox.access.file_grants import why_unreadable
from pi_sandbox.host.caller.caller import Caller
from pi_sandbox.host.caller.need import as_granted, read_need
from pi_sandbox.host.caller.program_files import GIT_NEED, runs_git
from pi_sandbox.host.toolbox.reach import Reach, users_path
from pi_sandbox.kernel.paths import Rule, within, within_any
from pi_sandbox.places import Places
from pi_sandbox.wire.requests import Command

_SCANNED, _MAX_WORDS = 8000, 200


class MissedReads:
    """Of one program."""

    def __init__(self, command: Command, rules: Sequence[Rule], caller: Caller, places: Places) -> None:
        self._command, self._caller, self._places = command, caller, places
        self._reach = Reach(places, rules, (), (), str(caller.plan.home), ())
        self._text = " ".join(command.args)[:_SCANNED]

    def note_arguments(self) -> None:
        """A program may hide its complaint. Only hidden files count, since many a path is named and never read."""
        command, places, home = self._command, self._places, str(self._caller.plan.home)
        if runs_git(command, places):
            self._caller.grants.note_unread(GIT_NEED)
        checked = str([event for event in self._caller.guarded if event.type in ("tool_call", "user_bash")])
        words = [*command.args[:_MAX_WORDS], *re.findall(r"""[^\s'"`;&|<>()=]+""", self._text)[:_MAX_WORDS]]
        for word in dict.fromkeys(filter(str.isprintable, words)):
            named = os.path.join(places.project, command.cwd or "", re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/)", home, word))
            # A guard may hand the call to a program that checks it. Pi's own folders count even so.
            if "/." not in named or (word in checked and not ("/.pi/" in named or within(named, places.agent_dir))):
                continue
            if not (path := self._reach.closed(named)):
                self._report_other_home(os.path.normpath(named))
            elif os.path.isfile(path) and ("/." in f"/{as_granted(path, places)}" or within(path, places.agent_dir)):
                self._note(path)

    def _report_other_home(self, path: str) -> None:
        """The grant does not help a program that looks for the file under its own `~`."""
        home = str(self._caller.plan.home)
        real = users_path(path, home, str(self._places.home)) if within(path, home) else path
        if real != path and os.path.isfile(real):
            words = f"its program's ~ is a private home, which lacks {one_line(real, 500)}. It must name that path"
            self._caller.reporter.report("files", words)

    def note_complaints(self, error: str) -> None:
        places = self._places
        for path in self._reach.closed_in(error):
            # A login shell complains of /etc/profile, which nobody asked it to read.
            if path in self._text or within_any(path, (places.home, places.project, places.agent_dir)):
                self._note(path)

    def _note(self, path: str) -> None:
        if not why_unreadable(path, self._places):
            self._caller.grants.note_unread(read_need(path, self._places))
